"""`mean`, `pass_at_k`, `mean_of` and `ratio_of`, and calls without a truth."""

import pickle
from functools import partial
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats

import plframe_eval as pe


def _rows(n=240):
    random = np.random.default_rng(0)
    y = random.gamma(4, size=n)
    columns = {"y": y, "p": y + random.normal(size=n), "right": random.random(n) < 0.8, "chance": random.random(n)}
    question = np.arange(n) // 4
    return pl.DataFrame(columns | {"question": question, "w": 1.0 + question % 3, "topic": question % 2})


ROWS = _rows()
BOUNDS = ["value", "lower", "upper"]


def error(y_true, y_pred, power=1):
    return (y_pred - y_true).abs() ** power


def size(y_true, y_pred):
    return y_true.abs()


MAE = pe.mean_of(error, higher_is_better=False, bounds=(0, None))
WAPE = pe.ratio_of(error, size, higher_is_better=False, bounds=(0, None))


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.UInt8, pl.Float32])
@pytest.mark.parametrize(("n_right", "n"), [(1, 1), (0, 12), (19, 20), (20, 20), (150, 300)])
def test_a_mean_of_zeros_and_ones_has_wilsons_interval(dtype, n_right, n):
    results = pl.select(right=(pl.int_range(n) < n_right).cast(dtype))
    expected = stats.binomtest(n_right, n).proportion_ci(method="wilson")
    row = pe.evaluate(results, None, "right", metrics="mean", ci=0.95).row(0, named=True)
    assert [row[name] for name in BOUNDS] == pytest.approx([n_right / n, *expected])


def test_a_mean_of_other_numbers_has_about_students_interval():
    values = stats.norm.ppf(np.linspace(0.02, 0.98, 30))
    row = pe.evaluate(pl.DataFrame({"x": values}), None, "x", metrics="mean", ci=0.95).row(0, named=True)
    assert (row["lower"], row["upper"]) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    with pytest.raises(pe.InputError, match="other than 0 and 1"):
        pe.evaluate(ROWS, None, "p", metrics="mean", ci=0.95, method="wilson")


def test_clusters_that_are_all_right_bound_the_mean_by_their_number():
    result = pe.evaluate(ROWS, None, pl.lit(1), metrics="mean", ci=0.95, cluster="question")
    assert result.select(BOUNDS).row(0) == pytest.approx((1, 1 - 1.96**2 / 60, 1), rel=1e-4)


