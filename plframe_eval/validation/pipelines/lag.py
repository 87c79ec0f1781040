"""`Lag`, the step that gives each row an earlier target of its series.

A `Step` learns from the training rows that a pipeline hands it, and its `FittedStep` adds columns to any rows. A `Task`
names the target, the weights and the classes. `FitRows` are the training rows among those of a table. A cell is the
rows that have the same role in every split, and a `FoldShare` is a split with the cells that get lags from it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, concerning, show
from plframe_eval.inputs.columns import unused_name
from plframe_eval.inputs.history import History, history_of, looked_back, require_every
from plframe_eval.inputs.spans import Span, is_calendar, require_fitting_span, zone_of
from plframe_eval.models.baseline import averaged_rows
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.table import pick, side_by_side
from plframe_eval.models.data.task import Task
from plframe_eval.splits.codes import Codes, Mask
from plframe_eval.splits.times import checked_times
from plframe_eval.validation.pipelines.cross_fitting import FoldShare
from plframe_eval.validation.pipelines.lookup import Lookup
from plframe_eval.validation.pipelines.step import FittedStep, Step, key_names
from plframe_eval.validation.pipelines.target_mean import KeyGroups


@dataclass(frozen=True, eq=False)
class Lag(Step):
    """A step of a `Pipeline` that adds a lag feature: the latest known target a whole number of `every` earlier.

    Only training rows are known, so it cannot look past a backtest's origin: with `every="7d"`, a Monday three weeks
    on gets the last Monday before the origin. That is the seasonal naive forecast. If the day a week before is missing,
    the row gets the week before that, and so on. A row with no such earlier row, as in a new store, gets null. For the
    naive forecast, fill those with `pl.col("lag").fill_null(0)`.

    A training row gets its lag without its own fold, so a model learns from lags as old as those that it will be given,
    `gap` and `horizon` included. A row that no inner split tests, as in the first period or under a holdout, gets its
    lag from the earlier training rows. So `Lag` keeps the first period, and needs no folds.

    A fitted `Lag` can answer for past times too, so it keeps the target of each series and time, in 2 to 16 bytes. It
    knows nothing later: to forecast from a later day, fit again.

    Parameters
    ----------
    time
        The name of a column of dates, datetimes, durations or numbers, in any order. Null and NaN are errors. Rows of
        one series and time give their weighted mean.
    every
        The season. Days and weeks, as in "7d", follow the wall clock in the column's time zone. So do "1mo", "1q" and
        "1y", where a month's last day also matches those of other months. "24h" or a timedelta is elapsed time. A
        column of numbers takes a number.
    by
        The names of the columns that tell the series apart. Null is a key like any other.
    name
        What to call the column, a Float64. Of two classes it holds 1 for the positive one. More classes have a column
        each, such as "lag_red".

    Returns
    -------
    Lag
        A step for a `Pipeline`.

    See Also
    --------
    Pipeline : Holds the steps.
    forward_splits : The origins of a backtest.
    naive_error : This forecast's error on the training rows, which is the scale of `mase`.

    Examples
    --------
    >>> sales = pl.DataFrame({"day": [1, 2, 3, 5], "sold": [10, 20, 30, 50]})
    >>> naive = pe.Pipeline([pe.Lag("day", every=2)], pl.col("lag")).fit(sales, target="sold")
    >>> naive.predict(pl.DataFrame({"day": [6, 7, 9]}))["prediction"].to_list()
    [20.0, 50.0, 50.0]
    """

    time: str
    _: KW_ONLY
    every: Span
    by: str | Sequence[str] | None = None
    name: str = "lag"

    _uses_target = True
    _reads_only_past = True

    def __post_init__(self) -> None:
        with concerning("Lag"):
            require_every(self.every)
            for argument, name in {"time": self.time, "name": self.name}.items():
                if not isinstance(name, str):
                    raise InputError(
                        f"{argument}= takes a column's name; got {show(name)}. "
                        "Compute a column in an earlier step, and name it here."
                    )
            if self.time in self._keys:
                raise InputError(f"{show(self.time)} is the time, so as a key it leaves no earlier row. Remove it.")

    @property
    def _keys(self) -> tuple[str, ...]:
        return key_names(self.by)

    def _columns(self) -> Sequence[str]:
        return (self.time, *self._keys)

    def _made(self, task: Task) -> Sequence[str]:
        return [f"{self.name}_{label}" for label in task.class_names] if task.is_multiclass else [self.name]

    def _check(self, schema: pl.Schema, task: Task) -> None:
        _checked(pl.Series(self.time, dtype=schema[self.time]), self.every)

    def _fit(self, training: pl.DataFrame, task: Task) -> FittedLag:
        series, history = self._history(training, task)
        slots, entries = (pl.DataFrame(list(map(_narrowed, frame))) for frame in history)
        times = pl.DataFrame(schema={"time": training.schema[self.time]})
        return FittedLag(self, tuple(self._made(task)), series, slots, entries, times)

    def _out_of_fold(self, rows: FitRows, shares: Sequence[FoldShare], is_wanted: Mask) -> pl.DataFrame | None:
        """The lags of the table's wanted rows, each from the training rows of its share's split.

        One history serves all the splits, which is much faster than a fit for each period. It gives None if rows of one
        series and time are in different cells, since their mean then depends on the split.
        """
        task = rows.task
        cells = shares[0].split.cells
        frame = pick(rows.table.frame, [*self._columns(), *task.outcome])
        positions = rows.positions()
        if (weights := task.weights(frame)) is not None:
            positions = positions[weights[positions] > 0]
        series, history = self._history(frame[positions], task, cell=cells.codes[positions])
        if history.entries["cell"].has_nulls():
            return None

        split_of_cell = np.zeros(cells.count, np.intp)
        for at, share in enumerate(shares):
            split_of_cell[share.cells] = at
        is_known = np.array([share.split.weights("fit") > 0 for share in shares])
        wanted = frame.filter(is_wanted)
        asking = {
            "series": series._transform(wanted).to_series(),
            "time": _checked(wanted[self.time], self.every),
            "split": split_of_cell[cells.codes[is_wanted]],
        }
        return _named(looked_back(history, pl.DataFrame(asking), self.every, is_known), self._made(task))

    def _history(self, training: pl.DataFrame, task: Task, **others: Codes) -> tuple[Lookup, History]:
        """A table that numbers these rows' series, and the history of their targets. `others` are more columns."""
        times = _checked(training[self.time], self.every)
        numbers, series = _numbered(training, self._keys)
        targets = {str(at): values for at, values in enumerate(averaged_rows(training, task))}
        weights = {} if task.weight is None else {"weight": task.weights(training)}
        rows = pl.DataFrame({"series": numbers, "time": times, **targets, **weights, **others})
        return series, history_of(rows, list(targets), self.every)

    def _next_task(self, task: Task, made: Sequence[str]) -> Task:
        """The classes' columns sum to 1, so a linear model without a penalty must leave one out."""
        task = super()._next_task(task, made)
        return replace(task, redundant=(*task.redundant, made[-1])) if task.is_multiclass else task


