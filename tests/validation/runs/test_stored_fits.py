"""`cross_validate(storage=)`: what is fitted again, and that the result is always that of a call without it."""

import copy
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import ModuleType

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import plframe_eval as pe
from plframe_eval.models.data import loading
from plframe_eval.validation import cross_validation
from plframe_eval.validation.runs import fit_database, stored_fits

RANDOM = np.random.default_rng(0)
ROW = pl.int_range(60)
FRAME = pl.DataFrame(RANDOM.normal(size=(60, 3)), ["a", "b", "noise"]).with_columns(
    y=pl.col("a") + pl.col("noise"), fold=ROW % 3, town=ROW % 4, w=1 + ROW % 2, user=ROW // 3
)
FRAME = FRAME.with_columns(up=(pl.col("y") > 0).cast(pl.Int8), kind=(ROW % 5 % 3).cast(pl.String).cast(pl.Categorical))
USUAL = {"features": ["a"], "target": "y", "folds": "fold", "metrics": "mae", "method": "nadeau_bengio"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my ?fits.db"


@pytest.fixture
def fitted(monkeypatch):
    """The number of each split on which a model is fitted in this process, in order."""
    splits = []
    attempt = cross_validation.Fits.attempt

    def counting(self, work, jobs, *others):
        splits.extend(job.split for job in jobs)
        return attempt(self, work, jobs, *others)

    monkeypatch.setattr(cross_validation.Fits, "attempt", counting)
    return splits


@pytest.fixture
def refits(path, fitted):
    """`refits(models, ...)` runs with the storage, checks the result against a run without, and says what it fitted."""

    def run(models, frame=FRAME, **options):
        expected = validated(copy.deepcopy(models), frame, **options)
        fitted.clear()
        assert_same(validated(models, frame, storage=path, **options), expected)
        return list(fitted)

    return run


def validated(models, frame=FRAME, **options):
    return pe.cross_validate(frame, models, **USUAL | options)


def assert_same(actual, expected):
    for table in ["scores", "summary", "predictions", "params"] + ["train_scores"] * (
        expected.train_scores is not None
    ):
        assert_frame_equal(getattr(actual, table), getattr(expected, table), rel_tol=1e-9)
    assert (actual.models is None, actual.train_scores is None) == (
        expected.models is None,
        expected.train_scores is None,
    )
    if expected.models:
        assert_frame_equal(actual.predict(FRAME), expected.predict(FRAME), rel_tol=1e-9)


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def changed(column, row=0):
    return FRAME.with_columns(pl.col(column) + (row == ROW))


def tuned(**options):
    return pe.Tuned(pe.Ridge(), {"alpha": np.array([1, 50])}, **{"metric": "mae"} | options)


def test_tomorrows_model_is_the_only_one_fitted(refits, path):
    assert refits({"line": Ridge(), "tuned": tuned()}) == [0, 1, 2] * 2
    before = validated({"line": Ridge()}, storage=path).timings
    models = {"new": pe.Linear(), "renamed": Ridge(), "tuned": tuned(n_jobs=2)}
    features = {"new": ["b", "a"], "renamed": ["a"], "tuned": ["a"]}
    assert refits(models, changed("b").with_columns(more=1).lazy(), features=features, keep="town") == [0, 1, 2]
    assert validated({"line": Ridge()}, storage=path).timings.equals(before)
    assert os.listdir(path.parent) == [path.name]


def test_other_metrics_need_no_fit(refits):
    models = {"line": pe.Ridge(), "tuned": pe.Tuned(pe.Logistic(), {"alpha": [1, 9]}, metric="brier")}
    options = {"target": "up", "train_scores": True}
    refits({"line": models["line"]}, **options)
    assert refits(models, **options) == [0, 1, 2]
    scaled = pe.metric("mase", scale=pl.col("w") * 2)
    assert refits(models, metrics=["roc_auc", "f1", scaled], threshold=0.4, method="auto", **options) == []


@pytest.mark.parametrize(
    ("model", "before", "after"),
    [
        (Ridge(), {}, {"frame": changed("a")}),
        (Ridge(), {}, {"frame": changed("y")}),
        (Ridge(), {}, {"frame": FRAME.reverse()}),
        (Ridge(), {}, {"frame": FRAME.with_columns(fold=ROW // 20)}),
        (Ridge(), {}, {"features": ["a", "b"]}),
        (Ridge(), {}, {"features": pl.col("a") ** 3}),
        (Ridge(), {}, {"sample_weight": "w"}),
        (Ridge(), {}, {"models": Ridge(alpha=2)}),
        (Ridge(), {}, {"frame": FRAME.with_columns(y=pl.when(ROW > 0).then("y")), "missing": "drop"}),
        (Ridge(), {"sample_weight": "w"}, {"frame": changed("w")}),
        (Ridge(), {"folds": pe.kfold(3)}, {"folds": pe.kfold(3, seed=1)}),
        (Ridge(), {"folds": pe.bootstrap_splits(3)}, {"folds": pe.bootstrap_splits(3, seed=1)}),
        (pe.Logistic(1), {"target": "up"}, {"pos_label": 0}),
        (pe.Baseline(by="town"), {}, {"frame": changed("town")}),
        (tuned(metric=pe.metric("mase", scale="w")), {}, {"frame": changed("w")}),
        (tuned(metric="f1"), {"target": "up", "threshold": 0.5}, {"threshold": 0.4}),
        (tuned(metric="ndcg"), {"target": "up", "query": "town"}, {"frame": changed("town")}),
        (tuned(inner_folds=pe.kfold(2, group="user")), {}, {"frame": changed("user")}),
        (tuned(inner_folds=pe.kfold(2)), {}, {"models": tuned(inner_folds=pe.kfold(2, seed=1))}),
        (pe.Pipeline([pe.TargetMean("town")], pe.Ridge()), {}, {"frame": changed("town")}),
        (pe.Pipeline([pe.Learn(mean=pl.mean("b"), by="town")], pe.Ridge()), {}, {"frame": changed("b")}),
    ],
)
def test_a_change_to_what_a_model_is_given_fits_it_again(model, before, after, refits, fitted, path):
    validated(model, storage=path, **before)
    fitted.clear()
    validated(model, storage=path, **before)
    assert fitted == []
    assert refits(**{"models": model} | before | after) == [0, 1, 2]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (pe.Conformal(pe.Logistic(1)), {"target": "kind", "metrics": "interval_coverage"}),
        (RidgeClassifier(), {"target": "kind", "metrics": "accuracy"}),
        (pe.Tuned(make_pipeline(Ridge()), {"ridge": [Ridge(1), Ridge(9)]}, metric="mae"), {"n_jobs": 2}),
    ],
)
def test_models_and_training_scores_are_stored_once_asked_for(model, options, refits, monkeypatch):
    monkeypatch.setattr(fit_database, "_PIECE_BYTES", 100)
    refits({"m": model}, **options)
    assert refits({"m": model}, keep_models=True, train_scores=True, **options) == [0, 1, 2]
    assert refits({"m": model}, keep_models=True, train_scores=True, **options) == []
    assert refits({"m": model}, **options) == []


def test_a_streamed_query_finds_the_fits_of_its_rows(refits, monkeypatch):
    refits(pe.Ridge())
    monkeypatch.setattr(loading, "MOST_COLLECTED_VALUES", 0)
    assert refits(pe.Ridge(), FRAME.lazy()) == []
    assert refits(pe.Ridge(), changed("a", 59).lazy()) == [0, 1, 2]


PROGRAM = """
import functools, os
import polars as pl
LOG, CALLS, CAP, SETTINGS = [], 0, {constant}, {{"cap": {setting}}}

@functools.cache
def cached():
    return {cached}

def helper():
    return min([CAP for _ in "x"] + [SETTINGS["cap"], {helper}, cached(), helpers.CAP])

class Own:
    cap = {attribute}

    @staticmethod
    def static():
        return {static}

    def fit(self, frame, *, features, target):
        global CALLS
        CALLS += 1
        LOG.append(frame.height)
        self.mean = frame[target].mean()
        return self

    def predict(self, frame):
        cap = min(helper(), self.cap, self.static(), {body})
        return frame.with_columns(prediction=self.mean + pl.col("a").clip(None, cap) + float(os.getenv("SHIFT", 0)))
"""
EDITS = ["constant", "setting", "cached", "helper", "attribute", "static", "body", "module"]
# The caps matter to one row only, which is not in the split that is checked.
OUTLIER = FRAME.with_columns(a=pl.when(ROW == 0).then(50).otherwise("a"))


def own(**edit):
    """The model of a user's script."""
    caps = dict.fromkeys(EDITS, 100) | edit
    names = {"__name__": "__main__", "helpers": ModuleType("helpers")}
    names["helpers"].CAP = caps["module"]
    exec(PROGRAM.format(**caps), names)
    return names["Own"]()


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_the_check_would_miss_fits_again(edit, refits, path):
    before = validated(own(), OUTLIER, storage=path).scores["value"]
    after = validated(own(**{edit: 10}), OUTLIER).scores["value"]
    assert (before == after).to_list() == [False, True, True]
    assert refits(own(), OUTLIER) == [2]
    assert refits(own(**{edit: 10}), OUTLIER) == [0, 1, 2]


def test_own_code_is_checked_on_one_split_whatever_it_logs_or_keeps(refits, path, fitted, monkeypatch):
    model = own()
    validated(model, storage=path, keep_models=True)
    fitted.clear()
    assert type(validated(model, storage=path, keep_models=True).models["Own", 0]) is type(model)
    assert fitted == [2]
    # No digest sees the environment.
    monkeypatch.setenv("SHIFT", "1")
    # A second check tells an edit from a model without a seed.
    assert refits(own()) == [2, 2, 0, 1]
    assert refits(own()) == [2]


def test_the_fits_of_each_earlier_run_are_checked(refits, path, monkeypatch):
    validated(own(), storage=path)
    # The last split is stored anew under a changed environment, as by a run that was stopped after one fit.
    sql(path, "DELETE FROM plframe_eval_fits WHERE split = 2")
    monkeypatch.setenv("SHIFT", "1")
    with monkeypatch.context() as unchecked:
        unchecked.setattr(stored_fits.StoredFits, "_is_stale", lambda *_: False)
        validated(own(), storage=path)
    assert refits(own()) == [1, 2, 1, 0]


def test_a_lambda_and_a_python_function_in_an_expression_are_checked(refits):
    cube = pl.col("a").map_batches(np.cbrt, pl.Float64, is_elementwise=True)
    for model in make_pipeline(FunctionTransformer(lambda x: x * 2), Ridge()), pe.Pipeline([cube], Ridge()):
        refits({"m": model}, keep_models=True)
        assert refits({"m": model}, keep_models=True) == [2]


def test_without_a_seed_a_librarys_fits_are_used_and_a_users_are_not(path, monkeypatch):
    def twice(model):
        first = validated(model, storage=path)
        # A fit that another release has stored is checked.
        sql(path, "UPDATE plframe_eval_fits SET library = 'another'")
        return first.scores.equals(validated(model, storage=path).scores)

    assert twice(ExtraTreesRegressor(2))
    with pytest.warns(pe.InputWarning, match="Give the model a seed"):
        assert not twice(make_pipeline(FunctionTransformer(lambda x: x * np.random.default_rng().random()), Ridge()))


def test_another_releases_fits_are_checked_and_warnings_come_again(refits, path):
    refits(Ridge())
    sql(path, "UPDATE plframe_eval_fits SET library = 'another', notes = '[\"look out\"]'")
    with pytest.warns(pe.InputWarning, match='"Ridge": look out'):
        assert refits(Ridge()) == [2]


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_failure_loses_no_finished_fit(n_jobs, refits, path):
    frame = FRAME.with_columns(b=pl.when(ROW > 0).then("b"))
    with pytest.raises(pe.FitError):
        validated({"a": Ridge(), "b": Ridge()}, frame, features={"a": "a", "b": "b"}, storage=path, n_jobs=n_jobs)
    assert refits(Ridge()) == []


def test_ctrl_c_while_a_fit_is_being_stored_loses_neither_it_nor_the_earlier_ones(refits, path, monkeypatch):
    as_record = stored_fits.StoredFits._as_record
    interrupted = threading.Event()

    def interrupting(self, job, *others):
        if job.split == 1 and not interrupted.is_set():
            interrupted.set()
            signal.raise_signal(signal.SIGINT)
        return as_record(self, job, *others)

    monkeypatch.setattr(stored_fits.StoredFits, "_as_record", interrupting)
    with pytest.raises(KeyboardInterrupt) as stop:
        validated(Ridge(), storage=path)
    assert stop.value.partial.timings["split"].to_list() == [0, 1]
    assert refits(Ridge()) == [2]


def test_a_damaged_fit_is_made_again(refits, path):
    refits(Ridge())
    of_split = "digest = (SELECT digest FROM plframe_eval_fits WHERE split = {})"
    sql(path, f"UPDATE plframe_eval_parts SET data = substr(data, 1, 200) WHERE {of_split.format(0)}")
    sql(path, f"DELETE FROM plframe_eval_parts WHERE {of_split.format(2)}")
    assert refits(Ridge()) == [0, 2]
    sql(path, f"UPDATE plframe_eval_parts SET data = 7 WHERE {of_split.format(0)}")
    sql(path, "UPDATE plframe_eval_fits SET notes = '[' WHERE split = 1")
    assert refits(Ridge()) == [0, 1]
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE", b"CREATE \xb0ABLE"))
    with pytest.raises(pe.InputError, match="cannot be used"):
        refits(Ridge())


def test_a_fit_that_cannot_be_stored_is_still_in_the_result(path):
    class Locked:
        def fit(self, frame, *, features, target):
            return Holder()

    class Holder:
        def __init__(self):
            self.lock = threading.Lock()

        def predict(self, frame):
            return frame.with_columns(prediction=0)

    with pytest.warns(pe.InputWarning, match=r"a fit was not stored.*lock"):
        assert len(validated(Locked(), storage=path, keep_models=True).models) == 3


def test_format_1_is_as_the_manual_says(refits, path):
    cv = validated({"m": tuned()}, storage=path, train_scores=True)
    assert sql(path, "SELECT * FROM plframe_eval_format") == [(1,)]
    query = "SELECT {} FROM plframe_eval_fits JOIN plframe_eval_parts USING (digest) WHERE split = 1 AND part = 'test'"
    [(data, choices)] = sql(path, query.format("data, choices"))
    assert pl.read_ipc_stream(data).equals(cv.predictions.filter(split=1).select("prediction"))
    assert choices == f'{{"alpha": {cv.params["alpha"][1]}}}'
    columns = "digest model split run library fit_seconds predict_seconds reads choices notes"
    assert [column[1] for column in sql(path, "PRAGMA table_info(plframe_eval_fits)")] == columns.split()
    sql(path, "ALTER TABLE plframe_eval_fits ADD COLUMN from_a_later_release TEXT")
    assert refits({"m": tuned(), "other": Ridge()}) == [0, 1, 2]
    sql(path, "UPDATE plframe_eval_format SET version = 2")
    with pytest.raises(pe.InputError, match=r"in format 2.*Upgrade"):
        validated(Ridge(), storage=path)


def test_bad_input_is_refused_before_any_fit_and_left_alone(path, fitted):
    path.write_text("words " * 100)
    for storage in path, path.parent / "no such folder" / "fits.db", "", 3, "sqlite:///fits.db":
        with pytest.raises(pe.InputError, match="storage="):
            validated(Ridge(), storage=storage)
    assert (path.read_text(), fitted) == ("words " * 100, [])
    validated(Ridge(), storage=path.parent)
    assert sorted(os.listdir(path.parent)) == ["fits.db", path.name]


def test_nested_cv_keeps_its_searches_and_its_fits_in_one_file(path, fitted):
    def nested(alphas, **options):
        fitted.clear()
        return pe.nested_cv(FRAME, pe.Ridge(), {"alpha": alphas}, storage=path, **USUAL, **options)

    assert_same(nested([1, 50]), nested([1, 50]))
    assert fitted == []
    nested([1, 50, 99])
    assert sql(path, "SELECT count(*) FROM trials") == [(9,)]
    for _ in range(2):
        nested([1, 50], time_budget=60)
        assert fitted == [0, 1, 2]


def test_the_fits_of_a_cluster_are_stored(client, refits, path):
    options = {"keep_models": True, "train_scores": True}
    expected = validated({"m": Ridge()}, storage=path, client=client, **options)
    assert refits({"m": Ridge()}, **options) == []
    assert_same(validated({"m": Ridge()}, storage=path, client=client, **options), expected)


def test_own_code_on_a_cluster_is_checked_there(client, path, fitted):
    model = make_pipeline(FunctionTransformer(lambda x: x * 2), Ridge())
    expected = validated({"m": model}, storage=path, client=client, keep_models=True)
    fitted.clear()
    assert_same(validated({"m": model}, storage=path, client=client, keep_models=True), expected)
    assert fitted == [2]


def test_several_calls_make_a_new_file_at_once(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda alpha: validated(pe.Ridge(alpha), storage=path), [1, 1, 2, 3]))
    assert sql(path, "SELECT count(*) FROM plframe_eval_fits") == [(9,)]


SCRIPT = """
import os, sqlite3, sys
import polars as pl
import plframe_eval as pe
from plframe_eval.validation.runs import fit_database

class Dying(sqlite3.Connection):
    def execute(self, statement, values=()):
        result = super().execute(statement, values)
        if statement.startswith("INSERT INTO plframe_eval_parts") and super().execute(COUNT).fetchone()[0] == 3:
            super().execute("PRAGMA cache_size = 1")
            super().execute("UPDATE plframe_eval_parts SET data = zeroblob(100000)")
            os._exit(9)
        return result

COUNT, connect = "SELECT count(*) FROM plframe_eval_fits", sqlite3.connect
if sys.argv[2] == "die":
    sqlite3.connect = lambda *arguments, **options: connect(*arguments, factory=Dying, **options)
frame = pl.DataFrame({"a": range(60)}).with_columns(y=pl.col("a") % 7, town=(pl.col("a") % 5).cast(pl.String))
steps = [pe.TargetMean("town"), pl.col("a").sqrt()]
model = pe.Tuned(pe.Pipeline(steps, pe.Ridge()), {"alpha": [1, 9]}, metric="mae", inner_folds=pe.kfold(3))
cv = pe.cross_validate(frame, model, features="a", target="y", folds=pe.kfold(4), metrics="mae", storage=sys.argv[1])
print(cv.scores["value"].round(9).to_list())
"""


@pytest.mark.slow
def test_a_process_that_is_killed_while_it_writes_leaves_whole_fits_which_several_others_share(path):
    def started(storage, fate="live"):
        return subprocess.Popen([sys.executable, "-c", SCRIPT, storage, fate], stdout=subprocess.PIPE, text=True)

    killed = started(path, "die")
    killed.communicate()
    assert killed.returncode == 9
    processes = [started(path), started(path), started(path.with_name("fresh.db"))]
    assert len({process.communicate()[0] for process in processes}) == 1
    assert [process.returncode for process in processes] == [0, 0, 0]
    runs = [run for (run,) in sql(path, "SELECT run FROM plframe_eval_fits ORDER BY split")]
    assert [run == runs[0] for run in runs] == [True, True, False, False]
    assert sorted(os.listdir(path.parent)) == ["fresh.db", path.name]
