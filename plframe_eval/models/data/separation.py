"""What outer folds keep apart, groups or earlier and later times, and whether inner folds do so too.

It is read from the rows, not from how the folds were asked for, so stored folds and users' own expressions count.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, show
from plframe_eval.inputs.columns import Column, as_expr, name_of
from plframe_eval.inputs.labels import is_text
from plframe_eval.models.data.selection import fold_arguments, fold_columns, roots
from plframe_eval.splits.codes import Ints
from plframe_eval.splits.plans.fold_column import Named
from plframe_eval.splits.plans.forward import Forward, ForwardSplits
from plframe_eval.splits.plans.plan import Plan, Split
from plframe_eval.splits.plans.purged import Purged, PurgedSplits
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
    # Whether it was found beside stored folds, which do not say what they were made of.
    is_inferred: bool = False
    # Whether purged blocks of time keep it as well as the time order does.
    allows_blocks: bool = False
    # Whether the times were inferred from whole numbers that merely count the rows, and so may be no times at all.
    is_row_order: bool = False

    def holds_in(self, split: Split) -> bool:
        if self.allows_blocks and isinstance(split.layout, Purged):
            return True
        fit, test = split.mask("fit"), split.mask("test")
        latest = np.full(self.groups.max() + 1, -1)
        np.maximum.at(latest, self.groups[fit], 1 if self.times is None else self.times[fit])
        return bool((latest[self.groups[test]] <= (0 if self.times is None else self.times[test])).all())


def require_kept(outer: Sequence[Separation], inner: Plan, who: str, notes: list[str]) -> None:
    """Refuse inner splits that mix the groups, or the times, that the outer ones keep apart. Row numbers get a note."""
    broken = [one for one in outer if not all(map(one.holds_in, inner.splits[:_SPLITS_CHECKED]))]
    if not broken:
        return
    if not (mixed := [one for one in broken if not one.is_row_order]):
        notes.append(
            f"the stored folds follow the row numbers in {show(broken[0].names[0])}, and inner_folds= of {who} does "
            "not. If the rows are in time order, pass forward_splits there. If not, drop that column."
        )
        return
    in_time = [one for one in mixed if one.times is not None]
    names = listing(dict.fromkeys(name for one in in_time or mixed for name in one.names))
    if in_time:
        fault = f"keep the time order of {names}, but inner_folds= of {who} trains on later rows than it tests"
        remedy = "pass forward_splits"
    else:
        fault = f"keep each group of {names} whole, but inner_folds= of {who} puts a group on both sides of a split"
        remedy = "pass inner folds with the same group="
    coincidence = " If the stored folds were not made that way, drop those columns." * mixed[0].is_inferred
    raise InputError(
        f"the outer folds {fault}, which favours whatever overfits. Leave out inner_folds= to use the folds that "
        f"remain, or {remedy}.{coincidence}"
    )


def are_stored(folds: "Folds | None") -> bool:
    """Whether the folds come ready made, so that only the frame's other columns can show what they keep apart."""
    columns = columns_of(folds)
    in_time = isinstance(folds, ForwardSplits | PurgedSplits)
    return folds is not None and not in_time and (not columns or bool(fold_columns(folds)))


def separations(frame: pl.LazyFrame, folds: "Folds | None", split: Split) -> tuple[Separation, ...]:
    """What `split`, one of the splits that `folds` makes of the frame's rows, keeps apart."""
    columns = columns_of(folds)
    if isinstance(split.layout, Forward | Purged):
        together = np.zeros(split.source.height, np.int64)
        names = tuple(sorted(roots(columns[:1]))) or ("the periods",)
        times = _codes(frame, columns[:1]) if columns else split.cells.labels[split.cells.codes, 0]
        return (Separation(names, together, times, allows_blocks=isinstance(split.layout, Purged)),)

    is_stored, read, schema = are_stored(folds), roots(columns), frame.collect_schema()
    keys = {name_of(key) if isinstance(key, str) else str(key): key for key in _keys(frame, columns, is_stored)}

    def is_group(groups: Ints, *, is_read: bool) -> bool:
        chance = _CHANCE_IF_READ if is_read else _CHANCE_OTHERWISE
        return _stays_whole(groups, split, chance, may_be_folds=is_stored)

    orders, whole = [], []
    # One column's codes at a time, since a frame with stored folds may have hundreds to look at.
    for name, key in keys.items():
        codes, is_read = _codes(frame, [key]), roots([key]) <= read
        if isinstance(split.layout, Named) and name in schema and not is_text(schema[name]):
            orders += [
                replace(order, is_inferred=not is_read, is_row_order=not is_read and _numbers_rows(frame, name))
                for order in _orders(frame, name, codes, read, split)
            ]
        if is_group(codes, is_read=is_read):
            whole.append(Separation((name,), codes, is_inferred=not is_read))
    if orders or whole:
        return tuple(orders + whole if all(order.is_row_order for order in orders) else orders)
    for parts in _sets_of_keys(columns):
        if is_group(combined := _codes(frame, parts), is_read=True):
            return (Separation(tuple(sorted(roots(parts))), combined),)
    return ()


def _numbers_rows(frame: pl.LazyFrame, name: str) -> bool:
    """Whether the column holds consecutive whole numbers, each once."""
    steps = as_expr(name).sort().diff().slice(1)
    return frame.collect_schema()[name].is_integer() and frame.select(steps.eq_missing(1).all()).collect().item()


def _sets_of_keys(columns: Sequence[Column]) -> Iterator[Sequence[Column]]:
    """The sets of several columns that may make a group together, the smallest first."""
    # The columns of one group= are neighbours among a function's arguments.
    arguments = fold_arguments(columns[0]) if columns else []
    for size in range(2, len(arguments) + 1):
        yield from (arguments[start : start + size] for start in range(len(arguments) - size + 1))
    if len(read := sorted(roots(columns))) > 1:
        yield read


def _orders(frame: pl.LazyFrame, time: str, times: Ints, read: set[str], split: Split) -> list[Separation]:
    """The orders of this time that the split keeps: over all the rows, and within the other columns that it reads."""
    groupings = [np.zeros(len(times), np.int64)]
    if len(read) > 1:
        groupings.append(_codes(frame, sorted(read - {time})))
    orders = [Separation((time,), groups, times) for groups in groupings]
    # An order that also holds backwards is only a constant.
    return [order for order in orders if order.holds_in(split) and _varies(order, split)]


def _keys(frame: pl.LazyFrame, columns: Sequence[Column], is_stored: bool) -> Iterator[Column]:
    """The columns and expressions that the folds read; for stored folds, any column that could be a group or a time."""
    read = roots(columns)
    for name, dtype in frame.collect_schema().items():
        if is_key_type(dtype) and (name in read or (is_stored and not dtype.is_float())):
            yield name
    yield from (argument for column in columns for argument in fold_arguments(column) if not argument.meta.is_column())


def _codes(frame: pl.LazyFrame, columns: Sequence[Column]) -> Ints:
    """A code per row, in the order of the values."""
    keys = [as_expr(column).to_physical().alias(str(at)) for at, column in enumerate(columns)]
    ranks = (keys[0] if len(keys) == 1 else pl.struct(keys)).rank("dense").fill_null(0)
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
