import json

import pytest

from tests.cli.samples import CLEAN, COLUMNS, save


def test_a_metrics_options_are_typed_like_the_commands(command):
    rows = save("rows.csv", CLEAN.replace("\n1,", "\n2,").replace("\n0,", "\n1,"))
    result = command(
        "metrics", rows, *COLUMNS, "--metric", "recall,threshold=.5,pos_label=2,name=1", "--format", "json"
    )
    assert [(row["metric"], row["value"]) for row in json.loads(result)] == [("1", pytest.approx(2 / 3))]


def test_a_bad_memory_limit_is_refused_before_any_file_is_read(command):
    assert "--memory-limit" in command("metrics", "absent.csv", *COLUMNS, "--memory-limit", "1MB", fails=True)
