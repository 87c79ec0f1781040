from functools import partial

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


EQUAL = {"within": "benchmark", "within_weight": "equal"}


def benchmarks(sizes, chances, n_samples=1):
    """Right and wrong answers, in as many independent samples."""
    benchmark = np.tile(np.repeat(np.arange(len(sizes)), sizes), n_samples)
    right = np.random.default_rng(0).random(len(benchmark)) < np.array(chances)[benchmark]
    return pl.DataFrame({"sample": np.arange(n_samples).repeat(sum(sizes)), "benchmark": benchmark, "right": right})


def test_equal_strata_give_the_plain_mean_and_add_only_their_own_variances(rows):
    uneven = rows.filter((pl.col("month") > 0) | (pl.col("user") < 30)).rename({"month": "benchmark"})
    strata = uneven.group_by("benchmark").agg(
        mean=(gain := pl.col("new") - pl.col("old")).mean(), variance=gain.var() / pl.len()
    )
    result = pe.compare(uneven, None, ["old", "new"], metric="mean", **EQUAL)
    assert result["difference"].item() == pytest.approx(strata["mean"].mean())
    assert error(result) == pytest.approx(strata["variance"].sum() ** 0.5 / 4)
    in_clusters = pe.compare(uneven.with_row_index(), None, ["old", "new"], metric="mean", cluster="index", **EQUAL)
    assert error(in_clusters) == pytest.approx(error(result), rel=0.01)


def test_many_equal_benchmarks_are_fixed_unless_they_are_clusters_or_outnumber_their_rows():
    def margin(frame, **options):
        result = pe.evaluate(frame, None, "right", metrics="mean", ci=0.95, **EQUAL, **options)
        return (result["upper"] - result["lower"]).item() / 2

    def of_each(frame):
        return frame.group_by("benchmark").agg(mean=pl.mean("right"), variance=pl.var("right") / pl.len())

    suite = benchmarks([100] * 27, np.linspace(0.2, 0.9, 27))
    assert margin(suite) == pytest.approx(1.96 * of_each(suite)["variance"].sum() ** 0.5 / 27, rel=0.01)
    assert margin(suite, cluster="benchmark") == pytest.approx(2.056 * of_each(suite)["mean"].std() / 27**0.5, rel=0.03)
    users = benchmarks([27] * 100, np.linspace(0.2, 0.9, 100))
    assert margin(users) == pytest.approx(1.984 * of_each(users)["mean"].std() / 10, rel=0.03)


def test_weights_count_inside_equal_strata_and_a_stratum_without_any_is_undefined():
    frame = pl.DataFrame({"benchmark": [0, 0, 1, 2], "x": [1, 5, 10, 99], "w": [3, 1, 100, 0]})
    result = pe.evaluate(frame, None, "x", metrics="mean", sample_weight="w", **EQUAL)
    assert result.select("value", "n_strata", "n_undefined_strata").row(0) == (6, 2, 1)


def test_a_small_benchmark_that_is_often_all_right_is_covered(monkeypatch):
    frame = benchmarks([15, 400], [0.9, 0.995], n_samples=400)

    def coverage():
        result = pe.evaluate(frame, None, "right", metrics="mean", by="sample", ci=0.95, **EQUAL)
        return result.select(pl.lit(0.9475).is_between("lower", "upper").fill_null(False).mean()).item()

    assert coverage() > 0.93
    monkeypatch.setattr("plframe_eval.uncertainty.strata._with_least_errors", lambda strata, z: strata)
    assert coverage() < 0.9


def test_a_gate_goes_by_the_equal_mean():
    frame = benchmarks([100, 2000], [0.5, 0.5])
    is_small = pl.col("benchmark") == 0
    models = {"old": pl.col("right") & is_small, "new": pl.col("right") & ~is_small & (pl.int_range(pl.len()) % 5 == 0)}
    gate = partial(pe.gate, frame, None, models, metric="mean", within="benchmark")
    assert [gate(within_weight=weight)["verdict"].item() for weight in ("size", "equal")] == ["pass", "fail"]


@pytest.mark.parametrize("options", [{"within_weight": "equal"}, EQUAL | {"within_weight": "same"}])
def test_a_wrong_within_weight_is_refused(options):
    with pytest.raises(pe.InputError, match="within_weight"):
        pe.evaluate(benchmarks([5], [0.5]), None, "right", metrics="mean", **options)
