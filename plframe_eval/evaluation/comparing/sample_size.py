"""`sample_size`: how many rows a paired test needs, going by a pilot sample.

The variance of a difference falls in proportion to the number of *units*: the rows, ranked lists or clusters that vary
independently. So the answer is the pilot's size times its *growth*, the factor by which that variance must fall.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.engine.request import Folder, Models, Request, Resources, WithinWeight
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.within import pools
from plframe_eval.errors import InputError, keyword, listing, public, show, suggestion
from plframe_eval.evaluation.comparing.pairing import on_paired_rows
from plframe_eval.evaluation.options import review_options
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing, require_number
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.uncertainty.confidence import Confidence, Method
from plframe_eval.uncertainty.differences import Differences, all_pairs
from plframe_eval.uncertainty.estimate import Estimate
from plframe_eval.uncertainty.p_values import unseen_effects
from plframe_eval.uncertainty.variance.margins import critical
from plframe_eval.uncertainty.variance.variability import LEAST_UNITS, floats

# Beyond this many degrees of freedom a variance is as good as known, and the noncentral t is slow to invert.
_MOST_FREEDOM = 1e5
# A small pilot cannot show how heavy its tails are. It is credited with no more degrees of freedom than units with an
# excess kurtosis of 4 would give, which is one for every three.
_UNITS_PER_FREEDOM = 3


@same_kind
@public
def sample_size(
    frame: Frame,
    y_true: Column | None,
    y_score: Models,
    *,
    metric: MetricLike | Sequence[MetricLike],
    difference: float | Mapping[str, float],
    power: float = 0.8,
    by: Columns | None = None,
    within: Columns | None = None,
    within_weight: WithinWeight = "size",
    on: Columns | None = None,
    ci: float = 0.95,
    method: Method = "auto",
    cluster: Columns | None = None,
    time: Column | None = None,
    n_resamples: int = 1000,
    seed: int = 0,
    threshold: float | Mapping[str, float | None] | None = None,
    inclusive: bool = True,
    average: str | None = None,
    query: Columns | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
    memory_limit: int | str | None = None,
    spill_dir: Folder | None = None,
    client: Any = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Power analysis: how many rows `compare` needs to find a `difference` between two models.

    The frame is a pilot: a sample like the one to come, scored by these two models or by two that are as similar to
    each other as these. The result has `*by, metric, n_units, n_rows`. `n_units` counts clusters if there are any,
    otherwise ranked lists or rows. `n_rows` is as many rows as those units would have. Both are totals, not additions
    to the pilot.

    A small pilot tells the variance only roughly, so it asks for more: enough for the `power` on average over pilots. A
    pilot is taken to have at least four rows on which the models disagree, since fewer do not prove that they never
    will. A pilot that `compare` gives no bounds for, such as one of fewer than 5 clusters, gives nulls; the `method`
    column of `compare` says why.

    Parameters
    ----------
    y_score
        Two models, as for `compare`.
    metric
        One or several. Each is planned as a test of its own.
    difference
        The least true difference that is worth finding, in the metric's units and in either direction; or
        `{metric's name: difference}`. The difference that the pilot happens to show plays no part.
    power
        The chance that the test finds it, from 0.5 to below 1.
    ci
        The level of the two-sided test. For m tests at once, pass `1 - 0.05 / m`.
    within
        As for `compare`. Where its `method` is "strata", the further rows must come as further strata like these.
    time
        As for `evaluate`. The further rows must then come from a longer span of time, at the pilot's rate.
    frame, y_true, by, on, method, cluster, n_resamples, seed, threshold, inclusive, average, query
        As for `compare`.
    within_weight, sample_weight, pos_label, missing, memory_limit, spill_dir, client
        As for `compare`.

    Returns
    -------
    DataFrame or LazyFrame
        A row for each slice and metric.

    See Also
    --------
    compare : The test itself.

    Examples
    --------
    >>> y = pl.col("y")
    >>> pilot = pl.DataFrame({"y": range(200)}).with_columns(old=y + y % 5, new=y + y % 4)
    >>> pe.sample_size(pilot, "y", ["old", "new"], metric="mae", difference=0.1).rows()
    [('mae', 26..., 26...)]
    """
    wanted = resolve_metrics(metric)
    differences = _differences_by_name(difference, [each.name for each in wanted])
    if not 0.5 <= require_number("power", power) < 1:
        raise InputError(f"{keyword('power')} is a chance from 0.5 to below 1, such as 0.8; got {show(power)}.")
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
        within=within,
        within_weight=within_weight,
        on=on,
        query=query,
        cluster=cluster,
        time=time,
    )
    fields = {"metric": pl.String(), "n_units": pl.Int64(), "n_rows": pl.Int64()}

    def sized(wide: Request) -> pl.DataFrame | pl.LazyFrame:
        """The result for a request that has a score column for each model."""
        if len(wide.models) > 2:
            raise InputError(f"plans the test of two models; got {listing(wide.models)}. Pass the two that matter.")
        planned = Differences(wide, confidence, all_pairs(list(wide.models)), prefers_delong=False)
        review_options(wide)
        with_units = _plan_units(wide)

        def tables(findings: Findings) -> Iterator[pl.DataFrame]:
            pilot, _ = planned.run(findings)
            table = with_units(pilot.table, findings)
            # A value per class is named like `f1[cat]`.
            names = [name if name in differences else name.partition("[")[0] for name in table["metric"]]
            to_find = np.array([differences[name] for name in names])
            _require_possible(table, to_find)
            yield table.with_columns(_sizes(Estimate(table), to_find, power, confidence))

        return wide.result(fields, tables)

    return on_paired_rows(request, fields, sized)


