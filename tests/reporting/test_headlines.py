"""A headline says only what the evidence supports."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.signal import lfilter
from scipy.special import expit, softmax

import plframe_eval as pe

pytestmark = pytest.mark.usefixtures("no_charts")


@pytest.fixture
def headline(words):
    return lambda report: words(report).partition("The charts need JavaScript")[0]


def true_model(n=6000, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=n)
    p = expit(1.5 * x - 2)
    return pl.DataFrame({"x": x, "p": p, "y": random.random(n) < p, "noise": random.integers(0, 8, n)})


def calibration_warnings(report):
    return [warning for warning in report.warnings if "miscalibrated" in warning]


def test_halved_probabilities_are_warned_of_with_expected_and_observed():
    rows = true_model()
    (warning,) = calibration_warnings(pe.report(rows, "y", {"true": "p", "half": pl.col("p") / 2}))
    assert warning.startswith("“half” is miscalibrated")
    assert f"({rows['p'].sum() / 2:,.0f} rows against {rows['y'].sum():,})" in warning


def test_bold_probabilities_are_warned_of_though_their_total_is_right():
    rows = true_model().with_columns(
        y=pl.Series(np.random.default_rng(1).random(6000)) < 1 / (1 + (-pl.col("x")).exp())
    )
    (warning,) = calibration_warnings(pe.report(rows, "y", 1 / (1 + (-3 * pl.col("x")).exp()), ci=None))
    assert "above the overall share" in warning


def test_bold_class_probabilities_and_halved_counts_are_warned_of():
    random = np.random.default_rng(0)
    logits, mean = random.normal(size=(3000, 4)), random.exponential(0.5, 3000)
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    rows = pl.DataFrame({"y": y, "true": softmax(logits, axis=1), "bold": softmax(3 * logits, axis=1)})
    (warning,) = calibration_warnings(pe.report(rows, "y", ["true", "bold"], metrics="log_loss"))
    assert warning.startswith("“bold” is miscalibrated: the share of rows whose most probable class is right")
    counts = pl.DataFrame({"y": random.poisson(mean), "true": mean, "half": mean / 2})
    (warning,) = calibration_warnings(pe.report(counts, "y", ["true", "half"]))
    assert warning.startswith("“half” is miscalibrated: the expected mean")


def test_the_luck_of_clusters_is_not_miscalibration():
    random, user = np.random.default_rng(2), np.arange(4000) // 100
    p = random.uniform(0.05, 0.4, 40)
    rows = pl.DataFrame({"user": user, "p": p[user], "y": (random.random(40) < p)[user]})
    assert calibration_warnings(pe.report(rows, "y", "p", metrics="brier"))
    assert not calibration_warnings(pe.report(rows, "y", "p", metrics="brier", cluster="user"))


def test_weights_that_undo_sampling_undo_miscalibration():
    rows = true_model(20_000).filter(pl.col("y") | (pl.col("noise") == 0)).with_columns(w=8 - 7 * pl.col("y"))
    assert calibration_warnings(pe.report(rows, "y", "p", metrics="brier"))
    assert not calibration_warnings(pe.report(rows, "y", "p", metrics="brier", sample_weight=pl.col("w") / 1e6))


def test_a_rare_outcome_that_is_not_in_the_sample_is_no_miscalibration():
    rows = pl.DataFrame({"y": False, "p": np.linspace(0.001, 0.005, 200)})
    assert not calibration_warnings(pe.report(rows, "y", "p"))
    assert calibration_warnings(pe.report(rows, "y", pl.col("p") * 100))


def test_neither_noise_nor_a_hard_slice_is_called_weak(headline):
    text = headline(pe.report(true_model(), "y", "p", by="noise", over="x"))
    assert "found no slice" in text
    assert not any(claim in text for claim in ("does worst", "weakest", "where noise is"))
    text = headline(pe.report(true_model(), "y", "p", by=(pl.col("x") > 0).alias("high"), metrics="log_loss"))
    assert "where high is “true”" in text
    assert "those rows may be harder for any model" in text
    assert "weakest" not in text


def test_a_slice_whose_probabilities_are_off_is_the_weakest(headline):
    score = (pl.col("p") / (1 + 2 * (pl.col("noise") == 5))).alias("p")
    assert "the weakest slice by noise is “5”" in headline(pe.report(true_model(), "y", score, by="noise"))


def test_an_average_over_slices_is_called_one_and_the_slice_that_loses_is_named(words, headline):
    place = pl.int_range(2000) % 10
    rows = pl.select(g=pl.int_range(2000) // 1000, y=pl.int_range(2000) // 10 % 2 == 0)
    is_right = {"a": place < 7, "b": (pl.col("g") == 0) | (place < 6)}
    report = pe.report(rows, "y", {name: pl.col("y") == right for name, right in is_right.items()}, by="g")
    assert "“b” is clearly worse than “a” where g is “1” (0.600 against 0.700)" in headline(report)
    assert "b average by g +0.100" in words(report)
    assert "each g" not in words(report)


def test_a_lead_that_could_be_chance_or_was_not_tested_says_so(headline):
    rows = true_model().with_columns(coin=pl.col("p").reverse(), near=pl.col("p") * (1 + pl.col("noise") / 1000))
    text = headline(pe.report(rows, "y", ["coin", "p", "near"], metrics="roc_auc"))
    assert "but its lead over “p” could be chance" in text or "but its lead over “near” could be chance" in text
    assert "but its lead over “coin” was not tested" in headline(pe.report(rows, "y", ["coin", "p"], ci=None))
    assert "leaves room for a difference from -0.0" in headline(pe.report(rows, "y", ["p", "near"]))


def test_a_model_that_skips_the_hard_rows_does_not_simply_lead(headline):
    lazy = pl.when(pl.col("x") < 0).then(pl.col("p") * 3)
    report = pe.report(true_model(), "y", {"p": "p", "lazy": lazy}, metrics="log_loss", missing="drop")
    assert "but on what both scored it is worse than “p”" in headline(report)


def daily(start, days=44, n=150):
    """Weekends are unlike weekdays, and nothing changes from week to week."""
    day = pl.Series([start + dt.timedelta(at) for at in range(days)]).gather(np.arange(days * n) // n)
    random, weekend = np.random.default_rng(0), (day.dt.weekday() > 5).to_numpy()
    p = random.normal(5.0 * weekend)
    return pl.DataFrame({"day": day, "p": p, "y": p + random.normal(0, 1 + weekend), "w": 1.0})


def test_a_scrap_of_a_period_neither_leads_nor_is_the_reference(headline):
    report = pe.report(daily(dt.date(2024, 1, 6), days=46), "y", "p", time="day", every="1w")
    text = headline(report)
    assert "no clear change" in text
    assert "(the week from 2024-01-08) to" in text
    assert "(the week from 2024-02-12)." in text
    assert report.warnings == ()
    assert report.tables["score_drift"]["psi"].max() < 0.1


@pytest.mark.parametrize("shift", [0, 20])
def test_the_early_days_set_the_limit_of_drift(shift):
    rows = daily(dt.date(2024, 1, 1), days=42).with_columns(pl.col("p") + shift * (pl.col("day") > dt.date(2024, 2, 8)))
    report = pe.report(rows, "y", "p", time="day", every="1d", ci=None)
    expected = pe.drift(rows.head(21 * 150), rows, columns="p", time="day", every="1d")
    assert report.tables["score_drift"]["limit"].to_list() == pytest.approx(expected["limit"].to_list())
    # The last day is a Sunday, which is far from most days and still ordinary.
    assert any("have shifted: from the first 21 periods" in warning for warning in report.warnings) == bool(shift)


@pytest.mark.parametrize(("shift", "is_large"), [(0.1, False), (1, True)])
def test_few_periods_of_many_rows_warn_only_of_a_large_shift(shift, is_large):
    random, month = np.random.default_rng(0), np.arange(30_000) % 3
    p = random.normal(shift * (month == 2))
    rows = pl.DataFrame({"month": month, "p": p, "y": random.normal(p)})
    assert pe.drift(rows.filter(month=0), rows.filter(month=2), columns="p")["alarm"].item()
    report = pe.report(rows, "y", "p", time="month", every=1, ci=None)
    assert report.tables["score_drift"]["alarm"].to_list() == [False, False, is_large]
    assert any("have shifted" in warning for warning in report.warnings) == is_large


@pytest.mark.parametrize("is_long", [False, True])
def test_a_model_that_starts_late_drifts_from_its_own_first_whole_period(is_long):
    rows = daily(dt.date(2024, 1, 1), days=35).with_columns(
        old=pl.col("p") + 1,
        new=pl.when(pl.col("day") >= dt.date(2024, 1, 13)).then("p"),
        w=pl.when(pl.int_range(pl.len()) != 3000).then(pl.col("day") >= dt.date(2024, 1, 8)).cast(pl.Float64),
    )
    options = {"time": "day", "every": "1w", "missing": "drop", "sample_weight": "w"}
    if is_long:
        long = rows.unpivot(["old", "new"], index=["day", "y", "w"], variable_name="model").drop_nulls("value")
        report = pe.report(long, "y", "value", by="model", **options)
    else:
        report = pe.report(rows, "y", ["old", "new"], **options)
    drift = report.tables["score_drift"].filter(model="new")
    assert drift["day"].to_list() == [dt.date(2024, 1, day) for day in (15, 22, 29)]
    assert drift["psi"].max() < 0.1
    assert not any("shifted" in warning for warning in report.warnings)


def test_logits_are_no_worse_than_their_own_softmax(headline):
    random = np.random.default_rng(0)
    logits = 3 * random.normal(size=(600, 10))
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    rows = pl.DataFrame(
        {"y": y, "softmax": softmax(logits, axis=1), "logits": logits + 50 * random.normal(size=(600, 1))}
    )
    report = pe.report(rows, "y", ["softmax", "logits"])
    assert f"share the best accuracy, {np.mean(logits.argmax(axis=1) == y):.3f}" in headline(report)
    assert ("worse" in headline(report), report.warnings) == (False, ())
    assert "pass their softmax" in pe.report(rows, "y", "logits", metrics="roc_auc").warnings[0]


def test_nan_is_a_slice_like_any_other():
    rows = true_model(2000).with_columns(g=pl.when(pl.col("noise") > 2).then(0.5).otherwise(float("nan")))
    worse = pl.when(pl.col("g").is_nan()).then(1 - pl.col("p")).otherwise("p")
    report = pe.report(rows, "y", {"a": worse, "b": worse**2}, by="g")
    assert report.tables["slices"]["n"].to_list() == [rows["g"].is_not_nan().sum()] * 2 + [rows["g"].is_nan().sum()] * 2
    assert "the weakest slice by g is “nan”" in report.to_html()


def test_errors_that_last_over_time_do_not_tell_equal_models_apart(headline):
    random, day = np.random.default_rng(1), np.arange(2400) // 20
    lasting = lfilter([1], [1, -0.8], random.normal(size=(2, 120)))[:, day]
    rows = pl.DataFrame(lasting.T + random.normal(size=(2400, 2)), ["a", "b"]).with_columns(y=0.0, day=day)
    assert "by more than chance" in headline(pe.report(rows, "y", ["a", "b"], metrics="mae"))
    report = pe.report(rows, "y", ["a", "b"], metrics="mae", time="day")
    assert "cannot be told apart" in headline(report)
    assert_frame_equal(report.tables["comparison"], pe.compare(rows, "y", ["a", "b"], metric="mae", time="day"))


def test_rows_without_a_time_still_count():
    rows = true_model(500).with_columns(day=pl.when(pl.col("noise") > 0).then(pl.int_range(500) // 10))
    assert pe.report(rows, "y", "p", metrics="brier", time="day", missing="drop").tables["metrics"]["n"].item() == 500


def test_two_months_are_too_few_to_allow_for_time_and_keep_their_intervals(words):
    report = pe.report(true_model(500), "y", "p", metrics="brier", time=(pl.col("noise") % 2).alias("month"))
    assert report.tables["metrics"]["lower"].item() is not None
    assert "too few values of “month” to allow for time" in words(report)


def test_four_runs_with_many_timestamps_each_keep_their_intervals(words):
    row = pl.int_range(pl.len())
    rows = true_model(2000).with_columns(at=pl.datetime(2024, 1, 1) + pl.duration(days=row // 500 * 31, seconds=row))
    report = pe.report(rows, "y", "p", time="at", metrics="brier")
    assert report.tables["metrics"]["lower"].count() == 1
    assert "too few values of “at” to allow for time" in words(report)


def test_a_steady_decline_is_named_though_no_single_day_shows_it(headline):
    rows = true_model(6000).with_columns(day=pl.date(2024, 1, 1) + pl.duration(days=pl.int_range(6000) // 100))
    blur = pl.Series(np.random.default_rng(1).normal(size=6000)) * pl.int_range(6000) / 4000
    steady, fading = (
        headline(pe.report(rows, "y", score, time="day", every="1d", metrics="roc_auc"))
        for score in (pl.col("x"), pl.col("x") + blur)
    )
    assert "shows no clear change" in steady
    assert "fell from 0.8" in fading
    assert "in the last 20 days" in fading


def test_noise_in_a_number_is_not_simply_blamed_on_the_model(headline):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 2000))
    rows = pl.DataFrame({"y": 3 * x + noise * np.where(z > 0, 3, 1), "true": 3 * x, "loud": z > 0})
    text = headline(pe.report(rows, "y", "true", by="loud", over="loud", metrics="mae"))
    assert text.count("Those rows may be noisier for any model.") == 2


def test_models_that_one_metric_cannot_tell_apart_are_not_called_alike(headline):
    report = pe.report(true_model(2000), "y", {"true": "p", "half": pl.col("p") / 2}, metrics=["roc_auc", "brier"])
    assert "“half” cannot be told apart from “true” by ROC AUC" in headline(report)
