import linecache
import os
import pickle
import signal
import subprocess
import sys
from contextlib import ExitStack
from types import ModuleType, SimpleNamespace

import numpy as np
import optuna
import polars as pl
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import plframe_eval as pe
from plframe_eval.validation.tuning.staleness import digest_of
from tests.validation.tuning.probes import FRAME, TASK, Guess

SPACE = {"value": stats.uniform(-3, 6)}
FEW = {"value": [0, 1]}


def board(fitted):
    return fitted.leaderboard.drop("seconds").rows(), fitted.corrected_score


@pytest.mark.parametrize("options", [{}, {"search": "tpe", "inner": "dev", "n_candidates": 12}, {"race": True}])
def test_an_interrupted_search_loses_no_finished_candidate_and_ends_as_an_unbroken_one(
    options, tmp_path, fits, monkeypatch
):
    def tuned(storage):
        return pe.Tuned(Guess(), SPACE, metric="mse", storage=storage, **{"n_candidates": 4} | options)

    whole, expected = tuned(optuna.storages.InMemoryStorage()).fit(FRAME, **TASK), list(fits)
    last = next(at for at, fit in enumerate(expected) if fit[0] == expected[-2][0])

    def append(fit):
        if len(fits) == len(expected) - 2:
            raise KeyboardInterrupt
        fits.append(fit)

    fits.clear()
    with monkeypatch.context() as patch:
        patch.setattr("tests.validation.tuning.probes.FITS", SimpleNamespace(append=append))
        with pytest.raises(KeyboardInterrupt):
            tuned(tmp_path / "a ?study.db").fit(FRAME, **TASK)
    fits.clear()
    assert board(tuned(tmp_path / "a ?study.db").fit(FRAME, **TASK)) == board(whole)
    checks = [fit for fit in fits if fit in expected[:last] and fit != expected[-1]]
    assert [fit for fit in fits if fit not in checks] == expected[last:]
    # Each checked candidate is fitted on one split, and the best on its other five too.
    n_checked = len({value for value, *_ in checks})
    assert len(checks) == n_checked + (0 if "inner" in options else 5)
    assert n_checked <= 5
    assert os.listdir(tmp_path) == ["a ?study.db"]


def test_ctrl_c_while_a_candidate_is_being_saved(fits):
    class Interrupted(optuna.storages.InMemoryStorage):
        def create_new_trial(self, *args, **kwargs):
            if len(fits) == 6:
                signal.raise_signal(signal.SIGINT)
            return super().create_new_trial(*args, **kwargs)

    tuned = pe.Tuned(Guess(), FEW, metric="mse", storage=Interrupted())
    with pytest.raises(KeyboardInterrupt):
        tuned.fit(FRAME, **TASK)
    tuned.fit(FRAME, **TASK)
    # Each candidate on six splits, the first checked on all six, and the refit.
    assert len(fits) == 19


def scaled(factor):
    def own(y, p, sample_weight=None):
        return factor * (y - p).abs().mean()

    return pe.metric(own, higher_is_better=False)


