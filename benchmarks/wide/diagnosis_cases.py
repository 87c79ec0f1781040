"""Verdicts, diagnoses and reports. Where no library does the job, the peer is the values that it stands on."""

from functools import partial

import numpy as np
import polars as pl
from scipy import stats
from sklearn.feature_selection import mutual_info_classif
from sklearn.tree import DecisionTreeRegressor

import plframe_eval as pe
from benchmarks.wide.case import Case
from benchmarks.wide.metric_peers import metric_rows

MODELS = ["score", "rival"]


def cases(size):
    rows = metric_rows(size.rows(1000, 2_000_000))
    rows = rows.with_columns(rival=pl.col("score") ** (pl.col("weight") / 1.25))
    yield from _verdicts(rows)
    yield _report(rows)
    yield _drift(size.rows(5000, 1_000_000), 20 if size.is_large else 50)
    yield from _searches(size.rows(1000, 200_000), 20 if size.is_large else 300)


def _verdicts(rows):
    rows = rows.with_columns(checked=pl.when(pl.col("group") < 30).then("y"))
    judge = {"checked": "called"}
    test = partial(pe.calibration_test, rows, "y", "score", by="label")
    ratios = partial(pe.evaluate, rows, "y", "score", metrics="calibration_ratio", by="label")
    yield Case(f"calibration_test, {rows.height:,} rows", test, "the values alone", ratios)
    for metric in ["roc_auc", "log_loss"]:
        values = partial(pe.evaluate, rows, "y", MODELS, metrics=metric)
        verdicts = {
            "evaluate with intervals": partial(values, ci=0.95),
            "evaluate with clustered intervals": partial(values, ci=0.95, cluster="list"),
            "compare": partial(pe.compare, rows, "y", MODELS, metric=metric),
            "gate": partial(pe.gate, rows, "y", MODELS, metric=metric),
            "leaderboard": partial(pe.leaderboard, rows, "y", MODELS, metric=metric),
            "sample_size": partial(pe.sample_size, rows, "y", MODELS, metric=metric, difference=0.01),
            "evaluate with a proxy": partial(
                pe.evaluate, rows, "checked", MODELS, metrics=metric, ci=0.95, proxy=judge
            ),
            "gaps": partial(pe.gaps, rows, "y", MODELS, metrics=metric, by="label"),
        }
        for name, ours in verdicts.items():
            yield Case(f"{name}, {metric}, {rows.height:,} rows", ours, "the values alone", values)


def _report(rows):
    names = pe.report(rows.head(1000), "y", MODELS).tables["metrics"]["metric"].unique(maintain_order=True).to_list()
    return Case(
        f"report of two models, {rows.height:,} rows",
        lambda: pe.report(rows, "y", MODELS).to_html(),
        "the values alone",
        partial(pe.evaluate, rows, "y", MODELS, metrics=names, threshold=0.1),
    )


def _columns(n, n_columns, seed):
    values = np.random.default_rng(seed).normal(size=(n_columns, n))
    return pl.DataFrame({f"x{number}": column for number, column in enumerate(values)})


def _drift(n, n_columns):
    reference = _columns(n, n_columns, seed=0)
    current = _columns(n, n_columns, seed=1)

    def by_hand():
        for name in reference.columns:
            before, after = reference[name].to_numpy(), current[name].to_numpy()
            edges = np.quantile(before, np.linspace(0, 1, 11)[1:-1])
            expected, observed = (np.bincount(np.searchsorted(edges, side)) / len(side) for side in (before, after))
            yield (
                ((observed - expected) * np.log(observed / expected)).sum(),
                stats.ks_2samp(before, after, method="asymp"),
            )

    return Case(
        f"drift, {n_columns} columns of {n:,} rows",
        partial(pe.drift, reference, current, columns=reference.columns),
        "SciPy and NumPy by hand",
        lambda: list(by_hand()),
    )


def _searches(n, n_columns):
    features = _columns(n, n_columns, seed=0)
    x = features.to_numpy()
    score = 1 / (1 + np.exp(-x[:, 0]))
    y = np.random.default_rng(1).random(n) < np.where(x[:, 1] > 1, 1 - score, score)
    rows = features.with_columns(y=y, score=score, fold=np.arange(n) % 5)
    shape = f"{n_columns} columns of {n:,} rows"
    losses = -np.log(np.where(y, score, 1 - score))
    yield Case(
        f"weak_slices, {shape}",
        partial(pe.weak_slices, rows, "y", "score", over=features.columns),
        "a tree of the losses, which tests nothing",
        partial(DecisionTreeRegressor(max_depth=2).fit, x, losses),
    )
    yield Case(
        f"find_leaks, {shape}",
        partial(pe.find_leaks, rows, features=features.columns, target="y", folds="fold"),
        "mutual_info_classif of 20,000 rows at most",
        partial(mutual_info_classif, x[:20_000], y[:20_000]),
    )
