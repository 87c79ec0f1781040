import json

import polars as pl
import pytest

from tests.cli.samples import BY_CITY, COLUMNS, EXPECTED, ROWS, value


def test_the_files_of_a_folder_may_differ_in_what_does_not_matter(command):
    parts = [
        ROWS[:2].cast({"y": pl.Int8, "city": pl.Categorical}),
        ROWS[2:4].select("city", "y", extra=1, Score="score").cast({"city": pl.Enum(["NA"])}),
        ROWS[4:].cast({"score": pl.Float32}),
    ]
    for number, part in enumerate(parts):
        part.write_parquet(f"parts/{number}.parquet", mkdir=True)
    assert json.loads(command("metrics", "parts", *BY_CITY)) == EXPECTED


@pytest.mark.parametrize(
    ("folders", "slices"),
    [
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["007", "7"], ["007", "7"]),
        (["1", "a%20b"], ["1", "a b"]),
        (["10", "9", "__HIVE_DEFAULT_PARTITION__"], [9, 10, None]),
    ],
)
def test_folders_give_slices_as_they_are_written_and_replace_no_column(command, folders, slices):
    files = [f"score=1/v={folder}/0.parquet" for folder in folders]
    for file in files:
        ROWS.write_parquet(file, mkdir=True)
    for given in ["score=1"], files:
        rows = json.loads(command("metrics", *given, *COLUMNS, "--by", "v", "--metric", "roc_auc", "--format", "json"))
        assert [(row["v"], row["value"]) for row in rows] == [(name, pytest.approx(5 / 6)) for name in slices]


def save_scores(**files):
    for name, scores in files.items():
        pl.DataFrame({"y": [0, 1], "score": scores}).write_parquet(f"{name}.parquet")
    return [f"{name}.parquet" for name in files]


@pytest.mark.parametrize("narrow", [pl.Float16, pl.Float32])
@pytest.mark.parametrize("cut", [0.3, 0.7, 0.9])
def test_floats_of_two_widths_keep_their_thresholds_and_ties(command, narrow, cut):
    files = save_scores(a=pl.Series([0.1, cut], dtype=narrow), b=[0.1, cut], c=[cut, cut])
    assert value(command, *files[:2], "--metric", "recall", "--threshold", str(cut)) == 1
    assert value(command, *files[::2], "--metric", "roc_auc") == 0.75


@pytest.mark.parametrize(
    ("exact", "other"),
    [
        (pl.Series([2**53, 2**53 + 1]), [0.5, 1.5]),
        (pl.Series(["0.1", "0.10000000000000000001"]).cast(pl.Decimal(38, 20)), [0.5, 1.5]),
        (pl.Series([2**127, 2**127 + 1], dtype=pl.UInt128), [-1, 1]),
    ],
)
def test_numbers_that_other_files_would_change_are_refused(command, exact, other):
    assert '"score" in "a.parquet" holds' in command("metrics", *save_scores(a=exact, b=other), *COLUMNS, fails=True)


def test_integers_that_other_files_leave_alone_are_read(command):
    assert value(command, *save_scores(a=[0, 2], b=[0.5, 1.5]), "--metric", "roc_auc") == 1
    files = save_scores(a=pl.Series([2**63, 2**63 + 1], dtype=pl.UInt64), b=[-1, 2**62])
    assert value(command, *files, "--metric", "roc_auc") == 0.75
