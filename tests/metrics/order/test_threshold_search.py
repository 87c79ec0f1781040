import math
import pickle
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import plframe_eval as pe
from plframe_eval.uncertainty.bootstrap.bounds import standard_error

SENSITIVITY = pe.metric("recall", at_least={"specificity": 0.9})


def share(part, among):
    return Fraction(part, among) if among else None


FORMULAS = {
    "recall": lambda tp, fp, fn, tn: share(tp, tp + fn),
    "specificity": lambda tp, fp, fn, tn: share(tn, tn + fp),
    "precision": lambda tp, fp, fn, tn: share(tp, tp + fp),
    "npv": lambda tp, fp, fn, tn: share(tn, tn + fn),
    "f1": lambda tp, fp, fn, tn: share(2 * tp, 2 * tp + fp + fn),
    "false_positive_rate": lambda tp, fp, fn, tn: share(fp, tn + fp),
    "flag_rate": lambda tp, fp, fn, tn: share(tp + fp, tp + fp + fn + tn),
}


def brute_force(rows, goal, side, limited, limit):
    """The best value over every threshold, in exact fractions, for rows `truth, score, weight`."""
    values = []
    for cut in {math.inf, *(score for _, score, _ in rows)}:
        counts = [
            sum(weight for truth, score, weight in rows if (truth, score >= cut) == cell)
            for cell in [(True, True), (False, True), (True, False), (False, False)]
        ]
        value, other = FORMULAS[goal](*counts), FORMULAS[limited](*counts)
        if None not in (value, other) and (other >= limit if side == "at_least" else other <= limit):
            values.append(float(value))
    return (min if goal == "false_positive_rate" else max)(values, default=None)


def scored(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.random(n_rows) < 0.3
    columns = {"y": truth, "s": (1.5 * truth + rng.normal(size=n_rows)).round(2), "noise": rng.normal(size=n_rows)}
    return pl.DataFrame(columns).with_columns(user=pl.int_range(n_rows) // 5, site=pl.int_range(n_rows) % 3)


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 5), st.integers(0, 3)), max_size=14),
    st.sampled_from(list(FORMULAS)[:-1]),
    st.sampled_from(["at_least", "at_most"]),
    st.sampled_from(list(FORMULAS)),
    st.integers(0, 10),
    st.booleans(),
)
def test_the_value_is_the_best_of_every_threshold(rows, goal, side, limited, tenths, is_weighted):
    rows = rows if is_weighted else [(truth, score, 1) for truth, score, _ in rows]
    frame = pl.DataFrame(rows, {"y": pl.Boolean, "s": pl.Int64, "w": pl.Int64}, orient="row")
    weight = pl.col("w") / 10 if is_weighted else None
    metric = pe.metric(goal, **{side: {limited: tenths / 10}})
    expected = pytest.approx(brute_force(rows, goal, side, limited, Fraction(tenths, 10)))
    assert pe.evaluate(frame, "y", "s", metrics=metric, sample_weight=weight)["value"].item() == expected
    best = frame.select(pe.best_threshold("y", "s", metric=metric, sample_weight=weight)).item()
    assert (best and best["value"]) == expected


def test_every_path_gives_the_expressions_value(run):
    rows = scored(6000).with_columns(w=pl.col("user") % 3 / 10)
    metric = pe.metric("precision", at_least={"flag_rate": 0.2})
    table = run(pe.evaluate, rows, "y", "s", metrics=[metric, "roc_auc"], by="site", sample_weight="w")
    best = rows.group_by("site").agg(pe.best_threshold("y", "s", metric=metric, sample_weight="w")).sort("site")
    expected = best["best_threshold"].struct["value"].to_list()
    assert table.filter(metric=metric.name)["value"].to_list() == pytest.approx(expected)


def test_costs_may_be_columns():
    rows = pl.DataFrame({"y": [1, 0, 1, 0], "s": [4, 3, 2, 1], "amount": [5, 5, 40, 5]})
    metrics = [
        pe.metric("expected_cost", cost_fn="amount", at_most={"flag_rate": budget}, name=str(budget))
        for budget in (0.5, 0.75)
    ]
    assert pe.evaluate(rows, "y", "s", metrics=metrics)["value"].to_list() == [10, 0.25]


def test_a_shared_threshold_is_for_the_other_metrics():
    rows = scored().with_columns(y=pl.when("y").then(pl.lit("ill")).otherwise(pl.lit("well")))
    metric = pickle.loads(pickle.dumps(SENSITIVITY))
    table = pe.evaluate(rows, "y", "s", metrics=[metric, "f1"], threshold=3, pos_label="ill")
    listed = [(truth == "ill", score, 1) for truth, score in rows["y", "s"].rows()]
    assert table["value"][0] == brute_force(listed, "recall", "at_least", "specificity", Fraction(9, 10))


def test_the_name_tells_it_from_the_plain_metric():
    rows = pl.DataFrame({"y": [1, 0, 1, 0], "s": [4, 3, 2, 1]})
    metrics = ["recall", SENSITIVITY, pe.metric("recall", at_least={"specificity": 0.5})]
    assert pe.evaluate(rows, "y", "s", metrics=metrics, threshold=5)["metric", "value"].rows() == [
        ("recall", 0),
        ("recall@specificity>=0.9", 0.5),
        ("recall@specificity>=0.5", 1),
    ]
    assert pe.metric(SENSITIVITY, at_most={"flag_rate": 1}).name == "recall@specificity>=0.9,flag_rate<=1"
    assert pe.metric(pe.metric(SENSITIVITY, name="screen")).name == "screen"


