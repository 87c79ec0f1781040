"""The standard error of a mean over strata, and so its interval or its test.

A stratum adds its own squared error, or else its squared distance from the mean, which on average is no smaller.
Clusters add what their rows in different strata have in common, as in Cameron, Gelbach and Miller's two-way variance.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.within import POOL, StrataMean
from plframe_eval.errors import InputError, keyword
from plframe_eval.metrics.declaration import Metric
from plframe_eval.uncertainty.bootstrap.bounds import standard_error
from plframe_eval.uncertainty.bootstrap.resampling import Bootstrap, beside, with_metric
from plframe_eval.uncertainty.confidence import LEAST_UNITS, NO_SPREAD, ROUNDING, Confidence
from plframe_eval.uncertainty.delta.estimates import Delta, bounds_of, is_linear
from plframe_eval.uncertainty.delta.margins import away_from_bounds, critical
from plframe_eval.uncertainty.delta.unit_sums import UNIT, UnitSums
from plframe_eval.uncertainty.differences import paired_scores

# Strata are themselves the units if there are `_MANY`, with on average under `_SMALL` times as many rows as there are
# strata. Their own errors would then be rough and costly, and most of the spread between them is noise anyway.
_MANY, _SMALL = 10, 10
_CROSSING = "resampling cannot follow clusters across strata"
_KEYS = [POOL, "metric"]


class StrataIntervals:
    """`Intervals` for `within=`. It completes the findings itself."""

    def __init__(self, request: Request, plan: Measures, measures: Sequence[Measure], confidence: Confidence) -> None:
        self._confidence, self._errors = confidence, _StrataErrors(request, plan, confidence)
        self._means = [self._errors.want(measure) for measure in measures]

    def tables(self, found: Findings) -> Iterator[pl.DataFrame]:
        for mean, table in zip(self._means, self._errors.tables(found), strict=True):
            value, error, freedom = (table[name].to_numpy()[None] for name in ("value", "error", "freedom"))
            margin = np.where(error > 0, error, np.nan) * critical(freedom, self._confidence.tail)
            with np.errstate(all="ignore"):
                (below,), (above,) = away_from_bounds(value, margin, bounds_of(mean.measure))
            bounds = pl.DataFrame({"lower": value[0] - below, "upper": value[0] + above}, nan_to_null=True)
            yield table.hstack(bounds)


class StrataDifferences:
    """`Differences` for `within=`. A stratum counts where both models' values are defined."""

    def __init__(
        self, request: Request, metrics: Sequence[Metric], options: Mapping[str, Any], confidence: Confidence
    ) -> None:
        plan = Measures(request, options)
        self._errors = _StrataErrors(request, plan, confidence)
        self._baseline, *models = request.models
        baselines: dict[str, Measure] = {}
        for model in models:
            for metric in metrics:
                scores, others, same = paired_scores(request, metric, options, model, self._baseline)
                if metric.name not in baselines or request.missing == "drop":
                    baselines[metric.name] = plan.add(self._baseline, metric, others)
                self._errors.want(plan.add(model, metric, scores), baselines[metric.name], same)

    def tables(self, found: Findings) -> Iterator[pl.DataFrame]:
        return (table.with_columns(baseline=pl.lit(self._baseline)) for table in self._errors.tables(found))


