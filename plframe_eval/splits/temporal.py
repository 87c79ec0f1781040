"""Columns that split by time.

Each public function checks its options, and has `from_columns` make an expression of a private one. That gets the
number of rows, and each argument's columns as `Keys`, a list of Series. Times are compared on *the scale*, as exact
numbers whatever their units and zones. Stored expressions call the private functions by name, so their names and
parameters may not change.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import polars as pl

from plframe_eval.errors import InputError, counted, public, require_count, show
from plframe_eval.inputs.columns import Column, Columns, as_expr, as_list
from plframe_eval.inputs.spans import Span, require_span
from plframe_eval.splits.arguments import Keys, from_columns
from plframe_eval.splits.codes import side_by_side
from plframe_eval.splits.periods import Periods, periods_of
from plframe_eval.splits.times import Moment, as_moment, checked_times, moved, on_scale

_SIDES = pl.Enum(["train", "test"])


@public
def time_holdout(time: Column, cutoff: Moment, *, gap: Span | None = None) -> pl.Expr:
    """An Enum column named "fold": "test" from `cutoff` on, "train" before `cutoff - gap`, and null between.

    Parameters
    ----------
    time
        Dates, datetimes, durations or numbers, in any order. Text, null and NaN are errors.
    cutoff
        The first moment of the test side. A date means its midnight in the column's time zone. A datetime must have
        a time zone if the column has one, and none otherwise.
    gap
        How long before the cutoff training ends: text such as "7d" or "1mo" (on the calendar), a timedelta (elapsed
        time), or a number for a column of numbers.

    Returns
    -------
    pl.Expr
        The Enum column "fold".

    See Also
    --------
    forward_splits : Many such splits, one after another.

    Notes
    -----
    It is an error if there are no training rows or no test rows.

    Examples
    --------
    >>> from datetime import date
    >>> frame = pl.DataFrame({"day": [date(2024, 1, day) for day in (9, 1, 7, 8)]})
    >>> frame.select(pe.time_holdout("day", date(2024, 1, 8), gap="2d"))["fold"].to_list()
    ['test', 'train', None, 'test']
    """
    require_span("gap", gap, zero=True)
    return from_columns(partial(_around_cutoff, cutoff, gap), _SIDES, time=time).alias("fold")


@public
def time_fold(
    time: Column,
    *,
    every: Span | None = None,
    cutoffs: Iterable[Moment] | None = None,
    n_splits: int | None = None,
) -> pl.Expr:
    """The start of each row's period, as a column named "fold" of the same type as `time`.

    When the column is passed as `folds=`, each period is tested on a model of the earlier periods. Give exactly one of
    `every`, `cutoffs` and `n_splits`. Rows with equal times are always in the same period.

    Parameters
    ----------
    time
        Dates or datetimes, in any order. Text and null are errors. For numbers, use `forward_splits`.
    every
        A calendar period in the column's time zone, such as "1d", "1w" (from Monday) or "3mo".
    cutoffs
        The starts of the second and later periods; the first starts at the earliest time. An empty period is an error.
    n_splits
        The number of splits. The first period is never tested, so there are `n_splits + 1` periods, with as equal
        numbers of rows as ties allow.

    Returns
    -------
    pl.Expr
        The column "fold", of the same type as `time`.

    See Also
    --------
    forward_splits : The same splits with a gap, a window or a horizon.

    Examples
    --------
    >>> from datetime import date
    >>> frame = pl.DataFrame({"day": [date(2024, 2, 29), date(2024, 1, 15)]})
    >>> frame.select(pe.time_fold("day", every="1mo"))["fold"].to_list()
    [datetime.date(2024, 2, 1), datetime.date(2024, 1, 1)]
    """
    if every is None and cutoffs is None and n_splits is None:
        raise InputError('say how to cut time, with every="1mo", cutoffs=[...] or n_splits=5.')
    compute = partial(_period_starts, periods_of(every, cutoffs, n_splits))
    return from_columns(compute, pl.dtype_of(as_expr(time)), time=time).alias("fold")


@public
def leave_last(time: Column, *, by: Columns, n: int = 1) -> pl.Expr:
    """An Enum column named "fold": each user's latest `n` rows are "test", and the others "train".

    Rows with the same time as the n-th latest are tested too. A user with no more than `n` rows has only test rows. One
    user's training rows can be later than another's test rows; to rule that out, use `time_holdout`.

    Parameters
    ----------
    time
        Dates, datetimes or numbers, in any order. Text is an error.
    by
        One or more columns that identify the user.
    n
        How many rows to test per user.

    Returns
    -------
    pl.Expr
        The Enum column "fold".

    See Also
    --------
    candidates : The items to rank for each test user.

    Notes
    -----
    Null or NaN in any of the columns is an error, and so is a split without any training rows.

    Examples
    --------
    >>> frame = pl.DataFrame({"user": [1, 1, 1, 2, 2], "t": [3, 1, 2, 5, 9]})
    >>> frame.select(pe.leave_last("t", by="user"))["fold"].to_list()
    ['test', 'train', 'train', 'train', 'test']
    """
    require_count("n", n, least=1)
    if not as_list(by):
        raise InputError("by needs at least one column. To hold out everyone's last days, use time_holdout.")
    return from_columns(partial(_latest, n), _SIDES, time=time, by=by).alias("fold")


def _around_cutoff(cutoff: Moment, gap: Span | None, height: int, time: Keys) -> pl.Series:
    """The sides of `time_holdout`."""
    times = _single_time(time)
    test_start = as_moment("cutoff", cutoff, times)
    train_end = moved("gap", test_start, gap)
    if isinstance(cutoff, int | float) and isinstance(gap, int | float):
        # Subtract first: on integers or Float32, rounding each on its own could move the end.
        train_end = on_scale(as_moment("cutoff", cutoff - gap, times))
    scaled = on_scale(times)
    train = scaled < train_end
    test = scaled >= on_scale(test_start)
    if not (train.any() and test.any()):
        with_gap = f" with a gap of {show(gap)}" if gap and test.any() else ""
        extent = f"{times.name} runs from {times.min()!s} to {times.max()!s}" if height else "there are no rows"
        raise InputError(
            f"the cutoff {cutoff}{with_gap} leaves no {'training' if test.any() else 'test'} rows; "
            f"{extent}. Move the cutoff."
        )
    return _sides(train, test)


def _period_starts(periods: Periods, height: int, time: Keys) -> pl.Series:
    """The ids of `time_fold`: the start of each row's period."""
    codes, starts = periods.cut(_single_time(time, numbers=False))
    return starts.gather(pl.Series(codes))


def _latest(n: int, height: int, time: Keys, by: Keys) -> pl.Series:
    """The sides of `leave_last`."""
    rows = side_by_side([_single_time(time), *by])
    test = rows.select(pl.first().rank("min", descending=True).over(rows.columns[1:]) <= n).to_series()
    if test.all():
        raise InputError(
            f"holding out each user's latest {counted(n, 'row')}, with their ties, leaves no training "
            f"rows of {height:,}. Lower n, or check by= and the times."
        )
    return _sides(~test, test)


def _single_time(columns: Keys, *, numbers: bool = True) -> pl.Series:
    """The one column of `time=`, once it is known to hold dates, datetimes or, if allowed, `numbers`."""
    if len(columns) != 1:
        raise InputError(f"time must be one column; got {len(columns)}.")
    return checked_times("time", *columns, numbers=numbers)


def _sides(train: pl.Series, test: pl.Series) -> pl.Series:
    """From two masks that do not overlap: "train", "test", or null for a row in neither."""
    return pl.Series([None, "train", "test"], dtype=_SIDES).gather(train + 2 * test.cast(pl.UInt8))
