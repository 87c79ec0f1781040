"""The influence of rows on a formula of the pairs of true and predicted class.

Slopes in the pairs themselves cost the square of their number. Where those are many, the slopes are taken in what the
formula reads of them: each class's confusion counts, or with several labels a row, each row's own counts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.metrics.averaging import classes_by_cell, counts_by_class
from plframe_eval.metrics.binding import struct_of
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.metrics.label_sets import stand_ins
from plframe_eval.metrics.recipes import FromTable, Several
from plframe_eval.uncertainty.delta.influence import Influence, Linearise, Locator, RowCells, typical_weight
from plframe_eval.uncertainty.delta.of_counts import (
    BINARY,
    COUNTS,
    CountInfluence,
    binary_cell,
    by_binary_cell,
    cells_of,
    moved_counts,
)
from plframe_eval.uncertainty.delta.slopes import evaluated
from plframe_eval.uncertainty.spreads.spread import Spread

Values: TypeAlias = Callable[[pl.DataFrame, int], Array]
"""From tables numbered by `group`, and how many there are, to their values by label and group."""

MOST_PAIRS = 1000
MOST_CLASSES = 5000
"""Slopes in the classes' counts cost the square of their number too. With more in a slice, resampling is quicker."""
_PAIR = [SLICE, "truth", "prediction"]
_MERGED = Rows(pl.col("truth"), pl.col("prediction"), pl.col("weight"), None, (), Reducer())
_TYPICAL = (pl.col("weight") / pl.col("weight").sum()).dot("typical").alias("typical")
_MOST_ROWS = 2**18


def of_table(survey: Survey, measure: Measure, recipe: FromTable, name: str, *, clustered: bool) -> Linearise:
    """`name` is free as a prefix for columns of the rows."""
    rows, typical = measure.rows, typical_weight(measure.rows)
    position = survey.want_table({"truth": rows.truth, "prediction": rows.prediction}, rows.total, typical)
    truth, labelled = survey.dtype(rows.truth), isinstance(recipe, Several)
    formula, of_classes = recipe.value(_MERGED), recipe.of_classes(truth)

    def linearise(found: Findings) -> Influence | None:
        seen = found.tables[position].select(*_PAIR, weight=rows.total.cast(pl.Float64), typical=typical)
        table = _SeenPairs(seen.filter(pl.col("weight") > 0).sort(_PAIR), len(found.slices), rows, name, clustered)
        if (influence := table.by_pairs(formula, labelled=labelled)) is not None:
            return influence
        if of_classes is not None:
            return table.by_each_class(of_classes(COUNTS)) if labelled else table.by_classes(of_classes(COUNTS))
        return table.by_stand_ins(formula) if truth == pl.List else None

    return linearise


