"""For each positive row, the counts of rows that score as high or higher. Metrics of order are sums over these."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.metrics.binding import Bound, bind
from plframe_eval.metrics.order.sorted_classes import SortedClass, score_of_key, sort_classes


@dataclass(frozen=True, eq=False)
class Positives:
    """One entry per positive row, or per set of positives with one score, in any order.

    Counts are Int64 without weights and Float64 with them. `positives` and `negatives` are the group's totals.
    A formula aggregates only through the methods here.
    """

    score: pl.Expr
    """As a Float64."""
    tp: pl.Expr
    """Positives with this score or a higher one."""
    fp: pl.Expr
    tp_above: pl.Expr
    """Positives with a higher score."""
    fp_above: pl.Expr
    weight: pl.Expr | None
    positives: pl.Expr
    negatives: pl.Expr
    reduce: Reducer
    weighted: bool = False
    """Whether the counts are sums of `sample_weight`, whose products could overflow or vanish."""

    def sum(self, term: pl.Expr) -> pl.Expr:
        return self.reduce.sum(term if self.weight is None else self.weight * term)

    def min(self, term: pl.Expr) -> pl.Expr:
        return self.reduce.min(term)

    def max(self, term: pl.Expr) -> pl.Expr:
        return self.reduce.max(term)

    def in_top(self, share: float) -> pl.Expr:
        """How much of each entry lies in this share of the rows, from the highest score down: 0 to 1."""
        limit = share * (self.positives + self.negatives)
        return part_within(limit, self.tp_above + self.fp_above, self.tp + self.fp)

    def if_both_classes(self, value: pl.Expr) -> pl.Expr:
        return pl.when((self.positives > 0) & (self.negatives > 0)).then(value)


def part_within(limit: pl.Expr, above: pl.Expr, through: pl.Expr) -> pl.Expr:
    """The share of the places from `above` to `through` that are among the first `limit`."""
    return (
        pl.when(limit >= through)
        .then(1.0)
        .when(limit <= above)
        .then(0.0)
        .otherwise((limit - above) / (through - above))
    )


def pairs_in_order(at: Positives) -> pl.Expr:
    """The share of positive-negative pairs in the right order, a tie counting half: the area under the ROC curve."""
    if at.weighted:
        out_of_order = ratio(at.sum((at.fp + at.fp_above) / at.negatives), 2 * at.positives)
        return at.if_both_classes((1 - out_of_order).clip(0, 1))
    twice_all = pl.lit(2, pl.Int128) * at.positives * at.negatives
    return ratio(twice_all - at.sum(at.fp + at.fp_above), twice_all).clip(0, 1)


def over_positives(rows: Rows, formula: Callable[[Positives], pl.Expr]) -> pl.Expr:
    """The formula's value for a group of rows."""
    weighted = rows.weight is not None

    def value(bound: Bound, dtype: pl.DataType) -> pl.Expr:
        positives, negatives = SortedClass(bound["positives"], weighted), SortedClass(bound["negatives"], weighted)

        def count(ordered: SortedClass, *, ties: bool) -> pl.Expr:
            return ordered.from_position(ordered.keys.search_sorted(positives.keys, "left" if ties else "right"))

        at = Positives(
            score=score_of_key(positives.keys, dtype),
            tp=count(positives, ties=True),
            fp=count(negatives, ties=True),
            tp_above=count(positives, ties=False),
            fp_above=count(negatives, ties=False),
            weight=positives.weights,
            positives=positives.total,
            negatives=negatives.total,
            reduce=Reducer(),
            weighted=weighted,
        )
        return formula(at)

    return with_dtypes(lambda dtype: bind(sort_classes(rows, dtype), partial(value, dtype=dtype)), rows.prediction)
