"""A quantile of rows that are held is selected, and equals the one that a sort gives."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.engine.ranking.ranked_rows import Ranking


@pytest.mark.parametrize("by", [None, "group"])
@pytest.mark.parametrize("n_rows", [599, 600])
def test_selecting_agrees_with_sorting(request, monkeypatch, scored, by, n_rows):
    rows = scored.head(n_rows).with_columns(group=pl.int_range(n_rows) % 7)
    metrics = ["median_absolute_error", "d2_absolute_error", pe.metric("d2_pinball", quantile=0.9)]
    with monkeypatch.context() as patched:
        patched.delattr(Ranking, "sort")
        selected = pe.evaluate(rows, "w", "p", metrics=metrics, by=by)
    request.getfixturevalue("tiny_steps")
    assert_frame_equal(selected, pe.evaluate(rows, "w", "p", metrics=metrics, by=by), rel_tol=1e-12, abs_tol=1e-14)
