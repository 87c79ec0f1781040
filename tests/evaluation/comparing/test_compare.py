from itertools import product

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import plframe_eval as pe

TEST = ["lower", "upper", "statistic", "p_value", "p_adjusted"]


def test_paired_delong_agrees_with_proc(published, run):
    asah = published("asah").with_columns(pl.col("wfns").to_physical())
    assert run(pe.compare, asah, "outcome", ["s100b", "wfns"], pos_label="Poor").row(0, named=True) == pytest.approx(
        {
            "model": "wfns",
            "baseline": "s100b",
            "metric": "roc_auc",
            "value": 0.823678861788618,
            "baseline_value": 0.731368563685637,
            "difference": 0.823678861788618 - 0.731368563685637,
            "lower": 0.0104061769564846,
            "upper": 0.174214419249478,
            "statistic": 2.20898359144091,
            "p_value": 0.0271757822291882,
            "p_adjusted": 0.0271757822291882,
            "n": 113,
            "method": "delong",
            "n_undefined": None,
            "lower_adjusted": 0.0104061769564846,
            "upper_adjusted": 0.174214419249478,
            "n_unscored": 0,
            "baseline_n_unscored": 0,
        },
        abs=1e-11,
    )


def test_the_paired_test_of_a_mean_is_about_students():
    random = np.random.default_rng(0)
    old = random.uniform(5, 50, 12)
    new = old + random.uniform(-1, 2, 12)
    rows = pl.DataFrame({"y": 0, "old": old, "new": new})
    result = pe.compare(rows, "y", ["old", "new"], metric="mae")
    test = stats.ttest_rel(new, old)
    assert result.select(TEST[:4]).row(0) == pytest.approx(
        (*test.confidence_interval(), test.statistic, test.pvalue), rel=0.03, abs=0.02
    )


def test_the_bootstrap_agrees_with_delong(scored):
    delong, resampled = (pe.compare(scored, "y", ["p", "tied"], method=one) for one in ("delong", "bootstrap"))
    assert resampled["statistic"].item() == pytest.approx(delong["statistic"].item(), rel=0.06)
    assert resampled["difference"].item() == pytest.approx(delong["difference"].item())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "average_precision", "cluster": "user", "sample_weight": "w"},
    ],
    ids=["delong", "clusters"],
)
def test_each_pair_uses_the_rows_that_both_scored(scored, run, options):
    place = pl.int_range(pl.len())
    rows = scored.head(300).with_columns(
        a=pl.when(place % 7 > 0).then("p"),
        b=pl.when(place % 5 > 0).then("tied").otherwise(float("nan")),
        c=pl.col("p") + pl.col("tied"),
    )
    options = {"by": "g", "adjust": "none", "n_resamples": 40, **options}
    result = run(pe.compare, rows, "y", ["a", "b", "c"], missing="drop", **options)
    assert result["model"].to_list() == ["b", "c"] * rows["g"].n_unique()
    assert result.filter(g="big")["p_value"].count() == 2
    for model in "b", "c":
        both = rows.filter(pl.col("a").is_not_null(), pl.col(model).is_not_nan())
        found, clean = result.filter(model=model), pe.compare(both, "y", ["a", model], **options)
        assert_frame_equal(found.drop(cs.ends_with("unscored")), clean.drop(cs.ends_with("unscored")))
        has_a, has_own = rows["a"].is_not_null(), rows[model].is_not_nan()
        assert found.select(cs.ends_with("unscored")).sum().row(0) == (
            (has_a & ~has_own).sum(),
            (has_own & ~has_a).sum(),
        )


@pytest.mark.parametrize("method", ["delong", "bootstrap"])
def test_swapping_the_models_flips_the_signs(scored, method):
    one, other = (pe.compare(scored, "y", pair, method=method) for pair in (["p", "tied"], ["tied", "p"]))
    flipped = other.select(-pl.col("difference", "upper", "lower", "statistic"), "p_value").row(0)
    assert one.select("difference", *TEST[:4]).row(0) == pytest.approx(flipped)
    assert one["statistic"].sign().item() == one["difference"].sign().item() != 0


@pytest.mark.parametrize("metric", ["roc_auc", "brier"])
def test_the_interval_just_reaches_zero_at_the_level_of_the_p_value(scored, metric):
    def result(ci):
        return pe.compare(scored, "y", {"a": "p", "b": pl.col("p").round(1)}, metric=metric, ci=ci)

    bounds = result(1 - result(0.5)["p_value"].item()).select("lower", "upper").row(0)
    assert min(map(abs, bounds)) == pytest.approx(0, abs=1e-10)


def test_p_values_are_adjusted_over_all_models_and_slices(scored):
    models = {"p": "p", "tied": "tied", "flipped": -pl.col("p")}
    result = pe.compare(scored, "y", models, by="g", adjust="bh")
    assert result.filter(g="no positives").select(TEST).count().row(0) == (0,) * 5
    tests = result.drop_nulls("p_value")
    assert tests["p_adjusted"].to_numpy() == pytest.approx(stats.false_discovery_control(tests["p_value"]))


