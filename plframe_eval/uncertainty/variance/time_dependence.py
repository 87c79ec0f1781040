"""The standard error of estimates whose rows are correlated when they are near in time.

The rows' *deviations*, how far they move an estimate, are summed by period. The projections of those sums on slow
cosines are nearly independent, and each varies as the whole estimate does. So their mean square is its variance, with
a degree of freedom for each cosine. That is the equally weighted cosine estimator of Lazarus, Lewis, Stock and Watson
(2018).

Many estimates are handled at once: `owner` is the position of one in the arrays of a `Variability`, which holds their
standard errors and degrees of freedom, and any reason for having none.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.uncertainty.variance.units import DEVIATION, OWNER, PERIOD, ROWS, UNIT
from plframe_eval.uncertainty.variance.variability import LEAST_UNITS, Variability, indices

# Reasons for having no interval, as results word them.
LASTING = "the errors last about as long as the rows span"
FEW_PERIODS = f"fewer than {LEAST_UNITS} periods"

# More cosines would narrow an interval by 6% at most, and would trust that the correlation dies out more quickly.
_MOST_COSINES = 20
# Neighbouring periods are merged into windows, so that the noise of their rows does not hide a slow correlation. There
# are up to this many windows for each cosine, but no merging while the periods are as few as `_MOST_UNMERGED`.
_WINDOWS_PER_COSINE = 4
_MOST_UNMERGED = 36
# Below this effective number of independent windows, the sample cannot tell a lasting error from the value itself.
_LEAST_INDEPENDENT = 2.5
# Even the fewest cosines understate an error by more than this factor in only 0.3% of samples.
_MOST_RATIO_BY_CHANCE = 5


@np.errstate(all="ignore")
def widened_for_time(
    of_units: Variability, deviations: pl.DataFrame, size: Array, *, crossed: bool, is_asked: bool = True
) -> Variability:
    """The variability `of_units` that were taken to be independent, widened for the correlation of nearby periods.

    `deviations` has `owner, unit, period, deviation, rows`, and `size` is the magnitude of each estimate. `crossed`
    says that the units are clusters which may span periods. A few periods cannot show how far periods differ. If time
    `is_asked` for, they give no interval; otherwise they count only if they differ significantly.
    """
    series = _Series(deviations.drop_nulls(PERIOD), len(size))
    of_windows = Variability.of_deviations(series.owner, series.deviation, size, "periods")
    correlation = series.autocorrelation(of_windows.error)
    if not crossed:
        # Where a window holds several independent units, only the variance beyond theirs can be shared with the next.
        per_window = of_units.units / series.length
        noise_share = ((of_units.error / of_windows.error) ** 2 * per_window - 1) / (per_window - 1)
        correlation = np.where(per_window >= 2, np.minimum(correlation, 1 - noise_share), correlation)
    correlation = np.nan_to_num(correlation).clip(0, 1)

    error = np.sqrt(series.long_run_variance(correlation)) * (of_windows.error > 0)
    # A few cosines can all be small by chance. So where the correlation exceeds its own standard error, the error is
    # at least that of the mean of an AR(1) series, whose variance is larger by this factor.
    inflation = (1 + correlation) / (1 - correlation)
    is_correlated = correlation > 1 / np.sqrt(series.length)
    error = np.where(is_correlated, np.maximum(error, of_windows.error * np.sqrt(inflation)), error)
    long_run = replace(of_windows, error=error).with_freedom_at_most(series.n_cosines)
    if crossed:
        # Thompson's (2011) two-way variance: that of time plus that of the clusters, less what both count.
        beyond_time = np.sqrt(np.maximum(of_units.error**2 - series.variance_within_clusters(), 0))
        long_run = long_run.plus(replace(of_units, error=beyond_time))

    is_long = series.length >= LEAST_UNITS
    widened = of_units.or_wider(of_windows.replaced(is_long, long_run), is_expected=is_long)
    # A long-run error below the units' may well be so by chance, which matters in the far tails that many tests at once
    # reach. So its few degrees of freedom still count there, and grow only by the ratio of the errors. In simulations,
    # any higher power of that ratio lets the ranges of a leaderboard fail too often.
    ratio = widened.error / long_run.error
    could_be_chance = is_long & (ratio < _MOST_RATIO_BY_CHANCE)
    widened = replace(widened, tail_freedom=np.where(could_be_chance, long_run.freedom * ratio, np.nan))
    widened = widened.refused(~is_long & is_asked, FEW_PERIODS)
    return widened.refused(is_long & (series.length / inflation < _LEAST_INDEPENDENT), LASTING)


class _Series:
    """The time series of the deviations of `count` estimates, in windows of consecutive periods that have rows.

    `owner` and `deviation` have an entry for each window, by owner and then in order of time. `length`, the number of
    windows, and `n_cosines` have one for each estimate.
    """

    def __init__(self, deviations: pl.DataFrame, count: int) -> None:
        self._deviations = deviations
        self._count = count
        periods = deviations.group_by(OWNER, PERIOD).agg(pl.sum(DEVIATION, ROWS)).sort(OWNER, PERIOD)
        owner = indices(periods[OWNER])
        n_periods = np.bincount(owner, minlength=count)
        # Lazarus, Lewis, Stock and Watson's 0.4 T^(2/3), but no fewer degrees of freedom than the fewest units give.
        self.n_cosines: Array = np.floor(0.4 * n_periods ** (2 / 3)).clip(LEAST_UNITS - 1, _MOST_COSINES)
        periods_per_window = np.ceil(n_periods / np.maximum(_WINDOWS_PER_COSINE * self.n_cosines, _MOST_UNMERGED))
        starts_window = (np.arange(len(owner)) - owner.searchsorted(owner)) % periods_per_window[owner] == 0
        self._periods = periods.with_columns(window=starts_window.cumsum() - 1)

        windows = self._periods.group_by(OWNER, "window", maintain_order=True).agg(pl.sum(DEVIATION, ROWS))
        self.owner = owner[starts_window]
        self.deviation = windows[DEVIATION].to_numpy()
        self.length = np.bincount(self.owner, minlength=count)
        # Time runs from 0 to 1 in step with the rows, so that no cosine is correlated with the mean.
        rows = pl.col(ROWS)
        self._middle = windows.select(((rows.cum_sum() - rows / 2) / rows.sum()).over(OWNER)).to_series().to_numpy()

    def autocorrelation(self, error: Array) -> Array:
        """The correlation of neighbouring windows, from Durbin and Watson's statistic. `error` only sets the scale."""
        scaled = self.deviation / error[self.owner]
        # An estimate's first window has no step. The one before it is another estimate's, and NaN if that has no error.
        steps = np.where(np.diff(self.owner, prepend=-1) == 0, np.diff(scaled, prepend=0), 0)
        return 1 - self._total(steps**2) / self._total(scaled**2) / 2

    def long_run_variance(self, correlation: Array) -> Array:
        """The mean square of the projections on the cosines.

        Correlated errors put less into a cosine than into the mean. So each is scaled up by the ratio of an AR(1)
        series' spectrum at 0 to that at its frequency, as in Andrews and Monahan (1992). The correlation is taken one
        standard error higher, on Fisher's scale, than the sample shows.
        """
        cautious = np.tanh(np.arctanh(correlation) + 1 / np.sqrt(self.length)) * (correlation > 0)
        variance = np.zeros(self._count)
        for number, cosine in self._cosines():
            ratio = 1 + 2 * cautious * (1 - np.cos(np.pi * number / self.length)) / (1 - cautious) ** 2
            variance += np.where(number <= self.n_cosines, ratio * self._total(self.deviation * cosine) ** 2, 0)
        return variance / self.n_cosines

    def variance_within_clusters(self) -> Array:
        """The part of the cosines' mean square that comes from pairs of rows in the same cluster."""
        sums = self._deviations.drop_nulls(UNIT).join(self._periods, on=[OWNER, PERIOD]).sort(OWNER, UNIT)
        cluster = indices(sums[OWNER, UNIT].to_struct().rle_id())
        owner = indices(sums[OWNER])[np.diff(cluster, prepend=-1) > 0]
        variance = np.zeros(self._count)
        for number, cosine in self._cosines():
            squares = np.bincount(cluster, sums[DEVIATION].to_numpy() * cosine[sums["window"].to_numpy()]) ** 2
            variance += np.bincount(owner, squares, self._count) * (number <= self.n_cosines)
        return variance / self.n_cosines

    def _cosines(self) -> Iterator[tuple[int, Array]]:
        """Each cosine that any estimate uses: its number of half cycles, and its height in each window."""
        for number in range(1, int(self.n_cosines.max(initial=0)) + 1):
            yield number, np.sqrt(2) * np.cos(np.pi * number * self._middle)

    def _total(self, terms: Array) -> Array:
        return np.bincount(self.owner, terms, self._count)
