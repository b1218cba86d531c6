"""The command line: each command is a thin call of the function with its name."""

from numlever.cli.app import main

__all__ = ["main"]
