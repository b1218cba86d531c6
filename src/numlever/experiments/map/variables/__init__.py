"""Reads each of a task's variables from the model at its position, and writes another value there."""
