import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics as sk
from sklearn.metrics import roc_auc_score

import plframe_eval as pe
from plframe_eval.engine.measures import Measures
from plframe_eval.errors import naming_flags, opening_with

REQUIRED = {"fbeta": {"beta": 2}, "expected_cost": {"cost_fp": 1, "cost_fn": 4}, "pinball": {"quantile": 0.8}}
REQUIRED |= {name: {"scale": pl.col("user") + 1} for name in ("mase", "rmsse")}
REQUIRED |= {name: {"power": 1.5} for name in ("tweedie_deviance", "d2_tweedie")}
# The others need lists, ranges, scores by class or a target above zero.
OF_ROWS = (
    ~pl.col("per_query"),
    pl.col("takes") != "interval",
    ~pl.col("metric").is_in(["top_k_accuracy", "gamma_deviance"]),
)
ROW_METRICS = [
    *(pe.metric(name, **REQUIRED.get(name, {})) for name in pe.list_metrics().filter(OF_ROWS)["metric"]),
    pe.metric("roc_auc", max_fpr=0.3, name="partial_auc"),
    pe.metric("pr_auc", method="trapezoid", name="trapezoid"),
]
SMALL = pl.DataFrame({"y": [1, 0, 1, 0], "s": [0.9, 0.8, 0.4, 0.1], "g": ["a", "a", "b", "b"]})


def by_expressions(frame, y, score, metrics, by, **options):
    def expression(metric):
        threshold = {"threshold": 0.4} if metric.takes == "label" else {}
        return metric.function(y, score, **metric.options, **threshold, **options).alias(metric.name)

    wide = frame.group_by(by or pl.lit(0).alias("all")).agg(map(expression, metrics))
    keys = by or ["all"]
    long = wide.unpivot(index=keys, variable_name="metric").sort(keys, nulls_last=True, maintain_order=True)
    return long.select(*by, "metric", "value")


@pytest.mark.parametrize(
    ("run", "by", "weight"),
    [*product(["memory", "disk"], [[], ["g"]], [None, "w"]), ("dask", [], None), ("dask", ["g"], "w")],
    indirect=["run"],
)
def test_every_metric_equals_its_expression(run, scored, by, weight):
    result = run(pe.evaluate, scored, "y", "p", metrics=ROW_METRICS, by=by, threshold=0.4, sample_weight=weight)
    expected = by_expressions(scored, "y", "p", ROW_METRICS, by, sample_weight=weight)
    assert_frame_equal(result.select(expected.columns), expected, rel_tol=1e-11, abs_tol=1e-13)


@pytest.mark.parametrize(("run", "weight"), [("memory", None), ("disk", None), ("dask", "w")], indirect=["run"])
def test_dropped_rows_are_counted_model_by_model(run, scored, weight):
    holes = scored.with_columns(
        pl.when(pl.col("user") > 3).then("y"), pl.when(pl.col("user") < 30).then("tied").otherwise(float("nan"))
    )
    options = {"metrics": ["roc_auc", "ks", "rmse"], "by": "g", "sample_weight": weight}
    result = run(pe.evaluate, holes, "y", ["p", "tied"], missing="drop", **options)
    for model in "p", "tied":
        expected = pe.evaluate(holes.drop_nulls("y").drop_nans(model), "y", model, **options)
        assert_frame_equal(result.filter(model=model), expected)


def test_values_agree_with_scikit_learn(run, scored):
    result = run(pe.evaluate, scored, "y", {"ties": "tied"}, metrics=["roc_auc", "average_precision", "r2"])
    y, score = scored["y"], scored["tied"]
    expected = [sk.roc_auc_score(y, score), sk.average_precision_score(y, score), sk.r2_score(y, score)]
    assert result["value"].to_list() == pytest.approx(expected, rel=1e-13)
    assert result.select("model", "n").unique().rows() == [("ties", 600)]


def test_r2_keeps_its_digits_far_from_zero(run, scored):
    shifted = scored.select(y=pl.col("tied") + 1e9, s=pl.col("user") / 64 + 1e9)
    # Subtracting sums of squares would leave no digit at all.
    expected = sk.r2_score(scored["tied"], scored["user"] / 64)
    assert run(pe.evaluate, shifted, "y", "s", metrics="r2")["value"].item() == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(("run", "weight"), [("memory", "user"), ("disk", None), ("dask", "user")], indirect=["run"])
