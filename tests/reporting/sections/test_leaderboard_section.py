import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe

pytestmark = pytest.mark.usefixtures("no_charts")
MODELS = {"old": "old", "new": "new", "twin": pl.col("new") * 0.999}


def test_more_than_two_models_lead_with_their_leaderboard(scored, words):
    report = pe.report(scored, "y", MODELS, metrics="roc_auc")
    assert_frame_equal(report.tables["leaderboard"], pe.leaderboard(scored, "y", MODELS, metric="roc_auc"))
    assert next(iter(report.tables)) == "leaderboard"
    assert "Any of “new” and “twin” could be the best." in words(report)
    assert "leaderboard" not in pe.report(scored, "y", ["old", "new"], metrics="roc_auc").tables


def test_a_model_that_skips_rows_leaves_a_note_instead(scored, words):
    models = MODELS | {"old": pl.when(pl.col("g") > 0).then("old")}
    report = pe.report(scored, "y", models, metrics="brier", missing="drop")
    assert "leaderboard" not in report.tables
    assert "Left out: the leaderboard" in words(report)


def test_a_cross_validation_of_three_models_leads_with_its_leaderboard(scored, words):
    models = {"mean": pe.Baseline(), "ridge": pe.Ridge(900), "line": pe.Linear()}
    cv = pe.cross_validate(scored, models, features=["x"], target="t", folds=pe.kfold(4), metrics=["bias", "mae"])
    board = cv.leaderboard()
    assert board["rank", "model", "best_rank", "worst_rank", "n"].rows() == [
        (rank, model, rank, rank, 400) for rank, model in enumerate(["line", "ridge", "mean"], 1)
    ]
    summary = cv.summary.filter(metric="mae").sort("mean")
    assert board["value", "lower", "upper"].rows() == summary["mean", "lower", "upper"].rows()
    text = words(pe.cv_report(cv))
    assert text.index("Only “line” could be the best.") < text.index("Means over the splits")
    for metric, message in ("bias", "cannot say which is best"), ("rmse", 'no metric "rmse"'):
        with pytest.raises(pe.InputError, match=message):
            cv.leaderboard(metric=metric)


def test_a_model_cannot_rise_by_a_split_without_a_score(scored):
    shy = pl.when(pl.col("g") == 0).then("new").otherwise(0.0) ** 4
    models = {"shy": shy, "old": pl.col("old"), "new": pl.col("new")}
    cv = pe.cross_validate(scored, models, target="y", folds="g", metrics="precision", threshold=0.5)
    board = cv.leaderboard()
    assert board["value"].arg_max() == 2
    assert board["rank", "model", "worst_rank"].row(2) == (None, "shy", 3)
    assert board["best_rank"][0] == 1


def test_a_lead_that_only_the_tests_against_one_model_support_is_borderline(words):
    # Of 400 questions, "new" alone gets 29 right and "old" alone 11. That is clear among 4 tests, and not among 10.
    row = pl.int_range(400)
    results = pl.select(old=row.is_between(29, 200), new=(row <= 200) & ~row.is_between(29, 39))
    results = results.with_columns(copy=pl.col("old"), again=pl.col("old"), once_more=pl.col("old"))
    summary = words(pe.report(results, None, results.columns, sections=[]))
    assert "“new” is better than “old” by more than chance" in summary
    assert "is borderline" in summary
    assert "could be chance" not in summary
