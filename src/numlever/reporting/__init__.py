"""Shows a run's results: in the terminal, as an HTML report and as files for a publication. It measures nothing."""
