"""Running independent jobs, such as fits: in turn, on joblib's threads, or on a Dask cluster.

The outcome is the same whichever it is. Results are in the order of the jobs, and of several jobs that fail, the first
in that order raises its own error. Each job runs under the caller's scikit-learn settings.
"""

import pickle
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from plframe_eval.errors import InputError, in_this_call, require_count
from plframe_eval.models.foreign.sklearn_config import with_current_settings
from plframe_eval.runtime.display import progress_bar
from plframe_eval.runtime.interruption import answer, pickled, release
from plframe_eval.runtime.machine import usable_cores

if TYPE_CHECKING:
    from distributed import Client

J = TypeVar("J")
R = TypeVar("R")


def run(
    work: Callable[[J], R],
    jobs: Sequence[J],
    *,
    n_jobs: int,
    progress: str | None,
    client: "Client | None" = None,
    finished: dict[int, R] | None = None,
    on_error: Callable[[J, Exception], R] | None = None,
    on_result: Callable[[J, R], None] | None = None,
) -> list[R]:
    """`work(job)` for each job. `progress` is the title of a progress bar, or None for no bar.

    Each result enters `finished`, under its job's position, as soon as it is ready, so it outlasts a failure or Ctrl-C.
    `on_error` is given any job that fails, and returns what stands for its result or else raises.
    `on_result` is given each job that has a result, at once and in this process, on whichever thread is at hand.
    """
    results = {} if finished is None else finished
    errors: dict[int, BaseException] = {}
    step = with_current_settings(in_this_call(lambda position: work(jobs[position])))

    def settle(compute: Callable[[int], R], position: int) -> None:
        """Record one job's result or error, unless an earlier job has failed, which makes it pointless."""
        if position > min(errors, default=position):
            return
        try:
            try:
                results[position] = compute(position)
            except Exception as error:
                if on_error is None:
                    raise
                results[position] = on_error(jobs[position], error)
            if on_result is not None:
                on_result(jobs[position], results[position])
        except BaseException as error:
            # Ctrl-C goes before every job, and so stops them all.
            errors[position if isinstance(error, Exception) else -1] = error
        if bar is not None:
            bar.update()

    with nullcontext() if progress is None else progress_bar(progress, total=len(jobs), unit="steps") as bar:
        if client is None:
            _on_threads(in_this_call(partial(settle, step)), len(jobs), n_jobs)
        else:
            # After a failure, only the jobs before it are worth waiting for.
            _on_cluster(client, step, len(jobs), settle, lambda: errors and results.keys() >= set(range(min(errors))))
    if errors:
        raise errors[min(errors)]
    return [results[position] for position in range(len(jobs))]


def require_jobs(n_jobs: int, client: "Client | None" = None) -> None:
    """Refuse an `n_jobs=` or a `client=` that `run` could not use."""
    if n_jobs != -1:
        require_count("n_jobs (or -1 for every core)", n_jobs, least=1)
    if client is not None and not (hasattr(client, "scatter") and hasattr(client, "submit")):
        raise InputError(f"client= must be a dask.distributed.Client; got {type(client).__name__}.")
    if client is not None and n_jobs != 1:
        raise InputError("with client=, the cluster decides how many fits run at once. Leave out n_jobs=.")


def _on_threads(step: Callable[[int], None], count: int, n_jobs: int) -> None:
    """Call `step` for each position up to `count`, on `n_jobs` threads. It must raise no error."""
    if n_jobs == 1 or count < 2:
        for position in range(count):
            step(position)
        return
    from joblib.parallel import Parallel, ThreadingBackend, delayed

    # By default joblib looks for results every 10 ms, which is longer than many fits take. Without this it waits.
    backend = ThreadingBackend()
    backend.supports_retrieve_callback = False
    threads = set()

    def on_thread(position: int) -> None:
        threads.add(threading.current_thread())
        step(position)

    try:
        parallel = Parallel(usable_cores() if n_jobs == -1 else n_jobs, backend, pre_dispatch="all")
        parallel(map(delayed(on_thread), range(count)))
    finally:
        # After Ctrl-C joblib drops the jobs that wait, but leaves those that have begun to run on unseen.
        for thread in threads - {threading.current_thread()}:
            thread.join()


def _on_cluster(
    client: "Client", step: Callable[[int], Any], count: int, settle: Callable[..., None], is_over: Callable[[], object]
) -> None:
    """Run `step` on the cluster for each position up to `count`, until all have ended or the run `is_over`.

    As each one ends, `settle` is called with a function that fetches its result, and with its position.
    joblib's own Dask backend will not do: it loses every result when one job kills a worker.
    """
    from distributed import KilledWorker, as_completed

    with warnings.catch_warnings():
        # Dask advises scattering, but scattered data needs a running worker and is lost with it. A task is redone.
        warnings.filterwarnings("ignore", "Sending large graph")
        sent = client.submit(pickle.loads, pickled(step), pure=False)
    submit = partial(client.submit, answer, sent, pure=False)
    futures = list(map(submit, range(count)))
    positions = {future: position for position, future in enumerate(futures)}

    def fetch(position: int) -> Any:
        try:
            return pickle.loads(futures[position].result())
        except KilledWorker:
            raise InputError("each Dask worker that ran it died, as one does that runs out of memory.") from None
        finally:
            release([futures[position]])

    try:
        killed = []
        for future in as_completed(futures, loop=client.loop):  # type: ignore[no-untyped-call]
            if future.status == "error" and isinstance(future.exception(), KilledWorker):
                killed.append(positions[future])
            else:
                settle(fetch, positions[future])
            if is_over():
                return
        # Dask blames every task that ran on a worker when it died, so each of those is tried again alone.
        for position in sorted(killed):
            futures[position] = submit(position)
            settle(fetch, position)
            if is_over():
                return
    finally:
        release([*futures, *positions, sent])
