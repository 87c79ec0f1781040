"""Newton's method for many logistic fits at once.

A `Likelihood` is one fit's training rows and design. A *point* is a matrix of its coefficients, with a row for each
logit, and a penalty has for each coefficient the square root of what its square costs. Each search is a generator
that yields a `Probe` of the point that it wants measured and is sent the `Derivatives` there, so one pass over the rows
advances all the searches. A Hessian costs several gradients, so it is reused for as long as the steps shrink quickly.

With many classes a Hessian costs hundreds of gradients. The search then steers by each class's own block of it,
corrected by BFGS, and turns to the whole Hessian only if that stalls or the classes may be separable.
"""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from plframe_eval.errors import InputError, listing
from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear import least_squares
from plframe_eval.models.linear.curvature import Curvature, Inverse
from plframe_eval.models.linear.design import Design, Inference, Solution, term_name
from plframe_eval.models.linear.likelihood import Derivatives, Detail, Likelihood, Probe, measure

K = TypeVar("K")

# The mean squared error in the logits that may remain.
_TOLERANCE = 1e-19
_MOST_HESSIANS, _MOST_STEPS_BY_CLASS = 200, 2000
# A loss may rise by this share of the null loss, and a gain per unit of weight be this small, through rounding alone.
_LOSS_ROUNDING, _GAIN_ROUNDING = 1e-9, 1e-12
# Logits are on their way to infinity if step after step moves them by over this sum of squares, for under this gain.
_DRIFT_MOVEMENT, _DRIFT_GAIN, _MOST_DRIFTS = 1e-3, 1e-7, 4
# A Hessian is measured anew after a step that moves the logits by more than this, or shrinks by less than this factor.
_LARGEST_MOVEMENT, _SLOWEST_SHRINKAGE = 0.1, 0.1
# The next step is never expected to be smaller than this share of the last.
_FASTEST_SHRINKAGE = 1e-6
# Steering by class: the steps that BFGS remembers. The blocks are measured anew after so many steps, or after this gain
# per unit of weight, which also makes the remembered steps stale.
_MOST_REMEMBERED, _STALE_STEPS, _STALE_GAIN = 30, 12, 0.05
# Classes may be separable if the curvature along a step is under this share of what it is at even odds.
_FLAT = 1e-5
_NOT_CONVERGED = "the fit did not converge; the classes may be nearly separable. Raise alpha."


@dataclass(frozen=True)
class Optimum(Solution):
    """A logistic solution, with the `point` that its coefficients stand for and the last whole Hessian, if any."""

    likelihood: Likelihood
    point: Floats
    curvature: Curvature | None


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


def quick_inference(optimum: Optimum) -> Inference:
    """As much of the `inference` as needs no Hessian."""
    [derivatives] = measure([Probe(optimum.likelihood, optimum.point, "loss")])
    n_params = None if optimum.penalty.any() else float(optimum.point.size)
    return Inference(-float(derivatives.loss) * _rows_per_weight(optimum.design), n_params)


def inference(optimum: Optimum) -> Inference:
    """The likelihood at an optimum, its degrees of freedom, and without a penalty its standard errors."""
    likelihood = optimum.likelihood
    if not likelihood.has_hessian:
        return quick_inference(optimum)
    [(_, loss, curvature)] = measure([Probe(likelihood, optimum.point, "hessian")])
    inverse = curvature.inverse(optimum.penalty)
    rows_per_weight = _rows_per_weight(optimum.design)
    log_likelihood = float(-loss * rows_per_weight)
    if optimum.penalty.any():
        return Inference(log_likelihood, inverse.degrees_of_freedom(optimum.penalty, len(optimum.point)))
    contrasts = None if likelihood.rows.task.is_binary else likelihood.contrasts
    errors = inverse.standard_errors(contrasts, optimum.design.centres) / np.sqrt(rows_per_weight)
    return Inference(log_likelihood, float(optimum.point.size), errors)


def _rows_per_weight(design: Design) -> float:
    return design.moments.sample_size / design.moments.weight


