"""What must hold for every declared metric and every curve. A new one needs a form in `definitions/`."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plframe_eval as pe
from tests.metrics.forms import (
    FORMS,
    GROUPED,
    GROUPS,
    LARGEST,
    assert_same,
    every_form,
    in_groups,
    in_select,
    make_rows,
    with_and_without_weights,
)

ORDER_ONLY = {*pe.list_metrics().filter(takes="score")["metric"]} - {"hinge_loss"}
PER_QUERY = {*pe.list_metrics().filter("per_query")["metric"]}


@cache
def _expected(position, weight):
    return [FORMS[position].expected(rows, weight) for rows in GROUPS]


def expected(form, weight=None):
    return _expected(FORMS.index(form), weight)


def predictions(form):
    return [form.prediction] if isinstance(form.prediction, str) else list(form.prediction.values())


def test_every_declared_metric_has_a_form():
    assert {*pe.list_metrics()["metric"]} - {form.name for form in FORMS} == {"pass_at_k"}  # It refuses a truth.


@with_and_without_weights()
def test_a_group_by_gives_the_definition(form, weight, engine):
    assert_same(in_groups(GROUPED, form.expr(weight), engine, typed=True), expected(form, weight))


@with_and_without_weights()
def test_alone_in_a_lazy_select_it_gives_the_definition_optimised_or_not(form, weight, engine):
    for at in (0, 10, 12, 15):
        assert_same(in_select(GROUPS[at], form, form.expr(weight), engine, typed=at == 10), expected(form, weight)[at])
    plain = in_select(GROUPS[11], form, form.expr(weight), engine, optimizations=pl.QueryOptFlags.none())
    assert_same(plain, expected(form, weight)[11])


@every_form(lambda form: not form.is_curve)
def test_a_window_gives_each_row_its_groups_value(form, engine):
    found = GROUPED.lazy().select(form.expr("w").over("g")).collect(engine=engine).to_series()
    assert_same(found.to_list(), [expected(form, "w")[group] for group in GROUPED["g"]])


@every_form()
def test_it_can_be_aggregated_further_within_a_group(form, engine):
    firsts = [(value[0] if value else None) if form.is_curve else value for value in expected(form)]
    assert_same(in_groups(GROUPED, form.expr().first(), engine), firsts)


@pytest.mark.slow
@settings(max_examples=5)
@given(st.lists(st.tuples(*(st.integers(0, most) for most in (1, 8, 2, 2, 3))), min_size=1, max_size=7), st.booleans())
def test_all_metrics_in_one_query_give_their_definitions(rows, weighted):
    frame, weight = make_rows(*zip(*rows, strict=True)), "w" if weighted else None
    exprs = [(form.expr(weight).implode() if form.is_curve else form.expr(weight)).alias(str(form)) for form in FORMS]
    for form, found in zip(FORMS, frame.lazy().select(exprs).collect().row(0), strict=True):
        assert_same([str(form), found], [str(form), form.expected(frame, weight)])


@every_form()
def test_row_order_and_chunks_do_not_matter(form):
    ordered = GROUPED.sort(predictions(form)[0], descending=True)
    chunked = pl.concat(ordered.iter_slices(7), rechunk=False)
    assert_same(in_groups(chunked, form.expr("w")), expected(form, "w"))
    assert_same(in_select(LARGEST.sort(predictions(form)[0]), form, form.expr()), form.expected(LARGEST))


@every_form(lambda form: form.accepts("sample_weight"))
def test_a_whole_weight_repeats_the_row(form):
    # Enough rows for the streaming engine to take them in several pieces.
    repeated = LARGEST[np.repeat(np.arange(LARGEST.height), LARGEST["w"] * 2**13)]
    weighted = in_select(LARGEST, form, form.expr(pl.col("w") * 2**13))
    assert_same(in_select(repeated, form, form.expr()), weighted)


@every_form(lambda form: form.accepts("sample_weight"))
@pytest.mark.parametrize("weight", [pl.col("w") * 2.0**-600, pl.col("w") * 2.0**600, 2.0 ** (pl.col("w") * 35)])
def test_weights_of_any_size_keep_their_digits(form, weight):
    frame = LARGEST.with_columns(w=weight)
    found, wanted = in_select(frame, form, form.expr("w")), form.expected(frame, "w")
    if form.name == "best_threshold":  # Thresholds that differ only by rows too light to show in a Float64 tie.
        found, wanted = found and found["value"], wanted and wanted[1]
    assert_same(found, wanted)


@every_form(lambda form: form.truth == "y")
def test_the_coding_of_the_labels_does_not_matter(form):
    y, text = pl.col("y"), pl.col("y").replace_strict({0: "ok", 1: "fraud"})
    codings = [(y == 1, None), (y == 0, False), (y * 2.0 - 1, None), (1 - y, 0), (2 - y, 1), (text, "fraud")]
    codings += [(text.cast(dtype), "fraud") for dtype in (pl.Categorical, pl.Enum(["ok", "unseen", "fraud"]))]
    for labels, pos_label in codings:
        assert_same(in_groups(GROUPED.with_columns(y=labels), form.expr(pos_label=pos_label)), expected(form))


@every_form()
@pytest.mark.parametrize(
    ("whole", "fraction"), [(pl.UInt8, pl.Float32), (pl.Float32, pl.Float16), (pl.Decimal(9, 1), pl.Decimal(38, 4))]
)
def test_narrow_and_wide_types_give_the_same(form, whole, fraction):
    frame = GROUPED.cast({pl.Int64: whole, pl.Float64: fraction})
    assert_same(in_groups(frame, form.expr("w")), expected(form, "w"))
    assert_same(in_select(frame.filter(g=11), form, form.expr()), expected(form)[11])


EIGHTHS = (pl.col("s") * 8).cast(pl.Int64)
SAME_ORDER = {
    "near 2^63": EIGHTHS + (2**63 - 9),
    "near -2^63": EIGHTHS + pl.lit(-(2**63), pl.Int64),
    "UInt64": EIGHTHS.cast(pl.UInt64) + pl.lit(2**63 - 4, pl.UInt64),
    "Int128": EIGHTHS.cast(pl.Int128) + pl.lit(2**100, pl.Int128),
    "Decimal": (EIGHTHS.cast(pl.Int128) + pl.lit(10**30, pl.Int128)).cast(pl.Decimal(38, 2)),
    "Int8": (EIGHTHS * 31 - 128).cast(pl.Int8),
    "infinite": pl.col("s").replace({0.0: -math.inf, 1.0: math.inf}),
    "tiny": (EIGHTHS - 4) * 5e-324,
    "signed zeros": pl.when(EIGHTHS != 4).then(EIGHTHS - 4.0).otherwise((pl.col("called") - 1.0) * 0.0),
    "signed Float32": pl.when(EIGHTHS != 4).then(EIGHTHS - 4.0).otherwise((pl.col("y") - 0.5) * 0.0).cast(pl.Float32),
}


@with_and_without_weights(lambda form: form.prediction == "s" and form.name in {*ORDER_ONLY, "threshold_counts"})
@pytest.mark.parametrize("scores", SAME_ORDER)
def test_scores_rank_exactly_as_given(form, scores, weight):
    frame = GROUPED.with_columns(s=SAME_ORDER[scores])
    wanted = [form.expected(rows, weight) for rows in frame.sort("g").partition_by("g")]
    assert_same(in_groups(frame, form.expr(weight)), wanted)
    assert_same(in_select(frame.filter(g=11), form, form.expr(weight)), wanted[11])


@with_and_without_weights()
def test_no_rows_give_null_or_no_points_in_the_usual_type(form, weight, engine):
    empty, expr = GROUPED.clear(), form.expr(weight)
    nothing = [] if form.is_curve else (0, 0, 0, 0) if form.name == "confusion_matrix" else None
    assert_same(in_select(empty, form, expr, engine, typed=True), nothing)
    assert in_groups(empty, expr, engine, typed=True) == []


@every_form()
def test_a_missing_value_is_an_error_unless_dropped(form, engine):
    columns = [form.truth, predictions(form)[0], *(["w"] if form.accepts("sample_weight") else [])]
    # In a ranked list an item without a score stays in the truth, where only an irrelevant one changes nothing.
    extra = LARGEST.head(2).with_columns(g=11, grade=pl.col("grade") * (form.name not in PER_QUERY))
    holed = []
    for column in columns:
        for hole in [None, math.nan][: 1 + GROUPED[column].dtype.is_float()]:
            holed.append(extra.with_columns(pl.lit(hole, GROUPED[column].dtype).alias(column)))
            with pytest.raises(pe.InputError, match=f'^{form.name}: "{column}" has 2 missing values'):
                in_groups(pl.concat([GROUPED, holed[-1]]), form.expr("w"), engine)
    with pytest.raises(pe.InputError, match="has 2 missing values"):
        in_select(holed[1], form, form.expr(), engine)
    assert_same(in_groups(pl.concat([*holed, GROUPED]), form.expr("w", missing="drop"), engine), expected(form, "w"))
    dropped = in_select(pl.concat([*holed[:2], LARGEST.with_columns(g=11)]), form, form.expr(missing="drop"), engine)
    assert_same(dropped, expected(form)[11])


@pytest.mark.parametrize("hole", [None, math.nan])
def test_a_relevant_item_without_a_score_is_a_miss(hole, engine):
    items = pl.LazyFrame({"grade": [1, 0, 1], "s": [0.9, 0.5, hole]})
    recall, ndcg = (metric("grade", "s", k=3, missing="drop") for metric in (pe.recall_at_k, pe.ndcg))
    found = items.select(recall=recall, ndcg=ndcg).collect(engine=engine).row(0)
    assert_same(found, [0.5, 1 / (1 + 1 / math.log2(3))])


@every_form(lambda form: form.accepts("sample_weight"))
@pytest.mark.parametrize("bad", [-1, math.inf])
def test_a_negative_or_infinite_weight_is_an_error(form, bad):
    frame = pl.concat([LARGEST, LARGEST.head(1).with_columns(w=bad)], how="vertical_relaxed")
    with pytest.raises(pe.InputError, match=f'"w" must hold finite weights that are not negative; found {bad}'):
        in_select(frame, form, form.expr("w"))


@every_form(lambda form: isinstance(form.prediction, str))
def test_a_constant_stands_for_a_column(form):
    value = 1 if form.prediction == "called" else 0.5
    frame = GROUPED.with_columns(pl.lit(value).alias(form.prediction), w=2)
    wanted = in_groups(frame, form.expr("w")), in_select(frame, form, form.expr("w"))
    expr = replace(form, prediction=pl.lit(value)).expr(pl.lit(2))
    for engine in ("in-memory", "streaming"):
        assert_same((in_groups(GROUPED, expr, engine), in_select(GROUPED, form, expr, engine)), wanted)


@every_form(lambda form: isinstance(form.prediction, str))
@pytest.mark.parametrize("names", [("*", "^.*$", "a.b [c]"), ("result", "key", "count"), ("", "literal", "0")])
def test_column_names_are_literal(form, names):
    frame = GROUPED.rename(dict(zip([form.truth, form.prediction, "w"], names, strict=True)))
    assert_same(
        in_groups(frame, replace(form, truth=names[0], prediction=names[1]).expr(names[2])), expected(form, "w")
    )


@every_form(lambda form: form.name in pe.list_metrics()["metric"] and not form.is_curve)
def test_values_keep_the_declared_bounds(form):
    low, high = pe.list_metrics().filter(metric=form.name)["lower_bound", "upper_bound"].row(0)
    values = [value for value in in_groups(GROUPED, form.expr(pl.col("w") * 0.1)) if value is not None]
    assert low is None or min(values) >= low
    assert high is None or max(values) <= high
    assert GROUPED.select(form.expr().meta.undo_aliases()).schema.dtypes() == [pl.Float64]
