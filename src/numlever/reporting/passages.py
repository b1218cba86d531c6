"""Texts that a report shows as they are, with marks on them and lines between the marks. No text is read as HTML."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise


@dataclass(frozen=True)
class Mark:
    """A mark on the characters from `start` to `end` of a text. Marks may overlap.

    Attributes:
        kind: Its look: "right", "wrong", "unsure", "changed", or "before" for text that only gives the context.
        hint: What a reader sees on pointing at it.
        name: A name that other marks of the same text may give as their `source`.
        source: The name of the mark from which a line leads to this one.
    """

    start: int
    end: int
    kind: str = ""
    hint: str = ""
    name: str = ""
    source: str = ""


@dataclass(frozen=True)
class Piece:
    """A stretch of text in which no mark begins or ends, with what the marks over it say."""

    text: str
    kinds: str
    hint: str
    name: str
    source: str

    @property
    def is_plain(self) -> bool:
        return not (self.kinds or self.hint or self.name or self.source)


@dataclass(frozen=True)
class MarkedText:
    """A text with its marks, under an optional heading."""

    heading: str
    text: str
    marks: Sequence[Mark] = ()

    @property
    def pieces(self) -> Iterator[Piece]:
        """The text, cut wherever a mark begins or ends. A line starts and ends at a mark's first piece."""
        cuts = sorted({0, len(self.text), *(edge for mark in self.marks for edge in (mark.start, mark.end))})
        marks_by_start = defaultdict(list)
        for mark in self.marks:
            marks_by_start[mark.start].append(mark)
        covering: list[Mark] = []
        for start, end in pairwise(cuts):
            beginning = marks_by_start[start]
            covering = [mark for mark in covering + beginning if mark.end > start]
            yield Piece(
                self.text[start:end],
                kinds=" ".join(dict.fromkeys(mark.kind for mark in covering if mark.kind)),
                hint="; ".join(mark.hint for mark in covering if mark.hint),
                name=next((mark.name for mark in beginning if mark.name), ""),
                source=next((mark.source for mark in beginning if mark.source), ""),
            )


@dataclass(frozen=True)
class Passage:
    """Some marked texts in a fold, which shows a `tag` and a `title` while it is closed. `variants` fold inside it."""

    tag: str
    title: str
    texts: Sequence[MarkedText]
    variants: Sequence["Passage"] = ()
