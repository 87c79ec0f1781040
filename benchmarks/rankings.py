"""How often rank ranges hold together, what power the planned sample sizes give, and what a leaderboard costs.

Most trials are slices of one call. Name `ranges`, `fitted_ranges`, `sizes` or `timings` to run only those tables.
"""

import sys
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
import polars as pl
from scipy import signal, stats
from scipy.special import ndtr, ndtri

import plframe_eval as pe
from benchmarks import harness
from benchmarks.outcomes import print_heading, print_row

TRIALS = 1000


@dataclass(frozen=True)
class Contest:
    """Models answer the same questions, which differ in difficulty. A model's `skill` decides its true rank."""

    skills: tuple
    rows: int
    metric: str = "mean"
    rows_per_cluster: int = 1
    """The rows of a cluster share half of each model's luck."""
    memory: float = 0.0
    """With `time=`, how much of a cluster's luck lasts into the next, which is the next period."""
    luck: float = 1.0
    """How much of its own a model adds to a question's difficulty."""
    positives: float = 0.3
    options: dict = field(default_factory=dict)

    @property
    def models(self):
        return [f"m{number}" for number in range(len(self.skills))]

    @property
    def arguments(self):
        truth = None if self.metric == "mean" else "y"
        clusters = {"cluster": "cluster"} if self.rows_per_cluster > 1 and "time" not in self.options else {}
        return {
            "y_true": truth,
            "y_score": self.models,
            "metric": self.metric,
            "by": "trial",
            **clusters,
        } | self.options

    @property
    def true_values(self):
        spread = np.hypot(1, self.luck)
        skills = np.array(self.skills)
        by_metric = {"mean": ndtr(skills / spread), "roc_auc": ndtr(skills / spread / np.sqrt(2))}
        return by_metric.get(self.metric, np.exp(spread**2 / 8 - skills))

    def draw(self, trials, seed=0, rows=None):
        """`rows` may give each trial a size of its own, in whole clusters."""
        rng = np.random.default_rng(seed)
        trial = np.arange(trials).repeat(self.rows if rows is None else rows)
        n = len(trial)
        cluster = np.arange(n) // self.rows_per_cluster
        y = rng.random(n) < self.positives
        difficulty = rng.normal(size=n)
        columns = {"trial": trial, "cluster": cluster, "y": 0.0 * y if self.metric == "mae" else y}
        for model, skill in zip(self.models, self.skills, strict=True):
            of_rows = rng.normal(size=n)
            of_clusters = signal.lfilter([np.sqrt(1 - self.memory**2)], [1, -self.memory], rng.normal(size=n))
            noise = difficulty + self.luck * (of_rows + of_clusters[cluster]) / np.sqrt(2)
            if self.metric == "mean":
                columns[model] = noise + skill > 0
            else:
                columns[model] = np.exp(noise / 2 - skill) if self.metric == "mae" else noise + skill * y
        if "proxy" in self.options:
            # A judge that is 5% wrong labels all rows, and the truth is known on a quarter.
            columns["judge"] = y ^ (rng.random(n) < 0.05)
            columns["y"] = pl.Series(y).scatter(np.flatnonzero(rng.random(n) > 0.25), None)
        return pl.DataFrame(columns)


def holding(boards, contest):
    """The share of the trials in which no range claims more than is true. Equal models may take any of their ranks."""
    skills = np.array(contest.skills)
    first = dict(zip(contest.models, 1 + (skills > skills[:, None]).sum(axis=1), strict=True))
    last = dict(zip(contest.models, (skills >= skills[:, None]).sum(axis=1), strict=True))
    model = pl.col("model")
    holds = (pl.col("best_rank") <= model.replace_strict(first)) & (pl.col("worst_rank") >= model.replace_strict(last))
    return boards.group_by("trial").agg(holds=holds.all())["holds"].mean()


def steps(count, step, first=0.7):
    return tuple(first + step * np.arange(count))


