"""No option of any public function is ignored.

In each of a function's typical calls, each option is given another value in turn. That must change the result, or be
refused by name, or be warned of. A new function or option fails here until it has a call and a value.
"""

import datetime as dt
import inspect
import re
import warnings
from functools import cache, partial

import altair as alt
import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

import plframe_eval as pe
from plframe_eval.bridges.metric_scorer import MetricScorer
from plframe_eval.splits.plans.splitters import SplitterSplits
from plframe_eval.validation.pipelines.step import Step


def _frame():
    random, n = np.random.default_rng(0), 120
    x, z, noise = random.normal(size=(3, n))
    kind = np.digitize(x + noise, [-1, 0.2])
    shares = np.exp(np.eye(3)[kind] + random.normal(size=(n, 3)))
    shares /= shares.sum(axis=1, keepdims=True)
    return pl.DataFrame(
        {
            "x": x * 5,
            "z": z,
            "number": 10 + x + noise,
            "guess": 10 + x,
            "y": (x + noise > 0.4).astype(int),
            "called": (x > 0.1).astype(int),
            "p": (1 / (1 + np.exp(-x))).round(1).clip(0.1, 0.9),
            "q": (1 / (1 + np.exp(-x - z))).round(1).clip(0.1, 0.9),
            "r": random.random(n),
            "kind": kind,
            "called_kind": shares.argmax(axis=1),
            "shares": pl.DataFrame(shares, schema=["0", "1", "2"]).to_struct(),
            "town": random.choice(["a", "b"], n),
            "user": np.arange(n) % 15,
            "w": 1.0 + np.arange(n) % 15 % 4,
            "day": [dt.date(2024, 1, 1) + dt.timedelta(int(day)) for day in random.integers(0, 180, n)],
            "fold": random.integers(0, 4, n),
        }
    ).with_columns(known=pl.col("day") + dt.timedelta(20))


FRAME = _frame()
PUBLIC = {name: getattr(pe, name) for name in pe.__all__}
PUBLIC |= {f"plot.{name}": getattr(pe.plot, name) for name in pe.plot.__all__}
PUBLIC["CrossValidation.compare"] = pe.CrossValidation.compare
PUBLIC["CrossValidation.leaderboard"] = pe.CrossValidation.leaderboard
PUBLIC["CrossValidation.importance"] = pe.CrossValidation.importance
MAKE_METRICS = ["metric", "mean_of", "ratio_of"]
RESULTS = ["CrossValidation", "FitError", "InputError", "InputWarning", "Metric", "Model", "Report", "plot"]

