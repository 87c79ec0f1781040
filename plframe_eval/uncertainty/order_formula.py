"""A formula of the scores' order, taken apart so that intervals can evaluate it on counts of their own.

Such a formula reads `Positives`: for each score that a positive has, the counts at and above it. It aggregates some
terms of those counts, and its value is an elementwise formula of the aggregates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.reducer import Recorder
from plframe_eval.metrics.order.score_counts import OfEveryScore, Positives

NEUTRAL = {"sum": 0.0, "min": np.inf, "max": -np.inf}
"""For each kind of aggregate, the value that does not change it."""
_COLUMNS = ("score", "tp", "fp", "tp_above", "fp_above", "weight", "positives", "negatives")


@dataclass(frozen=True, eq=False)
class OrderFormula:
    """A formula of one ranking of the `rows`. Its `terms` read columns named as the fields of `Positives`."""

    rows: Rows
    name: str
    value: pl.Expr
    """Elementwise in the terms' aggregates, `positives` and `negatives`."""
    terms: list[pl.Expr]
    """Float64s for each score, under their aggregates' names. One that is missing has the `NEUTRAL` value."""
    kinds: dict[str, str]
    """By name, whether each term's aggregate is its "sum", "min" or "max"."""
    has_every_score: bool
    """Whether it also reads the scores that no positive has."""

    @classmethod
    def of(cls, rows: Rows, formula: Callable[[Positives], pl.Expr], name: str) -> Self:
        recorder = Recorder()
        value = formula(Positives(**{column: pl.col(column) for column in _COLUMNS}, reduce=recorder, weighted=True))
        has_every_score = isinstance(formula, OfEveryScore)
        # A score whose positives have no weight, as in a resample that misses them, is not there.
        is_there = pl.when(has_every_score or pl.col("weight") > 0)
        totals = recorder.read_by([value])
        terms = [
            is_there.then(total.term).cast(pl.Float64).fill_null(NEUTRAL[total.kind]).alias(column)
            for column, total in totals.items()
        ]
        return cls(rows, name, value, terms, {column: total.kind for column, total in totals.items()}, has_every_score)
