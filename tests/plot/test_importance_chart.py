import polars as pl

import plframe_eval as pe


def test_features_go_by_their_largest_importance_and_many_are_cut_short(draw):
    table = pl.DataFrame({"model": ["a", "b"]}).join(pl.select(importance=pl.int_range(40) / 40), how="cross")
    table = table.with_columns(feature=pl.format("x{}", pl.int_range(80) % 40), lower=None, upper=None)
    drawing = draw(pe.plot.importance(table))
    assert [text for text in drawing.texts if text.startswith("x")] == [f"x{at}" for at in range(39, 9, -1)]
    assert "The first 30 of 40 features" in drawing.texts
    assert len({dot["y"] for dot in drawing.marks("symbol")[0]}) == 60
