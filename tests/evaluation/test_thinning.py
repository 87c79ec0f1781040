import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.engine.workers.budget import Budget


@pytest.fixture(scope="module")
def long_curves():
    random = np.random.default_rng(0)
    y = random.random(30_000) < 0.1
    return pl.DataFrame(
        {"y": y, "s": random.normal(2 * y), "g": random.choice(5, len(y), p=[0.4, 0.1, 0.001, 0.2, 0.299])}
    )


@pytest.mark.parametrize("kind", ["roc", "pr", "gain", "counts"])
@pytest.mark.parametrize("max_points", [2, 7, 100])
def test_a_thinned_curve_keeps_its_ends_and_only_true_points(long_curves, kind, max_points):
    whole = pe.curves(long_curves, "y", "s", kind=kind, by="g")
    thinned = pe.curves(long_curves, "y", "s", kind=kind, by="g", max_points=max_points)
    assert_frame_equal(thinned, whole.join(thinned, on=["g", "threshold"], how="semi", maintain_order="left"))

    def outline(curves):
        return curves.group_by("g", maintain_order=True).agg(pl.len(), pl.col("threshold").gather([0, -1]))

    assert_frame_equal(outline(thinned), outline(whole).with_columns(pl.col("len").clip(upper_bound=max_points)))


def test_a_thinned_roc_keeps_its_shape(long_curves):
    whole, thinned = (pe.curves(long_curves, "y", "s", max_points=points) for points in (None, 200))
    along, across = pl.col("tpr") + pl.col("fpr"), pl.col("tpr") - pl.col("fpr")
    (x, y), (kept_x, kept_y) = (curve.select(x=along, y=across) for curve in (whole, thinned))
    assert np.abs(np.interp(x, kept_x, kept_y) - y.to_numpy()).max() < 0.002


def test_every_corner_is_kept_when_they_fit():
    runs = [5000, 1, 1, 9000, 3000, 7000]
    frame = pl.DataFrame({"y": np.repeat([1, 0] * 3, runs), "s": -np.arange(sum(runs))})
    thinned = pe.curves(frame, "y", "s", kind="counts", max_points=7)
    assert (thinned["tp"] + thinned["fp"]).to_list() == [1, *np.cumsum(runs)]


@pytest.mark.parametrize("block_rows", [700, 5000, 20_000])
def test_thinning_does_not_depend_on_how_the_rows_were_cut(long_curves, monkeypatch, block_rows):
    expected = pe.curves(long_curves, "y", "s", by="g", max_points=40)
    monkeypatch.setattr(Budget, "block_rows", block_rows)
    assert_frame_equal(pe.curves(long_curves, "y", "s", by="g", max_points=40), expected, check_exact=True)
