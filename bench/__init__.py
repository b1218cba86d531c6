"""The benchmarks. `python -m bench --help` lists their options."""
