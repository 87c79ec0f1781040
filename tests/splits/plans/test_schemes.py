import polars as pl

import plframe_eval as pe
from plframe_eval.splits.plans.schemes import columns_read


def test_columns_read():
    assert columns_read([pe.kfold(2, group=["a", "b"]), pe.forward_splits("t", known_at="a")]) == ["a", "b", "t"]
    assert columns_read(pl.nth(0)) is None


def test_a_notebook_shows_the_options_as_text():
    shown = pe.forward_splits("<day>", every="1w", horizon="14d")._repr_html_()
    assert "<li>time: &lt;day&gt;</li><li>periods: every 1w</li><li>min_train: 1</li><li>horizon: 14d</li>" in shown
