"""Newton's method for many logistic fits at once.

A `Likelihood` is one fit's training rows and design. A *point* is a matrix of its coefficients, with a row for each
logit, and a penalty has for each coefficient the square root of what its square costs. Each search is a generator
that yields a `Probe` of the point that it wants measured and is sent the `Derivatives` there, so one pass over the rows
advances all the searches. A Hessian costs several gradients, so it is reused for as long as the steps shrink quickly.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from plframe_eval.errors import InputError, listing
from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear import least_squares
from plframe_eval.models.linear.design import Design, Inference, Solution, term_name
from plframe_eval.models.linear.likelihood import Derivatives, Likelihood, Probe, measure
from plframe_eval.models.linear.moments import triangle

K = TypeVar("K")

# The mean squared error in the logits that may remain.
_TOLERANCE = 1e-19
_MOST_HESSIANS = 200
# A loss may rise by this share of the null loss, and a gain per unit of weight be this small, through rounding alone.
_LOSS_ROUNDING, _GAIN_ROUNDING = 1e-9, 1e-12
# Logits are on their way to infinity if step after step moves them by over this sum of squares, for under this gain.
_DRIFT_MOVEMENT, _DRIFT_GAIN, _MOST_DRIFTS = 1e-3, 1e-7, 4
# A Hessian is measured anew after a step that moves the logits by more than this, or shrinks by less than this factor.
_LARGEST_MOVEMENT, _SLOWEST_SHRINKAGE = 0.1, 0.1
# The next step is never expected to be smaller than this share of the last.
_FASTEST_SHRINKAGE = 1e-6


@dataclass(frozen=True)
class Optimum(Solution):
    """A logistic solution, with the `point` that its coefficients stand for and the last curvature on the way there."""

    likelihood: Likelihood
    point: Floats
    curvature: Floats


_Search: TypeAlias = Generator[Probe, Derivatives, Optimum | InputError]


def solve(problems: Mapping[K, tuple[Likelihood, Floats]]) -> dict[K, Optimum | InputError]:
    """Under the same keys, the optimum for each likelihood and penalty, or the reason why there is none.

    Each likelihood's penalties must come in rising order. The weakest is solved first, and starts the others.
    """
    weakest: dict[Likelihood, K] = {}
    for key, (likelihood, _) in problems.items():
        weakest.setdefault(likelihood, key)
    optima = _run({key: _search(*problems[key], None) for key in weakest.values()})
    others = {
        key: _search(likelihood, penalty, optima[weakest[likelihood]])
        for key, (likelihood, penalty) in problems.items()
        if key not in optima
    }
    return optima | _run(others)


def inference(optimum: Optimum) -> Inference:
    """The likelihood at an optimum, its degrees of freedom, and without a penalty its coefficients' covariance."""
    [(_, loss, curvature)] = measure([Probe(optimum.likelihood, optimum.point, in_full=True)])
    root = _inverse_root(curvature, optimum.penalty)
    moments = optimum.design.moments
    rows_per_weight = moments.sample_size / moments.weight
    log_likelihood = float(-loss * rows_per_weight)
    if optimum.penalty.any():
        return Inference(log_likelihood, float(np.sum((curvature @ root) ** 2)))
    roots = _coefficients(optimum.likelihood, root.reshape(*optimum.point.shape, -1)) / np.sqrt(rows_per_weight)
    return Inference(log_likelihood, float(optimum.point.size), roots)


def _coefficients(likelihood: Likelihood, point: Floats) -> Floats:
    """A point's rows as a solution has them: the one logit of two classes, or else a row for each class."""
    return point if likelihood.rows.task.is_binary else np.tensordot(likelihood.contrasts, point, 1)


def _run(searches: Mapping[K, _Search]) -> dict[K, Optimum | InputError]:
    """What each search returns. In each round, the probes of all the unfinished ones are measured together."""
    optima = {}
    answers: dict[K, Any] = dict.fromkeys(searches)
    while True:
        probes = {}
        for key, answer in answers.items():
            try:
                probes[key] = searches[key].send(answer)
            except StopIteration as finished:
                optima[key] = finished.value
        if not probes:
            return optima
        answers = dict(zip(probes, measure(list(probes.values())), strict=True))


