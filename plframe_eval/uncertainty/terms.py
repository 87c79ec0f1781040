"""Formulas taken apart into the aggregates that they ask for, and an elementwise formula of those."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.totals import identity
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.metrics.order.positives import Positives

Aggregate: TypeAlias = Literal["sum", "min", "max"]

NEUTRAL = {"sum": 0.0, "min": np.inf, "max": -np.inf}
_FIELDS = ("score", "tp", "fp", "tp_above", "fp_above", "weight", "positives", "negatives")


@dataclass(frozen=True, eq=False)
class RowTotal:
    """An aggregate of a term per row, and the name of its column."""

    name: str
    kind: Aggregate
    expr: pl.Expr

    @property
    def filled(self) -> pl.Expr:
        """As Float64s, with a null turned into the value that changes nothing."""
        return self.expr.cast(pl.Float64).fill_null(NEUTRAL[self.kind]).alias(self.name)


class TotalNotes(Reducer):
    """Notes each aggregate that a formula asks for, and answers with the column that will hold it."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._terms: dict[tuple[Aggregate, bytes], RowTotal] = {}

    def used_by(self, formula: pl.Expr) -> list[RowTotal]:
        names = formula.meta.root_names()
        return [term for term in self._terms.values() if term.name in names]

    def sum(self, term: pl.Expr) -> pl.Expr:
        return self._note("sum", term)

    def min(self, term: pl.Expr) -> pl.Expr:
        return self._note("min", term).replace(NEUTRAL["min"], None)

    def max(self, term: pl.Expr) -> pl.Expr:
        return self._note("max", term).replace(NEUTRAL["max"], None)

    def size(self, column: pl.Expr) -> pl.Expr:
        return self.count(pl.col(SLICE).is_not_null())

    def spread(self, term: pl.Expr, weight: pl.Expr | None) -> pl.Expr:
        present = term.is_not_null().cast(pl.Float64)
        weight = present if weight is None else weight * present
        # Measured from the slice's own mean, so that no large squares are subtracted.
        offset = term - ((weight * term).sum() / weight.sum()).over(SLICE)
        shift = self.sum(weight * offset)
        return self.sum(weight * offset**2) - shift * ratio(shift, self.sum(weight))

    def _note(self, kind: Aggregate, term: pl.Expr) -> pl.Expr:
        new = RowTotal(f"{self._prefix} {len(self._terms)}", kind, term)
        return pl.col(self._terms.setdefault((kind, identity(term)), new).name)


@dataclass(frozen=True, eq=False)
class OrderFormula:
    """A formula of one ranking, taken apart into totals over its steps and their elementwise `value`."""

    rows: Rows
    name: str
    value: pl.Expr
    terms: list[RowTotal]

    @classmethod
    def of(cls, rows: Rows, formula: Callable[[Positives], pl.Expr], name: str) -> Self:
        terms = TotalNotes("step total")
        value = formula(Positives(**{field: pl.col(field) for field in _FIELDS}, reduce=terms, weighted=True))
        # Steps whose positives have no weight are not there.
        present = [
            RowTotal(one.name, one.kind, pl.when(pl.col("weight") > 0).then(one.expr)) for one in terms.used_by(value)
        ]
        return cls(rows, name, value, present)
