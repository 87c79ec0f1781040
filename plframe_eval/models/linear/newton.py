"""Newton's method for many logistic fits at once.

Each fit is a generator that yields the point it wants measured, so one pass over the rows advances them all. A Hessian
costs several gradients, so it is reused, with BFGS corrections, for as long as the steps shrink quickly.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from plframe_eval.errors import InputError, listing
from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear import least_squares
from plframe_eval.models.linear.design import term_name
from plframe_eval.models.linear.least_squares import divided
from plframe_eval.models.linear.likelihood import Derivatives, Likelihood, Probe, measure
from plframe_eval.models.linear.moments import triangle
from plframe_eval.models.linear.solution import Inference, Solution

# The mean squared error in the logits that may remain.
_TOLERANCE = 1e-19
_MOST_HESSIANS = 200


@dataclass(frozen=True)
class _Optimum:
    point: Floats
    penalty: Floats
    curvature: Floats


_Search: TypeAlias = Generator[Probe, Derivatives, _Optimum]


def solve(paths: Mapping[Likelihood, Sequence[Floats]]) -> dict[Likelihood, list[Solution | InputError]]:
    """For each likelihood, the optimum under each of its penalties, which rise. The first starts the others."""
    leaders = _advance({(one, 0): _search(one, penalties[0], None) for one, penalties in paths.items()})
    followers = {
        (one, at): _search(one, penalty, leader if isinstance(leader := leaders[one, 0], _Optimum) else None)
        for one, penalties in paths.items()
        for at, penalty in enumerate(penalties[1:], 1)
    }
    found = leaders | _advance(followers)
    return {one: [_solution(one, found[one, at]) for at in range(len(paths[one]))] for one in paths}


def inference(likelihood: Likelihood, solution: Solution, penalty: Floats) -> Inference:
    binary = likelihood.rows.task.is_binary
    contrasts = np.ones((1, 1)) if binary else likelihood.contrasts
    point = np.linalg.pinv(contrasts) @ solution.coefficients
    [reading] = measure({likelihood: [Probe(point, in_full=True)]})[likelihood]
    assert reading.loss is not None
    assert reading.curvature is not None
    root = _inverse_root(reading.curvature, penalty)
    rows_per_weight = solution.design.moments.count / solution.design.moments.weight
    log_likelihood = -reading.loss * rows_per_weight
    if penalty.any():
        return Inference(log_likelihood, float(np.sum((reading.curvature @ root) ** 2)), None)
    roots = np.tensordot(contrasts, root.reshape(*point.shape, -1), 1) / np.sqrt(rows_per_weight)
    return Inference(log_likelihood, float(point.size), roots)


def _solution(likelihood: Likelihood, found: _Optimum | InputError) -> Solution | InputError:
    if isinstance(found, InputError):
        return found
    coefficients = found.point if likelihood.rows.task.is_binary else likelihood.contrasts @ found.point
    return Solution(likelihood.design, coefficients, tuple(likelihood.classes.tolist()))


def _advance(searches: dict[tuple[Likelihood, int], _Search]) -> dict[tuple[Likelihood, int], _Optimum | InputError]:
    found: dict[tuple[Likelihood, int], _Optimum | InputError] = {}
    readings: dict[tuple[Likelihood, int], Any] = dict.fromkeys(searches)
    while readings:
        asked: dict[Likelihood, dict[int, Probe]] = {}
        for (likelihood, at), reading in readings.items():
            try:
                probe = searches[likelihood, at].send(reading)
                asked.setdefault(likelihood, {})[at] = probe
            except StopIteration as finished:
                found[likelihood, at] = finished.value
            except InputError as error:
                found[likelihood, at] = error
        measured = measure({one: list(probes.values()) for one, probes in asked.items()}) if asked else {}
        readings = {(one, at): got for one in asked for at, got in zip(asked[one], measured[one], strict=True)}
    return found


def _search(likelihood: Likelihood, penalty: Floats, leader: _Optimum | None) -> _Search:
    moments = likelihood.design.moments
    best, best_loss = likelihood.null_point(), likelihood.null_loss()
    step, last_gain, drifts = np.zeros_like(best), np.inf, 0
    if leader is None:
        point = _discriminant(likelihood, penalty)
    else:
        # At the leader's optimum, the likelihood's gradient is the opposite of the leader's penalty's.
        gradient = (penalty**2 - leader.penalty**2) * leader.point
        root = _inverse_root(leader.curvature, penalty)
        point, converged = yield from _coast(likelihood, penalty, root, leader.point, gradient)
        if converged:
            return _Optimum(point, penalty, leader.curvature)

    for _ in range(_MOST_HESSIANS):
        reading = yield Probe(point, in_full=True)
        assert reading.loss is not None
        assert reading.curvature is not None
        loss = reading.loss + float(np.sum((penalty * point) ** 2)) / 2
        if not loss <= best_loss + 1e-9 * likelihood.null_loss():
            step /= 2
            point = best + step
            continue
        gradient, root = reading.gradient + penalty**2 * point, _inverse_root(reading.curvature, penalty)
        best, best_loss, step = point, loss, _direction(root, gradient, [])
        gain = -float(np.vdot(step, gradient))
        # Logits that keep moving far for no gain are on their way to infinity.
        is_drifting = _movement(likelihood, penalty, step) * moments.rows > 1e-3
        drifts = drifts + 1 if is_drifting and gain * moments.rows < 1e-7 * moments.weight else 0
        if drifts > 4 and not penalty.any():
            raise _separable(likelihood, step)
        if last_gain <= gain < 1e-12 * moments.weight and (penalty.any() or not is_drifting):
            return _Optimum(point, penalty, reading.curvature)  # Only rounding is left.
        last_gain = gain
        point, converged = yield from _coast(likelihood, penalty, root, point, gradient)
        if converged:
            return _Optimum(point, penalty, reading.curvature)
    raise InputError("the fit did not converge; the classes may be nearly separable. Raise alpha.")


def _coast(
    likelihood: Likelihood, penalty: Floats, root: Floats, point: Floats, gradient: Floats
) -> Generator[Probe, Derivatives, tuple[Floats, bool]]:
    """Steps on one Hessian while that pays. Returns where to go on from, and whether that is the optimum."""
    history: list[tuple[Floats, Floats]] = []
    step, shrinkage = _direction(root, gradient, history), 1.0
    movement = _movement(likelihood, penalty, step)
    while movement * max(shrinkage, 1e-6) > _TOLERANCE:
        if movement > 0.1 or (history and shrinkage > 0.1):
            return point + step, False
        reading = yield Probe(point + step, in_full=False)
        point = point + step
        before, gradient = gradient, reading.gradient + penalty**2 * point
        if not np.vdot(step, gradient - before) > 0:
            return point, False
        history.append((step, gradient - before))
        step = _direction(root, gradient, history)
        previous, movement = movement, _movement(likelihood, penalty, step)
        shrinkage = min(movement / previous, 1.0)
    return point + step, True


def _direction(root: Floats, gradient: Floats, history: list[tuple[Floats, Floats]]) -> Floats:
    """The Newton step, with the two-loop BFGS correction for each (step, change of gradient) since the Hessian."""
    step, amounts = -gradient, []
    for moved, change in reversed(history):
        amounts.append(np.vdot(moved, step) / np.vdot(moved, change))
        step = step - amounts[-1] * change
    step = (root @ (step.ravel() @ root)).reshape(gradient.shape)
    for (moved, change), amount in zip(history, reversed(amounts), strict=True):
        step = step + moved * (amount - np.vdot(change, step) / np.vdot(moved, change))
    return step


def _movement(likelihood: Likelihood, penalty: Floats, step: Floats) -> float:
    """The mean squared change in the logits, and the like for directions that only the penalty sees."""
    design = likelihood.design
    return float(np.sum((step @ design.upper[:, :-1].T) ** 2) + np.sum((penalty * step) ** 2)) / design.moments.weight


def _inverse_root(curvature: Floats, penalty: Floats) -> Floats:
    """A matrix whose product with its own transpose is the inverse of the penalised Hessian."""
    upper = triangle(np.concatenate([np.diag(np.resize(penalty, len(curvature))), curvature]))
    return divided(upper, np.eye(len(upper)))


def _discriminant(likelihood: Likelihood, penalty: Floats) -> Floats:
    """Fisher's linear discriminant: free, given the moments, and usually close."""
    design, point, task = likelihood.design, likelihood.null_point(), likelihood.rows.task
    if not task.is_binary:
        return point
    span = 1 if task.pos_label is not None else float(task.classes[1]) - float(task.classes[0])
    share, weight = likelihood.shares[1], design.moments.weight
    variance = share * (1 - share)
    slopes = least_squares.solve(design, [penalty[1:] / np.sqrt(variance)])[0].coefficients[0, 1:] / span
    explained = float(np.sum((design.upper[1:, 1:-1] @ slopes) ** 2)) / weight
    within = max(variance - explained, variance / 4)
    point[0, 1:] = slopes / within
    point[0, 0] -= explained / within * (1 / share - 1 / (1 - share)) / 2
    point[0, 0] -= design.upper[0, 1:-1] @ point[0, 1:] / design.upper[0, 0]
    return point


def _separable(likelihood: Likelihood, step: Floats) -> InputError:
    design = likelihood.design
    pull = np.abs(step[:, 1:]).max(axis=0) * design.spreads
    names = [term_name(design.terms[at]) for at in np.argsort(-pull, kind="stable") if pull[at] > pull.max() / 10]
    return InputError(
        f"the classes are separable: {listing(names)} can predict some or all training rows perfectly, so the "
        "coefficients have no finite best value. Check for a feature that leaks the target, or set alpha above 0."
    )