VALUES = {
    "adjust": "none",
    "alternative": "greater",
    "along": "town",
    "alpha": 30,
    "as_pandas": True,
    "at_least": {"precision": 0.8},
    "at_most": {"false_positive_rate": 0.02},
    "average": "weighted",
    "baseline": "line",
    "by": "town",
    "ci": 0.8,
    "cluster": "user",
    "colors": {"p": "#123456", "guess": "#123456", "line": "#123456", "shares": "#123456"},
    **dict.fromkeys(["cost_fp", "cost_fn", "cost_tp", "cost_tn"], 7),
    "audit": pe.audit_split(FRAME, "fold", group="user"),
    "cutoffs": [dt.date(2024, 3, 10)],
    "denominator": "k",
    "every": "2mo",
    "false_alarms": 0.01,
    "features": ["town"],
    "fold": "fold",
    "gain": "exponential",
    "gap": "9d",
    "embargo": "9d",
    "group": "user",
    "groups": {"both": ["x", "z"]},
    "height": 123,
    "horizon": 2,
    "keep_models": True,
    "last": 2,
    "looks": 3,
    "n_repeats": 2,
    "train_scores": True,
    "importance": pl.DataFrame({"model": "line", "feature": "x", "importance": 1.0, "lower": 0.5, "upper": 1.5}),
    "learning_curve": FRAME,
    "inclusive": False,
    "inner": "dev",
    "inner_folds": pe.kfold(2, seed=4),
    "k": 1,
    "keep": "town",
    "kind": "gain",
    "known_at": "known",
    "margin": 1,
    "max_fpr": 0.3,
    "max_points": 3,
    "max_slices": 1,
    "risks": [0.2, 0.5],
    "method": "bootstrap",
    "metric": "mcc",
    "metrics": ["specificity"],
    "min_rows": 25,
    "min_train": 3,
    "missing": "drop",
    "multiclass": "ovo",
    "n": 2,
    "n_bins": 2,
    "n_candidates": 2,
    "n_resamples": 60,
    "n_splits": 3,
    "on": "user",
    "over": "town",
    "pairs": "all",
    "passthrough": False,
    "pos_label": 0,
    "power": 0.9,
    "prior_rows": 300,
    "proxy": {"no such column": "called"},
    "quantile": 0.9,
    "query": "user",
    "race": True,
    "relevance": "kind",
    "reference": "no such town",
    "rule": "one_se",
    "sample_weight": "w",
    "search": "tpe",
    "score": "r",
    "season": 2,
    "seed": 7,
    "shuffle": False,
    "sizes": {"train": 0.5, "test": 0.5},
    "space": {"alpha": [1]},
    "squared": True,
    "standardize": True,
    "smooth": True,
    "strategy": "quantile",
    "stratify": "y",
    "target": "y",
    "task": "multiclass",
    "threshold": 0.0,
    "time": "day",
    "time_budget": 1e-9,
    "title": "Another title",
    "sections": "metrics",
    "top": 0.1,
    "risk": 0.1,
    "weights": "quadratic",
    "width": 345,
    "window": 1,
    "within": "town",
    "within_weight": "equal",
    # These say where the work runs and must not change its result, so it is a wrong value that shows them to be read.
    "client": "no client",
    "memory_limit": "1KiB",
    "n_jobs": 0,
    "on_failure": "no such choice",
    "spill_dir": "no such folder",
    "storage": "no such folder/study.db",
}
# Where the mathematics gives the same result either way. The call's number follows the function's name.
SYMMETRIC = ("accuracy", "balanced_accuracy", "cohen_kappa", "mcc", "hamming_loss")
NEUTRAL = {(name, number, "average") for name in SYMMETRIC for number in range(3)}
NEUTRAL |= {(name, 1, "pos_label") for name in (*SYMMETRIC, "expected_cost")} | {("ks", 0, "pos_label")}
NEUTRAL |= {("max_error", 0, "sample_weight"), ("roc_auc", 0, "multiclass")}
NEUTRAL |= {(name, 0, "standardize") for name in ("Linear", "Logistic")}
NEUTRAL |= {("Baseline", 0, "prior_rows"), ("curves", 1, "method"), ("compare", 1, "method")}
# In these calls no candidate trails by enough to be dropped; the tests of racing have some that do.
NEUTRAL |= {("Tuned", 0, "race"), ("Tuned", 1, "race")}
# The top of predicted labels is a random part of those called positive. Log loss is the same for either class.
NEUTRAL |= {("precision", 1, "top"), ("positive_likelihood_ratio", 1, "top"), ("learning_curve", 0, "pos_label")}
# A whole grid draws nothing, and racing keeps its winner. Only the winner shows in a cross-validation.
NEUTRAL |= {("nested_cv", 0, "race"), ("nested_cv", 0, "seed")}
# These set up a bootstrap, in calls where method="auto" happens to need none.
NEUTRAL |= {(*at, one) for at in [("evaluate", 2), ("curves", 2), ("compare", 0)] for one in ("seed", "n_resamples")}
NEUTRAL |= {(name, 0, option) for name in ("leaderboard", "sample_size") for option in ("seed", "n_resamples")}
# Calling the other class positive mirrors both AUCs, which leaves the variance of their difference as it is.
NEUTRAL |= {("sample_size", 0, "pos_label")}
NEUTRAL |= {("cohen_kappa", 1, "weights"), ("flag_rate", 0, "pos_label")}
NEUTRAL |= {("flag_rate", number, "sample_weight") for number in (2, 3)}
# A report's seed serves its search for weak slices and any bootstrap, and these calls have neither.
NEUTRAL |= {("report", number, "seed") for number in range(2)}
# Refusals that show an option to be read, though they name what it has made of the rows and not the option itself.
SIGNS = {
    "threshold": "two labels at most|which label of",
    "pos_label": "two labels at most|are of numbers",
    "task": "must hold classes",
}
SIGNS |= {"top": "two labels at most", "param": '"standardize" is not a numeric parameter'}
OWN_VALUES = {("pr_auc", "method"): "trapezoid", ("plot.tuning", "param"): "standardize"}
OWN_VALUES |= {("compare", "baseline"): "second"}
# A time widens an interval only where neighbouring rows are alike, as they are in the order of their errors.
IN_ORDER = pl.col("y") - pl.col("p") + (pl.col("number") - pl.col("guess")).abs()
OWN_VALUES |= {(name, "time"): IN_ORDER for name in ("evaluate", "curves", "compare", "cross_validate")}
OWN_VALUES |= {("gaps", "time"): (pl.col("y") != (pl.col("p") >= 0.6)).xor(pl.col("town") == "a") * 9 + pl.col("r")}
OWN_VALUES |= {("EarlyStopped", "inner"): "cv", ("EarlyStopped", "patience"): 1, ("Blend", "metric"): "mae"}
OWN_VALUES |= {("Pipeline", "features"): "x", ("from_splitter", "groups"): "user"}
OWN_VALUES |= {("Calibrated", "method"): "isotonic", ("Conformal", "level"): 0.5}
OWN_VALUES |= {(name, "method"): "nadeau_bengio" for name in ("cross_validate", "CrossValidation.compare")}
# These rows are too few to hold two slices; the tests of weak_slices show what the right values do.
OWN_VALUES |= {("weak_slices", "top"): 0, ("weak_slices", "max_depth"): 0}
OWN_VALUES |= {(name, "missing"): "impute" for name in ("Linear", "Ridge", "Logistic")}
OWN_VALUES |= {(f"CrossValidation.{name}", "metric"): "rmse" for name in ("importance", "leaderboard")}
OWN_VALUES |= {(name, "time"): IN_ORDER for name in ("leaderboard", "sample_size")}
OWN_VALUES |= {("CrossValidation.compare", "metric"): "mae", ("nested_cv", "metric"): "max_error"}
OWN_VALUES |= {("to_sklearn", "features"): ["z"]}

