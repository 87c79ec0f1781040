"""Scores by class give scikit-learn's values in every form, and a wrong form is refused."""

import math

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import plframe_eval as pe

N_CLASSES = 18
NAMES = [f"c{at}" for at in range(N_CLASSES)]


def _frame():
    random, n = np.random.default_rng(0), 240
    y = np.arange(n) // 2 % N_CLASSES
    scores = np.exp(random.normal(size=(n, N_CLASSES)) + 2 * np.eye(N_CLASSES)[y])
    scores /= scores.sum(axis=1, keepdims=True)
    frame = pl.DataFrame({"y": y, "array": scores, "w": random.integers(1, 4, n), "g": np.arange(n) % 2})
    text = pl.format("c{}", "y")
    return frame.with_columns(
        list=pl.col("array").arr.to_list(),
        struct=pl.col("array").arr.to_struct(NAMES),
        text=text,
        enum=text.cast(pl.Enum(NAMES)),
    )


FRAME = _frame()
FORMS = [("y", "array"), ("y", "list"), ("enum", "list"), ("text", "struct")]
METRICS = [
    *map(pe.metric, ["log_loss", "brier", "f1", "roc_auc", "top_k_accuracy@3"]),
    pe.metric("average_precision", average="weighted"),
    pe.metric("roc_auc", average="micro", name="micro"),
]


def expected(frame):
    y, scores, weights = frame["y"].to_numpy(), frame["array"].to_numpy(), {"sample_weight": frame["w"]}
    flags = np.eye(N_CLASSES)[y]
    return [
        sk.log_loss(y, scores, **weights),
        sk.brier_score_loss(y, scores, **weights),
        sk.f1_score(y, scores.argmax(axis=1), average="macro", **weights),
        sk.roc_auc_score(flags, scores, **weights),
        sk.top_k_accuracy_score(y, scores, k=3, **weights),
        sk.average_precision_score(flags, scores, average="weighted", **weights),
        sk.roc_auc_score(flags, scores, average="micro", **weights),
    ]


BY_GROUP = [value for g in (0, 1) for value in expected(FRAME.filter(g=g))]


def exprs(truth, scores, **options):
    return [one.function(truth, scores, sample_weight="w", **one.options, **options).alias(one.name) for one in METRICS]


@pytest.mark.parametrize(("truth", "scores"), FORMS)
def test_each_form_gives_scikit_learns_values(truth, scores, engine):
    alone = FRAME.lazy().filter(g=0).select(exprs(truth, scores)).collect(engine=engine)
    assert alone.row(0) == pytest.approx(BY_GROUP[: len(METRICS)])
    holed = pl.concat([FRAME, FRAME.head(2).with_columns(pl.lit(None, FRAME[scores].dtype).alias(scores))]).lazy()
    grouped = holed.group_by("g").agg(exprs(truth, scores, missing="drop")).sort("g").drop("g").collect(engine=engine)
    assert grouped.to_numpy().ravel().tolist() == pytest.approx(BY_GROUP)
    assert FRAME.lazy().clear().select(exprs(truth, scores)).collect(engine=engine).row(0) == (None,) * len(METRICS)


@pytest.mark.parametrize(("truth", "scores"), [("y", "list"), ("text", "struct")])
def test_evaluate_gives_them_in_memory_on_disk_and_on_dask(run, truth, scores):
    found = run(pe.evaluate, FRAME, truth, scores, metrics=METRICS[:6], by="g", sample_weight="w")
    assert found["value"].to_list() == pytest.approx(BY_GROUP[:6] + BY_GROUP[7:13])


def test_too_many_rows_to_rank_at_once_are_sorted_class_by_class(monkeypatch):
    monkeypatch.setattr("plframe_eval.engine.ranking.many_classes._MOST_ROWS_AT_ONCE", 10)
    found = pe.evaluate(FRAME, "y", "array", metrics=[METRICS[3], METRICS[5]], by="g", sample_weight="w")
    assert found["value"].to_list() == pytest.approx([BY_GROUP[at] for at in (3, 5, 10, 12)])


@pytest.mark.parametrize(("truth", "scores"), FORMS)
def test_each_class_has_its_own_value(truth, scores):
    oracle = sk.roc_auc_score(np.eye(N_CLASSES)[FRAME["y"]], FRAME["array"].to_numpy(), average=None)
    found = FRAME.select(pe.roc_auc(truth, scores, average="per_class")).unnest("roc_auc")
    names = map(str, range(N_CLASSES)) if truth == "y" else NAMES
    assert dict(found.rows()) == pytest.approx(dict(zip(names, oracle, strict=True)))


def test_a_wide_mapping_is_matched_by_name_and_a_tie_goes_to_the_least_class():
    frame = pl.DataFrame({"y": [2, 10]} | {name: [0.5, 0.1] for name in NAMES}).with_columns(c10=pl.Series([0.5, 0.9]))
    scores = {at + 2: NAMES[at + 2] for at in reversed(range(N_CLASSES - 2))} | {99: "c0", 98: "c1"}
    assert frame.select(pe.accuracy("y", scores)).item() == 1


