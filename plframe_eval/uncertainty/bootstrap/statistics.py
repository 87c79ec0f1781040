"""A metric as a statistic of resamples, by the cheapest route that its recipe's `kind` allows.

No formula is written here: each route evaluates the recipe's own. A resample is an array of counts, by draw and unit,
of how often each row or cluster was drawn. A `Statistic` is made ready for one `SliceGroup`, some slices that share
their draws, as a `Replicator`: the function from counts to values by slice and draw.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import detached
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.reducer import Recorder, Total, columns_read
from plframe_eval.metrics.bins import Strategy, uniform_bin
from plframe_eval.metrics.order.class_orders import Pooled
from plframe_eval.metrics.recipes import MERGED_PAIRS, FromOrder, Recipe
from plframe_eval.uncertainty.bootstrap.resampled_order import elementwise, resampled_order
from plframe_eval.uncertainty.bootstrap.slice_groups import Replicator, SliceGroup, Statistic
from plframe_eval.uncertainty.order_formula import NEUTRAL, OrderFormula

# About how many bytes a replicator holds for each row.
_BYTES_PER_TOTAL = 16
_BYTES_PER_RANKING = 32
_BYTES_FOR_TABLE = 64
_BYTES_PER_COPIED_COLUMN = 32
# A replicator's width counts numbers in NumPy arrays. This is about what a Polars group-by takes in that measure.
_WIDTH_PER_PAIR = 8
_COLUMNS_PER_WIDTH = 3
_MERGE = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def statistic_of(measure: Measure) -> Statistic:
    """The statistic of one metric of one model."""
    recipe = measure.recipe
    rows = detached(measure.rows)
    if recipe.kind in ("sums", "counts"):
        recorder = Recorder()
        return _of_totals(recipe.value(replace(rows, reduce=recorder)), recorder)
    if recipe.kind == "order" and not isinstance(recipe, Pooled):
        return _of_order(cast(FromOrder, recipe), rows)
    return (_of_table if recipe.kind == "table" else _of_copies)(recipe, rows)


def weighted_mean(column: str) -> Statistic:
    """The mean of a column's values that are not null, weighted by the column `weight`."""
    value = pl.col(column)
    recorder = Recorder()
    mean = Rows(value, value, pl.col("weight"), value.is_not_null(), reduce=recorder).mean(value)
    return _of_totals(mean, recorder)


def by_copy(rows: pl.LazyFrame, formula: pl.Expr, n_copies: int, classes: pl.Series | None) -> Array:
    """A formula that aggregates the rows of each number in their column `copy`, by class and copy; NaN for none.

    With `classes`, which are sorted, the formula lists a value for each. Otherwise the result has one row.
    """
    results = rows.group_by("copy").agg(value=formula).collect(engine="in-memory")
    values = np.full((1 if classes is None else len(classes), n_copies), np.nan)
    position: Array | int = 0
    if classes is not None:
        results = results.explode("value", empty_as_null=False).unnest("value")
        position = classes.search_sorted(results["class"]).to_numpy()
    values[position, results["copy"].to_numpy()] = results["value"].cast(pl.Float64).to_numpy()
    return values


def calibration_noise(rows: Rows, n_bins: int, strategy: Strategy, group: SliceGroup) -> Replicator:
    """The sum, over the bins, of how far a resample's gap between truth and probability is from the measured one.

    It tells how much of a calibration error may be noise. Noise in a bin adds to the error whichever way it points, and
    a resample repeats too little of that bias to correct it: even a perfect model would get an interval above 0. But
    the true error is at least the measured one less the sum of the bins' absolute noise, which this estimates well.
    """
    read = group.read(rows)
    probability = pl.col("prediction")
    weight = pl.col("weight")
    if strategy == "quantile":
        # Bins of equal weight are of equal width in the share of the weight reached. Tied rows stay together.
        read = read.with_columns(reached=weight.cum_sum().over(SLICE, order_by=probability) / weight.sum().over(SLICE))
        bin_of = uniform_bin(pl.min("reached").over(SLICE, probability), n_bins, None)
    else:
        bin_of = uniform_bin(probability, n_bins, rows.given_as)
    bins = group.slice_of * n_bins + read.select(bin_of).to_series().to_numpy()
    gaps = read.with_columns(weight=(pl.col("truth") - probability) * weight)
    gaps_of = group.bin_totals(gaps, bins, len(group) * n_bins)
    totals_of = group.bin_totals(read, group.slice_of, len(group))

    def shares(counts: Array) -> Array:
        return gaps_of(counts).reshape(len(group), n_bins, -1) / totals_of(counts)[:, None]

    measured = shares(np.ones((1, group.units)))
    return Replicator(group.keys(), lambda counts: np.abs(shares(counts) - measured).sum(axis=1), len(group) * n_bins)


def _of_order(recipe: FromOrder, rows: Rows) -> Statistic:
    """A formula of the scores' order, from one sort for each of the recipe's rankings."""
    recorder = Recorder()
    rankings = recipe.rankings(replace(rows, reduce=recorder))
    orders = [OrderFormula.of(ranking, recipe.formula, f"ranking {number}") for number, ranking in enumerate(rankings)]
    if not recipe.is_list:
        return _of_totals(recipe.combine([pl.col(order.name) for order in orders], rankings), recorder, orders)

    def by_class(group: SliceGroup) -> Replicator:
        of_classes, widths = zip(*(resampled_order(order, group) for order in orders), strict=True)
        return Replicator(
            group.keys(rows.classes), lambda counts: np.vstack([values(counts) for values in of_classes]), max(widths)
        )

    return Statistic(by_class, _BYTES_PER_RANKING * len(orders), labelled=True)


