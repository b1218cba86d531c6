"""What `numlever encoding` shows in the terminal and in reports."""

from numlever.experiments.encoding.view import section
from numlever.reporting.view import View

VIEW = View([section.TOPIC], commands_without_splits=["encoding"])
