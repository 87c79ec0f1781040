"""Scores kept in an Optuna storage, so that a search can be resumed.

A study is named by the digest of the rows, the splits and the metric, and a trial is marked with that of its model. A
search runs as it would without them, and takes from here any score that it was about to compute.
"""

import os
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from plframe_eval.errors import InputError, show
from plframe_eval.models.learner import described
from plframe_eval.validation.tuning.candidates import Candidate
from plframe_eval.validation.tuning.digests import digest_of
from plframe_eval.validation.tuning.trials import Score, Trial

if TYPE_CHECKING:
    import optuna

Storage: TypeAlias = "str | os.PathLike[str] | optuna.storages.BaseStorage"

# Optuna's verbosity is the whole process's, and two threads that both find a database empty would both set it up.
_OPENING = threading.Lock()
# Another process may be setting up the same new database. The waits double from the first, to about 3 seconds in all.
_ATTEMPTS, _FIRST_WAIT_SECONDS = 7, 0.05
# The study's attribute with the number of its first trial that is not known to be stale.
_FIRST_VALID = "first valid trial"


def require_optuna(option: str) -> None:
    if find_spec("optuna") is None:
        raise InputError(f'{option} needs Optuna. Install it with: pip install "plframe_eval[optuna]"')


def require_storage(storage: object) -> None:
    require_optuna("storage=")
    from optuna.storages import BaseStorage

    if not isinstance(storage, str | os.PathLike | BaseStorage) or storage == "":
        raise InputError(f"storage= is a file's path, a database's URL or an Optuna storage; got {show(storage)}.")


@contextmanager
def quiet_optuna() -> Iterator[Any]:
    """The module, without its line of log for every study opened."""
    import optuna

    with _OPENING:
        before = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(max(before, optuna.logging.WARNING))
        try:
            yield optuna
        finally:
            optuna.logging.set_verbosity(before)


@dataclass(frozen=True)
class Study:
    """The stored scores of one set of rows, splits and metric, by the model's digest and the split's number."""

    _study: "optuna.Study"
    _stored: dict[str, dict[int, Score]] = field(default_factory=dict)
    # By the model's digest, the run of a search that last stored it. Trials of older releases name none.
    _runs: dict[str, str | None] = field(default_factory=dict)
    _this_run: str = field(default_factory=lambda: uuid.uuid4().hex)
    _digests: dict[Candidate, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for trial in self._study.get_trials(deepcopy=False)[self._study.user_attrs.get(_FIRST_VALID, 0) :]:
            for number, *score in trial.user_attrs.get("scores", ()):
                self._stored.setdefault(trial.user_attrs["model"], {})[number] = Score(*score)
                self._runs[trial.user_attrs["model"]] = trial.user_attrs.get("run")

    def scores(self, candidate: Candidate) -> dict[int, Score]:
        return self._stored.get(self._digest(candidate), {})

    def run_of(self, candidate: Candidate) -> str | None:
        return self._runs.get(self._digest(candidate))

    def retire(self) -> None:
        """Stop using the scores so far, now and in later runs. Their trials stay in the storage."""
        self._study.set_user_attr(_FIRST_VALID, len(self._study.get_trials(deepcopy=False)))
        self._stored.clear()

    def _digest(self, candidate: Candidate) -> str:
        if candidate not in self._digests:
            self._digests[candidate] = digest_of(candidate.learner)
        return self._digests[candidate]

    def save(self, trial: Trial, *, is_finished: bool) -> None:
        """Add the trial, if it has anything new. Errors are not kept, since the next attempt may go better."""
        from optuna.trial import TrialState, create_trial

        scores = {number: one for number, one in trial.scores.items() if not isinstance(one.outcome, Exception)}
        if scores.keys() <= self.scores(trial.candidate).keys():
            return
        values = [one.outcome for one in scores.values() if isinstance(one.outcome, float | int)]
        mean = sum(values) / len(values) if is_finished and values else None
        attributes = {
            "model": self._digest(trial.candidate),
            "run": self._this_run,
            "params": {name: _plain(value) for name, value in trial.candidate.params.items()},
            "scores": [[number, *score] for number, score in scores.items()],
        }
        state = TrialState.PRUNED if mean is None else TrialState.COMPLETE
        # Ctrl-C reaches only the main thread, which then waits for the write to end.
        with ThreadPoolExecutor(1) as writer:
            writer.submit(self._study.add_trial, create_trial(state=state, value=mean, user_attrs=attributes)).result()


@contextmanager
def opened(storage: Storage, name: str, sign: int) -> Iterator[Study]:
    """The study of this name, which is made if there is none."""
    is_ours = isinstance(storage, str | os.PathLike)
    with quiet_optuna() as optuna:
        try:
            place: Any = _database(storage) if isinstance(storage, str | os.PathLike) else storage
            direction = "maximize" if sign > 0 else "minimize"
            study = optuna.create_study(storage=place, study_name=name, direction=direction, load_if_exists=True)
        except Exception as error:
            raise InputError(f"storage= cannot be opened. {described(error).splitlines()[0]}") from error
    try:
        yield Study(study)
    finally:
        if is_ours:
            place.engine.dispose()


def _database(storage: str | os.PathLike[str]) -> "optuna.storages.RDBStorage":
    """Optuna looks for each table and then makes it, which fails if another process has made it in between."""
    from optuna.storages import RDBStorage
    from sqlalchemy.exc import IntegrityError, OperationalError, ProgrammingError
    from sqlalchemy.pool import NullPool

    url = _url(storage)
    # Without a pool, a failed attempt leaves no connection to the file open.
    options = {} if url == storage else {"poolclass": NullPool}
    for attempt in range(_ATTEMPTS - 1):
        with suppress(IntegrityError, OperationalError, ProgrammingError):
            return RDBStorage(url, engine_kwargs=options)
        time.sleep(_FIRST_WAIT_SECONDS * 2**attempt)
    return RDBStorage(url, engine_kwargs=options)


def _url(storage: str | os.PathLike[str]) -> str:
    from sqlalchemy import URL

    if isinstance(storage, str) and "://" in storage:
        return storage
    return str(URL.create("sqlite", database=str(Path(storage).expanduser().absolute())))


def _plain(value: object) -> object:
    """A parameter's value as JSON can hold it, for whoever reads the study with Optuna's own tools."""
    return value if value is None or isinstance(value, int | float) else str(value)
