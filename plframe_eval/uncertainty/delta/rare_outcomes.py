"""Samples in which an outcome is so rare, overall or where the model is sure, that they cannot show what it costs.

A model that gives an outcome a chance of 0.001 looks fine in 300 rows without it, however wrong that chance is. So an
interval also reaches as far as a few more such outcomes would move the value. That effect is found by giving rows
another outcome, and evaluating the metric's formula again.

A `Measure` is one metric of one model. Formulas here read the totals that the first pass, the `Survey`, takes for each
slice (the rows of one value of `by=`), which the `Findings` hold once it has run.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.passes import later_sums
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.uncertainty.delta.influence import is_counted, of_slice
from plframe_eval.uncertainty.delta.slopes import evaluated
from plframe_eval.uncertainty.variance.variability import finite_or_zero

RARE = 10
"""With fewer rows of an outcome than this, those few may not be typical of it. With more, their skew speaks for it."""
ONE_OUTCOME = "only one outcome occurs"

# Where both outcomes are common, the one that the model gives less than this chance may still be rare.
_SMALL_CHANCES = (0.1, 0.01, 0.001)
# Each class takes a count. Among more, several are rare and stand in for each other, so two halves are counted.
_MOST_CLASSES = 32
# About as many rows as a sample can miss: z² at 95%. A formula that bends, as a root does, is moved by all at once.
_ROWS_CHANGED = 4
_RAREST = "rarest class"


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The outcomes behind a measure of probabilities.

    They are counted in nested *levels* of rows. Level 0 has all rows, and level k those whose prediction leaves less
    than the k-th of `_SMALL_CHANCES` for all but the likeliest outcome.
    """

    counts: list[pl.Expr]
    """The formulas for a slice's rows of each outcome; null where the rows are not outcomes and probabilities."""
    other_truth: pl.Expr
    """Each row's truth, changed to another outcome: the rarest class where it can be."""
    levels: list[pl.Expr]
    """For each level, whether a row is in it."""
    surprises: list[pl.Expr]
    """For each level after the first, the formula for its rows whose unlikely outcome came."""

    @classmethod
    def of(cls, survey: Survey, measure: Measure) -> "Outcomes | None":
        """Ask the first pass for the counts. None for a measure that reads no probabilities."""
        rows = measure.rows
        if not rows.has_truth:
            return None
        takes = measure.metric.takes
        truth_type = survey.dtype(rows.truth)

        def count(mask: pl.Expr) -> pl.Expr:
            total = survey.recorder.count(mask if rows.counted is None else mask & rows.counted)
            survey.want(total)
            return total

        def outcomes(
            counts: list[pl.Expr], other: pl.Expr, sure: Sequence[pl.Expr] = (), is_unlikely: pl.Expr | bool = False
        ) -> Outcomes:
            """`sure` says which rows are in each later level, and `is_unlikely` whose unlikely outcome came."""
            levels = [is_counted(rows), *(is_counted(rows) & is_sure for is_sure in sure)]
            return cls(counts, other.cast(truth_type), levels, [count(is_sure & is_unlikely) for is_sure in sure])

        if takes == "probability" and len(rows.classes) > 1 and truth_type.is_integer():
            n_counts = len(rows.classes) if len(rows.classes) <= _MOST_CLASSES else 2
            counts = [count(rows.truth % n_counts == position) for position in range(n_counts)]
            rarest = pl.col(_RAREST)
            other = pl.when(rows.truth == rarest).then((rarest + 1) % n_counts).otherwise(rarest)
            if rows.scores is None:
                return outcomes(counts, other)
            sure = [1 - rows.scores.most < small for small in _SMALL_CHANCES]
            return outcomes(counts, other, sure, rows.scores.at(rows.truth) < 0.5)
        chance = rows.prediction
        is_binary = (truth_type == pl.Boolean or truth_type.is_numeric()) and survey.dtype(chance).is_float()
        if takes not in ("probability", "number", None) or not is_binary or measure.metric.per_query:
            return None
        if takes == "probability" and truth_type == pl.Boolean:
            sure = [pl.min_horizontal(chance, 1 - chance) < small for small in _SMALL_CHANCES]
            return outcomes([count(~rows.truth), count(rows.truth)], ~rows.truth, sure, rows.truth != (chance > 0.5))
        # Errors of numbers, such as a bias, judge probabilities too, if all rows turn out to be such.
        truth = rows.truth.cast(pl.Float64)
        counts = [count((truth == outcome) & chance.is_between(0, 1)) for outcome in (0, 1)]
        are_all = sum(counts) == count(truth.is_not_null())
        return outcomes([pl.when(are_all).then(total) for total in counts], 1 - truth)

    @property
    def has_one_only(self) -> pl.Expr:
        """The formula for whether a slice has a single outcome."""
        return pl.sum_horizontal(total > 0 for total in self.counts) == 1

    def effect_of_one(self, findings: Findings, formula: pl.Expr, changes: Mapping[str, pl.Expr]) -> Array | float:
        """By slice, how far one more row with a rare outcome moves the `formula`, at the level where that is most.

        For each total that the formula reads, `changes` has what a row would add to it with its `other_truth`.
        """
        counts, surprises = np.split(evaluated(self.counts + self.surprises, findings.per_slice), [len(self.counts)])
        seen = np.vstack([counts.min(axis=0), surprises])
        # The effect fades from 1 where the outcome was never seen to 0 at `RARE`, less what a wider level answers for.
        shortfall = np.fmax(np.minimum.accumulate(np.insert(seen, 0, RARE, axis=0))[:-1] - seen, 0) / RARE
        if not shortfall.any():
            return 0.0
        rarest = {_RAREST: of_slice(counts.argmin(axis=0))}
        is_needed = self.levels[shortfall.any(axis=1).argmax()]
        last_level = pl.sum_horizontal(self.levels) - 1
        terms = {"position": (last_level * seen.shape[1] + pl.col(SLICE)).cast(pl.Int64), "n": pl.lit(1.0), **changes}
        sums = later_sums(
            findings,
            "position",
            lambda rows: rows.lazy().filter(is_needed).with_columns(**rarest).select(**terms).collect(),
        )

        def by_level(name: str) -> Array:
            """A sum by level and slice, flattened. A level also holds the rows of all later ones."""
            by_last_level = np.bincount(sums["position"], sums[name], seen.size).reshape(seen.shape)
            return by_last_level[::-1].cumsum(axis=0)[::-1].ravel()

        n_changed = np.fmin(_ROWS_CHANGED, by_level("n"))
        before = pl.concat([findings.per_slice] * len(seen))
        after = before.with_columns(pl.col(name) + by_level(name) * n_changed / by_level("n") for name in changes)
        per_row = (evaluated([formula], after) - evaluated([formula], before)) / n_changed
        effects = finite_or_zero(per_row.reshape(seen.shape) * shortfall)
        largest: Array = np.choose(np.abs(effects).argmax(axis=0), effects)
        return largest
