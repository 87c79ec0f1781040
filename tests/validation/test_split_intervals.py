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


def test_a_clear_fit_on_many_rows_has_the_interval_of_its_rows_losses():
    random, n = np.random.default_rng(1), 20_000
    frame = pl.DataFrame(random.normal(size=(n, 3)), ["a", "b", "e"]).with_columns(y=pl.sum_horizontal("a", "b", "e"))
    features = {"a": ["a"], "b": ["b"]}
    cv = pe.cross_validate(frame, pe.Linear(), features=features, target="y", folds=pe.kfold(5), metrics="mse")
    a, b = ((cv.predictions["y"] - cv.predictions["prediction"]) ** 2).to_numpy().reshape(2, n)
    # The fold scores can only add to what the rows show.
    for table, losses in (cv.summary, a), (cv.compare(), b - a):
        error = max(
            losses.std() / np.sqrt(n),
            losses[np.argsort(cv.predictions["split"][:n], kind="stable")].reshape(5, -1).mean(axis=1).std(ddof=1)
            / np.sqrt(5),
        )
        assert 0.97 < (table["upper"][0] - table["lower"][0]) / (2 * 1.96 * error) < 1.2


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
    widths = [
        pe.cross_validate(frame, pe.Linear(), features="a", target="y", folds=folds, metrics="mse").summary
        for frame in (once.with_row_index("row"), pl.concat([once] * 9).with_row_index("row"))
    ]
    assert [one["method"].item() for one in widths] == ["out_of_fold"] * 2
    plain, copied = ((one["upper"] - one["lower"]).item() for one in widths)
    assert copied == pytest.approx(plain, rel=0.1)


@pytest.mark.parametrize("folds", ["fold", ["fold"], pl.col("fold"), pe.kfold(5, group="fold")])
def test_a_stored_fold_column_may_hide_groups(folds):
    frame = pl.concat([FRAME.with_columns(fold=pe.kfold(5))] * 5).lazy()
    cv = pe.cross_validate(frame, pe.Linear(), features="a", target="y", folds=folds, metrics="mse")
    assert cv.summary["method"].item() == "nadeau_bengio"


def test_a_dependence_that_the_units_miss_shows_in_the_fold_scores():
    frame = pl.concat([FRAME] * 50)
    folds = pl.int_range(pl.len()) % 5
    cv = pe.cross_validate(frame, pe.Linear(), features="a", target="y", folds=folds, metrics="mse")
    lower, upper = stats.t.interval(0.95, 4, cv.scores["value"].mean(), stats.sem(cv.scores["value"]))
    assert (cv.summary["upper"] - cv.summary["lower"]).item() == pytest.approx(upper - lower, rel=0.1)


def test_neighbouring_rows_of_a_stored_fold_are_a_group_and_whole_blocks_are_time():
    once = FRAME.with_row_index("id").with_columns(fold=pl.col("id") % 5, block=pl.col("id") // 40)
    options = {"features": "a", "target": "y", "metrics": "mse"}
    plain, copied, blocked = (
        pe.cross_validate(frame, pe.Linear(), folds=folds, **options).summary
        for frame, folds in [(once, pl.col("id") % 5), (pl.concat([once] * 9).sort("id"), "fold"), (once, "block")]
    )
    np.testing.assert_allclose(copied["lower", "upper"], plain["lower", "upper"], rtol=0.01)
    assert blocked["method"].item() == "nadeau_bengio"


@pytest.mark.parametrize(("group", "method"), [(None, "nadeau_bengio"), ("user", "out_of_fold")])
def test_lists_are_units_only_where_the_folds_keep_them_whole(group, method):
    frame = FRAME.with_columns(y=pl.col("y") > 0, user=pl.int_range(200) % 20)
    options = {"features": "a", "target": "y", "folds": pe.kfold(4, group=group), "query": "user"}
    for metrics in ["precision_at_k@2"], ["precision_at_k@2", "mse"]:
        cv = pe.cross_validate(frame, pe.Linear(), metrics=metrics, **options)
        assert cv.summary["method"].to_list() == [method, "out_of_fold"][: len(metrics)]


def test_time_and_own_metrics_are_judged_by_the_splits_scores():
    frame = FRAME.with_columns(day=pl.int_range(200).cast(pl.Date))
    own = pe.metric(lambda y, p: (y - p).abs().median(), name="own", higher_is_better=False)
    options = {"features": "a", "target": "y", "metrics": ["mse", own]}
    by_time = pe.cross_validate(frame, pe.Linear(), folds=pe.forward_splits("day", n_splits=4), **options)
    assert by_time.summary["method"].to_list() == ["nadeau_bengio"] * 2
    at_random = pe.cross_validate(frame, pe.Linear(), folds=pe.kfold(4), **options)
    assert at_random.summary["method"].to_list() == ["out_of_fold", "nadeau_bengio"]


def test_adjusted_bounds_give_each_metrics_adjusted_verdicts():
    table = run(pe.kfold(5)).compare(adjust="bonferroni")
    plain = run(pe.kfold(5)).compare(ci=0.975)
    np.testing.assert_allclose(table["lower_adjusted", "upper_adjusted"], plain["lower", "upper"])


def test_repeats_cannot_shrink_the_interval_below_what_the_rows_allow():
    summary = run(pe.repeated_splits(20, n_splits=5), {"none": []}).summary.row(0, named=True)
    squares = (FRAME["y"] - FRAME["y"].mean()) ** 2
    assert (summary["upper"] - summary["lower"]) / 2 > 1.96 * squares.std() / np.sqrt(200) * 0.9


def test_one_split_gives_no_interval_and_no_test():
    cv = run(pe.holdout({"train": 0.8, "test": 0.2}))
    assert cv.summary.select("std", "lower", "upper", "method").row(0) == (None,) * 4
    assert cv.compare().select("lower", "statistic", "p_value", "p_adjusted", "method").row(0) == (None,) * 5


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


def test_a_heavy_tail_lengthens_the_interval_beyond_what_its_skew_alone_would():
    errors = stats.t.ppf(np.linspace(0.001, 0.999, 500), 3)
    frame = pl.DataFrame({"y": errors, "zero": 0.0})
    row = pe.cross_validate(frame, {"zero": pl.col("zero")}, target="y", folds=pl.int_range(500) % 5, metrics="mse")
    mean, lower, upper = row.summary.select("mean", "lower", "upper").row(0)
    assert upper - mean > 3.5 * (mean - lower)


def test_the_order_of_the_rows_does_not_move_the_interval():
    frame, options = FRAME.with_row_index("id"), {"features": "a", "target": "y", "metrics": "mse"}
    one, other = (
        pe.cross_validate(rows, pe.Linear(), folds=pl.col("id") % 5, **options).summary for rows in (frame, frame[::-1])
    )
    assert_frame_equal(one, other)
