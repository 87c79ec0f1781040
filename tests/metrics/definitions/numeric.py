"""The metrics of predicted numbers."""

import math
from fractions import Fraction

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


def form(definition, **options):
    return Form(definition.__name__, "actual", "forecast", definition, options)


FORMS = [
    *map(form, [mse, rmse, mae, median_absolute_error, max_error, mape, r2, pinball, gaussian_log_likelihood]),
    form(pinball, quantile=0.9),
]
