"""The one kind of estimate that every interval, test and verdict comes from.

An estimate is a value with its *deviations*: how far each independent *unit* (a row, a ranked list or a cluster) and
each period of time moves it. A `Variability` sums those up as a standard error, its degrees of freedom and a skewness.
*Margins* are how far an interval reaches from its value. As an array they are "by side": a row for below, and one for
above. `tail` is the chance of a miss on each side.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.variance.margins import SIDES, critical, score_margins, unseen_margins
from plframe_eval.uncertainty.variance.units import DEVIATION, OF_ONE_OWNER, OWNER, PERIOD, ROWS, UNIT
from plframe_eval.uncertainty.variance.variability import NO_VARIANCE, Variability, floats, indices

DEVIATIONS = pl.Schema({OWNER: pl.get_index_type(), **OF_ONE_OWNER})
_NO_DEVIATIONS = pl.LazyFrame(schema=DEVIATIONS)
DEFAULTS = {
    **dict.fromkeys(["error", "freedom", "tail_freedom", "units", "below", "above", "least", "most"]),
    **dict.fromkeys(["skew", "concentration", "rare_effect", "disagreement"], 0.0),
}
"""The numbers that an `Estimate` holds about each value, with what they are where its method does not tell."""
_OTHER_TYPES = {"reason": pl.String, "n_undefined": pl.Int64}


@dataclass(frozen=True, eq=False)
class Estimate:
    """Some values, or differences of two models' values, with how far each unit moves them.

    Attributes
    ----------
    table
        A row for each value. It has `value`, any `baseline_value`, `n`, the fields of its `Variability`, and these.

        - `least`, `most`: the bounds of the metric's values.
        - `below`, `above`: the margins of a value's own interval.
        - `rare_effect`: how far the value would move if one more row had an outcome that the sample (nearly) lacks.
        - `disagreement`: how far one row moves a difference by being judged otherwise by the other model. It is null
          where only the metric's range tells, and 0 where nothing does.
        - `method` and `n_undefined`, as in the results.
    deviations
        `DEVIATIONS`: how far the `rows` of a unit in a period move the value in row `owner` of the table. All estimates
        of a call number their units and periods alike. It is empty if each row is a unit and time plays no part. A
        null unit stands for all of a period's rows, and a null period for all of a unit's.
    """

    table: pl.DataFrame
    deviations: pl.LazyFrame = field(default_factory=_NO_DEVIATIONS.clone)

    @classmethod
    def of(cls, table: pl.DataFrame, bounds: Bounds = (None, None)) -> Self:
        """An estimate without deviations, from a table that may lack what is not known."""
        lacking = [column for column in _defaults(*bounds) if column.name not in table]
        return cls(table.hstack([column.new_from_index(0, table.height) for column in lacking]))

    @cached_property
    def variability(self) -> Variability:
        """The standard errors and their shape, as the table has them."""
        return Variability.of_table(self.table)

    @cached_property
    def size(self) -> Array:
        """The magnitude of each value, beside which an error may be mere rounding."""
        values = floats(self.table, *{"value", "baseline_value"}.intersection(self.table.columns))
        size: Array = np.fmax.reduce(np.abs(values))
        return size

    @cached_property
    def by_unit(self) -> pl.DataFrame:
        """`owner, unit, deviation, rows`, summed over all periods."""
        # In a set order, so that the sums' last digits are the same in every run.
        in_order = self.deviations.drop_nulls(UNIT).sort(OWNER, UNIT, PERIOD).collect()
        return in_order.group_by(OWNER, UNIT, maintain_order=True).agg(pl.sum(DEVIATION, ROWS))

    @cached_property
    def of_units(self) -> Variability:
        """The variability that the units' deviations give, as for a sum or difference of estimates."""
        return Variability.of_deviations(indices(self.by_unit[OWNER]), self.by_unit[DEVIATION].to_numpy(), self.size)

    def covariance(self, first: pl.Series, second: pl.Series) -> Array:
        """The covariance, through the units that they share, of the values in each pair of the table's rows.

        It is what the plain sums give, without the correction for few units that the errors have.
        """
        if self.by_unit.is_empty():
            return np.zeros(len(first))
        pairs = pl.DataFrame({OWNER: first, "other": second}).with_row_index("pair")
        shared = pairs.join(self.by_unit, on=OWNER).join(self.by_unit, left_on=["other", UNIT], right_on=[OWNER, UNIT])
        return np.bincount(indices(shared["pair"]), shared[DEVIATION] * shared["deviation_right"], pairs.height)

    def less(self, first: pl.Series, second: pl.Series, factor: Array | float = 1.0) -> pl.LazyFrame:
        """The deviations of each value in the table's rows `first`, less `factor` times that in the rows `second`."""
        sides = [(first, 1.0), (second, -factor)]
        signed = pl.concat(pl.LazyFrame({"row": rows, "sign": sign}).with_row_index(OWNER) for rows, sign in sides)
        joined = signed.join(self.deviations, left_on="row", right_on=OWNER)
        return joined.group_by(OWNER, UNIT, PERIOD).agg((pl.col(DEVIATION) * pl.col("sign")).sum(), pl.sum(ROWS))

    def unseen_row(self) -> tuple[Array, Array]:
        """For a row unlike all in the sample: its share of each value, and how many such rows may come together.

        Once many rows make the variance, they show what rows are like, so the share fades with the excess kurtosis.
        Without any variance, nothing tells how alike a cluster's rows are, so a whole cluster may be such rows.
        """
        # A top-k metric rests on its ranked lists, and any other on its rows.
        n = self.table.select(pl.coalesce("^n_queries$", "n").cast(pl.Float64)).to_series().to_numpy()
        varies = self.variability.error > 0
        share = np.where(varies, self.variability.excess_kurtosis, 1) / n
        return share, np.where(varies, 1, np.fmax(n / self.variability.units, 1))

    def with_variability(self, variability: Variability, margins: Array | None = None) -> Self:
        """With other standard errors, and with other margins if they are passed."""
        columns = variability.columns() + ([] if margins is None else margin_columns(margins))
        return replace(self, table=self.table.with_columns(columns))

    def reaching(self, least: pl.DataFrame) -> Self:
        """With margins of at least the columns `below` and `above`. One that nothing bounds gives no interval."""
        table = self.table.with_columns(pl.col(side).clip(least[side].fill_null(0)) for side in ("below", "above"))
        is_open = (pl.col("below").is_infinite() & pl.col("least").is_null()) | (
            pl.col("above").is_infinite() & pl.col("most").is_null()
        )
        reason = pl.coalesce("reason", pl.when(is_open).then(pl.lit("too few rows to show that the limits are kept")))
        return replace(self, table=table.with_columns(reason=reason))

    def with_score_margins(self, variability: Variability, tail: float) -> Self:
        """With other standard errors, and the margins that they give. An error of 0 gives no interval."""
        variability = variability.refused(variability.error == 0, NO_VARIANCE)
        return self.with_variability(variability, self._score_margins(variability, tail))

    @np.errstate(all="ignore")
    def with_unseen_rows(self, tail: float) -> Self:
        """With margins that hold what the sample may have missed: the rare outcome, or a row at the metric's bound.

        A metric that tells its `disagreement` has allowed for the latter in its own margins.
        """
        value, least, most, rare_effect = floats(self.table, "value", "least", "most", "rare_effect")
        may_hit_bound = self.table["disagreement"].is_null().to_numpy() & np.isfinite(most - least)
        if not (may_hit_bound | (rare_effect != 0)).any():
            return self
        share, n_together = self.unseen_row()
        bound_effect = np.where(may_hit_bound, np.stack([value - least, most - value]) * share * n_together, 0)
        unseen = np.nan_to_num(unseen_margins(np.fmax(SIDES * rare_effect, bound_effect), tail))
        # Rows that are all alike then have an interval after all.
        seen = self.variability
        are_alike = (seen.reason == NO_VARIANCE) & (unseen > 0).any(axis=0)
        margins = np.maximum(np.where(are_alike, 0, floats(self.table, "below", "above")), unseen)
        allowed = replace(seen, error=np.where(are_alike, 0, seen.error), reason=np.where(are_alike, "", seen.reason))
        return self.with_variability(allowed, margins)

    @np.errstate(all="ignore")
    def widened(self, wide: Variability, tail: float) -> Self:
        """With larger standard errors, and margins that have grown with them and keep their shape."""
        narrow = self.variability
        growth = wide.error * critical(wide.freedom, tail) / (narrow.error * critical(narrow.freedom, tail))
        before = np.stack(floats(self.table, "below", "above"))
        grown = np.fmax(before * np.nan_to_num(growth, posinf=1), self._score_margins(wide, tail))
        return self.with_variability(wide, np.where(growth > 1, grown, before))

    def intervals(self, confidence: Confidence) -> pl.DataFrame:
        """The table with `lower` and `upper`, and with any reason for having none in `method`."""
        value = pl.col("value")
        has_bounds = pl.when(pl.col("reason").is_null())
        return self.table.with_columns(
            lower=has_bounds.then(within_bounds(value - pl.col("below").clip(0))),
            upper=has_bounds.then(within_bounds(value + pl.col("above").clip(0))),
            method=confidence.named(pl.col("method"), pl.when(value.is_not_null()).then("reason")),
        )

    def _score_margins(self, variability: Variability, tail: float) -> Array:
        value, *bounds = floats(self.table, "value", "least", "most")
        return score_margins(value, variability, bounds, tail)


def as_deviations(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The columns of `DEVIATIONS`, with nulls for a key that the rows lack, and 0 for a deviation that is undefined."""
    complete = pl.concat([_NO_DEVIATIONS, rows], how="diagonal_relaxed")
    return complete.select(*DEVIATIONS).cast(DEVIATIONS).with_columns(pl.col(DEVIATION).fill_nan(0).fill_null(0))


def within_bounds(end: pl.Expr) -> pl.Expr:
    """An end of an interval, held between the columns `least` and `most`."""
    return end.clip(pl.col("least").fill_null(-np.inf), pl.col("most").fill_null(np.inf))


def margin_columns(margins: Array) -> list[pl.Series]:
    """The columns `below` and `above`, from margins by side."""
    return [pl.Series("below", margins[0], nan_to_null=True), pl.Series("above", margins[1], nan_to_null=True)]


@lru_cache
def _defaults(least: float | None, most: float | None) -> list[pl.Series]:
    """One row of each column that a table may lack. Repeating a Series is several times quicker than making one."""
    defaults = DEFAULTS | {"least": least, "most": most, "reason": None, "n_undefined": None}
    return [pl.Series(name, [default], _OTHER_TYPES.get(name, pl.Float64)) for name, default in defaults.items()]
