"""DeLong's variance of ROC AUC, and of the difference between two models' AUCs on the same rows.

Both rest on placements: for each row, how many rows of the other class score higher, a tie counting half. They are
kept doubled, so that they are whole numbers.
"""

import numpy as np
import polars as pl

from plframe_eval.engine.ranking.placements import placed
from plframe_eval.engine.ranking.ranges import is_positive
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.sorting.runs import Array, Run
from plframe_eval.engine.sorting.sort_keys import SLICE, WORD
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.engine.totals import Totals
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.metrics.order.positives import Positives

# The usual rules for taking a mean, and a share of errors, to be normal. Below them DeLong's interval is too narrow.
_LEAST_ROWS, _LEAST_ERRORS = 30, 7
PLACED_AT_RANDOM = 0.5
"""The most of its pairs in which a row changes sides, on average, when it is put in a random place."""
_POSITIVE = (pl.col(WORD) & 1) == 1
_SHIFT = pl.col("model") - pl.col("baseline")
# A part's placements fit in an Int64. Their squares, and the sums of many parts, may not.
_SUMS = [
    *(pl.col(name).filter(_POSITIVE).sum().cast(pl.Int128) for name in ("model", "baseline")),
    (_SHIFT.filter(_POSITIVE).cast(pl.Int128) ** 2).sum().alias("of positives"),
    (_SHIFT.cast(pl.Int128) ** 2).sum().alias("squares"),
]


def is_sound(positives: pl.Expr, negatives: pl.Expr, auc: pl.Expr | None = None) -> pl.Expr:
    """Whether the rarer class is large enough for a normal error, and for one model's `auc` errs often enough."""
    rarer = pl.min_horizontal(positives, negatives)
    is_large = rarer >= _LEAST_ROWS
    return is_large if auc is None else is_large & (rarer * pl.min_horizontal(auc, 1 - auc) >= _LEAST_ERRORS)


def variance(at: Positives) -> pl.Expr:
    """The variance of an unweighted AUC; null with fewer than two rows of a class."""
    positives, negatives = at.positives.cast(pl.Float64), at.negatives.cast(pl.Float64)
    # Shares of pairs out of order are small for a good model, so their squares lose fewer digits.
    wrong = (at.fp + at.fp_above) / (2 * negatives)
    mean = at.sum(wrong) / positives
    # A negative's share is that of the positives below it. Each positive adds to the square of it for the negatives
    # above it, and adds less for those it ties with.
    below, not_above = (at.positives - at.tp) / positives, (at.positives - at.tp_above) / positives
    added = at.fp_above * (not_above + below) + (at.fp - at.fp_above) * (not_above + 3 * below) / 4

    def of_mean(mean_square: pl.Expr, size: pl.Expr) -> pl.Expr:
        spread = mean_square - mean**2
        return pl.when(spread > 1e-14 * mean_square).then(spread / (size - 1)).otherwise(0.0)

    total = of_mean(at.sum(wrong**2) / positives, positives) + of_mean(at.sum(added) / positives / negatives, negatives)
    return pl.when((positives > 1) & (negatives > 1)).then(total)


class PairedAuc:
    """Sorts the rows by the baseline's score, then again by the model's, each row carrying its first placement."""

    def __init__(self, survey: Survey, rows: Rows, baseline_rows: Rows) -> None:
        """Both must be unweighted and count the same rows."""
        self._model, self._baseline = Ranking(survey, rows), Ranking(survey, baseline_rows)
        self._n = rows.n
        survey.want(rows.n)

    def table(self, found: Findings) -> pl.DataFrame:
        """`slice, n, positives, negatives, value, baseline_value`, and the `variance` of the difference."""
        keys = {SLICE: pl.col(SLICE)} if len(found.slices) > 1 else {}
        totals = Totals(keys, _SUMS, [pl.col(one.meta.output_name()).sum() for one in _SUMS])
        rankings = {"baseline": self._baseline, "model": self._model}
        sums = totals.merge(list(placed(found, rankings, _among_others, {}, totals.of)))
        sums = found.aligned(sums if keys else sums.with_row_index(SLICE)).hstack(self._model.totals(found))
        return found.select(n=self._n).hstack(sums.select("positives", "negatives", **_paired_formulas()))


def _paired_formulas() -> dict[str, pl.Expr]:
    positives, negatives = pl.col("positives"), pl.col("negatives")
    twice_all = pl.lit(2, pl.Int128) * positives * negatives
    # What the positives lose against the negatives, those gain against the positives.
    shift = (pl.col("model") - pl.col("baseline")).abs()

    def of_mean(squares: pl.Expr, size: pl.Expr, others: pl.Expr) -> pl.Expr:
        # Whole numbers about the mean's whole part, so that no digit is lost and no product overflows.
        mean, rest = shift // size, shift % size
        spread = (squares - mean * (shift + rest)).cast(pl.Float64) - ratio(rest * rest, size)
        return ratio(spread, (2.0 * others) ** 2 * size * (size - 1))

    total = of_mean(pl.col("of positives"), positives, negatives)
    total += of_mean(pl.col("squares") - pl.col("of positives"), negatives, positives)
    value, baseline = (ratio(twice_all - pl.col(name), twice_all) for name in ("model", "baseline"))
    return {"value": value, "baseline_value": baseline, "variance": total}


def _among_others(rows: Run, positives: Array, negatives: Array) -> Array:
    return np.where(is_positive(rows[WORD]), negatives, positives)
