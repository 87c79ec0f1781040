import subprocess
import sys

import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.evaluation.problem import choose

P = [0.1, 0.7, 0.4]


def chosen(y, s, **options):
    return choose(pl.LazyFrame({"y": y, "s": s}), "y", "s", **options)


@pytest.mark.parametrize(
    ("y", "s", "options", "expected"),
    [
        ([0, 1, None], [0.1, float("nan"), 0.4], {}, ("binary", "probability", 0.5)),
        ([-1.0, 1.0, 1.0], [-3.0, 2.0, float("inf")], {}, ("binary", "score", None)),
        ([True, False, True], [3, 2, 1], {"threshold": 2}, ("binary", "score", 2)),
        ([0, 1, 1], pl.Series([0.25, 0.75, 0.25], dtype=pl.Float16), {}, ("binary", "probability", 0.5)),
        (pl.Series([0.25, 0.75, 0.5], dtype=pl.Float16), P, {}, ("regression", "number", None)),
        ([0, 0, 0], P, {}, ("binary", "probability", 0.5)),
        ([0, 1, 1], [0, 1, 0], {}, ("binary", "label", None)),
        ([0, 1, 1], [3, 9, 3], {}, ("binary", "score", None)),
        ([1, 2, 2], [1, 1, 2], {"pos_label": 1}, ("binary", "label", None)),
        ([1, 2, 2], P, {"pos_label": 1}, ("binary", "probability", 0.5)),
        (["a", "b", "a"], ["a", "a", "a"], {}, ("binary", "label", None)),
        (["a", "b", "a"], [True, True, False], {"pos_label": "a"}, ("binary", "label", None)),
        (["a", "b", "a"], ["a", "c", "a"], {}, ("multiclass", "label", None)),
        ([0, 1, 2], [0, 2, 2], {"task": "multiclass"}, ("multiclass", "label", None)),
        ([0, 1, 2], [0, 2, 2], {"metrics": "accuracy"}, ("multiclass", "label", None)),
        ([0, 1], [{"0": 0.2, "1": 0.8}] * 2, {}, ("multiclass", "probability", None)),
        ([0, 1], [{"0": 0.2, "1": 0.3}] * 2, {}, ("multiclass", "score", None)),
        ([0.5, 1.0, 0.0], P, {}, ("regression", "number", None)),
        ([3, 10, 7], [2.5, 9.0, 7.1], {}, ("regression", "number", None)),
        ([0, 1, 1], P, {"metrics": ["mae"]}, ("regression", "number", None)),
        ([1, 2, 2], P, {"task": "regression"}, ("regression", "number", None)),
    ],
)
def test_what_is_clear_is_inferred_and_can_be_evaluated(y, s, options, expected):
    choice = chosen(y, s, **options)
    assert (choice.task, choice.predictions, choice.threshold) == expected
    settings = {"metrics": choice.metrics, "threshold": choice.threshold, "average": choice.average}
    pos_label = options.get("pos_label", "a" if y[0] == "a" and choice.task == "binary" else None)
    table = pe.evaluate(pl.DataFrame({"y": y, "s": s}), "y", "s", pos_label=pos_label, missing="drop", **settings)
    assert table["metric"].to_list() == [metric.name for metric in choice.metrics]


@pytest.mark.parametrize(
    ("y", "s", "options", "message"),
    [
        ([1, 2, 2], P, {}, 'Pass pos_label=1 or pos_label=2, or task="regression"'),
        ([1, 2, 2], [1.2, 1.9, 2.2], {}, "holds only 1 and 2"),
        ([0, 1, 2], [0, 2, 2], {}, "whole numbers from 0 to 2"),
        ([0, 1, 2], P, {}, "whole numbers from 0 to 2"),
        (["a", "b", "c"], P, {}, "more than two classes"),
        ([0, 1, 1], P, {"task": "regression", "threshold": 0.5}, "threshold= is for two classes"),
        ([0, 1, 1], P, {"task": "ranking"}, "task must be"),
    ],
)
def test_the_rest_is_never_guessed(y, s, options, message):
    with pytest.raises(pe.InputError, match=message):
        chosen(y, s, **options)


def test_labels_beside_scores_count_as_scores_only_the_right_way_up():
    frame = pl.DataFrame({"y": [0, 1, 1], "rule": [0, 1, 0], "model": P})
    choice = choose(frame, "y", ["rule", "model"])
    assert (choice.predictions, choice.threshold) == ("score", 0.5)
    with pytest.raises(pe.InputError, match='"rule" holds predicted labels'):
        choose(frame, "y", ["rule", "model"], pos_label=0)


def test_altair_and_jinja_load_only_when_needed():
    code = (
        "import sys, plframe_eval as pe, plframe_eval.evaluation.problem;"
        "assert not {'altair', 'jinja2'} & set(sys.modules);"
        "assert {'plot', 'report', 'cv_report', 'Report'} <= set(dir(pe)) and not hasattr(pe, 'plots');"
        "pe.plot.roc, pe.report"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
