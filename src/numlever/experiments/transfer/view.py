"""What `numlever transfer` shows in the terminal and in reports."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import pandas as pd

from numlever.experiments.transfer.metrics import RANDOM, TransferMetrics
from numlever.metrics import BEATS_CONTROL, BELOW_CONTROL, NOT_CLEAR, NOT_TESTED, TOO_FEW_CASES, Estimate
from numlever.reporting.charts import Chart, Spec, ranges
from numlever.reporting.grids import heads_by_group, matrix
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, versus
from numlever.reporting.view import View
from numlever.reporting.words import bare, listed, percent, rough, share

MOST_HEADS_NAMED = 24
TERMS = {
    "overlap": "The heads that two circuits both have, as a share of those that either has.",
    "target": "The task that the model answers while the heads of another task, the source, are ablated.",
}


def answer(run: ReportedRun) -> Conclusion | None:
    """Returns the sentence that names the shared heads, with a row for each cell of the matrix."""
    shared_count = TransferMetrics.read(run.summary).shared_heads
    if not shared_count:  # It is the last figure of a run.
        return None
    sentence = _shared_sentence(run, shared_count)
    story = [*(_target_sentence(run, target) for target in _task_names(run)), sentence]
    story += _pair_sentences(run, shared_count)
    return Conclusion(sentence, list(_verdict_rows(run)), " ".join(story))


def findings(run: ReportedRun) -> Iterator[str]:
    """Yields a sentence for each task, each ablation and each overlap, and then names the shared heads."""
    names = _task_names(run)
    for name in names:
        task = TransferMetrics.read(run.summary, name)
        if task.accuracy and task.accuracy.n:
            size = f"a circuit of {_counted_heads(task.heads)}" if task.heads else "no circuit"
            yield f"The task {name} has {size}, and the model gets {percent(task.accuracy)} of its test problems right."
    for target, source in product(names, repeat=2):
        cell = _cell(run, source, target)
        if cell.kept and cell.kept.value is not None:
            random = f", against {share(cell.kept_random)} for random ones" if cell.kept_random else ""
            yield f"Without the heads of {source}, {target} keeps {percent(cell.kept)} of its right answers{random}."
    for source, target in combinations(names, 2):
        cell = _cell(run, source, target)
        if cell.overlap and cell.overlap_p:
            yield (
                f"The heads of {source} and {target} overlap by {bare(cell.overlap)}, against "
                f"{bare(cell.overlap_random)} for random ones of the same layers (p = {cell.overlap_p.value:.2g}). "
                f"Both have {listed(_common_heads(run, [source, target])) or 'none'}."
            )
    if shared_count := TransferMetrics.read(run.summary).shared_heads:
        yield _shared_sentence(run, shared_count)


def figures(run: ReportedRun) -> Iterator[Chart]:
    """Yields the matrix, each task's heads, and the matrix's figures with their intervals."""
    if "transfer_heads" not in run.tables:
        return
    how_to_read = (
        "A cell has the figure, and under it that of random heads from the same layers. One that beats them has a "
        "star, and is the darker the more answers are lost, or the more heads are shared."
    )
    panels = [_matrix(run, "Right answers kept under mean ablation", "kept"), _matrix(run, "Overlap", "overlap")]
    yield Chart("Each task's heads, on every task", how_to_read, "transfer", panels, columns=2)

    heads = run.tables["transfer_heads"].astype({"task": pd.CategoricalDtype(_task_names(run))})
    panel, how_to_read = heads_by_group(heads, "Heads by task", "task")
    how_to_read = f"A dot marks a head of a task's circuit, and is blue if the tasks share it. {how_to_read}"
    yield Chart("The heads of each task", how_to_read, "transfer_heads", [panel])

    table = run.tables["transfer"]
    table = table.assign(heads=table["metric"].map({"kept": "the source's heads", "kept_random": "random heads"}))
    by_target = table.dropna(subset=["heads", "value"]).groupby("target", sort=False)
    if panels := [ranges(rows, f"On {name}", "source", "answers kept", series="heads") for name, rows in by_target]:
        how_to_read = "The model answers freely, with those heads held at their means. Only right answers count."
        yield Chart("Answers kept, with their intervals", how_to_read, "transfer", panels)


def _task_names(run: ReportedRun) -> list[str]:
    return [] if run.prefix else run.record["settings"].get("tasks") or []


def _cell(run: ReportedRun, source: str, target: str) -> TransferMetrics:
    return TransferMetrics.read(run.summary, f"{source}.{target}")


def _counted_heads(count: Estimate) -> str:
    return "1 head" if count.value == 1 else f"{count.value:,.0f} heads"


def _verdict_rows(run: ReportedRun) -> Iterator[VerdictRow]:
    """Yields the ablations across tasks and the overlaps. Each task's own figures are minor rows."""
    names = _task_names(run)
    for name in names:
        task = TransferMetrics.read(run.summary, name)
        if task.accuracy:
            yield VerdictRow(f"{name}: accuracy", task.accuracy, minor=True)
        if task.heads:
            yield VerdictRow(f"{name}: heads", task.heads, form=",.0f", minor=True)
    for target, source in product(names, repeat=2):
        cell = _cell(run, source, target)
        if cell.kept:
            whose = "its own heads" if source == target else f"the heads of {source}"
            row = versus(f"{target} kept without {whose}", cell.kept, {RANDOM: cell.kept_random})
            yield replace(row, minor=source == target)
    for source, target in combinations(names, 2):
        cell = _cell(run, source, target)
        if cell.overlap:
            yield versus(f"overlap of {source} and {target}", cell.overlap, {RANDOM: cell.overlap_random})


