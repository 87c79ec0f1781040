"""Each slice's logistic line, for a `FromLogisticLine` such as the calibration slope.

The first pass, the `Survey`, finds how far each outcome's probabilities reach. Each step of the fit is then a pass that
takes a few sums for each slice, so no slice need fit in memory.
"""

from functools import partial

import numpy as np
import polars as pl

from plframe_eval.engine.passes import later_sums
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey, detached
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.bins import log_odds
from plframe_eval.metrics.logistic_lines import (
    SUMS,
    FittedLines,
    LogisticLines,
    Points,
    coefficient,
    fitted_lines,
    point_columns,
)


class LineFit:
    """One measure of a `FromLogisticLine`. Creating it plans what it needs of the survey."""

    def __init__(self, survey: Survey, rows: Rows, name: str, *, has_slope: bool) -> None:
        """`name` is free for a column of `Findings.per_slice`."""
        self._rows = detached(rows)
        self._name = name
        self._has_slope = has_slope
        by_outcome = [pl.when(outcome).then(rows.prediction) for outcome in (~rows.truth, rows.truth)]
        ends = [log_odds(end(probability)) for end in (rows.min, rows.max) for probability in by_outcome]
        self._ends = {str(position): end for position, end in enumerate(ends)}
        survey.want(*ends)
        self.value = pl.col(name).struct.field("value")
        """A formula of `Findings.per_slice`, once that has the `results` under `name`."""

    def results(self, findings: Findings) -> pl.Series:
        """For each slice, a struct of the `value`, the fields of its line and its `SUMS`."""
        n_slices = len(findings.slices)

        def sums_at(lines: LogisticLines) -> Array:
            sums = later_sums(findings, SLICE, partial(_sums_of_batch, self._rows, lines), are_summed=True)
            by_slice = np.zeros((len(SUMS), n_slices))
            by_slice[:, sums[SLICE].to_numpy()] = sums.drop(SLICE).to_numpy().T
            return by_slice

        least, most = findings.values(**self._ends).to_numpy().T.reshape(2, 2, n_slices)
        lines, sums = fitted_lines(sums_at, least, most, has_slope=self._has_slope)
        value = coefficient(lines, has_slope=self._has_slope)
        return pl.DataFrame({"value": value, **lines._asdict(), **dict(zip(SUMS, sums, strict=True))}).to_struct()

    def fits(self, findings: Findings) -> FittedLines:
        """The lines and their sums, from findings that have the `results`."""
        table = findings.per_slice[self._name].struct.unnest()
        return FittedLines(
            LogisticLines(*table[list(LogisticLines._fields)].to_numpy().T), table[list(SUMS)].to_numpy().T
        )


@np.errstate(all="ignore")
def _sums_of_batch(rows: Rows, lines: LogisticLines, batch: pl.DataFrame) -> pl.DataFrame:
    """`slice` and the `SUMS` of each slice that has rows in the batch."""
    if rows.counted is not None:
        batch = batch.filter(rows.counted)
    columns = batch.select(pl.col(SLICE).cast(pl.Int64), **point_columns(rows))
    sums = lines.sums(Points(*(column.to_numpy() for column in columns)))
    present = np.flatnonzero(sums.any(axis=0))
    return pl.DataFrame({SLICE: present, **dict(zip(SUMS, sums[:, present], strict=True))})
