"""Scores the answer rules against the model-labelled replies in `replies.jsonl`: `python -m bench.answers`."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numlever import Problem, parse_answer

COUNTS = ("replies", "cut off", "with an integer", "wrong number", "unparsed")


def parse_reply(reply: dict[str, Any], rule: str) -> int | None:
    """Returns the answer that the rule reads. The rule `first` sees only as much as it would let the model write."""
    text = reply["text"]
    has_ended = reply["ended"]
    if rule == "first" and (through_first_number := re.match(r"[^0-9]*[0-9].*\n", text)):
        text = through_first_number[0]
        has_ended = True
    return parse_answer(text, Problem(reply["a"], reply["b"], reply["op"]), ended=has_ended, rule=rule)


def parsed_replies() -> Iterator[tuple[dict[str, Any], str, int | None]]:
    """Yields each reply with each rule that suits it, and with the answer that the rule reads."""
    for line in Path(__file__).with_name("replies.jsonl").read_text(encoding="utf-8").splitlines():
        reply = json.loads(line)
        is_continuation = reply["style"] == "direct" and "Instruct" not in reply["model"]
        for rule in ["final", "first"] if is_continuation else ["final"]:
            yield reply, rule, parse_reply(reply, rule)


def counts() -> dict[tuple[str, ...], Counter[str]]:
    """Returns the `COUNTS` by set of replies, rule and source. The source "all" sums the others.

    A reply's label is the number that its text settles on, whether right or wrong, or null if there is none.
    """
    totals: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for reply, rule, parsed in parsed_replies():
        has_an_integer = reply["ended"] and isinstance(reply["label"], int)
        reply_counts = {
            "replies": 1,
            "cut off": int(not reply["ended"]),
            "with an integer": int(has_an_integer),
            "wrong number": int(parsed not in (None, reply["label"])),
            "unparsed": int(has_an_integer and parsed is None),
        }
        reply_set = "held back" if reply["held_back"] else "main"
        source = f"{reply['model'].partition('/')[2]}, {reply['style']}"
        totals[reply_set, rule, source].update(reply_counts)
        totals[reply_set, rule, "all"].update(reply_counts)
    return totals


def main() -> None:
    print(f"{'set':<11}{'rule':<7}{'replies of':<32}", *COUNTS, sep="  ")
    for (reply_set, rule, source), totals in sorted(counts().items()):
        cells = (f"{totals[name]:>{len(name)}}" for name in COUNTS)
        print(f"{reply_set:<11}{rule:<7}{source:<32}", *cells, sep="  ")


if __name__ == "__main__":
    main()
