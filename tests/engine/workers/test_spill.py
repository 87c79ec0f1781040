import errno
import os
import signal
import stat
import tempfile
import threading
import weakref
from queue import SimpleQueue

import polars as pl
import psutil
import pytest

import plframe_eval as pe
from plframe_eval.engine.workers.spill import SpillFile
from plframe_eval.runtime.interruption import InBackground

# Only a test that fails waits this long.
PATIENCE = 30


@pytest.fixture
def spilled(monkeypatch, tiny_steps):
    """The files that are spilled to, and a list of functions to call after each write."""
    files, hooks, write = [], [], SpillFile.write

    def watched(self, run):
        written = write(self, run)
        files.append(written.file)
        for hook in hooks:
            hook(written.file)
        return written

    monkeypatch.setattr(SpillFile, "write", watched)
    return files, hooks


def auc(frame, folder):
    return pe.evaluate(frame, "y", "p", metrics="roc_auc", spill_dir=folder)


def assert_gone(files, folder):
    assert files
    assert all(file.closed for file in files)
    assert list(folder.iterdir()) == []


@pytest.mark.skipif(not psutil.LINUX, reason="looks the open file up in /proc")
def test_spilled_files_are_private_in_the_given_folder_and_gone_afterwards(spilled, scored, tmp_path):
    files, hooks = spilled
    seen = set()

    def look(file):
        folder = os.path.dirname(os.readlink(f"/proc/self/fd/{file.fileno()}"))
        seen.add((folder, stat.S_IMODE(os.fstat(file.fileno()).st_mode)))

    hooks.append(look)
    auc(scored, tmp_path)
    assert seen == {(str(tmp_path), 0o600)}
    assert_gone(files, tmp_path)


def test_a_fault_in_the_last_rows_is_counted_in_full_and_leaves_no_file(spilled, scored, tmp_path):
    files, _ = spilled
    with pytest.raises(pe.InputError, match='"p" has 150 missing values'):
        auc(scored.with_columns(p=pl.when(pl.int_range(600) < 450).then("p")), tmp_path)
    assert_gone(files, tmp_path)


def test_an_error_leaves_no_file(spilled, scored, tmp_path):
    files, hooks = spilled
    hooks.append(lambda file: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        auc(scored, tmp_path)
    assert_gone(files, tmp_path)


@pytest.mark.skipif(signal.getsignal(signal.SIGINT) == signal.SIG_IGN, reason="this process ignores Ctrl-C")
@pytest.mark.parametrize("engine", ["eager", "in-memory", "streaming"])
def test_ctrl_c_stops_the_work_and_leaves_no_file(spilled, scored, tmp_path, monkeypatch, engine):
    files, hooks = spilled
    sent, closed = threading.Event(), threading.Event()
    gave_up, sources, seen = SimpleQueue(), [], []
    start, next_frame, close = InBackground.__init__, InBackground.__next__, SpillFile.close

    def interrupt(file):
        """The first write sends Ctrl-C. Behind a lazy query, it goes on only once that query has given up."""
        if len(files) == 1:
            signal.raise_signal(signal.SIGINT)
            sent.set()
            if engine != "eager":
                seen.append(gave_up.get(timeout=PATIENCE))

    # A query gives up on its source by dropping it, or by being interrupted inside it.
    def watched_start(source, *arguments):
        # The callback is not Python code, which the pending KeyboardInterrupt would cut short.
        sources.append(weakref.ref(source, gave_up.put))
        start(source, *arguments)

    def watched_next(source):
        try:
            return next_frame(source)
        except KeyboardInterrupt:
            gave_up.put(source)
            raise

    def interrupted_once():
        try:
            auc(frame, tmp_path) if engine == "eager" else query.collect(engine=engine)
        finally:
            # Polars raises KeyboardInterrupt itself, and Python may raise another for the same signal just after.
            sent.wait(PATIENCE)

    monkeypatch.setattr(InBackground, "__init__", watched_start)
    monkeypatch.setattr(InBackground, "__next__", watched_next)
    monkeypatch.setattr(SpillFile, "close", lambda file: (close(file), closed.set()))
    hooks.append(interrupt)
    frame = pl.concat([scored] * 20)
    query = auc(frame.lazy(), tmp_path)
    with pytest.raises(KeyboardInterrupt):
        interrupted_once()
    assert closed.wait(PATIENCE)
    assert seen or engine == "eager"
    assert_gone(files, tmp_path)
    assert len(files) < 25  # Of the 55 runs that the whole job writes.


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_named(tiny_steps, monkeypatch, scored, tmp_path):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: open("/dev/full", "wb"))  # noqa: SIM115
    with pytest.raises(OSError, match=f"evaluate: cannot spill to disk.*{tmp_path}") as failure:
        auc(scored.lazy(), tmp_path).collect()
    assert failure.value.errno == errno.ENOSPC


def test_rows_that_fit_are_not_spilled(monkeypatch, scored):
    monkeypatch.delattr(SpillFile, "write")
    assert auc(scored, None)["n"].item() == 600
