"""Turns whatever is passed as a model into a `Learner`, and adapts a user's own `Model` to be one.

A `Learner` is a model as the library fits it, through private hooks that get `FitRows`: the rows to learn from, with
the folds that remain for them. A `Predictor` is what it fits. A user's model only has `fit` and `predict` on frames.
"""

import copy
import dataclasses
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, listing
from plframe_eval.inputs.columns import unused_name
from plframe_eval.inputs.values import is_number
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Output, Traits
from plframe_eval.models.data.table import pick
from plframe_eval.models.data.task import Floats
from plframe_eval.models.estimator import Estimator
from plframe_eval.models.expression import Expression
from plframe_eval.models.learner import Learner, require_params
from plframe_eval.models.predictor import LOWER, PREDICTION, UPPER, Predictor, fields_of
from plframe_eval.runtime.introspection import parameters_of
from plframe_eval.splits.plans.plan import Plan, Shortage

# One of ours, a `Model`, an expression, or a scikit-learn-style estimator, which has no common type.
ModelLike: TypeAlias = Any

# Sums over a batch may round otherwise in another order, by this share of a prediction and of the predictions' range.
_ROUNDING, _ROUNDING_OF_RANGE = 1e-12, 1e-5


def as_learner(model: ModelLike) -> Learner[Predictor]:
    """The model as a `Learner`. It is a user's own if its `fit` takes `features` and `target`."""
    if isinstance(model, Learner):
        return model
    if isinstance(model, pl.Expr):
        return Expression(model)
    has_fit = hasattr(model, "fit") and not isinstance(model, type)
    if has_fit and {"features", "target"} <= parameters_of(model.fit).keys():
        return OwnModel(model)
    return Estimator(model)


def identity(learner: Learner[Predictor]) -> Hashable:
    """A key that is the same for all the learners made of one object, for as long as one of them is held."""
    if isinstance(learner, Estimator):
        return id(learner.estimator), learner.as_pandas
    return id(learner.model if isinstance(learner, OwnModel) else learner)


def as_given(fitted: Predictor) -> Any:
    """The fitted model as a user should see it: for their own model, what its `fit` returned."""
    return fitted.fitted if isinstance(fitted, FittedOwnModel) else fitted


@dataclass(frozen=True)
class FittedOwnModel(Predictor):
    """What a user's own `fit` returned, with checks on what it predicts. It is never shown the target."""

    fitted: Any
    _target: str
    _class_names: tuple[str, ...]
    # What the target is computed from, unless it is also a feature.
    _hidden: tuple[str, ...] = ()
    # Whether it also makes `lower` and `upper`, which are null if the user's model adds none.
    _makes_range: bool = False

    def _columns(self) -> None:
        return None

    def _schema(self) -> dict[str, pl.DataType]:
        return super()._schema() | dict.fromkeys((LOWER, UPPER) if self._makes_range else (), pl.Float64())

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        frame = pick(frame, [name for name in frame.columns if name not in (self._target, *self._hidden, PREDICTION)])
        made, is_numbered = self._call_predict(frame)
        if not is_numbered and frame.height > 1:
            self._require_order(frame, made)
        return made

    def _call_predict(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, bool]:
        """The columns that it makes, and whether they came with their rows' numbers, which put them back in order."""
        row = unused_name("_row", frame.columns)
        result = self.fitted.predict(frame.with_columns(pl.int_range(frame.height, eager=True).alias(row)))
        if isinstance(result, pl.LazyFrame):
            result = result.collect()
        if not isinstance(result, pl.DataFrame) or PREDICTION not in result:
            raise self._error('must return the frame with a "prediction" column.')
        is_numbered = row in result
        if result.height != frame.height or (is_numbered and result[row].n_unique() != frame.height):
            raise self._error(f"got {counted(frame.height, 'row')} and did not return each of them once.")
        made = self._typed(result[PREDICTION]).to_frame(PREDICTION)
        if self._makes_range:
            made = made.hstack(self._range(frame, result))
        return made[result[row].arg_sort()] if is_numbered else made, is_numbered

    def _range(self, frame: pl.DataFrame, result: pl.DataFrame) -> list[pl.Series]:
        """`lower` and `upper` if the model has added both to the frame, and else nulls."""
        if not all(side in result and side not in frame for side in (LOWER, UPPER)):
            return [pl.Series(side, dtype=pl.Float64).clear(result.height) for side in (LOWER, UPPER)]
        if not all(is_number(result[side].dtype) for side in (LOWER, UPPER)):
            raise self._error('must give numbers in "lower" and "upper".')
        return [result[side].cast(pl.Float64) for side in (LOWER, UPPER)]

    def _typed(self, prediction: pl.Series) -> pl.Series:
        """The prediction as a Float64, or as a struct of them in which a class that the model left out has 0."""
        if len(self._class_names) <= 2:
            if is_number(prediction.dtype) or prediction.dtype == pl.Null:
                return prediction.cast(pl.Float64)
            raise self._error(f"gave {prediction.dtype}; the prediction must be a number.")
        fields = prediction.struct.unnest() if prediction.dtype == pl.Struct else pl.DataFrame()
        if not fields.width or not set(fields.columns) <= set(self._class_names):
            wanted = listing(self._class_names)
            raise self._error(f"gave {prediction.dtype}; the prediction must be a struct of {wanted}.")
        zeros = pl.zeros(len(prediction), eager=True)
        by_class = {name: fields.get_column(name, default=zeros).cast(pl.Float64) for name in self._class_names}
        return pl.DataFrame(by_class).to_struct()

    def _require_order(self, frame: pl.DataFrame, made: pl.DataFrame) -> None:
        """Refuse predictions without row numbers unless they move with their rows, since they go by position."""
        # This order moves every row.
        cycle = np.random.default_rng(0).permutation(frame.height)
        order = np.roll(cycle, 1)[np.argsort(cycle)]
        expected = _as_matrix(made[order])
        moved = _as_matrix(self._call_predict(frame[order] if frame.width else frame)[0])
        finite = expected[np.isfinite(expected)]
        tolerance = _ROUNDING_OF_RANGE * np.ptp(finite) if finite.size else 0
        are_close = partial(np.allclose, rtol=_ROUNDING, atol=tolerance, equal_nan=True)
        if are_close(expected, moved):
            return
        remedy = 'Return the whole frame that it is given, with "prediction" added: one column numbers the rows.'
        if are_close(np.sort(expected, axis=0), np.sort(moved, axis=0)):
            raise self._error(f"does not keep the order of the rows, as after a join or a sort. {remedy}")
        raise self._error(
            "gives other values for the same rows in another order, so there is no telling whether it keeps their "
            f"order. {remedy}"
        )

    def _error(self, fault: str) -> InputError:
        return InputError(f"{type(self.fitted).__name__}.predict {fault}")


