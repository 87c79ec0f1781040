"""What formulas ask of a row's scores by class, answered from a column per class or from one column of lists."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl


class ScoreMatrix(ABC):
    """Every answer is elementwise: it has a value per row. A class is known by its position."""

    dtype: pl.DataType | None
    """The type of the scores; None if the classes' columns differ in it."""

    @property
    @abstractmethod
    def lists(self) -> pl.Expr:
        """The row's scores as a List."""

    @property
    def width(self) -> pl.Expr:
        """The number of classes."""
        return self.lists.list.len()

    @property
    @abstractmethod
    def best(self) -> pl.Expr:
        """The position of the highest score. A tie goes to the least class."""

    @property
    @abstractmethod
    def least(self) -> pl.Expr: ...

    @property
    @abstractmethod
    def most(self) -> pl.Expr: ...

    @property
    @abstractmethod
    def total(self) -> pl.Expr: ...

    @abstractmethod
    def of_class(self, position: int) -> pl.Expr: ...

    @abstractmethod
    def at(self, position: pl.Expr) -> pl.Expr:
        """The score at the position that each row gives."""

    @abstractmethod
    def squared_distance(self, position: pl.Expr, peak: pl.Expr) -> pl.Expr:
        """The sum of squared distances from a score of `peak` at the position and of 0 elsewhere."""

    @abstractmethod
    def in_top(self, position: pl.Expr, k: int) -> pl.Expr:
        """The chance that the position is among the `k` highest scores, if ties are put in a random order."""


@dataclass(frozen=True, eq=False)
class ScoreColumns(ScoreMatrix):
    columns: Sequence[pl.Expr]
    order: Sequence[int]
    """The positions, from the least class to the greatest."""
    dtype: pl.DataType | None

    @property
    def lists(self) -> pl.Expr:
        return pl.concat_list(self.columns)

    @property
    def width(self) -> pl.Expr:
        return pl.lit(len(self.columns))

    @property
    def best(self) -> pl.Expr:
        return pl.coalesce(pl.when(self.columns[at] == self.most).then(at) for at in self.order)

    @property
    def least(self) -> pl.Expr:
        return pl.min_horizontal(self.columns)

    @property
    def most(self) -> pl.Expr:
        return pl.max_horizontal(self.columns)

    @property
    def total(self) -> pl.Expr:
        return pl.sum_horizontal(self.columns, ignore_nulls=False)

    def of_class(self, position: int) -> pl.Expr:
        return self.columns[position]

    def at(self, position: pl.Expr) -> pl.Expr:
        return pl.coalesce(pl.when(position == at).then(one) for at, one in enumerate(self.columns))

    def squared_distance(self, position: pl.Expr, peak: pl.Expr) -> pl.Expr:
        return pl.sum_horizontal(((position == at) * peak - one) ** 2 for at, one in enumerate(self.columns))

    def in_top(self, position: pl.Expr, k: int) -> pl.Expr:
        # The row's own score goes into a struct, so that it is computed once and not for each comparison.
        fields = pl.struct(*(one.alias(str(at)) for at, one in enumerate(self.columns)), own=self.at(position))
        scores, own = [pl.field(str(at)) for at in range(len(self.columns))], pl.field("own")
        through, tied = pl.sum_horizontal(one >= own for one in scores), pl.sum_horizontal(one == own for one in scores)
        return fields.struct.with_fields(chance=_chance(k, through, tied)).struct.field("chance")


@dataclass(frozen=True, eq=False)
class ScoreLists(ScoreMatrix):
    column: pl.Expr
    """Lists of numbers."""
    dtype: pl.DataType

    @property
    def lists(self) -> pl.Expr:
        return self.column

    @property
    def best(self) -> pl.Expr:
        return self.column.list.arg_max()

    @property
    def least(self) -> pl.Expr:
        return self.column.list.min()

    @property
    def most(self) -> pl.Expr:
        return self.column.list.max()

    @property
    def total(self) -> pl.Expr:
        return self.column.list.sum().cast(pl.Float64)

    def of_class(self, position: int) -> pl.Expr:
        return self.column.list.get(position, null_on_oob=True)

    def at(self, position: pl.Expr) -> pl.Expr:
        return self.column.list.get(position, null_on_oob=True)

    def squared_distance(self, position: pl.Expr, peak: pl.Expr) -> pl.Expr:
        score, own = pl.element().cast(pl.Float64), self.at(position).cast(pl.Float64)
        return (self.column.list.agg((score * score).sum()) - own * own).clip(0) + (peak - own) ** 2

    def in_top(self, position: pl.Expr, k: int) -> pl.Expr:
        # Lists cannot be compared with a column, but it can be subtracted. Ranks do so exactly for any other type.
        scores = (
            self.column if self.dtype.is_float() else self.column.list.eval(pl.element().rank("min").cast(pl.Float64))
        )
        leads, lead = (scores - scores.list.get(position, null_on_oob=True)).list, pl.element()
        # Of two equal infinities the difference is NaN.
        below, tied = leads.eval(lead < 0).list.sum(), leads.eval((lead == 0) | lead.is_nan()).list.sum()
        return _chance(k, scores.list.len() - below, tied)


def _chance(k: int, through: pl.Expr, tied: pl.Expr) -> pl.Expr:
    """The share of the `tied` places, the last of which is `through`, that are among the first `k`."""
    return (1 - (through.cast(pl.Float64) - k) / tied).clip(0, 1)
