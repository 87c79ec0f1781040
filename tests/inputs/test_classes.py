import math
from decimal import Decimal

import polars as pl
import pytest

import plframe_eval as pe

SCORES = {"first": [0.9, 0.2], "second": [0.1, 0.8]}


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        ([0, 1], [0, 1]),
        ([0, 1], ["0.0", "1.0"]),
        ([-0.0, 10.0], [0, "10"]),
        ([0.5, 1.0], [0.5, 1]),
        ([Decimal("1.00"), Decimal("2.50")], [1, 2.5]),
        ([False, True], [False, True]),
        ([False, True], ["false", "True"]),
        ([False, True], [0, 1]),
        (["1", "1.0"], ["1", "1.0"]),
        (["*", "^a.*$"], ["*", "^a.*$"]),
        (pl.Series(["b", "a"], dtype=pl.Enum(["a", "b", "c"])), ["b", "a"]),
        (pl.Series(["b", "a"], dtype=pl.Categorical), ["b", "a"]),
    ],
)
def test_keys_and_fields_match_labels_by_name(labels, keys, engine):
    fields = [dict(zip(map(str, keys), row, strict=True)) for row in zip(*SCORES.values(), strict=True)]
    rows = pl.LazyFrame({"y": labels, "scores": fields, **SCORES})
    for scores in ("scores", {"unseen": pl.lit(0), keys[1]: "second", keys[0]: "first"}):
        found = rows.select(pe.log_loss("y", scores), pe.accuracy("y", scores), pe.roc_auc("y", scores))
        assert found.collect(engine=engine).row(0) == pytest.approx((-math.log(0.72) / 2, 1, 1))


@pytest.mark.parametrize("predicted", [[1.0, 0.0], [True, False], [Decimal("1.0"), Decimal("0.0")]])
def test_a_whole_number_is_one_class_in_every_type(predicted):
    found = pl.DataFrame({"y": [1, 0], "p": predicted}).select(pe.class_confusion("y", "p"))
    assert found.unnest("class_confusion").rows() == [("0", "0", 1), ("1", "1", 1)]


def test_numbered_classes_come_in_their_order_and_a_tie_goes_to_the_least():
    found = pl.DataFrame({"y": [10, 2], "s": 0.5}).select(pe.recall("y", {10: "s", 2: "s"}, average="per_class"))
    assert found.unnest("recall").rows() == [("2", 1), ("10", 0)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pe.roc_auc("y", {1: "first", 3: "second"}), 'the class 2 of "y" has no score column'),
        (lambda: pe.f1("y", {1: "first", 3: "second"}, pos_label=1), 'the class 2 of "y" has no score column'),
        (lambda: pe.brier("y", {1: "first", 2: "first"}), "must sum to 1 in each row; found 1.8"),
        (lambda: pe.brier("y", {1: pl.col("first") + 1, 2: -pl.col("first")}), "probabilities from 0 to 1"),
        (lambda: pe.roc_auc("y", {1: "first", "1.0": "second"}), "name the same class"),
        (lambda: pe.roc_auc("y", {1: "first"}), "two classes at least"),
        (lambda: pe.roc_auc("y", {1: "first", 2: "second", 3: "first"}, pos_label=2), "pos_label= does not apply"),
        (lambda: pe.ks("y", pl.struct("first", "second")), "takes one column of predictions"),
        (lambda: pe.f1("y", "first", average="macro"), "looks like a score"),
        (lambda: pe.f1("y", pl.col("y").cast(pl.String), average="macro"), "their labels cannot match"),
    ],
)
def test_a_broken_rule_is_explained(make, message, engine):
    with pytest.raises(pe.InputError, match=message):
        pl.LazyFrame({"y": [1, 2], **SCORES}).select(make()).collect(engine=engine)


@pytest.mark.parametrize("labels", [[-1, 1], [2.0, 1.0]])
def test_booleans_are_refused_as_classes_beside_numbers_that_have_no_zero(labels):
    rows = pl.DataFrame({"y": labels, "called": [False, True]})
    for expr in pe.hamming_loss("y", "called"), pe.f1("called", "y", average="macro"):
        with pytest.raises(pe.InputError, match=f'"y" has {labels[0]:g} and no 0'):
            rows.select(expr)
    with pytest.raises(pe.InputError, match="and no 0"):
        pe.class_report(rows, "y", "called")
    assert rows.select(pe.hamming_loss(pl.col("y") == 1, pl.col("called").cast(pl.Int8))).item() == 0
    assert rows.tail(1).select(pe.hamming_loss("y", "called")).item() == 0


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("accuracy", {"average": "micro"}),
        ("hamming_loss", {}),
        ("f1", {"average": "per_class"}),
        ("class_confusion", {}),
    ],
)
def test_integers_of_any_sign_and_size_are_the_classes_that_their_names_are(name, options, weight, engine):
    least, most = -(2**63), 2**63 - 1
    rows = pl.LazyFrame(
        {
            "y": [least, most, -1, -1, 0, 7, most, None, 0],
            "p": [most, most, -1, least, -1, 7, least, 0, 0],
            "w": [1.0, 2.0, 0.5, 3.0, 0.0, 1.0, 4.0, 1.0, 2.0],
        }
    )
    expr = getattr(pe, name)("y", "p", sample_weight=weight, missing="drop", **options)
    # Columns of two types of text are compared by name alone.
    named = rows.with_columns(pl.col("y").cast(pl.String), pl.col("p").cast(pl.String).cast(pl.Categorical))
    assert rows.select(expr).collect(engine=engine).equals(named.select(expr).collect(engine=engine))
