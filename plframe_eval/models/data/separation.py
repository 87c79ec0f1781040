"""What outer folds keep apart, groups or earlier and later times, and whether inner folds do so too.

It is read from the rows, not from how the folds were asked for, so stored folds and users' own expressions count.

A `Split` gives each cell, the rows that have the same role in every split, a role such as train or test. Its `layout`
says what kind it is: `Forward` and `Purged` are in time, and `Named` has train, dev and test parts. Its `cells.codes`
has each row's cell, and `cells.labels` each cell's fold or period. An expression's *roots* are the columns it reads.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, listing, show
from plframe_eval.inputs.columns import Column, as_expr
from plframe_eval.inputs.labels import is_text
from plframe_eval.models.data.selection import fold_arguments, fold_columns, roots
from plframe_eval.splits.codes import Ints
from plframe_eval.splits.plans.fold_column import Named
from plframe_eval.splits.plans.forward import Forward, ForwardSplits
from plframe_eval.splits.plans.index_pairs import ListedForward
from plframe_eval.splits.plans.plan import Plan, Split
from plframe_eval.splits.plans.purged import Purged, PurgedSplits
from plframe_eval.splits.plans.roles import OUT
from plframe_eval.splits.plans.schemes import Folds, columns_of
from plframe_eval.splits.seeded.fingerprints import is_key_type

# A column counts as a group if random folds would keep its values whole less often than this.
_CHANCE_IF_FOLDS_READ_IT = 1e-2
_CHANCE_OTHERWISE = 1e-5
# A stored fold column with more values than this holds groups, each left out in turn.
_MOST_PLAIN_FOLDS = 20
# Folds that mix rows show it in any split, so a few are enough to look at.
_SPLITS_CHECKED = 5


@dataclass(frozen=True, eq=False)
class Separation:
    """One thing that folds keep apart, by the columns in `names`. `groups` and `times` have a code for each row.

    Without times, each group stays on one side of a split. With them, each group trains only on its earlier rows.
    """

    names: tuple[str, ...]
    groups: Ints
    times: Ints | None = None
    # Whether it was found beside stored folds, which do not say what they were made of.
    is_inferred: bool = False
    # Whether purged splits keep it as well as the time order does.
    allows_purged: bool = False
    # Whether the times were inferred from whole numbers that merely count the rows, and so may be no times at all.
    is_row_order: bool = False

    def holds_in(self, split: Split) -> bool:
        """Whether this split keeps it."""
        if self.allows_purged and isinstance(split.layout, Purged):
            return True
        trains = split.mask("fit")
        tests = split.mask("test")
        # Without times, a training row counts as later than any test row of its group.
        latest = np.full(self.groups.max() + 1, -1)
        np.maximum.at(latest, self.groups[trains], 1 if self.times is None else self.times[trains])
        return bool((latest[self.groups[tests]] <= (0 if self.times is None else self.times[tests])).all())


def separations(frame: pl.LazyFrame, folds: "Folds | None", split: Split) -> tuple[Separation, ...]:
    """What `split`, one of the splits that `folds` makes of the frame's rows, keeps apart."""
    columns = columns_of(folds)
    if isinstance(split.layout, ListedForward):
        return (Separation((), np.zeros(split.source.height, np.int64), split.layout.times(split)),)
    if isinstance(split.layout, Forward | Purged):
        names = tuple(sorted(roots(columns[:1]))) or ("the periods",)
        times = _codes(frame, columns[:1]) if columns else split.cells.labels[split.cells.codes, 0]
        return (Separation(names, np.zeros_like(times), times, allows_purged=isinstance(split.layout, Purged)),)

    is_stored = are_stored(folds)
    read = roots(columns)
    schema = frame.collect_schema()
    # The suspects are what the folds read, and beside stored folds any column that could be a group or a time.
    suspects: dict[str, Column] = {
        name: name
        for name, dtype in schema.items()
        if is_key_type(dtype) and (name in read or (is_stored and not dtype.is_float()))
    }
    suspects |= {str(key): key for column in columns for key in fold_arguments(column) if not key.meta.is_column()}
    orders: list[Separation] = []
    groups = []
    # One column's codes at a time, since a frame with stored folds may have hundreds to look at.
    for name, key in suspects.items():
        codes = _codes(frame, [key])
        is_inferred = not roots([key]) <= read
        if isinstance(split.layout, Named) and name in schema and not is_text(schema[name]):
            orders += _time_orders(frame, name, codes, read, split)
        if _stays_whole(codes, split, _CHANCE_OTHERWISE if is_inferred else _CHANCE_IF_FOLDS_READ_IT, is_stored):
            groups.append(Separation((name,), codes, is_inferred=is_inferred))
    if orders or groups:
        return tuple(orders + groups if all(order.is_row_order for order in orders) else orders)
    for keys in _sets_of_keys(columns):
        codes = _codes(frame, keys)
        if _stays_whole(codes, split, _CHANCE_IF_FOLDS_READ_IT, is_stored):
            return (Separation(tuple(sorted(roots(keys))), codes),)
    return ()


