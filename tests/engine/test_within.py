import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import plframe_eval as pe


@pytest.mark.parametrize(("run", "weight"), [("memory", None), ("disk", "w"), ("dask", "w")], indirect=["run"])
def test_group_auc_is_the_weighted_mean_over_users_with_both_classes(run, scored, weight):
    rows = scored.with_columns(half=pl.col("p") > 0.3, w=pl.col("w").clip(0, 2) if weight else 1.0)
    result = run(pe.evaluate, rows, "y", "tied", metrics="roc_auc", by="half", within="user", sample_weight=weight)
    for found in result.iter_rows(named=True):
        users = rows.filter(half=found["half"]).partition_by("user")
        mixed = [one for one in users if one.filter(pl.col("w") > 0)["y"].n_unique() == 2]
        values = [roc_auc_score(one["y"], one["tied"], sample_weight=one["w"]) for one in mixed]
        assert found["value"] == pytest.approx(np.average(values, weights=[one["w"].sum() for one in mixed]))
        assert (found["n_strata"], found["n_undefined_strata"]) == (len(mixed), len(users) - len(mixed))
    assert result["half", "n"].rows() == rows["half"].value_counts().sort("half").rows()


def test_a_mean_of_rows_is_the_same_within_any_strata(scored):
    options = {"metrics": ["brier", "accuracy"], "threshold": 0.5, "sample_weight": "w", "by": "g"}
    pooled = pe.evaluate(scored, "y", "p", **options)
    assert_frame_equal(pe.evaluate(scored, "y", "p", within=["user", "tied"], **options)[pooled.columns], pooled)


def test_a_model_that_only_knows_the_stratum_loses_within_it():
    rows = pl.DataFrame({"month": [0] * 4 + [1] * 4, "y": [0, 0, 0, 1, 0, 1, 1, 1], "s": [1, 2, 3, 4, 1, 2, 3, 4]})
    result = pe.compare(rows, "y", {"ranks": "s", "month": "month"}, within="month")
    assert result["baseline_value", "value", "n", "n_strata"].row(0) == (1, 0.5, 8, 2)


def test_each_class_has_its_own_strata():
    rows = pl.DataFrame({"g": [0, 0, 1, 1, 1, 1], "y": list("abaacc"), "p": list("ababcc")})
    result = pe.evaluate(rows, "y", "p", metrics="recall", average="per_class", within="g")
    assert result["metric", "value", "n", "n_strata"].rows() == [
        ("recall[a]", pytest.approx(2 / 3), 6, 2),
        ("recall[b]", 1, 6, 1),
        ("recall[c]", 1, 6, 1),
    ]


def test_lists_are_ranked_within_strata(scored):
    options = {"metrics": pe.metric("ndcg", k=2), "query": "user"}
    halves = pe.evaluate(scored, "y", "p", by=pl.col("user") % 2, **options)
    result = pe.evaluate(scored, "y", "p", within=pl.col("user") % 2, **options)
    assert result["value"].item() == pytest.approx(np.average(halves["value"], weights=halves["n"]))
    assert result["n_queries"].item() == halves["n_queries"].sum()


def test_a_null_stratum_is_a_missing_value(scored):
    with pytest.raises(pe.InputError, match=r'"g" has .* missing values'):
        pe.evaluate(scored, "y", "p", metrics="roc_auc", within="g")
    dropped = pe.evaluate(scored, "y", "p", metrics="roc_auc", within="g", missing="drop")
    assert_frame_equal(dropped, pe.evaluate(scored.drop_nulls("g"), "y", "p", metrics="roc_auc", within="g"))


@pytest.mark.parametrize("options", [{}, {"ci": 0.9}, {"ci": 0.9, "cluster": "tied"}])
def test_no_rows_give_null_or_no_slices(scored, options):
    options = {"metrics": "roc_auc", "within": "user", **options}
    assert pe.evaluate(scored.clear(), "y", "p", **options)["value", "n", "n_strata"].rows() == [(None, 0, 0)]
    assert pe.evaluate(scored.clear(), "y", "p", by="g", **options).is_empty()
