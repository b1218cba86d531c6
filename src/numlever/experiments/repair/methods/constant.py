"""Adds one fitted steering vector to the residual stream at every token, with no gate."""

from numlever.experiments.repair.descent import Descent

METHOD = Descent(name="constant", at="all", depths=(20 / 32,), steps=100, rate=1.5, warm_up=5)
