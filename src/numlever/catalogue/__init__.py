"""What can be asked for by name. An entry here is all that a new probe target or direction needs.

Flags, experiments and reports all read these tables, so importing them must stay free of numpy and torch.
"""

from numlever.catalogue.directions import CONTRASTS
from numlever.catalogue.targets import TARGETS

__all__ = ["CONTRASTS", "TARGETS"]
