"""The influence of rows on a formula of the table of pairs of true and predicted class.

The formula is evaluated anew with each pair's weight changed, which costs the square of the number of pairs. Where
those are many, what is changed is what the formula reads of them: each class's confusion counts, or with several
labels a row, the weight of the rows that have the same numbers of right and wrong labels.

An `Influence` holds a metric's values, by label (for a metric per class) and then by slice, and how far each row moves
them. `RowGroups` are groups of rows with their weight and the value's slope in it. The `typical` weight of some rows is
their size-biased mean weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.binding import struct_of
from plframe_eval.metrics.classes.averaging import classes_by_outcome, counts_by_class
from plframe_eval.metrics.classes.label_sets import stand_ins
from plframe_eval.metrics.recipes import MERGED_PAIRS, FromTable
from plframe_eval.uncertainty.bootstrap.statistics import by_copy
from plframe_eval.uncertainty.delta.influence import Influence, PlannedInfluence, RowGroups, typical_weight
from plframe_eval.uncertainty.delta.of_counts import (
    BINARY,
    BINARY_COUNTS,
    CountInfluence,
    binary_influence,
    binary_position,
    typical_by_count,
    with_slopes,
)
from plframe_eval.uncertainty.variance.variability import indices

MOST_PAIRS = 1000
"""The most pairs in a slice that are changed one by one. That evaluates a million rows for each side."""
MOST_CLASSES = 5000
"""Slopes in the classes' counts cost the square of their number too. With more in a slice, resampling is quicker."""
# The most rows in the changed copies of a table that are evaluated at once.
_MOST_ROWS = 2**18
# Sums of weights that agree in so many digits are equal, in whatever order the rows came.
_DIGITS = 9
_PAIR = [SLICE, "truth", "prediction"]
_TYPICAL = (pl.col("weight") / pl.col("weight").sum()).dot("typical").alias("typical")


def of_table(request: Request, plan: Measures, measure: Measure, name: str) -> PlannedInfluence:
    """Plan the influence on a formula of pairs. `name` is free as a prefix for further columns of the rows."""
    recipe = measure.recipe
    assert isinstance(recipe, FromTable)
    rows = measure.rows
    sums = {"weight": rows.total.cast(pl.Float64), "typical": typical_weight(rows)}
    position = request.survey.want_pairs(rows, *sums.values())
    truth_type = request.survey.dtype(rows.truth)
    formula = recipe.value(MERGED_PAIRS)
    of_classes = recipe.of_classes(truth_type)

    def influence(findings: Findings) -> Influence | None:
        seen = findings.tables[position].select(*_PAIR, **sums).filter(pl.col("weight") > 0).sort(_PAIR)
        if recipe.is_list and seen.is_empty():
            # Without rows there are no classes to have a value.
            return Influence(np.full(len(findings.slices), np.nan), [pl.lit(0.0)])
        table = _SeenPairs(request, rows, name, seen, len(findings.slices))
        if (by_pairs := table.by_pairs(formula, seen, is_per_class=recipe.is_list)) is not None:
            return by_pairs
        if of_classes is not None:
            return (table.by_each_class if recipe.is_list else table.by_classes)(of_classes(BINARY_COUNTS))
        return table.by_stand_ins(formula) if truth_type == pl.List else None

    return influence