@dataclass(frozen=True)
class OwnModel(Learner[FittedOwnModel]):
    """A user's implementation of `Model`."""

    model: Any

    def _traits(self) -> Traits:
        return Traits(outputs=(Output(by_class=True),), features=False, columns=None)

    def _check(self, rows: FitRows) -> None:
        if rows.task.weight is not None and not self._takes("sample_weight"):
            raise InputError(f"{type(self.model).__name__}.fit takes no sample_weight. Add one, or use no weights.")

    def _with(self, params: Mapping[str, Any]) -> Self:
        require_params(self.model, params, [name for name in dir(self.model) if name[0] != "_" and name != "fit"])
        if dataclasses.is_dataclass(type(self.model)):
            return type(self)(dataclasses.replace(self.model, **params))
        changed = copy.copy(self.model)
        for name, value in params.items():
            setattr(changed, name, value)
        return type(self)(changed)

    def _fit(self, rows: FitRows) -> FittedOwnModel:
        task = rows.task
        folds = _remaining_folds(rows) if self._takes("folds") else None
        options = {"sample_weight": task.weight, "pos_label": task.pos_label, "folds": folds}
        options = {name: value for name, value in options.items() if value is not None and self._takes(name)}
        # The folds number every training row, so with them the rows of weight 0 must stay.
        frame = rows.to_fit(rows.table.frame.columns) if folds is None else rows.table.frame[rows.positions()]
        fitted = self.model.fit(frame, features=list(task.features), target=task.target, **options)
        if not hasattr(fitted, "predict"):
            raise InputError(f"{type(self.model).__name__}.fit must return an object with predict(frame).")
        if fitted is self.model:
            # A model that keeps its state in itself would be overwritten by the next fit.
            fitted = copy.deepcopy(fitted)
        hidden = tuple(name for name in task.sources if name not in task.features)
        return FittedOwnModel(fitted, task.target, task.class_names, hidden, rows.wants_range)

    def _takes(self, name: str) -> bool:
        """Whether the model's `fit` accepts this keyword."""
        parameters = parameters_of(self.model.fit)
        return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _as_matrix(made: pl.DataFrame) -> Floats:
    """What a model made, with a column for each number in a row."""
    return np.hstack([fields_of(column).to_numpy() for column in made])


def _remaining_folds(rows: FitRows) -> Plan | None:
    """The folds that remain, renumbered for a frame of just these rows. None if too few remain."""
    # A user's model cannot refit a pipeline's steps, so its test rows' targets would be in its training features.
    if rows.preparation is not None and rows.preparation.from_target != frozenset():
        return None
    settled = rows.refolded(None, "the model")
    if isinstance(settled, Shortage) or isinstance(splits := settled.splits(), Shortage):
        return None
    plan = Plan(splits).for_rows(rows.positions())
    return None if isinstance(plan, Shortage) else plan
