"""The metrics of ranked lists."""

import itertools
import math
from functools import partial
from statistics import mean

from tests.metrics.definitions.form import Form, thresholds


def discounted(gains):
    return sum(gain / math.log2(rank + 2) for rank, gain in enumerate(gains))


def average_precision(gains, k, denominator="relevant"):
    ranks = [rank for rank, gain in enumerate(gains, start=1) if gain]
    summed = sum(found / rank for found, rank in enumerate(ranks, start=1) if k is None or rank <= k)
    return summed / (min(k, len(ranks)) if denominator == "k" else len(ranks))


OF_ORDER = {
    "average_precision_at_k": average_precision,
    "dcg": lambda gains, k: discounted(gains[:k]),
    "precision_at_k": lambda gains, k: sum(gain > 0 for gain in gains[:k]) / k,
    "recall_at_k": lambda gains, k: sum(gain > 0 for gain in gains[:k]) / sum(gain > 0 for gain in gains),
    "hit_rate_at_k": lambda gains, k: float(any(gains[:k])),
    "ndcg": lambda gains, k: discounted(gains[:k]) / discounted(sorted(gains, reverse=True)[:k]),
    "reciprocal_rank": lambda gains, k: next((1 / (rank + 1) for rank, gain in enumerate(gains[:k]) if gain), 0),
}


def of_list(name, rows, k=None, gain="linear", **options):
    """The mean over every order that the scores allow."""
    if not any(gain for gain, _, _ in rows):
        return None
    if gain == "exponential":
        rows = [(2**grade - 1, s, w) for grade, s, w in rows]
    ties = [set(itertools.permutations([gain for gain, s, _ in rows if s == at])) for at in thresholds(rows)]
    return mean(OF_ORDER[name](sum(order, ()), k, **options) for order in itertools.product(*ties))


def form(name, **options):
    return Form(name, "grade", "s", partial(of_list, name), options)


FORMS = [
    *(form(name, k=3) for name in OF_ORDER),
    *(form(name, k=None) for name in ("ndcg", "reciprocal_rank", "average_precision_at_k")),
    form("ndcg", k=3, gain="exponential"),
    form("average_precision_at_k", k=3, denominator="k"),
]