BINARY, CLASSES, NUMBERS = ("y", "p"), ("kind", "shares"), ("number", "guess")
WEAK = pl.col("guess") + (pl.col("town") == "a") * pl.col("fold").replace_strict({0: 9, 3: 6}, default=0)
FIT = {"features": ["x", "z"], "target": "y", "folds": "fold"}
# With a stored fold column, both values of method= give one interval.
DEALT = FIT | {"folds": pe.kfold(4)}
GRID = {"alpha": [0.01, 3, 10, 20, 40, 300]}


class Recorder(BaseEstimator):
    """Predicts 1 if it was fitted on a pandas frame."""

    def fit(self, x, y):
        self.is_pandas_ = not isinstance(x, pl.DataFrame)
        return self

    def predict(self, x):
        return np.full(len(x), float(self.is_pandas_))


def call(*columns, **options):
    return columns, options


def metric_calls(name, takes):
    needed = {"beta": 2} if name == "fbeta" else {"k": 3} if name.endswith("_at_k") else {}
    parameters = inspect.signature(PUBLIC[name]).parameters
    needed |= {
        option: value for option, value in [("scale", "w"), ("power", 1.5), ("level", 0.8)] if option in parameters
    }
    if takes == "interval":
        return [call("number", {"lower": "guess", "upper": pl.col("guess") + pl.col("r")}, **needed)]
    if name == "pass_at_k":
        return [call(None, "y", k=3)]
    if name == "pinball":
        return [call(*NUMBERS), call("number", {0.2: "guess", 0.8: "x"})]
    calls = (
        [call(*NUMBERS)]
        if takes == "number"
        else [call("kind", "z") if "gain" in parameters else call("y", "z") if "k" in parameters else call(*BINARY)]
    )
    if takes == "label":
        calls = [call(*BINARY, threshold=0.6), call("y", "called")]
    if list(parameters.values())[1].annotation == "Prediction":
        calls.append(call(*CLASSES))
    if takes == "label" and "average" in parameters:
        calls.append(call("kind", "called_kind", average="macro"))
    if name in ("top_k_accuracy", "net_benefit"):
        return [call(*CLASSES, k=2) if "k" in parameters else calls[0]]
    return [(columns, options | needed) for columns, options in calls]