def _optimum(likelihood: Likelihood, penalty: Floats, point: Floats, curvature: Curvature | None) -> Optimum:
    """The solution at a point. It has the one logit of a target of two classes, or else a row for each class."""
    coefficients = point if likelihood.rows.task.is_binary else likelihood.contrasts @ point
    return Optimum(likelihood.design, penalty, coefficients, likelihood.classes, likelihood, point, curvature)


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
    point = neighbour.point if isinstance(neighbour, Optimum) else _discriminant(likelihood, penalty)
    if likelihood.is_costly:
        point, has_converged = yield from _steps_by_class(likelihood, penalty, point)
        if has_converged:
            return _optimum(likelihood, penalty, point, None)
        if not likelihood.has_hessian:
            return InputError(_NOT_CONVERGED)
    elif isinstance(neighbour, Optimum) and neighbour.curvature is not None:
        # At the neighbour, the likelihood's gradient is the opposite of the gradient of the neighbour's penalty.
        gradient = (penalty**2 - neighbour.penalty**2) * point
        inverse = neighbour.curvature.inverse(penalty)
        point, has_converged = yield from _steps_on_one_hessian(likelihood, penalty, inverse, point, gradient)
        if has_converged:
            return _optimum(likelihood, penalty, point, neighbour.curvature)

    moments = likelihood.design.moments
    best = likelihood.null_point()
    best_loss = null_loss = likelihood.null_loss()
    step = np.zeros_like(best)
    last_gain = np.inf
    n_drifts = 0
    for _ in range(_MOST_HESSIANS):
        gradient, loss, curvature = yield Probe(likelihood, point, "hessian")
        loss += np.sum((penalty * point) ** 2) / 2
        # A step that went too far, even to a loss of NaN, is halved.
        if not loss <= best_loss + _LOSS_ROUNDING * null_loss:
            step /= 2
            point = best + step
            continue
        best = point
        best_loss = loss
        gradient = gradient + penalty**2 * point
        inverse = curvature.inverse(penalty)
        step = -inverse.times(gradient)
        gain = -np.vdot(step, gradient) / moments.weight
        is_moving = _movement(likelihood.design, penalty, step) * moments.n_rows > _DRIFT_MOVEMENT
        n_drifts = n_drifts + 1 if is_moving and gain * moments.n_rows < _DRIFT_GAIN else 0
        if n_drifts > _MOST_DRIFTS and not penalty.any():
            return _separable(likelihood.design, step)
        if last_gain <= gain < _GAIN_ROUNDING and (penalty.any() or not is_moving):
            break
        last_gain = gain
        point, has_converged = yield from _steps_on_one_hessian(likelihood, penalty, inverse, point, gradient)
        if has_converged:
            break
    else:
        return InputError(_NOT_CONVERGED)
    return _optimum(likelihood, penalty, point, curvature)


def _steps_by_class(
    likelihood: Likelihood, penalty: Floats, point: Floats
) -> Generator[Probe, Derivatives, tuple[Floats, bool]]:
    """Step on from a point without the whole Hessian. Returns where to go on from, and whether that is the optimum."""
    design = likelihood.design
    weight = design.moments.weight
    history: list[tuple[Floats, Floats]] = []
    best = likelihood.null_point()
    best_loss = null_loss = likelihood.null_loss()
    step = point - best
    last_gradient = None
    detail: Detail = "by_class"
    stale_gain = 0.0
    stale_steps = 0
    may_be_separable = False
    # Newton's method costs about a gradient for each coefficient.
    for _ in range(min(point.size, _MOST_STEPS_BY_CLASS)):
        gradient, loss, curvature = yield Probe(likelihood, best + step, detail)
        loss += np.sum((penalty * (best + step)) ** 2) / 2
        if not loss <= best_loss + _LOSS_ROUNDING * null_loss:
            step = step / 2
            continue
        best = best + step
        best_loss = loss
        gradient = gradient + penalty**2 * best
        if last_gradient is not None:
            change = gradient - last_gradient
            bend = np.vdot(step, change)
            if not bend > 0:
                break
            if not penalty.any() and bend < _FLAT * weight * _movement(design, penalty, step) / len(point):
                may_be_separable = True
            history = [*history[1 - _MOST_REMEMBERED :], (step, change)]
        last_gradient = gradient
        if detail == "by_class":
            inverse_times = partial(_times_by_class, likelihood.contrasts, curvature.inverse(penalty))
            history = history if stale_gain < _STALE_GAIN else []
            stale_gain = 0.0
            stale_steps = 0
        step = _direction(inverse_times, gradient, history)
        gain = -np.vdot(step, gradient) / weight
        has_converged = _movement(design, penalty, step) < _TOLERANCE
        if may_be_separable and (has_converged or gain * design.moments.n_rows < _DRIFT_GAIN):
            break
        # Without a penalty, stale blocks could hide a coefficient that is still on its way to infinity.
        if has_converged and (penalty.any() or detail == "by_class"):
            return best + step, True
        stale_gain += gain
        stale_steps += 1
        detail = "by_class" if has_converged or stale_gain >= _STALE_GAIN or stale_steps >= _STALE_STEPS else "loss"
    return best, False