def _differences_by_name(difference: float | Mapping[str, float], names: Sequence[str]) -> dict[str, float]:
    """The size of the checked difference for each of these metrics."""
    sizes = {name: abs(value) for name, value in number_by_metric("difference", difference, names).items()}
    if not all(0 < size < np.inf for size in sizes.values()):
        raise InputError(
            f"{keyword('difference')} must be finite and not 0, which no sample could find. "
            "Pass the least difference that would matter, such as 0.01."
        )
    return sizes


def _require_possible(pilot: pl.DataFrame, difference: Array) -> None:
    """Refuse a difference beyond the metric's range, such as 2 for two points of accuracy. Any few rows would do."""
    impossible = pilot.filter(pl.col("most") - pl.col("least") <= pl.Series(difference))
    if impossible.height:
        row = impossible.row(0, named=True)
        raise InputError(
            f"{show(row['metric'])} runs from {row['least']:g} to {row['most']:g} here, and {keyword('difference')} "
            "must be less than that. Pass it in the metric's units, such as 0.02 for two percentage points."
        )


def number_by_metric(argument: str, value: float | Mapping[str, float], names: Sequence[str]) -> dict[str, float]:
    """The checked number for each of these metrics, from an argument that has one for all or one for each."""
    numbers = dict(value) if isinstance(value, Mapping) else dict.fromkeys(names, value)
    for name in numbers:
        if name not in names:
            raise InputError(f"{argument}= names {show(name)}, which is no metric here. {suggestion(str(name), names)}")
    if lacking := [name for name in names if name not in numbers]:
        raise InputError(f"{keyword(argument)} has none for {listing(lacking)}. Give each metric its own.")
    return {name: require_number(argument, number) for name, number in numbers.items()}


def _plan_units(request: Request) -> Callable[[pl.DataFrame, Findings], pl.DataFrame]:
    """Plan what adds the pilot's `n_units` to a table of differences.

    An estimate's own count will not do, since it may be of strata or of merged clusters.
    """
    clusters = request.units["cluster"]
    if not clusters:
        return lambda table, _: table.with_columns(n_units=pl.coalesce("^n_queries$", "n"))
    position = request.survey.want_table({name: pl.col(name) for name in clusters}, request.survey.size)

    def with_clusters(table: pl.DataFrame, findings: Findings) -> pl.DataFrame:
        keys = findings.tables[position].select(SLICE, *clusters).drop_nulls()
        if request.units["within"]:
            keys = keys.with_columns(pools(request, findings).gather(keys[SLICE]).alias(SLICE)).unique()
        return table.join(keys.group_by(SLICE).len("n_units"), on=SLICE, how="left", maintain_order="left")

    return with_clusters


@np.errstate(all="ignore")
def _sizes(pilot: Estimate, difference: Array, power: float, confidence: Confidence) -> list[pl.Series]:
    """The `n_units` and `n_rows` with which the test finds each `difference` with the chance `power`."""
    from scipy.special import nctdtrit, ndtri

    variability = pilot.variability
    n_units, n_rows, value, baseline = floats(pilot.table, "n_units", "n", "value", "baseline_value")
    freedom = np.fmin(variability.plain_freedom, _MOST_FREEDOM)
    pilot_freedom = np.fmin(freedom, np.fmax(n_units, LEAST_UNITS) / _UNITS_PER_FREEDOM)

    def growth_for(critical_value: Array | float) -> Array:
        # With a known variance, the difference must be z + z(power) standard errors. With an estimated one, the
        # noncentral t's quantile gives the power on average (Julious and Owen 2006).
        growth: Array = (nctdtrit(pilot_freedom, critical_value, power) * variability.error / difference) ** 2
        return growth

    # The test to come is Student's, and its degrees of freedom grow with the units.
    least_growth = LEAST_UNITS / n_units
    later_freedom = np.fmax(freedom * np.fmax(growth_for(confidence.z), least_growth), 1)
    by_seen_rows = growth_for(critical(later_freedom, confidence.tail))

    # The pilot may have missed z² rows on which the models disagree, and it takes so many of them to make the
    # difference at all. Either number gives a least variance.
    effect = unseen_effects(pilot).max(axis=0)
    least_variance = np.maximum(confidence.z**2 * effect, difference) * effect
    by_unseen_rows = (confidence.z + ndtri(power)) ** 2 * least_variance / difference**2

    growth = np.fmax(by_seen_rows, by_unseen_rows)
    is_known = (variability.reason == "") & np.isfinite(variability.error + value - baseline) & (growth > 0)
    needed = np.where(is_known, np.ceil(np.maximum(growth * n_units, LEAST_UNITS)), np.nan)
    sizes = {"n_units": needed, "n_rows": np.ceil(needed * n_rows / n_units)}
    return [pl.Series(name, size).cast(pl.Int64, strict=False) for name, size in sizes.items()]
