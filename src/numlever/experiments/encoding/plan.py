"""Chooses the problems and the steps of `numlever encoding`."""

from numlever.experiments.encoding.settings import EncodingSettings
from numlever.experiments.encoding.step import ENCODING_PAIRS, EncodingStep
from numlever.framework.part import Part
from numlever.framework.problems import ProblemSource

OPERAND_DIGITS = 2
SPLIT_SIZES = {"train": 1000, "val": 200, "test": 600}  # The training problems only supply values of the operand.


def plan_encoding(settings: EncodingSettings, source: ProblemSource) -> list[Part]:
    """Returns the one part of `numlever encoding`."""
    return [encoding_part(settings, source, ENCODING_PAIRS[settings.problems.size])]


def encoding_part(settings: EncodingSettings, source: ProblemSource, pairs: tuple[int, int], **sizes: int) -> Part:
    """Returns the part that compares the codes.

    `pairs` has the default numbers of pairs that choose the layer and that test. `sizes` are fields of `EncodingStep`.
    """
    default_search_pairs, default_test_pairs = pairs
    test_pairs = settings.test_rows or default_test_pairs
    search_pairs = settings.search_rows or min(default_search_pairs, test_pairs)
    step = EncodingStep(settings, (search_pairs, test_pairs), **sizes)
    if not source.task.draws_by_length:
        return Part(source.choose(settings), [step], settings.layers)
    problems = source.choose(settings.changed(size="quick"), OPERAND_DIGITS, SPLIT_SIZES)
    return Part(problems, [step], settings.layers)
