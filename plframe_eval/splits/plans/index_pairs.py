"""Splits from `(train, test)` pairs of row numbers, which is how other libraries give them.

A list of pairs does not say what kind of splits it holds, and inner splits and intervals depend on that. So the pairs
are read as the library's own kinds wherever they are exactly those: as a *round* of folds that tests each row once, or
as a backtest. Any other pair is a holdout of its own.

A *cell* is the rows that have the same role in every split. A `Layout` is the rule that gives those roles, from the
cell's integer *labels*.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted
from plframe_eval.splits.codes import Codes, Ints, encode, encode_tuples, narrow
from plframe_eval.splits.plans.fold_column import EachFold, Named
from plframe_eval.splits.plans.forward import Forward
from plframe_eval.splits.plans.plan import Source, Split
from plframe_eval.splits.plans.roles import OUT, TEST, TRAIN
from plframe_eval.splits.plans.schemes import MAX_SPLITS, splits_of


class _Pair(NamedTuple):
    """One checked pair."""

    test: Ints
    # How often each row trains. None if all the other rows do, once each, so that leave-one-out takes little memory.
    copies: Codes | None

    def training(self, height: int) -> Codes:
        """How often each row trains."""
        if self.copies is not None:
            return self.copies
        copies = np.ones(height, np.uint8)
        copies[self.test] = 0
        return copies


def pair_splits(source: Source, pairs: Iterable[Any]) -> list[Split]:
    """A split for each pair, in their order."""
    checked: list[_Pair] = []
    for number, pair in enumerate(pairs):
        if number == MAX_SPLITS:
            raise InputError(f"these folds make more splits than the limit of {MAX_SPLITS:,}. Use fewer folds.")
        checked.append(_checked(pair, number, source.height))
    if not checked:
        raise InputError("these folds give no splits. A generator runs only once, so pass list(...) of it.")
    # Backtests are listed from the earliest origin, or from the latest.
    for direction in (1, -1):
        if backtest := _backtest(source, checked[::direction]):
            return backtest[::direction]
    return [split for together in _rounds(checked, source.height) for split in _folds_or_holdout(source, together)]


def _checked(pair: Any, number: int, height: int) -> _Pair:
    """The pair of that split, unless it leaks or does not fit a frame of `height` rows."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"split {number} is no (train, test) pair of row numbers; got {type(pair).__name__}.")
    train = _row_numbers(pair[0], f"the training rows of split {number}", height)
    test = _row_numbers(pair[1], f"the test rows of split {number}", height)
    copies = np.bincount(train, minlength=height)
    if len(shared := test[copies[test] > 0]):
        raise InputError(
            f"split {number} tests {counted(len(shared), 'row')} that it also trains on, such as row {shared[0]:,}, "
            "which flatters the model. Take them out of one side."
        )
    is_tested = np.zeros(height, bool)
    is_tested[test] = True
    if np.count_nonzero(is_tested) < len(test):
        raise InputError(f"split {number} tests a row twice. List it once; sample_weight= can make it count for more.")
    most = int(copies.max())
    trains_on_rest = most == 1 and len(train) + len(test) == height
    return _Pair(test, None if trains_on_rest else narrow(copies, most + 1))


def _row_numbers(side: Any, subject: str, height: int) -> Ints:
    """A copy of one side of a pair, which may also be a Boolean mask. `subject` names it in messages."""
    rows = np.asarray(side)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iub"):
        raise InputError(f"{subject} must be row numbers or a Boolean mask; got {rows.dtype} of shape {rows.shape}.")
    if rows.dtype == bool:
        if len(rows) != height:
            raise InputError(f"{subject} are a mask of {counted(len(rows), 'row')}, but there are {height:,}.")
        rows = np.flatnonzero(rows)
    if not rows.size:
        raise InputError(f"{subject} are none. Leave that split out.")
    for end in rows.min(), rows.max():
        if not 0 <= end < height:
            raise InputError(
                f"{subject} include row {end:,}, but the rows are numbered from 0 to {height - 1:,}. "
                "Give positions in this frame, and not the labels of a pandas index."
            )
    return rows.astype(np.int64)


