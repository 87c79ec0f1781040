"""A formula of the scores' order on resampled rows, from one sort.

A resample changes how much each row weighs, never where it stands. So the rows are put once into cells: for each score
that a positive has, the negatives since the previous such score, those tied with it, and its positives.
"""

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.uncertainty.bootstrap.blocks import UNIT, Block
from plframe_eval.uncertainty.bootstrap.resampled_totals import Resampled
from plframe_eval.uncertainty.terms import OrderFormula


def resampled_order(formula: OrderFormula, block: Block) -> tuple[Resampled, int]:
    """The formula's values as the column `name`, and the length of the arrays for one draw."""
    steps = _steps(formula.rows, block)
    length = int(steps["step"].to_numpy().max(initial=0)) + 1
    slices, step = steps[SLICE].cast(pl.Int64).to_numpy(), steps["step"].to_numpy()
    cell = (steps["part"].to_numpy() * len(block) + slices) * length + step
    totals_of = block.cell_totals(steps, cell, 3 * len(block) * length)
    score, positive = np.zeros((len(block), length, 1)), steps["part"].to_numpy() == 0
    score[slices[positive], step[positive], 0] = steps["score"].to_numpy()[positive]
    used = {name for term in formula.terms for name in term.expr.meta.root_names()}

    def columns(counts: Array) -> dict[str, Array]:
        weight, tied, above = totals_of(counts).reshape(3, len(block), length, -1)
        tp, fp = weight.cumsum(axis=1), (tied + above).cumsum(axis=1)
        fields = {"score": score, "tp": tp, "fp": fp, "weight": weight}
        fields |= {"positives": tp[:, -1:], "negatives": fp[:, -1:]}
        if "tp_above" in used:
            fields["tp_above"] = np.concatenate([np.zeros_like(tp[:, :1]), tp[:, :-1]], axis=1)
        fields["fp_above"] = fp - tied
        flat = pl.DataFrame({name: np.broadcast_to(fields[name], tp.shape).ravel() for name in used})
        terms = flat.lazy().select(term.filled for term in formula.terms).collect(engine="in-memory")
        totals = {"positives": tp[:, -1], "negatives": fp[:, -1]}
        for term in formula.terms:
            totals[term.name] = getattr(terms[term.name].to_numpy().reshape(tp.shape), term.kind)(axis=1)
        return {formula.name: elementwise(formula.value, totals)}

    return columns, len(block) * length


def _steps(rows: Rows, block: Block) -> pl.DataFrame:
    """For each row: its `step`, and its `part` there: 0 for positives, 1 for tied negatives, 2 for those above."""
    truth, score = pl.col("truth"), pl.col("score")
    ranked = block.read(rows).lazy().rename({"prediction": "score"})
    if rows.counted is not None:
        ranked = ranked.filter(block.rows.select(rows.counted).to_series())
    ranked = ranked.sort(SLICE, "score", "truth", descending=[False, True, True], maintain_order=True)
    opens = score.ne_missing(score.shift()) | pl.col(SLICE).ne_missing(pl.col(SLICE).shift())
    at_step = pl.when(opens).then(truth).forward_fill()
    ranked = ranked.with_columns(at_step=at_step, opens_step=(opens & truth).cast(pl.Int64))
    return ranked.select(
        SLICE,
        UNIT,
        "weight",
        score.cast(pl.Float64),
        step=pl.col("opens_step").cum_sum().over(SLICE) - pl.col("at_step"),
        part=2 - pl.col("at_step").cast(pl.Int64) - truth,
    ).collect()


def elementwise(formula: pl.Expr, columns: dict[str, Array]) -> Array:
    """The formula of arrays of one shape, in that shape; NaN for null."""
    shape = next(iter(columns.values())).shape
    flat = pl.DataFrame({name: column.ravel() for name, column in columns.items()}, nan_to_null=True)
    return flat.select(formula.cast(pl.Float64)).to_series().to_numpy().reshape(shape)
