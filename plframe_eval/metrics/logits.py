"""From logits to probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from plframe_eval.errors import InputError, public, show
from plframe_eval.inputs.class_scores import uneven_lists
from plframe_eval.inputs.columns import Column, as_expr, name_of
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.inputs.queries.steadiness import steady_map

# The logits are worked on in chunks of this many numbers, which stay in the processor's cache.
_CHUNK_NUMBERS = 2**16


@public
def softmax(column: Column) -> pl.Expr:
    """Turn each row's logits into probabilities that sum to 1. Pass the result wherever scores by class are taken.

    Logits of any size will do, and -inf gives the probability 0. A row has no softmax if it holds a null or a NaN,
    nothing but -inf, or inf twice. Such a row becomes missing, so metrics refuse it unless `missing="drop"`.

    Parameters
    ----------
    column
        An Array, a List or a struct of numbers, with a logit for each class. For a column per class, pass
        `pl.struct("cat", "dog", "fox")`.

    Returns
    -------
    pl.Expr
        Float64s in the same form and under the same name.

    See Also
    --------
    log_loss : Scores the probabilities.
    Calibrated : Fits a temperature for a model's logits.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [0, 2], "logits": [[1000.0, 1000.0, -float("inf")], [0.0, 0.0, 0.0]]})
    >>> scored.select(pe.softmax("logits")).item(0, 0).to_list()
    [0.5, 0.5, 0.0]
    >>> scored.select(pe.log_loss("y", pe.softmax("logits"))).item()
    0.8958...
    """
    logits = as_expr(column)
    name = name_of(column)

    def build(dtype: pl.DataType) -> pl.Expr:
        result_type = _of_floats(name, dtype)
        return steady_map([logits], partial(_of_batch, name, result_type), result_type, elementwise=True)

    return with_dtypes(build, logits).alias(name)


def _of_floats(name: str, dtype: pl.DataType) -> pl.DataType:
    """The type of the probabilities, unless `dtype` is none that holds a number for each class."""
    if isinstance(dtype, pl.Struct) and dtype.fields and all(_is_number(field.dtype) for field in dtype.fields):
        return pl.Struct({field.name: pl.Float64 for field in dtype.fields})
    if isinstance(dtype, pl.Array) and _is_number(dtype.inner):
        return pl.Array(pl.Float64, dtype.size)
    if isinstance(dtype, pl.List) and _is_number(dtype.inner):
        return pl.List(pl.Float64)
    raise InputError(
        f"{show(name)} must hold a logit for each class, as an Array, a List or a struct of numbers; found {dtype}. "
        f"For the one logit of two classes, pass 1 / (1 + (-pl.col({show(name)})).exp()) as the probability."
    )


def _is_number(dtype: Any) -> bool:
    return bool(dtype.is_numeric() or dtype == pl.Null)


def _of_batch(name: str, dtype: pl.DataType, inputs: Sequence[pl.Series]) -> pl.Series:
    """The probabilities of a batch of logits, in the type `dtype`."""
    logits = inputs[0].cast(dtype)
    if isinstance(dtype, pl.Struct):
        matrix = logits.struct.unnest().to_numpy()
    else:
        matrix = (_as_array(name, logits) if dtype == pl.List else logits).to_numpy()
    if not matrix.size:
        return logits
    if matrix.shape[1] == 1:
        raise InputError(
            f"{show(name)} holds one logit a row, whose softmax is always 1. For the one logit of two classes, "
            "take it out as a number and pass 1 / (1 + (-logit).exp()) as the probability."
        )
    probabilities = _of_matrix(matrix)
    if isinstance(dtype, pl.Struct):
        result = pl.DataFrame(probabilities, schema=dtype.to_schema(), orient="row").to_struct()
    else:
        result = pl.Series(probabilities).cast(dtype)
    is_undefined = np.isnan(probabilities[:, 0])
    return pl.select(pl.when(~pl.Series(is_undefined)).then(result)).to_series() if is_undefined.any() else result


def _as_array(name: str, logits: pl.Series) -> pl.Series:
    """Lists of one length as an Array."""
    lengths = logits.list.len().drop_nulls().unique().sort().to_list() or [0]
    if len(lengths) > 1:
        raise InputError(uneven_lists(name, lengths[0], lengths[-1]))
    return logits.list.to_array(lengths[0])


@np.errstate(all="ignore")
def _of_matrix(logits: npt.NDArray[np.float64]) -> npt.NDArray[np.float64]:
    """The softmax of each row; NaN throughout a row that has none."""
    probabilities = np.empty(logits.shape)
    n_rows = max(_CHUNK_NUMBERS // logits.shape[1], 1)
    for start in range(0, len(logits), n_rows):
        # With a row for each class, NumPy's loops are long however few the classes are.
        by_class = np.array(logits[start : start + n_rows].T, order="C" if n_rows > logits.shape[1] else "K")
        greatest = by_class.max(axis=0)
        if np.isposinf(greatest).any():
            is_infinite = np.isposinf(by_class)
            is_certain = np.isposinf(greatest) & (is_infinite.sum(axis=0) == 1)
            by_class[:, is_certain] = np.where(is_infinite[:, is_certain], 0, -np.inf)
            greatest[is_certain] = 0
        # Less their greatest, the logits cannot overflow.
        by_class -= greatest
        np.exp(by_class, out=by_class)
        by_class /= by_class.sum(axis=0)
        probabilities[start : start + n_rows] = by_class.T
    return probabilities
