import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.engine.checksums import checksum

ROWS = pl.DataFrame({"y": [0, 1] * 200, "s": np.linspace(0, 1, 400), "g": ["a", "a", "b", "b"] * 100})
MEDIAN = pe.metric(lambda y, s: s.median(), name="own", higher_is_better=True)


def test_a_checksum_follows_the_rows_and_not_their_order_or_batches():
    rows = ROWS.cast({"g": pl.Categorical})
    assert checksum(rows) == sum(map(checksum, rows.reverse().iter_slices(7))) == checksum(ROWS)
    assert checksum(rows) != checksum(rows.with_columns(pl.col("y").reverse()))
    assert checksum(rows.clear()) == 0


@pytest.mark.parametrize("metric", ["roc_auc", MEDIAN])
def test_passes_never_mix_two_draws(run, metric):
    """The counts of classes and slices are the same in every draw."""
    noise = pl.col("s").map_batches(
        lambda s: pl.Series(np.random.default_rng().random(len(s))), pl.Float64, is_elementwise=True
    )

    def evaluate(rows, **options):
        return pe.evaluate(rows.with_columns(noise), "y", {"a": "s", "b": "s"}, metrics=metric, by="g", **options)

    try:
        found = run(evaluate, ROWS)
    except pe.InputError as error:
        found = str(error)
    if isinstance(found, str):
        assert "different rows when it was read again" in found
    else:
        assert found.n_unique(["g", "value"]) == 2


@pytest.mark.parametrize("metric", ["roc_auc", MEDIAN])
def test_a_callback_that_repeats_itself_is_accepted(run, metric):
    same = pl.col("s").map_batches(lambda s: s, pl.Float64, is_elementwise=True)
    rows = ROWS.cast({"g": pl.Categorical})
    expected = pe.evaluate(rows, "y", "s", metrics=metric, by="g")
    assert_frame_equal(run(pe.evaluate, rows, "y", same, metrics=metric, by="g"), expected)


def test_shuffled_labels_are_refused(tiny_steps):
    with pytest.raises(pe.InputError, match="different rows when it was read again"):
        pe.evaluate(ROWS.lazy(), pl.col("y").shuffle(), "s", metrics="roc_auc", by="g").collect()