class _StrataErrors:
    """Means over strata with their errors. Wanting one plans what it needs."""

    def __init__(self, request: Request, plan: Measures, confidence: Confidence) -> None:
        if confidence.method in ("delong", "wilson"):
            raise InputError(
                f"{request.caller}: {keyword('method', confidence.method)} does not apply with {keyword('within')}. "
                f"Leave {keyword('method')} out."
            )
        self._request, self._confidence, self._delta = request, confidence, Delta(request, plan, confidence)
        self._plan = plan
        self._wanted: list[tuple[StrataMean, dict[str, pl.Expr], int | None]] = []

    def want(self, measure: Measure, baseline: Measure | None = None, same: pl.Expr | None = None) -> StrataMean:
        mean = StrataMean(self._request, measure, baseline)
        squares = mean.rows.n if mean.rows.weight is None else mean.rows.sum(mean.rows.weight)
        self._request.survey.want(squares)
        linear = is_linear(measure) and (baseline is None or is_linear(baseline))
        by_delta = self._confidence.method_for(measure.metric.name, None, weighted=True, linear=linear) == "delta"
        formulas = {"squared_weights": squares, "identical": pl.lit(False) if same is None else same}
        self._wanted.append((mean, formulas, self._delta.want(measure, baseline) if by_delta else None))
        return mean

    def tables(self, found: Findings) -> Iterator[pl.DataFrame]:
        """For each mean, its table with `error, freedom, method, n_undefined, identical`."""
        are_units, cells = [self._are_units(mean, found) for mean, _, _ in self._wanted], self._cells(found)
        # Strata that are the units, and lie each in one cluster, need nothing but their values.
        needed = (cells is not None and cells[SLICE].is_duplicated().any()) or not all(one.all() for one in are_units)
        found = self._plan.complete(found, with_steps=needed)
        estimates = self._delta.run(found) if needed else None
        for at, (mean, formulas, position) in enumerate(self._wanted):
            table = _with_distances(mean, mean.strata(found, **formulas, is_unit=pl.lit(are_units[at])))
            estimate = None if estimates is None or position is None else estimates[position]
            name = mean.measure.metric.name
            if estimate is not None:
                table = beside(table, name, estimate.table).with_columns(source=pl.lit("delta"))
            elif not table["is_unit"].all():
                bootstrap = Bootstrap(self._request, self._confidence)
                bootstrap.want_measure(standard_error, mean.measure, mean.baseline)
                table = beside(table, name, bootstrap.run(found)[0]).with_columns(source=pl.lit("bootstrap"))
            else:
                table = table.with_columns(error=0.0, freedom=0.0, source=pl.lit("strata"))
            own = (
                None
                if cells is None
                else cells.filter(pl.col(f"{at} units") > 0).select(SLICE, UNIT, held=f"{at} first")
            )
            errors = _errors(table, own, None if estimate is None else estimate.deviations, name)
            pooled = mean.pooled(table).join(
                errors.rename({POOL: SLICE}), on=[SLICE, "metric"], how="left", maintain_order="left"
            )
            method = self._confidence.named("", pl.col("reason")).replace("", None)
            yield pooled.with_columns(method=pl.coalesce(method, "method", pl.lit("strata")), n_undefined=None)

    def _are_units(self, mean: StrataMean, found: Findings) -> pl.Series:
        """For each stratum, whether it is among many small ones. A few that hold most of the weight count as few."""
        weight, n = pl.col("weight"), pl.col("n")
        strata = found.select(weight=mean.rows.total, n=mean.rows.n).with_columns(mean.pools(found))
        number = 1 / ((weight / weight.sum()) ** 2).sum()
        many_small = (number > _MANY - 0.5) & (n.filter(n > 0).mean() < _SMALL * number)
        is_unit = many_small.over(POOL).fill_null(False) & (self._confidence.method == "auto")
        return strata.select(is_unit | (weight == 0)).to_series()

    def _cells(self, found: Findings) -> pl.DataFrame | None:
        """With clusters, each mean's weight in each stratum and cluster."""
        if not (cluster := self._request.units["cluster"]):
            return None
        weights = []
        for mean, _, _ in self._wanted:
            weight = pl.col(SLICE).is_not_null().cast(pl.Float64) if mean.rows.weight is None else mean.rows.weight
            weights.append(weight if mean.rows.counted is None else pl.when(mean.rows.counted).then(weight))
        return UnitSums.of(found, weights, {}, cluster, self._confidence.seed).of_rows(found)


def _with_distances(mean: StrataMean, strata: pl.DataFrame) -> pl.DataFrame:
    """The table of strata, with each one's `share` of the mean and `distance` from it."""
    weight, value = pl.col("weight"), pl.col("value") - (0 if mean.baseline is None else pl.col("baseline_value"))
    shares = strata.with_columns(share=weight / weight.sum().over(_KEYS))
    return shares.with_columns(distance=value - (pl.col("share") * value).sum().over(_KEYS))


