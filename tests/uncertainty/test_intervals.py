import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import plframe_eval as pe


def ends(result):
    return result.select("lower", "upper").row(0)


@pytest.mark.parametrize(
    ("score", "auc", "variance", "bounds"),
    [
        ("wfns", 0.823678861788618, 0.00146991470882363, (0.748534887819, 0.898822835758)),
        ("s100b", 0.731368563685637, 0.00266868245717244, None),
        ("ndka", 0.611957994579946, 0.0031908105493913, (0.501244999271703, 0.722670989888189)),
    ],
)
def test_delong_agrees_with_proc(published, run, score, auc, variance, bounds):
    asah = published("asah").with_columns(pl.col("wfns").to_physical())
    result = run(pe.evaluate, asah, "outcome", score, metrics="roc_auc", pos_label="Poor", ci=0.95)
    assert result.select("value", "method", "n_undefined").row(0) == (pytest.approx(auc, abs=1e-12), "delong", None)
    assert ends(result) == pytest.approx(bounds or stats.norm.interval(0.95, auc, variance**0.5), abs=1e-11)


@pytest.mark.parametrize(("positives", "separation"), [(8, 1), (60, 3)])
def test_delong_gives_way_where_it_is_too_narrow(positives, separation):
    y = np.arange(300) < positives
    rows = pl.DataFrame({"y": y, "s": np.random.default_rng(0).normal(y * separation)})
    auto, named = (pe.evaluate(rows, "y", "s", metrics="roc_auc", ci=0.95, method=one) for one in ("auto", "delong"))
    assert (auto["method"].item(), named["method"].item()) == ("delta", "delong")
    assert auto["lower"].item() < named["lower"].item()


def test_wilson_agrees_with_scipy(scored, run):
    metrics = ["accuracy", "precision", "recall", "specificity", "false_positive_rate"]
    result = run(pe.evaluate, scored, "y", "p", metrics=metrics, threshold=0.5, by="g", ci=0.9)
    assert set(result["method"]) == {"wilson"}
    for (group,), rows in scored.group_by("g"):
        tp, fp, fn, tn = rows.select(pe.confusion_matrix("y", "p", threshold=0.5)).item().values()
        shares = [(tp + tn, len(rows)), (tp, tp + fp), (tp, tp + fn), (tn, tn + fp), (fp, tn + fp)]
        for metric, (part, whole) in zip(metrics, shares, strict=True):
            expected = stats.binomtest(part, whole).proportion_ci(0.9, "wilson") if whole else (None, None)
            assert ends(result.filter(pl.col("g").eq_missing(group), metric=metric)) == pytest.approx(tuple(expected))


def test_multiclass_accuracy_is_a_share_too():
    rows = pl.DataFrame({"y": list("abcabcab"), "called": list("abcabccc")})
    result = pe.evaluate(rows, "y", "called", metrics=["accuracy", "recall"], average="macro", ci=0.95)
    assert result["method"].to_list() == ["wilson", "delta"]
    assert ends(result) == pytest.approx(tuple(stats.binomtest(6, 8).proportion_ci(0.95, "wilson")))


@pytest.mark.parametrize(
    ("options", "methods"),
    [
        ({}, ["delong", "wilson", "delta"]),
        ({"sample_weight": "w"}, ["delta"] * 3),
        ({"cluster": "user"}, ["delta"] * 3),
        ({"method": "bootstrap"}, ["bootstrap"] * 3),
    ],
)
def test_the_method_suits_the_metric_and_the_rows(scored, options, methods):
    metrics = ["roc_auc", "recall", pe.metric("roc_auc", max_fpr=0.5, name="partial")]
    result = pe.evaluate(scored, "y", "p", metrics=metrics, threshold=0.5, ci=0.95, n_resamples=50, **options)
    assert result.columns == ["model", "metric", "value", "n", "lower", "upper", "method", "n_undefined"]
    assert result["method"].to_list() == methods
    assert result.select(pl.col("value").is_between("lower", "upper", "none").all(ignore_nulls=False)).item()


@pytest.mark.parametrize("method", ["delong", "bootstrap"])
@pytest.mark.parametrize(
    "positives",
    [[], [10], range(1, 20), range(15, 20), range(5)],
    ids=["no positive", "one positive", "one negative", "perfect", "perfectly wrong"],
)
def test_rows_that_cannot_support_an_interval_get_none(method, positives):
    rows = pl.DataFrame({"s": range(20)}).with_columns(y=pl.col("s").is_in(list(positives)))
    assert ends(pe.evaluate(rows, "y", "s", metrics="roc_auc", ci=0.95, method=method)) == (None, None)


