"""Whole files in and out: imports and their undoing, exports, and batch prediction."""