@dataclass(frozen=True, eq=False)
class _SeenPairs:
    """The pairs that have rows, and the ways from them to an influence. Each gives None where it costs too much."""

    seen: pl.DataFrame
    """`slice, truth, prediction, weight, typical`, in order."""
    n_slices: int
    rows: Rows
    name: str
    clustered: bool

    def by_pairs(self, formula: pl.Expr, *, labelled: bool, alike: pl.DataFrame | None = None) -> Influence | None:
        """`alike` has, for each seen pair, the pair that stands for it."""
        seen = self.seen if alike is None else alike.hstack(self.seen.select("weight", "typical"))
        pairs = seen.group_by(_PAIR).agg(pl.col("weight").sum()).sort(_PAIR)
        pairs = pairs if pairs["truth"].dtype.is_nested() else _with_unseen(pairs)
        if _most_in_a_slice(pairs) > MOST_PAIRS:
            return None
        classes = None
        if labelled:
            listed = pairs.group_by(SLICE).agg(value=formula).explode("value", empty_as_null=False)
            classes = listed["value"].struct.field("class").unique().sort()
        values = partial(_values_of_pairs, formula, classes)
        value, moved = (
            values(pairs.with_columns(group=SLICE), self.n_slices),
            partial(_moved, values, pairs, ["weight"]),
        )
        cells = cells_of(_slice_of(pairs), pairs["weight"].to_numpy(), value, moved)
        of_class = seen.group_by(SLICE, "truth").agg(_TYPICAL)
        typical = pairs.join(of_class, on=[SLICE, "truth"], how="left", maintain_order="left")["typical"].to_numpy()
        numbered = pairs.select(_PAIR).with_row_index("cell")
        cell = seen.join(numbered, on=_PAIR, how="left", nulls_equal=True, maintain_order="left")["cell"]
        return CountInfluence(
            value,
            cells.of_rows(pl.col(self.name), self.rows),
            cells,
            moved,
            typical,
            self.clustered,
            None
            if labelled or pairs["truth"].dtype.is_nested()
            else pairs[SLICE, "truth"].to_struct().rle_id().to_numpy(),
            labels=[None] if classes is None else classes.cast(pl.String).to_list(),
            locators=self._locators(cell),
            cells=cells,
        )

    def by_stand_ins(self, formula: pl.Expr) -> Influence | None:
        """For several labels a row, and a formula that does not ask which they are."""
        alike = self.seen.group_by(SLICE, maintain_order=True).agg(struct_of(stand_ins(_MERGED)).alias("pair"))
        return self.by_pairs(formula, labelled=False, alike=alike.explode("pair", empty_as_null=False).unnest("pair"))

    def by_classes(self, formula: pl.Expr) -> Influence | None:
        """For an aggregate of all classes' counts."""
        classes, members = self._classes()
        if _most_in_a_slice(classes) > MOST_CLASSES:
            return None
        counts, values = classes.select(SLICE, *BINARY), partial(_values_of_classes, formula)
        value, moved = values(counts.with_columns(group=SLICE), self.n_slices), partial(_moved, values, counts, BINARY)
        cells = cells_of(_slice_of(counts).repeat(4), counts.drop(SLICE).to_numpy().ravel(), value, moved)
        # A row is a true negative of every class but those of which it is a member.
        slopes, slice_of = cells.slopes.reshape(-1, 4), _slice_of(self.seen)
        of_class, kind = members["class"].to_numpy(), members["kind"].to_numpy()
        own = np.bincount(members["pair"], slopes[of_class, kind] - slopes[of_class, 0], len(slice_of))
        of_pairs = own + np.bincount(_slice_of(counts), slopes[:, 0], self.n_slices)[slice_of]
        pairs = RowCells(slice_of, self.seen["weight"].to_numpy(), of_pairs[None])
        return CountInfluence(
            value,
            pairs.of_rows(pl.col(self.name), self.rows),
            cells,
            moved,
            by_binary_cell(classes.select("of class", "of slice").to_numpy().T),
            self.clustered,
            np.arange(classes.height).repeat(4),
            locators=self._locators(pl.int_range(len(slice_of), eager=True)),
            cells=pairs,
        )

    def by_each_class(self, formula: pl.Expr) -> Influence:
        """For an elementwise formula of each class's counts."""
        classes = self._classes()[0]
        labels = classes["key"].unique().sort()
        slices = pl.int_ranges(self.n_slices, dtype=pl.get_index_type()).alias(SLICE)
        every = labels.to_frame().with_columns(slices).explode(SLICE, empty_as_null=False)
        classes = every.join(classes, on=["key", SLICE], how="left", maintain_order="left")
        value, table = evaluated([formula], classes), classes.select(BINARY).fill_null(0.0).to_numpy()
        moved, typical = partial(moved_counts, formula, table), classes.select("of class", "of slice").to_numpy().T
        cells = cells_of(np.arange(len(table)).repeat(4), table.ravel(), value, moved)
        weights, slopes = (one.reshape(len(labels), -1) for one in (cells.weight, cells.slopes))
        own = RowCells(np.arange(self.n_slices).repeat(4), weights, slopes)

        truth, called, of_rows = pl.col(f"{self.name} truth"), pl.col(f"{self.name} prediction"), []
        has_sets = self.seen["truth"].dtype == pl.List
        for at, label in enumerate(labels):
            holds = [one.list.contains(label) if has_sets else one == label for one in (truth, called)]
            of_rows += replace(own, slopes=slopes[[at]]).of_rows(binary_cell(*holds), self.rows)
        columns = self.rows.truth, self.rows.prediction.struct.field("labels") if has_sets else self.rows.prediction
        return _EachClassInfluence(
            value.reshape(len(labels), -1),
            of_rows,
            CountInfluence(value, [], cells, moved, by_binary_cell(typical), self.clustered),
            labels=labels.cast(pl.String).to_list(),
            locators={
                one.meta.output_name(): partial(_column, column)
                for one, column in zip((truth, called), columns, strict=True)
            },
            cells=own,
        )

    def _classes(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Each slice's classes, and a row `pair, class, kind` wherever a pair is not a true negative of a class.

        A class has its `key`, its counts, and the typical weight `of class` and `of slice`.
        """
        seen, dtype = self.seen, self.seen["truth"].dtype
        classes = seen.group_by(SLICE).agg(_TYPICAL.alias("of slice"), counts=counts_by_class(_MERGED, dtype))
        classes = classes.explode("counts", empty_as_null=False).unnest("counts").sort(SLICE, "key")
        members = pl.concat(
            seen.with_row_index("pair").select("pair", SLICE, "weight", "typical", key=keys, kind=BINARY.index(name))
            for name, keys in classes_by_cell(_MERGED, dtype).items()
        ).explode("key", empty_as_null=False, keep_nulls=False)
        numbers = classes.select(SLICE, "key").with_row_index("class")
        members = members.join(numbers, on=[SLICE, "key"], maintain_order="left")
        of_class = members.filter(pl.col("kind") != BINARY.index("fp")).group_by(SLICE, "key").agg(_TYPICAL)
        classes = classes.join(of_class, on=[SLICE, "key"], how="left", maintain_order="left")
        return classes.with_columns(pl.coalesce("typical", "of slice").alias("of class")), members

    def _locators(self, cell: pl.Series) -> dict[str, Locator]:
        """Gives each row the `cell` of its seen pair."""
        keys = {"truth": self.rows.truth, "prediction": self.rows.prediction}
        return {self.name: partial(_locate_pair, keys, self.seen.select(*_PAIR, cell=cell))}


@dataclass(frozen=True, eq=False)
class _EachClassInfluence(Influence):
    binary: CountInfluence
    """The same counts, with each class of each slice as a slice of its own."""

    def disagreement(self) -> Array:
        return self.binary.disagreement().reshape(self.value.shape)

    def margins(self, spread: Spread, bounds: Bounds, tail: float) -> tuple[Array, Spread]:
        margins, spread = self.binary.margins(spread.reshaped(1, -1), bounds, tail)
        return margins.reshape(2, *self.value.shape), spread.reshaped(*self.value.shape)


def _slice_of(table: pl.DataFrame) -> Array:
    return table[SLICE].cast(pl.Int64).to_numpy()


def _most_in_a_slice(table: pl.DataFrame) -> int:
    return int(table[SLICE].unique_counts().to_numpy().max(initial=0))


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


def _column(column: pl.Expr, rows: pl.DataFrame) -> pl.Series:
    return rows.with_columns(located=column)["located"]


def _values_of_pairs(formula: pl.Expr, classes: pl.Series | None, tables: pl.DataFrame, n_groups: int) -> Array:
    """For a formula that gives one value, or one for each of the `classes`."""
    groups = tables.lazy().filter(pl.col("weight") > 0).group_by("group").agg(value=formula)
    found = groups.collect(engine="in-memory")
    values = np.full((1 if classes is None else len(classes), n_groups), np.nan)
    label: Sequence[int] | int = 0
    if classes is not None:
        found = found.explode("value", empty_as_null=False).unnest("value")
        label = classes.search_sorted(found["class"]).to_list()
    values[label, found["group"].to_numpy()] = found["value"].cast(pl.Float64).to_numpy()
    return values


def _values_of_classes(formula: pl.Expr, tables: pl.DataFrame, n_groups: int) -> Array:
    found = tables.lazy().set_sorted("group").group_by("group").agg(value=formula).collect(engine="in-memory")
    values = np.full((1, n_groups), np.nan)
    values[0, found["group"].to_numpy()] = found["value"].cast(pl.Float64).to_numpy()
    return values


def _moved(values: Values, table: pl.DataFrame, names: Sequence[str], weights: Array) -> Array:
    """A `Moved` whose cells are the named columns of the table, row after row."""
    slice_of, columns = _slice_of(table), [table[name].to_numpy() for name in names]
    starts, stops = (slice_of.searchsorted(slice_of, side).repeat(len(names)) for side in ("left", "right"))
    others = table.drop(names)

    def of_some(new: Array, cells: Array) -> Array:
        sizes = stops[cells] - starts[cells]
        group, shifts = np.arange(len(cells)).repeat(sizes), stops[cells] - sizes.cumsum()
        row = np.arange(len(group)) + shifts[group]
        changed = np.stack([column[row] for column in columns])
        changed[cells % len(names), cells // len(names) - shifts] = new[cells]
        return values(others[row].with_columns(group=group, **dict(zip(names, changed, strict=True))), len(cells))

    batches = np.array_split(np.arange(len(starts)), (stops - starts).sum() // _MOST_ROWS + 1)
    return np.stack([np.concatenate([of_some(new, cells) for cells in batches], axis=1) for new in weights])
