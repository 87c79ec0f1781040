import altair as alt
import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import plframe_eval as pe

CURVES = ["roc", "pr", "gain", "calibration"]
SMALL = pl.DataFrame({"y": [1, 0, 1], "s": [1.0, 0.6, 0.3]})


def test_roc_is_square_with_its_diagonal_and_every_point(draw, data):
    chart = pe.plot.roc(SMALL, "y", "s")
    drawing = draw(chart)
    assert [(p["x"], p["y"]) for p in drawing.lines()[0]] == [(0, 300), (0, 150), (300, 150), (300, 0)]
    assert [(p["x"], p["y"]) for p in drawing.lines(1)[0]] == [(0, 300), (300, 0)]
    assert data(chart, "threshold")["threshold"].to_list() == ["∞", "1", "0.6", "0.3"]
    assert {"False positive rate", "True positive rate", "0.500 s"} <= set(drawing.texts)
    assert any("0.500" in label for label in drawing.aria)


def test_points_that_share_a_recall_make_a_staircase_whose_area_is_the_average_precision(draw):
    frame = pl.DataFrame({"y": [1, 0, 0, 1, 0, 1, 0, 0], "s": range(8, 0, -1)})
    drawing = draw(pe.plot.pr(frame, "y", "s"))
    (line,) = drawing.lines()
    recall, precision = np.array([(p["x"] / 300, 1 - p["y"] / 300) for p in line]).T
    assert line[0]["interpolate"] == "step-before"
    assert recall[0] == 0
    assert (np.diff(recall) >= 0).all()
    assert np.diff(recall) @ precision[1:] == pytest.approx(sk.average_precision_score(*frame), abs=1e-3)
    assert [p["y"] for p in drawing.lines(1)[0]] == pytest.approx([300 * 5 / 8] * 2)


def test_a_long_curve_is_thinned_and_its_area_is_from_all_rows(scored, draw):
    for chart, area in [(pe.plot.roc, sk.roc_auc_score), (pe.plot.pr, sk.average_precision_score)]:
        drawing = draw(chart(scored.lazy(), "y", "new", sample_weight="w"))
        assert 100 < len(drawing.lines()[0]) <= 401
        assert f"{area(scored['y'], scored['new'], sample_weight=scored['w']):.3f} new" in drawing.texts


def test_thinned_steps_keep_their_area(scored, data):
    points = data(pe.plot.pr(scored, "y", dict.fromkeys(map(str, range(24)), "new")), "threshold").filter(model="0")
    area = points.select((pl.col("recall").diff() * pl.col("precision")).sum()).item()
    assert area == pytest.approx(sk.average_precision_score(scored["y"], scored["new"]), abs=0.005)


def test_the_area_of_the_gain_curve(draw):
    # The points are (0, 0), (1/3, 1/2), (2/3, 1/2) and (1, 1); then (1/4, 1) and (1, 1).
    assert "0.500 s" in draw(pe.plot.gain(SMALL, "y", "s")).texts
    assert "0.875 s" in draw(pe.plot.gain(pl.DataFrame({"y": [1, 0, 0, 0], "s": [2, 1, 1, 1]}), "y", "s")).texts


def test_calibration_has_the_bins_and_zooms_in_on_a_rare_class(draw, data):
    frame = pl.DataFrame({"y": [1] + [0] * 199, "s": [0.008] * 100 + [0.002] * 100})
    chart = pe.plot.calibration(frame, "y", "s", n_bins=2, strategy="quantile")
    assert data(chart, "count").select("predicted", "observed", "count").rows() == [(0.002, 0, 100), (0.008, 0.01, 100)]
    assert [point["y"] for point in draw(chart).lines()[0]] == [300, 0]


@pytest.mark.parametrize("kind", CURVES)
def test_bands_on_request(kind, scored, draw, data):
    chart = getattr(pe.plot, kind)(scored.head(300), "y", ["old", "new"], ci=0.9, cluster="g", n_resamples=50)
    assert len(draw(chart).marks("area")) == 2
    assert (data(chart, "lower")["upper"] - data(chart, "lower")["lower"]).max() > 0.05


@pytest.mark.parametrize("kind", [*CURVES, "thresholds"])
def test_no_rows(kind, scored, draw):
    for by in (None, "g", pl.col("g").alias("model")):
        assert "No rows" in draw(getattr(pe.plot, kind)(scored.clear(), "y", "new", by=by)).texts


def test_a_panel_for_each_slice_with_null_and_one_class(draw):
    frame = pl.DataFrame(
        {"y": [1, 0, 0, 0, 0, 1], "s": [4, 3, 2, 1, 6, 5], "g": ["a", "a", "null", "null", None, None]}
    )
    texts = draw(pe.plot.roc(frame, "y", "s", by="g")).texts
    shown = [text for text in texts if text.startswith(("g: ", "Undefined")) or text.endswith(" s")]
    assert sorted(shown) == [
        "0.000 s",
        "1.000 s",
        "Undefined: one class only",
        'g: "null"',
        "g: a",
        "g: null",
        "undefined s",
    ]


def test_only_the_largest_slices_are_drawn_from_expressions_of_the_whole_frame(draw):
    frame = pl.DataFrame({"v": [1, 2, 3, 4, 100], "s": [1, 2, 4, 3, 0], "g": [None] * 4 + ["a"]})
    texts = draw(pe.plot.roc(frame, pl.col("v") > pl.col("v").median(), "s", by="g", max_slices=1)).texts
    assert "0.667 s" in texts
    assert any("g: null" in text and "The largest of 2 slices" in text for text in texts)