@dataclass(frozen=True, eq=False)
class FittedLag(FittedStep):
    """The targets of the training rows, by series and time."""

    step: Lag
    made: tuple[str, ...]
    # Gives each row the number of its series.
    series: Lookup = field(repr=False)
    # The two frames of a `History`. As fields of their own, they are pickled in a format that any Polars reads.
    slots: pl.DataFrame = field(repr=False)
    entries: pl.DataFrame = field(repr=False)
    # A column without rows, for the type of the training rows' times.
    times: pl.DataFrame = field(repr=False)

    def _columns(self) -> Sequence[str]:
        return self.step._columns()

    def _transform(self, frame: pl.DataFrame) -> pl.DataFrame:
        step = self.step
        times = _on_same_clock(_checked(frame[step.time], step.every), self.times.to_series())
        rows = pl.DataFrame({"series": self.series._transform(frame).to_series(), "time": times})
        return _named(looked_back(History(self.slots, self.entries), rows, step.every), self.made)


def _named(lags: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """The values that `looked_back` gives, as a step's columns."""
    return pl.DataFrame(dict(zip(names, lags.drop("spans").cast(pl.Float64), strict=True)))


def _narrowed(column: pl.Series) -> pl.Series:
    """The column in the smallest type that holds it exactly. Counts and classes take a byte or two, not eight."""
    for dtype in (pl.Int8, pl.Int16, pl.Int32, pl.Float32 if column.dtype.is_float() else pl.Int64):
        narrow = column.cast(dtype, strict=False)
        if narrow.cast(column.dtype).equals(column):
            return narrow
    return column


def _numbered(training: pl.DataFrame, keys: tuple[str, ...]) -> tuple[Codes, Lookup]:
    """The number of each row's series, and a table that gives other rows theirs. Without keys there is one series."""
    if not keys:
        return np.zeros(training.height, np.uint8), Lookup((), pl.DataFrame({"series": [0]}))
    groups = KeyGroups.of(pick(training, keys))
    numbers = pl.int_range(groups.count, eager=True).alias(unused_name("series", keys))
    return groups.codes, Lookup(keys, side_by_side([*groups.keys, numbers]))


def _checked(times: pl.Series, every: Span) -> pl.Series:
    """The times, named as messages show them, unless some are missing or the span cannot measure them."""
    times = checked_times("time", times.alias(show(times.name)))
    if not (is_calendar(times.dtype) or times.dtype == pl.Duration or times.dtype.is_numeric()):
        raise InputError(f"time column {times.name} is {times.dtype}, but must hold dates, datetimes or numbers.")
    require_fitting_span("every", every, times)
    if times.dtype.is_float() and times.is_infinite().any():
        raise InputError(f"time column {times.name} has an infinite value. Drop those rows first.")
    return times


def _on_same_clock(times: pl.Series, trained: pl.Series) -> pl.Series:
    """New times in the zone of the training rows', unless they are another kind of time."""
    zone = zone_of(trained)
    if is_calendar(times.dtype) != is_calendar(trained.dtype) or (zone is None) != (zone_of(times) is None):
        raise InputError(f"time column {times.name} is {times.dtype}, but was {trained.dtype} in training. Convert it.")
    return times if zone is None else times.dt.convert_time_zone(zone)
