"""`gaps`: the difference in a metric between each slice and a reference slice.

A *slice* is the rows of one value of `by=`; tables number the slices in their column `slice`. An `Estimate` holds a
table of values, with how far each one's interval reaches `below` and `above` it, and tells the covariance of any two.
Its `Variability` has their standard errors and degrees of freedom. A gap's interval is made of those of its two slices.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from plframe_eval.engine.request import Folder, Models, Request, Resources
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, listing, public, show
from plframe_eval.evaluation.evaluate import plan_measures
from plframe_eval.evaluation.options import require_thresholds, review_options
from plframe_eval.evaluation.problem import on_usual_metrics
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.uncertainty.confidence import Confidence, Method
from plframe_eval.uncertainty.estimate import Estimate, margin_columns, within_bounds
from plframe_eval.uncertainty.estimates import Estimates
from plframe_eval.uncertainty.variance.variability import Variability, finite_or_zero, floats

_FIELDS: dict[str, pl.DataType] = {
    **dict.fromkeys(["model", "metric"], pl.String()),
    **dict.fromkeys(["value", "reference_value", "difference", "lower", "upper"], pl.Float64()),
    **dict.fromkeys(["ratio", "ratio_lower", "ratio_upper"], pl.Float64()),
    "n": pl.Int64(),
}
_REFERENCE = "reference slice"


@same_kind
@public
def gaps(
    frame: Frame,
    y_true: Column | None,
    y_score: Models,
    *,
    by: Columns,
    metrics: MetricLike | Sequence[MetricLike] | None = None,
    reference: Any = None,
    threshold: float | Mapping[str, float | None] | None = None,
    ci: float = 0.95,
    inclusive: bool = True,
    average: str | None = None,
    query: Columns | None = None,
    method: Method = "auto",
    cluster: Columns | None = None,
    time: Column | None = None,
    n_resamples: int = 1000,
    seed: int = 0,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
    memory_limit: int | str | None = None,
    spill_dir: Folder | None = None,
    client: Any = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Fairness gaps: each slice's metrics against those of a reference slice, as differences and as ratios.

    The columns are `*by, model, metric, value, reference_value, difference, lower, upper, ratio, ratio_lower,
    ratio_upper, n`. `lower, upper` bound the difference, and `ratio_lower, ratio_upper` the ratio. The bounds combine
    the two slices' own intervals, and allow for clusters and times in both. They are not adjusted for the number of
    slices. Every slice has a row, the reference too. A value that is undefined gives a null gap, and one without an
    interval null bounds. Where the reference's own interval reaches 0, the ratio could be of any size, and its bounds
    are null.

    Parameters
    ----------
    by
        The columns that make the slices. With one score column, a column "model" among them names the models, and
        each model's slices are compared with its own reference.
    reference
        The reference's value in the `by` column, or a tuple of them. By default, the slice with the most rows.
    frame, y_true, y_score, metrics, threshold, ci, inclusive, average, query, method, cluster, time, n_resamples, seed
        As for `evaluate`.
    sample_weight, pos_label, missing, memory_limit, spill_dir, client
        As for `evaluate`.

    Returns
    -------
    DataFrame or LazyFrame
        A row for each slice, model and metric, with the columns above.

    See Also
    --------
    weak_slices : A search for the slices on which a model does worse.
    evaluate : Each slice's own values and intervals.

    References
    ----------
    The bounds are by Zou and Donner's method, which for two shares is Newcombe's. As in Fieller's method, the ratio's
    interval consists of every r for which the interval of value - r * reference_value includes 0.

    Examples
    --------
    >>> scored = pl.DataFrame({"group": list("aaaabb"), "y": [1, 1, 1, 1, 1, 1], "called": [1, 1, 1, 0, 1, 0]})
    >>> pe.gaps(scored, "y", "called", by="group", metrics="recall").select("group", "difference", "ratio").rows()
    [('a', 0.0, 1.0), ('b', -0.25, 0.666...)]
    """
    wanted = [] if metrics is None else resolve_metrics(metrics)
    confidence = Confidence.of(ci, method, cluster, n_resamples, seed)
    request = Request.of(
        frame,
        y_true,
        y_score,
        sample_weight,
        missing,
        Resources(memory_limit, spill_dir, client),
        by,
        wanted,
        options={"pos_label": pos_label, "threshold": threshold, "inclusive": inclusive, "average": average},
        query=query,
        cluster=cluster,
        time=time,
    )

    def result(request: Request) -> pl.DataFrame | pl.LazyFrame:
        require_thresholds(request)
        table = _gaps_of(request, confidence, reference)
        review_options(request)
        return table

    return on_usual_metrics(request, _FIELDS, result) if metrics is None else result(request)


