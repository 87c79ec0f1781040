import datetime as dt
import math
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import softmax

import plframe_eval as pe

OVER = ["age", "plan", "a", "b"]
PLANTED = (pl.col("age") >= 60) & (pl.col("plan") == "basic")


def customers(n, seed=0):
    """A calibrated model, whose loss does not depend on the other columns."""
    random = np.random.default_rng(seed)
    p = random.beta(1, 2, n)
    return pl.DataFrame(
        {
            "y": random.random(n) < p,
            "p": p,
            "age": random.integers(18, 80, n),
            "plan": random.choice(["basic", "plus", "pro", "team"], n),
            "a": random.normal(size=n),
            "b": random.exponential(size=n),
            "user": random.integers(0, n // 10, n),
            "w": random.integers(1, 4, n),
        }
    )


def weakened(rows, where):
    return rows.with_columns(p=pl.when(where).then(1 - pl.col("p")).otherwise("p"))


def overlap(rows, condition, planted):
    found, planted = pl.sql_expr(condition).fill_null(False), planted.fill_null(False)
    return rows.select((found & planted).sum() / (found | planted).sum()).item()


def test_a_planted_slice_of_two_conditions_is_found_alone():
    rows = weakened(customers(100_000), PLANTED)
    (found,) = pe.weak_slices(rows, "y", "p", over=OVER).rows(named=True)
    assert found["slice"] == '"age" >= 60 AND "plan" = \'basic\''
    inside, outside = (rows.filter(one).select(pe.log_loss("y", "p")).item() for one in (PLANTED, ~PLANTED))
    assert (found["value"], found["rest_value"]) == pytest.approx((inside, outside), rel=0.05)
    assert found["lower"] < inside - outside < found["upper"]
    assert found["difference"] == pytest.approx(found["value"] - found["rest_value"])
    assert (found["n"], found["share"]) == pytest.approx((rows.filter(PLANTED).height / 2, 20 / 62 / 4), rel=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "roc_auc"},
        {"metric": "average_precision"},
        {"metric": "recall", "threshold": 0.2, "y_score": pl.col("p") * ~PLANTED / 2 + pl.col("p") / 4},
        {"metric": "mcc", "threshold": 0.4, "sample_weight": "w", "cluster": "user"},
        {"metric": pe.metric(lambda y, p: (y - p).abs().mean(), name="own", higher_is_better=False, takes="number")},
    ],
    ids=lambda options: str(options["metric"])[:20],
)
def test_each_kind_of_metric_finds_it(options):
    rows = weakened(customers(12_000), PLANTED)
    result = pe.weak_slices(rows, "y", **{"y_score": "p"} | options, over=OVER)
    assert overlap(rows, result["slice"][0], PLANTED) > 0.7


def test_slices_that_no_single_column_shows_and_deeper_ones():
    rows = customers(20_000)
    crossed = (pl.col("a") >= 0) ^ (pl.col("age") >= 49)
    result = pe.weak_slices(weakened(rows, crossed), "y", "p", over=OVER)
    assert overlap(rows, f"({result['slice'][0]}) OR ({result['slice'][1]})", crossed) > 0.95
    deep = PLANTED & (pl.col("a") < 0)
    assert overlap(rows, pe.weak_slices(weakened(rows, deep), "y", "p", over=OVER, max_depth=3)["slice"][0], deep) > 0.9
    assert all(
        'AND "plan"' not in one
        for one in pe.weak_slices(weakened(rows, deep), "y", "p", over=OVER, max_depth=1)["slice"]
    )


def test_a_broad_slice_does_not_hide_a_worse_one_inside_it():
    error = pl.col("b") + 2 * (pl.col("age") >= 45) + 2 * PLANTED
    result = pe.weak_slices(customers(8000), pl.lit(0), error, over=["age", "plan"], metric="mae")
    assert result["slice"].to_list() == ['"age" >= 60 AND "plan" = \'basic\'', '"age" >= 45']


def test_the_worst_comes_first():
    rows = customers(8000).with_columns(error=pl.col("plan").replace_strict({"pro": 3, "team": 9}, default=0))
    search = partial(pe.weak_slices, rows, pl.lit(0), pl.col("b") + pl.col("error") ** 0.3, metric="mae")
    assert search(over="plan", top=1).height == 1
    result = search(over=["plan", "age"])
    assert result["slice"].to_list() == ["\"plan\" = 'team'", "\"plan\" = 'pro'"]


