"""Recipes: a metric's function returns one, which holds the reader of its columns and its formula.

The *reader* applies the input rules and gives `Rows`: the checked columns, with weighted aggregates of them. The
formula is written once. An expression applies it to the rows of a group. `evaluate`, the delta method and the bootstrap
each look up their own route by the recipe's `kind`, which says what the formula needs:

- "sums", `FromSums`: sums, least and greatest values of the rows;
- "counts", `FromCounts`: the four confusion counts;
- "table", `FromTable`: the weight of each distinct pair of truth and prediction;
- "order", `FromOrder`: the counts at each positive's score;
- "ranks", `FromRanks` in `order/ranks.py`: each row's rank, or a quantile;
- "keyed_sums", `FromKeyedSums` in `keyed_sums.py`: sums by class, bin or range of ranks;
- "fit", `FromLogisticLine` in `logistic_lines.py`: a few sums, once for each step of a fit;
- "top", `FromTop` in `order/top_ranks.py`: the first k ranks of a list;
- "group", `FromGroup`: all of a group's rows at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, Literal, TypeAlias

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.guard import Check, all_pass, if_all_pass, in_one_pass
from plframe_eval.inputs.readers import Reader
from plframe_eval.inputs.reducer import InMemory, OnePass
from plframe_eval.metrics.bins import Strategy
from plframe_eval.metrics.order.score_counts import Counts, OfPositives, over_positives, pairs_in_order

RecipeKind: TypeAlias = Literal["sums", "counts", "table", "order", "ranks", "keyed_sums", "fit", "top", "group"]
OfRows: TypeAlias = Callable[[Rows], pl.Expr]
OfCounts: TypeAlias = Callable[[Counts], pl.Expr]

MERGED_PAIRS = Rows(pl.col("truth"), pl.col("prediction"), pl.col("weight"))
"""The rows of a table `truth, prediction, weight`, to which the formula of a `FromTable` applies as well."""


@dataclass(frozen=True, eq=False)
class Recipe(ABC):
    """A reader and a formula, and the facts about the formula that let other parts take a better route."""

    kind: ClassVar[RecipeKind] = "group"
    reader: Reader
    _: KW_ONLY
    is_list: bool = False
    """Whether a group's value is a list of structs, such as a curve's points. An expression gives a row for each."""
    dtype: pl.DataType = field(default_factory=pl.Float64)
    """For a formula of sums or counts, the type of its value."""
    is_mean: bool = False
    """Whether it is the weighted mean of a term per row, so that the values of chunks can be averaged."""
    is_share: bool = False
    """Whether it is the share of all the rows that meet some condition."""
    costs: Callable[[Rows], tuple[pl.Expr, pl.Expr]] | None = None
    """For a mean cost, each row's cost if it is called positive and if it is not. They ignore the prediction."""
    of_squares: Callable[[float, float, float], float | None] | None = None
    """Its value from three weighted sums, if those decide it: squared errors, weights, the truth's sum of squares."""
    bins: tuple[int, Strategy] | None = None
    """For a sum of absolute gaps in bins of probability, which noise alone makes positive: `n_bins` and `strategy`."""
    of_amounts: bool = False
    """Whether the truth is a count or an amount, which a sample may show only as 0."""
    is_against_shares: bool = False
    """Whether it divides by the loss of predicting the outcomes' shares, which are fitted to the same rows."""
    is_over_positives: bool = False
    """Whether it is in inverse proportion to the positives, and they make nearly all of its error."""
    of_each_class: OfCounts | None = None
    """For a mean over the classes that have a value, the formula of one class's counts."""
    own_terms: Sequence[OfRows] = ()
    """The terms that it sums, if the user gives them. A mean of one that turns out to be 0s and 1s is a share."""

    @property
    def is_mergeable(self) -> bool:
        """Whether its value comes from parts of the rows, so that no group need fit in memory."""
        return self.kind not in ("top", "group")

    @property
    def is_auc(self) -> bool:
        """Whether it is the whole area under the ROC curve of one ranking."""
        return type(self) is FromOrder and self.formula is pairs_in_order

    def trials(self, rows: Rows) -> pl.Expr | None:
        """For a metric that is a share of some rows, or by its `own_terms` may be one, how many those are."""
        return rows.n if self.is_share or (self.is_mean and self.own_terms) else None

    def expr(self, dtypes: Sequence[pl.DataType]) -> pl.Expr:
        """The checked expression, given the types of the reader's columns."""
        reduce = OnePass() if self.kind in ("sums", "counts") else InMemory()
        rows = self.reader.read(dtypes, reduce)
        value = self.value(rows)
        checks = [*rows.checks, *self.reader.check_result(rows, value)]
        if isinstance(reduce, OnePass):
            return in_one_pass(reduce, checks, value, self.dtype)
        return self.checked(rows, value, checks)

    def checked(self, rows: Rows, value: pl.Expr, checks: Sequence[Check]) -> pl.Expr:
        """The value, or a row for each entry of a list, unless one of the checks raises its error."""
        if not self.is_list:
            return if_all_pass(checks, value)
        # The list must depend on the checks even when it is empty; over no groups, `when` would lose its type.
        return value.list.slice(all_pass(checks).not_().cast(pl.Int64)).explode(empty_as_null=False)

    @abstractmethod
    def value(self, rows: Rows) -> pl.Expr:
        """The formula applied to one group of rows, without the checks."""


