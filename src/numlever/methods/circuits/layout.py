"""Whether pairs have a fixed layout, in which a token's index means the same in all of them, and its positions."""

from collections.abc import Iterable
from typing import NamedTuple

from numlever.errors import NumleverError
from numlever.methods.counterfactual_pairs import CounterfactualPairs
from numlever.tasks import Prompt


class LayoutPosition(NamedTuple):
    """One position of a fixed layout."""

    name: str  # as `at` takes it
    token: str | None  # the text there, if it is the same in every prompt and donor


def layout_fault(prompts: Iterable[Prompt]) -> str | None:
    """Returns a clause that says why the prompts have no fixed layout, or None if they have one."""
    lengths = set()
    extents: dict[str, set[tuple[int, int]]] = {}
    for prompt in prompts:
        lengths.add(len(prompt))
        for name, tokens in prompt.spans:
            extents.setdefault(name, set()).add((tokens[0], tokens[-1]))
    if len(lengths) > 1:
        return f"the prompts have from {min(lengths)} to {max(lengths)} tokens"
    moving = next((name for name, places in extents.items() if len(places) > 1), None)
    return f"{moving} does not stand at the same tokens in every prompt" if moving else None


def require_fixed_layout(prompts: Iterable[Prompt]) -> None:
    """Refuses prompts whose positions cannot be told by their index."""
    if fault := layout_fault(prompts):
        raise NumleverError(
            f"--at all needs a wording with a fixed layout, and {fault}. Give inputs that each take one number of "
            "tokens, as a single --digits does, or leave --at out."
        )


def positions_of(pairs: CounterfactualPairs) -> list[LayoutPosition]:
    """Returns each position of the pairs' prompts. Those of teacher-forced answer tokens are named by their step."""
    example = pairs.items[0].unforced(pairs.items[0].prompt)
    landmarks = {example.index(name): name for name in example.landmarks()}
    prompts = pairs.prompts + pairs.donor_prompts
    positions = []
    for index in range(max(map(len, prompts))):
        if index >= len(example):
            name = f"answer.step[{index - len(example) + 1}]"
        else:
            name = next(iter(example.names(index)), None) or landmarks.get(index, f"token[{index}]")
        ids = {prompt.ids[index] for prompt in prompts if index < len(prompt)}
        positions.append(LayoutPosition(name, pairs.tokenizer.decode(ids.pop()) if len(ids) == 1 else None))
    return positions
