"""When `drift` raises an alarm: the limit of each PSI, and which slices are missed if they have no rows.

A *check* is the rows of the result for one slice of `by=` and one period: all the columns in all the strata. The rate
of false alarms is that of a check.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from plframe_eval.diagnosis.drifting.column_drift import NO_STRATUM, ColumnDrift, ComparedSlices
from plframe_eval.diagnosis.drifting.sliced_rows import SlicedRows
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.inputs.spans import Span, is_calendar
from plframe_eval.splits.periods import period_start

FEWEST_PERIODS = 5
"""With fewer, the spread of the periods is so uncertain that hardly any PSI would pass the limit."""
# A period with under this share of the usual rows, such as a first day of one hour, says little of the others.
_LEAST_SIZE = 0.25
# A few wild periods, such as outages, may raise the limits of all the columns only as far as a rate this much lower.
_STRICTEST = 1e-3
# Periods that differ have a longer tail than the normal. Where they are too few to show it, the rate is this much
# lower: without that, 5 or 10 simulated days gave 11 to 19% false alarms.
_FOR_UNSEEN_TAILS = 0.1
# However long the ups and downs last, the periods count as this many. With fewer, only the grossest change would show.
_FEWEST_EFFECTIVE = 4
# Rows that all fall in one of ten bins have an index of about 8, and no change of their numbers can add to it. So a
# limit is above this only if the reference's own periods are, or the column could never raise an alarm.
_NEARLY_ONE_BIN = 7.0
# An index this small is rounding.
_NOISE = 1e-12
# No more vanished periods in a row are listed, as one stray time may lie years from the others.
_LONGEST_GAP = 1000


def limits_of(
    drifts: Sequence[ColumnDrift],
    reference: SlicedRows,
    current: ComparedSlices,
    periods: ComparedSlices | None,
    rates: Array,
    false_alarms: float,
) -> Array:
    """The limit of each column's PSI in each current slice. `rates` has the false alarms that one of them may give."""
    limits = _chance_limits(drifts, current.strata, current.ratios, rates)
    if periods is not None:
        usual = _UsualPeriods.of(drifts, reference, periods, false_alarms)
        is_covered = (current.strata != NO_STRATUM) & (usual.counts[current.strata] >= FEWEST_PERIODS)
        strata = current.strata[is_covered]
        # A slice that is smaller than the usual period gets what chance adds for that.
        extra = np.maximum(limits[:, is_covered] - usual.chance[:, strata], 0)
        limits[:, is_covered] = np.maximum(limits[:, is_covered], usual.limits[:, strata] + extra)
    return np.maximum(limits, _NOISE)


def _chance_limits(drifts: Sequence[ColumnDrift], strata: Array, ratios: Array, rates: Array) -> Array:
    """For each column and slice, what chance gives at this ratio of sizes; NaN without rows or a reference."""
    limits = np.full((len(drifts), len(strata)), np.nan)
    for stratum in set(strata.tolist()) - {NO_STRATUM}:
        (slices,) = ((strata == stratum) & (ratios > 0)).nonzero()
        for row, drift in zip(limits, drifts, strict=True):
            row[slices] = drift.bins[stratum].chance_limits(ratios[slices], rates[slices])
    return limits


@dataclass(frozen=True, eq=False)
class _UsualPeriods:
    """What the reference's own periods give, for each column and stratum."""

    counts: Array
    """Each stratum's number of periods."""
    chance: Array
    """What chance alone gives to a period of the usual size."""
    limits: Array

    @classmethod
    def of(
        cls, drifts: Sequence[ColumnDrift], reference: SlicedRows, periods: ComparedSlices, false_alarms: float
    ) -> "_UsualPeriods":
        """Student's prediction limits for the cube root of the PSI, at a rate that the periods set.

        The rate is the one at which the share `false_alarms` of the reference's periods would have had an alarm, each
        judged by the others. That allows for long tails, and for columns that move together. Periods that resemble
        their neighbours count as fewer.
        """
        from scipy.special import stdtr, stdtrit

        usual = [drift.usual for drift in drifts if drift.usual is not None]
        psi = np.array([column.psi for column in usual])
        n_strata = len(reference)
        members = [(periods.strata == stratum) & ~np.isnan(psi[0]) for stratum in range(n_strata)]
        sizes = np.array([np.median(periods.ratios[slices]) if slices.any() else 0 for slices in members])
        members = [slices & (periods.ratios >= _LEAST_SIZE * size) for slices, size in zip(members, sizes, strict=True)]
        counts = np.count_nonzero(members, axis=1)
        period_of = _period_numbers(periods)
        even_rate = false_alarms / (len(drifts) * np.bincount(period_of).mean())
        chance = _chance_limits(drifts, np.arange(n_strata), sizes, np.full(n_strata, even_rate))

        means, deviations, highest = np.zeros((3, len(drifts), n_strata))
        least_tails = np.full(period_of.max() + 1, np.nan)
        for stratum in np.flatnonzero(counts >= FEWEST_PERIODS):
            count = counts[stratum]
            values = psi[:, members[stratum]]
            highest[:, stratum] = np.quantile(values, 1 - even_rate, axis=1, method="higher")
            roots = np.cbrt(values)
            means[:, stratum] = roots.mean(axis=1)
            deviations[:, stratum] = roots.std(axis=1, ddof=1)
            errors = roots - means[:, stratum, None]
            # Each period's distance from the mean of the others, over their own spread.
            scaled = errors * np.sqrt(count / (count - 1))
            variances = ((errors**2).sum(axis=1, keepdims=True) - scaled**2) / (count - 2)
            tails = stdtr(count - 2, -scaled / np.sqrt(np.maximum(variances, _NOISE)))
            tails[values <= np.maximum(chance[:, stratum, None], _NOISE)] = 1  # No limit is below that of chance.
            np.fmin.at(least_tails, period_of[members[stratum]], tails.min(axis=0))

        least_tails = np.sort(least_tails[~np.isnan(least_tails)])
        rank = int(false_alarms * (len(least_tails) + 1))
        rate = np.clip(least_tails[rank - 1], even_rate * _STRICTEST, false_alarms) if rank else false_alarms
        usable = np.maximum(counts, FEWEST_PERIODS)
        shares = _independent_shares(np.array([column.autocorrelations for column in usual]), usable)
        # Too few periods cannot show so rare an alarm. The rate is then split evenly, as Bonferroni's is.
        are_too_few = false_alarms * (len(least_tails) * shares + 1) < 1
        rates = np.where(are_too_few, min(rate, even_rate * _FOR_UNSEEN_TAILS), rate)
        effective = np.maximum(usable * shares, _FEWEST_EFFECTIVE)
        limits = (means - stdtrit(effective - 1, rates) * np.sqrt(1 + 1 / effective) * deviations) ** 3
        return cls(counts, chance, np.minimum(limits, np.maximum(highest, _NEARLY_ONE_BIN)))


