"""Whether a wrong digit can be told as it is written, and what declining to answer gains."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from numlever.reporting.charts import Figure, counted, lines
from numlever.reporting.parts import Part
from numlever.reporting.topic import Answer, Row, Topic, versus
from numlever.reporting.words import bare, layers, number, percent
from numlever.results import BEATS_CONTROL, BELOW_CONTROL, NOT_CLEAR, TOO_FEW_CASES, Estimate
from numlever.results.probes import Probed

_ARMS = {
    "probe": "probe",
    "confidence": "its own confidence",
    "direct": "probe of errors",
    "problem only": "problem alone",
    "control": "shuffled",
}
_CONTROLS = ("problem alone", "shuffled")
_CURVES = {
    "error_probes": ("layer", "The probe reads the right digit; the probe of errors, whether a digit is wrong."),
    "error_by_step": ("step", "Some steps go wrong more often than others, which lifts an AUC over all of them."),
}
_RELATIONS = {BEATS_CONTROL: "more than", BELOW_CONTROL: "less than", NOT_CLEAR: "not clearly apart from"}
TERMS = {
    "confidence": "The probability that the model gives to the token that it writes.",
    "coverage": "The share of the problems that are answered, when the most doubtful answers are withheld.",
}


def _read(part: Part) -> Probed:
    return Probed.read(part.summary if "error_probes" in part.tables else {}, "error")


def answer(part: Part) -> Answer | None:
    own = _read(part)
    if not (own.auc and own.auc_over_confidence):
        return None
    blind = {"chance": Estimate(0.5, None, None, 0), "shuffled": own.auc_control}
    digits = versus("wrong digit AUC", own.auc, blind | {"problem alone": own.auc_operands_only}, ".2f")
    gain = own.auc_over_confidence
    paired = BEATS_CONTROL if (gain.low or 0) > 0 else BELOW_CONTROL if (gain.high or 0) < 0 else NOT_CLEAR
    lead = Row("its lead", gain, own.auc_confidence, "confidence", paired, ".2f")
    rows = [digits, replace(lead, verdict=TOO_FEW_CASES) if digits.verdict == TOO_FEW_CASES else lead]
    if own.auc_answer:
        whole = versus("wrong answer AUC", own.auc_answer, {"confidence": own.auc_answer_confidence}, ".2f")
        rows.append(replace(whole, minor=True))
    text = f"A probe at {layers(own.auc)} tells wrong digits from right ones with AUC {digits.value}"
    if digits.verdict == TOO_FEW_CASES:
        return Answer(f"{text}, on too few digits to judge it.", rows)
    text += f", {_RELATIONS[paired]} the model's own confidence ({bare(own.auc_confidence, '.2f')})"
    doubted = "" if digits.verdict == BEATS_CONTROL else f", and does not clearly beat its control ({digits.rival})"
    return Answer(f"{text}{doubted}.", rows)


def findings(part: Part) -> Iterator[str]:
    own = _read(part)
    if not (own.auc and own.auc_confidence and own.auc_over_confidence):
        return
    yield (
        f"A probe of the right digit, set against the one that is written, finds wrong digits with held-out AUC "
        f"{number(own.auc, 2)} at {layers(own.auc)}, on {own.auc.n:,} digits. The model's own confidence gives "
        f"{number(own.auc_confidence, 2)}, so the probe's lead is {number(own.auc_over_confidence, 2)}. A probe that "
        f"is fitted to the errors gives {bare(own.auc_direct, '.2f')}, the problem alone "
        f"{bare(own.auc_operands_only, '.2f')}, and shuffled digits {bare(own.auc_control, '.2f')}."
    )
    if own.auc_answer:
        yield (
            f"By its most doubtful step, a wrong answer is found with AUC {number(own.auc_answer, 2)}; by the model's "
            f"confidence, with {bare(own.auc_answer_confidence, '.2f')}."
        )
    if "declining" in part.tables:
        kept = part.tables["declining"].query("arm == 'probe'")
        half, whole = (kept[kept["coverage"] >= least].iloc[0] for least in (0.5, 1))
        few, every = (Estimate(*each[["value", "low", "high", "n"]]) for each in (half, whole))
        yield f"Of the half of the answers that it doubts least, {percent(few)} are right; of all, {bare(every)}."


def figures(part: Part) -> Iterator[Figure]:
    if (table := part.tables.get("declining")) is not None:
        table = _named(table).assign(coverage=100 * table["coverage"])
        title, across = "Accuracy against coverage", "coverage: problems answered (%)"
        yield Figure(
            "Declining to answer",
            "Each line withholds the answers that it doubts most. One that knew nothing would stay level, at the "
            f"accuracy on the right. {table['n'].max():,} test problems.",
            "declining",
            [lines(table, title, "coverage", "arm", "accuracy", x_title=across, controls=_CONTROLS, share=True)],
        )
    for name, (x, how) in _CURVES.items():
        if (table := part.tables.get(name)) is not None and table["value"].notna().any():
            panel = lines(_named(table), f"AUC by {x}", x, "arm", "AUC", controls=_CONTROLS)
            scored = f"{counted(table)} test digits, up to each answer's first wrong one."
            yield Figure(f"Finding wrong digits, by {x}", f"{how} {scored}", name, [panel])


def _named(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(arm=table["arm"].map(_ARMS))


TOPIC = Topic("error", "Own errors", "Does it know which digit it gets wrong?", answer, findings, figures, TERMS)
