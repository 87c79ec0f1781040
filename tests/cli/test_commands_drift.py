import datetime as dt
import json
from itertools import permutations

import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.cli import main
from tests.cli.samples import save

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


def drifted(command, *arguments):
    (row,) = json.loads(command("drift", *arguments, "--column", "x", "--format", "json"))
    return row["psi"], row["n"]


def test_decimal_commas_are_not_taken_for_levels(command):
    files = [save("a.csv", "x;y\n0,5;1\n1,5;2\n"), "--reference", "a.csv"]
    assert "--decimal-comma" in command("drift", *files, "--column", "x", fails=True)
    assert drifted(command, save("b.csv", "x\n0,5\n1,5\n"), "--reference", "a.csv", "--decimal-comma") == (0, 2)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("1 2 ?", "1 2 ?", '"old.csv" holds "?"'),
        ("1 2 3", "? ? ?", '"new.csv" holds "?"'),
        ("2024-03-01 ?", "2024-03-01", '"old.csv" holds "?"'),
        ("2024-03-01", "2024-02-30", '"new.csv" holds "2024-02-30"'),
        ("true false", "true ?", '"new.csv" holds "?"'),
        ("1-Mar-24", "2-Mar-24", '"old.csv" holds "1-Mar-24"'),
        ("12% 13%", "12% 14%", '"old.csv" holds "12%"'),
        ("01/02/2024", "02/02/2024", '"old.csv" holds "01/02/2024"'),
    ],
)
def test_a_stray_cell_never_turns_a_column_into_levels(command, old, new, named):
    files = [
        save("new.csv", "\n".join(["x", *new.split()])),
        "--reference",
        save("old.csv", "\n".join(["x", *old.split()])),
    ]
    assert named in command("drift", *files, "--column", "x", fails=True)
    expected = pe.drift(pl.DataFrame({"x": old.split()}), pl.DataFrame({"x": new.split()}), columns="x")
    assert drifted(command, *files, "--text", "x") == expected.select("psi", "n").row(0)


@pytest.mark.parametrize("writer", ["Polars", "pandas", "Windows"])
def test_the_empty_lines_of_one_column_are_missing_values(command, writer):
    old = pl.DataFrame({"x": range(20)}, {"x": pl.Float64})
    new = pl.DataFrame({"x": [None, *old["x"], *[None] * 19]})
    old.write_csv("old.csv")
    if writer == "Polars":
        new.write_csv("new.csv")
    else:
        save("new.csv", new.to_pandas().to_csv(index=False, lineterminator="\n" if writer == "pandas" else "\r\r\n"))
    assert drifted(command, "new.csv", "--reference", "old.csv") == (pytest.approx(4.604, abs=1e-3), 40)


def test_rows_of_empty_cells_count_unless_they_may_be_spacing(command):
    files = [save("new.csv", "x,z\n1,a\n,\n\n2,b\n,\n"), "--reference", save("old.csv", "x,z\n1,a\n2,b\n")]
    both = json.loads(command("drift", *files, "--column", "x", "--column", "z", "--format", "json"))
    assert [(row["missing_share"], row["n"]) for row in both] == [(0.5, 4)] * 2
    assert "--empty-rows keep" in command("drift", *files, "--column", "x", fails=True)
    assert drifted(command, *files, "--empty-rows", "keep") == (pytest.approx(both[0]["psi"]), 4)
    assert drifted(command, *files, "--empty-rows", "skip") == (0, 2)


HOURS = pl.datetime_range(dt.datetime(2024, 3, 30), dt.datetime(2024, 3, 31, 6), "150m", eager=True)
TYPED = {
    "postcodes": pl.Series(["01067", "10115", "1067", None]),
    "postcodes with letters": pl.Series(["10115", "SW1"], dtype=pl.Categorical),
    "untidy text": pl.Series([" a", "Ko\u0308ln", "New\u00a0York", ""]),
    "an Enum": pl.Series(["1 "], dtype=pl.Enum(["1 "])),
    "dates": HOURS.dt.date(),
    "times": HOURS + dt.timedelta(microseconds=5),
    "times in a zone": HOURS.dt.replace_time_zone("America/St_Johns"),
    "times of day": HOURS.dt.time(),
    "Float32": pl.Series([0.1, 0.7], dtype=pl.Float32),
    "Booleans": pl.Series([True, False, None]),
}


