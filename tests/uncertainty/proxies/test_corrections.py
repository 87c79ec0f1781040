"""`proxy=`: corrected values against formulas written out here and `ppi-python`, and their intervals' coverage."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

import plframe_eval as pe
from benchmarks.proxies import DIFFERENCES, Judged, covered, width
from plframe_eval.uncertainty.proxies import trust

JUDGE = {"label": "judge"}
ROWS = Judged(n_rows=2000, n_labels=400, cluster_rows=5).draw(1).with_columns(w=1.0 + pl.col("cluster") % 3)
LABELLED = ROWS.filter("is_labelled")


def by_hand(values, influences, units):
    """PPI++ and its standard error, from the labels, the stand-in on the sample, and the stand-in on all rows."""
    labels, of_sample, of_all = (np.bincount(units, influence) for influence in influences)
    shift = of_all - of_sample
    amount = np.clip(-(labels @ shift) / (shift @ shift), 0, 1)
    return values[0] + amount * (values[2] - values[1]), np.linalg.norm(labels + amount * shift)


def mean_by_hand(scarce, stand_in, weights, units):
    is_labelled = ~np.isnan(scarce)
    parts = [(np.nan_to_num(scarce), weights * is_labelled), (stand_in, weights * is_labelled), (stand_in, weights)]
    means = [np.average(column, weights=counted) for column, counted in parts]
    influences = [
        (column - mean) * counted / counted.sum() for (column, counted), mean in zip(parts, means, strict=True)
    ]
    return by_hand(means, influences, units)


def floats(rows, *columns):
    return [rows.select(column).to_series().cast(pl.Float64).to_numpy() for column in columns]


@pytest.mark.parametrize(("weight", "cluster"), [(None, None), ("w", "cluster")])
def test_a_mean_is_that_of_the_formula(run, weight, cluster):
    rows = ROWS.with_columns(label=pl.when("is_labelled").then("a"), judge="b")
    options = {"metrics": "mean", "proxy": JUDGE, "sample_weight": weight, "cluster": cluster}
    result = run(pe.evaluate, rows, None, "label", ci=0.95, **options)
    weights = rows["w"].to_numpy() if weight else np.ones(rows.height)
    units = rows["cluster"].to_numpy() if cluster else np.arange(rows.height)
    value, error = mean_by_hand(*floats(rows, "label", "judge"), weights, units)
    assert result.select("model", "value", "n", "method").row(0) == ("label", pytest.approx(value), 400, "ppi++")
    assert 1 < width(result) / (2 * 1.96 * error) < 1.15
    assert_frame_equal(pe.evaluate(rows, None, "label", **options), result[:, :4])


def test_an_auc_is_that_of_the_formula(run):
    def placements(truth, counted):
        """DeLong's influence of each row."""
        is_positive = truth[counted] == 1
        scores = ROWS["a"].to_numpy()[counted]
        auc = roc_auc_score(is_positive, scores)
        ranks = rankdata(scores)
        moved = np.zeros(len(scores))
        for side, sign in (is_positive, 1), (~is_positive, -1):
            others_below = (ranks[side] - rankdata(scores[side])) / (~side).sum()
            moved[side] = sign * (others_below - others_below.mean()) / side.sum()
        return auc, np.bincount(np.flatnonzero(counted), moved, ROWS.height)

    label, judge = floats(ROWS, "label", "judge")
    is_labelled = ~np.isnan(label)
    parts = placements(label, is_labelled), placements(judge, is_labelled), placements(judge, judge >= 0)
    value, error = by_hand(*zip(*parts, strict=True), np.arange(ROWS.height))
    result = run(pe.evaluate, ROWS, "label", "a", metrics="roc_auc", proxy=JUDGE, ci=0.95)
    assert result["value"].item() == pytest.approx(value, abs=error / 100)
    assert 1 < width(result) / (2 * 1.96 * error) < 1.25


@pytest.mark.slow
def test_a_mean_agrees_with_ppi_python():
    ppi = pytest.importorskip("ppi_py")
    rng = np.random.default_rng(0)
    truth = rng.normal(3, 1, 50_000)
    judge = truth + rng.normal(0.4, 0.6, len(truth))
    rows = pl.DataFrame({"label": np.where(np.arange(len(truth)) < 4000, truth, np.nan), "judge": judge})
    result = pe.evaluate(rows, None, "label", metrics="mean", proxy=JUDGE, ci=0.95)
    (lower,), (upper,) = ppi.ppi_mean_ci(truth[:4000], judge[:4000], judge[4000:], alpha=0.05)
    # It estimates the same best trust, but takes the judge's variance from all rows.
    assert result.select("lower", "upper").row(0) == pytest.approx((lower, upper), abs=(upper - lower) / 50)


