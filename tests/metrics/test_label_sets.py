"""Several labels a row, against scikit-learn."""

import re

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import plframe_eval as pe

NAMES = ["a", "b", "c", "d"]


def _frame():
    random, n = np.random.default_rng(0), 160
    flags = random.random((n, 4)) < 0.4
    flags[np.arange(n), np.arange(n) % 4], flags[np.arange(n), (np.arange(n) + 1) % 4] = True, False
    scores = (random.random((n, 4)) * 0.7 + 0.3 * flags).round(1)
    frame = pl.DataFrame({"flags": flags, "array": scores, "w": random.integers(1, 4, n), "g": np.arange(n) // 80})
    ids = pl.col("flags").arr.to_list().list.eval(pl.element().arg_true())
    called = pl.col("array").arr.to_list().list.eval((pl.element() >= 0.5).arg_true().reverse())
    named = pl.element().replace_strict(range(4), NAMES)
    struct = pl.col("array").arr.to_struct(NAMES)
    return frame.with_columns(ids=ids, tags=ids.list.eval(named), called=called.list.eval(named), struct=struct)


FRAME = _frame()
OF_LABELS = {"f1": sk.f1_score, "recall": sk.recall_score, "jaccard": sk.jaccard_score}
OF_SCORES = {"roc_auc": sk.roc_auc_score, "average_precision": sk.average_precision_score}
FORMS = [("tags", "called", {}), ("tags", "struct", {"threshold": 0.5}), ("ids", "array", {"threshold": 0.5})]


def oracle(function, frame, cut=True, **options):
    scores = frame["array"].to_numpy()
    return function(
        frame["flags"].to_numpy(), scores >= 0.5 if cut else scores, sample_weight=frame["w"].to_numpy(), **options
    )


def flat(column):
    column = column.explode() if column.dtype == pl.List else column
    return (column.struct.field("value") if column.dtype == pl.Struct else column).to_list()


@pytest.mark.parametrize("average", ["micro", "macro", "weighted", "samples", "per_class"])
@pytest.mark.parametrize(
    ("name", "form"),
    [
        *zip(OF_LABELS, FORMS, strict=True),
        ("roc_auc", ("tags", "struct", {})),
        ("average_precision", ("ids", "array", {})),
    ],
)
def test_each_average_is_scikit_learns(name, form, average):
    (truth, prediction, cut), theirs = form, None if average == "per_class" else average
    values = [
        oracle((OF_LABELS | OF_SCORES)[name], FRAME.filter(g=g), name in OF_LABELS, average=theirs) for g in (0, 1)
    ]
    wanted, options = pytest.approx(np.ravel(values).tolist()), {"average": average, "sample_weight": "w", **cut}
    expr = getattr(pe, name)(truth, prediction, **options)
    for engine in ("in-memory", "streaming"):
        assert flat(FRAME.lazy().group_by("g").agg(expr).sort("g").collect(engine=engine)[name]) == wanted
    assert flat(FRAME.filter(g=0).select(expr)[name]) == pytest.approx(np.ravel(values[0]).tolist())
    assert flat(FRAME.clear().select(expr)[name]) in ([None], [], [None] * 4)
    assert pe.evaluate(FRAME, truth, prediction, metrics=name, by="g", **options)["value"].to_list() == wanted


@pytest.mark.parametrize(("truth", "prediction", "cut"), FORMS[:2])
def test_accuracy_and_hamming_loss_need_no_average(run, truth, prediction, cut):
    found = run(pe.evaluate, FRAME, truth, prediction, metrics=["accuracy", "hamming_loss"], sample_weight="w", **cut)
    assert found["value"].to_list() == pytest.approx(
        [oracle(one, FRAME) for one in (sk.accuracy_score, sk.hamming_loss)]
    )


@pytest.mark.parametrize("average", ["macro", "samples", "per_class"])
@pytest.mark.parametrize("how", [{}, {"method": "bootstrap", "n_resamples": 50}])
def test_intervals_hold_their_values(average, how):
    found = pe.evaluate(FRAME, "tags", "called", metrics=["f1", "accuracy"], average=average, ci=0.9, **how)
    assert (
        found.select((pl.col("lower") < pl.col("value")) & (pl.col("value") < pl.col("upper")))
        .to_series()
        .all(ignore_nulls=False)
    )


def test_a_label_never_used_is_left_out_of_means_and_counts_in_hamming_loss():
    frame = pl.DataFrame({"y": [["a"], ["b"], []], "p": [["a", "a"], [], []]}).cast(pl.List(pl.Enum(["a", "b", "c"])))
    assert frame.select(pe.f1("y", "y", average=one).alias(one) for one in ("macro", "samples")).row(0) == (1, 1)
    assert frame.select(pe.hamming_loss("y", "p")).item() == pytest.approx(1 / 9)
    assert frame.cast(pl.List(pl.String)).select(pe.hamming_loss("y", "p")).item() == pytest.approx(1 / 6)


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (pe.f1("tags", "called"), 'Pass average="micro"'),
        (pe.f1("tags", "struct"), "pass threshold="),
        (pe.f1("g", "w", threshold=1, average="per_class"), "needs predicted labels"),
        (pe.f1("g", "w", average="samples"), "is for several labels a row"),
        (pe.f1("tags", "g", average="macro"), "must hold lists of labels too"),
        (pe.f1("ids", "called", average="macro"), "their labels cannot match"),
        (pe.f1(pl.col("flags").cast(pl.List(pl.Int8)), "ids", average="macro"), "looks like a flag"),
        (pe.roc_auc("flags", "array"), "looks like a flag"),
        (pe.f1(pl.concat_arr(pl.col("g") % 2, 1 - pl.col("g") % 2), "ids", average="macro"), "looks like a flag"),
        (pe.roc_auc(pl.col("ids") + 1, "array"), "holds the class 4"),
        (pe.roc_auc("tags", {"a": "w", "b": "g"}), 'the class "c" of "tags" has no score column'),
        (pe.log_loss("tags", "struct"), "takes one label a row"),
        (pe.class_confusion("tags", "called"), "takes one label a row"),
        (pe.accuracy("tags", pl.col("called").list.concat(pl.lit(None, pl.String))), "160 missing values"),
    ],
)
def test_a_wrong_form_is_refused(expr, message):
    with pytest.raises(pe.InputError, match=message):
        FRAME.select(expr)


