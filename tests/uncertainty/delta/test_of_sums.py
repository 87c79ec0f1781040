import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

import plframe_eval as pe
from tests.uncertainty.delta.widths import assert_as_wide_as_the_bootstrap, drawn

OPTIONS = {"sample_weight": "w", "cluster": "user", "ci": 0.9}
COST = pe.metric("expected_cost", top=0.3, cost_fn="amount", cost_tp=0.5)
BINNED = [
    pe.metric("calibration_error", n_bins=7, strategy="quantile", name="quantile"),
    pe.metric("calibration_error", n_bins=200, name="fine"),
]


def by_definition(rows):
    y, p, w, amount = (rows[name].to_numpy() for name in ("y", "y a", "w", "amount"))
    below, tied = (p[:, None] > p) @ w / w.sum(), (p[:, None] == p) @ w / w.sum()
    called = ((0.3 - (1 - below - tied)) / tied).clip(0, 1)
    cost = np.average(called * np.where(y, 0.5, 1) + (1 - called) * y * amount, weights=w)
    bins = (7 * below).astype(int), (np.arange(1, 201) / 200).searchsorted(p)
    return [cost, *(np.abs(np.bincount(one, w * (y - p))).sum() / w.sum() for one in bins)]


def by_scikit_learn(rows):
    columns = rows["kind"], rows["kind a"].to_numpy()
    return [score(*columns, sample_weight=rows["w"]) for score in (sk.d2_log_loss_score, sk.d2_brier_score)]


@pytest.mark.parametrize(
    ("truth", "metrics", "expected"),
    [("y", [COST, *BINNED], by_definition), ("kind", ["d2_log_loss", "d2_brier"], by_scikit_learn)],
)
def test_exact_values_and_one_interval_on_every_path(run, truth, metrics, expected):
    rows = drawn(400)
    kept, ignored = rows.filter(g=1), [rows.head(9).with_columns(w=0.0), rows.head(9).with_columns(w=None)]
    options = {"metrics": metrics, **OPTIONS}
    found = run(pe.evaluate, pl.concat([rows, *ignored]), truth, f"{truth} a", by="g", missing="drop", **options)
    found = found.filter(g=1).drop("g", "n")
    assert set(found["method"]) == {"delta"}
    assert found["value"].to_list() == pytest.approx(expected(kept), rel=1e-12)
    assert_frame_equal(found, pe.evaluate(kept.reverse(), truth, f"{truth} a", **options).drop("n"), rel_tol=1e-8)


@pytest.mark.parametrize(("truth", "metrics"), [("y", [COST, BINNED[0]]), ("kind", ["d2_log_loss", "d2_brier"])])
def test_the_width_is_the_bootstraps(truth, metrics):
    assert_as_wide_as_the_bootstrap(drawn(1200), truth, metrics, sample_weight="w", cluster="user")


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
@pytest.mark.parametrize("n_bins", [40, 80, 1000])
def test_few_rows_a_bin_do_not_fault_a_calibrated_model(n_bins, strategy):
    random, n = np.random.default_rng(0), 80 * 50
    rows = pl.DataFrame({"p": (p := random.uniform(0.2, 0.8, n)), "y": random.random(n) < p, "g": np.arange(n) // 80})
    metric = pe.metric("calibration_error", n_bins=n_bins, strategy=strategy)
    assert (pe.evaluate(rows, "y", "p", metrics=metric, by="g", ci=0.95)["lower"] == 0).mean() > 0.93


def test_whole_numbers_that_floats_cannot_tell_apart_are_cut_exactly():
    rows = drawn(40).with_columns(small=pl.int_range(40), huge=pl.int_range(40) + 2**62)
    found = pe.evaluate(rows, "y", ["small", "huge"], metrics=COST, ci=0.9, n_resamples=20)
    assert found["value"][1] == pytest.approx(found["value"][0], rel=1e-12)
    assert found["method"].to_list() == ["delta", "bootstrap"]


def test_slices_without_a_value_have_no_bounds():
    rows = drawn(40).with_columns(w=pl.col("g").cast(pl.Float64))
    for frame in rows, rows.filter(g=0), rows.clear():
        for truth, metrics in ("y", [COST, *BINNED]), ("kind", ["d2_brier"]):
            found = pe.evaluate(frame, truth, f"{truth} a", metrics=metrics, by="g", **OPTIONS)
            assert found["lower"].is_null().equals(found["g"] == 0)
            assert found["value"].is_null().equals(found["g"] == 0)


def test_a_formula_with_a_callback_reads_the_totals_that_were_planned():
    """Such a formula asks for new totals each time that it is built."""
    scores = [[0.1, 0.5, 0.4], [0.3, 0.3, 0.4], [0.6, 0.2, 0.2], [0.1, 0.2, 0.7]]
    rows = pl.DataFrame({"y": [[0], [1], [0, 2], [2]] * 5, "p": scores * 5, "w": [1.0, 2.0] * 10})
    result = pe.evaluate(rows, "y", "p", metrics="average_precision", average="samples", sample_weight="w", ci=0.9)
    assert result["value", "lower", "upper"].row(0) == pytest.approx((0.638889, 0.493699, 0.779335), abs=1e-6)
