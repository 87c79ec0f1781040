"""A metric as a statistic of resamples, by the cheapest route that its recipe allows. No formula is written here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from plframe_eval.engine.runs import Array
from plframe_eval.engine.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.metrics.class_orders import EachClass
from plframe_eval.metrics.recipes import FromCounts, FromOrder, FromSums, FromTable, PerClass, Recipe
from plframe_eval.uncertainty.bootstrap.blocks import Block, Replicator, Statistic
from plframe_eval.uncertainty.bootstrap.resampled_order import Steps, cell_totals, elementwise
from plframe_eval.uncertainty.bootstrap.resampled_totals import Term, Terms, resampled_totals

_GROUP = "resample"


def statistic_of(recipe: Recipe, rows: Rows) -> Statistic:
    rows = bare(rows)
    if isinstance(recipe, FromSums | FromCounts):
        return OfTotals.of(rows, recipe.value)
    if isinstance(recipe, FromOrder):
        terms = Terms("total")
        rankings = recipe.rankings(replace(rows, reduce=terms))
        steps = [Steps.of(ranking, recipe.formula, f"ranking {at}") for at, ranking in enumerate(rankings)]
        if isinstance(recipe, EachClass):
            return OfClasses(rows.classes, [OfTotals(pl.col(one.name), [], [one]) for one in steps])
        value = recipe.combine([pl.col(one.name) for one in steps], rankings)
        return OfTotals(value, terms.used_by(value), steps)
    if isinstance(recipe, FromTable):
        merged = Rows(pl.col("truth"), pl.col("prediction"), pl.col("weight"), None, (), Reducer())
        return OfTable(rows, recipe.value(merged), labelled=isinstance(recipe, PerClass))
    names = {name for column in recipe.reader.columns for name in as_expr(column).meta.root_names()}
    return OfCopies(recipe.value(rows), sorted(names))


def bare(rows: Rows) -> Rows:
    """The rows without what ties them to the first pass, so that they can go to a Dask worker."""
    return replace(rows, checks=(), reduce=Reducer())


@dataclass(frozen=True, eq=False)
class OfTotals:
    """An elementwise formula of totals over the rows, and of formulas of the scores' order."""

    value: pl.Expr
    terms: list[Term]
    steps: Sequence[Steps] = ()
    labelled = False

    @classmethod
    def of(cls, rows: Rows, formula: Callable[[Rows], pl.Expr]) -> "OfTotals":
        terms = Terms("total")
        value = formula(replace(rows, reduce=terms))
        return cls(value, terms.used_by(value))

    @property
    def bytes_per_row(self) -> int:
        return 16 * len(self.terms) + 32 * len(self.steps)

    def on(self, block: Block) -> Replicator:
        totals = resampled_totals(block, self.terms), len(block) * len(self.terms)
        sources = [totals, *(one.on(block) for one in self.steps)]

        def values(counts: Array) -> Array:
            columns = {name: column for source, _ in sources for name, column in source(counts).items()}
            return elementwise(self.value, columns)

        return Replicator(block.keys(), values, max(width for _, width in sources))


@dataclass(frozen=True, eq=False)
class OfClasses:
    """A statistic for each class."""

    classes: Sequence[str]
    statistics: Sequence[Statistic]
    labelled = True

    @property
    def bytes_per_row(self) -> int:
        return sum(one.bytes_per_row for one in self.statistics)

    def on(self, block: Block) -> Replicator:
        parts = [one.on(block) for one in self.statistics]

        def values(counts: Array) -> Array:
            return np.concatenate([one.values(counts) for one in parts])

        return Replicator(block.keys(self.classes), values, max(one.width for one in parts))


@dataclass(frozen=True, eq=False)
class OfTable:
    """A formula of the distinct pairs of truth and prediction, each with its resampled weight."""

    rows: Rows
    value: pl.Expr
    labelled: bool
    bytes_per_row = 64

    def on(self, block: Block) -> Replicator:
        weight = pl.lit(1.0) if self.rows.weight is None else self.rows.weight
        rows = block.rows.select(SLICE, truth=self.rows.truth, prediction=self.rows.prediction, weight=weight)
        pairs = rows.drop("weight").unique(maintain_order=True)
        cell = rows.join(pairs.with_row_index("cell"), on=pairs.columns, maintain_order="left")["cell"]
        totals_of = cell_totals(cell.to_numpy(), block.unit_of, rows["weight"].to_numpy(), pairs.height, block)
        classes = pl.concat([pairs["truth"], pairs["prediction"]]).unique().sort()

        def values(counts: Array) -> Array:
            totals = totals_of(counts).T
            draw, pair = totals.nonzero()
            groups = _by_resample(pairs[pair].with_columns(weight=totals[draw, pair]), draw, len(counts), self.value)
            if not self.labelled:
                return _scattered(groups[_GROUP], groups["value"], len(block), len(counts))
            groups = groups.explode("value", empty_as_null=False).unnest("value")
            places = classes.search_sorted(groups["class"]).cast(pl.Int64) * len(counts) + groups[_GROUP]
            return _scattered(places, groups["value"], len(classes), len(counts))

        return Replicator(block.keys(classes.to_list()) if self.labelled else block.keys(), values, 8 * pairs.height)


@dataclass(frozen=True, eq=False)
class OfCopies:
    """Any aggregate of the `columns`, with each row there as often as it was drawn."""

    value: pl.Expr
    columns: list[str]
    labelled = False

    @property
    def bytes_per_row(self) -> int:
        return 32 * len(self.columns)

    def on(self, block: Block) -> Replicator:
        rows = block.rows.select(SLICE, *self.columns).rechunk()

        def values(counts: Array) -> Array:
            copies = counts[:, block.unit_of].astype(np.int64)
            row = np.tile(np.arange(rows.height, dtype=np.uint32), len(counts)).repeat(copies.ravel())
            groups = _by_resample(rows[row], np.arange(len(counts)).repeat(copies.sum(axis=1)), len(counts), self.value)
            return _scattered(groups[_GROUP], groups["value"], len(block), len(counts))

        return Replicator(block.keys(), values, rows.height * max(rows.width // 3, 1))


def _by_resample(rows: pl.DataFrame, draw: Array, n_draws: int, value: pl.Expr) -> pl.DataFrame:
    group = (rows[SLICE].cast(pl.Int64) * n_draws + pl.Series(draw)).alias(_GROUP)
    return rows.lazy().group_by(pl.lit(group)).agg(value=value).collect(engine="in-memory")


def _scattered(places: pl.Series, values: pl.Series, n_keys: int, n_draws: int) -> Array:
    result = np.full(n_keys * n_draws, np.nan)
    result[places.to_numpy()] = values.cast(pl.Float64).to_numpy()
    return result.reshape(n_keys, n_draws)
