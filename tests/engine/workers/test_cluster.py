import os
import pickle
import threading

import numpy as np
import polars as pl
import pytest
from distributed import Event, Future, SchedulerPlugin
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.engine.workers.cluster import DaskWorkers


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    for number in range(3):
        random = np.random.default_rng(number)
        y = random.random(40_000) < 0.2
        frame = pl.DataFrame({"y": y, "s": random.normal(y), "g": random.integers(0, 3, len(y))})
        frame.write_parquet(folder / f"{number}.parquet", row_group_size=5000)
    return pl.scan_parquet(folder).filter(pl.col("s") > -1).with_columns(pl.col("s") * 2)


def metrics(rows, client=None):
    return pe.evaluate(rows, "y", "s", metrics=["roc_auc", "average_precision", "mse"], by="g", client=client).collect()


def test_no_rows_reach_the_client(rows, client, monkeypatch):
    received, result = [], Future.result
    monkeypatch.setattr(Future, "result", lambda *a, **k: received.append(result(*a, **k)) or received[-1])
    assert_frame_equal(metrics(rows, client), metrics(rows))
    assert 0 < len(pickle.dumps(received)) < 20_000  # The rows hold about two million bytes.


def test_the_workers_read_the_files(rows, client):
    readers = rows.with_columns(g=pl.col("g").map_batches(lambda g: g * 0 + os.getpid(), pl.Int64, is_elementwise=True))
    found = pe.evaluate(readers, "y", "s", metrics="mse", by="g", client=client).collect()
    assert set(found["g"]) <= set(client.run(os.getpid).values())
    assert found["n"].sum() == rows.select(pl.len()).collect().item()


def test_losing_a_worker_that_holds_sorted_runs_changes_nothing(rows, client, monkeypatch):
    results, ended = DaskWorkers.results, []

    def end_a_worker_before_merging(self, futures, description):
        if description == "merging" and not ended:
            holder = next(address for address, keys in client.has_what().items() if any("sort" in key for key in keys))
            ended.append(client.run(os.getpid)[holder])
            os.kill(ended[0], 9)
        return results(self, futures, description)

    monkeypatch.setattr(DaskWorkers, "results", end_a_worker_before_merging)
    result, expected = metrics(rows, client), metrics(rows)
    client.wait_for_workers(2)
    assert ended[0] not in client.run(os.getpid).values()
    assert_frame_equal(result, expected, rel_tol=1e-13)
    assert_frame_equal(result.filter(metric="roc_auc"), expected.filter(metric="roc_auc"), check_exact=True)


def test_a_score_that_looks_across_rows_is_refused(rows, client):
    with pytest.raises(pe.InputError, match="looks at other rows"):
        pe.evaluate(rows, "y", pl.col("s").rank(), metrics="roc_auc", client=client)


class Transitions(SchedulerPlugin):
    """Wakes whoever waits on `changed` each time that a task changes its state."""

    name = "transitions"

    def __init__(self):
        self.changed = threading.Condition()

    def transition(self, *_, **__):
        with self.changed:
            self.changed.notify_all()


def test_a_tasks_error_arrives_and_leaves_nothing_on_the_cluster(rows, client):
    scheduler, transitions = client.cluster.scheduler, Transitions()

    def left():
        tasks = scheduler.tasks.copy().items()
        return [key for key, task in tasks if key.startswith("plframe") and task.state != "forgotten"]

    failing = pe.metric(
        lambda y, s: s.map_batches(lambda _: 1 / 0, pl.Float64).sum(), name="own", higher_is_better=True
    )
    with pytest.raises(ZeroDivisionError) as error:
        pe.evaluate(rows, "y", "s", metrics=failing, by="g", client=client).collect()
    scheduler.add_plugin(transitions)
    with transitions.changed:
        is_clean = transitions.changed.wait_for(lambda: not left(), timeout=30)
    client.sync(client.scheduler.unregister_scheduler_plugin, name=transitions.name)
    assert is_clean, (left(), error)


def test_giving_up_runs_with_unfinished_dependents_keeps_the_client_connected(client):
    workers, gate = DaskWorkers.__new__(DaskWorkers), Event()
    workers.client, connection = client, client.scheduler_comm
    run = client.submit(gate.wait, 30)
    with workers.holding([run]):
        merge = client.submit(str, client.submit(repr, run))
        # Messages reach the scheduler in order, so by this answer it knows that nobody holds the inner future.
        client.submit(int, pure=False).result()
    gate.set()
    assert merge.result(timeout=30) == "True"
    assert client.scheduler_comm is connection


def test_no_transfer_has_a_timeout_whose_cancelling_would_fail_the_next(rows, client, monkeypatch):
    timeouts, result = set(), Future.result
    monkeypatch.setattr(Future, "result", lambda self, timeout=None: timeouts.add(timeout) or result(self))
    pe.evaluate(rows, "y", "s", metrics="mse", client=client).collect()
    assert timeouts == {None}


def test_the_default_limit_does_not_depend_on_the_clients_threads(rows, client, monkeypatch):
    expected = pe.evaluate(rows, "y", "s", metrics="mse").collect()
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 64)
    assert_frame_equal(pe.evaluate(rows, "y", "s", metrics="mse", client=client).collect(), expected)


def test_the_clients_event_loop_never_calls_polars_where_ctrl_c_could_end_it(rows, client, monkeypatch):
    threads = set()

    def watched(restore):
        return lambda *arguments: threads.add(threading.current_thread().name) or restore(*arguments)

    for kind in pl.DataFrame, pl.Series, pl.Expr:
        monkeypatch.setattr(kind, "__setstate__", watched(kind.__setstate__))
    metrics(rows, client)
    assert len(threads) == 1
    assert "loop" not in threads.pop()


@pytest.fixture
def between_passes(monkeypatch):
    """Takes a function, and calls it once the workers have read all the rows for the first time."""
    runs = DaskWorkers.runs
    return lambda change: monkeypatch.setattr(DaskWorkers, "runs", lambda *given: (change(), runs(*given))[1])


def test_a_file_that_lands_in_mid_run_is_not_read(scored, tmp_path, client, between_passes):
    scored.write_parquet(tmp_path / "b.parquet")
    between_passes(lambda: scored.with_columns(p=1 - pl.col("p")).head(300).write_parquet(tmp_path / "a.parquet"))
    result = pe.evaluate(pl.scan_parquet(tmp_path), "y", "p", metrics="roc_auc", client=client).collect()
    assert (tmp_path / "a.parquet").exists()
    assert_frame_equal(result, pe.evaluate(scored, "y", "p", metrics="roc_auc"))


@pytest.mark.parametrize("change", ["same size", "shorter", "removed"])
def test_a_file_that_changes_in_mid_run_is_refused(scored, tmp_path, client, between_passes, change):
    path, rows = tmp_path / "rows.arrow", scored.select("y", "p")
    rows.write_ipc(path)
    os.utime(path, (0, 0))
    others = rows.with_columns(p=1 - pl.col("p")).head(rows.height if change == "same size" else 100)
    between_passes(path.unlink if change == "removed" else lambda: others.write_ipc(path))
    with pytest.raises(pe.InputError, match=r"rows\.arrow"):
        pe.evaluate(pl.scan_ipc(path), "y", "p", metrics="roc_auc", client=client).collect()
