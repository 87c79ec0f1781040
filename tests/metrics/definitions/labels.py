"""The metrics of predicted labels."""

import math
from fractions import Fraction
from functools import partial
from statistics import mean

import polars as pl

from plframe_eval.inputs.columns import as_expr
from tests.metrics.definitions.form import Form, cells, defined, total, weighted_mean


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
    "jaccard": lambda tp, fp, fn, tn: tp / (tp + fp + fn),
    "npv": lambda tp, fp, fn, tn: tn / (tn + fn),
    "flag_rate": lambda tp, fp, fn, tn: (tp + fp) / (tp + fp + fn + tn),
    "hamming_loss": lambda tp, fp, fn, tn: (fp + fn) / (tp + fp + fn + tn),
    "positive_likelihood_ratio": lambda tp, fp, fn, tn: tp / (tp + fn) / (fp / (fp + tn)),
    "negative_likelihood_ratio": lambda tp, fp, fn, tn: fn / (tp + fn) / (tn / (fp + tn)),
    "net_benefit": lambda tp, fp, fn, tn, risk=0.5: (tp - fp * Fraction(risk / (1 - risk))) / (tp + fp + fn + tn),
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
    if name in ("accuracy", "hamming_loss", "balanced_accuracy", "mcc", "cohen_kappa"):
        right = weighted_mean(rows, lambda y, p: y == p)
        actual = [(tp + fn) / total(rows) for tp, _, fn, _ in counts]
        called = [(tp + fp) / total(rows) for tp, fp, _, _ in counts]
        chance = sum(a * c for a, c in zip(actual, called, strict=True))
        recalls = [tp / (tp + fn) for tp, _, fn, _ in counts if tp + fn]
        return {
            "accuracy": lambda: right,
            "hamming_loss": lambda: 1 - right,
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


def in_top(rows, top):
    """Each row twice, as called positive and as not, with its weight shared as its tie is by the limit."""
    for y, p, w in rows:
        score = p[0] if isinstance(p, tuple) else p
        scores = [(None, q[0] if isinstance(q, tuple) else q, v) for _, q, v in rows]
        above, tied = total(scores, lambda _, s, at=score: s > at), total(scores, lambda _, s, at=score: s == at)
        part = min(max((Fraction(top) * total(rows) - above) / tied, 0), 1)
        yield from [((y, p), True, Fraction(w) * part), ((y, p), False, Fraction(w) * (1 - part))]


def of_top(name, rows, top):
    return OF_CELLS[name](*cells([(y, called, w) for (y, _), called, w in in_top(rows, top)]))


def own_costs(rows, cost_fn, threshold=None, top=None):
    called = list(in_top(rows, top)) if threshold is None else [((y, p), p[0] >= threshold, w) for y, p, w in rows]
    return weighted_mean(called, lambda row, flagged: (1 - row[0]) if flagged else row[0] * row[1][1])


def weighted_kappa(rows, weights):
    power = {"linear": 1, "quadratic": 2}[weights]
    any_two = [(y, p, Fraction(w) * Fraction(v)) for y, _, w in rows for _, p, v in rows]
    observed, expected = (weighted_mean(pairs, lambda y, p: abs(y - p) ** power) for pairs in (rows, any_two))
    return 1 - observed / expected


def of_sets(name, rows, average=None):
    """Each grade stands for the labels that `sets` gives it."""
    rows = [(*({one + 2, one // 2 * 2 + 2} for one in (y, p)), w) for y, p, w in rows]
    if name == "accuracy":
        return weighted_mean(rows, lambda y, p: y == p)
    if average == "samples":
        return weighted_mean(rows, lambda y, p: OF_CELLS[name](Fraction(len(y & p)), len(p - y), len(y - p), None))
    labels = {label for y, p, _ in rows for label in y | p}
    if name == "hamming_loss":
        return weighted_mean(rows, lambda y, p: Fraction(len(y ^ p), len(labels)))
    values = [OF_CELLS[name](*cells([(one in y, one in p, w) for y, p, w in rows])) for one in labels]
    return sum(values) / len(values)


def sets(*columns):
    grades = [as_expr(column).cast(pl.Int64) for column in columns]
    return [pl.concat_list(grade + 2, grade // 2 * 2 + 2) for grade in grades]


def of_several_a_row(name, **options):
    return Form(name, "grade", "called", partial(of_sets, name), options, sets)


def binary(name, **options):
    return Form(name, "y", "s", partial(of_labels, name), {"threshold": 0.5, **options})


def of_several(name, average="macro", **options):
    return Form(name, "grade", "called", partial(of_classes, name), {"average": average, **options})


AVERAGED = [name for name in OF_CELLS if name not in ("fbeta", "expected_cost", "net_benefit", "confusion_matrix")]
FORMS = [
    *(form(name) for name in AVERAGED for form in (binary, of_several)),
    *(form("fbeta", beta=2) for form in (binary, of_several)),
    *(of_several("precision", average) for average in ("micro", "weighted", "per_class")),
    binary("f1", average="macro"),
    binary("specificity", average="micro"),
    binary("precision", average="weighted"),
    binary("confusion_matrix"),
    binary("net_benefit"),
    binary("net_benefit", risk=0.2),
    *(Form(name, "y", "s", partial(of_top, name), {"top": 0.25}) for name in ("precision", "recall", "expected_cost")),
    Form("mcc", "y", "s", partial(of_top, "mcc"), {"top": 0.75}),
    *(
        Form("expected_cost", "y", "s", own_costs, {"cost_fn": "grade", **cut})
        for cut in ({"threshold": 0.5}, {"top": 0.25})
    ),
    *(Form("cohen_kappa", "grade", "called", weighted_kappa, {"weights": one}) for one in ("linear", "quadratic")),
    *map(of_several_a_row, ["accuracy", "hamming_loss"]),
    of_several_a_row("f1", average="macro"),
    of_several_a_row("jaccard", average="samples"),
    binary("expected_cost"),
    binary("expected_cost", cost_fn=5, cost_tp=-2),
    Form("class_confusion", "grade", "called", class_confusion),
]
