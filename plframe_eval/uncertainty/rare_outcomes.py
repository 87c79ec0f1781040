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
# Each class takes a count. Among more, several are rare and stand in for each other, so two halves are counted.
_MOST_CLASSES = 32
_RAREST = "rarest class"


@dataclass(frozen=True, eq=False)
class Shortfall:
    """By slice, the rows among which the rare outcome has been seen too seldom."""

    weight: Array
    """From 1 where none has been seen to 0 at `RARE`, less what a wider set of rows already answers for."""
    among: pl.Expr
    columns: Mapping[str, pl.Expr] = field(default_factory=dict)
    """What `Outcomes.flipped` reads beside the rows' own columns."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The outcomes behind a measure of probabilities."""

    counts: list[pl.Expr]
    """The formulas for a slice's rows of each outcome; null where the rows are not outcomes and probabilities."""
    flipped: pl.Expr
    """Each row's truth, changed to another outcome: the rarest class where it can be."""
    counted: pl.Expr
    lesser_chance: pl.Expr | None = None
    """The chance that a row's prediction leaves for all but the likeliest outcome."""
    surprises: tuple[pl.Expr, ...] = ()
    """The formulas for the rows whose unlikely outcome came, with a `lesser_chance` below each of `_SMALL_CHANCES`."""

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

        if takes == "probability" and len(rows.classes) > 1 and truth_type.is_integer():
            n_counts = len(rows.classes) if len(rows.classes) <= _MOST_CLASSES else 2
            counts = [count(rows.truth % n_counts == position) for position in range(n_counts)]
            rarest = pl.col(_RAREST)
            other = pl.when(rows.truth == rarest).then((rarest + 1) % n_counts).otherwise(rarest).cast(truth_type)
            if rows.scores is None:
                return cls(counts, other, counted)
            lesser, is_unlikely = 1 - rows.scores.most, rows.scores.at(rows.truth) < 0.5
            surprises = tuple(count(is_unlikely & (lesser < small)) for small in _SMALL_CHANCES)
            return cls(counts, other, counted, lesser, surprises)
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

    def shortfalls(self, found: Findings) -> list[Shortfall]:
        """All of a slice's rows if an outcome is rare there, and each set of rows that the model is too sure of."""
        counts = evaluated([*self.counts, *self.surprises], found.per_slice)
        of_outcomes = counts[: len(self.counts)]
        columns = {_RAREST: of_slice(of_outcomes.argmin(axis=0))}
        levels = [(of_outcomes.min(axis=0), self.counted)]
        if self.lesser_chance is not None:
            sure = [self.counted & (self.lesser_chance < small) for small in _SMALL_CHANCES]
            levels += zip(counts[len(self.counts) :], sure, strict=True)
        shortfalls, least_seen = [], np.full(of_outcomes.shape[1], float(RARE))
        for seen, among in levels:
            weight = np.fmax(least_seen - seen, 0) / RARE
            if weight.any():
                shortfalls.append(Shortfall(weight, among, columns))
            least_seen = np.minimum(least_seen, seen)
        return shortfalls
