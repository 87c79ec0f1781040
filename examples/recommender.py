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
LIKED = (pl.col("rating").fill_null(0) >= 4).alias("liked")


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


def precision_of_the_top_ten(ratings: pl.DataFrame) -> None:
    train, test = next(iter(pe.train_test(ratings, pe.kfold(5, within="user"))))
    fitted, popularity = MODEL.fit(train, target="rating"), train.group_by("item").len("popularity")
    lists = {"held-out rows": test, "whole catalogue": pe.candidates(train, test, user="user", item="item").collect()}
    tables = []
    for name, rows in lists.items():
        scored = fitted.predict(rows, name="predicted rating").join(popularity, "item", "left", maintain_order="left")
        scored = scored.with_columns(
            pl.col("popularity").fill_null(0), random=np.random.default_rng(0).random(len(rows))
        )
        scores, metric = ["random", "predicted rating", "popularity"], pe.metric("precision_at_k", k=10)
        table = pe.evaluate(scored, LIKED, scores, metrics=metric, query="user")
        tables.append(table.select("model", "value", ranking=pl.lit(name)))
    print("\nPrecision@10, where a rating of 4 or more is relevant")
    print(pl.concat(tables).pivot("ranking", index="model"))
    print(
        "Users chose the held-out items themselves, so even random scores do well among them. A recommender must\n"
        "pick from the whole catalogue: that column is the honest one."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ratings", nargs="?", type=Path, help="a CSV or Parquet file of user, item and rating")
    path = parser.parse_args().ratings
    ratings = make_ratings() if path is None else read_ratings(path)
    pl.Config.set_float_precision(3)
    errors_by_situation(ratings)
    precision_of_the_top_ten(ratings)
