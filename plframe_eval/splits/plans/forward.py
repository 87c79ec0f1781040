"""Splits in time order: from each *origin*, the start of a period, what follows is tested on a model of the past.

The scheme sorts the rows into *cells*, whose rows share their role in every split: by period, and by the origins that
they may train for or be tested from. Its `Layout` is the rule that gives each cell that role, from the cell's integer
*labels*. Periods and origins are counted from 0, and `starts` has the time at which each period starts.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, public, require_count, show
from plframe_eval.inputs.columns import Column, as_list
from plframe_eval.inputs.spans import Length, Span, require_span
from plframe_eval.splits.codes import Codes, Ints, Mask, encode_tuples
from plframe_eval.splits.horizons import Extent, complete_origins, require_extent, require_horizon, steps_ahead
from plframe_eval.splits.periods import Periods, periods_of
from plframe_eval.splits.plans.plan import Source, Split
from plframe_eval.splits.plans.roles import OUT, TEST, TRAIN, Layout
from plframe_eval.splits.plans.schemes import Scheme, read_columns, splits_of
from plframe_eval.splits.times import Moment, checked_times, count_up_to, known_times, moved


@public
def forward_splits(
    time: Column,
    *,
    every: Span | None = None,
    cutoffs: Iterable[Moment] | None = None,
    n_splits: int | None = None,
    min_train: int = 1,
    window: Extent | None = None,
    gap: Span | None = None,
    known_at: Column | None = None,
    horizon: Extent | None = None,
    last: int | None = None,
) -> ForwardSplits:
    """Time-series splits for a backtest: each period is tested on a model of earlier periods only.

    This is also called walk-forward or rolling-origin validation. A split's *origin* is the start of its first test
    period. One of `every`, `cutoffs` and `n_splits` cuts time into periods; without them, each distinct time is a
    period. Only periods that hold rows count, and rows with equal times are always in the same period.

    Parameters
    ----------
    time
        Dates, datetimes, durations, numbers or an Enum, in any order. Text, null and NaN are errors.
    every
        A calendar period in the column's time zone, such as "1d", "1w" or "3mo". For a column of numbers, a step in its
        units.
    cutoffs
        The starts of the second and later periods. An empty period is an error. A date means its midnight in the
        column's time zone. A datetime must have a time zone if the column has one, and none otherwise.
    n_splits
        The number of splits, from periods with as equal numbers of rows as ties allow.
    min_train
        How many periods come before the first test.
    window
        How far back from the origin the training rows reach: a number of periods, or a length of time such as "90d"
        or a timedelta. With a length, a row trains only if `time >= origin - window`. A `gap` comes out of the window.
        By default all earlier rows train, which is an expanding window.
    gap
        A row trains only if `time < origin - gap`. Text such as "7d" follows the calendar when the clocks change, while
        "24h" or a timedelta is elapsed time. A column of numbers takes a number.
    known_at
        A column of when each row's outcome became known. A row trains only if that is before the origin. A date counts
        as the end of that day.
    horizon
        How far from the origin the test rows reach: a number of periods, or a length of time in one unit, such as
        "14d". Horizons may overlap, so that a row is tested from several origins, or leave rows untested.
        `cv.predictions` then has the columns `origin` and `horizon`.
    last
        Keeps only that many of the latest origins, in inner splits too.

    Returns
    -------
    scheme
        A description of the splits, to pass as `folds=`.

    See Also
    --------
    time_fold : The periods as a column that can be stored.
    purged_splits : Blocks of time, tested on a model of both earlier and later rows.

    Notes
    -----
    The column `horizon` of `cv.predictions` counts steps from 1, in the unit that you wrote:

    | `horizon=` | Tests | Steps |
    |---|---|---|
    | `3` | three periods | periods, 1 to 3 |
    | `"14d"` | `origin <= time < origin + 14 days` | days, 1 to 14 |
    | `"2w"` | the same rows | weeks, 1 and 2 |
    | a timedelta | elapsed time | the largest unit, from days to microseconds, that divides it |

    - Origins that are too late for a whole horizon are left out, or are an error if `cutoffs` or `n_splits` fixed them.
      The data must reach the horizon's last step, and may stop short of its end only by a usual pause between times. A
      pause is usual if at least half of the horizons have one as long, so a weekend is usual and an outage is not. In
      monthly data 1 December stands for the whole month, but in daily data it does not.
    - If `gap` or `known_at` leaves the first periods with nothing to train on, testing starts later. That is an error
      if `cutoffs`, `n_splits` or `last` fixed the splits. A later split that lacks rows is always an error.
    - For a column of durations, `every`, `cutoffs` and `gap` are timedeltas. For a column of numbers, `window` and
      `horizon` count periods.
    - A split only chooses rows. A stored feature such as yesterday's sales is not known 14 days ahead, so lag it by the
      horizon, or use `Lag`.

    Examples
    --------
    >>> frame = pl.DataFrame({"day": [3, 1, 2, 2, 4]})
    >>> [(train.tolist(), test.tolist()) for train, test in pe.indices(frame, pe.forward_splits("day", gap=1))]
    [([1], [0]), ([1, 2, 3], [4])]
    >>> backtest = pe.forward_splits("day", horizon=3, last=2, window=2)
    >>> [(train.tolist(), test.tolist()) for train, test in pe.indices(pl.DataFrame({"day": range(8)}), backtest)]
    [([2, 3], [4, 5, 6]), ([3, 4], [5, 6, 7])]
    """
    require_count("min_train", min_train, least=1)
    require_extent("window", window)
    require_horizon(horizon)
    if last is not None:
        require_count("last", last, least=1)
    require_span("gap", gap, zero=True)
    after_last_origin = 0 if horizon is None or isinstance(horizon, Length) else int(horizon) - 1
    periods = periods_of(every, cutoffs, n_splits, untested=min_train + after_last_origin)
    return ForwardSplits(time, periods, min_train, window, gap, known_at, horizon, last)


@dataclass(frozen=True, eq=False)
class ForwardSplits(Scheme):
    """What `forward_splits` returns."""

    time: Column
    periods: Periods
    min_train: int = 1
    window: Extent | None = None
    gap: Span | None = None
    known_at: Column | None = None
    horizon: Extent | None = None
    last: int | None = None

    @property
    def columns(self) -> list[Column]:
        return [self.time, *as_list(self.known_at)]

    def splits(self, source: Source) -> list[Split]:
        """A split for each origin."""
        return self.splits_by(source, *read_columns(source, *self.columns))

    def splits_by(self, source: Source, times: pl.Series, known_at: pl.Series | None = None) -> list[Split]:
        """The splits, from the values of its columns."""
        times = checked_times("time", times)
        periods, starts = self.periods.cut(times)
        if len(starts) <= self.min_train:
            remedy = "Use shorter periods" if self.periods.cutoffs is None else "Add an earlier cutoff"
            if self.min_train > 1:
                remedy += " or lower min_train"
            raise InputError(
                f"{times.name} has {counted(len(starts), 'period')}, so none is left to test after "
                f"{self.min_train:,} for training. {remedy}."
            )
        codes, labels = self._cells(periods, starts, times, known_at)
        layout = Forward(starts, self.window, self.last, self.horizon)
        has_training, has_test = layout.sides(labels)
        origins = self._origins(starts, times, has_test)
        if not (self._is_fixed or self.last):
            # Testing starts at the first origin that has training rows.
            origins = origins[has_training[origins].argmax() :]
        if untrained := origins[~has_training[origins]].tolist():
            causes = [name for name in ("gap", "known_at") if getattr(self, name) is not None] or ["window"]
            remedy = "Raise window or min_train" if self.window else "Raise min_train"
            if "gap" in causes:
                remedy += ", or shorten the gap"
            if self.last:
                remedy += ", or lower last"
            raise InputError(
                f"no training rows are left for the period from {starts[untrained[0]]} after {' and '.join(causes)}. "
                f"{remedy}."
            )
        return splits_of(source, layout, codes, labels, tests=origins.tolist())

    def lead_times(self, splits: Sequence[Split], rows: Sequence[Ints]) -> pl.DataFrame:
        """`origin` and `horizon` for these test rows of each of these splits, one split after another."""
        layout = splits[0].layout
        assert isinstance(layout, Forward)
        times = checked_times("time", *read_columns(splits[0].source, self.time))
        origins = [split.tested for split in splits]
        steps = [
            steps_ahead(layout.starts, origin, self.horizon or 1, times.gather(test_rows))
            for origin, test_rows in zip(origins, rows, strict=True)
        ]
        origin_times = layout.starts.gather(np.repeat(origins, list(map(len, rows))))
        return pl.DataFrame({"origin": origin_times, "horizon": np.concatenate(steps, dtype=np.int32)})

    @property
    def _is_fixed(self) -> bool:
        """Whether the user chose each origin, so that leaving one out is an error."""
        return bool(self.periods.cutoffs or self.periods.count)

    def _cells(
        self, periods: Codes, starts: pl.Series, times: pl.Series, known_at: pl.Series | None
    ) -> tuple[Codes, Ints]:
        """Each row's cell, and the cells' labels as `Forward` reads them. `periods` has each row's period."""

        def origins_up_to(argument: str) -> Ints:
            """For each row, how many origins are not after its time, once they are moved by the span of that option."""
            limits = moved(argument, starts, getattr(self, argument), later=argument == "horizon")
            # Keep the limits in order: a month before 31 March at 1:00 is earlier than one before 30 March at noon.
            return count_up_to(limits.cum_min(reverse=True), times)

        lengths = [argument for argument in ("window", "horizon") if isinstance(getattr(self, argument), Length)]
        if self.gap is None and known_at is None and not lengths:
            # Each period is a cell, which may train for the next origin.
            return periods, np.arange(len(starts))[:, None] + np.arange(2)
        first_trained = np.maximum(origins_up_to("gap"), periods.astype(np.int64) + 1)
        if known_at is not None:
            first_trained = np.maximum(first_trained, count_up_to(starts, known_times(known_at, times)))
        return encode_tuples(periods, first_trained, *map(origins_up_to, lengths))

    def _origins(self, starts: pl.Series, times: pl.Series, has_test: Mask) -> Ints:
        """The origins to test from, as far as the test rows decide. `has_test` says which origins have any."""
        stop = len(starts) if self.horizon is None else complete_origins(starts, self.horizon, times)
        # With n_splits, the periods from `stop` on were cut only to fill the last horizon.
        has_fillers = self.periods.count and not isinstance(self.horizon, Length)
        origins = np.arange(self.min_train, stop if has_fillers else len(starts))
        # Without `last`, this slice keeps them all.
        latest = slice(-(self.last or 0), None)
        if self._is_fixed:
            origins = origins[latest]
        usable = has_test[origins] & (origins < stop)
        if not usable.any() or (self._is_fixed and not usable.all()):
            raise InputError(
                f"the rows do not fill a horizon of {show(self.horizon)} from {starts[int(origins[usable.argmin()])]}; "
                f"{times.name} ends at {times.max()!s}. Change the horizon, or test from other origins with every=, "
                "cutoffs= or min_train=."
            )
        if self.last and usable.sum() < self.last:
            raise InputError(
                f"last={self.last:,} asks for more splits than the {usable.sum():,} that {times.name} has. "
                "Lower it, or use shorter periods."
            )
        return origins[usable][latest]


