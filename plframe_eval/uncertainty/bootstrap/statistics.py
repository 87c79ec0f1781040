"""A metric as a statistic of resamples, by the cheapest route that its recipe's `kind` allows.

No formula is written here: each route evaluates the recipe's own. A resample is an array of counts, by draw and unit,
of how often each row or cluster was drawn. A `Statistic` is made ready for one `SliceGroup`, some slices that share
their draws, as a `Replicator`: the function from counts to values by slice and draw.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import detached
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.reducer import Recorder, Total, columns_read
from plframe_eval.metrics.order.class_orders import Pooled
from plframe_eval.metrics.recipes import MERGED_PAIRS, FromOrder, Recipe, RecipeKind
from plframe_eval.uncertainty.bootstrap.blocks import Replicator, SliceGroup, Statistic
from plframe_eval.uncertainty.bootstrap.resampled_order import elementwise, resampled_order
from plframe_eval.uncertainty.bootstrap.resampled_totals import resampled_totals
from plframe_eval.uncertainty.terms import OrderFormula

bare = detached  # TRANSITION
_PLACE = "resample"
# Measured: about how many bytes a replicator holds for each row.
_BYTES_PER_TOTAL = 16
_BYTES_PER_RANKING = 32
_BYTES_FOR_TABLE = 64
_BYTES_PER_COPIED_COLUMN = 32
# A replicator's width counts numbers in NumPy arrays. This is what a Polars group-by takes in that measure.
_WIDTH_PER_PAIR = 8
_COLUMNS_PER_WIDTH = 3


def statistic_of(recipe: Recipe, rows: Rows) -> Statistic:
    """The statistic of a recipe that has read these checked rows."""
    return _ROUTES.get(recipe.kind, _of_copies)(recipe, detached(rows))


def weighted_mean(column: str) -> Statistic:
    """The mean of a column's values that are not null, weighted by the column `weight`."""
    value = pl.col(column)
    recorder = Recorder()
    mean = Rows(value, value, pl.col("weight"), value.is_not_null(), (), recorder).mean(value)
    return _of_totals(mean, recorder.read_by([mean]))


def _of_sums(recipe: Recipe, rows: Rows) -> Statistic:
    """A formula of sums, counts and extremes of the rows."""
    recorder = Recorder()
    value = recipe.value(replace(rows, reduce=recorder))
    return _of_totals(value, recorder.read_by([value]))


def _of_order(recipe: FromOrder, rows: Rows) -> Statistic:
    """A formula of the scores' order, from one sort for each of the recipe's rankings."""
    if isinstance(recipe, Pooled):
        return _of_copies(recipe, rows)
    recorder = Recorder()
    rankings = recipe.rankings(replace(rows, reduce=recorder))
    orders = [OrderFormula.of(ranking, recipe.formula, f"ranking {number}") for number, ranking in enumerate(rankings)]
    if not recipe.is_list:
        value = recipe.combine([pl.col(order.name) for order in orders], rankings)
        return _of_totals(value, recorder.read_by([value]), orders)

    def by_class(group: SliceGroup) -> Replicator:
        of_classes, widths = zip(*(resampled_order(order, group) for order in orders), strict=True)
        return Replicator(
            group.keys(rows.classes), lambda counts: np.vstack([values(counts) for values in of_classes]), max(widths)
        )

    return Statistic(by_class, _BYTES_PER_RANKING * len(orders), labelled=True)


def _of_totals(value: pl.Expr, totals: Mapping[str, Total], orders: Sequence[OrderFormula] = ()) -> Statistic:
    """An elementwise formula of totals over the rows, and of formulas of the scores' order, each read by its name."""

    def on(group: SliceGroup) -> Replicator:
        of_totals = resampled_totals(group, totals)
        of_orders = {order.name: resampled_order(order, group) for order in orders}

        def values(counts: Array) -> Array:
            columns = {name: of_order(counts) for name, (of_order, _) in of_orders.items()}
            return elementwise(value, of_totals(counts) | columns)

        return Replicator(group.keys(), values, max([len(group) * len(totals), *(n for _, n in of_orders.values())]))

    return Statistic(on, _BYTES_PER_TOTAL * len(totals) + _BYTES_PER_RANKING * len(orders))


