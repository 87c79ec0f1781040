import datetime as dt
import json
from pathlib import Path

import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.cli.reading.files import scan_files
from plframe_eval.cli.reading.headers import Wanted
from plframe_eval.cli.reading.row_filter import RowFilter
from plframe_eval.cli.reading.text_files import TextOptions
from tests.cli.samples import COLUMNS, ROWS, save, value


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


NOON = dt.datetime(2024, 3, 1, 12)


def times(path):
    with scan_files([str(path)], Wanted(None, [], [], [], times=["t"]), TextOptions(), RowFilter(), None) as rows:
        return rows.collect()["t"].to_list()


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["2024-03-01", "2024/3/1", "2024-03"], NOON.date()),
        (["2024-03-01T12:00", "2024-03-01 12:00:00", "2024-03-01T12:00:00.000000000"], NOON),
        (["2024-03-01T12:00:00Z", "2024-03-01 13:00:00+01", "2024-03-01T08:30-0330"], NOON.replace(tzinfo=dt.UTC)),
    ],
)
def test_times_are_read_from_text_files_text_columns_and_folders(tmp_path, texts, expected):
    rows = pl.DataFrame({"t": [*texts, None]})
    rows.write_csv(tmp_path / "a.csv"), rows.write_parquet(tmp_path / "a.parquet")
    assert times(tmp_path / "a.csv") == times(tmp_path / "a.parquet") == [expected] * 3 + [None]
    ROWS.head(1).write_parquet(tmp_path / "hive" / f"t={texts[0].replace(':', '%3A')}" / "0.parquet", mkdir=True)
    assert times(tmp_path / "hive") == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [("01/02/2024", '"01/02/2024", which is no date'), ("5", '"5", which is no date'), ("2024-03-01T12:00Z", "offset")],
)
def test_other_times_are_refused_by_name(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(f"t\n2024-03-01T12:00\n{text}\n")
    with pytest.raises(pe.InputError, match=message):
        times(tmp_path / "a.csv")


def test_a_report_over_time_is_the_same_from_text(command):
    rows = pl.concat(ROWS.with_columns(day=dt.date(2024, 3, day)) for day in (1, 2, 3))
    rows.write_csv("rows.csv")
    command("report", "rows.csv", *COLUMNS, "--time", "day", "-o", "out.html")
    assert "2024-03-03" in Path("out.html").read_text(encoding="utf-8")
