import polars as pl

import plframe_eval as pe
from plframe_eval.splits.plans.schemes import columns_read


def test_columns_read():
    assert columns_read([pe.kfold(2, group=["a", "b"]), pe.forward_splits("t", known_at="a")]) == ["a", "b", "t"]
    assert columns_read(pl.nth(0)) is None
