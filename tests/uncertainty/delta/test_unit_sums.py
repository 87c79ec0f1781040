import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import plframe_eval as pe
from plframe_eval.uncertainty.delta import unit_sums
from plframe_eval.uncertainty.variance import units


@pytest.fixture(autouse=True, params=[1, 2**20], ids=["indexed", "hashed"])
def grouping(request, monkeypatch):
    """Every test runs with both ways of summing clusters that are close whole numbers."""
    monkeypatch.setattr(unit_sums, "_LEAST_INDEXED", request.param)


@pytest.fixture(scope="module")
def rows():
    random, user = np.random.default_rng(0), np.arange(3000) % 1000
    shift = random.normal(size=1000)[user]
    return pl.DataFrame({"y": 0.0, "a": 9 + random.normal(size=3000), "b": 9 + random.normal(shift), "user": user})


def paired(rows, cluster="user", **options):
    return pe.compare(rows, "y", ["a", "b"], metric="mae", cluster=cluster, **options)


@pytest.mark.parametrize("cluster", ["user", pl.col("user") * -(10**12), pl.col("user").cast(pl.String)])
def test_equal_clusters_get_the_t_test_of_their_means(rows, cluster):
    means = rows.group_by("user").mean()
    assert paired(rows, cluster)["statistic"].item() == pytest.approx(stats.ttest_rel(means["b"], means["a"]).statistic)


def test_merged_clusters_are_the_same_on_every_path(rows, run, monkeypatch):
    exact = paired(rows)["statistic"].item()
    monkeypatch.setattr(units, "MOST_UNITS", 1024)
    merged = run(paired, rows)
    assert_frame_equal(merged, paired(rows.reverse()), rel_tol=1e-9)
    assert merged["statistic"].item() != pytest.approx(exact)
    assert merged["statistic"].item() == pytest.approx(exact, rel=0.15)
    assert paired(rows, seed=1)["statistic"].item() != pytest.approx(merged["statistic"].item())


def test_dropped_and_weightless_rows_are_as_if_absent(scored):
    rows = scored.with_columns(
        p=pl.when(pl.col("tied") != 2).then("p").otherwise(float("nan")),
        user=pl.when(pl.col("user") > 1).then("user"),
        w=pl.col("w").sign() * (pl.col("user") != 7),
    )
    options = {"metrics": ["roc_auc", "brier", "f1", "r2"], "threshold": 0.4, "cluster": "user", "ci": 0.9}
    dropped = pe.evaluate(rows, "y", "p", missing="drop", sample_weight="w", **options)
    clean = rows.drop_nulls("user").drop_nans("p").filter(pl.col("w") > 0)
    assert_frame_equal(dropped.drop("n"), pe.evaluate(clean, "y", "p", **options).drop("n"), rel_tol=1e-6)
