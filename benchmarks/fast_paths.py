"""The engine's special paths, each beside the same call without it. One that buys less than a fifth should go."""

import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import polars as pl

import plframe_eval as pe
from benchmarks.classes import class_rows
from benchmarks.data import scored_rows
from benchmarks.harness import best_time, heading, report
from plframe_eval.engine import list_means, log_sums, pair_tables, slices, totals
from plframe_eval.engine.ranking import shared_sorts
from plframe_eval.engine.survey import Survey
from plframe_eval.engine.workers import local
from plframe_eval.metrics.order.class_orders import OneVsRest

ROWS = 5_000_000
WORTH_KEEPING = 1.2


def not_applying(*_):
    """Stands in for a function that says whether a path applies."""


def beside(work, run, owner, switch, repeats, off=not_applying):
    """One row: `run` as it is, and with the attribute `switch` of `owner` set to `off`, which closes the path."""
    with_path, without = [], []
    for _ in range(repeats):
        with_path.append(best_time(run, repeats=1)[0])
        with mock.patch.object(owner, switch, off):
            without.append(best_time(run, repeats=1)[0])
    report(work, min(with_path), "without it", min(without), at_least=WORTH_KEEPING)


def close_keys(repeats):
    rows = scored_rows(ROWS, groups=100_000)
    calls = {
        "counting by index, F1 by 100,000 slices": (totals, {"metrics": "f1", "threshold": 0.5, "by": "group"}),
        "numbering by index, ROC AUC by 100,000 slices": (slices, {"metrics": "roc_auc", "by": "group"}),
        "listing keys by their range, NDCG of 100,000 lists": (list_means, {"metrics": "ndcg@10", "query": "group"}),
    }
    for work, (module, options) in calls.items():
        run = lambda options=options: pe.evaluate(rows, "y", "score", **options)  # noqa: E731
        beside(f"Close keys: {work}, 5 million rows", run, module, "span_of", repeats)


def many_classes(repeats):
    for n_classes, n_rows in (10, 2_000), (100, 20_000):
        rows = class_rows(n_classes)[0].head(n_rows)
        run = lambda rows=rows: pe.evaluate(rows, "y", "array", metrics="roc_auc")  # noqa: E731
        beside(f"All {n_classes} classes ranked at once, {n_rows:,} rows", run, OneVsRest, "is_wide", repeats)


def in_memory(repeats):
    rows = scored_rows(ROWS)
    run = lambda: pe.evaluate(rows, "y", "score", metrics="median_absolute_error")  # noqa: E731
    beside("A median selected, 5 million rows", run, shared_sorts, "selections", repeats)
    run = partial(pe.evaluate, rows.head(100_000), "y", "score", metrics="mae")
    beside("Columns in memory taken as they are, MAE of 100,000 rows", run, local, "is_in_memory", 20 * repeats)
    run = partial(pe.evaluate, rows, "weight", "score", metrics="r2", by="y")
    beside("Rows in memory as one batch, R² of two slices", run, local.LocalWorkers, "_hold_at_once", repeats)


def logarithms(repeats):
    rows = scored_rows(ROWS)
    for metric in "poisson_deviance", "msle":
        run = partial(pe.evaluate, rows, "weight", "score", metrics=metric)
        beside(f"Logarithms in NumPy, {metric} of 5 million rows", run, log_sums, "log_sum", repeats)


def pairs_of_labels(repeats):
    def macro_f1(rows):
        # With a threshold for each model, no plan is kept, which would go on using the path once it is closed.
        return partial(pe.evaluate, rows, "y", "called", metrics="f1", average="macro", threshold={"called": None})

    def plain_pairs(survey, rows, *formulas):
        return survey.want_table({"truth": rows.truth, "prediction": rows.prediction}, *formulas)

    rows = scored_rows(ROWS).with_columns(called=(5 * pl.col("score")).cast(pl.Int64))
    work = "Each class's counts in NumPy, macro F1 of 1,000 rows"
    beside(work, macro_f1(rows.head(1000)), pair_tables, "_formula_of_classes", 20 * repeats)
    work = "Labels grouped before they are named, macro F1 of 5 million rows"
    beside(work, macro_f1(rows), Survey, "want_pairs", repeats, off=plain_pairs)


def early_sort(repeats):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        scored_rows(2 * ROWS).select("y", "score").write_csv(path)

        def run():
            # `curves` plans anew at each call, where `evaluate` would reuse the plan that has the early sort.
            return pe.curves(pl.scan_csv(path), "y", "score", max_points=500, memory_limit="400MiB").collect()

        beside("A sort during the first pass, ROC curve of 10 million rows of CSV", run, Survey, "offer", repeats)


def main(repeats=5):
    heading("The engine's special paths")
    for benchmark in close_keys, many_classes, in_memory, logarithms, pairs_of_labels, early_sort:
        benchmark(repeats)


if __name__ == "__main__":
    main()
