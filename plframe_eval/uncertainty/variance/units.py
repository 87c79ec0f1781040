"""Which cluster and which period of time each row is in, for a call's `cluster=` and `time=`.

A `Request` is a checked call with its rows. Its `survey` is the first pass over those rows, which is asked for totals
while the call is planned. The `Findings` hold those totals once it has run.
"""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.engine.request import Request
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, keyword, show, worded

# The columns of a table of deviations. It says how far (`deviation`) the `rows` of one `unit`, such as a cluster, in
# one `period` move the estimate at position `owner`.
OWNER = "owner"
UNIT = "unit"
PERIOD = "period"
DEVIATION = "deviation"
ROWS = "rows"
OF_ONE_OWNER = {UNIT: pl.UInt64(), PERIOD: pl.Int32(), DEVIATION: pl.Float64(), ROWS: pl.Float64()}
"""Their types, but for `owner`."""

MOST_UNITS = 2**21
"""Beyond this many rows, clusters are merged at random, by a hash of their keys, so that memory stays flat.

A union of independent clusters is itself independent of the rest, so this costs only degrees of freedom.
"""
# With a time there are sums for each cluster in each period, which take more memory, so merging starts sooner.
_FEWER_WITH_TIME = 8
# How many merged clusters there may be. Their standard error is good to 1 / sqrt(2 * number): from 6% to 0.6%.
_MERGED_CLUSTERS = (2**7, 2**14)
# A period is a day, since what moves the errors of a model mostly lasts that long. A span of fewer days than this is
# cut into this many periods.
_FEWEST_DAYS = 30
# Numbers have no days, so their range is cut finely. Whole numbers that span no more than this each keep a period.
_PERIODS_OF_NUMBERS = 2**12
_SECONDS_A_DAY = 86_400


@dataclass(frozen=True, eq=False)
class UnitKeys:
    """What says which unit and period a row is in."""

    columns: dict[str, pl.Expr]
    """`unit`, a hash of the row's cluster, and `period`, a whole number that rises with time. Either may be absent.

    Without a unit, each row or ranked list is its own.
    """
    are_merged: bool = False
    """Whether the units are merged clusters, which are numbered from 0."""


class Units:
    """A call's `cluster=` and `time=`. Creating it checks the time, and asks the first pass for its range."""

    def __init__(self, request: Request, seed: int) -> None:
        self._units = request.units
        self._seed = seed
        survey = request.survey
        for column in request.units["time"]:
            _require_time(request, column)
            moment = _as_number(pl.col(column), survey.schema[column])
            finite = pl.when(moment.is_finite()).then(moment)
            self._time_range = survey.recorder.min(finite), survey.recorder.max(finite)
            survey.want_overall(*self._time_range)

    def keys(self, findings: Findings) -> UnitKeys:
        """The expressions for each row's unit and period."""
        periods = {}
        n_periods = 1
        for column in self._units["time"]:
            periods[PERIOD], n_periods = self._periods(column, findings)
        if not self._units["cluster"]:
            return UnitKeys(periods)
        # A Categorical's codes differ from process to process; its text does not.
        keys = [
            pl.col(key).cast(pl.String) if findings.schema[key] == pl.Categorical else pl.col(key)
            for key in self._units["cluster"]
        ]
        unit = (keys[0] if len(keys) == 1 else pl.struct(keys)).hash(self._seed % 2**64)
        most_units = MOST_UNITS // _FEWER_WITH_TIME if periods else MOST_UNITS
        if findings.overall(findings.size) <= most_units:
            return UnitKeys({UNIT: unit, **periods})
        # The sums of all slices and periods get a quarter of the room, as copies are made while they are added up.
        n_merged = np.clip(most_units // (4 * len(findings.slices) * n_periods), *_MERGED_CLUSTERS)
        return UnitKeys({UNIT: unit % int(n_merged), **periods}, are_merged=True)

    def _periods(self, column: str, findings: Findings) -> tuple[pl.Expr, int]:
        """Each row's period, and how many periods there can be."""
        dtype = findings.schema[column]
        first, last = (findings.overall(end) or 0.0 for end in self._time_range)
        if dtype == pl.Date or (dtype == pl.Datetime and last - first >= _FEWEST_DAYS):
            return pl.col(column).dt.date().cast(pl.Int32), math.ceil(last - first) + 1
        count = _FEWEST_DAYS if dtype == pl.Datetime else _PERIODS_OF_NUMBERS
        share_of_span = (_as_number(pl.col(column), dtype) - first) / (last - first or 1)
        return (share_of_span * count).clip(0, count - 1).cast(pl.Int32, strict=False), count


def _as_number(time: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A time as a Float64; in days if it is on the calendar."""
    if isinstance(dtype, pl.Datetime):
        return time.to_physical() / (_SECONDS_A_DAY * {"ms": 1e3, "us": 1e6, "ns": 1e9}[dtype.time_unit])
    return (time if dtype.is_numeric() else time.to_physical()).cast(pl.Float64)


def _require_time(request: Request, column: str) -> None:
    if len(request.units["time"]) > 1:
        raise InputError(f"{keyword('time')} takes one column. Combine its parts, as with pl.date(...).")
    dtype = request.survey.schema[column]
    if not (dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Enum):
        name = show(request.names[column])
        advice = worded(f"Parse it first, as in pl.col({name}).str.to_date().", command="Write dates as 2024-03-01.")
        raise InputError(f"{keyword('time')} needs dates, times or numbers; {name} is {dtype}. {advice}")
