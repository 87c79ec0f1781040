"""How often `cv.summary`'s 95% interval covers the truth, and how often `cv.compare` rejects for equal models.

The truth is the mean score, on new rows, of the model fitted to a fresh training set of a split's size. Two models use
different features that are equally useful, so every rejection is a false one. The folds and the intervals are the
library's own; the models are simple enough to be fitted by a formula here, which allows thousands of trials.
"""

import numpy as np
import polars as pl
from scipy.stats import norm

import plframe_eval as pe
from plframe_eval.validation.split_intervals import comparison, summary

TRIALS, FOLDS, WIDTH = 2000, 5, 5


def regression(rng, rows, *, heavy_tails=False):
    x = rng.normal(size=(rows, 2 * WIDTH))
    return x, 0.3 * x.sum(axis=1) + (rng.standard_t(3, rows) if heavy_tails else rng.normal(size=rows))


def classes(rng, rows, *, positive):
    y = (np.arange(rows) < rows * positive).astype(float)
    return rng.normal(size=(rows, 2 * WIDTH)) + 0.5 * y[:, None], y


def held_out(x, y, folds):
    """Least-squares predictions for each repeat (a row of `folds`), and each split's coefficients."""
    design = np.column_stack([np.ones(len(x)), x])
    trains = (folds[:, None, :] != np.arange(FOLDS)[:, None])[..., None] * design
    transposed = trains.swapaxes(-1, -2)
    coefficients = np.linalg.solve(transposed @ design, (transposed @ y)[..., None])[..., 0]
    return (np.take_along_axis(coefficients, folds[..., None], axis=1) * design).sum(axis=-1), coefficients


def true_score(metric, coefficients, noise):
    """The exact expected score of each fitted model on new rows."""
    intercept, slopes = coefficients[..., 0], coefficients[..., 1:]
    if metric == "mse":
        return noise + WIDTH * 0.3**2 + intercept**2 + ((slopes - 0.3) ** 2).sum(axis=-1)
    return norm.cdf(0.5 * slopes.sum(axis=-1) / np.sqrt(2 * (slopes**2).sum(axis=-1)))


def split_scores(metric, y, predictions, folds):
    """A score per repeat and fold."""
    tested = folds[:, None, :] == np.arange(FOLDS)[:, None]
    if metric == "mse":
        return (tested * ((predictions - y) ** 2)[:, None]).sum(axis=-1) / tested.sum(axis=-1)
    in_order = predictions[:, y == 1, None] > predictions[:, None, y == 0]
    positives, negatives = tested[..., y == 1].astype(float), tested[..., y == 0]
    return ((positives @ in_order) * negatives).sum(axis=-1) / (positives.sum(axis=-1) * negatives.sum(axis=-1))


def agrees_with_the_library(x, y, folds, metric, scores):
    frame = pl.DataFrame(x).with_columns(y=y, fold=folds)
    cv = pe.cross_validate(frame, pe.Linear(), features=frame.columns[:-2], target="y", folds="fold", metrics=metric)
    return np.allclose(cv.scores["value"], scores)


def simulate(make, rows, metric, noise=1.0):
    """A row of the table for one repeat of the folds, and one for ten."""
    rng, scores, truths = np.random.default_rng(0), [], []
    labels = pl.DataFrame({"y": make(rng, rows)[1]})
    stratify = None if metric == "mse" else "y"
    folds = np.array(
        [labels.with_columns(fold=pe.kfold(FOLDS, stratify=stratify, seed=seed))["fold"] for seed in range(10)]
    )
    for trial in range(TRIALS):
        x, y = make(rng, rows)
        fits = [held_out(features, y, folds.astype(np.intp)) for features in (x[:, :WIDTH], x[:, WIDTH:])]
        scores.append([split_scores(metric, y, predictions, folds).ravel() for predictions, _ in fits])
        truths.append(true_score(metric, fits[0][1], noise).mean())
        assert trial or agrees_with_the_library(x[:, :WIDTH], y, folds[0], metric, scores[0][0][:FOLDS])

    for repeats in (1, 10):
        values = np.array(scores)[:, :, : FOLDS * repeats]
        trial, model, split = (index.ravel() for index in np.indices(values.shape))
        # Each trial stands in as a metric of its own, so one call gives every interval.
        table = pl.DataFrame({"model": model, "split": split, "metric": trial, "value": values.ravel()})
        table = table.cast({"model": pl.String, "metric": pl.String})
        metrics, ratio = [pe.metric(metric, name=str(trial)) for trial in range(TRIALS)], 1 / (FOLDS - 1)
        intervals = summary(table.filter(model="0"), table.clear(), metrics, ratio, 0.95).drop_nulls("lower")
        covered = intervals.select(pl.lit(np.mean(truths)).is_between("lower", "upper").mean()).item()
        rejected = (comparison(table, "0", ratio, 0.95, "none")["p_value"] < 0.05).mean()
        yield repeats, covered, (intervals["upper"] - intervals["lower"]).mean(), rejected


def main():
    cases = {
        "MSE, 500 rows": (regression, 500, "mse"),
        "MSE, 40 rows": (regression, 40, "mse"),
        "MSE, 500 rows, heavy-tailed errors": (lambda *args: regression(*args, heavy_tails=True), 500, "mse", 3.0),
        "ROC AUC, 300 rows, 30% positive": (lambda *args: classes(*args, positive=0.3), 300, "roc_auc"),
        "ROC AUC, 40 rows, 50% positive": (lambda *args: classes(*args, positive=0.5), 40, "roc_auc"),
        "ROC AUC, 500 rows, 10 positives": (lambda *args: classes(*args, positive=0.02), 500, "roc_auc"),
    }
    print(f"\n## Cross-validation's interval and test: {TRIALS:,} trials of {FOLDS} folds\n")
    print("| Case | Repeats | 95% interval covers | Mean width | Equal models rejected at 5% |\n|---|---|---|---|---|")
    for case, arguments in cases.items():
        for repeats, covered, width, rejected in simulate(*arguments):
            print(f"| {case} | {repeats} | {covered:.1%} | {width:.2f} | {rejected:.1%} |", flush=True)


if __name__ == "__main__":
    main()
