"""Least squares without each row in turn, for the price of one fit on all of them.

A row's *leverage* h is the weight of its own target in its fitted value. Under a penalty that does not depend on the
rows, the fit on all the others misses the row by the full fit's residual over 1 - h. The row's own target cancels out
of that prediction but for rounding, and wherever the rounding could matter, the row is left to a fit of its own.

`FitRows` are some of a table's rows, and a `Design` has a fit's terms with the triangle of their QR decomposition.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.table import BATCH_ROWS
from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear import least_squares
from plframe_eval.models.linear.blas import blas_threads_for
from plframe_eval.models.linear.design import Solution, design_of
from plframe_eval.models.linear.feature_matrix import layout_of
from plframe_eval.models.linear.moments import moments_of
from plframe_eval.models.linear.triangles import WELL_CONDITIONED
from plframe_eval.models.predictor import PREDICTION, Predictor
from plframe_eval.splits.plans.plan import Cells

# Dividing by 1 - h magnifies rounding. At a leverage of 1, the other rows cannot determine the terms at all.
_MOST_LEVERAGE = 0.9
# A row with more than this share of the target's sum of squares would drown the digits of all the others. A light
# row is judged at the mean weight, since the others may be measured from it.
_MOST_OF_SQUARES = 0.5


@dataclass(frozen=True)
class KnownPrediction(Predictor):
    """Stands in for the fit that leaves out one row, and can predict only that row."""

    value: float

    def _columns(self) -> Sequence[str]:
        return ()

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        return pl.Series(PREDICTION, [self.value], pl.Float64).to_frame()

    def _predict_tested(self, rows: FitRows) -> pl.DataFrame:
        return self._predict(rows.table.frame)


def left_out(alpha: float, training: FitRows, test: FitRows) -> KnownPrediction | None:
    """What predicts the test row, if there is just one and all the others train. None if it needs a fit."""
    table = training.table
    # A pipeline makes a table for each split, so there is nothing to share.
    if test.size() != 1 or training.preparation is not None or table.is_streamed:
        return None
    if not np.array_equal(training.copies + test.copies, training.cells.sizes > 0):
        return None
    predictions = table.cached(("left out", alpha), lambda: _predictions(alpha, training))
    [value] = predictions[test.positions()]
    return KnownPrediction(value) if np.isfinite(value) else None


def _predictions(alpha: float, rows: FitRows) -> Floats:
    """For each row of the table, its prediction by a fit on all the others, or NaN where that takes a fit."""
    table = rows.table
    layout = layout_of(table)
    predictions = np.full(table.height, np.nan)
    # Imputed means depend on the training rows, and absorbed terms are not in the triangle.
    if layout.missing or layout.absorbed is not None:
        return predictions
    with blas_threads_for(layout.factor_width), np.errstate(all="ignore"):
        cells = Cells.whole(table.height)
        if (solution := _solution(alpha, replace(rows, cells=cells, copies=cells.copies))) is None:
            return predictions
        design = solution.design
        inverse = design.curvature().inverse(solution.penalty)
        scaled = inverse.upper[0] / np.hypot.reduce(inverse.upper[0], axis=0)
        if not np.isfinite(scaled).all() or np.linalg.cond(scaled) > 1 / WELL_CONDITIONED:
            return predictions
        whitening = design.from_layout(inverse.root[0].T)
        coefficients = design.from_layout(solution.coefficients)
        mean = design.origin[-1] + design.upper[0, -1] / design.upper[0, 0]
        total_squares = np.sum(design.upper[1:, -1] ** 2)
        mean_weight = design.moments.weight / design.moments.n_rows
        for positions, block in layout.blocks(table, BATCH_ROWS):
            weights = 1.0 if block.weights is None else block.weights
            target = block.dense[layout.target]
            [fitted] = block.times(coefficients)
            leverage = weights * np.sum(block.times(whitening) ** 2, axis=0)
            is_outlier = np.maximum(weights, mean_weight) * (target - mean) ** 2 > _MOST_OF_SQUARES * total_squares
            without_row = fitted - (target - fitted) * leverage / (1 - leverage)
            predictions[positions] = np.where((leverage < _MOST_LEVERAGE) & ~is_outlier, without_row, np.nan)
    return predictions


def _solution(alpha: float, rows: FitRows) -> Solution | None:
    """The fit on these rows. None if there is none, which each split's own fit will then explain."""
    if (moments := moments_of(rows)) is None:
        return None
    design = design_of(layout_of(rows.table), moments, penalised=alpha > 0)
    try:
        if not alpha:
            design.require_independent()
    except InputError:
        return None
    return least_squares.solve(design, [design.penalty(alpha, standardize=False)])[0]
