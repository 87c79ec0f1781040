"""The pipeline as a model: its features, its searches, what it refuses, and what a fitted one does."""

import pickle

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from lightgbm import LGBMRegressor
from polars.testing import assert_frame_equal
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import plframe_eval as pe
from tests.validation.pipelines.probes import Spy, make_rows

FRAME = make_rows().with_columns(income=pl.when(pl.col("id") % 7 > 0).then(pl.col("x").exp()))
STEPS = [
    pe.Learn(typical=pl.median("income"), by="kind"),
    pl.col("income").fill_null(pl.col("typical")).log1p(),
    pe.TargetMean("zip"),
    StandardScaler(),
]
TREES = LGBMRegressor(n_estimators=8, min_child_samples=5, verbose=-1, n_jobs=1)
TASK = {"features": ["x"], "target": "y", "folds": "fold"}
SCORED = TASK | {"metrics": "mse", "method": "nadeau_bengio"}
MODELS = {
    "ridge": pe.Ridge(),
    "stopped": pe.EarlyStopped(TREES),
    "conformal": pe.Conformal(pe.Ridge(), inner="dev"),
    "stack": pe.Stack([{"line": pe.Ridge(), "kinds": pe.Baseline(by="kind")}, {"blend": pe.Blend()}]),
    "expression": pl.col("income") + pl.col("zip_target_mean"),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_predicts_the_same_row_by_row_lazily_and_from_a_pickle(name):
    fitted = pe.Pipeline(STEPS, MODELS[name]).fit(FRAME.lazy(), **TASK)
    new = make_rows(6, seed=1).select(
        "x", "kind", zip=pl.Series(["a", "b", None, "new", "c", "a"]), income=pl.Series([1.0, None] * 3)
    )
    whole = fitted.predict(new)
    assert whole.columns[:5] == [*new.columns, "prediction"]
    assert whole["income"].equals(new["income"])
    assert_frame_equal(pl.concat(map(fitted.predict, new.iter_slices(1))), whole)
    assert_frame_equal(pickle.loads(pickle.dumps(fitted)).predict(new.lazy()).collect(engine="streaming"), whole)
    assert_frame_equal(fitted.predict(new.clear()), whole.clear())


def test_its_query_streams_and_its_pickle_holds_no_rows_and_no_polars_objects():
    model = pe.Pipeline([pe.Learn(m=pl.mean("x"), by="kind"), pe.TargetMean("zip")], pe.Ridge())
    fitted = model.fit(make_rows(20_000), **TASK)
    assert len(data := pickle.dumps(fitted)) < 5000
    assert b"polars." not in data
    plan = fitted.predict(FRAME.lazy()).show_graph(engine="streaming", plan_stage="physical", raw_output=True)
    assert "in-memory-map" not in plan
    assert "columnar-function" not in plan


def test_changing_future_targets_changes_no_prediction():
    models = {name: pe.Pipeline(STEPS, MODELS[name]) for name in ("ridge", "stopped", "stack")}
    options = SCORED | {"folds": pe.forward_splits("day", every=2, last=2)}
    before = pe.cross_validate(FRAME, models, **options).predictions
    after = pe.cross_validate(
        FRAME.with_columns(pl.col("y") + 9 * (pl.col("day") >= 8) * pl.col("x")), models, **options
    ).predictions
    assert after.filter(split=0)["prediction"].equals(before.filter(split=0)["prediction"])
    assert (after.filter(split=1)["prediction"] != before.filter(split=1)["prediction"]).all()


@pytest.mark.parametrize("folds", ["fold", pe.forward_splits("day", every=2)])
def test_a_search_inside_scores_as_one_outside_and_as_cross_validation(folds):
    grid = {"alpha": [0.1, 100.0]}
    options = TASK | {"folds": folds}
    inside = pe.Pipeline(STEPS, pe.Tuned(pe.Ridge(), grid, metric="mse")).fit(FRAME, **options)
    outside = pe.Tuned(pe.Pipeline(STEPS, pe.Ridge()), grid, metric="mse").fit(FRAME, **options)
    assert_frame_equal(inside.model.scores, outside.scores)
    assert_frame_equal(inside.predict(FRAME), outside.predict(FRAME))
    if folds == "fold":
        cv = pe.cross_validate(FRAME, pe.Pipeline(STEPS, pe.Ridge(100.0)), **SCORED)
        np.testing.assert_allclose(inside.model.scores.filter(alpha=100)["value"], cv.scores["value"])


def test_early_stopping_is_the_same_inside_and_outside():
    models = {"in": pe.Pipeline(STEPS, pe.EarlyStopped(TREES)), "out": pe.EarlyStopped(pe.Pipeline(STEPS, TREES))}
    cv = pe.cross_validate(FRAME, models, **SCORED, keep_models=True)
    assert cv.predictions.filter(model="in")["prediction"].equals(cv.predictions.filter(model="out")["prediction"])
    assert_frame_equal(cv.params.filter(model="in").drop("model"), cv.params.filter(model="out").drop("model"))
    tuned = pe.Tuned(models["out"], {"num_leaves": [3], "patience": [2], "features": ["x"]}, metric="mse", inner="dev")
    stopped = tuned.fit(FRAME, **TASK).model
    assert (stopped.estimator.num_leaves, stopped.estimator.n_features_in_) == (3, 1)


@pytest.mark.parametrize(
    ("params", "steps", "options"),
    [
        (
            {"zips__prior_rows": 1, "alpha": 9},
            [pe.TargetMean("zip", prior_rows=1), "counts", "pca"],
            {"model": pe.Ridge(9)},
        ),
        (
            {"zips": pe.TargetMean("kind"), "zips__prior_rows": 1},
            [pe.TargetMean("kind", prior_rows=1), "counts", "pca"],
            {},
        ),
        ({"counts__by": "zip", "pca__n_components": 1}, ["zips", pe.Learn(n=pl.len(), by="zip"), PCA(1)], {}),
        ({"counts__n": pl.max("x"), "pca": None}, ["zips", pe.Learn(n=pl.max("x"), by="kind")], {}),
        ({"features": ["pca1"]}, ["zips", "counts", "pca"], {"features": ["pca1"]}),
    ],
)
def test_a_steps_name_prefixes_its_parameters(params, steps, options):
    named = {"zips": pe.TargetMean("zip"), "counts": pe.Learn(n=pl.len(), by="kind"), "pca": PCA(2)}
    space = {name: [value] for name, value in params.items()}
    tuned = pe.Tuned(pe.Pipeline(named, pe.Ridge()), space, metric="mse", inner="dev").fit(FRAME, **TASK)
    steps = [named[step] if isinstance(step, str) else step for step in steps]
    direct = pe.Pipeline(steps, **{"model": pe.Ridge()} | options).fit(FRAME, **TASK)
    assert_frame_equal(tuned.predict(FRAME), direct.predict(FRAME))


def test_a_search_finds_the_features_and_its_candidates_share_the_steps():
    fits = []
    counting = pe.Learn(one=pl.col("x").map_batches(lambda x: fits.append(len(x)) or 1, pl.Int64, returns_scalar=True))
    space = {"features": [["id"], ["x", "one"], cs.exclude("x")], "alpha": [1, 2]}
    tuned = pe.Tuned(pe.Pipeline([counting], pe.Ridge()), space, metric="mse")
    assert tuned.fit(FRAME, **TASK | {"features": ["x", "id"]}).model.features == ("x", "one")
    assert fits == [90, 90, 90, 90, 120]


def test_each_model_of_a_stack_has_its_own_features_and_an_upper_one_reads_predictions():
    lower = {name: pe.Pipeline([], pe.Linear(), features=name[3:]) for name in ("of_x", "of_day")}
    upper = pe.Pipeline([(pl.col("of_x") - pl.col("of_day")).alias("gap")], pe.Linear(), features=["gap"])
    fitted = pe.Stack([lower, {"top": upper}]).fit(FRAME, **TASK | {"features": ["x", "day"]})
    assert [model.features for layer in fitted.layers for model in layer.values()] == [("x",), ("day",), ("gap",)]
    assert fitted.predict(FRAME.select("x", "day")).height == 120


def test_a_step_reads_any_column_that_it_names_and_a_selector_only_features():
    spy = Spy()
    steps = [cs.numeric() * 2, (pl.col("day") + pl.col("x")).alias("sum"), pl.lit(1).alias("one")]
    pe.Pipeline(steps, spy).fit(FRAME, features=["x", "zip"], target="y")
    assert spy.features == ["x", "zip", "sum", "one"]
    assert_frame_equal(
        spy.fitted_on[0], FRAME.with_columns(pl.col("x") * 2, sum=pl.col("day") + 2 * pl.col("x"), one=1)
    )
    fitted = pe.Pipeline([cs.float() * 2], pe.Ridge()).fit(FRAME, features=["x", "day"], target="y")
    with pytest.raises(pe.InputError, match='selects by type, and "day"'):
        fitted.predict(FRAME.cast({"day": float}))


def test_replacing_the_fold_column_does_not_move_the_folds():
    model = pe.Pipeline([pl.lit(0).alias("fold"), pe.TargetMean("zip")], pe.Ridge(), features=cs.exclude("fold"))
    plain = pe.Pipeline([pe.TargetMean("zip")], pe.Ridge())
    ours, expected = pe.cross_validate(FRAME, {"a": model, "b": plain}, **SCORED).summary["mean"]
    assert ours == expected


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ([(pl.col("y") * 2).alias("twice")], {}, '"y" holds the target.*aggregate of pe.Learn'),
        ([pl.col("y").alias("raw")], {"target": pl.col("y").exp().alias("price")}, '"y" holds the target'),
        ([pl.col("day") + 1], {"target": (pl.col("x") + pl.col("day")).alias("z")}, "read them all"),
        ([pe.TargetMean("y")], {}, '"y" holds the target.*another key'),
        ([pe.Learn(pl.mean("y"), by="zip")], {}, 'would replace "y"'),
        ([pl.col("x").alias("y")], {}, 'would replace "y"'),
        ([pl.col("w") + 1], {"sample_weight": "w"}, 'would replace "w"'),
        ([pl.col("x") - pl.mean("x")], {}, "other rows.*pe.Learn"),
        ([pl.col("x").shift().over("zip")], {}, "other rows.*pe.Learn"),
        ([pl.col("x").drop_nulls()], {}, "other rows"),
        ([pl.len()], {}, "other rows"),
        ([pl.col("incme").abs()], {}, 'no column "incme".*"income"'),
    ],
)
def test_a_step_that_would_leak_or_cannot_work_is_refused_before_any_fit(steps, options, message):
    with pytest.raises(pe.InputError, match=f"the step 0 .*{message}"):
        pe.cross_validate(FRAME, pe.Pipeline(steps, pe.Ridge()), **SCORED | options)


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ([pl.col("x", "y").abs()], {}, "must all be among the features"),
        ([cs.numeric().rank()], {}, "other rows"),
        ([StandardScaler(), pl.col("x").cum_sum()], {}, "other rows"),
        ([], {"features": ["day"]}, 'selects "day", which is neither'),
        ([], {"features": pl.col("x").abs()}, "Make it a step"),
        ([], {"model": pl.col("y")}, '"y" holds the target'),
        ([], {"model": pe.Baseline(by="y")}, '"y" holds the target'),
        ([], {"model": pe.Tuned([pe.Pipeline([], pl.col("y"))], metric="mse")}, '"y" holds the target'),
        ([], {"model": pl.col("nope")}, 'no column "nope"'),
        ([], {"model": StandardScaler()}, "not a model"),
        (pe.TargetMean("zip"), {}, "Put it in a list"),
        ([("scale", StandardScaler())], {}, "pass {name: step}"),
        ([pe.Ridge()], {}, "The model comes after the list"),
        ([StandardScaler], {}, "is a class"),
        ({"model": None}, {}, "a step's name"),
        ({"a__b": None}, {}, "a step's name"),
    ],
)
def test_other_mistakes_are_refused(steps, options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.Pipeline(steps, **{"model": pe.Ridge()} | options).fit(FRAME, **TASK)


def test_a_step_never_reads_another_models_feature_for_the_frames_column():
    models = {"a": pe.Ridge(), "b": pe.Pipeline([pl.col("x").alias("copy")], pe.Ridge())}
    with pytest.raises(pe.InputError, match='two different columns are called "x"'):
        pe.cross_validate(FRAME, models, **SCORED | {"features": {"a": pl.col("x").abs(), "b": "day"}})


def test_a_cluster_gives_the_same_predictions(client, tmp_path):
    FRAME.write_parquet(tmp_path / "rows.parquet")
    model = pe.Pipeline(STEPS, pe.Tuned(pe.Ridge(), {"alpha": [1, 99]}, metric="mse", inner="dev"))
    cv = pe.cross_validate(pl.scan_parquet(tmp_path / "rows.parquet"), model, **SCORED, client=client)
    assert_frame_equal(cv.predictions, pe.cross_validate(FRAME, model, **SCORED).predictions, check_exact=True)


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_stored_search_is_not_reused_once_a_step_or_its_column_has_changed(is_inside, tmp_path):
    def score(frame, aggregate, storage):
        steps = [pe.Learn(m=aggregate, by="zip")]
        model = pe.Ridge() if is_inside else pe.Pipeline(steps, pe.Ridge())
        tuned = pe.Tuned(model, {"alpha": [1.0]}, metric="mse", storage=storage)
        fitted = (pe.Pipeline(steps, tuned) if is_inside else tuned).fit(frame, **TASK)
        return (fitted.model if is_inside else fitted).selection_score

    for frame, aggregate in [(FRAME, pl.mean("w")), (FRAME, pl.std("w")), (FRAME.with_columns(w="day"), pl.std("w"))]:
        assert score(frame, aggregate, tmp_path / "search.db") == score(frame, aggregate, None)


def test_a_model_of_your_own_gets_no_folds_on_which_the_features_would_leak():
    class Folded(Spy):
        def fit(self, frame, *, features, target, folds=None):
            self.folds = folds
            return super().fit(frame, features=features, target=target)

    for step, gets_folds in [(pl.col("x").abs(), True), (pe.TargetMean("zip"), False)]:
        pe.Pipeline([step], model := Folded()).fit(FRAME, **TASK)
        assert (model.folds is not None) == gets_folds


def test_importance_shuffles_the_columns_that_the_steps_read():
    frame = FRAME.with_columns(y=(pl.col("zip") < "d") * 10 + pl.col("x"))
    cv = pe.cross_validate(frame, pe.Pipeline(STEPS, pe.Ridge()), **SCORED, keep_models=True)
    importance = pickle.loads(pickle.dumps(cv)).importance(frame, n_repeats=2)
    assert importance["feature"].to_list()[:2] == ["zip", "x"]
    assert set(importance["feature"]) == {"zip", "x", "income", "kind"}


def test_threads_and_a_learning_curve_at_full_size_give_the_same_scores():
    model = pe.Pipeline(STEPS, pe.Tuned(pe.Ridge(), {"alpha": [1, 99]}, metric="mse", n_jobs=2))
    cv = pe.cross_validate(FRAME, model, **SCORED)
    assert_frame_equal(
        pe.cross_validate(FRAME, model, **SCORED, n_jobs=2).predictions, cv.predictions, check_exact=True
    )
    curve = pe.learning_curve(FRAME, model, **TASK, metrics="mse", sizes=[0.5, 1])
    np.testing.assert_allclose(curve.filter(size=1)["test"], cv.scores["value"])


@pytest.mark.parametrize("combine", [lambda columns: columns, lambda columns: pl.sum_horizontal(columns).alias("x")])
def test_a_selector_never_takes_a_column_that_is_only_named_beside_it(combine):
    def fit(selector):
        step = combine(selector) / pl.col("day")
        return pe.Pipeline([step], pl.col("x")).fit(FRAME, features="x", target="y")

    with pytest.raises(pe.InputError, match=r'Put .exclude\("day"\) after the selector'):
        fit(cs.numeric())
    fitted = fit(cs.numeric().exclude("day"))
    assert fitted.features == ("x",)
    assert fitted.predict(FRAME)["prediction"].equals(FRAME["x"] / FRAME["day"])


@pytest.mark.parametrize(
    "steps",
    [
        [pe.Learn(m=pl.mean("line"), by="zip")],
        [pl.col("line").abs().alias("x"), pe.Learn(m=pl.mean("x"), by="zip")],
        [StandardScaler(), pe.Learn(cs.all().mean().name.suffix("_mean"), by="zip")],
    ],
)
def test_a_stacks_predictions_are_not_aggregated_by_key(steps):
    def fit(steps):
        stack = pe.Stack([{"line": pe.Ridge()}, {"top": pe.Pipeline(steps, pe.Ridge())}])
        return stack.fit(FRAME, features="x", target="y", folds="fold")

    with pytest.raises(pe.InputError, match="aggregates the lower models' predictions by key"):
        fit(steps)
    fit(
        [pe.Learn(overall=pl.mean("line")), pl.col("x").abs(), pe.Learn(m=pl.mean("x"), by="zip"), pe.TargetMean("zip")]
    )


@pytest.mark.parametrize("folds", ["fold", pe.bootstrap_splits(2), pe.forward_splits("day", min_train=3)])
@pytest.mark.parametrize("model", [pe.Ridge(), pe.Tuned(pe.Ridge(), {"alpha": [0.1, 1e4]}, metric="rmse")])
def test_a_linear_model_inside_gives_what_it_does_alone(folds, model, monkeypatch):
    monkeypatch.setattr("plframe_eval.models.linear.moments.BATCH_ROWS", 32)
    options = {"features": ["x", "zip"], "target": "y", "sample_weight": "w", "folds": folds, "metrics": "rmse"}
    inside = pe.cross_validate(FRAME, pe.Pipeline([pl.col("x") + 0], model), **options)
    alone = pe.cross_validate(FRAME, model, **options)
    np.testing.assert_allclose(inside.predictions["prediction"], alone.predictions["prediction"], atol=1e-10)