def _search(likelihood: Likelihood, penalty: Floats, neighbour: Optimum | InputError | None) -> _Search:
    """Find the optimum, starting from the `neighbour`, the optimum under another penalty, if there is one."""
    if isinstance(neighbour, Optimum):
        # At the neighbour, the likelihood's gradient is the opposite of the gradient of the neighbour's penalty.
        gradient = (penalty**2 - neighbour.penalty**2) * neighbour.point
        root = _inverse_root(neighbour.curvature, penalty)
        point, has_converged = yield from _steps_on_one_hessian(likelihood, penalty, root, neighbour.point, gradient)
        if has_converged:
            return replace(neighbour, penalty=penalty, coefficients=_coefficients(likelihood, point), point=point)
    else:
        point = _discriminant(likelihood, penalty)

    moments = likelihood.design.moments
    best = likelihood.null_point()
    best_loss = null_loss = likelihood.null_loss()
    step = np.zeros_like(best)
    last_gain = np.inf
    n_drifts = 0
    for _ in range(_MOST_HESSIANS):
        gradient, loss, curvature = yield Probe(likelihood, point, in_full=True)
        loss += np.sum((penalty * point) ** 2) / 2
        # A step that went too far, even to a loss of NaN, is halved.
        if not loss <= best_loss + _LOSS_ROUNDING * null_loss:
            step /= 2
            point = best + step
            continue
        best = point
        best_loss = loss
        gradient = gradient + penalty**2 * point
        root = _inverse_root(curvature, penalty)
        step = _direction(root, gradient, [])
        gain = -np.vdot(step, gradient) / moments.weight
        is_moving = _movement(likelihood.design, penalty, step) * moments.n_rows > _DRIFT_MOVEMENT
        n_drifts = n_drifts + 1 if is_moving and gain * moments.n_rows < _DRIFT_GAIN else 0
        if n_drifts > _MOST_DRIFTS and not penalty.any():
            return _separable(likelihood.design, step)
        if last_gain <= gain < _GAIN_ROUNDING and (penalty.any() or not is_moving):
            break
        last_gain = gain
        point, has_converged = yield from _steps_on_one_hessian(likelihood, penalty, root, point, gradient)
        if has_converged:
            break
    else:
        return InputError("the fit did not converge; the classes may be nearly separable. Raise alpha.")
    coefficients = _coefficients(likelihood, point)
    return Optimum(likelihood.design, penalty, coefficients, likelihood.classes, likelihood, point, curvature)


def _steps_on_one_hessian(
    likelihood: Likelihood, penalty: Floats, root: Floats, point: Floats, gradient: Floats
) -> Generator[Probe, Derivatives, tuple[Floats, bool]]:
    """Step on from a point while gradients alone pay. Returns where to go on from, and whether that is the optimum.

    `gradient` includes the penalty's, and `root` times its transpose is the inverse Hessian.
    """
    history: list[tuple[Floats, Floats]] = []
    step = _direction(root, gradient, history)
    movement = _movement(likelihood.design, penalty, step)
    shrinkage = 1.0
    while movement * max(shrinkage, _FASTEST_SHRINKAGE) > _TOLERANCE:
        point = point + step
        if movement > _LARGEST_MOVEMENT or (history and shrinkage > _SLOWEST_SHRINKAGE):
            return point, False
        derivatives = yield Probe(likelihood, point, in_full=False)
        last_gradient = gradient
        gradient = derivatives.gradient + penalty**2 * point
        change = gradient - last_gradient
        if not np.vdot(step, change) > 0:
            return point, False
        history.append((step, change))
        step = _direction(root, gradient, history)
        last_movement = movement
        movement = _movement(likelihood.design, penalty, step)
        shrinkage = min(movement / last_movement, 1.0)
    return point + step, True


def _direction(root: Floats, gradient: Floats, history: list[tuple[Floats, Floats]]) -> Floats:
    """The Newton step, with a BFGS correction for each step and change of gradient since the Hessian was measured."""
    if not history:
        return -(root @ (gradient.ravel() @ root)).reshape(gradient.shape)
    *earlier, (moved, change) = history
    scale = np.vdot(moved, change)
    amount = np.vdot(moved, gradient) / scale
    step = _direction(root, gradient - amount * change, earlier)
    return np.asarray(step - moved * (amount + np.vdot(change, step) / scale))


def _movement(design: Design, penalty: Floats, step: Floats) -> float:
    """The step's mean squared change in the logits, and the like for directions that only the penalty sees."""
    return float(np.sum((step @ design.upper[:, :-1].T) ** 2) + np.sum((penalty * step) ** 2)) / design.moments.weight


def _inverse_root(curvature: Floats, penalty: Floats) -> Floats:
    """A matrix whose product with its own transpose is the inverse of the penalised Hessian."""
    upper = triangle(np.concatenate([np.diag(np.resize(penalty, len(curvature))), curvature]))
    return np.asarray(np.linalg.inv(upper), float)


def _discriminant(likelihood: Likelihood, penalty: Floats) -> Floats:
    """A first point: for two classes Fisher's linear discriminant, which needs no pass and is usually close."""
    point = likelihood.null_point()
    task = likelihood.rows.task
    if not task.is_binary:
        return point
    design = likelihood.design
    negative, positive = likelihood.shares
    variance = negative * positive
    # The discriminant is parallel to the least-squares slopes. Labels of -1 and 1 double those.
    label_gap = 1 if task.pos_label is not None else float(task.classes[1]) - float(task.classes[0])
    slopes = least_squares.solve(design, [penalty / np.sqrt(variance)])[0].coefficients[0, 1:] / label_gap
    explained = np.sum((design.upper[1:, 1:-1] @ slopes) ** 2) / design.moments.weight
    # The floor keeps classes that are nearly separable from starting with huge coefficients.
    within_classes = max(variance - explained, variance / 4)
    point[0, 1:] = slopes / within_classes
    point[0, 0] -= explained / within_classes * (1 / positive - 1 / negative) / 2
    point[0, 0] -= design.upper[0, 1:-1] @ point[0, 1:] / design.upper[0, 0]
    return point


def _separable(design: Design, step: Floats) -> InputError:
    """The error for separable classes. It names the terms that the step moves at least a tenth as far as any."""
    moved = abs(step[:, 1:]).max(axis=0) * design.norms
    names = [term_name(design.terms[at]) for at in np.argsort(-moved, kind="stable") if moved[at] > moved.max() / 10]
    return InputError(
        f"the classes are separable: {listing(names)} can predict some or all training rows perfectly, so the "
        "coefficients have no finite best value. Check for a feature that leaks the target, or set alpha above 0."
    )