def _errors(
    strata: pl.DataFrame, cells: pl.DataFrame | None, deviations: pl.DataFrame | None, name: str
) -> pl.DataFrame:
    """`pool, metric, error, freedom, method, reason, identical`, from the strata and any clusters' weights in them."""
    share, distance, own, part = pl.col("share"), pl.col("distance"), pl.col("own"), pl.col("part")
    strata = strata.drop_nulls("weight").with_columns(own=(~pl.col("is_unit") & (pl.col("error") > 0)).fill_null(False))
    if cells is not None:
        squares = cells.group_by(SLICE).agg(squared_weights=(pl.col("held") ** 2).sum())
        strata = strata.drop("squared_weights").join(squares, on=SLICE)
    # Even a stratum with an error of its own moves the mean by how many of the rows happen to fall in it.
    of_size = pl.col("squared_weights") / pl.col("weight") ** 2 * distance**2
    strata = strata.with_columns(
        part=share**2 * pl.when(own).then(pl.col("error") ** 2 + of_size).otherwise(distance**2 / (1 - share))
    )
    rest = part.filter(~own)
    table = strata.group_by(_KEYS).agg(
        variance=part.sum(),
        doubt=(part**2 / pl.col("freedom")).filter(own).sum() + _doubt(rest),
        method=pl.col("source").filter(own).first(),
        reason=pl.when(~own.any() & (pl.len() < LEAST_UNITS)).then(pl.lit(f"fewer than {LEAST_UNITS} strata")),
        identical=pl.col("identical").all(),
        slack=ROUNDING * pl.col("value").abs().max(),
    )
    table = table.with_columns(freedom=pl.col("variance") ** 2 / pl.col("doubt"))
    if cells is not None:
        table = _across_clusters(table, strata.join(cells, on=SLICE), deviations, name)
    error = pl.when("identical").then(0.0).when(pl.col("reason").is_null()).then(pl.col("variance").sqrt())
    is_flat = error <= pl.col("slack")
    return table.select(
        *_KEYS,
        "method",
        "identical",
        error=pl.when(is_flat).then(0.0).when(error.is_finite()).then(error),
        freedom=pl.when(is_flat).then(1.0).otherwise("freedom"),
        reason=pl.when(~pl.col("identical")).then(pl.coalesce("reason", pl.when(is_flat).then(pl.lit(NO_SPREAD)))),
    )


def _across_clusters(
    table: pl.DataFrame, cells: pl.DataFrame, deviations: pl.DataFrame | None, name: str
) -> pl.DataFrame:
    """The table, with the covariance between the strata that share a cluster. `cells` are strata joined to clusters."""
    share, moved, held = pl.col("share"), pl.col("moved"), pl.col("held") / pl.col("weight")
    if deviations is None:
        cells = cells.with_columns(deviation=0.0)
    else:
        cells = cells.join(with_metric(deviations, name), on=[SLICE, "metric", UNIT], how="left")
    cells = cells.with_columns(
        moved=share * (pl.col("deviation").fill_nan(None).fill_null(0) + held * pl.col("distance"))
    )
    rest = 1 - (share * held).sum()
    clusters = cells.group_by(*_KEYS, UNIT).agg(
        together=moved.sum() ** 2 / rest,
        apart=(moved**2).sum() / rest,
        crosses=(pl.len() > 1) & (held < 1 - 1e-9).any(),
    )
    together = pl.col("together")
    reason: pl.Expr = pl.when(pl.len() < LEAST_UNITS).then(pl.lit(f"fewer than {LEAST_UNITS} clusters"))
    if deviations is None:
        reason = reason.fill_null(pl.when(pl.col("crosses").any()).then(pl.lit(_CROSSING)))
    sums = clusters.group_by(_KEYS).agg(
        pl.col("together", "apart").sum(), of_clusters=together.sum() ** 2 / _doubt(together), unfit=reason
    )
    return table.join(sums, on=_KEYS).with_columns(
        variance=together + (pl.col("variance") - pl.col("apart")).clip(0),
        freedom=pl.min_horizontal("freedom", "of_clusters"),
        reason=pl.coalesce("unfit", "reason"),
    )


def _doubt(squares: pl.Expr) -> pl.Expr:
    """The square of a sum of squares over its degrees of freedom, which are few where few terms make most of it."""
    n, total = squares.len().cast(pl.Float64), squares.sum()
    return total**2 / (n - 1).clip(1) + ((squares**2).sum() - 3 * total**2 / (n + 2)).clip(0) / 2
