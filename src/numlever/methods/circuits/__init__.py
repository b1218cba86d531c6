"""Finds the heads, MLPs and neurons that carry a variable, by attribution patching and activation patching."""
