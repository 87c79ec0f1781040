import datetime as dt

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import plframe_eval as pe

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame(RNG.normal(size=(200, 2)), ["a", "b"]).with_columns(y=pl.col("a") / 2 + RNG.normal(size=200))
FEATURES = {"none": [], "a": ["a"], "b": ["b"]}


def run(folds, features=FEATURES, **options):
    return pe.cross_validate(
        FRAME, pe.Linear(), features=features, target="y", folds=folds, metrics=["mse", "r2"], **options
    )


def values(cv, model):
    return cv.scores.filter(model=model, metric="mse")["value"].to_numpy()


@pytest.mark.parametrize("repeats", [1, 3])
def test_the_corrected_t_interval_and_test(repeats):
    cv, count = run(pe.repeated_splits(repeats, n_splits=5), ci=0.9, method="nadeau_bengio"), 5 * repeats
    inflation = np.sqrt(1 / count + 1 / 4)
    scores = values(cv, "a")
    expected = stats.t.interval(0.9, count - 1, scores.mean(), scores.std(ddof=1) * inflation)
    assert cv.summary.filter(model="a", metric="mse").select("lower", "upper").row(0) == pytest.approx(expected)

    table = cv.compare(metric="mse")
    for row in table.iter_rows(named=True):
        differences = values(cv, row["model"]) - values(cv, "none")
        error = differences.std(ddof=1) * inflation
        assert row["statistic"] == pytest.approx(differences.mean() / error)
        assert row["p_value"] == pytest.approx(2 * stats.t.sf(abs(row["statistic"]), count - 1))
        assert (row["lower"], row["upper"]) == pytest.approx(
            stats.t.interval(0.9, count - 1, differences.mean(), error)
        )
    assert table["p_adjusted"].min() == pytest.approx(2 * table["p_value"].min())
    assert cv.compare(baseline="a", metric="mse")["difference"][0] == pytest.approx(-table["difference"][0])


def test_either_result_can_be_tested_by_nadeau_and_bengios_method():
    cv, named = run(pe.kfold(5)), run(pe.kfold(5), method="nadeau_bengio")
    assert set(cv.summary["method"]) == set(cv.compare()["method"]) == {"out_of_fold"}
    assert_frame_equal(cv.compare(method="nadeau_bengio"), named.compare())


def width(cv):
    return (cv.summary["upper"] - cv.summary["lower"]).item()


def test_a_clear_fit_on_many_rows_has_the_interval_of_its_rows_losses():
    random, n = np.random.default_rng(1), 20_000
    frame = pl.DataFrame(random.normal(size=(n, 3)), ["a", "b", "e"]).with_columns(y=pl.sum_horizontal("a", "b", "e"))
    features = {"a": ["a"], "b": ["b"]}
    cv = pe.cross_validate(frame, pe.Linear(), features=features, target="y", folds=pe.kfold(5), metrics="mse")
    a, b = ((cv.predictions["y"] - cv.predictions["prediction"]) ** 2).to_numpy().reshape(2, n)
    for table, losses in (cv.summary, a), (cv.compare(), b - a):
        assert table["upper"][0] - table["lower"][0] == pytest.approx(2 * 1.96 * stats.sem(losses), rel=0.02)


