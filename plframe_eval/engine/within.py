"""Means over strata. With `within=` the engine's slices are the strata, and several make one row of the result."""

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


def pools(request: Request, found: Findings) -> pl.Series:
    """Each stratum's `pool`."""
    by = list(request.by)
    first = pl.col(SLICE).first().over(by) if by else pl.col(SLICE) * 0
    return found.select(**{name: pl.col(name) for name in by}).select(first.alias(POOL)).to_series()


class StrataMean:
    """A measure's mean over the strata where it is defined, and where its baseline is if it has one."""

    def __init__(self, request: Request, measure: Measure, baseline: Measure | None = None) -> None:
        self.measure, self.baseline, self._request = measure, baseline, request
        # Top-k metrics read no weights of their own.
        weight = None if request.weight is None else request.weight.cast(pl.Float64, strict=False).fill_nan(None)
        self.rows = replace(measure.rows, weight=weight)
        self._values = ["value"] if baseline is None else ["value", "baseline_value"]
        request.survey.want(self.rows.total)

    def table(self, found: Findings) -> pl.DataFrame:
        return self.pooled(self.weighed(self.measure.table(found), found))

    def weighed(self, strata: pl.DataFrame, found: Findings, **more: pl.Expr) -> pl.DataFrame:
        """The table of the strata's values with `pool`, `weight` and `more`. No weight means undefined."""
        of_slices = found.select(weight=self.rows.total.cast(pl.Float64), **more).hstack([pools(self._request, found)])
        is_defined = pl.all_horizontal(pl.col(self._values).is_not_null()) & (pl.col("weight") > 0)
        table = strata.hstack(of_slices.drop(SLICE)[strata[SLICE]])
        return table.with_columns(weight=pl.when(is_defined).then("weight"))

    def pooled(self, strata: pl.DataFrame) -> pl.DataFrame:
        """From the table of strata, one like the measure's own with a row per pool, and `FIELDS`."""
        weight, name = pl.col("weight"), self.measure.metric.name
        means = {value: ratio((pl.col(value) * weight).sum(), weight.sum()) for value in self._values}
        lists = pl.when(pl.col("n_queries").count() > 0).then(pl.col("n_queries").sum())
        counts = {"n_queries": lists, "n_strata": weight.count()}
        if self.baseline is not None:
            has_value, baseline_has_value = (pl.col(value).is_not_null() for value in self._values)
            counts["n_unscored"] = pl.col("n").filter(baseline_has_value & ~has_value).sum()
            counts["baseline_n_unscored"] = pl.col("n").filter(has_value & ~baseline_has_value).sum()
        table = strata.group_by(POOL, "metric", maintain_order=True).agg(**means, **counts)
        # A stratum has a row for each of its own classes, or the metric's plain name if it has none.
        table = table.filter((pl.col("metric") != name) | (pl.len().over(POOL) == 1))
        sizes = (
            strata.filter(pl.col(SLICE).is_first_distinct())
            .group_by(POOL)
            .agg(pl.col("n").sum(), all=(pl.col("n") > 0).sum())
        )
        table = table.join(sizes, on=POOL, maintain_order="left")
        if table.is_empty() and not self._request.by:
            table = table.clear(1).with_columns(pl.col(POOL, "n", "n_strata", "all").fill_null(0), metric=pl.lit(name))
        undefined = pl.col("all") - pl.col("n_strata")
        return (
            table.with_columns(model=pl.lit(self.measure.model), n_undefined_strata=undefined)
            .drop("all")
            .rename({POOL: SLICE})
        )
