"""Where `evaluate` misses a target: the call, and then the part of it that Polars or NumPy does, beside the peer.

That part is the floor. No tuning of our own code can make the call quicker than it.
"""

from functools import partial
from unittest import mock

import numpy as np
import polars as pl
import rapidstats
from sklearn import metrics as sk

import plframe_eval as pe
from benchmarks.harness import heading, report
from benchmarks.wide.case import Case, timed
from benchmarks.wide.metric_peers import metric_rows
from plframe_eval.engine.sorting import integer_sorts

ERRORS = {"rmse": sk.root_mean_squared_error, "mae": sk.mean_absolute_error, "r2": sk.r2_score}
DEVIANCES = {"poisson_deviance": sk.mean_poisson_deviance, "gamma_deviance": sk.mean_gamma_deviance}


def queries_of(call):
    """A function that runs the call's Polars queries again, and nothing else."""
    queries = []

    def noting(method):
        def noted(*args, **kwargs):
            queries.append(partial(method, *args, **kwargs))
            return method(*args, **kwargs)

        return noted

    with (
        mock.patch.object(pl.LazyFrame, "collect", noting(pl.LazyFrame.collect)),
        mock.patch.object(pl.DataFrame, "select_seq", noting(pl.DataFrame.select_seq)),
    ):
        call()
    return lambda: [query() for query in queries]


def beside(work, call, floors, peer, theirs, target):
    """A row for the call, and one for each of its floors."""
    for name, ours in {work: call, **{f"{work}: {part}": floor for part, floor in floors.items()}}.items():
        timing = timed(Case(name, ours, peer, theirs))
        report(name, timing.ours, peer, timing.theirs, at_least=target)


def errors(rows, target):
    for metric, function in ERRORS.items():
        call = partial(pe.evaluate, rows, "amount", "forecast", metrics=metric)
        theirs = partial(function, rows["amount"].to_numpy(), rows["forecast"].to_numpy())
        floors = {"its queries alone": queries_of(call)}
        beside(f"{metric}, {rows.height:,} rows", call, floors, "scikit-learn", theirs, target)


def deviances(rows):
    amount, forecast = rows["amount"].to_numpy(), rows["forecast"].to_numpy()
    floors = {
        "the logarithms alone, in Polars": rows.lazy()
        .select((pl.col("amount") / pl.col("forecast")).log().sum())
        .collect,
        "the logarithms alone, in NumPy": lambda: np.log(amount / forecast).sum(),
    }
    for metric, function in DEVIANCES.items():
        call = partial(pe.evaluate, rows, "amount", "forecast", metrics=metric)
        beside(f"{metric}, {rows.height:,} rows", call, floors, "scikit-learn", partial(function, amount, forecast), 2)


def roc_auc(rows):
    call = partial(pe.evaluate, rows, "y", "score", metrics="roc_auc")
    queries = queries_of(call)
    keys = rows["score"].to_numpy().view(np.int64)

    def floor():
        queries()
        integer_sorts._sort_in_place(keys.copy(), pl.thread_pool_size())

    theirs = partial(rapidstats.metrics.roc_auc, rows["y"], rows["score"])
    beside(f"roc_auc, {rows.height:,} rows", call, {"its queries and its sort alone": floor}, "rapidstats", theirs, 8)


def main():
    heading("The floors of evaluate", "scikit-learn", "rapidstats")
    errors(metric_rows(1000), 0.5)
    rows = metric_rows(10_000_000)
    for part in rows.head(2_000_000), rows:
        errors(part, 2)
        deviances(part)
    roc_auc(rows)


if __name__ == "__main__":
    main()
