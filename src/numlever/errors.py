"""The exception that users see, and the one with which a run skips an analysis."""

from collections.abc import Iterable
from difflib import get_close_matches


class NumleverError(ValueError):
    """An error that the user can put right, such as a bad setting, template or input file.

    It is a `ValueError`. The command line prints its message without a traceback. The message, which `str(error)`
    returns, names the cause and the fix.

    Example:
        try:
            numlever.Problem(47, 38, op="ad")
        except numlever.NumleverError as error:
            print(error)  # Unknown operation 'ad'. Did you mean 'add'? Choose from: add, sub, mul.
    """


def unknown(what: str, name: object, known: Iterable[str]) -> NumleverError:
    """Returns the error for a name that is not among `known`. Its message suggests the nearest known name."""
    names = list(known)
    nearest = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return NumleverError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(names)}.")


class Unavailable(Exception):
    """An analysis is impossible for this model and these problems. The run notes the reason and goes on."""
