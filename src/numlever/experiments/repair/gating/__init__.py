"""The gate, a classifier that keeps a repair off text that asks for no calculation."""
