"""A metric as a statistic of resamples, by the cheapest route that its recipe allows. No formula is written here."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.metrics.order.class_orders import EachClass, Pooled
from plframe_eval.metrics.recipes import FromCounts, FromOrder, FromSums, FromTable, PerClass, Recipe
from plframe_eval.uncertainty.bootstrap.blocks import Block, Replicator, Statistic
from plframe_eval.uncertainty.bootstrap.resampled_order import elementwise, resampled_order
from plframe_eval.uncertainty.bootstrap.resampled_totals import resampled_totals
from plframe_eval.uncertainty.terms import OrderFormula, RowTotal, TotalNotes

_GROUP = "resample"


def statistic_of(recipe: Recipe, rows: Rows) -> Statistic:
    rows = bare(rows)
    if isinstance(recipe, FromSums | FromCounts):
        return of_sums(rows, recipe.value)
    if isinstance(recipe, FromOrder) and not isinstance(recipe, Pooled):
        notes = TotalNotes("total")
        rankings = recipe.rankings(replace(rows, reduce=notes))
        orders = [OrderFormula.of(ranking, recipe.formula, f"ranking {at}") for at, ranking in enumerate(rankings)]
        if isinstance(recipe, EachClass):
            return Statistic(partial(_of_classes, rows.classes, orders), 32 * len(orders), labelled=True)
        value = recipe.combine([pl.col(one.name) for one in orders], rankings)
        terms = notes.used_by(value)
        return Statistic(partial(_of_totals, value, terms, orders), 16 * len(terms) + 32 * len(orders))
    if isinstance(recipe, FromTable):
        merged = Rows(pl.col("truth"), pl.col("prediction"), pl.col("weight"), None, (), Reducer())
        labelled = isinstance(recipe, PerClass)
        return Statistic(partial(_of_table, rows, recipe.value(merged), labelled=labelled), 64, labelled)
    names = {name for column in recipe.reader.columns for name in as_expr(column).meta.root_names()}
    return Statistic(partial(_of_copies, recipe.value(rows), sorted(names)), 32 * len(names))


def of_sums(rows: Rows, formula: Callable[[Rows], pl.Expr]) -> Statistic:
    """A formula that aggregates only through the methods of `Rows`."""
    notes = TotalNotes("total")
    value = formula(replace(rows, reduce=notes))
    terms = notes.used_by(value)
    return Statistic(partial(_of_totals, value, terms, ()), 16 * len(terms))


def bare(rows: Rows) -> Rows:
    """The rows without what ties them to the first pass, so that they can go to a Dask worker."""
    return replace(rows, checks=(), reduce=Reducer())


def _of_totals(value: pl.Expr, terms: list[RowTotal], orders: Sequence[OrderFormula], block: Block) -> Replicator:
    """An elementwise formula of totals over the rows, and of formulas of the scores' order."""
    sources = [
        (resampled_totals(block, terms), len(block) * len(terms)),
        *(resampled_order(one, block) for one in orders),
    ]

    def values(counts: Array) -> Array:
        return elementwise(value, {name: column for source, _ in sources for name, column in source(counts).items()})

    return Replicator(block.keys(), values, max(width for _, width in sources))


def _of_classes(classes: Sequence[str], orders: Sequence[OrderFormula], block: Block) -> Replicator:
    """A formula of the scores' order for each class."""
    parts = [_of_totals(pl.col(one.name), [], [one], block) for one in orders]
    width = max(one.width for one in parts)
    return Replicator(block.keys(classes), lambda counts: np.concatenate([one.values(counts) for one in parts]), width)


def _of_table(rows: Rows, value: pl.Expr, block: Block, *, labelled: bool) -> Replicator:
    """A formula of the distinct pairs of truth and prediction, each with its resampled weight."""
    read = block.read(rows)
    pairs = read.select(SLICE, "truth", "prediction").unique(maintain_order=True)
    cell = read.join(pairs.with_row_index("cell"), on=pairs.columns, maintain_order="left")["cell"]
    totals_of = block.cell_totals(read, cell.to_numpy(), pairs.height)
    classes = pl.Series(dtype=pl.String)
    if labelled:
        listed = pairs.with_columns(weight=1.0).select(value.explode(empty_as_null=False).struct.field("class"))
        classes = listed.to_series().sort()

    def values(counts: Array) -> Array:
        totals = totals_of(counts).T
        draw, pair = totals.nonzero()
        groups = _by_resample(pairs[pair].with_columns(weight=totals[draw, pair]), draw, len(counts), value)
        if not labelled:
            return _scattered(groups[_GROUP], groups["value"], len(block), len(counts))
        groups = groups.explode("value", empty_as_null=False).unnest("value")
        places = classes.search_sorted(groups["class"]).cast(pl.Int64) * len(counts) + groups[_GROUP]
        return _scattered(places, groups["value"], len(classes), len(counts))

    return Replicator(block.keys(classes.to_list()) if labelled else block.keys(), values, 8 * pairs.height)


def _of_copies(value: pl.Expr, columns: list[str], block: Block) -> Replicator:
    """Any aggregate of the `columns`, with each row there as often as it was drawn."""
    rows = block.rows.select(SLICE, *columns).rechunk()

    def values(counts: Array) -> Array:
        copies = counts[:, block.unit_of].astype(np.int64)
        row = np.tile(np.arange(rows.height, dtype=np.uint32), len(counts)).repeat(copies.ravel())
        groups = _by_resample(rows[row], np.arange(len(counts)).repeat(copies.sum(axis=1)), len(counts), value)
        return _scattered(groups[_GROUP], groups["value"], len(block), len(counts))

    return Replicator(block.keys(), values, rows.height * max(rows.width // 3, 1))


def _by_resample(rows: pl.DataFrame, draw: Array, n_draws: int, value: pl.Expr) -> pl.DataFrame:
    group = (rows[SLICE].cast(pl.Int64) * n_draws + pl.Series(draw)).alias(_GROUP)
    return rows.lazy().group_by(pl.lit(group)).agg(value=value).collect(engine="in-memory")


def _scattered(places: pl.Series, values: pl.Series, n_keys: int, n_draws: int) -> Array:
    result = np.full(n_keys * n_draws, np.nan)
    result[places.to_numpy()] = values.cast(pl.Float64).to_numpy()
    return result.reshape(n_keys, n_draws)
