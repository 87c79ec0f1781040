import os

import altair as alt
import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import plframe_eval as pe

CURVES = ["roc", "pr", "gain", "calibration"]
SMALL = pl.DataFrame({"y": [1, 0, 1], "s": [1.0, 0.6, 0.3]})


def test_a_long_curve_is_thinned_and_its_area_is_from_all_rows(scored, draw):
    for chart, area in [(pe.plot.roc, sk.roc_auc_score), (pe.plot.pr, sk.average_precision_score)]:
        drawing = draw(chart(scored.lazy(), "y", "new", sample_weight="w"))
        assert 100 < len(drawing.lines()[0]) <= 401
        assert f"{area(scored['y'], scored['new'], sample_weight=scored['w']):.3f} new" in drawing.texts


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


@pytest.mark.parametrize("chart", CURVES)
def test_an_error_in_scores_by_class_names_no_metric(chart):
    frame = pl.DataFrame({"y": ["a", "b", "c", None], "a": 0.5, "b": 0.3, "c": 0.2})
    with pytest.raises(pe.InputError, match=f'^plot.{chart}: "y" has 1 missing value'):
        getattr(pe.plot, chart)(frame, "y", {"m": {name: name for name in "abc"}})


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


@pytest.mark.slow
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
    assert (
        len(getattr(pe.plot, kind)(scored, "y", models, by=pl.col("g") % 13, **options).to_json(validate=False))
        < 500_000
    )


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


def test_float32_scores_meet_thresholds_and_bin_edges_in_their_own_type(data):
    frame = pl.DataFrame({"y": [0, 0, 1, 1], "s": pl.Series([0.1, 0.15, 0.7, 0.7], dtype=pl.Float32)})
    assert data(pe.plot.confusion(frame, "y", "s", threshold=0.7), "actual")["count"].to_list() == [2, 0, 0, 2]
    above = pe.plot.confusion(frame, "y", "s", threshold=0.1, inclusive=False)
    assert data(above, "actual")["count"].to_list() == [1, 1, 0, 2]
    assert data(pe.plot.calibration(frame, "y", "s"), "count")["count"].to_list() == [1, 1, 2]


@pytest.mark.parametrize("is_lazy", [True, False])
def test_a_random_query_is_drawn_once(is_lazy, scored, data, tmp_path):
    runs = []

    def drawn(scores):
        runs.append(len(scores))
        return scores.shuffle()

    frame, score = scored.head(200), pl.col("new").map_batches(drawn, pl.Float64)
    chart = pe.plot.roc(frame.lazy() if is_lazy else frame, "y", score, by="w", max_slices=1, spill_dir=tmp_path)
    points = data(chart, "threshold")
    assert float(points["entry"][0].split()[0]) == pytest.approx(np.trapezoid(points["tpr"], points["fpr"]), abs=1e-3)
    assert (runs, os.listdir(tmp_path)) == ([200], [])


@pytest.mark.parametrize(
    ("chart", "options"),
    [
        (pe.plot.roc, {"seed": 1}),
        (pe.plot.thresholds, {"n_resamples": 50}),
        (pe.plot.gain, {"max_slices": 3}),
        (pe.plot.residuals, {"colors": {"S": "red"}}),
        (pe.plot.confusion, {"inclusive": False}),
    ],
)
def test_an_option_without_effect_is_warned_of(chart, options):
    with pytest.raises(UserWarning, match=f"plot.{chart.__name__}: {next(iter(options))}= has no effect"):
        chart(SMALL, "y", "s", **options)


@pytest.mark.parametrize("chart", [pe.plot.roc, pe.plot.calibration, pe.plot.confusion])
def test_scores_for_three_classes_have_no_positive_label(chart):
    with pytest.raises(pe.InputError, match="pos_label= does not apply to scores by class"):
        chart(SMALL, "y", {"m": {0: 1 - pl.col("s"), 1: "s", 2: 0 * pl.col("s")}}, pos_label=0)


def test_too_many_models():
    with pytest.raises(pe.InputError, match="room for 48 models; got 49"):
        pe.plot.roc(SMALL, "y", dict.fromkeys(map(str, range(49)), "s"))
