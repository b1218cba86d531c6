"""Chooses the problems and the steps of `numlever encoding`."""

from numlever.experiments.encoding.settings import EncodingSettings
from numlever.experiments.encoding.step import DIGITS, PAIRS, PROBLEMS, EncodingStep
from numlever.framework.part import Part
from numlever.framework.problems import ProblemSource


def plan_encoding(settings: EncodingSettings, source: ProblemSource) -> list[Part]:
    return [encoding_part(settings, source, PAIRS[settings.problems.size])]


def encoding_part(settings: EncodingSettings, source: ProblemSource, pairs: tuple[int, int], **sizes: int) -> Part:
    test = settings.test_rows or pairs[1]
    step = EncodingStep(settings, (settings.search_rows or min(pairs[0], test), test), **sizes)
    if not source.is_arithmetic:
        return Part(source.choose(settings), [step], settings.layers)
    problems = source.choose(settings.changed(size="quick"), DIGITS, PROBLEMS)
    return Part(problems, [step], settings.layers)