def test_multiclass_agrees_with_scikit_learn(run, scored, weight):
    random = np.random.default_rng(1)
    scored = scored.head(240)
    scores = random.dirichlet([1, 1, 1], scored.height)
    y = np.array([random.choice(["ant", "bee", "cat"], p=row) for row in scores])
    frame = scored.select("user", y=pl.Series(y), s=pl.struct(cat=scores[:, 2], ant=scores[:, 0], bee=scores[:, 1]))
    metrics = ["roc_auc", pe.metric("roc_auc", multiclass="ovo", name="ovo"), "log_loss", "mcc", "f1"]
    result = dict(run(pe.evaluate, frame, "y", "s", metrics=metrics, sample_weight=weight)["metric", "value"].rows())
    per_class = run(pe.evaluate, frame, "y", "s", metrics="recall", average="per_class", sample_weight=weight)
    result |= dict(per_class["metric", "value"].rows())

    options = {"sample_weight": weight and frame[weight]}
    called = np.array(["ant", "bee", "cat"])[scores.argmax(axis=1)]
    copies = np.repeat(np.arange(len(y)), frame[weight] if weight else 1)
    recalls = sk.recall_score(y, called, average=None, **options)
    assert result == pytest.approx(
        {
            "roc_auc": sk.roc_auc_score(y, scores, multi_class="ovr", **options),
            "ovo": sk.roc_auc_score(y[copies], scores[copies], multi_class="ovo"),
            "log_loss": sk.log_loss(y, scores, **options),
            "mcc": sk.matthews_corrcoef(y, called, **options),
            "f1": sk.f1_score(y, called, average="macro", **options),
            **dict(zip(["recall[ant]", "recall[bee]", "recall[cat]"], recalls, strict=True)),
        }
    )


@pytest.mark.parametrize("weight", [None, pl.col("user") % 3])
def test_top_k_is_the_mean_over_lists(run, weight):
    random = np.random.default_rng(2)
    relevance, scores = random.integers(0, 4, (30, 12)), random.integers(0, 6, (30, 12))
    relevance[4] = 0
    frame = pl.DataFrame({"user": np.repeat(np.arange(30), 12), "y": relevance.ravel(), "s": scores.ravel()})
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    result = run(pe.evaluate, frame, "y", "s", metrics=pe.metric("ndcg", k=5), query="user", sample_weight=weight)
    defined = np.arange(30) != 4
    weights = None if weight is None else (np.arange(30) % 3)[defined]
    expected = sk.ndcg_score(relevance[defined], scores[defined], k=5, sample_weight=weights)
    assert result["value"].item() == pytest.approx(expected)
    assert result["n_queries"].item() == (29 if weight is None else np.count_nonzero(weights))


def test_each_model_has_its_own_threshold(scored):
    result = pe.evaluate(scored, "y", ["p", "tied"], metrics=["f1", "roc_auc"], threshold={"tied": 1, "p": 0.3})
    y, p, tied = scored["y", "p", "tied"]
    expected = [sk.f1_score(y, p >= 0.3), sk.roc_auc_score(y, p), sk.f1_score(y, tied >= 1), sk.roc_auc_score(y, tied)]
    assert result["value"].to_list() == pytest.approx(expected)


def test_a_users_own_metric_sees_each_slice(run, scored):
    def gap(y_true, y_pred):
        return y_pred.filter(y_true).median() - y_pred.median()

    metric = pe.metric(gap, higher_is_better=True, takes="score")
    expected = scored.group_by("g").agg(value=gap(pl.col("y") == 1, pl.col("p"))).sort("g", nulls_last=True)
    assert_frame_equal(run(pe.evaluate, scored, "y", "p", metrics=metric, by="g")["g", "value"], expected)


@pytest.mark.parametrize("by", [[], ["g"]])
def test_no_rows_give_null_or_no_slices(run, scored, by):
    result = run(pe.evaluate, scored.clear(), "y", "p", metrics=ROW_METRICS, threshold=0.5, by=by)
    assert result["value", "n"].rows() == ([] if by else [(None, 0)] * len(ROW_METRICS))


