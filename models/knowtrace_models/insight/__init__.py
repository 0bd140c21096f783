"""From probabilities to teaching decisions: mastery, the next question, reasons, question analysis and live quality."""