def _independent_shares(autocorrelations: Array, counts: Array) -> Array:
    """For each column and stratum, how many independent periods one of its `counts` periods is worth.

    A column that happened to lie still hides that its ups and downs last, and has the lowest limit. So each is taken to
    last at least as long as the columns do on average.
    """
    # Kendall's correction, since a short series shows too little of its autocorrelation.
    corrected = (counts * autocorrelations + 1) / (counts - 3)
    means = np.nansum(corrected, axis=0) / np.maximum(np.isfinite(corrected).sum(axis=0), 1)
    lasting = np.clip(np.fmax(corrected, means), 0, 1)
    shares: Array = (1 - lasting) / (1 + lasting)
    return shares


def expected_strata(reference: SlicedRows, ratio: float, false_alarms: float) -> Array:
    """Whether chance would hardly leave each stratum without rows, in a sample of `ratio` times the reference."""
    is_expected: Array = -reference.sizes * np.log1p(ratio) < np.log(false_alarms / len(reference))
    return is_expected


def regular_strata(reference: SlicedRows, periods: ComparedSlices, false_alarms: float) -> Array:
    """Whether each stratum belongs in every period, to judge by the reference."""
    period_of = _period_numbers(periods)
    n_periods = period_of.max() + 1
    # Those that are missed least often are taken, until they would have raised too many alarms between them.
    allowed = false_alarms * n_periods
    is_regular = np.zeros(len(reference), bool)
    has_alarm = np.zeros(n_periods, bool)
    n_present = np.bincount(periods.strata[periods.strata != NO_STRATUM], minlength=len(reference))
    candidates = np.flatnonzero(expected_strata(reference, 1 / n_periods, false_alarms))
    for stratum in candidates[np.argsort(-n_present[candidates], kind="stable")]:
        is_absent = np.bincount(period_of[periods.strata == stratum], minlength=n_periods) == 0
        if (has_alarm | is_absent).sum() <= allowed:
            has_alarm |= is_absent
            is_regular[stratum] = True
    return is_regular


def skips_periods(periods: ComparedSlices, every: Span, false_alarms: float) -> bool:
    """Whether the reference has gaps so often that a gap is no cause for an alarm."""
    starts = periods.rows.keys[:, -1]
    return len(vanished_periods(starts, every, longest=1)) > false_alarms * starts.n_unique()


def vanished_periods(starts: pl.Series, every: Span, longest: int = _LONGEST_GAP) -> pl.Series:
    """The starts of the periods that lie between these and are not among them, up to the `longest` run of them."""
    starts = starts.unique().sort()
    gaps = pl.DataFrame({"start": starts, "end": starts.shift(-1)}).drop_nulls()
    following = period_start(_inside_next(pl.col("start"), starts.dtype, every), starts.dtype, every).cast(starts.dtype)
    vanished = [starts.clear()]
    while len(vanished) <= longest and not gaps.is_empty():
        gaps = gaps.filter(following > pl.col("start"), following < pl.col("end")).with_columns(start=following)
        vanished.append(gaps["start"].alias(starts.name))
    return pl.concat(vanished)


def _inside_next(start: pl.Expr, dtype: pl.DataType, every: Span) -> pl.Expr:
    """A time in the period after the one with this start."""
    if isinstance(every, str):
        return start.dt.offset_by(every)
    if is_calendar(dtype) and isinstance(every, timedelta):
        return start + every * 1.5  # A day may have 25 hours.
    return start + (every if isinstance(every, timedelta) else int(every) if dtype.is_integer() else float(every))


def _period_numbers(periods: ComparedSlices) -> Array:
    """The period of each slice of the reference, counted from 0."""
    return periods.rows.keys[:, -1].rank("dense").to_numpy().astype(np.intp) - 1
