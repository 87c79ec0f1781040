"""The influence of rows on a formula of confusion counts, for two classes or several.

A small count says little about its own error, and an empty cell nothing. So an interval moves each count to its
Poisson score limits and combines the changes in the value as independent errors, which is Zou and Donner's method of
variance estimates recovery. For large counts that is the normal interval.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.runs import Array
from plframe_eval.engine.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.metrics.recipes import Counts, FromCounts, Several
from plframe_eval.uncertainty.confidence import NO_SPREAD
from plframe_eval.uncertainty.delta.influence import Influence, Linearise, RowCells, typical_by_class, typical_weight
from plframe_eval.uncertainty.delta.margins import PRIOR_FREEDOM, SIDES, count_limit, critical
from plframe_eval.uncertainty.delta.slopes import either_side, evaluated, slope
from plframe_eval.uncertainty.delta.spread import Spread

Moved: TypeAlias = Callable[[Array], Array]
"""From new weights by side and cell to the values, by side, label and cell, when that cell alone has its new weight."""

MOST_CELLS = 1000
"""A table's slopes cost the square of its cells. With more in a slice than this, resampling is quicker."""
BINARY = ("tn", "fp", "fn", "tp")
_PAIR = [SLICE, "truth", "prediction"]
_MOST_ROWS = 2**18


@dataclass(frozen=True, eq=False)
class CountInfluence(Influence):
    moved: Moved
    typical: Array
    """By cell, the weight of a typical row of its true class."""
    clustered: bool

    def judged(self, spread: Spread, difference: Array | float = 0.0) -> Spread:
        cells = self._cells
        weights = cells.weight + np.multiply.outer([1, 2], self.typical)
        one, two = np.nan_to_num(np.abs(self.moved(weights) - self.value[:, cells.slice_of]))
        largest = self._largest(one, 1)
        # How much less a second such row adds than the first tells how few rows are in its class.
        bend = np.where(one >= largest[:, cells.slice_of] * (1 - 1e-9), 1 - two / (2 * one), 0)
        rarity = self._largest((bend / (1 - 2 * bend)).clip(0, 1), 1)
        # Two models can agree on every row of a rare class by luck, so half a row that matters most is added. They
        # can also differ on all of them by luck, so the variance is that about no difference, as in McNemar's test.
        padded = spread.with_unit(largest / np.sqrt(2))
        error = np.hypot(padded.error, np.nan_to_num(difference) * np.sqrt(rarity))
        return replace(padded, error=np.where(spread.error > 0, error, 0))

    def margins(self, spread: Spread, bounds: Bounds, tail: float) -> tuple[Array, Spread]:
        pulls = design_pull(self._cells, self.typical, spread, tail)
        margins = np.concatenate([self._margins(label, pull) for label, pull in enumerate(pulls)], axis=1)
        # Without a spread nothing tells how alike a cluster's rows are.
        return margins, spread.refused((margins.sum(axis=0) == 0) | (self.clustered & (spread.error == 0)), NO_SPREAD)

    @property
    def _cells(self) -> RowCells:
        assert self.cells is not None
        return self.cells

    def _margins(self, label: int, pull: Array) -> Array:
        cells, pull = self._cells, np.nan_to_num(pull[self._cells.slice_of] * self.typical)
        changes = self.moved(count_limit(cells.weight, pull, SIDES[:, 0]))[:, label] - self.value[label, cells.slice_of]
        exact = np.nan_to_num(np.maximum(np.fmax.reduce(SIDES * changes, axis=1), 0)) ** 2
        linear = (cells.slopes[label] * np.sqrt(cells.weight) * np.sqrt(pull)) ** 2
        # All the sparse cells of a large table would not err at once, so only two count in full.
        squares = cells.per_slice(np.minimum(exact, linear), self.value.shape[1])
        margins: Array = np.sqrt(squares + self._largest(np.maximum(exact - linear, 0), 2))
        return margins[:, None]

    def _largest(self, terms: Array, count: int) -> Array:
        """For each row of terms by cell, the sum of each slice's `count` largest."""
        slice_of, terms = self._cells.slice_of, np.nan_to_num(terms)
        place = np.arange(len(slice_of)) - slice_of.searchsorted(slice_of)
        table = np.zeros((len(terms), self.value.shape[1], place.max(initial=0) + 1))
        table[:, slice_of, place] = terms
        largest: Array = np.sort(table)[..., -count:].sum(axis=-1)
        return largest


