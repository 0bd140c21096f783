"""The ability filter: a running normal belief about a student's ability, overall and in each skill."""
