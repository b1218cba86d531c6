"""Keeps other people's text from steering a terminal."""


def printable(text: str) -> str:
    """The text with control characters, but for line breaks, spelled out."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)
