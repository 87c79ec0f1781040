PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-lowest bench bench-large simulate

demo: $(VENV)/.has-examples
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m pytest -n 2

# The same tests on the oldest version of each library that pyproject.toml allows.
test-lowest: $(VENV)/.has-dev
	$(BIN)/uv venv --quiet --clear --seed $(VENV)/lowest
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest --resolution lowest-direct --editable ".[$(extras-dev)]"
	$(VENV)/lowest/bin/python -m pytest -n 2

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.metrics
	$(BIN)/python -m benchmarks.evaluation
	$(BIN)/python -m benchmarks.intervals
	$(BIN)/python -m benchmarks.splits
	$(BIN)/python -m benchmarks.validation

bench-large: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.large

simulate: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.coverage
	$(BIN)/python -m benchmarks.cv_coverage

extras-examples := examples
extras-dev := dev,examples,dask,optuna
extras-bench := bench

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(extras-$*)]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
