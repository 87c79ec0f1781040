"""Parquet larger than the memory limit, beside DuckDB and polars-ds. It needs about 20 GB in the temporary folder.

Name some of `auc`, `comparison`, `sums`, `shapes`, `groups` and `billion` to run only those.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import plframe_eval as pe
from benchmarks.data import scored_rows
from benchmarks.harness import best_time, heading, in_fresh_process, report, report_memory

LIMIT = 2**30
FILE_ROWS = 10_000_000
EXACT_AUC = """
    WITH steps AS (SELECT score, sum(y) AS pos, sum(1 - y) AS neg FROM read_parquet(?) GROUP BY score),
    ranked AS (SELECT pos, neg, sum(neg) OVER (ORDER BY score ROWS UNBOUNDED PRECEDING) AS not_above FROM steps)
    SELECT sum(pos * (2 * not_above - neg)) / (2 * sum(pos) * sum(neg)) FROM ranked
"""


def files(folder, count, columns=("y", "score", "weight", "group")):
    """The first `count` files, written if they are not there yet."""
    paths = [folder / f"{number:03}.parquet" for number in range(count)]
    for number, path in enumerate(paths):
        if not path.exists():
            scored_rows(FILE_ROWS, seed=number).select(columns).write_parquet(path)
    os.sync()  # Or the first to be timed would share the machine with the writing.
    return paths


def our_auc(paths):
    query = pe.evaluate(pl.scan_parquet(paths), "y", "score", metrics="roc_auc", memory_limit=LIMIT)
    return lambda: query.collect()["value"].item()


def duckdb_auc(paths):
    import duckdb

    database = duckdb.connect(config={"memory_limit": "1GB", "temp_directory": str(paths[0].parent / "duckdb")})
    database.execute("SET enable_progress_bar = false")
    return lambda: database.execute(EXACT_AUC, [list(map(str, paths))]).fetchone()[0]


def auc(folder):
    ours, theirs = (in_fresh_process(prepare, files(folder, 20)) for prepare in (our_auc, duckdb_auc))
    np.testing.assert_allclose(ours["result"], theirs["result"], rtol=1e-14)
    report("ROC AUC, 200 million rows", ours["seconds"], "DuckDB", theirs["seconds"], at_least=15)
    report_memory("its peak RSS", ours["peak"], f"DuckDB, {theirs['peak'] >> 20:,} MiB", LIMIT)


def billion(folder):
    fifth = in_fresh_process(our_auc, files(folder, 20))
    ours = in_fresh_process(our_auc, files(folder, 100, ("y", "score")))
    # No peer finishes this, so the check is the AUC of the distribution, within five standard errors.
    np.testing.assert_allclose(ours["result"], 0.76024994, atol=1.3e-4)
    report("ROC AUC, 1 billion rows", ours["seconds"], "five times 200 million", 5 * fifth["seconds"], at_most=1.25)
    report_memory("its peak RSS", ours["peak"], f"200 million rows, {fifth['peak'] >> 20:,} MiB", LIMIT)


def our_comparison(paths, limit):
    # The weights are random doubles, so their digits give 5 million users, spread over all files, and a second model.
    user = (pl.col("weight") * 2**40).cast(pl.Int64) % 5_000_000
    models = {"old": "score", "new": pl.col("score") * pl.col("weight") / 2}
    options = {"metric": ["roc_auc", "log_loss"], "sample_weight": "weight", "cluster": user, "memory_limit": limit}
    return pe.compare(pl.scan_parquet(paths), "y", models, **options).collect


def comparison(folder, count=20, limit=LIMIT):
    run = in_fresh_process(our_comparison, files(folder, count), limit)
    assert run["result"]["method"].to_list() == ["delta", "delta"]
    np.testing.assert_allclose(run["result"]["baseline_value"][0], 0.76024994, atol=1e-3)
    work = f"Two models' ROC AUC and log loss compared, {count * 10} million weighted rows in 5 million clusters"
    report_memory(f"{work}: {run['seconds']:.3g} s", run["added"], f"peak RSS, {run['peak'] >> 20:,} MiB", limit)


def sums(folder):
    rows = pl.scan_parquet(files(folder, 20))
    metrics = ["log_loss", "rmse", "precision", "recall"]
    query = pe.evaluate(rows, "y", "score", metrics=metrics, threshold=0.3, by="group", memory_limit=LIMIT)
    seconds, result = best_time(query.collect, budget=15)
    scan, _ = best_time(rows.select(pl.col("y", "score", "group").sum()).collect)
    y, called = pl.col("y") == 1, pl.col("score") >= 0.3
    by_hand = rows.group_by("group").agg(
        log_loss=-pl.when(y).then(pl.col("score")).otherwise(1 - pl.col("score")).log().mean(),
        rmse=((pl.col("y") - pl.col("score")) ** 2).mean().sqrt(),
        precision=(y & called).sum() / called.sum(),
        recall=(y & called).sum() / y.sum(),
    )
    hand_seconds, expected = best_time(by_hand.sort("group").drop("group").collect, budget=15)
    np.testing.assert_allclose(result["value"], expected.to_numpy().ravel(), rtol=1e-10)
    work = "log loss, RMSE, precision and recall by 1,000 slices, 200 million rows"
    report(work, seconds, "scanning the columns", scan, at_most=2.5)
    report("the same", seconds, "a plain Polars group-by without checks", hand_seconds)


def groups(_):
    import polars_ds as pds

    rows = scored_rows(FILE_ROWS, groups=200_000).lazy()
    seconds, ours = best_time(pe.evaluate(rows, "y", "score", metrics="roc_auc", by="group").collect)
    peer = rows.group_by("group").agg(auc=pds.query_roc_auc("y", "score")).sort("group")
    their_seconds, theirs = best_time(peer.collect, repeats=1)
    defined = ours["value"].is_not_null()
    np.testing.assert_allclose(ours["value"].filter(defined), theirs["auc"].filter(defined), atol=1e-12)
    report("ROC AUC by 200,000 groups, 10 million rows", seconds, "polars-ds", their_seconds, at_least=40)


score, group = pl.col("score"), pl.col("group")
evaluate_auc = partial(pe.evaluate, metrics="roc_auc")
SHAPES = {
    "weights and 1,000 slices": partial(evaluate_auc, y_score="score", sample_weight="weight", by="group"),
    "a million slices": partial(evaluate_auc, y_score="score", by=pl.col("weight").hash() % 10**6),
    "one huge slice beside tiny ones": partial(evaluate_auc, y_score="score", by=group * (pl.col("weight") < 0.501)),
    "one score in 90% of the rows": partial(evaluate_auc, y_score=pl.when(group < 100).then(score).otherwise(0.1)),
    "DeLong interval": partial(evaluate_auc, y_score="score", ci=0.95),
    "paired DeLong test": partial(pe.compare, y_score={"a": "score", "b": score * pl.col("weight")}),
    "ROC curve of 500 points": partial(pe.curves, y_score="score", max_points=500),
}


def shape(name, paths):
    return SHAPES[name](pl.scan_parquet(paths), "y", memory_limit=LIMIT).select(pl.len()).collect


def shapes(folder):
    for name in SHAPES:
        run = in_fresh_process(shape, name, files(folder, 10))
        report_memory(f"100 million rows, {name}: {run['seconds']:.3g} s", run["added"], "", LIMIT)


def main():
    works = {work.__name__: work for work in (auc, comparison, sums, shapes, groups, billion)}
    heading('Beyond memory, with memory_limit="1GiB"', "duckdb", "polars-ds")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or works:
            works[name](Path(folder))


if __name__ == "__main__":
    main()
