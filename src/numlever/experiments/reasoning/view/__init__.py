"""Shows the three questions on worked solutions, and the solutions themselves."""

from numlever.experiments.reasoning.view import ablation, errors, solutions, uses
from numlever.reporting.view import View

TOPICS = [errors.TOPIC, uses.TOPIC, ablation.TOPIC, solutions.TOPIC]
VIEW = View(TOPICS, commands_without_splits=["reasoning"], routine_tables=["solution_outcomes"])
