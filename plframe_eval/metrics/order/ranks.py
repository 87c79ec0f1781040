"""The recipe for formulas of means whose terms depend on each row's rank, or on a quantile, as Spearman's does.

`Rows` holds a metric's checked columns; `rows.kept` leaves out the rows that were dropped or have no weight.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import polars as pl

from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.metrics.binding import Bound, bind, weight_beyond_ties
from plframe_eval.metrics.order.score_counts import OfQuantile, over_positives
from plframe_eval.metrics.order.score_keys import order_key
from plframe_eval.metrics.recipes import Recipe

Mean: TypeAlias = Callable[[pl.Expr], pl.Expr]
"""Gives the weighted mean of an elementwise term."""


@dataclass(frozen=True, eq=False)
class RankInputs:
    """What the terms of a formula read, by name."""

    defined: pl.Expr
    """Whether the group has a value. Like the `constants`, it aggregates only through the methods of `Rows`."""
    columns: Bound = field(default_factory=dict)
    """A Float64 for each row."""
    places: Bound = field(default_factory=dict)
    """Columns to rank. A row's place is the share of the weight with a lower value, less that with a higher one."""
    constants: Bound = field(default_factory=dict)
    """One number for the group."""
    quantiles: dict[str, tuple[pl.Expr, float]] = field(default_factory=dict)
    """A Float64 column and the level of its quantile."""


@dataclass(frozen=True, eq=False)
class FromRanks(Recipe):
    """An elementwise formula of means. It gets its `inputs` by name, and the function that takes a mean.

    Intervals hold the constants and quantiles fixed, so a small change in one must not move the value.
    """

    kind = "ranks"
    inputs: Callable[[Rows], RankInputs]
    formula: Callable[[Bound, Mean], pl.Expr]
    settled: Callable[[pl.Expr], pl.Expr] = lambda value: value
    """Corrects the formula's value for rounding. It stands apart, because a clip would spoil the formula's slopes."""
    denominator_term: Callable[[Bound], pl.Expr] | None = None
    """For a ratio in which a few rows can outweigh the rest, a row's term in the denominator."""

    def value(self, rows: Rows) -> pl.Expr:
        inputs = self.inputs(rows)
        constants = {
            **inputs.constants,
            **{name: _quantile(rows, *wanted) for name, wanted in inputs.quantiles.items()},
        }
        columns = {name: rows.kept(column) for name, column in inputs.columns.items()}
        if rows.weight is not None:
            columns["share"] = _shares(rows)
        lists = {name: column.implode() for name, column in {**constants, **columns}.items()}
        lists |= {name: with_dtypes(partial(_places, rows, column), column) for name, column in inputs.places.items()}

        def of_lists(bound: Bound) -> pl.Expr:
            def mean(term: pl.Expr) -> pl.Expr:
                return term.mean() if rows.weight is None else (bound["share"] * term).sum()

            scalars = {name: bound[name].first() for name in constants}
            return self.formula({**bound, **scalars}, mean)

        # In a list, the value is computed once however often `settled` mentions it.
        value = pl.list(bind(lists, of_lists)).list.eval(self.settled(pl.element())).list.first()
        return pl.when(inputs.defined).then(value)

    def apart(self, inputs: Bound, prefix: str) -> tuple[pl.Expr, dict[str, pl.Expr]]:
        """The formula as one of columns whose names start with `prefix`, and the terms of which those are the means."""
        terms: dict[str, pl.Expr] = {}

        def mean(term: pl.Expr) -> pl.Expr:
            name = f"{prefix} mean {len(terms)}"
            terms[name] = term
            return pl.col(name)

        return self.formula(inputs, mean), terms


def ranked_by(rows: Rows, column: pl.Expr) -> Rows:
    """The binary problem in which this column is the score and every row is positive."""
    return replace(rows, truth=column.is_not_null(), prediction=column)


def quantile_score(level: float) -> OfQuantile:
    """The formula for the lowest score with at most 1 - `level` of the positives above it."""
    return OfQuantile(
        lambda at: at.min(pl.when(at.tp_above <= (1 - level) * at.positives).then(at.score)),
        lambda scores: scores.quantile(level, "equiprobable"),
    )


def _quantile(rows: Rows, column: pl.Expr, level: float) -> pl.Expr:
    return over_positives(ranked_by(rows, column), quantile_score(level))


def _shares(rows: Rows) -> pl.Expr:
    """The share of the weight of each row that counts."""
    weight = rows.kept(rows.weight_or_one)
    return weight / weight.sum()


def _places(rows: Rows, column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """One list of the places (see `RankInputs`) in a column of this type."""
    keys = rows.kept(order_key(column, dtype))
    if rows.weight is None:
        return ((2 * keys.rank() - (rows.n + 1)) / rows.n).implode()

    def places(bound: Bound) -> pl.Expr:
        order = bound["order"]
        share_beyond = partial(weight_beyond_ties, bound["values"].gather(order), bound["shares"].gather(order))
        return (share_beyond("before") - share_beyond("after")).sort_by(order).implode()

    columns = {"values": keys, "shares": _shares(rows), "order": keys.arg_sort()}
    return bind({name: column.implode() for name, column in columns.items()}, places)
