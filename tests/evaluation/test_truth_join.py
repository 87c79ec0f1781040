import math

import numpy as np
import polars as pl
import pytest
import pytrec_eval

import plframe_eval as pe

LISTED = pl.DataFrame({"user": [1, 1, 3], "item": ["a", "b", "a"], "score": [2, 1, 5]})
TRUTH = pl.DataFrame({"user": [1, 2], "item": ["b", "a"], "stars": [4, 5]})
KEYS = {"query": "user", "item": "item"}
TREC = {
    "P_10": pe.metric("precision_at_k", k=10),
    "recall_10": pe.metric("recall_at_k", k=10),
    "success_10": pe.metric("hit_rate_at_k", k=10),
    "map_cut_10": pe.metric("average_precision_at_k", k=10),
    "ndcg_cut_10": pe.metric("ndcg", k=10),
    "map": pe.metric("average_precision_at_k", name="whole map"),
    "ndcg": pe.metric("ndcg", name="whole ndcg"),
    "recip_rank": pe.metric("reciprocal_rank"),
}


def by_user(rows, value):
    return {
        str(user): dict(zip(own["item"].cast(pl.String), own.select(value).to_series(), strict=True))
        for (user,), own in rows.partition_by("user", as_dict=True).items()
    }


def test_movielens_gives_trec_evals_values(published):
    ratings = published("movielens_ratings").select(user=pl.nth(0), item=pl.nth(1), rating=pl.nth(2))
    is_test = pl.Series(np.random.default_rng(0).random(ratings.height) < 0.3)
    grade = (pl.col("rating") * 2 - 7).clip(0).cast(pl.Int64).alias("grade")
    truth = ratings.filter(is_test).with_columns(grade)
    films = ratings.filter(~is_test).group_by("item").agg(popular=pl.len(), liked=pl.sum("rating"))
    lists = {}
    for model, longest in {"popular": 25, "liked": 7}.items():
        # trec_eval breaks ties by name, so there are none. Some users get a short list, and some get none.
        best = films.sort(model, "item", descending=True).head(longest).select("item", place=pl.row_index())
        rows = ratings.select(pl.col("user").unique()).join(best, how="cross")
        lists[model] = rows.filter(pl.col("place") < pl.col("user") % longest).with_columns(
            score=100.0 - pl.col("place")
        )

    joined = pe.join_truth(lists, truth, **KEYS, relevance="grade")
    users = truth.filter(grade > 0)["user"].unique().cast(pl.String)
    exponential = {"ndcg_cut_10": pe.metric("ndcg", k=10, gain="exponential")}
    for gain, metrics in [(grade, TREC), (2**grade - 1, exponential)]:
        found = pe.evaluate(joined, "relevance", list(lists), metrics=metrics.values(), query="user", missing="drop")
        judge = pytrec_eval.RelevanceEvaluator(by_user(truth, gain), set(metrics))
        runs = [judge.evaluate(by_user(rows, "score")) for rows in lists.values()]
        assert all(set(users) - set(run) for run in runs)
        expected = [
            np.mean([run[user][name] if user in run else 0 for user in users]) for run in runs for name in metrics
        ]
        assert found["value"].to_list() == pytest.approx(expected, rel=1e-12)
        assert set(found["n_queries"]) == {len(users)}


def test_every_pair_of_any_table_has_a_row(engine):
    other = LISTED.tail(1).with_columns(item=pl.lit("c").cast(pl.Categorical), score=0.5).cast({"user": pl.UInt8})
    repeated = pl.concat([TRUTH, TRUTH]).lazy()
    joined = pe.join_truth({"*": LISTED, "value": other.to_pandas()}, repeated, **KEYS, relevance="stars")
    assert joined.collect_schema().names() == ["user", "item", "relevance", "*", "value"]
    assert joined.collect(engine=engine).rows() == [
        (1, "a", 0, 2, None),
        (1, "b", 4, 1, None),
        (2, "a", 5, None, None),
        (3, "a", 0, 5, None),
        (3, "c", 0, None, 0.5),
    ]


def test_a_model_may_list_nothing_and_a_query_may_have_two_columns():
    empty = pl.DataFrame({"user": [], "item": [], "score": []})
    joined = pe.join_truth({"m": empty}, TRUTH, query=["user", pl.lit(0).alias("day")], item="item")
    assert joined.rows() == [(1, 0, "b", 1, None), (2, 0, "a", 1, None)]


@pytest.mark.parametrize(
    ("listed", "truth", "message"),
    [
        (pl.concat([LISTED, LISTED.head(1)]), TRUTH, 'in "m": user 1, item "a" is listed twice'),
        (LISTED, pl.concat([TRUTH, TRUTH.head(1).with_columns(pl.col("stars") - 1)]), "two different relevances"),
        (LISTED.with_columns(score=math.nan), TRUTH, "has a missing score"),
        (LISTED, TRUTH.with_columns(stars=None), "has a missing relevance"),
        (LISTED.with_columns(item=None), TRUTH, 'lacks "user" or "item"'),
        (LISTED.cast({"user": pl.String}), TRUTH, '"user" is Int64 in the truth, String in "m"'),
        (LISTED.drop("score"), TRUTH, 'no column "score"'),
        (LISTED.cast({"score": pl.String}), TRUTH, '"score" must hold numbers'),
        (LISTED, TRUTH.cast({"stars": pl.String}), '"stars" must hold numbers'),
        (LISTED.group_by("user").agg("item", pl.max("score")), TRUTH, "holds lists"),
    ],
)
def test_a_faulty_table_is_refused_whatever_is_read(listed, truth, message):
    with pytest.raises(pe.InputError, match=f"^join_truth.*{message}"):
        pe.join_truth({"m": listed.lazy()}, truth, **KEYS, relevance="stars").select(pl.len()).collect()


@pytest.mark.parametrize(("ranked", "message"), [(LISTED, "names each model"), ({"relevance": LISTED}, "two columns")])
def test_models_need_names_of_their_own(ranked, message):
    with pytest.raises(pe.InputError, match=message):
        pe.join_truth(ranked, TRUTH, **KEYS)
