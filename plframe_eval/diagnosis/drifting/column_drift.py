"""One column's drift: its bins in the reference, and the PSI and distance of each current slice from those.

A *stratum* is the rows of one value of `within=`, or all of them. Each slice is compared with its own stratum of the
reference. The reference's periods are slices too, to show what the PSI usually is.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from plframe_eval.diagnosis.drifting.distributions import SortedNumbers, cuts_of, widest_gaps
from plframe_eval.diagnosis.drifting.rounding import Spellings, restored
from plframe_eval.diagnosis.drifting.sliced_rows import SlicedRows, effective_rows
from plframe_eval.diagnosis.drifting.stability import (
    FIRST_BIN,
    MISSING_BIN,
    UNSEEN_BIN,
    BinWeights,
    ReferenceBins,
    stability,
)
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.errors import InputError, parameter, show
from plframe_eval.evaluation.evaluate import evaluate

NO_STRATUM = -1
"""The stratum of a slice for which the reference has no weight."""

# The memory that one distinct number of the reference takes while its parts are joined.
_BYTES_PER_STEP = 64
# A period is compared with the half of the reference that it is not in. Its neighbours resemble it more than the
# reference will resemble any later period, so with them the limit would be too low.
_N_BLOCKS = 2
# To see how long a difference lasts, a column's many levels are folded into this many bins.
_MOST_FOLDED_BINS = 64
# A sum of squared shares this small is rounding.
_NO_DEVIATION = 1e-20


class ComparedSlices(NamedTuple):
    """Slices that are compared with the reference."""

    rows: SlicedRows
    strata: Array
    """Each slice's stratum. The slices of one are adjacent, but for `NO_STRATUM`."""
    ratios: Array
    """Each slice's size as a share of its stratum's in the reference."""

    @classmethod
    def of(cls, rows: SlicedRows, strata: Array, reference: SlicedRows) -> Self:
        """A slice that happens to lack the heaviest rows has many effective ones, so its plain number counts too."""
        effective = rows.sizes / np.maximum(reference.sizes[strata], 1)
        return cls(
            rows, strata, np.minimum(effective, rows.n_with_weight / np.maximum(reference.n_with_weight[strata], 1))
        )


class PeriodDrift(NamedTuple):
    """How the reference's own periods differ in one column."""

    psi: Array
    """The PSI of each slice of the periods."""
    autocorrelations: Array
    """For each stratum, how far a period's bins are off the way that the last one's were. NaN if none is off."""


@dataclass(frozen=True, eq=False)
class ColumnDrift:
    """What was measured of one column. NaN stands for undefined."""

    bins: Sequence[ReferenceBins]
    """The reference's bins in each stratum."""
    fields: dict[str, Array]
    """Columns of the result, with a value for each current slice."""
    usual: PeriodDrift | None


@dataclass(frozen=True, eq=False)
class _Profile:
    """What the reference's sorted numbers say of one column."""

    cuts: list[Array]
    """For each stratum, the numbers that end its bins."""
    frequent: list[float]
    """The numbers that many rows of a stratum share, ascending."""
    numbers: SortedNumbers | None
    """None if they are too many to hold."""
    missing: Array
    """Each stratum's weight of missing values."""


class _Measurement(NamedTuple):
    """What a sort shows of a column in some slices."""

    weights: BinWeights
    distances: Array
    """Each slice's Kolmogorov-Smirnov distance, if the reference's numbers were at hand."""
    suspects: Array
    """The numbers that may be roundings of the reference's frequent ones."""


class _PartMeasurement(NamedTuple):
    """The same of one part of the sort. Its `gaps` are the greatest distances in the `slices` that it touches."""

    weights: list[BinWeights]
    slices: Array
    gaps: Array
    suspects: Array


def level_numbers(column: pl.Expr, reference: SlicedRows, name: str) -> pl.Expr:
    """The bin of each level. However many levels the reference lacks, they make one bin."""
    levels = reference.levels[name]["bin"].drop_nulls().unique().sort()
    bins = pl.int_range(FIRST_BIN, FIRST_BIN + len(levels), eager=True)
    return (
        pl.when(column.is_null()).then(MISSING_BIN).otherwise(column.replace_strict(levels, bins, default=UNSEEN_BIN))
    )


