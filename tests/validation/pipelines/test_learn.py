"""Aggregates by key, and how keys are matched."""

import datetime as dt
import pickle
import statistics

import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from tests.validation.pipelines.probes import Spy, make_rows

FRAME = make_rows()


def looked_up(known, new):
    frame = pl.DataFrame({"key": known, "x": range(len(known)), "y": 0})
    fitted = pe.Pipeline([pe.Learn(at=pl.min("x"), by="key")], pl.col("at")).fit(frame, target="y")
    return pickle.loads(pickle.dumps(fitted)).predict(pl.DataFrame({"key": new}))["prediction"].to_list()


def test_each_split_learns_from_its_own_training_rows_by_their_weights():
    model = pe.Pipeline([pe.Learn(typical=pl.median("x"), by="zip")], pl.col("typical"))
    cv = pe.cross_validate(FRAME, model, target="y", folds="fold", metrics="mae", sample_weight="w")
    rows = FRAME.rows(named=True)
    for at, prediction in cv.predictions.select("row", "prediction").rows():
        others = [row for row in rows if row["zip"] == rows[at]["zip"] and row["fold"] != rows[at]["fold"]]
        assert prediction == pytest.approx(statistics.median(row["x"] for row in others for _ in range(row["w"])))


@pytest.mark.parametrize(("column", "target"), [("y", "y"), ("y", pl.col("y").exp().alias("price")), ("x", "y")])
def test_only_an_aggregate_of_the_target_or_of_its_source_leaves_out_the_rows_fold(column, target):
    spy = Spy()
    pe.Pipeline([pe.Learn(most=pl.max(column), n=pl.len())], spy).fit(FRAME, target=target, folds="fold")
    assert spy.features == ["most", "n"]
    for fold, most, n in spy.fitted_on[0].select("fold", "most", "n").unique().rows():
        source = FRAME.filter(pl.col("fold") != fold) if column == "y" else FRAME
        assert (most, n) == (source[column].max(), source.height)


NOON = pl.Series([dt.datetime(2024, 1, 1, 12), dt.datetime(2024, 1, 2, 12)])


@pytest.mark.parametrize(
    ("known", "new", "expected"),
    [
        (["a", None, "b"], [None, "b", "new", "a"], [1, 2, None, 0]),
        (["a", None], [None], [1]),
        (["a", "b"], [None], [None]),
        (pl.Series(["b", "a"], dtype=pl.Enum(["a", "b"])), ["a", "new"], [1, None]),
        (pl.Series(["b", "a"], dtype=pl.Categorical), pl.Series(["a"], dtype=pl.Enum(["z", "a"])), [1]),
        (pl.Series([1, 44], dtype=pl.Int8), [44, 300], [1, None]),
        ([1, 2], [2.0, 2.5], [1, None]),
        ([1.0, float("nan"), None], [float("nan"), None], [1, 2]),
        (NOON, NOON.dt.cast_time_unit("ns")[1:], [1]),
    ],
)
def test_keys_match_by_value_and_null_is_one(known, new, expected):
    assert looked_up(known, new) == expected


@pytest.mark.parametrize(("known", "new"), [([1], ["1"]), (NOON, NOON.dt.replace_time_zone("UTC"))])
def test_a_key_that_could_never_match_is_refused(known, new):
    with pytest.raises(pe.InputError, match=r'the key "key" was .* Cast it'):
        looked_up(known, new)


def test_a_selector_chooses_among_the_features():
    spy = Spy()
    step = pe.Learn(cs.numeric().mean().name.suffix("_mean"), by="zip")
    pe.Pipeline([step], spy).fit(FRAME, features=["x", "day", "kind"], target="y")
    assert spy.features == ["x", "day", "kind", "x_mean", "day_mean"]
    assert spy.fitted_on[0]["x_mean"].to_list() == pytest.approx(FRAME.select(pl.mean("x").over("zip"))["x"].to_list())


@pytest.mark.parametrize("name", ["*", "^x$", "", "index", "0", "all"])
def test_a_keys_name_is_literal(name):
    steps = [pe.Learn(m=pl.mean("x"), by=name), pe.TargetMean(name), pe.Learn(n=pl.len())]
    fitted = pe.Pipeline(steps, pe.Ridge()).fit(FRAME.rename({"zip": name}), target="y", folds="fold")
    assert fitted.features == ("m", f"{name}_target_mean", "n")
    assert fitted.predict(FRAME.rename({"zip": name}).lazy()).collect()["prediction"].n_unique() == 8


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pe.Learn(by="zip"), "needs an aggregate"),
        (lambda: pe.Learn(pl.mean("x"), "zip"), "Pass the key as by="),
        (lambda: pe.Learn(pl.mean("x"), pl.max("x")), 'called "x"'),
        (lambda: pe.Learn(pl.col("zip").count(), by="zip"), 'called "zip"'),
        (lambda: pe.Learn(m=pl.col("x").mode(), by="zip"), "one value for each group"),
        (lambda: pe.Learn(m=pl.col("x") + 1), "one value for each group"),
        (lambda: pe.Learn(m=pl.mean("nope")), 'no column "nope"'),
    ],
)
def test_bad_aggregates_are_refused(make, message):
    with pytest.raises(pe.InputError, match=message):
        pe.Pipeline([make()], pe.Ridge()).fit(FRAME, target="y")


