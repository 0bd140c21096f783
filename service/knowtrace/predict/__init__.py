"""Answering predictions from cached states that are checked against the database on every request."""
