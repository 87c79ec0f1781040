"""Ranges and sets of labels that hold the truth at a stated rate, from a model's out-of-fold errors.

The base class `OneModel` holds the model, and its `_out_of_fold` gives its predictions for rows that it had not seen.
`FitRows` are the rows of one fit, and their `task` names the target and any classes. A model's `Traits` have an
`Output` for each kind of prediction that it may make: `by_class` if it is a classifier's, with any `extras` as further
columns.
"""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Traits
from plframe_eval.models.data.task import Floats
from plframe_eval.models.predictor import LABELS, LOWER, UPPER, restored, stored_labels
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.wrappers.out_of_fold import OneModel
from plframe_eval.validation.wrappers.wrapper import FittedWrapper, Inner

# A product may round upwards past a whole number, as 100 * 0.55 does, so it is taken this much lower.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class FittedConformal(FittedWrapper):
    """What `Conformal.fit` returns. `predict` adds `lower` and `upper`, or for classes a List `labels`.

    Attributes
    ----------
    level
        The share of new rows whose truth is meant to be covered.
    margin
        The greatest error that is covered: the half-width of each range, or for classes 1 less the least probability
        that puts a class in the set. It is infinite if there were too few rows for the level.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 1, 0]})
    >>> [pe.Conformal(pe.Baseline(), level=level).fit(frame, target="y", folds="fold").margin for level in (0.4, 0.9)]
    [5.0, inf]
    """

    level: float
    margin: float
    # The classes in the target's type; None for a number.
    _labels: bytes | None = field(repr=False)

    def _added(self, prediction: pl.Expr) -> dict[str, pl.Expr]:
        """`lower` and `upper`; or `labels`, the classes whose probability is within the margin of 1."""
        if self._labels is None:
            return {LOWER: prediction - self.margin, UPPER: prediction + self.margin}
        labels = restored(self._labels).to_series()
        shares = [1 - prediction, prediction]
        if len(labels) > 2:
            # Polars would take a field's name such as "*" for a pattern.
            numbered = prediction.struct.rename_fields(list(map(str, range(len(labels)))))
            shares = [numbered.struct[str(at)] for at in range(len(labels))]
        members = [
            pl.when(1 - share <= self.margin).then(pl.lit(label, labels.dtype))
            for share, label in zip(shares, labels, strict=True)
        ]
        return {LABELS: pl.when(shares[0].is_not_null()).then(pl.concat_list(members).list.drop_nulls())}

    def _choices(self) -> dict[str, Any]:
        return super()._choices() | {"margin": self.margin}


@dataclass(frozen=True, eq=False)
class Conformal(OneModel[FittedConformal]):
    """A model with a range, or a set of labels, that covers the truth in a share `level` of new rows.

    Of n out-of-fold errors, the ⌈(n + 1) level⌉-th smallest is the margin, and the model is refitted on all the rows.
    An error is the distance from the truth, or for classes 1 less the true class's probability. The rate holds on
    average over rows that are like the training rows: not for each row or slice, and not after drift.

    Parameters
    ----------
    model
        Any model that predicts a number or probabilities.
    level
        Between 0 and 1.
    inner, inner_folds, n_jobs
        As for `Tuned`.

    Returns
    -------
    Conformal
        A model whose `fit` gives a `FittedConformal`.

    See Also
    --------
    interval_coverage, interval_width : Judge the ranges or the sets.
    Calibrated : Give a classifier the probabilities that the sets need.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 1, 0]})
    >>> fitted = pe.Conformal(pe.Baseline(), level=0.8).fit(frame, target="y", folds="fold")
    >>> fitted.predict(frame).select("prediction", "lower", "upper").row(0)
    (25.0, 10.0, 40.0)
    """

    model: ModelLike
    _: KW_ONLY
    level: float = 0.9
    inner: Inner = "cv"
    inner_folds: Folds | None = None
    n_jobs: int = 1

    def _check_arguments(self) -> None:
        """Refuse a bad level, and a model that predicts neither numbers nor probabilities."""
        if not isinstance(self.level, Real) or not 0 < self.level < 1:
            raise InputError(f"level must be between 0 and 1, such as 0.9; got {show(self.level)}.")
        for output in super()._traits().outputs:
            if output.scale != "value":
                raise InputError("the model gives no probabilities. Wrap it in pe.Calibrated first.")
            if {LOWER, LABELS} & set(output.extras):
                raise InputError("the model is conformal already. For two levels, fit two models.")

    def _traits(self) -> Traits:
        """The model's, with the columns of the range or the set among each output's extras."""
        traits = super()._traits()
        # A model such as Baseline predicts classes or numbers, as the target has them.
        of_classes = (LABELS,) if traits.classes else (LOWER, UPPER, LABELS)
        outputs = [
            replace(output, extras=output.extras + (of_classes if output.by_class else (LOWER, UPPER)))
            for output in traits.outputs
        ]
        return replace(traits, outputs=tuple(outputs))

    def _check(self, rows: FitRows) -> None:
        if rows.task.classes and len({output.by_class for output in self._traits().outputs}) > 1:
            raise InputError("some candidates predict classes and others a number. Wrap each in Conformal instead.")
        super()._check(rows)

    def _fit(self, rows: FitRows) -> FittedConformal:
        """Find the margin of the out-of-fold errors, and refit the model on all the rows."""
        task = rows.task
        rows, tests, truth, values, weights = self._out_of_fold(rows, "measuring the errors")
        labels = None
        if task.classes and self._traits().outputs[0].by_class:
            shares = values if task.is_multiclass else np.concatenate([1 - values, values])
            errors = 1 - shares[task.codes(truth), np.arange(truth.height)]
            labels = stored_labels(task, truth.schema[task.target])
        else:
            errors = np.abs(task.numbers(truth) - values[0])
        if not weights.any():
            raise InputError("none of the rows to measure errors on has a weight above 0. Use other folds.")
        weights = weights / weights.max()
        # Repeats and bootstraps test a row again, which brings no more to go on, so its errors share its weight.
        positions = np.concatenate([test.positions() for test in tests])
        shared = weights / np.bincount(positions)[positions]
        # A new row is expected to weigh this much. In that unit the weights sum to Kish's effective number of rows.
        unit = np.average(weights, weights=shared)
        level = float(self.level)
        return FittedConformal(self._held[0]._fit(rows), level, _margin(errors, shared / unit, level), labels)


def _margin(errors: Floats, weights: Floats, level: float) -> float:
    """The least error at or below which lies a share `level` of the weight, counting one more row beyond them all."""
    order = np.argsort(errors)
    below = np.cumsum(weights[order])
    place = np.searchsorted(below, (below[-1] + 1) * level * (1 - _ROUNDING))
    return float(errors[order[place]]) if place < len(errors) else math.inf
