"""Checked rows, and the weighted aggregates that formulas take of them.

`Rows` holds expressions, not data. A `Check` is an aggregate that raises an error when the query runs. The `Reducer`
makes every aggregate, so that the engine can swap in one that computes it on batches of the rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from plframe_eval.inputs.guard import Check
from plframe_eval.inputs.reducer import Reducer, indicator
from plframe_eval.inputs.score_matrix import ScoreMatrix


@dataclass(frozen=True, eq=False)
class Rows:
    """A metric's columns after the input rules. The aggregates apply the weights and skip rows that don't count."""

    truth: pl.Expr
    prediction: pl.Expr
    weight: pl.Expr | None = None
    complete: pl.Expr | None = None
    """False for the rows that `missing="drop"` drops; None when a missing value is an error."""
    checks: tuple[Check, ...] = ()
    reduce: Reducer = field(default_factory=Reducer)
    given_as: pl.DataType | None = None
    """For probabilities and results, the type that they had before any widening to Float64."""
    classes: tuple[str, ...] = ()
    """For scores by class, the classes' names by position; empty if only the rows tell how many there are."""
    scores: ScoreMatrix | None = None
    """For scores by class, those scores."""
    has_sets: bool = False
    """For scores by class, whether the truth is a List of positions."""
    numbers: tuple[pl.Expr, pl.Expr] | None = None
    """Where `truth` and `prediction` are the names of integers, those as Int64s. They are far quicker to count."""
    is_right: pl.Expr | None = None
    """Where they are the names of labels of one type, or of integers, whether they are equal. It makes no names."""
    extras: Mapping[str, pl.Expr] = field(default_factory=dict)
    """The options that have a value per row, by name."""
    has_truth: bool = True
    """If not, `truth` is a placeholder, which tells only which rows count."""

    @property
    def matrix(self) -> ScoreMatrix:
        """The `scores`, for a formula that is only given scores by class."""
        assert self.scores is not None
        return self.scores

    @property
    def weight_or_one(self) -> pl.Expr:
        """Each row's weight, which is 1 where the user gave none."""
        return indicator(self.truth.is_not_null()) if self.weight is None else self.weight

    @property
    def counted(self) -> pl.Expr | None:
        """True for the complete rows with weight, or None when every row counts."""
        if self.weight is None:
            return self.complete
        return self.weight > 0 if self.complete is None else self.complete & (self.weight > 0)

    @property
    def n(self) -> pl.Expr:
        """The number of rows that were not dropped."""
        return self.reduce.size(self.truth) if self.complete is None else self.reduce.count(self.complete)

    @property
    def total(self) -> pl.Expr:
        """The weight of all rows."""
        return self.n if self.weight is None else self.reduce.sum(self.masked(self.weight))

    def count(self, mask: pl.Expr) -> pl.Expr:
        """The weight of the rows in `mask`: an Int64 without weights, a Float64 with them."""
        if self.complete is not None:
            mask &= self.complete
        return self.reduce.count(mask) if self.weight is None else self.reduce.sum(pl.when(mask).then(self.weight))

    def sum(self, term: pl.Expr) -> pl.Expr:
        """The weighted sum of a term."""
        return self.reduce.sum(self.masked(term if self.weight is None else term * self.weight))

    def mean(self, term: pl.Expr) -> pl.Expr:
        """The weighted mean of a term; null without rows."""
        return ratio(self.sum(term), self.total)

    def min(self, term: pl.Expr) -> pl.Expr:
        return self.reduce.min(self.masked(term))

    def max(self, term: pl.Expr) -> pl.Expr:
        return self.reduce.max(self.masked(term))

    def any(self, mask: pl.Expr) -> pl.Expr:
        """Whether some row that counts is in `mask`; false or null if not."""
        occurs = self.reduce.any(mask if self.counted is None else mask & self.counted)
        # The bootstrap gives every total as a Float64, so none may be read as a Boolean.
        return occurs.cast(pl.Float64) > 0

    def squares(self, term: pl.Expr) -> pl.Expr:
        """The weighted sum of squared distances from the weighted mean."""
        return self.reduce.squares(self.masked(term), self.weight)

    def kept(self, column: pl.Expr) -> pl.Expr:
        """The values of the rows that count, for a formula that sorts them."""
        return column if self.counted is None else column.filter(self.counted)

    def masked(self, term: pl.Expr) -> pl.Expr:
        """The term, null in the rows that don't count. A mask keeps a group-by streaming, where a filter may not."""
        return term if self.counted is None else pl.when(self.counted).then(term)


def divided(column: pl.Expr, divisor: pl.Expr | int) -> pl.Expr:
    """A finite column over one number, correctly rounded."""
    # Polars would multiply by the inverse, so that 3 / 10 differs from 0.3 and 49 / 49 from 1.
    return column / (column * 0 + divisor)


def ratio(numerator: pl.Expr, denominator: pl.Expr) -> pl.Expr:
    """The quotient as a Float64; null where it is undefined."""
    return numerator.cast(pl.Float64) / pl.when(denominator != 0).then(denominator.cast(pl.Float64))


def mean_where_defined(value: pl.Expr, weight: pl.Expr) -> pl.Expr:
    """The weighted mean of the values that are not null."""
    return ratio((value * weight).sum(), (value.is_not_null() * weight).sum())
