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


def test_features_that_add_up_to_the_target_warn():
    with pytest.warns(UserWarning, match='computed from "u" and "x", and the features read them all'):
        pe.Ridge().fit(FRAME, features=["x", "u"], target=(pl.col("x") - pl.col("u")).alias("gain"))