def hard_rows(kind, seed=0, n=8000):
    """The true model, whose loss depends on `x`, and its options. `plan` is noise."""
    random = np.random.default_rng(seed)
    x, plan = random.normal(size=n), random.choice(["basic", "plus", "pro", "team"], n)
    chance = 1 / (1 + np.exp(2 - 1.5 * x))
    y, p, options = random.random(n) < chance, chance, {"metric": kind}
    if kind == "roc_auc":
        p = 1.5 * x
    elif kind == "accuracy":
        options["threshold"] = 0.5
    elif kind in ("mae", "rmse"):
        y, p = random.poisson(np.exp(1 + x)), np.exp(1 + x)
    elif kind == "classes":
        p = softmax(np.outer(x, [0, 1, 2]), axis=1)
        y, options = (random.random((n, 1)) > p.cumsum(axis=1)).sum(axis=1), {"metric": "log_loss"}
    return pl.DataFrame({"x": x, "plan": plan, "y": y, "p": p}), options


@pytest.mark.parametrize("kind", ["log_loss", "brier", "roc_auc", "accuracy", "mae", "rmse", "classes"])
def test_a_hard_slice_is_not_weak_and_hides_no_weak_one(kind):
    rows, options = hard_rows(kind)
    assert pe.weak_slices(rows, "y", "p", over=["x", "plan"], **options).is_empty()
    planted = pl.col("plan") == "pro"
    broken = rows.with_columns(p=pl.when(planted).then(pl.col("p").reverse()).otherwise("p"))
    found = pe.weak_slices(broken, "y", "p", over=["x", "plan"], **options)
    # A range of x in which the planted rows do most harm is weak too, but less surely.
    assert "'pro'" in found.sort("p_adjusted")["slice"][0]


@pytest.mark.parametrize("shift", [-1, 1.5])
def test_probabilities_that_are_off_either_way_are_found(shift):
    rows, _ = hard_rows("log_loss")
    logit = 1.5 * pl.col("x") - 2 + shift * (pl.col("plan") == "pro")
    found = pe.weak_slices(rows, "y", 1 / (1 + (-logit).exp()), over="plan")
    assert found["slice"].to_list() == ["\"plan\" = 'pro'"]


def test_wrong_probabilities_are_found_in_rows_that_are_easier_than_the_rest():
    rows, _ = hard_rows("log_loss", n=20_000)
    easy = pl.col("x") < -0.5
    found = pe.weak_slices(rows, "y", pl.col("p") / (1 + 9 * easy), over="x")
    assert len(found)
    assert (found["difference"] < 0).all()
    assert overlap(rows, " OR ".join(f"({condition})" for condition in found["slice"]), easy) > 0.3


@pytest.mark.slow
@pytest.mark.parametrize("clustered", [False, True])
def test_noise_gives_an_empty_table(clustered):
    def finds(seed):
        rows, random = customers(2000, seed), np.random.default_rng(seed)
        if not clustered:
            return pe.weak_slices(rows, "y", "p", over=OVER).height > 0
        traits = pl.DataFrame(random.normal(size=(200, 3)), ["a", "b", "luck"])[rows["user"]]
        rows = rows.with_columns(*traits, y=0).with_columns(p=pl.col("luck").exp() + pl.col("p"))
        return pe.weak_slices(rows, "y", "p", over=["a", "b"], metric="mae", cluster="user").height > 0

    assert sum(map(finds, range(40))) <= 2


@pytest.mark.parametrize("cluster", [None, "user"])
def test_every_path_gives_the_same(run, cluster):
    rows = weakened(customers(1500), pl.col("plan") == "pro")

    def of_adults(query, **options):
        return pe.weak_slices(query.filter(pl.col("age") > 20), "y", "p", over=OVER, cluster=cluster, **options)

    result = run(of_adults, rows)
    assert result["slice"].to_list() == ["\"plan\" = 'pro'"]
    assert_frame_equal(result, of_adults(rows))


