"""Formulas of means whose terms depend on each row's rank, or on a quantile."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import polars as pl

from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.binding import Bound, bind
from plframe_eval.metrics.order.positives import Positives, over_positives
from plframe_eval.metrics.recipes import Recipe

Mean: TypeAlias = Callable[[pl.Expr], pl.Expr]
"""Gives the weighted mean of an elementwise term."""


@dataclass(frozen=True, eq=False)
class RankInputs:
    """What the terms of a formula read, by name."""

    defined: pl.Expr
    """Whether the group has a value. Like the `constants`, it aggregates only through the methods of `Rows`."""
    columns: Mapping[str, pl.Expr] = field(default_factory=dict)
    """A Float64 for each row."""
    places: Mapping[str, pl.Expr] = field(default_factory=dict)
    """Columns to rank. A row's place is the share of the weight with a lower value, less that with a higher one."""
    constants: Mapping[str, pl.Expr] = field(default_factory=dict)
    quantiles: Mapping[str, tuple[pl.Expr, float]] = field(default_factory=dict)
    """A Float64 column and a level."""


@dataclass(frozen=True, eq=False)
class FromRanks(Recipe):
    """An elementwise formula of means of its inputs.

    Intervals hold the constants and quantiles fixed, so a small change in one must not move the value.
    """

    inputs: Callable[[Rows], RankInputs]
    formula: Callable[[Bound, Mean], pl.Expr]
    settled: Callable[[pl.Expr], pl.Expr] = lambda value: value
    """Corrects the formula's value for rounding. It stands apart, because a clip would spoil the formula's slopes."""
    say: Callable[[Bound], pl.Expr] | None = None
    """For a ratio in which a few rows can outweigh the rest, a row's term in the denominator."""

    def value(self, rows: Rows) -> pl.Expr:
        inputs, weight = self.inputs(rows), rows.kept(rows.weight_or_one)
        share = weight / weight.sum()
        constants = {**inputs.constants, **{name: _quantile(rows, *one) for name, one in inputs.quantiles.items()}}
        lists = {name: one.implode() for name, one in {**constants, "share": share}.items()}
        lists |= {name: rows.kept(column).implode() for name, column in inputs.columns.items()}
        for name, column in inputs.places.items():
            lists[name] = _places(rows.kept(column)) if rows.weight is None else _weighted(rows.kept(column), share)

        def of_lists(at: Bound) -> pl.Expr:
            scalars = {name: at[name].first() for name in constants}
            return self.formula({**at, **scalars}, lambda term: (at["share"] * term).sum())

        return pl.when(inputs.defined).then(self.settled(bind(lists, of_lists)))

    def apart(self, at: Bound, prefix: str) -> tuple[pl.Expr, dict[str, pl.Expr]]:
        """The formula of columns whose names start with `prefix`, and the terms of which those are the means."""
        terms: dict[str, pl.Expr] = {}

        def mean(term: pl.Expr) -> pl.Expr:
            name = f"{prefix} mean {len(terms)}"
            terms[name] = term
            return pl.col(name)

        return self.formula(at, mean), terms


def ranked_by(rows: Rows, column: pl.Expr) -> Rows:
    """The binary problem in which this column is the score and every row is positive."""
    return replace(rows, truth=column.is_not_null(), prediction=column)


def quantile_score(level: float, at: Positives) -> pl.Expr:
    """The lowest score with at most 1 - `level` of the positives above it."""
    return at.min(pl.when(at.tp_above <= (1 - level) * at.positives).then(at.score))


def _quantile(rows: Rows, column: pl.Expr, level: float) -> pl.Expr:
    # Without weights, Polars selects the quantile and need not sort.
    if rows.weight is None:
        return rows.kept(column).quantile(level, "equiprobable")
    return over_positives(ranked_by(rows, column), partial(quantile_score, level))


def _places(column: pl.Expr) -> pl.Expr:
    """One list of the rows' places."""
    return ((2 * column.rank() - column.len() - 1) / column.len()).implode()


def _weighted(column: pl.Expr, share: pl.Expr) -> pl.Expr:
    """One list of the places of rows that have these shares of the weight."""

    def places(at: Bound) -> pl.Expr:
        values, shares = at["values"].gather(at["order"]), at["shares"].gather(at["order"])
        # Each side is summed from its own end, because a total minus a heavy head would lose a light tail.
        below = pl.when(values.ne_missing(values.shift(1))).then(shares.cum_sum().shift(1, fill_value=0.0))
        above = pl.when(values.ne_missing(values.shift(-1))).then(
            shares.cum_sum(reverse=True).shift(-1, fill_value=0.0)
        )
        return (below.forward_fill() - above.backward_fill()).sort_by(at["order"]).implode()

    lists = {"values": column, "shares": share, "order": column.arg_sort()}
    return bind({name: values.implode() for name, values in lists.items()}, places)
