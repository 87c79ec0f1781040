"""Every resample's value is checked against the metric of the rows that were drawn, copied out one by one."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import plframe_eval as pe
from plframe_eval.uncertainty.bootstrap import bounds, replicates, resampling
from plframe_eval.uncertainty.bootstrap.replicates import drawn
from tests.uncertainty.families import listed

DRAWS = 20
CLASSES = {"a": "pa", "b": "pb", "c": "pc"}


def top_gap(y_true, y_pred):
    return (y_pred - y_true).abs().top_k(3).mean()


def weighted_bias(y_true, y_pred, sample_weight):
    return (y_pred - y_true).dot(sample_weight) / sample_weight.sum()


OWN = pe.metric(top_gap, higher_is_better=False, takes="number")
# So far from zero, the deviance of a constant has too few digits to compare.
NUMBERS = [metric for metric in listed("numbers") if metric.name != "d2_tweedie"]
FAMILIES = {
    "binary": (
        "y",
        "p",
        [
            *listed("binary"),
            pe.metric("roc_auc", max_fpr=0.3, name="partial"),
            pe.metric("pr_auc", method="trapezoid", name="trapezoid"),
        ],
        {"threshold": 0.4},
    ),
    "regression": (
        "number",
        "guess",
        [*NUMBERS, pe.metric(weighted_bias, higher_is_better=False)],
        {},
    ),
    "multiclass": (
        "class",
        {"m": CLASSES},
        ["f1", "mcc", "log_loss", "average_precision", pe.metric("roc_auc", multiclass="ovo")],
        {},
    ),
    "per class": ("class", {"m": CLASSES}, ["recall"], {"average": "per_class"}),
}


@pytest.fixture(scope="module")
def rows():
    random, n = np.random.default_rng(1), 36
    shares = random.dirichlet([1, 1, 1], n)
    columns = {
        "y": random.random(n) < 0.2,
        "p": random.integers(1, 10, n) / 10,
        "number": 1e6 + random.normal(size=n),
        "guess": 1e6 + random.normal(size=n).round(),
        "class": random.choice(list(CLASSES), n, p=[0.5, 0.42, 0.08]),
        "w": random.uniform(0.1, 3, n),
        "user": random.choice(list("qwertyuio"), n),
        "scale": random.uniform(1, 2, n),
    }
    return pl.DataFrame(columns | dict(zip(CLASSES.values(), shares.T, strict=True)))


@pytest.fixture
def seen(monkeypatch):
    """The replicates from which intervals are made."""
    seen = []

    def noting(found, tail):
        seen.extend([found] if len(found.draws) else [])
        return bounds.bca_interval(found, tail)

    monkeypatch.setattr(resampling, "bca_interval", noting)
    return seen


def copies(rows, cluster):
    units = rows.partition_by(cluster, maintain_order=True) if cluster else list(rows.iter_slices(1))
    return pl.concat(
        units[unit].with_columns(draw=draw, copy=copy)
        for draw, counts in enumerate(drawn(len(units), range(DRAWS), 5))
        for copy, unit in enumerate(np.repeat(range(len(units)), counts))
    ).rechunk()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("weight", "cluster"), [(None, None), ("w", "user")])
def test_each_resample_has_the_value_of_its_rows(rows, seen, family, weight, cluster):
    truth, scores, metrics, options = FAMILIES[family]
    if weight is None and family == "regression":
        metrics = [*metrics, OWN]
    options = {"metrics": metrics, "sample_weight": weight, **options}
    result = pe.evaluate(
        rows, truth, scores, ci=0.9, method="bootstrap", cluster=cluster, n_resamples=DRAWS, seed=5, **options
    )
    expected = pe.evaluate(copies(rows, cluster), truth, scores, by="draw", **options)
    expected = expected.pivot("metric", index="draw", values="value").select(result["metric"].to_list()).to_numpy().T
    np.testing.assert_allclose(np.concatenate([one.draws for one in seen]), expected, rtol=1e-8, atol=1e-9)
    np.testing.assert_allclose(np.concatenate([one.value[:, 0] for one in seen]), result["value"], rtol=1e-8)
    assert result["n_undefined"].to_list() == np.isnan(expected).sum(axis=1).tolist()


@pytest.mark.parametrize("cluster", [None, "team"])
def test_top_k_resamples_lists_or_clusters_of_them(scored, seen, cluster):
    rows = scored.with_columns(team=pl.col("user") % 7, w=pl.col("user") % 3 + 1.0)
    rows = rows.filter(pl.col("y").max().over("user") > 0)
    options = {"metrics": pe.metric("ndcg", k=3), "sample_weight": "w"}
    pe.evaluate(
        rows, "y", "p", query="user", cluster=cluster, ci=0.9, method="bootstrap", n_resamples=DRAWS, seed=5, **options
    )
    expected = pe.evaluate(copies(rows, cluster or "user"), "y", "p", by="draw", query=["user", "copy"], **options)
    np.testing.assert_allclose(seen[0].draws[0], expected["value"])


def test_a_list_across_clusters_is_refused(scored):
    with pytest.raises(pe.InputError, match="all rows of a query must be in one cluster"):
        pe.evaluate(scored, "y", "p", metrics="ndcg", query="user", cluster="tied", ci=0.9)


def test_a_mean_gets_the_interval_of_scipy():
    errors = np.random.default_rng(0).lognormal(size=100)
    result = pe.evaluate(
        pl.DataFrame({"y": errors, "p": 0}), "y", "p", metrics="mae", method="bootstrap", ci=0.9, n_resamples=200_000
    )
    peer = stats.bootstrap([errors], np.mean, confidence_level=0.9, n_resamples=200_000, batch=10_000, random_state=0)
    ratios = (np.array(result.select("lower", "upper").row(0)) - errors.mean()) / (
        np.array(peer.confidence_interval) - errors.mean()
    )
    # Ours is widened, as for Student's t with few degrees of freedom.
    assert ratios[0] == pytest.approx(ratios[1], abs=0.015)
    assert 1 < ratios[0] < 1.15


def test_few_clusters_get_about_students_interval():
    means = 10 + stats.norm.ppf(np.linspace(0.1, 0.9, 6))
    rows = pl.DataFrame({"y": means.repeat(30), "p": 0, "day": np.arange(6).repeat(30)})
    result = pe.evaluate(rows, "y", "p", metrics="mae", method="bootstrap", ci=0.95, cluster="day", n_resamples=20_000)
    assert result.select("lower", "upper").row(0) == pytest.approx(
        stats.t.interval(0.95, 5, 10, stats.sem(means)), abs=0.05
    )


BOOTSTRAP = {"ci": 0.9, "method": "bootstrap", "n_resamples": 50}


def test_a_slice_has_the_same_draws_on_every_path_and_in_any_company(scored, run):
    metrics = ["roc_auc", "r2", pe.metric(weighted_bias, higher_is_better=False), "calibration_error"]
    options = BOOTSTRAP | {"sample_weight": "w", "cluster": "user"}
    together = run(pe.evaluate, scored, "y", {"q": pl.col("p") ** 2, "p": "p"}, metrics=metrics, by="g", **options)
    for group, metric in zip(["mid", None, "big", "mid"], metrics, strict=True):
        chosen = pl.col("g").eq_missing(group)
        alone = pe.evaluate(scored.filter(chosen), "y", "p", metrics=metric, **options)
        assert alone["lower"].item() < alone["upper"].item()
        assert_frame_equal(together.filter(chosen, model="p", metric=alone["metric"].item()).drop("g"), alone)


@pytest.mark.parametrize("cluster", [None, "cluster"])
def test_slices_of_one_size_and_the_size_of_batches_change_nothing(scored, monkeypatch, cluster):
    rows = scored.with_columns(
        g=pl.int_range(600) % 4, cluster=pl.col("user") % 6, w=pl.col("p") * 1e20 ** (pl.int_range(600) % 4)
    )
    options = {"metrics": ["ks", "max_error", pe.metric("f1", average="macro")], "cluster": cluster, **BOOTSTRAP}
    rows = rows.with_columns(called=(pl.col("tied") > 0).cast(pl.Int8))
    together = pe.evaluate(rows, "y", "called", by="g", sample_weight="w", **options)
    monkeypatch.setattr(replicates, "_MOST_NUMBERS", 2000)
    assert_frame_equal(pe.evaluate(rows, "y", "called", by="g", sample_weight="w", **options), together)


def test_dropped_and_weightless_rows_are_as_if_absent(scored):
    rows = scored.with_columns(
        p=pl.when(pl.col("tied") != 2).then("p"), user=pl.when(pl.col("user") > 1).then("user"), w=pl.col("w").sign()
    )
    options = {"metrics": ["roc_auc", "brier"], "cluster": "user", **BOOTSTRAP}
    dropped = pe.evaluate(rows, "y", "p", missing="drop", sample_weight="w", **options)
    clean = rows.drop_nulls(["p", "user"]).filter(pl.col("w") > 0).with_columns(pl.col("user").cast(pl.String))
    assert_frame_equal(dropped.drop("n"), pe.evaluate(clean, "y", "p", **options).drop("n"))


def test_memory_does_not_grow_with_the_resamples(monkeypatch):
    monkeypatch.setattr(replicates, "_MOST_NUMBERS", 2**17)
    random = np.random.default_rng(0)
    rows = pl.DataFrame({"y": random.random(5000) < 0.1, "p": random.random(5000)})
    peaks = []
    for n_resamples in 20, 200, 2000:
        tracemalloc.start()
        pe.evaluate(rows, "y", "p", metrics="roc_auc", **BOOTSTRAP | {"n_resamples": n_resamples})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2 * peaks[1]


def test_a_slice_too_large_to_resample_is_refused():
    rows = pl.LazyFrame().select(p=pl.int_range(2_000_000)).with_columns(y=pl.col("p") % 2)
    limit = f"{256 + 32 * pl.thread_pool_size()}MiB"
    with pytest.raises(pe.InputError, match="too little for the bootstrap, which needs all 2,000,000 rows"):
        pe.evaluate(rows, "y", "p", metrics="mae", method="bootstrap", ci=0.95, memory_limit=limit).collect()
