import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import precision_recall_curve

import plframe_eval as pe

RNG = np.random.default_rng(0)
X = RNG.normal(size=300)
FRAME = pl.DataFrame({"x": X, "y": np.where(X + RNG.normal(size=300) > 1, "bad", "ok"), "fold": np.arange(300) % 4})
FRAME = FRAME.with_columns(pl.col("y").cast(pl.Enum(["bad", "ok"])), w=RNG.integers(1, 4, 300))
OPTIONS = {"features": ["x"], "target": "y", "folds": "fold", "pos_label": "bad"}


def test_the_threshold_is_the_best_on_out_of_fold_scores(engine):
    model = pe.Thresholded(pe.Logistic(), metric="recall", at_least={"precision": 0.7})
    fitted = model.fit(FRAME, sample_weight="w", **OPTIONS)
    scores = pe.cross_validate(FRAME, pe.Logistic(), metrics="brier", sample_weight="w", **OPTIONS).predictions[
        "prediction"
    ]
    precision, recall, thresholds = precision_recall_curve(FRAME["y"] == "bad", scores, sample_weight=FRAME["w"])
    assert fitted.selection_score == pytest.approx(recall[precision >= 0.7].max())
    at = np.abs(thresholds - fitted.threshold).argmin()
    assert (recall[at], precision[at] >= 0.7) == (pytest.approx(fitted.selection_score), True)

    result = fitted.predict(FRAME.lazy()).collect(engine=engine)
    assert result["predicted_label"].dtype == FRAME["y"].dtype
    assert ((result["predicted_label"] == "bad") == (result["prediction"] >= fitted.threshold)).all()


def test_label_metrics_use_each_splits_own_threshold():
    models = {"chosen": pe.Thresholded(pe.Logistic(), metric="f1"), "half": pe.Logistic()}
    cv = pe.cross_validate(FRAME, models, metrics=["f1", "roc_auc"], threshold=0.5, **OPTIONS)
    rows = cv.predictions.join(cv.params, on=["model", "split"], how="left")
    called = pl.col("prediction") >= pl.col("threshold").fill_null(0.5)
    expected = rows.group_by("model", "split").agg(value=pe.f1(pl.col("y") == "bad", called)).sort("model", "split")
    assert_frame_equal(cv.scores.filter(metric="f1").select("model", "split", "value"), expected)
    assert cv.params["threshold"][0] == pytest.approx(
        models["chosen"].fit(FRAME.filter(pl.col("fold") > 0), **OPTIONS).threshold
    )


def test_tuning_sees_the_chosen_labels():
    model = pe.Thresholded(pe.Logistic(), metric="f1")
    fitted = pe.Tuned(model, {"model__alpha": [0]}, metric="f1").fit(FRAME, **OPTIONS)
    assert (
        fitted.scores["value"].to_list()
        == pe.cross_validate(FRAME, model, metrics="f1", **OPTIONS).scores["value"].to_list()
    )
    assert "predicted_label" in fitted.predict(FRAME).columns


def test_what_cannot_be_thresholded():
    with pytest.raises(pe.InputError, match="no threshold meets at_least"):
        pe.Thresholded(pe.Baseline(), metric="recall", at_least={"precision": 0.99}).fit(FRAME, **OPTIONS)
    with pytest.raises(pe.InputError, match="parts two classes"):
        pe.Thresholded(pe.Logistic(), metric="f1").fit(FRAME, features="x", target="w", folds="fold")
    with pytest.raises(pe.InputError, match="roc_auc"):
        pe.Thresholded(pe.Logistic(), metric="roc_auc")
