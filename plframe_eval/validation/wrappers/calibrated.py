"""A classifier whose scores are mapped to probabilities, by a map learnt on rows that it had not seen.

The base class `OneModel` holds the classifier, and its `_out_of_fold` gives its scores for such rows. `FitRows` are the
rows of one fit. A model's `Traits` have an `Output` for each kind of prediction that it may make, whose `scale` is
"value" for probabilities, "score" or "label". Arrays of scores have a row for each class, or one for the positive of
two.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, get_args

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, require_choice, show
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Output, Traits
from plframe_eval.models.predictor import PREDICTED_LABEL, PREDICTION, fields_of, restored, stored_labels
from plframe_eval.splits.plans.plan import Split
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.wrappers.calibration_maps import Calibration, Method, Parameters, Scale, learn_calibration
from plframe_eval.validation.wrappers.out_of_fold import OneModel, held_out
from plframe_eval.validation.wrappers.wrapper import FittedWrapper, Inner


@dataclass(frozen=True)
class FittedCalibrated(FittedWrapper):
    """What `Calibrated.fit` returns. It maps the predictions of `model`, which was refitted on all the rows.

    Attributes
    ----------
    method
        The kind of map.

    Examples
    --------
    >>> frame = pl.DataFrame({"shop": list("aabb") * 4, "y": [0, 0, 1, 1] * 3 + [1, 0, 1, 0], "fold": [0, 1] * 8})
    >>> fitted = pe.Calibrated(pe.Baseline(by="shop")).fit(frame, target="y", folds="fold")
    >>> list(fitted.parameters)
    ['slope', 'intercept']
    """

    method: Method
    _parameters: Parameters = field(repr=False)
    _scale: Scale = field(repr=False)
    # The classes, if the model labels more than two itself. Its labels give way to the most probable class.
    _labels: bytes | None = field(default=None, repr=False)
    # A probability counts as no nearer to 0 or 1 than this.
    _floor: float = field(default=0.0, repr=False)

    @property
    def parameters(self) -> dict[str, float]:
        """What was learnt: the map's `slope` and `intercept`, its `n_steps`, or its `temperature`.

        Where each class has its own map, the names end in the class, as in `slope_a`.
        """
        if self.method == "temperature":
            return {"temperature": self._parameters[0][0]}
        dtype = self._fitted._schema()[PREDICTION]
        suffixes = [f"_{field.name}" for field in dtype.fields] if isinstance(dtype, pl.Struct) else [""]
        named: dict[str, float] = {}
        for suffix, numbers in zip(suffixes, self._parameters, strict=True):
            if self.method == "sigmoid":
                named[f"slope{suffix}"], named[f"intercept{suffix}"] = numbers
            else:
                # The second half has the curve's value at each knot.
                named[f"n_steps{suffix}"] = len(set(numbers[len(numbers) // 2 :]))
        return named

    def _added(self, prediction: pl.Expr) -> dict[str, pl.Expr]:
        """The calibrated `prediction`; and in place of any labels of the model's own, the most probable class."""
        mapping = Calibration(self.method, self._parameters, self._scale, self._floor).mapped
        calibrated = prediction.map_batches(mapping, self._fitted._schema()[PREDICTION], is_elementwise=True)
        if self._labels is None:
            return {PREDICTION: calibrated}
        labels = restored(self._labels).to_series()

        def most_probable(values: pl.Series) -> pl.Series:
            return labels.gather(fields_of(mapping(values)).to_numpy().argmax(axis=1))

        label = prediction.map_batches(most_probable, labels.dtype, is_elementwise=True)
        return {PREDICTION: calibrated, PREDICTED_LABEL: label}

    def _choices(self) -> dict[str, Any]:
        return super()._choices() | self.parameters


