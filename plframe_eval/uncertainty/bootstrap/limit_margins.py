"""The least margins of a label metric's best value within limits, such as the recall at a specificity of 0.9.

Resamples hold only the rows that were seen. They cannot show that 30 negatives are too few to find the threshold for a
specificity of 0.99, or that a large tie which just keeps the limit in the sample breaks it beyond. So the search is
made again with each metric that is a share moved to an end of its Wilson interval: against the model for one bound,
and in its favour for the other. The bootstrap's interval must reach at least as far as these searches do.
"""

import math
from dataclasses import replace
from statistics import NormalDist

import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.ranking.shared_sorts import Sorts
from plframe_eval.metrics.order.score_counts import Counts, OfEveryScore
from plframe_eval.metrics.order.threshold_search import Searched
from plframe_eval.metrics.recipes import FromCounts, Recipe, Share
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.variance.margins import wilson_margins


def plan_least_margins(sorts: Sorts, measure: Measure, confidence: Confidence) -> dict[str, pl.Expr]:
    """The formulas for the least `below` and `above` of the measure's interval; none if it is no such best value."""
    if not isinstance(measure.recipe, Searched):
        return {}
    search = measure.recipe.search
    # Wilson's interval counts rows. What weights add to the error, the bootstrap sees.
    rows = replace(measure.rows, weight=None, complete=measure.rows.counted)

    def best(of_limits: float, of_goal: float) -> pl.Expr:
        """The best value with the shares moved by so many standard errors, in the model's favour if positive."""
        limits = [
            limit._replace(recipe=_moved(limit.recipe, of_limits if limit.is_least else -of_limits))
            for limit in search.limits
        ]
        goal = _moved(search.goal, of_goal if search.is_highest else -of_goal)
        return sorts.want(rows, OfEveryScore(replace(search, goal=goal, limits=limits).best_of_steps))

    # Where the limit alone decides, an interval can miss on one side only, so that side may take both tails.
    one_sided = max(-NormalDist().inv_cdf(2 * confidence.tail), 0)
    # Two independent errors reach z together if the squares of their parts sum to z².
    shared = confidence.z / math.sqrt(2)
    moves = [(one_sided, 0.0), (shared, shared), (0.0, confidence.z)]
    value = best(0, 0)
    # If no threshold is sure to keep the limits, nothing but the metric's range bounds the value.
    worse = pl.max_horizontal((best(-limit, -goal) - value).abs().fill_null(math.inf) for limit, goal in moves)
    better = pl.max_horizontal((best(limit, goal) - value).abs() for limit, goal in moves)
    return {"below": worse, "above": better} if search.is_highest else {"below": better, "above": worse}


def _moved(recipe: Recipe, n_errors: float) -> Recipe:
    """For a share, the recipe of the end of its Wilson interval that is so many standard errors above it."""
    if not (n_errors and isinstance(recipe, FromCounts) and isinstance(share := recipe.formula, Share)):
        return recipe

    def end(counts: Counts) -> pl.Expr:
        below, above = wilson_margins(share(counts), n_errors**2 / share.among(counts))
        return share(counts) + (above if n_errors > 0 else -below)

    return replace(recipe, formula=end)