DAILY = Contest(steps(8, 0), 500, rows_per_cluster=5, options={"time": "cluster"})
CONTESTS = {
    "3 equal models, 500 questions": Contest(steps(3, 0), 500),
    "8 equal models, 500 questions": Contest(steps(8, 0), 500),
    "30 equal models, 300 questions": Contest(steps(30, 0), 300),
    "8 models in near ties": Contest(steps(8, 0.01), 500),
    "8 models well apart": Contest(steps(8, 0.25, 0), 500),
    "4 tied pairs, far apart": Contest(tuple(np.repeat(steps(4, 0.8, -1), 2)), 500),
    "8 equal models, 20 questions": Contest(steps(8, 0), 20),
    "8 equal models that are 98% right, 200 questions": Contest(steps(8, 0, 2.9), 200),
    "8 equal models, 50 clusters of 10": Contest(steps(8, 0), 500, rows_per_cluster=10),
    "8 equal models, 8 clusters of 25": Contest(steps(8, 0), 200, rows_per_cluster=25),
    "ROC AUC, 8 equal models, 500 rows": Contest(steps(8, 0, 1.5), 500, "roc_auc"),
    "ROC AUC, 8 equal models, about 10 positives": Contest(steps(8, 0, 1.5), 200, "roc_auc", positives=0.05),
    "ROC AUC, 8 all but identical models, 1,000 rows": Contest(steps(8, 0, 1.5), 1000, "roc_auc", luck=0.01),
    "ROC AUC, 4 equal models, a judge and 150 labels": Contest(
        steps(4, 0, 1.5), 600, "roc_auc", options={"proxy": {"y": "judge"}}
    ),
    "MAE with skewed errors, 8 equal models, 30 rows": Contest(steps(8, 0), 30, "mae"),
    "MAE, 8 equal models, 12 clusters of 10": Contest(steps(8, 0), 120, "mae", rows_per_cluster=10),
    "8 equal models, 100 days of 5 that differ": DAILY,
    "The same, luck correlated 0.7 with the day before's": replace(DAILY, memory=0.7),
    "The same, 30 days": replace(DAILY, memory=0.7, rows=150),
    "The same, 365 days": replace(DAILY, memory=0.7, rows=1825),
    "The same, 100 days as clusters, without time=": replace(DAILY, memory=0.7, options={}),
}


def ranges():
    print_heading("Leaderboard", "All ranges hold", "Ranks in a range")
    for name, contest in CONTESTS.items():
        boards = pe.leaderboard(contest.draw(TRIALS), **contest.arguments)
        width = (boards["worst_rank"] - boards["best_rank"] + 1).mean()
        print_row(name, f"{100 * holding(boards, contest):.1f}", f"{width:.1f}")


def cross_validated(contest, trials, seed=0):
    """Each trial's `cv.leaderboard()` of linear models that have a feature each. Its `skill` is its coefficient."""
    rng = np.random.default_rng(seed)
    is_binary = contest.metric == "roc_auc"
    boards = []
    for trial in range(trials):
        features = rng.normal(size=(contest.rows, len(contest.skills)))
        y = features @ np.array(contest.skills) + rng.normal(size=contest.rows)
        rows = pl.DataFrame(features, contest.models).with_columns(y=y > 0 if is_binary else y)
        model = pe.Logistic() if is_binary else pe.Linear()
        one_each = {name: [name] for name in contest.models}
        cv = pe.cross_validate(rows, model, features=one_each, target="y", folds=pe.kfold(5), metrics=contest.metric)
        boards.append(cv.leaderboard().with_columns(trial=trial))
    return pl.concat(boards)


FITTED = {
    "MAE, 6 equal models, 200 rows": Contest(steps(6, 0), 200, "mae"),
    "MAE, 6 useless models, 60 rows": Contest(steps(6, 0, 0), 60, "mae"),
    "ROC AUC, 6 equal models, 200 rows": Contest(steps(6, 0), 200, "roc_auc"),
}


def fitted_ranges(trials=300):
    print_heading("`cv.leaderboard()`", "All ranges hold")
    for name, contest in FITTED.items():
        print_row(name, f"{100 * holding(cross_validated(contest, trials), contest):.1f}")


