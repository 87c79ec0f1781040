"""Two ways to fool yourself when tuning, on data whose truth is known.

Training error always prefers no penalty. And the winner of a search looks better than it is, because it was picked for
its luck on those folds; nested cross-validation scores the whole search on rows that took no part in it.
"""

import numpy as np
import polars as pl

import plframe_eval as pe

FEATURES = [f"x{at}" for at in range(30)]


def make_rows(rows: int, seed: int, signal: float) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, len(FEATURES)))
    return pl.DataFrame(x, FEATURES, orient="row").with_columns(y=signal * x.sum(axis=1) + rng.normal(size=rows))


def training_error_picks_no_penalty() -> None:
    rows, new = make_rows(60, seed=0, signal=0.15), make_rows(20_000, seed=1, signal=0.15)
    models = {str(alpha): pe.Ridge(alpha) for alpha in (0, 1, 10, 30, 100, 1000)}
    cv = pe.cross_validate(rows, models, features=FEATURES, target="y", folds=pe.kfold(10), metrics="mse")
    fits = [model.fit(rows, features=FEATURES, target="y") for model in models.values()]
    table = cv.summary.select(
        alpha="model",
        training=pl.Series([rows.select(pe.mse("y", fit.expr)).item() for fit in fits]),
        cross_validated="mean",
        new_rows=pl.Series([new.select(pe.mse("y", fit.expr)).item() for fit in fits]),
    )
    print(table)
    for column in table.columns[1:]:
        print(f"The lowest {column} error is at alpha {table.sort(column)['alpha'][0]}.")


def the_winners_score_is_optimistic() -> None:
    """The features are pure noise, so no model can have an AUC other than 0.5 on new rows."""
    one_each = {name: pe.Baseline(by=name) for name in FEATURES[:12]}
    tuned, winners, nested = pe.Tuned(one_each, metric="roc_auc", inner="dev"), [], []
    for seed in range(10):
        rows = make_rows(100, seed, signal=0).select(pl.col(FEATURES).round(), pl.col("y") > 0)
        options = {"target": "y", "folds": pe.kfold(4, stratify="y")}
        winners.append(tuned.fit(rows, **options).selection_score)
        nested.append(pe.cross_validate(rows, tuned, metrics="roc_auc", **options).summary["mean"].item())
    print(f"\nThe best of {len(one_each)} useless features, averaged over {len(nested)} data sets:")
    print(f"its own AUC is {np.mean(winners):.2f}, the nested AUC is {np.mean(nested):.2f}, and the truth is 0.50.")


if __name__ == "__main__":
    pl.Config.set_float_precision(3)
    training_error_picks_no_penalty()
    the_winners_score_is_optimistic()
