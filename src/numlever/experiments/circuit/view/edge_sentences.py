"""The report's section on edges: which component feeds which, in verdicts and sentences."""

from collections.abc import Iterator

import pandas as pd

from numlever.experiments.circuit.edge_metrics import ON_OTHER_HEADS, EdgeMetrics, SenderMetrics
from numlever.experiments.circuit.metrics import RANDOM
from numlever.experiments.circuit.view.edge_charts import edge_charts
from numlever.experiments.circuit.view.reported_circuit import circuit_titles
from numlever.metrics import BEATS_CONTROL, TOO_FEW_CASES, Estimate
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Conclusion, Topic, VerdictRow, versus
from numlever.reporting.words import bare, listed, number, rough, share, value_of

_MOST_NAMED = 5
TERMS = {
    "edge": "What one component adds to the residual stream, as one later component reads it.",
    "sender": "The start of an edge: the embedding, a head or an MLP.",
    "faithfulness": "The share of the gap that a circuit keeps while all other edges carry the donor's activations.",
    "path patching": "Giving one edge the donor's activations, and letting the rest of the model respond.",
    "CMD": "The mean distance of faithfulness from 1, over circuits of every size. Lower is better.",
}


def answer(run: ReportedRun) -> Conclusion | None:
    """Returns the sentences that say how many edges or senders are enough, with the verdicts behind them."""
    sentences = []
    rows = []
    for variable, metrics in EdgeMetrics.by_subject(run.summary):
        if not (metrics.edges_for_90 and metrics.edges_faithfulness):
            continue
        title = _title(run, variable)
        size = metrics.edges_for_90
        sentences.append(
            f"For {title}, {value_of(size):,.0f} of {size.setting['of']:,} edges keep "
            f"{rough(metrics.edges_faithfulness.value)} of the gap{_reservation(metrics.edges_faithfulness)}."
        )
        controls = {RANDOM: metrics.edges_random, ON_OTHER_HEADS: metrics.edges_other_heads}
        rows.append(VerdictRow(f"edges for 90% of {title}", size, form=",.0f"))
        rows.append(versus(f"their faithfulness for {title}", metrics.edges_faithfulness, controls))
    for site, title, senders, table in _senders(run):
        assert senders.senders_all
        rows.append(VerdictRow(f"{title} restored through {site}", senders.senders_all))
        sentence = f"Through {site}, all senders together restore {rough(senders.senders_all.value)} of {title}"
        if senders.senders_for_90 and senders.senders_restored:
            count = int(value_of(senders.senders_for_90))
            names = list(table["sender"].head(min(count, _MOST_NAMED)))
            names += [f"{count - len(names):,} more"] if count > len(names) else []
            restored = senders.senders_restored
            sentence += f", and {listed(names)} alone {rough(restored.value)}{_reservation(restored)}"
            what = f"{title} by the first {count:,} of {len(table):,} senders of {site}"
            rows.append(versus(what, restored, {RANDOM: senders.senders_random}))
        sentences.append(f"{sentence}.")
    return Conclusion(" ".join(sentences), rows) if rows else None


def findings(run: ReportedRun) -> Iterator[str]:
    """Yields each circuit's figures with their controls, and its strongest edges or senders."""
    for variable, metrics in EdgeMetrics.by_subject(run.summary):
        if not (metrics.edges_for_90 and metrics.edges_faithfulness):
            continue
        controls = {
            "as many random edges": metrics.edges_random,
            "the same wiring on other heads": metrics.edges_other_heads,
        }
        rivals = listed(f"{bare(control)} for {name}" for name, control in controls.items() if control)
        yield (
            f"For {_title(run, variable)}, {share(metrics.edges_for_90, ',.0f')} edges reach a "
            f"faithfulness of 90% on {metrics.edges_for_90.n:,} validation pairs. On {metrics.edges_faithfulness.n:,} "
            f"test pairs it is {share(metrics.edges_faithfulness)}{f', against {rivals}' if rivals else ''}."
            + (f" The CMD is {number(metrics.edges_cmd)}." if metrics.edges_cmd else "")
        )
        edges = run.tables["edges"][run.tables["edges"]["variable"] == variable]
        strongest = _strongest(edges, edges["sender"] + " → " + edges["receiver"])
        yield f"By path patching on training pairs, the strongest single edges are {strongest}."
    for site, _, _, table in _senders(run):
        strongest = _strongest(table, table["sender"])
        yield f"By path patching on training pairs, the strongest single senders into {site} are {strongest}."
    yield from _agreements(run)


def _title(run: ReportedRun, variable: str) -> str:
    return circuit_titles(run).get(variable, variable)


def _agreements(run: ReportedRun) -> Iterator[str]:
    """Yields a sentence for each ranking, on the gradient that made it and on how well that predicts path patching."""
    if "edge_agreement" not in run.tables:
        return
    for (variable, into), table in run.tables["edge_agreement"].groupby(["variable", "into"], sort=False, dropna=False):
        subject = "edges" if pd.isna(into) else f"senders into {into}"
        (used,) = table.loc[table["used"], "attribution"]
        sentence = f"The {subject} for {_title(run, str(variable))} are ranked by {used} attribution."
        correlations = [
            f"{row.correlation:z.2f} for {row.attribution}" for row in table.dropna(subset="correlation").itertuples()
        ]
        if correlations:
            sentence += (
                f" Over {table['n'].iloc[0]:,} leaders, the correlation with path patching is {listed(correlations)}."
            )
        yield sentence


def _senders(run: ReportedRun) -> Iterator[tuple[str, str, SenderMetrics, pd.DataFrame]]:
    """Yields each site that `--into` names, with the words for its variable's gap, its figures and its table."""
    if "senders" not in run.tables:
        return
    for (variable, site), table in run.tables["senders"].groupby(["variable", "into"], sort=False):
        metrics = SenderMetrics.read(run.summary, f"{variable}.{site}")
        if metrics.senders_all:
            gap = "the gap" if variable == "answer" else f"the gap of {_title(run, str(variable))}"
            yield str(site), gap, metrics, table


def _strongest(table: pd.DataFrame, names: pd.Series) -> str:
    """Returns a list of the rows with the largest measured effects, each with its effect and its main position."""
    order = table["effect"].abs().dropna().sort_values(ascending=False, kind="stable").index[:_MOST_NAMED]
    places = {"earlier": " before the last token"}
    items = []
    for row in order:
        position = table["position"][row]
        place = "" if pd.isna(position) else places.get(position, f" at {position}")
        items.append(f"{names[row]} ({rough(table['effect'][row])}, largest{place})" if place else names[row])
    return listed(items)


def _reservation(figure: Estimate) -> str:
    """Returns a clause, after a comma, unless the figure beats its controls."""
    if figure.verdict == BEATS_CONTROL:
        return ""
    if figure.verdict == TOO_FEW_CASES:
        return ", on too few pairs for a verdict"
    return ", which is not clearly more than a control does" if figure.verdict else ", with no control to compare"


TOPIC = Topic("edges", "Edges", "Which component feeds which?", answer, findings, edge_charts, TERMS, order=79)