@pytest.mark.parametrize(
    "folds",
    [
        pe.kfold(5, group="id", stratify="half"),
        pe.repeated_splits(2, n_splits=5, group="id"),
        pe.kfold(5, group=pl.col("row") % 200),
        pe.kfold(5, group=[pl.col("id") % 2, pl.col("id") // 2], stratify=pl.col("row") // 200),
    ],
)
def test_copies_of_a_groups_row_do_not_narrow_the_interval(folds):
    once = FRAME.with_row_index("id").with_columns(half=pl.col("a") > 0)
    copies = pl.concat([once] * 9).with_row_index("row")
    cv = pe.cross_validate(copies, {"a": pl.col("a") / 2}, target="y", folds=folds, metrics="mse")
    clustered = pe.evaluate(copies, "y", pl.col("a") / 2, metrics="mse", ci=0.95, cluster="id")
    assert cv.summary["method"].item() == "out_of_fold"
    assert width(cv) == pytest.approx((clustered["upper"] - clustered["lower"]).item(), rel=0.05)


@pytest.mark.parametrize("folds", ["fold", ["fold"], pl.col("fold"), pe.kfold(5, group="fold")])
def test_the_groups_that_a_stored_fold_column_hides_show_in_the_fold_scores(folds):
    frame = pl.concat([FRAME.with_columns(fold=pe.kfold(5))] * 5).lazy()
    cv = pe.cross_validate(frame, {"a": pl.col("a") / 2}, target="y", folds=folds, metrics="mse")
    lower, upper = stats.t.interval(0.95, 4, cv.scores["value"].mean(), stats.sem(cv.scores["value"]))
    assert width(cv) == pytest.approx(upper - lower, rel=0.15)


@pytest.mark.parametrize("options", [{"cluster": "id"}, {"keep": "id"}])
@pytest.mark.parametrize("folds", [pe.kfold(5), pe.holdout({"train": 0.5, "test": 0.5})])
def test_the_groups_of_stored_folds_can_be_named(folds, options):
    once = FRAME.with_columns(id=pl.int_range(200).shuffle(0), fold=folds)
    cv = pe.cross_validate(
        pl.concat([once] * 9), {"a": pl.col("a")}, target="y", folds="fold", metrics="mse", **options
    )
    plain = pe.evaluate(cv.predictions.filter(pl.col("row") < 200), "y", "prediction", metrics="mse", ci=0.95)
    assert width(cv) == pytest.approx((plain["upper"] - plain["lower"]).item(), rel=0.2)


@pytest.mark.parametrize("model", [pe.Logistic(), pe.Baseline()])
@pytest.mark.parametrize(
    "metric", ["brier", pe.metric(lambda y, p: ((y - p) ** 2).mean(), name="own", higher_is_better=False)]
)
def test_stored_strata_do_not_hide_the_variance(model, metric):
    frame = pl.DataFrame({"y": np.arange(1000) < 100, "x": np.random.default_rng(0).normal(size=1000)})
    frame = frame.with_columns(fold=pe.kfold(5, stratify="y"))
    cv = pe.cross_validate(frame, model, features="x", target="y", folds="fold", metrics=metric)
    assert cv.summary["lower", "upper"].row(0) == pytest.approx((0.07, 0.11), abs=0.011)


@pytest.mark.parametrize("group", [None, "user"])
def test_lists_that_the_folds_cut_are_still_the_units(group):
    frame = FRAME.with_columns(y=pl.col("y") > 0, user=pl.int_range(200) % 4)
    options = {"features": "a", "target": "y", "folds": pe.kfold(2, group=group), "query": "user"}
    cv = pe.cross_validate(frame, pe.Linear(), metrics=["precision_at_k@2", "mse"], **options)
    assert cv.summary["method"][0] == "none: fewer than 5 clusters"
    assert (cv.summary["method"][1] == "out_of_fold") == (group is None)


@pytest.mark.parametrize(
    "folds",
    [
        pe.forward_splits("day", n_splits=4),
        pe.purged_splits("day", n_groups=4, n_test=1),
        pe.time_fold("day", n_splits=4),
        pe.time_holdout("day", dt.date(1970, 2, 1)),
    ],
)
def test_every_scheme_in_time_allows_for_it_unasked(folds):
    """The errors last for weeks, so the rows alone would claim far too much."""
    day = np.arange(4000) // 10
    error = 5 + np.sin(day / 7) + np.sin(day / 11) + np.random.default_rng(0).normal(size=4000)
    frame = pl.DataFrame({"day": pl.Series(day).cast(pl.Date), "y": 0.0, "error": error})
    own = pe.metric(lambda y, p: (y - p).abs().mean(), name="own", higher_is_better=False)
    cv = pe.cross_validate(frame, {"a": pl.col("error")}, target="y", folds=folds, metrics=["mae", own])
    plain = pe.evaluate(cv.predictions, "y", "prediction", metrics="mae", ci=0.95)
    assert (cv.summary["upper"] - cv.summary["lower"]).min() > 5 * (plain["upper"] - plain["lower"]).item()


def test_adjusted_bounds_give_each_metrics_adjusted_verdicts():
    table = run(pe.kfold(5)).compare(adjust="bonferroni")
    plain = run(pe.kfold(5)).compare(ci=0.975)
    np.testing.assert_allclose(table["lower_adjusted", "upper_adjusted"], plain["lower", "upper"])


def test_repeats_cannot_shrink_the_interval_below_what_the_rows_allow():
    summary = run(pe.repeated_splits(20, n_splits=5), {"none": []}).summary.row(0, named=True)
    squares = (FRAME["y"] - FRAME["y"].mean()) ** 2
    assert (summary["upper"] - summary["lower"]) / 2 > 1.96 * squares.std() / np.sqrt(200) * 0.9


def test_one_split_has_the_interval_and_the_test_of_its_rows():
    cv = run(pe.holdout({"train": 0.6, "test": 0.4}))
    plain = pe.evaluate(cv.predictions, "y", "prediction", metrics=["mse", "r2"], by="model", ci=0.95)
    assert_frame_equal(cv.summary.sort("model")["lower", "upper"], plain["lower", "upper"], rel_tol=1e-3)
    tests = pe.compare(cv.predictions, "y", "prediction", metric=["mse", "r2"], by="model", on="row")
    assert_frame_equal(cv.compare()["lower", "upper", "p_value"], tests["lower", "upper", "p_value"], rel_tol=1e-3)
    named = cv.compare(method="nadeau_bengio")
    assert named["lower", "p_value", "method"].row(0) == (None, None, "none: fewer than 2 splits")


@pytest.mark.parametrize("n_splits", [1, 2])
def test_one_or_two_months_out_of_time_get_the_interval_of_their_rows(n_splits):
    random, n = np.random.default_rng(0), 30_000
    x = random.normal(size=n)
    month = pl.date(2024, pl.int_range(n) % 6 + 1, 1)
    frame = pl.DataFrame({"x": x, "y": random.random(n) < 1 / (1 + np.exp(2 - x))}).with_columns(month=month)
    folds = pe.forward_splits("month", every="1mo", last=n_splits)
    cv = pe.cross_validate(frame, pe.Logistic(), features="x", target="y", folds=folds, metrics="gini")
    plain = pe.evaluate(cv.predictions, "y", "prediction", metrics="gini", ci=0.95)
    assert cv.summary["lower", "upper"].row(0) == pytest.approx(plain["lower", "upper"].row(0), abs=0.003)


@pytest.mark.parametrize("folds", [pe.forward_splits("month", cutoffs=[1, 2, 3]), "month"])
@pytest.mark.parametrize("metric", ["roc_auc", "r2"])
def test_the_error_is_that_of_the_mean_over_splits_whose_levels_differ(folds, metric):
    """Pooled, both models are nearly perfect and nearly the same, since they know each month's level."""
    random, month = np.random.default_rng(0), np.arange(4000) // 1000
    x, a, b, noise = random.normal(size=(4, 4000))
    y = x + noise > 3 - 2 * month if metric == "roc_auc" else x + noise + 20 * month
    frame = pl.DataFrame({"month": month, "y": y, "a": 20 * month + x + a, "b": 20 * month + x + b})
    cv = pe.cross_validate(frame, {"a": pl.col("a"), "b": pl.col("b")}, target="y", folds=folds, metrics=metric)
    months = pe.compare(frame[cv.predictions["row"].unique()], "y", ["a", "b"], metric=metric, by="month")
    errors, test = months["difference"] / months["statistic"], cv.compare()
    assert (test["difference"] / test["statistic"]).item() >= 0.9 * np.linalg.norm(errors) / len(errors)


def test_a_comparison_does_not_widen_where_a_pooled_value_happens_to_equal_its_mean():
    """A shift for each month changes no month's AUC. With one of these, the pooled AUC is the months' mean."""
    random, month = np.random.default_rng(0), np.arange(4000) // 1000
    y = random.random(4000) < 0.05 + 0.28 * month
    x, blur = y + random.normal(size=4000), 0.2 * random.normal(size=4000)
    frame = pl.DataFrame({"month": month, "y": y, "blurred": x + blur + 3 * month, "x": x})
    shifted = {str(shift): pl.col("x") + shift * pl.col("month") for shift in (3, *np.linspace(-0.02, 0.02, 9))}
    cv = pe.cross_validate(
        frame, {"blurred": pl.col("blurred")} | shifted, target="y", folds="month", metrics="roc_auc"
    )
    assert (cv.summary["mean"] - cv.summary["pooled"]).abs().min() < 0.001
    widths = cv.compare()["upper"] - cv.compare()["lower"]
    assert widths.max() < 1.2 * widths.min()


@pytest.mark.parametrize("loudness", [1, 20])
def test_rmse_takes_a_pass_by_split_for_all_models_or_for_none(loudness):
    """The models differ only in the first month. If the others are loud, its pooled deviations are far too small."""
    random, month = np.random.default_rng(0), np.arange(40_000) // 10_000
    error = random.normal(size=40_000) * np.where(month > 0, loudness, 1)
    blur = 0.1 * random.normal(size=40_000) * (month == 0)
    frame = pl.DataFrame({"month": month, "y": 0, "a": error, "b": error + blur, "level": random.normal(size=40_000)})
    models = {name: pl.col(name) for name in ("a", "b", "level")}
    cv = pe.cross_validate(frame, models, target="y", folds="month", metrics="rmse")
    assert cv._evidence["is_by_split"].to_list() == [loudness > 1] * 3
    first, test = pe.compare(frame.filter(month=0), "y", ["a", "b"], metric="rmse"), cv.compare()[0]
    expected = (first["difference"] / first["statistic"]).item() / 4
    assert (test["difference"] / test["statistic"]).item() >= 0.9 * expected


def test_a_small_split_widens_the_mean_that_it_has_an_equal_say_in():
    errors = np.tile(np.linspace(5, 6, 100), 10)
    frame = pl.DataFrame({"y": 0, "error": errors, "fold": (np.arange(1000) < 100) * 1})
    cv = pe.cross_validate(frame, {"a": pl.col("error")}, target="y", folds="fold", metrics="mae")
    assert width(cv) == pytest.approx(2 * 1.96 * errors.std() * np.sqrt(1 / 100 + 1 / 900) / 2, rel=0.02)


def test_identical_models_do_not_differ():
    row = run(pe.kfold(5), {"one": ["a", "b"], "same": ["b", "a"]}).compare().row(0, named=True)
    assert (row["statistic"], row["p_value"], row["difference"]) == (0, 1, pytest.approx(0))


def test_bounds_stay_in_range_and_undefined_splits_are_counted():
    frame = FRAME.with_columns(y=pl.col("a") + pl.col("b") / 4 > 0).with_columns(
        fold=pl.when(pl.col("a") > 1.5).then(9).otherwise(pl.int_range(200) % 3)
    )
    models = {"line": pe.Logistic(1), "flat": pe.Baseline()}
    options = {"features": "a", "target": "y", "folds": "fold", "metrics": "roc_auc", "ci": 0.9999}
    cv = pe.cross_validate(frame, models, **options)
    assert cv.summary.select("upper", "n_splits", "n_undefined").rows() == [(1, 4, 1), (None, 4, 1)]
    assert cv.compare()["n_splits"].item() == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [({"baseline": "non"}, 'Did you mean "none"'), ({"metric": "mae"}, 'no metric "mae"'), ({"adjust": "x"}, "adjust")],
)
def test_bad_comparisons(options, message):
    with pytest.raises(pe.InputError, match=message):
        run(pe.kfold(3)).compare(**options)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_rare_class_that_looks_steady_does_not_narrow_the_interval(repeats):
    """Ten positives all score about alike, so the rows show little spread."""
    frame = pl.DataFrame({"a": np.r_[np.linspace(0, 1, 290), np.linspace(0.88, 0.92, 10)], "y": np.arange(300) >= 290})
    folds = pe.repeated_splits(repeats, n_splits=5, stratify="y")
    cv = pe.cross_validate(frame, pe.Linear(), features="a", target="y", folds=folds, metrics="roc_auc", ci=0.9)
    fixed = pe.evaluate(frame, "y", "a", metrics="roc_auc", ci=0.9)
    assert cv.summary["lower"].item() < fixed["lower"].item() + 0.01


def test_the_order_of_the_rows_does_not_move_the_interval():
    frame, options = FRAME.with_row_index("id"), {"features": "a", "target": "y", "metrics": "mse"}
    one, other = (
        pe.cross_validate(rows, pe.Linear(), folds=pl.col("id") % 5, **options).summary for rows in (frame, frame[::-1])
    )
    assert_frame_equal(one, other)