def gap_to_rest(request: Request, inside: pl.Expr, confidence: Confidence) -> dict[str, Any] | None:
    """The gap between the rows that are `inside` and the others, for a request of one model and one metric.

    It has `n, rest, value, rest_value, difference, lower, upper`, and is None if either side has no rows.
    """
    sides = replace(request, carried={}).sliced(inside.alias("inside"))
    table = _gaps_of(sides, confidence, None).lazy().collect()
    both = table.filter("inside").join(table.filter(~pl.col("inside")), how="cross", suffix=" rest")
    # The larger side was the reference, whose own gap is 0.
    gap = both.select(
        "n",
        "value",
        rest="n rest",
        rest_value="value rest",
        difference=pl.col("difference") - pl.col("difference rest"),
        lower=pl.col("lower") - pl.col("upper rest"),
        upper=pl.col("upper") - pl.col("lower rest"),
    )
    return gap.row(0, named=True) if gap.height else None


def _gaps_of(request: Request, confidence: Confidence, reference: Any) -> pl.DataFrame | pl.LazyFrame:
    """The result of `gaps`, for checked arguments."""
    groups = [working for working, name in request.by.items() if not (request.is_long and name == "model")]
    if not groups:
        raise InputError("by= must name the columns whose slices are compared.")
    plan, measures = plan_measures(request)
    estimates = Estimates(request, plan, confidence)
    wanted = [estimates.want(measure) for measure in measures]

    def tables(findings: Findings) -> Iterator[pl.DataFrame]:
        references = _references(request, findings, groups, reference)
        for slices in estimates.run(plan.complete(findings), wanted, combined=True):
            pairs = _SlicePairs.of(slices, references)
            table = estimates.allowing_for_time(pairs.gaps()).intervals(confidence)
            ratios = pairs.ratios(estimates.allowing_for_time)
            yield table.with_columns(*ratios, value=slices.table["value"], difference="value")

    return request.result(_FIELDS, tables)


def _references(request: Request, findings: Findings, groups: Sequence[str], reference: Any) -> pl.DataFrame:
    """For each `slice`, the number of its reference. `groups` are the working `by` columns, less any of model names."""
    slices = findings.select(rows=findings.size).hstack(findings.slices.keys)
    sizes = slices.group_by(groups, maintain_order=True).agg(pl.sum("rows"))
    if reference is None:
        chosen = sizes.sort("rows", descending=True, maintain_order=True).head(1)
    else:
        keys = sizes.select(groups).rows()
        wanted = tuple(reference) if isinstance(reference, list | tuple) else (reference,)
        if wanted not in keys:
            shown = listing(key[0] if len(key) == 1 else key for key in keys)
            raise InputError(
                f"reference={show(reference)} is no slice of "
                f"{listing(map(request.by.get, groups))}; found {shown or 'no rows'}."
            )
        chosen = sizes[keys.index(wanted)]
    references = slices.join(chosen, on=groups, how="semi", nulls_equal=True).rename({SLICE: _REFERENCE})
    # With long predictions, each model has a reference of its own.
    models = [working for working in request.by if working not in groups]
    paired = slices.join(references, on=models, nulls_equal=True) if models else slices.join(references, how="cross")
    return paired.select(SLICE, _REFERENCE)


