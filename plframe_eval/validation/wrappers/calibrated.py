"""A classifier whose scores are mapped to probabilities, by a map learnt on rows that it had not seen."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, concerning, listing, require_choice, show
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Needs
from plframe_eval.models.data.task import Floats, class_struct
from plframe_eval.models.learner import Output
from plframe_eval.models.predictor import PREDICTED_LABEL, PREDICTION, fields_of, restored, stored_labels
from plframe_eval.splits.codes import Ints, Mask
from plframe_eval.splits.plans.plan import Split
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.wrappers.calibration_maps import (
    Method,
    Parameters,
    aligned,
    applied,
    falls_clearly,
    learnt,
)
from plframe_eval.validation.wrappers.out_of_fold import OneModel, held_out
from plframe_eval.validation.wrappers.wrapper import FittedWrapper, Inner

# What a map takes: the prediction as it is, each probability's own log-odds, or the probabilities' logarithms less
# their mean. "log_odds" is "log" under the name that older pickles have for it.
Scale: TypeAlias = Literal["given", "logit", "log", "log_odds"]
# What keeps a logarithm finite, unless the fit has found a larger floor.
_LEAST = {"logit": 2.0**-53, "log": 1e-12, "log_odds": 2.0**-53}
# How far rounding may take a probability beyond 0 or 1.
_ROUNDING = 1e-6


class Calibration(NamedTuple):
    """A learnt map, with how it reads predictions. A probability counts as no nearer to 0 or 1 than `floor`."""

    method: Method
    parameters: Parameters
    scale: Scale
    floor: float

    def mapped(self, prediction: pl.Series) -> pl.Series:
        scores = _scores(fields_of(prediction).to_numpy().T, self.scale, self.floor)
        shares = applied(self.method, self.parameters, scores)
        if isinstance(prediction.dtype, pl.Struct):
            return class_struct(tuple(prediction.struct.fields), shares)
        return pl.Series(PREDICTION, shares[0], nan_to_null=True)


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
    _floor: float = field(default=0.0, repr=False)

    @property
    def parameters(self) -> dict[str, float]:
        """The map's `slope` and `intercept`, its `n_steps`, or its `temperature`. With a map per class, `slope_a`."""
        if self.method == "temperature":
            return {"temperature": self._parameters[0][0]}
        dtype = self._fitted._schema()[PREDICTION]
        suffixes = [f"_{one.name}" for one in dtype.fields] if isinstance(dtype, pl.Struct) else [""]
        found: dict[str, float] = {}
        for suffix, numbers in zip(suffixes, self._parameters, strict=True):
            if self.method == "sigmoid":
                found |= {f"slope{suffix}": numbers[0], f"intercept{suffix}": numbers[1]}
            else:
                found[f"n_steps{suffix}"] = len(set(numbers[len(numbers) // 2 :]))
        return found

    def _added(self, prediction: pl.Expr) -> dict[str, pl.Expr]:
        mapping = Calibration(self.method, self._parameters, self._scale, self._floor).mapped
        dtype = self._fitted._schema()[PREDICTION]
        calibrated = prediction.map_batches(mapping, dtype, is_elementwise=True)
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
    """A classifier with a map from its scores to probabilities, learnt from its out-of-fold scores.

    The model is then refitted on all the rows, as in scikit-learn's `CalibratedClassifierCV(ensemble=False)`.

    Parameters
    ----------
    model
        Any model that gives a score or a probability.
    method
        "sigmoid" fits a rising slope and an intercept, to a score or to a probability's log-odds. "isotonic" fits any
        rising curve, and needs thousands of rows. With more than two classes, both map each class against the rest,
        and rescale. "temperature" divides all the log-odds by one number, so the most probable class stays the same.
    inner, inner_folds, n_jobs
        As for `Tuned`.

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
    inner_folds: "Folds | None" = None
    n_jobs: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        with concerning("Calibrated"):
            require_choice("method", self.method, get_args(Method))
        scales = {output.scale for output in super()._outputs()}
        if "label" in scales:
            raise InputError("Calibrated: the model has neither predict_proba nor decision_function to calibrate.")
        if len(scales) > 1:
            raise InputError(
                "Calibrated: some candidates give probabilities and others scores, and one map cannot serve both. "
                "Calibrate each candidate instead."
            )

    def _calibration(self, values: Floats, truth: Floats, weights: Floats, fits: Ints, notes: list[str]) -> Calibration:
        """The map for these out-of-fold predictions. `fits` numbers the inner fit that made each."""
        from scipy.special import expit

        # An expression or a user's own model does not say whether it gives probabilities, but its values do.
        may_be_probabilities = all(output.by_class and output.scale == "value" for output in super()._outputs())
        scale: Scale = "logit" if may_be_probabilities and _are_probabilities(values) else "given"
        if may_be_probabilities and self.method == "temperature":
            scale = "log"
        floor = _floor(values)
        unaligned = _scores(values, scale, floor)
        scores = np.array(
            [aligned(one, is_class, weights, fits) for one, is_class in zip(unaligned, truth, strict=True)]
        )
        if len(scores) == 1 and falls_clearly(scores[0], truth[0]):
            notes.append(
                "the scores to calibrate are lower for the positive class, and a map never reverses them, so every row "
                "gets about the same probability. Negate the score, or check pos_label=."
            )
        if self.method == "isotonic" and scale == "logit":
            # It needed the log-odds only for the fits' offsets, and joins its steps on the scale of probabilities.
            scale, scores = "given", np.where(scores == unaligned, values, expit(scores))
        return Calibration(self.method, learnt(self.method, scores, truth, weights), scale, floor)

    def _needs(self) -> Needs:
        return replace(super()._needs(), classes=True)

    def _outputs(self) -> list[Output]:
        return [Output(by_class=True, extras=output.extras) for output in super()._outputs()]

    def _check(self, rows: FitRows) -> None:
        task = rows.task
        task.require_classes()
        if task.is_multiclass and not all(output.by_class for output in super()._outputs()):
            raise InputError(
                f"Calibrated needs a score for each class, but the model predicts one number; {show(task.target)} "
                f"holds {listing(task.classes)}. Use a classifier, or pe.Conformal for numbers."
            )
        super()._check(rows)

    def _learnt(self, rows: FitRows) -> tuple[FitRows, Calibration]:
        """The rows with their inner folds settled, and the map that their out-of-fold scores give."""
        rows, tests, tested, made = self._out_of_fold(rows, "calibrating")
        values, truth = fields_of(made).to_numpy().T, rows.task.indicators(tested)
        fits = np.arange(len(tests)).repeat([test.size() for test in tests])
        weights = rows.task.weights(tested)
        weights = np.ones(tested.height) if weights is None else weights
        kept = (weights > 0) & ~_of_unseen_class(values, truth, fits)
        values, truth, weights, fits = values[:, kept], truth[:, kept], weights[kept], fits[kept]
        if np.count_nonzero(truth.any(axis=1)) < 2:
            raise InputError('the rows to calibrate on hold one class only. Stratify the folds, or use inner="cv".')
        if not np.isfinite(values).all():
            raise InputError("some of the scores to calibrate are infinite.")
        return rows, self._calibration(values, truth[-len(values) :], weights, fits, rows.call.notes)

    def _fit(self, rows: FitRows) -> FittedCalibrated:
        rows, calibration = self._learnt(rows)
        fitted = self._held[0]._fit(rows)
        dtype = fitted._schema().get(PREDICTED_LABEL) if rows.task.is_multiclass else None
        labels = None if dtype is None else stored_labels(rows.task, dtype)
        return FittedCalibrated(
            fitted, self.method, calibration.parameters, calibration.scale, labels, calibration.floor
        )

    def _held_out(self, rows: FitRows, split: Split) -> pl.Series:
        """The refit on a split's training rows is the model's own out-of-fold fit there, which the final map needs."""
        if self.inner_folds is not None:
            return super()._held_out(rows, split)
        _, calibration = self._learnt(rows.part(split, "fit"))
        return calibration.mapped(held_out(self._held[0], rows, split))


def _of_unseen_class(values: Floats, truth: Floats, fits: Ints) -> Mask:
    """The rows of a class that their fit gave 0 throughout, not having seen it. The refit will have seen it."""
    if len(values) == 1:
        return np.zeros(len(fits), np.bool_)
    is_seen = np.array([np.bincount(fits, of_class != 0) > 0 for of_class in values])
    return np.asarray(~is_seen[truth.argmax(axis=0), fits])


def _floor(probabilities: Floats) -> float:
    """What stands for a probability of exactly 0, if there is one: half of the least other.

    From a model that counts, such as a forest, 0 means "less than one vote". Far out at the limit of floating point,
    such rows would decide the whole map.
    """
    distances = np.minimum(probabilities, 1 - probabilities)
    others = distances[distances > 0]
    return float(others.min() / 2) if 0 < others.size < distances.size else 0.0


def _are_probabilities(values: Floats) -> bool:
    return not (np.abs(values - 0.5) > 0.5 + _ROUNDING).any()


def _scores(values: Floats, scale: Scale, floor: float) -> Floats:
    """Predictions on the map's scale. Both have a row for each class, or one for the positive class of two."""
    if scale == "given":
        return values
    floor = max(floor, _LEAST[scale])
    if scale != "logit" and not _are_probabilities(values):
        raise InputError('a temperature needs probabilities, and some lie outside 0 to 1. Use method="sigmoid".')
    logs = np.log(np.maximum(values, floor))
    if scale == "logit" or len(values) == 1:
        return np.asarray(logs - np.log(np.maximum(1 - values, floor)))
    return np.asarray(logs - logs.mean(axis=0))
