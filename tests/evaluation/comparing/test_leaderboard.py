from itertools import combinations

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import plframe_eval as pe
from benchmarks.rankings import CONTESTS, Contest, holding
from plframe_eval.uncertainty import rank_ranges
from plframe_eval.uncertainty.delta import pair_sums

MODELS = ["a", "b", "c", "d"]
RANKS = ["rank", "model", "best_rank", "worst_rank"]
OWN = pe.metric(lambda y, p: (y - p).abs().median(), name="own", higher_is_better=False)


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    n = 600
    y = random.random(n) < 0.4
    skills = dict(zip(MODELS, [0.2, 1.5, 1.6, 3], strict=True))
    scores = {model: 1 / (1 + np.exp(skill / 2 - random.normal(skill * y))) for model, skill in skills.items()}
    keys = {name: random.integers(0, count, n) for name, count in {"g": 2, "task": 3, "user": 40, "day": 30}.items()}
    return pl.DataFrame({"y": y.astype(int), "w": random.uniform(1, 3, n), **scores, **keys})


def test_the_ranges_follow_from_students_tests_and_holms_steps():
    random = np.random.default_rng(1)
    errors = {f"m{at}": random.normal(20 + mean, 1, 400) for at, mean in enumerate([0.5, 0, 0.05, 1, 0.55, 0.3])}
    p_values = {pair: stats.ttest_rel(*map(errors.get, pair)).pvalue for pair in combinations(errors, 2)}
    wins = []
    for step, pair in enumerate(sorted(p_values, key=p_values.get)):
        if p_values[pair] * (len(p_values) - step) >= 0.05:
            break
        wins.append(sorted(pair, key=lambda model: errors[model].mean()))
    winners, losers = zip(*wins, strict=True)
    order = sorted(errors, key=lambda model: errors[model].mean())
    expected = [(at, model, 1 + losers.count(model), 6 - winners.count(model)) for at, model in enumerate(order, 1)]
    board = pe.leaderboard(pl.DataFrame({"y": 0, **errors}), "y", list(errors), metric="mae")
    assert board.columns == ["rank", "model", "value", "lower", "upper", "best_rank", "worst_rank", "n"]
    assert board[RANKS].rows() == expected