def drift_of_levels(
    name: str, reference: SlicedRows, current: ComparedSlices, periods: ComparedSlices | None
) -> ColumnDrift:
    """The drift of a column of text or Booleans."""

    def weights_of(table: pl.DataFrame, column: str = "weight") -> BinWeights:
        return BinWeights(*(table[field].to_numpy() for field in (SLICE, "bin", column)))

    table = reference.levels[name].with_columns(bin=level_numbers(pl.col("bin"), reference, name))
    n_bins = int(table["bin"].to_numpy().max()) + FIRST_BIN
    reference.budget.require(32 * n_bins * len(reference), f"for the levels of {show(name)} in every slice")
    weights, squares, rows = (
        _as_table(weights_of(table, column), len(reference), n_bins) for column in ("weight", "squares", "rows")
    )
    bins = list(map(ReferenceBins, weights, map(effective_rows, weights, squares), rows))
    fields = _fields(bins, current, weights_of(current.rows.levels[name]))
    usual = None if periods is None else _usual(bins, periods, weights_of(periods.rows.levels[name]))
    return ColumnDrift(bins, fields | {"ks": np.full(len(current.rows), np.nan)}, usual)


def drift_of_numbers(
    name: str,
    reference: SlicedRows,
    current: ComparedSlices,
    periods: ComparedSlices | None,
    n_bins: int,
    *,
    may_be_rounded: bool,
) -> ColumnDrift:
    """The drift of a column of numbers or times."""
    old = reference.columns[name]
    new = current.rows.columns[name]
    profile = _profile(reference, old, n_bins)
    _require_room(name, profile, current)
    spellings = Spellings.of(profile.frequent) if may_be_rounded and profile.frequent else None
    expected = _of_reference(reference, old, profile, spellings)
    actual = _measured(current.rows, current.strata, new, profile.cuts, profile.numbers, spellings)
    # Few columns have been rounded, so they are measured as they are, and again only if that shows a rounded number.
    if spellings and (table := spellings.stretches(np.append(expected.suspects, actual.suspects))) is not None:
        old = restored(old, table)
        new = restored(new, table)
        profile = _profile(reference, old, n_bins)
        _require_room(name, profile, current)
        expected = _of_reference(reference, old, profile)
        actual = _measured(current.rows, current.strata, new, profile.cuts, profile.numbers)

    shape = len(reference), FIRST_BIN + 1 + max(map(len, profile.cuts))
    weights = squares = _as_table(expected.weights, *shape)
    if reference.request.weight is not None:
        of_squares = _measured(reference, np.arange(len(reference)), old, profile.cuts, squared=True)
        squares = _as_table(of_squares.weights, *shape)
    bins = list(map(ReferenceBins, weights, map(effective_rows, weights, squares)))
    distances = actual.distances if profile.numbers else _sorted_together(reference, old, current.rows, new)
    usual = periods and _usual(bins, periods, _measured(periods.rows, periods.strata, old, profile.cuts).weights)
    return ColumnDrift(bins, _fields(bins, current, actual.weights) | {"ks": distances}, usual)


def _require_room(name: str, profile: _Profile, current: ComparedSlices) -> None:
    """Refuse slices if the reference's numbers could not be held."""
    if profile.numbers is None and current.rows.request.by:
        raise InputError(
            f"with slices, the reference's distinct values of {show(name)} must fit in memory. "
            f"Raise {parameter('memory_limit')}, round them, or take a sample of the reference."
        )


def _profile(reference: SlicedRows, column: pl.Expr, n_bins: int) -> _Profile:
    """The column's profile, from one sort."""
    missing, parts = reference.read(column, partial(_landmarks, np.arange(1, n_bins) / n_bins))
    quantiles = defaultdict(list)
    frequent = set()
    kept = []
    room = reference.budget.working // _BYTES_PER_STEP
    for numbers, landmarks in parts:
        for stratum, (its_quantiles, its_frequent) in zip(numbers.slices.tolist(), landmarks, strict=True):
            quantiles[stratum].append(its_quantiles)
            frequent.update(its_frequent.tolist())
        kept.append(numbers)
        room -= len(numbers.values)
        if room < 0:
            kept.clear()
    cuts = [cuts_of(np.concatenate(quantiles[stratum] or [np.empty(0)])) for stratum in range(len(reference))]
    return _Profile(cuts, sorted(frequent), SortedNumbers.joined(kept) if kept else None, missing)


