"""What `numlever map` shows in the terminal and in reports."""

from numlever.experiments.map.view import causes, comparison, levers
from numlever.reporting.view import View

VIEW = View(
    [levers.TOPIC, causes.TOPIC], comparisons=[comparison.compare_maps], conditions=[comparison.how_levers_are_judged]
)
