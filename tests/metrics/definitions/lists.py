"""The metrics of ranked lists."""

import itertools
import math
from functools import partial
from statistics import mean

from tests.metrics.definitions.form import Form, thresholds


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


def form(name, **options):
    return Form(name, "grade", "s", partial(of_list, name), options)


FORMS = [*(form(name, k=3) for name in OF_ORDER), form("ndcg", k=None), form("reciprocal_rank", k=None)]
