"""Tuning, cross-validation and stacking beside scikit-learn, and tuning on Parquet that is not held in memory.

Name sections to run only those: `python -m benchmarks.validation ridge logistic`.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from joblib import Memory
from lightgbm import LGBMClassifier, early_stopping
from scipy.special import expit
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, LogisticRegressionCV, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict

import plframe_eval as pe
from benchmarks.harness import best_time, heading, in_fresh_process, report, report_memory

ROWS, FOLDS, PARQUET_ROWS = 1_000_000, 5, 20_000_000
FEATURES = [f"x{at}" for at in range(20)]
RIDGE = pe.Tuned(pe.Ridge(), {"alpha": np.logspace(-1, 6, 20)}, metric="mse")
LOGISTIC = pe.Tuned(pe.Logistic(), {"alpha": np.logspace(-4, 4, 10)}, metric="log_loss")
QUICK_LOGISTIC = LogisticRegression(solver="newton-cholesky")


def make_rows(rows, seed=0, correlation=0.2):
    """Correlated features, a number and a label that depend on them, and a fold."""
    truth, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    mixing, slopes = np.eye(20) + correlation * truth.normal(size=(20, 20)), truth.normal(size=20) / 4
    x = rng.normal(size=(rows, 20)) @ mixing
    outcomes = {
        "number": x @ slopes + 10 * rng.normal(size=rows),
        "label": (rng.random(rows) < expit(x @ slopes - 1)).astype(np.int8),
        "fold": rng.integers(0, FOLDS, rows, np.int8),
    }
    return pl.DataFrame(x, FEATURES, orient="row").with_columns(**outcomes), x


def mean_scores(fitted):
    return fitted.scores.group_by("alpha", maintain_order=True).agg(pl.col("value").mean())["value"].to_numpy()


def ridge(frame, x, folds):
    options = {"features": FEATURES, "target": "number", "folds": "fold"}
    search = GridSearchCV(Ridge(), RIDGE.space, cv=folds, scoring="neg_mean_squared_error")
    ours, fitted = best_time(lambda: RIDGE.fit(frame, **options))
    theirs, search = best_time(lambda: search.fit(x, frame["number"].to_numpy()), repeats=1)
    assert fitted.best_params == search.best_params_
    np.testing.assert_allclose(mean_scores(fitted), -search.cv_results_["mean_test_score"], rtol=1e-10)
    report("Tuned(Ridge), 20 alphas", ours, "GridSearchCV", theirs, at_least=50)
    nested, _ = best_time(lambda: pe.cross_validate(frame, RIDGE, metrics="mse", **options))
    report("The same nested, with predictions and scores", nested, "not nested", ours, at_most=2)


def forward(frame, *_):
    frame = frame.head(120_000).with_columns(period=pl.int_range(pl.len()) // 1000)
    folds = pe.forward_splits("period", min_train=2)
    options = {"features": FEATURES, "target": "number", "folds": folds, "metrics": "mse"}
    untuned, _ = best_time(lambda: pe.cross_validate(frame, pe.Ridge(), **options))
    nested, cv = best_time(lambda: pe.cross_validate(frame, RIDGE, **options))
    last = RIDGE.fit(
        frame.filter(pl.col("period") < 119), features=FEATURES, target="number", folds=pe.forward_splits("period")
    )
    assert cv.params["alpha"][-1] == last.best_params["alpha"]
    report("Tuned(Ridge) nested in 120 forward periods of 1,000 rows", nested, "untuned", untuned, at_most=4)


def logistic(frame, x, folds):
    # Of its solvers, this one converges soonest on so many rows.
    options = {
        "scoring": "neg_log_loss",
        "solver": "newton-cholesky",
        "l1_ratios": (0,),
        "use_legacy_attributes": False,
    }
    search = LogisticRegressionCV(Cs=1 / LOGISTIC.space["alpha"], cv=folds, tol=1e-7, **options)
    ours, fitted = best_time(lambda: LOGISTIC.fit(frame, features=FEATURES, target="label", folds="fold"))
    theirs, search = best_time(lambda: search.fit(x, frame["label"].to_numpy()), repeats=1)
    np.testing.assert_allclose(mean_scores(fitted), -search.scores_.mean(axis=0).ravel(), rtol=1e-7)
    report("Tuned(Logistic), 10 alphas", ours, "LogisticRegressionCV, converged", theirs, at_least=1.5)
    # Its own solver, tolerance, scoring and ten penalties. It stops short of the optimum, soonest without correlation.
    usual = LogisticRegressionCV(cv=folds, scoring="accuracy", l1_ratios=(0,), use_legacy_attributes=False)
    theirs, _ = best_time(lambda: usual.fit(x, frame["label"].to_numpy()), repeats=1)
    report("The same", ours, "LogisticRegressionCV at its defaults", theirs, at_least=3)
    frame, x = make_rows(ROWS, correlation=0)
    ours, _ = best_time(lambda: LOGISTIC.fit(frame, features=FEATURES, target="label", folds="fold"))
    theirs, _ = best_time(lambda: usual.fit(x, frame["label"].to_numpy()), repeats=1)
    report("The same with independent features", ours, "LogisticRegressionCV at its defaults", theirs, at_least=3)


def estimators(frame, x, folds):
    # The quicker the estimator, the more of our own work shows.
    beside_cross_val_predict(LinearRegression(), frame, x, folds, "number", "mse", "predict")
    beside_cross_val_predict(QUICK_LOGISTIC, frame, x, folds, "label", "log_loss", "predict_proba")


def beside_cross_val_predict(estimator, frame, x, folds, target, metric, method):
    options = {"features": FEATURES, "target": target, "folds": "fold", "metrics": metric}
    ours, cv = best_time(lambda: pe.cross_validate(frame, estimator, **options), budget=6)
    y = frame[target].to_numpy()
    theirs, made = best_time(lambda: cross_val_predict(estimator, x, y, cv=folds, method=method), budget=6)
    np.testing.assert_allclose(cv.predictions["prediction"], made if made.ndim == 1 else made[:, 1], atol=1e-8)
    report(f"cross_validate({type(estimator).__name__})", ours, "cross_val_predict", theirs, at_most=1.1)


def boosted(frame, x, _):
    frame, x = frame.head(200_000), x[:200_000]
    y, fold = frame["label"].to_numpy(), frame["fold"].to_numpy()
    trees = LGBMClassifier(n_estimators=5000, learning_rate=0.3, force_col_wise=True, n_jobs=1, verbose=-1)

    def by_hand():
        made, scores = np.empty(len(y)), []
        for number in range(FOLDS):
            test, dev = fold == number, fold == (number + 1) % FOLDS
            stop = {"eval_X": x[dev], "eval_y": y[dev], "callbacks": [early_stopping(20, verbose=False)]}
            rounds = clone(trees).fit(x[~test & ~dev], y[~test & ~dev], **stop).best_iteration_
            refit = clone(trees).set_params(n_estimators=rounds).fit(x[~test], y[~test])
            made[test] = refit.booster_.predict(x[test])
            scores.append((roc_auc_score(y[test], made[test]), log_loss(y[test], made[test])))
        return made

    options = {"features": FEATURES, "target": "label", "folds": "fold", "metrics": ["roc_auc", "log_loss"]}
    ours, cv = best_time(lambda: pe.cross_validate(frame, pe.EarlyStopped(trees, patience=20), **options), budget=20)
    theirs, made = best_time(by_hand, budget=20)
    np.testing.assert_allclose(cv.predictions["prediction"], made, atol=1e-8)
    report(
        "cross_validate(EarlyStopped(LightGBM)), one thread, 200,000 rows",
        ours,
        "a hand-written loop",
        theirs,
        at_most=1.1,
    )


def stack(frame, x, folds):
    trees = HistGradientBoostingClassifier(max_iter=10, early_stopping=False, random_state=0)
    first = {"linear": QUICK_LOGISTIC, "trees": trees}
    model = pe.Stack([first, {"blend": QUICK_LOGISTIC}])
    peer = StackingClassifier(list(first.items()), QUICK_LOGISTIC, cv=folds, passthrough=True)
    ours, fitted = best_time(lambda: model.fit(frame, features=FEATURES, target="label", folds="fold"), repeats=1)
    theirs, peer = best_time(lambda: peer.fit(x, frame["label"].to_numpy()), repeats=1)
    expected = peer.predict_proba(x[:10_000])[:, 1]
    np.testing.assert_allclose(fitted.predict(frame.head(10_000))["prediction"], expected, atol=1e-6)
    report("Stack of two estimators and a blend", ours, "StackingClassifier", theirs, at_most=1.1)


def runs(frame, x, folds):
    options = {"features": FEATURES, "target": "label", "folds": "fold", "metrics": "log_loss"}
    models = {"trees": LGBMClassifier(n_estimators=20, verbose=-1, random_state=0)}
    y = frame["label"].to_numpy()
    plain, trees = best_time(lambda: pe.cross_validate(frame, models, **options), repeats=2, budget=30)
    with tempfile.TemporaryDirectory() as folder:
        stored = partial(pe.cross_validate, frame, models, storage=folder, **options)
        first, _ = best_time(stored, repeats=1)
        again, cv = best_time(stored, repeats=2)
        cached = partial(Memory(folder, verbose=0).cache(cross_val_predict), method="predict_proba", cv=folds)
        cached(models["trees"], x, y)
        theirs, _ = best_time(lambda: log_loss(y, cached(models["trees"], x, y)), repeats=2)
    np.testing.assert_allclose(cv.scores["value"], trees.scores["value"], rtol=1e-9)
    report("LightGBM with storage=, the first call", first, "without", plain, at_most=1.1)
    report("The same call again, with scores and intervals", again, "joblib.Memory and one pooled score", theirs)

    line = pe.cross_validate(frame, {"line": pe.Logistic()}, **options)
    combined, both = best_time(lambda: pe.combine(trees, line), repeats=2)
    report("combine, two models", combined, "fitting the trees again", plain)
    ours, _ = best_time(lambda: both.oof)
    theirs, _ = best_time(lambda: both.predictions.pivot("model", index=["row", "label"], values="prediction"))
    report("cv.oof, two models", ours, "Polars' pivot", theirs)


def tuning_on_files(folder, name, stored_folds):
    model, target = (RIDGE, "number") if name == "Ridge" else (LOGISTIC, "label")
    folds = "fold" if stored_folds else pe.kfold(FOLDS)
    return lambda: model.fit(pl.scan_parquet(folder), features=FEATURES, target=target, folds=folds).model.n


def streaming(*_):
    with tempfile.TemporaryDirectory() as folder:
        for part in range(PARQUET_ROWS // ROWS):
            make_rows(ROWS, part)[0].write_parquet(Path(folder, f"{part:02}.parquet"))
        for name, stored_folds in [("Ridge", True), ("Ridge", False), ("Logistic", True)]:
            run = in_fresh_process(tuning_on_files, folder, name, stored_folds)
            assert run["result"] == PARQUET_ROWS
            work = f"Tuned({name}), 20 million rows of Parquet, {'a fold column' if stored_folds else 'kfold'}: peak"
            report_memory(work, run["peak"], f"{run['seconds']:.3g} s", limit=2**30)


def main():
    every = (ridge, forward, logistic, estimators, boosted, stack, runs, streaming)
    sections = {section.__name__: section for section in every}
    heading(f"Validation: {ROWS:,} rows by {len(FEATURES)} features, {FOLDS} folds", "scikit-learn", "lightgbm")
    frame, x = make_rows(ROWS)
    for name in sys.argv[1:] or sections:
        sections[name](frame, x, PredefinedSplit(frame["fold"].to_numpy()))


if __name__ == "__main__":
    main()
