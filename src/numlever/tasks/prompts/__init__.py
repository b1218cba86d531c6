"""Turns problems into tokenised prompts with named positions."""