@pytest.mark.parametrize(
    "metric", ["f1", "average_precision", "log_loss", "calibration_error", "spearman", "median_absolute_error", "r2"]
)
def test_a_perfect_judge_gives_nearly_the_value_of_all_rows(metric):
    rows = ROWS.with_columns(pl.col("label", "y").cast(pl.Int8), judge=pl.col("y").cast(pl.Int8))
    options = {"metrics": pe.metric(metric, threshold=0.5) if metric == "f1" else metric}
    of_all = pe.evaluate(rows, "y", "a", **options)["value"].item()
    alone = pe.evaluate(rows.filter("is_labelled"), "y", "a", **options)["value"].item()
    corrected = pe.evaluate(rows, "label", "a", proxy=JUDGE, **options)["value"].item()
    assert abs(corrected - of_all) < abs(alone - of_all) / 3


def test_each_class_is_corrected_even_if_the_judge_has_others(run):
    kind = (pl.col("a") * 3).cast(pl.Int8).cast(pl.String)
    rows = ROWS.with_columns(y=kind, called=(pl.col("b") * 3).cast(pl.Int8).cast(pl.String)).with_columns(
        label=pl.when("is_labelled").then("y"),
        judge=pl.when(pl.col("cluster") % 50 > 0).then("y").otherwise(pl.lit("?")),
    )
    options = {"metrics": "recall", "average": "per_class", "ci": 0.95}
    result = run(pe.evaluate, rows, "label", "called", proxy=JUDGE, **options)
    of_all = pe.evaluate(rows, "y", "called", **options)
    assert result["metric"].to_list() == of_all["metric"].to_list() == ["recall[0]", "recall[1]", "recall[2]"]
    assert result["value"].to_list() == pytest.approx(of_all["value"].to_list(), abs=0.01)
    assert result["method"].to_list() == ["ppi++"] * 3


def test_a_top_k_metric_is_the_corrected_mean_of_its_lists(run):
    options = {"proxy": JUDGE, "sample_weight": "w", "ci": 0.95}
    result = run(pe.evaluate, ROWS, "label", "a", metrics="ndcg@3", query="cluster", **options)
    lists = ROWS.group_by("cluster").agg(
        pl.first("w", "is_labelled"), y=pe.ndcg("y", "a", k=3), judge=pe.ndcg("judge", "a", k=3)
    )
    y, judge, is_labelled, weights = floats(lists, "y", "judge", "is_labelled", "w")
    means = []
    influences = []
    for values, counted in (y, is_labelled), (judge, is_labelled), (judge, 1):
        counted = weights * counted * ~np.isnan(values)
        means.append(np.average(np.nan_to_num(values), weights=counted))
        influences.append(np.nan_to_num(values - means[-1]) * counted / counted.sum())
    assert result["value"].item() == pytest.approx(by_hand(means, influences, np.arange(lists.height))[0])
    assert result["n_queries"].item() == (is_labelled * ~np.isnan(y)).sum()


def test_each_slice_is_corrected_as_if_alone():
    rows = ROWS.with_columns(part=pl.col("cluster") % 3)
    rows = rows.with_columns(label=pl.when(pl.col("part") < 2).then("label"))
    options = {"metrics": ["roc_auc", "brier"], "proxy": JUDGE, "ci": 0.9}
    sliced = pe.evaluate(rows, "label", ["a", "b"], by="part", **options)
    alone = pl.concat(pe.evaluate(rows.filter(part=part), "label", ["a", "b"], **options) for part in range(3))
    assert_frame_equal(sliced.drop("part"), alone)
    assert sliced.filter(part=2).select("value", "lower", "n").unique().rows() == [(None, None, 0)]


def test_strata_count_by_all_their_rows_however_many_are_labelled():
    rows = ROWS.with_columns(
        label=pl.when(pl.col("is_labelled") | (pl.col("a") > 0.7)).then("y"), high=pl.col("a") > 0.7
    )
    result = pe.evaluate(rows, None, "label", metrics="mean", within="high", proxy=JUDGE, ci=0.95)
    assert result["lower"].item() < ROWS["y"].mean() < result["upper"].item() < rows["label"].mean()


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(LABELLED, id="all rows labelled"),
        pytest.param(ROWS.with_columns(judge=True), id="constant judge"),
        pytest.param(ROWS.with_columns(judge=~pl.col("judge")), id="contrary judge"),
        pytest.param(ROWS.with_columns(label=pl.when(pl.int_range(pl.len()) % 500 == 0).then("y")), id="four labels"),
        pytest.param(ROWS.with_columns(label=pl.when("is_labelled").then(True)), id="one class"),
        pytest.param(ROWS.with_columns(label=pl.lit(None, pl.Boolean)), id="no labels"),
        pytest.param(ROWS.clear(), id="no rows"),
    ],
)
@pytest.mark.parametrize("cluster", [None, "cluster"])
def test_without_a_gain_the_result_is_that_of_the_labels(rows, cluster):
    options = {"metrics": "roc_auc", "ci": 0.95, "cluster": cluster}
    result = pe.evaluate(rows, "label", "a", proxy=JUDGE, **options)
    alone = pe.evaluate(rows.drop_nulls("label"), "label", "a", method="delta", **options)
    assert_frame_equal(result.drop("method"), alone.drop("method"))


