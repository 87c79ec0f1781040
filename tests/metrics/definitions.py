"""Each metric and curve by its definition, in exact fractions and with no thought for speed.

A definition takes a list of `(truth, prediction, weight)` with weights above zero. Dividing by zero means undefined.
"""

import itertools
import math
import sys
from fractions import Fraction
from statistics import mean


def total(rows, term=lambda y, p: 1):
    return sum((Fraction(w) * Fraction(term(y, p)) for y, p, w in rows), Fraction(0))


def weighted_mean(rows, term):
    return total(rows, term) / total(rows)


def defined(definition, *args, **options):
    try:
        return definition(*args, **options)
    except ZeroDivisionError:
        return None


def cells(rows):
    kinds = [(True, True), (False, True), (True, False), (False, False)]
    return [total([row for row in rows if (row[0], row[1]) == kind]) for kind in kinds]


def cells_at(rows, threshold):
    return cells([(y, s >= threshold, w) for y, s, w in rows])


def thresholds(rows):
    return sorted({s for _, s, _ in rows}, reverse=True)


def kappa(tp, fp, fn, tn):
    n = tp + fp + fn + tn
    chance = ((tp + fp) * (tp + fn) + (tn + fn) * (tn + fp)) / n**2
    return ((tp + tn) / n - chance) / (1 - chance)


def correlation(covariance, variances):
    return math.sqrt(covariance**2 / variances) * (1 if covariance > 0 else -1)


OF_CELLS = {
    "accuracy": lambda tp, fp, fn, tn: (tp + tn) / (tp + fp + fn + tn),
    "balanced_accuracy": lambda tp, fp, fn, tn: (tp / (tp + fn) + tn / (tn + fp)) / 2,
    "precision": lambda tp, fp, fn, tn: tp / (tp + fp),
    "recall": lambda tp, fp, fn, tn: tp / (tp + fn),
    "specificity": lambda tp, fp, fn, tn: tn / (tn + fp),
    "false_positive_rate": lambda tp, fp, fn, tn: fp / (tn + fp),
    "f1": lambda tp, fp, fn, tn: 2 * tp / (2 * tp + fp + fn),
    "fbeta": lambda tp, fp, fn, tn, beta: (1 + beta**2) * tp / ((1 + beta**2) * tp + beta**2 * fn + fp),
    "mcc": lambda tp, fp, fn, tn: correlation(tp * tn - fp * fn, (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)),
    "cohen_kappa": kappa,
    "expected_cost": lambda tp, fp, fn, tn, cost_fn=1, cost_tp=0: (
        (fp + cost_fn * fn + cost_tp * tp) / (tp + fp + fn + tn)
    ),
    "confusion_matrix": lambda *counts: counts,
}


def of_labels(name, rows, threshold, average=None, **options):
    called = [(y, s >= threshold, w) for y, s, w in rows]
    return of_classes(name, called, average) if average else OF_CELLS[name](*cells(called), **options)


def of_classes(name, rows, average, **options):
    classes = sorted({label for y, p, _ in rows for label in (y, p)})
    counts = [cells([(y == one, p == one, w) for y, p, w in rows]) for one in classes]
    values = [defined(OF_CELLS[name], *one, **options) for one in counts]
    if average == "per_class":
        return [(str(one), value) for one, value in zip(classes, values, strict=True)]
    if name in ("accuracy", "balanced_accuracy", "mcc", "cohen_kappa"):
        right = weighted_mean(rows, lambda y, p: y == p)
        actual = [(tp + fn) / total(rows) for tp, _, fn, _ in counts]
        called = [(tp + fp) / total(rows) for tp, fp, _, _ in counts]
        chance = sum(a * c for a, c in zip(actual, called, strict=True))
        recalls = [tp / (tp + fn) for tp, _, fn, _ in counts if tp + fn]
        return {
            "accuracy": lambda: right,
            "balanced_accuracy": lambda: mean(recalls) if len(recalls) > 1 else None,
            "cohen_kappa": lambda: (right - chance) / (1 - chance),
            "mcc": lambda: correlation(
                right - chance, (1 - sum(a * a for a in actual)) * (1 - sum(c * c for c in called))
            ),
        }[name]()
    if average == "micro":
        return OF_CELLS[name](*(sum((one[cell] for one in counts), Fraction(0)) for cell in range(4)), **options)
    weights = [tp + fn if average == "weighted" else 1 for tp, _, fn, _ in counts]
    return weighted_mean([(v, None, w) for v, w in zip(values, weights, strict=True) if v is not None], lambda v, _: v)