def _times_by_class(contrasts: Floats, inverse: Inverse, gradient: Floats) -> Floats:
    """The product of a gradient with the inverses of the classes' own blocks of the Hessian."""
    return contrasts.T @ inverse.times(contrasts @ gradient)


def _steps_on_one_hessian(
    likelihood: Likelihood, penalty: Floats, inverse: Inverse, point: Floats, gradient: Floats
) -> Generator[Probe, Derivatives, tuple[Floats, bool]]:
    """Step on from a point while gradients alone pay. Returns where to go on from, and whether that is the optimum.

    `gradient` includes the penalty's, and so does the `inverse` Hessian.
    """
    history: list[tuple[Floats, Floats]] = []
    step = _direction(inverse.times, gradient, history)
    movement = _movement(likelihood.design, penalty, step)
    shrinkage = 1.0
    while movement * max(shrinkage, _FASTEST_SHRINKAGE) > _TOLERANCE:
        point = point + step
        if movement > _LARGEST_MOVEMENT or (history and shrinkage > _SLOWEST_SHRINKAGE):
            return point, False
        derivatives = yield Probe(likelihood, point, "gradient")
        last_gradient = gradient
        gradient = derivatives.gradient + penalty**2 * point
        change = gradient - last_gradient
        if not np.vdot(step, change) > 0:
            return point, False
        history.append((step, change))
        step = _direction(inverse.times, gradient, history)
        last_movement = movement
        movement = _movement(likelihood.design, penalty, step)
        shrinkage = min(movement / last_movement, 1.0)
    return point + step, True


def _direction(
    inverse_times: Callable[[Floats], Floats], gradient: Floats, history: list[tuple[Floats, Floats]]
) -> Floats:
    """The Newton step, with a BFGS correction for each step and change of gradient since the Hessian was measured."""
    if not history:
        return -inverse_times(gradient)
    *earlier, (moved, change) = history
    scale = np.vdot(moved, change)
    amount = np.vdot(moved, gradient) / scale
    step = _direction(inverse_times, gradient - amount * change, earlier)
    return np.asarray(step - moved * (amount + np.vdot(change, step) / scale))


def _movement(design: Design, penalty: Floats, step: Floats) -> float:
    """The step's mean squared change in the logits, and the like for directions that only the penalty sees."""
    costs = penalty * step
    return (design.sum_of_squares(step) + float(np.vdot(costs, costs))) / design.moments.weight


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
    explained = design.sum_of_squares(np.append(-design.means @ slopes, slopes)[None]) / design.moments.weight
    # The floor keeps classes that are nearly separable from starting with huge coefficients.
    within_classes = max(variance - explained, variance / 4)
    point[0, 1:] = slopes / within_classes
    point[0, 0] -= explained / within_classes * (1 / positive - 1 / negative) / 2
    point[0, 0] -= design.means @ point[0, 1:]
    return point


def _separable(design: Design, step: Floats) -> InputError:
    """The error for separable classes. It names the terms that the step moves at least a tenth as far as any."""
    moved = abs(step[:, 1:]).max(axis=0) * design.norms
    names = [term_name(design.terms[at]) for at in np.argsort(-moved, kind="stable") if moved[at] > moved.max() / 10]
    return InputError(
        f"the classes are separable: {listing(names)} can predict some or all training rows perfectly, so the "
        "coefficients have no finite best value. Check for a feature that leaks the target, or set alpha above 0."
    )
