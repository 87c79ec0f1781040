"""What runs on the client's host: one call on the cluster, with something going wrong in mid-run."""

import os
import pickle
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import polars as pl
from distributed import Client, WorkerPlugin

import plframe_eval as pe


def evaluate(client):
    metrics = ["roc_auc", "average_precision", "log_loss", "spearman"]
    options = {"metrics": metrics, "by": "day", "ci": 0.95, "client": client}
    return {"metrics": pe.evaluate(pl.scan_parquet("rows"), "y", ["old", "new"], **options).collect()}


def report(client):
    return dict(pe.report(pl.scan_parquet("rows"), "y", ["old", "new"], by="day", client=client).tables)


def cross_validate(client):
    options = {"features": pl.exclude("y", "day"), "target": "y", "folds": pe.kfold(6), "metrics": "rmse"}
    return {"scores": pe.cross_validate(pl.scan_parquet("rows"), pe.Linear(), **options, client=client).scores}


CALLS = {call.__name__: call for call in (evaluate, report, cross_validate)}


class Mishap(WorkerPlugin):
    """Strikes the first worker that starts another task after one whose key has this in it. It leaves a note."""

    def __init__(self, kind, key, folder):
        self.kind, self.key, self.folder, self.is_due = kind, key, folder, False

    def transition(self, key, start, finish, **_):
        self.is_due |= finish == "memory" and self.key in str(key)
        if self.is_due and finish == "executing":
            with suppress(FileExistsError):
                (self.folder / "struck").touch(exist_ok=False)
                self.strike()

    def strike(self):
        if self.kind == "file lands":
            shutil.copy(self.folder / "late.parquet", self.folder / "rows/day=1/0-late.parquet")
        else:
            subprocess.run(["ip", "link", "set", "eth0", "down"], check=True)
            os._exit(1)


def main(scheduler, call, mishap):
    with Client(scheduler, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
        client.register_plugin(Mishap(mishap, "answer" if call == "cross_validate" else "sort", Path.cwd()))
        tables = CALLS[call](client)
        Path("result.pickle").write_bytes(pickle.dumps((tables, len(client.nthreads()))))


if __name__ == "__main__":
    from tests.hosts.client_program import main  # Workers find the plugin's class by its module's name.

    main(*sys.argv[1:])
