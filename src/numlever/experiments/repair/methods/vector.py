"""Adds one fitted steering vector to the residual stream at the answer's steps, where the gate fires."""

from numlever.experiments.repair.descent import Descent

METHOD = Descent(
    name="vector",
    gated=True,
    at="answer",
    depths=(20 / 32,),
    steps=150,
    rate=2.0,
    warm_up=5,
    not_fixed="it acts only at the answer's steps and behind a gate, and a control vector acts at every token",
)
