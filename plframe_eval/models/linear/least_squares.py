"""Least squares and ridge regression, without reading a row.

A `Design` has `upper`, the R of a QR decomposition of the training rows' intercept, terms and target, in that order.
That triangle holds all that least squares needs. A penalty has, for the intercept and each term, the square root of
what its squared coefficient costs. Absorbed terms are eliminated first, which gives each penalty its own triangle.
"""

import math
from collections.abc import Sequence

import numpy as np

from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.design import Design, Inference, Solution
from plframe_eval.models.linear.moments import Moments
from plframe_eval.models.linear.triangles import qr_upper, triangle

# Penalties are solved together until their triangles hold this many values.
_MOST_VALUES = 2**20
# The sample size is a sum of weights, which may be this far off a whole number.
_ROUNDING = 1e-9


def solve(design: Design, penalties: Sequence[Floats]) -> list[Solution]:
    """For each penalty, the solution with the least squared error plus squared norm of `penalty * coefficients`."""
    at_once = max(_MOST_VALUES // (design.upper.size + design.between.size), 1)
    coefficients: list[Floats] = []
    for start in range(0, len(penalties), at_once):
        batch = np.array(penalties[start : start + at_once])
        uppers = _uppers(design, batch)
        penalised = _penalised(uppers, batch[:, 1 : design.n_explicit])
        slopes = np.asarray(np.linalg.solve(penalised[:, :-1, :-1], penalised[:, :-1, -1:])[:, :, 0], float)
        intercepts = _intercepts(uppers, slopes)
        columns = [design.origin[-1] + intercepts, slopes]
        if len(design.absorbed):
            roots = design.between[:, 0]
            gaps = _gaps(design.between, intercepts, slopes)
            columns.append(gaps * roots / (roots**2 + batch[:, -1:] ** 2))
        coefficients.extend(np.column_stack(columns))
    return [Solution(design, penalty, row[None], []) for penalty, row in zip(penalties, coefficients, strict=True)]


def inference(solution: Solution) -> Inference:
    """The Gaussian likelihood at the variance that maximises it. That variance counts as a parameter."""
    design = solution.design
    size = design.moments.sample_size
    error = _training_error(solution)
    log_likelihood = -size / 2 * (math.log(math.tau * error / design.moments.weight) + 1) if error > 0 else None
    inverse = design.curvature().inverse(solution.penalty)
    if solution.penalty.any():
        return Inference(log_likelihood, inverse.degrees_of_freedom(solution.penalty) + 1)
    count = solution.coefficients.size
    if size <= count + _ROUNDING:
        return Inference(log_likelihood, count + 1.0)
    errors = inverse.standard_errors(centres=design.centres) * math.sqrt(error / (size - count))
    return Inference(log_likelihood, count + 1.0, errors)


def squared_errors(solutions: Sequence[Solution], moments: Moments) -> Floats:
    """Each solution's weighted sum of squared errors on the rows of these moments. The solutions share one design."""
    design = solutions[0].design
    layout = design.layout
    factor = moments.measured_from(design.origin, layout)
    coefficients = np.concatenate([solution.coefficients for solution in solutions])
    coefficients[:, 0] -= design.origin[-1]
    residuals = coefficients[:, : design.n_explicit] @ (factor @ design.basis).T - factor[:, layout.target]
    if n_seen := len(moments.seen):
        effects = design.from_layout(coefficients)[:, layout.factor_width + moments.seen]
        residuals[:, :n_seen] += effects * factor[:n_seen, 0]
    return np.asarray(np.sum(residuals**2, axis=1))


def _training_error(solution: Solution) -> float:
    """The weighted sum of squared errors. It does not use the intercept, whose rounding may outweigh a close fit's."""
    design = solution.design
    slopes = solution.coefficients[:, 1 : design.n_explicit]
    if not len(design.absorbed):
        return float(np.sum((design.upper[1:, -1] - design.upper[1:, 1:-1] @ slopes[0]) ** 2))
    intercepts = _intercepts(_uppers(design, solution.penalty[None]), slopes)
    alpha = solution.penalty[-1] ** 2
    # A level's own term closes all of its gap but this share.
    left = alpha / (design.between[:, 0] ** 2 + alpha)
    of_levels = _gaps(design.between, intercepts, slopes) * left
    return float(np.sum(of_levels**2) + np.sum(_gaps(design.rest, intercepts, slopes) ** 2))


def _gaps(rows: Floats, intercepts: Floats, slopes: Floats) -> Floats:
    """For each solution, what its explicit terms leave of the target in these rows of a factor."""
    return np.asarray(rows[:, -1] - intercepts[:, None] * rows[:, 0] - slopes @ rows[:, 1:-1].T)


def _intercepts(uppers: Floats, slopes: Floats) -> Floats:
    """For each triangle and its slopes, the best intercept, measured from the target's origin."""
    return np.asarray((uppers[:, 0, -1] - np.vecdot(slopes, uppers[:, 0, 1:-1])) / uppers[:, 0, 0])


def _uppers(design: Design, penalties: Floats) -> Floats:
    """For each penalty, the triangle of the explicit terms and the target once the absorbed terms are eliminated."""
    if not len(design.absorbed):
        return np.broadcast_to(design.upper, (len(penalties), *design.upper.shape))
    curvature = design.curvature(with_target=True)
    return triangle(np.concatenate([curvature.reduced(penalty) for penalty in penalties]))


def _penalised(uppers: Floats, penalties: Floats) -> Floats:
    """For each triangle, that of its centred terms and the target with their penalty as further rows.

    Unlike an SVD, QR is blind to the columns' units. The penalty comes first so that a huge one costs no digits.
    """
    width = penalties.shape[1]
    centred = uppers[:, 1:, 1:]
    rows = np.eye(width, width + 1) * penalties[:, :, None]
    return qr_upper(np.concatenate([rows, centred], axis=1)) if rows.any() else centred