@pytest.mark.parametrize("method", ["delong", "bootstrap"])
def test_models_that_never_differ(scored, method):
    models = {"p": "p", "copy": "p", "same order": pl.col("p") * 2}
    result = pe.compare(scored, "y", models, method=method, n_resamples=50)
    assert result.select("difference", *TEST).rows() == [(0, 0, 0, 0, 1, 1), (0, None, None, 0, 1, 1)]


@pytest.mark.parametrize("method", ["delong", "bootstrap"])
def test_a_difference_that_never_varies_is_not_called_certain(scored, method):
    result = pe.compare(scored, "y", {"constant": pl.lit(0.5), "perfect": "y"}, method=method, n_resamples=50)
    assert result.select("difference", *TEST).row(0) == (0.5, None, None, None, None, None)


@pytest.mark.parametrize("options", [{}, {"method": "bootstrap"}])
def test_a_lone_positive_gives_no_test(scored, options):
    result = pe.compare(scored, pl.int_range(600) == 3, {"p": "p", "tied": "tied", "copy": "p"}, **options)
    assert result.select("difference", *TEST).count().row(0) == (2, 0, 0, 0, 0, 0)


def test_classes_are_compared_by_name():
    rows = pl.DataFrame({"y": list("bcd") * 20, "old": list("bcdbca") * 10, "new": list("bcdccd") * 10})
    result = pe.compare(rows, "y", ["old", "new"], metric="recall", average="per_class", n_resamples=100)
    assert result.select("metric", "difference", pl.col("statistic").sign()).rows() == [
        ("recall[b]", -0.5, -1),
        ("recall[c]", 0, 0),
        ("recall[d]", 0.5, 1),
    ]


def test_scores_by_class_with_missing_values(scored):
    rows = scored.with_columns(q=pl.when(pl.col("user") > 3).then(pl.col("p") ** 2))
    models = {name: {0: 1 - pl.col(name), 1: name} for name in "pq"}
    options = {"metric": "log_loss", "missing": "drop", "n_resamples": 50}
    assert_frame_equal(pe.compare(rows, "y", models, **options), pe.compare(rows, "y", ["p", "q"], **options))


@pytest.mark.parametrize("adjust", ["holm", "bonferroni", "bh", "none"])
@pytest.mark.parametrize("ci", [0.6, 0.9, 0.99])
def test_adjusted_bounds_give_the_adjusted_verdict(scored, adjust, ci):
    models = {"p": "p"} | {f"{k}": pl.col("p") + pl.col("tied") * 2.0**k / 100 for k in (-6, -3, 6)}
    result = pe.compare(scored, "y", models, by=pl.col("user") % 6, adjust=adjust, ci=ci).drop_nulls("lower")
    leaves_out_zero = (result["lower_adjusted"] > 0) | (result["upper_adjusted"] < 0)
    assert leaves_out_zero.to_list() == (result["p_adjusted"] < 1 - ci).to_list()
    is_wider = result["lower_adjusted"] < result["lower"]
    assert is_wider.all() if adjust != "none" else not is_wider.any()


def test_bonferronis_bounds_are_those_of_the_divided_level(scored):
    adjusted = pe.compare(scored, "y", ["p", "tied"], by=pl.col("user") % 4, adjust="bonferroni")
    plain = pe.compare(scored, "y", ["p", "tied"], by=pl.col("user") % 4, ci=1 - 0.05 / 4)
    np.testing.assert_allclose(adjusted["lower_adjusted", "upper_adjusted"], plain["lower", "upper"])


def test_several_metrics_are_their_own_tests_adjusted_together(scored):
    models, metrics = {"p": "p", "root": pl.col("p").sqrt(), "coarse": pl.col("p").round(1)}, ["roc_auc", "brier"]
    options = {"by": pl.col("user") % 2, "adjust": "bonferroni", "n_resamples": 40}
    result = pe.compare(scored, "y", models, metric=metrics, **options)
    assert result["user", "model", "metric"].rows() == list(product([0, 1], ["root", "coarse"], metrics))
    assert result["p_adjusted"].to_list() == pytest.approx((8 * result["p_value"]).clip(0, 1).to_list())
    for metric in metrics:
        alone = pe.compare(scored, "y", models, metric=metric, **options)
        assert_frame_equal(*(one.drop(cs.ends_with("adjusted")) for one in (result.filter(metric=metric), alone)))


def test_each_model_is_cut_at_its_own_threshold(scored):
    models, options = {"low": "p", "high": "p", "labels": pl.col("tied") > 0}, {"metric": "f1", "n_resamples": 40}
    result = pe.compare(scored, "y", models, threshold={"high": 0.6, "low": 0.2, "labels": None}, **options)
    cut = models | {"low": pl.col("p") >= 0.2, "high": pl.col("p") >= 0.6}
    assert_frame_equal(result, pe.compare(scored, "y", cut, **options))


