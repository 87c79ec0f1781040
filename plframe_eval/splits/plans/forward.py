"""Splits in time order: each period is tested on a model of earlier ones."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, require_count, show
from plframe_eval.inputs.columns import Column, as_list
from plframe_eval.splits.codes import Ints, Mask, encode_pairs
from plframe_eval.splits.periods import Periods, periods_of
from plframe_eval.splits.plans.plan import Source, Split
from plframe_eval.splits.plans.roles import OUT, TEST, TRAIN, Layout
from plframe_eval.splits.plans.schemes import Scheme, read_columns, splits_of
from plframe_eval.splits.times import (
    Moment,
    Span,
    checked_times,
    count_up_to,
    known_times,
    moved_back,
    on_scale,
    require_span,
)


def forward_splits(
    time: Column,
    *,
    every: Span | None = None,
    cutoffs: Iterable[Moment] | None = None,
    n_splits: int | None = None,
    min_train: int = 1,
    window: int | None = None,
    gap: Span | None = None,
    known_at: Column | None = None,
) -> "ForwardSplits":
    """Splits in which each period is tested on a model of earlier periods only.

    Without `every`, `cutoffs` or `n_splits`, each distinct time is a period. Only periods that hold rows count.

    Parameters
    ----------
    time
        Dates, datetimes, durations, numbers or an Enum, in any order. Text, null and NaN are errors.
    every
        A calendar period in the column's time zone, such as "1mo", or a step for a column of numbers.
    cutoffs
        The starts of the second and later periods. An empty period is an error.
    n_splits
        The number of splits: `min_train + n_splits` periods, with as equal numbers of rows as ties allow.
    min_train
        How many periods come before the first test.
    window
        How many of the periods just before a test train for it. By default, all.
    gap
        Training rows must be earlier than the test period's start by more than this: text such as "7d", a timedelta,
        or a number for a column of numbers.
    known_at
        A column of when each row's outcome became known. Training rows must be known before the test period starts.

    Where `gap` or `known_at` leaves the first periods of the calendar without training rows, testing starts later.
    A split that you asked for by `cutoffs` or `n_splits`, or a later one, without training rows is an error.

    Examples
    --------
    >>> frame = pl.DataFrame({"day": [3, 1, 2, 2, 4]})
    >>> [(train.tolist(), test.tolist()) for train, test in pe.indices(frame, pe.forward_splits("day", gap=1))]
    [([1], [0]), ([1, 2, 3], [4])]
    """
    require_count("forward_splits", "min_train", min_train, least=1)
    if window is not None:
        require_count("forward_splits", "window", window, least=1)
    require_span("forward_splits", "gap", gap, zero=True)
    periods = periods_of("forward_splits", every, cutoffs, n_splits, untested=min_train)
    return ForwardSplits(time, periods, min_train, window, gap, known_at)


@dataclass(frozen=True, eq=False)
class ForwardSplits(Scheme):
    """What `forward_splits` returns."""

    time: Column
    periods: Periods
    min_train: int = 1
    window: int | None = None
    gap: Span | None = None
    known_at: Column | None = None

    @property
    def columns(self) -> list[Column]:
        return [self.time, *as_list(self.known_at)]

    def splits(self, source: Source) -> list[Split]:
        return self.splits_by(source, *read_columns(source, *self.columns))

    def splits_by(self, source: Source, times: pl.Series, known_at: pl.Series | None = None) -> list[Split]:
        """The splits, from the values of its columns."""
        caller = source.caller
        times = checked_times(caller, "time", times)
        codes, starts = self.periods.cut(caller, times)
        if len(starts) <= self.min_train:
            raise InputError(
                f"{caller}: {times.name} has {counted(len(starts), 'period')}, so none is left to test after "
                f"{self.min_train:,} for training. Use shorter periods{' or lower min_train' * (self.min_train > 1)}."
            )
        if self.gap is None and known_at is None:
            labels = np.arange(len(starts))[:, None] + np.array([0, 1])
        else:
            # Keep the limits in order: a month before 31 March at 1:00 is earlier than one before 30 March at noon.
            limits = moved_back(caller, starts, self.gap).cum_min(reverse=True)
            ready = np.maximum(count_up_to(limits, on_scale(times)), codes.astype(np.int64) + 1)
            if known_at is not None:
                ready = np.maximum(ready, count_up_to(on_scale(starts), known_times(caller, known_at, times)))
            codes, labels = encode_pairs(codes, ready)

        splits = splits_of(source, Forward(starts, self.window), codes, labels, first=self.min_train)
        asked_for = self.periods.cutoffs is not None or self.periods.count is not None
        first = self.min_train if asked_for or not splits else splits[0].tested
        if untrained := set(range(first, len(starts))) - {split.tested for split in splits}:
            causes = [name for name in ("gap", "known_at") if getattr(self, name) is not None]
            raise InputError(
                f"{caller}: no training rows are left for the period from {starts[min(untrained)]} after "
                f"{' and '.join(causes)}. Raise {'min_train' if self.window is None else 'window or min_train'}"
                f"{', or shorten the gap' * ('gap' in causes)}."
            )
        return splits


@dataclass(frozen=True, eq=False)
class Forward(Layout):
    """Earlier periods train. A cell's labels are its period, and the first period that it may train for."""

    starts: pl.Series
    window: int | None

    @property
    def advice(self) -> str:  # type: ignore[override]
        wider = "" if self.window is None else " (and window)"
        return f"Raise min_train{wider} in forward_splits, so that the first split has more periods to train on"

    def tests(self, labels: Ints, available: Mask) -> list[int]:
        period, ready = labels[available].T
        count = len(self.starts)
        expired = np.minimum(period + 1 + (self.window or count), count)
        useful = ready < expired
        changes = np.bincount(ready[useful], minlength=count + 1) - np.bincount(expired[useful], minlength=count + 1)
        periods = np.unique(period)
        tests: list[int] = periods[np.cumsum(changes)[periods] > 0].tolist()
        return tests

    def roles(self, labels: Ints, tested: int) -> Ints:
        period, ready = labels.T
        trains = (ready <= tested) & (period >= tested - (self.window or tested))
        return np.where(period == tested, TEST, np.where(trains, TRAIN, OUT))

    def label(self, tested: int) -> str:
        return f"the period from {show(self.starts[tested])}"

    def selector(self, tests: list[int], removed: int | None) -> int:
        return len(tests) - 1