@pytest.mark.parametrize("by", [None, "zip"])
def test_a_selector_does_not_take_what_another_aggregate_names(by):
    frame = make_rows()
    step = pe.Learn(pl.all().mean().name.suffix("_mean"), last=pl.max("day"), by=by)
    fitted = pe.Pipeline([step], pe.Ridge()).fit(frame, features="x", target="y")
    means = {"x_mean": pl.mean("x"), "last": pl.max("day")}
    assert_frame_equal(
        fitted.steps[0], frame.group_by(by, maintain_order=True).agg(**means) if by else frame.select(**means)
    )


HOLED = FRAME.with_columns(holed=pl.when(pl.col("x") > 0.5).then("x"), none=pl.lit(None, pl.Float64))
FOR_ANY_WEIGHTS = [
    *(getattr(pl.col("holed", "none"), name)() for name in ("mean", "median", "sum", "count", "max", "n_unique")),
    pl.std("holed"),
    pl.var("none"),
    pl.col("x").filter(pl.col("fold") > 0).mean(),
    pl.col("x").filter(pl.col("fold") > 0).count(),
    pl.col("holed").drop_nulls().median(),
    pl.col("holed").fill_null(float("nan")).drop_nans().sum(),
    cs.numeric().mean().name.suffix("_mean"),
    (pl.col("x") > 0).mean(),
    pl.len(),
]
FOR_WHOLE_WEIGHTS = [
    pl.std("x", ddof=0),
    pl.col("x").quantile(0.3),
    (pl.col("x") - pl.mean("x")).abs().mean(),
    (pl.col("holed").drop_nulls() * 2).mean(),
]


def learnt(frame, aggregate, by="zip", **options):
    pipeline = pe.Pipeline([pe.Learn(aggregate, by=by)], pl.lit(0))
    return pipeline.fit(frame, features=["x", "holed", "none", "fold"], target="y", **options).steps[0]


@pytest.mark.parametrize("by", ["zip", None])
@pytest.mark.parametrize("aggregate", FOR_ANY_WEIGHTS + FOR_WHOLE_WEIGHTS, ids=str)
def test_a_whole_weight_equals_repeating_the_row(aggregate, by):
    expected = learnt(HOLED[HOLED["id"].to_numpy().repeat(HOLED["w"])], aggregate, by)
    assert_frame_equal(learnt(HOLED, aggregate, by, sample_weight="w"), expected, check_dtypes=False)


@pytest.mark.parametrize("scale", [0.1, 1e12])
def test_weights_that_cannot_be_repeats_serve_a_formula_and_are_refused_otherwise(scale):
    scaled = HOLED.with_columns(pl.col("w") * scale)
    for aggregate in (pl.mean("holed"), pl.median("holed"), pl.min("holed")):
        assert_frame_equal(learnt(scaled, aggregate, sample_weight="w"), learnt(HOLED, aggregate, sample_weight="w"))
    for aggregate in FOR_WHOLE_WEIGHTS:
        with pytest.raises(pe.InputError, match="only by repeating rows"):
            learnt(scaled, aggregate, sample_weight="w")
    advised = learnt(scaled, pl.col("x").filter(pl.col("w") > 0).std(), sample_weight="w")
    assert_frame_equal(advised, learnt(HOLED.filter(pl.col("w") > 0), pl.std("x")))


def test_equal_weights_that_sum_to_one_give_the_plain_deviation():
    weighted = learnt(HOLED.with_columns(w=1 / HOLED.height), pl.std("holed"), sample_weight="w")
    assert_frame_equal(weighted, HOLED.group_by("zip", maintain_order=True).agg(pl.std("holed")))


def test_an_aggregate_that_reads_the_weights_is_not_weighted_twice():
    by_hand = (pl.col("x") * pl.col("w")).sum() / pl.sum("w")
    expected = learnt(HOLED, pl.mean("x"), sample_weight=pl.col("w") / 3)
    for weight in ("w", pl.col("w")):
        assert_frame_equal(learnt(HOLED, by_hand, sample_weight=weight), expected)
    with pytest.raises(pe.InputError, match="may be weighted already"):
        learnt(HOLED, by_hand, sample_weight=pl.col("w") * 2)
    advised = pl.col("x").filter(pl.col("sample_weight") > 0).std()
    assert learnt(HOLED, advised, sample_weight=pl.col("w") / 3).equals(
        learnt(HOLED.filter(pl.col("w") > 0), pl.std("x"))
    )


def test_the_manuals_weighted_median_equals_repeating_the_rows():
    frame = make_rows()
    step = pe.Learn(m=pl.col("x").repeat_by("w").explode().median(), by="zip")
    fitted = pe.Pipeline([step], pl.col("m")).fit(frame, target="y", sample_weight="w")
    repeated = frame[frame["id"].to_numpy().repeat(frame["w"])]
    assert dict(fitted.steps[0].rows()) == dict(repeated.group_by("zip").agg(pl.median("x")).rows())
