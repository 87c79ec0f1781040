"""Choosing a threshold by a metric, from one sort."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.checked_rows import Rows, divided
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.guard import Check, with_dtypes
from plframe_eval.inputs.readers import Scores
from plframe_eval.inputs.values import require_number
from plframe_eval.metrics.binding import Bound, bind, struct_of
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import (
    Metric,
    accepted_options,
    expression,
    is_declared,
    recipe_of,
    require_direction,
)
from plframe_eval.metrics.order.sorted_classes import order_key
from plframe_eval.metrics.parameters import ScoreOptions
from plframe_eval.metrics.recipes import Counts, FromCosts, FromCounts, FromGroup, Recipe
from plframe_eval.metrics.thresholds import at_thresholds, threshold_table

_field = pl.element().struct.field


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
        One of the library's label metrics, such as "mcc" or `pe.metric("expected_cost", cost_fn="amount")`, whose
        costs may be columns. Its own direction says whether the highest or the lowest value is best.
    at_least, at_most
        Limits that other label metrics must keep, such as `{"precision": 0.9}`, or for a budget of alerts
        `{"flag_rate": 0.02}`.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0, 0], "s": [0.9, 0.8, 0.7, 0.4, 0.1]})
    >>> scored.select(pe.best_threshold("y", "s")).item()
    {'threshold': 0.7, 'value': 0.8}
    >>> scored.select(pe.best_threshold("y", "s", metric="recall", at_least={"precision": 0.9})).item()
    {'threshold': 0.9, 'value': 0.5}
    """
    goal = _label_metric(metric)
    is_highest = require_direction(goal)
    limits = [*_limits("at_least", at_least, 1), *_limits("at_most", at_most, -1)]
    recipes = {str(at): _recipe(one) for at, one in enumerate([goal, *(limit.metric for limit in limits)])}
    extras = {
        f"{name} {option}": column for name, one in recipes.items() for option, column in one.reader.extras.items()
    }

    def choose(rows: Rows) -> pl.Expr:
        # Of thresholds that are one Float64, only the last says what that calls positive. They are long integers or
        # decimals, or an infinite score and the infinity that was to call nothing positive.
        threshold, value = _field("threshold"), _field("value")
        allowed = [limit.allows(_field(str(at))) for at, limit in enumerate(limits, start=1)]
        candidate = pl.when(threshold.ne_missing(threshold.shift(-1)), *allowed).then(_field("0"))
        points = _points(rows, recipes).list.eval(pl.struct(threshold=threshold, value=candidate))
        best = value.max() if is_highest else value.min()
        is_best = value >= best - _slack(best) if is_highest else value <= best + _slack(best)
        return points.list.agg(pl.element().filter(is_best).first())

    return FromGroup(_ScoresAndCosts(y_true, y_score, **options, extras=extras), choose)


class _ScoresAndCosts(Scores):
    """Scores, with costs per row as the extras."""

    def check_result(self, rows: Rows, value: pl.Expr) -> list[Check]:
        if not rows.extras:
            return []
        message = "the costs sum to more than Float64 arithmetic can hold. Rescale them or the weights."
        most = rows.sum(pl.max_horizontal(cost.abs() for cost in rows.extras.values()))
        return [Check(most.is_infinite(), lambda: message, {})]


@dataclass(frozen=True)
class _Limit:
    """A value that a metric must reach: from above if `sign` is 1, and from below if it is -1."""

    metric: Metric
    value: float
    sign: int

    def allows(self, found: pl.Expr) -> pl.Expr:
        return (self.sign * found).ge(self.sign * self.value - _slack(self.value))


def _points(rows: Rows, recipes: Mapping[str, FromCounts | FromCosts]) -> pl.Expr:
    """One list of structs: each threshold, from infinity down, and each recipe's value there, in that order."""

    def fields(counts: Counts) -> dict[str, pl.Expr]:
        return {name: one.formula(counts) for name, one in recipes.items() if isinstance(one, FromCounts)}

    entries = threshold_table(rows, sentinel=True).explode(empty_as_null=False)
    points, costs = at_thresholds(rows, entries, fields).implode(), {}
    for name, recipe in recipes.items():
        if isinstance(recipe, FromCosts):
            extras = {option: rows.extras[f"{name} {option}"] for option in recipe.reader.extras}
            costs[name] = _mean_costs(rows, *recipe.costs(replace(rows, extras=extras)))

    def together(at: Bound) -> pl.Expr:
        names = ["threshold", *recipes]
        return struct_of({name: at[name] if name in costs else at["points"].struct[name] for name in names}).implode()

    return bind({"points": points, **costs}, together) if costs else points


def _mean_costs(rows: Rows, flagged: pl.Expr, passed: pl.Expr) -> pl.Expr:
    """One list: the mean cost at each threshold from infinity down, given each row's if it is flagged and if not."""
    weight = rows.weight_or_one
    key = with_dtypes(partial(order_key, rows.prediction), rows.prediction)
    terms = struct_of({"key": key, "weight": weight, "flagged": weight * flagged, "passed": weight * passed})
    # A last row of nulls stands for infinity. A group without rows gets none.
    rising = rows.kept(terms).sort_by(rows.kept(key)).implode()
    rising = rising.list.eval(pl.element().append(pl.element().head(1).shift(1)))
    total = _field("flagged").fill_null(0).cum_sum(reverse=True) + _field("passed").cum_sum().shift(1, fill_value=0)
    starts_tie = _field("key").ne_missing(_field("key").shift(1))
    return rising.list.eval(divided(total, _field("weight").sum()).filter(starts_tie).reverse())


def _slack(value: Any) -> Any:
    """The tolerance within which two values are equal, so that rounding decides neither a tie nor a limit."""
    return abs(value) * 1e-14


def _label_metric(named: MetricLike) -> Metric:
    (metric,) = resolve_metrics([named])
    for option in ("threshold", "top", "inclusive", "pos_label"):
        if option in metric.options:
            raise InputError(f"{show(metric.name)} must not set {option}= for itself. Leave it out.")
    return metric


def _recipe(metric: Metric) -> FromCounts | FromCosts:
    recipe = recipe_of(metric, threshold=0)
    if isinstance(recipe, FromCounts | FromCosts):
        return recipe
    if is_declared(metric) and "risk" in accepted_options(metric):
        raise InputError(f"{show(metric.name)} must weigh every threshold at one risk. Set risk=.")
    raise InputError(
        f"{show(metric.name)} is not one of the library's label metrics. Choose one, such as "
        '"f1" or "expected_cost", or apply your own formula to pe.threshold_counts.'
    )


def _limits(argument: str, limits: Mapping[Any, float] | None, sign: int) -> list[_Limit]:
    if not isinstance(limits, Mapping | None):
        raise InputError(f'{argument} maps metrics to limits, as in {{"precision": 0.9}}; got {show(limits)}.')
    for limit in (limits or {}).values():
        require_number(f"each limit in {argument}", limit)
    return [_Limit(_label_metric(metric), float(limit), sign) for metric, limit in (limits or {}).items()]
