"""Formulas of the rows' sums by a key, such as a class or a bin. Any number of keys costs the same."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, divided
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.metrics.binding import Bound, struct_of, sums_by
from plframe_eval.metrics.order.sorted_classes import order_key
from plframe_eval.metrics.recipes import Recipe

KEY, SHARE = "key", "share"
Total: TypeAlias = Callable[[pl.Expr], pl.Expr]
"""Gives the sum of an elementwise term over the keys."""

_field = pl.element().struct.field


@dataclass(frozen=True, eq=False)
class ByRank:
    """A key that is shared by a stretch of the rows, taken from the highest value of a column down."""

    column: Callable[[Rows], pl.Expr]
    key: Callable[[pl.Expr, pl.Expr, pl.Expr], pl.Expr]
    """Of the shares of the weight ahead of a row and through its ties, and of the number of rows."""


@dataclass(frozen=True, eq=False)
class FromKeyedSums(Recipe):
    """An elementwise formula of totals over the keys. It is null without rows.

    For each key it sees `key`, its `share` of the weight, and what its rows add to the mean of each of the `terms`.
    """

    key: Callable[[Rows], pl.Expr] | ByRank
    terms: Callable[[Rows], Mapping[str, pl.Expr]]
    formula: Callable[[Bound, Total], pl.Expr]
    blurred: Callable[[pl.Expr], pl.Expr] = lambda key: key
    """The key as intervals see it, for a formula that turns on single rows."""
    costs: Callable[[Rows], tuple[pl.Expr, pl.Expr]] | None = None
    """For a mean of costs per row, as in `FromCosts`."""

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
        order = rows.kept(with_dtypes(partial(order_key, column), column))
        ordered = struct_of({"order": order, **terms}).sort_by(order, descending=True).implode()
        order, weight = _field("order"), _field(SHARE)
        ahead = pl.when(order.ne_missing(order.shift(1))).then(weight.cum_sum().shift(1, fill_value=0)).forward_fill()
        through = pl.when(order.ne_missing(order.shift(-1))).then(weight.cum_sum()).backward_fill()
        key = self.key.key(ahead / weight.sum(), through / weight.sum(), weight.len())
        return ordered.list.agg(sums_by(key, {name: _field(name) for name in terms}))

    def of_table(self, table: pl.Expr, rows: Rows) -> pl.Expr:
        """The value, from a list as `table` gives it."""
        total = _field(SHARE).sum()
        at = {KEY: _field(KEY), **{name: divided(_field(name), total) for name in self.weighted_terms(rows)}}
        return table.list.agg(pl.when(total > 0).then(self.formula(at, pl.Expr.sum)))
