"""Everything that a release can pickle, and what each thing does when it is used.

At each release, add its files by running this one with that release's code: `python tests/releases/stored.py NAME`.
Never rewrite an earlier release's files.
"""

import datetime as dt
import gzip
import json
import pickle
import shutil
import sys
import tempfile
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

import polars as pl
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import plframe_eval as pe

ROW = pl.int_range(120)
FRAME = pl.select(
    x=(ROW * 7 % 13).cast(pl.Float64) + (ROW * 5 % 17) / 3,
    z=(ROW * 11 % 19).cast(pl.Float64),
    town=(ROW % 5 % 3).cast(pl.String),
    user=ROW % 23,
    number=ROW * 5 % 17,
    y=ROW * 5 % 17 > 9,
    sign=(ROW * 5 % 17 > 9).cast(pl.Int8) * 2 - 1,
    label=pl.when(ROW * 5 % 17 > 9).then(pl.lit("bad")).otherwise(pl.lit("ok")),
    kind=pl.format("class {}", ROW * 5 % 17 % 3),
    weight=1.0 + ROW % 3,
    day=dt.date(2024, 1, 1) + pl.duration(days=ROW * 37 % 200),
    fold=ROW % 4,
    item_fold=ROW % 7 % 4,
    part=(ROW % 5).replace_strict({0: "test", 1: "dev"}, default="train"),
).with_columns(known=pl.col("day") + pl.duration(days=5), p=pl.col("x") / 20)
NUMBERS = ["x", "z"]
# The casts under which tables of Polars' two runtimes compare.
ROW_NUMBERS = {pl.UInt32: pl.UInt64}


class Mean:
    """A user's own model."""

    def fit(self, frame, *, features, target):
        self.mean = frame[target].mean()
        return self

    def predict(self, frame):
        return frame.with_columns(prediction=self.mean + pl.col("x") / 1000)


def bias(y_true, y_pred):
    """A user's own metric."""
    return (y_pred - y_true).mean().abs()


def models():
    """Each model with the arguments of its `fit`."""
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10))
    tuned = pe.Tuned(pe.Logistic(), {"alpha": [0.1, 10]}, metric="log_loss")
    floor = {"at_least": {"precision": 0.5}}
    listed = {
        "linear": (pe.Linear(standardize=True), {"features": [*NUMBERS, "town"], "target": "number"}),
        "ridge": (pe.Ridge(3, missing="impute"), {"target": "number", "sample_weight": "weight"}),
        "logistic": (pe.Logistic(1), {"target": "kind"}),
        "baseline": (pe.Baseline(by="town", prior_rows=3), {"target": "kind", "features": None}),
        "regressor": (pe.Estimator(Ridge()), {"target": "number"}),
        "pipeline": (pe.Estimator(pipeline), {"target": "label", "pos_label": "bad"}),
        "classes": (pe.Estimator(pipeline), {"target": "kind"}),
        "margins": (pe.Estimator(RidgeClassifier()), {"target": "sign"}),
        "text": (pe.Estimator(make_pipeline(OneHotEncoder(), Ridge(tol=1e-12))), {"features": ["town"]}),
        "tuned": (tuned, {}),
        "tuned estimator": (pe.Tuned(pipeline, {"logisticregression__C": [0.01, 1]}, metric="roc_auc"), {}),
        "tuned choice": (pe.Tuned({"own": Mean(), "ridge": pe.Ridge()}, metric="mae", rule="one_se"), {}),
        "tuned own": (pe.Tuned([Mean()], metric=pe.metric(bias, higher_is_better=False, takes="number")), {}),
        "tuned in time": (
            pe.Tuned(pe.Ridge(), {"alpha": [1, 99]}, metric="mse", inner_folds=pe.forward_splits("day", every="1mo")),
            {"target": "number", "folds": None},
        ),
        "thresholded": (pe.Thresholded(tuned, metric=pe.metric("fbeta", beta=2), **floor), {}),
        "thresholded estimator": (pe.Thresholded(pipeline, metric="mcc"), {"target": "label", "pos_label": "bad"}),
        "stack": (pe.Stack([{"tuned": tuned, "pipeline": pipeline, "own": Mean()}, {"top": pe.Logistic(1)}]), {}),
    }
    usual = {"features": NUMBERS, "target": "y", "folds": "fold"}
    return {name: (model, usual | options) for name, (model, options) in listed.items()}


