import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import plframe_eval as pe
from plframe_eval.reporting import measuring


def test_published_values_and_their_test(published, words):
    frame = published("asah").with_columns(pl.col("wfns").to_physical())
    text = words(pe.report(frame, "outcome", ["s100b", "wfns"], pos_label="Poor"))
    assert "“wfns” has the best ROC AUC, 0.824 (95% interval 0.749 to 0.899)." in text
    assert "“wfns” is better than “s100b”" in text
    assert "+0.092 0.010 to 0.174 0.027 Better" in text
    assert "no threshold was given" in text


def test_a_lower_error_is_better_and_the_highest_is_the_worst_slice(scored, words):
    models = {"rough": pl.col("t") + pl.col("g") * pl.col("new"), "close": pl.col("t") + 0.01 * pl.col("new")}
    text = words(pe.report(scored.lazy(), "t", models, by=pl.col("g").alias("value")))
    assert "“close” is better than “rough”" in text
    assert "The weakest slice by value is “3”" in text
    assert f"{sk.root_mean_squared_error(scored['t'], scored['t'] + scored['g'] * scored['new']):.3f}" in text


def test_equal_models_cannot_be_told_apart_and_a_worse_one_is_worse(scored, words):
    models = {"a": "new", "b": pl.col("new") + 0.01 * pl.col("x"), "c": "old"}
    text = words(pe.report(scored, "y", models, metrics="roc_auc"))
    assert "“c” is worse than “a”" in text
    assert "“b” cannot be told apart from “a”" in text


def test_tiny_and_undefined_slices_are_counted_not_ranked(scored, words):
    key = pl.when(pl.int_range(pl.len()) < 60).then(pl.int_range(pl.len()) // 2 + 10).when(pl.col("g") > 0).then("g")
    text = words(pe.report(scored, "y", "new", by=key.alias("k"), ci=None))
    mixed = scored.head(60).group_by(pl.int_range(60) // 2).agg(pl.col("y").n_unique()).filter(y=2).height
    assert "Shown: 4 of 34 slices." in text
    assert f"fewer than 30 rows: {mixed} slices." in text
    assert f"undefined in {30 - mixed} slices" in text
    assert "interval" not in text


def test_what_was_dropped_or_undefined(scored, words):
    models = {"all": pl.col("new") / 4, "some": pl.when(pl.col("g") > 0).then("new")}
    report = pe.report(scored, "y", models, missing="drop")
    assert "Dropped for a missing value for “some”: 100 rows." in words(report)
    assert "no row called positive: precision of “all”." in words(report)
    assert "different rows, from 300 to 400" in report.warnings[0]
    with pytest.raises(pe.InputError, match="100 missing values"):
        pe.report(scored, "y", models)


@pytest.mark.parametrize(
    ("truth", "score", "warning"),
    [
        ("y", pl.col("new") / 4, "no more accurate than always guessing “false”"),
        ("y", 1 - pl.col("new"), "below 0.5"),
        ("y", pl.col("x"), "not clearly better than chance"),
        ("y", pl.col("y") + pl.col("new") / 2, "nearly perfect"),
        ("y", pl.col("new") ** 20, "worse log loss"),
        (pl.col("new") > 0.96, pl.col("old"), "of the rows are positive"),
        (pl.col("new") > 0.96, pl.col("old"), "little to go on for “true”"),
        (pl.col("new") > 2, pl.col("old"), "Every row of “new” is “false”"),
        ("t", -pl.col("t"), "R² is 0 or less"),
        ("t", pl.col("t") + 9 * (pl.int_range(pl.len()) == 0), "a few very large errors"),
    ],
)
def test_warnings(scored, truth, score, warning):
    assert any(warning in one for one in pe.report(scored, truth, {"m": score}).warnings)


def test_each_threshold_is_stated(scored, words):
    metrics = ["recall", "precision", pe.metric("f1", threshold=0.2)]
    text = words(pe.report(scored, "y", "new", metrics=metrics, ci=None))
    assert "For recall and precision, the threshold is 0.5. For F1, the threshold is 0.2." in text


def test_a_sound_model_gets_no_warning(scored):
    assert pe.report(scored, "y", "new").warnings == ()


def test_the_common_class_is_common_by_weight():
    frame = pl.DataFrame({"y": [1, 0, 0] * 40, "p": [1, 0, 1] * 40, "w": [8, 1, 1] * 40})
    assert pe.report(frame, "y", "p", sample_weight="w", ci=None).warnings == ()
    assert "guessing “1”, which is right 80.0%" in pe.report(frame, "y", 1 - pl.col("p"), sample_weight="w").warnings[0]


def test_multiclass(words):
    random = np.random.default_rng(0)
    scores = random.dirichlet([1, 1, 1], 200)
    y = [random.choice(list("abc"), p=row) for row in scores]
    frame = pl.DataFrame({"y": y, "p": pl.DataFrame(scores, schema=list("abc")).to_struct()})
    text = words(pe.report(frame, "y", "p"))
    assert f"ROC AUC of “p” is {sk.roc_auc_score(y, scores, multi_class='ovr'):.3f}" in text
    assert "y has 3 classes" in text


def test_long_predictions_are_models_but_not_pairs(scored, words):
    long = scored.unpivot(["old", "new"], index=["y", "g"], variable_name="model")
    text = words(pe.report(long, "y", "value", by=["g", "model"]))
    assert "400 rows · 2 models" in text
    assert f"“new” has the best ROC AUC, {sk.roc_auc_score(scored['y'], scored['new']):.3f}" in text
    assert "Left out: the test of the models" in text


def test_clusters_reach_the_intervals(scored, words):
    scored = scored.with_columns(g=pl.int_range(pl.len()) // 10)
    expected = pe.evaluate(scored, "y", "new", metrics="roc_auc", ci=0.9, cluster="g", seed=3).row(0, named=True)
    text = words(pe.report(scored, "y", "new", metrics="roc_auc", ci=0.9, cluster="g", seed=3))
    assert f"90% interval {expected['lower']:.3f} to {expected['upper']:.3f}" in text
    assert "The rows of each “g” are resampled together." in text


def test_too_many_rows_cost_only_the_bootstrap(scored, words, monkeypatch):
    monkeypatch.setattr(measuring, "_MOST_WORK", 400 * 300)
    assert "300 resamples were drawn" in words(pe.report(scored, "y", "new"))
    text = words(pe.report(scored, "y", ["old", "new"]))
    assert "Left out: the intervals of average precision, log loss, Brier score and F1." in text
    assert "“new” is better than “old”" in text
    assert "Wilson's method for accuracy, precision and recall" in text


def test_a_bootstrap_beyond_the_memory_limit_is_left_out(words):
    frame = pl.select(p=pl.int_range(1_400_000) / 7).with_columns(y=pl.col("p").round() + 0.5)
    least = 128 + 32 * pl.thread_pool_size() + 64
    text = words(pe.report(frame.lazy(), "y", "p", memory_limit=f"{least}MiB"))
    assert "That takes a bootstrap; the rows do not fit in the memory limit." in text


@pytest.mark.parametrize("by", [None, "g", pl.col("g").alias("model")])
def test_no_rows(scored, by):
    assert pe.report(scored.clear(), "y", "new", by=by).warnings == ("There are no rows to judge.",)
