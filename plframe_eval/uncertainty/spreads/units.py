"""Which cluster and which period of time each row is in."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.engine.request import Request
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, keyword, show, worded

UNIT, PERIOD = "unit", "period"

MOST_UNITS = 2**21
"""Beyond this many rows, clusters are dealt into buckets by a hash of their keys, so that memory stays flat.

A union of independent clusters is itself one, so this costs only degrees of freedom.
"""
_FEWER_WITH_TIME = 8
_FEWEST_BUCKETS, _MOST_BUCKETS = 2**7, 2**14
# A period is a day, since what moves the errors of a model mostly lasts that long. A shorter span has this many.
_FEWEST_DAYS = 30
# Numbers have no days, so their range is cut finely. Whole numbers that span no more each keep a period.
_STEPS = 2**12


@dataclass(frozen=True, eq=False)
class UnitKeys:
    """Expressions for a row's `unit` and `period`. Without a unit, each row or ranked list is its own."""

    unit: pl.Expr | None = None
    period: pl.Expr | None = None
    """A whole number that rises with time."""
    is_bucketed: bool = False

    @property
    def columns(self) -> dict[str, pl.Expr]:
        keys = {UNIT: self.unit, PERIOD: self.period}
        return {name: key for name, key in keys.items() if key is not None}


class Units:
    """A call's `cluster=` and `time=`. Creating it asks the first pass for the range of the times."""

    def __init__(self, request: Request, seed: int) -> None:
        self._cluster, self._seed = request.units.get("cluster", []), seed
        self._time: pl.Expr | None = None
        for column in request.units.get("time", []):
            self._time, self._dtype = pl.col(column), request.survey.schema[column]
            _require_time(request, column)
            moment = _as_number(self._time, self._dtype)
            finite = pl.when(moment.is_finite()).then(moment)
            self._range = request.survey.recorder.min(finite), request.survey.recorder.max(finite)
            request.survey.want_overall(*self._range)

    def keys(self, found: Findings) -> UnitKeys:
        period, n_periods = (None, 1) if self._time is None else self._periods(self._time, found)
        if not self._cluster:
            return UnitKeys(None, period)
        # A Categorical's codes differ from process to process; its text does not.
        keys = [
            pl.col(key).cast(pl.String) if found.schema[key] == pl.Categorical else pl.col(key) for key in self._cluster
        ]
        unit = (keys[0] if len(keys) == 1 else pl.struct(keys)).hash(self._seed % 2**64)
        # With a time there are sums for each cluster in each period, which may be as many as the rows.
        most_units = MOST_UNITS if period is None else MOST_UNITS // _FEWER_WITH_TIME
        if found.overall(found.size) <= most_units:
            return UnitKeys(unit, period)
        n_buckets = most_units // (4 * len(found.slices) * n_periods)
        return UnitKeys(unit % int(np.clip(n_buckets, _FEWEST_BUCKETS, _MOST_BUCKETS)), period, is_bucketed=True)

    def _periods(self, time: pl.Expr, found: Findings) -> tuple[pl.Expr, int]:
        """Each row's period, and how many there can be."""
        first, last = (found.overall(end) or 0.0 for end in self._range)
        count = _STEPS
        if self._dtype in (pl.Date, pl.Datetime):
            if self._dtype == pl.Date or last - first >= _FEWEST_DAYS:
                return time.dt.date().cast(pl.Int32), math.ceil(last - first) + 1
            count = _FEWEST_DAYS
        place = (_as_number(time, self._dtype) - first) / (last - first or 1)
        return (place * count).clip(0, count - 1).cast(pl.Int32, strict=False), count


def _as_number(time: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A time as a Float64; in days if it is on the calendar."""
    if isinstance(dtype, pl.Datetime):
        return time.to_physical() / (86_400 * {"ms": 1e3, "us": 1e6, "ns": 1e9}[dtype.time_unit])
    return (time if dtype.is_numeric() else time.to_physical()).cast(pl.Float64)


def _require_time(request: Request, column: str) -> None:
    dtype, name = request.survey.schema[column], show(request.names[column])
    if len(request.units["time"]) > 1:
        raise InputError(f"{keyword('time')} takes one column. Combine its parts, as with pl.date(...).")
    if not (dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Enum):
        advice = worded(f"Parse it first, as in pl.col({name}).str.to_date().", command="Write dates as 2024-03-01.")
        raise InputError(f"{keyword('time')} needs dates, times or numbers; {name} is {dtype}. {advice}")
