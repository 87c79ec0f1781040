"""The confusion counts at every threshold, for curves and `best_threshold`."""

import math
from collections.abc import Callable

import polars as pl

from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.metrics.binding import Bound, bind, struct_of
from plframe_eval.metrics.order.sorted_classes import SortedClass, order_key, score_of_key, sort_classes
from plframe_eval.metrics.recipes import Counts

_field = pl.element().struct.field


def at_thresholds(rows: Rows, fields: Callable[[Counts], dict[str, pl.Expr]], *, sentinel: bool) -> pl.Expr:
    """One list of structs: each distinct score as `threshold`, highest first, and the `fields` of its counts.

    The counts are Int64s without weights. The sentinel is a first threshold, infinity, that calls nothing positive.
    """

    def build(dtype: pl.DataType) -> pl.Expr:
        keys = rows.kept(order_key(rows.prediction, dtype)).sort().rle().struct.field("value").implode()
        if sentinel:
            # A null key stands for it. A group without rows gets none.
            keys = keys.list.eval(pl.element().append(pl.element().head(1).shift(1)))
        table = bind({"keys": keys, **sort_classes(rows, dtype, below=True)}, counts)
        threshold = score_of_key(_field("key"), dtype).fill_null(math.inf)
        cells = Counts(_field("tp"), _field("fp"), _field("fn"), _field("tn"))
        return table.list.eval(struct_of({"threshold": threshold, **fields(cells)}))

    def counts(bound: Bound) -> pl.Expr:
        table = {"key": bound["keys"]}
        for name, called, missed in [("positives", "tp", "fn"), ("negatives", "fp", "tn")]:
            ordered = SortedClass(bound[name], rows.weight is not None)
            position = ordered.keys.search_sorted(bound["keys"], "left")
            if sentinel:
                position = pl.when(bound["keys"].is_null()).then(ordered.keys.len()).otherwise(position)
            table |= {called: ordered.from_position(position), missed: ordered.below(position)}
        return struct_of(table).reverse().implode()

    return with_dtypes(build, rows.prediction)
