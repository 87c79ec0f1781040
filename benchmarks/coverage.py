"""How often each 95% interval covers the truth, how wide it is, and how often each test rejects for equal models.

Each case draws many samples from a known population, as the slices of one frame. The truth is the value on 600,000
rows of that population. Name some cases, or one of the last three tables, to run only those.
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

SAMPLES = 2000
MOST_ROWS = 2_000_000
POPULATION = 600_000
LIST = 5
COVERAGE, WIDTH, BANDS, REJECTIONS, RARE, FURTHER, ZEROS = TITLES = (
    "Coverage of 95% intervals",
    "Width over the least possible",
    "Coverage of 95% bands",
    "Rejections at 5%, for equal models",
    "A rare class",
    "Further metrics",
    "Rows above 0",
)


@dataclass(frozen=True)
class Case:
    name: str
    rows: int
    positive: float = 0.3
    separation: float = 1.2
    """Between the classes' scores, in standard deviations: 1.2 is an AUC of 0.80, and 2.4 of 0.96."""
    spread: float = 1
    """Of the positives' scores, over that of the negatives'."""
    heavy: bool = False
    """Whether the errors of numbers have Student's tails with 5 degrees of freedom, not 10, and weights are wider."""
    cluster_size: int = 1
    uneven: bool = False
    """Whether the clusters' sizes are log-normal around that."""
    weighted: bool = False
    declared: bool = True
    """Whether the clusters are passed as cluster=."""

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
    Case("Unequal", 100, positive=0.2, separation=2.4, spread=3),
    Case("Weighted", 200, weighted=True),
    Case("40 clusters", 200, cluster_size=5),
    Case("8 clusters", 200, cluster_size=25),
    Case("Heavy", 2000, heavy=True, weighted=True),
    Case("Uneven", 2000, cluster_size=20, uneven=True, weighted=True),
    Case("Ignored", 200, cluster_size=25, declared=False),
]

OF_SCORES = ["roc_auc", "average_precision", "ks", "accuracy", "precision", "recall", "f1", "mcc", "log_loss"]
FAMILIES = [
    ("y", "", [*OF_SCORES, "calibration_error"]),
    ("number", "number ", ["rmse", "mae", "median_absolute_error", "r2"]),
    ("y", "", ["ndcg"]),
]
"""The truth, the prefix of the models' columns `old` and `new`, and the metrics."""
TESTED = ["roc_auc", "average_precision", "f1", "log_loss", "rmse"]
POINTS = {
    "ROC, at fpr 0.1": ("roc", "fpr", "tpr", 0.1),
    "PR, at recall 0.5": ("pr", "recall", "precision", 0.5),
    "Gain, at share 0.2": ("gain", "share", "recall", 0.2),
    "Calibration, first bin": ("calibration", "bin_start", "observed", 0),
}
RARE_ROWS = [1, 2, 3, 5, 10]
FURTHER_CASES = ["Plain", "Small", "Weighted", "40 clusters", "Uneven"]
FURTHER_METRICS = {
    "Micro `roc_auc`": ("kind", pe.metric("roc_auc", average="micro")),
    "Micro `average_precision`": ("kind", pe.metric("average_precision", average="micro")),
    "`d2_log_loss` of 3 classes": ("kind", "d2_log_loss"),
    "`calibration_error` in quantile bins": ("y", pe.metric("calibration_error", strategy="quantile")),
    "Row costs with `top=0.2`": ("y", pe.metric("expected_cost", top=0.2, cost_fn="amount")),
    "Macro `f1` of 100 classes": ("label", pe.metric("f1", average="macro")),
}
ROWS_ABOVE_ZERO = [5, 10, 25, 100, 500]


