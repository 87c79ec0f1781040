"""Running independent fits: in turn, on threads, or on Dask. The results come in the order asked, whichever it is."""

import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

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


def run(work: Callable[[J], R], jobs: Sequence[J], *, n_jobs: int, progress: str | None) -> list[R]:
    """Each job's result; the first job to fail raises. `progress` is a progress bar's title, or None for no bar."""
    return list(results(work, jobs, n_jobs=n_jobs, progress=progress))


def results(work: Callable[[J], R], jobs: Sequence[J], *, n_jobs: int, progress: str | None) -> Iterator[R]:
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
    client: "Client", work: Callable[[S, J], R], shared: S, jobs: Sequence[J], *, progress: str
) -> Iterator[R]:
    """As `results`, on a cluster. `shared` travels to each worker once."""
    with warnings.catch_warnings():
        # Dask advises scattering, but scattered data needs a running worker and is lost with it. A task is redone.
        warnings.filterwarnings("ignore", "Sending large graph")
        opened = client.submit(pickle.loads, pickled(shared), pure=False)
    step = with_current_settings(work)
    futures = [client.submit(answer, step, opened, job, pure=False) for job in jobs]
    try:
        yield from _tracked((pickle.loads(future.result()) for future in futures), len(jobs), progress)
    finally:
        release([*futures, opened])


def require_jobs(caller: str, n_jobs: int, client: "Client | None" = None) -> None:
    if n_jobs != -1:
        require_count(caller, "n_jobs (or -1 for every core)", n_jobs, least=1)
    if client is not None and not (hasattr(client, "scatter") and hasattr(client, "submit")):
        raise InputError(f"{caller}: client= must be a dask.distributed.Client; got {type(client).__name__}.")
    if client is not None and n_jobs != 1:
        raise InputError(f"{caller}: with client=, the cluster decides how many fits run at once. Leave out n_jobs=.")


def _tracked(done: Iterable[R], total: int, progress: str | None) -> Iterator[R]:
    if progress is None:
        yield from done
        return
    with progress_bar(progress, total=total, unit="steps") as bar:
        for result in done:
            bar.update()
            yield result
