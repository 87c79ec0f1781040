"""An expression as a model that learns nothing, such as last week's sales or a score that is already in the frame.

`Learner` and `Predictor`, the base classes, have the public `fit` and `predict`, which call the private hooks here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from plframe_eval.errors import InputError, listing
from plframe_eval.inputs.values import is_number
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Output, Traits
from plframe_eval.models.data.table import pick
from plframe_eval.models.learner import Learner
from plframe_eval.models.predictor import PREDICTION, Predictor


@dataclass(frozen=True, eq=False)
class FittedExpression(Predictor):
    """Predicts the value of `expression` in each row."""

    expression: pl.Expr
    _class_names: tuple[str, ...]

    def _columns(self) -> Sequence[str]:
        return _names(self.expression)

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        # Unlike `select`, `with_columns` repeats a constant for every row.
        values = frame.with_columns(prediction=self.expression)[PREDICTION]
        if len(self._class_names) > 2:
            values = pick(values.struct.unnest(), self._class_names).to_struct(PREDICTION)
        return values.cast(self._schema()[PREDICTION]).to_frame()


@dataclass(frozen=True, eq=False)
class Expression(Learner[FittedExpression]):
    """A model whose prediction is `expression`, computed from each row's own columns other than the target."""

    expression: pl.Expr

    def __post_init__(self) -> None:
        if self.expression.meta.has_multiple_outputs():
            raise InputError("an expression as a model must name its columns, as a selector could take the target.")

    def _traits(self) -> Traits:
        return Traits(outputs=(Output(by_class=True),), streams=True, features=False, columns=_names(self.expression))

    def _check(self, rows: FitRows) -> None:
        task = rows.task
        query = rows.table.source.lazy()
        if task.sources and set(task.sources) <= set(_names(self.expression)):
            raise InputError(f"the expression reads {listing(task.sources)}, from which the target is computed.")
        if not self.expression.meta.is_row_separable(schema=query.collect_schema()):
            raise InputError(
                "the expression reads other rows, as a shift or a mean does, but a model sees only the rows that it "
                "predicts. If it reads only what is known when predicting, as a lag does, add it as a column and pass "
                "pl.col of that. For a mean of the target, use pe.Baseline."
            )
        [dtype] = query.select(self.expression).collect_schema().dtypes()
        if task.is_multiclass:
            if not isinstance(dtype, pl.Struct) or set(dtype.to_schema()) != set(task.class_names):
                raise InputError(f"the expression gives {dtype}; it must be a struct of {listing(task.class_names)}.")
        elif not is_number(dtype):
            raise InputError(f"the expression gives {dtype}; it must be a number, or the positive class's score.")

    def _fit(self, rows: FitRows) -> FittedExpression:
        return FittedExpression(self.expression, rows.task.class_names)

    def _with(self, params: Mapping[str, Any]) -> Self:
        if params:
            raise InputError(f"an expression has no parameters; got {listing(params)}.")
        return self


def _names(expression: pl.Expr) -> tuple[str, ...]:
    """The columns that the expression reads, each once."""
    return tuple(dict.fromkeys(expression.meta.root_names()))
