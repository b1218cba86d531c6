"""Integers as columns of digits, from the units up."""

from collections.abc import Sequence

Digits = tuple[int, ...]


def digits_of(number: int) -> Digits:
    """Returns the digits of a non-negative integer, with the units first."""
    return tuple(map(int, reversed(str(number))))


def number_of(digits: Sequence[int]) -> int:
    """Returns the integer with these digits, which have the units first."""
    return int("".join(map(str, reversed(digits))))