def test_folds_are_thin_lines_under_the_pooled_one(scored, draw):
    drawing = draw(pe.plot.roc(scored, "y", ["old", "new"], fold=pl.col("g") % 3))
    assert (len(drawing.lines(0.75)), len(drawing.lines())) == (6, 2)


def test_long_predictions_draw_like_columns(scored):
    long = scored.unpivot(["new", "old"], index="y", variable_name="model")
    assert pe.plot.roc(long, "y", "value", by="model").to_dict() == pe.plot.roc(scored, "y", ["new", "old"]).to_dict()


def test_classes_meet_their_scores_by_name(draw):
    frame = pl.DataFrame({"y": [1.0, 2.0, 3.0, None], "a": [0.8, 0.1, 0.2, 0.9], "b": [0.1, 0.0, 0.2, 0.1]})
    scores = {"m": {3: 1 - pl.col("a") - pl.col("b"), 2: "b", 1: "a"}}
    texts = draw(pe.plot.roc(frame, "y", scores, missing="drop")).texts
    assert [text for text in texts if text.endswith((" m", "rest"))] == [
        *("0.500 m", "3 against the rest"),
        *("0.000 m", "2 against the rest"),
        *("1.000 m", "1 against the rest"),
    ]
    with pytest.raises(pe.InputError, match="has no score column"):
        pe.plot.roc(frame.drop_nulls(), "y", {"m": {1: "a", 2: "b"}})


def test_a_model_keeps_its_colour_in_any_order_and_twelve_differ(scored, draw):
    def looks(chart):
        return [(line[0]["stroke"], tuple(line[0]["strokeDash"])) for line in draw(chart).lines()]

    few = scored.head(50)
    assert looks(pe.plot.roc(few, "y", ["old", "new"])) == looks(pe.plot.pr(few, "y", ["new", "old"]))[::-1]
    assert looks(pe.plot.roc(few, "y", "old", colors={"old": "red"}))[0][0] == "red"
    alike = {f"{'a long name ' * 9}{at}{' and more' * 9}": "new" for at in range(12)}
    assert len({color for color, _ in looks(pe.plot.roc(few, "y", alike))}) == 12


def test_awkward_names_are_drawn_as_they_are(awkward_names, draw):
    frame = SMALL.select("y", *(pl.col("s").alias(name) for name in awkward_names))
    assert {f"0.500 {name}" for name in awkward_names} <= set(
        draw(chart := pe.plot.roc(frame, "y", awkward_names)).texts
    )
    assert chart.to_html().count("</script") == pe.plot.roc(SMALL, "y", "s").to_html().count("</script")


def test_awkward_slices_are_drawn_as_they_are(awkward, draw):
    sliced = SMALL.with_columns(pl.lit(awkward).alias(awkward))
    assert any(f"{awkward}: {awkward}" in text for text in draw(pe.plot.pr(sliced, "y", "s", by=awkward)).texts)


def test_charts_compose_restyle_and_save_without_global_settings(scored, draw, tmp_path):
    settings = alt.theme.active, alt.data_transformers.active, dict(alt.data_transformers.options)
    roc, pr = pe.plot.roc(SMALL, "y", "s"), pe.plot.pr(SMALL, "y", "s")
    both = (roc.properties(width=200, title="Mine") | pr).configure_axis(grid=False)
    assert {"Mine", "0.500 s", "0.833 s"} <= set(draw(both).texts)
    assert len(draw(roc + alt.Chart().mark_rule().encode(x=alt.datum(0.1))).marks("rule")) == 1
    assert len(draw(roc.interactive()).lines()) == 1
    both.save(tmp_path / "chart.png")
    both.save(tmp_path / "chart.html", inline=True)
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    assert "<script src" not in (tmp_path / "chart.html").read_text(encoding="utf-8")
    assert settings == (alt.theme.active, alt.data_transformers.active, alt.data_transformers.options)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("roc", {"ci": 0.95}),
        ("gain", {"fold": "w"}),
        ("thresholds", {}),
        ("confusion", {"threshold": 0.5}),
        ("residuals", {}),
    ],
)
def test_many_models_and_slices_stay_under_500_kb(kind, options, scored):
    models = {f"{at} {'modèle très long ' * 8}": pl.col("new") ** (1 + at / 10) for at in range(12)}
    assert len(getattr(pe.plot, kind)(scored, "y", models, by=pl.col("g") % 13, **options).to_json()) < 500_000


def test_files_read_on_a_cluster_give_the_same_chart(scored, client, tmp_path):
    scored.write_parquet(tmp_path / "scored.parquet")
    files, options = pl.scan_parquet(tmp_path / "scored.parquet"), {"by": "g", "max_slices": 2}
    assert (
        pe.plot.roc(files, "y", "new", client=client, **options).to_dict()
        == pe.plot.roc(scored, "y", "new", **options).to_dict()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "ss"}, 'plot.roc: the frame has no column "ss"'),
        ({"max_slices": 0}, "max_slices must be"),
        ({"cluster": "y"}, "Pass ci="),
        ({"pos_label": 2}, "is not a label"),
        ({"memory_limit": "1MiB"}, "too small"),
        ({"spill_dir": "no such folder"}, "is not a folder"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.plot.roc(SMALL, "y", "s", **options)


def test_a_mistyped_option_is_not_ignored():
    with pytest.raises(TypeError, match="sample_weights"):
        pe.plot.roc(SMALL, "y", "s", sample_weights="s")
