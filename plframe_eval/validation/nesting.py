"""The inner splits on which one model tries others, and their predictions for the rows they did not see."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import polars as pl

from plframe_eval.errors import InputError, counted
from plframe_eval.models.data.fit_rows import Rows
from plframe_eval.models.data.task import is_missing
from plframe_eval.models.learner import Learner
from plframe_eval.models.predictor import PREDICTION, Predictor
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.plan import Split

T = TypeVar("T")


def inner_splits(rows: Rows, learners: Sequence[Learner[Predictor]], *, only_dev: bool = False) -> list[Split]:
    """The splits of `rows.plan` on which all of `learners` can be fitted, with whatever nesting they need.

    In time order the first splits never have periods to spare, whatever `min_train` is, so they are passed over.
    """
    splits, usable = rows.splits(only_dev=only_dev), []
    nesting = [learner for learner in learners if learner._nests]
    for split in splits if nesting else ():
        try:
            for learner in nesting:
                learner._check_splits(rows.part(split, "fit"))
            usable.append(split)
        except InputError:
            if not isinstance(split.layout, Forward) or (split is splits[-1] and not usable):
                raise
    return usable or splits


def held_out(learner: Learner[Predictor], rows: Rows, split: Split) -> pl.Series:
    """Fit on the split's training rows, and predict its test rows."""

    def fit_and_predict(split: Split) -> pl.Series:
        return predicted(learner._fit(rows.part(split, "fit")), rows.part(split, "test"))

    return once("predictions", learner, rows, split, fit_and_predict) if recur(rows) else fit_and_predict(split)


def recur(rows: Rows) -> bool:
    """Whether other outer splits have the same inner splits as these rows: in time order, every later one does."""
    return rows.split is not None and rows.refolded_by is None and isinstance(rows.split.layout, Forward)


def once(what: str, owner: object, rows: Rows, split: Split, compute: Callable[[Split], T]) -> T:
    """`compute(split)`, or `what` it gave this owner for a split of the same rows."""
    # Holding the owner keeps its id from being reused. Threads may compute the same result twice, but never wait.
    _, known = rows.table.cached((what, id(owner)), lambda: (owner, dict[Hashable, T]()))
    if (key := (split.cells, split.roles.tobytes())) not in known:
        known[key] = compute(split)
    return known[key]


def predicted(fitted: Predictor, rows: Rows) -> pl.Series:
    """A prediction for each of `rows.positions()`, none of them missing."""
    columns = fitted._columns()
    batches = rows.batches(rows.table.frame.columns if columns is None else columns)
    prediction = pl.concat([pl.Series(PREDICTION, dtype=fitted._dtype()), *map(fitted._predict_any, batches)])
    values = prediction.struct.unnest() if isinstance(prediction.dtype, pl.Struct) else prediction.to_frame()
    if count := values.select(pl.any_horizontal(is_missing(*field) for field in values.schema.items()).sum()).item():
        raise InputError(f"the prediction is null or NaN for {counted(count, 'test row')}.")
    return prediction


def title(rows: Rows) -> str | None:
    """The progress bar's title, unless these rows are already inside a loop that has one."""
    return rows.call.caller if rows.split is None else None
