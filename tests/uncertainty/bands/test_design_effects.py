import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe

KINDS = ["roc", "pr", "gain", "calibration"]


@pytest.mark.parametrize("kind", KINDS)
def test_copies_in_a_cluster_add_nothing_to_a_band(scored, kind):
    rows, options = scored.with_row_index(), {"kind": kind, "ci": 0.9} | ({"n_bins": 3} if kind == KINDS[-1] else {})
    plain = pe.curves(rows, "y", "p", **options)
    copied = pe.curves(pl.concat([rows] * 9), "y", "p", cluster="index", **options)
    assert set(copied["method"]) == {"delta"}
    ratios = ((copied["upper"] - copied["lower"]) / (plain["upper"] - plain["lower"])).drop_nans().to_numpy()
    assert np.quantile(ratios, 0.1) > 0.97
    assert np.median(ratios) < 1.1


def test_the_weight_of_a_whole_class_does_not_change_the_roc_band(scored):
    weights = None, 1000 - 999 * pl.col("y").cast(pl.Int64)
    plain, weighted = (pe.curves(scored, "y", "p", sample_weight=one, ci=0.9, method="delta") for one in weights)
    assert weighted["lower"].to_list() == pytest.approx(plain["lower"].to_list(), abs=1e-6)


@pytest.mark.parametrize("kind", ["roc", "calibration"])
def test_the_same_band_on_every_path(scored, run, kind):
    options = {"kind": kind, "max_points": 20, "sample_weight": "w", "cluster": "user", "ci": 0.9}
    alone = pe.curves(scored.filter(g="big"), "y", "p", **options)
    assert alone["lower"].count() > alone.height / 2
    assert_frame_equal(run(pe.curves, scored, "y", "p", by="g", **options).filter(g="big").drop("g"), alone)


@pytest.mark.parametrize("kind", KINDS)
def test_too_few_clusters_or_no_rows(scored, kind):
    band = pe.curves(scored, "y", "p", kind=kind, ci=0.9, cluster=pl.col("user") % 3)
    assert band.select("lower", "method").unique().rows() == [(None, "none: fewer than 5 clusters")]
    assert pe.curves(scored.clear(), "y", "p", kind=kind, ci=0.9, cluster="user").is_empty()
