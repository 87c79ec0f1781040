"""The counts of positives and negatives at each score, as expressions. All curves and metrics of order rest on them.

At a score, `tp` and `fp` count the positives and the negatives that score as high or higher, and `tp_above` and
`fp_above` those that score higher. With weights they are sums of weights. Beyond memory, `engine/ranking/steps.py`
gives the same columns. `over_positives` takes the counts at the positives' scores, which is all that a metric needs,
and `threshold_table` takes them at every score, for curves.

Both sort integer keys that order as the scores do, since Polars compares those faster than floats. Without weights
they sort bare keys and count by binary search, which is quicker than ordering rows. With weights they order the rows
and take running sums. `Rows` holds a metric's checked columns; `rows.kept` leaves out the rows that were dropped or
have no weight. A table inside an expression is one list of structs, and `field(name)` reads a column of it. `bind`
hands such lists to a formula, so that each is sorted only once.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, divided, ratio
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.metrics.binding import (
    LOWER_BITS,
    Bound,
    bind,
    field,
    lower_half,
    packed,
    struct_of,
    sum_beyond,
    upper_half,
)
from plframe_eval.metrics.order.score_keys import has_wide_key, order_key, score_of_key

_MORE_THAN_ANY_LIST = 2**32 - 1


@dataclass(frozen=True, eq=False)
class Counts:
    """The confusion counts at one threshold, as Float64s so that their products cannot overflow."""

    tp: pl.Expr
    fp: pl.Expr
    fn: pl.Expr
    tn: pl.Expr

    @property
    def total(self) -> pl.Expr:
        return self.tp + self.fp + self.fn + self.tn

    @property
    def positives(self) -> pl.Expr:
        return self.tp + self.fn

    @property
    def negatives(self) -> pl.Expr:
        return self.fp + self.tn

    @property
    def called(self) -> pl.Expr:
        """The rows that are called positive."""
        return self.tp + self.fp

    @property
    def not_called(self) -> pl.Expr:
        return self.fn + self.tn


@dataclass(frozen=True, eq=False)
class Positives:
    """The counts at the positives' scores: one entry per positive row, or per set of tied positives, in any order.

    Counts are Int64 without weights and Float64 with them. A formula aggregates only through the methods here.
    """

    score: pl.Expr
    """As a Float64."""
    tp: pl.Expr
    fp: pl.Expr
    tp_above: pl.Expr
    fp_above: pl.Expr
    positives: pl.Expr
    """All of the group's positives."""
    negatives: pl.Expr
    weight: pl.Expr | None
    """How much each entry counts; None if each is one row."""
    reduce: Reducer
    weighted: bool = False
    """Whether the counts are sums of `sample_weight`, whose products could overflow or vanish."""

    def sum(self, term: pl.Expr) -> pl.Expr:
        """The weighted sum of a term over the positives."""
        return self.reduce.sum(term if self.weight is None else self.weight * term)

    def min(self, term: pl.Expr) -> pl.Expr:
        return self.reduce.min(term)

    def max(self, term: pl.Expr) -> pl.Expr:
        return self.reduce.max(term)

    def in_top(self, share: float) -> pl.Expr:
        """How much of each entry lies in this share of the rows, from the highest score down: 0 to 1."""
        limit = share * (self.positives + self.negatives)
        above = self.tp_above + self.fp_above
        through = self.tp + self.fp
        part_of_tie = (limit - above) / (through - above)
        return pl.when(limit >= through).then(1.0).when(limit <= above).then(0.0).otherwise(part_of_tie)

    def if_both_classes(self, value: pl.Expr) -> pl.Expr:
        """The value, or null if the group lacks a class."""
        return pl.when((self.positives > 0) & (self.negatives > 0)).then(value)


OfPositives: TypeAlias = Callable[[Positives], pl.Expr]


@dataclass(frozen=True, eq=False)
class OfEveryScore:
    """A formula whose `Positives` also have an entry, of no weight, for each score that only negatives have."""

    formula: OfPositives

    def __call__(self, at: Positives) -> pl.Expr:
        return self.formula(at)


@dataclass(frozen=True, eq=False)
class OfQuantile:
    """A formula for a quantile of the scores, where all rows are positive. Without weights it needs no sort."""

    formula: OfPositives
    selection: Callable[[pl.Expr], pl.Expr]
    """The same value as an aggregate of unweighted scores."""

    def __call__(self, at: Positives) -> pl.Expr:
        return self.formula(at)


