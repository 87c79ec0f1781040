"""A function of NumPy arrays, such as one of scikit-learn's, as a function of two expressions."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.errors import InputError, in_this_call, show
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.inputs.values import is_number
from plframe_eval.runtime.introspection import parameters_of


@dataclass(frozen=True)
class OnArrays:
    """The function of a metric with `arrays=True`. Stored metrics name this class, so it must not move or change."""

    function: Callable[..., Any]

    @property
    def __signature__(self) -> inspect.Signature:
        """The function's own, with a `pos_label` if it has none: left out, it would pick a positive class itself."""
        parameters = dict(parameters_of(self.function))
        pos_label = inspect.Parameter("pos_label", inspect.Parameter.KEYWORD_ONLY, default=None)
        return inspect.Signature(sorted((parameters | {"pos_label": pos_label}).values(), key=lambda p: p.kind))

    def __call__(self, y_true: pl.Expr, y_pred: pl.Expr, /, **options: Any) -> pl.Expr:
        return with_dtypes(partial(self._aggregate, y_true, y_pred, options), y_true, y_pred)

    def _aggregate(
        self, y_true: pl.Expr, y_pred: pl.Expr, options: Mapping[str, Any], of_true: pl.DataType, of_pred: pl.DataType
    ) -> pl.Expr:
        """The expression that calls the function once for each group, for columns of these types."""
        has_pos_label = options.get("pos_label") is not None
        is_told = has_pos_label and "pos_label" in parameters_of(self.function)
        if not is_told and (has_pos_label or (of_pred.is_float() and not is_number(of_true))):
            raise InputError(
                "the function is not told which class is positive. Pass pos_label= with the frame, and "
                'takes="score" or takes="label" to pe.metric, so that the function gets Booleans.'
            )
        columns = [value.alias(name) for name, value in options.items() if isinstance(value, pl.Expr)]
        constants = {name: value for name, value in options.items() if not isinstance(value, pl.Expr)}

        def values(groups: pl.Series) -> pl.Series:
            return pl.Series([self._value(rows.struct.unnest(), constants) for rows in groups], dtype=pl.Float64)

        rows = pl.struct(y_true.alias("the truth"), y_pred.alias("the prediction"), *columns)
        return rows.implode().map_batches(in_this_call(values), pl.Float64, is_elementwise=True)

    def _value(self, rows: pl.DataFrame, constants: Mapping[str, Any]) -> float | None:
        """The function's value for a group: the truth, the prediction, and the options that are columns."""
        if rows.is_empty():
            return None
        truth, prediction, *others = rows.get_columns()
        if isinstance(prediction.dtype, pl.Struct) and not truth.dtype.is_nested():
            truth = _as_positions(truth, prediction.struct.fields)
        columns = {column.name: _as_array(column) for column in others}
        try:
            value = self.function(_as_array(truth), _as_array(prediction), **constants, **columns)
        except Exception as error:
            raise InputError(
                f"the function raised {type(error).__name__}: {error} "
                'If it needs labels and was given scores, pass takes="label" to pe.metric, and a threshold.'
            ) from error
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
            raise InputError(f"the function must give one number for a group; it gave {show(value)}.")
        return float(np.asarray(value).item())


def _as_array(column: pl.Series) -> NDArray[Any]:
    """A copy that the function may change. Scores by class have a column for each class."""
    if isinstance(column.dtype, pl.List):
        column = column.list.to_array(len(column[0]))
    return np.array(column.cast(pl.Float64) if column.dtype.is_decimal() else column)


def _as_positions(truth: pl.Series, fields: list[str]) -> pl.Series:
    """Classes as the positions of their scores, since an array has no names. Any other truth stays as it is."""
    positions = truth.cast(pl.String, strict=False).cast(pl.Enum(fields), strict=False).to_physical()
    return truth if positions.has_nulls() else positions.cast(pl.Int64)
