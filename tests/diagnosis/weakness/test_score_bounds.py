"""The bounds only save time: the search must find what it finds when it scores every slice."""

import numpy as np
import polars as pl
import pytest

from plframe_eval.diagnosis.weakness import slice_search
from plframe_eval.diagnosis.weakness.conditions import binned
from plframe_eval.diagnosis.weakness.score_bounds import ScoreBounds


def mixed_case(seed, n_columns=7):
    """Columns of several kinds, losses that may be skewed or high in a box, a depth, and the fewest rows."""
    random = np.random.default_rng(seed)
    n = int(random.choice([70, 300, 1500]))
    x = random.normal(size=(n_columns, n))
    kinds = [
        lambda values: pl.Series(values),
        lambda values: pl.Series(values.round(1)),
        lambda values: pl.Series(np.where(random.random(n) < 0.2, np.nan, values)),
        lambda values: pl.Series(values.round()).cast(pl.String),
        lambda values: pl.Series(values > 0.5),
    ]
    min_rows = int(random.choice([1, 10, 30]))
    columns = [binned(kinds[random.integers(5)](values), is_category=False, min_rows=min_rows) for values in x]
    losses = random.normal(size=n) if seed % 2 else random.lognormal(size=n)
    losses += random.choice([0, 1, 3]) * ((np.abs(x[0]) < 0.7) & (np.abs(x[1] - 0.3) < 0.8))
    return columns, losses - losses.mean(), int(random.integers(1, 4)), min_rows


def finds_of(case):
    return [(find.score, find.conditions) for find in slice_search.SliceSearch(*case).slices(3)]


def finds_with_verdict(monkeypatch, case, may_reach):
    """The finds if the bounds say the same of every slice."""

    class Blind(ScoreBounds):
        def columns_reaching(self, running, z_squared):
            return np.full(len(z_squared), may_reach)

        def pairs_reaching(self, running, first, z_squared):
            return np.full((len(z_squared), running.shape[-1]), may_reach)

    with monkeypatch.context() as patch:
        patch.setattr(slice_search, "ScoreBounds", Blind)
        return finds_of(case)


def test_bounds_that_rule_out_too_much_would_be_noticed(monkeypatch):
    assert any(finds_of(case) != finds_with_verdict(monkeypatch, case, False) for case in map(mixed_case, range(12)))


@pytest.mark.parametrize("seed", range(12))
def test_the_bounds_change_no_find(monkeypatch, seed):
    case = mixed_case(seed, n_columns=24 if seed % 4 == 3 else 7)
    assert finds_of(case) == finds_with_verdict(monkeypatch, case, True)
