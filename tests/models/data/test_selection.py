import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import plframe_eval as pe

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({"x": RNG.normal(size=60), "y": RNG.integers(0, 2, 60), "u": np.arange(60) // 5})
FRAME = FRAME.with_columns(w=1 + 2 * pl.col("y"), fold=pl.int_range(60) % 3)


def features_seen(frame=FRAME, features=None, wrap=lambda model: model, metrics="roc_auc", **options):
    seen = set()

    class Spy:
        def fit(self, frame, *, features, target, sample_weight=None):
            seen.update(features)
            return self

        def predict(self, frame):
            return frame.with_columns(prediction="x")

    features = pl.exclude("y") if features is None else features
    pe.cross_validate(frame, wrap(Spy()), features=features, target="y", metrics=metrics, **options)
    return seen


def test_a_selector_leaves_out_weights_folds_and_queries():
    assert features_seen(folds="fold", sample_weight="w") == {"x", "u"}
    assert features_seen(folds=["fold", pl.col("u").alias("f")], sample_weight=cs.by_name("w")) == {"x"}
    assert features_seen(folds=pe.cold_start_splits("fold", "u")) == {"x", "w"}
    assert features_seen(folds="fold", query="u", metrics=pe.metric("ndcg", k=2)) == {"x", "w"}
    assert pe.Ridge().fit(FRAME, features=pl.exclude("y"), target="y", sample_weight="w", folds="fold").features == (
        "x",
        "u",
    )


def test_so_it_does_a_nested_models_own():
    def tuned(model):
        return pe.Tuned([model], metric=pe.metric("ndcg", k=2), query="u", inner_folds="fold")

    assert features_seen(wrap=tuned, folds=pe.kfold(2)) == {"x", "w"}


def test_groups_and_times_stay_but_not_when_outcomes_became_known():
    assert features_seen(folds=pe.kfold(3, group="u", stratify="y")) == {"x", "u", "w", "fold"}
    frame = FRAME.select("x", "y", "u", known="u")
    assert features_seen(frame, folds=pe.forward_splits("u", known_at="known")) == {"x", "u"}


@pytest.mark.parametrize(
    "features", [["x", "w"], pl.col("x", "w"), [cs.float(), pl.col("w")], cs.float() | cs.by_name("w")]
)
def test_naming_one_still_works(features):
    assert features_seen(features=features, folds="fold", sample_weight="w") == {"x", "w"}


def test_the_source_of_an_expression_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match='leaves out "w" and "fold"'):
        assert features_seen(folds=pl.col("fold") % 2, sample_weight=pl.col("w").sqrt()) == {"x", "u"}


GAIN = (pl.col("x") - pl.col("u")).alias("gain")


def test_features_that_add_up_to_the_target_are_refused():
    with pytest.raises(pe.InputError, match='computed from "u" and "x", and the features read them all'):
        pe.Ridge().fit(FRAME, features=["x", "u"], target=GAIN)


@pytest.mark.parametrize("target", [GAIN, pl.col("x") - pl.col("u")])
def test_a_selector_leaves_out_what_the_target_is_computed_from(target):
    with pytest.warns(pe.InputWarning, match='leaves out "x" and "u"'):
        assert pe.Ridge().fit(FRAME, features=pl.all(), target=target).features == ("y", "w", "fold")
    assert pe.Ridge().fit(FRAME, features=[pl.exclude("x", "u"), "u"], target=target).features[-1] == "u"
    with pytest.raises(pe.InputError, match="takes only"):
        pe.Ridge().fit(FRAME.select("x", "u"), features=pl.all(), target=target)


@pytest.mark.parametrize(
    "folds",
    [
        pe.kfold(3, stratify="w"),
        pe.holdout({"train": 0.7, "test": 0.3}, stratify=["y", pl.col("w")]).alias("part"),
        pe.repeated_splits(2, 2, stratify="w", group="x"),
        pe.bootstrap_splits(2, stratify="w"),
        [pe.kfold(2), pe.kfold(3, stratify="w") % 2],
    ],
)
def test_a_selector_leaves_out_stored_strata(folds):
    with pytest.warns(pe.InputWarning, match='leaves out "w"'):
        assert features_seen(folds=folds) == {"x", "u", "fold"}
    assert features_seen(features=["x", "w"], folds=folds) == {"x", "w"}


def test_what_strata_are_computed_from_stays():
    assert "x" in features_seen(folds=pe.kfold(3, stratify=pe.quantile_bins("x", 3)))


def test_bins_of_the_target_are_refused_behind_stored_folds():
    frame = FRAME.select("u", price="x").with_columns(pe.quantile_bins("price", 10), other=pe.quantile_bins("u", 3))
    frame = frame.with_columns(pe.kfold(3, stratify="bin"))

    def r2(features):
        cv = pe.cross_validate(frame, pe.Linear(), features=features, target="price", folds="fold", metrics="r2")
        return cv.summary["mean"].item()

    assert r2(["u", "bin"]) > 0.8
    with pytest.raises(pe.InputError, match='takes "bin", which cuts the target "price" into bins'):
        r2(pl.exclude("price"))
    assert r2(pl.exclude("price", "bin")) < 0.1


@pytest.mark.parametrize(
    "stored",
    [
        pl.col("bin").cast(pl.Int64),
        -pl.col("bin"),
        pl.col("bin") > 2,
        pl.col("bin").replace_strict(dict(enumerate(["low", "fair", "mid", "high", "top"]))),
        pl.when(pl.col("bin") > 0).then(pl.col("bin").cast(pl.String)).cast(pl.Categorical),
    ],
)
def test_bins_of_the_target_are_refused_in_any_type_and_order(stored):
    frame = FRAME.select("u", "fold", price="x").with_columns(pe.quantile_bins("price", 5)).with_columns(bin=stored)
    with pytest.raises(pe.InputError, match='takes "bin", which cuts the target'):
        pe.cross_validate(frame, pe.Linear(), features=pl.exclude("price"), target="price", folds="fold", metrics="r2")


def test_a_feature_whose_effect_dwarfs_the_noise_is_no_binning():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"dose": np.arange(100) % 4}).with_columns(y=20 * pl.col("dose") + rng.normal(size=100))
    fitted = pe.Linear().fit(frame, features=pl.exclude("y"), target="y")
    assert fitted.coefficients["estimate"][1] == pytest.approx(20, abs=0.5)


