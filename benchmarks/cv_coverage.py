"""How often `cv.summary`'s 95% interval covers the truth, and how often `cv.compare` rejects for equal models.

The truth is the mean score, on new rows, of the model fitted to a fresh training set of a split's size. Two models use
different features that are equally useful, so every rejection is a false one. The folds and the intervals are the
library's own. So that thousands of trials are quick, the models are fitted by a formula here, and many trials share a
call; the first is checked against `cross_validate`.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal
from scipy.stats import norm

import plframe_eval as pe
from plframe_eval.splits.plans.resolve import resolve
from plframe_eval.validation.row_evidence import independent_units, row_evidence
from plframe_eval.validation.scoring import Scorer
from plframe_eval.validation.split_intervals import Splitting, comparison, summary

TRIALS, AT_ONCE, FOLDS, WIDTH = 2000, 250, 5, 5
FEATURES = {"a": slice(0, WIDTH), "b": slice(WIDTH, None)}


@dataclass(frozen=True)
class Case:
    rows: int
    positive: float | None = None
    """The share of positives for ROC AUC; None for MSE."""
    signal: float = 0.5
    heavy_tails: bool = False
    group_size: int = 1
    stored: bool = False
    """Whether the folds are given as stored columns, which hide their groups."""
    scattered: bool = False
    """Whether a group's rows lie apart in the frame."""

    @property
    def group(self):
        row = np.arange(self.rows)
        return row % (self.rows // self.group_size) if self.scattered else row // self.group_size

    @property
    def metric(self):
        return "mse" if self.positive is None else "roc_auc"

    def draw(self, rng):
        x = rng.normal(size=(self.rows, 2 * WIDTH))
        if self.positive is not None:
            y = (np.arange(self.rows) < self.rows * self.positive).astype(float)
            return x + self.signal * y[:, None], y
        groups = self.rows // self.group_size
        noise = rng.standard_t(3, groups) if self.heavy_tails else rng.normal(size=groups)
        return x, 0.3 * x.sum(axis=1) + noise[self.group]

    def true_score(self, coefficients):
        """The exact expected score of each fitted model on new rows."""
        intercept, slopes = coefficients[..., 0], coefficients[..., 1:]
        if self.positive is None:
            return (3 if self.heavy_tails else 1) + WIDTH * 0.3**2 + intercept**2 + ((slopes - 0.3) ** 2).sum(axis=-1)
        return norm.cdf(self.signal * slopes.sum(axis=-1) / np.sqrt(2 * (slopes**2).sum(axis=-1)))


CASES = {
    "MSE, 500 rows": Case(500),
    "MSE, 40 rows": Case(40),
    "MSE, 500 rows, heavy-tailed errors": Case(500, heavy_tails=True),
    "ROC AUC, 300 rows, 30% positive": Case(300, 0.3),
    "ROC AUC, 40 rows, 50% positive": Case(40, 0.5),
    "ROC AUC, 500 rows, 10 positives": Case(500, 0.02),
    "ROC AUC, 200 rows, useless features": Case(200, 0.3, signal=0),
    "MSE, 50 groups of 6 rows": Case(300, group_size=6),
    "The same, from stored fold columns": Case(300, group_size=6, stored=True),
    "The same, with each group's rows scattered": Case(300, group_size=6, stored=True, scattered=True),
}


def held_out(x, y, folds):
    """Least-squares predictions for each repeat (a row of `folds`), and each split's coefficients."""
    design = np.column_stack([np.ones(len(x)), x])
    trains = (folds[:, None, :] != np.arange(FOLDS)[:, None])[..., None] * design
    transposed = trains.swapaxes(-1, -2)
    coefficients = np.linalg.solve(transposed @ design, (transposed @ y)[..., None])[..., 0]
    return (np.take_along_axis(coefficients, folds[..., None], axis=1) * design).sum(axis=-1), coefficients


def judged(cv, units, folds, targets, predictions):
    """Each method's summary and test of trials with the folds of `cv`. A trial stands in as a metric of its own."""
    setting, (repeat, row) = cv._setting, np.indices(folds.shape).reshape(2, -1)
    scorer = Scorer(setting.metrics, setting.task, None, ())
    rows = pl.DataFrame({"row": row, "split": FOLDS * repeat + folds.ravel()}).with_row_index("at").sort("row", "split")
    trials = pl.DataFrame({"trial": range(len(targets))}).join(rows, how="cross", maintain_order="left_right")
    scores, evidence = [], []
    for model, made in zip(FEATURES, predictions.swapaxes(0, 1), strict=True):
        frame = trials.with_columns(y=targets[:, rows["row"]].ravel(), prediction=made[:, rows["at"]].ravel())
        names = {"model": pl.lit(model), "metric": pl.col("trial").cast(pl.String)}
        scores.append(scorer.scores(frame, ["prediction"], by=["trial", "split"]).with_columns(**names))
        pooled = scorer.scores(frame, ["prediction"], by="trial")
        if units is not None:
            evidence.append(row_evidence(frame, pooled, scorer, {}, units, 0.95, by="trial").with_columns(**names))
    scores = pl.concat(scores)
    bounds = dict.fromkeys(scores["metric"].unique(), *setting.bounds.values())
    for given in pl.concat(evidence) if evidence else None, None:
        splitting = replace(Splitting.of(setting, given), bounds=bounds)
        yield (
            summary(scores, scores.clear(), splitting, 0.95).filter(model="a"),
            comparison(scores, "a", splitting, 0.95, "none"),
        )


def simulate(case):
    """For one round of the folds and for ten: each method's coverage, median width and share of rejections."""
    rng = np.random.default_rng(0)
    x, y = case.draw(rng)
    frame = pl.DataFrame(x).with_columns(y=y, group=case.group)
    options = {"stratify": "y" if case.positive else None, "group": "group" if case.group_size > 1 else None}
    given = [pe.kfold(FOLDS, seed=seed, **options).alias(f"fold {seed}") for seed in range(10)]
    frame = frame.with_columns(given)
    folds = frame[:, -10:].to_numpy().T.astype(np.intp)
    given = frame.columns[-10:] if case.stored else given

    targets, predictions, truths = [], [], []
    for _ in range(TRIALS):
        fits = [held_out(x[:, columns], y, folds) for columns in FEATURES.values()]
        targets.append(y)
        predictions.append([made.ravel() for made, _ in fits])
        truths.append(case.true_score(fits[0][1]).mean())
        x, y = case.draw(rng)

    features = {model: frame.columns[: 2 * WIDTH][columns] for model, columns in FEATURES.items()}
    for repeats in 1, 10:
        cv = pe.cross_validate(
            frame, pe.Linear(), features=features, target="y", folds=given[:repeats], metrics=case.metric
        )
        units = independent_units(given[:repeats], resolve("simulate", frame, given[:repeats]))
        data = np.array(targets), np.array(predictions)[..., : repeats * case.rows]
        spans = [slice(1), *(slice(at, at + AT_ONCE) for at in range(0, TRIALS, AT_ONCE))]
        first, *parts = (list(judged(cv, units, folds[:repeats], *(one[span] for one in data))) for span in spans)
        for simulated, real in zip(first[0], (cv.summary.head(1), cv.compare()), strict=True):
            assert_frame_equal(simulated["lower", "upper", "method"], real["lower", "upper", "method"])
        cells = []
        for of_method in zip(*parts, strict=True):
            intervals, tests = map(pl.concat, zip(*of_method, strict=True))
            covers = intervals.select(pl.lit(np.mean(truths)).is_between("lower", "upper").mean()).item()
            width = (intervals["upper"] - intervals["lower"]).median()
            cells += [f"{covers:.1%}", f"{width:.2f}", f"{(tests['p_value'] < 0.05).mean():.1%}"]
        yield repeats, cells


def main():
    print(f"\n## Cross-validation's interval and test: {TRIALS:,} trials of {FOLDS} folds\n")
    print("| Case | Rounds | Covers | Width | Rejects | N&B covers | N&B width | N&B rejects |\n" + "|---" * 8 + "|")
    for name, case in CASES.items():
        for repeats, cells in simulate(case):
            print(f"| {name} | {repeats} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
