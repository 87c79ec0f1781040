import json
from datetime import date

import polars as pl
import pytest

from plframe_eval.cli import main
from tests.cli.samples import BY_CITY, CLEAN, EXPECTED, ROWS, save

WIDER = ROWS.with_columns(
    day=pl.Series([date(2024, 3, day) for day in (9, 10, 1, 2, 11)]),
    age=pl.Series([9, 30, None, 2, 100]),
    code=pl.Series(["007", "007", "7", "7", "007"]),
    Flag=pl.col("city") == "Köln",
)


@pytest.mark.parametrize("form", ["csv", "parquet", "ndjson"])
@pytest.mark.parametrize(
    "conditions",
    [["city = 'Köln'"], ["day >= '2024-03-09'"], ["age > 5"], ["code = '007'"], ["flag"], ["age > 0", "score > 0.5"]],
)
def test_only_the_rows_that_meet_the_conditions_count(command, form, conditions):
    getattr(WIDER, f"write_{form}")(f"rows.{form}")
    flags = [word for condition in conditions for word in ("--where", condition)]
    assert json.loads(command("metrics", f"rows.{form}", *BY_CITY, *flags)) == EXPECTED[:1]


def test_rows_that_are_left_out_may_hold_anything(command):
    save("rows.csv", f"{CLEAN}unknown,pending,Bonn\n")
    assert json.loads(command("metrics", "rows.csv", *BY_CITY, "--where", "city <> 'Bonn'")) == EXPECTED


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_nan_meets_no_condition(command, form):
    getattr(WIDER.with_columns(pl.col("age").cast(float).fill_null(float("nan"))), f"write_{form}")(f"rows.{form}")
    assert json.loads(command("metrics", f"rows.{form}", *BY_CITY, "--where", "age > 5")) == EXPECTED[:1]


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("age >", "is no SQL condition"),
        ("age > 1 LIMIT 2", "is no SQL condition"),
        ("city = Köln", "a value goes in single quotes: 'Köln'"),
        ("day > 2024-03-05", "Put it in single quotes: '2024-03-05'"),
        ("age > '5'", '"age" is Int64'),
        ("code > 5", '"code" is String'),
        ("city = 'köln'", "no row of"),
    ],
)
def test_faults_are_named(command, form, condition, message):
    getattr(WIDER, f"write_{form}")(f"rows.{form}")
    assert message in command("metrics", f"rows.{form}", *BY_CITY, "--where", condition, fails=True)


def test_dates_in_another_form_are_not_compared_as_text(command):
    WIDER.write_csv("rows.csv", date_format="%d/%m/%Y")
    assert "is no date" in command("metrics", "rows.csv", *BY_CITY, "--where", "day > '05/03/2024'", fails=True)


@pytest.mark.parametrize(("stray", "message"), [("1,5", "--decimal-comma"), ("old", 'is String and holds "old"')])
def test_a_value_that_is_no_number_is_named(command, stray, message):
    WIDER.with_columns(pl.col("age").cast(str).fill_null(stray)).write_csv("rows.csv")
    assert message in command("metrics", "rows.csv", *BY_CITY, "--where", "age > 5", fails=True)


def test_drift_filters_both_sides(command):
    WIDER.write_csv("all.csv")
    WIDER.filter("Flag").write_csv("some.csv")
    filtered = command("drift", "all.csv", "--reference", "all.csv", "--column", "score", "--where", "Flag")
    assert filtered == command("drift", "some.csv", "--reference", "some.csv", "--column", "score")


@pytest.mark.parametrize("n_rows", [0, 2])
def test_a_day_without_matching_rows_is_an_alarm(command, n_rows):
    WIDER.write_csv("all.csv")
    WIDER.head(n_rows).write_csv("today.csv")
    line = "drift today.csv --reference all.csv --column score --alarm"
    assert main([*line.split(), "--where", "age > 50"]) == 3
