"""Says and draws what one probe reads of the numbers in ordinary texts."""

from collections.abc import Iterator

from numlever.experiments.probe.metrics import DIGIT_COUNT, SHUFFLED, UNTRAINED, TextProbeMetrics
from numlever.experiments.probe.texts.forms import TITLES, WHOLE
from numlever.experiments.probe.view.verdicts import verdict_clause, verdict_sentence
from numlever.reporting.charts import Chart, counted, heat, lines
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, versus
from numlever.reporting.words import bare, layers, number, rough, share

MISREAD_SHOWN = 12


def _by_form(run: ReportedRun) -> dict[str, TextProbeMetrics]:
    """Returns the figures of each form of number that the test texts have."""
    if "text_probes" not in run.tables:
        return {}
    by_form = {form: TextProbeMetrics.read(run.summary, "" if form == WHOLE else form) for form in TITLES}
    return {form: metrics for form, metrics in by_form.items() if metrics.exact}


def answer(run: ReportedRun) -> Conclusion | None:
    """Returns the sentence on the whole numbers, with a row for each form, the magnitude and each pair of files."""
    by_form = _by_form(run)
    if WHOLE not in by_form:
        return None
    rows = [
        versus(TITLES[form], metrics.exact, {SHUFFLED: metrics.exact_control, UNTRAINED: metrics.exact_untrained})
        for form, metrics in by_form.items()
        if metrics.exact
    ]
    whole = by_form[WHOLE]
    if whole.r2:
        controls = {SHUFFLED: whole.r2_control, UNTRAINED: whole.r2_untrained, DIGIT_COUNT: whole.r2_length_only}
        rows.append(versus("magnitude R²", whole.r2, controls, ".3f"))
    for subject, metrics in TextProbeMetrics.by_subject(run.summary):
        if subject.startswith("transfer.") and metrics.exact:
            _, source, target = subject.split(".")
            rows.append(VerdictRow(f"fitted on {source}, tested on {target}", metrics.exact, minor=True))
    sentence = (
        f"In unseen texts, one probe reads every digit of {rough(rows[0].figure.value)} of unseen whole numbers of two "
        f"to four digits{verdict_clause(rows[0])}."
    )
    return Conclusion(sentence, rows)


def findings(run: ReportedRun) -> Iterator[str]:
    """Yields a paragraph for each form of number, and one for the magnitude."""
    by_form = _by_form(run)
    for form, metrics in by_form.items():
        if exact := metrics.exact:
            yield (
                f"Numbers in texts, {TITLES[form]}: every digit is read at {layers(exact)} for {share(exact)} of "
                f"{exact.n:,}. Shuffled values give {bare(metrics.exact_control)}, and an untrained model "
                f"{bare(metrics.exact_untrained)}.{verdict_sentence(exact)}"
            )
    whole = by_form.get(WHOLE)
    if whole and whole.r2:
        yield (
            f"Their magnitude reads with R² {number(whole.r2)} at {layers(whole.r2)}, and within one length "
            f"{bare(whole.r2_within_length, '.3f')}; {bare(whole.aacc)} are within 1%. The digit count alone gives "
            f"{bare(whole.r2_length_only, '.3f')}, and an untrained model {bare(whole.r2_untrained, '.3f')}."
            f"{verdict_sentence(whole.r2)}"
        )


def figures(run: ReportedRun) -> Iterator[Chart]:
    """Yields the probes by layer, the matrix of transfer between files, and some numbers that were misread."""
    if "text_probes" not in run.tables:
        return
    probes = run.tables["text_probes"]
    controls = (SHUFFLED, UNTRAINED)
    exact = probes[probes["metric"] == "exact"]
    within_length = probes[probes["metric"] == "r2_within_length"]
    panels = [
        lines(exact, "Digits", "layer", "arm", "every digit right", controls=controls, share=True),
        lines(within_length, "Magnitude", "layer", "arm", "R² within one length", controls=controls, floor=-0.5),
    ]
    how_to_read = (
        f"{counted(exact)} unseen whole numbers of two to four digits, in unseen texts. Bands are 95% intervals."
    )
    yield Chart("Numbers in texts, by layer", how_to_read, "text_probes", panels)

    if "text_transfer" in run.tables:
        transfer = run.tables["text_transfer"]
        matrix = heat(
            transfer,
            "Every digit right",
            "source",
            "share",
            "target",
            x_title="tested on",
            y_title="fitted on",
            row=32,
            domain=[0, 1],
        )
        how_to_read = "Each row is one probe, at the layer that its own file's validation texts chose."
        yield Chart("Transfer between files", how_to_read, "text_transfer", [matrix])

    readings = run.tables["text_readings"]
    misread = readings[readings["form"].eq(WHOLE) & readings["true"].ne(readings["read"])]
    if not misread.empty:
        shown = misread.head(MISREAD_SHOWN)[["text", "written", "read"]].astype(str)
        how_to_read = f"{len(shown)} of the {len(misread):,} whole numbers of two to four digits that were misread."
        yield Chart("Misread numbers", how_to_read, "text_readings", rows=shown)


QUESTION = "Can every number in real text be read?"
TOPIC = Topic("probe texts", "Numbers in texts", QUESTION, answer, findings, figures, order=21)
