"""The confusion counts at every threshold, for curves and `best_threshold`."""

import math
from collections.abc import Callable
from functools import partial

import polars as pl

from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.metrics.binding import Bound, bind, struct_of
from plframe_eval.metrics.order.sorted_classes import SortedClass, order_key, score_of_key, sort_classes
from plframe_eval.metrics.recipes import Counts

_field = pl.element().struct.field
# More rows than any list can hold.
_ALL = 2**32 - 1


def threshold_table(rows: Rows, *, sentinel: bool) -> pl.Expr:
    """One list with an entry for each distinct score, highest first, for `at_thresholds` to read.

    The sentinel is a first threshold, infinity, that calls nothing positive.
    """

    def build(dtype: pl.DataType) -> pl.Expr:
        # Inverted keys rise as the scores fall. A null one stands for the sentinel, and sorts first.
        key = ~order_key(rows.prediction, dtype)
        keys = (rows.kept(key).extend_constant(None, 1) if sentinel else rows.kept(key)).sort().implode()
        if rows.weight is not None:
            return bind({"keys": keys, **sort_classes(rows, dtype, below=True)}, _weighed)
        positives = key.filter(rows.truth if rows.counted is None else rows.truth & rows.counted).sort().implode()
        return bind({"keys": keys, "positives": positives}, partial(_counted, sentinel=sentinel))

    return with_dtypes(build, rows.prediction)


def at_thresholds(
    rows: Rows, entries: pl.Expr, fields: Callable[[Counts], dict[str, pl.Expr]], count: type[pl.DataType] = pl.Float64
) -> pl.Expr:
    """For each of a table's `entries`, a struct of its `threshold` and of the `fields` of its counts.

    Without weights, the counts have the type `count`.
    """

    def build(dtype: pl.DataType) -> pl.Expr:
        # The streaming engine cuts a tail into morsels, which stay in the cache and share the threads. A list of one
        # entry binds it, however often the formulas mention it.
        table = pl.list(entries.tail(_ALL))
        if rows.weight is None:
            tp, called, positives, size = map(_field, ("tp", "called", "positives", "size"))
            whole = {"tp": tp, "fp": called - tp, "fn": positives - tp, "tn": (size - called) - (positives - tp)}
            table = table.list.eval(
                struct_of({"key": _field("key")} | {name: whole[name].cast(count) for name in whole})
            )
        threshold = score_of_key(~_field("key"), dtype).fill_null(math.inf)
        point = struct_of({"threshold": threshold, **fields(Counts(*map(_field, ("tp", "fp", "fn", "tn"))))})
        return table.list.eval(point).explode(empty_as_null=False, keep_nulls=False)

    return with_dtypes(build, rows.prediction)


def _counted(bound: Bound, *, sentinel: bool) -> pl.Expr:
    """The positives and the rows that reach each threshold, and all of both. The negatives need no sort."""
    keys, positives = bound["keys"], bound["positives"]
    size = keys.len() - int(sentinel)
    called = pl.int_range(1 - sentinel, size + 1, dtype=pl.get_index_type())
    counts = {"tp": positives.search_sorted(keys, "right"), "called": called}
    return _of_distinct(keys, counts | {"positives": positives.len(), "size": size})


def _weighed(bound: Bound) -> pl.Expr:
    keys, cells = bound["keys"], dict[str, pl.Expr]()
    for name, called, missed in [("positives", "tp", "fn"), ("negatives", "fp", "tn")]:
        ordered = SortedClass(bound[name], weighted=True)
        # Searching for rising values is much the quicker.
        position = ordered.keys.search_sorted(~keys.reverse(), "left").reverse()
        position = pl.when(keys.is_null()).then(ordered.keys.len()).otherwise(position)
        cells |= {called: ordered.from_position(position), missed: ordered.below(position)}
    return _of_distinct(keys, cells)


def _of_distinct(keys: pl.Expr, counts: Bound) -> pl.Expr:
    # A sentinel that no key follows goes too, so a group without rows has no entry.
    return struct_of({"key": keys, **counts}).filter(keys.ne_missing(keys.shift(-1))).implode()