@dataclass(frozen=True, eq=False)
class _SlicePairs:
    """Each of one measure's values beside that of its reference slice."""

    slices: Estimate
    row: pl.Series
    other: pl.Series
    """For each `row` of the estimate's table, that of the same metric in the reference slice."""
    reference: pl.DataFrame
    """The table's `other` rows."""
    correlation: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, slices: Estimate, references: pl.DataFrame) -> Self:
        table = slices.table.select(SLICE, "metric").with_row_index("row")
        rows_by_slice = table.select(pl.col(SLICE).alias(_REFERENCE), "metric", other="row")
        table = table.join(references, on=SLICE, how="left", maintain_order="left")
        table = table.join(rows_by_slice, on=[_REFERENCE, "metric"], how="left", maintain_order="left")
        row = table["row"]
        other = table["other"]
        variance = slices.covariance(row, row) * slices.covariance(other, other)
        correlation = np.nan_to_num(slices.covariance(row, other) / np.sqrt(variance))
        return cls(slices, row, other, slices.table.select(pl.all().gather(other)), correlation)

    @np.errstate(all="ignore")
    def gaps(self, factor: Array | float = 1.0) -> Estimate:
        """Each value less `factor` times its `reference_value`.

        The margins combine the slices' own by Zou and Donner's method, which for two shares is Newcombe's.
        """
        slices = self.slices
        correlation = self.correlation * np.sign(factor)

        def apart(first: Array, second: Array) -> Array:
            """The size of the difference between two errors of these sizes."""
            size = np.sqrt(np.maximum(first**2 + second**2 - 2 * correlation * first * second, 0))
            return np.where(self._is_reference, 0, size)

        # A gap is low where the slice is low and the reference high, so each margin meets the reference's other one.
        reference_margins = _margins(self.reference)
        opposite = np.where(factor < 0, reference_margins, reference_margins[::-1])
        margins = apart(_margins(slices.table), np.abs(factor) * opposite)
        of_reference = Variability.of_table(self.reference)
        of_reference = replace(of_reference, error=np.abs(factor) * of_reference.error)
        error = apart(slices.variability.error, of_reference.error)
        variability = replace(slices.variability.plus(of_reference), error=error)
        reference_value = self.reference["value"]
        table = slices.table.with_columns(
            (pl.col("value") - reference_value * factor).fill_nan(None),
            *variability.columns(),
            *margin_columns(margins),
            reference_value=reference_value,
        )
        # The reference has no gap, whatever its own error.
        table = table.with_columns(pl.when(self.row != self.other).then("reason"), least=None, most=None)
        return Estimate(table, slices.less(self.row, self.other, factor))

    @np.errstate(all="ignore")
    def ratios(self, allowing_for_time: Callable[[Estimate], Estimate]) -> list[pl.Series]:
        """`ratio`, and as its bounds the least and the greatest factor for which the interval of `gaps` holds 0."""
        (value,) = floats(self.slices.table, "value")
        (reference,) = floats(self.reference, "value")
        ratio = value / reference

        # Time widens the gap at the ratio itself, and each slice's margins are taken to grow as much.
        narrow = self.gaps(finite_or_zero(ratio))
        wide = allowing_for_time(narrow)
        growth = np.fmax(np.stack(floats(wide.table, "below", "above")) / floats(narrow.table, "below", "above"), 1)
        below, above = _margins(self.slices.table) * growth
        reference_below, reference_above = _margins(self.reference) * growth[::-1]

        # The formula is for a positive reference. A negative one is mirrored, and the ratio with it.
        is_mirrored = reference < 0
        toward_zero = np.where(is_mirrored, reference_above, reference_below)
        from_zero = np.where(is_mirrored, reference_below, reference_above)
        correlation = np.where(is_mirrored, -self.correlation, self.correlation)
        divisor: tuple[Array, Array, Array] = np.abs(reference), toward_zero, from_zero
        least = _least_ratio(value, below, *divisor, correlation)
        greatest = -_least_ratio(-value, above, *divisor, -correlation)
        bounds = np.where(is_mirrored, [-greatest, -least], [least, greatest])

        has_bounds = wide.table["reason"].is_null().to_numpy() & (toward_zero < np.abs(reference))
        bounds = np.where(self._is_reference, ratio, np.where(has_bounds, bounds, np.nan))
        columns = {"ratio": ratio, "ratio_lower": bounds[0], "ratio_upper": bounds[1]}
        return [
            pl.Series(name, np.where(np.isfinite(column), column + 0.0, np.nan), nan_to_null=True)
            for name, column in columns.items()
        ]

    @property
    def _is_reference(self) -> Array:
        return (self.row == self.other).fill_null(False).to_numpy()


def _least_ratio(
    value: Array, below: Array, divisor: Array, divisor_below: Array, divisor_above: Array, correlation: Array
) -> Array:
    """The lower bound of `value` over a positive `divisor`, from their margins: Fieller's, for unequal margins."""
    # A ratio above 0 is least where its divisor is high, and one below 0 where it is low.
    margin = np.where(value > below, divisor_above, divisor_below) / divisor
    # In units of the divisor, the bound r solves (ratio - r)² = below² + (r margin)² - 2 correlation below r margin.
    ratio = value / divisor
    below = below / divisor
    squared = 1 - margin**2
    linear = ratio - correlation * below * margin
    constant = ratio**2 - below**2
    root = np.sqrt(np.maximum(linear**2 - squared * constant, 0))
    # These are two forms of the same root. Each is taken where it subtracts no near equals.
    least: Array = np.where(linear > 0, constant / (linear + root), (linear - root) / squared)
    return least


def _margins(table: pl.DataFrame) -> Array:
    """How far each slice's interval reaches within the metric's bounds: a row for below, and one for above."""
    value = pl.col("value")
    lower = within_bounds(value - pl.col("below"))
    upper = within_bounds(value + pl.col("above"))
    return table.select(below=value - lower, above=upper - value).cast(pl.Float64).to_numpy().T