@dataclass(frozen=True, eq=False)
class Forward(Layout):
    """Earlier rows train. A split's number is the period whose start is its origin.

    A cell's labels are its period and the first origin that it may train for. Where `window` is a length of time, the
    next is the first origin that it is too old for. Where `horizon` is, the last is the first origin that tests it.
    """

    starts: pl.Series
    window: Extent | None
    last: int | None = None
    horizon: Extent | None = None

    @property
    def advice(self) -> str:  # type: ignore[override]
        """The error's advice when too few origins remain for inner splits."""
        change = "Raise min_train (and window)" if self.window else "Raise min_train"
        aim = "more periods to train on"
        if self.last:
            change = "Change last or window"
            aim = "more origins before it"
        return (
            f"{change} in forward_splits, so that the first split has {aim} (with cutoffs=, add an earlier cutoff too)"
        )

    def tests(self, labels: Ints, available: Mask) -> list[int]:
        """The origins that have both training and test rows among the available cells, or the `last` of them."""
        has_training, has_test = self.sides(labels[available])
        # An origin whose horizon runs on past the available periods would be tested on only its nearest part.
        is_beyond = labels[:, 0] > labels[available, 0].max(initial=-1)
        stop = self._tested_from(labels[is_beyond]).min(initial=len(has_test))
        tests: list[int] = np.flatnonzero((has_training & has_test)[:stop]).tolist()
        return tests[-(self.last or 0) :]

    def sides(self, labels: Ints) -> tuple[Mask, Mask]:
        """For each origin, whether any of these cells trains for it, and whether any is tested from it."""

        def covered(first: Ints, stop: Ints) -> Mask:
            """For each origin, whether it is in any of the ranges from `first` up to `stop`."""
            opened, closed = (np.bincount(ends[first < stop], minlength=len(self.starts) + 1) for ends in (first, stop))
            return np.cumsum(opened - closed)[:-1] > 0

        return covered(labels[:, 1], self._too_old_for(labels)), covered(self._tested_from(labels), labels[:, 0] + 1)

    def roles(self, labels: Ints, tested: int) -> Ints:
        """Each cell's role from the origin `tested`."""
        trains = (labels[:, 1] <= tested) & (tested < self._too_old_for(labels))
        is_tested = (self._tested_from(labels) <= tested) & (tested <= labels[:, 0])
        return np.where(is_tested, TEST, np.where(trains, TRAIN, OUT))

    def label(self, tested: int) -> str:
        return f"the {'period' if self.horizon is None else 'horizon'} from {show(self.starts[tested])}"

    def value(self, tested: int) -> pl.Series | None:
        """The origin."""
        return self.starts.slice(tested, 1)

    def selector(self, tests: list[int], removed: int | None) -> int:
        """The position of the latest split, which is most like the future."""
        return len(tests) - 1

    def _too_old_for(self, labels: Ints) -> Ints:
        """For each cell, the first origin whose window no longer reaches back to it."""
        if isinstance(self.window, Length):
            return labels[:, 2]
        count = len(self.starts)
        return np.minimum(labels[:, 0] + 1 + min(self.window or count, count), count)

    def _tested_from(self, labels: Ints) -> Ints:
        """For each cell, the first origin whose horizon reaches it."""
        if isinstance(self.horizon, Length):
            return labels[:, -1]
        return np.maximum(labels[:, 0] + 1 - min(self.horizon or 1, len(self.starts)), 0)
