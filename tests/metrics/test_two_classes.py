"""Scores for both of two classes, as from `predict_proba`, pose the same problem as the positive class's column."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

import plframe_eval as pe

RANDOM = np.random.default_rng(0)
P = RANDOM.beta(1, 3, 200)
Y = (RANDOM.random(200) < P).astype(int)
BOTH = np.c_[1 - P, P]
NAMES = np.array(["ok", "fraud"])
FORMS = {
    "Array": ({"y": Y, "p": BOTH}, {}),
    "List": ({"y": Y, "p": BOTH.tolist()}, {}),
    "List with 0 positive": ({"y": 1 - Y, "p": BOTH[:, ::-1].tolist()}, {"pos_label": 0}),
    "Booleans": ({"y": Y == 1, "p": pl.DataFrame({"true": P, "false": 1 - P}).to_struct()}, {}),
    "signs": ({"y": 2 * Y - 1, "p": pl.DataFrame({"-1": 1 - P, "1": P}).to_struct()}, {}),
    "text": ({"y": NAMES[Y], "p": pl.DataFrame({"fraud": P, "ok": 1 - P}).to_struct()}, {"pos_label": "fraud"}),
    "Enum": ({"y": pl.Series(NAMES[Y], dtype=pl.Enum(NAMES)), "p": BOTH}, {"pos_label": "fraud"}),
}
BINARY = pl.DataFrame({"y": Y, "p": P})
EXPECTED = {
    "average_precision": sk.average_precision_score(Y, P),
    "roc_auc": sk.roc_auc_score(Y, P),
    "recall": sk.recall_score(Y, P > 0.5),
    "precision": sk.precision_score(Y, P > 0.5),
    "f1": sk.f1_score(Y, P > 0.5),
    "accuracy": sk.accuracy_score(Y, P > 0.5),
    "log_loss": sk.log_loss(Y, P),
    "brier": sk.brier_score_loss(Y, P),
    "calibration_error": BINARY.select(pe.calibration_error("y", "p")).item(),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_values_are_those_of_the_positive_class(form):
    columns, options = FORMS[form]
    rows = pl.DataFrame(columns)
    assert rows.select(getattr(pe, name)("y", "p", **options) for name in EXPECTED).row(0, named=True) == pytest.approx(
        EXPECTED
    )
    table = pe.evaluate(rows, "y", "p", metrics=list(EXPECTED), **options)
    assert dict(table.select("metric", "value").rows()) == pytest.approx(EXPECTED)


def test_a_model_that_never_finds_the_rare_class():
    rows = pl.DataFrame({"y": [1] + [0] * 49, "p": [[0.98, 0.02]] * 50})
    for options, expected in ({}, (0.02, 0)), ({"average": "macro"}, (0.5, 0.5)):
        values = rows.select(pe.average_precision("y", "p", **options), pe.recall("y", "p", **options))
        assert values.row(0) == pytest.approx(expected)


def test_intervals_and_tests_are_those_of_one_column():
    metrics = ["roc_auc", "average_precision", "recall", "f1"]
    pair = BINARY.with_columns(other=pl.col("p").reverse())
    models = {name: {0: 1 - pl.col(name), 1: name} for name in ("p", "other")}
    expected = pe.evaluate(pair, "y", ["p", "other"], metrics=metrics, threshold=0.5, ci=0.95)
    assert_frame_equal(pe.evaluate(pair, "y", models, metrics=metrics, ci=0.95), expected)
    expected = pe.compare(pair, "y", ["p", "other"], metric=metrics, threshold=0.5)
    assert_frame_equal(pe.compare(pair, "y", models, metric=metrics), expected)


def test_the_positive_class_is_never_guessed():
    rows = pl.DataFrame(FORMS["text"][0])
    for metric in pe.recall("y", "p"), pe.average_precision("y", "p"), pe.roc_auc("y", "p", max_fpr=0.1):
        with pytest.raises(pe.InputError, match='Pass pos_label="fraud" or pos_label="ok"'):
            rows.select(metric)
    with pytest.raises(pe.InputError, match='pos_label="Fraud" is not a class'):
        rows.select(pe.log_loss("y", "p", pos_label="Fraud"))
    symmetric = rows.select(pe.roc_auc("y", "p"), pe.accuracy("y", "p"))
    assert symmetric.row(0) == pytest.approx((EXPECTED["roc_auc"], EXPECTED["accuracy"]))


def test_two_labels_of_which_a_row_may_have_both_are_still_averaged():
    rows = pl.DataFrame({"y": [[0, 1], [0], [0], []], "p": [[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.1, 0.4]]})
    assert rows.select(pe.average_precision("y", "p")).item() == (1 + 1 / 4) / 2
    with pytest.raises(pe.InputError, match="pos_label= does not apply"):
        rows.select(pe.average_precision("y", "p", pos_label=1))


def test_a_list_of_three_scores_takes_no_positive_label():
    with pytest.raises(pe.InputError, match="pos_label= does not apply"):
        pl.DataFrame({"y": [0, 1], "p": [[0.2, 0.3, 0.5]] * 2}).select(pe.recall("y", "p", pos_label=1))
