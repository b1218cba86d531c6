"""Writes `docs/reference.md`, the page on every public function and class, from their docstrings."""

import inspect
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numlever
from numlever.experiments.registry import EXPERIMENTS

PATH = Path(__file__).resolve().parent.parent / "docs/reference.md"
HEAD = """\
# Python reference

<!-- Written from the docstrings by `make reference`. Do not edit. -->

This page has every public name of `numlever`, and [Python](python.md) is the guide to them.
A [flag](commands.md#flags) such as `--max-tokens` is the argument `max_tokens`."""
# The classes have further members, which serve numlever's own code.
MEMBERS = {
    "Model": "load tokenize activations logits logprobs gradients generate rollouts editing",
    "Trace": "text reply numbers tokens_of",
    "Circuit": "load of with_means ablation alone random overlap save",
    "Task": "problem",
    "Problem": "answer digits carries",
    "Result": "load",
    "Probe": "load __call__ outputs direction save",
    "Lever": "load edits writing scaled at_every_token attach save",
    "Repair": "load size attach save",
    "Code": "load writing save",
}
_SECTION_HEADING = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n", re.MULTILINE)


class Entry(NamedTuple):
    """One argument or attribute. Its default is source code, and is empty if there is none to show."""

    name: str
    default: str
    meaning: str


def reference() -> str:
    """Returns the text of the page."""
    other_names = [name for name in numlever.__all__ if name not in (*EXPERIMENTS, "__version__")]
    classes = sorted(name for name in other_names if inspect.isclass(getattr(numlever, name)))
    functions = sorted(name for name in other_names if name not in classes)
    groups = {"Experiments": sorted(EXPERIMENTS), "Other functions": functions, "Classes": classes}
    shared = _shared_arguments()
    contents = [(title, ", ".join(map(_link, names))) for title, names in groups.items()]
    blocks = [HEAD, _table(["Kind", "Names"], contents)]
    for title, names in groups.items():
        blocks.append(f"## {title}")
        for name in names:
            blocks += _described(name, getattr(numlever, name), "###", () if name in classes else shared)
            for member in MEMBERS.get(name, "").split():
                blocks += _described(f"{name}.{member}", getattr(getattr(numlever, name), member), "####")
    blocks += ["## Shared arguments", _entry_table("Argument", shared)]
    return "\n\n".join(blocks) + "\n"


def _shared_arguments() -> list[Entry]:
    """Returns the arguments that most experiments describe in the same words. The page gives them once."""
    counts = Counter(entry for name in EXPERIMENTS for entry in _entries(getattr(numlever, name), "Args"))
    return [entry for entry, count in counts.items() if count > len(EXPERIMENTS) / 2]


def _described(name: str, subject: Any, level: str, shared: Sequence[Entry] = ()) -> Iterator[str]:
    """Yields the blocks of Markdown for one function, class, method or property."""
    sections = _sections(subject)
    arguments = _entries(subject, "Args")
    shared_names = [entry.name for entry in arguments if entry in shared]
    yield f"{level} `{name}`"
    if arguments:
        yield f"`{name}({_parameter_list(subject, is_abridged=bool(shared_names))})`"
    for paragraph in sections["Description"].split("\n\n"):
        yield "\n".join(map(_prose, re.split(r"\n(?=- )", paragraph)))
    if other_arguments := [entry for entry in arguments if entry not in shared]:
        yield _entry_table("Argument", other_arguments)
    if shared_names:
        yield f"It takes the [shared arguments](#shared-arguments) {', '.join(map(_code, shared_names))}."
    if attributes := _entries(subject, "Attributes"):
        yield _entry_table("Attribute", attributes)
    for heading in ("Returns", "Raises"):
        if heading in sections:
            yield f"**{heading}:** {_prose(sections[heading])}"
    if "Example" in sections:
        language = "pycon" if sections["Example"].startswith(">>>") else "python"
        yield f"```{language}\n{sections['Example']}\n```"


def _sections(subject: Any) -> dict[str, str]:
    """Returns the parts of a docstring by their headings, without their indentation."""
    description, *rest = _SECTION_HEADING.split(inspect.getdoc(subject))
    sections = {"Description": description} | dict(zip(rest[::2], rest[1::2], strict=True))
    return {heading: textwrap.dedent(text).strip() for heading, text in sections.items()}


def _entries(subject: Any, heading: str) -> list[Entry]:
    """Returns what a docstring lists under "Args" or "Attributes"."""
    if not (section := _sections(subject).get(heading)):
        return []
    parameters = inspect.signature(subject).parameters if heading == "Args" else {}
    entries = []
    for item in re.split(r"\n(?! )", section):
        name, _, meaning = item.partition(": ")
        default = parameters[name].default if name in parameters else None
        is_shown = default is not None and default is not inspect.Parameter.empty and repr(default) != "<factory>"
        entries.append(Entry(name, repr(default) if is_shown else "", _prose(meaning)))
    return entries


def _parameter_list(subject: Any, is_abridged: bool) -> str:
    """Returns the parameters with their defaults. An abridged list ends before those that need their keyword."""
    names = []
    for parameter in inspect.signature(subject).parameters.values():
        if parameter.kind == parameter.KEYWORD_ONLY:
            if not any(name.startswith("*") for name in names):
                names.append("*")
            if is_abridged:
                return ", ".join([*names, "..."])
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        if parameter.name != "self":
            names.append(stars + parameter.name + default)
    return ", ".join(names)


def _entry_table(kind: str, entries: Sequence[Entry]) -> str:
    rows = [(_code(f"{name}={default}" if default else name), meaning) for name, default, meaning in entries]
    return _table([kind, "Meaning"], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _prose(text: str) -> str:
    """Returns a text on one line, with Markdown's marks escaped outside backticks and the manual's pages linked."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = [re.sub(r"[\\*<$]", r"\\\g<0>", piece) for piece in pieces[::2]]
    return re.sub(r"docs/([\w-]+\.md)", r"[\g<0>](\1)", "`".join(pieces))


def _code(text: str) -> str:
    return f"`{text}`"


def _link(name: str) -> str:
    """Returns a link to a name's heading. A class whose name is also a function's gets the second such anchor."""
    is_second = name != name.lower() and name.lower() in numlever.__all__
    return f"[`{name}`](#{name.lower()}{'-1' if is_second else ''})"


if __name__ == "__main__":
    PATH.write_text(reference(), encoding="utf-8")