@pytest.mark.parametrize("argument", ["by", "within"])
def test_no_rows_have_no_slices(argument):
    options = {"metrics": ["roc_auc", "brier"], "ci": 0.95, argument: "cluster"}
    result = pe.evaluate(ROWS.clear(), "label", "a", proxy=JUDGE, **options)
    assert_frame_equal(result, pe.evaluate(ROWS.clear(), "label", "a", **options))


def test_dropped_rows_are_as_if_filtered_out():
    row = pl.int_range(pl.len())
    rows = ROWS.with_columns(a=pl.when(row % 7 > 0).then("a"), judge=pl.when(row % 11 > 0).then("judge"))
    options = {"metrics": ["roc_auc", "log_loss"], "proxy": JUDGE, "ci": 0.95}
    complete = pe.evaluate(rows.drop_nulls(["a", "judge"]), "label", "a", **options)
    assert_frame_equal(pe.evaluate(rows, "label", "a", missing="drop", **options), complete)
    for column, other in ("a", "judge"), ("judge", "a"):
        with pytest.raises(pe.InputError, match=f'"{column}"'):
            pe.evaluate(rows.drop_nulls(other), "label", "a", **options)


def test_a_time_widens_a_corrected_interval():
    rows = ROWS.with_columns(day=pl.col("a").rank() // 20 % 25 + pl.col("cluster") % 4 * 25)
    rows = rows.with_columns(label=pl.when("is_labelled").then("a"), judge="b")
    plain, in_time = (
        pe.evaluate(rows, None, "label", metrics="mean", proxy=JUDGE, ci=0.95, time=time) for time in (None, "day")
    )
    assert in_time["value"].item() == pytest.approx(plain["value"].item())
    assert width(in_time) > 1.5 * width(plain)


def graded(rows):
    """Whether each of the models "a" and "b" is right: by the labels, by the judge and in truth."""
    truths = {"": "label", " judged": "judge", " true": "y"}
    return rows.with_columns(
        ((pl.col(model) > 0.5) == pl.col(truth)).alias(model + name) for model in "ab" for name, truth in truths.items()
    )


JUDGES = {"a": "a judged", "b": "b judged"}


def test_a_difference_is_corrected_as_a_whole(run):
    rows = graded(ROWS)
    result = run(pe.compare, rows, None, ["a", "b"], metric="mean", proxy=JUDGES, cluster="cluster")
    a, b, a_judged, b_judged = floats(rows, "a", "b", *JUDGES.values())
    value, _ = mean_by_hand(b - a, b_judged - a_judged, np.ones(rows.height), rows["cluster"].to_numpy())
    assert result.select("difference", "n", "method").row(0) == (pytest.approx(value), 400, "ppi++")
    by_truth = pe.compare(ROWS, "label", ["a", "b"], metric="accuracy", threshold=0.5, proxy=JUDGE, cluster="cluster")
    assert by_truth["difference"].item() == pytest.approx(value)


def test_long_results_are_paired_with_their_stand_ins():
    wide = graded(ROWS).with_row_index()
    long = pl.concat(wide.select("index", model=pl.lit(name), label=name, judge=JUDGES[name]) for name in JUDGES)
    long = long.sample(fraction=1, shuffle=True, seed=0).sort("model")
    for function in pe.compare, pe.leaderboard:
        paired = function(long, None, "label", metric="mean", by="model", on="index", proxy=JUDGE)
        assert_frame_equal(paired, function(wide, None, ["a", "b"], metric="mean", proxy=JUDGES))
    by_model = pe.evaluate(long, None, "label", metrics="mean", by="model", proxy=JUDGE, ci=0.95)
    assert_frame_equal(by_model, pe.evaluate(wide, None, ["a", "b"], metrics="mean", proxy=JUDGES, ci=0.95))


def test_models_may_be_labelled_on_other_rows_or_on_all():
    rows = graded(ROWS).with_columns(b=pl.when(pl.col("cluster") >= 340).then("b true"))
    truth = rows["b true"].mean() - rows["a true"].mean()
    for models, proxy, n in (["a", "b"], JUDGES, 300), (["a", "b true"], {"a": "a judged"}, 400):
        result = pe.compare(rows, None, models, metric="mean", proxy=proxy)
        assert result.select("n", "n_unscored", "method").row(0) == (n, 0, "ppi++")
        assert covered(result, truth) == 1


@pytest.mark.parametrize("options", [{}, {"within": "part"}, {"sample_weight": "w"}])
def test_a_model_gains_nothing_by_gaps_in_a_shared_sample(run, options):
    is_gap = ~pl.col("y") & (pl.col("cluster") % 2 == 0)
    rows = ROWS.with_columns(a="label", b=pl.when(~is_gap).then("label"), judge=pl.col("cluster") % 3 == 0)
    rows = rows.with_columns(part=pl.col("cluster") % 5)
    options = {"metric": "mean", "proxy": {"a": "judge", "b": "judge"}, **options}
    result = run(pe.gate, rows, None, ["a", "b"], margin=0.01, **options)
    assert result.select("n_unscored", "verdict").row(0) == (LABELLED.filter(is_gap).height, "undecided")
    board = pe.leaderboard(rows, None, ["a", "b"], **options)
    assert board.select("model", "rank").rows() == [("a", 1), ("b", None)]


@pytest.mark.parametrize("share", [0.1, 0.8, 1.0])
def test_samples_that_were_drawn_apart_have_no_gaps(share):
    chance = np.random.default_rng(0).random((2, ROWS.height))
    rows = ROWS.with_columns(
        a=pl.when(pl.Series(chance[0] < share)).then("y"), b=pl.when(pl.Series(chance[1] < 0.6)).then("y")
    )
    result = pe.compare(rows, None, ["a", "b"], metric="mean", proxy={"a": "judge", "b": "judge"})
    assert result.select("n_unscored", "baseline_n_unscored").row(0) == (0, 0)


def test_a_gate_is_not_swayed_by_a_judge_that_flatters_the_challenger():
    rows = Judged(flattery=0.5).draw(1).with_columns(b=pl.col("b") * 0.6 + pl.col("y") * 0.15 + 0.125)
    options = {"metric": "accuracy", "threshold": 0.5}
    assert pe.gate(rows, "judge", ["b", "a"], margin=0.02, **options)["verdict"].item() == "pass"
    assert pe.gate(rows, "label", ["b", "a"], margin=0.02, proxy=JUDGE, **options)["verdict"].item() == "fail"


def test_identical_models_do_not_differ():
    result = pe.compare(ROWS.with_columns(b="a"), "label", ["a", "b"], proxy=JUDGE)
    assert result.select("difference", "p_value").row(0) == (0, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("positives", "widest"), [(0.5, 0.65), (0.3, 0.7), (0.1, 0.9)])
def test_a_judge_that_is_5_percent_wrong_narrows_an_aucs_interval(positives, widest):
    case = Judged(positives=positives)
    corrected, alone = case.intervals(1000)
    assert width(corrected) <= widest * width(alone)
    assert covered(corrected, case.truth()) >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("judge", [{"misses": 0.5, "false_alarms": 0.5}, {"flattery": 0.3}])
def test_intervals_cover_where_the_judges_own_do_not(judge):
    case = Judged(n_rows=2000, **judge)
    truth = case.truth()
    assert covered(pe.evaluate(case.draw(50), "judge", "a", metrics="roc_auc", by="trial", ci=0.95), truth) < 0.7
    assert covered(case.intervals(400)[0], truth) >= 0.93


@pytest.mark.slow
def test_mistakes_that_the_sample_may_lack_are_allowed_for(monkeypatch):
    case = Judged("mean", n_labels=60, n_rows=3000, misses=0.0, false_alarms=0.05)
    assert covered(case.intervals(300)[0], 0.5) >= 0.93
    honest = trust.Trust.of
    monkeypatch.setattr(trust.Trust, "of", lambda *arguments: honest(*arguments[:-1], z=0.0))
    assert covered(case.intervals(300)[0], 0.5) < 0.88


@pytest.mark.slow
def test_equal_models_are_not_told_apart_by_a_judge_that_prefers_one():
    case = DIFFERENCES["Accuracy, judge repeats one model on 30% of rows"]
    options = {"metric": "accuracy", "threshold": 0.5, "by": "trial"}
    assert covered(pe.compare(case.draw(20), "judge", ["a", "b"], **options), 0.0) < 0.1
    assert covered(case.tests(200)[0], 0.0) >= 0.93
