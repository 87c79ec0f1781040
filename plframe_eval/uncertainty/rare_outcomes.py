"""Samples in which an outcome is so rare, overall or where the model is sure, that they cannot show what it costs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.uncertainty.delta.influence import of_slice
from plframe_eval.uncertainty.delta.slopes import evaluated

RARE = 10
"""With fewer rows of an outcome than this, those few may not be typical of it. With more, their skew speaks for it."""
ONE_OUTCOME = "only one outcome occurs"

# Where both outcomes are common, the one that the model gives less than this chance may still be rare.
_SMALL_CHANCES = (0.1, 0.01, 0.001)
# Each class takes a count. Among more, several are rare and stand in for each other.
_MOST_CLASSES = 32
_RAREST = "rarest class"


@dataclass(frozen=True, eq=False)
class Shortfall:
    """By slice, the rows among which the rare outcome has been `seen` too seldom."""

    seen: Array
    """NaN where there are no such rows."""
    among: pl.Expr
    columns: Mapping[str, pl.Expr] = field(default_factory=dict)
    """What `Outcomes.flipped` reads beside the rows' own columns."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The outcomes behind a measure of probabilities."""

    counts: list[pl.Expr]
    """The formulas for a slice's rows of each outcome; null where the rows are not outcomes and probabilities."""
    flipped: pl.Expr
    """Each row's truth, changed to the other outcome, or to the rarest class."""
    counted: pl.Expr
    lesser_chance: pl.Expr | None = None
    """For two outcomes, the chance that a row's prediction gives the less likely one."""
    surprises: tuple[pl.Expr, ...] = ()
    """The formulas for the rows whose outcome was given less than each of `_SMALL_CHANCES`."""

    @classmethod
    def of(cls, survey: Survey, measure: Measure) -> Self | None:
        """Asks the first pass for what it needs. None for a measure that reads no probabilities."""
        rows, takes = measure.rows, measure.metric.takes
        truth_type, prediction_type = survey.dtype(rows.truth), survey.dtype(rows.prediction)
        counted = pl.lit(True) if rows.counted is None else rows.counted

        def count(mask: pl.Expr) -> pl.Expr:
            total = survey.recorder.count(mask if rows.counted is None else mask & counted)
            survey.want(total)
            return total

        if takes == "probability" and 1 < len(rows.classes) <= _MOST_CLASSES and truth_type.is_integer():
            counts = [count(rows.truth == position) for position in range(len(rows.classes))]
            return cls(counts, pl.col(_RAREST).cast(truth_type), counted)
        is_binary = (truth_type == pl.Boolean or truth_type.is_numeric()) and prediction_type.is_float()
        if takes not in ("probability", "number", None) or not is_binary or measure.metric.per_query:
            return None
        chance = rows.prediction
        if takes == "probability" and truth_type == pl.Boolean:
            of_outcome = pl.when(rows.truth).then(chance).otherwise(1 - chance)
            surprises = tuple(count(of_outcome < small) for small in _SMALL_CHANCES)
            lesser = pl.min_horizontal(chance, 1 - chance)
            return cls([count(~rows.truth), count(rows.truth)], ~rows.truth, counted, lesser, surprises)
        # Errors of numbers, such as a bias, judge probabilities too.
        truth = rows.truth.cast(pl.Float64)
        zeros, ones = (count((truth == outcome) & chance.is_between(0, 1)) for outcome in (0, 1))
        are_all = zeros + ones == count(truth.is_not_null())
        return cls([pl.when(are_all).then(total) for total in (zeros, ones)], (1 - truth).cast(truth_type), counted)

    @property
    def has_one_only(self) -> pl.Expr:
        """The formula for whether a slice has a single outcome."""
        return pl.sum_horizontal(total > 0 for total in self.counts) == 1

    def shortfall(self, found: Findings) -> Shortfall | None:
        """All of a slice's rows if an outcome is rare there, or else the most that the model is too sure of."""
        counts = evaluated([*self.counts, *self.surprises], found.per_slice)
        of_outcomes = counts[: len(self.counts)]
        seen = np.vstack([of_outcomes.min(axis=0), counts[len(self.counts) :]])
        is_rare = seen < RARE
        if not is_rare.any():
            return None
        level, has_level = is_rare.argmax(axis=0), is_rare.any(axis=0)
        limit = np.array([1, *_SMALL_CHANCES])[level] * has_level
        among = (pl.lit(0.0) if self.lesser_chance is None else self.lesser_chance) < of_slice(limit)
        seen = np.where(has_level, np.take_along_axis(seen, level[None], axis=0)[0], np.nan)
        return Shortfall(seen, among & self.counted, {_RAREST: of_slice(of_outcomes.argmin(axis=0))})
