"""Scores kept in an Optuna storage, so that a search can be resumed.

A search runs as it would without a storage, and takes from here any score that it was about to compute. A *digest* is a
hash that is the same in every process. An Optuna study is named by the digest of the rows, the splits and the metric,
and each of its trials holds one candidate's scores under the digest of that candidate's model.
"""

import os
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, TypeAlias

from plframe_eval.errors import InputError, show
from plframe_eval.models.learner import described
from plframe_eval.validation.tuning.candidates import Candidate
from plframe_eval.validation.tuning.scoreboard import Score, Trial
from plframe_eval.validation.tuning.staleness import digest_of

if TYPE_CHECKING:
    import optuna

Storage: TypeAlias = "str | os.PathLike[str] | optuna.storages.BaseStorage"

# Optuna's verbosity is the whole process's, and two threads that both find a database empty would both set it up.
_OPENING = threading.Lock()
# Another process may be setting up the same new database, so a failed attempt to open it is followed by these waits.
_WAITS_IN_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
# The study's attribute with the number of its first trial that is not known to be stale.
_FIRST_VALID = "first valid trial"


@contextmanager
def opened_study(storage: Storage, digest: str, higher_is_better: bool) -> Iterator["Study"]:
    """The study of the rows, splits and metric that have this digest. It is made if there is none."""
    with ExitStack() as closing:
        with quiet_optuna() as optuna:
            try:
                if isinstance(storage, str | os.PathLike):
                    storage = _database(storage)
                    closing.callback(storage.engine.dispose)
                study = optuna.create_study(
                    storage=storage,
                    study_name=f"plframe_eval {digest[:32]}",
                    direction="maximize" if higher_is_better else "minimize",
                    load_if_exists=True,
                )
            except Exception as error:
                raise InputError(f"storage= cannot be opened. {described(error).splitlines()[0]}") from error
        yield Study(study)


class Study:
    """The scores that an Optuna study held when it was opened, and the way to add more."""

    def __init__(self, study: "optuna.Study") -> None:
        self._study = study
        self._digest = cache(lambda candidate: digest_of(candidate.learner))
        self._this_run = uuid.uuid4().hex
        # Both are by the model's digest. Trials of older releases name no run.
        self._scores: dict[str, dict[int, Score]] = {}
        self._runs: dict[str, str | None] = {}
        for trial in study.get_trials(deepcopy=False)[study.user_attrs.get(_FIRST_VALID, 0) :]:
            attributes = trial.user_attrs
            for number, *score in attributes.get("scores", ()):
                self._scores.setdefault(attributes["model"], {})[number] = Score(*score)
                self._runs[attributes["model"]] = attributes.get("run")

    def scores(self, candidate: Candidate) -> dict[int, Score]:
        """Its stored scores, by the number of the split."""
        return self._scores.get(self._digest(candidate), {})

    def run_of(self, candidate: Candidate) -> str | None:
        """Which run of a search last stored it. The user's code may have changed between two runs."""
        return self._runs.get(self._digest(candidate))

    def retire(self) -> None:
        """Stop using the scores so far, now and in later runs. Their trials stay in the storage."""
        self._study.set_user_attr(_FIRST_VALID, len(self._study.get_trials(deepcopy=False)))
        self._scores.clear()

    def save(self, trial: Trial, *, is_finished: bool) -> None:
        """Add the trial, if it has anything new. Errors are not kept, since the next attempt may go better."""
        from optuna.trial import TrialState, create_trial

        scores = {number: score for number, score in trial.scores.items() if not score.error}
        if scores.keys() <= self.scores(trial.candidate).keys():
            return
        attributes = {
            "model": self._digest(trial.candidate),
            "run": self._this_run,
            "scores": [[number, score.value, score.seconds, score.by_section] for number, score in scores.items()],
            # The parameters and the mean are only for whoever reads the study with Optuna's own tools.
            "params": {
                name: value if isinstance(value, int | float | None) else str(value)
                for name, value in trial.candidate.params.items()
            },
        }
        values = [score.value for score in scores.values() if score.value is not None]
        mean = fmean(values) if is_finished and values else None
        state = TrialState.PRUNED if mean is None else TrialState.COMPLETE
        # Ctrl-C reaches only the main thread, which then waits for the write to end.
        with ThreadPoolExecutor(1) as writer:
            writer.submit(self._study.add_trial, create_trial(state=state, value=mean, user_attrs=attributes)).result()


def require_optuna(option: str) -> None:
    """Refuse this option unless Optuna is installed."""
    if find_spec("optuna") is None:
        raise InputError(f'{option} needs Optuna. Install it with: pip install "plframe_eval[optuna]"')


def require_storage(storage: object) -> None:
    """Refuse what cannot be passed as `storage=`."""
    require_optuna("storage=")
    from optuna.storages import BaseStorage

    if not isinstance(storage, str | os.PathLike | BaseStorage) or storage == "":
        raise InputError(f"storage= is a file's path, a database's URL or an Optuna storage; got {show(storage)}.")


@contextmanager
def quiet_optuna() -> Iterator[Any]:
    """The module `optuna`, without its line of log for every study opened."""
    import optuna

    with _OPENING:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
        try:
            yield optuna
        finally:
            optuna.logging.set_verbosity(verbosity)


def _database(place: str | os.PathLike[str]) -> "optuna.storages.RDBStorage":
    """The database at a URL, or the SQLite file at a path."""
    from optuna.storages import RDBStorage
    from sqlalchemy import URL
    from sqlalchemy.exc import IntegrityError, OperationalError, ProgrammingError
    from sqlalchemy.pool import NullPool

    url = str(place)
    options = {}
    if "://" not in url:
        url = str(URL.create("sqlite", database=str(Path(place).expanduser().absolute())))
        # Without a pool, a failed attempt leaves no connection to the file open.
        options["poolclass"] = NullPool
    # Optuna looks for each table and then makes it, which fails if another process has made it in between.
    for wait in _WAITS_IN_SECONDS:
        with suppress(IntegrityError, OperationalError, ProgrammingError):
            return RDBStorage(url, engine_kwargs=options)
        time.sleep(wait)
    return RDBStorage(url, engine_kwargs=options)