def _common_heads(run: ReportedRun, task_names: Sequence[str]) -> list[str]:
    """Returns the names, such as 9.1, of the heads that all these tasks have. A long list ends in a count."""
    table = run.tables["transfer_heads"]
    task_counts = table[table["task"].isin(task_names)].groupby(["layer", "unit"], as_index=False).size()
    common = task_counts[task_counts["size"] == len(task_names)]
    names = [f"{head.layer}.{head.unit}" for head in common.itertuples()]
    if len(names) > MOST_HEADS_NAMED:
        names[MOST_HEADS_NAMED:] = [f"{len(names) - MOST_HEADS_NAMED:,} more"]
    return names


def _pair_sentences(run: ReportedRun, shared_count: Estimate) -> Iterator[str]:
    """Yields the heads of each two tasks that overlap beyond chance, unless all the tasks have heads in common."""
    for pair in combinations(_task_names(run), 2):
        overlap = _cell(run, *pair).overlap
        if not shared_count.value and overlap and overlap.verdict == BEATS_CONTROL:
            yield f"The circuits of {listed(pair)} share {listed(_common_heads(run, pair))}."


def _shared_sentence(run: ReportedRun, shared_count: Estimate) -> str:
    """Returns the sentence that names the heads in every circuit, and says where chance could explain them."""
    if shared_count.value is None:
        return f"No heads are named as shared, as {shared_count.reason}."
    names = shared_count.setting["tasks"]
    subject = f"The circuits of {listed(names)}"
    if not shared_count.value:
        return f"{subject} have no head in common."
    head_names = _common_heads(run, names)
    overlaps = [_cell(run, source, target).overlap for source, target in combinations(names, 2)]
    if all(overlap and overlap.verdict == BEATS_CONTROL for overlap in overlaps):
        return f"{subject} share {_counted_heads(shared_count)}: {listed(head_names)}."
    in_common = f"{subject} have {_counted_heads(shared_count)} in common, {listed(head_names)}"
    if any(overlap and overlap.verdict == NOT_CLEAR for overlap in overlaps):
        return f"{in_common}, but not every two overlap clearly more than random heads of the same layers."
    return f"{in_common}. Circuits so small cannot be tested against chance."


def _target_sentence(run: ReportedRun, target: str) -> str:
    """Returns the sentence that says whose heads one task needs."""
    accuracy = TransferMetrics.read(run.summary, target).accuracy
    if accuracy and accuracy.verdict == NOT_TESTED:
        return f"There is no verdict on {target}, as {accuracy.reason}."
    sources_by_verdict = defaultdict(list)
    for source in _task_names(run):
        kept = _cell(run, source, target).kept
        if source != target and kept:
            verdict = NOT_CLEAR if kept.verdict == BELOW_CONTROL else kept.verdict
            sources_by_verdict[verdict].append(f"{source} ({rough(kept.value)} kept)")
    wordings = {
        BEATS_CONTROL: "needs the heads of {}",
        NOT_CLEAR: "does not clearly need the heads of {} more than random ones",
        TOO_FEW_CASES: "has too few right answers to judge the heads of {}",
        None: "has no random control for the heads of {}",
    }
    clauses = [wordings[verdict].format(listed(sources)) for verdict, sources in sources_by_verdict.items()]
    return f"On {target}, the model {'; it '.join(clauses) or 'was tested with no other circuit'}."


def _matrix(run: ReportedRun, title: str, metric: str) -> Spec:
    """Returns the panel of `kept` or of `overlap`, with a row for each source and a column for each target."""
    cells = []
    for source, target in product(_task_names(run), repeat=2):
        figures = vars(_cell(run, source, target))
        figure = figures[metric]
        random = figures[f"{metric}_random"]
        cell: dict[str, Any] = {"source": source, "target": target, "figure": "–", "beside": "", "shade": None}
        if figure and figure.value is not None:
            cell |= figure.as_row() | {"figure": f"{figure.value:.0%}"}
            cell["beside"] = f"{random.value:.0%}" if random else ""
            if figure.verdict == BEATS_CONTROL:
                cell["figure"] += "*"
                cell["shade"] = 1 - figure.value if metric == "kept" else figure.value
            elif figure.verdict in (NOT_TESTED, TOO_FEW_CASES):
                cell["beside"] = "no verdict"
        cells.append(cell)
    column_title = "answering" if metric == "kept" else "with those of"
    return matrix(pd.DataFrame(cells), title, "source", "target", "heads of", column_title)


VIEW = View(
    [Topic("transfer", "Transfer", "Do these tasks share a circuit?", answer, findings, figures, TERMS, order=85)],
    commands_without_splits=["transfer"],
)