def test_a_few_questions_may_be_wrong_in_all_their_samples(monkeypatch):
    random = np.random.default_rng(0)
    question = np.arange(1000 * 30).repeat(4)
    right = random.random(len(question)) < random.beta(0.95, 0.05, 1000 * 30)[question]
    results = pl.DataFrame({"sample": question // 30, "question": question, "right": right})

    def too_high():
        result = pe.evaluate(results, None, "right", metrics="mean", by="sample", cluster="question", ci=0.95)
        return (result["lower"] > 0.95).mean()

    assert too_high() < 0.025
    monkeypatch.setattr("plframe_eval.uncertainty.delta.of_sums.unseen_margins", lambda effect, tail: 0)
    assert too_high() > 0.05


def test_a_slice_of_amounts_that_are_all_zero_is_no_share():
    result = pe.evaluate(ROWS, None, pl.col("y") * pl.col("topic"), metrics="mean", by="topic", ci=0.95)
    assert result["upper"].is_null().to_list() == [True, False]


def test_a_share_does_not_bound_its_difference_from_other_numbers():
    result = pe.compare(ROWS, None, ["y", "right"], metric="mean").row(0, named=True)
    expected = stats.ttest_rel(ROWS["right"].cast(float), ROWS["y"]).confidence_interval()
    assert (result["lower"], result["upper"]) == pytest.approx(expected, rel=0.01)


def test_higher_is_better_unless_told():
    models = {"old": pl.col("y"), "new": pl.col("y") + pl.col("chance")}
    latency = pe.metric("mean", higher_is_better=False)
    assert [pe.gate(ROWS, None, models, metric=metric)["verdict"][0] for metric in ("mean", latency)] == [
        "pass",
        "fail",
    ]


@pytest.mark.parametrize(
    ("predicted", "options"),
    [
        ("right", {}),
        (pl.col("right").cast(int), {"sample_weight": "w"}),
        (pl.col("right").replace_strict({True: "spam", False: "ham"}), {"pos_label": "spam"}),
        (pl.col("right") + pl.col("chance"), {"threshold": 1}),
    ],
)
def test_a_flag_rate_needs_no_truth(predicted, options):
    expected = np.average(ROWS["right"], weights=ROWS["w"] if "sample_weight" in options else None)
    assert pe.evaluate(ROWS, None, predicted, metrics="flag_rate", **options)["value"][0] == pytest.approx(expected)
    assert ROWS.select(pe.flag_rate(None, predicted, **options)).item() == pytest.approx(expected)


def test_without_a_truth_rows_that_lack_their_cluster_are_still_dropped():
    cluster = pl.when(pl.col("topic") == 1).then("question")
    for metric in ("mean", "flag_rate", pe.mean_of(lambda _, right: right)):
        result = pe.evaluate(ROWS, None, "right", metrics=metric, cluster=cluster, ci=0.9, missing="drop")
        assert result.select("value", "n").row(0) == pytest.approx((ROWS.filter(topic=1)["right"].mean(), 120))


@pytest.mark.parametrize(
    "call",
    [
        partial(pe.evaluate, metrics="roc_auc"),
        partial(pe.evaluate, metrics="accuracy", threshold=0.5),
        partial(pe.evaluate, metrics=MAE),
        partial(pe.evaluate, metrics=pe.metric(lambda y, p: (y - p).max(), higher_is_better=False, takes="number")),
        pe.curves,
        pe.lift_table,
        lambda frame, *columns: frame.select(pe.mae(*columns)),
    ],
)
def test_what_reads_the_truth_refuses_to_go_without(call):
    with pytest.raises(pe.InputError, match="needs the true values"):
        call(ROWS, None, "chance")


def test_an_own_aggregate_may_ignore_the_truth():
    slowest = pe.metric(lambda _, latency: latency.max(), higher_is_better=False)
    assert pe.evaluate(ROWS, None, "y", metrics=slowest)["value"].item() == ROWS["y"].max()


def test_weak_slices_and_a_report_take_results():
    results = ROWS.with_columns(worse=pl.col("right") & (pl.col("topic") == 0))
    assert pe.weak_slices(results, None, "worse", over="topic", metric="mean")["value"].to_list() == [0]
    assert f"{ROWS['right'].mean():.3f}" in pe.report(results, None, ["worse", "right"]).to_html()


@given(st.lists(st.lists(st.booleans(), min_size=3, max_size=8), min_size=1, max_size=4), st.integers(1, 3))
def test_pass_at_k_is_the_share_of_all_draws_that_hold_a_pass(problems, k):
    expected = [np.mean([any(drawn) for drawn in combinations(samples, k)]) for samples in problems]
    frame = pl.DataFrame({"passed": problems}).with_row_index("problem").explode("passed", empty_as_null=False)
    by_problem = frame.group_by("problem", maintain_order=True).agg(pe.pass_at_k("passed", k=k))
    assert by_problem["pass_at_k"].to_list() == pytest.approx(expected)
    result = pe.evaluate(frame, None, "passed", metrics=f"pass@{k}", query="problem")
    assert result.select("value", "n_queries").row(0) == pytest.approx((np.mean(expected), len(problems)))


def test_pass_at_k_holds_for_many_samples(engine):
    samples = pl.select(passed=pl.int_range(5000) < 2).lazy()
    value = samples.select(pe.pass_at_k("passed", k=1000)).collect(engine=engine).item()
    assert value == pytest.approx(stats.hypergeom.sf(0, 5000, 2, 1000))


def test_pass_at_one_has_the_interval_of_a_mean_in_clusters():
    of_lists = pe.evaluate(ROWS, None, "right", metrics="pass@1", query="question", ci=0.95, sample_weight="w")
    of_rows = pe.evaluate(ROWS, None, "right", metrics="mean", cluster="question", ci=0.95, sample_weight="w")
    assert_frame_equal(of_lists[BOUNDS], of_rows[BOUNDS], rel_tol=0.002)


@pytest.mark.parametrize("hole", [None, np.nan])
def test_a_sample_without_a_result_has_failed(hole):
    samples = pl.DataFrame({"passed": [1.0, hole, hole, 0.0]})
    assert samples.select(pe.pass_at_k("passed", k=2, missing="drop")).item() == 0.5
    with pytest.raises(pe.InputError, match="2 missing values"):
        samples.select(pe.pass_at_k("passed", k=2))


@pytest.mark.parametrize(
    ("truth", "metrics", "query", "message"),
    [
        (None, "pass@5", "question", "has 4 samples"),
        ("topic", "pass@2", "question", 'would ignore "topic"'),
        (None, "pass@2", None, "which problem a row is for"),
        (None, ["pass@2", "mean"], "question", "for independent rows"),
    ],
)
def test_pass_at_k_refuses_what_would_mislead(truth, metrics, query, message):
    with pytest.raises(pe.InputError, match=message):
        pe.evaluate(ROWS, truth, "right", metrics=metrics, query=query)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sample_weight": "w", "by": "topic"},
        {"cluster": "question", "missing": "drop"},
        {"time": "question"},
        {"within": "topic", "within_weight": "equal"},
        {"method": "bootstrap", "n_resamples": 50},
    ],
    ids=str,
)
def test_own_sums_give_the_values_and_intervals_of_the_librarys(options):
    rows = ROWS.with_columns(pl.when(pl.col("right") | ("missing" not in options)).then("p"))
    own, ours = (
        pe.evaluate(rows, "y", "p", metrics=both, ci=0.9, **options) for both in ([MAE, WAPE], ["mae", "wape"])
    )
    assert_frame_equal(own.drop("metric"), ours.drop("metric"))


