"""Target means against their definition, by both ways of computing them, and against scikit-learn."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import TargetEncoder

import plframe_eval as pe
from plframe_eval.validation.pipelines import summed_folds
from tests.validation.pipelines.probes import Spy, make_rows

FRAME = make_rows()


def by_definition(training, key, prior_rows):
    """For rows of key, target and weight."""
    overall = sum(y * w for _, y, w in training) / sum(w for *_, w in training)
    same = [(y, w) for other, y, w in training if other == key and w]
    return (
        (sum(y * w for y, w in same) + prior_rows * overall) / (sum(w for _, w in same) + prior_rows)
        if same
        else overall
    )


ROW = st.tuples(st.sampled_from(["a", "b", "c", "", None]), st.integers(-9, 9), st.integers(0, 3), st.integers(0, 2))


@given(st.lists(ROW, max_size=20), st.sampled_from([0, 0.5, 10]), st.sampled_from([0, 99]))
def test_training_rows_get_the_other_folds_mean_and_new_rows_the_whole(rows, prior_rows, most_sums):
    rows = [*rows, *(("a", fold, 1, fold) for fold in range(3))]
    frame = pl.DataFrame(rows, {"key": pl.String, "y": int, "w": int, "fold": int}, orient="row")
    spy = Spy()
    model = pe.Pipeline([pe.TargetMean("key", prior_rows=prior_rows)], spy)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summed_folds, "_MOST_SUMS_PER_ROW", most_sums)
        fitted = model.fit(frame, target="y", folds="fold", sample_weight="w")
    for key, fold, value in spy.fitted_on[0].select("key", "fold", "key_target_mean").rows():
        assert value == pytest.approx(by_definition([row[:3] for row in rows if row[3] != fold], key, prior_rows))
    fitted.predict(pl.DataFrame({"key": ["a", "b", None, "unseen"]}))
    for key, value in spy.asked[0].select("key", "key_target_mean").rows():
        assert value == pytest.approx(by_definition([row[:3] for row in rows], key, prior_rows))


@pytest.mark.parametrize("target", ["y", "kind", "is_cat"])
def test_it_agrees_with_scikit_learn_on_the_same_folds(target):
    frame = FRAME.with_columns(is_cat=pl.col("kind") == "cat")
    spy = Spy()
    pe.Pipeline([pe.TargetMean("zip", prior_rows=3)], spy).fit(frame, target=target, folds="fold")
    assert spy.features == (
        [f"zip_target_mean_{c}" for c in ("cat", "dog", "eel")] if target == "kind" else ["zip_target_mean"]
    )
    for training, test in pe.indices(frame, "fold"):
        encoder = TargetEncoder(smooth=3.0).fit(frame[training].select("zip"), frame[training][target].to_numpy())
        expected = encoder.transform(frame[test].select("zip"))
        np.testing.assert_allclose(spy.fitted_on[0][test].select(spy.features), expected)


@pytest.mark.parametrize("folds", [pe.bootstrap_splits(2), pe.forward_splits("day", min_train=4, gap=1), "fold"])
@pytest.mark.parametrize("target", ["y", "kind"])
def test_the_sums_by_fold_give_what_a_fit_for_each_fold_does(folds, target, monkeypatch):
    frame = FRAME.with_columns(pl.when(pl.col("id") % 11 > 0).then(pl.col("y", "kind")), pl.col("w") / 7)
    inner, metric = (pe.Ridge(), "mse") if target == "y" else (pe.Logistic(1), "log_loss")
    model = pe.Pipeline([pe.TargetMean(["zip", "fold"]), pe.TargetMean("zip")], inner)
    options = {"target": target, "folds": folds, "metrics": metric, "sample_weight": "w", "missing": "drop"}
    scores = []
    for most_sums in (0, 99):
        monkeypatch.setattr(summed_folds, "_MOST_SUMS_PER_ROW", most_sums)
        scores.append(pe.cross_validate(frame, model, **options).scores["value"])
    np.testing.assert_allclose(*scores, rtol=1e-9)


def test_a_weight_is_so_many_rows_and_shares_are_not_swamped_by_the_prior():
    def predicted(frame, weight):
        model = pe.Pipeline([pe.TargetMean("zip")], pe.Linear())
        return model.fit(frame, features="x", target="y", folds="fold", sample_weight=weight).predict(FRAME)[
            "prediction"
        ]

    np.testing.assert_allclose(predicted(FRAME, "w"), predicted(FRAME[np.repeat(range(120), FRAME["w"])], None))
    np.testing.assert_allclose(predicted(FRAME.with_columns(w=1 / 120), "w"), predicted(FRAME, None))


def test_it_follows_pos_label_and_an_unpenalised_model_takes_all_classes():
    frame = pl.DataFrame({"key": list("aab"), "y": ["no", "no", "yes"]})
    model = pe.Pipeline([pe.TargetMean("key", prior_rows=0)], pl.col("key_target_mean"))
    assert model.fit(frame, target="y", pos_label="no").predict(frame)["prediction"].to_list() == [1, 1, 0]
    fitted = pe.Pipeline([pe.TargetMean("zip")], pe.Logistic()).fit(FRAME, target="kind", folds="fold")
    assert fitted.predict(FRAME)["prediction"].struct.fields == ["cat", "dog", "eel"]


def test_on_noise_it_finds_nothing_where_a_mean_computed_beforehand_does():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"key": rng.integers(0, 1000, 3000), "y": rng.integers(0, 2, 3000)})
    frame = frame.with_columns(before=pl.mean("y").over("key"))
    models = {"before": pl.col("before"), "step": pe.Pipeline([pe.TargetMean("key")], pe.Logistic(1))}
    before, step = pe.cross_validate(frame, models, target="y", folds=pe.kfold(5), metrics="roc_auc").summary["mean"]
    assert before > 0.8
    assert abs(step - 0.5) < 0.04


@pytest.mark.parametrize(
    ("by", "options", "message"),
    [
        ([], {}, "at least one"),
        (["a", "a"], {}, "each once"),
        (pl.col("a"), {}, "earlier step"),
        ("a", {"prior_rows": -1}, "prior_rows"),
    ],
)
def test_bad_arguments_are_refused(by, options, message):
    with pytest.raises(pe.InputError, match=f"^TargetMean: .*{message}"):
        pe.TargetMean(by, **options)
