"""The spread of estimates whose rows move together when they are near in time.

The deviations are summed by period. Slow cosine waves over those sums are nearly independent, and each varies as the
whole estimate does, so their mean square is its variance, with a degree of freedom for each wave. That is the equally
weighted cosine estimator of Lazarus, Lewis, Stock and Watson (2018).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.uncertainty.spreads.spread import LEAST_UNITS, Spread
from plframe_eval.uncertainty.spreads.units import PERIOD, UNIT

OWNER, DEVIATION, ROWS = "owner", "deviation", "rows"
"""The columns of deviations beside `unit` and `period`. `owner` is the position of the estimate that is moved."""
LASTING = "the errors last about as long as the rows span"
FEW_PERIODS = f"fewer than {LEAST_UNITS} periods"

# More would narrow an interval by 6% at most, and would trust that the errors pass more quickly.
_MOST_WAVES = 20
# Periods are merged into stretches, so that the noise of their rows does not hide what lasts. There are this many for
# each wave, unless the periods are few.
_STRETCHES_PER_WAVE, _FEW_PERIODS = 4, 36
# Below this many independent periods' worth, the sample cannot tell a lasting error from the value itself.
_LEAST_INDEPENDENT = 2.5


def over_time(spread: Spread, deviations: pl.DataFrame, size: Array, *, crossed: bool, is_asked: bool = True) -> Spread:
    """The `spread` of independent units, widened for what neighbouring periods have in common.

    `size` is that of each estimate. `crossed` says that the units are clusters which may span periods.
    A few periods cannot show how far periods differ. If time `is_asked` for, they give no interval; otherwise they
    count only if they plainly differ.
    """
    dated = deviations.drop_nulls(PERIOD)
    periods = _numbered_periods(dated)
    series = _Series(
        periods.group_by(OWNER, "place").agg(pl.sum(DEVIATION, ROWS), periods=pl.len()).sort(OWNER, "place"), len(size)
    )
    apart = Spread.of_deviations(series.owner, series.deviation, size, "periods")
    with np.errstate(all="ignore"):
        persistence = series.persistence(None if crossed else spread, apart)
        independent = series.length * (1 - persistence) / (1 + persistence)
        error = np.sqrt(series.variance(persistence)) * (apart.error > 0)
        # A few waves can all be small by luck. Where the persistence is plain, it sets a floor of its own.
        is_plain = persistence > 1 / np.sqrt(series.length)
        error = np.where(is_plain, np.maximum(error, apart.error * np.sqrt(series.length / independent)), error)
        together = replace(apart, error=error).with_freedom_at_most(series.n_waves)
        if crossed:
            together = together.plus(_across_periods(spread, dated, periods, series))
    is_long = series.length >= LEAST_UNITS
    widened = spread.or_wider(apart.replaced(is_long, together), is_expected=is_long)
    widened = widened.refused(~is_long & is_asked, FEW_PERIODS)
    return widened.refused(is_long & (independent < _LEAST_INDEPENDENT), LASTING)


@dataclass(frozen=True, eq=False)
class _Series:
    """For `count` estimates, the `deviation` of each stretch of `periods`, by `owner` and then by `place` from 0."""

    sums: pl.DataFrame
    count: int

    @cached_property
    def owner(self) -> Array:
        return self.sums[OWNER].cast(pl.Int64).to_numpy()

    @cached_property
    def deviation(self) -> Array:
        return self.sums[DEVIATION].to_numpy()

    @cached_property
    def length(self) -> Array:
        return np.bincount(self.owner, minlength=self.count)

    @cached_property
    def n_waves(self) -> Array:
        return _n_waves(self._total(self.sums["periods"].to_numpy()))

    def wave(self, number: int) -> Array:
        """The height of a cosine wave in each period."""
        heights: Array = np.sqrt(2) * np.cos(np.pi * number * self._phase)
        return heights

    def persistence(self, of_rows: Spread | None, apart: Spread) -> Array:
        """The correlation of neighbouring periods, from Durbin and Watson's statistic.

        Where periods hold several independent rows, it is at most the share of their variance that is not those rows'.
        """
        relative = self.deviation / apart.error[self.owner]
        steps = np.diff(relative, prepend=0) * (np.diff(self.owner, prepend=-1) == 0)
        correlation = 1 - self._total(steps**2) / self._total(relative**2) / 2
        if of_rows is not None:
            per_period = of_rows.units / self.length
            noise = ((of_rows.error / apart.error) ** 2 * per_period - 1) / (per_period - 1)
            correlation = np.where(per_period >= 2, np.minimum(correlation, 1 - noise), correlation)
        return np.nan_to_num(correlation).clip(0, 1)

    def variance(self, persistence: Array) -> Array:
        """The waves' mean square.

        Persistent errors put less into a wave than into the mean. Each wave is scaled up by what an AR(1) series loses,
        as in Andrews and Monahan (1992), for a persistence one standard error above that which the sample shows.
        """
        likely = np.tanh(np.arctanh(persistence) + 1 / np.sqrt(self.length)) * (persistence > 0)
        squares = np.zeros(self.count)
        for number in range(1, int(self.n_waves.max(initial=0)) + 1):
            loss = 1 + 2 * likely * (1 - np.cos(np.pi * number / self.length)) / (1 - likely) ** 2
            squares += np.where(number <= self.n_waves, loss * self._total(self.deviation * self.wave(number)) ** 2, 0)
        variance: Array = squares / self.n_waves
        return variance

    @cached_property
    def _phase(self) -> Array:
        """The middle of each period, from 0 to 1. Its length follows its rows, so that no wave is like the mean."""
        rows = pl.col(ROWS)
        return self.sums.select(((rows.cum_sum() - rows / 2) / rows.sum()).over(OWNER)).to_series().to_numpy()

    def _total(self, terms: Array) -> Array:
        return np.bincount(self.owner, terms, self.count)


def _n_waves(n_periods: Array) -> Array:
    """Lazarus, Lewis, Stock and Watson's rule, but no fewer than the fewest clusters would give."""
    waves: Array = np.floor(0.4 * n_periods ** (2 / 3)).clip(LEAST_UNITS - 1, _MOST_WAVES)
    return waves