def test_too_few_clusters_get_no_interval(scored):
    def result(cluster):
        return pe.evaluate(scored, "y", "p", metrics="roc_auc", ci=0.95, cluster=cluster, method="bootstrap")

    assert result(pl.col("user") % 4).select("lower", "upper", "n_undefined").row(0) == (None, None, None)
    assert None not in ends(result(pl.col("user") % 5))
    positives_together = result(pl.when(pl.col("y") == 0).then("user").otherwise(-1))
    assert ends(positives_together) == (None, None)
    assert positives_together["n_undefined"].item() == pytest.approx(1000 / np.e, abs=50)


def test_repeating_rows_within_their_clusters_does_not_narrow_the_interval(scored):
    rows = scored.with_row_index()
    options = {"metrics": "average_precision", "ci": 0.95, "n_resamples": 100, "method": "bootstrap"}
    repeated = pe.evaluate(pl.concat([rows] * 4), "y", "p", cluster="index", **options)
    assert ends(repeated) == pytest.approx(ends(pe.evaluate(rows, "y", "p", **options)))
    assert ends(repeated) != pytest.approx(ends(pe.evaluate(rows, "y", "p", seed=1, **options)))


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_calibration_error_tells_noise_from_a_fault(strategy):
    random = np.random.default_rng(0)
    rows = pl.DataFrame({"p": random.random(4000), "g": np.arange(4000) % 10})
    rows = rows.with_columns(y=pl.col("p") > pl.Series(random.random(4000)), low=pl.col("p") / 2)
    metric = pe.metric("calibration_error", strategy=strategy)
    result = pe.evaluate(rows, "y", ["p", "low"], metrics=metric, by="g", ci=0.95, n_resamples=100)
    assert result.filter(model="p")["lower"].eq(0).sum() >= 9
    assert result.filter(model="low")["lower"].is_between(0.1, 0.25).all(ignore_nulls=False)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0, 0.2, 0.5, 1]), st.sampled_from([0, 1, 1e6])), max_size=25))
def test_bounds_hold_the_value_and_stay_in_range(rows):
    frame = pl.DataFrame(rows, {"y": pl.Boolean, "p": pl.Float64, "w": pl.Float64}, orient="row")
    for weight in None, "w":
        metrics = ["roc_auc", "recall", "mcc", "log_loss", "r2"]
        result = pe.evaluate(frame, "y", "p", metrics=metrics, threshold=0.5, sample_weight=weight, ci=0.99)
        for row in result.join(pe.list_metrics(), on="metric").iter_rows(named=True):
            assert (row["lower"] is None) == (row["upper"] is None)
            if row["lower"] is not None:
                ordered = [row[name] for name in ("lower_bound", "lower", "value", "upper", "upper_bound")]
                assert np.all(np.diff([one for one in ordered if one is not None]) >= 0)
                assert row["lower"] < row["upper"]


@pytest.mark.parametrize("by", [None, "g"])
def test_no_rows(scored, run, by):
    result = run(pe.evaluate, scored.clear(), "y", "p", metrics=["roc_auc", "ks", "brier"], by=by, ci=0.95)
    assert result["lower"].to_list() == ([] if by else [None] * 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ci": 95}, "ci must be a level between 0 and 1, such as 0.95; got 95"),
        ({"ci": True}, "ci must be a level"),
        ({"ci": float("nan")}, "ci must be a level"),
        ({"cluster": "user"}, "cluster= is for intervals"),
        ({"method": "bootstrap"}, "method= is for intervals"),
        ({"ci": 0.9, "method": "bca"}, "method must be"),
        ({"ci": 0.9, "method": "wilson"}, 'method="wilson" does not apply to "roc_auc"'),
        ({"ci": 0.9, "method": "delong", "cluster": "user"}, 'Leave method= out to get "delta"'),
        ({"ci": 0.9, "n_resamples": 5}, "n_resamples must be a whole number of at least 20"),
        ({"ci": 0.9, "n_resamples": 10**9}, "above the limit of 1,000,000"),
        ({"ci": 0.9, "seed": -1}, "seed must be a whole number"),
        ({"ci": 0.9, "cluster": "usr"}, 'Did you mean "user"'),
        ({"ci": 0.9, "cluster": []}, "names no column"),
        ({"ci": 0.9, "cluster": "g"}, '"g" has .* missing values'),
        ({"ci": 0.9, "by": pl.col("g").alias("lower")}, '"lower"'),
    ],
)
def test_bad_arguments(scored, options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.evaluate(scored, "y", "p", metrics="roc_auc", **options)
