"""A formula of the scores' order on resampled rows, from one sort.

A resample changes how much each row weighs, never where it stands. So the rows are put once into cells: for each score
that a positive has, the negatives since the previous such score, those tied with it, and its positives.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.engine.runs import Array
from plframe_eval.engine.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.positives import Positives
from plframe_eval.uncertainty.bootstrap.blocks import UNIT, Block
from plframe_eval.uncertainty.bootstrap.resampled_totals import Resampled, RowTotal, TotalNotes

_FIELDS = ("score", "tp", "fp", "tp_above", "fp_above", "weight", "positives", "negatives")


@dataclass(frozen=True, eq=False)
class OrderFormula:
    """A formula of one ranking, taken apart into totals over its steps and their elementwise `value`."""

    rows: Rows
    name: str
    value: pl.Expr
    terms: list[RowTotal]

    @classmethod
    def of(cls, rows: Rows, formula: Callable[[Positives], pl.Expr], name: str) -> "OrderFormula":
        terms = TotalNotes("step total")
        value = formula(Positives(**{field: pl.col(field) for field in _FIELDS}, reduce=terms, weighted=True))
        # Steps whose positives were not drawn are not there.
        present = [
            RowTotal(one.name, one.kind, pl.when(pl.col("weight") > 0).then(one.expr)) for one in terms.used_by(value)
        ]
        return cls(rows, name, value, present)

    def on(self, block: Block) -> tuple[Resampled, int]:
        """The formula's values as the column `name`, and the length of the arrays for one draw."""
        steps = self._steps(block)
        length = int(steps["step"].to_numpy().max(initial=0)) + 1
        slices, step = steps[SLICE].cast(pl.Int64).to_numpy(), steps["step"].to_numpy()
        cell = (steps["part"].to_numpy() * len(block) + slices) * length + step
        totals_of = block.cell_totals(steps, cell, 3 * len(block) * length)
        score, positive = np.zeros((len(block), length, 1)), steps["part"].to_numpy() == 0
        score[slices[positive], step[positive], 0] = steps["score"].to_numpy()[positive]
        used = {name for term in self.terms for name in term.expr.meta.root_names()}

        def columns(counts: Array) -> dict[str, Array]:
            weight, tied, above = totals_of(counts).reshape(3, len(block), length, -1)
            tp, fp = weight.cumsum(axis=1), (tied + above).cumsum(axis=1)
            fields = {"score": score, "tp": tp, "fp": fp, "weight": weight}
            fields |= {"positives": tp[:, -1:], "negatives": fp[:, -1:]}
            if "tp_above" in used:
                fields["tp_above"] = np.concatenate([np.zeros_like(tp[:, :1]), tp[:, :-1]], axis=1)
            fields["fp_above"] = fp - tied
            flat = pl.DataFrame({name: np.broadcast_to(fields[name], tp.shape).ravel() for name in used})
            terms = flat.lazy().select(term.filled for term in self.terms).collect(engine="in-memory")
            totals = {"positives": tp[:, -1], "negatives": fp[:, -1]}
            for term in self.terms:
                totals[term.name] = getattr(terms[term.name].to_numpy().reshape(tp.shape), term.kind)(axis=1)
            return {self.name: elementwise(self.value, totals)}

        return columns, len(block) * length

    def _steps(self, block: Block) -> pl.DataFrame:
        """For each row: its `step`, and its `part` there: 0 for positives, 1 for tied negatives, 2 for those above."""
        truth, score = pl.col("truth"), pl.col("score")
        ranked = block.read(self.rows).lazy().rename({"prediction": "score"})
        if self.rows.counted is not None:
            ranked = ranked.filter(block.rows.select(self.rows.counted).to_series())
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
