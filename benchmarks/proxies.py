"""How often intervals with `proxy=` cover, how much they gain, how often samples are refused, and how long they take.

Each trial is a slice of one call. Name `values`, `differences`, `refusals` or `timings` to run only those tables. All
labels and judges here are simulated.
"""

import sys
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import expit, ndtri

import plframe_eval as pe
from benchmarks.harness import best_time, heading, report
from benchmarks.outcomes import coverage, print_heading, print_row

TRIALS = 1000
ROWS_OF_TRUTH = 2_000_000


@dataclass(frozen=True)
class Judged:
    """Rows with a true label "y", a "judge" of it, and the scores of two equally good models, "a" and "b"."""

    metric: str = "roc_auc"
    n_labels: int = 300
    n_rows: int = 6000
    positives: float = 0.5
    misses: float = 0.05
    """How often the judge calls a positive negative."""
    false_alarms: float = 0.05
    flattery: float = 0.0
    """How often the judge merely repeats the call of the model "a"."""
    cluster_rows: int = 1
    labels_whole_clusters: bool = True
    n_strata: int = 1

    def draw(self, trials, seed=0):
        rng = np.random.default_rng(seed)
        shape = trials, self.n_rows
        cluster = np.arange(self.n_rows) // self.cluster_rows

        def normal():
            """Noise, of which a cluster's rows share a third."""
            shared = rng.normal(size=(trials, cluster[-1] + 1))[:, cluster]
            return shared if self.cluster_rows == 1 else (shared + np.sqrt(2) * rng.normal(size=shape)) / np.sqrt(3)

        y = normal() < ndtri(self.positives)
        common = 1.4 * (y - 0.5) + 0.9 * normal()
        a, b = (expit(np.log(self.positives / (1 - self.positives)) + 1.4 * (common + 0.4 * normal())) for _ in "ab")
        judge = y ^ (normal() < ndtri(np.where(y, self.misses, self.false_alarms)))
        judge = np.where(rng.random(shape) < self.flattery, a > 0.5, judge)
        # The rows are in random order, so the first ones are a random sample of whole clusters.
        is_labelled = np.broadcast_to(np.arange(self.n_rows) < self.n_labels, shape)
        if not self.labels_whole_clusters:
            is_labelled = rng.permuted(is_labelled, axis=1)
        columns = {"y": y, "judge": judge, "a": a, "b": b, "is_labelled": is_labelled}
        row = pl.int_range(pl.len())
        return pl.DataFrame({name: column.ravel() for name, column in columns.items()}).with_columns(
            label=pl.when("is_labelled").then("y"),
            trial=row // self.n_rows,
            cluster=row % self.n_rows // self.cluster_rows,
            stratum=row % self.n_strata,
        )

    @property
    def options(self):
        """What defines the metric."""
        options = {"threshold": self.positives} if pe.metric(self.metric).takes == "label" else {}
        return options | ({"within": "stratum"} if self.n_strata > 1 else {})

    def columns(self, truth):
        """The truth and the scores. A mean is that of the labels themselves."""
        return (None, truth) if self.metric == "mean" else (truth, "a")

    def truth(self):
        rows = replace(self, n_rows=ROWS_OF_TRUTH, cluster_rows=1).draw(1, seed=1)
        return pe.evaluate(rows, *self.columns("y"), metrics=self.metric, **self.options)["value"].item()

    def results(self, function, trials, *columns, **options):
        """The tables of `evaluate` or `compare` with the judge, and of the labels alone."""
        options |= {"by": "trial", "ci": 0.95, "cluster": "cluster" if self.cluster_rows > 1 else None, **self.options}
        # Beyond two million rows, clusters would be merged.
        at_once = max(2_000_000 // self.n_rows, 1)
        corrected = []
        alone = []
        for start in range(0, trials, at_once):
            rows = self.draw(min(at_once, trials - start), seed=start + 2)
            corrected.append(function(rows, *columns, proxy={"label": "judge"}, **options))
            alone.append(function(rows.filter("is_labelled"), *columns, **options))
        return pl.concat(corrected), pl.concat(alone)

    def intervals(self, trials):
        return self.results(pe.evaluate, trials, *self.columns("label"), metrics=self.metric)

    def tests(self, trials):
        return self.results(pe.compare, trials, "label", ["a", "b"], metric=self.metric)


def covered(table, truth):
    """The share of the intervals that hold the truth."""
    return coverage(table, truth).share


def width(table):
    return (table["upper"] - table["lower"]).mean()


USELESS = {"misses": 0.5, "false_alarms": 0.5}
PERFECT = {"misses": 0.0, "false_alarms": 0.0}
NEARLY_PERFECT = {"misses": 0.008, "false_alarms": 0.0}
VALUES = {
    "AUC, judge 5% wrong": Judged(),
    "The same, 20,000 rows": Judged(n_rows=20_000),
    "The same, 30% positives": Judged(positives=0.3),
    "The same, 10% positives": Judged(positives=0.1),
    "AUC, useless judge": Judged(**USELESS),
    "AUC, judge passes 30% of negatives": Judged(misses=0.01, false_alarms=0.3),
    "AUC, judge repeats the model on 30% of rows": Judged(flattery=0.3),
    "AUC, perfect judge": Judged(**PERFECT),
    "AUC, judge that often agrees on every labelled row": Judged(**NEARLY_PERFECT),
    "AUC, 3% positives, judge misses 20% of them": Judged(positives=0.03, misses=0.2, false_alarms=0.005),
    "AUC, 30 labels": Judged(n_labels=30, n_rows=1000),
    "AUC, all rows labelled": Judged(n_rows=300),
    "AUC, 30 whole clusters of 10 labelled": Judged(cluster_rows=10),
    "AUC, 60 clusters of 100, each partly labelled": Judged(cluster_rows=100, labels_whole_clusters=False),
    "Mean, judge 5% wrong": Judged("mean"),
    "Mean, judge that often agrees on every labelled row": Judged("mean", **NEARLY_PERFECT),
    "Mean, 3% positives, judge misses 20% of them": Judged("mean", positives=0.03, misses=0.2, false_alarms=0.005),
    "Mean, 30 labels": Judged("mean", n_labels=30, n_rows=1000),
    "Mean, 60 labels, judge passes 15% of negatives": Judged("mean", 60, 2000, 0.8, 0.0, 0.15),
    "Mean within 50 strata of 16 labels": Judged("mean", 800, 4000, 0.8, 0.02, 0.15, n_strata=50),
    "Recall, 10% positives": Judged("recall", positives=0.1, false_alarms=0.01),
    "F1, judge 5% wrong": Judged("f1"),
    "Average precision, 10% positives": Judged("average_precision", positives=0.1, false_alarms=0.01),
    "Log loss, judge repeats the model on 30% of rows": Judged("log_loss", flattery=0.3),
    "KS, judge 5% wrong": Judged("ks"),
    "Calibration error, judge 5% wrong": Judged("calibration_error"),
}
DIFFERENCES = {
    "AUC, judge 5% wrong": Judged(),
    "AUC, judge repeats one model on 30% of rows": Judged(flattery=0.3),
    "Accuracy, judge repeats one model on 30% of rows": Judged("accuracy", flattery=0.3),
    "Accuracy, judge repeats one model on 3% of rows": Judged("accuracy", **PERFECT, flattery=0.03),
    "Log loss, 30 labels": Judged("log_loss", n_labels=30, n_rows=1000),
    "AUC, 60 clusters of 100, each partly labelled": Judged(cluster_rows=100, labels_whole_clusters=False),
}


def print_case(name, corrected, alone, truth):
    shares = (coverage(table, truth).shown(least=93) for table in (corrected, alone))
    print_row(name, *shares, f"{width(corrected) / width(alone):.2f}")


def values():
    print_heading("`evaluate`, 300 labels of 6,000 unless stated", "Covered", "By the labels alone", "Relative width")
    for name, case in VALUES.items():
        print_case(name, *case.intervals(TRIALS), case.truth())


def differences():
    print_heading("`compare` of equal models", "Covered", "By the labels alone", "Relative width")
    for name, case in DIFFERENCES.items():
        print_case(name, *case.tests(TRIALS), 0.0)


def is_refused(rows, chance, rng, **options):
    """Whether an AUC is refused if each row is labelled with this chance."""
    rows = rows.with_columns(label=pl.when(pl.Series(rng.random(rows.height)) < chance).then("y"))
    try:
        pe.evaluate(rows, "label", "a", metrics="roc_auc", proxy={"label": "judge"}, **options)
    except pe.InputError:
        return True
    return False


def refusals(calls=100):
    rng = np.random.default_rng(0)
    disagrees = pl.col("judge") != (pl.col("a") > 0.5)
    chances = {
        "At random": pl.lit(0.05),
        "The judge's positives twice as often": (1 + pl.col("judge")) / 30,
        "The highest fifth of the scores": (pl.col("a").rank() > 0.8 * pl.len()) / 4,
        "Rows where judge and model disagree, three times as often": (1 + 2 * disagrees) / 30,
    }
    print_heading("How 300 of 6,000 rows were picked", "Refused")
    for name, chance in chances.items():
        n_refused = sum(is_refused(Judged().draw(1, seed), chance, rng) for seed in range(calls))
        print_row(name, f"{n_refused} of {calls}")
    rare = Judged(n_rows=400, positives=0.03, false_alarms=0.005)
    n_refused = sum(is_refused(rare.draw(500, seed), 0.1, rng, by="trial") for seed in range(calls // 2))
    print_row("At random, in 500 slices of 40 labels with 3% positives", f"{n_refused} of {calls // 2}")


def timings():
    from ppi_py import ppi_mean_ci

    heading("proxy=", "ppi-python")
    for n_rows in 10_000, 10_000_000:
        rng = np.random.default_rng(0)
        y = rng.normal(size=n_rows)
        rows = pl.DataFrame({"y": y, "judge": y + rng.normal(0, 0.5, n_rows), "score": y + rng.normal(size=n_rows)})
        rows = rows.with_columns(label=pl.when(pl.int_range(pl.len()) < 1000).then("y"))

        def by_peer(rows=rows):
            labelled = rows.drop_nulls("label")
            others = rows.filter(pl.col("label").is_null())["judge"]
            return ppi_mean_ci(labelled["label"].to_numpy(), labelled["judge"].to_numpy(), others.to_numpy(), 0.05)

        def ours(rows=rows):
            return pe.evaluate(rows, None, "label", metrics="mean", proxy={"label": "judge"}, ci=0.95)

        report(f"A mean's interval, {n_rows:,} rows", best_time(ours)[0], "ppi-python", best_time(by_peer)[0])


if __name__ == "__main__":
    tables = {table.__name__: table for table in (values, differences, refusals, timings)}
    for name in sys.argv[1:] or tables:
        tables[name]()