def design_pull(cells: RowCells, typical: Array, spread: Spread, tail: float) -> Array:
    """By label and slice, the squared critical value times the `typical` rows that act as one independent row."""
    n_slices = spread.error.shape[1]
    second, fourth = (cells.per_slice(cells.weight / typical * (cells.slopes * typical) ** k, n_slices) for k in (2, 4))
    effect = np.nan_to_num(spread.error**2 / second, posinf=0)
    # Score limits already allow for the lumps that small counts make.
    lumpiness = np.fmax(spread.lumpiness - fourth / second**2, 0)
    freedom, effect = replace(spread, lumpiness=lumpiness).freedom, effect * (1 + lumpiness)
    # An effect of weights and clusters that few units show is drawn up towards none.
    trust = np.where(effect > 0, spread.freedom / (spread.freedom + PRIOR_FREEDOM), 0)
    pull: Array = critical(freedom, tail) ** 2 * np.maximum(effect, trust * effect + 1 - trust)
    return pull


def binary_cell(truth: pl.Expr, called: pl.Expr) -> pl.Expr:
    """A row's cell, where each slice has those of `BINARY`."""
    return pl.col(SLICE) * 4 + truth.cast(pl.UInt32) * 2 + called.cast(pl.UInt32)


def by_binary_cell(of_classes: Array) -> Array:
    """By cell, from the positives' and then the negatives' values by slice."""
    return of_classes[[1, 1, 0, 0]].T.ravel()


def of_counts(survey: Survey, measure: Measure, recipe: FromCounts, *, clustered: bool) -> Linearise:
    rows, typical = measure.rows, typical_by_class(survey, measure.rows)
    counts = recipe.cells(rows)
    survey.want(*counts.values())
    formula = recipe.formula(Counts(**{name: pl.col(name) for name in BINARY}))
    cell = binary_cell(rows.truth, rows.prediction)

    def linearise(found: Findings) -> Influence:
        *weights, value = evaluated([*(counts[name] for name in BINARY), measure.value], found.per_slice)
        row = by_binary_cell(evaluated(typical, found.per_slice))
        table = np.stack(weights, axis=1)
        moved = partial(_moved_counts, formula, table)
        cells = _cells(np.arange(len(table)).repeat(4), table.ravel(), value[None], moved)
        return CountInfluence(value[None], cells.of_rows(cell, rows), moved, row, clustered, cells=cells)

    return linearise


def of_table(survey: Survey, measure: Measure, name: str, *, clustered: bool) -> Linearise:
    """For a formula of the pairs of true and predicted class. `name` is free for a column of the rows."""
    rows, typical = measure.rows, typical_weight(measure.rows)
    keys = {"truth": rows.truth, "prediction": rows.prediction}
    position = survey.want_table(keys, rows.total, typical)
    formula = measure.recipe.value(Rows(pl.col("truth"), pl.col("prediction"), pl.col("weight"), None, (), Reducer()))

    def linearise(found: Findings) -> Influence | None:
        seen = found.tables[position].select(*_PAIR, weight=rows.total.cast(pl.Float64), typical=typical)
        seen = seen.filter(pl.col("weight") > 0)
        pairs = seen.select(*_PAIR, "weight")
        pairs = pairs.sort(_PAIR) if pairs["truth"].dtype.is_nested() else _with_unseen(pairs)
        if pairs[SLICE].unique_counts().to_numpy().max(initial=0) > MOST_CELLS:
            return None
        classes = None
        if isinstance(measure.recipe, Several):
            values = pairs.group_by(SLICE).agg(value=formula).explode("value", empty_as_null=False)
            classes = values["value"].struct.field("class").unique().sort()
        share = pl.col("weight") / pl.col("weight").sum()
        of_class = seen.group_by(SLICE, "truth").agg(share.dot("typical").alias("typical"))
        row = pairs.join(of_class, on=[SLICE, "truth"], how="left", maintain_order="left")["typical"]
        table = _Confusion(pairs, formula, classes)
        value = table.values(pairs.with_columns(group=SLICE), len(found.slices))
        cells = _cells(table.slice_of, pairs["weight"].to_numpy(), value, table.moved)
        return CountInfluence(
            value,
            cells.of_rows(pl.col(name), rows),
            table.moved,
            row.to_numpy(),
            clustered,
            labels=[None] if classes is None else classes.cast(pl.String).to_list(),
            locators={name: partial(_locate_pair, keys, pairs.select(_PAIR).with_row_index(name))},
            cells=cells,
        )

    return linearise


