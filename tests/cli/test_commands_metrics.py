import json

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe
from tests.cli.samples import CLEAN, COLUMNS, save


def test_the_table_has_the_usual_metrics_and_assumes_no_threshold(command):
    lines = command("metrics", save("rows.csv", CLEAN), *COLUMNS).splitlines()
    assert lines[:2] == ["model  metric                value  n", "score  roc_auc            0.833333  5"]
    assert [line.split()[1] for line in lines[2:]] == ["average_precision", "log_loss", "brier"]


def test_metric_options_thresholds_and_intervals(command):
    options = [
        "--metric",
        "fbeta,beta=2",
        "--metric",
        "recall",
        "--threshold",
        "0.5",
        "--ci",
        "0.9",
        "--format",
        "json",
    ]
    fbeta, recall = json.loads(command("metrics", save("rows.csv", CLEAN), *COLUMNS, *options))
    assert (fbeta["metric"], fbeta["value"]) == ("fbeta,beta=2", pytest.approx(2 / 3))
    assert (recall["lower"], recall["method"]) == (pytest.approx(0.2535, abs=1e-4), "wilson")


def test_time_widens_the_interval_of_errors_that_last(command):
    errors = np.random.default_rng(0).normal(size=20).repeat(10)
    rows = pl.DataFrame({"y": 0.5, "p": errors}).with_columns(day=pl.int_range(200).cast(pl.Date))
    rows.write_csv("rows.csv")
    options = ["--target", "y", "--score", "p", "--metric", "mae", "--ci", "0.95", "--time", "day", "--format", "json"]
    (printed,) = json.loads(command("metrics", "rows.csv", *options))
    timed, plain = (pe.evaluate(rows, "y", "p", metrics="mae", ci=0.95, time=time) for time in ("day", None))
    assert printed["upper"] == pytest.approx(timed["upper"].item())
    assert printed["upper"] > plain["upper"].item()
