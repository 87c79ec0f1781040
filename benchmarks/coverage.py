"""How often each 95% interval covers the truth, and how often each test rejects for equally good models.

Each case draws many samples from a known population, as the slices of one frame. The truth is the value on 600,000
rows of that population.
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

SAMPLES = 1000
RESAMPLED_BANDS = 200
"""Resampling a whole curve is slow, so those bands get fewer samples."""
POPULATION = 600_000
LIST = 5


@dataclass(frozen=True)
class Case:
    name: str
    rows: int
    positive: float = 0.3
    separation: float = 1.2
    """Between the classes' scores, in standard deviations: 1.2 is an AUC of 0.80, and 2.4 of 0.96."""
    cluster_size: int = 1
    weighted: bool = False
    declared: bool = True
    """Whether the clusters are passed as cluster=."""

    @property
    def is_resampled(self):
        return bool(self.options["sample_weight"] or self.options["cluster"])

    @property
    def options(self):
        return {
            "by": "sample",
            "sample_weight": "weight" if self.weighted else None,
            "cluster": "cluster" if self.cluster_size > 1 and self.declared else None,
        }


CASES = [
    Case("Plain", 200),
    Case("Small", 40),
    Case("Rare", 1000, positive=0.02),
    Case("Very rare", 500, positive=0.01),
    Case("Strong", 100, separation=2.4),
    Case("Weighted", 200, weighted=True),
    Case("40 clusters", 200, cluster_size=5),
    Case("8 clusters", 200, cluster_size=25),
    Case("Ignored", 200, cluster_size=25, declared=False),
]


@dataclass(frozen=True)
class Line:
    """A row of a table. The models' columns are `{prefix}old` and `{prefix}new`."""

    name: str
    metric: str
    truth: str = "y"
    prefix: str = ""
    method: str = "auto"
    tested: bool = False

    def options(self, case):
        return {"query": "list"} if self.metric == "ndcg" else {"threshold": case.positive}


LINES = [
    Line("`roc_auc`", "roc_auc", tested=True),
    Line("`roc_auc`, bootstrap", "roc_auc", method="bootstrap", tested=True),
    Line("`average_precision`", "average_precision", tested=True),
    Line("`ks`", "ks"),
    Line("`accuracy`", "accuracy"),
    Line("`precision`", "precision"),
    Line("`recall`", "recall"),
    Line("`f1`", "f1", tested=True),
    Line("`mcc`", "mcc"),
    Line("`log_loss`", "log_loss", tested=True),
    Line("`calibration_error`", "calibration_error"),
    Line("`rmse`", "rmse", "number", "number ", tested=True),
    Line("`mae`", "mae", "number", "number "),
    Line("`r2`", "r2", "number", "number "),
    Line("`ndcg`", "ndcg"),
]

BANDS = {
    "ROC, at fpr 0.1": ("roc", "fpr", "tpr", 0.1),
    "PR, at recall 0.5": ("pr", "recall", "precision", 0.5),
    "Gain, at share 0.2": ("gain", "share", "recall", 0.2),
    "Calibration, first bin": ("calibration", "bin_start", "observed", 0),
}


def draw(case, samples, seed):
    """Two equally good models. Clusters differ in their share of positives, their scores and each model's skill."""
    rng = np.random.default_rng(seed)
    n = samples * case.rows
    row = np.arange(n)

    def of_cluster(spread):
        return rng.normal(0, spread, n // case.cluster_size).repeat(case.cluster_size) * (case.cluster_size > 1)

    y = rng.random(n) < expit(logit(case.positive) + of_cluster(0.5))
    shared, signal = rng.normal(size=n), rng.normal(size=n) + of_cluster(0.3)
    columns = {"y": y, "number": signal + 0.5 * rng.standard_t(10, n) + of_cluster(0.2)}
    for model in "old", "new":
        noise = (shared + rng.normal(size=n)) / np.sqrt(2) + of_cluster(0.3)
        score = (y - 0.5) * (case.separation + of_cluster(0.4)) + noise
        # Somewhat too sure of itself, so that there is a calibration error to cover.
        columns[model] = expit(logit(case.positive) + 1.4 * case.separation * score)
        columns[f"number {model}"] = signal + 0.3 * rng.normal(size=n) + of_cluster(0.2)
    keys = {"sample": row // case.rows, "cluster": row // case.cluster_size, "list": row // LIST}
    return pl.DataFrame(columns | keys | {"weight": rng.lognormal(0, 0.75, n // LIST).repeat(LIST)})


def coverage(line, case, population, samples):
    run = partial(
        pe.evaluate, y_true=line.truth, y_score=f"{line.prefix}old", metrics=line.metric, **line.options(case)
    )
    return covered(run(samples, ci=0.95, method=line.method, **case.options), run(population)["value"].item())


def band_coverage(band, case, population, samples):
    """At one x of a curve, or in one bin."""
    kind, x, y, at = band
    run = partial(pe.curves, y_true="y", y_score="old", kind=kind, max_points=200)
    if kind != "calibration" and case.is_resampled:
        samples = samples.filter(pl.col("sample") < RESAMPLED_BANDS)
    bands = run(samples, ci=0.95, n_resamples=200, **case.options)
    whole = run(population, max_points=2000)
    if kind == "calibration":
        return covered(bands.filter(pl.col(x) == at), whole.filter(pl.col(x) == at)[y].item())
    read = [{end: np.interp(at, one[x], one[end]) for end in ("lower", "upper")} for _, one in bands.group_by("sample")]
    return covered(pl.DataFrame(read).fill_nan(None), np.interp(at, whole[x], whole[y]))


def rejections(line, case, population, samples):
    models = [f"{line.prefix}old", f"{line.prefix}new"]
    options = line.options(case) | case.options
    tests = pe.compare(samples, line.truth, models, metric=line.metric, method=line.method, **options)
    return percentage(tests["p_value"] < 0.05, most=7)


def covered(intervals, truth):
    return percentage((intervals["lower"] <= truth) & (intervals["upper"] >= truth), least=93)


def percentage(outcomes, least=0, most=100):
    """Of the samples that got an answer. Bold errs on the unsafe side; the share with none follows if it matters."""
    share, unanswered = round(100 * outcomes.mean(), 1), round(100 * outcomes.is_null().mean())
    return (f"{share}" if least <= share <= most else f"**{share}**") + (f" ({unanswered})" if unanswered >= 5 else "")


TABLES = [
    ("Coverage of 95% intervals", coverage, {line.name: line for line in LINES}),
    ("Coverage of 95% bands", band_coverage, BANDS),
    ("Rejections at 5%, for equal models", rejections, {line.name: line for line in LINES if line.tested}),
]


def column(case):
    """The case's cell in each row of each table. Where a metric is resampled anyway, forcing that adds nothing."""
    seed = CASES.index(case)
    data = draw(case, POPULATION // case.rows, [seed, 1]), draw(case, SAMPLES, [seed, 0])
    return {
        (title, name): "" if case.is_resampled and name.endswith("bootstrap") else measure(line, case, *data)
        for title, measure, lines in TABLES
        for name, line in lines.items()
    }


def main(names):
    """`names` picks cases; all are run if there are none."""
    cases = [case for case in CASES if not names or case.name in names]
    # Much of the work is small steps in Python, so a process per core beats threads.
    os.environ.update(POLARS_MAX_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        columns = list(pool.map(column, cases))
    for title, _, lines in TABLES:
        print(f"\n| {title} | {' | '.join(case.name for case in cases)} |\n|---|{'--:|' * len(cases)}")
        for name in lines:
            print(f"| {name} | {' | '.join(cells[title, name] for cells in columns)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