def test_rows_come_by_slice_then_model_then_metric():
    result = pe.evaluate(SMALL.reverse(), "y", {"z": "s", "a": -pl.col("s")}, metrics=["roc_auc", "ks"], by="g")
    assert result.rows() == [
        (g, model, metric, value, 2)
        for g in "ab"
        for model, metric, value in [("z", "roc_auc", 1), ("z", "ks", 1), ("a", "roc_auc", 0), ("a", "ks", 1)]
    ]


def test_long_predictions_name_their_own_models():
    result = pe.evaluate(SMALL.rename({"g": "model"}), "y", "s", metrics="roc_auc", by="model")
    assert result.to_dicts()[1] == {"model": "b", "metric": "roc_auc", "value": 1.0, "n": 2}


@pytest.mark.parametrize("names", [("*", "^s$", "a.b [c]"), ("slice", "column 0", "total 0"), ("value", "n", "^.*$")])
def test_names_are_literal(run, names):
    y, score, by = names
    result = run(pe.evaluate, SMALL.rename({"y": y, "s": score, "g": by}), y, score, metrics="roc_auc", by=by)
    assert result.columns == [by, "model", "metric", "value", "n"]
    assert result.row(0) == ("a", score, "roc_auc", 1.0, 2)


@pytest.mark.parametrize(
    "key",
    [
        pl.col("g").cast(pl.Categorical),
        pl.col("g").cast(pl.Enum(["tiny", "no positives", "mid", "big"])),
        pl.when(pl.col("user") > 9).then(pl.col("user") % 3 / 2).otherwise(float("nan")),
        (pl.col("user") % 3).cast(pl.Date),
        (pl.col("user") % 3 * 127 - 128).cast(pl.Int8),
        pl.col("user").cast(pl.UInt64) % 3 + (2**64 - 3),
        pl.when(pl.col("user") > 9).then(pl.col("user") % 3),
        pl.struct(pl.col("user") % 2, "g"),
    ],
)
def test_any_type_can_slice(run, scored, key):
    frame = scored.head(240).with_columns(key=key)
    expected = frame.group_by("key").agg(value=pe.roc_auc("y", "p")).sort("key", nulls_last=True)
    assert_frame_equal(run(pe.evaluate, frame, "y", "p", metrics="roc_auc", by="key")["key", "value"], expected)


def test_expressions_are_computed_on_the_whole_frame(tiny_steps, scored):
    result = pe.evaluate(scored, "y", {"mean": pl.col("y").mean(), "rank": pl.col("p").rank()}, metrics="mse", by="g")
    expected = scored.with_columns(mean=pl.col("y").mean(), rank=pl.col("p").rank())
    assert_frame_equal(result, pe.evaluate(expected, "y", ["mean", "rank"], metrics="mse", by="g"))


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.DataFrame.to_arrow, lambda f: pd.DataFrame(f.to_dicts())])
def test_eager_in_eager_out(convert):
    assert pe.evaluate(convert(SMALL), "y", "s", metrics="roc_auc").rows() == [("s", "roc_auc", 0.75, 4)]


def test_a_lazy_frame_is_read_only_on_collect_and_only_once(engine):
    seen = []

    def watch(scores):
        seen.append(len(scores))
        return scores

    def never(_):
        raise AssertionError("an unused column was computed")

    source = SMALL.lazy().with_columns(
        pl.col("s").map_batches(watch, pl.Float64), pl.col("g").map_batches(never, pl.String)
    )
    query = pe.evaluate(source, "y", "s", metrics=["roc_auc", "brier"]).filter(metric="roc_auc").select("value")
    assert seen == []
    assert query.collect(engine=engine).item() == 0.75
    assert seen == [4]


def test_labels_are_checked_across_slices(run):
    frame = pl.DataFrame({"y": [0, 1, -1, 1], "s": [0.1, 0.2, 0.3, 0.4], "g": [1, 1, 2, 2]})
    with pytest.raises(pe.InputError, match='"y" must hold two labels at most'):
        run(pe.evaluate, frame, "y", "s", metrics="roc_auc", by="g")


