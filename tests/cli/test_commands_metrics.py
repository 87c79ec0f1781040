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


@pytest.mark.parametrize("name", ["metrics", "compare", "leaderboard"])
def test_each_period_is_a_slice(command, name):
    day = pl.date(2024, 1, 1) + pl.duration(days=pl.int_range(60))
    rows = pl.select(day=day, y=pl.int_range(60) % 7, a=pl.int_range(60) % 5, b=pl.int_range(60) % 3)
    rows.write_csv("days.csv")
    rows.with_columns(month=pl.col("day").dt.month_start()).write_csv("months.csv")
    flags = ["--target", "y", "--score", "a", "--score", "b", "--metric", "mae", "--ci", "0.9"]

    def cells(file, *slicing):
        return command(name, file, *flags, *slicing).replace("month", "day").split()

    by_period = cells("days.csv", "--time", "day", "--every", "1mo")
    as_independent = cells("months.csv", "--by", "month")
    assert by_period == cells("months.csv", "--by", "month", "--time", "day") != as_independent
    assert cells("months.csv", "--time", "month", "--every", "1mo") == as_independent
    assert "2024-02-01" in command(name, "days.csv", *flags[:8], "--time", "day", "--every", "1mo")
    assert "Pass --time" in command(name, "days.csv", *flags, "--every", "1mo", fails=True)
    assert "every" in command(name, "days.csv", *flags, "--time", "day", "--every", "7", fails=True)


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_results_may_be_two_words(command, form):
    results = pl.DataFrame({"task": [1, 1, 2, 2], "right": ["yes", "no", "yes", "yes"]})
    getattr(results, f"write_{form}")(f"results.{form}")
    flags = ["metrics", f"results.{form}", "--score", "right", "--format", "json", "--pos-label"]
    assert json.loads(command(*flags, "yes", "--metric", "mean"))[0]["value"] == 0.75
    assert json.loads(command(*flags, "no", "--metric", "pass@2", "--query", "task"))[0]["value"] == 0.5
    assert 'they hold "no" and "yes"' in command(*flags, "Yes", "--metric", "mean", fails=True)


def test_dropped_rows_without_a_time_are_no_period(command):
    at = pl.int_range(400)
    pl.select(day=pl.when(at > 3).then(at), y=0, old=5 + at % 7, new=at % 3).write_csv("days.csv")
    flags = ["--target", "y", "--score", "old", "--score", "new", "--metric", "mae", "--format", "json"]
    flags += ["--time", "day", "--every", "200", "--margin", "1"]
    assert '"day" has 4 missing' in command("compare", "days.csv", *flags, fails=True)
    table = json.loads(command("compare", "days.csv", *flags, "--missing", "drop"))
    assert [(row["day"], row["n"], row["verdict"]) for row in table] == [(0, 196, "pass"), (200, 200, "pass")]
