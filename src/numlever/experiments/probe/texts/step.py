"""Fits one probe for every number in some texts, beside shuffled values and an untrained model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numlever.engine.sites import Site
from numlever.errors import NumleverError
from numlever.experiments.probe.metrics import DIGIT_COUNT, SHUFFLED, UNTRAINED, TextProbeMetrics
from numlever.experiments.probe.settings import ProbeSettings
from numlever.experiments.probe.texts.activations import on_untrained_model, read_numbers, up_to_last_number
from numlever.experiments.probe.texts.drawing import TASK, drawn_texts
from numlever.experiments.probe.texts.forms import AT, PLACES, TITLES, WHOLE
from numlever.experiments.probe.texts.scoring import DIGITS, NAME, Numbers, with_margin
from numlever.experiments.probe.texts.source import ALL_FILES, TextSource
from numlever.framework.costs import Cost, Prices
from numlever.framework.part import Part
from numlever.framework.result import ExperimentResult, TableRow, estimate_rows
from numlever.framework.step import Step, StepContext
from numlever.methods.clean_run import origin
from numlever.methods.dataset import Dataset
from numlever.methods.probes.fitting import ProbeFit, length_only
from numlever.methods.probes.probe import describe_task
from numlever.methods.probes.scan import Reading, Ridge, scan
from numlever.methods.verdict import FEWEST_PROBLEMS, MARGIN, Check, against_controls, provided
from numlever.metrics import BELOW_CONTROL, NOT_TESTED, Estimate
from numlever.runs import digest
from numlever.tasks import quotas

# So many texts are drawn from each file. A probe needs several training numbers for each dimension.
DRAWS = {"quick": {"train": 2400, "val": 300, "test": 400}, "full": {"train": 8000, "val": 1000, "test": 1000}}
QUICK_LAYERS = 6  # A number's tokens are joined in the first blocks, so a quick run reads only those.


def plan_texts(settings: ProbeSettings, source: TextSource) -> list[Part]:
    """Returns the one part of `probe --texts`, whose problems are the texts with drawn values."""
    problems = settings.problems
    counts = quotas(problems.n) if problems.n else DRAWS[problems.size]
    texts = [
        text for file, splits in source.originals.items() for text in drawn_texts(file, splits, counts, problems.seed)
    ]
    numbers = Numbers.of(texts) if texts else None
    for file in source.originals:
        for split in counts:
            if (
                not numbers
                or ((numbers.files == file) & (numbers.splits == split) & (numbers.forms == WHOLE)).sum() < 2
            ):
                raise NumleverError(f"The {split} split of {file} has too few numbers. Raise --n, or leave it out.")
    assert numbers
    return [
        Part(texts, [TextProbeStep(settings, source.originals, numbers)], settings.layers, settings.site, task=TASK)
    ]


@dataclass(frozen=True, eq=False)
class TextProbeStep(Step):
    """Reads the digits and the magnitude of each number at its last token (for the magnitude, see Zhu et al.)."""

    settings: ProbeSettings
    originals: Mapping[str, Mapping[str, Sequence[str]]]
    numbers: Numbers

    command = "probe"
    topic = "probe texts"
    title = "Probing texts"
    generates = False

    def teacher_forces(self, data: Dataset) -> bool:
        return False

    def recorded_settings(self) -> dict[str, Any]:
        return {"template": TASK.template}

    def recorded_hashes(self) -> dict[str, str]:
        return {"hash of the texts": digest([[*splits.values()] for splits in self.originals.values()])}

    def _layer_count(self, available: int) -> int:
        """Returns how many of the part's layers are read."""
        reads_all = self.settings.layers or self.settings.problems.size == "full"
        return available if reads_all else min(available, QUICK_LAYERS)

    def run(self, context: StepContext) -> ExperimentResult:
        work = context.work
        seed = self.settings.problems.seed
        layers = context.layers[: self._layer_count(len(context.layers))]
        prompts = [up_to_last_number(prompt) for prompt in context.data.prompts]
        ridge = Ridge(self.settings.penalty, self.settings.problems.size)
        wanted = [(self.numbers.digits_target(), AT), (self.numbers.magnitude_target(), AT)]

        activations = read_numbers(work, "Reading numbers", prompts, layers)
        digits, magnitude = scan(work, activations, wanted, layers, ridge, seed)
        files = list(self.originals) if len(self.originals) > 1 else []
        file_targets = [(self.numbers.digits_target(file), AT) for file in files]
        by_file = scan(work, activations, file_targets, layers, ridge) if files else []

        untrained_work = on_untrained_model(work, 1 + max(0, *(Site.of(layer).layer for layer in layers)), seed)
        untrained_activations = read_numbers(untrained_work, "Reading an untrained model", prompts, layers)
        untrained_digits, untrained_magnitude = scan(untrained_work, untrained_activations, wanted, layers, ridge)

        result = ExperimentResult()
        is_partial = len(layers) < work.model.n_layers
        for form in TITLES:
            figures = self._digit_figures(form, digits, untrained_digits.best, is_partial)
            result.put(figures, "" if form == WHOLE else form)
        result.put(self._magnitude_figures(magnitude, untrained_magnitude.best, is_partial))
        result.add("text_probes", self._layer_rows(digits, magnitude, untrained_digits, untrained_magnitude))
        result.add("text_readings", self._reading_rows(context.data, digits.best))
        result |= self._transfer(dict(zip(files, by_file, strict=True)), digits)
        fitted_on = origin(work, context.data) | {"task": describe_task(TASK)}
        result.saved[f"probes/{NAME}.digits"] = digits.best.probe(fitted_on)
        result.saved[f"probes/{NAME}.magnitude"] = magnitude.best.probe(fitted_on)
        result.note(self.topic, self._note_on_sizes())
        if is_partial and not self.settings.layers:
            result.note(self.topic, f"Only the first {len(layers)} layers were read. For others, give --layers.")
        return result

    def _judged(self, figure: Estimate, leads: Mapping[str, Estimate], rows: np.ndarray, is_partial: bool) -> Estimate:
        """Returns a figure with its verdict, which needs enough test texts and, to be negative, every layer.

        Two untrained models differ by more than an interval over texts shows, so that lead must exceed a margin.
        """
        over_untrained = with_margin(leads[UNTRAINED], MARGIN)
        figure = against_controls(figure, {**leads, UNTRAINED: over_untrained})
        if figure.verdict == BELOW_CONTROL and is_partial:
            return replace(figure, verdict=NOT_TESTED, reason="only some layers were read")
        n_texts = len(set(self.numbers.originals[rows]))
        reason = f"a verdict needs {FEWEST_PROBLEMS} different test texts, and there are {n_texts}"
        return provided(figure, [Check(n_texts >= FEWEST_PROBLEMS or None, reason)])

    def _digit_figures(self, form: str, digits: Reading, untrained: ProbeFit, is_partial: bool) -> TextProbeMetrics:
        """Returns the share of one form's test numbers that are read exactly, beside both controls."""
        numbers = self.numbers
        rows = numbers.tested(form)
        controls = {SHUFFLED: digits.best_control, UNTRAINED: untrained}
        leads = {name: numbers.exact_lead(digits.best, control, rows) for name, control in controls.items()}
        exact = numbers.exact(digits.best, rows).at(**_setting(digits.best))
        return TextProbeMetrics(
            exact=self._judged(exact, leads, rows, is_partial),
            exact_control=numbers.exact(digits.best_control, rows).at(**digits.best_control.place),
            exact_untrained=numbers.exact(untrained, rows).at(**untrained.place),
        )

    def _magnitude_figures(self, magnitude: Reading, untrained: ProbeFit, is_partial: bool) -> TextProbeMetrics:
        """Returns how well log2 of a whole number is read, beside the controls and a guess from its digit count."""
        numbers = self.numbers
        probe = magnitude.best
        shuffled = magnitude.best_control
        target = probe.target
        # The shuffled probe is scored on the true values here, as a paired difference in R² needs one truth.
        controls = {SHUFFLED: shuffled.outputs, UNTRAINED: untrained.outputs, DIGIT_COUNT: length_only(target)}
        leads = {name: numbers.r2_lead(probe, outputs) for name, outputs in controls.items()}
        scores = {name: numbers.magnitude(target, outputs) for name, outputs in controls.items()}
        metrics = {
            name: value.at(**_setting(probe)) for name, value in numbers.magnitude(target, probe.outputs).items()
        }
        return TextProbeMetrics(
            r2=self._judged(metrics["r2"], leads, target.mask("test"), is_partial),
            r2_within_length=metrics["r2_within_length"],
            aacc=metrics["aacc"],
            r2_control=scores[SHUFFLED]["r2"].at(**shuffled.place),
            r2_length_only=scores[DIGIT_COUNT]["r2"],
            r2_untrained=scores[UNTRAINED]["r2"].at(**untrained.place),
            r2_within_length_untrained=scores[UNTRAINED]["r2_within_length"].at(**untrained.place),
        )

    def _layer_rows(
        self, digits: Reading, magnitude: Reading, untrained_digits: Reading, untrained_magnitude: Reading
    ) -> Iterator[TableRow]:
        """Yields the figures of the whole numbers at every layer, for each probe and its controls."""
        whole = self.numbers.tested(WHOLE)
        for trained, untrained in ((digits, untrained_digits), (magnitude, untrained_magnitude)):
            for arm, fits in (("probe", trained.fits), (SHUFFLED, trained.controls), (UNTRAINED, untrained.fits)):
                best = max(fits, key=lambda fit: fit.merit)
                for fit in fits:
                    if trained is digits:
                        estimates = {"exact": self.numbers.exact(fit, whole)}
                    else:
                        estimates = self.numbers.magnitude(trained.best.target, fit.outputs)
                    keys = {"kind": fit.target.code.kind, "arm": arm, **fit.place}
                    yield from estimate_rows(estimates, **keys, penalty=fit.penalty, chosen=fit is best)

    def _reading_rows(self, data: Dataset, probe: ProbeFit) -> Iterator[TableRow]:
        """Yields each test number with its text and the digits that were read."""
        numbers = self.numbers
        for row, read in zip(np.flatnonzero(probe.target.mask("test")), DIGITS.decode(probe.outputs), strict=True):
            text = data.problems[numbers.texts[row]]
            where = {"file": text.file, "text": text.text, "written": str(numbers.written[row])}
            yield where | {"form": str(numbers.forms[row]), "true": int(numbers.values[row]), "read": read}

    def _transfer(self, by_file: Mapping[str, Reading], on_all: Reading) -> ExperimentResult:
        """Scores each file's probe, at the layer that its own validation texts chose, on each file's test texts."""
        result = ExperimentResult()
        for source, reading in {**by_file, ALL_FILES: on_all}.items():
            probe = reading.best
            for target in by_file:
                exact = self.numbers.exact(probe, self.numbers.tested(WHOLE, target)).at(**probe.place)
                result.put(TextProbeMetrics(exact=exact), f"transfer.{source}.{target}")
                result.add("text_transfer", [{"source": source, "target": target, **probe.place, **exact.as_row()}])
        return result

    def _note_on_sizes(self) -> str:
        numbers = self.numbers
        train, test = (numbers.splits == split for split in ("train", "test"))
        return (
            f"The probe is fitted on {train.sum():,} numbers drawn into {len(set(numbers.originals[train])):,} "
            f"different texts, and tested in {len(set(numbers.originals[test])):,} others. It is told where each "
            f"number ends, and reads {PLACES} digits but no sign or decimal point."
        )

    def costs(self, prices: Prices) -> list[Cost]:
        machine = prices.machine
        n_layers = self._layer_count(prices.layers)
        depth = 1 + max(self.settings.layers or [n_layers - 1])
        tokens = np.mean([len(up_to_last_number(prompt)) for prompt in prices.sample.prompts]) * prices.rows
        seconds = float(tokens * machine.token * depth / machine.n_layers)
        n_numbers = len(self.numbers.values)
        disk_bytes = 4 * machine.width * n_layers * n_numbers
        n_fits = n_layers * (4 + (len(self.originals) if len(self.originals) > 1 else 0))
        numbers_in_a_text = n_numbers / prices.rows
        return [
            Cost("read numbers", prices.rows, 1, seconds, disk_bytes),
            Cost("read an untrained model", prices.rows, 1, seconds, disk_bytes),
            Cost("probes", n_numbers, n_fits, n_fits * prices.probe(10 * PLACES) * numbers_in_a_text),
        ]


def _setting(probe: ProbeFit) -> dict[str, Any]:
    return probe.place | {"at": AT, "penalty": probe.penalty}