def _cells(slice_of: Array, weight: Array, value: Array, moved: Moved) -> RowCells:
    sides = np.maximum(either_side(weight), 0)
    slopes, _ = slope(weight, value[:, slice_of], sides[:, None], moved(sides))
    return RowCells(slice_of, weight, np.where(weight > 0, slopes, 0))


def _moved_counts(formula: pl.Expr, table: Array, weights: Array) -> Array:
    moved = np.where(np.eye(4, dtype=bool), weights.reshape(len(weights), -1, 4, 1), table[:, None])
    counts = pl.DataFrame(dict(zip(BINARY, moved.reshape(-1, 4).T, strict=True)))
    return evaluated([formula], counts).reshape(len(weights), 1, -1)


def _with_unseen(pairs: pl.DataFrame) -> pl.DataFrame:
    """The pairs in order, and those that matter even without rows: each class right, missed and called wrongly."""
    classes = pairs.group_by(SLICE, "truth").agg(pl.col("weight").sum().round_sig_figs(9))
    classes, one = classes.sort(SLICE, "weight", "truth", descending=True), pl.col("truth")
    first, second = (one.get(at, null_on_oob=True).over(SLICE) for at in (0, 1))
    classes = classes.with_columns(other=pl.when(one == first).then(second).otherwise(first))
    unseen = [
        classes.select(SLICE, truth=truth, prediction=prediction, weight=0.0).drop_nulls()
        for truth, prediction in [("truth", "truth"), ("truth", "other"), ("other", "truth")]
    ]
    return pl.concat([pairs, *unseen]).group_by(_PAIR).agg(pl.col("weight").sum()).sort(_PAIR)


def _locate_pair(keys: dict[str, pl.Expr], numbered: pl.DataFrame, rows: pl.DataFrame) -> pl.Series:
    return (
        rows.select(SLICE, **keys)
        .join(numbered, on=_PAIR, how="left", nulls_equal=True, maintain_order="left")
        .to_series(-1)
    )


@dataclass(frozen=True, eq=False)
class _Confusion:
    """Each slice's pairs of classes, and a formula of them that gives one value or one for each of the `classes`."""

    pairs: pl.DataFrame
    formula: pl.Expr
    classes: pl.Series | None

    @property
    def slice_of(self) -> Array:
        return self.pairs[SLICE].cast(pl.Int64).to_numpy()

    def values(self, tables: pl.DataFrame, n_groups: int) -> Array:
        """The values by label and `group` of pairs."""
        groups = tables.lazy().filter(pl.col("weight") > 0).group_by("group").agg(value=self.formula)
        found, values = (
            groups.collect(engine="in-memory"),
            np.full((1 if self.classes is None else len(self.classes), n_groups), np.nan),
        )
        label: Sequence[int] | int = 0
        if self.classes is not None:
            found = found.explode("value", empty_as_null=False).unnest("value")
            label = self.classes.search_sorted(found["class"]).to_list()
        values[label, found["group"].to_numpy()] = found["value"].cast(pl.Float64).to_numpy()
        return values

    def moved(self, weights: Array) -> Array:
        slice_of, weight = self.slice_of, self.pairs["weight"].to_numpy()
        starts, stops = (slice_of.searchsorted(slice_of, side) for side in ("left", "right"))

        def of_some(new: Array, cells: Array) -> Array:
            sizes = stops[cells] - starts[cells]
            group = np.arange(len(cells)).repeat(sizes)
            row = np.arange(len(group)) + (stops[cells] - sizes.cumsum())[group]
            changed = np.where(row == cells[group], new[row], weight[row])
            return self.values(self.pairs[row].with_columns(group=group, weight=changed), len(cells))

        batches = np.array_split(np.arange(len(weight)), (stops - starts).sum() // _MOST_ROWS + 1)
        return np.stack([np.concatenate([of_some(new, cells) for cells in batches], axis=1) for new in weights])
