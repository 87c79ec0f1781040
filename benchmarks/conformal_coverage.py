"""How often the 90% ranges and sets of `Conformal` hold the truth of new rows, and where they do not.

Each trial fits on a fresh training set and is judged on 500 new rows. The promise is about the mean over trials. The
spread shows how far one fitted model may be from it.
"""

import numpy as np
import polars as pl
from sklearn.linear_model import QuantileRegressor
from sklearn.neighbors import KNeighborsRegressor

import plframe_eval as pe

TRIALS, NEW_ROWS = 150, 500


def numbers(rng, rows, *, noise=lambda rng, x: rng.normal(size=len(x))):
    x = rng.normal(size=rows)
    return pl.DataFrame({"x": x, "y": x + noise(rng, x), "group": np.arange(rows), "is_high": x > 1})


def heavy_tails(rng, rows):
    return numbers(rng, rows, noise=lambda rng, x: rng.standard_t(2, len(x)))


def uneven(rng, rows):
    return numbers(rng, rows, noise=lambda rng, x: np.exp(x / 2) * rng.normal(size=len(x)))


def noisiest_tenth(rng, rows):
    return uneven(rng, 10 * rows).top_k(rows, by="x")


def high(rng, rows):
    return uneven(rng, 10 * rows).filter("is_high").head(rows)


def drifted(rng, rows):
    return numbers(rng, rows).with_columns(pl.col("y") + 1)


def groups(rng, rows):
    """Groups of ten rows that are nearly alike."""
    alike = numbers(rng, rows // 10)[np.arange(rows) // 10]
    return alike.with_columns(pl.col("x") + 1e-4 * rng.normal(size=rows), pl.col("y") + 0.1 * rng.normal(size=rows))


def classes(rng, rows):
    return numbers(rng, rows).with_columns(y=(pl.col("y") > -0.7).cast(pl.Int8) + (pl.col("y") > 0.7))


def rare(rng, rows):
    return numbers(rng, rows).with_columns(y=pl.col("y") > 1.5)


def only_rare(rng, rows):
    return rare(rng, 10 * rows).filter("y").head(rows)


QUANTILES = pe.Conformal(pe.Quantiles(QuantileRegressor(alpha=0), [0.05, 0.95]))
BY_GROUP = pe.Conformal(pe.Linear(), by="is_high")
BY_CLASS = pe.Conformal(pe.Logistic(1), by="y")
LINE, NEAREST, RANDOM = pe.Conformal(pe.Linear()), pe.Conformal(KNeighborsRegressor(1)), pe.kfold(5)
CASES = {
    "Normal errors, 200 rows": (LINE, numbers, numbers, 200, RANDOM),
    "Normal errors, 30 rows": (LINE, numbers, numbers, 30, RANDOM),
    'Normal errors, 200 rows, `inner="dev"`': (pe.Conformal(pe.Linear(), inner="dev"), numbers, numbers, 200, RANDOM),
    "Heavy-tailed errors": (LINE, heavy_tails, heavy_tails, 200, RANDOM),
    "One nearest neighbour, which overfits": (NEAREST, numbers, numbers, 200, RANDOM),
    "Sets of three classes": (pe.Conformal(pe.Logistic(1)), classes, classes, 200, RANDOM),
    "Errors that grow with a feature": (LINE, uneven, uneven, 200, RANDOM),
    "The same, in that feature's top tenth": (LINE, uneven, noisiest_tenth, 200, RANDOM),
    "After a drift of one standard deviation": (LINE, numbers, drifted, 200, RANDOM),
    "20 groups, folds by group": (NEAREST, groups, groups, 200, pe.kfold(5, group="group")),
    "20 groups, folds that mix them": (NEAREST, groups, groups, 200, RANDOM),
    "Growing errors, `Quantiles`": (QUANTILES, uneven, uneven, 200, RANDOM),
    "Growing errors, `Quantiles`, in the top tenth": (QUANTILES, uneven, noisiest_tenth, 200, RANDOM),
    "Growing errors, `by=` a group of 16% of the rows, in that group": (BY_GROUP, uneven, high, 200, RANDOM),
    "A class of 14% of the rows, in that class": (pe.Conformal(pe.Logistic(1)), rare, only_rare, 200, RANDOM),
    "The same with a margin for each class": (BY_CLASS, rare, only_rare, 200, RANDOM),
}


def coverage(rng, model, training, new, rows, folds):
    fitted = model.fit(training(rng, rows), features="x", target="y", folds=folds)
    made, truth = fitted.predict(new(rng, NEW_ROWS)), pl.col("y")
    covered = pl.col("labels").list.contains(truth) if "labels" in made else truth.is_between("lower", "upper")
    return made.select(covered.mean()).item()


def main():
    print("| Case | Covered | Standard error | Middle 90% of the fitted models |\n|---|---|---|---|")
    for seed, (name, case) in enumerate(CASES.items()):
        rng = np.random.default_rng(seed)
        shares = np.array([coverage(rng, *case) for _ in range(TRIALS)])
        (low, high), error = np.quantile(shares, [0.05, 0.95]), shares.std(ddof=1) / np.sqrt(TRIALS)
        print(f"| {name} | {shares.mean():.1%} | {100 * error:.1f} | {low:.0%} to {high:.0%} |", flush=True)


if __name__ == "__main__":
    main()