def _of_totals(value: pl.Expr, recorder: Recorder, orders: Sequence[OrderFormula] = ()) -> Statistic:
    """An elementwise formula of totals over the rows, and of formulas of the scores' order, each read by its name.

    Each total is first reduced to one number for each unit. A resample's sum is then a matrix product with its counts.
    """
    totals = recorder.read_by([value])
    has_sums = any(total.kind not in ("min", "max") for total in totals.values())

    def on(group: SliceGroup) -> Replicator:
        of_totals = {name: _resampled(group, total) for name, total in totals.items()}
        of_orders = {order.name: resampled_order(order, group) for order in orders}

        def values(counts: Array) -> Array:
            times = counts.T.astype(np.float64) if has_sums else counts.T
            columns = {name: of_total(times) for name, of_total in of_totals.items()}
            return elementwise(value, columns | {name: of_order(counts) for name, (of_order, _) in of_orders.items()})

        return Replicator(group.keys(), values, max([len(group) * len(totals), *(n for _, n in of_orders.values())]))

    return Statistic(on, _BYTES_PER_TOTAL * len(totals) + _BYTES_PER_RANKING * len(orders))


def _of_table(recipe: Recipe, rows: Rows) -> Statistic:
    """A formula of the distinct pairs of truth and prediction, each with its resampled weight."""
    value = recipe.value(MERGED_PAIRS)

    def on(group: SliceGroup) -> Replicator:
        read = group.read(rows)
        pairs = read.select(SLICE, "truth", "prediction").unique(maintain_order=True)
        pair_of = read.join(pairs.with_row_index("pair"), on=pairs.columns, maintain_order="left")["pair"]
        weights_of = group.bin_totals(read, pair_of.to_numpy(), pairs.height)
        classes = None
        if recipe.is_list:
            listed = pairs.with_columns(weight=1.0).select(value.explode(empty_as_null=False).struct.field("class"))
            classes = listed.to_series().sort()
        keys = group.keys() if classes is None else group.keys(classes.to_list())

        def values(counts: Array) -> Array:
            weights = weights_of(counts).T
            draw, pair = weights.nonzero()
            drawn = pairs[pair].with_columns(weight=weights[draw, pair])
            return _by_resample(drawn, draw, value, (len(group), len(counts)), classes)

        return Replicator(keys, values, _WIDTH_PER_PAIR * pairs.height)

    return Statistic(on, _BYTES_FOR_TABLE, recipe.is_list)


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
            return _by_resample(frame[row], draw, value, (len(group), len(counts)))

        return Replicator(group.keys(), values, frame.height * max(frame.width // _COLUMNS_PER_WIDTH, 1))

    return Statistic(on, _BYTES_PER_COPIED_COLUMN * len(columns))


def _by_resample(
    rows: pl.DataFrame, draw: Array, value: pl.Expr, shape: tuple[int, int], classes: pl.Series | None = None
) -> Array:
    """The `value` in this `shape`, by slice and draw, given each row's draw. One slice's `classes` take its place."""
    n_slices, n_draws = shape
    copies = rows.with_columns(copy=rows[SLICE].cast(pl.Int64) * n_draws + pl.Series(draw))
    return by_copy(copies.lazy(), value, n_slices * n_draws, classes).reshape(-1, n_draws)


def _resampled(group: SliceGroup, total: Total) -> Callable[[Array], Array]:
    """The function from counts by unit and draw to one total by slice and draw; NaN where it is null."""
    if total.kind in ("min", "max"):
        return _first_drawn(_by_unit(group, total.term, total.kind), total.kind)
    if total.kind != "squares":
        return _by_unit(group, total.term).__matmul__
    present = total.term.is_not_null().cast(pl.Float64)
    weight = present if total.weight is None else total.weight * present
    # Distances are from the slice's own mean, so that no large squares are subtracted.
    distance = total.term - ((weight * total.term).sum() / weight.sum()).over(SLICE)
    moments = [_by_unit(group, term) for term in (weight, weight * distance, weight * distance**2)]

    def squares(times: Array) -> Array:
        size, first, second = (moment @ times for moment in moments)
        about_mean: Array = second - first * (first / size)
        return about_mean

    return squares


def _by_unit(group: SliceGroup, term: pl.Expr, kind: str = "sum") -> Array:
    """The "sum", "min" or "max" of a term by slice and unit."""
    merged = np.full((len(group), group.units), NEUTRAL[kind])
    values = group.rows.select(term.cast(pl.Float64).fill_null(NEUTRAL[kind])).to_series().to_numpy()
    _MERGE[kind].at(merged.ravel(), group.slice_of * group.units + group.unit_of, values)
    return merged


def _first_drawn(by_unit: Array, kind: str) -> Callable[[Array], Array]:
    """The function from counts by unit and draw to the least or greatest of the drawn units' values, by slice."""
    order = (by_unit if kind == "min" else -by_unit).argsort(axis=1)
    values = np.take_along_axis(by_unit, order, axis=1)
    values[values == NEUTRAL[kind]] = np.nan

    def first_drawn(times: Array) -> Array:
        # Most resamples hold one of the few most extreme units, so the search goes on only for those that do not.
        extremes = values[:, :1].repeat(times.shape[1], axis=1)
        slices, draws = (times[order[:, 0]] == 0).nonzero()
        rank = 0
        while len(slices):
            rank += 1
            extremes[slices, draws] = values[slices, rank]
            missed = times[order[slices, rank], draws] == 0
            slices = slices[missed]
            draws = draws[missed]
        return extremes

    return first_drawn
