"""Least squares and ridge regression from a design's triangle: no row is read."""

import math
from collections.abc import Sequence

import numpy as np

from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.design import Design
from plframe_eval.models.linear.moments import Moments
from plframe_eval.models.linear.solution import Inference, Solution


def solve(design: Design, penalties: Sequence[Floats]) -> list[Solution]:
    """For each penalty, minimises the squared error plus the squared length of `penalty * coefficients`."""
    upper, solutions = design.upper, []
    at_once = max(2**20 // upper.size, 1)
    for start in range(0, len(penalties), at_once):
        penalised = _penalised(design, np.array(penalties[start : start + at_once]))
        slopes = divided(penalised[:, :-1, :-1], penalised[:, :-1, -1:])[:, :, 0]
        levels = design.origin[-1] + (upper[0, -1] - slopes @ upper[0, 1:-1]) / upper[0, 0]
        solutions += [Solution(design, row[None]) for row in np.column_stack([levels, slopes])]
    return solutions


def inference(solution: Solution, penalty: Floats) -> Inference:
    """The Gaussian likelihood at the variance that maximises it."""
    design, slopes = solution.design, solution.coefficients[0, 1:]
    upper, weight, n_rows = design.upper, design.moments.weight, design.moments.count
    errors = float(np.sum((upper[1:, -1] - upper[1:, 1:-1] @ slopes) ** 2))
    log_likelihood = -n_rows / 2 * (math.log(2 * math.pi * errors / weight) + 1) if errors > 0 else None
    if penalty.any():
        penalised = _penalised(design, penalty[None])[0, :-1, :-1]
        freedom = 1 + np.sum(divided(penalised, upper[1:, 1:-1].T, transposed=True) ** 2)
        return Inference(log_likelihood, float(freedom) + 1, None)
    count = len(slopes) + 1
    if n_rows <= count + 1e-9:
        return Inference(log_likelihood, count + 1.0, None)
    root = divided(upper[:-1, :-1], np.eye(count)) * math.sqrt(errors / (n_rows - count))
    return Inference(log_likelihood, count + 1.0, root[None])


def squared_errors(solutions: Sequence[Solution], moments: Moments) -> Floats:
    """Each solution's weighted sum of squared errors on other rows. The solutions share one design."""
    design = solutions[0].design
    factor = moments.measured_from(design.origin, design.layout)
    coefficients = np.concatenate([solution.coefficients for solution in solutions])
    coefficients[:, 0] -= design.origin[-1]
    residuals = coefficients @ (factor @ design.basis).T - factor[:, design.layout.target]
    return np.asarray(np.sum(residuals**2, axis=1))


def divided(upper: Floats, right: Floats, *, transposed: bool = False) -> Floats:
    """Solves a triangular system. On an upper triangle, LU does no pivoting and is plain back substitution.

    SciPy's own routine would wake a second pool of BLAS threads, which slows NumPy's tenfold while it spins.
    """
    if transposed:
        return divided(upper.T[::-1, ::-1], right[::-1])[::-1]
    return np.asarray(np.linalg.solve(upper, right), np.float64)


def _penalised(design: Design, penalties: Floats) -> Floats:
    """For each row of `penalties`, the triangle of the centred terms and the target with the penalty as further rows.

    Unlike an SVD, QR is blind to the columns' units. The penalty comes first so that a huge one costs no digits.
    """
    count, width = penalties.shape
    centred = np.broadcast_to(design.upper[1:, 1:], (count, width + 1, width + 1))
    if not penalties.any():
        return centred
    stacked = np.concatenate([np.eye(width, width + 1) * penalties[:, :, None], centred], axis=1)
    return np.asarray(np.linalg.qr(stacked, mode="r"))
