import io

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.cli import main

RANDOM = np.random.default_rng(0)
ROWS = pl.DataFrame({"y": RANDOM.integers(0, 2, 600), "noise": RANDOM.normal(size=600), "month": [1, 2] * 300})
ROWS = ROWS.with_columns(good=pl.col("noise") + 2 * pl.col("y"), bad=pl.col("noise").reverse() + pl.col("y") / 2)


def scores(*names):
    return ["--target", "y", *(word for name in names for word in ("--score", name))]


def test_it_prints_compares_table(command):
    ROWS.write_csv("rows.csv")
    printed = command("compare", "rows.csv", *scores("good", "bad"), "--within", "month", "--format", "csv")
    expected = pe.compare(ROWS, "y", ["good", "bad"], within="month")
    assert_frame_equal(pl.read_csv(io.StringIO(printed), schema=expected.schema), expected)
    assert "only one model" in command("compare", "rows.csv", *scores("good"), fails=True)


@pytest.mark.parametrize(
    ("models", "margin", "height", "status"),
    [
        (["bad", "good"], 0, 600, 0),
        (["good", "bad"], 0.9, 600, 0),
        (["good", "bad"], 0, 600, 3),
        (["good", "bad"], 0.28, 600, 4),
        (["bad", "good", "noise"], 0, 600, 3),
        (["bad", "good"], 0.9, 0, 4),
    ],
)
@pytest.mark.parametrize("by", [[], ["--by", "month"]])
def test_the_exit_status_of_a_gate(tmp_path, capsys, models, margin, height, status, by):
    ROWS.head(height).write_parquet(tmp_path / "rows.parquet")
    options = ["--margin", str(margin), "--looks", "1", *by]
    assert main(["compare", str(tmp_path / "rows.parquet"), *scores(*models), *options]) == status
    assert {0: "pass", 3: "fail", 4: "undecided"}[status] in capsys.readouterr().out


def test_a_gate_allows_for_time_and_for_being_asked_again(command):
    rows = ROWS.sort("good").with_columns(day=(pl.int_range(600) // 6).cast(pl.Date))
    rows.write_csv("rows.csv")
    printed = command(
        "compare", "rows.csv", *scores("bad", "good"), "--margin", "1", "--time", "day", "--format", "csv"
    )
    expected = pe.gate(rows, "y", ["bad", "good"], metric="roc_auc", margin=1, time="day")
    assert_frame_equal(pl.read_csv(io.StringIO(printed), schema=expected.schema), expected)


@pytest.mark.parametrize("text", ["", "y,good,bad\n"])
def test_an_empty_text_file_never_passes(command, tmp_path, text):
    (tmp_path / "rows.csv").write_text(text)
    assert "rows.csv" in command("compare", "rows.csv", *scores("good", "bad"), "--margin", "1", fails=True)