@pytest.mark.parametrize("learnt", [pl.col("x") - pl.col("x").mean(), pl.col("x").rank(), pl.col("x").mean().over("u")])
def test_an_expression_that_learns_from_other_rows_is_refused(learnt):
    task = {"target": "y", "folds": "fold"}
    with pytest.raises(pe.InputError, match='the feature "z" may read other rows'):
        pe.cross_validate(FRAME, pe.Ridge(), features=[learnt.alias("z")], metrics="mae", **task)
    with pytest.raises(pe.InputError, match='"mase_scale" may read other rows'):
        pe.Tuned([pe.Ridge()], metric=pe.metric("mase", scale=learnt.abs())).fit(FRAME, features="x", **task)


def test_a_backtest_takes_its_scale_from_before_the_first_origin():
    frame = pl.DataFrame({"day": np.arange(20) // 2, "route": np.arange(20) % 2})
    frame = frame.with_columns(y=pl.col("day") ** 2 * (pl.col("route") + 1), guess=0)
    task = {"target": "y", "folds": pe.forward_splits("day", last=1)}
    leaking = pe.metric("mase", scale=pe.naive_error("y", order_by="day").over("route"))
    with pytest.raises(pe.InputError, match=r"Wrap it in pe\.Learn"):
        pe.cross_validate(frame, pl.col("guess"), metrics=leaking, **task)
    past = pl.when(pl.col("day") < 9).then("y")
    frame = frame.with_columns(naive=pe.naive_error(past, order_by="day", missing="drop").over("route"))
    cv = pe.cross_validate(frame, pl.col("guess"), metrics=pe.metric("mase", scale="naive"), **task)
    assert cv.scores["value"].item() == pytest.approx(81 / 8)