@pytest.mark.parametrize("kind", TYPED)
def test_text_takes_the_types_of_the_other_side(command, kind):
    rows = TYPED[kind].to_frame("x")
    rows.write_csv("rows.csv"), rows.write_parquet("rows.parquet")
    for current, reference in permutations(["rows.csv", "rows.parquet"]):
        assert drifted(command, current, "--reference", reference) == (0, rows.height)


def test_dates_in_two_text_files_are_compared_as_dates(command):
    old, new = (HOURS.to_frame("x").with_columns(pl.col("x") + dt.timedelta(minutes=shift)) for shift in (0, 200))
    old.write_csv("old.csv"), new.write_csv("new.csv")
    expected = pe.drift(old, new, columns="x").select("psi", "n").row(0)
    assert drifted(command, "new.csv", "--reference", "old.csv") == pytest.approx(expected)


def test_a_time_that_the_other_side_s_clocks_skipped_is_refused_by_name(command):
    HOURS.dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Berlin").to_frame("x").write_parquet("old.parquet")
    error = command(
        "drift", save("new.csv", "x\n2024-03-31 02:30\n"), "--reference", "old.parquet", "--column", "x", fails=True
    )
    assert '"2024-03-31 02:30", which the clocks skipped in Europe/Berlin' in error


def test_a_dash_for_missing_values_does_not_turn_decimal_commas_into_levels(command):
    files = [save("a.csv", "x;y\n0,5;1\n-;2\n1,5;3\n"), "--reference", "a.csv"]
    assert "--decimal-comma" in command("drift", *files, "--column", "x", fails=True)


def test_a_column_of_only_words_for_missing_values_is_empty(command):
    reference = ["--reference", save("old.csv", "x,y\n1,1\n2,2\n")]
    words, empty = save("words.csv", "x,y\nNA,1\nnull,2\n"), save("empty.csv", "x,y\n,1\n,2\n")
    assert drifted(command, words, *reference) == drifted(command, empty, *reference)


def days(first, count, scale=1):
    """Rows of `count` days from the `first` of the year, each with the same hundred distances times `scale`."""
    rows = pl.select(row=pl.int_range(100 * count))
    day = pl.lit(dt.date(2024, 1, 1)) + pl.duration(days=first + pl.col("row") // 100)
    return rows.select(day=day, x=pl.col("row") % 100 * scale, g=pl.col("row") % 2)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("current", "status"),
    [(days(50, 2), 0), (days(50, 1).drop("day"), 0), (days(50, 1, scale=3).drop("day"), 3), (days(50, 0), 3)],
)
def test_an_alarm_decides_the_status(command, capsys, suffix, current, status):
    days(0, 40).write_csv("old.csv")
    getattr(current, f"write_{suffix}")(f"new.{suffix}")
    line = f"drift new.{suffix} --reference old.csv --column x --time day --every 1d --within g --false-alarms 0.1"
    assert main([*line.split(), "--alarm", "--format", "json"]) == status
    expected = pe.drift(days(0, 40), current, columns="x", time="day", every="1d", within="g", false_alarms=0.1)
    assert json.loads(capsys.readouterr().out) == json.loads(expected.write_json())
    if current.height:
        command(*line.split())


@pytest.mark.parametrize("keys", [["7", "A1"], [True, False], [dt.date(2024, 1, 1), dt.date(2024, 1, 2)], [0.5, 1.0]])
@pytest.mark.parametrize("n_rows", [0, 1])
def test_a_key_of_within_is_read_as_the_other_sides_type(command, capsys, keys, n_rows):
    old = pl.DataFrame({"g": keys * 50, "x": 1})
    old.write_parquet("old.parquet")
    old.head(n_rows).write_csv("new.csv")
    line = "drift new.csv --reference old.parquet --column x --within g --alarm --format json"
    assert main(line.split()) == (0 if n_rows else 3)
    expected = pe.drift(old, old.head(n_rows), columns="x", within="g")
    assert json.loads(capsys.readouterr().out) == json.loads(expected.write_json())
