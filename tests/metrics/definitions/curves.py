"""The curves, and the best threshold."""

import math

from tests.metrics.definitions.form import Form, cells, cells_at, defined, thresholds, total, weighted_mean
from tests.metrics.definitions.labels import OF_CELLS


def threshold_counts(rows):
    return [(threshold, *cells_at(rows, threshold)) for threshold in thresholds(rows)]


def curve(rows, fields, sentinel):
    first = [(math.inf, *cells([(y, False, w) for y, _, w in rows]))] if sentinel and rows else []
    return [(at, *(defined(field, *counts) for field in fields)) for at, *counts in first + threshold_counts(rows)]


def roc_curve(rows):
    return curve(rows, [OF_CELLS["false_positive_rate"], OF_CELLS["recall"]], sentinel=True)


def pr_curve(rows):
    return curve(rows, [OF_CELLS["recall"], OF_CELLS["precision"]], sentinel=False)


def det_curve(rows):
    return curve(rows, [OF_CELLS["false_positive_rate"], lambda tp, fp, fn, tn: fn / (tp + fn)], sentinel=True)


def gain_curve(rows):
    def share(tp, fp, fn, tn):
        return (tp + fp) / (tp + fp + fn + tn)

    return curve(rows, [share, OF_CELLS["recall"], lambda *c: OF_CELLS["recall"](*c) / share(*c)], sentinel=True)


def best_threshold(rows, metric="f1", at_least=None):
    candidates = threshold_counts(rows)
    if rows and candidates[0][0] < math.inf:
        candidates.insert(0, (math.inf, *cells_at(rows, math.inf)))
    allowed = [
        (at, value)
        for at, *counts in candidates
        if (value := defined(OF_CELLS[metric], *counts)) is not None
        and all((defined(OF_CELLS[other], *counts) or 0) >= limit for other, limit in (at_least or {}).items())
    ]
    return (min if metric == "expected_cost" else max)(allowed, key=lambda point: point[1], default=None)


def calibration_curve(rows, n_bins=10, strategy="uniform"):
    bins = {}
    for row in rows:
        uniform = next(one for one in range(n_bins) if row[1] <= (one + 1) / n_bins)
        quantile = int(n_bins * total([other for other in rows if other[1] < row[1]]) / total(rows))
        bins.setdefault(uniform if strategy == "uniform" else quantile, []).append(row)
    points = []
    for one, held in sorted(bins.items()):
        span = [one / n_bins, (one + 1) / n_bins] if strategy == "uniform" else [p for _, p, _ in held]
        means = weighted_mean(held, lambda y, p: p), weighted_mean(held, lambda y, p: y)
        points.append((min(span), max(span), *means, total(held)))
    return points


FORMS = [
    *(Form(one.__name__, "y", "s", one) for one in (threshold_counts, roc_curve, pr_curve, det_curve, gain_curve)),
    Form("calibration_curve", "y", "s", calibration_curve),
    Form("calibration_curve", "y", "s", calibration_curve, {"n_bins": 3, "strategy": "quantile"}),
    Form("best_threshold", "y", "s", best_threshold),
    Form("best_threshold", "y", "s", best_threshold, {"metric": "expected_cost"}),
    Form("best_threshold", "y", "s", best_threshold, {"metric": "recall", "at_least": {"precision": 0.75}}),
]