CALLS = {name: metric_calls(name, takes) for name, takes in pe.list_metrics().select("metric", "takes").rows()}
CALLS |= {
    **{name: [call(*BINARY)] for name in ("roc_curve", "pr_curve", "gain_curve", "threshold_counts")},
    **{name: [call(*BINARY)] for name in ("det_curve", "lift_table")},
    **{f"calibration_{name}": [call(*BINARY)] for name in ("ratio", "slope", "intercept")},
    "calibration_test": [call("y", {"old": "p", "new": pl.col("p") ** 2})],
    "calibration_error": [call("y", pl.col("r") ** 3), call(*CLASSES)],
    "join_truth": [call(FRAME, query="user", item="x")],
    "average_precision_at_k": [call("y", "x", k=3)],
    "naive_error": [call("number", order_by="z")],
    **{name: [call(*BINARY)] for name in ("calibration_curve", "best_threshold")},
    "confusion_matrix": [call(*BINARY, threshold=0.6), call("y", "called")],
    "class_report": [call("kind", "called_kind"), call(*CLASSES)],
    "class_confusion": [call("kind", "called_kind"), call(*CLASSES)],
    "evaluate": [
        call(*BINARY, metrics="roc_auc"),
        call(*BINARY, metrics="average_precision", ci=0.9, method="bootstrap", n_resamples=40),
        call(*BINARY, metrics="recall", threshold=0.6, ci=0.9),
        call("y", "called", metrics="f1"),
        call(*BINARY, metrics="ndcg", query="user"),
        call(*CLASSES, metrics="roc_auc"),
        call(*CLASSES, metrics="log_loss"),
        call(*NUMBERS, metrics="rmse"),
    ],
    "curves": [
        call(*BINARY),
        call(*BINARY, kind="pr", ci=0.9, cluster="user", method="bootstrap", n_resamples=40),
        call(*BINARY, kind="calibration", ci=0.9),
    ],
    "compare": [
        call("y", {"first": "p", "second": "q", "third": "r"}),
        call(
            "number", {"first": "guess", "second": "x", "third": "z"}, metric="mae", method="bootstrap", n_resamples=40
        ),
    ],
    "leaderboard": [call("y", ["p", "q", "r"], metric="roc_auc")],
    "sample_size": [call("y", ["p", "q"], metric="roc_auc", difference=0.02)],
    "CrossValidation.leaderboard": [call()],
    "plot.leaderboard": [call()],
    "gaps": [call(*BINARY, by="town", metrics="f1", threshold=0.6, method="bootstrap", n_resamples=40)],
    "gate": [call("y", ["p", "r"], metric="roc_auc")],
    "drift": [call(FRAME.head(50), FRAME, columns="x")],
    "weak_slices": [call("number", WEAK, over=["town", "fold"], metric="mae", min_rows=5)],
    "kfold": [call(4), call(4, shuffle=False), call(4, group="user")],
    "holdout": [call({"train": 0.7, "test": 0.3})],
    "hash_fold": [call("user", 4)],
    "bootstrap_weight": [call()],
    "leave_last": [call("day", by="user")],
    "time_fold": [call("day", every="1mo"), call("day", n_splits=4)],
    "time_holdout": [call("day", dt.date(2024, 4, 1))],
    "forward_splits": [call("day", every="1mo"), call("day", n_splits=5)],
    "purged_splits": [call("day", n_groups=4, n_test=1)],
    "repeated_splits": [call(2, n_splits=2), call(2, sizes={"train": 0.7, "test": 0.3})],
    "bootstrap_splits": [call(2)],
    "from_splitter": [call(StratifiedKFold(3)), call(StratifiedGroupKFold(3), groups="user")],
    "audit_split": [call("fold")],
    "find_leaks": [call(features=["number"], target="y", folds="fold")],
    **{name: [call()] for name in ("Linear", "Ridge", "Logistic")},
    "Estimator": [call(Recorder())],
    "Baseline": [call(), call(by="user")],
    "Tuned": [
        call(pe.Logistic(), GRID, metric="log_loss"),
        call(pe.Logistic(), GRID, metric="f1", threshold=0.5, rule="one_se"),
    ],
    "EarlyStopped": [call(HistGradientBoostingClassifier(learning_rate=0.3, max_depth=1, min_samples_leaf=3))],
    "Calibrated": [call(pe.Logistic())],
    "Conformal": [call(pe.Ridge())],
    "Blend": [call()],
    "Thresholded": [call(pe.Logistic(), metric="f1")],
    "Stack": [call([{"first": pe.Logistic(30)}, {"last": pe.Logistic(1)}])],
    "Pipeline": [call([pe.TargetMean("user")], pe.Logistic(1))],
    "Learn": [call(typical=pl.mean("x"))],
    "TargetMean": [call("user")],
    "Lag": [call("day", every="1d", name="lag")],
    "cross_validate": [
        call(pe.Logistic(), **DEALT, metrics="log_loss"),
        call(pe.Ridge(), **DEALT | {"target": "number"}, metrics="mae"),
        call(pe.Thresholded(pe.Logistic(), metric="f1"), **DEALT, metrics="f1"),
    ],
    "learning_curve": [call(pe.Logistic(), **FIT, metrics="log_loss", sizes=[0.5])],
    "CrossValidation.importance": [call(FRAME, n_repeats=1), call(FRAME, groups={"all": ["x", "z"]})],
    "nested_cv": [call(pe.Ridge(), GRID, **FIT | {"target": "number"}, metrics="mae")],
    "CrossValidation.compare": [call()],
    "report": [call(*BINARY, metrics="brier"), call(*NUMBERS, metrics="mae")],
    "cv_report": [call()],
    "scorer": [call("f1")],
    "to_sklearn": [call(pe.Thresholded(pe.Logistic(), metric="f1"), folds=pe.kfold(3))],
    **{f"plot.{name}": [call(*BINARY)] for name in ("roc", "pr", "gain", "calibration", "thresholds")},
    "plot.decision_curve": [call(*BINARY, risks=[0.3, 0.6])],
    "plot.confusion": [call(*BINARY, threshold=0.6), call("kind", "called_kind")],
    "plot.residuals": [call(*NUMBERS)],
    "plot.folds": [call("fold")],
    "plot.over_time": [call(*BINARY, time="day", metrics="brier")],
    **{f"plot.{name}": [call()] for name in ("drift", "importance", "learning_curve")},
    **{f"plot.{name}": [call()] for name in ("metrics", "scores", "tuning", "weak_slices")},
}


