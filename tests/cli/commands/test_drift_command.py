import json
import warnings

import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.cli import main

OLD = pl.DataFrame({"x": [0.5, 1.5, 2.5, None], "plan": ["a", "NA", "b", "b"], "paid": [True, False, True, True]})
NEW = pl.DataFrame({"x": [2, 3, 4, 5], "plan": [None] * 4, "paid": [False] * 4, "day": [1, 1, 2, 2]})
COLUMNS = ["--column", "x", "--column", "plan", "--column", "paid"]


@pytest.mark.parametrize("old", ["old.csv", "old.parquet"])
def test_it_prints_drifts_table(command, old):
    OLD.write_csv("old.csv", separator=";"), OLD.write_parquet("old.parquet"), NEW.write_csv("new.csv")
    printed = command(
        "drift", "new.csv", "--reference", old, *COLUMNS, "--by", "day", "--n-bins", "2", "--format", "json"
    )
    assert json.loads(printed) == pe.drift(OLD, NEW, columns=OLD.columns, by="day", n_bins=2).to_dicts()


def test_numbers_are_not_silently_taken_for_levels(command, capsys, tmp_path):
    (tmp_path / "commas.csv").write_text("x;y\n0,5;1\n1,5;2\n")
    assert "--decimal-comma" in command("drift", "commas.csv", "--reference", "commas.csv", "--column", "x", fails=True)
    (tmp_path / "mixed.csv").write_text("x\n1\n2\nthree\n")
    with warnings.catch_warnings(action="always"):
        assert main(["drift", "mixed.csv", "--reference", "mixed.csv", "--column", "x"]) == 0
    assert '"three" beside numbers, so it is read as text' in capsys.readouterr().err
