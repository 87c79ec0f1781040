"""The confusion counts at every threshold, from one sort: what curves and `best_threshold` are made of."""

import math
from collections.abc import Callable

import polars as pl

from plframe_eval.inputs.rows import Rows
from plframe_eval.metrics.binding import Bound, bind, struct_of
from plframe_eval.metrics.recipes import Counts


def over_thresholds(rows: Rows, formula: Callable[[pl.Expr, Counts], pl.Expr], *, sentinel: bool) -> pl.Expr:
    """The formula of the distinct scores, highest first, and of the counts at each. It must give one value.

    The counts are Int64s without weights. The sentinel is a first threshold, infinity, that calls nothing positive.
    """
    columns = {"score": rows.prediction, "truth": rows.truth} | ({} if rows.weight is None else {"weight": rows.weight})
    ordered = rows.kept(struct_of(columns)).sort_by(rows.kept(rows.prediction), descending=True)

    def cumulate(bound: Bound) -> pl.Expr:
        score, truth = bound["rows"].struct.field("score"), bound["rows"].struct.field("truth")
        is_last = score.ne_missing(score.shift(-1))
        table = {"threshold": score.filter(is_last).cast(pl.Float64) + 0.0}
        for above, below, mask in [("tp", "fn", truth), ("fp", "tn", ~truth)]:
            weight = mask.cast(pl.Int64) if rows.weight is None else mask * bound["rows"].struct.field("weight")
            table[above] = weight.cum_sum().filter(is_last)
            # Summed from the other end, because a total minus a heavy head would lose a light tail.
            table[below] = weight.cum_sum(reverse=True).shift(-1, fill_value=0).filter(is_last)
            if sentinel:
                table[above] = _after(weight.head(1) * 0, table[above])
                table[below] = _after(weight.cum_sum(reverse=True).head(1), table[below])
        if sentinel:
            table["threshold"] = _after(truth.head(1).cast(pl.Float64) + math.inf, table["threshold"])
        return bind(table, lambda at: formula(at["threshold"], Counts(at["tp"], at["fp"], at["fn"], at["tn"])))

    return bind({"rows": ordered}, cumulate)


def _after(first: pl.Expr, rest: pl.Expr) -> pl.Expr:
    return first.append(rest)