def test_resamples_search_every_score_too():
    # The best threshold lies among negatives, where no positive's score marks it.
    rows = pl.DataFrame({"y": [1] * 100 + [0] * 300, "s": range(400, 0, -1)})
    metric = pe.metric("precision", at_least={"flag_rate": 0.5})
    both = rows.with_columns(worse=pl.col("s").reverse())
    row = pe.compare(both, "y", ["worse", "s"], metric=metric).row(0, named=True)
    assert row["difference"] == 0.25
    assert 0.19 < row["lower"] < 0.22 < 0.28 < row["upper"] < 0.31


def test_few_negatives_do_not_prove_a_high_specificity():
    rows = pl.DataFrame({"y": [1] * 80 + [0, 1] * 20, "s": range(120, 0, -1)})
    table = pe.evaluate(rows, "y", "s", metrics=pe.metric("recall", at_least={"specificity": 0.99}), ci=0.95)
    assert table["value", "lower"].row(0) == (0.8, 0)


@pytest.mark.slow
def test_intervals_cover_where_resamples_alone_do_not(monkeypatch):
    from benchmarks.decisions import Screening

    case = Screening(100, 60, 1.5, limit=0.99)
    assert case.coverage(80, 100)["covered"] >= 0.93
    monkeypatch.setattr("plframe_eval.uncertainty.estimates.plan_least_margins", lambda *_: {})
    assert case.coverage(80, 100)["covered"] < 0.8


@pytest.mark.slow
def test_differences_cover_where_a_large_tie_is_on_the_limit(monkeypatch):
    from benchmarks.decisions import Screening

    case = Screening(100, 300, 1.5, step=1.25)
    assert case.coverage_of_difference(100, 100)["covered"] >= 0.9
    monkeypatch.setattr("plframe_eval.uncertainty.bootstrap.resampling.covering_error", standard_error)
    assert case.coverage_of_difference(100, 100)["covered"] < 0.87


def test_a_limit_needs_the_truth_even_if_the_goal_does_not():
    workload = pe.metric("flag_rate", higher_is_better=False, at_least={"recall": 1})
    rows = pl.DataFrame({"y": [1, 0, 1, 0], "s": [4, 3, 2, 1]})
    assert pe.evaluate(rows, "y", "s", metrics=workload)["value"].item() == 0.75
    with pytest.raises(pe.InputError, match="needs the true values"):
        pe.evaluate(rows, None, "s", metrics=workload)


def test_a_report_states_the_limits():
    page = pe.report(scored(100), "y", "s", metrics=SENSITIVITY, ci=None)
    assert "the best at any threshold where specificity is at least 0.9" in page.to_html()


@pytest.mark.parametrize("metric", [SENSITIVITY, pe.metric("false_positive_rate", at_least={"recall": 0.8})])
def test_a_slice_whose_scores_are_noise_is_found(metric):
    rows = scored(3000).with_columns(s=pl.when(site=2).then("noise").otherwise("s"))
    weak = pe.weak_slices(rows, "y", "s", over="site", metric=metric)
    assert rows.filter(pl.sql_expr(weak["slice"].item()))["site"].unique().to_list() == [2]
    page = pe.report(rows.head(900), "y", "s", metrics=metric, by="site")
    assert page.tables["slices"]["lower"].count() == 3


def test_models_are_validated_tuned_and_thresholded_by_it():
    rows = scored().with_columns(fold=pe.kfold(4))
    call = {"features": ["s", "noise"], "target": "y", "folds": "fold", "metrics": SENSITIVITY}
    models = {
        "tuned": pe.Tuned(LogisticRegression(), {"C": [0.1, 1]}, metric=SENSITIVITY),
        "cut": pe.Thresholded(LogisticRegression(), metric=SENSITIVITY),
    }
    scores = pe.cross_validate(rows, models, **call).scores
    assert scores["value"].is_between(0.3, 0.9).all()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("roc_auc", {"at_least": {"recall": 0.5}}, "not one of the library's label metrics"),
        ("recall", {"at_least": {"mae": 0.5}}, "not one of the library's label metrics"),
        ("recall", {"at_least": {"precision": 0.5}, "threshold": 0.5}, "must not set threshold="),
        ("recall@2%", {"at_least": {"precision": 0.5}}, "must not set top="),
        ("recall", {"at_least": 0.9}, "maps metrics to limits"),
        ("recall", {"at_least": {}}, "no limit"),
        ("recall", {"at_least": {"specificity": 90}}, "lies from 0 to 1"),
        ("recall", {"at_most": {"flag_rate": math.nan}}, "each limit in at_most"),
        ("flag_rate", {"at_least": {"recall": 0.9}}, "neither a higher nor a lower"),
        ("recall", {"at_most": {pe.metric("expected_cost", cost_fn="amount"): 1}}, "must be numbers"),
    ],
)
def test_bad_limits_are_refused(name, options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.metric(name, **options)
