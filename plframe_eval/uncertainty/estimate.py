"""The one kind of estimate that every interval, test and verdict comes from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.spreads.margins import margins, sides_of, unseen_margins
from plframe_eval.uncertainty.spreads.spread import NO_SPREAD, Spread, critical
from plframe_eval.uncertainty.spreads.time_dependence import DEVIATION, OWNER, ROWS, over_time
from plframe_eval.uncertainty.spreads.units import PERIOD, UNIT

DEVIATIONS = pl.Schema(
    {OWNER: pl.get_index_type(), UNIT: pl.UInt64, PERIOD: pl.Int32, DEVIATION: pl.Float64, ROWS: pl.Float64}
)
_UNKNOWN = {
    **dict.fromkeys(["error", "freedom", "units", "below", "above"], pl.lit(None, pl.Float64)),
    **dict.fromkeys(["skew", "concentration", "flip", "disagreement"], pl.lit(0.0)),
    "reason": pl.lit(None, pl.String),
    "n_undefined": pl.lit(None, pl.Int64),
}


@dataclass(frozen=True, eq=False)
class Estimate:
    """Some values, or differences of two models' values, with how far each unit moves them.

    Attributes
    ----------
    table
        A row for each value: the measure's own columns, any `baseline_value`, the fields of its `Spread`, and these.

        - `least`, `most`: the bounds of the metric's values.
        - `below`, `above`: how far a value's own interval reaches.
        - `flip`: how far the value would move if one more row had an outcome that the sample (nearly) lacks.
        - `disagreement`: how far one row moves a difference by being judged otherwise by the other model. It is null
          where only the metric's range tells, and 0 where nothing does.
        - `method` and `n_undefined`, as in the results.
    deviations
        `DEVIATIONS`: how far the `rows` of a unit in a period move the value in row `owner` of the table. All estimates
        of a call number their units and periods alike. There are none if each row is a unit and time plays no part. A
        null unit stands for all of a period's rows, and a null period for all of a unit's.
    """

    table: pl.DataFrame
    deviations: pl.LazyFrame | None = None

    @classmethod
    def of(cls, table: pl.DataFrame, bounds: Bounds, deviations: pl.LazyFrame | None = None) -> Self:
        """From a table that may lack what is not known, and deviations by `slice` and `metric`."""
        unknown = {name: column for name, column in _UNKNOWN.items() if name not in table}
        table = table.with_columns(**unknown, least=pl.lit(bounds[0], pl.Float64), most=pl.lit(bounds[1], pl.Float64))
        if deviations is None:
            return cls(table)
        owners = table.lazy().select(SLICE, "metric").with_row_index(OWNER)
        return cls(table, as_deviations(deviations.join(owners, on=[SLICE, "metric"])))

    @classmethod
    def stacked(cls, estimates: Sequence[Self]) -> Self:
        """Several estimates of the same rows as one, so that they can be combined."""
        starts = accumulate((estimate.table.height for estimate in estimates), initial=0)
        deviations = [
            estimate.deviations.with_columns(pl.col(OWNER) + start)
            for estimate, start in zip(estimates, starts, strict=False)
            if estimate.deviations is not None
        ]
        table = pl.concat([estimate.table for estimate in estimates], how="diagonal_relaxed")
        return cls(table, pl.concat(deviations) if deviations else None)

    @cached_property
    def spread(self) -> Spread:
        return Spread.of_table(self.table)

    @cached_property
    def size(self) -> Array:
        """The size of each value, beside which a spread may be mere rounding."""
        values = pl.col(*(name for name in ("value", "baseline_value") if name in self.table))
        return self.table.select(pl.max_horizontal(values.abs()).cast(pl.Float64)).to_series().to_numpy()

    @cached_property
    def by_unit(self) -> pl.DataFrame:
        """`owner, unit, deviation, rows`, over all periods."""
        deviations = pl.LazyFrame(schema=DEVIATIONS) if self.deviations is None else self.deviations
        # In a set order, so that the sums' last digits are the same in every run.
        in_order = deviations.drop_nulls(UNIT).sort(OWNER, UNIT, PERIOD).collect()
        return in_order.group_by(OWNER, UNIT, maintain_order=True).agg(pl.sum(DEVIATION, ROWS))

    def spread_of_units(self) -> Spread:
        """The spread that the deviations give, as those of a combination of estimates do."""
        owner = self.by_unit[OWNER].cast(pl.Int64).to_numpy()
        return Spread.of_deviations(owner, self.by_unit[DEVIATION].to_numpy(), self.size)

    def covariance(self, first: pl.Series, second: pl.Series) -> Array:
        """The covariance, through the units that they share, of the values in each pair of the table's rows.

        It is what the plain sums give, without the allowance for few units that the errors have.
        """
        pairs = pl.DataFrame({OWNER: first, "other": second}).cast(DEVIATIONS[OWNER]).with_row_index("pair")
        others = self.by_unit.rename({OWNER: "other", DEVIATION: "other's"})
        shared = pairs.join(self.by_unit, on=OWNER).join(others, on=["other", UNIT])
        return np.bincount(shared["pair"].cast(pl.Int64), shared[DEVIATION] * shared["other's"], pairs.height)

    def less(self, first: pl.Series, second: pl.Series) -> pl.LazyFrame | None:
        """The deviations of the differences between the values in each pair of the table's rows."""
        if self.deviations is None:
            return None

        def signed(rows: pl.Series, sign: int) -> pl.LazyFrame:
            assert self.deviations is not None
            pairs = rows.cast(DEVIATIONS[OWNER]).to_frame("row").lazy().with_row_index(OWNER)
            joined = pairs.join(self.deviations, left_on="row", right_on=OWNER)
            return as_deviations(joined.with_columns(pl.col(DEVIATION) * sign))

        return pl.concat([signed(first, 1), signed(second, -1)]).group_by(OWNER, UNIT, PERIOD).sum()

    def numbers(self, *names: str) -> list[Array]:
        """These columns of the table, with NaN for null."""
        return [self.table[name].cast(pl.Float64).to_numpy() for name in names]

    @property
    def say_of_unseen_row(self) -> Array:
        """A row's share of the value, for a row unlike all in the sample.

        Once many rows make the spread, they show what rows are like. So it fades with the excess kurtosis.
        """
        say: Array = np.where(self.spread.error > 0, self.spread.excess_kurtosis, 1) / self._n_rows
        return say

    @property
    def rows_at_once(self) -> Array:
        """How many unseen rows may come together. Without a spread nothing tells how alike a cluster's rows are."""
        return np.where(self.spread.error > 0, 1, np.fmax(self._n_rows / self.spread.units, 1))

    def margins(self, spread: Spread, tail: float) -> Array:
        """By side, how far each value's own interval would reach with this spread."""
        value, least, most = self.numbers("value", "least", "most")
        return margins(value, spread, (least, most), tail)

    def with_unseen_rows(self, tail: float) -> Self:
        """With margins that hold what the sample may have missed: the rare outcome, or a row at the metric's bound.

        Recipes that tell a `disagreement` have allowed for that in their own margins.
        """
        value, least, most, flip, disagreement = self.numbers("value", "least", "most", "flip", "disagreement")
        is_open = np.isnan(disagreement) & np.isfinite(most - least)
        if not (is_open | (flip != 0)).any():
            return self
        with np.errstate(all="ignore"):
            to_bounds = np.stack([value - least, most - value]) * self.say_of_unseen_row * self.rows_at_once
            unseen = unseen_margins(np.fmax(sides_of(flip) * flip, np.where(is_open, to_bounds, 0)), tail)
        # Rows that are all alike then have an interval after all.
        is_flat = (self.spread.reason == NO_SPREAD) & (unseen > 0).any(axis=0)
        error, reason = np.where(is_flat, 0, self.spread.error), np.where(is_flat, "", self.spread.reason)
        reach = np.maximum(np.where(is_flat, 0, self.numbers("below", "above")), np.nan_to_num(unseen))
        return self.with_spread(replace(self.spread, error=error, reason=reason), reach)

    def with_spread(self, spread: Spread, reach: Array | None = None) -> Self:
        """With another spread, and with margins by side if they are given."""
        own_margins = [] if reach is None else margin_columns(reach)
        return replace(self, table=self.table.with_columns(*spread.columns(), *own_margins))

    def widened(self, widen: Callable[[Spread], Spread], tail: float) -> Self:
        """With a wider spread, and margins that keep their shape and have grown with it."""
        narrow = self.spread
        with np.errstate(all="ignore"):
            wide = widen(narrow)
            growth = wide.error * critical(wide.freedom, tail) / (narrow.error * critical(narrow.freedom, tail))
            before = np.stack(self.numbers("below", "above"))
            least = self.margins(wide, tail)
            reach = np.where(growth > 1, np.fmax(before * np.nan_to_num(growth, posinf=1), least), before)
        return self.with_spread(wide, reach)

    def over_time(self, tail: float, *, crossed: bool) -> Self:
        """Widened for what neighbouring periods have in common, if the deviations have periods.

        `crossed` says that the units are clusters which may span periods.
        """
        assert self.deviations is not None
        deviations = self.deviations.collect()
        return self.widened(lambda spread: over_time(spread, deviations, self.size, crossed=crossed), tail)

    def intervals(self, confidence: Confidence) -> pl.DataFrame:
        """The table with `lower` and `upper`, and with any reason for having none in `method`."""
        value, reason = pl.col("value"), pl.col("reason")
        ends = {"lower": value - pl.col("below").clip(0), "upper": value + pl.col("above").clip(0)}
        return self.table.with_columns(
            **{name: pl.when(reason.is_null()).then(within_bounds(end)) for name, end in ends.items()},
            method=confidence.named(pl.col("method"), pl.when(value.is_not_null()).then(reason)),
        )

    @property
    def _n_rows(self) -> Array:
        """The rows, or the ranked lists, that each value rests on."""
        rows, *lists = self.numbers(*(name for name in ("n", "n_queries") if name in self.table))
        return np.where(np.isnan(lists[0]), rows, lists[0]) if lists else rows


def as_deviations(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The columns of `DEVIATIONS`, with nulls for a key that the rows lack, and 0 for a deviation that is undefined."""
    present = rows.collect_schema()
    columns = (pl.col(name) if name in present else pl.lit(None).alias(name) for name in DEVIATIONS)
    return rows.select(columns).cast(DEVIATIONS).with_columns(pl.col(DEVIATION).fill_nan(0).fill_null(0))


def within_bounds(end: pl.Expr) -> pl.Expr:
    """An end of an interval, held between the columns `least` and `most`."""
    return end.clip(pl.col("least").fill_null(-np.inf), pl.col("most").fill_null(np.inf))


def margin_columns(reach: Array) -> list[pl.Series]:
    """`below` and `above`, from margins by side."""
    sides = zip(["below", "above"], reach, strict=True)
    return [pl.Series(name, side.ravel(), pl.Float64, nan_to_null=True) for name, side in sides]
