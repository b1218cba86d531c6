"""Telling heads where to look, column by column, while the model writes a sum or a difference."""
