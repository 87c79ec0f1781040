import numpy as np
import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.engine.ranking import shared_sorts
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.uncertainty.delta.knots import _locate


@pytest.mark.parametrize(("separation", "decimals"), [(1, 9), (5.5, 9), (1, 0)])
def test_knots_lose_little_of_delongs_exact_error(separation, decimals):
    random = np.random.default_rng(0)
    y = random.random(40_000) < 0.5
    a = random.normal(y * separation)
    rows = pl.DataFrame({"y": y, "a": a.round(decimals), "b": random.normal(a, 0.2)})
    by_knots, exact = (pe.compare(rows, "y", ["a", "b"], method=method) for method in ("delta", "delong"))
    assert by_knots["statistic"].item() == pytest.approx(exact["statistic"].item(), rel=0.02)


@pytest.mark.parametrize("dtype", [pl.Int16, pl.Float32, pl.Decimal(10, 2)])
def test_only_the_order_of_the_scores_matters(scored, dtype):
    rows = scored.select("y", "w", "g", rank=pl.col("tied").rank("dense").cast(pl.Int64) - 3, tied="tied")
    options = {"metrics": "average_precision", "sample_weight": "w", "by": "g", "ci": 0.9}
    ranked, given = (pe.evaluate(rows, "y", score, **options) for score in (pl.col("rank").cast(dtype), "tied"))
    assert ranked["lower"].to_list() == pytest.approx(given["lower"].to_list())


def test_knots_without_room_leave_the_other_methods(scored, monkeypatch):
    monkeypatch.setattr(shared_sorts, "size_of", lambda steps: 2**60)
    result = pe.evaluate(scored.head(40), "y", "p", metrics=["roc_auc", "ks"], ci=0.9, n_resamples=20)
    assert result["method"].to_list() == ["delong", "bootstrap"]


def test_scores_that_floats_cannot_tell_apart_are_resampled(scored):
    huge = pl.col("p").rank("dense").cast(pl.Int64) + 2**62
    result = pe.evaluate(scored, "y", huge, metrics="average_precision", ci=0.9, n_resamples=20)
    assert result["method"].item() == "bootstrap"


@pytest.mark.parametrize("scale", [1, 1e-320, 1e-200, 3e307])
@pytest.mark.parametrize("ends", [[], [np.inf], [-np.inf]])
@pytest.mark.parametrize("n_knots", [200, 1, 0])
def test_many_rows_are_placed_by_the_knots_above_and_at_them(scale, ends, n_knots):
    drawn = np.random.default_rng(0).normal(size=40_000) * scale
    knots = np.unique([*drawn[:n_knots], *ends])
    scores = np.r_[drawn, np.nextafter(knots, np.inf), np.nextafter(knots, -np.inf), np.inf, -np.inf, 0.0, -0.0]
    rows = pl.DataFrame({"score": [*scores, None]}).with_columns(pl.lit(0, pl.get_index_type()).alias(SLICE))
    columns = {"score": pl.col("score"), "truth": pl.lit(False), "counted": pl.col("score").is_not_null()}
    placed = _locate(np.r_[knots[::-1], -np.inf], np.array([0, len(knots) + 1]), columns, rows)
    segments = 2 * len(knots) - knots.searchsorted(scores, "left") - knots.searchsorted(scores, "right")
    assert placed.to_list() == [*(2 * segments), None]
