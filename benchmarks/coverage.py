"""How often each 95% interval covers the truth, how wide it is, and how often each test is right.

Each case draws many samples from a known population, as the slices of one frame. The truth is the value on 600,000
rows of that population. Each case's table ends with its worst figures. Name some cases to run only those.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from scipy.special import expit, logit

import plframe_eval as pe
from benchmarks.outcomes import (
    VERDICT_COLUMNS,
    best_power,
    coverage,
    findings,
    power,
    print_heading,
    print_row,
    verdict_cells,
    width,
)

SAMPLES = 2000
MOST_ROWS = 1_500_000
POPULATION = 600_000
LIST = 5
MODELS = ("a", "b", "worse")
"""The first two are equally good."""


@dataclass(frozen=True)
class Family:
    """A metric with the column of its truth. The models' columns are named like `y a`."""

    truth: str
    metric: object
    options: tuple = ()


FAMILIES = {
    **{
        name: Family("y", name)
        for name in ("roc_auc", "average_precision", "ks", "log_loss", "brier", "calibration_error")
    },
    **{name: Family("y", name, ("threshold",)) for name in ("accuracy", "precision", "recall", "f1", "mcc")},
    **{name: Family("number", name) for name in ("rmse", "mae", "median_absolute_error", "r2", "spearman")},
    "ndcg": Family("y", "ndcg", ("query",)),
    "normalized_gini": Family("claim", "normalized_gini"),
    "macro recall": Family("kind", pe.metric("recall", average="macro")),
    "micro roc_auc": Family("kind", pe.metric("roc_auc", average="micro")),
    "d2_log_loss of classes": Family("kind", "d2_log_loss"),
    "row costs with top=": Family("y", pe.metric("expected_cost", top=0.2, cost_fn="amount")),
}
POINTS = {
    "ROC band at fpr 0.1": ("roc", "fpr", "tpr", 0.1),
    "PR band at recall 0.5": ("pr", "recall", "precision", 0.5),
    "Gain band at share 0.2": ("gain", "share", "recall", 0.2),
    "Calibration's first bin": ("calibration", "bin_start", "observed", 0),
}


