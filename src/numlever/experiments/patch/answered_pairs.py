"""Chooses the pairs on which a patch can move the answer: the model answers a problem and its donor differently."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

from numlever.methods.counterfactual_pairs import CounterfactualPair, CounterfactualPairs
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work

FEWEST_ANSWERED_AT_ONCE = 16
# Why a problem is skipped. Each is written to follow a count of problems.
SAME_ANSWER = "with the same answer as their donor"
UNPARSED = "where either answer is unparsed"
NO_DONOR = "that have no donor with their token layout"


@dataclass(frozen=True)
class AnsweredPairs:
    """Counterfactual pairs, with the model's unpatched answers under the row of each pair's problem."""

    pairs: CounterfactualPairs
    clean_answers: dict[int, Any]
    donor_answers: dict[int, Any]

    @classmethod
    def first(cls, work: Work, data: Dataset, candidates: Iterator[tuple[int, Any]], most: int) -> Self:
        """Returns the first `most` pairs whose two answers are parsed and differ, and counts the others as dropped.

        Each candidate is a problem's row and its donor, which is None if it has none.
        """
        kept: list[CounterfactualPair] = []
        dropped: Counter[str] = Counter()
        clean_answers = {}
        donor_answers = {}
        while len(kept) < most:
            donor_of_row = dict(islice(candidates, max(most - len(kept), FEWEST_ANSWERED_AT_ONCE)))
            if not donor_of_row:
                break
            # A problem without a donor is paired with itself, and dropped below.
            donors = [donor or data.problems[row] for row, donor in donor_of_row.items()]
            block = CounterfactualPairs.of(data, list(donor_of_row), donors)
            (answers,) = work.generate("Answering problems and donors", block.prompts + block.donor_prompts, [()])
            for index, pair in enumerate(block.items):
                if len(kept) == most:
                    break
                clean_answer = answers.values[index]
                donor_answer = answers.values[len(block) + index]
                if not donor_of_row[pair.row]:
                    dropped[NO_DONOR] += 1
                elif clean_answer is None or donor_answer is None:
                    dropped[UNPARSED] += 1
                elif clean_answer == donor_answer:
                    dropped[SAME_ANSWER] += 1
                else:
                    kept.append(pair)
                    clean_answers[pair.row] = clean_answer
                    donor_answers[pair.row] = donor_answer
        return cls(CounterfactualPairs(kept, tokenizer=data.tokenizer, dropped=dropped), clean_answers, donor_answers)
