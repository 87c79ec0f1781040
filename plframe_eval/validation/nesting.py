"""A fitted model's predictions for a split's test rows, and the work that later splits can reuse."""

from collections.abc import Callable, Hashable
from typing import TypeVar

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.predictor import PREDICTION, Predictor, fields_of
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.plan import Split

T = TypeVar("T")


def recur(rows: FitRows) -> bool:
    """Whether other outer splits have the same inner splits as these rows: in time order, every later one does."""
    return rows.split is not None and rows.refolded_by is None and isinstance(rows.split.layout, Forward)


def once(what: str, owner: object, rows: FitRows, split: Split, compute: Callable[[Split], T]) -> T:
    """`compute(split)`, remembered under `what` and the owner for any later split of the same rows."""
    # Holding the owner keeps its id from being reused. Threads may compute the same result twice, but never wait.
    _, known = rows.table.cached((what, id(owner)), lambda: (owner, dict[Hashable, T]()))
    if (key := (split.cells, split.roles.tobytes())) not in known:
        known[key] = compute(split)
    return known[key]


def predicted(fitted: Predictor, rows: FitRows) -> pl.DataFrame:
    """As `predictions_of`, for test rows: a missing prediction is an error."""
    made = predictions_of(fitted, rows)
    if count := count_missing(made):
        raise InputError(f"the prediction is null or NaN for {counted(count, 'test row')}.")
    return made


def predictions_of(fitted: Predictor, rows: FitRows) -> pl.DataFrame:
    """The model's columns for each of `rows.positions()`."""
    columns = fitted._columns()
    batches = rows.batches(rows.table.frame.columns if columns is None else columns)
    return pl.concat([*map(fitted._predict_any, batches)] or [pl.DataFrame(schema=fitted._schema())])


def count_missing(made: pl.DataFrame) -> int:
    """The number of rows whose prediction is null or NaN."""
    # NumPy has NaN for null too. On a small split, a query would take as long as the prediction.
    missing = [np.isnan(field.cast(pl.Float64).to_numpy()) for field in fields_of(made[PREDICTION])]
    return int(np.count_nonzero(np.logical_or.reduce(missing)))


def title(rows: FitRows) -> str | None:
    """The progress bar's title, unless these rows are already inside a loop that has one."""
    return "fitting" if rows.split is None else None
