"""The reference and the current frame side by side: their slices matched, their columns measured, and the result.

Both requests are sliced by `within=` first, under the same working names. A last key of the reference beyond those is
its period.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from plframe_eval.diagnosis.drifting.alarms import (
    FEWEST_PERIODS,
    expected_strata,
    limits_of,
    regular_strata,
    skips_periods,
    vanished_periods,
)
from plframe_eval.diagnosis.drifting.column_drift import (
    NO_STRATUM,
    ColumnDrift,
    ComparedSlices,
    drift_of_levels,
    drift_of_numbers,
    level_numbers,
)
from plframe_eval.diagnosis.drifting.sliced_rows import SlicedRows
from plframe_eval.diagnosis.drifting.stability import MISSING_BIN
from plframe_eval.diagnosis.drifting.watched_columns import watched
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array, on_threads
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.errors import InputError, concerning, counted, in_this_call, keyword, show
from plframe_eval.inputs.frames import FEW_ROWS
from plframe_eval.inputs.spans import Span

FIELDS: dict[str, pl.DataType] = {
    "column": pl.String(),
    **dict.fromkeys(["psi", "ks", "missing_share", "reference_missing_share"], pl.Float64()),
    **dict.fromkeys(["n_empty_bins", "n"], pl.Int64()),
    "limit": pl.Float64(),
    "alarm": pl.Boolean(),
}
_BYTES_PER_RESULT_ROW = 256
_STRATUM = "stratum"
_NO_SLICE = -1


class ComparedFrames:
    """Both frames after their first pass. `every` is the length of the current periods, if there are any."""

    def __init__(
        self,
        old: Request,
        new: Request,
        types: Mapping[str, pl.DataType],
        stratum_keys: Sequence[str],
        every: Span | None,
    ) -> None:
        self._types = types
        self._stratum_keys = list(stratum_keys)
        self._every = every
        has_periods = len(old.by) > len(stratum_keys)
        n_frames = 3 if has_periods else 2
        levels = {name: column for name, column in watched(old).items() if types[name] == pl.String}
        self.reference = SlicedRows(replace(old, by={key: old.by[key] for key in stratum_keys}), levels, n_frames)
        if not self.reference.weights.any():
            raise InputError("the reference has no rows with weight, so there is nothing to compare with.")

        def sample(request: Request) -> ComparedSlices:
            columns = watched(request)
            bins = {name: level_numbers(columns[name], self.reference, name) for name in levels}
            rows = SlicedRows(request, bins, n_frames)
            return ComparedSlices.of(rows, self._strata_of(rows), self.reference)

        self.periods = None
        if has_periods:
            self.periods = sample(old)
            with concerning("in the reference"):
                _require_times(self.periods.rows)
            _require_enough_periods(self.periods.rows)
        self.current = sample(new)
        if every is not None:
            with concerning("in the current frame"):
                _require_times(self.current.rows)

    def measure(self, n_bins: int, fractional: Collection[str]) -> list[ColumnDrift]:
        """Each column's drift. The `fractional` columns are those whose numbers may have been rounded."""

        def of_column(name: str) -> ColumnDrift:
            frames = self.reference, self.current, self.periods
            if self._types[name] == pl.String:
                return drift_of_levels(name, *frames)
            return drift_of_numbers(name, *frames, n_bins, may_be_rounded=name in fractional)

        frames = [self.reference, self.current.rows, *([self.periods.rows] if self.periods else [])]
        is_large = max(rows.n.sum() for rows in frames) > FEW_ROWS
        threads = min(self.reference.budget.threads, *(rows.most_at_once for rows in frames)) if is_large else 1
        return on_threads(in_this_call(of_column), list(self._types), threads)

    def table(self, drifts: Sequence[ColumnDrift], order: Sequence[str], false_alarms: float) -> pl.DataFrame:
        """The result under the keys' working names, sorted by the keys in this `order`."""
        listed = self._listed_slices(false_alarms)
        if order:
            listed = listed.sort(order, nulls_last=True)
        height = listed.height * len(drifts)
        purpose = f"for the {height:,} rows of the result"
        self.current.rows.budget.require(height * _BYTES_PER_RESULT_ROW, purpose, ", or ask for less at once")
        slices = listed[SLICE].to_numpy()

        def spread(values: Sequence[Array] | Array, positions: Array = slices) -> Array:
            """A column of the result from each watched column's values. The position -1 gives NaN."""
            return np.column_stack([np.array(values, float), np.full(len(drifts), np.nan)]).T[positions].ravel()

        rates = false_alarms / (len(drifts) * self._strata_in_check())
        fields = {name: spread([drift.fields[name] for drift in drifts]) for name in drifts[0].fields}
        fields["limit"] = spread(limits_of(drifts, self.reference, self.current, self.periods, rates, false_alarms))
        fields["n"] = np.append(self.current.rows.n, 0)[slices].repeat(len(drifts))
        fields["alarm"] = ~(fields["psi"] <= fields["limit"])
        missing = np.array([[bins.weights[MISSING_BIN] for bins in drift.bins] for drift in drifts])
        totals = np.where(self.reference.weights > 0, self.reference.weights, np.nan)
        fields["reference_missing_share"] = spread(missing / totals, listed[_STRATUM].to_numpy())
        rows = np.arange(listed.height).repeat(len(drifts))
        return pl.DataFrame(
            [
                *(listed[key].gather(rows) for key in order),
                pl.Series("column", list(self._types) * listed.height, pl.String),
                *(pl.Series(name, fields[name], nan_to_null=True).cast(FIELDS[name]) for name in list(FIELDS)[1:]),
            ]
        )

    def _strata_of(self, rows: SlicedRows) -> Array:
        """Each slice's stratum."""
        if not self._stratum_keys:
            return np.zeros(len(rows), np.intp)
        known = self._strata(self.reference.weights > 0)
        matched = rows.keys.join(known, on=self._stratum_keys, how="left", nulls_equal=True, maintain_order="left")
        return matched[_STRATUM].fill_null(NO_STRATUM).to_numpy()

    def _strata(self, is_wanted: Array) -> pl.DataFrame:
        """The keys and the `stratum` of some of the reference's strata."""
        numbers = pl.Series(_STRATUM, np.arange(len(self.reference)))
        return pl.DataFrame([*self.reference.keys, numbers]).filter(is_wanted)

    def _strata_in_check(self) -> Array:
        """For each current slice, how many share its keys of `by=` and its period."""
        keys = self.current.rows.keys
        if not self._stratum_keys:
            return np.ones(len(self.current.rows))
        if others := keys.columns[len(self._stratum_keys) :]:
            return keys.select(pl.len().over(others)).to_series().to_numpy()
        return np.full(keys.height, keys.height)

    def _listed_slices(self, false_alarms: float) -> pl.DataFrame:
        """The keys, `slice` and `stratum` of the current slices, and of those that should be there and are not."""
        rows = self.current.rows
        numbers = pl.Series(SLICE, np.arange(len(rows)))
        present = pl.DataFrame([*rows.keys, numbers, pl.Series(_STRATUM, self.current.strata)])
        keys = self._stratum_keys
        if present.is_empty():
            wanted = self._strata(self.reference.weights > 0)
        elif self.periods is not None and self._every is not None:
            keys = [*keys, rows.keys.columns[-1]]
            is_regular = regular_strata(self.reference, self.periods, false_alarms)
            starts = rows.keys[:, -1].unique()
            wanted = self._strata(is_regular).join(starts.to_frame(), how="cross")
            if not skips_periods(self.periods, self._every, false_alarms):
                # If no stratum is in every period, a vanished period is still listed, with null keys.
                strata = self._strata(is_regular) if is_regular.any() else pl.DataFrame({_STRATUM: [NO_STRATUM]})
                vanished = strata.join(vanished_periods(starts, self._every).to_frame(), how="cross")
                wanted = pl.concat([wanted, vanished], how="diagonal")
        elif not keys:
            return present
        elif self.periods is not None:
            wanted = self._strata(regular_strata(self.reference, self.periods, false_alarms))
        else:
            ratio = rows.sizes.sum() / self.reference.sizes.sum()
            wanted = self._strata(expected_strata(self.reference, ratio, false_alarms))
        absent = wanted.join(present, on=keys, how="anti", nulls_equal=True) if present.height else wanted
        return pl.concat([present, absent.with_columns(pl.lit(_NO_SLICE, numbers.dtype).alias(SLICE))], how="diagonal")


def _require_times(rows: SlicedRows) -> None:
    """Refuse rows that are in no period."""
    starts = rows.keys[:, -1]
    if n_lacking := int(rows.n[starts.is_null().to_numpy()].sum()):
        raise InputError(
            f"{show(rows.request.by[starts.name])} is missing or infinite in {counted(n_lacking, 'row')}. "
            "Fill it in, or filter those rows out."
        )


def _require_enough_periods(rows: SlicedRows) -> None:
    """Refuse a reference whose periods are too few to show what is usual."""
    if (count := rows.keys[:, -1].filter(rows.weights > 0).n_unique()) < FEWEST_PERIODS:
        raise InputError(
            f"the reference has {counted(count, 'period')}, and it takes {FEWEST_PERIODS} to show how periods differ. "
            f"Pass a longer reference or a shorter {keyword('every')}, or leave that and {keyword('time')} out for "
            "the limit that chance gives."
        )
