import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import plframe_eval as pe
from benchmarks.rankings import PILOTS, planned_power

PAIR = "y", ["old", "new"]


@pytest.fixture(scope="module")
def pilot():
    random = np.random.default_rng(0)
    old, new = random.normal(20, 1, (2, 2000))
    return pl.DataFrame({"y": 0.0, "old": old, "new": new, "row": range(2000)}).with_columns(g=pl.col("row") % 2)


@pytest.mark.parametrize(("power", "ci"), [(0.8, 0.95), (0.95, 0.99)])
def test_a_large_pilot_gives_the_textbook_size(pilot, power, ci):
    z = stats.norm.ppf([power, (1 + ci) / 2]).sum()
    expected = (z * (pilot["new"] - pilot["old"]).std() / 0.05) ** 2
    sizes = pe.sample_size(pilot, *PAIR, metric="mae", difference=-0.05, power=power, ci=ci)
    assert sizes.columns == ["metric", "n_units", "n_rows"]
    assert sizes.row(0)[1:] == pytest.approx([expected] * 2, rel=0.01)


@pytest.mark.parametrize("options", [{}, {"within": "g"}], ids=str)
def test_copies_of_a_row_are_one_unit(pilot, run, options):
    options = {"metric": "mae", "difference": 0.1, **options}
    plain = pe.sample_size(pilot, *PAIR, **options)
    clustered = run(pe.sample_size, pl.concat([pilot] * 3), *PAIR, cluster="row", **options)
    assert clustered["n_units"].item() == pytest.approx(plain["n_units"].item(), rel=0.01)
    assert clustered["n_rows"].item() == 3 * clustered["n_units"].item()


def test_lists_are_the_units_of_a_top_k_metric(pilot):
    lists = pilot.with_columns(y="g", user=pl.col("row") // 10)
    sizes = pe.sample_size(lists, *PAIR, metric="ndcg@3", query="user", difference=0.02)
    assert sizes["n_rows"].item() == 10 * sizes["n_units"].item()


def test_slices_metrics_and_long_pilots(pilot):
    options = {"metric": ["mae", "mse"], "difference": {"mae": 0.1, "mse": 1}}
    long = pilot.unpivot(["old", "new"], index=["y", "row", "g"], variable_name="model")
    sizes = pe.sample_size(long, "y", "value", by=["g", "model"], on="row", **options)
    assert_frame_equal(
        sizes.filter(g=1, metric="mse").drop("g"), pe.sample_size(pilot.filter(g=1), *PAIR, metric="mse", difference=1)
    )


def test_a_pilot_without_a_disagreement_only_bounds_how_often_they_come():
    def planned(n_rows):
        right = pl.DataFrame({"y": 1, "old": np.arange(n_rows) % 4 > 0}).with_columns(pl.col("old").cast(int))
        frame = right.with_columns(new="old")
        return pe.sample_size(frame, *PAIR, metric="accuracy", difference=0.01)["n_rows"].item()

    # The variance is that of 3.84 disagreements in the pilot, or of the 1% that the difference itself takes.
    assert [planned(40), planned(4000)] == pytest.approx([7.85 * 3.84 / 40 / 0.01**2, 7.85 / 0.01], rel=0.1)


@pytest.mark.parametrize(("n_rows", "options"), [(0, {}), (4, {}), (100, {"cluster": "g"}), (0, {"cluster": "g"})])
def test_a_pilot_that_supports_no_test_gives_nulls(pilot, n_rows, options):
    sizes = pe.sample_size(pilot.head(n_rows), *PAIR, metric="mae", difference=0.1, **options)
    assert sizes.rows() == [("mae", None, None)]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"difference": 0}, "not 0"),
        ({"difference": {"mse": 1}}, "no metric here"),
        ({"difference": "large"}, "difference"),
        ({"power": 80}, "a chance from 0.5"),
        ({"y_score": ["old", "new", "row"]}, "two models"),
    ],
)
def test_a_wrong_argument_is_refused(pilot, changed, message):
    with pytest.raises(pe.InputError, match=message):
        pe.sample_size(pilot, "y", **{"y_score": ["old", "new"], "metric": "mae", "difference": 1} | changed)


def test_percentage_points_are_not_taken_for_a_share():
    results = pl.DataFrame({"a": [1, 0, 1, 1] * 9, "b": [1, 1, 0, 1] * 9})
    with pytest.raises(pe.InputError, match=r'"mean" runs from 0 to 1 .* such as 0.02'):
        pe.sample_size(results, None, ["a", "b"], metric="mean", difference=2)
    in_percent, as_share = (
        pe.sample_size(results * scale, None, ["a", "b"], metric="mean", difference=0.02 * scale) for scale in (100, 1)
    )
    assert_frame_equal(in_percent, as_share)


def test_the_simulation_catches_too_small_a_sample():
    assert planned_power(PILOTS["Accuracy 0.70 and 0.75, pilot of 500"], 500, power=0.6)[0] < 0.7


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("Accuracy 0.70 and 0.75, pilot of 500", 0.86),
        ("The same, 8 clusters of 5", 0.95),
        ("The same, pilot of 30, often without a disagreement", 1),
        ("ROC AUC 0.77 and 0.82, pilot of 300", 0.86),
    ],
)
def test_the_planned_test_has_its_power(name, most):
    assert 0.76 <= planned_power(PILOTS[name], 500)[0] <= most


def test_a_small_pilot_of_skewed_errors_is_not_taken_at_its_word(monkeypatch):
    contest = PILOTS["The same, pilot of 15"]
    assert planned_power(contest, 1000)[0] >= 0.76
    monkeypatch.setattr("plframe_eval.evaluation.comparing.sample_size._UNITS_PER_FREEDOM", 1)
    assert planned_power(contest, 1000)[0] < 0.75
