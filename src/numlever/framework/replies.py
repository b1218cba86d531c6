"""Notes on the clean run's replies: why some could not be parsed, or do not begin with their answer."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from numlever.engine import StopRule
from numlever.framework.result import ExperimentResult
from numlever.methods.clean_answers import CleanAnswers
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work
from numlever.tasks import Answer, AnswerRule, Prompt
from numlever.tasks.prompts.thinking import without_thinking

MOST_ELSEWHERE = 0.25  # Up to this share of the replies may begin with something else, without a warning.
SAMPLE = 16  # So many problems are asked, to see where the answer stands, if the run has asked none.
LEAST_REPEATS = 3  # A stretch of tokens is a loop if it comes so many times in a row.
LONGEST_PREFILL = 80  # No prefill of more characters is suggested.

# Why a higher token limit would not help. Each reason completes "3 replies ...", and its singular "1 reply ...".
_RUN_ON = "run on past the length of any answer, though --answer word would read their first word"
_LONG_NUMBERS = "are numbers that are longer than any answer"
_LISTS = "are lists of numbers, of which --answer word would read the first"
_LOOPS = "repeat themselves"
_SINGULAR = {
    _RUN_ON: "runs on past the length of any answer, though --answer word would read its first word",
    _LONG_NUMBERS: "is a number that is longer than any answer",
    _LISTS: "is a list of numbers, of which --answer word would read the first",
    _LOOPS: "repeats itself",
    "are empty": "is empty",
    "have no answer that the rule can read": "has no answer that the rule can read",
}


class _CleanReply(NamedTuple):
    """What the unedited model wrote for one row, and the answer that was parsed from it, if any."""

    row: int
    tokens: Sequence[int]
    predicted: Answer | None


def cut_off(work: Work, data: Dataset, where: str = "") -> ExperimentResult:
    """Returns notes that count the replies so far that reached the token limit, gave no answer, or ran on.

    `where` follows the word "replies" in each note, as " for patch" does.
    """
    replies = _clean_replies(work, data)
    result = ExperimentResult()
    for write_note in (_note_on_limit, _note_on_unparsed, _note_on_running_on):
        if note := write_note(work, data, replies, where):
            result.note("eval", note)
    return result


def _note_on_limit(work: Work, data: Dataset, replies: list[_CleanReply], where: str) -> str | None:
    """Says how many replies the token limit cut off, and for how many a higher limit might help."""
    truncated = [reply for reply in replies if not work.stop.done(reply.tokens)]
    if not truncated:
        return None
    longest_answer = max((str(answer) for answer in data.answers), key=len)
    unparsed = [reply for reply in truncated if reply.predicted is None]
    reasons = Counter(why_more_tokens_fail(work.stop, work.rule, reply.tokens, longest_answer) for reply in unparsed)
    n_unfinished = reasons.pop(None, 0)
    sentences = [
        f"The limit of {work.max_tokens:,} tokens cut off {len(truncated):,} of {len(replies):,} answers{where}, "
        f"which left {len(unparsed):,} unparsed."
    ]
    sentences += [f"Of those, {_counted(count, reason)}." for reason, count in reasons.most_common() if reason]
    if n_unfinished:
        sentences.append(f"Raise --max-tokens for the other {n_unfinished:,}." if reasons else "Raise --max-tokens.")
    return " ".join(sentences)


def _note_on_unparsed(work: Work, data: Dataset, replies: list[_CleanReply], where: str) -> str | None:
    """Says how many replies ended within the limit, and still have no answer."""
    unparsed = [reply for reply in replies if reply.predicted is None and work.stop.done(reply.tokens)]
    if not unparsed:
        return None
    n_empty = sum(not work.stop.text(reply.tokens).strip() for reply in unparsed)
    counts = {"are empty": n_empty, "have no answer that the rule can read": len(unparsed) - n_empty}
    breakdown = ", and ".join(_counted(count, predicate) for predicate, count in counts.items() if count)
    verb = "is" if len(unparsed) == 1 else "are"
    return (
        f"{len(unparsed):,} of {len(replies):,} replies{where} ended within the limit and {verb} unparsed: {breakdown}."
    )


def _counted(count: int, predicate: str) -> str:
    """Returns a count and what holds of those replies, as "3 are empty" or "1 is empty"."""
    return f"{count:,} {_SINGULAR[predicate] if count == 1 else predicate}"


def _note_on_running_on(work: Work, data: Dataset, replies: list[_CleanReply], where: str) -> str | None:
    """Says how many replies count as wrong only because they go on after the right answer."""
    count = sum(_runs_on(work.stop.text(reply.tokens), reply.predicted, data.answers[reply.row]) for reply in replies)
    if not count:
        return None
    return (
        f"{count:,} of {len(replies):,} replies{where} begin with the right answer and go on, so they do not count "
        "as right. To score only the first word, give --answer word; for the next token, give the task a metric."
    )


def why_more_tokens_fail(stop: StopRule, rule: AnswerRule, tokens: Sequence[int], longest_answer: str) -> str | None:
    """Returns why a reply that was cut off would not be right under a higher limit either, or None if it might be.

    The reason completes the sentence "3 replies ...".
    """
    text = without_thinking(stop.text(tokens)).strip()
    if rule.reads_a_phrase and len(text) > len(longest_answer):
        return _RUN_ON
    if re.fullmatch(r"-?[0-9]+", text) and len(text) > len(longest_answer):
        return _LONG_NUMBERS
    if re.fullmatch(r"(?:-?[0-9.]+,? +){3,}[-0-9.,]*", text):
        return _LISTS
    is_too_long = len(stop.text(tokens)) > len(longest_answer)
    return _LOOPS if is_too_long and _ends_in_a_loop(tokens) else None


def _ends_in_a_loop(tokens: Sequence[int]) -> bool:
    """Returns whether the second half of a reply is one stretch of tokens, at least `LEAST_REPEATS` times over."""
    tail = list(tokens[len(tokens) // 2 :])
    return any(tail[period:] == tail[:-period] for period in range(1, len(tail) // LEAST_REPEATS + 1))


def _runs_on(text: str, predicted: Answer | None, answer: Answer) -> bool:
    """Returns whether a reply counts as wrong only because more words of the same kind follow the right one."""
    words = text.split()
    if len(words) < 2 or words[0].rstrip(",") != str(answer) or predicted == answer:
        return False
    return isinstance(answer, str) or words[1].lstrip("-")[:1].isdigit()


def answered_elsewhere(work: Work, data: Dataset) -> ExperimentResult:
    """Returns a warning if many replies do not begin with their answer, which is where teacher forcing puts it.

    If the run has no clean answers yet, a few problems are asked. Those replies are not kept as clean answers.
    """
    if not any(map(work.clean_answers.of, data.prompts)):
        work = replace(work, clean_answers=CleanAnswers())
        data = data.take(range(min(len(data), SAMPLE)))
        work.generate("Checking where the answer stands", data.prompts, [()])
    replies = _clean_replies(work, data)
    late_replies = [
        reply
        for reply in replies
        if not begins_with_answer(work.stop, data.prompts[reply.row], reply.tokens, reply.predicted)
    ]
    result = ExperimentResult()
    if len(late_replies) <= MOST_ELSEWHERE * len(replies):
        return result

    prefills = Counter(
        _as_prefill(work.stop.text(reply.tokens), reply.predicted, data.problems[reply.row]) for reply in late_replies
    )
    prefill, count = prefills.most_common(1)[0]
    example = ""
    if prefill and 4 * count >= len(late_replies):
        example = f", such as {(data.wording.prefill or '') + prefill!r}"
    result.note(
        "prompt",
        f"{len(late_replies):,} of {len(replies):,} replies do not begin with their answer, but teacher-forcing puts "
        f"it there, so this run's answer steps are not where the model writes. Try --prefill{example}.",
    )
    return result


def _clean_replies(work: Work, data: Dataset) -> list[_CleanReply]:
    """Returns the replies to those problems that the unedited model has answered so far."""
    replies = []
    for row, prompt in enumerate(data.prompts):
        if tokens := work.clean_answers.of(prompt):
            replies.append(_CleanReply(row, tokens, work.answer(tokens, prompt)))
    return replies


def begins_with_answer(stop: StopRule, prompt: Prompt, tokens: Sequence[int], predicted: Answer | None) -> bool:
    """Returns whether a reply begins with its answer, right or wrong, after the same space as the teacher-forced one.

    A number that the token limit cut off counts as an answer. One that begins a calculation does not.
    """
    if prompt.thought:
        return False
    forced_text = stop.text(prompt.answer_ids)
    leading_space = forced_text.removesuffix(forced_text.lstrip())
    if predicted is None:
        answer_pattern = r"-?[0-9.]*\Z"
    else:
        answer_pattern = re.escape(str(predicted).removesuffix(".0")) + r"(?!\d| ?[-+*×] ?\d)"
    return bool(re.match(leading_space + answer_pattern, stop.text(tokens).replace(",", "")))


def _as_prefill(text: str, predicted: Answer | None, problem: Any) -> str:
    """Returns what a reply has before its answer, with fields for the inputs, or "" if that is long or has working."""
    if predicted is None:
        return ""
    prefill = text.rpartition(str(predicted))[0]
    for name, value in problem.inputs.items():
        if isinstance(value, int):
            prefill = re.sub(rf"(?<!\d){value}(?!\d)", f"{{{name}}}", prefill)
    has_other_numbers = re.search(r"\d", prefill)
    return "" if has_other_numbers or len(prefill) > LONGEST_PREFILL else prefill