def _landmarks(shares: Array, numbers: SortedNumbers) -> tuple[SortedNumbers, list[tuple[Array, Array]]]:
    """The numbers, and each segment's quantiles and frequent numbers."""
    segments = range(len(numbers.slices))
    return numbers, [(numbers.quantiles(segment, shares), numbers.frequent(segment)) for segment in segments]


def _of_reference(
    reference: SlicedRows, column: pl.Expr, profile: _Profile, spellings: Spellings | None = None
) -> _Measurement:
    """The reference in its own bins. It is sorted again only if its numbers could not be held."""
    strata = np.arange(len(reference))
    if profile.numbers is None:
        return _measured(reference, strata, column, profile.cuts, spellings=spellings)
    return _merged([_of_part(profile.cuts, strata, None, spellings, profile.numbers)], profile.missing)


def _measured(
    rows: SlicedRows,
    strata: Array,
    column: pl.Expr,
    cuts: Sequence[Array],
    reference: SortedNumbers | None = None,
    spellings: Spellings | None = None,
    *,
    squared: bool = False,
) -> _Measurement:
    """A column of some slices in the bins of their `strata`, from one sort."""
    missing, parts = rows.read(column, partial(_of_part, cuts, strata, reference, spellings), squared=squared)
    return _merged(parts, missing)


def _of_part(
    cuts: Sequence[Array],
    strata: Array,
    reference: SortedNumbers | None,
    spellings: Spellings | None,
    numbers: SortedNumbers,
) -> _PartMeasurement:
    """What one part of a sort adds to a `_Measurement`."""
    runs = numbers.runs(strata)
    gaps = np.full(len(numbers.slices), np.nan)
    if reference is not None:
        segment_of = {stratum: segment for segment, stratum in enumerate(reference.slices.tolist())}
        for stratum, segments in runs:
            if stratum in segment_of:
                gaps[segments.start : segments.stop] = widest_gaps(numbers, segments, reference, segment_of[stratum])
    suspects = spellings.suspects(numbers.values) if spellings else np.empty(0)
    return _PartMeasurement(list(_bin_weights(cuts, runs, numbers)), numbers.slices, gaps, suspects)


def _merged(parts: Iterable[_PartMeasurement], missing: Array) -> _Measurement:
    """The measurement of a whole column, in which each slice has this weight of `missing` values."""
    weights = []
    distances = np.full(len(missing), np.nan)
    suspects = np.empty(0)
    for part in parts:
        weights += part.weights
        distances[part.slices] = np.fmax(distances[part.slices], part.gaps)
        suspects = np.append(suspects, part.suspects)
    return _Measurement(_with_missing(weights, missing), distances, suspects)


def _bin_weights(
    cuts: Sequence[Array], runs: Iterable[tuple[int, range]], numbers: SortedNumbers
) -> Iterator[BinWeights]:
    """The numbers' weights in the bins of each stratum."""
    for stratum, segments in runs:
        weights = numbers.binned(segments, np.empty(0) if stratum == NO_STRATUM else cuts[stratum])
        rows, bins = weights.nonzero()
        yield BinWeights(numbers.slices[rows + segments.start], bins + FIRST_BIN, weights[rows, bins])


