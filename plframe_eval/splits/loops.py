"""Splits for your own loop: as one long frame, as pairs of frames, or as row numbers.

`resolve` works a `folds=` value out as a `Plan`, a list of `Split`s. Each can give the row numbers of a *part*, such as
"train". Underneath, its rows are sorted into *cells* that share a role, and that say how often each row was drawn. A
query is *steady* if its plan shows that every run gives the same rows in the same order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, overload

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, public, show
from plframe_eval.inputs.columns import as_expr, unused_name
from plframe_eval.inputs.frames import EagerFrame, Frame, deferred, same_kind
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.steadiness import is_steady, loses_order
from plframe_eval.splits.codes import Ints
from plframe_eval.splits.plans.plan import Plan, Split, take_rows
from plframe_eval.splits.plans.resolve import checked_query, only_read, resolve
from plframe_eval.splits.plans.roles import OUT, ROLE, TRAIN
from plframe_eval.splits.plans.schemes import Folds, repeatable

# A result may have this many rows, or else this many times the frame's.
MAX_EXPANDED_ROWS = 10**8
MAX_ROW_NUMBERS = 250_000_000
MAX_COPIES = 100


@same_kind
@public
def expand(frame: Frame, folds: Folds) -> pl.DataFrame | pl.LazyFrame:
    """The frame's rows once for each split that uses them, with the columns `split` and `role` added.

    Rows come by split, then in the frame's order. `role` is an Enum of "train", "dev" and "test". A row that the
    bootstrap drew three times appears three times. A result of 100 million rows or more is refused if it is also
    over 100 times the frame.

    Parameters
    ----------
    frame
        Lazy in, lazy out; nothing is read before `collect`. It must not have a column named "split" or "role".
    folds
        Any `folds=` value, as for `cross_validate`: a column or expression of folds, a number of folds, or a scheme
        such as `forward_splits`. There is no target here, so a number is not stratified; use `kfold(stratify=)`.

    Returns
    -------
    pl.DataFrame or pl.LazyFrame
        The frame's columns, then `split` (Int32, from 0) and `role`.

    See Also
    --------
    train_test : One pair of frames at a time.
    indices : Row numbers.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 0, 1]})
    >>> pe.expand(frame, "fold").group_by("split", "role").agg(pl.col("y").mean()).sort("split", "role").rows()
    [(0, 'train', 30.0), (0, 'test', 20.0), (1, 'train', 20.0), (1, 'test', 30.0)]
    """
    query = checked_query(frame, folds)
    folds = repeatable(folds)
    schema = query.collect_schema()
    added = {"split": pl.Int32(), "role": ROLE}
    for name in added:
        if name in schema:
            raise InputError(f"the result adds a column {show(name)}, but the frame has one. Rename it first.")

    def in_memory() -> pl.DataFrame:
        """The result, from all of the rows in memory."""
        with naming_damaged_files(query):
            rows = query.collect()
        members = _members(resolve(rows, folds), "row")
        return rows[members["row"]].hstack(members.drop("row"))

    if not isinstance(frame, pl.LazyFrame):
        return in_memory()
    # The other columns are read once, by the join, so only these have to be steady.
    fold_columns = only_read(query, folds)
    if not is_steady(fold_columns):
        return deferred(in_memory, {**schema, **added})
    # As a join, so that Polars reads only the columns that the rest of the query uses.
    row = unused_name("row", schema)
    members = deferred(lambda: _members(resolve(fold_columns, folds), row), {row: pl.Int64(), **added})
    joined = members.join(query.with_row_index(row), on=row, how="left", maintain_order="left")
    return joined.select(map(as_expr, [*schema, *added]))


@overload
def train_test(frame: pl.LazyFrame, folds: Folds) -> Sequence[tuple[pl.LazyFrame, pl.LazyFrame]]: ...
@overload
def train_test(frame: EagerFrame, folds: Folds) -> Sequence[tuple[pl.DataFrame, pl.DataFrame]]: ...
@public
def train_test(frame: Frame, folds: Folds) -> Sequence[tuple[Any, Any]]:
    """A `(train, test)` pair of frames per split, each made only when you ask for it.

    Rows keep the frame's order. "dev" rows are in neither frame, so they stay free for your own early stopping.

    Parameters
    ----------
    frame
        A LazyFrame gives LazyFrames; its fold columns are read now.
    folds
        Any `folds=` value, as for `cross_validate`: a column or expression of folds, a number of folds, or a scheme
        such as `forward_splits`. There is no target here, so a number is not stratified; use `kfold(stratify=)`.

    Returns
    -------
    Sequence of (train, test)
        A pair for each split: LazyFrames for a LazyFrame, and otherwise DataFrames.

    See Also
    --------
    expand : All splits as one long frame.
    indices : Row numbers.

    Examples
    --------
    >>> [(train, test)] = pe.train_test(pl.DataFrame({"x": range(10)}), pe.holdout({"train": 0.8, "test": 0.2}))
    >>> train.height, test.height
    (8, 2)
    """
    plan = resolve(frame, folds)
    if isinstance(frame, pl.LazyFrame):
        return _Pairs(plan.splits, partial(take_rows, plan.source, height=plan.height))
    return _Pairs(plan.splits, plan.source.collect().gather)


@public
def indices(frame: Frame, folds: Folds) -> list[tuple[Ints, Ints]]:
    """A `(train, test)` pair of ascending row numbers per split, for scikit-learn's `cv=` or LightGBM's `folds=`.

    "dev" rows are in neither. A row that the bootstrap drew three times is in `train` three times.

    Parameters
    ----------
    frame
        Only its fold columns are read. The numbers hold for this order of the rows, so a lazy query that loses its
        order, such as a join, is refused: collect it first. Any other query that might not repeat its rows is run
        twice, as a check.
    folds
        Any `folds=` value, as for `cross_validate`: a column or expression of folds, a number of folds, or a scheme
        such as `forward_splits`. There is no target here, so a number is not stratified; use `kfold(stratify=)`.

    Returns
    -------
    list of (train, test)
        A pair of Int64 NumPy arrays for each split.

    See Also
    --------
    train_test : The rows themselves.

    Examples
    --------
    >>> pe.indices(pl.DataFrame({"fold": [0, 1, 0]}), "fold")
    [(array([1]), array([0, 2])), (array([0, 2]), array([1]))]
    """
    query = checked_query(frame, folds)
    if isinstance(frame, pl.LazyFrame):
        with naming_damaged_files(query):
            # What a plan cannot show, such as whether a callback is random, a second run does.
            if not is_steady(query) and (loses_order(query) or not query.collect().equals(query.collect())):
                raise InputError(
                    "this lazy query can give other rows, or another order, on the next run (it joins, groups, sorts "
                    "or samples), so row numbers would not hold. Collect it first, and use that frame for the model "
                    "too."
                )
    plan = resolve(only_read(query, folds), folds)
    _require_few_copies(plan, MAX_ROW_NUMBERS)
    return [(split.rows("train"), split.rows("test")) for split in plan]


@dataclass(frozen=True, eq=False, repr=False)
class _Pairs(Sequence[Any]):
    """Each split's `(train, test)` frames, which `_take` makes from row numbers when they are asked for."""

    _splits: Sequence[Split]
    _take: Callable[[Ints], Frame]

    def __len__(self) -> int:
        return len(self._splits)

    def __repr__(self) -> str:
        return f"<(train, test) pairs: {len(self)}>"

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return _Pairs(self._splits[index], self._take)
        split = self._splits[index]
        return self._take(split.rows("train")), self._take(split.rows("test"))


