"""A metric's option that is a `Learn` comes from each split's training rows, wherever predictions are scored."""

import pickle
from functools import partial

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe


def _sales():
    """Two shops with missing days, whose noise grows, so that each origin has another scale."""
    random = np.random.default_rng(0)
    shop, day = np.divmod(np.arange(120), 60)
    x = random.normal(size=120)
    y = (1 + 9 * shop) * (x + random.normal(size=120) * (1 + day / 10))
    return pl.DataFrame({"shop": shop, "day": day, "x": x, "y": y}).sample(fraction=0.85, shuffle=True, seed=0)


SALES = _sales()
SCALE = pe.Learn(pe.naive_error("y", order_by="day", every=2), by="shop")
MASE = pe.metric("mase", scale=SCALE)
FOLDS = pe.forward_splits("day", every=10, min_train=3, horizon=2)
TASK = {"features": ["x"], "target": "y", "folds": FOLDS}
SPLITS = [(SALES[train], SALES[test]) for train, test in pe.indices(SALES, FOLDS)]


def scales(training, rows):
    known = {(shop, day): y for shop, day, y in training.select("shop", "day", "y").rows()}
    steps = [(shop, abs(y - known[shop, day - 2])) for (shop, day), y in known.items() if (shop, day - 2) in known]
    return np.array([np.mean([step for shop, step in steps if shop == wanted]) for wanted in rows["shop"]])


def mase(model, fitted_on, training, rows):
    prediction = model.fit(fitted_on, features=["x"], target="y").predict(rows)["prediction"]
    return np.mean(np.abs((rows["y"] - prediction).to_numpy()) / scales(training, rows))


@pytest.fixture(scope="module")
def cv():
    models = {"line": pe.Linear(), "mean": pe.Baseline()}
    return pe.cross_validate(SALES.lazy(), models, metrics=MASE, keep_models=True, train_scores=True, **TASK)


def test_each_origin_has_the_scale_of_its_own_training_rows(cv):
    expected = [mase(pe.Linear(), train, train, test) for train, test in SPLITS]
    # The planted fault, a scale of all the rows, gives other scores.
    assert expected != pytest.approx([mase(pe.Linear(), train, SALES, test) for train, test in SPLITS], rel=0.01)
    assert cv.scores.filter(model="line")["value"].to_list() == pytest.approx(expected)
    on_training = [mase(pe.Linear(), train, train, train) for train, _ in SPLITS]
    assert cv.train_scores.filter(model="line")["value"].to_list() == pytest.approx(on_training)
    for split, (train, test) in enumerate(SPLITS):
        assert cv.predictions.filter(model="mean", split=split)["mase_scale"].to_numpy() == pytest.approx(
            scales(train, test)
        )


def test_a_pickled_result_compares_reports_and_shuffles(cv):
    # Polars' expressions would not load in its other versions.
    assert b"PipeWithDtype" not in pickle.dumps(cv)
    copy = pickle.loads(pickle.dumps(cv))
    assert_frame_equal(copy.compare(), cv.compare())
    assert_frame_equal(copy.importance(SALES, metric="mase"), cv.importance(SALES, metric=MASE))
    assert set(pe.cv_report(copy).tables["horizons"]["metric"]) == {"mase"}


def test_importance_refuses_a_scale_that_was_not_computed(cv):
    with pytest.raises(pe.InputError, match="metrics= of cross_validate"):
        cv.importance(SALES, metric=pe.metric("mase", scale=pe.Learn(pl.col("y").std())))


def test_results_of_one_metric_combine_and_of_two_scales_do_not(cv):
    again = pe.metric("mase", scale=pe.Learn(pe.naive_error("y", order_by="day", every=2), by="shop"))
    later = pe.cross_validate(SALES, {"ridge": pe.Ridge()}, metrics=again, **TASK)
    both = pe.combine(pickle.loads(pickle.dumps(cv)), later)
    assert_frame_equal(both.scores, pl.concat([cv.scores, later.scores]))
    other = pe.metric("mase", scale=pe.Learn(pe.naive_error("y", order_by="day", every=1), by="shop"))
    with pytest.raises(pe.InputError, match="mase"):
        pe.combine(cv, pe.cross_validate(SALES, {"ridge": pe.Ridge()}, metrics=other, **TASK))


def test_workers_learn_the_same(cv, client):
    remote = pe.cross_validate(SALES, {"line": pe.Linear()}, metrics=MASE, train_scores=True, client=client, **TASK)
    assert_frame_equal(remote.train_scores, cv.train_scores.filter(model="line"))


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: pe.Pipeline([pl.col("x") + 0], model)])
def test_a_search_learns_it_on_each_inner_split(wrap):
    fitted = wrap(pe.Tuned(pe.Ridge(), {"alpha": [1, 100]}, metric=MASE)).fit(SALES, **TASK)
    tuned = fitted if isinstance(fitted, pe.FittedTuned) else fitted.model
    expected = [mase(pe.Ridge(alpha), train, train, test) for alpha in (1, 100) for train, test in SPLITS]
    assert tuned.scores["value"].to_list() == pytest.approx(expected)


