"""`cross_validate(storage=)`: which of a call's fits are in the storage and still hold, and storing the new ones.

A stored fit is used if three things agree: its digest, the values that the user's code reads, and where those may not
cover everything, one of the model's fits made again. Only the calling process touches the storage, so a cluster's
workers need not see the file.

`Fits` has the call's models and their rows, a `FitJob` is one model on one split, and `Tested` is what came of it.
"""

import copy
import pickle
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from io import BytesIO
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
import polars as pl

from plframe_eval.errors import in_this_call, show
from plframe_eval.models.adapter import OwnModel
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.expression import Expression
from plframe_eval.models.learner import blamed, described
from plframe_eval.models.predictor import Predictor, fields_of, restored, stored
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.assembly import Tested
from plframe_eval.validation.fits import FitJob, Fits
from plframe_eval.validation.runs.fit_database import FitDatabase, Record
from plframe_eval.validation.runs.fit_digests import ModelDigests, digest_of_library
from plframe_eval.validation.tuning.candidates import is_real
from plframe_eval.validation.tuning.staleness import TOLERANCE, Code, fails_check

if TYPE_CHECKING:
    from distributed import Client

# What came of a fit, and its warnings.
Finished: TypeAlias = tuple[Tested, list[str]]
# Fits a job's model on its training rows, and predicts its test rows.
Work: TypeAlias = Callable[[FitJob, FitRows, FitRows], Tested]
# Makes these fits, and gives what came of each, or the message of its failure.
Refit: TypeAlias = Callable[[Sequence[FitJob]], Mapping[FitJob, Finished | str]]

# The names of a stored fit's parts: its predictions for the test rows and for the training rows, and its pickle.
_TEST, _TRAIN, _MODEL = "test", "train", "model"
# Rounding may move a prediction near 0 by this share of the largest.
_ROUNDING_OF_LARGEST = 1e-10


class StoredFits:
    """One call's use of a storage. A stored fit must have its model if `keep_models`, and so for `train_scores`."""

    def __init__(self, storage: object, fits: Fits, folds: Folds, *, keep_models: bool, train_scores: bool) -> None:
        self._fits = fits
        self._parts = [_TEST] + [_TRAIN] * train_scores + [_MODEL] * keep_models
        self._this_run = uuid.uuid4().hex
        self._digests = {}
        for name, learner in fits.learners.items():
            with blamed(show(name)):
                # An expression learns nothing, and is computed as quickly as it could be checked.
                if not isinstance(learner, Expression):
                    self._digests[name] = ModelDigests(learner, fits.rows[name], folds)
                # A model that keeps what it learns in itself would have another digest the next time.
                if isinstance(learner, OwnModel):
                    fits.learners[name] = OwnModel(copy.deepcopy(learner.model))
        self._database = FitDatabase(storage)

    def run(
        self, work: Work, jobs: Sequence[FitJob], n_jobs: int, client: "Client | None"
    ) -> tuple[dict[FitJob, Tested], list[str], BaseException | None]:
        """As `Fits.run`, but a job whose stored fit still holds is not run, and any other is stored as it finishes."""

        def refit(checks: Sequence[FitJob]) -> dict[FitJob, Finished | str]:
            lenient = [job._replace(may_fail=True) for job in checks]
            outcomes, stop = self._fits.attempt(work, lenient, n_jobs, client)
            if stop is not None:
                raise stop
            return {job: outcomes[attempted] for job, attempted in zip(checks, lenient, strict=True)}

        valid = self._still_valid(jobs, refit)
        tested, failures, stop = self._fits.run(work, jobs, n_jobs, client, known=valid, on_finish=self._save)
        return {job: self._with_training_scores(job, fit) for job, fit in tested.items()}, failures, stop

    def _still_valid(self, jobs: Sequence[FitJob], refit: Refit) -> dict[FitJob, Finished]:
        """The jobs that need no further fit: those that are stored and still hold, and any that a check has redone."""
        valid: dict[FitJob, Finished] = {}
        # The user's code may have changed between two runs, so a fit of each is checked. The last has the most rows.
        to_check: dict[tuple[str, str], FitJob] = {}
        for job in jobs:
            if (record := self._record(job)) and (tested := self._restored(job, record)):
                valid[job] = tested, record.notes
                if not self._digests[job.model].are_complete or record.library != digest_of_library():
                    to_check[job.model, record.run] = job

        refitted = refit(list(to_check.values()))
        stale = {job.model for job, outcome in refitted.items() if self._is_stale(job, valid[job], outcome, refit)}
        valid = {job: finished for job, finished in valid.items() if job.model not in stale}
        for job, outcome in refitted.items():
            # A check that failed shows nothing about the stored fits, so they stay until new ones replace them.
            if job.model in stale and not isinstance(outcome, str):
                outdated = [other for other in jobs if other.model == job.model and other not in valid]
                self._surely(job, partial(self._database.remove, list(map(self._digest, outdated))))
                self._save(job, outcome)
                valid[job] = outcome
        return valid

    def _save(self, job: FitJob, finished: Finished) -> None:
        """Store a fit that has just finished."""
        if job.model in self._digests:
            self._surely(job, lambda: self._database.write(self._digest(job), self._as_record(job, *finished)))

    def _with_training_scores(self, job: FitJob, tested: Tested) -> Tested:
        """The fit with its `train_scores`, which are not stored, since the next call may have other metrics."""
        if tested.train_made is None:
            return tested
        rows = replace(self._fits.rows[job.model], notes=[]).part(self._fits.plan[job.split], "fit")
        with blamed(f"the model {show(job.model)} cannot be scored on the training rows of split {job.split}"):
            scores = self._fits.scorer.training_scores(tested.train_made, rows)
        self._fits.notes.extend(f"{show(job.model)}: {note}" for note in rows.notes)
        return tested._replace(train_scores=scores, train_made=None)

    def _digest(self, job: FitJob) -> str:
        return self._digests[job.model].of_fit(self._fits.plan[job.split])

    def _record(self, job: FitJob) -> Record | None:
        """The stored fit, unless it lacks a part that this call needs, or a value that its code read has changed."""
        if job.model not in self._digests:
            return None
        record = self._database.read(self._digest(job), self._parts)
        return record if record and record.reads.items() <= self._digests[job.model].reads.items() else None

    def _restored(self, job: FitJob, record: Record) -> Tested | None:
        """What came of a stored fit. None if its model no longer loads, as when a class has moved."""
        fitted = None
        if _MODEL in record.parts:
            try:
                fitted = _ModelUnpickler(record.parts[_MODEL], self._digests[job.model].code).load()
            except Exception:
                return None
        train_made = restored(record.parts[_TRAIN]) if _TRAIN in record.parts else None
        made = restored(record.parts[_TEST])
        return Tested(made, record.choices, record.fit_seconds, record.predict_seconds, None, fitted, train_made)

    def _as_record(self, job: FitJob, tested: Tested, notes: list[str]) -> Record:
        digests = self._digests[job.model]
        parts = {_TEST: stored(tested.made)}
        if tested.train_made is not None:
            parts[_TRAIN] = stored(tested.train_made)
        if tested.fitted is not None:
            parts[_MODEL] = _pickled(tested.fitted, digests.code)
        return Record(
            model=job.model,
            split=job.split,
            run=self._this_run,
            library=digest_of_library(),
            fit_seconds=tested.fit_seconds,
            predict_seconds=tested.predict_seconds,
            reads=digests.unchanged_reads(),
            choices={name: _plain(value) for name, value in tested.choices.items()},
            notes=notes,
            parts=parts,
        )

    def _is_stale(self, job: FitJob, known: Finished | str, refitted: Finished | str, refit: Refit) -> bool:
        """Whether a stored fit's `refitted` one shows that it no longer holds."""
        notes: list[str] = []
        has_own_code = self._digests[job.model].has_own_code

        def once_more() -> Finished | str:
            return refit([job])[job]

        has_failed = isinstance(refitted, str)
        is_stale = has_failed or fails_check(known, refitted, once_more, _predict_alike, lambda: has_own_code, notes)
        self._fits.notes.extend(f"{show(job.model)}: {note}" for note in notes)
        return is_stale

    def _surely(self, job: FitJob, write: Callable[[], None]) -> None:
        """Change the storage, even if Ctrl-C comes meanwhile. If that fails, the call goes on, and warns at its end."""

        def attempt() -> None:
            try:
                write()
            except KeyboardInterrupt:
                # Polars raises Ctrl-C once more, in whichever thread calls it next.
                write()
                raise

        try:
            # Otherwise Ctrl-C reaches only the main thread, which then waits for the write to end.
            with ThreadPoolExecutor(1) as writer:
                writer.submit(in_this_call(attempt)).result()
        except Exception as error:
            self._fits.notes.append(f"{show(job.model)}: a fit was not stored, and will be redone. {described(error)}")