@pytest.mark.slow
def test_own_sums_stream_where_an_own_aggregate_is_refused(tmp_path):
    many = ROWS["y", "p"][np.arange(2**14 * ROWS.height) % ROWS.height]
    many.write_parquet(tmp_path / "rows.parquet", row_group_size=2**15)
    run = partial(pe.evaluate, pl.scan_parquet(tmp_path / "rows.parquet"), "y", "p", memory_limit="256MiB")
    with pytest.raises(pe.InputError, match="rows"):
        run(metrics=pe.metric(lambda y, p: error(y, p).sum() / y.sum(), higher_is_better=False)).collect()
    result = run(metrics=WAPE, ci=0.95).collect()
    assert result["value"].item() == pytest.approx((ROWS["p"] - ROWS["y"]).abs().sum() / ROWS["y"].sum())
    assert result["method"].item() == "delta"


def test_a_cluster_gives_the_same(client, tmp_path):
    ROWS.write_parquet(tmp_path / "rows.parquet", row_group_size=50)
    calls = [
        ("y", "p", {"metrics": [MAE, WAPE]}),
        (None, "right", {"metrics": ["mean", "flag_rate"], "within": "topic", "within_weight": "equal"}),
        (None, "right", {"metrics": "pass@2", "query": "question"}),
    ]
    for *columns, options in calls:
        result = pe.evaluate(pl.scan_parquet(tmp_path / "rows.parquet"), *columns, **options, ci=0.9, client=client)
        assert_frame_equal(result.collect(), pe.evaluate(ROWS, *columns, **options, ci=0.9))


