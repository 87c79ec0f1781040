"""Choosing a threshold by a metric. The search itself is in `order/threshold_search.py`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Unpack

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Scores
from plframe_eval.metrics.catalogue import MetricLike, limited, resolve_metrics
from plframe_eval.metrics.declaration import expression, search_of
from plframe_eval.metrics.parameters import ScoreOptions
from plframe_eval.metrics.recipes import Recipe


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
    """The threshold at which a label metric is best, and its value there, as a struct `threshold, value`.

    A row is called positive where `score >= threshold`. Every distinct score is tried, and infinity, which calls
    nothing positive. Of equally good thresholds the highest wins. It is null if no threshold meets the constraints with
    a defined value.

    The value is optimistic, as these rows chose the threshold. Judge it on other rows, as `pe.Thresholded` does.

    Parameters
    ----------
    metric
        One of the library's label metrics, such as "mcc" or `pe.metric("expected_cost", cost_fn="amount")`, whose
        costs may be columns. Its own direction says whether the highest or the lowest value is best.
    at_least, at_most
        Limits that other label metrics must keep, such as `{"precision": 0.9}`, or for a budget of alerts
        `{"flag_rate": 0.02}`. Rows that tie are flagged together or not at all, so a budget is never exceeded.

    Returns
    -------
    pl.Expr
        One struct `threshold, value` of Float64s for each group.

    See Also
    --------
    metric : Takes the same limits, and makes the best value a metric with intervals.
    threshold_counts : The counts at every threshold.
    Thresholded : Chooses a model's threshold on inner folds.

    Notes
    -----
    A threshold from here or from a curve gives the same counts when you pass it back. It is a Float64, rounded down if
    an integer or Decimal score has more digits than a Float64 holds. Scores that differ only in those digits share a
    threshold, which gives the counts of the lowest of them. Only that one is tried.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1, 0, 0], "s": [0.9, 0.8, 0.7, 0.4, 0.1]})
    >>> scored.select(pe.best_threshold("y", "s")).item()
    {'threshold': 0.7, 'value': 0.8}
    >>> scored.select(pe.best_threshold("y", "s", metric="recall", at_least={"precision": 0.9})).item()
    {'threshold': 0.9, 'value': 0.5}
    """
    (goal,) = resolve_metrics([metric])
    if "pos_label" in goal.options:
        raise InputError(f"{show(goal.name)} must not set pos_label= for itself. Leave it out.")
    search = search_of(limited(goal, at_least=at_least, at_most=at_most))
    return search.threshold_recipe(Scores(y_true, y_score, **options))
