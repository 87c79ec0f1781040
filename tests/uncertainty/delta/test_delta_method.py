"""The delta method's errors are checked against the jackknife of the metrics' own values."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import plframe_eval as pe
from tests.uncertainty.families import listed

CLUSTERS = 60
# A jackknife is no guide to a value that turns on single rows.
ROUGH = {"ks", "median_absolute_error", "calibration_error", "d2_absolute_error", "d2_pinball", "top"}


@pytest.fixture(scope="module")
def rows():
    random, n = np.random.default_rng(0), 1200
    user = np.arange(n) % CLUSTERS
    shift = random.normal(0, 0.4, CLUSTERS)[user]
    y, number = random.random(n) < 0.35 + shift / 5, random.uniform(3, 6, n) + shift
    kind = random.integers(3, size=n)
    columns = {"y": y, "number": number, "kind": kind, "user": user, "list": np.arange(n) % (4 * CLUSTERS)}
    columns |= {"w": random.uniform(0.3, 3, CLUSTERS)[user], "scale": random.uniform(1, 2, n)}
    for model in "ab":
        shares = np.exp(np.eye(3)[kind] * (1 + shift[:, None]) + random.normal(size=(n, 3)))
        guess = number + random.uniform(-1.5, 1.5, n) + shift / 2
        columns |= {f"y {model}": 1 / (1 + np.exp(1 - random.normal(1.5 * y + shift))), f"number {model}": guess}
        columns[f"kind {model}"] = shares / shares.sum(axis=1, keepdims=True)
        columns[f"range {model}"] = pl.DataFrame({"lower": guess - 1, "upper": guess * 1.2}).to_struct()
    return pl.DataFrame(columns)


AVERAGED = [pe.metric("roc_auc", multiclass="ovo", name="ovo"), pe.metric("average_precision", average="weighted")]
OPTIONED = [pe.metric("roc_auc", max_fpr=0.3, name="partial"), pe.metric("recall", top=0.4, name="top")]
FAMILIES = {
    "binary": ("y", "y", [*listed("binary"), *OPTIONED], {"threshold": 0.4}),
    "numbers": ("number", "number", listed("numbers"), {}),
    "ranges": ("number", "range", listed("ranges"), {}),
    "lists": ("y", "y", listed("lists"), {"query": "list"}),
    "classes": ("kind", "kind", [*listed("classes"), *AVERAGED, "f1", "mcc", "log_loss"], {}),
    "per class": ("kind", "kind", ["recall", "roc_auc"], {"average": "per_class"}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_metric_has_the_error_of_its_jackknife(rows, family):
    truth, scores, metrics, options = FAMILIES[family]
    columns, options = [truth, [f"{scores} a", f"{scores} b"]], {"sample_weight": "w", **options}
    copies = pl.concat(rows.filter(pl.col("user") != out).with_columns(out=out) for out in range(CLUSTERS)).rechunk()
    values = pe.evaluate(copies, *columns, metrics=metrics, by="out", **options)["value"].to_numpy()
    first, second = values.reshape(CLUSTERS, 2, -1).swapaxes(0, 1)
    own, paired = (one.std(axis=0) * np.sqrt(CLUSTERS - 1) for one in (first, second - first))

    options |= {"ci": 0.95, "cluster": "user", "n_resamples": 200}
    intervals = pe.evaluate(rows, truth, f"{scores} a", metrics=metrics, **options)
    tests = pe.compare(rows, *columns, metric=metrics, **options)
    unbounded = ["max_error"] * (family == "numbers")
    ratios = intervals.select(
        "metric",
        own=(pl.col("upper") - pl.col("lower")) / (2 * stats.t.ppf(0.975, CLUSTERS - 1) * pl.Series(own)),
        paired=tests["difference"] / tests["statistic"] / pl.Series(paired),
    )
    # Skew lengthens one side of an interval, and has no part in a test.
    close = pl.col("own").is_between(0.87, 1.45) & pl.col("paired").is_between(0.87, 1.2)
    assert ratios.filter(pl.any_horizontal(pl.col("own", "paired").is_null()))["metric"].to_list() == unbounded
    off = ratios.filter(~pl.col("metric").is_in([*ROUGH, *unbounded]), ~close.fill_null(False))
    assert off.is_empty(), off.rows()


def test_a_metric_of_the_top_rows_has_the_width_of_its_scatter():
    random, n, samples = np.random.default_rng(0), 500, 400
    y = random.random(n * samples) < 0.3
    drawn = pl.DataFrame({"y": y, "s": random.normal(1.2 * y), "sample": np.arange(n * samples) // n})
    result = pe.evaluate(drawn, "y", "s", metrics=pe.metric("recall", top=0.4), by="sample", ci=0.95)
    assert 0.95 < (result["upper"] - result["lower"]).mean() / (2 * 1.96 * result["value"].std()) < 1.25


@pytest.mark.parametrize("options", [{}, {"sample_weight": "w", "cluster": ["g2", "user"]}])
def test_the_same_answer_on_every_path_and_in_any_order_or_company(scored, run, options):
    frame = scored.with_columns(g2=pl.col("user").mod(2).cast(pl.String).cast(pl.Categorical), q=pl.col("p") ** 2)
    options = {"metrics": ["average_precision", "log_loss", "f1", "r2"], "threshold": 0.4, "ci": 0.9, **options}
    together = run(pe.evaluate, frame, "y", "p", by="g", **options)
    alone = pe.evaluate(frame.filter(g="big").reverse(), "y", "p", **options)
    assert set(alone["method"]) == {"delta"}
    assert_frame_equal(together.filter(g="big").drop("g"), alone, rel_tol=1e-9)


@pytest.mark.parametrize(
    ("rows", "options", "reason"),
    [
        (pl.int_range(600) < 4, {"metrics": "log_loss"}, "fewer than 5 rows"),
        (True, {"metrics": "f1", "threshold": 0.5, "cluster": pl.col("user") % 4}, "fewer than 5 clusters"),
        (True, {"metrics": "roc_auc", "cluster": pl.when(y=0).then("user").otherwise(-1)}, "one cluster holds"),
        ((pl.col("y") == 0) | (pl.col("y").cum_sum() == 1), {"metrics": "roc_auc"}, "fewer than 2 rows of a class"),
        (True, {"metrics": "max_error"}, "an extreme has no honest interval"),
        (True, {"metrics": "recall", "threshold": 0, "cluster": "user"}, "the sample shows no spread"),
    ],
)
def test_null_bounds_say_why(scored, rows, options, reason):
    result = pe.evaluate(scored.filter(rows), "y", "p", ci=0.95, **options)
    assert result.select("lower", "upper").row(0) == (None, None)
    assert result["method"].item().startswith(f"none: {reason}")


@pytest.mark.parametrize("scale", [1e-120, 1e120])
def test_the_scale_of_weights_and_numbers_changes_nothing(rows, scale):
    def bounds(frame):
        options = {"sample_weight": "w", "ci": 0.9}
        numbers = pe.evaluate(frame, "number", "number a", metrics=["mae", "median_absolute_error"], **options)
        shares = pe.evaluate(frame, "y", "y a", metrics=["ks", "f1"], threshold=0.4, **options)
        return numbers.select("lower", "upper").to_numpy(), shares.select("lower", "upper").to_numpy()

    numbers, shares = bounds(rows.with_columns(pl.col("number", "number a", "w") * scale))
    np.testing.assert_allclose([numbers / scale, shares], bounds(rows), rtol=1e-8)


def test_a_formula_that_subtracts_large_totals(rows):
    """Far from zero, Poisson deviance is a squared error over a constant."""
    far, metrics = rows.with_columns(pl.col("number", "number a") + 100), ["r2", pe.metric("d2_tweedie", power=1)]
    squared, poisson = pe.evaluate(far, "number", "number a", metrics=metrics, ci=0.9).select("lower", "upper").rows()
    assert poisson == pytest.approx(squared, abs=0.005)


def test_a_symmetric_mean_gets_students_interval():
    costs = stats.uniform.ppf(np.linspace(0, 1, 12), 5, 2)
    frame = pl.DataFrame({"y": True, "called": False, "cost": costs})
    result = pe.evaluate(frame, "y", "called", metrics=pe.metric("expected_cost", cost_fn="cost"), ci=0.9)
    assert result.select("lower", "upper").row(0) == pytest.approx(stats.t.interval(0.9, 11, 6, stats.sem(costs)))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("n_strata", [3, 20])
def test_every_metric_has_an_interval_within_strata_on_its_own(rows, family, n_strata):
    """Alone, a metric cannot lean on what another has asked the sorts to keep."""
    truth, scores, metrics, options = FAMILIES[family]
    within = (pl.col("user") % n_strata).alias("stratum")
    for metric in metrics:
        alone = {"metrics": metric, "within": within, "ci": 0.9, **options}
        if family == "binary" and (metric.takes != "label" or metric.name == "top"):
            del alone["threshold"]
        result = pe.evaluate(rows.head(480), truth, f"{scores} a", **alone)
        assert (result["lower"] <= result["value"]).all(ignore_nulls=result["metric"][0] == "max_error")