def draw(case, samples, seed):
    """Two equally good models. Clusters differ in their share of positives, their scores and each model's skill."""
    rng = np.random.default_rng(seed)
    n = samples * case.rows
    row = np.arange(n)
    cluster = row // case.cluster_size
    if case.uneven:
        lists = np.ceil(rng.lognormal(-0.65, 1, n // LIST) * case.cluster_size / LIST).astype(int)
        cluster = np.arange(n // LIST).repeat(lists)[row // LIST]

    def of_cluster(spread):
        return rng.normal(0, spread, cluster[-1] + 1)[cluster] if case.cluster_size > 1 else 0

    y = rng.random(n) < expit(logit(case.positive) + of_cluster(0.5))
    shared, signal = rng.normal(size=n), rng.normal(size=n) + of_cluster(0.3)
    columns = {"y": y, "number": signal + 0.5 * rng.standard_t(5 if case.heavy else 10, n) + of_cluster(0.2)}
    for model in "old", "new":
        noise = (shared + rng.normal(size=n)) / np.sqrt(2) * np.where(y, case.spread, 1) + of_cluster(0.3)
        score = (y - 0.5) * (case.separation + of_cluster(0.4)) + noise
        # Somewhat too sure of itself, so that there is a calibration error to cover.
        columns[model] = expit(logit(case.positive) + 1.4 * case.separation * score / case.spread)
        columns[f"number {model}"] = signal + 0.3 * rng.normal(size=n) + of_cluster(0.2)
    weight = rng.lognormal(0, 1.25 if case.heavy else 0.75, n // LIST).repeat(LIST)
    return pl.DataFrame(
        columns | {"sample": row // case.rows, "cluster": cluster, "list": row // LIST, "weight": weight}
    )


def intervals(case, population, samples):
    for truth, prefix, metrics in FAMILIES:
        options = {"query": "list"} if metrics == ["ndcg"] else {} if prefix else {"threshold": case.positive}
        run = partial(pe.evaluate, y_true=truth, y_score=f"{prefix}old", metrics=metrics, **options)
        results = run(samples, ci=0.95, **case.options)
        for metric, value in run(population).select("metric", "value").rows():
            yield (COVERAGE, f"`{metric}`"), covered(results.filter(metric=metric), value)
            yield (WIDTH, f"`{metric}`"), width(results.filter(metric=metric))
        for metric in (metric for metric in metrics if metric in TESTED):
            own = options if metric == "f1" else {}
            tests = pe.compare(samples, truth, [f"{prefix}old", f"{prefix}new"], metric=metric, **own, **case.options)
            yield (REJECTIONS, f"`{metric}`"), percentage(tests["p_value"] < 0.05, most=7)


def bands(case, population, samples):
    """At one x of a curve, or in one bin."""
    samples = samples.filter(pl.col("sample") < SAMPLES // 2)
    for name, (kind, x, y, at) in POINTS.items():
        run = partial(pe.curves, y_true="y", y_score="old", kind=kind)
        band, whole = run(samples, ci=0.95, max_points=200, **case.options), run(population, max_points=2000)
        if kind == "calibration":
            yield (BANDS, name), covered(band.filter(pl.col(x) == at), whole.filter(pl.col(x) == at)[y].item())
            continue
        ends = [
            {end: np.interp(at, one[x], one[end]) for end in ("lower", "upper")} for one in band.partition_by("sample")
        ]
        yield (BANDS, name), covered(pl.DataFrame(ends).fill_nan(None), np.interp(at, whole[x], whole[y]))


def column(case):
    """The case's cell in each row of each table."""
    seed = CASES.index(case)
    samples = draw(case, min(SAMPLES, MOST_ROWS // case.rows), [seed, 0])
    data = case, draw(case, POPULATION // case.rows, [seed, 1]), samples
    return dict(intervals(*data)) | dict(bands(*data))


def rare_class(rare):
    """Thirty rows in each common class, with a recall of 0.9, and `rare` rows in one more, with a recall of 0.5."""
    rng, cells = np.random.default_rng(rare), {}
    for name, metric, common in [("`balanced_accuracy`", "balanced_accuracy", 1), ("Macro `recall`", "recall", 2)]:
        y = np.tile(np.repeat(np.arange(common + 1), [30] * common + [rare]), SAMPLES)
        rows = pl.DataFrame({"sample": np.arange(len(y)) // (30 * common + rare), "y": y})
        for model in "old", "new":
            wrong = rng.random(len(y)) > np.where(y == common, 0.5, 0.9)
            rows = rows.with_columns(pl.Series(model, (y + wrong * rng.integers(1, common + 1, len(y))) % (common + 1)))
        options = {"by": "sample", "average": "macro" if common > 1 else None}
        results, truth = (
            pe.evaluate(rows, "y", "old", metrics=metric, ci=0.95, **options),
            (0.9 * common + 0.5) / (common + 1),
        )
        tests = pe.compare(rows, "y", ["old", "new"], metric=metric, **options)
        cells[RARE, f"{name}, coverage"] = covered(results, truth)
        cells[RARE, f"{name}, rejections"] = percentage(tests["p_value"] < 0.05, most=7)
    return cells


def further(name):
    """Metrics of classes and of costs, on the rows of a case. Only the large case has enough for 100 classes."""
    seed, case = next((at, case) for at, case in enumerate(CASES) if case.name == name)

    def with_classes(samples, part):
        rows, rng = draw(case, samples, [seed, part]), np.random.default_rng([seed, part, 1])
        kind, label = np.where(rows["y"], 2, rng.integers(2, size=rows.height)), rng.integers(100, size=rows.height)
        columns = {"kind": kind, "label": label, "amount": rng.gamma(2, 3, rows.height)}
        for model in "old", "new":
            p, first = rows[model].to_numpy(), expit(rng.normal(1 - 2 * (kind == 1)))
            columns[f"kind {model}"] = np.column_stack([(1 - p) * first, (1 - p) * (1 - first), p])
            is_wrong = (p > case.positive) != rows["y"].to_numpy()
            columns[f"label {model}"] = np.where(is_wrong | (first < 0.4), rng.integers(100, size=rows.height), label)
        return rows.hstack(pl.DataFrame(columns)).rename({"old": "y old", "new": "y new"})

    samples = with_classes(min(SAMPLES, MOST_ROWS // case.rows), 2)
    population, cells = with_classes(POPULATION // case.rows, 3), {}
    for title, (truth, metric) in FURTHER_METRICS.items():
        cells[FURTHER, title] = ""
        if truth != "label" or case.rows >= 2000:
            cells[FURTHER, title] = " / ".join(judged(samples, population, truth, metric, **case.options))
    return cells


def mostly_zero(above):
    """Of 500 rows, about so many have a log-normal target, and the rest 0. With 500, all do."""

    def losses(samples, part):
        rng, n = np.random.default_rng([above, part]), 500 * samples
        risk = rng.normal(size=n)
        chance = 1 if above == 500 else above / 500 * np.exp(0.7 * risk - 0.245)
        columns = {"y": (rng.random(n) < chance) * rng.lognormal(0.3 * risk), "sample": np.arange(n) // 500}
        return pl.DataFrame(columns | {f"y {model}": rng.normal(risk, 0.5) for model in ("old", "new")})

    cells = judged(losses(SAMPLES, 0), losses(4 * SAMPLES, 1), "y", "normalized_gini", by="sample")
    rows = ["coverage", "width", "rejections"]
    return {(ZEROS, f"`normalized_gini`, {row}"): cell for row, cell in zip(rows, cells, strict=True)}


def judged(samples, population, truth, metric, **options):
    """The coverage, the width and the rejections, for the models `{truth} old` and `{truth} new`."""
    models = [f"{truth} old", f"{truth} new"]
    value = pe.evaluate(population, truth, models[0], metrics=metric)["value"].item()
    results = pe.evaluate(samples, truth, models[0], metrics=metric, ci=0.95, **options)
    tests = pe.compare(samples, truth, models, metric=metric, **options)
    return covered(results, value), width(results), percentage(tests["p_value"] < 0.05, most=7)


def covered(results, truth):
    return percentage((results["lower"] <= truth) & (results["upper"] >= truth), least=93)


def width(results):
    """The median width, over that of the middle 95% of the samples' values."""
    least = results["value"].quantile(0.975) - results["value"].quantile(0.025)
    return f"{(results['upper'] - results['lower']).median() / least:.2f}"


def percentage(outcomes, least=0, most=100):
    """Of the samples that got an answer. Bold errs on the unsafe side; the share with none follows if it matters."""
    if not outcomes.count():
        return "none"
    share, unanswered = round(100 * outcomes.mean(), 1), round(100 * outcomes.is_null().mean())
    return (f"{share}" if least <= share <= most else f"**{share}**") + (f" ({unanswered})" if unanswered >= 5 else "")


def print_tables(columns):
    """`columns` has the cells under each heading, by table and row."""
    keys = list(next(iter(columns.values()), ()))
    for title in (title for title in TITLES if any(key[0] == title for key in keys)):
        print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
        for key in (key for key in keys if key[0] == title):
            print(f"| {key[1]} | {' | '.join(cells[key] for cells in columns.values())} |")


def main(names):
    cases = [case for case in CASES if not names or case.name in names]
    others = {RARE: (rare_class, RARE_ROWS), FURTHER: (further, FURTHER_CASES), ZEROS: (mostly_zero, ROWS_ABOVE_ZERO)}
    # Much of the work is small steps in Python, so a process per core beats threads.
    os.environ.update(POLARS_MAX_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        print_tables(dict(zip((case.name for case in cases), pool.map(column, cases), strict=True)))
        for title, (cells, headings) in others.items():
            if not names or title in names:
                print_tables(dict(zip(map(str, headings), pool.map(cells, headings), strict=True)))


if __name__ == "__main__":
    main(sys.argv[1:])