def planned_power(contest, trials, power=0.8):
    """The share of the planned tests that find the true difference, and the median number of rows planned."""
    difference = np.diff(contest.true_values).item()
    sizes = pe.sample_size(contest.draw(trials), **contest.arguments, difference=difference, power=power)["n_rows"]
    sizes = sizes.drop_nulls()
    tests = pe.compare(contest.draw(len(sizes), 1, sizes.to_numpy()), **contest.arguments)
    is_found = (tests["p_value"] < 0.05) & (tests["difference"] * difference > 0)
    return is_found.fill_null(False).mean(), sizes.median()


def skill_for(accuracy, luck=1.0):
    return ndtri(accuracy) * np.hypot(1, luck)


PILOTS = {
    "Accuracy 0.70 and 0.75, pilot of 500": Contest((skill_for(0.7), skill_for(0.75)), 500),
    "The same, pilot of 30": Contest((skill_for(0.7), skill_for(0.75)), 30),
    "The same, pilot of 10": Contest((skill_for(0.7), skill_for(0.75)), 10),
    "The same, 40 clusters of 5": Contest((skill_for(0.7), skill_for(0.75)), 200, rows_per_cluster=5),
    "The same, 8 clusters of 5": Contest((skill_for(0.7), skill_for(0.75)), 40, rows_per_cluster=5),
    "Models that disagree on 3%, pilot of 1,000": Contest((0.5, 0.55), 1000, luck=0.07),
    "The same, pilot of 30, often without a disagreement": Contest((0.5, 0.55), 30, luck=0.07),
    "ROC AUC 0.77 and 0.82, pilot of 300": Contest((1.5, 1.8), 300, "roc_auc"),
    "MAE with skewed errors, pilot of 200": Contest((0, 0.1), 200, "mae"),
    "The same, pilot of 15": Contest((0, 0.1), 15, "mae"),
    "MAE, a difference that few rows show": Contest((0, 0.8), 200, "mae"),
}


def sizes():
    print_heading("`sample_size` for a power of 80%", "Power", "Median rows")
    for name, contest in PILOTS.items():
        power, n_rows = planned_power(contest, TRIALS)
        print_row(name, f"{100 * power:.1f}", f"{n_rows:,.0f}")


def by_scipy(results, models):
    """Every pair's t-test, which is all but the adjustment of what a leaderboard of means needs."""
    columns = [results[model].cast(pl.Float64).to_numpy() for model in models]
    return [stats.ttest_rel(first, second).pvalue for first, second in combinations(columns, 2)]


def timings():
    harness.heading("Leaderboards", "scipy")
    for n_models, n_rows in (8, 1000), (8, 1_000_000), (30, 10_000), (100, 10_000):
        contest = Contest(steps(n_models, 0.01), n_rows)
        results = contest.draw(1)
        ours, _ = harness.best_time(lambda: pe.leaderboard(results, None, contest.models, metric="mean"), budget=1)  # noqa: B023
        theirs, _ = harness.best_time(lambda: by_scipy(results, contest.models), budget=1)  # noqa: B023
        harness.report(f"Means of {n_models} models, {n_rows:,} rows", ours, "SciPy's `ttest_rel` by pair", theirs)
    for n_models in 8, 30, 100:
        contest = Contest(steps(n_models, 0.01), 10_000, "roc_auc")
        rows = contest.draw(1), "y", contest.models
        ours, _ = harness.best_time(lambda: pe.leaderboard(*rows, metric="roc_auc"), budget=1)  # noqa: B023
        alone, _ = harness.best_time(lambda: pe.evaluate(*rows, metrics="roc_auc", ci=0.95), budget=1)  # noqa: B023
        harness.report(f"ROC AUC of {n_models} models, 10,000 rows", ours, "their intervals alone", alone, at_most=3)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (ranges, fitted_ranges, sizes, timings)}
    for name in sys.argv[1:] or tables:
        tables[name]()
