"""How often verdicts are right where rows depend on each other, where events are rare, and where a gate is asked daily.

Each trial is a slice of one call. Name `in_time`, `strata`, `slices` or `gates` to run only those tables.
"""

import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit

import plframe_eval as pe
from benchmarks.outcomes import VERDICT_COLUMNS, coverage, findings, print_heading, print_row, verdict_cells, width
from benchmarks.series import lasting

TRIALS = 1000
MEAN_ERROR = pe.metric(lambda y, p: (y - p).abs().mean(), name="own", higher_is_better=False)


def judged(rows, metric, **options):
    """The intervals of the model "a", and its tests against "b", which is as good, and against "worse"."""
    options |= {"by": "trial", "ci": 0.95}
    intervals = pe.evaluate(rows, "y", "a", metrics=metric, **options)
    tests = pe.compare(rows, "y", ["a", "b", "worse"], metric=metric, **options)
    return intervals, tests.filter(model="b"), tests.filter(model="worse")


@dataclass(frozen=True)
class Days:
    """Each model has its good and bad days, with this `persistence`, and with `users` its good and bad users."""

    days: int
    rows_a_day: int
    persistence: float
    metric: object = "mae"
    of_day: float = 0.3
    """How far a day moves a model's errors or skill."""
    users: int = 0
    worse_by: float = 0.3

    def draw(self, trials, seed=0):
        rng, n = np.random.default_rng(seed), self.days * self.rows_a_day
        day, user = np.arange(n) // self.rows_a_day, rng.integers(max(self.users, 1), size=n)
        is_binary = self.metric in ("roc_auc", "log_loss", "f1")
        y = rng.random((trials, n)) < 0.25 if is_binary else np.zeros((trials, n))
        columns = {"y": y, "day": np.tile(day, trials), "user": np.tile(user, trials)}
        for model, worse_by in {"a": 0, "b": 0, "worse": self.worse_by}.items():
            badness = worse_by + self.of_day * lasting(rng, (trials, self.days), self.persistence)[:, day]
            if self.users:
                badness += rng.normal(0, 0.5, (trials, self.users))[:, user]
            noise = rng.normal(size=(trials, n))
            columns[model] = expit(noise - 1.5 + y * (1.5 - badness)) if is_binary else 6 + badness + noise
        rows = pl.DataFrame({name: column.ravel() for name, column in columns.items()})
        return rows.with_columns(pl.col("day").cast(pl.Date), trial=pl.int_range(pl.len()) // n)

    def judged(self, trials, **options):
        options = {"time": "day", "cluster": "user" if self.users else None, **options}
        options |= {"threshold": 0.3} if self.metric == "f1" else {}
        options |= {"n_resamples": 100} if self.metric is MEAN_ERROR else {}
        return judged(self.draw(trials), self.metric, **options)


IN_TIME = {
    "MAE, 150 days of 1 row, independent": Days(150, 1, 0, worse_by=0.35),
    "MAE, 45 days of 25 rows, no effect of days": Days(45, 25, 0, of_day=0, worse_by=0.13),
    "MAE, 10 days of 50 rows, days differ": Days(10, 50, 0, worse_by=0.55),
    "RMSE, 70 days of 12 rows, AR 0.5": Days(70, 12, 0.5, "rmse", of_day=0.4, worse_by=0.4),
    "MAE, 250 days of 4 rows, AR 0.9": Days(250, 4, 0.9, of_day=0.5, worse_by=0.6),
    "MAE, 40 days of 10 rows, AR 0.9": Days(40, 10, 0.9, worse_by=0.8),
    "An own metric, 110 days of 3 rows, AR 0.75": Days(110, 3, 0.75, MEAN_ERROR, of_day=0.7, worse_by=0.8),
    "ROC AUC, 130 days of 15 rows, AR 0.8": Days(130, 15, 0.8, "roc_auc", of_day=0.4, worse_by=0.5),
    "Log loss, 80 days of 25 rows, AR 0.7": Days(80, 25, 0.7, "log_loss", of_day=0.5, worse_by=0.6),
    "MAE, 100 days and 30 users, AR 0.6": Days(100, 12, 0.6, users=30, worse_by=0.5),
}


def in_time():
    print_heading("With `time=`", *VERDICT_COLUMNS, "False findings without")
    for name, case in IN_TIME.items():
        intervals, *tests = case.judged(TRIALS)
        without = findings(case.judged(TRIALS, time=None)[1]).shown(most=7)
        print_row(name, *verdict_cells(intervals, intervals["value"].mean(), *tests), without)


def of_users(trials, users, *, related, seed=0):
    """Each model suits some users better than others if they are `related`, and months differ in their positives."""
    rng = np.random.default_rng(seed)
    user = np.arange(trials * users).repeat(np.minimum(1 + rng.geometric(0.12, trials * users), 50))
    month = rng.integers(0, 3, len(user))
    y = rng.random(len(user)) < 0.15 + 0.1 * month
    skills = {
        model: rng.normal(mean, 0.7 * related, trials * users) for model, mean in [("a", 1), ("b", 1), ("worse", 0.6)]
    }
    scores = {model: rng.normal(y * skill[user]) + month for model, skill in skills.items()}
    return pl.DataFrame({"trial": user // users, "user": user, "month": month, "y": y, **scores})


STRATA = {
    "150 users, within user": (150, "user", None),
    "30 users, within user": (30, "user", None),
    "80 users, within month, clustered by user": (80, "month", "user"),
    "80 users, within month, independent rows": (80, "month", None),
}


def within(trials, users, stratum, cluster):
    rows = of_users(trials, users, related="user" in (stratum, cluster))
    return judged(rows, "roc_auc", within=stratum, cluster=cluster)


def strata():
    print_heading("ROC AUC with `within=`", *VERDICT_COLUMNS)
    for name, case in STRATA.items():
        intervals, *tests = within(TRIALS, *case)
        print_row(name, *verdict_cells(intervals, intervals["value"].mean(), *tests))


def gaps_in_shared_clusters(trials, sign, clusters=40, seed=0, **options):
    """Gaps of 0 between two slices that each cluster moves alike, or for a `sign` of -1 in opposite ways."""
    rng, n = np.random.default_rng(seed), 6 * clusters
    side, cluster = np.arange(n) % 2, np.arange(n) // 6
    error = 8 + rng.normal(size=(trials, clusters))[:, cluster] * np.where(side, sign, 1) + rng.normal(size=(trials, n))
    rows = pl.DataFrame(
        {"y": 0, "error": error.ravel(), "side": np.tile(side, trials), "day": np.tile(cluster, trials)}
    )
    # Each model's slices are compared with its own reference, so a trial can stand in as a model.
    rows = rows.with_columns(model=pl.int_range(pl.len()) // n)
    gaps = pe.gaps(rows, "y", "error", by=["model", "side"], metrics="mae", reference=0, **options)
    return gaps.filter(side=1)


def slices():
    print_heading("`gaps`, 40 clusters in both slices", "Covers", "Width")
    for name, sign in {"moving alike": 1, "moving apart": -1}.items():
        for method in "delta", "bootstrap":
            gaps = gaps_in_shared_clusters(2 * TRIALS, sign, seed=7, cluster="day", method=method)
            print_row(f"{name}, `{method}`", coverage(gaps, 0).shown(least=93), f"{width(gaps, 'difference'):.2f}")


def daily_verdicts(trials, worse_by, days=30, rows_a_day=60, **options):
    """By trial, the gate's first verdict on the table as it grows, if it gave any."""
    rng, n = np.random.default_rng(0), days * rows_a_day
    old, new = 6 + rng.normal(size=(2, trials * n))
    rows = pl.DataFrame({"y": 0, "old": old, "new": new + worse_by}).with_row_index()
    rows = rows.with_columns(trial=pl.col("index") // n, day=pl.col("index") % n // rows_a_day)
    looks = pl.concat(
        pe.gate(rows.filter(pl.col("day") <= day), "y", ["old", "new"], metric="mae", by="trial", **options)
        for day in range(days)
    )
    return looks.group_by("trial").agg(pl.col("verdict").replace("undecided", None).drop_nulls().first())["verdict"]


def rare_disagreement(trials, positives, **options):
    """The verdicts on a challenger that misses a ninth of the positives which the champion finds, and is else alike."""
    rng, n = np.random.default_rng(0), 10 * positives
    y = rng.random(trials * n) < 0.1
    old = np.where(y, rng.random(len(y)) < 0.9, rng.random(len(y)) < 0.05)
    new = old & ~(y & (rng.random(len(y)) < 1 / 9))
    rows = pl.DataFrame({"y": y, "old": old, "new": new, "trial": np.arange(len(y)) // n})
    return pe.gate(rows, "y", ["old", "new"], metric="recall", margin=0.02, by="trial", **options)["verdict"]


def rare_outcome(trials, n, seed=0):
    """Rows whose true probabilities "p" are 0.001 to 0.005, and a model that is a thousand times too sure."""
    rng = np.random.default_rng(seed)
    p = rng.uniform(0.001, 0.005, trials * n)
    return pl.DataFrame({"y": rng.random(len(p)) < p, "p": p, "sure": p / 1000, "trial": np.arange(len(p)) // n})


def gates():
    def shares(verdicts):
        return [f"{100 * verdicts.eq_missing(verdict).mean():.1f}" for verdict in ("pass", "fail")]

    print_heading("`gate`", "Pass", "Fail", "Pass, `looks=1`", "Fail, `looks=1`")
    cases = {
        "Equal models, asked on each of 30 days": lambda **looks: daily_verdicts(TRIALS, 0, **looks),
        "A gain of 4 standard errors by the last day": lambda **looks: daily_verdicts(TRIALS, -0.133, **looks),
        "Recall 0.9 against 0.8, about 10 positives, margin 0.02": lambda **looks: rare_disagreement(
            TRIALS, 10, **looks
        ),
        "The same, about 300 positives": lambda **looks: rare_disagreement(TRIALS, 300, **looks),
        "Log loss of a model far too sure, 300 rows with about one positive": lambda **looks: pe.gate(
            rare_outcome(TRIALS, 300), "y", ["p", "sure"], metric="log_loss", by="trial", **looks
        )["verdict"],
    }
    for name, verdicts in cases.items():
        print_row(name, *shares(verdicts()), *shares(verdicts(looks=1)))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (in_time, strata, slices, gates)}
    for name in sys.argv[1:] or tables:
        tables[name]()
