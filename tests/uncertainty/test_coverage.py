"""How often intervals cover and tests are right, by simulation. Each case is one that some correction exists for.

With 1,000 samples a share near 95% is good to 0.7 points, so the limits leave that much room beyond 93% and 7%.
"""

from functools import cache

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe
from benchmarks import verdicts
from benchmarks.coverage import Case
from benchmarks.outcomes import best_power, coverage, findings, power, width

CASES = {
    "plain": Case(200),
    "small": Case(40),
    "rare": Case(250, positive=0.04),
    "very rare": Case(250, positive=0.02),
    "strong": Case(100, separation=2.4),
    "weighted": Case(200, weights=0.75),
    "few clusters": Case(200, cluster_size=25),
    "uneven clusters": Case(200, cluster_size=20, uneven=True, weights=0.75),
}


@cache
def drawn(name):
    case = CASES[name]
    return case.draw(1000, 0), case.draw(200_000 // case.rows, 1)


def assert_sound(intervals, truth, of_equals, of_unequals, *, widest=1.3, least_power=0.6, unanswered=0.01):
    """Right as often as promised, and not by being wide, silent or blind."""
    covered, false = coverage(intervals, truth), findings(of_equals)
    assert covered.share >= 0.925
    assert false.share <= 0.07
    assert max(covered.unanswered, false.unanswered) <= unanswered
    assert width(intervals) <= widest
    assert power(of_unequals) >= least_power * best_power(of_unequals["difference"])


@pytest.mark.parametrize(
    ("case", "metric", "allowances"),
    [
        *(("plain", metric, {"widest": 1.15, "least_power": 0.8}) for metric in ("roc_auc", "f1", "log_loss", "rmse")),
        ("plain", "ks", {"widest": 1.24}),
        *(
            ("small", metric, {"least_power": 0.5})
            for metric in ("roc_auc", "ks", "mcc", "rmse", "log_loss", "r2", "spearman")
        ),
        *(("rare", metric, {"widest": 1.5, "least_power": 0.3}) for metric in ("roc_auc", "average_precision", "ks")),
        ("rare", "normalized_gini", {"widest": 1.6, "least_power": 0.3, "unanswered": 0.05}),
        ("very rare", "row costs with top=", {"widest": 2, "least_power": 0, "unanswered": 0.02}),
        ("strong", "roc_auc", {"least_power": 0.3}),
        ("strong", "ndcg", {"widest": 2.3, "least_power": 0.2}),
        *(("weighted", metric, {}) for metric in ("average_precision", "precision", "median_absolute_error")),
        *(("few clusters", metric, {"widest": 1.4, "least_power": 0.5}) for metric in ("roc_auc", "f1", "mae")),
        *(
            ("uneven clusters", metric, {"widest": 2, "least_power": 0.2, "unanswered": 0.25})
            for metric in ("recall", "mae")
        ),
    ],
)
def test_intervals_cover_and_tests_are_right(case, metric, allowances):
    assert_sound(*CASES[case].judged(metric, *drawn(case)), **allowances)


def test_the_simulation_catches_clusters_that_were_not_named():
    ignored = Case(200, cluster_size=25, declared=False)
    with pytest.raises(AssertionError):
        assert_sound(*ignored.judged("roc_auc", *drawn("few clusters")))


def test_the_interval_of_calibration_error_allows_for_noise():
    intervals, truth, *_ = CASES["plain"].judged("calibration_error", *drawn("plain"))
    assert coverage(intervals, truth).share >= 0.95


@pytest.mark.parametrize("point", ["ROC band at fpr 0.1", "Calibration's first bin"])
def test_bands_cover_with_weights(point):
    samples, population = drawn("weighted")
    assert coverage(*CASES["weighted"].band(point, samples.filter(pl.col("sample") < 600), population)).share >= 0.925


def samples_of(values, **more):
    """A slice `trial` for each row of these errors."""
    trial = np.arange(len(values)).repeat(values.shape[1])
    return pl.DataFrame({"y": 0, "error": values.ravel(), "trial": trial, **more})


def test_a_skewed_mean_misses_no_more_often_on_its_long_side():
    errors = np.random.default_rng(0).exponential(size=(2000, 30)) + 3
    intervals = pe.evaluate(samples_of(errors), "y", "error", metrics="bias", by="trial", ci=0.95)
    assert (intervals["upper"] < 4).mean() <= 0.04


def test_a_mean_of_sizes_leans_away_from_zero_where_the_sample_shows_too_little_skew():
    errors = np.random.default_rng(0).exponential(size=(2000, 8)) * 10
    intervals = pe.evaluate(samples_of(errors), "y", "error", metrics="mae", by="trial", ci=0.95)
    assert (intervals["upper"] < 10).mean() <= 0.055


def test_a_few_heavy_rows_leave_few_degrees_of_freedom():
    random = np.random.default_rng(0)
    rows = samples_of(random.normal(size=(2000, 40)), w=np.tile([1.0] * 34 + [30.0] * 6, 2000))
    intervals = pe.evaluate(rows, "y", "error", metrics="bias", by="trial", sample_weight="w", ci=0.95)
    assert coverage(intervals, 0).share >= 0.925


def test_a_few_large_clusters_count_as_few():
    random, sizes = np.random.default_rng(0), [40] * 4 + [1] * 30
    cluster = np.arange(len(sizes)).repeat(sizes)
    errors = random.normal(size=(1000, len(sizes)))[:, cluster] + random.normal(size=(1000, len(cluster)))
    rows = samples_of(errors, user=np.tile(cluster, 1000))
    intervals = pe.evaluate(rows, "y", "error", metrics="bias", by="trial", cluster="user", ci=0.95)
    assert coverage(intervals, 0).share >= 0.925


def test_a_mean_of_many_small_classes_allows_for_their_bias_and_their_hidden_error():
    random, trials, n = np.random.default_rng(0), 200, 40

    def labelled(count):
        y = random.integers(15, size=count)
        a, b = np.where(random.random((2, count)) < 0.7, y, random.integers(15, size=(2, count)))
        return pl.DataFrame({"y": y, "a": a, "b": b, "trial": np.arange(count) // n})

    truth = pe.evaluate(labelled(200_000), "y", "a", metrics="f1", average="macro")["value"].item()
    rows, options = labelled(trials * n), {"by": "trial", "average": "macro", "ci": 0.95}
    assert coverage(pe.evaluate(rows, "y", "a", metrics="f1", **options), truth).share >= 0.925
    tests = pe.compare(rows, "y", ["a", "b"], metric="recall", **options)
    assert (tests["difference"] / tests["statistic"]).drop_nans().median() >= 0.85 * tests["difference"].std()


def test_average_precision_of_few_positives_allows_for_its_upward_bias():
    random, trials, n = np.random.default_rng(0), 1500, 100
    rows = pl.DataFrame({"y": random.random(trials * n) < 0.1, "s": random.random(trials * n)})
    intervals = pe.evaluate(
        rows, "y", "s", metrics="average_precision", by=pl.int_range(pl.len()).alias("i") // n, ci=0.95
    )
    assert (intervals["lower"] > 0.1).mean() <= 0.025


@pytest.mark.parametrize(
    ("case", "allowances"),
    [
        (verdicts.Days(90, 1, 0, worse_by=0.45), {"widest": 1.2, "least_power": 0.75}),
        (verdicts.Days(7, 40, 0, of_day=0, worse_by=0.25), {"widest": 1.2, "least_power": 0.65}),
        (verdicts.Days(40, 1, 0.7, of_day=3, worse_by=4), {"widest": 1.8, "least_power": 0.5}),
        (verdicts.Days(300, 2, 0.93, of_day=0.6, worse_by=0.8), {"widest": 1.5}),
        (verdicts.Days(60, 15, 0.7, "roc_auc", of_day=0.6, worse_by=0.8), {}),
        (verdicts.Days(60, 10, 0.6, users=20, of_day=0.45, worse_by=0.7), {}),
        (verdicts.Days(50, 2, 0.6, verdicts.MEAN_ERROR, of_day=1, worse_by=1.2), {"widest": 1.5}),
    ],
    ids=["independent", "one week", "short", "noisy", "AUC", "users too", "own metric"],
)
def test_errors_that_last_are_allowed_for(case, allowances):
    intervals, *tests = case.judged(300 if case.metric is verdicts.MEAN_ERROR else 600)
    assert_sound(intervals, intervals["value"].mean(), *tests, **allowances | {"unanswered": 0.05})


def test_the_simulation_catches_a_time_that_was_not_named():
    assert findings(verdicts.Days(40, 10, 0.7).judged(200, time=None)[1]).share > 0.25


@pytest.mark.parametrize("case", [(60, "user", None), (40, "month", "user"), (40, "month", None)])
def test_means_over_strata(case):
    intervals, *tests = verdicts.within(600, *case)
    assert_sound(intervals, intervals["value"].mean(), *tests)


@pytest.mark.parametrize(
    "options", [{"cluster": "day"}, {"cluster": "day", "method": "bootstrap", "n_resamples": 200}, {"time": "day"}]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_gaps_allow_for_what_is_in_both_slices(sign, options):
    gaps = verdicts.gaps_in_shared_clusters(500, sign, clusters=30, **options)
    assert coverage(gaps, 0).share >= 0.92
    # Without clusters, the interval is never narrower than that of independent rows.
    assert width(gaps, "difference") <= (1.6 if "time" in options else 1.2)


@pytest.mark.parametrize("metric", ["log_loss", "brier", "bias", "rmse"])
@pytest.mark.parametrize("model", ["p", "sure"])
def test_a_slice_without_the_rare_outcome_does_not_prove_that_there_is_none(metric, model):
    truth = pe.evaluate(verdicts.rare_outcome(1, 2_000_000, seed=1), "y", model, metrics=metric)["value"].item()
    intervals = pe.evaluate(verdicts.rare_outcome(500, 200), "y", model, metrics=metric, by="trial", ci=0.95)
    covered = coverage(intervals, truth)
    assert (covered.share >= 0.93, covered.unanswered) == (True, 0)