def selection_of(rows: Rows, formula: OfPositives) -> pl.Expr | None:
    """The formula's value for a group of rows, if Polars can select it."""
    if isinstance(formula, OfQuantile) and rows.weight is None:
        return formula.selection(rows.kept(rows.prediction))
    return None


def pairs_in_order(at: Positives) -> pl.Expr:
    """The share of positive-negative pairs in the right order, a tie counting half: the area under the ROC curve."""
    if at.weighted:
        out_of_order = ratio(at.sum((at.fp + at.fp_above) / at.negatives), 2 * at.positives)
        return at.if_both_classes((1 - out_of_order).clip(0, 1))
    twice_all = pl.lit(2, pl.Int128) * at.positives * at.negatives
    return ratio(twice_all - at.sum(at.fp + at.fp_above), twice_all).clip(0, 1)


def over_positives(rows: Rows, formula: OfPositives) -> pl.Expr:
    """The formula's value for a group of rows."""
    if (selection := selection_of(rows, formula)) is not None:
        return selection

    def build(dtype: pl.DataType) -> pl.Expr:
        key = order_key(rows.prediction, dtype)
        masks = {"tp": rows.truth, "fp": ~rows.truth}
        classes = {name: _sorted_class(rows, key, dtype, in_class) for name, in_class in masks.items()}
        return bind(classes, lambda bound: formula(_positives(bound, dtype, weighted=rows.weight is not None)))

    return with_dtypes(build, rows.prediction)


def threshold_table(rows: Rows, *, sentinel: bool, costs: Mapping[str, tuple[pl.Expr, pl.Expr]] = {}) -> pl.Expr:
    """One list with a struct `key, tp, fp, fn, tn` for each distinct score, highest first, for `at_thresholds` to read.

    The sentinel is a first threshold, infinity, that calls nothing positive; its key is null. Each of the `costs` is a
    row's cost if it is called positive and if it is not, and adds a field of its name with the mean cost.
    """

    def kept(column: pl.Expr, of_sentinel: float | None) -> pl.Expr:
        """The values of the rows that count, followed by the sentinel's if there is one."""
        return rows.kept(column).extend_constant(of_sentinel, 1) if sentinel else rows.kept(column)

    def build(dtype: pl.DataType) -> pl.Expr:
        # Inverted keys rise as the scores fall, and Polars searches for rising values much more quickly.
        key = ~order_key(rows.prediction, dtype)
        keys = kept(key, None)
        if rows.weight is None and not costs:
            positives = _sorted_class(rows, key, dtype, rows.truth)
            return _counted_thresholds(keys.sort().implode(), positives, sentinel=sentinel)
        # `table` has the columns of the result, as expressions of the sorted rows' `columns`.
        weight = field("weight")
        positive = weight * field("truth")
        negative = weight * ~field("truth")
        table = {"key": field("key"), "tp": positive.cum_sum(), "fp": negative.cum_sum()}
        table |= {"fn": sum_beyond(positive, "after"), "tn": sum_beyond(negative, "after")}
        numbers = {"weight": rows.weight_or_one}
        for name, (if_called, if_not) in costs.items():
            numbers[f"{name} called"] = rows.weight_or_one * if_called
            numbers[f"{name} not called"] = rows.weight_or_one * if_not
            cost = field(f"{name} called").cum_sum() + sum_beyond(field(f"{name} not called"), "after")
            table[name] = divided(cost, weight.sum())
        columns = {name: kept(column, 0.0) for name, column in numbers.items()}
        columns |= {"key": keys, "truth": kept(rows.truth, False)}
        return struct_of(columns).sort_by(keys).implode().list.eval(_last_of_each_key(table))

    return with_dtypes(build, rows.prediction)


def at_thresholds(
    rows: Rows, entries: pl.Expr, fields: Callable[[Counts], dict[str, pl.Expr]], count: type[pl.DataType] = pl.Float64
) -> pl.Expr:
    """For each of the `entries` of an exploded `threshold_table`, a struct of its `threshold` and of the `fields`.

    Without weights, `fields` gets counts of the type `count`.
    """
    count = count if rows.weight is None else pl.Float64
    counts = Counts(*(field(name).cast(count) for name in ("tp", "fp", "fn", "tn")))

    def build(dtype: pl.DataType) -> pl.Expr:
        # The streaming engine cuts a tail into morsels, which stay in the cache and share the threads. A list of one
        # entry binds it, however often the formulas mention it.
        table = pl.list(entries.tail(_MORE_THAN_ANY_LIST))
        threshold = score_of_key(~field("key"), dtype).fill_null(math.inf)
        point = struct_of({"threshold": threshold, **fields(counts)})
        return table.list.eval(point).explode(empty_as_null=False, keep_nulls=False)

    return with_dtypes(build, rows.prediction)