def _require_few_copies(plan: Plan, most_rows: int) -> None:
    """Refuse a result that is huge for its many splits, such as those of an id given as the folds."""
    # Its size is estimated from a regular sample of the splits.
    sample = plan.splits[:: ceil(len(plan) / (2 * MAX_COPIES))]
    rows = sum(split.size("fit") + split.size("test") for split in sample) * len(plan) // len(sample)
    if rows >= most_rows and rows > MAX_COPIES * plan.height:
        raise InputError(
            f"{len(plan):,} splits of {plan.height:,} rows would make about {rows:,} rows. The limit is "
            f"{most_rows:,}, or {MAX_COPIES} times the frame if that is more. Gather the values into fewer folds, with "
            "kfold(5, group=...) or time_fold(every=...), or take one split at a time from train_test."
        )


def _members(plan: Plan, row: str) -> pl.DataFrame:
    """A row for each use of a row by a split: its number in a column named `row`, the `split` and its `role` there."""
    _require_few_copies(plan, MAX_EXPANDED_ROWS)
    tables = []
    for split in plan:
        codes = split.cells.codes
        rows = np.arange(plan.height).repeat(((split.roles != OUT) * split.cells.copies)[codes])
        role = ROLE.categories.cast(ROLE).gather(split.roles[codes[rows]] - TRAIN)
        tables.append(pl.DataFrame({row: rows, "split": np.full_like(rows, split.index, np.int32), "role": role}))
    return pl.concat(tables)
