"""One folder for each experiment, with its settings, metrics, computation and view. `registry.py` lists them."""
