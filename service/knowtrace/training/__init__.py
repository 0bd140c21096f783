"""Training: the queue that servers write to, the trainer that works it off, and the versions that result."""
