"""The recipe for formulas of the rows' sums by a key, such as a class or a bin. Any number of keys costs the same.

`Rows` holds a metric's checked columns; `rows.kept` leaves out the rows that were dropped or have no weight.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, divided
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.metrics.binding import Bound, field, struct_of, sums_by, weight_beyond_ties
from plframe_eval.metrics.order.score_keys import order_key
from plframe_eval.metrics.recipes import OfRows, Recipe

KEY = "key"
SHARE = "share"
SumOverKeys: TypeAlias = Callable[[pl.Expr], pl.Expr]
"""Gives the sum of an elementwise term over the keys."""


@dataclass(frozen=True, eq=False)
class ByRank:
    """A key that consecutive rows share when they are taken from the highest value of a column down, as a decile is."""

    column: OfRows
    key: Callable[[pl.Expr, pl.Expr, pl.Expr], pl.Expr]
    """A row's key, from the shares of the weight ahead of it and through its ties, and from the number of rows."""


@dataclass(frozen=True, eq=False)
class FromKeyedSums(Recipe):
    """An elementwise formula of totals over the keys. It is null without rows.

    For each key it sees `key`, its `share` of the weight, and what its rows add to the mean of each of the `terms`.
    """

    kind = "keyed_sums"
    key: OfRows | ByRank
    terms: Callable[[Rows], Bound]
    formula: Callable[[Bound, SumOverKeys], pl.Expr]
    blurred: Callable[[pl.Expr], pl.Expr] = lambda key: key
    """The key as intervals see it, for a formula that turns on single rows."""

    def value(self, rows: Rows) -> pl.Expr:
        return self.of_table(self.table(rows), rows)

    def weighted_terms(self, rows: Rows) -> dict[str, pl.Expr]:
        """What a row adds to each of its key's sums."""
        weight = rows.weight_or_one
        return {SHARE: weight, **{name: weight * term for name, term in self.terms(rows).items()}}

    def table(self, rows: Rows) -> pl.Expr:
        """One list of structs: each key with its sums of the `weighted_terms`."""
        terms = {name: rows.kept(term) for name, term in self.weighted_terms(rows).items()}
        if not isinstance(self.key, ByRank):
            return sums_by(rows.kept(self.key(rows)), terms)
        column = self.key.column(rows)
        sort_key = rows.kept(with_dtypes(partial(order_key, column), column))
        ordered = struct_of({"order": sort_key, **terms}).sort_by(sort_key, descending=True).implode()
        order = field("order")
        weight = field(SHARE)
        ahead = weight_beyond_ties(order, weight, "before")
        through = pl.when(order.ne_missing(order.shift(-1))).then(weight.cum_sum()).backward_fill()
        key = self.key.key(ahead / weight.sum(), through / weight.sum(), weight.len())
        return ordered.list.agg(sums_by(key, {name: field(name) for name in terms}))

    def of_table(self, table: pl.Expr, rows: Rows) -> pl.Expr:
        """The value, from a list as `table` gives it."""
        total = field(SHARE).sum()
        shares = {name: divided(field(name), total) for name in self.weighted_terms(rows)}
        return table.list.agg(pl.when(total > 0).then(self.formula({KEY: field(KEY), **shares}, pl.Expr.sum)))
