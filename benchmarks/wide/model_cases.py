"""The splits, models and wrappers beside scikit-learn's."""

from functools import partial

import numpy as np
import polars as pl
from sklearn import calibration, dummy, ensemble, inspection, linear_model, pipeline, preprocessing
from sklearn import model_selection as selection
from sklearn.compose import make_column_transformer
from sklearn.tree import DecisionTreeClassifier

import plframe_eval as pe
from benchmarks.wide.case import Case

FEATURES = [f"x{number}" for number in range(10)]
TREE = DecisionTreeClassifier(max_depth=3, random_state=0)
ALPHAS = [0.01, 0.1, 1.0, 10.0, 100.0]


def training_rows(n, seed=0):
    """Ten normal features; a label `y`, a number `amount`, and a `fold`."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, len(FEATURES)))
    amount = x @ random.normal(size=len(FEATURES)) + 2 * random.normal(size=n)
    targets = {"y": (amount > 1).astype(np.int64), "amount": amount, "fold": random.permutation(n) % 5}
    return pl.DataFrame(dict(zip(FEATURES, x.T, strict=True)) | targets)


def cases(size):
    rows = training_rows(size.rows(500, 100_000))
    for name, ours, theirs in [*_splits(rows), *_validations(rows), *_wrappers(rows)]:
        yield Case(f"{name}, {rows.height:,} rows", ours, "scikit-learn", theirs)
    yield from _predictions(rows, size.rows(1, 100_000))
    yield from _wide_fits(size)
    if not size.is_large:
        yield _leave_one_out(rows)


def _splits(rows):
    y = rows["y"].to_numpy()
    groups = np.arange(rows.height) // 10
    rows = rows.select("y", group=groups)
    splitters = {
        "kfold": ({}, selection.KFold(5, shuffle=True, random_state=0), None),
        "stratified kfold": ({"stratify": "y"}, selection.StratifiedKFold(5, shuffle=True, random_state=0), None),
        "grouped kfold": ({"group": "group"}, selection.GroupKFold(5), groups),
    }
    for name, (options, splitter, keys) in splitters.items():
        yield name, lambda o=options: rows.select(pe.kfold(5, **o)), lambda s=splitter, k=keys: list(s.split(y, y, k))


def _validations(rows):
    x = rows.select(FEATURES).to_numpy()
    folds = selection.PredefinedSplit(rows["fold"].to_numpy())
    models = {
        "a small tree": (TREE, TREE, "y"),
        "Logistic": (pe.Logistic(1.0), linear_model.LogisticRegression(), "y"),
        "Baseline": (pe.Baseline(), dummy.DummyClassifier(), "y"),
        "Ridge": (pe.Ridge(), linear_model.Ridge(), "amount"),
        "Linear": (pe.Linear(), linear_model.LinearRegression(), "amount"),
    }
    for name, (ours, theirs, target) in models.items():
        metric, scoring = ("roc_auc", "roc_auc") if target == "y" else ("rmse", "neg_root_mean_squared_error")
        y = rows[target].to_numpy()
        validated = partial(pe.cross_validate, rows, ours, features=FEATURES, target=target, metrics=metric)
        scored = partial(selection.cross_val_score, theirs, x, y, scoring=scoring)
        yield f"cross_validate.scores, {name}", lambda v=validated: v(folds="fold").scores, partial(scored, cv=folds)
        yield f"cross_validate.scores with kfold, {name}", lambda v=validated: v(folds=pe.kfold(5)).scores, scored
        yield f"cross_validate.summary, {name}", lambda v=validated: v(folds="fold").summary, partial(scored, cv=folds)
        if ours is not TREE:
            yield f"fit, {name}", partial(ours.fit, rows, features=FEATURES, target=target), partial(theirs.fit, x, y)

    y = rows["y"].to_numpy()
    options = {"features": FEATURES, "target": "y", "folds": "fold", "metrics": "roc_auc"}
    yield (
        "learning_curve, a small tree",
        partial(pe.learning_curve, rows, TREE, **options),
        partial(selection.learning_curve, TREE, x, y, train_sizes=[0.1, 0.3, 1.0], cv=folds, scoring="roc_auc"),
    )

    def importances():
        for train, test in folds.split():
            inspection.permutation_importance(TREE.fit(x[train], y[train]), x[test], y[test], scoring="roc_auc")

    def our_importances():
        return pe.cross_validate(rows, TREE, keep_models=True, **options).importance(rows)

    yield "importance, a small tree", our_importances, importances


def _wrappers(rows):
    x = rows.select(FEATURES).to_numpy()
    folds = selection.PredefinedSplit(rows["fold"].to_numpy())
    depths = {"max_depth": [1, 2, 3]}
    logistic = linear_model.LogisticRegression()
    wrappers = {
        "Calibrated, a small tree": (
            pe.Calibrated(TREE),
            calibration.CalibratedClassifierCV(TREE, cv=folds, ensemble=False),
        ),
        "isotonic Calibrated, a small tree": (
            pe.Calibrated(TREE, method="isotonic"),
            calibration.CalibratedClassifierCV(TREE, method="isotonic", cv=folds, ensemble=False),
        ),
        "Thresholded, a small tree": (
            pe.Thresholded(TREE, metric="f1"),
            selection.TunedThresholdClassifierCV(TREE, scoring="f1", cv=folds),
        ),
        "Tuned, a small tree": (
            pe.Tuned(TREE, depths, metric="roc_auc"),
            selection.GridSearchCV(TREE, depths, scoring="roc_auc", cv=folds),
        ),
        "Tuned, Logistic": (
            pe.Tuned(pe.Logistic(), {"alpha": ALPHAS}, metric="log_loss"),
            selection.GridSearchCV(logistic, {"C": ALPHAS}, scoring="neg_log_loss", cv=folds),
        ),
        "Stack of a small tree and Logistic": (
            pe.Stack([{"tree": TREE, "linear": pe.Logistic(1.0)}, {"top": pe.Logistic(1.0)}], passthrough=False),
            ensemble.StackingClassifier([("tree", TREE), ("linear", logistic)], cv=folds),
        ),
        "Pipeline of a scaler and a small tree": (
            pe.Pipeline([preprocessing.StandardScaler()], TREE),
            pipeline.make_pipeline(preprocessing.StandardScaler(), TREE),
        ),
    }
    for name, (ours, theirs) in wrappers.items():
        fit = partial(ours.fit, rows, features=FEATURES, target="y", folds="fold")
        yield f"fit, {name}", fit, partial(theirs.fit, x, rows["y"].to_numpy())

    amount = rows["amount"].to_numpy()
    options = {"features": FEATURES, "target": "amount", "folds": "fold"}
    search = selection.GridSearchCV(linear_model.Ridge(), {"alpha": ALPHAS}, cv=folds)
    tuned = pe.Tuned(pe.Ridge(), {"alpha": ALPHAS}, metric="r2")
    yield "fit, Tuned, Ridge", partial(tuned.fit, rows, **options), partial(search.fit, x, amount)

    def conformal():
        errors = amount - selection.cross_val_predict(linear_model.Ridge(), x, amount, cv=folds)
        return linear_model.Ridge().fit(x, amount), np.quantile(np.abs(errors), 0.9)

    yield "fit, Conformal, Ridge", partial(pe.Conformal(pe.Ridge()).fit, rows, **options), conformal


def _predictions(rows, n):
    new = training_rows(max(n, 1), seed=1).select(FEATURES)
    x = rows.select(FEATURES).to_numpy()
    for ours, theirs, target, method in [
        (pe.Ridge(), linear_model.Ridge(), "amount", "predict"),
        (pe.Logistic(1.0), linear_model.LogisticRegression(), "y", "predict_proba"),
        (pe.Estimator(TREE), TREE, "y", "predict_proba"),
    ]:
        yield Case(
            f"predict, {type(ours).__name__}, {new.height:,} rows",
            partial(ours.fit(rows, features=FEATURES, target=target).predict, new),
            "scikit-learn",
            partial(getattr(theirs.fit(x, rows[target].to_numpy()), method), new.to_numpy()),
        )


def _wide_fits(size):
    n_classes, n_levels = (200, 1500) if size.is_large else (10, 50)
    rows = training_rows(size.rows(500, 5000))
    random = np.random.default_rng(2)
    x = rows.select(FEATURES).to_numpy()
    utilities = x @ random.normal(scale=0.5, size=(len(FEATURES), n_classes)) + random.gumbel(size=(len(x), n_classes))
    levels = random.integers(n_levels, size=len(x))
    rows = rows.with_columns(label=utilities.argmax(axis=1), level=pl.Series(levels).cast(pl.String))
    logistic = linear_model.LogisticRegression(max_iter=1000)
    yield Case(
        f"fit, Logistic, {n_classes} classes, {rows.height:,} rows",
        partial(pe.Logistic(1.0).fit, rows, features=FEATURES, target="label"),
        "scikit-learn",
        partial(logistic.fit, x, rows["label"].to_numpy()),
    )
    features = [*FEATURES, "level"]
    encoder = make_column_transformer((preprocessing.OneHotEncoder(), ["level"]), remainder="passthrough")
    for ours, theirs, target in [(pe.Logistic(1.0), logistic, "y"), (pe.Ridge(), linear_model.Ridge(), "amount")]:
        yield Case(
            f"fit, {type(ours).__name__}, a text feature of {n_levels:,} levels, {rows.height:,} rows",
            partial(ours.fit, rows, features=features, target=target),
            "scikit-learn",
            partial(pipeline.make_pipeline(encoder, theirs).fit, rows.select(features), rows[target].to_numpy()),
        )


def _leave_one_out(rows):
    x = rows.select(FEATURES).to_numpy()
    options = {"features": FEATURES, "target": "amount", "folds": pl.int_range(pl.len()), "metrics": "mae"}
    scoring = {"cv": selection.LeaveOneOut(), "scoring": "neg_mean_absolute_error"}
    return Case(
        f"cross_validate.scores, leave-one-out, Ridge, {rows.height:,} rows",
        lambda: pe.cross_validate(rows, pe.Ridge(), **options).scores,
        "scikit-learn",
        lambda: -selection.cross_val_score(linear_model.Ridge(), x, rows["amount"].to_numpy(), **scoring),
        1e-7,
    )
