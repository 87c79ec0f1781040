"""DeLong's variance of ROC AUC, and of the difference between two models' AUCs on the same rows.

Both rest on *placements*: for each row, how many rows of the other class score higher, a tie counting half. An AUC is
the mean of either class's placements, and its variance is the sum of those two means' variances. Placements are kept
doubled, so that they are whole numbers.

`Rows` holds a model's columns as expressions. The `Survey` is the first pass over the rows, and the `Findings` hold its
totals for each slice (the rows of one value of `by=`).
"""

import math

import polars as pl

from plframe_eval.engine.passes import added
from plframe_eval.engine.ranking.placements import placed
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.sorting.sort_keys import SLICE, WORD
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.frames import collected
from plframe_eval.metrics.order.score_counts import Positives
from plframe_eval.uncertainty.variance.variability import ONE_OF_A_CLASS

PLACED_AT_RANDOM = 0.5
"""The most of its pairs in which a row changes sides, on average, when it is put in a random place."""

# The usual rules for taking a mean, and a share of errors, to be normal. Below them DeLong's interval is too narrow.
_LEAST_ROWS = 30
_LEAST_ERRORS = 7
# A variance below this share of the mean square is what the subtraction leaves by rounding.
_LOST_DIGITS = 1e-14

# The last bit of a row's sort key, its `word`, is its label.
_IS_POSITIVE = (pl.col(WORD) & 1) == 1
_POSITIVES = pl.col("positives")
_NEGATIVES = pl.col("negatives")
_SHIFT = pl.col("model") - pl.col("baseline")
# A part's placements fit in an Int64. Their squares, and the sums of many parts, may not.
_SUMS = [
    pl.col("model", "baseline").filter(_IS_POSITIVE).sum().cast(pl.Int128),
    (_SHIFT.filter(_IS_POSITIVE).cast(pl.Int128) ** 2).sum().alias("squares of positives"),
    (_SHIFT.cast(pl.Int128) ** 2).sum().alias("squares"),
]


def is_sound(positives: pl.Expr, negatives: pl.Expr, auc: pl.Expr | None = None) -> pl.Expr:
    """Whether the rarer class is large enough for a normal error, and for one model's `auc` errs often enough."""
    rarer = pl.min_horizontal(positives, negatives)
    is_large = rarer >= _LEAST_ROWS
    return is_large if auc is None else is_large & (rarer * pl.min_horizontal(auc, 1 - auc) >= _LEAST_ERRORS)


def variance(at: Positives) -> pl.Expr:
    """The variance of an unweighted AUC; null with fewer than two rows of a class.

    For each positive, `at` has the positives and negatives that score as high (`tp`, `fp`) and higher (`*_above`).
    """
    positives = at.positives.cast(pl.Float64)
    negatives = at.negatives.cast(pl.Float64)
    # A positive's share of pairs that are out of order. That is small for a good model, so its square loses few digits.
    wrong = (at.fp + at.fp_above) / (2 * negatives)
    mean = at.sum(wrong) / positives
    # A negative's share is that of the positives below it. The sum of its squares is built up positive by positive:
    # each adds to the square for the negatives above it, and adds less for those that it ties with.
    below = (at.positives - at.tp) / positives
    not_above = (at.positives - at.tp_above) / positives
    increase = at.fp_above * (not_above + below) + (at.fp - at.fp_above) * (not_above + 3 * below) / 4

    def of_mean(mean_square: pl.Expr, size: pl.Expr) -> pl.Expr:
        of_rows = mean_square - mean**2
        return pl.when(of_rows > _LOST_DIGITS * mean_square).then(of_rows / (size - 1)).otherwise(0.0)

    of_positives = of_mean(at.sum(wrong**2) / positives, positives)
    of_negatives = of_mean(at.sum(increase) / positives / negatives, negatives)
    return pl.when((positives > 1) & (negatives > 1)).then(of_positives + of_negatives)


class PairedAuc:
    """Two models' AUCs and DeLong's variance of their difference.

    It sorts the rows by the baseline's score, then again by the model's, each row carrying its first placement.
    """

    def __init__(self, survey: Survey, rows: Rows, baseline_rows: Rows) -> None:
        """Both must be unweighted and count the same rows."""
        self._rankings = {"baseline": Ranking(survey, baseline_rows), "model": Ranking(survey, rows)}

    def table(self, findings: Findings) -> pl.DataFrame:
        """`slice, n, positives, negatives, value, baseline_value`, and the `variance` of the difference."""
        is_sliced = len(findings.slices) > 1

        def sums_of(rows: pl.DataFrame) -> pl.DataFrame:
            query = rows.lazy()
            sums = query.group_by(SLICE).agg(_SUMS) if is_sliced else query.select(_SUMS).with_row_index(SLICE)
            return collected(sums, rows.height)

        sums = added(SLICE, placed(findings, self._rankings, sums_of, among_other_class=True))
        sums = findings.aligned(sums).hstack(self._rankings["model"].totals(findings))
        return sums.select(SLICE, "positives", "negatives", n=_POSITIVES + _NEGATIVES, **_paired_formulas())


def paired_errors(table: pl.DataFrame, *, is_classic: bool) -> pl.DataFrame:
    """A `PairedAuc`'s table with `error, freedom, method`. Unless the test `is_classic`, it allows for a rare class.

    It then has Student's t, a `reason` for a class of one row, and the `disagreement`: how far one row can move the
    difference by being placed otherwise.
    """
    table = table.with_columns(error=pl.col("variance").sqrt(), freedom=math.inf, method=pl.lit("delong"))
    if is_classic:
        return table
    if_normal = pl.when(is_sound(_POSITIVES, _NEGATIVES))
    rarer = pl.min_horizontal("positives", "negatives")
    return table.with_columns(
        if_normal.then("freedom").otherwise(rarer - 1),
        if_normal.then("method").otherwise(pl.lit("delong-t")),
        disagreement=PLACED_AT_RANDOM / rarer,
        reason=pl.when(rarer == 1).then(pl.lit(ONE_OF_A_CLASS)),
    )


def _paired_formulas() -> dict[str, pl.Expr]:
    """`value, baseline_value, variance`, from the sums of the placements and of the squares of their shifts."""
    # What the positives lose against the negatives, those gain against the positives, so both classes shift by this.
    shift = _SHIFT.abs()

    def of_mean(squares: pl.Expr, size: pl.Expr, others: pl.Expr) -> pl.Expr:
        # The squares are centred on the mean's whole part first, so that no digit is lost and no product overflows.
        remainder = shift % size
        centred = (squares - shift // size * (shift + remainder)).cast(pl.Float64) - ratio(remainder * remainder, size)
        return ratio(centred, (2.0 * others) ** 2 * size * (size - 1))

    of_positives = of_mean(pl.col("squares of positives"), _POSITIVES, _NEGATIVES)
    of_negatives = of_mean(pl.col("squares") - pl.col("squares of positives"), _NEGATIVES, _POSITIVES)
    twice_all = pl.lit(2, pl.Int128) * _POSITIVES * _NEGATIVES
    value, baseline = (ratio(twice_all - pl.col(name), twice_all) for name in ("model", "baseline"))
    return {"value": value, "baseline_value": baseline, "variance": of_positives + of_negatives}
