"""What `numlever circuit` shows in the terminal and in reports."""

from numlever.experiments.circuit.view import comparison, section
from numlever.reporting.view import View

VIEW = View([section.TOPIC], comparisons=[comparison.compare_heads, comparison.compare_faithfulness])
