import polars as pl
import pytest

import plframe_eval as pe

ROWS = pl.DataFrame({"g": [1, 1, 2, 2], "y": [1, -1, 1, 1], "s": [0.75, 0.5, 0.25, 1.0], "w": [1, 3, 0, 2]})
UNDECLARED = pytest.mark.filterwarnings("ignore::plframe_eval.InputWarning")


def values(function, *, takes=None, rows=ROWS, scores="s", **options):
    metric = pe.metric(function, name="own", higher_is_better=True, takes=takes)
    return pe.evaluate(rows, "y", scores, metrics=[metric], by="g", **options)["value"].to_list()


@pytest.mark.parametrize(
    ("takes", "options", "types"),
    [
        (None, {}, (pl.Int64, pl.Float64)),
        pytest.param(None, {"threshold": 0.5}, (pl.Int64, pl.Float64), marks=UNDECLARED),
        ("label", {"threshold": 0.5}, (pl.Boolean, pl.Boolean)),
        ("score", {}, (pl.Boolean, pl.Float64)),
        ("probability", {}, (pl.Boolean, pl.Float64)),
        ("number", {}, (pl.Float64, pl.Float64)),
    ],
)
def test_what_it_takes_decides_how_the_columns_arrive(takes, options, types):
    def has_types(y, p):
        return pl.pipe_with_dtype([y, p], lambda typed: y.len() * (tuple(dtype for _, dtype in typed) == types))

    assert values(has_types, takes=takes, **options) == [2, 2]


def test_a_function_that_asks_for_the_threshold_gets_it_and_the_scores():
    assert values(lambda y, p, threshold: (p - threshold).max(), threshold=0.5) == [0.25, 0.5]


def test_weights_reach_a_function_that_takes_them_and_are_refused_otherwise():
    assert values(lambda y, p, sample_weight: p.dot(sample_weight), sample_weight="w") == [2.25, 2]
    assert values(lambda y, p, sample_weight: p.dot(sample_weight)) == [1.25, 1.25]
    with pytest.raises(pe.InputError, match="no sample_weight parameter"):
        values(lambda y, p: p.sum(), sample_weight="w")


def test_it_may_use_the_librarys_metrics():
    assert values(lambda y, p: 2 * pe.roc_auc(y, p) - 1, takes="score") == [1, None]


def test_nan_and_no_rows_give_null_and_missing_values_are_checked():
    assert values(lambda y, p: (y.min() - 1.0) / (y.min() - 1.0)) == [1, None]
    holed = ROWS.with_columns(s=pl.when(g=1).then("s"))
    assert values(lambda y, p: p.sum(), rows=holed, missing="drop") == [1.25, None]
    with pytest.raises(pe.InputError, match='"s" has 2 missing values'):
        values(lambda y, p: p.sum(), rows=holed)


def test_scores_by_class_arrive_as_a_struct_or_as_the_most_probable_class():
    by_class = {"model": {1: "s", -1: 1 - pl.col("s")}}
    assert values(lambda y, p: p.struct.field("-1").sum(), takes="probability", scores=by_class) == [0.75, 0.75]
    assert values(lambda y, p: (y == p).mean(), takes="label", scores=by_class) == [1, 0.5]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda y, p: y - p, "it gave 2 values"),
        (lambda y, p: p.max().cast(pl.String), "it gives String"),
        (lambda y, p: 0.5, "must return a Polars expression"),
    ],
)
def test_anything_but_one_number_is_refused(function, message):
    with pytest.raises(pe.InputError, match=message):
        values(function)
