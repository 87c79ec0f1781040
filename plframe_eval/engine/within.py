"""Means over strata, for `within=`.

The engine computes a metric for each *slice*, which it numbers in the column `slice`. With `within=` those slices are
the strata, and all the strata that share a value of `by=` make one row of the result: a *pool*. A `Measure` is one
metric of one model, and `Findings` hold each slice's totals from the passes over the rows.
"""

from dataclasses import replace

import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.inputs.checked_rows import ratio

POOL = "pool"
"""The slice of the result that a stratum belongs to, numbered as its first stratum is."""
FIELDS = {"n_strata": pl.Int64(), "n_undefined_strata": pl.Int64()}
"""What `within=` adds to a result."""


def pools(request: Request, findings: Findings) -> pl.Series:
    """Each stratum's `pool`."""
    first = pl.col(SLICE).first().over(*request.by) if request.by else pl.col(SLICE) * 0
    return findings.per_slice.select(first.alias(POOL)).to_series()


class StrataMean:
    """A measure's mean over the strata where it is defined, and where its baseline is if it has one."""

    def __init__(self, request: Request, measure: Measure, baseline: Measure | None = None) -> None:
        self.measure = measure
        self.baseline = baseline
        self._request = request
        # Top-k metrics read no weights of their own.
        weight = None if request.weight is None else request.weight.cast(pl.Float64, strict=False).fill_nan(None)
        self.rows = replace(measure.rows, weight=weight)
        self._values = ["value"] if baseline is None else ["value", "baseline_value"]
        request.survey.want(self.rows.total)

    @property
    def weight(self) -> pl.Expr:
        """The formula for how much a stratum counts in the mean. One without rows or weight never does."""
        total = self.rows.total
        return (total > 0 if self._request.within_weight == "equal" else total).cast(pl.Float64)

    def table(self, findings: Findings) -> pl.DataFrame:
        """Like the measure's own table, with a row for each pool, and `FIELDS`."""
        return self.pooled(self.weighed(self.measure.table(findings), findings))

    def weighed(self, strata: pl.DataFrame, findings: Findings, **more: pl.Expr) -> pl.DataFrame:
        """The table of the strata's values, with `pool`, `weight` and `more` formulas. No weight means undefined."""
        of_slices = findings.values(weight=self.weight, **more)
        of_slices = of_slices.with_columns(pools(self._request, findings))
        is_defined = pl.all_horizontal(pl.col(self._values).is_not_null(), pl.col("weight") > 0)
        return strata.hstack(of_slices[strata[SLICE]]).with_columns(weight=pl.when(is_defined).then("weight"))

    def pooled(self, strata: pl.DataFrame) -> pl.DataFrame:
        """From the `weighed` table of strata, the means and counts of each pool, which `slice` then numbers."""
        weight = pl.col("weight")
        totals = {value: ratio((pl.col(value) * weight).sum(), weight.sum()) for value in self._values}
        totals["n_queries"] = pl.when(pl.count("n_queries") > 0).then(pl.sum("n_queries"))
        if self.baseline is not None:
            has_value, baseline_has_value = (pl.col(value).is_not_null() for value in self._values)
            totals["n_unscored"] = pl.col("n").filter(baseline_has_value & ~has_value).sum()
            totals["baseline_n_unscored"] = pl.col("n").filter(has_value & ~baseline_has_value).sum()
        table = strata.group_by(POOL, "metric", maintain_order=True).agg(**totals, n_strata=weight.count())

        # A stratum has a row for each of its own classes, or one with the metric's plain name if it has none.
        name = self.measure.metric.name
        table = table.filter((pl.col("metric") != name) | (pl.len().over(POOL) == 1))
        sizes = strata.unique(SLICE).group_by(POOL).agg(pl.sum("n"), all=(pl.col("n") > 0).sum())
        table = table.join(sizes, on=POOL, maintain_order="left")
        if table.is_empty() and not self._request.by:
            # A frame without rows has no strata, but its result has a row, as it does without `within=`.
            table = table.clear(1).with_columns(pl.col(POOL, "n", "n_strata", "all").fill_null(0), metric=pl.lit(name))
        undefined = pl.col("all") - pl.col("n_strata")
        table = table.with_columns(model=pl.lit(self.measure.model), n_undefined_strata=undefined)
        return table.drop("all").rename({POOL: SLICE})
