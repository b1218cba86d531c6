"""Explains the report's terms, each one once, beside the first text that uses it."""

import html
import re
from collections.abc import Mapping

TERMS = {
    "layer": "Layer k is the output of block k, counted from 0. It is chosen on problems that are not those scored.",
    "hidden state": "The residual stream at one token and one layer.",
    "activation": "The vector that a layer, or a part of one, gives for one token.",
    "residual stream": "The vector for each token that every block reads from and adds to.",
    "clean": "With no edit, on the original prompt.",
    "corrupted": "On a prompt that differs from the clean one in the variable under study.",
    "counterfactual": "A problem or an answer as it would be if one variable had another value.",
    "ablation": "Replacing a component's output, to see what the model loses without it.",
    "probe": "A linear readout of an activation, fitted on training problems and scored on others.",
    "steer": "To add a direction to the residual stream while the model answers.",
    "lever": "An intervention that moves the answer as its variable says, and does so more often than random edits.",
    "control": "What the figure would be with nothing to find. The table gives the strongest.",
    "beats control": "On the same cases it leads every control, by the whole 95% interval of the difference.",
    "not tested": "The run cannot say, as with too few cases, random edits or layers. Its section gives the reason.",
    "same form": "Without the fixes that first write the problem out again, or the like.",
    "shuffled": "The same probe, fitted to values that belong to other problems.",
    "problem alone": "A probe that sees the problem and no activation.",
    "R²": "The share of variance explained: 1 is perfect, 0 is guessing the mean.",
    "AUC": "How often a right case is ranked above a wrong one: 0.5 is chance.",
    "AAcc": "The share of readings within 1% of the true value.",
    "MLP probe": "A probe with one hidden layer.",
    "operand": "One of the numbers in the problem.",
    "carry": "The 1 that a column passes to the next.",
    "patch": "To replace an activation by that of another problem (activation patching).",
    "donor": "The counterfactual problem, from whose run an activation is taken.",
    "restore": "To move the model's score toward another problem's answer, by patching in a part of that problem's "
    "state, or a fit of it. The whole, real state restores 100%.",
    "gap": "The difference in the model's score between a problem and the one that is patched in.",
    "logit": "The model's score for a token, before it becomes a probability.",
    "oracle": "An edit that is told the right token: a ceiling, and no repair.",
    "meandiff": "The mean state of right answers less that of wrong ones.",
    "pca": "The first principal component of such differences.",
    "net": "The share of answers made larger less the share made smaller.",
    "window": "Neighbouring layers that are all steered at once.",
    "few-shot": "The same problem after worked examples, with no edit.",
    "restating": "Writing the problem out again before the answer.",
    "gate": "A small classifier that turns a repair on only for the problems that it is meant for.",
    "rung": "One way of helping the model, in a ladder from knowing nothing to being told the answer.",
    "teacher-forced": "Given the right answer so far, in place of its own.",
    "unembedding": "The matrix that turns the final residual stream into logits, with one row for each token.",
    "validation": "The problems on which layers and strengths are chosen. The figures come from test problems.",
    "Zhu et al.": "Zhu, Dai and Sui, Language Models Encode the Value of Numbers Linearly (arXiv 2401.03735).",
    "Zhang's post": "Hongchao Zhang, Vanilla Steering for LLM Arithmetic.",
}
_NOT_PROSE = re.compile(r"<script.*?</script>|<code>.*?</code>|<[^>]*>", flags=re.DOTALL)


class Glossary:
    """Keeps track of the terms that a page has yet to explain. Pass it the page's text in order, from the top."""

    def __init__(self, more_terms: Mapping[str, str]) -> None:
        self._pending = TERMS | dict(more_terms)

    def unexplained(self, *fragments: str) -> dict[str, str]:
        """Returns the terms in these pieces of HTML that are not explained yet, in order, with their explanations.

        They still count as unexplained afterwards. Use it for text in a fold, which a reader may never open.
        """
        text = html.unescape(_NOT_PROSE.sub(" ", " ".join(fragments)))
        first_uses = {}
        for term in self._pending:
            if match := re.search(rf"\b{re.escape(term)}(s|e?d|es|ing|able)?(?!\w)", text, re.IGNORECASE):
                first_uses[term] = match.start()
        return {term: self._pending[term] for term in sorted(first_uses, key=lambda term: first_uses[term])}

    def new_in(self, *fragments: str) -> dict[str, str]:
        """Returns the unexplained terms in text that every reader sees, and counts them as explained from now on."""
        return {term: self._pending.pop(term) for term in self.unexplained(*fragments)}
