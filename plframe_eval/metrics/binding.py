"""Computing a costly column once, however often a formula mentions it."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import polars as pl

Bound: TypeAlias = Mapping[str, pl.Expr]


def bind(lists: Mapping[str, pl.Expr], formula: Callable[[Bound], pl.Expr]) -> pl.Expr:
    """The formula's one value for the columns in these lists, of which each group has one.

    Polars would sort again at each mention of a sorted expression, and its optimiser can even drop such a sort. What
    goes into a list is computed once. (`pl.field` binds too, but fails in a streaming group-by that aggregates the
    result further.)
    """
    bound = {name: pl.element().struct.field(name).explode(empty_as_null=False) for name in lists}
    return struct_of(lists).implode().list.agg(formula(bound))


def sums_by(key: pl.Expr, terms: Mapping[str, pl.Expr]) -> pl.Expr:
    """One list of structs, ordered by `key`: each distinct key and the terms' sums. A group-by inside an expression."""
    field = pl.element().struct.field
    sums = {name: field(name).sum().over(field("key")) for name in terms}
    table = struct_of({"key": field("key"), **sums}).filter(field("key").is_first_distinct()).sort()
    return struct_of({"key": key, **terms}).implode().list.eval(table)


def struct_of(fields: Mapping[str, pl.Expr]) -> pl.Expr:
    return pl.struct([value.alias(name) for name, value in fields.items()])
