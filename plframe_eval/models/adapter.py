"""Turning whatever is passed as a model into a `Learner`, and the `Learner` for a user's own `Model`."""

import copy
import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, listing
from plframe_eval.inputs.columns import unused_name
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Needs
from plframe_eval.models.data.table import pick
from plframe_eval.models.data.task import is_number
from plframe_eval.models.estimator import Estimator
from plframe_eval.models.expression import Expression
from plframe_eval.models.foreign.lightgbm_guard import guarding_lightgbm
from plframe_eval.models.learner import Learner, require_params
from plframe_eval.models.predictor import PREDICTION, Predictor, fields_of, prediction_schema
from plframe_eval.runtime.introspection import parameters_of
from plframe_eval.splits.plans.plan import Plan
from plframe_eval.splits.plans.shortage import Shortage

# One of ours, a `Model`, an expression, or a scikit-learn-style estimator, which has no common type.
ModelLike: TypeAlias = Any


def as_learner(model: ModelLike) -> Learner[Predictor]:
    if isinstance(model, Learner):
        return model
    if isinstance(model, pl.Expr):
        return Expression(model)
    is_own = (
        not isinstance(model, type)
        and hasattr(model, "fit")
        and {"features", "target"} <= parameters_of(model.fit).keys()
    )
    return OwnModel(model) if is_own else Estimator(model)


def identity(learner: Learner[Predictor]) -> Hashable:
    """A key that is the same for all the learners made of one object, for as long as one of them is held."""
    if isinstance(learner, Estimator):
        return id(learner.estimator), learner.as_pandas
    return id(learner.model if isinstance(learner, OwnModel) else learner)


def as_given(fitted: Predictor) -> Any:
    """What the model's own `fit` returned."""
    return fitted.fitted if isinstance(fitted, FittedOwnModel) else fitted


@dataclass(frozen=True)
class FittedOwnModel(Predictor):
    """What a user's own `fit` returned, with checks on what it predicts."""

    fitted: Any
    _target: str
    _class_names: tuple[str, ...]
    # What the target is computed from, unless it is also a feature.
    _hidden: tuple[str, ...] = ()

    def _columns(self) -> Sequence[str] | None:
        return None

    def _schema(self) -> dict[str, pl.DataType]:
        return prediction_schema(self._class_names)

    @guarding_lightgbm()
    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        given = pick(frame, [name for name in frame.columns if name not in (self._target, *self._hidden, PREDICTION)])
        prediction, is_numbered = self._asked(given)
        if not is_numbered and frame.height > 1:
            self._require_order(given, prediction)
        return prediction.to_frame(PREDICTION)

    def _require_order(self, frame: pl.DataFrame, prediction: pl.Series) -> None:
        """Predictions without row numbers go by position, which is right only if they move when the rows are moved."""
        cycle = np.random.default_rng(0).permutation(frame.height)
        order = np.roll(cycle, 1)[np.argsort(cycle)]
        expected = fields_of(prediction.gather(order)).to_numpy()
        found = fields_of(self._asked(frame[order] if frame.width else frame)[0]).to_numpy()
        # Sums over a batch may round otherwise in another order.
        finite = expected[np.isfinite(expected)]
        are_close = partial(np.allclose, rtol=1e-12, atol=1e-5 * np.ptp(finite) if finite.size else 0, equal_nan=True)
        if are_close(expected, found):
            return
        kind = type(self.fitted).__name__
        remedy = 'Return the whole frame that it is given, with "prediction" added: one column numbers the rows.'
        if are_close(np.sort(expected, axis=0), np.sort(found, axis=0)):
            raise InputError(f"{kind}.predict does not keep the order of the rows, as after a join or a sort. {remedy}")
        raise InputError(
            f"{kind}.predict gives other values for the same rows in another order, so there is no telling whether it "
            f"keeps their order. {remedy}"
        )

    def _asked(self, frame: pl.DataFrame) -> tuple[pl.Series, bool]:
        """The model's predictions, and whether they came with their rows' numbers, which a join does not lose."""
        row, kind = unused_name("_row", frame.columns), type(self.fitted).__name__
        result = self.fitted.predict(frame.with_columns(pl.int_range(frame.height, eager=True).alias(row)))
        result = result.collect() if isinstance(result, pl.LazyFrame) else result
        if not isinstance(result, pl.DataFrame) or PREDICTION not in result.columns:
            raise InputError(f'{kind}.predict must return the frame with a "prediction" column.')
        if result.height != frame.height or (row in result.columns and result[row].n_unique() != frame.height):
            raise InputError(f"{kind}.predict got {counted(frame.height, 'row')} and did not return each of them once.")
        if row not in result.columns:
            return self._typed(result[PREDICTION]), False
        return self._typed(result[PREDICTION].gather(result[row].arg_sort())), True

    def _typed(self, prediction: pl.Series) -> pl.Series:
        kind = type(self.fitted).__name__
        if len(self._class_names) <= 2 and (is_number(prediction.dtype) or prediction.dtype == pl.Null):
            return prediction.cast(pl.Float64)
        fields = prediction.struct.fields if isinstance(prediction.dtype, pl.Struct) else []
        if len(self._class_names) <= 2 or not fields or not set(fields) <= set(self._class_names):
            wanted = f"a struct of {listing(self._class_names)}" if len(self._class_names) > 2 else "a number"
            raise InputError(f"{kind}.predict gave {prediction.dtype}; the prediction must be {wanted}.")
        known = prediction.struct.unnest()
        absent = pl.zeros(len(prediction), eager=True)
        columns = {name: known.get_column(name, default=absent).cast(pl.Float64) for name in self._class_names}
        return pl.DataFrame(columns).to_struct()