def _predict_alike(first: Finished | str, second: Finished | str) -> bool:
    """Whether two fits both finished, and made the same columns for their test rows, up to rounding."""
    if isinstance(first, str) or isinstance(second, str):
        return False
    ours = first[0].made
    theirs = second[0].made
    return ours.schema == theirs.schema and ours.height == theirs.height and all(map(_are_close, ours, theirs))


def _are_close(first: pl.Series, second: pl.Series) -> bool:
    if not (first.dtype.is_float() or isinstance(first.dtype, pl.Struct)):
        return first.equals(second)
    ours = fields_of(first).to_numpy()
    largest = np.abs(ours[np.isfinite(ours)]).max(initial=0)
    return np.allclose(ours, fields_of(second).to_numpy(), TOLERANCE, _ROUNDING_OF_LARGEST * largest, equal_nan=True)


def _plain(choice: object) -> object:
    """A chosen value as JSON can hold it, and as `cv.params` shows it: a Boolean, a number, or else text."""
    if choice is None or isinstance(choice, bool):
        return choice
    if isinstance(choice, Integral):
        return int(choice)
    return float(choice) if is_real(choice) else str(choice)  # type: ignore[arg-type]


def _pickled(fitted: Predictor, code: Sequence[Code]) -> bytes:
    """A fitted model's pickle, in which the user's functions and classes are just their positions in `code`.

    The call that loads it has the same ones. Loading a class by value would instead overwrite the live one's methods.
    """
    positions = {id(member): position for position, member in enumerate(code)}

    def dumped(base: Any) -> bytes:
        class Pickler(base):  # type: ignore[misc]
            def persistent_id(self, thing: object) -> int | None:
                return positions.get(id(thing))

        file = BytesIO()
        Pickler(file, protocol=5).dump(fitted)
        return file.getvalue()

    try:
        return dumped(pickle.Pickler)
    except (pickle.PicklingError, AttributeError):
        # Only cloudpickle can hold a function that the fit itself has made.
        return dumped(cloudpickle.Pickler)


class _ModelUnpickler(pickle.Unpickler):
    """Loads what `_pickled` wrote."""

    def __init__(self, data: bytes, code: Sequence[Code]) -> None:
        super().__init__(BytesIO(data))
        self._code = code

    def persistent_load(self, position: Any) -> Code:
        return self._code[int(position)]
