"""A classifier whose scores are mapped to probabilities, by a map learnt on rows that it had not seen."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, require_choice, show
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Needs
from plframe_eval.models.data.task import Floats, class_struct
from plframe_eval.models.learner import Output
from plframe_eval.models.predictor import PREDICTED_LABEL, PREDICTION, fields_of, restored, stored_labels
from plframe_eval.splits.plans.plan import Split
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.wrappers.calibration_maps import Method, Parameters, applied, learnt
from plframe_eval.validation.wrappers.out_of_fold import OneModel, held_out, note_light_weights
from plframe_eval.validation.wrappers.wrapper import FittedWrapper, Inner

# What a map takes: the prediction as it is, the exact log-odds behind a probability, or a probability's logarithm.
Scale: TypeAlias = Literal["given", "log_odds", "log"]
# What keeps a logarithm finite. A probability of 0 from a model that counts, such as a forest, is only roughly 0.
_LEAST = {"log_odds": 2.0**-53, "log": 1e-12}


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
        mapping, dtype = (
            partial(_mapped, self.method, self._parameters, self._scale),
            self._fitted._schema()[PREDICTION],
        )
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
        "sigmoid" fits a slope and an intercept. "isotonic" fits any rising curve, and needs thousands of rows. With
        more than two classes, both map each class against the rest, and rescale. "temperature" divides all the
        log-odds by one number, so the most probable class stays the same.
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
        require_choice("Calibrated", "method", self.method, get_args(Method))
        scales = {output.scale for output in super()._outputs()}
        if "label" in scales:
            raise InputError("Calibrated: the model has neither predict_proba nor decision_function to calibrate.")
        if len(scales) > 1:
            raise InputError(
                "Calibrated: some candidates give probabilities and others scores, and one map cannot serve both. "
                "Calibrate each candidate instead."
            )

    @property
    def _scale(self) -> Scale:
        outputs = super()._outputs()
        if all(output.has_log_odds for output in outputs):
            return "log_odds"
        are_probabilities = all(output.by_class and output.scale == "value" for output in outputs)
        return "log" if are_probabilities and self.method == "temperature" else "given"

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

    def _learnt(self, rows: FitRows) -> tuple[FitRows, Parameters]:
        """The rows with their inner folds settled, and the map that their out-of-fold scores give."""
        rows, _, tested, made = self._out_of_fold(rows, "calibrating")
        task, weights = rows.task, rows.task.weights(tested)
        weights = np.ones(tested.height) if weights is None else weights
        scores, truth = _scores(self._scale, made)[:, weights > 0], task.indicators(tested)[:, weights > 0]
        if np.count_nonzero(truth.any(axis=1)) < 2:
            raise InputError('the rows to calibrate on hold one class only. Stratify the folds, or use inner="cv".')
        if not np.isfinite(scores).all():
            raise InputError("some of the scores to calibrate are infinite.")
        if self.method == "sigmoid":
            note_light_weights(rows, tested, "the sigmoid flattens the probabilities")
        return rows, learnt(self.method, scores, truth[-len(scores) :], weights[weights > 0])

    def _fit(self, rows: FitRows) -> FittedCalibrated:
        rows, parameters = self._learnt(rows)
        fitted = self._held[0]._fit(rows)
        dtype = fitted._schema().get(PREDICTED_LABEL) if rows.task.is_multiclass else None
        labels = None if dtype is None else stored_labels(rows.task, dtype)
        return FittedCalibrated(fitted, self.method, parameters, self._scale, labels)

    def _held_out(self, rows: FitRows, split: Split) -> pl.Series:
        """The refit on a split's training rows is the model's own out-of-fold fit there, which the final map needs."""
        if self.inner_folds is not None:
            return super()._held_out(rows, split)
        _, parameters = self._learnt(rows.part(split, "fit"))
        return _mapped(self.method, parameters, self._scale, held_out(self._held[0], rows, split))


def _mapped(method: Method, parameters: Parameters, scale: Scale, prediction: pl.Series) -> pl.Series:
    shares = applied(method, parameters, _scores(scale, prediction))
    if isinstance(prediction.dtype, pl.Struct):
        return class_struct(tuple(prediction.struct.fields), shares)
    return pl.Series(PREDICTION, shares[0], nan_to_null=True)


def _scores(scale: Scale, prediction: pl.Series) -> Floats:
    """The predictions on the map's scale, with a row for each class, or one for the positive class of two."""
    values = fields_of(prediction).to_numpy().T
    if scale == "given":
        return values
    if (np.abs(values - 0.5) > 0.5 + 1e-6).any():
        raise InputError('a temperature needs probabilities, and some lie outside 0 to 1. Use method="sigmoid".')
    shares = values if len(values) > 1 else np.concatenate([1 - values, values])
    logs = np.log(np.maximum(shares, _LEAST[scale]))
    return np.asarray(logs - logs.mean(axis=0) if len(values) > 1 else logs[1:] - logs[:1])
