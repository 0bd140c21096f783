"""Taking in responses and questions."""
