"""Fits linear probes on activations, and the baselines that they are compared with."""

from numlever.methods.probes.codes import Binary, Circular, Classes, Digits, Magnitude, Number, TargetCode
from numlever.methods.probes.probe import Probe
from numlever.methods.probes.ridge import PENALTIES, ZHU_PENALTY, fit_ridge

__all__ = [
    "PENALTIES",
    "ZHU_PENALTY",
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
