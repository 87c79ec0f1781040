"""Counting the rows for which one model has a value and the other has none. Leaving rows out must never help a model.

A `Measure` is one metric of one model. The counts are asked of the `Survey`, the first pass over the rows, and read
from its `Findings` once it has run, for each slice (the rows of one value of `by=`).
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.errors import InputError, counted, show, worded
from plframe_eval.metrics.classes.averaging import counts_by_class
from plframe_eval.metrics.recipes import MERGED_PAIRS
from plframe_eval.uncertainty.delta.influence import is_counted
from plframe_eval.uncertainty.delta.of_counts import BINARY_COUNTS

UNSCORED = {"n_unscored": pl.Int64(), "baseline_n_unscored": pl.Int64()}
"""The rows that the model, or the baseline, left without a value though the other gave one."""

Counter: TypeAlias = Callable[[Findings], pl.DataFrame]
"""Gives `slice` and `UNSCORED` for one cause. A slice may have several rows, which add up."""


class SkippedRowsError(InputError):
    """A model has no score for rows that another scored, where all must be judged on the same rows."""


def plan_same_rows(survey: Survey, are_scored: Mapping[str, pl.Expr]) -> Callable[[Findings], None]:
    """Plan the check that no model lacks a score in a row that another scored. `are_scored` is by model."""
    counts = {model: survey.recorder.count(is_scored) for model, is_scored in are_scored.items()}
    by_any = survey.recorder.count(pl.any_horizontal(*are_scored.values()))
    survey.want_overall(by_any, *counts.values())

    def check(findings: Findings) -> None:
        n_rows = findings.overall(by_any)
        for model, count in counts.items():
            if n_skipped := n_rows - findings.overall(count):
                raise SkippedRowsError(
                    f"{show(model)} has no score in {counted(n_skipped, 'row')} that another model scored, and could "
                    "rise by skipping what it gets wrong. Fill those with a wrong or a default answer"
                    f"{worded(', as with fill_null', command='')}. Or, if the gaps have nothing to do with the "
                    "answers, keep only the rows that every model scored."
                )

    return check


def without_a_score(survey: Survey, is_scored: pl.Expr, baseline_is_scored: pl.Expr) -> Counter:
    """Plan the count of the rows in which one model's score is missing."""
    counts = {name: survey.recorder.count(mask) for name, mask in _only_one(is_scored, baseline_is_scored).items()}
    survey.want(*counts.values())
    return lambda findings: findings.select(**counts)


def without_a_label(survey: Survey, n_rows: pl.Expr, measure: Measure, baseline: Measure) -> Counter:
    """With stand-ins, plan the count of the rows of a shared sample in which one model's scarce score is missing.

    Each model may have a random sample of its own, and then lacks nothing. The sample is taken to be shared if the rows
    that both have are nearer in number to the most that they could be than to what chance gives in `n_rows`.
    """
    masks = is_counted(measure.rows), is_counted(baseline.rows)
    count_gaps = without_a_score(survey, *masks)
    ours, theirs, both = map(survey.recorder.count, (*masks, masks[0] & masks[1]))
    survey.want(ours, theirs, both)
    by_chance = (ours * (theirs / n_rows)).fill_nan(0)
    is_shared = 2 * both.sum() > (by_chance + pl.min_horizontal(ours, theirs)).sum()

    def count(findings: Findings) -> pl.DataFrame:
        gaps = count_gaps(findings)
        return gaps if findings.values(is_shared=is_shared)["is_shared"].any() else gaps.clear()

    return count


def may_skip_a_class(measure: Measure) -> bool:
    """Whether it is a mean over classes in which one that is always or never called has no value."""
    if (formula := measure.recipe.of_each_class) is None:
        return False
    never_and_always = pl.DataFrame({"tp": [0.0, 1.0], "fp": [0.0, 1.0], "fn": [1.0, 0.0], "tn": [1.0, 0.0]})
    return never_and_always.select(formula(BINARY_COUNTS)).to_series().has_nulls()


def of_undefined_classes(survey: Survey, measure: Measure, baseline: Measure) -> Counter:
    """Plan the count of the rows of the classes that one model's mean skips, as precision does a class never called."""
    of_model, of_baseline = (_plan_classes(survey, either) for either in (measure, baseline))
    masks = _only_one(pl.col("has_value"), pl.col("has_value_right"))
    counts = {name: (pl.col("rows") * mask).cast(pl.Int64) for name, mask in masks.items()}
    return lambda findings: of_model(findings).join(of_baseline(findings), on=[SLICE, "key"]).select(SLICE, **counts)


def _only_one(has_value: pl.Expr, baseline_has_value: pl.Expr) -> dict[str, pl.Expr]:
    """For each of `UNSCORED`, where it applies."""
    return {"n_unscored": baseline_has_value & ~has_value, "baseline_n_unscored": has_value & ~baseline_has_value}


def _plan_classes(survey: Survey, measure: Measure) -> Callable[[Findings], pl.DataFrame]:
    """Plan a table with `slice, key, rows, has_value` for each class."""
    rows = measure.rows
    assert measure.recipe.of_each_class is not None
    has_value = measure.recipe.of_each_class(BINARY_COUNTS).is_not_null()
    count = rows.n if rows.counted is None else survey.recorder.count(rows.counted)
    position = survey.want_pairs(rows, count)
    by_class = counts_by_class(MERGED_PAIRS, survey.dtype(rows.truth))

    def table(findings: Findings) -> pl.DataFrame:
        pairs = findings.tables[position].with_columns(weight=count.cast(pl.Float64)).filter(pl.col("weight") > 0)
        classes = pairs.group_by(SLICE).agg(counts=by_class).explode("counts", empty_as_null=False).unnest("counts")
        return classes.select(SLICE, "key", rows=BINARY_COUNTS.tp + BINARY_COUNTS.fn, has_value=has_value)

    return table
