"""Every declared metric and every curve in each of its forms, and the rows to try them on."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe
from tests.metrics import definitions

REQUIRED = {"beta": 2, "k": 3, "threshold": 0.5}
BY_CLASS = {2: "p2", 0: "p0", 1: "p1"}


@dataclass(frozen=True)
class Form:
    name: str
    truth: str
    prediction: str | dict
    definition: Callable
    options: dict = field(default_factory=dict)

    def __str__(self):
        prediction = self.prediction if isinstance(self.prediction, str) else "by_class"
        return "-".join([self.name, prediction, *map(str, self.options.values())])

    def accepts(self, option):
        return option in inspect.signature(getattr(pe, self.name)).parameters

    def expr(self, weight=None, **options):
        if weight is not None and self.accepts("sample_weight"):
            options["sample_weight"] = weight
        return getattr(pe, self.name)(self.truth, self.prediction, **self.options, **options).alias("result")

    def expected(self, frame, weight=None):
        weights = frame[weight] if weight and self.accepts("sample_weight") else [1] * frame.height
        predictions = frame[self.prediction] if isinstance(self.prediction, str) else frame["p0", "p1", "p2"].rows()
        rows = [row for row in zip(frame[self.truth], predictions, weights, strict=True) if row[2] > 0]
        return definitions.defined(self.definition, rows, **self.options)

    @property
    def is_curve(self):
        return self.name.endswith(("_curve", "_counts", "_confusion")) or self.options.get("average") == "per_class"


def _binary(name, **options):
    parameters = inspect.signature(getattr(pe, name)).parameters
    options = {option: value for option, value in REQUIRED.items() if option in parameters} | options
    if "threshold" in parameters:
        return Form(name, "y", "s", partial(definitions.of_labels, name), options)
    if "k" in parameters:
        return Form(name, "grade", "s", partial(definitions.of_list, name), options)
    columns = ("actual", "forecast") if "y_pred" in parameters else ("y", "s")
    return Form(name, *columns, getattr(definitions, name), options)


def _forms():
    others = ["confusion_matrix", "threshold_counts", "roc_curve", "pr_curve", "gain_curve", "calibration_curve"]
    for name in [*pe.list_metrics()["metric"], *others, "best_threshold"]:
        yield (form := _binary(name))
        if form.accepts("average") and form.accepts("threshold"):
            options = {"average": "macro"} | ({"beta": 2} if name == "fbeta" else {})
            yield Form(name, "grade", "called", partial(definitions.of_classes, name), options)
    for average in ("micro", "weighted", "per_class"):
        yield Form("precision", "grade", "called", partial(definitions.of_classes, "precision"), {"average": average})
    for name, average in [("f1", "macro"), ("specificity", "micro"), ("precision", "weighted")]:
        yield _binary(name, average=average)
    for name in ("roc_auc", "average_precision", "log_loss", "brier", "f1"):
        yield Form(name, "grade", BY_CLASS, partial(definitions.of_class_scores, name))
    yield Form("roc_auc", "grade", BY_CLASS, partial(definitions.of_class_scores, "roc_auc"), {"multiclass": "ovo"})
    yield Form("class_confusion", "grade", "called", definitions.class_confusion)
    yield _binary("roc_auc", max_fpr=0.3)
    yield _binary("pr_auc", method="trapezoid")
    yield _binary("pinball", quantile=0.9)
    yield _binary("calibration_error", n_bins=200)
    yield _binary("calibration_curve", n_bins=3, strategy="quantile")
    yield _binary("expected_cost", cost_fn=5, cost_tp=-2)
    yield _binary("ndcg", k=None)
    yield _binary("reciprocal_rank", k=None)
    yield _binary("best_threshold", metric="expected_cost")
    yield _binary("best_threshold", metric="recall", at_least={"precision": 0.75})


FORMS = list(_forms())


def every_form(where=lambda form: True):
    return pytest.mark.parametrize("form", [form for form in FORMS if where(form)], ids=str)


def with_and_without_weights(where=lambda form: True):
    cases = [(form, weight) for form in filter(where, FORMS) for weight in (None, "w")]
    cases = [(form, weight) for form, weight in cases if weight is None or form.accepts("sample_weight")]
    return pytest.mark.parametrize(("form", "weight"), cases, ids=str)


def make_rows(y, eighths, grade, called, weight):
    """Every form's columns, from whole numbers. All values are exact in any float type."""
    columns = {"y": y, "s": eighths, "grade": grade, "called": called, "w": weight}
    s = pl.col("s") / 8
    return pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.Int64)).with_columns(
        s=s,
        actual=pl.col("grade") * 3.0 - pl.col("y") * 2 - 1,
        forecast=s * 8 - 3,
        p0=s,
        p1=(1 - s) * pl.col("called") / 2,
        p2=(1 - s) * (1 - pl.col("called") / 2),
    )


def _groups():
    rng = np.random.default_rng(0)
    for size in [1, 1, 2, 2, 3, 4, 5, 7, 9, 12, 14, 16]:
        yield make_rows(*(rng.integers(limit, size=size) for limit in (2, 9, 3, 3, 4)))
    yield make_rows([0, 0, 0], [1, 4, 8], [0, 0, 0], [0, 0, 0], [1, 2, 3])
    yield make_rows([1, 1, 1], [0, 2, 2], [2, 2, 2], [0, 1, 2], [3, 2, 1])
    yield make_rows([1, 0, 1, 0], [4, 4, 4, 4], [0, 1, 2, 0], [1, 1, 1, 1], [1, 2, 1, 1])
    yield make_rows([1, 0], [8, 0], [0, 1], [0, 1], [0, 0])


GROUPS = list(_groups())
LARGEST = max(GROUPS, key=len)
GROUPED = pl.concat(rows.with_columns(g=at) for at, rows in enumerate(GROUPS)).sample(fraction=1, shuffle=True, seed=0)


def _collected(query, typed=False, **options):
    """With `typed`, the result must have the types that the query declares."""
    result = query.collect(**options)
    assert not typed or result.schema == query.collect_schema()
    return result


def in_select(frame, form, expr, engine="auto", **options):
    result = _collected(frame.lazy().select(expr), engine=engine, **options).to_series()
    return result.to_list() if form.is_curve else result.item()


def in_groups(frame, expr, engine="auto", **options):
    return _collected(frame.lazy().group_by("g").agg(expr).sort("g"), engine=engine, **options)["result"].to_list()


def assert_same(found, expected):
    close = [pytest.approx(leaf, rel=1e-11, abs=1e-13) if isinstance(leaf, float) else leaf for leaf in _flat(expected)]
    assert _flat(found) == close


def _flat(value):
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return ["(", *(leaf for part in parts for leaf in _flat(part)), ")"]
    return [value if value is None or isinstance(value, str) else float(value)]