@dataclass(frozen=True, eq=False)
class _SeenPairs:
    """The pairs that have rows, and the ways from them to an influence. A way gives None if it would cost too much."""

    request: Request
    rows: Rows
    name: str
    seen: pl.DataFrame
    """`slice, truth, prediction, weight, typical`, in order."""
    n_slices: int

    def by_pairs(self, formula: pl.Expr, seen: pl.DataFrame, *, is_per_class: bool = False) -> Influence | None:
        """By changing each pair's weight. `seen` has a row for each seen pair, or for a pair that stands in for it."""
        has_sets = seen["truth"].dtype.is_nested()
        pairs = pl.concat([seen.drop("typical"), *([] if has_sets else _unseen_pairs(seen))])
        pairs = pairs.group_by(_PAIR).sum().sort(_PAIR)
        if _most_in_a_slice(pairs) > MOST_PAIRS:
            return None
        classes = None
        if is_per_class:
            listed = pairs.group_by(SLICE).agg(value=formula).explode("value", empty_as_null=False)
            classes = listed["value"].struct.field("class").unique().sort()
        of_class = seen.group_by(SLICE, "truth").agg(_TYPICAL)
        typical = pairs.join(of_class, on=[SLICE, "truth"], how="left", maintain_order="left")["typical"].to_numpy()
        class_of = None if is_per_class or has_sets else pairs[SLICE, "truth"].to_struct().rle_id().to_numpy()
        table = _CountTable(pairs, ["weight"], formula, self.n_slices, classes)
        positions = _positions_among(pairs.select(_PAIR).with_row_index(), seen)
        return self._influence(table, typical, class_of, table.groups, positions)

    def by_stand_ins(self, formula: pl.Expr) -> Influence | None:
        """For several labels a row, and a formula that asks only how many of a row's labels are right and wrong."""
        alike = self.seen.group_by(SLICE, maintain_order=True).agg(struct_of(stand_ins(MERGED_PAIRS)).alias("pair"))
        alike = alike.explode("pair", empty_as_null=False).unnest("pair")
        return self.by_pairs(formula, alike.hstack(self.seen["weight", "typical"]))

    def by_classes(self, formula: pl.Expr) -> Influence | None:
        """By changing each class's four counts, for a formula that aggregates those of all classes."""
        classes, members = self._classes()
        if _most_in_a_slice(classes) > MOST_CLASSES:
            return None
        table = _CountTable(classes.select(SLICE, *BINARY), BINARY, formula, self.n_slices)
        # A pair is a true negative of every class but those of which it is a member.
        slopes = table.groups.slope.reshape(-1, 4)
        slice_of = indices(self.seen[SLICE])
        as_negative = np.bincount(indices(classes[SLICE]), slopes[:, 0], self.n_slices)[slice_of]
        beyond_negative = (slopes - slopes[:, :1])[members["class"].to_numpy(), members["count"].to_numpy()]
        as_member = np.bincount(indices(members["pair"]), beyond_negative, len(slice_of))
        pairs = RowGroups(slice_of, self.seen["weight"].to_numpy(), as_negative + as_member, self.n_slices)
        class_of = np.arange(classes.height).repeat(4)
        return self._influence(
            table, typical_by_count(classes), class_of, pairs, pl.int_range(len(slice_of), eager=True)
        )

    def by_each_class(self, formula: pl.Expr) -> Influence:
        """For a value per class: an elementwise formula of that class's counts against the rest."""
        classes, _ = self._classes()
        labels = classes["key"].unique().sort()
        every = labels.to_frame().join(pl.DataFrame({SLICE: range(self.n_slices)}), how="cross").sort("key", SLICE)
        table = every.join(classes, on=["key", SLICE], how="left", maintain_order="left")
        # The truth and the prediction are computed once, and each class reads those columns.
        has_sets = self.seen["truth"].dtype == pl.List
        called = self.rows.prediction.struct.field("labels") if has_sets else self.rows.prediction
        columns = {f"{self.name} truth": self.rows.truth, f"{self.name} prediction": called}
        holds = (lambda column, label: column.list.contains(label)) if has_sets else pl.Expr.eq
        positions = [binary_position(*(holds(pl.col(name), label) for name in columns)) for label in labels]
        return replace(
            binary_influence(self.request, self.rows, formula, table, positions),
            labels=labels.cast(pl.String).to_list(),
            locators={name: partial(_computed, column) for name, column in columns.items()},
        )

    def _classes(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Each slice's classes, and their members: `pair, class, count` wherever a pair is no true negative of a class.

        A class has its `key`, its four counts, and the weight of a `typical_positive` and of a `typical_negative`.
        A member's `count` is a position in `BINARY`.
        """
        seen = self.seen
        dtype = seen["truth"].dtype
        classes = seen.group_by(SLICE).agg(typical_negative=_TYPICAL, counts=counts_by_class(MERGED_PAIRS, dtype))
        classes = classes.explode("counts", empty_as_null=False).unnest("counts").sort(SLICE, "key")
        members = pl.concat(
            seen.with_row_index("pair").select("pair", SLICE, "weight", "typical", key=keys, count=BINARY.index(name))
            for name, keys in classes_by_outcome(MERGED_PAIRS, dtype).items()
        ).explode("key", empty_as_null=False, keep_nulls=False)
        members = members.join(classes[SLICE, "key"].with_row_index("class"), on=[SLICE, "key"], maintain_order="left")
        positives = members.filter(pl.col("count") != BINARY.index("fp")).group_by(SLICE, "key").agg(_TYPICAL)
        classes = classes.join(positives, on=[SLICE, "key"], how="left", maintain_order="left")
        return classes.with_columns(typical_positive=pl.coalesce("typical", "typical_negative")), members

    def _influence(
        self, table: "_CountTable", typical: Array, class_of: Array | None, groups: RowGroups, group_of_pair: pl.Series
    ) -> Influence:
        """The influence on the table's formula, where each row is in the one of `groups` that its seen pair is in.

        For each of the table's counts, `typical` has the typical weight of its rows, and `class_of` its class.
        """
        labels = [None] if table.classes is None else table.classes.cast(pl.String).to_list()
        numbered = self.seen.select(*_PAIR, index=group_of_pair)
        keys = {"truth": self.rows.truth, "prediction": self.rows.prediction}
        return CountInfluence(
            table.value,
            groups.of_rows(self.rows, *[pl.col(self.name)] * len(labels)),
            table.groups,
            table.moved,
            np.tile(typical, len(labels)),
            bool(self.request.units["cluster"]),
            class_of,
            labels=labels,
            locators={self.name: lambda rows: _positions_among(numbered, rows.select(SLICE, **keys))},
            groups=groups,
        )


class _CountTable:
    """A table of counts, and a formula that aggregates a slice of it: to one value, or one for each of `classes`.

    `value` is by label and slice. `groups` has all the counts anew for each label, with that label's slopes in them.
    """

    def __init__(
        self,
        counts: pl.DataFrame,
        names: Sequence[str],
        formula: pl.Expr,
        n_slices: int,
        classes: pl.Series | None = None,
    ) -> None:
        """The table is in order of `slice`. Its columns `names` hold the counts, which are numbered row after row."""
        self.classes = classes
        self._counts = counts
        self._names = names
        self._formula = formula
        self._n_labels = 1 if classes is None else len(classes)
        self._slice_of = indices(counts[SLICE]).repeat(len(names))
        self.value = self._values(counts.with_columns(copy=SLICE), n_slices).ravel()
        owner = np.add.outer(np.arange(self._n_labels) * n_slices, self._slice_of).ravel()
        weight = np.tile(counts.select(names).to_numpy().ravel(), self._n_labels)
        self.groups = with_slopes(owner, weight, self.value, self.moved)

    def _values(self, copies: pl.DataFrame, n_copies: int) -> Array:
        """The formula's values, by label and copy, for copies of slices that are numbered in order by `copy`."""
        query = copies.lazy().filter(pl.col("weight") > 0) if "weight" in copies else copies.lazy()
        return by_copy(query.set_sorted("copy"), self._formula, n_copies, self.classes)

    def moved(self, weights: Array) -> Array:
        """From new weights, by side and then by label and count, to the label's value with that count alone changed."""
        sides = []
        for by_label in weights.reshape(len(weights), self._n_labels, -1):
            if (by_label == by_label[0]).all():
                sides.append(self._with_each(by_label[0]))
            else:
                sides.append(np.array([self._with_each(new)[label] for label, new in enumerate(by_label)]))
        return np.reshape(sides, weights.shape)

    def _with_each(self, weights: Array) -> Array:
        """By label and count, the value of a copy of the count's slice in which that count has its new weight."""
        n_names = len(self._names)
        starts, stops = (self._slice_of.searchsorted(self._slice_of, side) // n_names for side in ("left", "right"))
        values = []
        for batch in np.array_split(np.arange(len(starts)), (stops - starts).sum() // _MOST_ROWS + 1):
            sizes = stops[batch] - starts[batch]
            copy = np.arange(len(batch)).repeat(sizes)
            # A row of a copy lies so far before the row of the table that it repeats.
            shifts = stops[batch] - sizes.cumsum()
            copies = self._counts[np.arange(len(copy)) + shifts[copy]]
            changed = np.stack([copies[name].to_numpy() for name in self._names])
            changed[batch % n_names, batch // n_names - shifts] = weights[batch]
            values.append(
                self._values(copies.with_columns(*map(pl.Series, self._names, changed), copy=copy), len(batch))
            )
        return np.concatenate(values, axis=1)


def _most_in_a_slice(table: pl.DataFrame) -> int:
    return int(table[SLICE].unique_counts().to_numpy().max(initial=0))


def _unseen_pairs(seen: pl.DataFrame) -> list[pl.DataFrame]:
    """The pairs that matter even without rows, with no weight: each class right, missed and called wrongly.

    The class is confused with the commonest other one.
    """
    classes = seen.group_by(SLICE, "truth").agg(pl.sum("weight").round_sig_figs(_DIGITS))
    classes = classes.sort(SLICE, "weight", "truth", descending=True)
    first, second = (pl.col("truth").get(place, null_on_oob=True).over(SLICE) for place in (0, 1))
    classes = classes.with_columns(other=pl.when(truth=first).then(second).otherwise(first))
    return [
        classes.select(SLICE, truth=truth, prediction=prediction, weight=0.0).drop_nulls()
        for truth, prediction in [("truth", "truth"), ("truth", "other"), ("other", "truth")]
    ]


def _positions_among(numbered: pl.DataFrame, pairs: pl.DataFrame) -> pl.Series:
    """The `index` that each of the `pairs` has in a table of numbered pairs; null if it is not there."""
    return pairs.join(numbered, on=_PAIR, how="left", nulls_equal=True, maintain_order="left")["index"]


def _computed(column: pl.Expr, rows: pl.DataFrame) -> pl.Series:
    return rows.with_columns(computed=column)["computed"]
