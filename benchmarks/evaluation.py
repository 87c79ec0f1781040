"""`evaluate` and `curves` on rows in memory, beside scikit-learn, polars-ds and rapidstats."""

from importlib import import_module
from unittest.mock import patch

import numpy as np
import polars as pl
import polars_ds as pds
import rapidstats
from sklearn import metrics as sk

import plframe_eval as pe
from benchmarks.data import scored_rows
from benchmarks.harness import MIB, best_time, heading, in_fresh_process, report, report_memory

ROWS = 10_000_000
EIGHT = ["roc_auc", "average_precision", "log_loss", "brier", "accuracy", "precision", "recall", "f1"]


def ours(rows, metrics="roc_auc", **options):
    return pe.evaluate(rows.lazy(), "y", "score", metrics=metrics, **options).collect()["value"].to_numpy()


def polars_ds_auc(rows):
    return rows.lazy().select(pds.query_roc_auc("y", "score")).collect().item()


def compare(work, mine, peers):
    """Time our side once, and each `(name, function, target)` beside it."""
    seconds, values = best_time(mine)
    for name, theirs, target in peers:
        their_seconds, their_values = best_time(theirs, budget=3)
        if their_values is not None:
            np.testing.assert_allclose(values, their_values, rtol=1e-9)
        report(work, seconds, name, their_seconds, at_least=target)


def eight_metrics(rows):
    y, score = rows["y"].to_numpy(), rows["score"].to_numpy()

    def scikit_learn():
        called = score >= 0.5
        of_scores = [sk.roc_auc_score, sk.average_precision_score, sk.log_loss, sk.brier_score_loss]
        of_labels = [sk.accuracy_score, sk.precision_score, sk.recall_score, sk.f1_score]
        return [metric(y, score) for metric in of_scores] + [metric(y, called) for metric in of_labels]

    compare("eight metrics", lambda: ours(rows, EIGHT, threshold=0.5), [("scikit-learn", scikit_learn, 25)])


def auc(work, rows, *, beside_sort=False, target=None):
    def one_sort():
        np.sort(rows["score"].to_numpy())

    peers = [("rapidstats", lambda: rapidstats.metrics.roc_auc(rows["y"], rows["score"]), target)]
    compare(work, lambda: ours(rows), peers + [("one `numpy.sort`", one_sort, None)] * beside_sort)


def kept_plans():
    """Small calls, as in a tuning loop, with the plans that `evaluate` keeps and without."""
    rows = scored_rows(1000)
    for metrics in ["rmse"], ["roc_auc"], ["roc_auc", "average_precision", "log_loss", "brier"]:

        def calls(metrics=metrics):
            for _ in range(100):
                pe.evaluate(rows, "y", "score", metrics=metrics)

        kept, _ = best_time(calls)
        with patch.object(import_module(pe.evaluate.__module__), "_may_be_kept", lambda request: False):
            anew, _ = best_time(calls)
        report(f"100 calls on 1,000 rows, {', '.join(metrics)}", kept, "planned anew each time", anew, at_least=1.2)


def prepare_memory(options):
    rows = scored_rows(ROWS, groups=1000)
    ours(rows.head(1000), EIGHT, threshold=0.5, **options)
    read = rows.select("y", "score", *options.values()).estimated_size()
    return lambda: (ours(rows, EIGHT, threshold=0.5, **options), read)


def main():
    heading("evaluate, 10 million rows", "scikit-learn", "polars-ds", "rapidstats")
    rows = scored_rows(ROWS)
    eight_metrics(rows)
    auc("ROC AUC", rows, beside_sort=True, target=5)
    rounded = scored_rows(ROWS, decimals=3)
    compare("ROC AUC, three decimals", lambda: ours(rounded), [("polars-ds", lambda: polars_ds_auc(rounded), 1)])
    auc("ROC AUC, balanced classes", scored_rows(ROWS, positive=0.5))
    auc("ROC AUC, Float32", scored_rows(ROWS, dtype=pl.Float32))
    auc("ROC AUC, scores of both signs", rows.with_columns(pl.col("score") - pl.col("score").median()))
    auc("ROC AUC, 1 million rows", scored_rows(ROWS // 10))
    weighted = [("rapidstats", lambda: rapidstats.metrics.roc_auc(rows["y"], rows["score"], rows["weight"]), 2.5)]
    compare("ROC AUC, weights", lambda: ours(rows, sample_weight="weight"), weighted)

    grouped = scored_rows(ROWS, groups=1000)
    by_group = grouped.lazy().group_by("group").agg(auc=pds.query_roc_auc("y", "score")).sort("group")
    peers = [("polars-ds", lambda: by_group.collect()["auc"], None)]
    compare("ROC AUC, 1,000 slices", lambda: ours(grouped, by="group"), peers)

    seconds, _ = best_time(lambda: pe.curves(rows, "y", "score", max_points=500))
    their_seconds, _ = best_time(lambda: sk.roc_curve(rows["y"].to_numpy(), rows["score"].to_numpy()), budget=3)
    report("`curves`, 500 points", seconds, "scikit-learn `roc_curve`", their_seconds)

    for work, options in {"": {}, ", weights": {"sample_weight": "weight"}, ", 1,000 slices": {"by": "group"}}.items():
        run = in_fresh_process(prepare_memory, options)
        read = run["result"][1]
        report_memory(
            f"memory added by eight metrics{work}", run["added"], f"columns read, {read / MIB:.0f} MiB", 3 * read
        )
    kept_plans()


if __name__ == "__main__":
    main()
