"""What `numlever steer` shows in the terminal and in reports."""

from numlever.experiments.steer.view import oracle, steer_fix, steer_magnitude
from numlever.reporting.view import View

VIEW = View([steer_magnitude.TOPIC, steer_fix.TOPIC, oracle.TOPIC])
