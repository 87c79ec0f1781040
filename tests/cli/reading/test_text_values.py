import json

import pytest

from tests.cli.samples import COLUMNS, save, value


def test_a_class_may_be_called_none(command):
    rows = save("rows.csv", "y,score\nNone,None\nMild,None\n")
    assert "0.500000  2" in command("metrics", rows, *COLUMNS, "--metric", "accuracy", "--pos-label", "Mild")


def test_keys_stay_as_they_are_written(command):
    rows = "y,score,zip,week\n1,1,007,10\n0,0,7,9\n"
    result = command("metrics", save("rows.csv", rows), *COLUMNS, "--by", "week", "--by", "zip", "--format", "json")
    assert list(dict.fromkeys((row["week"], row["zip"]) for row in json.loads(result))) == [(9, "7"), (10, "007")]


@pytest.mark.parametrize("large", [2**53, 2**63, 2**100])
def test_large_integers_in_text_stay_apart(command, large):
    rows = f"y,score\n0,{large}\n1,{large + 1}\n"
    assert value(command, save("a.csv", rows), "--metric", "roc_auc") == 1
    assert value(command, "a.csv", "--metric", "precision", "--threshold", str(large + 1)) == 1
    assert str(large + 1) in command("metrics", save("a.csv", rows + "0,0.5\n"), *COLUMNS, fails=True)
