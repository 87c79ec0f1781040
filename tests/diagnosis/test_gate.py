import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from benchmarks import verdicts

RANDOM = np.random.default_rng(0)
ROWS = pl.DataFrame({"y": RANDOM.normal(size=400), "e": RANDOM.normal(size=400), "part": [0, 1] * 200}).with_columns(
    good=pl.col("y") + pl.col("e") / 2, bad=pl.col("y") + pl.col("e").reverse()
)


@pytest.mark.parametrize(("metric", "sign"), [("mae", 1), ("r2", -1)])
def test_the_verdict_turns_at_the_intervals_ends(metric, sign):
    tests = pe.compare(ROWS, "y", ["good", "bad"], metric=metric, looks=None)
    least, most = sorted(sign * bound for bound in tests.select("lower", "upper").row(0))
    margins = {0: "fail", least - 1e-9: "fail", least + 1e-9: "undecided", most - 1e-9: "undecided", most: "pass"}
    for margin, verdict in margins.items():
        result = pe.gate(ROWS, "y", ["good", "bad"], metric=metric, margin=margin)
        assert_frame_equal(result, tests.with_columns(verdict=pl.lit(verdict)))
    assert pe.gate(ROWS, "y", ["bad", "good"], metric=metric, margin=-least / 2)["verdict"].item() == "pass"


def test_each_slice_and_metric_has_its_verdict(run):
    result = run(pe.gate, ROWS, "y", ["good", "bad"], metric=["mae", "r2"], margin={"mae": 5, "r2": 0}, by="part")
    assert result["verdict"].to_list() == ["pass", "fail"] * 2


