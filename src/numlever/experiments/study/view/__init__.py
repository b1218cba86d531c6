"""The report's explorer, which joins the tables of several experiments. Each of those shows its own topics."""

from numlever.experiments.study.view import explorer
from numlever.reporting.view import View

VIEW = View(explorers=[explorer.explorer_data])
