"""Many cross-validations on the same splits, judged at once by the library's own code.

The models are fitted by whoever asks, so that thousands of trials are quick. `Trials.agrees_with` checks a trial
against `cross_validate` itself.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.splits.plans.resolve import resolve
from plframe_eval.validation.dependence import Dependence
from plframe_eval.validation.out_of_fold_rows import OutOfFoldRows
from plframe_eval.validation.scoring import Scorer
from plframe_eval.validation.split_intervals import Splitting, comparison, summary


class Trials:
    """The splits that `folds` makes of a frame with a target `y`, and one metric."""

    def __init__(self, frame, folds, metric):
        plan = resolve(frame, folds)
        self._dependence = Dependence.of(frame.lazy(), folds, plan)
        self._setting = pe.cross_validate(frame, pe.Baseline(), target="y", folds=folds, metrics=metric)._setting
        self.splits = [(split.rows("fit"), split.rows("test")) for split in plan]
        self.rows = np.concatenate([test for _, test in self.splits])

    def judged(self, targets, predictions, fitting, method="auto"):
        """The summary of the first model, and its tests against the others. A trial stands in as a metric.

        `targets` is by trial and row, and each model's `predictions` by trial and place in `rows`.
        """
        setting, n_trials = self._setting, len(targets)
        scorer = Scorer(setting.metrics, setting.task, None, ())
        split = np.arange(len(self.splits), dtype=np.int32).repeat([len(test) for _, test in self.splits])
        rows = pl.DataFrame(
            {
                "trial": np.arange(n_trials).repeat(len(split)),
                "row": np.tile(self.rows, n_trials),
                "split": np.tile(split, n_trials),
                "y": targets[:, self.rows].ravel(),
            }
        )
        scores, evidence = [], []
        for model, made in predictions.items():
            frame = rows.with_columns(prediction=made.ravel())
            names = {"model": pl.lit(model), "metric": pl.col("trial").cast(pl.String)}
            by_split = scorer.scores(frame, ["prediction"], by=["trial", "split"])
            scores.append(by_split.with_columns(**names))
            if method == "auto":
                held_out = OutOfFoldRows(frame, scorer, {}, self._dependence, 0.95, by=["trial"])
                pooled = scorer.scores(frame, ["prediction"], by="trial")
                evidence.append(held_out.evidence(by_split, pooled, fitting).with_columns(**names))
        scores, first = pl.concat(scores), next(iter(predictions))
        bounds = dict.fromkeys(scores["metric"].unique(), *setting.bounds.values())
        splitting = replace(Splitting.of(setting, pl.concat(evidence) if evidence else None), bounds=bounds)
        intervals = summary(scores.filter(model=first), scores.clear(), splitting, 0.95)
        return intervals, comparison(scores, first, splitting, 0.95, "none")

    def agrees_with(self, cv, targets, predictions, fitting):
        """Asserts that the first trial gets the bounds of `cv`, which `cross_validate` made of it."""
        first = self.judged(targets[:1], {model: made[:1] for model, made in predictions.items()}, fitting)
        for simulated, real in zip(first, (cv.summary.head(1), cv.compare()), strict=True):
            assert_frame_equal(simulated["lower", "upper", "method"], real["lower", "upper", "method"])


def least_squares(x, y, splits):
    """By trial, the predictions of the splits' test rows; and by trial and split, the intercept and slopes."""
    design = np.concatenate([np.ones((*y.shape, 1)), x], axis=-1)
    predictions, coefficients = [], []
    for train, test in splits:
        transposed = design[:, train].swapaxes(1, 2)
        coefficients.append(np.linalg.solve(transposed @ design[:, train], transposed @ y[:, train, None]))
        predictions.append((design[:, test] @ coefficients[-1])[..., 0])
    return np.concatenate(predictions, axis=1), np.stack(coefficients, axis=1)[..., 0]
