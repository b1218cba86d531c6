"""What `numlever circuit` shows in the terminal and in reports."""

from numlever.experiments.circuit.view import comparison, edge_sentences, section
from numlever.reporting.view import View

VIEW = View(
    [edge_sentences.TOPIC, section.TOPIC], comparisons=[comparison.compare_heads, comparison.compare_faithfulness]
)
