import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe

METRICS = ["spearman", "normalized_gini", pe.metric("d2_pinball", quantile=0.8)]


@pytest.mark.parametrize("n", [100, 4000], ids=["every step kept", "some steps kept"])
def test_a_differences_error_is_that_of_the_values_slopes_in_the_weights(n):
    random, clusters, step = np.random.default_rng(0), 20, 1e-6
    y = random.lognormal(size=n)
    guesses = {"a": (y * random.lognormal(0, 0.5, n)).round(), "b": y + random.normal(size=n)}
    rows = pl.DataFrame({"y": y, **guesses, "w": random.uniform(1, 1.2, n), "user": np.arange(n) % clusters})
    heavier = pl.col("w") * (1 + step * (pl.col("user") == pl.col("moved")))
    copies = pl.concat(rows.with_columns(moved=moved) for moved in range(-1, clusters)).with_columns(heavier)
    values = pe.evaluate(copies, "y", ["a", "b"], metrics=METRICS, by="moved", sample_weight="w")["value"].to_numpy()
    gaps = np.diff(values.reshape(clusters + 1, 2, -1), axis=1)[:, 0]
    expected = np.sqrt((((gaps[1:] - gaps[0]) / step) ** 2).sum(axis=0) * clusters / (clusters - 1))

    # The Gini's error allows for the say of its largest targets: Kish's share of the terms of its denominator.
    w = rows["w"].to_numpy()
    say = w * (y - np.average(y, weights=w)) * (np.sign(y[:, None] - y) @ w)
    expected[1] /= 1 - (say**2).sum() / say.sum() ** 2

    tests = pe.compare(rows, "y", ["a", "b"], metric=METRICS, sample_weight="w", cluster="user")
    assert tests["method"].to_list() == ["delta"] * 3
    assert (tests["difference"] / tests["statistic"]).to_list() == pytest.approx(expected, rel=0.02)


def test_the_same_interval_on_every_path_and_in_any_company(scored, run):
    options = {"metrics": METRICS, "sample_weight": "w", "cluster": "user", "ci": 0.9}
    together = run(pe.evaluate, scored, "tied", "p", by="g", **options).filter(g="mid").drop("g")
    assert together["method"].to_list() == ["delta"] * 3
    assert_frame_equal(together, pe.evaluate(scored.filter(g="mid").reverse(), "tied", "p", **options))


def test_a_perfect_order_shows_no_spread(scored):
    found = pe.evaluate(scored, "p", "p", metrics=METRICS, ci=0.9)
    assert found["method"].to_list() == ["none: a perfect order shows no spread"] * 3


def test_the_gini_of_a_target_that_is_mostly_zero_is_covered_or_says_why_not():
    random, n = np.random.default_rng(0), 200 * 600
    risk = random.normal(size=n)
    y = (random.random(n) < 0.04 * np.exp(0.7 * risk)) * random.lognormal(size=n)
    rows = pl.DataFrame({"y": y, "p": risk, "sample": np.arange(n) // 200})
    truth = rows.select(pe.normalized_gini("y", "p")).item()
    found = pe.evaluate(rows, "y", "p", metrics="normalized_gini", by="sample", ci=0.95)
    assert ((found["lower"] <= truth) & (found["upper"] >= truth)).mean() > 0.93
    assert set(found["method"]) == {"delta", "none: one row holds most of the evidence"}
    assert found["lower"].is_null().mean() < 0.05
