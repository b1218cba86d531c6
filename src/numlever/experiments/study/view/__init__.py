"""What a report shows across experiments. Each experiment in a study shows its own topics."""

from numlever.experiments.study.view.explorer import explorer_data
from numlever.reporting.view import View

VIEW = View(explorers=[explorer_data])
