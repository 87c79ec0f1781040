"""Samples in which one outcome is so rare that they cannot show what it costs."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.survey import Survey

RARE = 10
"""With fewer rows of an outcome than this, those few may not be typical of it. With more, their skew speaks for it."""
ONE_OUTCOME = "only one outcome occurs"


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The outcomes behind a measure of probabilities."""

    n_rarer: pl.Expr
    """The formula for a slice's rows of the rarer outcome; null where the rows are not outcomes and probabilities."""
    flipped: pl.Expr
    """Each row's truth, changed to another outcome."""

    @classmethod
    def of(cls, survey: Survey, measure: Measure) -> Self | None:
        """Asks the first pass for what it needs. None for a measure that reads no probabilities."""
        rows, takes, count = measure.rows, measure.metric.takes, survey.recorder.count
        counted = pl.lit(True) if rows.counted is None else rows.counted
        dtypes = survey.dtype(rows.truth), survey.dtype(rows.prediction)
        if takes == "probability" and len(rows.classes) > 1 and dtypes[0].is_integer():
            n_rarer: pl.Expr = pl.when(rows.min(rows.truth) == rows.max(rows.truth)).then(0)
            flipped = ((rows.truth.cast(pl.Int64) + 1) % len(rows.classes)).cast(dtypes[0])
        elif takes in ("probability", "number", None) and _may_be_binary(*dtypes) and not measure.metric.per_query:
            truth = rows.truth.cast(pl.Float64)
            ones, zeros = (count(counted & (truth == outcome)) for outcome in (1, 0))
            n_rarer = pl.min_horizontal(ones, zeros)
            if takes != "probability":
                # Errors of numbers, such as a bias, judge probabilities too.
                is_probability = rows.prediction.is_between(0, 1) & ((truth == 0) | (truth == 1))
                n_rarer = pl.when(count(counted & ~is_probability) == 0).then(n_rarer)
            flipped = (1 - truth).cast(dtypes[0])
        else:
            return None
        survey.want(n_rarer)
        return cls(n_rarer, flipped)


def _may_be_binary(truth: pl.DataType, prediction: pl.DataType) -> bool:
    return (truth == pl.Boolean or truth.is_numeric()) and prediction.is_float()
