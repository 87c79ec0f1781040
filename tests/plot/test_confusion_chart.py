import polars as pl
import pytest
from sklearn import metrics as sk

import plframe_eval as pe


def cells(data, chart):
    return data(chart, "actual").select("actual", "predicted", "count").rows()


def test_weighted_counts_at_a_threshold(scored, data, draw):
    chart = pe.plot.confusion(scored.lazy(), "y", "new", threshold=0.5, sample_weight="w")
    expected = sk.confusion_matrix(scored["y"], scored["new"] >= 0.5, sample_weight=scored["w"]).ravel()
    assert [count for *_, count in cells(data, chart)] == expected.tolist()
    assert f"{expected[0]:,}" in draw(chart).texts


def test_the_positive_label_names_the_class_above_the_threshold(data):
    frame = pl.DataFrame({"y": ["bad", "ok", "ok"], "s": [0.9, 0.5, 0.1]})
    found = cells(data, pe.plot.confusion(frame, "y", "s", threshold=0.5, inclusive=False, pos_label="bad"))
    assert found == [("ok", "ok", 2), ("ok", "bad", 0), ("bad", "ok", 0), ("bad", "bad", 1)]


def test_scores_by_class_and_classes_in_numeric_order(data):
    frame = pl.DataFrame({"y": [10, 2, 2], "p": [{"10": 0.9, "2": 0.1}] * 2 + [{"10": 0.2, "2": 0.8}]})
    assert cells(data, pe.plot.confusion(frame, "y", "p")) == [
        ("2", "2", 1),
        ("2", "10", 1),
        ("10", "2", 0),
        ("10", "10", 1),
    ]


def test_rare_classes_are_gathered_and_no_row_is_lost(scored, data):
    table = data(pe.plot.confusion(scored, "g", pl.col("g").reverse()), "actual")
    assert (table.height, table["count"].sum(), table["actual"][-1]) == (420, scored.height, "(21 others)")


def test_awkward_names(awkward, draw):
    frame = pl.DataFrame({awkward: [awkward, "x"], "p": ["x", "x"]})
    drawing = draw(pe.plot.confusion(frame, awkward, "p"))
    assert {awkward, f"Actual {awkward}"} <= set(drawing.texts)
    assert len(drawing.marks("rect")[0]) == 4


def test_no_rows(scored, draw):
    assert "No rows" in draw(pe.plot.confusion(scored.clear(), "y", "new", threshold=0.5, by="g")).texts


def test_scores_need_a_threshold(scored):
    with pytest.raises(pe.InputError, match="threshold="):
        pe.plot.confusion(scored, "y", "new")


@pytest.mark.parametrize("right", [0, 7, 50])
def test_only_right_rows_are_on_the_diagonal_of_gathered_classes(right, data):
    y = pl.int_range(50)
    frame = pl.select(y=y, p=pl.when(y >= 50 - right).then(y).otherwise((y + 1) % 50))
    table = data(pe.plot.confusion(frame, "y", "p"), "actual")
    assert (table.filter(pl.col("actual") == pl.col("predicted"))["count"].sum(), table["count"].sum()) == (right, 50)


def test_classes_keep_the_order_of_their_enum(data):
    grades = pl.Series("y", ["high", "low", "mid"], pl.Enum(["low", "mid", "unused", "high"]))
    found = cells(data, pe.plot.confusion(grades.to_frame(), "y", pl.lit("else").alias("p")))
    assert [predicted for _, predicted, _ in found[:4]] == ["low", "mid", "high", "else"]


@pytest.mark.parametrize("threshold", ["high", float("nan"), True])
def test_a_threshold_must_be_a_number(threshold):
    with pytest.raises(pe.InputError, match="threshold must be a number"):
        pe.plot.confusion(pl.DataFrame({"y": [1, 0], "s": [0.8, 0.3]}), "y", "s", threshold=threshold)