@cache
def first_argument(name):
    """For the functions that take a result rather than rows."""
    if name == "join_truth":
        return {"model": FRAME.with_columns(score="z")}
    if name == "plot.metrics":
        return pe.evaluate(FRAME, *BINARY, metrics="roc_auc", by="town")
    if name == "plot.leaderboard":
        return pe.leaderboard(FRAME, "y", ["p", "q"], metric="brier")
    if name == "plot.drift":
        return pe.drift(FRAME.head(60), FRAME, columns="p")
    if name == "plot.weak_slices":
        return pe.weak_slices(FRAME, "number", WEAK, over=["town", "fold"], metric="mae", min_rows=5)
    if name == "plot.importance":
        return first_argument("cv_report").importance(FRAME, n_repeats=1)
    if name == "plot.learning_curve":
        return pe.learning_curve(FRAME, {"line": pe.Linear()}, **FIT, metrics="mae", sizes=[0.5])
    if name == "plot.tuning":
        return pe.Tuned(pe.Logistic(), GRID | {"standardize": [False, True]}, metric="log_loss").fit(FRAME, **FIT)
    if name in ("plot.scores", "cv_report") or name.startswith("CrossValidation."):
        models = {"mean": pe.Baseline(), "line": pe.Linear(), "ridge": pe.Ridge(50)}
        return pe.cross_validate(
            FRAME, models, **DEALT | {"target": "number"}, metrics=["mae", "rmse"], keep_models=True
        )
    return None


def options_of(name):
    parameters = inspect.signature(PUBLIC[name]).parameters.values()
    names = [one.name for one in parameters if one.default is not one.empty and one.name != "y_pred"]
    if name.startswith("plot.") and any(one.kind is one.VAR_KEYWORD for one in parameters):
        names += ["sample_weight", "pos_label", "missing", "memory_limit", "spill_dir", "client"]
        names += ["cluster", "seed", "n_resamples"] * ("ci" in names)
    return names


