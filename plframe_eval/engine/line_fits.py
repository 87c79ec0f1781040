"""Each slice's logistic line, for a `FromLogisticLine` such as the calibration slope.

The first pass, the `Survey`, finds how far each outcome's probabilities reach. Each step of the fit is then a pass that
takes a few sums for each slice, so no slice need fit in memory.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from plframe_eval.engine.passes import later_sums, row_cost
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey, detached
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.frames import collected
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

# The four columns of `Points`, and a copy of them.
_BYTES_PER_POINT = 64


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
        least, most = findings.values(**self._ends).to_numpy().T.reshape(2, 2, len(findings.slices))
        lines, sums = fitted_lines(self._summing(findings), least, most, has_slope=self._has_slope)
        value = coefficient(lines, has_slope=self._has_slope)
        return pl.DataFrame({"value": value, **lines._asdict(), **dict(zip(SUMS, sums, strict=True))}).to_struct()

    def fits(self, findings: Findings) -> FittedLines:
        """The lines and their sums, from findings that have the `results`."""
        table = findings.per_slice[self._name].struct.unnest()
        return FittedLines(
            LogisticLines(*table[list(LogisticLines._fields)].to_numpy().T), table[list(SUMS)].to_numpy().T
        )

    def _summing(self, findings: Findings) -> Callable[[LogisticLines], Array]:
        """What gives the `SUMS` of all the rows at any lines."""
        held = findings.workers.held_rows()
        if held is not None and held.height * row_cost(findings, _BYTES_PER_POINT) <= findings.workers.budget.working:
            # Taking the log-odds once, and not in each step, saves over a fifth; see benchmarks/calibration.py.
            return partial(LogisticLines.sums, points=_points(self._rows, findings.slices.numbered(held)))

        def by_a_pass(lines: LogisticLines) -> Array:
            sums = later_sums(findings, SLICE, partial(_sums_of_batch, self._rows, lines), are_summed=True)
            by_slice = np.zeros((len(SUMS), len(findings.slices)))
            by_slice[:, sums[SLICE].to_numpy()] = sums.drop(SLICE).to_numpy().T
            return by_slice

        return by_a_pass


def _points(rows: Rows, batch: pl.DataFrame) -> Points:
    """The rows of a batch that count, grouped by their `slice`."""
    counted = batch.lazy() if rows.counted is None else batch.lazy().filter(rows.counted)
    columns = collected(counted.select(pl.col(SLICE).cast(pl.Int64), **point_columns(rows)), batch.height)
    return Points(*(column.to_numpy() for column in columns))


@np.errstate(all="ignore")
def _sums_of_batch(rows: Rows, lines: LogisticLines, batch: pl.DataFrame) -> pl.DataFrame:
    """`slice` and the `SUMS` of each slice that has rows in the batch."""
    sums = lines.sums(_points(rows, batch))
    present = np.flatnonzero(sums.any(axis=0))
    return pl.DataFrame({SLICE: present, **dict(zip(SUMS, sums[:, present], strict=True))})
