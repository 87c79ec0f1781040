"""The metrics of scores and probabilities, of two classes and of several."""

import itertools
import math
from dataclasses import replace
from fractions import Fraction
from functools import partial
from statistics import mean

import polars as pl
from scipy.optimize import brentq
from scipy.special import expit

from tests.metrics.definitions.curves import calibration_curve, pr_curve, roc_curve
from tests.metrics.definitions.form import Form, defined, log_of, total, weighted_mean
from tests.metrics.definitions.labels import OF_CELLS, of_classes


def roc_auc(rows, max_fpr=None):
    pairs = [(s, t, Fraction(w) * Fraction(v)) for y, s, w in rows if y for z, t, v in rows if not z]
    whole = weighted_mean(pairs, lambda s, t: 1 if s > t else 0.5 if s == t else 0)
    if max_fpr is None:
        return whole
    limit, area = Fraction(max_fpr), 0
    for (_, x0, y0), (_, x1, y1) in itertools.pairwise(roc_curve(rows)):
        if x0 < (end := min(x1, limit)):
            area += (end - x0) * (y0 + (y1 - y0) * (end - x0) / (x1 - x0) / 2)
    return (1 + (area - limit**2 / 2) / (limit - limit**2 / 2)) / 2


def pr_auc(rows, method="step"):
    if not any(y for y, _, _ in rows):
        return None
    steps = itertools.pairwise([(math.inf, 0, 1), *pr_curve(rows)])
    return sum((r1 - r0) * (p1 if method == "step" else (p0 + p1) / 2) for (_, r0, p0), (_, r1, p1) in steps)


average_precision = pr_auc


def ks(rows):
    return None if len({y for y, _, _ in rows}) < 2 else max(abs(tpr - fpr) for _, fpr, tpr in roc_curve(rows))


def log_loss(rows):
    return -weighted_mean(rows, lambda y, p: log_of(p if y else 1 - p))


def bernoulli_log_likelihood(rows):
    return -log_loss(rows) * total(rows)


def brier(rows):
    return weighted_mean(rows, lambda y, p: (y - p) ** 2)


def calibration_error(rows, **bins):
    return weighted_mean([point[2:] for point in calibration_curve(rows, **bins)], lambda p, y: abs(p - y))


def gini(rows):
    return 2 * roc_auc(rows) - 1


def hinge_loss(rows):
    return weighted_mean(rows, lambda y, s: max(0, 1 - (s if y else -s)))


def skill(loss, rows, constant):
    if len({y for y, _, _ in rows}) < 2:
        return None
    return 1 - loss(rows) / loss([(y, constant, w) for y, _, w in rows])


def d2_brier(rows):
    return skill(brier, rows, weighted_mean(rows, lambda y, p: y))


def d2_log_loss(rows):
    return skill(log_loss, rows, weighted_mean(rows, lambda y, p: y))


def normalized_entropy(rows):
    return None if d2_log_loss(rows) is None else 1 - d2_log_loss(rows)


def excess_log_loss(rows):
    return log_loss(rows) + weighted_mean(rows, lambda y, p: p * log_of(p) + (1 - p) * log_of(1 - p))


def calibration_ratio(rows):
    return total(rows, lambda y, p: p) / total(rows, lambda y, p: y)


def log_odds(p):
    return log_of(p) - log_of(1 - p)


def residual_sum(rows, intercept, slope, centre=None):
    """The sum of the logistic line's residuals, each times its distance from any `centre`."""
    terms = []
    for y, p, w in rows:
        x = log_odds(p)
        # The two parts are apart, so that the digits of a small chance survive rows that cancel.
        fitted = intercept + slope * x
        parts = (y - 1, expit(-fitted)) if fitted > 0 else (y, -expit(fitted))
        terms += [part * w * (1 if centre is None else x - centre) for part in parts]
    return math.fsum(terms)


def root(falling):
    reach = 1.0
    while falling(reach) > 0 or falling(-reach) < 0:
        reach *= 2
    return brentq(falling, -reach, reach, xtol=1e-15, maxiter=500)


