import contextlib
import csv
import io
import os
import sys

import polars as pl
import pytest

from tests.cli.samples import BY_CITY, CLEAN, COLUMNS, ON_LINUX, ROWS, save


@pytest.mark.parametrize(
    ("form", "expected"), [("table", b"K\\xf6ln"), ("csv", "Köln".encode()), ("json", "Köln".encode())]
)
def test_csv_and_json_are_utf_8_in_any_locale(command, monkeypatch, form, expected):
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    command("metrics", save("rows.csv", CLEAN), *BY_CITY, "--format", form)
    assert expected in sys.stdout.buffer.getvalue()


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_any_type_of_slice_can_be_printed(command, form):
    ROWS.with_columns(b=pl.lit(b"id"), d=pl.duration(days=1), l=pl.lit([123])).write_parquet("rows.parquet")
    result = command("metrics", "rows.parquet", *COLUMNS, "--by", "b", "--by", "d", "--by", "l", "--format", form)
    assert "b'id'" in result
    assert "[123]" in result


def test_users_text_stays_text(command):
    names = ["\t=1", "+1", "-1", "=SUM(A1)", "@x", "a\x1b[2J"]
    pl.DataFrame({"y": 1.5, "-s": 2.5, "=by": names}).write_parquet("rows.parquet")
    arguments = [
        "metrics",
        "rows.parquet",
        "--target",
        "y",
        "--score=-s",
        "--by",
        "=by",
        "--metric",
        "gaussian_log_likelihood",
    ]
    header, *rows = csv.reader(io.StringIO(command(*arguments, "--format", "csv")))
    assert header[0] == "'=by"
    assert [row[:2] for row in rows] == [[name if name[0] == "a" else f"'{name}", "'-s"] for name in names]
    assert float(rows[0][3]) == pytest.approx(-1.4189385)
    assert "a\\x1b[2J" in command(*arguments)


def test_a_closed_pipe_is_no_error(command):
    reading, writing = os.pipe()
    os.close(reading)
    # Closing flushes, as Python does at exit, and must not fail either.
    with open(writing, "w") as pipe, contextlib.redirect_stdout(pipe):
        assert command("metrics", save("a.csv", CLEAN), *COLUMNS) == ""


def test_the_table_has_every_row_and_column_whole(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    keys = [f"{number:03}{'x' * 200}" for number in range(150)]
    ROWS.join(pl.DataFrame({"key": keys}), how="cross").write_parquet("rows.parquet")
    header, *rows = command(
        "metrics", "rows.parquet", *COLUMNS, "--by", "key", "--metric", "roc_auc", "--ci", "0.9"
    ).splitlines()
    assert header.split() == ["key", "model", "metric", "value", "n", "lower", "upper", "method", "n_undefined"]
    assert [row.split()[0] for row in rows] == keys


@ON_LINUX
def test_a_full_output_is_one_line_of_error(command):
    with open("/dev/full", "w") as full, contextlib.redirect_stdout(full):
        assert "standard output" in command("metrics", save("a.csv", CLEAN), *COLUMNS, fails=True)