def require_kept(outer: Sequence[Separation], inner: Plan, who: str, notes: list[str], split: Split | None) -> None:
    """Refuse the `inner` splits of the model `who` if they mix the groups or the times that the outer ones keep apart.

    If they mix only row numbers, a warning is added to `notes` instead. They are made inside `split`, if any.
    """
    broken = [separation for separation in outer if not all(map(separation.holds_in, inner.splits[:_SPLITS_CHECKED]))]
    if mixed := [separation for separation in broken if not separation.is_row_order]:
        in_time = [separation for separation in mixed if separation.times is not None]
        names = listing(dict.fromkeys(name for separation in in_time or mixed for name in separation.names))
        names = names or "the rows"
        if in_time:
            fault = f"keep the time order of {names}, but inner_folds= of {who} trains on later rows than it tests"
            remedy = "forward_splits" + " or a TimeSeriesSplit" * (not in_time[0].names)
        else:
            fault = f"keep each group of {names} whole, but inner_folds= of {who} puts a group on both sides of a split"
            remedy = "inner folds with the same group="
        coincidence = " If the stored folds were not made that way, drop those columns." * mixed[0].is_inferred
        has_folds_left = split is None or isinstance(split.remaining, Plan)
        opening = "Leave out inner_folds= to use the folds that remain, or pass" if has_folds_left else "Pass"
        raise InputError(f"the outer folds {fault}, which favours whatever overfits. {opening} {remedy}.{coincidence}")
    if broken:
        notes.append(
            f"the stored folds follow the row numbers in {show(broken[0].names[0])}, and inner_folds= of {who} does "
            "not. If the rows are in time order, pass forward_splits there. If not, drop that column."
        )


def are_stored(folds: "Folds | None") -> bool:
    """Whether the folds come ready made, so that only the frame's other columns can show what they keep apart."""
    if isinstance(folds, ForwardSplits | PurgedSplits | None):
        return False
    return not columns_of(folds) or bool(fold_columns(folds))


def _time_orders(frame: pl.LazyFrame, name: str, times: Ints, read: set[str], split: Split) -> Iterator[Separation]:
    """The orders by this column that the split keeps: over all the rows, and within the other columns in `read`."""
    groupings = [np.zeros_like(times)]
    if len(read) > 1:
        groupings.append(_codes(frame, sorted(read - {name})))
    for groups in groupings:
        order = Separation((name,), groups, times, is_inferred=name not in read)
        # An order that also holds backwards is only a constant.
        if order.holds_in(split) and not replace(order, times=times.max() - times).holds_in(split):
            yield replace(order, is_row_order=order.is_inferred and _numbers_rows(frame, name))


def _numbers_rows(frame: pl.LazyFrame, name: str) -> bool:
    """Whether the column holds consecutive whole numbers, each once."""
    steps = as_expr(name).sort().diff().slice(1)
    return frame.collect_schema()[name].is_integer() and frame.select(steps.eq_missing(1).all()).collect().item()


def _sets_of_keys(columns: Sequence[Column]) -> Iterator[Sequence[Column]]:
    """The sets of several columns, among those that the folds read, that may make a group together. Smallest first."""
    # The columns of one group= are neighbours among a function's arguments.
    arguments = fold_arguments(columns[0]) if columns else []
    for size in range(2, len(arguments) + 1):
        yield from (arguments[start : start + size] for start in range(len(arguments) - size + 1))
    if len(read := sorted(roots(columns))) > 1:
        yield read


def _codes(frame: pl.LazyFrame, columns: Sequence[Column]) -> Ints:
    """For each row, a code for its values in these columns. The codes are in the order of the values."""
    keys = [as_expr(column).to_physical().alias(str(at)) for at, column in enumerate(columns)]
    ranks = (keys[0] if len(keys) == 1 else pl.struct(keys)).rank("dense").fill_null(0)
    return frame.select(ranks.cast(pl.Int64)).collect().to_series().to_numpy()


def _stays_whole(groups: Ints, split: Split, chance: float, may_be_folds: bool) -> bool:
    """Whether each group lies in one fold, and random folds would do that less often than `chance`.

    If the codes `may_be_folds` themselves, a few groups of one fold each do not count.
    """
    is_used = (split.roles != OUT)[split.cells.codes]
    groups = groups[is_used]
    n_groups = np.count_nonzero(np.bincount(groups))
    # Some schemes have two fold ids for each cell, such as one of users and one of items.
    for fold_of_cell in split.cells.labels.T:
        folds = fold_of_cell[split.cells.codes[is_used]]
        fold_of_group = np.zeros(groups.max() + 1, int)
        fold_of_group[groups] = folds
        shares = np.bincount(folds) / len(folds)
        is_fold_id = may_be_folds and n_groups == np.count_nonzero(shares) <= _MOST_PLAIN_FOLDS
        # At random, each row after its group's first would fall into the same fold with probability `shares @ shares`.
        is_unlikely = (len(groups) - n_groups) * math.log(shares @ shares) <= math.log(chance)
        if (fold_of_group[groups] == folds).all() and is_unlikely and not is_fold_id:
            return True
    return False
