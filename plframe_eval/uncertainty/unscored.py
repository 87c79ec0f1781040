"""The rows for which one model has a value and the other has none. Leaving rows out must never help a model."""

from collections.abc import Callable

import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.metrics.averaging import counts_by_class
from plframe_eval.metrics.recipes import Counts

UNSCORED = {"n_unscored": pl.Int64(), "baseline_n_unscored": pl.Int64()}
"""The rows that the model, or the baseline, left without a value though the other gave one."""
_PAIRS = Rows(pl.col("truth"), pl.col("prediction"), pl.col("rows"), None, (), Reducer())
_COUNTS = Counts(*map(pl.col, ["tp", "fp", "fn", "tn"]))


def without_a_score(
    survey: Survey, is_scored: pl.Expr, baseline_is_scored: pl.Expr
) -> Callable[[Findings], pl.DataFrame]:
    """Plans `slice` and `UNSCORED` for the rows in which a score is missing."""
    masks = baseline_is_scored & ~is_scored, is_scored & ~baseline_is_scored
    counts = dict(zip(UNSCORED, map(survey.recorder.count, masks), strict=True))
    survey.want(*counts.values())
    return lambda found: found.select(**counts)


def of_undefined_classes(survey: Survey, measure: Measure, baseline: Measure) -> Callable[[Findings], pl.DataFrame]:
    """Plans the same for the rows of a class that a mean leaves out, as precision does one that is never called."""
    of_model, of_baseline = _classes(survey, measure), _classes(survey, baseline)

    def table(found: Findings) -> pl.DataFrame:
        classes = of_model(found).join(of_baseline(found), on=[SLICE, "key"], suffix=" of baseline")
        has_value, baseline_has_value = pl.col("has_value"), pl.col("has_value of baseline")
        masks = baseline_has_value & ~has_value, has_value & ~baseline_has_value
        counts = (pl.col("rows").filter(mask).sum().cast(pl.Int64) for mask in masks)
        return classes.group_by(SLICE).agg(**dict(zip(UNSCORED, counts, strict=True)))

    return table


def may_skip_a_class(measure: Measure) -> bool:
    """Whether it is a mean over classes in which one that is always or never called has no value."""
    if (formula := measure.recipe.of_each_class) is None:
        return False
    never_and_always = pl.DataFrame({"tp": [0.0, 1.0], "fp": [0.0, 1.0], "fn": [1.0, 0.0], "tn": [1.0, 0.0]})
    return never_and_always.select(formula(_COUNTS)).to_series().has_nulls()


def _classes(survey: Survey, measure: Measure) -> Callable[[Findings], pl.DataFrame]:
    """Plans `slice, key, rows, has_value` for each class."""
    rows, formula = measure.rows, measure.recipe.of_each_class
    assert formula is not None
    count = rows.n if rows.counted is None else survey.recorder.count(rows.counted)
    position = survey.want_table({"truth": rows.truth, "prediction": rows.prediction}, count)
    by_class = counts_by_class(_PAIRS, survey.dtype(rows.truth))

    def table(found: Findings) -> pl.DataFrame:
        pairs = found.tables[position].select(SLICE, "truth", "prediction", rows=count.cast(pl.Float64))
        classes = pairs.filter(pl.col("rows") > 0).group_by(SLICE).agg(counts=by_class)
        classes = classes.explode("counts", empty_as_null=False).unnest("counts")
        return classes.select(SLICE, "key", rows=_COUNTS.tp + _COUNTS.fn, has_value=formula(_COUNTS).is_not_null())

    return table
