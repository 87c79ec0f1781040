"""What outer folds keep apart, groups or earlier and later times, and whether inner folds do so too.

It is read from the rows, not from how the folds were asked for, so stored folds and users' own expressions count.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.errors import listing
from plframe_eval.inputs.columns import Column, as_expr, name_of
from plframe_eval.inputs.labels import is_text
from plframe_eval.models.data.selection import fold_arguments, fold_columns, roots
from plframe_eval.splits.codes import Ints
from plframe_eval.splits.plans.fold_column import Named
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.plan import Plan, Split
from plframe_eval.splits.plans.roles import OUT
from plframe_eval.splits.plans.schemes import Folds, columns_of
from plframe_eval.splits.seeded.fingerprints import is_key_type

# How seldom random folds must keep a column's values whole for it to count as a group: one that the folds read, and
# any other.
_CHANCE_IF_READ, _CHANCE_OTHERWISE = 1e-2, 1e-5
# A stored fold column with more values than this holds groups, each left out in turn.
_MOST_PLAIN_FOLDS = 20
# Folds that mix rows show it in any split, so a few are enough to look at.
_SPLITS_CHECKED = 5


@dataclass(frozen=True, eq=False)
class Separation:
    """`groups` and `times` have a code per row. Without times, groups stay whole; with them, each group is in order."""

    names: tuple[str, ...]
    groups: Ints
    times: Ints | None = None

    def holds_in(self, split: Split) -> bool:
        fit, test = split.mask("fit"), split.mask("test")
        latest = np.full(self.groups.max() + 1, -1)
        np.maximum.at(latest, self.groups[fit], 1 if self.times is None else self.times[fit])
        return bool((latest[self.groups[test]] <= (0 if self.times is None else self.times[test])).all())


def broken(outer: Sequence[Separation], inner: Plan, who: str) -> Iterator[str]:
    """A warning for the groups, and one for the times, that the inner splits mix."""
    mixed = [one for one in outer if not all(map(one.holds_in, inner.splits[:_SPLITS_CHECKED]))]
    remedy = "which favours whatever overfits. Leave out inner_folds= to use the folds that remain, or pass"
    if names := dict.fromkeys(name for one in mixed if one.times is None for name in one.names):
        yield (
            f"the outer folds keep each group of {listing(names)} whole, but inner_folds= of {who} puts a group on "
            f"both sides of a split, {remedy} inner folds with the same group=."
        )
    if names := dict.fromkeys(name for one in mixed if one.times is not None for name in one.names):
        yield (
            f"the outer folds keep the time order of {listing(names)}, but inner_folds= of {who} trains on later "
            f"rows than it tests, {remedy} forward_splits."
        )


def separations(frame: pl.LazyFrame, folds: "Folds | None", split: Split) -> tuple[Separation, ...]:
    """What `split`, one of the splits that `folds` makes of the frame's rows, keeps apart."""
    columns = columns_of(folds)
    together = np.zeros(split.source.height, np.int64)
    if isinstance(split.layout, Forward):
        if not columns:
            return (Separation(("the periods",), together, split.cells.labels[split.cells.codes, 0]),)
        return (Separation(tuple(sorted(roots(columns[:1]))), together, _codes(frame, columns[:1])),)

    is_stored = not columns or bool(fold_columns(folds))
    read = roots(columns)
    keys = {name_of(key) if isinstance(key, str) else str(key): key for key in _keys(frame, columns, is_stored)}
    codes = {name: _codes(frame, [key]) for name, key in keys.items()}
    if isinstance(split.layout, Named):
        schema = frame.collect_schema()
        times = [name for name in codes if name in schema and not is_text(schema[name])]
        orders = [Separation((time,), together, codes[time]) for time in times]
        for time in times if len(read) > 1 else ():
            orders.append(Separation((time,), _codes(frame, sorted(read - {time})), codes[time]))
        # An order that also holds backwards is only a constant.
        if found := [one for one in orders if one.holds_in(split) and _varies(one, split)]:
            return tuple(found)

    def is_group(groups: Ints, *, is_read: bool) -> bool:
        chance = _CHANCE_IF_READ if is_read else _CHANCE_OTHERWISE
        return _stays_whole(groups, split, chance, may_be_folds=is_stored)

    whole = [name for name, key in keys.items() if is_group(codes[name], is_read=roots([key]) <= read)]
    if not whole and len(read) > 1 and is_group(combined := _codes(frame, sorted(read)), is_read=True):
        return (Separation(tuple(sorted(read)), combined),)
    return tuple(Separation((name,), codes[name]) for name in whole)


def _keys(frame: pl.LazyFrame, columns: Sequence[Column], is_stored: bool) -> Iterator[Column]:
    """The columns and expressions that the folds read; for stored folds, any column that could be a group or a time."""
    read = roots(columns)
    for name, dtype in frame.collect_schema().items():
        if is_key_type(dtype) and (name in read or (is_stored and not dtype.is_float())):
            yield name
    yield from (argument for column in columns for argument in fold_arguments(column) if not argument.meta.is_column())


def _codes(frame: pl.LazyFrame, columns: Sequence[Column]) -> Ints:
    """A code per row, in the order of the values."""
    ranks = pl.struct(as_expr(column).to_physical().alias(str(at)) for at, column in enumerate(columns)).rank("dense")
    return frame.select(ranks.cast(pl.Int64)).collect().to_series().to_numpy()


def _varies(order: Separation, split: Split) -> bool:
    assert order.times is not None
    return not Separation(order.names, order.groups, order.times.max() - order.times).holds_in(split)


def _stays_whole(groups: Ints, split: Split, chance: float, *, may_be_folds: bool) -> bool:
    """Whether each group lies in one fold, and too many rows share a group for that to be luck."""
    used = (split.roles != OUT)[split.cells.codes]
    groups = groups[used]
    count = np.count_nonzero(np.bincount(groups))
    for labels in split.cells.labels.T:
        folds = labels[split.cells.codes[used]]
        fold_of = np.zeros(groups.max() + 1, np.int64)
        fold_of[groups] = folds
        shares = np.bincount(folds) / len(folds)
        is_fold_id = may_be_folds and count == np.count_nonzero(shares) <= _MOST_PLAIN_FOLDS
        is_luck = (len(groups) - count) * math.log(shares @ shares) > math.log(chance)
        if (fold_of[groups] == folds).all() and not is_fold_id and not is_luck:
            return True
    return False