def _positives(classes: Bound, dtype: pl.DataType, *, weighted: bool) -> Positives:
    """The counts from each `_sorted_class`: the positives under "tp", and the negatives under "fp"."""
    keys = {name: ordered.struct["key"] if weighted else ordered for name, ordered in classes.items()}
    key = first_of_tie = last_of_tie = keys["tp"]
    weight = classes["tp"].struct["weight"] if weighted else None
    if weighted and not has_wide_key(dtype):
        # Dividing Int128s is slow, so the searches take the packed keys as they are.
        first_of_tie = key & ~LOWER_BITS
        last_of_tie = key | LOWER_BITS
        weight = _packed_weight(key)
        key = upper_half(key)
    columns = {"score": score_of_key(key, dtype)}
    for name, total in ("tp", "positives"), ("fp", "negatives"):
        size = keys[name].len().cast(pl.Int64)
        from_here = classes[name].struct["from here"]
        columns[total] = from_here.first().fill_null(0.0) if weighted else size
        with_ties = keys[name].search_sorted(first_of_tie, "left")
        without_ties = keys[name].search_sorted(last_of_tie, "right")
        for column, position in (name, with_ties), (f"{name}_above", without_ties):
            weight_reached = from_here.gather(position, null_on_oob=True).fill_null(0.0)
            columns[column] = weight_reached if weighted else size - position.cast(pl.Int64)
    return Positives(**columns, weight=weight, reduce=Reducer(), weighted=weighted)


def _counted_thresholds(keys: pl.Expr, positives: pl.Expr, *, sentinel: bool) -> pl.Expr:
    """The `threshold_table` without weights, from lists of all sorted keys and of the positives' alone."""
    # The sentinel's null key sorts first, and calls no row positive.
    first = 0 if sentinel else 1

    def reached(bound: Bound) -> pl.Expr:
        called = pl.int_range(first, bound["keys"].len() + first, dtype=pl.get_index_type())
        tp = bound["positives"].search_sorted(bound["keys"], "right")
        return _last_of_each_key({"key": bound["keys"], "tp": tp, "called": called}).implode()

    tp = field("tp")
    fp = field("called") - tp
    table = pl.struct(field("key"), tp, fp=fp, fn=tp.last() - tp, tn=field("called").last() - tp.last() - fp)
    return bind({"keys": keys, "positives": positives}, reached).list.eval(table)


def _sorted_class(rows: Rows, key: pl.Expr, dtype: pl.DataType, in_class: pl.Expr) -> pl.Expr:
    """One list of a class's rising keys; with weights, of structs of the `key` and the weight `from here` up.

    A row's own weight is packed into its key or, if scores of this `dtype` leave no room, is a field `weight`.
    """
    mask = in_class if rows.counted is None else in_class & rows.counted
    if rows.weight is None:
        return key.filter(mask).sort().implode()
    if has_wide_key(dtype):
        ordered = pl.struct(key=key, weight=rows.weight).filter(mask).sort_by(key.filter(mask)).implode()
        return ordered.list.eval(pl.element().struct.with_fields(_from_here(field("weight"))))
    # Sorting one integer takes half the time of ordering rows by their keys.
    ordered = packed(key.filter(mask), rows.weight.reinterpret(dtype=pl.Int64).filter(mask)).sort().implode()
    return ordered.list.eval(pl.struct(pl.element().alias("key"), _from_here(_packed_weight(pl.element()))))


def _from_here(weight: pl.Expr) -> pl.Expr:
    return weight.cum_sum(reverse=True).alias("from here")


def _packed_weight(key: pl.Expr) -> pl.Expr:
    return lower_half(key).reinterpret(dtype=pl.Float64)


def _last_of_each_key(table: Bound) -> pl.Expr:
    """The sorted table's last row for each key. A sentinel that no key follows goes too, so no rows give no entry."""
    return struct_of(table).filter(table["key"].ne_missing(table["key"].shift(-1)))
