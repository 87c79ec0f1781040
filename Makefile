PYTHON ?= python3
VENV ?= .venv
# The newest Python for which every test dependency has a wheel: a version for uv to find or fetch, or a path.
NEWEST_PYTHON ?= 3.14
BIN := $(VENV)/bin
# Work stealing keeps a file's tests, and so its fixtures, on one worker until the other has nothing left to do.
PYTEST = -m pytest -n 2 --dist worksteal $(ARGS)

# The tests start many processes, and without cached bytecode each one compiles the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs docs-outputs test quick lint pytest test-lowest test-newest test-hosts bench bench-large simulate

demo: $(VENV)/.has-examples
	$(BIN)/python examples/demo.py

# The manual, at site/index.html.
docs: $(VENV)/.has-docs
	$(BIN)/zensical build --clean --strict

# Runs the manual's code, and writes what it prints and draws into the pages. One page: ARGS="-k tutorial"
docs-outputs: $(VENV)/.has-dev
	WRITE_OUTPUTS=1 $(BIN)/python -m pytest tests/test_docs.py::test_a_pages_code_prints_what_the_page_shows $(ARGS)

# The linters take the time that the tests leave idle.
test: $(VENV)/.has-dev
	$(MAKE) --no-print-directory --jobs 2 lint pytest

# For use while editing. To run one part in full: make pytest ARGS=tests/splits
quick: $(VENV)/.has-dev
	$(MAKE) --no-print-directory --jobs 2 lint pytest ARGS=--quick

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest: $(VENV)/.has-dev
	$(BIN)/python $(PYTEST)

# The same tests on the oldest version of each library that pyproject.toml allows.
test-lowest: $(VENV)/.has-dev
	$(BIN)/uv venv --quiet --clear --seed $(VENV)/lowest
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest --resolution lowest-direct --editable ".[$(extras-dev)]"
	$(VENV)/lowest/bin/python $(PYTEST)

# The same tests on the newest Python and libraries, with Polars' 64-bit row numbers.
test-newest: $(VENV)/.has-dev
	$(BIN)/uv venv --quiet --clear --seed --python $(NEWEST_PYTHON) $(VENV)/newest
	$(BIN)/uv pip install --quiet --python $(VENV)/newest --upgrade --editable ".[$(extras-dev)]" "polars[rt64]"
	$(VENV)/newest/bin/python $(PYTEST)

# Dask on several hosts, each a network namespace. Needs root and iproute2.
test-hosts: $(VENV)/.has-dev
	$(BIN)/python -m pytest tests/hosts $(ARGS)

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.wide
	$(BIN)/python -m benchmarks.metrics
	$(BIN)/python -m benchmarks.floors
	$(BIN)/python -m benchmarks.evaluation
	$(BIN)/python -m benchmarks.evaluate_floors
	$(BIN)/python -m benchmarks.rival
	$(BIN)/python -m benchmarks.classes
	$(BIN)/python -m benchmarks.fast_paths
	$(BIN)/python -m benchmarks.intervals
	$(BIN)/python -m benchmarks.splits
	$(BIN)/python -m benchmarks.validation
	$(BIN)/python -m benchmarks.search
	$(BIN)/python -m benchmarks.pipelines
	$(BIN)/python -m benchmarks.backtests
	$(BIN)/python -m benchmarks.leaks
	$(BIN)/python -m benchmarks.diagnosis
	$(BIN)/python -m benchmarks.reports
	$(BIN)/python -m benchmarks.linear
	$(BIN)/python -m benchmarks.drift
	$(BIN)/python -m benchmarks.results speed large
	$(BIN)/python -m benchmarks.rankings timings
	$(BIN)/python -m benchmarks.proxies timings
	$(BIN)/python -m benchmarks.calibration timings
	$(BIN)/python -m benchmarks.decisions timings
	$(BIN)/python -m benchmarks.ranges speed 100000

bench-large: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.large

simulate: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.coverage
	$(BIN)/python -m benchmarks.verdicts
	$(BIN)/python -m benchmarks.cv_coverage
	$(BIN)/python -m benchmarks.conformal_coverage
	$(BIN)/python -m benchmarks.diagnosis noise
	$(BIN)/python -m benchmarks.leaks simulate
	$(BIN)/python -m benchmarks.results coverage
	$(BIN)/python -m benchmarks.rankings ranges fitted_ranges sizes
	$(BIN)/python -m benchmarks.proxies values differences refusals
	$(BIN)/python -m benchmarks.calibration intervals tests
	$(BIN)/python -m benchmarks.decisions limits
	$(BIN)/python -m benchmarks.decisions differences
	$(BIN)/python -m benchmarks.decisions ratios
	$(BIN)/python -m benchmarks.drift chance
	$(BIN)/python -m benchmarks.drift periods

extras-examples := examples
extras-docs := docs
extras-dev := dev,docs,examples,dask,optuna,xlsx
extras-bench := bench

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(extras-$*)]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
