"""What a reader must be told about the plain replies: why some were not read, or do not begin with their answer."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numlever.engine import StopRule
from numlever.framework.result import ExperimentResult
from numlever.methods.clean_answers import CleanAnswers
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work
from numlever.tasks import Answer, AnswerRule, Prompt
from numlever.tasks.prompts.thinking import without_thinking

MOST_ELSEWHERE = 0.25  # the share of the replies that may begin otherwise without a warning
SAMPLE = 16
LEAST_REPEATS = 3  # that make a loop


def cut_off(work: Work, data: Dataset, where: str = "") -> ExperimentResult:
    """Counts, by their reason, the replies so far that reached the token limit or gave no answer."""
    result = ExperimentResult()
    rows = _answered(work, data)
    cut = [(tokens, value) for _, tokens, value in rows if not work.stop.done(tokens)]
    if cut:
        longest = max((str(answer) for answer in data.answers), key=len)
        unparsed = [tokens for tokens, value in cut if value is None]
        reasons = Counter(why_more_tokens_fail(work.stop, work.rule, tokens, longest) for tokens in unparsed)
        unfinished = reasons.pop(None, 0)
        sentences = [
            f"The limit of {work.max_tokens:,} tokens cut off {len(cut):,} of {len(rows):,} answers{where}, which left "
            f"{len(unparsed):,} unparsed."
        ]
        sentences += [f"Of those, {count:,} {reason}." for reason, count in reasons.most_common()]
        if unfinished:
            sentences.append(f"Raise --max-tokens for the other {unfinished:,}." if reasons else "Raise --max-tokens.")
        result.note("eval", " ".join(sentences))

    unread = [work.stop.text(tokens) for _, tokens, value in rows if value is None and work.stop.done(tokens)]
    if unread:
        empty = sum(not text.strip() for text in unread)
        result.note(
            "eval",
            f"{len(unread):,} of {len(rows):,} replies{where} ended within the limit and are unparsed: {empty:,} are "
            f"empty, and {len(unread) - empty:,} have no answer that the rule can read.",
        )

    if going_on := sum(_goes_on(work.stop.text(tokens), value, data.answers[row]) for row, tokens, value in rows):
        result.note(
            "eval",
            f"{going_on:,} of {len(rows):,} replies{where} begin with the right answer and go on, so they do not count "
            "as right. To score only the first word, give --answer word; for the next token, give the task a metric.",
        )
    return result


def why_more_tokens_fail(stop: StopRule, rule: AnswerRule, tokens: Sequence[int], longest_answer: str) -> str | None:
    """Why a reply that was cut off would not be right under a higher limit either. None if it might be.

    The reason completes "3 replies ...".
    """
    text = without_thinking(stop.text(tokens)).strip()
    if rule.reads_a_phrase and len(text) > len(longest_answer):
        return "run on past the length of any answer, though --answer word would read their first word"
    if re.fullmatch(r"-?[0-9]+", text) and len(text) > len(longest_answer):
        return "are numbers that are longer than any answer"
    if re.fullmatch(r"(?:-?[0-9.]+,? +){3,}[-0-9.,]*", text):
        return "are lists of numbers, of which --answer word would read the first"
    is_too_long = len(stop.text(tokens)) > len(longest_answer)
    return "repeat themselves" if is_too_long and _ends_in_a_loop(tokens) else None


def _ends_in_a_loop(tokens: Sequence[int]) -> bool:
    """Whether the second half of a reply is one stretch of tokens, at least `LEAST_REPEATS` times over."""
    tail = list(tokens[len(tokens) // 2 :])
    return any(tail[period:] == tail[:-period] for period in range(1, len(tail) // LEAST_REPEATS + 1))


def _goes_on(text: str, value: Answer | None, answer: Answer) -> bool:
    """Whether a reply is not read as right only because more words of the same kind follow the right one."""
    first, *rest = text.split() or [""]
    if not rest or first.rstrip(",") != str(answer) or value == answer:
        return False
    return isinstance(answer, str) or rest[0].lstrip("-")[:1].isdigit()


def answered_elsewhere(work: Work, data: Dataset) -> ExperimentResult:
    """Where the run has answered no problem, a few are asked apart from its own plain answers."""
    if not any(map(work.clean_answers.of, data.prompts)):
        work, data = replace(work, clean_answers=CleanAnswers()), data.take(range(min(len(data), SAMPLE)))
        work.generate("Checking where the answer stands", data.prompts, [()])
    found, stop, rows = ExperimentResult(), work.stop, _answered(work, data)
    late = [
        (row, own, value) for row, own, value in rows if not begins_with_answer(stop, data.prompts[row], own, value)
    ]
    if len(late) > MOST_ELSEWHERE * len(rows):
        leads = Counter(_lead(stop.text(own), value, data.problems[row]) for row, own, value in late)
        lead, count = leads.most_common(1)[0]
        advice = f", such as {(data.wording.prefill or '') + lead!r}" if lead and 4 * count >= len(late) else ""
        found.note(
            "prompt",
            f"{len(late):,} of {len(rows):,} replies do not begin with their answer, but teacher-forcing puts it "
            f"there, so this run's answer steps are not where the model writes. Try --prefill{advice}.",
        )
    return found


def _answered(work: Work, data: Dataset) -> list[tuple[int, Sequence[int], Answer | None]]:
    written = ((row, prompt, work.clean_answers.of(prompt)) for row, prompt in enumerate(data.prompts))
    return [(row, tokens, work.answer(tokens, prompt)) for row, prompt, tokens in written if tokens]


def begins_with_answer(stop: StopRule, prompt: Prompt, tokens: Sequence[int], value: Answer | None) -> bool:
    """Right or wrong, and after the same space as the teacher-forced one. A number that was cut off counts."""
    due, text = stop.text(prompt.answer_ids), stop.text(tokens).replace(",", "")
    space = due[: len(due) - len(due.lstrip())]
    written = r"-?[0-9.]*\Z" if value is None else rf"{re.escape(str(value).removesuffix('.0'))}(?!\d| ?[-+*×] ?\d)"
    return not prompt.thought and bool(re.match(space + written, text))


def _lead(text: str, value: Answer | None, problem: Any) -> str:
    """What a reply has before its answer, as a prefill; nothing if that holds any working."""
    lead = "" if value is None else text.rpartition(str(value))[0]
    for name, own in problem.inputs.items():
        lead = re.sub(rf"(?<!\d){own}(?!\d)", f"{{{name}}}", lead) if isinstance(own, int) else lead
    return "" if re.search(r"\d", lead) or len(lead) > 80 else lead
