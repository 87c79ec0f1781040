"""What holds for every function of `pe.plot`: its title and size, and colours that show in light and dark themes."""

import inspect
import re
from functools import cache, partial

import altair as alt
import numpy as np
import polars as pl
import pytest
import vl_convert

import plframe_eval as pe

X, Z = np.random.default_rng(0).normal(size=(2, 400))
ROWS = pl.DataFrame({"x": X, "z": Z, "day": range(400)}).with_columns(
    y=pl.col("x") + pl.col("z") > 0,
    p=1 / (1 + (-pl.col("x")).exp()),
    q=1 / (1 + (-pl.col("x") - pl.col("z")).exp()),
    number=pl.col("x") + pl.col("z") + 9 * (pl.col("z") > 1),
    half=pl.col("day") % 2,
)
TASK = {"features": ["x", "z"], "target": "number", "folds": pe.kfold(3)}
TITLE = "<b>Q3</b> {a} & datum.x </script>"


@cache
def cv():
    return pe.cross_validate(ROWS, pe.Linear(), metrics=["mae", "rmse"], keep_models=True, **TASK)


def tuned(grid):
    return pe.Tuned(pe.Ridge(), grid, metric="mae").fit(ROWS, **TASK)


# The arguments for each way in which a function draws. A new chart needs an entry.
CASES = {
    "roc": lambda: (ROWS.with_columns(**{f"m{at}": "p" for at in range(12)}), "y", [f"m{at}" for at in range(12)]),
    **dict.fromkeys(["pr", "gain", "calibration", "decision_curve", "thresholds"], lambda: (ROWS, "y", "p")),
    "confusion": lambda: (ROWS, "y", {"a": pl.col("p") > 0.5, "b": pl.col("q") > 0.5}),
    "residuals": lambda: (ROWS, "number", "x"),
    "folds": lambda: (ROWS, pe.forward_splits("day", n_splits=3)),
    "over_time": lambda: (ROWS, "y", "p"),
    "metrics": lambda: (pe.evaluate(ROWS, "y", "p", metrics=["roc_auc", "brier"], ci=0.9),),
    "metrics as lines": lambda: (pe.evaluate(ROWS, "y", "p", metrics="brier", by=pl.col("half").alias("horizon")),),
    "leaderboard": lambda: (pe.leaderboard(ROWS, "y", ["p", "q"], metric="brier"),),
    "drift": lambda: (pe.drift(ROWS.head(200), ROWS, columns="x"),),
    "drift as lines": lambda: (pe.drift(ROWS.head(200), ROWS, columns="x", by="half"),),
    "weak_slices": lambda: (pe.weak_slices(ROWS, "number", "x", over="z", metric="mae"),),
    "weak_slices of none": lambda: (pe.weak_slices(ROWS, "x", "x", over="z", metric="mae"),),
    "scores": lambda: (cv(),),
    "importance": lambda: (cv().importance(ROWS, n_repeats=1),),
    "learning_curve": lambda: (pe.learning_curve(ROWS, pe.Linear(), metrics="mae", sizes=[0.5, 1.0], **TASK),),
    "tuning": lambda: (tuned({"alpha": [1, 100]}),),
    "tuning as a list": lambda: (tuned({"standardize": [False, True]}),),
    "tuning by parameter": lambda: (tuned([{"alpha": 1, "standardize": False}, {"alpha": 100, "standardize": True}]),),
}
OPTIONS = {"over_time": {"time": "day", "metrics": "brier", "ci": 0.9}, "tuning by parameter": {"param": "alpha"}}


@cache
def spec_of(case):
    function = partial(getattr(pe.plot, case.split()[0]), *CASES[case](), **OPTIONS.get(case, {}))
    chart = function(title=TITLE, width=333, height=222)
    with alt.theme.enable("dark"):
        return chart.to_dict(validate=False)


def luminance(color):
    """The relative luminance of WCAG 2."""
    color = {"white": "#fff", "black": "#000"}.get(color, color)
    if color.startswith("rgb"):
        channels = [int(part) for part in re.findall(r"\d+", color)]
    else:
        channels = list(bytes.fromhex(re.sub(r"(\w)", r"\1\1", color[1:]) if len(color) == 4 else color[1:]))
    shares = np.array(channels) / 255
    return np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4) @ [0.2126, 0.7152, 0.0722]


def contrast(first, second):
    darker, lighter = sorted([luminance(first), luminance(second)])
    return (lighter + 0.05) / (darker + 0.05)


def drawn_items(node):
    for child in node.get("items", []):
        if node.get("marktype") not in (None, "group"):
            yield node["marktype"], node["role"], child
        yield from drawn_items(child)


