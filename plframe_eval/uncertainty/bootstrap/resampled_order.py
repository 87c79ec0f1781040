"""A formula of the scores' order, such as ROC AUC, on resampled rows from one sort.

A resample changes how much each row weighs, never where it stands. So the rows are put into bins once. A *step* is a
score that some positive has, and it has three bins: its positives, the negatives tied with them, and the negatives
since the step before. Running sums of the bins' resampled weights give the counts that an `OrderFormula` reads.
For a formula that `has_every_score`, the negatives' scores are steps too.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.reducer import columns_read
from plframe_eval.uncertainty.bootstrap.slice_groups import SliceGroup
from plframe_eval.uncertainty.order_formula import NEUTRAL, OrderFormula
from plframe_eval.uncertainty.variance.units import UNIT
from plframe_eval.uncertainty.variance.variability import indices


def resampled_order(formula: OrderFormula, group: SliceGroup) -> tuple[Callable[[Array], Array], int]:
    """The function from counts by draw and unit to values by slice and draw, and its arrays' length for one draw."""
    binned = _binned(formula.rows, group, has_every_score=formula.has_every_score)
    slices, steps, bins = (indices(binned[name]) for name in (SLICE, "step", "bin"))
    n_steps = int(steps.max(initial=0)) + 1
    weights_of = group.bin_totals(binned, (bins * len(group) + slices) * n_steps + steps, 3 * len(group) * n_steps)
    scores = np.zeros((len(group), n_steps, 1))
    positive = bins == 0
    scores[slices[positive], steps[positive], 0] = binned["score"].to_numpy()[positive]
    used = columns_read(formula.terms)

    def values(counts: Array) -> Array:
        # These arrays are by slice, step and draw.
        weight, tied, above = weights_of(counts).reshape(3, len(group), n_steps, -1)
        tp = weight.cumsum(axis=1)
        fp = (tied + above).cumsum(axis=1)
        totals = {"positives": tp[:, -1:], "negatives": fp[:, -1:]}
        columns = {"score": scores, "tp": tp, "fp": fp, "fp_above": fp - tied, "weight": weight, **totals}
        if "tp_above" in used:
            columns["tp_above"] = np.concatenate([np.zeros_like(tp[:, :1]), tp[:, :-1]], axis=1)
        flat = pl.DataFrame({name: np.broadcast_to(columns[name], tp.shape).ravel() for name in used})
        terms = flat.lazy().select(formula.terms).collect(engine="in-memory")
        for name, kind in formula.kinds.items():
            total = totals[name] = getattr(terms[name].to_numpy().reshape(tp.shape), kind)(axis=1)
            if kind != "sum":
                total[total == NEUTRAL[kind]] = np.nan
        return elementwise(formula.value, totals).reshape(len(group), -1)

    return values, len(group) * n_steps


def elementwise(formula: pl.Expr, columns: dict[str, Array]) -> Array:
    """The formula of arrays of one size, in the shape of the first; NaN for null."""
    shape = next(iter(columns.values())).shape
    flat = pl.DataFrame({name: column.ravel() for name, column in columns.items()}, nan_to_null=True)
    return flat.select(formula.cast(pl.Float64)).to_series().to_numpy().reshape(shape)


def _binned(rows: Rows, group: SliceGroup, *, has_every_score: bool) -> pl.DataFrame:
    """The rows that count, each with its `step` and its `bin` there: 0 if positive, 1 if tied with one, 2 if above."""
    truth = pl.col("truth")
    score = pl.col("prediction")
    ranked = group.read(rows).lazy()
    if rows.counted is not None:
        ranked = ranked.filter(group.rows.select(rows.counted).to_series())
    # Positives come first among tied rows, so a score's first row tells whether it is a step.
    ranked = ranked.sort(SLICE, score, truth, descending=[False, True, True], maintain_order=True)
    is_first = score.ne_missing(score.shift()) | pl.col(SLICE).ne_missing(pl.col(SLICE).shift())
    is_step = truth | has_every_score
    at_step = pl.when(is_first).then(is_step).forward_fill()
    ranked = ranked.with_columns(at_step=at_step, opens_step=(is_first & is_step).cast(pl.Int64))
    return ranked.select(
        SLICE,
        UNIT,
        "weight",
        score=score.cast(pl.Float64),
        step=pl.col("opens_step").cum_sum().over(SLICE) - pl.col("at_step"),
        bin=2 - pl.col("at_step").cast(pl.Int64) - truth,
    ).collect()