@dataclass(frozen=True, eq=False)
class FromGroup(Recipe):
    """A formula that needs all of a group's rows at once."""

    formula: OfRows

    def value(self, rows: Rows) -> pl.Expr:
        return self.formula(rows)


class FromSums(FromGroup):
    """A formula that aggregates only through the methods of `Rows`, so it streams."""

    kind = "sums"


@dataclass(frozen=True, eq=False)
class FromTable(FromGroup):
    """A formula of rows with few distinct pairs of truth and prediction, which may be merged into weighted rows."""

    kind = "table"
    of_classes: Callable[[pl.DataType], OfCounts | None] = lambda truth: None
    """For a type of truth, the formula of all classes' counts that gives the value, if those decide it."""


@dataclass(frozen=True, eq=False)
class Share:
    """A formula of the confusion counts that is a share: a `part` of the rows `among` which it is taken."""

    part: OfCounts
    among: OfCounts

    def __call__(self, counts: Counts) -> pl.Expr:
        return ratio(self.part(counts), self.among(counts))


@dataclass(frozen=True, eq=False)
class FromCounts(Recipe):
    """An elementwise formula of the confusion counts. The truth and the prediction are Booleans."""

    kind = "counts"
    formula: OfCounts

    def trials(self, rows: Rows) -> pl.Expr | None:
        return self.formula.among(self.counts(rows)) if isinstance(self.formula, Share) else None

    def value(self, rows: Rows) -> pl.Expr:
        return self.formula(self.counts(rows))

    @staticmethod
    def raw_counts(rows: Rows) -> dict[str, pl.Expr]:
        """`tp, fp, fn, tn`, as Int64s or as sums of weights."""
        truth = rows.truth
        called = rows.prediction
        masks = {"tp": truth & called, "fp": ~truth & called, "fn": truth & ~called, "tn": ~truth & ~called}
        return {name: rows.count(mask) for name, mask in masks.items()}

    @classmethod
    def counts(cls, rows: Rows) -> Counts:
        """The confusion counts as a formula reads them."""
        return Counts(**{name: count.cast(pl.Float64) for name, count in cls.raw_counts(rows).items()})


@dataclass(frozen=True, eq=False)
class FromOrder(Recipe):
    """A formula of where the positives stand in the order of the scores. Subclasses average it over classes."""

    kind = "order"
    formula: OfPositives

    def value(self, rows: Rows) -> pl.Expr:
        rankings = self.rankings(rows)
        return self.combine([over_positives(ranking, self.formula) for ranking in rankings], rankings)

    def rankings(self, rows: Rows) -> list[Rows]:
        """The binary problems to which the formula applies."""
        return [rows]

    def combine(self, values: Sequence[pl.Expr], rankings: Sequence[Rows]) -> pl.Expr:
        """The metric from the formula's value for each ranking. It aggregates only through the methods of `Rows`."""
        return values[0]
