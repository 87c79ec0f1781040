"""No row is scored by a model that it helped to fit, stop, calibrate, select or make features for."""

import dataclasses
import functools
import itertools

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_series_equal
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import plframe_eval as pe
from plframe_eval.splits.plans.plan import numbered
from plframe_eval.splits.plans.resolve import resolve
from plframe_eval.validation.pipelines import pipeline
from plframe_eval.validation.pipelines.chain import Chain
from plframe_eval.validation.pipelines.stages import stages_of

ROWS = 240
RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({"id": range(ROWS), "x": RNG.normal(size=ROWS), "item": RNG.integers(0, 30, ROWS)}).with_columns(
    y=pl.col("x") + RNG.normal(size=ROWS) > 0,
    user=pl.col("id") % 40,
    odd=pl.col("id") % 2,
    day=pl.col("id") // 10,
    month=pl.date(2024, pl.col("id") // 30 + 1, 1),
)
COLUMNS = {name: FRAME[name].to_numpy() for name in ("user", "item", "day", "month")}
SCHEMES = {
    "kfold": pe.kfold(4, stratify="y"),
    "groups": pe.kfold(4, group="user"),
    "repeats": pe.repeated_splits(2, n_splits=3, group="user"),
    "forward": pe.forward_splits("month", min_train=6),
    "gap": pe.forward_splits("day", cutoffs=[3, 6, 9, 12, 15, 18, 21], min_train=6, gap=1),
    "cold start": pe.cold_start_splits(pe.kfold(3, group="user"), pe.kfold(3, group="item")),
    "bootstrap": pe.bootstrap_splits(2, group="user"),
    "backtest": pe.forward_splits("day", every=2, horizon=2, last=2, gap=1),
    "purged": pe.purged_splits("day", n_groups=4, n_test=1, embargo=1),
    "dev": pe.holdout({"train": 0.5, "dev": 0.3, "test": 0.2}),
}
# Three levels of nesting need five folds.
OTHER_SCHEMES = {"five groups": pe.kfold(5, group="user"), "holdout": pe.holdout({"train": 0.7, "test": 0.3})}
# Intervals from the rows take longer than the fits here.
QUICK = {"target": "y", "method": "nadeau_bengio"}
LOG = []
# A traced feature's value is a position here: of the rows that it was learnt from, through any earlier steps too.
TRACES = []
# The rows whose targets gave some training rows a feature, and those training rows.
OUT_OF_FOLD = []


class Recorder(HistGradientBoostingClassifier):
    """Notes which rows it learned from, and which it predicted or was stopped on. It grows no trees."""

    def __init__(self, slope=1, max_iter=9, early_stopping=False, n_iter_no_change=1, categorical_features=None):
        self.slope, self.max_iter, self.categorical_features = slope, max_iter, categorical_features
        self.early_stopping, self.n_iter_no_change = early_stopping, n_iter_no_change

    def fit(self, x, y, X_val=None, **_):
        self.seen_, self.classes_, self.validation_score_ = ids(x) | traced(x), np.unique(y), [0, 1]
        LOG.append((self.seen_, None) if X_val is None else (self.seen_ | traced(X_val), ids(X_val)))
        for name in {"encoded", "again"} & set(x.columns):
            for [trace], rows in x.group_by(name):
                OUT_OF_FOLD.append((TRACES[int(trace)], ids(rows)))
        return self

    def predict_proba(self, x):
        LOG.append((self.seen_ | traced(x), ids(x)))
        p = 1 / (1 + np.exp(-self.slope * x["x"].to_numpy()))
        return np.column_stack([1 - p, p])


class QuantileRecorder(HistGradientBoostingRegressor):
    """As `Recorder`, for a regressor."""

    def fit(self, x, y, X_val=None, **_):
        self.recorder_ = Recorder().fit(x, y, X_val)
        self.validation_score_ = [0, 1]
        return self

    def predict(self, x):
        return self.recorder_.predict_proba(x)[:, 1]


def ids(frame):
    return set(map(int, frame["id"].to_list()))


def traced(frame):
    """The rows that the frame's traced features were learnt from."""
    names = {"encoded", "again", "typical"} & set(frame.columns)
    return set().union(*(TRACES[int(trace)] for name in names for trace in frame[name].unique()))


def tracing(name, *columns):
    """A step that reads these columns, and makes a traced feature."""

    def trace(rows):
        rows = rows.struct.unnest()
        TRACES.append(frozenset(ids(rows) | traced(rows)))
        return len(TRACES) - 1

    return pe.Learn(pl.struct("id", *columns).map_batches(trace, pl.Int64, returns_scalar=True).alias(name))


ENCODED, TYPICAL, AGAIN = tracing("encoded", "y"), tracing("typical", "x"), tracing("again", "encoded")


def nestings(leaf, grid):
    tuned = pe.Tuned(leaf, grid, metric="brier")
    return {
        "plain": leaf,
        "tuned": tuned,
        "dev": pe.Tuned(leaf, grid, metric="brier", inner="dev"),
        "thresholded": pe.Thresholded(leaf, metric="accuracy"),
        "stack": pe.Stack([{"a": leaf}, {"b": leaf}]),
        "calibrated": pe.Calibrated(leaf),
        "conformal": pe.Conformal(leaf),
        "blend": pe.Stack([{"a": leaf, "b": pe.Baseline()}, {"c": pe.Blend()}]),
        "tuned in a threshold": pe.Thresholded(tuned, metric="accuracy"),
        "three layers": pe.Stack([{"a": tuned}, {"b": leaf}, {"c": tuned}]),
    }


WRAPPERS = {
    "Tuned": lambda model: pe.Tuned([model], metric="brier", inner="dev"),
    "Thresholded": lambda model: pe.Thresholded(model, metric="accuracy", inner="dev"),
    "Calibrated": lambda model: pe.Calibrated(model, inner="dev"),
    "Conformal": lambda model: pe.Conformal(model, inner="dev"),
    "Blend": lambda model: pe.Stack([{"a": model, "b": pe.Baseline()}, {"c": pe.Blend()}], inner="dev"),
}
STOPPED = pe.EarlyStopped(Recorder())
ONE_LEVEL = {name: wrap(Recorder()) for name, wrap in WRAPPERS.items()} | {"EarlyStopped": STOPPED}
PAIRS = {
    f"{outer}({inner})": WRAPPERS[outer](ONE_LEVEL[inner])
    for outer, inner in itertools.product(WRAPPERS, ONE_LEVEL)
    if not outer == inner == "Conformal"
}
WHOLE_JOB = WRAPPERS["Calibrated"](pe.Tuned(STOPPED, {"slope": [1, 2]}, metric="brier", inner="dev"))
EVERY_SPLIT = nestings(Recorder(), {"slope": [1, 2]}) | {"stopped": pe.EarlyStopped(Recorder(), inner="cv")}
DEEP = ("tuned in a threshold", "three layers")
RECORDED = ONE_LEVEL | PAIRS | EVERY_SPLIT | {"whole job": WHOLE_JOB}
PIPED = pe.Pipeline([TYPICAL, ENCODED], Recorder())
AROUND = {f"steps around {name}": pe.Pipeline(PIPED.steps, model) for name, model in ONE_LEVEL.items()}
INSIDE = {f"steps inside {name}": wrap(PIPED) for name, wrap in (WRAPPERS | {"EarlyStopped": pe.EarlyStopped}).items()}
CHAINED = {
    "a step of a step": pe.Pipeline([ENCODED, AGAIN], Recorder()),
    "a pipeline of a pipeline": pe.Pipeline([ENCODED], pe.Pipeline([AGAIN], Recorder())),
    "steps around every split": pe.Pipeline(PIPED.steps, EVERY_SPLIT["tuned"]),
}
DEEP_STEPS = {
    "steps around the whole job": pe.Pipeline(PIPED.steps, PAIRS["Calibrated(EarlyStopped)"]),
    "steps around a calibrated member": pe.Pipeline(PIPED.steps, PAIRS["Blend(Calibrated)"]),
    "steps around an upper layer": pe.Pipeline(PIPED.steps, pe.Stack([{"a": Recorder()}, {"b": ONE_LEVEL["Tuned"]}])),
    "a step of a step around": pe.Pipeline([ENCODED, AGAIN], ONE_LEVEL["Tuned"]),
    "steps on both sides": pe.Pipeline([ENCODED], WRAPPERS["Tuned"](pe.Pipeline([AGAIN], Recorder()))),
}
RECORDED |= {"steps": PIPED} | AROUND | INSIDE | CHAINED | DEEP_STEPS
QUANTILES = pe.Quantiles(QuantileRecorder(), [0.1, 0.5, 0.9])
RANGES = {
    "conformal quantiles": pe.Conformal(QUANTILES),
    "conformal by class": pe.Conformal(Recorder(), level=0.1, by="y"),
    "stopped quantiles by group": pe.Conformal(pe.EarlyStopped(QUANTILES), level=0.1, by="odd", inner="dev"),
    "steps around quantiles": pe.Pipeline(PIPED.steps, pe.Conformal(QUANTILES, inner="dev")),
    "steps inside quantiles": pe.Quantiles(pe.Pipeline(PIPED.steps, QuantileRecorder()), [0.1, 0.5, 0.9]),
}
RECORDED |= RANGES | {"conformal by horizon": pe.Conformal(QUANTILES, by="horizon")}
# Cold start has many splits, and several schemes have only one fold to spare.
CASES = [
    *itertools.product(SCHEMES, ["plain", *ONE_LEVEL]),
    *itertools.product(sorted(SCHEMES.keys() - {"cold start"}), sorted(EVERY_SPLIT.keys() - {"plain", "dev", *DEEP})),
    *itertools.product(["groups", "gap"], DEEP),
    *itertools.product(["groups", "gap"], PAIRS),
    *itertools.product(["five groups", "forward", "gap", "backtest"], ["whole job"]),
    *itertools.product(sorted(SCHEMES.keys() - {"dev"}), ["steps"]),
    *itertools.product(["groups", "gap"], [*AROUND, *INSIDE, *CHAINED]),
    *itertools.product(["backtest", "bootstrap", "purged"], ["steps around Tuned", "a step of a step"]),
    *itertools.product(["five groups", "gap"], DEEP_STEPS),
    *itertools.product(["groups", "gap"], RANGES),
    ("backtest", "conformal by horizon"),
]


@functools.cache
def splits_of(scheme, *numbers):
    """Folds that are the scheme's splits of these numbers, or all of them; and the test rows of each."""
    folds = (SCHEMES | OTHER_SCHEMES)[scheme]
    tests = [set(test.tolist()) for _, test in pe.indices(FRAME, folds)]
    if not numbers or len(tests) <= len(numbers):
        return folds, tests
    return numbered([resolve(FRAME, folds)[at] for at in numbers]), [tests[at] for at in numbers]


def leaks(model, folds, tests):
    """The test rows that some fit of their split saw, or that any model scored before the split's last fit."""
    LOG.clear()
    OUT_OF_FOLD.clear()
    cv = pe.cross_validate(FRAME, model, features=["id", "x"], folds=folds, metrics="brier", **QUICK)
    log, found = list(LOG), set()
    for test in tests:
        # A split's entries end with its models' predictions of its test rows.
        first = next(at for at, (seen, scored) in enumerate(log) if scored == test)
        last = next((at for at in range(first, len(log)) if log[at][1] != test), len(log))
        entries, log = log[:last], log[last:]
        found |= test & set().union(*(seen | (scored or set()) for seen, scored in entries[:first]))
        found |= set().union(*(seen & scored for seen, scored in entries if scored))
    assert not log
    found |= set().union(*(sources & rows for sources, rows in OUT_OF_FOLD))
    assert cv.predictions.height == sum(map(len, tests))
    return found


def test_the_recorder_catches_a_leak():
    class Cheat:
        def fit(self, frame, *, features, target):
            return pe.Estimator(Recorder()).fit(FRAME, features=features, target=target)

    class StopsOnATestRow:
        def fit(self, frame, *, features, target):
            Recorder().fit(frame, frame[target], X_val=FRAME.join(frame, on="id", how="anti").head(1))
            return pe.Estimator(Recorder()).fit(frame, features=features, target=target)

    assert len(leaks(Cheat(), *splits_of("kfold"))) == ROWS
    assert len(leaks(StopsOnATestRow(), *splits_of("kfold"))) == 4


def in_sample(*arguments, **options):
    return [dataclasses.replace(stage, is_cross_fitted=False) for stage in stages_of(*arguments, **options)]


@pytest.mark.parametrize(
    ("nesting", "owner", "name", "fault"),
    [
        ("steps", pipeline, "stages_of", in_sample),
        ("steps around Tuned", Chain, "redone", lambda _, training: training),
        ("a step of a step", Chain, "redone", lambda _, training: training),
    ],
    ids=["no step is cross-fitted", "an inner model keeps the features", "a later step keeps the features"],
)
def test_the_recorder_catches_a_leak_through_a_step(nesting, owner, name, fault, monkeypatch):
    monkeypatch.setattr(owner, name, fault)
    assert leaks(RECORDED[nesting], *splits_of("groups", 0, -1))


@pytest.mark.parametrize(("scheme", "nesting"), CASES)
def test_no_row_is_scored_by_a_model_that_saw_it(scheme, nesting):
    # Each wrapper meets every split. The nestings meet the two ends, where folds run out, wrap round and share fits.
    numbers = () if nesting in ("plain", *ONE_LEVEL) else (0, -1)
    assert not leaks(RECORDED[nesting], *splits_of(scheme, *numbers))
    for seen, scored in {(frozenset(seen), frozenset(scored)) for seen, scored in LOG + OUT_OF_FOLD if scored}:
        train, test = ({name: values[list(rows)] for name, values in COLUMNS.items()} for rows in (seen, scored))
        if scheme in ("groups", "five groups", "repeats", "cold start", "bootstrap"):
            assert not set(train["user"]) & set(test["user"])
        if scheme == "cold start":
            assert not set(train["item"]) & set(test["item"])
        if scheme == "forward":
            assert test["month"].min() > train["month"].max()
        if scheme == "purged":
            assert not ((test["day"].min() <= train["day"]) & (train["day"] <= test["day"].max() + 1)).any()
        if scheme in ("gap", "backtest"):
            assert test["day"].min() - train["day"].max() > 1


def test_inner_folds_split_only_the_training_rows():
    stack = pe.Stack([{"a": RECORDED["tuned"]}, {"b": Recorder()}], inner_folds=pe.kfold(3))
    assert not leaks(stack, *splits_of("holdout"))
    for scheme in ("holdout", "dev"):
        assert not leaks(pe.Pipeline(PIPED.steps, STOPPED, inner_folds=pe.kfold(3)), *splits_of(scheme))


@pytest.mark.parametrize("scheme", ["groups", "gap", "bootstrap"])
def test_a_test_folds_targets_do_not_move_its_predictions(scheme):
    """The linear models share their statistics among the splits, where no recorder can watch."""
    models = nestings(pe.Logistic(1, standardize=True), {"alpha": [0.1, 3, 100]})
    models["ridge"] = pe.Tuned(pe.Ridge(standardize=True), {"alpha": [0.1, 3, 100]}, metric="mse")
    models["baseline"] = pe.Baseline(by="item")
    steps = [pe.TargetMean("item"), pe.Learn(spread=pl.std("x")), pl.col("x") / pl.col("spread")]
    models["pipeline"] = pe.Pipeline(steps, models["ridge"])
    for name in [*DEEP, *["dev", "blend"] * (scheme != "groups")]:
        del models[name]
    folds, tests = splits_of(scheme, 0, 1)
    options = {"features": ["x", "item"], "folds": folds, "metrics": "mse", **QUICK}
    tested = pl.col("id").is_in(sorted(tests[0]))
    before = pe.cross_validate(FRAME, models, **options).predictions
    after = pe.cross_validate(FRAME.with_columns(pl.col("y") ^ tested), models, **options).predictions
    for column in ("prediction", "predicted_label", "labels"):
        assert_series_equal(after.filter(split=0)[column], before.filter(split=0)[column], check_exact=True)
    assert (after.filter(split=1)["prediction"] != before.filter(split=1)["prediction"]).mean() > 0.9