def calibration_intercept(rows, slope=1):
    return None if len({y for y, _, _ in rows}) < 2 else root(lambda a: residual_sum(rows, a, slope))


def calibration_slope(rows):
    pairs = [(s, t) for y, s, _ in rows if y for z, t, _ in rows if not z]
    if not (any(s > t for s, t in pairs) and any(s < t for s, t in pairs)):
        return None
    centre = log_odds(max(rows, key=lambda row: row[2])[1])
    return root(lambda slope: residual_sum(rows, calibration_intercept(rows, slope), slope, centre))


def of_class_scores(name, rows, multiclass="ovr", **options):
    """The truth is a class's position, and the prediction a tuple of scores."""
    if name == "top_k_accuracy":
        orders = list(itertools.permutations(range(3)))
        allowed = {p: [one for one in orders if [p[at] for at in one] == sorted(p, reverse=True)] for _, p, _ in rows}
        return weighted_mean(rows, lambda y, p: mean(Fraction(y in one[: options["k"]]) for one in allowed[p]))
    if name == "calibration_error":
        return calibration_error([(y == p.index(max(p)), max(p), w) for y, p, w in rows])
    if name.startswith("d2_"):
        shares = [weighted_mean(rows, lambda y, p, one=one: y == one) for one in range(3)]
        return skill(partial(of_class_scores, name.removeprefix("d2_")), rows, shares)
    if name == "excess_log_loss":
        return weighted_mean(rows, lambda y, p: sum(chance * log_of(chance) for chance in p) - log_of(p[y]))
    if name == "log_loss":
        return -weighted_mean(rows, lambda y, p: log_of(p[y]))
    if name == "brier":
        return weighted_mean(rows, lambda y, p: sum(((y == one) - p[one]) ** 2 for one in range(3)))
    if name in OF_CELLS:
        return of_classes(name, [(y, p.index(max(p)), w) for y, p, w in rows], "macro", **options)
    among = itertools.permutations(range(3), 2) if multiclass == "ovo" else [(one, 0, 1, 2) for one in range(3)]
    values = [defined(globals()[name], [(y == c[0], p[c[0]], w) for y, p, w in rows if y in c]) for c in among]
    return weighted_mean([(value, None, 1) for value in values if value is not None], lambda value, _: value)


def binary(name, **options):
    return Form(name, "y", "s", globals()[name], options)


def by_class(name, prediction=None, **options):
    return Form(name, "grade", prediction or {2: "p2", 0: "p0", 1: "p1"}, partial(of_class_scores, name), options)


def array(truth, scores):
    return pl.col(truth).cast(pl.Int64), pl.concat_arr(list(scores.values()))


def list_(truth, scores):
    return pl.col(truth).cast(pl.Int64), pl.concat_list(list(scores.values()))


def by_position(name, nested, **options):
    return replace(by_class(name, {0: "p0", 1: "p1", 2: "p2"}, **options), nested=nested)


FORMS = [
    *map(binary, ["roc_auc", "average_precision", "pr_auc", "ks", "log_loss", "brier", "calibration_error"]),
    *map(binary, ["bernoulli_log_likelihood", "gini", "hinge_loss", "d2_brier", "d2_log_loss"]),
    *map(binary, ["calibration_ratio", "calibration_slope", "calibration_intercept"]),
    *map(binary, ["excess_log_loss", "normalized_entropy"]),
    by_class("excess_log_loss"),
    binary("roc_auc", max_fpr=0.3),
    binary("pr_auc", method="trapezoid"),
    binary("calibration_error", n_bins=200),
    *map(by_class, ["roc_auc", "average_precision", "log_loss", "brier", "f1", "calibration_error", "d2_brier"]),
    by_class("top_k_accuracy", k=2),
    by_class("roc_auc", multiclass="ovo"),
    *(by_position(name, array) for name in ("log_loss", "f1")),
    *(by_position(name, list_) for name in ("roc_auc", "brier")),
    by_position("top_k_accuracy", array, k=2),
]
