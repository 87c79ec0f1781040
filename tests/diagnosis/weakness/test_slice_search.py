"""The search on losses whose weak slice is known."""

import numpy as np
import polars as pl

from plframe_eval.diagnosis.weakness.conditions import binned
from plframe_eval.diagnosis.weakness.slice_search import SliceSearch


def test_a_pair_is_cut_at_its_own_columns_values():
    random = np.random.default_rng(0)
    n = 6400
    age, size = random.permutation(np.indices((40, 40)).reshape(2, -1).repeat(4, axis=1), axis=1)
    # The noise comes first, and has as many coarse bins as the whole numbers, but six times the fine ones.
    values = [*random.normal(size=(2, n)), age, size]
    columns = [binned(pl.Series(column), is_category=False, min_rows=30) for column in values]
    assert len({column.coarse.size for column in columns}) == 1
    is_old = age >= 30
    is_large = size >= 30
    # Neither column tells anything by itself.
    losses = (is_old - 0.25) * (is_large - 0.25)
    (find,) = SliceSearch(columns, losses, max_depth=2, min_rows=30).slices(1)
    assert find.rows.tolist() == np.flatnonzero(is_old & is_large).tolist()
