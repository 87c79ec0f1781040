"""A further pass for sums whose terms need what earlier passes found."""

from collections.abc import Callable, Iterable
from functools import partial, reduce

import polars as pl

from plframe_eval.engine.slices import Slices
from plframe_eval.engine.sorting.portions import Portions
from plframe_eval.engine.sorting.runs import Run, as_frame_of_copies, as_run
from plframe_eval.engine.survey import Findings


def later_sums(found: Findings, key: str, terms: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """The sums by `key` of the numbers that `terms` gives for each batch of rows with their `slice`."""
    step = partial(_of_batch, found.slices, key, terms)
    with found.workers.runs(found.schema.names(), step, partial(_as_run, key)) as runs:
        return added(key, runs.ask(as_frame_of_copies))


def added(key: str, parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Tables with one row per key, added up as they come."""
    return reduce(lambda held, part: pl.concat([held, part]).group_by(key).sum(), parts)


def _of_batch(
    slices: Slices, key: str, terms: Callable[[pl.DataFrame], pl.DataFrame], batch: pl.DataFrame
) -> pl.DataFrame:
    return terms(slices.numbered(batch)).group_by(key).sum()


def _as_run(key: str, portions: Portions[pl.DataFrame]) -> Run:
    return as_run(pl.concat(portions.take()).group_by(key).sum())