def test_intervals_and_comparisons_take_arrays():
    frame = FRAME.with_columns(flat=pl.lit([1 / N_CLASSES] * N_CLASSES, FRAME["array"].dtype))
    found = pe.evaluate(frame, "y", "array", metrics=METRICS[:5], ci=0.9, n_resamples=40)
    assert found.select((pl.col("lower") < pl.col("value")) & (pl.col("value") < pl.col("upper"))).to_series().all()
    compared = pe.compare(frame, "y", ["flat", "array"], metric="log_loss", missing="drop", n_resamples=40)
    assert compared["difference"].item() == pytest.approx(
        sk.log_loss(FRAME["y"], FRAME["array"].to_numpy()) - math.log(N_CLASSES)
    )


@pytest.mark.parametrize("dtype", [pl.Float16, pl.Float32, pl.Float64, pl.UInt8, pl.Int64, pl.Decimal(9, 2)])
def test_ties_at_the_limit_count_in_part_in_any_type(dtype):
    frame = pl.DataFrame({"y": [0, 2], "s": [[1, 1, 1, 2], [3, 0, 3, 3]]}).cast({"s": pl.List(dtype)})
    assert frame.select(pe.top_k_accuracy("y", "s", k=2), pe.accuracy("y", "s")).row(0) == pytest.approx((0.5, 0))


def test_infinite_scores_tie():
    frame = pl.DataFrame({"y": [0, 1], "s": [[math.inf, math.inf, 0], [0.0, -math.inf, -math.inf]]})
    assert frame.select(pe.top_k_accuracy("y", "s", k=2)).item() == 0.75


@pytest.mark.parametrize("name", ["log_loss", "f1", "roc_auc", "top_k_accuracy@1"])
@pytest.mark.parametrize(
    ("y", "s", "message"),
    [
        ([0, 1], [[0.5, 0.5], [0.5, 0.25, 0.25]], "found lists of 2 and of 3"),
        ([0, 1], [[0.5, 0.5], [0.5, None]], '"s" has 1 missing value'),
        ([0, 1], [[0.5, 0.5], [0.5, math.nan]], '"s" has 1 missing value'),
        ([0, 2], [[0.5, 0.5], [0.5, 0.5]], "holds the class 2, but a list of 2 scores has the classes 0 to 1"),
        ([-1, 1], [[0.5, 0.5], [0.5, 0.5]], "holds the class -1"),
        (["a", "b"], [[0.5, 0.5], [0.5, 0.5]], "Cast it to an integer type, or to pl.Enum"),
        (pl.Series(["a", "b"], dtype=pl.Enum(["a", "b", "c"])), [[0.5, 0.5], [0.5, 0.5]], "the 3 categories"),
        ([0, 0], [[1.0], [1.0]], "two classes at least"),
    ],
)
def test_a_wrong_form_is_refused(name, y, s, message):
    frame, metric = pl.DataFrame({"y": y, "s": s}), pe.metric(name)
    with pytest.raises(pe.InputError, match=message):
        frame.select(metric.function("y", "s", **metric.options))
    with pytest.raises(pe.InputError, match=message):
        pe.evaluate(frame, "y", "s", metrics=metric)


def test_an_own_metric_that_says_nothing_gets_its_lists_as_they_are():
    frame = pl.DataFrame({"y": [7, 3], "listed": [[7, 1], [4, 5, 6]]})
    hits = pe.metric(lambda y, listed: listed.list.contains(y).mean(), higher_is_better=True)
    assert pe.evaluate(frame, "y", "listed", metrics=hits)["value"].item() == 0.5


@pytest.mark.parametrize(("column", "namespace"), [("list", "list"), ("array", "arr")])
def test_an_own_metric_gets_the_kind_of_column_that_was_given(column, namespace):
    of_truth = pe.metric(
        lambda y, p: -getattr(p, namespace).get(y).log().mean(), takes="probability", higher_is_better=False
    )
    found = pe.evaluate(FRAME, "enum", column, metrics=[of_truth, "log_loss"])["value"]
    assert found[0] == pytest.approx(found[1])


@pytest.mark.parametrize("form", ["Array", "List", "struct"])
def test_probabilities_that_were_rounded_to_bfloat16_are_rescaled(form):
    random = np.random.default_rng(0)
    y, exact = random.integers(0, 3, 200), random.dirichlet([1, 1, 1], 200).astype(np.float32)
    rounded = ((exact.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)
    sums = rounded.sum(axis=1, keepdims=True, dtype=float)
    assert abs(sums - 1).max() > 0.002

    def values(p):
        column = {"Array": p, "List": p.tolist(), "struct": pl.DataFrame(p, list("012")).to_struct()}[form]
        rows = pl.DataFrame({"y": y, "p": column})
        return pe.evaluate(rows, "y", "p", metrics=["log_loss", "brier", "d2_brier", "calibration_error", first])[
            "value"
        ]

    def of_first(y_true, p):
        return (p.struct[0] if form == "struct" else p.cast(pl.List(pl.Float64)).list.first()).mean()

    first = pe.metric(of_first, takes="probability", higher_is_better=True)
    rescaled = rounded / sums
    found = values(rounded).to_list()
    assert found == pytest.approx(values(rescaled).to_list(), rel=1e-6)
    assert found[0] == pytest.approx(-np.log(rescaled[np.arange(200), y]).mean(), rel=1e-6)
    with pytest.raises(pe.InputError, match="must sum to 1"):
        values(rounded * np.float32(0.98))