def unreadable(spec, is_dark):
    """The kinds and colours of what Vega draws too near the colour behind it, and of boxes that glare."""
    background = "#333" if is_dark else "#fff"
    scene = vl_convert.vegalite_to_scenegraph(spec if is_dark else spec | {"usermeta": {}})["scenegraph"]
    items = [entry for entry in drawn_items(scene) if entry[1] != "axis-grid" and entry[2].get("opacity") != 0]
    boxes = [item for kind, _, item in items if kind == "rect"]
    faults = set()
    for kind, role, item in items:
        colors = [item[part] for part in ("fill", "stroke") if item.get(part) not in (None, "transparent")]
        if kind == "rect" or (role == "legend-symbol" and boxes):
            # An area may be faint, as for a count of 0, but must not be black or white on dark.
            is_readable = not is_dark or 0.03 < luminance(colors[0]) < 0.75
        elif kind == "text":
            under = [box["fill"] for box in boxes if role == "mark" and covers(box, item)]
            # Panels share their coordinates, so the box under a text is any one of these.
            is_readable = max(contrast(colors[0], behind) for behind in under or [background]) >= 3
        else:
            # Okabe and Ito's orange has 2.2 on white.
            is_readable = max(contrast(color, background) for color in colors) >= (2.8 if is_dark else 2.1)
        if not is_readable:
            faults.add((kind, *colors))
    return faults


def covers(box, text):
    return 0 <= text["x"] - box["x"] <= box["width"] and 0 <= text["y"] - box["y"] <= box["height"]


@pytest.mark.parametrize("name", pe.plot.__all__)
def test_every_chart_has_the_options_and_a_case(name):
    parameters = inspect.signature(getattr(pe.plot, name)).parameters
    assert [parameters[option].default for option in ("title", "width", "height")] == [None] * 3
    assert name in CASES


@pytest.mark.parametrize("case", CASES)
def test_the_title_and_each_panels_size_are_as_asked(case):
    spec = spec_of(case)
    assert spec["title"]["text"].replace("\u2060", "") == TITLE
    assert {(panel["width"], panel["height"]) for panel in spec.get("concat", [spec])} == {(333, 222)}


@pytest.mark.parametrize("case", CASES)
def test_all_that_is_drawn_shows_on_light_and_on_dark(case):
    assert unreadable(spec_of(case), is_dark=False) == set()
    assert unreadable(spec_of(case), is_dark=True) == set()


@pytest.mark.parametrize(
    ("mark", "color", "is_dark"),
    [("line", "#222222", True), ("text", "#6b6b6b", True), ("rect", "#f4f7fa", True), ("point", "#eeeeee", False)],
)
def test_the_check_catches_a_planted_colour(mark, color, is_dark):
    chart = alt.Chart(ROWS.head(2), mark={"type": mark, "color": color}).encode(x="x", y="z", text="x")
    with alt.theme.enable("dark"):
        assert unreadable(chart.to_dict(validate=False), is_dark)


def test_a_chart_is_the_same_whenever_the_theme_is_enabled():
    earlier = pe.plot.residuals(ROWS, "number", "x")
    assert alt.theme.active == "default"
    with alt.theme.enable("dark"):
        assert pe.plot.residuals(ROWS, "number", "x").to_dict() == earlier.to_dict()


def test_a_title_stays_whole_and_stays_text(draw):
    title = f"{TITLE}\n{'and many more words ' * 12}end"
    chart = pe.plot.roc(ROWS, "y", "p", title=title, width=100)
    assert "".join(title.split()) in "".join("".join(draw(chart).texts).split())
    assert max(map(len, chart.title.text)) < 30
    assert "</script>" not in chart.to_json()


def test_an_empty_title_keeps_the_notes_and_the_baseline(draw):
    texts = draw(pe.plot.metrics(pe.compare(ROWS, "y", ["p", "q"], metric="brier"), title="")).texts
    assert 'Difference from "p"' in "".join(texts)
    assert "ROC curve" not in draw(pe.plot.roc(ROWS, "y", "p", title="")).texts


def test_only_one_panel_fills_its_container():
    assert pe.plot.roc(ROWS, "y", "p", width="container").to_dict()["width"] == "container"
    with pytest.raises(pe.InputError, match=r"plot\.roc: .*one panel.* has 2.*width=250"):
        pe.plot.roc(ROWS, "y", "p", by="half", width="container")


def test_a_panel_grows_to_hold_its_labels():
    table = pe.evaluate(ROWS, "y", "p", metrics="brier", by=pl.col("day") % 20)
    assert pe.plot.metrics(table, height=50).height == 20 * 12


@pytest.mark.parametrize("option", ["width", "height"])
@pytest.mark.parametrize("size", [6, -300, 10**6, float("nan"), True, "300px", (300, 200)])
def test_a_size_that_cannot_be_drawn_is_refused(option, size):
    with pytest.raises(pe.InputError, match=f"{option}= is each panel's {option} in pixels"):
        pe.plot.roc(ROWS, "y", "p", **{option: size})


def test_a_computed_size_is_rounded_and_a_title_must_be_text():
    chart = pe.plot.roc(ROWS, "y", "p", width=700 / 3, height=np.int64(90))
    assert (chart.width, chart.height) == (233, 90)
    with pytest.raises(pe.InputError, match="title= must be text"):
        pe.plot.roc(ROWS, "y", "p", title=2024)