STEP = pl.int_range(2000) * 7 % 1000
MOMENT = dt.datetime(2026, 1, 1) + pl.duration(minutes=STEP * 97)
COLUMNS = {
    "date": MOMENT.dt.date(),
    "moment": MOMENT.dt.cast_time_unit("ns"),
    "zoned": MOMENT.dt.replace_time_zone("Asia/Tokyo"),
    "duration": pl.duration(seconds=STEP * 61 - 55_000),
    "time": pl.time(STEP // 60, STEP % 60),
    "tiny": STEP * 1e-9,
    "subnormal": STEP * 1e-320,
    "largest": (STEP - 500) * 3e305,
    "huge": STEP * 1e290,
    "Float32": (STEP // 100 / 10).cast(pl.Float32),
    "Float16": (STEP // 100 / 10).cast(pl.Float16),
    "decimal": (STEP / 100).cast(pl.Decimal(5, 2)),
    "Boolean": STEP >= 800,
    "null": pl.when(STEP < 800).then(STEP),
    "null or NaN": pl.when(STEP < 800).then(STEP * 1.0).when(STEP < 900).then(math.nan),
    "beside NaN": pl.when(STEP >= 100).then(STEP * 1.0).otherwise(math.nan),
    "infinite": pl.when(STEP < 900).then(STEP * 1.0).otherwise(math.inf),
    "text": pl.when(STEP >= 800).then(pl.lit("x' OR 1=1 --\\\n\"<b>")).otherwise(pl.lit("plain")),
    "Enum": pl.when(STEP >= 800).then(pl.lit("b")).otherwise(pl.lit("a")).cast(pl.Enum(["b", "a"])),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_the_condition_selects_the_rows_whatever_the_type_and_name(kind):
    name = "^a \"b\".'c'$"
    rows = pl.select(COLUMNS[kind].alias(name), step=STEP, y=0, p=STEP % 3 + 9 * (STEP >= 800))
    result = pe.weak_slices(rows, "y", "p", over=name, metric="mae")
    assert overlap(rows, result["slice"][0], pl.col("step") >= 800) > 0.94


def test_a_pandas_category_of_numbers_has_levels():
    rows = pd.DataFrame(
        {"shop": pd.Categorical([1, 2, 3] * 200), "y": 0, "p": np.tile([1, 9, 1], 200) + np.arange(600) % 2}
    )
    assert pe.weak_slices(rows, "y", "p", over="shop", metric="mae")["slice"].to_list() == ['"shop" = 2']


def test_ranked_lists_are_searched_whole():
    rows = customers(6000).with_columns(plan=pl.col("plan").first().over("user"))
    rows = weakened(rows, pl.col("plan") == "pro")
    result = pe.weak_slices(rows, "y", "p", over="plan", metric="ndcg", query="user")
    assert result["slice"].to_list() == ["\"plan\" = 'pro'"]
    with pytest.raises(pe.InputError, match='"age" must be the same in all rows of a query'):
        pe.weak_slices(rows, "y", "p", over="age", metric="ndcg", query="user")


def test_a_column_of_ids_is_named():
    rows = customers(4000).with_columns(id=pl.int_range(4000).cast(pl.String))
    with pytest.warns(UserWarning, match='no level of "id" has min_rows rows'):
        assert pe.weak_slices(rows, "y", "p", over="id").is_empty()


@pytest.mark.parametrize("height", [0, 1, 20])
def test_too_few_rows_give_an_empty_table(height):
    assert pe.weak_slices(customers(100).head(height), "y", "p", over=OVER).shape == (0, 9)


def test_a_missing_value_in_either_half_is_an_error_unless_dropped():
    rows = weakened(customers(2000), PLANTED).with_columns(
        pl.when(pl.int_range(2000) % 100 > 0).then(pl.col("p", "user"))
    )
    with pytest.raises(pe.InputError, match='"p" has 20 missing values'):
        pe.weak_slices(rows, "y", "p", over=OVER)
    assert pe.weak_slices(rows, "y", "p", over=OVER, cluster="user", missing="drop").height == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": []}, "names no column"),
        ({"over": pl.col("age") // 10}, "a slice must name its columns"),
        ({"over": "pair"}, 'cannot search "pair"'),
        ({"y_score": ["p", "a"]}, "one model and one metric"),
        ({"metric": "flag_rate", "threshold": 0}, "neither a higher nor a lower"),
        ({"metric": pe.metric(pl.corr, higher_is_better=True, takes="score")}, "no value for a single row"),
        ({"max_depth": 0}, "at least 1"),
    ],
)
def test_bad_input_is_refused(options, message):
    rows = customers(100).with_columns(pair=pl.concat_list("a", "b"))
    with pytest.raises(pe.InputError, match=message):
        pe.weak_slices(rows, **{"y_true": "y", "y_score": "p", "over": OVER} | options)


def test_a_threshold_for_another_model_is_refused():
    rows = pl.DataFrame({"y": [0, 1], "p": [0.2, 0.7], "town": ["a", "b"]})
    with pytest.raises(pe.InputError, match=r'^weak_slices: threshold= names "q", which is no model'):
        pe.weak_slices(rows, "y", "p", over="town", metric="f1", threshold={"q": 0.5})
