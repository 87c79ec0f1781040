"""A further pass over the rows, for sums whose terms need what earlier passes found.

`Findings` are the results of the first pass, with the workers that make the passes. Workers keep what a pass gives as
*runs*, which are tables of NumPy arrays, so the keys and the terms must be numbers.
"""

from collections.abc import Callable, Iterable, Sequence

import polars as pl

from plframe_eval.engine.sorting.runs import as_frame_of_copies, as_run, size_of
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.workers.budget import Budget

_PEAK_COPIES = 5
"""Measured: the memory that adding up takes, in multiples of the size of the sums."""


def later_sums(
    findings: Findings,
    keys: str | Sequence[str],
    terms: Callable[[pl.DataFrame], pl.DataFrame],
    *,
    are_summed: bool = False,
) -> pl.DataFrame:
    """The sums by `keys` of the columns that `terms` gives for each batch of rows with their `slice`.

    If the terms `are_summed`, they come with one row per key already, and the sums must fit in the memory limit.
    """
    # The steps may go to other processes, so they must not hold the findings.
    slices = findings.slices

    def of_batch(batch: pl.DataFrame) -> pl.DataFrame:
        table = terms(slices.numbered(batch))
        return table if are_summed else _summed(keys, table)

    workers = findings.workers
    with workers.runs(findings.schema.names(), of_batch, lambda sums: as_run(added(keys, sums.take()))) as runs:
        return added(keys, runs.ask(as_frame_of_copies), workers.budget if are_summed else None)


def added(keys: str | Sequence[str], parts: Iterable[pl.DataFrame], budget: Budget | None = None) -> pl.DataFrame:
    """Tables with one row per key, added up as they come, so that few are held at once. They must fit any `budget`."""
    held: list[pl.DataFrame] = []
    for part in parts:
        held.append(part)
        # Adding up when the rows have doubled keeps both the time and the memory in proportion.
        if sum(map(len, held)) > 2 * len(held[0]):
            held = [_summed(keys, pl.concat(held))]
            if budget is not None:
                budget.require(_PEAK_COPIES * size_of(held[0]), "for the sums of the clusters", ", or slice less")
    return held[0] if len(held) == 1 else _summed(keys, pl.concat(held))


def _summed(keys: str | Sequence[str], table: pl.DataFrame) -> pl.DataFrame:
    return table.group_by(keys).sum() if keys else table.sum()
