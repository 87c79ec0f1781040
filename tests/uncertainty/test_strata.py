import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import plframe_eval as pe


@pytest.fixture(scope="module")
def rows():
    """Errors that depend on the user, who appears in every month."""
    random, n = np.random.default_rng(0), 1200
    user, month = np.arange(n) % 100, np.arange(n) // 300
    old, new = 9 + random.normal(size=(2, 100))[:, user] + random.normal(size=(2, n))
    return pl.DataFrame({"y": 0, "old": old, "new": new + month / 2, "user": user, "month": month, "w": 1 + user % 3})


def error(table):
    return (table["difference"] / table["statistic"]).item()


def test_many_small_strata_give_students_test_of_their_values(rows):
    result = pe.compare(rows, "y", ["old", "new"], metric="mae", within="user")
    means = rows.group_by("user").mean()
    test = stats.ttest_rel(means["new"], means["old"])
    assert result["method"].item() == "strata"
    assert result["statistic"].item() == pytest.approx(test.statistic)
    # The strata's slight skew lengthens one side.
    assert result["lower", "upper"].row(0) == pytest.approx(tuple(test.confidence_interval()), abs=0.01)


@pytest.mark.parametrize(
    ("within", "cluster"),
    [("month", None), ("month", "user"), ("month", ["user", "month"]), ("user", "user"), (["user", "month"], "user")],
)
def test_a_mean_of_rows_has_about_its_pooled_error(rows, within, cluster):
    options = {"metric": "mae", "cluster": cluster, "sample_weight": "w"}
    pooled = pe.compare(rows, "y", ["old", "new"], **options)
    assert error(pe.compare(rows, "y", ["old", "new"], within=within, **options)) == pytest.approx(
        error(pooled), rel=0.03
    )


def test_every_path_gives_the_same_bounds(run, rows):
    options = {"metrics": "rmse", "within": "month", "cluster": "user", "sample_weight": "w", "ci": 0.9}
    expected = pe.evaluate(rows[::3], "y", "old", **options)
    assert expected.select(pl.col("value").is_between("lower", "upper", "none")).item()
    assert_frame_equal(run(pe.evaluate, rows[::3], "y", "old", **options), expected)


def test_a_slice_has_the_same_bounds_in_any_company(rows):
    rows = rows.with_columns(
        stratum=pl.when(pl.col("month") < 2).then("user").otherwise("month"), late=pl.col("month") > 1
    )
    options = {"metrics": "rmse", "within": "stratum", "by": "late", "ci": 0.9}
    together = pe.evaluate(rows, "y", "old", **options)
    assert together["method"].to_list() == ["strata", "delta"]
    assert_frame_equal(
        together, pl.concat(pe.evaluate(one, "y", "old", **options) for one in rows.partition_by("late"))
    )


@pytest.mark.parametrize("cluster", [None, "user"])
def test_an_own_metric_has_about_the_error_of_the_librarys(rows, cluster):
    own = pe.metric(lambda y, p: (y - p).abs().mean(), name="own", higher_is_better=False)
    result = pe.evaluate(rows, "y", "old", metrics=[own, "mae"], within="month", cluster=cluster, ci=0.9)
    assert result["method"].to_list() == ["bootstrap", "delta"]
    resampled, linear = result["upper"] - result["lower"]
    assert resampled == pytest.approx(linear, rel=0.15)


def test_too_few_units_give_no_bounds(rows):
    result = pe.evaluate(rows, "y", "old", metrics="mae", within="month", cluster="month", ci=0.9)
    assert result["lower", "upper", "method"].row(0) == (None, None, "none: fewer than 5 clusters")


def test_identical_models_do_not_differ(rows):
    result = pe.compare(rows, "y", {"old": "old", "copy": "old"}, metric="mae", within="month")
    assert result["difference", "lower", "upper", "p_value"].row(0) == (0, 0, 0, 1)


def test_a_formula_for_one_sample_is_refused(scored):
    with pytest.raises(pe.InputError, match=r'method="delong" does not apply .* or within='):
        pe.compare(scored, "y", ["p", "tied"], within="user", method="delong")
