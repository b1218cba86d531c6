"""Chooses the problems and the steps of `numlever encoding`."""

from dataclasses import replace

from numlever.experiments.encoding.step import DIGITS, PAIRS, PROBLEMS, EncodingStep
from numlever.framework.part import Part
from numlever.framework.problems import ProblemSource
from numlever.settings.groups import EncodingSettings


def plan_encoding(settings: EncodingSettings, source: ProblemSource) -> list[Part]:
    return [encoding_part(settings, source, PAIRS[settings.size])]


def encoding_part(settings: EncodingSettings, source: ProblemSource, pairs: tuple[int, int], **sizes: int) -> Part:
    test = settings.test_rows or pairs[1]
    step = EncodingStep(settings, (settings.search_rows or min(pairs[0], test), test), **sizes)
    if not source.is_arithmetic:
        return Part(source.choose(settings), settings.layers, standalone=[step])
    problems = source.choose(replace(settings, size="quick"), DIGITS, PROBLEMS)
    return Part(problems, settings.layers, standalone=[step])
