"""How often the intervals of a best value within limits and of `gaps`' ratio cover, and timings beside peers.

Run `python -m benchmarks.decisions limits`, `differences`, `ratios` or `timings`.
A trial is a slice of one frame.
"""

import sys
import timeit
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

import plframe_eval as pe


@dataclass(frozen=True)
class Screening:
    """Normal scores of two classes, `separation` apart. With `cluster_size`, clusters share half of the variance."""

    n_positives: int
    n_negatives: int
    separation: float
    goal: str = "recall"
    limited: str = "specificity"
    limit: float = 0.9
    step: float | None = None
    """Scores are rounded down to a multiple of this, which ties them."""
    cluster_size: int = 1

    def trials(self, n_trials: int, seed: int = 0) -> pl.DataFrame:
        rng = np.random.default_rng(seed)
        n_rows = self.n_positives + self.n_negatives
        truth = np.tile(np.arange(n_rows) < self.n_positives, n_trials)
        cluster = np.arange(len(truth)) // self.cluster_size
        noise = (rng.normal(size=len(truth)) + rng.normal(size=len(truth))[cluster]) / np.sqrt(2)
        score = self.separation * truth + noise
        if self.step:
            score = np.floor(score / self.step) * self.step
        return pl.DataFrame({"trial": np.arange(len(truth)) // n_rows, "y": truth, "s": score, "cluster": cluster})

    def truth(self) -> float:
        step = self.step or 1e-4
        cuts = step * np.arange(-round(6 / step), round(8 / step))
        tp = self.n_positives * ndtr(self.separation - cuts)
        fp = self.n_negatives * ndtr(-cuts)
        rates = {"recall": tp / self.n_positives, "specificity": 1 - fp / self.n_negatives, "precision": tp / (tp + fp)}
        return float(rates[self.goal][rates[self.limited] >= self.limit].max())

    def coverage(self, n_trials: int, n_resamples: int = 400, *, knows_clusters: bool = True) -> dict[str, float]:
        metric = pe.metric(self.goal, at_least={self.limited: self.limit})
        cluster = "cluster" if self.cluster_size > 1 and knows_clusters else None
        rows = self.trials(n_trials)
        table = pe.evaluate(
            rows, "y", "s", metrics=metric, by="trial", ci=0.95, cluster=cluster, n_resamples=n_resamples
        )
        return _covered(table["lower"], table["upper"], self.truth())

    def coverage_of_difference(self, n_trials: int, n_resamples: int = 200) -> dict[str, float]:
        """That of the difference from a model with other noise, whose scores have no ties."""
        metric = pe.metric(self.goal, at_least={self.limited: self.limit})
        untied = replace(self, step=None)
        rows = self.trials(n_trials).with_columns(other=untied.trials(n_trials, seed=1)["s"])
        cluster = "cluster" if self.cluster_size > 1 else None
        options = {"metric": metric, "by": "trial", "cluster": cluster, "n_resamples": n_resamples}
        table = pe.compare(rows, "y", ["other", "s"], **options)
        return _covered(table["lower"], table["upper"], self.truth() - untied.truth())


@dataclass(frozen=True)
class TwoRates:
    """A group's rate of errors and a reference's. With `cluster_size`, each cluster has a risk of its own."""

    n_rows: int
    rate: float
    n_reference: int
    reference_rate: float
    cluster_size: int = 1
    is_crossed: bool = False
    """Whether each cluster has rows of both groups."""

    def trials(self, n_trials: int) -> pl.DataFrame:
        rng = np.random.default_rng(0)
        size = self.n_rows + self.n_reference
        position = np.tile(np.arange(size), n_trials)
        trial = np.arange(len(position)) // size
        is_reference = position >= self.n_rows
        cluster = position % (size // self.cluster_size) if self.is_crossed else position // self.cluster_size
        shared = rng.normal(size=(n_trials, size))[trial, cluster]
        noise = np.sqrt(0.7) * rng.normal(size=len(trial)) + np.sqrt(0.3) * shared
        is_flagged = noise < ndtri(np.where(is_reference, self.reference_rate, self.rate))
        # Each model's slices have a reference of their own, so a trial is a model.
        columns = {"model": trial, "is_reference": is_reference, "flagged": is_flagged, "cluster": cluster}
        return pl.DataFrame(columns).with_columns(pl.col("model").cast(pl.String), y=False)

    def coverage(self, n_trials: int, *, knows_clusters: bool = True) -> dict[str, float]:
        table = pe.gaps(
            self.trials(n_trials),
            "y",
            "flagged",
            by=["model", "is_reference"],
            metrics="false_positive_rate",
            reference=True,
            cluster="cluster" if self.cluster_size > 1 and knows_clusters else None,
        ).filter(~pl.col("is_reference"))
        return _covered(table["ratio_lower"], table["ratio_upper"], self.rate / self.reference_rate)


SCREENINGS = [
    Screening(20, 100, 1.5),
    Screening(20, 100, 2.5),
    Screening(100, 30, 1.5),
    Screening(100, 300, 1.5),
    Screening(100, 300, 3.0),
    Screening(50, 500, 1.5, limit=0.99),
    Screening(100, 300, 1.5, step=0.5),
    Screening(100, 300, 1.5, step=1.25),
    Screening(100, 300, 1.5, cluster_size=10),
    Screening(50, 300, 1.5, "specificity", "recall"),
    Screening(100, 300, 1.5, "precision", "recall", 0.5),
    Screening(100, 300, 1.5, "recall", "precision", 0.8),
]
RATES = [
    TwoRates(30, 0.3, 100, 0.5),
    TwoRates(200, 0.1, 1000, 0.1),
    TwoRates(100, 0.01, 1000, 0.02),
    TwoRates(500, 0.01, 500, 0.004),
    TwoRates(50, 0.98, 200, 0.95),
    TwoRates(300, 0.2, 600, 0.3, cluster_size=10),
    TwoRates(400, 0.02, 800, 0.02, cluster_size=10),
    TwoRates(300, 0.2, 600, 0.3, cluster_size=30, is_crossed=True),
    TwoRates(400, 0.02, 800, 0.04, cluster_size=30, is_crossed=True),
]


def _covered(lower: pl.Series, upper: pl.Series, truth: float) -> dict[str, float]:
    """The share of the trials with a lower bound, and of those the shares that cover and that lie too high."""
    has_bounds = lower.is_not_null()
    is_high = (lower > truth).filter(has_bounds).to_numpy()
    is_low = (upper < truth).fill_null(False).filter(has_bounds).to_numpy()
    return {
        "bounded": has_bounds.to_numpy().mean(),
        "covered": 1 - (is_high | is_low).mean(),
        "too_high": is_high.mean(),
        "width": np.nanmedian((upper - lower).to_numpy()),
    }


def _timings(n_rows: int) -> dict[str, Callable[[], object]]:
    from scipy.special import softmax
    from sklearn.metrics import roc_curve

    rng = np.random.default_rng(0)
    truth = rng.random(n_rows) < 0.1
    score = truth + rng.normal(size=n_rows)
    logits = rng.normal(size=(n_rows, 10))
    rows = pl.DataFrame({"y": truth, "s": score, "logits": logits})
    metric = pe.metric("recall", at_least={"specificity": 0.9})

    def from_curve() -> float:
        fpr, tpr, _ = roc_curve(truth, score)
        return float(tpr[fpr <= 0.1].max())

    return {
        "recall at a specificity": lambda: pe.evaluate(rows, "y", "s", metrics=metric),
        "  scikit-learn's roc_curve": from_curve,
        "softmax of 10 classes": lambda: rows.select(pe.softmax("logits")),
        "  SciPy's": lambda: softmax(logits, axis=1),
    }


def main(part: str, n_trials: str = "400") -> None:
    if part == "timings":
        for n_rows, n_repeats in (1_000, 50), (2_000_000, 3):
            for name, call in _timings(n_rows).items():
                print(f"{n_rows:>9,} {name:30} {1000 * min(timeit.repeat(call, number=1, repeat=n_repeats)):8.2f} ms")
        return
    cases: list[Screening] | list[TwoRates] = RATES if part == "ratios" else SCREENINGS
    for case in cases:
        simulate = case.coverage_of_difference if part == "differences" else case.coverage
        figures = "  ".join(f"{name} {value:.3f}" for name, value in simulate(int(n_trials)).items())
        print(figures, *vars(case).values(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
