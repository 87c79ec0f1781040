import pickle

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from plframe_eval.inputs.queries.file_lists import with_listed_files

ROWS = pl.DataFrame({"x": [1.0, 2.0, 3.0, 4.0]})
SCANS = {
    "folder": lambda: pl.scan_parquet("model=a"),
    "folder with a slash": lambda: pl.scan_parquet("./model=a/"),
    "folder without its columns": lambda: pl.scan_parquet("model=a", hive_partitioning=False),
    "folders": lambda: pl.scan_parquet(["model=a/day=1", "model=a/day=2"]),
    "file": lambda: pl.scan_parquet("model=a/day=1/0.parquet"),
    "file with its folders' columns": lambda: pl.scan_parquet("model=a/day=1/0.parquet", hive_partitioning=True),
    "pattern": lambda: pl.scan_parquet("model=a/*/*.parquet"),
    "pattern with its folders' columns": lambda: pl.scan_parquet("model=a/*/*.parquet", hive_partitioning=True),
    "paths as a column": lambda: pl.scan_parquet("model=a", include_file_paths="^path$", row_index_name="row"),
    "hidden files": lambda: pl.scan_parquet("model=a/*/*", hidden_file_prefix="1"),
    "literal name": lambda: pl.scan_ipc("rows[1].arrow", glob=False),
    "text": lambda: pl.scan_csv("*.csv", n_rows=3),
    "SQL": lambda: pl.scan_parquet("model=a").sql("select x * day as x from self"),
    "with rows in memory": lambda: pl.concat([pl.scan_csv("rows.csv"), ROWS.lazy()]),
}


def write(folder, rows):
    for day in 1, 2:
        (folder / f"model=a/day={day}").mkdir(parents=True)
        for number in 0, 1:
            (rows * day + number).write_parquet(folder / f"model=a/day={day}/{number}.parquet")
    rows.write_ipc(folder / "rows[1].arrow")
    rows.write_csv(folder / "rows.csv")


@pytest.mark.parametrize("name", SCANS)
def test_the_rows_are_those_of_the_files_listed_from_any_working_folder(name, tmp_path, monkeypatch):
    # As a pattern, the first folder's name would match the second. As a path, it would add a column.
    home, other = tmp_path / "é=1" / "run[1]", tmp_path / "é=1" / "run1"
    write(home, ROWS)
    write(other, ROWS + 100)
    monkeypatch.chdir(home)
    expected, sent = SCANS[name]().collect(), pickle.dumps(with_listed_files(SCANS[name]()))
    ROWS.write_parquet(home / "model=a/day=1/00.parquet")
    ROWS.write_csv(home / "late.csv")
    monkeypatch.chdir(other)
    assert_frame_equal(pickle.loads(sent).collect(), expected)
    assert_frame_equal(with_listed_files(pickle.loads(sent)).collect(), expected)


def test_rows_in_memory_are_left_alone():
    query = ROWS.lazy()
    assert with_listed_files(query) is query


def test_a_query_whose_files_cannot_be_listed_says_so(tmp_path):
    write(tmp_path, ROWS)
    assert with_listed_files(pl.sql(f"select * from read_csv('{tmp_path / 'rows.csv'}')")) is None
    # Polars' JSON has no infinity.
    assert with_listed_files(pl.scan_csv(tmp_path / "rows.csv").filter(pl.col("x") < float("inf"))) is None
