"""The headline figures as sentences."""

from collections.abc import Iterator

from numlever.catalogue import CONTRASTS, TARGETS
from numlever.reporting.lever_findings import of_map, of_oracle, of_repairs
from numlever.reporting.words import Headline, doubt, number, percent, restating, verdict, where
from numlever.runs import Results

PARTS = {"": "", "sub.": "Subtraction: "}
_METHODS = {name: contrast.title for name, contrast in CONTRASTS.items()} | {
    "meandiff_once": "meandiff, added once,",
    "adaptive": "pca at the best strength for each problem, chosen by the answer,",
    "oracle": "The oracle, which is told the answer,",
    "random": "A random direction",
}
_RIVALS = {"length_only": "digit count alone", "control": "the control", "operands_only": "the problem alone"}


def findings(results: Results) -> list[str]:
    return [sentence for own in findings_by_topic(results).values() for sentence in own]


def findings_by_topic(results: Results) -> dict[str, list[str]]:
    topics = {
        "Accuracy": (_accuracy,),
        "Probes": (_probes,),
        "Patching": (_patching,),
        "Steering": (_resizing, _fixing, of_oracle),
        "The map": (of_map,),
        "Repair": (of_repairs,),
    }
    found: dict[str, list[str]] = {topic: [] for topic in (*topics, "Notes")}
    for prefix, lead in PARTS.items():
        figures = {
            name.removeprefix(prefix): figure
            for name, figure in results.summary.items()
            if name.startswith(prefix) and figure["value"] is not None
        }
        for topic, writers in topics.items():
            found[topic] += [lead + sentence for write in writers for sentence in write(figures)]
        if (notes := results.tables.get(f"{prefix}notes")) is not None:
            found["Notes"] += [lead + text for text in dict.fromkeys(notes["text"])]
    return {topic: sentences for topic, sentences in found.items() if sentences}


def _accuracy(figures: dict[str, Headline]) -> Iterator[str]:
    if "eval.accuracy" in figures:
        unparsed = figures["eval.unparsed"]
        tail = f" No answer could be read from {percent(unparsed)}." if unparsed["value"] else ""
        yield f"The model answers {percent(figures['eval.accuracy'])} of the problems correctly.{tail}"


def _probes(figures: dict[str, Headline]) -> Iterator[str]:
    targets = dict.fromkeys(name[len("probe.") : name.rindex(".")] for name in figures if name.startswith("probe."))
    for target in targets:
        own = {
            name.rpartition(".")[2]: f for name, f in figures.items() if name.rpartition(".")[0] == f"probe.{target}"
        }
        subject = TARGETS[target].title if target in TARGETS else target
        if "r2" in own:
            text = f"{subject} reads with R² {number(own['r2'])} at {where(own['r2'])}"
            if "r2_within_length" in own:
                text += f"; within one length {own['r2_within_length']['value']:.3f}"
            text += f"; digit count alone gives {own['r2_length_only']['value']:.3f}"
            text += f", the control {own['r2_control']['value']:.3f}." if "r2_control" in own else "."
            text += doubt(own["r2"], {"guessing the mean": 0} | _rivals(own, "r2"))
            if "aacc" in own:
                text += f" {percent(own['aacc'])} are within 1%."
            if own.get("seen_in_training", {}).get("value"):
                text += f" {own['seen_in_training']['value']:.1%} of its test values also occur in training."
            yield text
        if "exact" in own:
            yield (
                f"Digit probes read {target} exactly for {percent(own['exact'])} of unseen values at "
                f"{where(own['exact'])}; circular probes for {own['exact_circular']['value']:.1%}."
            )
        if "accuracy" in own:
            yield (
                f"{subject} reads with accuracy {percent(own['accuracy'])} at {where(own['accuracy'])}; digit count "
                f"alone gives {own['accuracy_length_only']['value']:.1%}, shuffled labels "
                f"{own['accuracy_control']['value']:.1%}."
            ) + doubt(own["accuracy"], _rivals(own, "accuracy"))
        if "auc" in own:
            yield (
                f"{subject} reads with held-out AUC {number(own['auc'], 2)} at {where(own['auc'])}. The problem alone "
                f"gives {number(own['auc_operands_only'], 2)}, shuffled labels {own['auc_control']['value']:.2f}, and "
                f"scoring in-sample {own['auc_in_sample']['value']:.2f}."
            ) + doubt(own["auc"], {"chance": 0.5} | _rivals(own, "auc"))


def _rivals(own: dict[str, Headline], metric: str) -> dict[str, float]:
    return {words: own[name]["value"] for arm, words in _RIVALS.items() if (name := f"{metric}_{arm}") in own}


def _patching(figures: dict[str, Headline]) -> Iterator[str]:
    if effect := figures.get("patch.median_effect"):
        yield (
            f"Of the layers and positions that were patched, {where(effect)} moves the answer most: by a median of "
            f"{number(effect, 2)} times the distance to the donor's answer, over {effect['n']:,} problems. The "
            f"mean there is {number(figures['patch.mean_effect'], 2)}."
        )


def _resizing(figures: dict[str, Headline]) -> Iterator[str]:
    leads = {
        "magnitude.": "The magnitude direction",
        "magnitude.paper_": "With the paper's strength, it",
        "magnitude.set_": "Set to read double, it",
        "null.": "The state's own direction (null)",
        "random.": "A random direction",
    }
    for key, lead in leads.items():
        larger = figures.get(f"steer.{key}larger")
        if larger is None or (key.endswith("paper_") and larger == figures["steer.magnitude.larger"]):
            continue
        share = {name: figures[f"steer.{key}{name}"]["value"] for name in ("smaller", "unchanged", "unparsed")}
        text = f"{lead} makes {percent(larger)} of answers larger at {where(larger)}: "
        text += ", ".join(f"{value:.1%} {name}" for name, value in share.items())
        text += f". Reversed, it makes {figures[f'steer.{key}reversed_smaller']['value']:.1%} smaller."
        if on_target := figures.get(f"steer.{key}on_target"):
            text += f" {on_target['value']:.1%} of answers about double."
        if gain := figures.get(f"steer.{key}net_over_random"):
            text += f" Its larger minus smaller {verdict(gain, 'its random control')}."
        yield text


def _fixing(figures: dict[str, Headline]) -> Iterator[str]:
    for name, lead in _METHODS.items():
        if overall := figures.get(f"steer.{name}.accuracy"):
            fixed, kept = (figures.get(f"steer.{name}.{metric}") for metric in ("fixed", "kept"))
            text = f"{lead} at {where(overall)} "
            text += f"fixes {percent(fixed)} of wrong answers" if fixed else "has no wrong answer to fix"
            text += f" and keeps {percent(kept)} of right ones." if kept else " and has no right answer to keep."
            if gain := figures.get(f"steer.{name}.fixed_over_random"):
                text += f" That {verdict(gain, 'its random control')}."
            yield text + restating(figures.get(f"steer.{name}.restated"))
