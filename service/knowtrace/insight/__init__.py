"""What a tutor, a teacher and an admin ask: what next, who needs help on what, why, and whether to trust the model."""