def _numbered_periods(dated: pl.DataFrame) -> pl.DataFrame:
    """`owner, period, deviation, rows, place`. The places close the gaps between the periods that have rows."""
    periods = dated.group_by(OWNER, PERIOD).agg(pl.sum(DEVIATION, ROWS)).sort(OWNER, PERIOD)
    count, position = periods.select(pl.len().over(OWNER), pl.int_range(pl.len()).over(OWNER).alias("at")).to_numpy().T
    most_stretches = np.maximum(_STRETCHES_PER_WAVE * _n_waves(count), _FEW_PERIODS)
    return periods.with_columns(place=(position // np.ceil(count / most_stretches)).astype(np.int64))


def _across_periods(spread: Spread, dated: pl.DataFrame, periods: pl.DataFrame, series: _Series) -> Spread:
    """The part of the clusters' spread that the waves do not already hold, as in Thompson's (2011) two-way variance."""
    places = periods.join(series.sums.with_row_index("position"), on=[OWNER, "place"]).select(OWNER, PERIOD, "position")
    cells = dated.drop_nulls(UNIT).join(places, on=[OWNER, PERIOD]).sort(OWNER, UNIT)
    cluster = cells.select(pl.struct(OWNER, UNIT).rle_id().cast(pl.Int64)).to_series().to_numpy()
    position, deviation = cells["position"].cast(pl.Int64).to_numpy(), cells[DEVIATION].to_numpy()
    owner = series.owner[position[np.diff(cluster, prepend=-1) > 0]]
    shared = np.zeros(series.count)
    for number in range(1, int(series.n_waves.max(initial=0)) + 1):
        squares = np.bincount(cluster, deviation * series.wave(number)[position]) ** 2
        shared += np.bincount(owner, squares, series.count) * (number <= series.n_waves) / series.n_waves
    return replace(spread, error=np.sqrt(np.maximum(spread.error**2 - shared, 0)))