OPTIONS = {
    "clusters": {"metric": "roc_auc", "cluster": "user", "sample_weight": "w", "by": "g"},
    "plain": {"metric": "log_loss"},
    "counts": {"metric": "f1", "threshold": dict(zip(MODELS, [0.4, 0.5, 0.6, 0.5], strict=True)), "by": "g"},
    "strata": {"metric": "brier", "within": "task", "within_weight": "equal", "cluster": "user"},
    "time": {"metric": "mae", "time": "day", "cluster": "user", "by": "g"},
    "ranks": {"metric": "spearman"},
    "lists": {"metric": "ndcg@3", "query": "user", "by": "g"},
    "bootstrap": {"metric": OWN, "n_resamples": 40, "by": "g", "time": "day"},
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_all_pairs_at_once_are_the_pairs_one_by_one(rows, options, monkeypatch):
    # The pairs then take several passes, and the rows several blocks.
    monkeypatch.setattr(pair_sums, "_MOST_SUMS", 200)
    monkeypatch.setattr(pair_sums, "_NUMBERS_AT_ONCE", 256)
    together = pe.compare(rows, "y", MODELS, pairs="all", adjust="none", **options)
    for position, baseline in enumerate(MODELS[:-1]):
        own_options = dict(options)
        if "threshold" in options:
            own_options["threshold"] = {model: options["threshold"][model] for model in MODELS[position:]}
        alone = pe.compare(rows, "y", MODELS[position:], adjust="none", **own_options)
        assert alone["p_value"].count()
        assert_frame_equal(together.filter(baseline=baseline), alone, rel_tol=1e-7, abs_tol=1e-12)


def test_all_pairs_come_in_order_and_are_adjusted_together(rows):
    models = {"a": "a", "b": "b", "twin": "b"}
    tests = pe.compare(rows, "y", models, metric=["roc_auc", "brier"], pairs="all", adjust="bonferroni")
    pairs = [("b", "a"), ("twin", "a"), ("twin", "b")]
    assert tests["model", "baseline", "metric"].rows() == [
        (*pair, name) for pair in pairs for name in ("roc_auc", "brier")
    ]
    assert tests["method"].to_list()[:2] == ["delong", "delta"]
    assert tests["p_adjusted"][0] == pytest.approx(6 * tests["p_value"][0], abs=0)
    assert tests["lower", "upper"].rows()[4:] == [(0, 0)] * 2


@pytest.mark.parametrize("name", ["clusters", "lists", "bootstrap"])
def test_it_has_the_values_of_evaluate_wherever_it_runs(rows, run, name):
    options = dict(OPTIONS[name])
    board = run(pe.leaderboard, rows, "y", MODELS, **options)
    assert_frame_equal(board, pe.leaderboard(rows, "y", MODELS, **options))
    values = pe.evaluate(rows, "y", MODELS, metrics=options.pop("metric"), ci=0.95, **options)
    shared = ["g", "model", "value", "lower", "upper", "n"]
    assert_frame_equal(board[shared].sort("g", "model"), values[shared])


def test_long_results_without_a_truth_rank_as_wide_ones_do(rows):
    right = rows.select("g", *(((pl.col(model) > 0.5) == pl.col("y")).alias(model) for model in MODELS))
    long = right.with_row_index("question").unpivot(MODELS, index=["question", "g"], variable_name="model")
    board = pe.leaderboard(long.lazy(), None, "value", metric="mean", by=["g", "model"], on="question").collect()
    assert_frame_equal(board, pe.leaderboard(right, None, MODELS, metric="mean", by="g"))
    lower_is_better = pe.leaderboard(right, None, MODELS, metric=pe.metric("mean", higher_is_better=False))
    assert (board["model"][0], lower_is_better["model"][0]) == ("d", "a")


def test_stand_ins_correct_long_results_as_they_do_wide_ones(rows):
    is_labelled = pl.int_range(pl.len()) % 3 == 0
    wide = rows.with_row_index("row").with_columns(
        *(pl.col(model).round(1).alias(f"{model} judged") for model in MODELS),
        pl.when(is_labelled).then(pl.col(MODELS)),
    )
    long = pl.concat(wide.select("row", model=pl.lit(model), true=model, judge=f"{model} judged") for model in MODELS)
    board = pe.leaderboard(long, None, "true", metric="mean", by="model", on="row", proxy={"true": "judge"})
    proxy = {model: f"{model} judged" for model in MODELS}
    assert_frame_equal(board, pe.leaderboard(wide, None, MODELS, metric="mean", proxy=proxy))
    alone = pe.leaderboard(wide, None, MODELS, metric="mean", missing="drop").sort("model")
    board = board.sort("model")
    assert (board["upper"] - board["lower"] < 0.8 * (alone["upper"] - alone["lower"])).all()


def test_ties_share_a_rank_and_an_undefined_value_has_none(rows):
    models = {"never": pl.col("a") * 0, "b": "b", "d": "d", "twin": pl.col("d") + 0}
    board = pe.leaderboard(rows, "y", models, metric="precision", threshold=0.5)
    assert board[RANKS].rows() == [(1, "d", 1, 2), (1, "twin", 1, 2), (3, "b", 3, 3), (None, "never", None, None)]


@pytest.mark.parametrize("options", [{}, {"within": "task"}, {"cluster": "user"}, {"by": "g"}], ids=str)
def test_too_few_rows_leave_every_rank_open(rows, options):
    board = pe.leaderboard(rows.head(4), "y", MODELS, metric="brier", **options)
    assert set(board["best_rank", "worst_rank"].rows()) == {(1, 4)}
    empty = pe.leaderboard(rows.clear(), "y", MODELS, metric="brier", **options)
    assert empty.schema == board.schema
    assert (empty.height, empty["rank"].count()) == (0 if "by" in options else 4, 0)


def test_a_model_cannot_rise_by_skipping_rows(rows):
    is_right = (pl.col("a") > 0.5) == pl.col("y")
    options = {"metric": "accuracy", "threshold": 0.5, "missing": "drop"}
    with pytest.raises(pe.InputError, match=r'"a" has no score in \d+ rows that another model scored'):
        pe.leaderboard(rows.with_columns(pl.when(is_right).then("a")), "y", MODELS, **options)
    holed = rows.with_columns(pl.when(pl.col("user") > 3).then(pl.col(MODELS)), pl.when(pl.col("day") > 3).then("y"))
    assert_frame_equal(*(pe.leaderboard(frame, "y", MODELS, **options) for frame in (holed, holed.drop_nulls())))


def test_a_model_cannot_rise_by_leaving_a_stratum_undefined(rows):
    models = {"shy": pl.when(pl.col("task") == 0).then("y").otherwise(0.0), "a": "a", "d": "d"}
    board = pe.leaderboard(rows, "y", models, metric="precision", threshold=0.5, within="task")
    assert board["value"][2] == 1
    assert board[RANKS].rows() == [(1, "d", 1, 2), (2, "a", 2, 3), (None, "shy", 1, 3)]


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ("a", {"metric": "brier"}, "needs two models at least"),
        (MODELS, {"metric": ["brier", "mae"]}, "ranks by one metric"),
        (MODELS, {"metric": "bias"}, "cannot say which is best"),
        (MODELS, {"metric": "f1", "threshold": 0.5, "average": "per_class"}, "a value for each class"),
        (MODELS, {"metric": "brier", "by": pl.col("g").alias("rank")}, "rank"),
    ],
)
def test_what_cannot_be_ranked_is_refused(rows, models, options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.leaderboard(rows, "y", models, **options)


def held(contest, **changed):
    return holding(pe.leaderboard(contest.draw(400), **contest.arguments | changed), contest)


def test_the_simulation_catches_unadjusted_tests_and_forgotten_clusters(monkeypatch):
    assert held(CONTESTS["8 equal models, 50 clusters of 10"], cluster=None) < 0.5
    monkeypatch.setattr(rank_ranges, "adjusted", lambda p_values, _: p_values)
    assert held(Contest((0.7,) * 8, 200)) < 0.7


@pytest.mark.parametrize(
    "name",
    [
        "8 equal models, 500 questions",
        "8 models in near ties",
        "4 tied pairs, far apart",
        "8 equal models, 20 questions",
        "8 equal models, 8 clusters of 25",
        "ROC AUC, 8 equal models, about 10 positives",
    ],
)
def test_the_ranges_hold_together(name):
    assert held(CONTESTS[name]) >= 0.93


def test_the_ranges_hold_where_luck_lasts_for_days():
    contest = CONTESTS["The same, luck correlated 0.7 with the day before's"]
    assert holding(pe.leaderboard(contest.draw(400), **contest.arguments | {"time": None}), contest) < 0.8
    assert holding(pe.leaderboard(contest.draw(400), **contest.arguments), contest) > 0.93


def test_more_pairs_and_strata_than_memory_holds_are_refused():
    contest = Contest((0.7,) * 20, 2000)
    with pytest.raises(pe.InputError, match="190 pairs of models in each of 2,000 slices or strata"):
        pe.leaderboard(contest.draw(1), **contest.arguments, within="cluster", memory_limit="256MiB")
