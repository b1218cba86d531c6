"""What can be read from the hidden states, at which layer and position."""

from numlever.experiments.probing.plan import prepare, probe, probe_function

__all__ = ["prepare", "probe", "probe_function"]
