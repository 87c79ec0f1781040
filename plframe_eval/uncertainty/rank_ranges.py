"""Models' ranks, and the ranges that hold all their true ranks at once.

A model's true rank is no better than 1 more than the number of models that clearly beat it, and no worse than the
number of models less those that it clearly beats. If none of those findings is false, every range is right. So the
tests of all pairs are adjusted together, as in Mogstad, Romano, Shaikh and Wilhelm (2023).

A *slice* is the rows of one value of `by=`. Each has a ranking of its own.
"""

from collections.abc import Sequence

import polars as pl

from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.metrics.declaration import Metric
from plframe_eval.uncertainty.p_values import adjusted
from plframe_eval.uncertainty.variance.variability import ROUNDING

RANKING = {
    "rank": pl.Int64(),
    "model": pl.String(),
    **dict.fromkeys(["value", "lower", "upper"], pl.Float64()),
    **dict.fromkeys(["best_rank", "worst_rank"], pl.Int64()),
}
"""The columns of a leaderboard, but for those that count its rows."""


def ranking_metric(metrics: Sequence[Metric]) -> Metric:
    """The first metric that says which model is best, or the first of all if none does."""
    return next((metric for metric in metrics if metric.higher_is_better is not None), metrics[0])


def with_ranks(values: pl.DataFrame, tests: pl.DataFrame, ci: float, *, higher_is_better: bool) -> pl.DataFrame:
    """The `values` with `rank, best_rank, worst_rank`, by slice and then with the best first.

    `values` has `slice, model, value, has_gaps`. A model has gaps if its value leaves out rows that another's counts.
    It may owe its value to that, so it has no `rank` and beats no other. `tests` has `slice, model, baseline,
    difference, p_value` for each pair.
    """
    sign = 1 if higher_is_better else -1
    findings = tests.filter(adjusted(pl.col("p_value"), "holm").over(SLICE) < 1 - ci)
    is_ahead = pl.when(sign * pl.col("difference") > 0)
    wins = findings.select(
        SLICE, winner=is_ahead.then("model").otherwise("baseline"), loser=is_ahead.then("baseline").otherwise("model")
    ).join(values.filter("has_gaps").select(SLICE, winner="model"), on=[SLICE, "winner"], how="anti")
    for role, count in ("winner", "n_wins"), ("loser", "n_losses"):
        counts = wins.group_by(SLICE, model=role).len(count)
        values = values.join(counts, on=[SLICE, "model"], how="left", maintain_order="left")

    merit = pl.when(~pl.col("has_gaps")).then(sign * pl.col("value"))
    has_value = pl.when(pl.col("value").is_not_null())
    place = pl.int_range(1, pl.len() + 1)
    # Sums in another order differ in their last digits, which must not break a tie.
    is_behind = (merit.shift() - merit > ROUNDING * merit.abs()).fill_null(True)
    ordered = values.with_row_index("position").sort(SLICE, -merit, nulls_last=True, maintain_order=True)
    ranked = ordered.with_columns(
        rank=pl.when(merit.is_not_null()).then((place * is_behind).cum_max().over(SLICE)),
        best_rank=has_value.then(1 + pl.col("n_losses").fill_null(0)),
        worst_rank=has_value.then(pl.count("value").over(SLICE) - pl.col("n_wins").fill_null(0)),
    )
    # With stand-ins each difference has a correction of its own, so a test may disagree with the order of the values.
    ranked = ranked.with_columns(pl.min_horizontal("best_rank", "rank"), pl.max_horizontal("worst_rank", "rank"))
    return ranked.sort(SLICE, "rank", "best_rank", "position", nulls_last=True)