@pytest.mark.parametrize("by", [None, "part"])
@pytest.mark.parametrize("height", [0, 1])
def test_no_rows_or_too_few_never_pass(by, height):
    for rows in ROWS.head(height), ROWS.head(height).lazy():
        result = pe.gate(rows, "y", {"old": "good", "new": "good"}, metric="mae", margin=100, by=by).lazy().collect()
        assert result["verdict"].to_list() == ["undecided"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": float("nan")}, "margin must be a finite number"),
        ({"margin": {"mse": 1}}, 'names "mse", which is no metric here'),
        ({"looks": 0}, "looks must be a whole number"),
        ({"margin": {}}, 'has none for "mae"'),
        ({"metric": "flag_rate", "threshold": 0}, "neither a higher nor a lower"),
        ({"by": "prat"}, '^gate: the frame has no column "prat"'),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.gate(ROWS, "y", ["good", "bad"], **{"metric": "mae"} | options)


def verdict(rows, models, **options):
    return pe.gate(rows, "y", models, **options)["verdict"].item()


@pytest.mark.parametrize(("looks", "least", "most"), [(None, 0, 0.05), (12, 0, 0.05), (1, 0.12, 1)])
def test_asking_again_and_again_gives_no_more_false_verdicts(looks, least, most):
    given = verdicts.daily_verdicts(400, 0, days=12, rows_a_day=40, looks=looks)
    assert least <= given.is_not_null().mean() <= most


def test_a_real_gain_passes_as_the_rows_arrive():
    assert (verdicts.daily_verdicts(200, -0.3, days=12, rows_a_day=40) == "pass").sum() >= 170


def test_fewer_looks_give_narrower_bounds_that_agree_with_their_p_values():
    tables = [pe.gate(ROWS, "y", ["good", "bad"], metric="mae", looks=looks) for looks in (1, 5, 10**6, None)]
    once, five, very_many, any_number = (table["lower"].item() for table in tables)
    assert once > five > very_many == any_number
    for looks in 5, None:
        few = pe.compare(ROWS.head(60), "y", ["good", "bad"], metric="mae", looks=looks)["p_value"].item()
        at_that_level = pe.compare(ROWS.head(60), "y", ["good", "bad"], metric="mae", looks=looks, ci=1 - few)
        assert at_that_level["lower"].item() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("looks", [None, 1])
def test_agreement_on_few_rows_is_no_pass(looks):
    assert (verdicts.rare_disagreement(500, 10, looks=looks) == "pass").mean() <= 0.025


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("roc_auc", {}),
        ("average_precision", {}),
        ("log_loss", {}),
        ("recall", {"threshold": 0.5}),
        ("ndcg", {"query": "list"}),
        (pe.metric("expected_cost", cost_fn="amount"), {"threshold": 0.5}),
    ],
)
@pytest.mark.parametrize("more", [{}, {"cluster": "list"}, {"within": "month"}, {"time": "day"}])
def test_a_copy_passes_on_many_rows_and_not_on_few(metric, options, more):
    random, n = np.random.default_rng(0), 40_000
    p, row = random.random(n), np.arange(n)
    rows = pl.DataFrame({"y": random.random(n) < p, "p": p, "copy": p, "list": row // 4, "month": row // 4 % 2})
    rows = rows.with_columns(day=row // 4 % 9, amount=2.0)
    options = {"metric": metric, "margin": 0.02, **options, **more}
    assert verdict(rows, ["p", "copy"], **options) == "pass"
    assert verdict(rows.head(60), ["p", "copy"], **options) == "undecided"


def test_clusters_that_all_agree_count_once_each():
    rows = pl.DataFrame({"y": [True, False] * 5000, "old": [True] * 10_000}).with_columns(
        new="old", site=pl.int_range(10_000) % 7
    )
    assert verdict(rows, ["old", "new"], metric="accuracy", margin=0.01) == "pass"
    assert verdict(rows, ["old", "new"], metric="accuracy", margin=0.01, cluster="site") == "undecided"


def test_one_costly_row_that_was_not_seen_could_undo_a_pass():
    y = np.arange(2000) < 10
    rows = pl.DataFrame({"y": y, "old": y, "new": y, "amount": 1000.0, "fee": np.where(np.arange(2000) < 100, 1, 0)})
    cost = pe.metric("expected_cost", cost_fn="amount", cost_tn="fee")
    assert verdict(rows, ["old", "new"], metric=cost, margin=0.1) == "undecided"


def test_what_is_clear_is_decided_without_any_spread():
    random = np.random.default_rng(0)
    p = random.random(20_000)
    rows = pl.DataFrame({"y": random.random(20_000) < p, "p": p, "squared": p**2, "narrow": p.astype(np.float32)})
    assert verdict(rows, ["p", "squared"], metric="roc_auc", margin=0.01) == "pass"
    assert verdict(rows, ["p", "narrow"], metric="accuracy", threshold=0.5, margin=0.01) == "pass"
    assert verdict(rows, {"old": "p", "new": "p"}, metric="log_loss") == "pass"
    found = pl.DataFrame({"y": [True] * 60, "all": True, "none": False})
    assert verdict(found, ["all", "none"], metric="recall", margin=0.01) == "fail"
    assert verdict(found, ["none", "all"], metric="recall", margin=0.01) == "pass"


OWN_LOSS = pe.metric(
    lambda y, p, sample_weight: ((y - p) ** 2).dot(sample_weight) / sample_weight.sum(),
    name="own",
    higher_is_better=False,
)


@pytest.mark.parametrize("metric", ["log_loss", "brier", "mse", OWN_LOSS])
@pytest.mark.parametrize("more", [{}, {"within": "part"}, {"cluster": "part"}, {"sample_weight": "p"}])
def test_a_sample_without_the_rare_outcome_cannot_favour_the_surer_model(metric, more):
    rows = pl.DataFrame({"y": 0, "p": np.linspace(0.001, 0.005, 200), "part": np.arange(200) % 20})
    models = {"old": "p", "new": pl.col("p") / 1000}
    assert verdict(rows, models, metric=metric, looks=1, **more) == "undecided"
    if "within" not in more:
        assert verdict(rows, models, metric="calibration_error", looks=1, **more) == "undecided"


def test_nor_can_a_sample_of_one_class_among_several():
    p = np.linspace(0.001, 0.005, 200)
    scores = {name: np.column_stack([1 - 2 * rare, rare, rare]) for name, rare in [("old", p), ("new", p / 1000)]}
    assert verdict(pl.DataFrame({"y": 0, **scores}), ["old", "new"], metric="log_loss") == "undecided"


@pytest.mark.parametrize("metric", ["log_loss", "brier"])
@pytest.mark.parametrize("ordinary", [0.5, 0.05])
def test_nor_can_one_that_lacks_it_only_where_the_models_differ(metric, ordinary):
    rare, is_rare = np.linspace(0.001, 0.005, 1000), np.arange(1000) < 200
    y = ~is_rare & (np.arange(1000) % round(1 / ordinary) == 0)
    rows = pl.DataFrame(
        {"y": y, "old": np.where(is_rare, rare, ordinary), "new": np.where(is_rare, rare / 1000, ordinary)}
    )
    assert verdict(rows, ["old", "new"], metric=metric, looks=1) == "undecided"


@pytest.mark.parametrize("metric", ["poisson_deviance", pe.metric("tweedie_deviance", power=1.5)])
def test_nor_can_claims_that_are_all_zero(metric):
    rows = pl.DataFrame({"y": 0.0, "old": np.linspace(1, 5, 200)}).with_columns(new=pl.col("old") / 1000)
    assert verdict(rows, ["old", "new"], metric=metric) == "undecided"


def test_nor_can_one_that_lacks_one_class_of_three():
    y = np.arange(200) % 2
    rares = {"old": np.linspace(0.005, 0.015, 200), "new": np.full(200, 1e-7)}
    scores = {name: np.column_stack([(1 - rare) / 2, (1 - rare) / 2, rare]) for name, rare in rares.items()}
    assert verdict(pl.DataFrame({"y": y, **scores}), ["old", "new"], metric="log_loss") == "undecided"


def test_an_outcome_that_was_never_seen_may_come_a_cluster_at_a_time():
    rows = pl.DataFrame({"y": 0, "p": np.linspace(0.01, 0.02, 4000), "user": np.arange(4000) // 200})
    models = {"old": "p", "new": pl.col("p") / 10}
    assert verdict(rows, models, metric="log_loss", looks=1) == "pass"
    assert verdict(rows, models, metric="log_loss", looks=1, cluster="user") == "undecided"


def test_a_challenger_does_not_pass_on_the_rows_that_it_chose_to_score(run):
    rows = ROWS.with_columns(picky=pl.when(pl.int_range(400) < 100).then("good").otherwise(float("nan")))
    table = run(pe.gate, rows, "y", ["bad", "picky", "good"], metric="mae", missing="drop")
    assert table.select("n", "n_unscored", "verdict").rows() == [(100, 300, "undecided"), (400, 0, "pass")]
    table = pe.gate(rows, "y", ["picky", "good", "bad"], metric="mae", margin=0.1, missing="drop", within="part")
    assert table.select("n_unscored", "baseline_n_unscored", "verdict").rows() == [(0, 300, "pass"), (0, 300, "fail")]


def test_nor_on_the_strata_in_which_it_has_a_value():
    row = np.arange(6000)
    y, month = row // 12 % 2 == 0, row % 12
    rows = pl.DataFrame({"y": y, "old": y | (row // 12 % 5 == 0), "new": y & (month == 0), "month": month})
    table = pe.gate(rows, "y", ["old", "new"], metric="precision", within="month")
    assert table.select(pl.col("lower") > 0, "n_unscored", "verdict").row(0) == (True, 5500, "undecided")


@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_nor_on_the_classes_that_it_ever_predicts(average):
    y = np.arange(3000) % 3
    old = np.where(np.arange(3000) % 10 < 6, (y + 1) % 3, y)
    rows = pl.DataFrame({"y": y, "old": old, "new": np.minimum(y, 1)})
    table = pe.gate(rows, "y", ["old", "new"], metric="precision", average=average, margin=1)
    assert table.select(pl.col("difference") > 0, "n_unscored", "verdict").row(0) == (True, 1000, "undecided")


@pytest.mark.parametrize("n_classes", [2, 3, 40])
def test_scores_by_class_that_are_sure_and_never_wrong_do_not_pass_on_few_rows(n_classes):
    """One miss in these 1,000 rows would cost the challenger 0.02, which is several times its lead."""
    y = np.arange(1000) % n_classes
    new = np.where(y[:, None] == np.arange(n_classes), 1 - 1e-9 * (n_classes - 1), 1e-9)
    rows = pl.DataFrame({"y": y, "old": new * 0.995 + 0.005 / n_classes, "new": new})
    assert pe.gate(rows, "y", ["old", "new"], metric="log_loss")["verdict"].item() == "undecided"
    assert pe.evaluate(rows, "y", "new", metrics="log_loss", ci=0.95)["upper"].item() > 0.02


@pytest.mark.parametrize("n_surprises", [0, 8, 9, 10])
def test_surprises_among_less_sure_rows_do_not_speak_for_the_surest(n_surprises):
    new = np.repeat([1e-9, 0.05, 0.7], [1600, 200, 200])
    y = np.r_[np.zeros(1600, bool), np.arange(200) < n_surprises, np.arange(200) < 140]
    rows = pl.DataFrame({"y": y, "old": np.maximum(new, 0.01), "new": new})
    assert pe.gate(rows, "y", ["old", "new"], metric="log_loss")["verdict"].item() == "undecided"


@pytest.mark.parametrize("cost", [100, "amount"])
def test_the_cost_of_the_top_rows_allows_for_a_miss_that_the_sample_lacks(cost):
    """All 8 positives are found. Each that was missed would add 0.1, and the score limit of none is 3.84."""
    y = np.arange(1000) < 8
    rows = pl.DataFrame({"y": y, "s": np.where(y, 0.9, np.linspace(0, 0.5, 1000)), "amount": 100.0})
    interval = pe.evaluate(rows, "y", "s", metrics=pe.metric("expected_cost", cost_fn=cost, top=0.1), ci=0.95)
    assert interval["upper"].item() == pytest.approx(0.092 + 0.384, abs=0.002)
