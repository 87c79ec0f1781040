import datetime as dt
from pathlib import Path

import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.cli.reading.files import scan_files
from plframe_eval.cli.reading.headers import Wanted
from plframe_eval.cli.reading.text_files import TextOptions
from tests.cli.samples import COLUMNS, ROWS

NOON = dt.datetime(2024, 3, 1, 12)


def times(path):
    with scan_files([str(path)], Wanted(None, [], [], [], times=["t"]), TextOptions(), None) as rows:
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
