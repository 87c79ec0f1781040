"""Running independent fits: in turn, on threads, or on Dask. The results come in the order asked, whichever it is."""

import pickle
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from plframe_eval.errors import InputError, require_count
from plframe_eval.models.foreign.sklearn_config import with_current_settings
from plframe_eval.runtime.dask_messages import answer, pickled, release
from plframe_eval.runtime.machine import usable_cores
from plframe_eval.runtime.progress import progress_bar

if TYPE_CHECKING:
    from distributed import Client

S = TypeVar("S")
J = TypeVar("J")
R = TypeVar("R")


class Killed:
    """In place of the result of a job that ended every Dask worker that ran it."""

    def __str__(self) -> str:
        return "each Dask worker that ran it died, as one does that runs out of memory."


def run(work: Callable[[J], R], jobs: Sequence[J], *, n_jobs: int, progress: str | None) -> list[R]:
    """Each job's result; the first job to fail raises. `progress` is a progress bar's title, or None for no bar."""
    return list(results(work, jobs, n_jobs=n_jobs, progress=progress))


def results(
    work: Callable[[J], R], jobs: Sequence[J], *, n_jobs: int, progress: str | None
) -> Generator[R, None, None]:
    """As `run`, one at a time, so that a caller can keep those that came before a failure."""
    if n_jobs == 1 or len(jobs) < 2:
        yield from _tracked(map(work, jobs), len(jobs), progress)
        return
    pool = ThreadPoolExecutor(usable_cores() if n_jobs == -1 else n_jobs)
    try:
        yield from _tracked(pool.map(with_current_settings(work), jobs), len(jobs), progress)
    finally:
        pool.shutdown(cancel_futures=True)


def results_on(
    client: "Client", work: Callable[[S, J], R], shared: S, jobs: Sequence[J], finished: dict[J, R], *, progress: str
) -> Generator[R | Killed, None, None]:
    """As `results`, on a cluster. `shared` travels to each worker once. Each result enters `finished` as it arrives."""
    with warnings.catch_warnings():
        # Dask advises scattering, but scattered data needs a running worker and is lost with it. A task is redone.
        warnings.filterwarnings("ignore", "Sending large graph")
        opened = client.submit(pickle.loads, pickled(shared), pure=False)
    submit = partial(client.submit, answer, with_current_settings(work), opened, pure=False)
    tasks = _Tasks(client, submit, jobs, finished)
    try:
        yield from _tracked(map(tasks.result, jobs), len(jobs), progress)
    finally:
        release([*tasks.futures.values(), opened])


class _Tasks(Generic[J, R]):
    """Jobs on a cluster. Results are fetched as they arrive, so that none is lost with its worker."""

    def __init__(self, client: "Client", submit: Callable[[J], Any], jobs: Sequence[J], finished: dict[J, R]) -> None:
        from distributed import as_completed

        self._submit, self._finished = submit, finished
        self.futures = {job: submit(job) for job in jobs}
        self._waiting = {future: job for job, future in self.futures.items()}
        self._arrivals = as_completed(list(self._waiting), loop=client.loop)  # type: ignore[no-untyped-call]

    def result(self, job: J) -> R | Killed:
        while self.futures[job] in self._waiting:
            self._receive()
        if not self._fetched(job):
            # Dask blames every task that ran on a worker when it died, so this one is tried again alone.
            while self._waiting:
                self._receive()
            self.futures[job].release()
            self.futures[job] = self._submit(job)
        return self._finished[job] if self._fetched(job) else Killed()

    def _receive(self) -> None:
        future = next(self._arrivals)
        job = self._waiting.pop(future)
        # An error waits for its job's turn, so that the first in order is the one raised.
        if future.status == "finished":
            self._fetched(job)

    def _fetched(self, job: J) -> bool:
        """Wait for the job's result and keep it. False if Dask gave the job up, as its workers kept dying."""
        from distributed import KilledWorker

        if job not in self._finished:
            with suppress(KilledWorker):
                self._finished[job] = pickle.loads(self.futures[job].result())
                self.futures[job].release()
        return job in self._finished


def require_jobs(n_jobs: int, client: "Client | None" = None) -> None:
    if n_jobs != -1:
        require_count("n_jobs (or -1 for every core)", n_jobs, least=1)
    if client is not None and not (hasattr(client, "scatter") and hasattr(client, "submit")):
        raise InputError(f"client= must be a dask.distributed.Client; got {type(client).__name__}.")
    if client is not None and n_jobs != 1:
        raise InputError("with client=, the cluster decides how many fits run at once. Leave out n_jobs=.")


def _tracked(done: Iterable[R], total: int, progress: str | None) -> Iterator[R]:
    if progress is None:
        yield from done
        return
    with progress_bar(progress, total=total, unit="steps") as bar:
        for result in done:
            bar.update()
            yield result
