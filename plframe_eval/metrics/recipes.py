"""Recipes: a metric's function returns one, which holds the reader of its columns and its formula.

The formula is written once. An expression applies it to the rows of a group; `evaluate` applies it to partial sums or
to sorted ranges, and the kind of recipe tells it which.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.guard import Check, all_pass, if_all_pass, of_aggregates
from plframe_eval.inputs.readers import Reader
from plframe_eval.inputs.reducer import InMemory, NamedAggregates
from plframe_eval.metrics.bins import Strategy
from plframe_eval.metrics.order.positives import Positives, over_positives, pairs_in_order


@dataclass(frozen=True, eq=False)
class Recipe(ABC):
    """A reader and a formula, and the facts about the formula that let other parts take a better route."""

    reader: Reader
    _: KW_ONLY
    is_mean: bool = False
    """Whether it is the weighted mean of a term per row, so that the values of chunks can be averaged."""
    of_squares: Callable[[float, float, float], float | None] | None = None
    """Its value from three weighted sums, if those decide it: squared errors, weights, and the truth's spread."""
    bins: tuple[int, Strategy] | None = None
    """For a sum of absolute gaps in bins of probability, which noise alone makes positive: `n_bins` and `strategy`."""
    of_amounts: bool = False
    """Whether the truth is a count or an amount, which a sample may show only as 0."""
    of_each_class: Callable[["Counts"], pl.Expr] | None = None
    """For a mean over the classes that have a value, the formula of one class's counts."""

    @property
    def is_auc(self) -> bool:
        """Whether it is the whole area under the ROC curve of one ranking."""
        return False

    def trials(self, rows: Rows) -> pl.Expr | None:
        """For a metric that is a share of some rows, how many those are."""
        return None

    def expr(self, dtypes: Sequence[pl.DataType]) -> pl.Expr:
        """The checked expression, given the types of the reader's columns."""
        reduce = NamedAggregates() if isinstance(self, FromSums | FromCounts) else InMemory()
        rows = self.reader.read(dtypes, reduce)
        value = self.value(rows)
        checks = [*rows.checks, *self.reader.check_result(rows, value)]
        if not isinstance(reduce, NamedAggregates):
            return self.checked(rows, value, checks)
        # The value comes first: its arithmetic hides the wait for memory, and the checks find the rows in the cache.
        formulas = [value, *(one for check in checks for one in (check.flag, *check.evidence.values()))]
        return of_aggregates(reduce.read_by(formulas), checks, value)

    def checked(self, rows: Rows, value: pl.Expr, checks: Sequence[Check]) -> pl.Expr:
        return if_all_pass(checks, value)

    @abstractmethod
    def value(self, rows: Rows) -> pl.Expr: ...


@dataclass(frozen=True, eq=False)
class FromGroup(Recipe):
    """A formula that needs all of a group's rows at once."""

    formula: Callable[[Rows], pl.Expr]

    def value(self, rows: Rows) -> pl.Expr:
        return self.formula(rows)


class FromSums(FromGroup):
    """A formula that aggregates only through the methods of `Rows`, so it streams."""


@dataclass(frozen=True, eq=False)
class FromCosts(FromSums):
    """The mean of a cost that each row has of its own."""

    costs: Callable[[Rows], tuple[pl.Expr, pl.Expr]]
    """Each row's cost if it is called positive, and if it is not. They depend on the truth and the extras alone."""


@dataclass(frozen=True, eq=False)
class FromTable(FromGroup):
    """A formula of rows with few distinct pairs of truth and prediction, which may be merged into weighted rows."""

    of_classes: Callable[[pl.DataType], Callable[["Counts"], pl.Expr] | None] = lambda truth: None
    """For a type of truth, the formula of all classes' counts that gives the value, if those decide it."""


class ShareOfTable(FromTable):
    """A formula of the table that is a share of all the rows."""

    def trials(self, rows: Rows) -> pl.Expr:
        return rows.n


class Several(Recipe):
    """Gives a list of structs for a group. As an expression it gives a row for each."""

    def checked(self, rows: Rows, value: pl.Expr, checks: Sequence[Check]) -> pl.Expr:
        # The list must depend on the checks even when it is empty; over no groups, `when` would lose its type.
        return value.list.slice(all_pass(checks).not_().cast(pl.Int64)).explode(empty_as_null=False)


class Curve(Several, FromGroup):
    """A formula that gives a list of points."""


class PerClass(Curve, FromTable):
    """A formula of the table that gives a struct `class, value` for each class."""


@dataclass(frozen=True, eq=False)
class Counts:
    """The four cells of a confusion matrix, as Float64s so that their products cannot overflow."""

    tp: pl.Expr
    fp: pl.Expr
    fn: pl.Expr
    tn: pl.Expr

    @property
    def total(self) -> pl.Expr:
        return self.tp + self.fp + self.fn + self.tn


@dataclass(frozen=True, eq=False)
class Share:
    """The formula of the counts for a share of some rows."""

    part: Callable[[Counts], pl.Expr]
    among: Callable[[Counts], pl.Expr]

    def __call__(self, counts: Counts) -> pl.Expr:
        return ratio(self.part(counts), self.among(counts))


@dataclass(frozen=True, eq=False)
class FromCounts(Recipe):
    """An elementwise formula of the confusion counts."""

    formula: Callable[[Counts], pl.Expr]

    def trials(self, rows: Rows) -> pl.Expr | None:
        return self.formula.among(self.counts(rows)) if isinstance(self.formula, Share) else None

    def value(self, rows: Rows) -> pl.Expr:
        return self.formula(self.counts(rows))

    @staticmethod
    def cells(rows: Rows) -> dict[str, pl.Expr]:
        truth, called = rows.truth, rows.prediction
        masks = {"tp": truth & called, "fp": ~truth & called, "fn": truth & ~called, "tn": ~truth & ~called}
        return {name: rows.count(mask) for name, mask in masks.items()}

    @classmethod
    def counts(cls, rows: Rows) -> Counts:
        return Counts(**{name: cell.cast(pl.Float64) for name, cell in cls.cells(rows).items()})


@dataclass(frozen=True, eq=False)
class FromOrder(Recipe):
    """A formula of where the positives stand in the order of the scores."""

    formula: Callable[[Positives], pl.Expr]

    @property
    def is_auc(self) -> bool:
        return type(self) is FromOrder and self.formula is pairs_in_order

    def value(self, rows: Rows) -> pl.Expr:
        rankings = self.rankings(rows)
        return self.combine([over_positives(ranking, self.formula) for ranking in rankings], rankings)

    def rankings(self, rows: Rows) -> list[Rows]:
        """The binary problems to which the formula applies."""
        return [rows]

    def combine(self, values: Sequence[pl.Expr], rankings: Sequence[Rows]) -> pl.Expr:
        """The metric from the formula's value for each ranking. It aggregates only through the methods of `Rows`."""
        return values[0]


@dataclass(frozen=True, eq=False)
class CostOfOrder(FromOrder):
    """The mean cost of calling the first rows of the order positive."""

    costs: Callable[[Rows], tuple[pl.Expr, pl.Expr]]
    """Each row's cost if it is called positive, and if it is not."""