def test_any_model_can_be_the_baseline(scored):
    models = {"p": "p", "tied": "tied", "w": "w"}
    assert_frame_equal(pe.compare(scored, "y", models, baseline="tied"), pe.compare(scored, "y", ["tied", "p", "w"]))


def test_no_rows(scored):
    for metric in "roc_auc", "brier":
        assert pe.compare(scored.clear(), "y", {"a": "p", "b": "p"}, metric=metric)["p_value"].to_list() == [None]
        assert pe.compare(scored.clear(), "y", {"a": "p", "b": "p"}, metric=metric, by="g").is_empty()


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ("p", {}, "needs two models"),
        (["p", "p"], {}, 'two models are called "p"'),
        (["p", "tied"], {"metric": ["ks", "ks"]}, 'two metrics are called "ks"'),
        (["p", "tied"], {"baseline": "tide"}, 'no model "tide". Did you mean "tied"'),
        (["p", "tied"], {"metric": "f1", "threshold": {"p": 0.5}}, 'has none for "tied"'),
        (["p", "tied"], {"metric": "f1", "threshold": {"p": 0.5, "tied": 0, "q": 1}}, '"q", which is no model'),
        (["p", "tied"], {"adjust": "fdr"}, "adjust must be"),
        (["p", "tied"], {"ci": None}, "ci must be a level"),
        (["p", "tied"], {"metric": "ndcg"}, "Pass query="),
        (["p", "tied"], {"metric": "ks", "method": "delong"}, "does not apply"),
        ({"p": "p", "gaps": pl.col("p").shift()}, {}, "1 missing value"),
    ],
)
def test_bad_input(scored, models, options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.compare(scored, "y", models, **options)


def test_within_strata_the_same_scores_under_two_thresholds_are_two_models():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"y": rng.integers(2, size=200), "s": rng.random(200), "month": np.arange(200) % 2})
    cuts = {"low": 0.3, "high": 0.6}
    options = {"metric": ["f1", "precision@10%"], "within": "month", "threshold": cuts}
    found = pe.compare(rows, "y", dict.fromkeys(cuts, "s"), **options)
    copied = pe.compare(rows, "y", {"low": "s", "high": pl.col("s") + 1e-12}, **options)
    assert found["p_value"][0] < 0.05
    assert found.select(TEST[:-1]).row(0) == pytest.approx(copied.select(TEST[:-1]).row(0))
    assert found.select("difference", "p_value").row(1) == (0, 1)


def test_net_benefit_is_compared_at_one_risk():
    rows = pl.DataFrame({"y": [1, 0, 1, 0], "a": [0.9, 0.3, 0.2, 0.1], "b": [0.9, 0.3, 0.2, 0.1]})
    options = {"threshold": {"a": 0.2, "b": 0.5}}
    with pytest.raises(pe.InputError, match="Set one risk for all"):
        pe.compare(rows, "y", ["a", "b"], metric="net_benefit", **options)
    found = pe.compare(rows, "y", ["a", "b"], metric=pe.metric("net_benefit", risk=0.2), **options)
    assert found["difference"].item() == pytest.approx(1 / 4 - (2 - 0.25) / 4)


def test_a_threshold_by_model_on_long_predictions_is_told_how():
    rows = pl.DataFrame({"y": [1, 1], "s": [0.4, 0.4], "model": ["a", "b"]})
    cuts = {"a": 0.3, "b": 0.5}
    with pytest.raises(pe.InputError, match="replace_strict"):
        pe.evaluate(rows, "y", "s", by="model", metrics="recall", threshold=cuts)
    called = pl.col("s") >= pl.col("model").replace_strict(cuts)
    assert pe.evaluate(rows, "y", called, by="model", metrics="recall")["value"].to_list() == [1, 0]


@pytest.mark.parametrize("models", [["whole", "holed"], ["holed", "whole"]])
def test_a_null_label_in_one_models_list_drops_the_row_for_both(models):
    rows = pl.DataFrame({"y": [[1], [2], [3]], "whole": [[2], [2], [3]], "holed": [[1, None], [2], [3]]})
    found = pe.compare(rows, "y", models, metric="accuracy", missing="drop")
    assert found.select("value", "baseline_value", "n").row(0) == (1, 1, 2)


@pytest.mark.parametrize("method", ["delong", "delta"])
def test_an_error_in_the_rows_names_the_metric_whatever_the_method(method):
    rows = pl.DataFrame({"y": [0, 1], "a": [0.2, 0.7], "b": [0.2, None]})
    with pytest.raises(pe.InputError, match=r'^compare: roc_auc: "b" has 1 missing'):
        pe.compare(rows, "y", ["a", "b"], method=method)