def _of_table(recipe: Recipe, rows: Rows) -> Statistic:
    """A formula of the distinct pairs of truth and prediction, each with its resampled weight."""
    value = recipe.value(MERGED_PAIRS)
    labelled = recipe.is_list

    def on(group: SliceGroup) -> Replicator:
        read = group.read(rows)
        pairs = read.select(SLICE, "truth", "prediction").unique(maintain_order=True)
        pair_of = read.join(pairs.with_row_index("pair"), on=pairs.columns, maintain_order="left")["pair"]
        weights_of = group.bin_totals(read, pair_of.to_numpy(), pairs.height)
        keys = group.keys()
        if labelled:
            listed = pairs.with_columns(weight=1.0).select(value.explode(empty_as_null=False).struct.field("class"))
            classes = listed.to_series().sort()
            keys = group.keys(classes.to_list())

        def values(counts: Array) -> Array:
            weights = weights_of(counts).T
            draw, pair = weights.nonzero()
            table = _by_resample(pairs[pair].with_columns(weight=weights[draw, pair]), draw, len(counts), value)
            if labelled:
                # The group is one slice, so the classes take the place of the slices.
                table = table.explode("value", empty_as_null=False).unnest("value")
                positions = classes.search_sorted(table["class"]).cast(pl.Int64)
                table = table.with_columns(table[_PLACE] + positions * len(counts))
            return _scattered(table, keys.height, len(counts))

        return Replicator(keys, values, _WIDTH_PER_PAIR * pairs.height)

    return Statistic(on, _BYTES_FOR_TABLE, labelled)


def _of_copies(recipe: Recipe, rows: Rows) -> Statistic:
    """Any formula, on a frame that has each row as often as it was drawn."""
    value = recipe.value(rows)
    columns = columns_read(map(as_expr, recipe.reader.columns))

    def on(group: SliceGroup) -> Replicator:
        frame = group.rows.select(SLICE, *columns).rechunk()

        def values(counts: Array) -> Array:
            copies = counts[:, group.unit_of].astype(np.int64)
            row = np.tile(np.arange(frame.height, dtype=np.uint32), len(counts)).repeat(copies.ravel())
            draw = np.arange(len(counts)).repeat(copies.sum(axis=1))
            return _scattered(_by_resample(frame[row], draw, len(counts), value), len(group), len(counts))

        return Replicator(group.keys(), values, frame.height * max(frame.width // _COLUMNS_PER_WIDTH, 1))

    return Statistic(on, _BYTES_PER_COPIED_COLUMN * len(columns))


def _by_resample(rows: pl.DataFrame, draw: Array, n_draws: int, value: pl.Expr) -> pl.DataFrame:
    """The `value` of each slice and draw, with its place in a flat array by slice and draw, given each row's draw."""
    place = (rows[SLICE].cast(pl.Int64) * n_draws + pl.Series(draw)).alias(_PLACE)
    return rows.lazy().group_by(pl.lit(place)).agg(value=value).collect(engine="in-memory")


def _scattered(table: pl.DataFrame, n_keys: int, n_draws: int) -> Array:
    """A table from `_by_resample` as an array by key and draw, with NaN where it has no value."""
    result = np.full((n_keys, n_draws), np.nan)
    result.flat[table[_PLACE].to_numpy()] = table["value"].cast(pl.Float64).to_numpy()
    return result


_ROUTES: dict[RecipeKind, Callable[..., Statistic]] = {
    "sums": _of_sums,
    "counts": _of_sums,
    "order": _of_order,
    "table": _of_table,
}