def fitted_only():
    """As `models`. A later release may fit these better, so only what they predict once fitted is kept."""
    light = LGBMClassifier(n_estimators=8, min_child_samples=5, verbose=-1, n_jobs=1)
    extreme = XGBClassifier(n_estimators=4, max_depth=2, n_jobs=1)
    cat = CatBoostClassifier(iterations=4, depth=2, verbose=0, thread_count=1)
    labelled = {"features": [*NUMBERS, "town"], "target": "label", "pos_label": "bad"}
    classifiers = {"log-odds": pe.Logistic(1), "probabilities": GaussianNB(), "scores": RidgeClassifier()}
    listed = {
        **{
            f"{method} of {name} for {target}": (pe.Calibrated(model, method=method), {"target": target})
            for method in ("sigmoid", "isotonic", "temperature")
            for name, model in classifiers.items()
            for target in ("y", "kind")
        },
        "ranges": (pe.Conformal(pe.Ridge()), {"target": "number", "sample_weight": "weight"}),
        "sets": (pe.Conformal(pe.Logistic(1), level=0.6), {"target": "kind"}),
        "blend": (pe.Stack([{"linear": pe.Logistic(1), "bayes": GaussianNB()}, {"blend": pe.Blend()}]), {}),
        "lightgbm": (pe.Estimator(light), labelled),
        "xgboost": (pe.Estimator(extreme), labelled),
        "catboost": (pe.Estimator(cat), labelled),
        "stopped lightgbm": (pe.EarlyStopped(light, patience=2), labelled),
        "stopped xgboost": (pe.EarlyStopped(extreme, patience=2), {"target": "kind"}),
        "stopped catboost": (pe.EarlyStopped(cat, patience=2), labelled),
        "calibrated trees": (pe.Calibrated(pe.EarlyStopped(light, patience=2), inner="dev"), labelled),
    }
    usual = {"features": NUMBERS, "target": "y", "folds": "fold"}
    return {name: (model, usual | options) for name, (model, options) in listed.items()}


def searched(storage):
    """The leaderboard of a search that keeps its scores in this file."""
    search = pe.Tuned(pe.Logistic(), {"alpha": [0.1, 10, 1000]}, metric="log_loss", storage=storage)
    return search.fit(FRAME, features=NUMBERS, target="y", folds="fold").leaderboard


def versions():
    """A stored score is used again only under the versions that computed it."""
    return {
        "python": sys.version,
        "plframe_eval": pe.__version__,
        **{name: version(name) for name in ("polars", "numpy")},
    }


def schemes():
    return {
        "forward": pe.forward_splits("day", every="1mo", min_train=2, window=3, gap="3d", known_at="known"),
        "cutoffs": pe.forward_splits("day", cutoffs=[dt.date(2024, 3, 1), dt.date(2024, 5, 1)], gap=dt.timedelta(2)),
        "equal periods": pe.forward_splits("day", n_splits=3),
        "repeated": pe.repeated_splits(2, n_splits=3, stratify="y", group="user", seed=5),
        "repeated holdout": pe.repeated_splits(2, sizes={"train": 0.7, "test": 0.3}),
        "bootstrap": pe.bootstrap_splits(3, group="user"),
        "cold start": pe.cold_start_splits("fold", "item_fold"),
        "purged": pe.purged_splits("day", n_groups=4, n_test=2),
        "backtest": pe.forward_splits("day", every="1mo", min_train=2, horizon="14d", last=3),
    }


def metrics():
    return {
        "roc_auc": pe.metric("roc_auc", max_fpr=0.5, name="partial"),
        "own": pe.metric(bias, higher_is_better=False, takes="number"),
        "f2": pe.metric("fbeta", beta=2, threshold=0.4),
    }


