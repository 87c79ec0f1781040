"""What the out-of-fold rows say about the error of a mean score."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.evaluation.influences import influences
from plframe_eval.inputs.columns import as_expr, unused_name
from plframe_eval.models.data.selection import fold_arguments
from plframe_eval.models.predictor import PREDICTION
from plframe_eval.splits.codes import Codes, encode_rows
from plframe_eval.splits.plans.fold_column import EachFold
from plframe_eval.splits.plans.plan import Plan
from plframe_eval.splits.plans.schemes import Folds, columns_of, columns_read, read_columns
from plframe_eval.validation.scoring import Scorer

# More units than this are dealt into as many buckets. A union of independent units is itself one.
_MOST_UNITS = 2**14
# Runs are groups if there are fewer than this share of the number that shuffled rows would have.
_FEW_RUNS = 0.6
# More rows than this are shuffled at random, which needs no sort.
_MOST_SORTED = 2**16
_GOLDEN = (5**0.5 - 1) / 2
_OF_FIXED = ("error", "below", "above")


def independent_units(folds: Folds, plan: Plan) -> pl.Series | None:
    """For each input row, the number of its group or its own. None unless the splits are rounds of scattered folds.

    The groups are the coarsest values, among the columns and expressions that `folds` reads, that the folds keep
    whole; or else runs of neighbouring rows in one fold, if those are longer than chance makes them. One stored fold
    column that shows neither may hide groups, so it gives None too. Several rounds reveal them by their disagreement.
    """
    if not all(isinstance(split.layout, EachFold) for split in plan):
        return None
    cells, first = plan[0].cells, next(iter(columns_of(folds)), None)
    is_stored = first is None or isinstance(first, str)
    keys = [] if first is None or is_stored else fold_arguments(first) or columns_read(first) or []
    columns = read_columns(plan[0].source, *keys) if keys else []
    units: Codes = np.arange(plan.height)
    count = plan.height
    # The columns of one group= are neighbours among a function's arguments.
    for start, stop in combinations(range(len(columns) + 1), 2):
        codes, found = encode_rows(columns[start:stop])
        if cells.count <= found < count and _is_whole(codes, found, cells.codes):
            # A column with a value for each fold is the folds themselves.
            if found == cells.count:
                is_stored = True
            else:
                units, count = codes, found
    if count == plan.height:
        runs = np.concatenate([[0], np.cumsum(cells.codes[1:] != cells.codes[:-1])])
        if runs[-1] < _FEW_RUNS * count * (1 - ((cells.sizes / count) ** 2).sum()):
            units, count = runs, int(runs[-1]) + 1
            # Folds that are blocks of the frame are there because neighbouring rows depend on each other.
            if count <= cells.count:
                return None
        elif is_stored and len(plan.cells) == 1:
            return None
    if count > _MOST_UNITS:
        units = np.random.default_rng(0).integers(0, _MOST_UNITS, count, np.uint16)[units]
    return pl.Series(units)


def row_evidence(
    predictions: pl.DataFrame,
    pooled: pl.DataFrame,
    scorer: Scorer,
    extras: Mapping[str, str],
    units: pl.Series,
    ci: float,
    by: str | None = None,
) -> pl.DataFrame | None:
    """`[by,] metric, unit, deviation, skill, error, below, above` for one model's predictions. None if empty.

    `deviation` is how far a unit's rows move the metric from its `pooled` value, and `skill` how far shuffling the
    predictions moves it. The last three describe the interval of one round's models, taken as fixed. They are
    null for a metric without both bounds.
    """
    keys, unit = [*filter(None, [by]), "metric"], unused_name("unit", predictions.columns)
    options: dict[str, Any] = {"by": by, "extras": extras, "lists_within": "split"}
    in_units, metrics = predictions.with_columns(units[predictions["row"]].alias(unit)), scorer.metrics
    # A list that lies in several units ties them together, so they can say nothing of its metrics.
    lists = pl.struct(map(as_expr, scorer.query)) if any(one.per_query for one in metrics) else None
    if lists is not None and in_units.select((as_expr(unit).n_unique().over(lists) > 1).any()).item():
        metrics = [one for one in metrics if not one.per_query]
    of_units = replace(scorer, metrics=metrics, measure=partial(influences, cluster=unit, ci=ci))
    if not metrics or (deviations := of_units.scores(in_units, [PREDICTION], **options)).is_empty():
        return None
    bounded = [one for one in metrics if None not in one.bounds]
    fixed = deviations.filter(pl.col("metric").is_in([one.name for one in bounded]))
    if not fixed.is_empty() and predictions["row"].n_unique() < predictions.height:
        # Repeats of a row would hide how few rows a class has.
        first_round = in_units.filter(pl.struct(*keys[:-1], "row").is_first_distinct())
        fixed = replace(of_units, metrics=bounded).scores(first_round, [PREDICTION], **options)
    deviations = deviations.drop(_OF_FIXED).join(fixed.unique(keys).select(*keys, *_OF_FIXED), on=keys, how="left")
    order = _shuffle(predictions, scorer.task.target, by)
    shuffled = predictions.with_columns(predictions[name].gather(order) for name in {PREDICTION, *extras.values()})
    judged = replace(scorer, metrics=[one for one in scorer.metrics if one.name in deviations["metric"]])
    by_chance = judged.scores(shuffled, [PREDICTION], **options).select(*keys, chance="value")
    skills = pooled.join(by_chance, on=keys).select(*keys, skill=pl.col("value") - pl.col("chance"))
    return deviations.sort(*keys, "unit").join(skills, on=keys, maintain_order="left")


def _shuffle(predictions: pl.DataFrame, target: str, by: str | None) -> pl.Series:
    """An order of the predictions in which they say nothing of the target.

    Multiples of the golden ratio spread them evenly over the target's ranks, so that no luck is left in their score.
    """
    slices = [] if by is None else [as_expr(by)]
    if not slices and predictions.height > _MOST_SORTED:
        return pl.Series(np.random.default_rng(0).permutation(predictions.height))
    by_target, by_prediction = (
        predictions.select(pl.arg_sort_by(*slices, as_expr(name), maintain_order=True)).to_series()
        for name in (target, PREDICTION)
    )
    turn = pl.int_range(pl.len()) * _GOLDEN % 1
    spread = predictions[by_target].select(pl.arg_sort_by(*slices, turn)).to_series()
    return by_prediction.gather(by_target.gather(spread).arg_sort())


def _is_whole(groups: Codes, count: int, cells: Codes) -> bool:
    """Whether each group's rows are all in one cell."""
    cell_of_group = np.empty(count, cells.dtype)
    cell_of_group[groups] = cells
    return np.array_equal(cell_of_group[groups], cells)
