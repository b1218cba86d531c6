"""What `numlever probe` shows in the terminal and in reports."""

from numlever.experiments.probe.view import carry_potential, comparison, error_probe, probes, texts
from numlever.reporting.view import View

VIEW = View(
    [probes.TOPIC, texts.TOPIC, error_probe.TOPIC, carry_potential.TOPIC],
    comparisons=[comparison.compare_probes, comparison.compare_with_accuracy],
    conditions=[comparison.probed_positions],
)
