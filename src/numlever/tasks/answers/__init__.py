"""Decides when a generated answer is over, and parses it."""
