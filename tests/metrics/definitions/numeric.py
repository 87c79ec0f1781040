"""The metrics of predicted numbers."""

import math
from fractions import Fraction
from statistics import mean

from tests.metrics.definitions.form import Form, total, weighted_mean


def mse(rows):
    return weighted_mean(rows, lambda y, p: (y - p) ** 2)


def rmse(rows):
    return math.sqrt(mse(rows))


def mae(rows):
    return weighted_mean(rows, lambda y, p: abs(y - p))


def median_absolute_error(rows):
    errors = sorted({abs(y - p) for y, p, _ in rows})
    costs = {at: total(rows, lambda y, p, at=at: abs(abs(y - p) - at)) for at in errors}
    best = [at for at in errors if costs[at] == min(costs.values())]
    return (best[0] + best[-1]) / 2 if rows else None


def max_error(rows):
    return max((abs(y - p) for y, p, _ in rows), default=None)


def mape(rows):
    return weighted_mean(rows, lambda y, p: abs(y - p) / abs(y))


def r2(rows):
    centre = weighted_mean(rows, lambda y, p: y)
    return 1 - mse(rows) / weighted_mean(rows, lambda y, p: (Fraction(y) - centre) ** 2)


def pinball(rows, quantile=0.5):
    return weighted_mean(rows, lambda y, p: max(quantile * (y - p), (quantile - 1) * (y - p)))


def gaussian_log_likelihood(rows):
    precision = 1 / mse(rows)
    return total(rows, lambda y, p: (math.log(precision / (2 * math.pi)) - precision * (y - p) ** 2) / 2)


def mean_of(rows, values):
    return sum(Fraction(w) * value for (_, _, w), value in zip(rows, values, strict=True)) / total(rows)


def covariance(rows, ones, others):
    ones, others = list(map(Fraction, ones)), list(map(Fraction, others))
    products = [one * other for one, other in zip(ones, others, strict=True)]
    return mean_of(rows, products) - mean_of(rows, ones) * mean_of(rows, others)


def explained_variance(rows):
    errors, targets = [y - p for y, p, _ in rows], [y for y, _, _ in rows]
    return 1 - covariance(rows, errors, errors) / covariance(rows, targets, targets)


def bias(rows):
    return weighted_mean(rows, lambda y, p: p - y)


def wape(rows):
    return mae(rows) / weighted_mean(rows, lambda y, p: abs(y))


def smape(rows):
    return weighted_mean(rows, lambda y, p: 0 if y == p else 2 * abs(y - p) / (abs(y) + abs(p)))


def mase(rows, scale):
    return weighted_mean(rows, lambda y, p: abs(y - p[0]) / p[1])


def rmsse(rows, scale):
    return math.sqrt(weighted_mean(rows, lambda y, p: (y - p[0]) ** 2 / p[1]))


def msle(rows):
    return weighted_mean(rows, lambda y, p: math.log((1 + y) / (1 + p)) ** 2)


def rmsle(rows):
    return math.sqrt(msle(rows))


def poisson_deviance(rows):
    return weighted_mean(rows, lambda y, p: 2 * ((y and y * math.log(y / p)) - y + p))


def gamma_deviance(rows):
    return weighted_mean(rows, lambda y, p: 2 * (math.log(p / y) + y / p - 1))


def tweedie_deviance(rows, power):
    a, b = 1 - power, 2 - power
    return weighted_mean(rows, lambda y, p: 2 * (max(y, 0) ** b / (a * b) - y * p**a / a + p**b / b))


def d2_tweedie(rows, power):
    if len({y for y, _, _ in rows}) < 2:
        return None
    centre = float(weighted_mean(rows, lambda y, p: y))
    return 1 - tweedie_deviance(rows, power) / tweedie_deviance([(y, centre, w) for y, _, w in rows], power)


def d2_pinball(rows, quantile=0.5):
    constants = [pinball([(y, constant, w) for y, _, w in rows], quantile) for constant, _, _ in rows]
    return 1 - pinball(rows, quantile) / min(constants)


def d2_absolute_error(rows):
    return d2_pinball(rows)


def two_quantiles(rows):
    return mean(pinball([(y, p[at], w) for y, p, w in rows], level) for at, level in enumerate([0.75, 0.125]))


def interval_coverage(rows):
    return weighted_mean(rows, lambda y, p: p[1] <= y <= p[0])


def interval_width(rows):
    return weighted_mean(rows, lambda y, p: p[0] - p[1])


def interval_score(rows, level):
    """By its identity with the pinball losses of the two ends."""
    tail = (1 - level) / 2
    return sum(pinball([(y, p[at], w) for y, p, w in rows], end) for at, end in enumerate([1 - tail, tail])) / tail


def ranks(rows, at):
    return [
        sum(Fraction(other[2]) * ((other[at] < row[at]) + (other[at] <= row[at])) for other in rows) for row in rows
    ]


def spearman(rows):
    true, predicted = ranks(rows, 0), ranks(rows, 1)
    both = covariance(rows, true, predicted)
    squared = both**2 / (covariance(rows, true, true) * covariance(rows, predicted, predicted))
    return math.copysign(math.sqrt(squared), 1 if both > 0 else -1)


def normalized_gini(rows):
    """Over all pairs, the difference of the targets, with the sign of the predictions' and then with its own."""
    pairs = [(y - z, p - q, Fraction(w) * Fraction(v)) for y, p, w in rows for z, q, v in rows]
    return total(pairs, lambda y, p: y * ((p > 0) - (p < 0))) / total(pairs, lambda y, p: abs(y))


def mean_prediction(rows):
    return weighted_mean(rows, lambda y, p: p)


def form(definition, truth="actual", prediction="forecast", **options):
    return Form(definition.__name__, truth, prediction, definition, options)


RANGE = {"lower": "low", "upper": "forecast"}
FORMS = [
    *map(form, [mse, rmse, mae, median_absolute_error, max_error, mape, r2, pinball, gaussian_log_likelihood]),
    *map(form, [explained_variance, bias, wape, smape, d2_absolute_error, spearman, normalized_gini]),
    Form("mean", "actual", "forecast", mean_prediction),
    form(pinball, quantile=0.9),
    form(d2_pinball, quantile=0.75),
    form(mase, scale="size"),
    form(rmsse, scale="called"),
    *(form(one, "grade", "size") for one in (msle, rmsle, poisson_deviance)),
    form(gamma_deviance, "amount", "size"),
    form(tweedie_deviance, "grade", "size", power=1.5),
    form(tweedie_deviance, "actual", "size", power=-1),
    form(d2_tweedie, "grade", "size", power=1.5),
    Form("pinball", "actual", {0.125: "low", 0.75: "forecast"}, two_quantiles),
    form(interval_coverage, prediction=RANGE),
    form(interval_width, prediction=RANGE),
    form(interval_score, prediction=RANGE, level=0.75),
]