@dataclass(frozen=True, eq=False)
class Calibrated(OneModel[FittedCalibrated]):
    """Probability calibration: maps a classifier's scores to probabilities, as learnt from its out-of-fold scores.

    The model is then refitted on all the rows, as in scikit-learn's `CalibratedClassifierCV(ensemble=False)`.

    Parameters
    ----------
    model
        Any model that gives a score or a probability.
    method
        The kind of map.

        - "sigmoid" is Platt scaling: a rising slope and an intercept, on a score or on a probability's log-odds. It
          suits few rows, and keeps the ranking of two classes.
        - "isotonic" fits any rising curve, and needs thousands of rows. It makes ties, and can give exactly 0 or 1.
        - "temperature" divides all the log-odds by one number, so the most probable class stays the same.

        With more than two classes, the first two map each class against the rest, and rescale the results to sum to 1.
    inner, inner_folds, n_jobs
        As for `Tuned`.

    Returns
    -------
    Calibrated
        A model whose `fit` gives a `FittedCalibrated`.

    See Also
    --------
    calibration_error : Measure how far probabilities are from the rates that they claim.
    Thresholded : Choose a threshold for labels.

    Notes
    -----
    The map is learnt on the inner fits and applied to the refit, so it assumes that they score alike. On a few hundred
    rows, a model that chooses its own settings, such as `EarlyStopped`, may not. Cross-validate with and without
    `Calibrated` to see whether it helps.

    Probabilities that are already right stay as they are. An expression or your own model counts as giving
    probabilities if all its out-of-fold values lie from 0 to 1. On the same splits, the values are those of
    scikit-learn 1.10, except in these cases:

    - A probability of exactly 0, as from a forest, is read as half the least other probability, and 1 likewise. Those
      rows would otherwise decide the map.
    - A row of a class that its inner fit never saw is left out of the map.
    - Folds such as sites may have base rates of their own. The fit without the highest rate then scores lowest, and is
      tested on that very fold. This offset is removed first.
    - Scores that fall as the truth rises give nearly the base rate, with a warning if the fall is clear. The map never
      reverses them, so negate such a score yourself.
    - Only the ratios of weights matter to the map.

    References
    ----------
    Platt (1999), for the sigmoid.

    Examples
    --------
    >>> frame = pl.DataFrame({"shop": list("aaaabbbb") * 2, "y": [0, 0, 0, 1, 0, 1, 1, 1] * 2})
    >>> frame = frame.with_columns(fold=pl.int_range(16) // 8)
    >>> shops = pe.Baseline(by="shop", prior_rows=0)
    >>> fitted = pe.Calibrated(shops, method="isotonic").fit(frame, target="y", folds="fold")
    >>> fitted.predict(pl.DataFrame({"shop": ["a", "b"]}))["prediction"].to_list()
    [0.25, 0.75]
    """

    model: ModelLike
    _: KW_ONLY
    method: Method = "sigmoid"
    inner: Inner = "cv"
    inner_folds: Folds | None = None
    n_jobs: int = 1

    def _check_arguments(self) -> None:
        """Refuse an unknown method, and a model whose predictions one map cannot serve."""
        require_choice("method", self.method, get_args(Method))
        scales = {output.scale for output in super()._traits().outputs}
        if "label" in scales:
            raise InputError("the model has neither predict_proba nor decision_function to calibrate.")
        if len(scales) > 1:
            raise InputError(
                "some candidates give probabilities and others scores, and one map cannot serve both. "
                "Calibrate each candidate instead."
            )

    def _traits(self) -> Traits:
        """It needs classes, and gives probabilities whatever the model gives."""
        traits = super()._traits()
        outputs = tuple(Output(by_class=True, extras=output.extras) for output in traits.outputs)
        return replace(traits, classes=True, outputs=outputs)

    def _check(self, rows: FitRows) -> None:
        """Refuse a target without classes, or with more than the model has scores for."""
        task = rows.task
        self._require_no_quantiles()
        task.require_classes()
        if task.is_multiclass and not all(output.by_class for output in super()._traits().outputs):
            raise InputError(
                f"Calibrated needs a score for each class, but the model predicts one number; {show(task.target)} "
                f"holds {listing(task.classes)}. Use a classifier, or pe.Conformal for numbers."
            )
        super()._check(rows)

    def _fit(self, rows: FitRows) -> FittedCalibrated:
        """Learn the map, and refit the model on all the rows."""
        rows, (method, parameters, scale, floor) = self._learnt(rows)
        fitted = self._held[0]._fit(rows)
        dtype = fitted._schema().get(PREDICTED_LABEL)
        labels = stored_labels(rows.task, dtype) if dtype and rows.task.is_multiclass else None
        return FittedCalibrated(fitted, method, parameters, scale, labels, floor)

    def _held_out(self, rows: FitRows, split: Split) -> pl.Series | None:
        """Its predictions for a split's test rows, which an outer wrapper asks for, without a refit of its own.

        That refit would be the model's out-of-fold fit on this split, which the final map needs anyway.
        """
        if self.inner_folds is not None:
            return None
        training, _ = rows.sides(split)
        _, calibration = self._learnt(training)
        return calibration.mapped(held_out(self._held[0], rows, split))

    def _learnt(self, rows: FitRows) -> tuple[FitRows, Calibration]:
        """The rows with their inner folds settled, and the map that their out-of-fold scores give."""
        rows, tests, outcomes, values, weights = self._out_of_fold(rows, "calibrating")
        truth = rows.task.indicators(outcomes)
        split_of_row = np.arange(len(tests)).repeat([test.size() for test in tests])
        kept = weights > 0
        if len(values) > 1:
            # A fit gives 0 throughout to a class that it has not seen. The refit will have seen it, so such rows go.
            has_seen = np.array([np.bincount(split_of_row, of_class != 0) > 0 for of_class in values])
            kept &= has_seen[truth.argmax(axis=0), split_of_row]
        values = values[:, kept]
        truth = truth[:, kept]
        if truth.any(axis=1).sum() < 2:
            raise InputError('the rows to calibrate on hold one class only. Stratify the folds, or use inner="cv".')
        if not np.isfinite(values).all():
            raise InputError("some of the scores to calibrate are infinite.")
        may_be_probabilities = all(output.by_class and output.scale == "value" for output in super()._traits().outputs)
        return rows, learn_calibration(
            self.method,
            values,
            truth[-len(values) :],
            weights[kept],
            split_of_row[kept],
            may_be_probabilities,
            rows.notes,
        )