@pytest.mark.parametrize(
    "change",
    [
        {"frame": FRAME.with_columns(y=pl.col("y").shift(1, fill_value=0))},
        {"frame": FRAME.with_columns(row=pl.col("row") + 1)},
        {"frame": FRAME.with_columns(fold=pl.col("row") // 10)},
        {"folds": pe.kfold(6)},
        {"folds": pe.forward_splits("fold")},
        {"features": ["row", "fold"]},
        {"sample_weight": "fold"},
        {"metric": scaled(2)},
        {"metric": pe.metric(lambda y, p: (y - p).abs().max(), name="own", higher_is_better=False)},
        {"model": Guess(other=1)},
    ],
)
def test_stored_scores_are_for_the_same_rows_splits_metric_and_model_only(change, fits):
    storage = optuna.storages.InMemoryStorage()

    def fit(storage, frame=FRAME, model=None, metric=None, **task):
        fits.clear()
        tuned = pe.Tuned(model or Guess(), FEW, metric=metric or scaled(1), storage=storage)
        return tuned.fit(frame, **TASK | task).scores.rows(), len(fits)

    scores, _ = fit(storage)
    assert fit(storage, **change) == fit(None, **change)
    assert fit(storage) == (scores, 8)


CAPPED_MODEL = """
class Capped:
    slope = 1
    {}
    def fit(self, frame, *, features, target): return self
    def predict(self, frame): return frame.with_columns(prediction=(self.slope * pl.col("x")).clip(None, {}))
"""


@pytest.mark.parametrize(
    "code",
    [
        "CAP = 100\ndef capped(y, p): return (y - p).abs().clip(0, CAP).mean()",
        "def helper(e): return e.clip(0, 100)\ndef capped(y, p): return helper((y - p).abs()).mean()",
        "CAP = 100" + CAPPED_MODEL.format("pass", "CAP"),
        CAPPED_MODEL.format("cap = 100", "self.cap"),
        CAPPED_MODEL.format("cap = property(lambda self: 100)", "self.cap"),
    ],
    ids=["a metric's global", "a metric's helper", "a model's global", "a class attribute", "a property"],
)
def test_an_edit_that_reaches_only_the_last_fold_is_noticed(code):
    frame = pl.select(x=pl.int_range(20) % 3, y=pl.int_range(20) % 4, fold=pl.int_range(20) % 5)
    frame[4, "x"] = 30
    frame[9, "y"] = -20

    def scores(code, storage):
        names = {"pl": pl, "__name__": "__main__"}
        exec(code, names)
        model, space = (names["Capped"](), {"slope": [1, 2]}) if "Capped" in names else (pe.Ridge(), {"alpha": [1, 2]})
        metric = pe.metric(names["capped"], higher_is_better=False, takes="number") if "capped" in names else "mae"
        tuned = pe.Tuned(model, space, metric=metric, storage=storage)
        return tuned.fit(frame, features="x", target="y", folds="fold").scores.rows()

    storage = optuna.storages.InMemoryStorage()
    edited = code.replace("100", "10")
    assert scores(code, storage) != scores(edited, storage) == scores(edited, None)


@pytest.mark.slow
def test_each_outer_split_has_a_study_of_its_own(tmp_path, fits):
    def params(storage):
        tuned = pe.Tuned(Guess(), {"value": [-0.2, 0, 0.2]}, metric="mse", storage=storage)
        return pe.cross_validate(FRAME, tuned, metrics="mse", n_jobs=2, **TASK).params

    expected, counts = params(None), []
    for _ in range(2):
        fits.clear()
        assert params(f"sqlite:///{tmp_path}/study.db").equals(expected)
        counts.append(len(fits))
    assert counts == [96, 48]
    assert expected["value"].n_unique() > 1


def test_a_resumed_budget_is_spent_on_new_candidates():
    storage = optuna.storages.InMemoryStorage()
    pe.Tuned(Guess(), SPACE, metric="mse", n_candidates=3, storage=storage).fit(FRAME, **TASK)
    fitted = pe.Tuned(Guess(), SPACE, metric="mse", time_budget=1e-9, storage=storage).fit(FRAME, **TASK)
    assert fitted.leaderboard.height == 3


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path, fits):
    (path := tmp_path / "notes.txt").write_text("words " * 100)
    with pytest.raises(pe.InputError, match=r"storage= cannot be opened.*not a database"):
        pe.Tuned(Guess(), FEW, metric="mse", storage=path).fit(FRAME, **TASK)
    assert (path.read_text(), fits) == ("words " * 100, [])


PROGRAM = """
LOG, STEP, SHIFT = [], {constant}, {shift}

def helper():
    return STEP + {helper}

def shifted(x):
    return x + SHIFT + {body}

class Own(RegressorMixin, BaseEstimator):
    scale, count = {attribute}, 0

    def fit(self, x, y):
        LOG.append(helper())
        Own.count += 1
        self.is_fitted_ = True
        return self

    def predict(self, x):
        return x["row"].to_numpy() * helper() * self.scale * {method}
"""
EDITS = ["body", "method", "shift", "helper", "constant", "attribute"]


def defined(path=None, **edit):
    """The pipeline of a user's script at `path`. Without one it has no source text, as at the prompt."""
    text = PROGRAM.format(**dict.fromkeys(EDITS, 1) | edit)
    if path is not None:
        path.write_text(text)
        linecache.clearcache()
    names = {"__name__": "__main__", "BaseEstimator": BaseEstimator, "RegressorMixin": RegressorMixin}
    exec(compile(text, str(path or "<stdin>"), "exec"), names)
    return make_pipeline(FunctionTransformer(names["shifted"]), names["Own"]())


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize("program", ["script.py", "site-packages/tool/__main__.py"])
def test_a_digest_goes_by_a_users_own_code_but_not_by_its_logs(program, has_source, tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__file__", program, raising=False)
    path = tmp_path / "script.py" if has_source else None
    model = defined(path)
    digest = digest_of(model)
    pe.Estimator(model).fit(FRAME, features="row", target="y")
    assert digest == digest_of(model) == digest_of(defined(path))
    assert len({digest, digest_of(defined(path, body=2)), digest_of(defined(path, method=2))}) == 3


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_to_a_users_code_or_to_what_it_reads_gives_the_new_scores(edit, has_source, tmp_path):
    def searched(storage, **edit):
        model = defined(tmp_path / "script.py" if has_source else None, **edit)
        return pe.Tuned({"own": model}, metric="mse", storage=storage).fit(FRAME, **TASK)

    storage = optuna.storages.InMemoryStorage()
    before = searched(storage)
    # Equal seconds show that the stored scores were used.
    assert searched(storage).leaderboard.equals(before.leaderboard)
    assert board(searched(storage, **{edit: 2})) == board(searched(None, **{edit: 2})) != board(before)


def test_lambdas_on_one_line_have_digests_of_their_own():
    assert len(set(map(digest_of, [lambda x: x + 1, lambda x: x + 2]))) == 2


@pytest.mark.slow
def test_a_users_script_has_the_same_digest_in_every_process_wherever_its_lines_move(tmp_path):
    script = """
import dataclasses
from plframe_eval.validation.tuning.staleness import digest_of

@dataclasses.dataclass
class Own:
    step: object

print(digest_of(Own(lambda x: x in {"a", "b", "c", "d"})))
"""
    digests = set()
    for seed in range(3):
        (tmp_path / "script.py").write_text("\n" * seed + script)
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        digests.add(subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment))
    assert len(digests) == 1


@pytest.mark.slow
def test_another_process_resumes(tmp_path):
    inner = pe.Tuned(RandomForestRegressor(2), {"max_depth": stats.randint(1, 9)}, metric="mae", n_candidates=2)
    models = {"trees": inner, "line": pe.Ridge(missing="impute")}
    tuned = pe.Tuned(models, metric="mse", inner="dev", storage=tmp_path / "study.db")
    frame = FRAME.with_columns(town=(pl.col("row") % 3).cast(pl.String).cast(pl.Categorical))
    task = TASK | {"features": ["row", "town"]}
    first = tuned.fit(frame, **task)
    code = "import pickle, sys; t, f, o = pickle.load(sys.stdin.buffer); print(t.fit(f, **o).leaderboard.rows())"
    done = subprocess.run([sys.executable, "-c", code], input=pickle.dumps((tuned, frame, task)), capture_output=True)
    # Even the seconds are the same.
    assert done.stdout.decode().strip() == str(first.leaderboard.rows())


helpers = ModuleType("helpers")


class Helped(RegressorMixin, BaseEstimator):
    """Predicts what a function of another module makes of `value`, which no digest sees."""

    def __init__(self, value=0):
        self.value = value

    def fit(self, x, y):
        return self

    def predict(self, x):
        return np.full(len(x), float(helpers.guess(self.value)))


@pytest.mark.parametrize(
    ("values", "edited", "options"),
    [
        (range(8), lambda value: value - 5, {}),
        (range(8), lambda value: value - 5, {"race": True}),
        (range(8), lambda value: 0.1 if value == 6 else value, {"search": "tpe", "n_candidates": 8}),
        (range(5, -1, -1), lambda value: 9 if value == 0 else value, {"inner": "dev"}),
        (range(6), lambda value: 0.1 if value == 5 else value, {"inner": "dev"}),
        (list("1234567"), lambda value: 0 if value == "5" else value, {"inner": "dev"}),
    ],
)
def test_an_edit_that_no_digest_sees_gives_the_new_scores(values, edited, options):
    def searched(storage):
        return pe.Tuned(Helped(), {"value": values}, metric="mse", storage=storage, **options).fit(FRAME, **TASK)

    storage, helpers.guess = optuna.storages.InMemoryStorage(), lambda value: value
    before, digest = searched(storage), digest_of(Helped())
    helpers.guess = edited
    assert digest_of(Helped()) == digest
    after = searched(storage)
    assert board(after) == board(searched(optuna.storages.InMemoryStorage())) != board(before)
    # Equal seconds show that the new scores were stored and are used.
    assert searched(storage).leaderboard.equals(after.leaderboard)


def test_stale_scores_do_not_reach_a_later_outer_split():
    def params(storage):
        tuned = pe.Tuned(Helped(), {"value": range(6)}, metric="mse", storage=storage)
        folds = pe.forward_splits("fold", min_train=3)
        return pe.cross_validate(FRAME, tuned, metrics="mse", **TASK | {"folds": folds}).params["value"].to_list()

    storage, helpers.guess = optuna.storages.InMemoryStorage(), lambda value: value + 1
    assert params(storage) == [0] * 3
    helpers.guess = lambda value: 0 if value == 5 else 9 if value == 4 else value + 1
    assert params(storage) == [5] * 3


def test_without_a_seed_a_librarys_scores_are_used_and_a_users_are_not():
    def twice(model, grid):
        tuned = pe.Tuned(model, grid, metric="mse", inner="dev", storage=optuna.storages.InMemoryStorage())
        return tuned.fit(FRAME, **TASK).scores.equals(tuned.fit(FRAME, **TASK).scores)

    assert twice(RandomForestRegressor(3), {"max_depth": [3, 4]})
    helpers.guess = np.random.default_rng(0).normal
    with pytest.warns(pe.InputWarning, match="Give the model a seed"):
        assert not twice(Helped(), FEW)


@pytest.mark.slow
def test_several_processes_open_a_new_file_at_once(tmp_path):
    code = """
import sys
from plframe_eval.validation.tuning.storage import opened_study
import optuna.storages._rdb.storage, alembic.command
print(flush=True)
for path in sys.stdin:
    with opened_study(path.strip(), "study", 1):
        print("opened", flush=True)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen([sys.executable, "-c", code], **pipes)) for _ in range(3)]
        assert [process.stdout.readline() for process in processes] == ["\n"] * 3
        for number in range(4):
            for process in processes:
                print(tmp_path / f"{number}.db", file=process.stdin, flush=True)
            assert [process.stdout.readline() for process in processes] == ["opened\n"] * 3