def _with_missing(parts: Sequence[BinWeights], missing: Array) -> BinWeights:
    """The sum of the parts' weights, with each slice's weight of `missing` values as one more bin."""
    (lacking,) = missing.nonzero()
    of_missing = BinWeights(lacking, np.full(len(lacking), MISSING_BIN), missing[lacking])
    slices, bins, weights = map(np.concatenate, zip(*parts, of_missing, strict=True))
    if len(parts) < 2:
        return BinWeights(slices, bins, weights)
    n_bins = bins.max(initial=0) + 1
    pairs, pair = np.unique(slices * n_bins + bins, return_inverse=True)
    return BinWeights(pairs // n_bins, pairs % n_bins, np.bincount(pair, weights))


def _as_table(weights: BinWeights, n_slices: int, n_bins: int) -> Array:
    """The weights with a row for each slice and a column for each bin."""
    table = np.zeros((n_slices, n_bins))
    np.add.at(table, (weights.slices, weights.bins), weights.weights)
    return table


def _of_strata(sample: ComparedSlices, weights: BinWeights) -> Iterator[tuple[int, slice, BinWeights]]:
    """Each stratum that the reference has, with its slices, and their weights under numbers that start from 0."""
    # The order also makes the sums the same, in whatever order the engine gave their terms.
    weights = weights.where(np.lexsort((weights.bins, weights.slices)))
    strata, starts, lengths = np.unique(sample.strata, return_index=True, return_counts=True)
    for stratum, start, stop in zip(strata.tolist(), starts.tolist(), (starts + lengths).tolist(), strict=True):
        if stratum != NO_STRATUM:
            slices, bins, sums = (column[slice(*weights.slices.searchsorted([start, stop]))] for column in weights)
            yield stratum, slice(start, stop), BinWeights(slices - start, bins, sums)


def _fields(bins: Sequence[ReferenceBins], current: ComparedSlices, actual: BinWeights) -> dict[str, Array]:
    """The result's columns that come from the bins."""
    psi, n_empty, missing = np.full((3, len(current.rows)), np.nan)
    for stratum, slices, weights in _of_strata(current, actual):
        has_levels = bins[stratum].rows is not None
        n_slices = slices.stop - slices.start
        psi[slices], n_empty[slices] = stability(weights, bins[stratum].weights, n_slices, has_levels=has_levels)
    lacking = np.bincount(actual.slices, actual.weights * (actual.bins == MISSING_BIN), len(psi))
    totals = np.bincount(actual.slices, actual.weights, len(psi))
    np.divide(lacking, totals, out=missing, where=totals > 0)
    return {"psi": psi, "missing_share": missing, "n_empty_bins": np.where(np.isnan(psi), np.nan, n_empty)}


def _usual(bins: Sequence[ReferenceBins], periods: ComparedSlices, actual: BinWeights) -> PeriodDrift:
    """Each of the reference's periods against those of its stratum that are not in its block, and against the last."""
    psi = np.full(len(periods.rows), np.nan)
    autocorrelations = np.full(len(bins), np.nan)
    for stratum, slices, weights in _of_strata(periods, actual):
        n_periods = slices.stop - slices.start
        autocorrelations[stratum] = _autocorrelation(weights, n_periods)
        blocks = np.arange(n_periods) * _N_BLOCKS // n_periods
        for block in range(_N_BLOCKS):
            is_inside = blocks[weights.slices] == block
            rest = np.bincount(weights.bins, weights.weights * ~is_inside, len(bins[stratum].weights))
            if rest.any():
                values, _ = stability(
                    weights.where(is_inside), rest, n_periods, has_levels=bins[stratum].rows is not None
                )
                psi[slices][blocks == block] = values[blocks == block]
    return PeriodDrift(psi, autocorrelations)


def _autocorrelation(weights: BinWeights, n_periods: int) -> float:
    """The correlation between the bins' deviations from their usual shares in one period and in the next."""
    folded = weights._replace(bins=weights.bins % _MOST_FOLDED_BINS)
    table = _as_table(folded, n_periods, _MOST_FOLDED_BINS)
    table = table[table.any(axis=1)] / table.sum()
    totals = table.sum(axis=1, keepdims=True)
    deviations = (table - totals * table.sum(axis=0)) / np.sqrt(totals)
    squares = (deviations**2).sum()
    return float((deviations[1:] * deviations[:-1]).sum() / squares) if squares > _NO_DEVIATION else np.nan


def _sorted_together(reference: SlicedRows, old: pl.Expr, current: SlicedRows, new: pl.Expr) -> Array:
    """The Kolmogorov-Smirnov distance from a reference with too many distinct numbers to hold, as one value.

    It is the metric "ks" of the column as a score that tells current rows from the reference's.
    """
    rows = pl.concat(
        request.query.select(
            number=column,
            is_current=request is current.request,
            weight=None if request.weight is None else request.weight.cast(pl.Float64),
        )
        for request, column in [(reference.request, old), (current.request, new)]
    )
    # A cluster is used only if it can read both frames.
    resources = (reference if reference.request.resources.client is None else current).request.resources
    weight = None if reference.request.weight is None else "weight"
    distance = evaluate(
        rows, "is_current", "number", metrics="ks", sample_weight=weight, missing="drop", **vars(resources)
    )
    return distance.collect()["value"].to_numpy()
