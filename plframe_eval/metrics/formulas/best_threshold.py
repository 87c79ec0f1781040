"""Choosing a threshold by a metric, from one sort.

A metric's recipe is a reader of its columns with a formula. `threshold_table` has the `Counts` `tp, fp, fn, tn` at
each distinct score, so a metric whose formula reads only those can be computed at every threshold at once. So can one
with `costs` per row, whose mean the table carries. A table is one list of structs, and `field(name)` reads a column.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.guard import Check
from plframe_eval.inputs.readers import Scores
from plframe_eval.inputs.values import require_number
from plframe_eval.metrics.binding import field
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.metrics.declaration import (
    Metric,
    accepted_options,
    expression,
    is_declared,
    recipe_of,
    require_direction,
)
from plframe_eval.metrics.order.score_counts import Counts, at_thresholds, threshold_table
from plframe_eval.metrics.parameters import ScoreOptions
from plframe_eval.metrics.recipes import FromCounts, FromGroup, Recipe

# Values this close, for their size, count as equal, so that rounding decides neither a tie nor a limit.
_TOLERANCE = 1e-14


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

    Returns
    -------
    pl.Expr
        One struct `threshold, value` of Float64s for each group.

    See Also
    --------
    threshold_counts : The counts at every threshold.
    Thresholded : Chooses a model's threshold on inner folds.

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
    limits = _limits("at_least", at_least) + _limits("at_most", at_most)
    recipes = {"goal": _recipe(goal)} | {str(at): _recipe(limit.metric) for at, limit in enumerate(limits)}
    # One reader checks the cost columns of all the metrics, each under its metric's name here.
    extras = {
        f"{name} {option}": cost for name, recipe in recipes.items() for option, cost in recipe.reader.extras.items()
    }

    def choose(rows: Rows) -> pl.Expr:
        threshold = field("threshold")
        # Of thresholds that are one Float64, only the last says what that calls positive. They are long integers or
        # decimals, or an infinite score and the infinity that was to call nothing positive.
        is_last = threshold.ne_missing(threshold.shift(-1))
        allowed = [_reaches(field(str(at)), limit.value, limit.is_least) for at, limit in enumerate(limits)]
        candidate = pl.struct(threshold=threshold, value=pl.when(is_last, *allowed).then(field("goal")))
        value = field("value")
        is_best = _reaches(value, value.max() if is_highest else value.min(), is_highest)
        return _points(rows, recipes).list.eval(candidate).list.agg(pl.element().filter(is_best).first())

    return FromGroup(_ScoresAndCosts(y_true, y_score, **options, extras=extras), choose)


class _ScoresAndCosts(Scores):
    """Scores, with costs per row as the extras. No threshold's sum of those may overflow."""

    def check_result(self, rows: Rows, value: pl.Expr) -> list[Check]:
        if not rows.extras:
            return []
        message = "the costs sum to more than Float64 arithmetic can hold. Rescale them or the weights."
        most = rows.sum(pl.max_horizontal(map(abs, rows.extras.values())))
        return [Check(most.is_infinite(), lambda: message, {})]


class _Limit(NamedTuple):
    """The least or the greatest value that a metric may have."""

    metric: Metric
    value: float
    is_least: bool


def _reaches(value: pl.Expr, limit: Any, is_least: bool) -> pl.Expr:
    """Whether the value is at least the limit, if that `is_least`, and otherwise at most, up to rounding."""
    slack = abs(limit) * _TOLERANCE
    return value.ge(limit - slack) if is_least else value.le(limit + slack)


def _points(rows: Rows, recipes: Mapping[str, Recipe]) -> pl.Expr:
    """One list of structs: each `threshold`, from infinity down, and each recipe's value there under its name."""
    costs = {}
    for name, recipe in recipes.items():
        if recipe.costs:
            extras = {option: rows.extras[f"{name} {option}"] for option in recipe.reader.extras}
            costs[name] = recipe.costs(replace(rows, extras=extras))

    def values(counts: Counts) -> dict[str, pl.Expr]:
        return {
            name: recipe.formula(counts) if isinstance(recipe, FromCounts) else field(name)
            for name, recipe in recipes.items()
        }

    entries = threshold_table(rows, sentinel=True, costs=costs).explode(empty_as_null=False)
    return at_thresholds(rows, entries, values).implode()


def _label_metric(named: MetricLike) -> Metric:
    """The metric, unless it sets an option that the search must be free to set."""
    (metric,) = resolve_metrics([named])
    for option in ("threshold", "top", "inclusive", "pos_label"):
        if option in metric.options:
            raise InputError(f"{show(metric.name)} must not set {option}= for itself. Leave it out.")
    return metric


def _recipe(metric: Metric) -> Recipe:
    """The metric's recipe, unless it is not one that can be computed at every threshold at once."""
    recipe = recipe_of(metric, threshold=0)
    if recipe.kind == "counts" or recipe.costs:
        return recipe
    if is_declared(metric) and "risk" in accepted_options(metric):
        raise InputError(f"{show(metric.name)} must weigh every threshold at one risk. Set risk=.")
    raise InputError(
        f"{show(metric.name)} is not one of the library's label metrics. Choose one, such as "
        '"f1" or "expected_cost", or apply your own formula to pe.threshold_counts.'
    )


def _limits(argument: str, limits: Mapping[Any, float] | None) -> list[_Limit]:
    """The limits that the argument `at_least` or `at_most` sets."""
    if not isinstance(limits, Mapping | None):
        raise InputError(f'{argument} maps metrics to limits, as in {{"precision": 0.9}}; got {show(limits)}.')
    return [
        _Limit(_label_metric(metric), require_number(f"each limit in {argument}", limit), argument == "at_least")
        for metric, limit in (limits or {}).items()
    ]
