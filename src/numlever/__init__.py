"""Which numbers can be read from a language model's hidden states, and which are levers on its answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from numlever.errors import NumleverError
from numlever.experiments.registry import EXPERIMENTS
from numlever.tasks import Problem, Task, Variable, find_steps, parse_answer
from numlever.version import __version__

if TYPE_CHECKING:
    from numlever.api.public import *  # noqa: F403
    from numlever.api.result import Result
    from numlever.engine import Add, Apply, Replace, Trace
    from numlever.experiments.encoding.codes import Code
    from numlever.experiments.repair.repair import Repair
    from numlever.methods.circuits.circuit import Circuit
    from numlever.methods.lever import Lever
    from numlever.methods.probes import Probe
    from numlever.model import Model

__all__ = [
    "Add",
    "Apply",
    "Circuit",
    "Code",
    "Lever",
    "Model",
    "NumleverError",
    "Probe",
    "Problem",
    "Repair",
    "Replace",
    "Result",
    "Task",
    "Trace",
    "Variable",
    "__version__",
    "find_steps",
    "parse_answer",
]
__all__ += ["ask", "data", "export", "inspect", "read", "report"]  # noqa: F405
__all__ += EXPERIMENTS

# The module that defines each public class. The functions are all in `numlever.api.public`.
_MODULE_OF_CLASS = {
    "Add": "numlever.engine",
    "Apply": "numlever.engine",
    "Trace": "numlever.engine",
    "Model": "numlever.model",
    "Replace": "numlever.engine",
    "Circuit": "numlever.methods.circuits.circuit",
    "Code": "numlever.experiments.encoding.codes",
    "Lever": "numlever.methods.lever",
    "Repair": "numlever.experiments.repair.repair",
    "Probe": "numlever.methods.probes",
    "Result": "numlever.api.result",
}


def __getattr__(name: str) -> Any:
    """Imports a public name on first use, so that `--help` does not wait for numpy."""
    if name not in __all__:
        raise AttributeError(f"module 'numlever' has no attribute {name!r}")
    module = import_module(_MODULE_OF_CLASS.get(name, "numlever.api.public"))
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__
