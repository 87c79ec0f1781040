"""Choosing a threshold by a metric, from one sort."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Scores
from plframe_eval.inputs.values import require_number
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import Metric, expression, recipe_of
from plframe_eval.metrics.parameters import ScoreOptions
from plframe_eval.metrics.recipes import Counts, FromCounts, FromGroup, Recipe
from plframe_eval.metrics.thresholds import at_thresholds


@expression
def best_threshold(
    y_true: Column,
    y_score: Column,
    *,
    metric: MetricLike = "f1",
    at_least: Mapping[Any, float] | None = None,
    at_most: Mapping[Any, float] | None = None,
    **options: Unpack[ScoreOptions],
) -> Recipe:
    """A struct `threshold, value`: where `score >= threshold` gives the best value of a label metric.

    Every distinct score is tried, and infinity, which calls nothing positive. Of equally good thresholds the highest
    wins. It is null if no threshold meets the constraints with a defined value.

    The value is optimistic, as these rows chose the threshold. Judge it on other rows, as `pe.Thresholded` does.

    Parameters
    ----------
    metric
        One of the library's label metrics, such as "mcc" or `pe.metric("expected_cost", cost_fn=20)`. Its own
        direction says whether the highest or the lowest value is best.
    at_least, at_most
        Limits that other label metrics must keep, such as `{"precision": 0.9}`.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0, 0], "s": [0.9, 0.8, 0.7, 0.4, 0.1]})
    >>> scored.select(pe.best_threshold("y", "s")).item()
    {'threshold': 0.7, 'value': 0.8}
    >>> scored.select(pe.best_threshold("y", "s", metric="recall", at_least={"precision": 0.9})).item()
    {'threshold': 0.9, 'value': 0.5}
    """
    goal, formula = _label_metric(metric)
    floors, ceilings = _limits("at_least", at_least), _limits("at_most", at_most)

    def fields(counts: Counts) -> dict[str, pl.Expr]:
        counts = Counts(*(cell.cast(pl.Float64) for cell in (counts.tp, counts.fp, counts.fn, counts.tn)))
        allowed = [other(counts) >= limit - _slack(limit) for other, limit in floors]
        allowed += [other(counts) <= limit + _slack(limit) for other, limit in ceilings]
        return {"value": pl.when(pl.lit(True), *allowed).then(formula(counts))}

    def choose(rows: Rows) -> pl.Expr:
        points = at_thresholds(rows, fields, sentinel=True)
        # Where a score is infinite, no threshold calls nothing positive.
        points = points.list.slice(
            (rows.max(rows.prediction).cast(pl.Float64) == math.inf).fill_null(False).cast(pl.Int64)
        )
        # Of long integers or decimals that share a Float64, a threshold can only call all or none positive.
        threshold = pl.element().struct.field("threshold")
        value = pl.when(threshold.ne_missing(threshold.shift(-1))).then(pl.element().struct.field("value"))
        best = value.max() if goal.higher_is_better else value.min()
        return points.list.agg(pl.element().filter((value - best).abs() <= _slack(best)).first())

    return FromGroup(Scores(y_true, y_score, **options), choose)


def _slack(value: Any) -> Any:
    """The tolerance within which two values are equal, so that rounding decides neither a tie nor a limit."""
    return abs(value) * 1e-14


def _label_metric(named: MetricLike) -> tuple[Metric, Callable[[Counts], pl.Expr]]:
    (metric,) = resolve_metrics("best_threshold", [named])
    for option in ("threshold", "inclusive", "pos_label"):
        if option in metric.options:
            raise InputError(f"best_threshold: {show(metric.name)} must not set {option}= for itself. Leave it out.")
    recipe = recipe_of(metric, threshold=0)
    if not isinstance(recipe, FromCounts):
        raise InputError(
            f"best_threshold: {show(metric.name)} is not one of the library's label metrics. Choose one, such as "
            '"f1" or "expected_cost", or apply your own formula to pe.threshold_counts.'
        )
    return metric, recipe.formula


def _limits(argument: str, limits: Mapping[Any, float] | None) -> list[tuple[Callable[[Counts], pl.Expr], float]]:
    if not isinstance(limits, Mapping | None):
        raise InputError(
            f'best_threshold: {argument} maps metrics to limits, as in {{"precision": 0.9}}; got {show(limits)}.'
        )
    for limit in (limits or {}).values():
        require_number("best_threshold", f"each limit in {argument}", limit)
    return [(_label_metric(metric)[1], float(limit)) for metric, limit in (limits or {}).items()]