def test_a_learning_curve_has_one_scale_at_every_size(cv):
    curve = pe.learning_curve(SALES, pe.Linear(), sizes=[0.5, 1], metrics=MASE, **TASK)
    assert curve.filter(size=1)["test"].to_list() == pytest.approx(cv.scores.filter(model="line")["value"].to_list())
    train, test = SPLITS[0]
    half = curve.row(0, named=True)
    latest = train.top_k(half["n_train"], by="day")
    assert [half["train"], half["test"]] == pytest.approx(
        [mase(pe.Linear(), latest, train, rows) for rows in (latest, test)]
    )


def test_a_blend_takes_it_from_the_rows_that_it_weighs():
    rows = SALES.with_columns(z=10 * pl.col("x"), naive=scales(SALES, SALES))
    learnt, stored = (
        pe.Blend(metric=metric).fit(rows, features=["x", "z"], target="y").weights
        for metric in (MASE, pe.metric("mase", scale="naive"))
    )
    assert learnt == pytest.approx(stored)


def test_a_threshold_takes_a_learnt_cost():
    rows = SALES.with_columns(late=pl.col("y") > 0, price=1.0 + 4 * pl.col("shop"))
    learnt, stored = (
        pe.Thresholded(pe.Logistic(), metric=pe.metric("expected_cost", cost_fp=1, cost_fn=cost))
        .fit(rows, features=["x"], target="late", folds=FOLDS)
        .threshold
        for cost in (pe.Learn(pl.mean("price"), by="shop"), "price")
    )
    assert learnt == stored


def test_ones_own_metric_takes_it_too():
    def above(y_true, y_pred, usual):
        return (y_true > usual).mean()

    metric = pe.metric(partial(above, usual=pe.Learn(pl.median("y"))), higher_is_better=True)
    scores = pe.cross_validate(SALES, pe.Baseline(), metrics=metric, **TASK).scores
    assert scores["value"].to_list() == pytest.approx(
        [(test["y"] > train["y"].median()).mean() for train, test in SPLITS]
    )


@pytest.mark.parametrize(
    "options", [{"metrics": [MASE, pe.metric("rmsse", scale="mase_scale")]}, {"sample_weight": "mase_scale"}]
)
def test_it_never_takes_the_place_of_a_column_of_its_name(options):
    with pytest.raises(pe.InputError, match='learns a column called "mase_scale"'):
        pe.cross_validate(SALES.with_columns(mase_scale=5), pe.Baseline(), **{"metrics": MASE} | options, **TASK)


def test_the_advice_works_where_a_searchs_first_split_is_shorter_than_a_season():
    def backtest(last=None, **options):
        folds = pe.forward_splits("day", every=2, min_train=28, last=last)
        model = pe.Tuned(pe.Ridge(), {"alpha": [1, 100]}, metric=MASE)
        return pe.cross_validate(SALES, model, features="x", target="y", folds=folds, metrics="mae", **options)

    with pytest.raises(pe.FitError, match=r'last= of forward_splits.*missing="drop"'):
        backtest()
    assert not backtest(last=2).scores["value"].has_nulls()
    assert not backtest(missing="drop").scores["value"].has_nulls()


def test_a_new_series_has_no_scale_and_is_dropped_only_if_asked():
    rows = SALES.filter((pl.col("shop") == 0) | (pl.col("day") >= 30))
    with pytest.raises(
        pe.InputError, match=r'mase_scale: .* no value for 14 rows, as where "shop" is 1.*missing="drop"'
    ):
        pe.cross_validate(rows, pe.Linear(), metrics=MASE, **TASK)
    scores = pe.cross_validate(rows, pe.Linear(), metrics=MASE, missing="drop", **TASK).scores
    assert scores["n"][0] == SPLITS[0][1].filter(shop=0).height


@pytest.mark.parametrize(
    "call",
    [
        lambda: pe.evaluate(SALES.lazy(), "y", "x", metrics=MASE),
        lambda: pe.compare(SALES, "y", ["x", "day"], metric=MASE),
        lambda: pe.report(SALES, "y", "x", metrics=[MASE]),
        lambda: pe.mase("y", "x", scale=SCALE),
        lambda: SALES.select(
            pe.best_threshold("shop", "x", metric=pe.metric("expected_cost", cost_fp=1, cost_fn=SCALE))
        ),
    ],
)
def test_without_training_rows_it_is_refused(call):
    with pytest.raises(pe.InputError, match=r"is a pe\.Learn, which needs training rows.*cross_validate"):
        call()


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (lambda: pe.metric("fbeta", beta=SCALE), "is no column"),
        (lambda: pe.metric("mase", scale=pe.Learn(pl.mean("x"), pl.mean("y"))), "is one column"),
        (lambda: pe.metric("mase", scale=pe.Learn(pl.mean("x"), by="store")), '"store"'),
        (lambda: pe.metric("mase", scale=pe.Learn(pe.naive_error("y", order_by="day"))), "repeats a time.*by="),
        (lambda: pe.metric("mase", scale=pe.Learn(pl.col("x"), by="shop")), "End it in an aggregate"),
        (lambda: pe.metric("mase", scale=pe.Learn(pl.col("x").cast(pl.String).first())), "mase_scale"),
    ],
)
def test_a_bad_one_is_refused(metric, message):
    with pytest.raises(pe.InputError, match=message):
        pe.cross_validate(SALES, pe.Baseline(), metrics=metric(), **TASK)