def shown(result, frame):
    """All that a user can see of a result, in a form that compares."""
    match result:
        case pl.DataFrame():
            # Sums in another order differ in their last digits, which would pass for an option's effect.
            return result.with_columns(cs.float().round_sig_figs(10)).write_json()
        case pl.Expr():
            return shown(frame.select(result), frame)
        case pe.CrossValidation():
            return [repr(result), *(shown(one, frame) for one in (result.summary, result.predictions, result.params))]
        case pe.Report():
            return result.to_html()
        case alt.TopLevelMixin():
            return result.to_dict(validate=False)
        case MetricScorer():
            return result(LogisticRegression().fit(frame["x", "z"], frame["y"]), frame["x", "z"], frame["y"])
        case BaseEstimator():
            return result.fit(frame["x", "z"], frame["y"]).predict(frame["x", "z"]).tolist()
        case SplitterSplits():
            # Only a call with a target of its own can do without the splitter's.
            return shown(pe.cross_validate(frame, pe.Baseline(), target="kind", folds=result, metrics="mae"), frame)
        case Step():
            return shown(pe.Pipeline([result], pe.Ridge(missing="impute")), frame)
    if not hasattr(result, "fit"):
        return shown(pe.expand(frame, result), frame)
    fitted = result.fit(frame, **FIT)
    tables = [getattr(fitted, table) for table in ("coefficients", "scores") if hasattr(fitted, table)]
    return [getattr(fitted, "corrected_score", None), *(shown(one, frame) for one in (fitted.predict(frame), *tables))]


def outcome(name, columns, options, frame):
    """The result and the warnings."""
    function = PUBLIC[name]
    if first_argument(name) is not None:
        function = partial(function, first_argument(name))
    elif next(iter(inspect.signature(function).parameters)) == "frame":
        function = partial(function, frame)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        return shown(function(*columns, **options), frame), {str(warning.message) for warning in caught}


@cache
def usual_outcome(name, number):
    return outcome(name, *CALLS[name][number], FRAME)


def is_heeded(name, number, option):
    columns, options = CALLS[name][number]
    changed = options | {option: OWN_VALUES[name, option] if (name, option) in OWN_VALUES else VALUES[option]}
    if option == "missing":  # It can show only where something is missing.
        holed = ["z"] if changed[option] == "impute" else ["y", "kind", "number"]
        frame = FRAME.with_columns(pl.when(pl.int_range(pl.len()) > 0).then(pl.col(holed)))
        with pytest.raises(pe.InputError):
            outcome(name, columns, options, frame)
        return bool(outcome(name, columns, changed, frame))
    usual = usual_outcome(name, number)
    try:
        return outcome(name, columns, changed, FRAME) != usual
    except pe.InputError as error:
        # An error about something else, such as a slip in this file, would not show that the option was read.
        return bool(re.search(rf"\b{option}\b|{SIGNS.get(option, option + '=')}", str(error)))


@pytest.mark.parametrize(("name", "number"), [(name, at) for name, calls in CALLS.items() for at in range(len(calls))])
def test_each_option_takes_effect_or_is_refused(name, number):
    columns, options = CALLS[name][number]
    given = [*options, *list(inspect.signature(PUBLIC[name]).parameters)[: len(columns) + (name == "nested_cv")]]
    tried = [option for option in options_of(name) if option not in given and (name, number, option) not in NEUTRAL]
    assert [option for option in tried if not is_heeded(name, number, option)] == []


def test_every_function_with_options_is_tried():
    functions = [name for name in PUBLIC if name not in RESULTS and not name.startswith("Fitted")]
    assert [name for name in functions if name not in CALLS and name not in MAKE_METRICS and options_of(name)] == []


def squared_error(y_true, y_pred):
    return ((y_true - y_pred) ** 2).mean()


BESIDE = ["roc_auc", "log_loss", "rmse", "f1", "recall", "median_absolute_error", "calibration_error"]
BESIDE += [pe.metric("f1", threshold=0.2, name="low f1"), pe.metric("roc_auc", max_fpr=0.5, name="partial")]
BESIDE += [pe.metric(squared_error, higher_is_better=False, takes="number")]


@given(st.lists(st.sampled_from(BESIDE), min_size=2, max_size=4, unique_by=id), st.sampled_from([None, "town"]))
def test_no_metric_changes_another(metrics, by):
    def values(listed):
        cut = {"threshold": 0.6} if {"f1", "recall"} & set(listed) else {}
        return pe.evaluate(FRAME, *BINARY, metrics=listed, by=by, **cut).sort("metric", by or "model")

    alone = pl.concat(values([metric]) for metric in metrics).sort("metric", by or "model")
    assert values(metrics)["value"].to_list() == pytest.approx(alone["value"].to_list(), rel=1e-12)