def test_missing_values_are_counted_over_the_whole_frame(run, scored):
    holes = scored.with_columns(pl.when(pl.col("user") > 3).then("p"))
    with pytest.raises(pe.InputError, match=f'"p" has {holes["p"].null_count()} missing values'):
        run(pe.evaluate, holes, "y", "p", metrics="roc_auc", by="g")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_score": "S"}, 'no column "S". Did you mean "s"'),
        ({"y_score": "g"}, '"g" must hold numbers'),
        ({"y_score": []}, "no score column"),
        ({"y_score": ["s", pl.col("s") * 2]}, 'two models are called "s"'),
        ({"y_score": {0: "s", 1: "y"}}, "a mapping names the models"),
        ({"y_score": pl.col("s", "y")}, "not one column"),
        ({"metrics": ["auc_roc"]}, 'no metric "auc_roc"'),
        ({"metrics": [pe.metric("ndcg", k=2)]}, "Pass query="),
        ({"query": "g"}, "query= is for top-k metrics"),
        ({"by": pl.col("g").alias("value")}, 'already has a column "value"'),
        ({"by": ["g", "g"]}, 'already has a column "g"'),
        ({"by": pl.col("g").alias("model"), "y_score": ["s", "y"]}, 'already has a column "model"'),
        ({"missing": "skip"}, "missing must be"),
        ({"memory_limit": "1MB"}, r'The least that would do .* is "\d+MiB"'),
        ({"memory_limit": "plenty"}, "must be a number of bytes"),
        ({"spill_dir": "no/such/folder"}, "is not a folder"),
        ({"client": "127.0.0.1"}, "must be a dask.distributed.Client"),
    ],
)
def test_bad_arguments_are_refused_before_collect(change, message):
    with pytest.raises(pe.InputError, match=message):
        pe.evaluate(SMALL.lazy(), **{"y_true": "y", "y_score": "s", "metrics": ["roc_auc"], **change})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query": "g", "sample_weight": "s"}, '"s" must be the same in all rows of a query'),
        ({"query": pl.col("g").replace("a", None)}, '"g" has 2 missing values'),
    ],
)
def test_lists_need_one_weight_and_a_name(options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.evaluate(SMALL, "y", "s", metrics=pe.metric("ndcg", k=2), **options)


def test_constants_count_once_for_every_row(run, scored):
    result = run(pe.evaluate, scored, pl.lit(1), pl.lit(0.5), metrics="mse")
    assert result.select("value", "n").row(0) == (0.25, scored.height)


def test_columns_that_were_shortened_apart_are_not_paired_up():
    frame = pl.DataFrame({"y": [None, 1, 0], "s": [0.1, 0.9, None]})
    with pytest.raises(pl.exceptions.ShapeError):
        pe.evaluate(frame, pl.col("y").drop_nulls(), pl.col("s").drop_nulls(), metrics="roc_auc")


def test_a_query_of_no_columns_is_refused(scored):
    with pytest.raises(pe.InputError, match="query= names no column"):
        pe.evaluate(scored, "y", "p", metrics="ndcg", query=[])


def test_a_pandas_column_of_mixed_objects_matters_only_if_it_is_used():
    frame = pd.DataFrame({"y": [1, 0, 1, 0], "s": [4, 3, 2, 1], "notes": [1, "a", {}, 2.5], 0: 1j}, index=[9, 9, 2, 5])
    assert pe.evaluate(frame, "y", "s", metrics="roc_auc")["value"].item() == 0.75
    with pytest.raises(pe.InputError, match='cannot group by "notes", which holds Python objects'):
        pe.evaluate(frame, "y", "s", metrics="roc_auc", by="notes")
    with pytest.raises(pe.InputError, match='"notes" must hold numbers'):
        pe.evaluate(frame, "y", "notes", metrics="roc_auc")
    with pytest.raises(pe.InputError, match='two columns called "y"'):
        pe.evaluate(frame.rename(columns={0: "y"}), "y", "s", metrics="roc_auc")
    with pytest.raises(pe.InputError, match="got Series"):
        pe.evaluate(frame["y"], "y", "s", metrics="roc_auc")


@pytest.mark.parametrize(("dtype", "most"), [(pl.Int128, 2**127 - 1), (pl.UInt128, 2**128 - 1)])
@pytest.mark.parametrize(("offset", "recall"), [(-(2**130), 1), (0, 0.5), (1, 0)])
def test_thresholds_are_exact_at_the_ends_of_the_widest_integers(dtype, most, offset, recall):
    frame = pl.DataFrame({"y": 1, "s": pl.Series([most - 1, most], dtype=dtype)})
    assert pe.evaluate(frame, "y", "s", metrics="recall", threshold=most + offset)["value"].item() == recall


def drawn(seed):
    random = np.random.default_rng(seed)
    return pl.DataFrame({"y": random.integers(0, 2, 50 + seed), "s": random.normal(seed - 4, 2, 50 + seed)})


def auc(rows, **options):
    return pe.evaluate(rows, "y", "s", metrics="roc_auc", **options)["value"].item()


def test_one_plan_serves_other_rows_on_any_thread(monkeypatch):
    auc(drawn(0))
    monkeypatch.setattr(Measures, "add", None)
    frames = list(map(drawn, range(12)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(auc, frames)) == pytest.approx([roc_auc_score(one["y"], one["s"]) for one in frames])
    with pytest.raises(pe.InputError, match='"s" has 1 missing value'):
        auc(pl.DataFrame({"y": [0, 1], "s": [0.5, None]}))


def test_lazy_results_of_one_plan_keep_their_own_rows():
    frames = [drawn(1), drawn(2)]
    queries = [pe.evaluate(one.lazy(), "y", "s", metrics="roc_auc") for one in frames]
    assert pl.concat(queries).collect()["value"].to_list() == pytest.approx(list(map(auc, frames)))


def test_calls_that_differ_get_plans_of_their_own():
    rows = pl.DataFrame({"y": [1, 0, 1, 0], "s": [2**53, 2**53, 2**53 + 1, 0]})

    def recall(frame, **options):
        return pe.evaluate(frame, "y", "s", metrics="recall", **options)["value"].item()

    assert [recall(rows, threshold=cut) for cut in (2**53, 2**53 + 1, 1)] == [1, 0.5, 1]
    assert recall(rows.cast({"s": pl.Float64}), threshold=2**53 + 1) == 1
    assert recall(rows, threshold=1, pos_label=0) == 0.5
    with pytest.raises(pe.InputError, match="threshold must be a number"):
        recall(rows, threshold=True)


def test_a_users_function_is_called_anew():
    factor = 1
    own = pe.metric(lambda y, s: y.sum() * factor, higher_is_better=True)
    rows = pl.DataFrame({"y": [1, 2], "s": [0, 0]})
    assert pe.evaluate(rows, "y", "s", metrics=own)["value"].item() == 3
    factor = 2
    assert pe.evaluate(rows, "y", "s", metrics=own)["value"].item() == 6


def test_messages_are_worded_for_each_reader():
    rows = pl.DataFrame({"y": [1.0], "s": [-1.0]}).select(s="y", y="s", q=0)
    with naming_flags({"pos_label": "--pos-label"}), pytest.raises(pe.InputError, match="pass --pos-label"):
        pe.evaluate(rows, "y", "s", metrics="ndcg", query="q")
    with pytest.raises(pe.InputError, match="pass pos_label="):
        pe.evaluate(rows, "y", "s", metrics="ndcg", query="q")


def test_a_kept_plan_lets_the_rows_go():
    scores = np.linspace(0, 1, 10)
    alive = weakref.ref(scores)
    rows = pl.DataFrame({"a name of this test alone": scores, "y": scores > 0.5})
    del scores
    assert alive() is not None
    assert pe.evaluate(rows, "y", rows.columns[0], metrics="roc_auc")["value"].item() == 1
    del rows
    gc.collect()
    assert alive() is None


def test_a_kept_plan_names_the_call_that_uses_it():
    rows = pl.DataFrame({"y": [0, 1], "s": [0.5, None]})
    for call in "one", "another":
        with opening_with(call), pytest.raises(pe.InputError, match=f"^{call}: roc_auc: "):
            auc(rows)
