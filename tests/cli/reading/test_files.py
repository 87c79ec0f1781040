import gzip
import json
import os
import signal
import subprocess
import sys

import polars as pl
import pytest

from tests.cli.samples import BY_CITY, CLEAN, COLUMNS, EXPECTED, ON_LINUX, ROWS, save


@pytest.mark.parametrize(
    "files",
    [["one [1].PARQUET"], ["rows.arrow"], ["rows.CSV.GZ"], ["hive"], ["parts/*.pq"], ["parts", "parts/0.pq"]],
)
def test_files_folders_and_globs(command, tmp_path, files):
    ROWS.write_parquet("one [1].PARQUET")
    ROWS.write_ipc("rows.arrow")
    save("rows.CSV.GZ", gzip.compress(CLEAN.encode()))
    for city, folder in ("Köln", "hive/city=Köln"), ("NA", "hive/city=NA"), ("NA", "hive/_temporary"):
        ROWS.filter(city=city).drop("city").write_parquet(f"{folder}/0.parquet", mkdir=True)
    for number, part in enumerate(ROWS.iter_slices(2)):
        part.write_parquet(f"parts/{number}.pq", mkdir=True)
    assert json.loads(command("metrics", *files, *BY_CITY)) == EXPECTED


@pytest.mark.parametrize(
    ("marker", "table"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/00001-a.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
def test_a_table_whose_log_says_which_files_count_is_refused(command, tmp_path, marker, table):
    files = [f"table/data/day=1/{name}.parquet" for name in ("removed", "current")]
    for file in files:
        ROWS.write_parquet(file, mkdir=True)
    (tmp_path / "table" / marker).parent.mkdir()
    (tmp_path / "table" / marker).write_text("{}")
    for given in ["table"], ["."], ["table/data/day=1"], ["table/**/*.parquet"], files:
        assert table in command("metrics", *given, *BY_CITY, fails=True)
    assert json.loads(command("metrics", files[1], *BY_CITY)) == EXPECTED


def test_unfinished_output_is_never_read(command):
    ROWS.write_parquet("out/0.parquet", mkdir=True)
    ROWS.head(1).write_parquet("out/_temporary/0/1.parquet", mkdir=True)
    for given in "out", "out/*", "out/**/*.parquet", "./out/../out/*":
        assert json.loads(command("metrics", given, *BY_CITY)) == EXPECTED
    assert "unfinished" in command("metrics", "out/0.parquet", "out/_temporary", *BY_CITY, fails=True)


@ON_LINUX
def test_linked_folders_and_columns_that_start_with_an_underscore_are_read(command, tmp_path):
    ROWS[:2].write_parquet("out/_part=1/0.parquet", mkdir=True)
    ROWS[2:].write_parquet("archive/0.parquet", mkdir=True)
    (tmp_path / "out/_part=2").symlink_to(tmp_path / "archive")
    (tmp_path / "archive/back").symlink_to(tmp_path / "out")
    save("out/README", "Notes"), save("out/0.parquet.crc", "sum")
    assert json.loads(command("metrics", "out", *BY_CITY)) == EXPECTED


@pytest.mark.parametrize("name", ["000000_0", "1.parquet.zst"])
def test_a_file_that_may_hold_rows_is_not_passed_over(command, name):
    ROWS.write_parquet("out/0.parquet", mkdir=True), ROWS.write_parquet(f"out/{name}")
    assert f'cannot tell the format of "out/{name}"' in command("metrics", "out", *BY_CITY, fails=True)


def test_folders_give_text_files_their_columns_too(command, tmp_path):
    for city in "Köln", "NA":
        (tmp_path / f"hive/city={city}").mkdir(parents=True)
        ROWS.filter(city=city).drop("city").write_csv(f"hive/city={city}/0.csv")
    assert json.loads(command("metrics", "hive", *BY_CITY)) == EXPECTED


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("name", ["^.$", "*", "self"])
def test_a_columns_name_is_never_a_pattern(command, suffix, name):
    getattr(ROWS.rename({"city": name}), f"write_{suffix}")(f"rows.{suffix}")
    result = command("metrics", f"rows.{suffix}", *(name if word == "city" else word for word in BY_CITY))
    assert json.loads(result.replace(f'"{name}"', '"city"')) == EXPECTED


@ON_LINUX
def test_termination_while_copying_leaves_nothing(command):
    stop = "import os, pyarrow.parquet as pq; pq.ParquetWriter.write_table = lambda *_: os.kill(os.getpid(), 15)"
    program = [sys.executable, "-c", f"{stop}; from plframe_eval.cli import main; main()"]
    arguments = ["metrics", save("a.csv", CLEAN), *COLUMNS, "--spill-dir", "temporary"]
    done = subprocess.run([*program, *arguments], env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    assert (done.returncode, os.listdir("temporary")) == (-signal.SIGTERM, [])


@ON_LINUX
@pytest.mark.parametrize("rows", [5, 20_000])
def test_a_full_disk_names_the_folder(command, monkeypatch, rows):
    import resource

    pl.select(y=pl.int_range(rows) % 2, score=pl.int_range(rows).sqrt()).write_csv("a.csv")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        message = command("metrics", "a.csv", *COLUMNS, "--spill-dir", "temporary", fails=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert 'the folder "temporary"' in message


@pytest.mark.parametrize(("name", "form"), [("more.jsonl", "ndjson"), ("more.json", "json"), ("more.xlsx", "excel")])
def test_a_folder_passes_over_notes_but_never_over_rows(command, tmp_path, name, form):
    (tmp_path / "run").mkdir()
    ROWS.write_csv("run/rows.csv")
    (tmp_path / "run" / "info.json").write_text(json.dumps({"features": {"y": "int", "score": "float"}}, indent=1))
    getattr(pl.DataFrame({"model": ["a"], "score": [0.9]}), f"write_{form}")(f"run/{name}")
    assert json.loads(command("metrics", "run", *BY_CITY)) == EXPECTED
    getattr(ROWS, f"write_{form}")(f"run/{name}")
    assert f'{name}" and "run/rows.csv" are of different formats' in command("metrics", "run", *BY_CITY, fails=True)
