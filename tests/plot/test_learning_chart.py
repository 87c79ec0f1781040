import polars as pl

import plframe_eval as pe


def test_means_over_the_splits_against_the_training_rows(draw, data):
    table = pl.DataFrame({"size": [1, 1, 0.1, 0.1], "n_train": [90, 110, 9, 11], "test": [2.0, 4, 5, 9]}, strict=False)
    chart = pe.plot.learning_curve(table.with_columns(model=pl.lit("m"), split=0, metric=pl.lit("mae"), train=1.0))
    assert data(chart, "name").select("at", "value", "lower", "upper").rows() == [(10, 7, 5, 9), (100, 3, 2, 4)]
    drawing = draw(chart)
    ((train, _),), ((test, _),) = drawing.lines(0.75), drawing.lines()
    assert train["y"] > test["y"]
