"""Fits linear probes on activations, and the baselines that they are compared with."""

from numlever.methods.probes.codes import Binary, Circular, Classes, Digits, Magnitude, Number, TargetCode
from numlever.methods.probes.probe import Probe
from numlever.methods.probes.ridge import PAPER_PENALTY, PENALTIES, fit_ridge

__all__ = [
    "PAPER_PENALTY",
    "PENALTIES",
    "Binary",
    "Circular",
    "Classes",
    "Digits",
    "Magnitude",
    "Number",
    "Probe",
    "TargetCode",
    "fit_ridge",
]
