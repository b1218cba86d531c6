"""The tour shows the topics of the experiments that it runs, but more briefly."""

from numlever.reporting.view import View

VIEW = View(commands_without_splits=["tour"], brief_commands=["tour"])
