"""What formulas ask of a row's scores by class, answered from one column of lists or from a column per class.

Both forms give the same answers. Each answer has a value per row, and a class is known by its position.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import polars as pl


@dataclass(frozen=True, eq=False)
class ScoreLists:
    """Scores in one column of lists, the least class first. Any number of classes costs the same to plan."""

    lists: pl.Expr
    dtype: pl.DataType
    """The type of one score."""

    @property
    def width(self) -> pl.Expr:
        """The number of classes."""
        return self.lists.list.len()

    @property
    def best(self) -> pl.Expr:
        """The position of the highest score. A tie goes to the least class."""
        return self.lists.list.arg_max()

    @property
    def least(self) -> pl.Expr:
        return self.lists.list.min()

    @property
    def most(self) -> pl.Expr:
        return self.lists.list.max()

    @property
    def total(self) -> pl.Expr:
        return self.lists.list.sum().cast(pl.Float64)

    def at(self, position: pl.Expr | int) -> pl.Expr:
        """The score at a position, which may differ from row to row."""
        return self.lists.list.get(position, null_on_oob=True)

    of_class = at

    def squared_distance(self, position: pl.Expr, peak: pl.Expr) -> pl.Expr:
        """The sum of squared distances from a score of `peak` at the position and of 0 elsewhere."""
        score = pl.element().cast(pl.Float64)
        chosen = self.at(position).cast(pl.Float64)
        return (self.lists.list.agg((score * score).sum()) - chosen * chosen).clip(0) + (peak - chosen) ** 2

    def in_top(self, position: pl.Expr, k: int) -> pl.Expr:
        """The chance that the position is among the `k` highest scores, if ties are put in a random order."""
        # Lists cannot be compared with a column, but it can be subtracted. Ranks do so exactly for any other type.
        scores = (
            self.lists if self.dtype.is_float() else self.lists.list.eval(pl.element().rank("min").cast(pl.Float64))
        )
        leads = (scores - scores.list.get(position, null_on_oob=True)).list
        lead = pl.element()
        below = leads.eval(lead < 0).list.sum()
        # Of two equal infinities the difference is NaN.
        tied = leads.eval((lead == 0) | lead.is_nan()).list.sum()
        return _chance(k, scores.list.len() - below, tied)


@dataclass(frozen=True, eq=False)
class ScoreColumns:
    """Scores in a column for each class, which need no copy. The methods mean what those of `ScoreLists` do."""

    columns: Sequence[pl.Expr]
    order: Sequence[int]
    """The positions, from the least class to the greatest."""
    dtype: pl.DataType | None
    """The type of the scores; None if the columns differ in it."""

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
        return pl.coalesce(pl.when(position == at).then(score) for at, score in enumerate(self.columns))

    def squared_distance(self, position: pl.Expr, peak: pl.Expr) -> pl.Expr:
        return pl.sum_horizontal(((position == at) * peak - score) ** 2 for at, score in enumerate(self.columns))

    def in_top(self, position: pl.Expr, k: int) -> pl.Expr:
        # The chosen score goes into a struct, so that it is computed once and not for each comparison.
        numbered = {str(at): score for at, score in enumerate(self.columns)}
        struct = pl.struct(*(score.alias(name) for name, score in numbered.items()), chosen=self.at(position))
        through = pl.sum_horizontal(pl.field(name) >= pl.field("chosen") for name in numbered)
        tied = pl.sum_horizontal(pl.field(name) == pl.field("chosen") for name in numbered)
        return struct.struct.with_fields(chance=_chance(k, through, tied)).struct.field("chance")


ScoreMatrix: TypeAlias = ScoreLists | ScoreColumns


def _chance(k: int, through: pl.Expr, tied: pl.Expr) -> pl.Expr:
    """The share of the `tied` places, the last of which is `through`, that are among the first `k`."""
    return (1 - (through.cast(pl.Float64) - k) / tied).clip(0, 1)