@dataclass(frozen=True)
class OwnModel(Learner[FittedOwnModel]):
    """A user's implementation of `Model`."""

    model: Any

    def _needs(self) -> Needs:
        return Needs(columns=None, features=False)

    def _check(self, rows: FitRows) -> None:
        if rows.task.weight is not None and not self._takes("sample_weight"):
            raise InputError(f"{type(self.model).__name__}.fit takes no sample_weight. Add one, or use no weights.")

    def _with(self, params: Mapping[str, Any]) -> Self:
        require_params(self.model, params, [name for name in dir(self.model) if name[0] != "_" and name != "fit"])
        if dataclasses.is_dataclass(self.model) and not isinstance(self.model, type):
            return type(self)(dataclasses.replace(self.model, **params))
        changed = copy.copy(self.model)
        for name, value in params.items():
            setattr(changed, name, value)
        return type(self)(changed)

    @guarding_lightgbm()
    def _fit(self, rows: FitRows) -> FittedOwnModel:
        task = rows.task
        options = {"sample_weight": task.weight, "pos_label": task.pos_label}
        options = {name: value for name, value in options.items() if value is not None and self._takes(name)}
        # The inner folds number every training row, so with them the rows of weight 0 must stay.
        folds = _inner_plan(rows) if self._takes("folds") else None
        if folds is None:
            frame = rows.to_fit(rows.table.frame.columns)
        else:
            frame, options["folds"] = rows.table.frame[rows.positions()], folds
        fitted = self.model.fit(frame, features=list(task.features), target=task.target, **options)
        if not hasattr(fitted, "predict"):
            raise InputError(f"{type(self.model).__name__}.fit must return an object with predict(frame).")
        # A model that keeps its state in itself would be overwritten by the next fit.
        fitted = copy.deepcopy(fitted) if fitted is self.model else fitted
        hidden = tuple(name for name in task.sources if name not in task.features)
        return FittedOwnModel(fitted, task.target, task.class_names, hidden)

    def _takes(self, name: str) -> bool:
        parameters = parameters_of(self.model.fit)
        return name in parameters or any(one.kind is one.VAR_KEYWORD for one in parameters.values())


def _inner_plan(rows: FitRows) -> Plan | None:
    """The folds that remain, numbered for a frame of these rows. None if too few do."""
    settled = rows.refolded(None, "the model")
    if isinstance(settled, Shortage) or isinstance(splits := settled.splits(), Shortage):
        return None
    plan = Plan(splits).for_rows(rows.positions())
    return None if isinstance(plan, Shortage) else plan