def validations():
    compared = {"base": pe.Baseline(), "tuned": models()["tuned"][0]}
    options = {"features": NUMBERS, "target": "y", "metrics": ["roc_auc", "log_loss"], "keep": "town"}
    folds = schemes() | {"column": "fold", "named": "part", "groups": pe.kfold(4, group="user")}
    del folds["equal periods"], folds["cutoffs"], folds["repeated holdout"], folds["backtest"]
    return {name: pe.cross_validate(FRAME, compared, folds=one, **options) for name, one in folds.items()}


def things():
    """By kind and name."""
    declared = pe.list_metrics()["metric"]
    to_fit = models() | fitted_only()
    return {
        **{("model", name): model for name, (model, _) in models().items()},
        **{("fitted", name): model.fit(FRAME, **options) for name, (model, options) in to_fit.items()},
        **{("scheme", name): scheme for name, scheme in schemes().items()},
        **{("metric", name): metric for name, metric in metrics().items()},
        **{("validation", name): cv for name, cv in validations().items()},
        ("functions", "all"): [getattr(pe, name) for name in [*declared, "kfold", "evaluate", "cross_validate"]],
        ("error", "input"): pe.InputError("wrong"),
        ("report", "page"): pe.Report("Title", ("A warning.",), "<html></html>"),
    }


def used(kind, name, thing):
    """The tables that the thing gives."""
    match kind:
        case "model":
            return used("fitted", name, thing.fit(FRAME, **models()[name][1]))
        case "fitted":
            made = thing.predict(FRAME).drop(FRAME.columns)
            tables = [getattr(thing, table) for table in ("coefficients", "scores", "oof") if hasattr(thing, table)]
            return [made, thing.predict(FRAME.lazy()).select(made.columns).collect(), *tables]
        case "scheme":
            return [pe.expand(FRAME.with_row_index(), thing).select("split", "index", "role").sort(pl.all())]
        case "metric":
            return [pe.evaluate(FRAME, "y", "p", metrics=thing)]
        case "validation":
            tests = thing.compare().select("model", "metric", "difference")
            return [thing.scores, thing.summary, thing.predictions, thing.params, tests]
        case "functions":
            return [pl.DataFrame({"is_public": [function is getattr(pe, function.__name__) for function in thing]})]
        case "error":
            return [pl.DataFrame({"message": str(thing), "is_ours": isinstance(thing, pe.InputError)})]
        case "report":
            return [pl.DataFrame({"title": thing.title, "warnings": thing.warnings, "html": thing.to_html()})]


def write_pickles(release):
    stored = {
        key: (pickle.dumps(thing, protocol=5), [table.write_ipc_stream(None).getvalue() for table in used(*key, thing)])
        for key, thing in things().items()
    }
    with gzip.open(Path(__file__).with_name(f"{release}.pickle.gz"), "xb") as file:
        pickle.dump(stored, file, protocol=5)


def write_modules(release):
    public = {name: getattr(pe, name) for name in pe.__all__}
    public |= {f"plot.{name}": getattr(pe.plot, name) for name in pe.plot.__all__}
    names = defaultdict(list)
    for name, thing in sorted(public.items()):
        if callable(thing):
            names[thing.__module__.removeprefix("plframe_eval.")].append(name)
    lines = [f"  {json.dumps(module)}: {json.dumps(names[module])}" for module in sorted(names)]
    with Path(__file__).with_name(f"{release}.modules.json").open("x", encoding="utf-8") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


def write_search(release):
    with tempfile.TemporaryDirectory() as folder:
        storage = Path(folder, "search.db")
        description = {"versions": versions(), "leaderboard": searched(storage).to_dicts()}
        with storage.open("rb") as source, gzip.open(Path(__file__).with_name(f"{release}.search.db.gz"), "xb") as file:
            shutil.copyfileobj(source, file)
    with Path(__file__).with_name(f"{release}.search.json").open("x", encoding="utf-8") as file:
        print(json.dumps(description, indent=2), file=file)


if __name__ == "__main__":
    # Under its own name, so that the pickles can find `Mean` and `bias` again.
    from tests.releases import stored

    for write in (stored.write_pickles, stored.write_modules, stored.write_search):
        write(sys.argv[1])