@dataclass(frozen=True)
class Case:
    rows: int
    positive: float = 0.3
    separation: float = 1.2
    """Between the classes' scores, in standard deviations: 1.2 is an AUC of 0.80, and 2.4 of 0.96."""
    spread: float = 1
    """Of the positives' scores, over that of the negatives'."""
    tails: int = 10
    """The degrees of freedom of Student's errors of numbers."""
    weights: float = 0
    """The spread of log-normal weights."""
    cluster_size: int = 1
    uneven: bool = False
    """Whether the clusters' sizes are log-normal around that."""
    declared: bool = True
    """Whether the clusters are passed as cluster=."""

    @property
    def options(self):
        return {
            "by": "sample",
            "ci": 0.95,
            "sample_weight": "weight" if self.weights else None,
            "cluster": "cluster" if self.cluster_size > 1 and self.declared else None,
        }

    def draw(self, samples, seed):
        """Clusters differ in their share of positives, their scores and each model's skill."""
        rng, n = np.random.default_rng(seed), samples * self.rows
        row = np.arange(n)
        cluster = row // self.cluster_size
        if self.uneven:
            lists = np.ceil(rng.lognormal(-0.65, 1, n // LIST) * self.cluster_size / LIST).astype(int)
            cluster = np.arange(n // LIST).repeat(lists)[row // LIST]

        def of_cluster(spread):
            return rng.normal(0, spread, cluster[-1] + 1)[cluster] if self.cluster_size > 1 else 0

        y = rng.random(n) < expit(logit(self.positive) + of_cluster(0.5))
        shared, signal = rng.normal(size=n), rng.normal(size=n) + of_cluster(0.3)
        kind, amount = np.where(y, 2, rng.integers(2, size=n)), rng.lognormal(1, 0.8, n)
        number = signal + 0.5 * rng.standard_t(self.tails, n) + of_cluster(0.2)
        columns = {"y": y, "number": number, "kind": kind, "amount": amount, "claim": y * amount}
        # The worse model is worse by about what a sample of this size can just show.
        noise_of_worse = 1 + 3.5 / np.sqrt(self.rows * min(self.positive, 0.3) / np.sqrt(self.cluster_size))
        for model, noisiness in zip(MODELS, [1, 1, noise_of_worse], strict=True):
            noise = (shared + noisiness * rng.normal(size=n)) / np.sqrt(2) * np.where(y, self.spread, 1)
            score = (y - 0.5) * (self.separation + of_cluster(0.4)) + noise + of_cluster(0.3)
            # Somewhat too sure of itself, so that there is a calibration error to cover.
            p = expit(logit(self.positive) + 1.4 * self.separation * score / self.spread)
            first = expit(rng.normal(1 - 2 * (kind == 1), noisiness))
            columns[f"y {model}"] = columns[f"claim {model}"] = p
            columns[f"kind {model}"] = np.column_stack([(1 - p) * first, (1 - p) * (1 - first), p])
            columns[f"number {model}"] = signal + 0.3 * noisiness * rng.normal(size=n) + of_cluster(0.2)
        weight = rng.lognormal(0, self.weights, n // LIST).repeat(LIST)
        keys = {"sample": row // self.rows, "cluster": cluster, "list": row // LIST, "weight": weight}
        return pl.DataFrame(columns | keys)

    def judged(self, name, samples, population):
        """A metric's intervals, its true value, and the tests of an equal and of a worse model."""
        family = FAMILIES[name]
        options = {option: {"threshold": self.positive, "query": "list"}[option] for option in family.options}
        models = {model: f"{family.truth} {model}" for model in MODELS}
        evaluate = partial(pe.evaluate, y_true=family.truth, y_score=models["a"], metrics=family.metric, **options)
        tests = pe.compare(samples, family.truth, models, metric=family.metric, **options, **self.options)
        truth = evaluate(population)["value"].item()
        return evaluate(samples, **self.options), truth, tests.filter(model="b"), tests.filter(model="worse")

    def band(self, name, samples, population):
        """A band's bounds at one x of a curve, or in one bin, and the true height there."""
        kind, x, y, at = POINTS[name]
        curves = partial(pe.curves, y_true="y", y_score="y a", kind=kind)
        band, whole = curves(samples, max_points=200, **self.options), curves(population, max_points=2000)
        if kind == "calibration":
            return band.filter(pl.col(x) == at), whole.filter(pl.col(x) == at)[y].item()
        of_samples = band.partition_by("sample")
        ends = [{end: np.interp(at, points[x], points[end]) for end in ("lower", "upper")} for points in of_samples]
        return pl.DataFrame(ends).fill_nan(None), np.interp(at, whole[x], whole[y])


CASES = {
    "300 rows": Case(300, positive=0.4, separation=1),
    "50 rows": Case(50, positive=0.35),
    "25 positives in 750 rows": Case(750, positive=1 / 30, separation=1.5),
    "6 positives in 400 rows": Case(400, positive=0.015),
    "150 rows, AUC 0.95": Case(150, positive=0.25, separation=2.3),
    "Positives that spread widely": Case(150, positive=0.15, separation=2, spread=2.5),
    "250 weighted rows": Case(250, weights=0.6),
    "30 clusters of 10": Case(300, cluster_size=10),
    "10 clusters of 30": Case(300, cluster_size=30),
    "Heavy tails and weights": Case(1500, tails=5, weights=1.1),
    "Uneven, weighted clusters": Case(1500, cluster_size=25, uneven=True, weights=0.6),
    "10 clusters, not named": Case(300, cluster_size=30, declared=False),
}


def table(name):
    """The case's rows, and then its row in the summary."""
    case, seed = CASES[name], 100 + list(CASES).index(name)
    samples = case.draw(min(SAMPLES, MOST_ROWS // case.rows), [seed, 0])
    population = case.draw(POPULATION // case.rows, [seed, 1])
    results = {metric: case.judged(metric, samples, population) for metric in FAMILIES}
    rows = [[metric, *verdict_cells(*result)] for metric, result in results.items()]
    covers = {metric: coverage(intervals, truth) for metric, (intervals, truth, *_) in results.items()}
    for point in POINTS:
        covers[point] = coverage(*case.band(point, samples.filter(pl.col("sample") < SAMPLES // 2), population))
        rows.append([point, covers[point].shown(least=93), "", "", ""])

    false = {metric: findings(of_equals) for metric, (*_, of_equals, _) in results.items()}
    least, most = min(covers, key=lambda key: covers[key].share), max(false, key=lambda key: false[key].share)
    of_worse = [tests for *_, tests in results.values()]
    found, best = np.mean(list(map(power, of_worse))), np.mean([best_power(tests["difference"]) for tests in of_worse])
    summary = [
        name,
        f"{100 * np.median([rate.share for rate in covers.values()]):.1f}",
        f"{covers[least].shown(least=93)} {least}",
        f"{np.median([width(intervals) for intervals, *_ in results.values()]):.2f}",
        f"{false[most].shown(most=7)} {most}",
        f"{100 * found:.0f} of {100 * best:.0f}",
    ]
    return rows, summary


def main(names):
    # Much of the work is small steps in Python, so a process per core beats threads.
    os.environ.update(POLARS_MAX_THREADS="1", OPENBLAS_NUM_THREADS="1")
    summaries = []
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for name, (rows, summary) in zip(names, pool.map(table, names), strict=True):
            print_heading(name, *VERDICT_COLUMNS)
            for row in rows:
                print_row(*row)
            summaries.append(summary)
    print_heading("Case", "Median coverage", "Least coverage", "Median width", "Most false findings", "Mean power")
    for summary in summaries:
        print_row(*summary)


if __name__ == "__main__":
    main(sys.argv[1:] or list(CASES))