@pytest.mark.parametrize(
    ("off", "on", "width"), [(-1, 1, 2), (-1, 1, 3), (1, 2, 3), (0, 255, 3), ("No", "Yes", 2), ("absent", "seen", 3)]
)
def test_flags_of_any_two_values_are_refused_and_the_advice_works(off, on, width):
    flags = np.array([[0, 1, 1], [1, 0, 0], [1, 1, 0]])[:, :width]
    rows = pl.DataFrame({"y": np.where(flags, on, off).tolist(), "p": np.where(flags, off, on).tolist()})
    for call in lambda: rows.select(pe.accuracy("y", "p")), lambda: pe.evaluate(rows, "y", "p", metrics="accuracy"):
        with pytest.raises(pe.InputError, match="looks like a flag") as refusal:
            call()
    advice = re.search(r"pl\.col.*arg_true\(\)\)", str(refusal.value))[0].replace("...", '"y", "p"')
    assert rows.select(eval(advice)).select(pe.accuracy("y", "p")).item() == 0


def test_two_signs_of_which_one_is_set_are_refused():
    with pytest.raises(pe.InputError, match="looks like a flag"):
        pl.DataFrame({"y": [[-1, 1], [1, -1]], "p": [[1, -1], [-1, 1]]}).select(pe.accuracy("y", "p"))


def test_pairs_of_the_labels_from_minus_one_to_one_are_no_flags():
    rows = pl.DataFrame({"y": [[-1, 0], [1, 0]], "p": [[0, -1], [1, -1]]})
    assert rows.select(pe.accuracy("y", "p")).item() == 0.5
