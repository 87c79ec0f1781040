import os
import signal
import subprocess
import sys

import polars as pl
import pytest

from tests.cli.samples import CLEAN, COLUMNS, ON_LINUX, save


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
