"""Combinatorial purged splits: blocks of time are tested on a model of the others, less the rows that touch them.

The scheme sorts the rows into *cells*, whose rows share their role in every split. Its `Layout` is the rule that gives
each cell that role, from the cell's integer *labels*. Times are compared on *the scale*: as exact numbers, whatever
their units and zones.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, listing, public, require_count
from plframe_eval.inputs.columns import Column, as_list
from plframe_eval.inputs.spans import Span, require_span
from plframe_eval.splits.codes import Ints, Mask, encode_tuples, side_by_side
from plframe_eval.splits.periods import Periods
from plframe_eval.splits.plans.plan import Source, Split
from plframe_eval.splits.plans.roles import OUT, TEST, TRAIN, Layout
from plframe_eval.splits.plans.schemes import MAX_SPLITS, Scheme, read_columns, splits_of
from plframe_eval.splits.times import checked_times, count_up_to, known_times, moved, on_scale


@public
def purged_splits(
    time: Column, *, n_groups: int, n_test: int, known_at: Column | None = None, embargo: Span | None = None
) -> PurgedSplits:
    """Combinatorial purged cross-validation: each choice of `n_test` blocks of time is tested on a model of the rest.

    Rows whose outcomes overlap a tested block in time are purged, which means that they do not train. Later rows do
    train, so these splits measure a relation that you take to be stable. To imitate a forecast, use `forward_splits`.

    Parameters
    ----------
    time
        Dates, datetimes, durations, numbers or an Enum, in any order. Text, null and NaN are errors.
    n_groups
        The number of blocks, with as equal numbers of rows as ties allow. Rows with equal times are in the same block.
    n_test
        How many blocks each split tests, fewer than `n_groups`.
    known_at
        A column of when each row's outcome became known. A date counts as the end of that day.
    embargo
        For how long after a tested block's end no row trains: text such as "7d", a timedelta, or a number for a
        column of numbers.

    Returns
    -------
    scheme
        A description of the splits, to pass as `folds=`.

    See Also
    --------
    forward_splits : Splits that train only on the past.

    Notes
    -----
    - A row before a tested block is purged unless its `known_at` is before the block's start.
    - A row after a tested block is purged unless its time is later than the block's end plus `embargo`. The block's end
      is its last time or its last `known_at`.
    - A split without training rows is an error.
    - The "time" check of `audit_split` fails on these splits, because later rows train. `cv_report` leaves that check
      out.

    References
    ----------
    López de Prado, *Advances in Financial Machine Learning*.

    Examples
    --------
    >>> frame = pl.DataFrame({"day": range(9)}).with_columns(paid=pl.col("day") + 1)
    >>> folds = pe.purged_splits("day", n_groups=3, n_test=1, known_at="paid", embargo=1)
    >>> [(train.tolist(), test.tolist()) for train, test in pe.indices(frame, folds)]
    [([5, 6, 7, 8], [0, 1, 2]), ([0, 1, 8], [3, 4, 5]), ([0, 1, 2, 3, 4], [6, 7, 8])]
    """
    require_count("n_groups", n_groups, least=2)
    require_count("n_test", n_test, least=1)
    require_span("embargo", embargo, zero=True)
    if n_test >= n_groups:
        raise InputError(f"n_test must be below n_groups, {n_groups:,}, so that some blocks train.")
    if n_groups > MAX_SPLITS or comb(n_groups, n_test) > MAX_SPLITS:
        raise InputError(
            f"every choice of {n_test:,} among {n_groups:,} blocks makes more splits than the limit of "
            f"{MAX_SPLITS:,}. Lower n_groups or n_test."
        )
    return PurgedSplits(time, int(n_groups), int(n_test), known_at, embargo)


@dataclass(frozen=True, eq=False)
class PurgedSplits(Scheme):
    """What `purged_splits` returns."""

    time: Column
    n_groups: int
    n_test: int
    known_at: Column | None
    embargo: Span | None

    @property
    def columns(self) -> list[Column]:
        return [self.time, *as_list(self.known_at)]

    def splits(self, source: Source) -> list[Split]:
        """A split for each choice of blocks. It is an error if one has no rows to train on."""
        times, *known_at = read_columns(source, *self.columns)
        times = checked_times("time", times)
        if (distinct := times.n_unique()) < self.n_groups:
            raise InputError(
                f"cannot make {self.n_groups:,} blocks of {counted(distinct, 'distinct time')} in {times.name}. "
                "Lower n_groups."
            )
        blocks, starts = Periods(count=self.n_groups).cut(times)
        # A row ends when its outcome is known, but not before its own time. A block ends with the last of its rows.
        moments = side_by_side([on_scale(times), *(known_times(known, times) for known in known_at)])
        rows = pl.DataFrame({"block": blocks, "end": moments.max_horizontal()})
        block_ends = rows.group_by("block").max().sort("block")["end"]
        n_started = count_up_to(starts, rows["end"])
        n_ended = count_up_to(block_ends.sort(), moved("embargo", times, self.embargo), strictly=True)
        codes, labels = encode_tuples(blocks, n_started, n_ended)

        layout = Purged(starts, end_ranks=block_ends.arg_sort().to_numpy().argsort())
        tests = [sum(1 << block for block in chosen) for chosen in combinations(range(self.n_groups), self.n_test)]
        for tested in tests:
            if TRAIN not in layout.roles(labels, tested):
                remedy = "Lower n_test, or shorten the embargo" if self.embargo else "Lower n_test"
                raise InputError(
                    f"no training rows are left for {layout.label(tested)} once the rows that overlap are "
                    f"purged. {remedy}, or use a longer history."
                )
        return splits_of(source, layout, codes, labels, tests=tests)


@dataclass(frozen=True, eq=False)
class Purged(Layout):
    """Blocks of time are tested. A split's number has a bit set for each, and inner splits test one.

    A cell's labels are its block, how many blocks have started when its outcomes are known, and how many have ended,
    embargo and all, before it. `end_ranks` has each block's place in the order of their ends.
    """

    starts: pl.Series
    end_ranks: Ints
    advice = "Raise n_groups or lower n_test in purged_splits"

    def tests(self, labels: Ints, available: Mask) -> list[int]:
        """The inner splits: each available block alone, if any available cell is left to train on."""
        blocks = np.unique(labels[available, 0]).tolist()
        return [1 << block for block in blocks if TRAIN in self.roles(labels[available], 1 << block)]

    def roles(self, labels: Ints, tested: int) -> Ints:
        """The cells of those blocks are tested, and a cell trains if it overlaps none of them."""
        block, n_started, n_ended = labels.T
        # Below, there is a row for each tested block and a column for each cell.
        tested_blocks = np.array(_bits(tested))[:, None]
        is_apart = np.where(block < tested_blocks, n_started <= tested_blocks, n_ended > self.end_ranks[tested_blocks])
        return np.where((block == tested_blocks).any(axis=0), TEST, np.where(is_apart.all(axis=0), TRAIN, OUT))

    def label(self, tested: int) -> str:
        blocks = _bits(tested)
        return f"the {'blocks' if len(blocks) > 1 else 'block'} from {listing(self.starts.gather(blocks))}"


def _bits(number: int) -> list[int]:
    """The positions of the bits that are set, from the lowest."""
    return [position for position, digit in enumerate(reversed(f"{number:b}")) if digit == "1"]
