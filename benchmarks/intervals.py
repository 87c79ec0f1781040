"""The speed, width and memory of intervals, beside the values alone, the bootstrap and rapidstats.

Name some of `costs`, `widths`, `beside_rapidstats`, `memory`, `many_slices` and `delong` to run only those.
"""

import sys
from functools import partial

import numpy as np
import polars as pl
import rapidstats

import plframe_eval as pe
from benchmarks.data import scored_rows
from benchmarks.harness import MIB, best_time, heading, in_fresh_process, report, report_memory

ROWS = 100_000
LARGE = 10_000_000
METRICS = ["roc_auc", "average_precision", "log_loss", "f1"]


def bootstrap(frame, metric="roc_auc", n_resamples=1000, **options):
    return pe.evaluate(
        frame, "y", "score", metrics=metric, ci=0.95, method="bootstrap", n_resamples=n_resamples, **options
    )


def prepare_bootstrap(n_resamples):
    frame = scored_rows(ROWS)
    bootstrap(frame.head(1000))
    return partial(bootstrap, frame, n_resamples=n_resamples)


def clustered_rows(n, clusters):
    """Each `user` shifts the scores of all their rows."""
    rng = np.random.default_rng(1)
    user, score = rng.integers(clusters, size=n), pl.col("score")
    odds = score / (1 - score) * pl.Series(rng.lognormal(0, 0.5, clusters)[user])
    return scored_rows(n).with_columns(score=odds / (1 + odds), user=user)


def evaluating(frame, metric, **options):
    return partial(
        pe.evaluate, frame, "y", "score", metrics=metric, threshold=0.2 if metric == "f1" else None, **options
    )


def costs():
    frame = clustered_rows(1_000_000, 50_000)
    shapes = {
        "plain": ({}, None),
        "weighted, 50,000 clusters": ({"sample_weight": "weight"}, "user"),
        "1,000 slices": ({"by": "group"}, None),
    }
    for metric in METRICS:
        for shape, (options, cluster) in shapes.items():
            run = evaluating(frame, metric, **options)
            alone, values = best_time(run, repeats=9)
            seconds, result = best_time(partial(run, ci=0.95, cluster=cluster), repeats=9)
            np.testing.assert_allclose(result["value"], values["value"], rtol=1e-12)
            assert not result["lower"].has_nulls()
            report(
                f"{metric} with its interval, a million rows, {shape}", seconds, "the values alone", alone, at_most=4
            )


def widths():
    """The ends of 4,000 resamples are good to about 1.5% of the width."""
    frame = clustered_rows(ROWS, 5000)
    for metric in METRICS:
        run = evaluating(frame, metric, ci=0.95, sample_weight="weight", cluster="user")
        results = run(), run(method="bootstrap", n_resamples=4000)
        ours, theirs = ((one["upper"] - one["lower"]).item() for one in results)
        target = f"within 5%: {'met' if abs(ours / theirs - 1) < 0.05 else 'MISSED'}"
        work = f"Width for {metric}, {ROWS:,} weighted rows in 5,000 clusters"
        print(f"| {work} | {ours:.5f} | the bootstrap, {theirs:.5f} | {ours / theirs:.3f} | {target} |", flush=True)


def beside_rapidstats():
    frame = scored_rows(ROWS)
    peer = rapidstats.Bootstrap(iterations=1000, seed=0)
    for metric, theirs, target in [("roc_auc", peer.roc_auc, 6), ("brier", peer.brier_loss, None)]:
        seconds, result = best_time(partial(bootstrap, frame, metric), repeats=3)
        peer_seconds, (lower, _, upper) = best_time(partial(theirs, frame["y"], frame["score"]), repeats=1)
        # The draws differ, so the bounds agree only to a part of the interval's width.
        assert max(abs(result["lower"][0] - lower), abs(result["upper"][0] - upper)) < 0.15 * (upper - lower)
        work = f"1,000 bootstrap draws of {metric}, {ROWS:,} rows"
        report(work, seconds, "rapidstats", peer_seconds, at_least=target)


def memory():
    few, many = (in_fresh_process(prepare_bootstrap, n_resamples)["added"] for n_resamples in (500, 5000))
    beside = f"500 draws, {few / MIB:,.0f} MiB"
    report_memory("Memory added by 5,000 draws of roc_auc", many, beside, limit=1.25 * few)


def many_slices():
    frame = scored_rows(ROWS, groups=2000)
    whole, _ = best_time(partial(bootstrap, frame), repeats=2)
    sliced, _ = best_time(partial(bootstrap, frame, by="group"), repeats=2)
    report("1,000 draws of roc_auc in each of 2,000 slices", sliced, "the same rows as one slice", whole)


def delong():
    frame = scored_rows(LARGE).with_columns(other=pl.col("score") * pl.col("weight"))
    auc = partial(pe.evaluate, frame, "y", "score", metrics="roc_auc")
    expression, value = best_time(lambda: frame.select(pe.roc_auc("y", "score")).item())
    alone = min(expression, best_time(auc)[0])
    seconds, result = best_time(partial(auc, ci=0.95))
    assert abs(result["value"][0] - value) < 1e-12
    report(f"DeLong interval, {LARGE:,} rows", seconds, "the AUC alone", alone, at_most=3)
    seconds, result = best_time(partial(pe.compare, frame, "y", ["score", "other"]), repeats=3)
    assert abs(result["baseline_value"][0] - value) < 1e-12
    both, _ = best_time(partial(pe.evaluate, frame, "y", ["score", "other"], metrics="roc_auc"))
    report(f"Paired DeLong test, {LARGE:,} rows", seconds, "the two AUCs alone", both, at_least=0.4)


if __name__ == "__main__":
    heading("Intervals", "rapidstats")
    works = {work.__name__: work for work in (costs, widths, beside_rapidstats, memory, many_slices, delong)}
    for name in sys.argv[1:] or works:
        works[name]()
