PYTHON ?= python3
BIN := .venv/bin
BENCH_BIN := .venv-bench/bin

.PHONY: install demo test test-cluster lint stub reference bench gpu-check

install: .venv/installed

demo: install
	$(BIN)/numlever tour
	@echo "To have numlever on your PATH, run: source $(BIN)/activate"

# xdist would start the files with the fewest tests last, and some of those are the slowest.
# With more workers than cores, Ray's processes would starve, as it lowers their priority.
test: install
	OMP_NUM_THREADS=1 TOKENIZERS_PARALLELISM=false $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

test-cluster: install
	$(BIN)/pytest tests/slow $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

stub: install
	$(BIN)/python scripts/make_stub.py

reference: install
	$(BIN)/python scripts/make_reference.py

# The peers cap transformers, so they get an environment of their own.
bench: .venv-bench/installed
	$(BENCH_BIN)/python -m bench $(ARGS)

# In the Python at hand, as it is: a machine with a GPU has its own torch, and may have no network.
gpu-check:
	PYTHONPATH="$(CURDIR)/src:$(CURDIR)/tests:$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m gpu $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) scripts/make_env.py .venv dev
	touch $@

.venv-bench/installed: pyproject.toml constraints.txt
	$(PYTHON) scripts/make_env.py .venv-bench bench
	touch $@
