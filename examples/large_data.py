"""Exact metrics within a memory limit, on this machine and then on Dask. Name a number of million rows to try more."""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl

import plframe_eval as pe


def write_scores(folder, millions):
    for number in range(millions):
        random = np.random.default_rng(number)
        y = random.random(1_000_000) < 0.1
        rows = pl.DataFrame({"y": y, "score": random.normal(y), "shop": random.integers(0, 3, len(y))})
        rows.write_parquet(folder / f"{number}.parquet")


def main(millions=5):
    # Polars needs memory for each of its threads. Beyond that, this leaves room to sort about a million rows at once.
    limit = f"{224 + 32 * pl.thread_pool_size()}MiB"
    with tempfile.TemporaryDirectory() as folder:
        write_scores(Path(folder), millions)
        scored = pl.scan_parquet(folder).filter(pl.col("shop") != 2)
        options = {"metrics": ["roc_auc", "average_precision"], "by": "shop"}

        print(f"{millions} million rows within {limit}, with sorted runs on disk:")
        print(pe.evaluate(scored, "y", "score", memory_limit=limit, **options).collect())

        if find_spec("distributed") is None:
            print("Install the dask extra to run the same on a cluster.")
            return
        from distributed import Client

        print("The same steps on two Dask workers, each reading its own row groups:")
        with Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
            print(pe.evaluate(scored, "y", "score", client=client, **options).collect())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
