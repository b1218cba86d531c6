"""Single settings that several experiments have, and that mean the same in each."""

from typing import Any

from numlever.errors import NumleverError
from numlever.settings.base import Setting
from numlever.settings.kinds import POSITIVE, SITE, TEXT, ranges, several, whole

_SHARED = {
    "layers": Setting(
        ranges(0, 9999), "Layers to use, as 4 or 0-7,20. Default: all, though a quick sweep tries only some."
    ),
    "at": Setting(several(TEXT), "Token positions by name, as a.last,last; or all."),
    "site": Setting(
        SITE,
        "The site (hook point) in each block: attention, mlp, head, neuron, pattern, query, key or value; or one such "
        "as 24.head[0,2]. Default: the residual stream after the block.",
    ),
    "penalty": Setting(POSITIVE, "The ridge penalty. Default: 0.1; small runs choose it on validation."),
    "test_rows": Setting(whole(1), "The most test problems on which an intervention is scored."),
    "search_rows": Setting(whole(1), "The most validation problems that a search uses. Default: set by --size."),
    "controls": Setting(
        whole(1, 1000),
        "The number of random control directions, each tuned by the same search as the real one. A verdict needs 19. "
        "Default: 1, or 19 with --size full.",
    ),
}


def shared(name: str) -> Any:
    """Returns a field that holds the shared setting of this name."""
    return _SHARED[name].as_field()


def separate_layer_from_site(settings: Any) -> None:
    """Turns `site="24.mlp"` into `layers=(24,)` and `site="mlp"`. Call it from the settings' `__post_init__`."""
    if not settings.site or "." not in settings.site:
        return
    if settings.layers:
        raise NumleverError(f"--site {settings.site} names its layer. Leave that out, or --layers.")
    layer, block_part = settings.site.split(".")
    object.__setattr__(settings, "layers", _SHARED["layers"].kind.convert("--site", layer))
    object.__setattr__(settings, "site", block_part)