def _rounds(pairs: Sequence[_Pair], height: int) -> Iterator[Sequence[_Pair]]:
    """The pairs in order: together where they are a round of folds, and else one by one."""
    start = 0
    while start < len(pairs):
        stop = start
        n_tested = 0
        is_tested = np.zeros(height, bool)
        while stop < len(pairs) and pairs[stop].copies is None and not is_tested[pairs[stop].test].any():
            is_tested[pairs[stop].test] = True
            n_tested += len(pairs[stop].test)
            stop += 1
        if n_tested == height:
            yield pairs[start:stop]
        else:
            stop = max(stop, start + 1)
            yield from ([pair] for pair in pairs[start:stop])
        start = stop


def _folds_or_holdout(source: Source, pairs: Sequence[_Pair]) -> list[Split]:
    """The splits of a round of folds, or that of a single pair."""
    if len(pairs) > 1:
        folds = narrow(np.empty(source.height, np.int64), len(pairs))
        for fold, pair in enumerate(pairs):
            folds[pair.test] = fold
        ids = np.arange(len(pairs))
        return splits_of(source, EachFold(pl.Series(ids)), folds, ids)
    [pair] = pairs
    # A cell is the test rows, marked -1, or the rows that train equally often.
    marks = pair.training(source.height).astype(np.int64)
    marks[pair.test] = -1
    codes, distinct = encode(pl.Series(marks))
    of_cells = distinct.to_numpy()
    roles = np.select([of_cells < 0, of_cells > 0], [TEST, TRAIN], OUT)
    return splits_of(source, ListedHoldout(), codes, roles, copies=of_cells.clip(min=1))


def _backtest(source: Source, pairs: Sequence[_Pair]) -> list[Split] | None:
    """The splits if the pairs move forward in time: a row is tested from some origins, and trains only for later ones.

    The origin of the first pair is number 1.
    """
    if len(pairs) < 2:
        return None
    height = source.height
    never = len(pairs) + 1
    first_tested, first_trained = np.full((2, height), never)
    last_tested, last_trained = np.zeros((2, height), np.int64)
    is_in_row_order = True
    for origin, pair in enumerate(pairs, 1):
        copies = pair.training(height)
        if copies.max() > 1 or last_trained[pair.test].any():
            return None
        train = np.flatnonzero(copies)
        for rows, first, last in (pair.test, first_tested, last_tested), (train, first_trained, last_trained):
            latest = last[rows]
            # A row that has left a role must not come back to it.
            if ((latest > 0) & (latest < origin - 1)).any():
                return None
            first[rows[latest == 0]] = origin
            last[rows] = origin
        is_in_row_order &= train[-1] < pair.test.min()
    starts = [0, *(int(pair.test.min()) for pair in pairs)]
    is_in_row_order &= starts == sorted(set(starts))
    # Holdouts that share no rows, such as one for each site, would pass too.
    if not (is_in_row_order or ((last_tested > 0) & (last_trained > 0)).any()):
        return None
    periods = np.where(last_tested > 0, last_tested, first_trained - 1)
    codes, labels = encode_tuples(periods, first_trained, last_trained + 1, first_tested)
    first_rows = pl.Series(starts if is_in_row_order else range(never))
    layout = ListedForward(first_rows, window=None, is_in_row_order=bool(is_in_row_order))
    return splits_of(source, layout, codes, labels, tests=range(1, never))


class ListedHoldout(Named):
    """A pair on its own, which leaves no folds for inner splits."""

    advice = "Use splits that test each row once, as KFold's do"


@dataclass(frozen=True, eq=False)
class ListedForward(Forward):
    """Pairs that move forward in time, though no column says when each row is from.

    A cell's labels are its period, the first origin that it trains for, the first that it is too old for, and the first
    that tests it. `starts` has each period's first row if the rows are in time order, and else its number.
    """

    is_in_row_order: bool = False

    @property
    def advice(self) -> str:  # type: ignore[override]
        """The first pair has no earlier pairs among its training rows."""
        own_splits = "pe.forward_splits with min_train=2 or more"
        return f"Use inner_folds=TimeSeriesSplit(...) or {own_splits}" if self.is_in_row_order else f"Use {own_splits}"

    def times(self, split: Split) -> Ints:
        """For each row, a number that follows its time as closely as the pairs show."""
        return np.arange(split.source.height) if self.is_in_row_order else split.cells.labels[split.cells.codes, 0]

    def label(self, tested: int) -> str:
        return f"the period from row {self.starts[tested]:,}" if self.is_in_row_order else f"period {tested}"

    def value(self, tested: int) -> None:
        """The pairs have no column."""

    def _too_old_for(self, labels: Ints) -> Ints:
        return labels[:, 2]

    def _tested_from(self, labels: Ints) -> Ints:
        return labels[:, 3]
