"""Least squares and ridge regression, without reading a row.

A `Design` has `upper`, the R of a QR decomposition of the training rows' intercept, terms and target, in that order.
That triangle holds all that least squares needs. A penalty has, for the intercept and each term, the square root of
what its squared coefficient costs.
"""

import math
from collections.abc import Sequence

import numpy as np

from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.design import Design, Inference, Solution
from plframe_eval.models.linear.moments import Moments, qr_upper

# Penalties are solved together until their triangles hold this many values.
_MOST_VALUES = 2**20
# The sample size is a sum of weights, which may be this far off a whole number.
_ROUNDING = 1e-9


def solve(design: Design, penalties: Sequence[Floats]) -> list[Solution]:
    """For each penalty, the solution with the least squared error plus squared norm of `penalty * coefficients`."""
    upper = design.upper
    at_once = max(_MOST_VALUES // upper.size, 1)
    coefficients: list[Floats] = []
    for start in range(0, len(penalties), at_once):
        penalised = _penalised(design, penalties[start : start + at_once])
        slopes = np.linalg.solve(penalised[:, :-1, :-1], penalised[:, :-1, -1:])[:, :, 0]
        intercepts = design.origin[-1] + (upper[0, -1] - slopes @ upper[0, 1:-1]) / upper[0, 0]
        coefficients.extend(np.column_stack([intercepts, slopes]))
    return [Solution(design, penalty, row[None], []) for penalty, row in zip(penalties, coefficients, strict=True)]


def inference(solution: Solution) -> Inference:
    """The Gaussian likelihood at the variance that maximises it. That variance counts as a parameter."""
    design = solution.design
    upper = design.upper
    size = design.moments.sample_size
    error = float(np.sum((upper[1:, -1] - upper[1:, 1:-1] @ solution.coefficients[0, 1:]) ** 2))
    log_likelihood = -size / 2 * (math.log(math.tau * error / design.moments.weight) + 1) if error > 0 else None
    if solution.penalty.any():
        # The slopes' effective degrees of freedom are the trace of the hat matrix.
        penalised = _penalised(design, [solution.penalty])[0, :-1, :-1]
        freedom = 1 + np.sum(solve_transposed(penalised, upper[1:, 1:-1].T) ** 2)
        return Inference(log_likelihood, float(freedom) + 1)
    count = solution.coefficients.size
    if size <= count + _ROUNDING:
        return Inference(log_likelihood, count + 1.0)
    root = np.linalg.inv(upper[:-1, :-1]) * math.sqrt(error / (size - count))
    return Inference(log_likelihood, count + 1.0, root[None])


def squared_errors(solutions: Sequence[Solution], moments: Moments) -> Floats:
    """Each solution's weighted sum of squared errors on the rows of these moments. The solutions share one design."""
    design = solutions[0].design
    factor = moments.measured_from(design.origin, design.layout)
    coefficients = np.concatenate([solution.coefficients for solution in solutions])
    coefficients[:, 0] -= design.origin[-1]
    residuals = coefficients @ (factor @ design.basis).T - factor[:, design.layout.target]
    return np.asarray(np.sum(residuals**2, axis=1))


def solve_transposed(upper: Floats, right: Floats) -> Floats:
    """The x with `upper.T @ x == right`, for an upper triangle.

    Reversed, the system is upper triangular again, and there NumPy's LU does no pivoting and is plain back
    substitution. SciPy's own routine would wake a second pool of BLAS threads, which slows NumPy's tenfold.
    """
    return np.asarray(np.linalg.solve(upper.T[::-1, ::-1], right[::-1])[::-1], float)


def _penalised(design: Design, penalties: Sequence[Floats]) -> Floats:
    """For each penalty, the triangle of the centred terms and the target with the penalty as further rows.

    Unlike an SVD, QR is blind to the columns' units. The penalty comes first so that a huge one costs no digits.
    """
    width = len(design.terms)
    centred = np.broadcast_to(design.upper[1:, 1:], (len(penalties), width + 1, width + 1))
    rows = np.eye(width, width + 1) * np.array(penalties)[:, 1:, None]
    return qr_upper(np.concatenate([rows, centred], axis=1)) if rows.any() else centred
