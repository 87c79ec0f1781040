import json

import pytest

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
