"""Where each positive stands among the scores: all that the score-order metrics need."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.rows import Rows


@dataclass(frozen=True, eq=False)
class Positives:
    """One entry per positive row, or per set of positives with one score, in any order.

    Counts are Int64 without weights and Float64 with them. `positives` and `negatives` are the group's totals.
    A formula aggregates only through the methods here.
    """

    score: pl.Expr
    """As a Float64."""
    tp: pl.Expr
    """Positives with this score or a higher one."""
    fp: pl.Expr
    tp_above: pl.Expr
    """Positives with a higher score."""
    fp_above: pl.Expr
    weight: pl.Expr | None
    positives: pl.Expr
    negatives: pl.Expr
    reduce: Reducer
    weighted: bool = False
    """Whether the counts are sums of `sample_weight`, whose products could overflow or vanish."""

    def sum(self, term: pl.Expr) -> pl.Expr:
        return self.reduce.sum(term if self.weight is None else self.weight * term)

    def min(self, term: pl.Expr) -> pl.Expr:
        return self.reduce.min(term)

    def max(self, term: pl.Expr) -> pl.Expr:
        return self.reduce.max(term)

    def if_both_classes(self, value: pl.Expr) -> pl.Expr:
        return pl.when((self.positives > 0) & (self.negatives > 0)).then(value)


def over_positives(rows: Rows, formula: Callable[[Positives], pl.Expr]) -> pl.Expr:
    """The formula's value for a group of rows."""
    truth, score = rows.kept(rows.truth), rows.kept(rows.prediction)
    weight = None if rows.weight is None else rows.kept(rows.weight)
    fields = {}
    for name, mask in {"pos": truth, "neg": ~truth}.items():
        fields[name] = score.filter(mask).sort().implode()
        if weight is not None:
            fields[f"{name}_weight"] = weight.filter(mask).sort_by(score.filter(mask)).implode()

    def field(name: str) -> pl.Expr:
        return pl.field(name).explode(empty_as_null=False)

    def from_top(name: str, side: str) -> pl.Expr:
        position = field(name).search_sorted(field("pos"), "left" if side == "left" else "right")
        if weight is None:
            return field(name).len().cast(pl.Int64) - position.cast(pl.Int64)
        return field(f"{name}_weight").cum_sum(reverse=True).extend_constant(0.0, 1).gather(position)

    def total(name: str) -> pl.Expr:
        return field(name).len().cast(pl.Int64) if weight is None else field(f"{name}_weight").sum()

    positives = Positives(
        field("pos").cast(pl.Float64),
        from_top("pos", "left"),
        from_top("neg", "left"),
        from_top("pos", "right"),
        from_top("neg", "right"),
        None if weight is None else field("pos_weight"),
        total("pos"),
        total("neg"),
        Reducer(),
        weighted=weight is not None,
    )
    # Binding the sorted lists in a struct makes Polars sort once, however often the formula mentions them.
    bound = pl.struct([column.alias(name) for name, column in fields.items()])
    return bound.struct.with_fields(value=formula(positives)).struct.field("value")
