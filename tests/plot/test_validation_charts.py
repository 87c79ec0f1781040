from datetime import date

import polars as pl
import pytest

import plframe_eval as pe


def test_a_dot_for_each_defined_score(awkward_names, draw, data):
    frame = pl.DataFrame({"y": [1.0, 1, 2, 4, 3, 7], "fold": [0, 0, 1, 1, 2, 2]})
    cv = pe.cross_validate(frame, dict.fromkeys(awkward_names, pe.Baseline()), target="y", folds="fold", metrics="r2")
    chart = pe.plot.scores(cv)
    assert data(chart, "split")["value"].to_list() == [None, 0, -2.25] * 8
    drawing = draw(chart)
    assert len(drawing.marks("symbol")[0]) == 2 * 8
    assert {*awkward_names, "R²", "8 scores undefined"} <= set(drawing.texts)


def test_splits_that_are_named_by_dates_can_be_drawn():
    frame = pl.DataFrame({"day": [date(2024, month, 1) for month in (1, 2, 3)], "y": [1.0, 2, 4]})
    cv = pe.cross_validate(frame, pe.Baseline(), target="y", folds=pe.forward_splits("day", every="1mo"), metrics="mae")
    assert cv.scores["fold"].dtype == pl.Date
    assert "Scores per split" in pe.plot.scores(cv).to_json()


def test_a_table_is_refused():
    with pytest.raises(pe.InputError, match="expected a result of cross_validate"):
        pe.plot.scores(pl.DataFrame())


def test_features_go_by_their_largest_importance_and_many_are_cut_short(draw):
    table = pl.DataFrame({"model": ["a", "b"]}).join(pl.select(importance=pl.int_range(40) / 40), how="cross")
    table = table.with_columns(feature=pl.format("x{}", pl.int_range(80) % 40), lower=None, upper=None)
    drawing = draw(pe.plot.importance(table))
    assert [text for text in drawing.texts if text.startswith("x")] == [f"x{at}" for at in range(39, 9, -1)]
    assert "The first 30 of 40 features" in drawing.texts
    assert len({dot["y"] for dot in drawing.marks("symbol")[0]}) == 60


def test_means_over_the_splits_against_the_training_rows(draw, data):
    table = pl.DataFrame({"size": [1, 1, 0.1, 0.1], "n_train": [90, 110, 9, 11], "test": [2.0, 4, 5, 9]}, strict=False)
    chart = pe.plot.learning_curve(table.with_columns(model=pl.lit("m"), split=0, metric=pl.lit("mae"), train=1.0))
    assert data(chart, "name").select("at", "value", "lower", "upper").rows() == [(10, 7, 5, 9), (100, 3, 2, 4)]
    drawing = draw(chart)
    ((train, _),), ((test, _),) = drawing.lines(0.75), drawing.lines()
    assert train["y"] > test["y"]
