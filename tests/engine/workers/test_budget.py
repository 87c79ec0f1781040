import os
import re
from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe
from plframe_eval.engine.workers import budget
from plframe_eval.engine.workers.budget import Budget
from plframe_eval.engine.workers.local import LocalWorkers

OWN = pe.metric(lambda y_true, y_pred: y_pred.first() + y_true.last(), name="own", higher_is_better=True)
MANY = [pe.metric("fbeta", beta=beta, threshold=0.5, name=f"f{beta}") for beta in range(1, 12)]


@pytest.fixture
def working(monkeypatch):
    """Sets the bytes that the work may use, far below what any real limit leaves."""
    real = Budget.of
    return lambda size: monkeypatch.setattr(Budget, "of", lambda *args: replace(real(*args), working=size))


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("64GiB", 2**36),
        ("64 gb", 64 * 10**9),
        ("0.5TiB", 2**39),
        ("70000M", 7 * 10**10),
        (2**37, 2**37),
        (1e11, 10**11),
    ],
)
def test_limits_are_bytes_or_text(limit, expected):
    assert Budget.of(limit).limit == expected


def test_the_least_limit_that_is_named_does_work(scored):
    with pytest.raises(pe.InputError, match="too small") as refusal:
        pe.evaluate(scored, "y", "p", metrics="roc_auc", memory_limit=0)
    least = re.search(r'"(\d+MiB)"', str(refusal.value))[1]
    result = pe.evaluate(scored, "y", "p", metrics="roc_auc", memory_limit=least)
    assert result["value"].item() == scored.select(pe.roc_auc("y", "p")).item()


@pytest.mark.parametrize(
    "options", [{"metrics": OWN, "by": "user"}, {"metrics": pe.metric("ndcg", k=3), "query": "user"}]
)
def test_groups_that_fit_one_by_one_are_spilled_whole(scored, working, options):
    expected = pe.evaluate(scored, "y", "p", **options)
    working(40_000)
    assert_frame_equal(pe.evaluate(scored, "y", "p", **options), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rows: pe.evaluate(rows, "y", "p", metrics=OWN), '"own", which needs all 600 rows of a slice'),
        (lambda rows: pe.evaluate(rows, "y", "p", metrics=pe.metric("ndcg", k=3), query="y"), "rows of a query"),
        (lambda rows: pe.evaluate(rows, "y", "p", metrics="mse", by="p"), "totals of the slices"),
        (lambda rows: pe.evaluate(rows, "y", "p", metrics=MANY, by="user"), "rows of the result so far"),
        (lambda rows: pe.curves(rows, "y", "p"), "fewer points with max_points="),
    ],
)
def test_what_cannot_keep_the_limit_says_so(scored, working, call, message):
    working(40_000)
    with pytest.raises(pe.InputError, match=message):
        call(scored)


def test_a_query_that_outgrows_the_limit_by_itself_gets_a_warning(scored):
    least, ballast = Budget.of("1TiB"), []

    def grow(scores):
        ballast.append(b"x" * (least.limit - least.working + 2**27))
        return scores

    query = scored.lazy().with_columns(pl.col("p").map_batches(grow, pl.Float64))
    with pytest.warns(pe.InputWarning, match="grown by more than memory_limit"):
        pe.evaluate(query, "y", "p", metrics="mse", memory_limit=least.limit - least.working + 2**26).collect()


def test_a_file_that_is_rewritten_between_two_passes_is_refused(scored, working, tmp_path, monkeypatch):
    path, runs = tmp_path / "rows.parquet", LocalWorkers.runs
    rows = pl.concat([scored] * 4)
    rows.write_parquet(path, compression="uncompressed")
    os.utime(path, (0, 0))

    def rewriting(*arguments):
        rows.with_columns(pl.col("p").reverse()).write_parquet(path, compression="uncompressed")
        return runs(*arguments)

    monkeypatch.setattr(LocalWorkers, "runs", rewriting)
    working(40_000)
    with pytest.raises(pe.InputError, match=r'rows\.parquet" changed while it was read'):
        pe.evaluate(pl.scan_parquet(path), "y", "p", metrics="roc_auc", by="y").collect()


@pytest.mark.parametrize("limit", ["256MiB", "2GiB", None])
def test_many_threads_leave_room_to_work(scored, monkeypatch, limit):
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 64)
    monkeypatch.setattr(budget, "_free_memory", lambda moment: 2**31)
    assert Budget.of(limit).limit <= 2**31
    result = pe.evaluate(scored, "y", "p", metrics="roc_auc", ci=0.95, memory_limit=limit)
    assert result["value"].item() == scored.select(pe.roc_auc("y", "p")).item()


@pytest.mark.parametrize("threads", [1, 2, 64])
def test_the_limit_that_a_refusal_names_has_the_room(threads):
    with pytest.raises(pe.InputError) as refusal:
        Budget.of("512MiB", threads).require(2**30, "for this")
    assert Budget.of(re.search(r'"(\d+MiB)"', str(refusal.value))[1], threads).working >= 2**30
