"""A task's variables in the model: reading each at its position, and writing another value there."""
