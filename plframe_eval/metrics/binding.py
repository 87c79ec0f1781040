"""Tables inside a Polars expression, and sums over their rows.

An expression gives one column, so a formula that needs a table of its own keeps it as a list of structs, one list for
each group. To *bind* a costly column is to put it in such a list, where it is computed once however often it is read.
"""

from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

import polars as pl

Bound: TypeAlias = Mapping[str, pl.Expr]
"""Columns by name, each of which is cheap to mention again."""
Side: TypeAlias = Literal["before", "after"]

field = pl.element().struct.field
"""A column of a list of structs, inside `list.eval` or `list.agg`."""

LOWER_BITS = pl.lit(2**64 - 1, pl.Int128)
"""The mask of the lower half of a `packed` pair."""
_UPPER_UNIT = pl.lit(2**64, pl.Int128)


def bind(lists: Mapping[str, pl.Expr], formula: Callable[[Bound], pl.Expr]) -> pl.Expr:
    """The formula's one value for the columns in these lists, of which each group has one.

    Polars would sort again at each mention of a sorted expression, and its optimiser can even drop such a sort. What
    goes into a list is computed once. (`pl.field` binds too, but fails in a streaming group-by that aggregates the
    result further.)
    """
    bound = {name: field(name).explode(empty_as_null=False) for name in lists}
    return struct_of(lists).implode().list.agg(formula(bound))


def packed(upper: pl.Expr, lower: pl.Expr) -> pl.Expr:
    """Two Int64s as the halves of one Int128, which is several times as quick to sort or count as a struct."""
    return upper.cast(pl.Int128) * _UPPER_UNIT + lower.reinterpret(dtype=pl.UInt64)


def upper_half(pair: pl.Expr) -> pl.Expr:
    return (pair // _UPPER_UNIT).cast(pl.Int64, wrap_numerical=True)


def lower_half(pair: pl.Expr) -> pl.Expr:
    return pair.cast(pl.Int64, wrap_numerical=True)


def sums_by(key: pl.Expr, terms: Mapping[str, pl.Expr]) -> pl.Expr:
    """One list of structs, ordered by `key`: each distinct key and the terms' sums. A group-by inside an expression."""
    sums = {name: field(name).sum().over(field("key")) for name in terms}
    table = struct_of({"key": field("key"), **sums}).filter(field("key").is_first_distinct()).sort()
    return struct_of({"key": key, **terms}).implode().list.eval(table)


def sum_beyond(term: pl.Expr, side: Side) -> pl.Expr:
    """For each row, the sum of the terms of the rows on one side of it."""
    # Each side is summed from its own end, because a total minus a heavy head would lose a light tail.
    return term.cum_sum(reverse=side == "after").shift(1 if side == "before" else -1, fill_value=0)


def weight_beyond_ties(values: pl.Expr, weights: pl.Expr, side: Side) -> pl.Expr:
    """For each of some sorted values, the weight of the rows on one side of those that tie with it."""
    is_outermost = values.ne_missing(values.shift(1 if side == "before" else -1))
    at_edges = pl.when(is_outermost).then(sum_beyond(weights, side))
    return at_edges.forward_fill() if side == "before" else at_edges.backward_fill()


def struct_of(fields: Mapping[str, pl.Expr]) -> pl.Expr:
    """A struct with these fields. Unlike with `pl.struct(**fields)`, any name will do."""
    return pl.struct([value.alias(name) for name, value in fields.items()])
