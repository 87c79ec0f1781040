"""Judging a recommender: whom it is for decides the split, and what it must rank decides the score.

    python examples/recommender.py [RATINGS]

RATINGS is a MovieLens-style CSV or Parquet file whose first three columns are user, item and rating. Without one,
ratings are generated.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import plframe_eval as pe

MODEL = pe.Baseline(by=["item", "user"])
METRICS = ["precision@10", "recall@10", "ndcg@10", "map@10"]


def read_ratings(path: Path) -> pl.DataFrame:
    ratings = pl.scan_parquet(path) if path.suffix == ".parquet" else pl.scan_csv(path)
    return ratings.select(user=pl.nth(0), item=pl.nth(1), rating=pl.nth(2)).collect()


def make_ratings(users: int = 400, items: int = 2000) -> pl.DataFrame:
    """Some users are generous, some items are good, and the good ones are rated more often."""
    rng = np.random.default_rng(0)
    generosity, quality = rng.normal(0, 0.5, users), rng.normal(0, 0.35, items)
    fame = np.exp(2 * quality + rng.normal(size=items))
    user, item = np.nonzero(rng.random((users, items)) < 100 * fame / fame.sum())
    stars = 3.2 + generosity[user] + quality[item] + rng.normal(0, 0.8, len(user))
    return pl.DataFrame({"user": user, "item": item, "rating": stars.round().clip(1, 5)})


def errors_by_situation(ratings: pl.DataFrame) -> None:
    situations = {
        "existing users and items": pe.kfold(5, within="user"),
        "new items": pe.kfold(5, group="item"),
        "new users": pe.kfold(5, group="user"),
        "new users and new items": pe.cold_start_splits(pe.kfold(3, group="user"), pe.kfold(3, group="item")),
    }
    print("Root mean squared error of the predicted rating")
    for situation, folds in situations.items():
        cv = pe.cross_validate(ratings, MODEL, target="rating", folds=folds, metrics="rmse")
        print(f"  {situation:<26}{cv.summary['mean'].item():.3f}")


def top_ten(rows: pl.DataFrame) -> pl.DataFrame:
    """Each user's ten highest scores, as a recommender would hand them over."""
    return rows.filter(pl.col("score").rank("ordinal", descending=True).over("user") <= 10)


def quality_of_the_top_ten(ratings: pl.DataFrame) -> None:
    train, test = next(iter(pe.train_test(ratings, pe.kfold(5, within="user"))))
    fitted, liked = MODEL.fit(train, target="rating"), test.filter(pl.col("rating") >= 4)
    popularity = pl.col("item").replace_strict(dict(train["item"].value_counts().rows()), default=0)
    pools = {"held-out rows": test, "whole catalogue": pe.candidates(train, test, user="user", item="item").collect()}
    for pool, rows in pools.items():
        lists = {
            "random": top_ten(rows.with_columns(score=np.random.default_rng(0).random(len(rows)))),
            "predicted rating": top_ten(fitted.predict(rows, name="score")),
            "popularity": top_ten(rows.with_columns(score=popularity)),
        }
        joined = pe.join_truth(lists, liked, query="user", item="item")
        table = pe.evaluate(joined, "relevance", list(lists), metrics=METRICS, query="user", missing="drop")
        print(f"\nThe top ten of the {pool}, for the {table['n_queries'][0]} users who gave 4 stars or more")
        print(table.pivot("metric", index="model", values="value"))
    print(
        "Users chose the held-out items themselves, so even random scores do well among them. A recommender must\n"
        "pick from the whole catalogue: that table is the honest one."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ratings", nargs="?", type=Path, help="a CSV or Parquet file of user, item and rating")
    path = parser.parse_args().ratings
    ratings = make_ratings() if path is None else read_ratings(path)
    pl.Config.set_float_precision(3)
    errors_by_situation(ratings)
    quality_of_the_top_ten(ratings)
