"""Fixtures that send small frames down each of the engine's paths, and a browser."""

import shutil

import numpy as np
import polars as pl
import pytest

from plframe_eval.engine.workers.budget import Budget

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def tiny_steps(monkeypatch):
    """A few hundred rows are read in many batches, spilled in several runs and merged in many ranges."""
    monkeypatch.setattr(Budget, "holding", 0)
    monkeypatch.setattr(Budget, "run_bytes", 2000)
    monkeypatch.setattr(Budget, "block_rows", 90)
    monkeypatch.setattr(Budget, "batch_rows", lambda self, row_bytes: 110)


@pytest.fixture(params=["memory", "disk", "dask"])
def run(request, tmp_path, monkeypatch):
    """`run(pe.evaluate, frame, ...)` calls the function lazily on one path, and collects the result."""
    options = {}
    if request.param == "disk":
        request.getfixturevalue("tiny_steps")
    if request.param == "dask":
        options = {"client": request.getfixturevalue("client")}
        # Two parts are enough to be merged, and the number of tasks grows with their square.
        monkeypatch.setattr(options["client"], "nthreads", lambda: {"all workers": 1})

    def call(function, frame, *args, **kwargs):
        rows = frame.lazy()
        if options:
            frame.write_parquet(tmp_path / "rows.parquet", row_group_size=100)
            rows = pl.scan_parquet(tmp_path / "rows.parquet")
        query = function(rows, *args, **kwargs, **options)
        result = query.collect()
        assert result.schema == query.collect_schema()
        return result

    return call


@pytest.fixture(scope="session")
def scored():
    """Two models, one with ties and both signs; slices that are large, tiny, null, or of one class."""
    random = np.random.default_rng(0)
    n = 600
    y = random.random(n) < 0.3
    group = random.choice(["big", "mid", "tiny", "no positives", ""], n, p=[0.6, 0.25, 0.01, 0.04, 0.1])
    y[group == "no positives"] = False
    return pl.DataFrame(
        {
            "y": y.astype(np.int8),
            "p": 1 / (1 + np.exp(-random.normal(y - 1.0))),
            "tied": random.normal(y).round(),
            "w": random.integers(0, 4, n) * np.where(group == "big", 1e9, 0.125),
            "g": pl.Series(group).replace("", None),
            "user": random.integers(0, 40, n),
        }
    )


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH; install Debian's package of that name")
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=chromium, args=QUIET) as opened:
        yield opened