def test_each_function_gets_its_own_options():
    squared = pe.ratio_of(error, lambda y, p, scale: scale, power=2, scale=pl.col("w"))
    expected = ((ROWS["p"] - ROWS["y"]) ** 2).sum() / ROWS["w"].sum()
    assert pe.evaluate(ROWS, "y", "p", metrics=squared)["value"].item() == pytest.approx(expected)
    assert ROWS.select(squared.function("y", "p", **squared.options)).item() == pytest.approx(expected)


def test_a_constant_counts_in_every_row_and_a_sum_of_zero_gives_null():
    metrics = [pe.ratio_of(error, lambda y, p, n=n: pl.lit(n), name=str(n)) for n in (2, 0)]
    expected = [pytest.approx((ROWS["p"] - ROWS["y"]).abs().mean() / 2), None]
    assert pe.evaluate(ROWS, "y", "p", metrics=metrics)["value"].to_list() == expected


def test_the_rules_of_what_it_takes_come_first():
    agrees = pe.mean_of(lambda y, called: y == called, takes="label")
    result = pe.evaluate(ROWS, "right", "chance", metrics=[agrees, "accuracy"], threshold=0.3, ci=0.95)
    assert result.select(*BOUNDS, "method").n_unique() == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pe.mean_of(lambda y, p: y - y.mean()), "from that row alone"),
        (lambda: pe.ratio_of(error, lambda y, p: y.sum()), "from that row alone"),
        (lambda: pe.mean_of(lambda y, p: y.diff()), "from that row alone"),
        (lambda: pe.mean_of(lambda y, p: pl.len()), "from that row alone"),
        (lambda: pe.mean_of(lambda y, p: (y - p).log()), "finite number"),
        (lambda: pe.mean_of(lambda y, p: pl.when(y > p).then(y)), "finite number"),
        (lambda: pe.ratio_of(error, lambda y, p: y / 0), "finite number"),
        (lambda: pe.mean_of(lambda y, p: y * pl.col("w")), 'reads the column "w"'),
        (lambda: pe.mean_of(lambda y: y), "two expressions"),
        (lambda: pe.mean_of(lambda y, p: 1), "Polars expression"),
        (lambda: pe.mean_of(lambda y, p, sample_weight: y), "applied for you"),
        (lambda: pe.mean_of(pl.col("y")), "expected a function"),
        (lambda: pe.ratio_of(error, None), "use pe.mean_of"),
        (lambda: pe.mean_of(error, powr=2), 'Did you mean "power"'),
        (lambda: pe.mean_of(error, takes="numbers"), "takes"),
    ],
)
def test_a_function_that_gives_no_number_for_each_row_is_refused(make, message):
    with pytest.raises(pe.InputError, match=message):
        pe.evaluate(ROWS, "y", "p", metrics=make())


def test_own_sums_tune_cross_validate_and_pickle():
    def validated(tuned_by, metrics):
        model = pe.Tuned(pe.Ridge(), {"alpha": [1e4, 1]}, metric=tuned_by)
        return pe.cross_validate(ROWS, model, features="p", target="y", folds=pe.kfold(4), metrics=metrics)

    own = pickle.loads(pickle.dumps(validated(WAPE, [MAE, WAPE])))
    assert_frame_equal(own.summary.drop("metric"), validated("wape", ["mae", "wape"]).summary.drop("metric"))
    with pytest.raises(pe.InputError, match="which way"):
        validated(pe.mean_of(error), "mae")


@pytest.mark.parametrize("dtype", [pl.UInt8, pl.Int8, pl.UInt32, pl.UInt64])
def test_integers_do_not_wrap_around_in_a_row_wise_function(dtype):
    counts = pl.DataFrame({"y": [100, 3], "p": [0, 5]}).cast(dtype)
    squared_error = pe.mean_of(lambda y, p: (p - y) * (p - y))
    bias = pe.ratio_of(lambda y, p: p - y, lambda y, p: y, name="bias")
    result = pe.evaluate(counts, "y", "p", metrics=[squared_error, bias])
    assert result["value"].to_list() == pytest.approx([5002, -98 / 103])