def class_confusion(rows):
    pairs = sorted({(y, p) for y, p, _ in rows})
    return [(str(y), str(p), total([row for row in rows if row[:2] == (y, p)])) for y, p in pairs]


def threshold_counts(rows):
    return [(threshold, *cells_at(rows, threshold)) for threshold in thresholds(rows)]


def curve(rows, fields, sentinel):
    first = [(math.inf, *cells([(y, False, w) for y, _, w in rows]))] if sentinel and rows else []
    return [(at, *(defined(field, *counts) for field in fields)) for at, *counts in first + threshold_counts(rows)]


def roc_curve(rows):
    return curve(rows, [OF_CELLS["false_positive_rate"], OF_CELLS["recall"]], sentinel=True)


def pr_curve(rows):
    return curve(rows, [OF_CELLS["recall"], OF_CELLS["precision"]], sentinel=False)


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


def log_of(probability):
    return math.log(min(max(probability, sys.float_info.epsilon), 1 - sys.float_info.epsilon))


def log_loss(rows):
    return -weighted_mean(rows, lambda y, p: log_of(p if y else 1 - p))


def bernoulli_log_likelihood(rows):
    return -log_loss(rows) * total(rows)


def brier(rows):
    return weighted_mean(rows, lambda y, p: (y - p) ** 2)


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


def calibration_error(rows, **bins):
    return weighted_mean([point[2:] for point in calibration_curve(rows, **bins)], lambda p, y: abs(p - y))


def of_class_scores(name, rows, multiclass="ovr", **options):
    """The truth is a class's position, and the prediction a tuple of scores."""
    if name == "log_loss":
        return -weighted_mean(rows, lambda y, p: log_of(p[y]))
    if name == "brier":
        return weighted_mean(rows, lambda y, p: sum(((y == one) - p[one]) ** 2 for one in range(3)))
    if name in OF_CELLS:
        return of_classes(name, [(y, p.index(max(p)), w) for y, p, w in rows], "macro", **options)
    among = itertools.permutations(range(3), 2) if multiclass == "ovo" else [(one, 0, 1, 2) for one in range(3)]
    values = [defined(globals()[name], [(y == c[0], p[c[0]], w) for y, p, w in rows if y in c]) for c in among]
    return weighted_mean([(value, None, 1) for value in values if value is not None], lambda value, _: value)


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


def discounted(gains):
    return sum(gain / math.log2(rank + 2) for rank, gain in enumerate(gains))


OF_ORDER = {
    "precision_at_k": lambda gains, k: sum(gain > 0 for gain in gains[:k]) / k,
    "recall_at_k": lambda gains, k: sum(gain > 0 for gain in gains[:k]) / sum(gain > 0 for gain in gains),
    "hit_rate_at_k": lambda gains, k: float(any(gains[:k])),
    "ndcg": lambda gains, k: discounted(gains[:k]) / discounted(sorted(gains, reverse=True)[:k]),
    "reciprocal_rank": lambda gains, k: next((1 / (rank + 1) for rank, gain in enumerate(gains[:k]) if gain), 0),
}


def of_list(name, rows, k=None):
    """The mean over every order that the scores allow."""
    if not any(gain for gain, _, _ in rows):
        return None
    ties = [set(itertools.permutations([gain for gain, s, _ in rows if s == at])) for at in thresholds(rows)]
    return mean(OF_ORDER[name](sum(order, ()), k) for order in itertools.product(*ties))
