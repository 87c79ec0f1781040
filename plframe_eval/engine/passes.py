"""Passes over the rows after the first: for work that needs whole groups in memory, and for further sums.

`Findings` are the results of the first pass, with the workers that make the passes and their memory `budget`. Workers
keep what a pass gives as *runs*, which are tables of NumPy arrays. Where the rows do not fit in memory and groups must
stay whole, each batch is dealt into *parts* and stored, and then each part is put together from its pieces.
"""

import io
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
import polars as pl

from plframe_eval.engine.checksums import row_hashes, unsteady
from plframe_eval.engine.sorting.run_batches import RunBatches
from plframe_eval.engine.sorting.runs import Run, as_frame_of_copies, as_run, size_of
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.workers.budget import Budget, row_bytes
from plframe_eval.engine.workers.interface import MergeTask
from plframe_eval.inputs.frames import collected

T = TypeVar("T")
_PART = "part"
# Allowances: how often a part's rows are in memory while it is put together, and what usual work adds for each row.
_COPIES = 4
_BYTES_PER_SLICE_ROW = 64
_BYTES_PER_QUERY_ROW = 128
_BYTES_PER_SELECTED_ROW = 64
_HASH_MARGIN = 4
"""A hash deals queries unevenly, so the mean part is this many times smaller than the largest that would fit."""
_PEAK_COPIES = 5
"""An allowance for the memory that adding up takes, in multiples of the size of the sums."""


def whole_slices(
    findings: Findings, step: Callable[[pl.DataFrame], T], purpose: str, *, bytes_per_row: int = _BYTES_PER_SLICE_ROW
) -> Iterator[T]:
    """`step` applied to frames of consecutive whole slices: the rows in their order, with `slice`.

    `bytes_per_row` is what `step` needs beyond the rows. A slice too large for the limit is refused, naming `purpose`.
    """
    cost = row_cost(findings, bytes_per_row)
    sizes = findings.values(size=findings.size)["size"].to_numpy()
    largest = int(sizes.max(initial=0))
    budget = findings.workers.budget
    budget.require(largest * cost, f"for {purpose}, which needs all {largest:,} rows of a slice in memory")
    if sizes.sum() * cost <= budget.working:
        return _in_parts(findings, step)
    # A part takes the slices that start within its share, so it has at most that share and one slice.
    share = max(budget.working // (2 * cost * budget.threads), 1)
    first_rows = np.cumsum(sizes) - sizes
    starts_part = np.diff(first_rows // share, prepend=-1).astype(bool) | (sizes > share)
    part = pl.lit(pl.Series(np.cumsum(starts_part) - 1)).gather(pl.col(SLICE))
    at_once = max(budget.working // (cost * max(largest, 2 * share)), 1)
    return _in_parts(findings, step, part, int(starts_part.sum()), at_once)


def slice_aggregates(
    findings: Findings, aggregates: Mapping[str, pl.Expr], purpose: str, *, bytes_per_row: int = _BYTES_PER_SLICE_ROW
) -> pl.DataFrame:
    """One row per slice, in order: `slice` and any aggregates of its rows. The rest is as in `whole_slices`."""

    def aggregated(rows: pl.DataFrame) -> pl.DataFrame:
        if rows[SLICE].min() == rows[SLICE].max() and not rows.is_empty():
            # Polars is much quicker without a group-by around a single group.
            return rows.lazy().select(pl.first(SLICE), **aggregates).collect()
        return rows.lazy().group_by(SLICE).agg(**aggregates).collect()

    return findings.aligned(pl.concat(whole_slices(findings, aggregated, purpose, bytes_per_row=bytes_per_row)))


def selections(findings: Findings, quantiles: Mapping[str, pl.Expr]) -> pl.DataFrame | None:
    """As `slice_aggregates` for quantiles, which take little memory. None unless the rows are held, with room left."""
    rows = findings.workers.held_rows()
    if rows is None or rows.height * _BYTES_PER_SELECTED_ROW * len(quantiles) > findings.workers.budget.working:
        return None
    if len(findings.slices) == 1:
        return collected(rows.lazy().select(**quantiles), rows.height)
    grouped = findings.slices.numbered(rows).lazy().group_by(SLICE).agg(**quantiles)
    return findings.aligned(collected(grouped, rows.height))


def whole_queries(
    findings: Findings, step: Callable[[pl.DataFrame], T], keys: Sequence[str], purpose: str
) -> Iterator[T]:
    """`step` applied to frames, with `slice`, that each hold all the rows of some values of `keys`."""
    cost = row_cost(findings, _BYTES_PER_QUERY_ROW)
    budget = findings.workers.budget
    needed = findings.height * cost
    if needed <= budget.working:
        return _in_parts(findings, step)
    n_parts = math.ceil(_HASH_MARGIN * needed * budget.threads / budget.working)

    def checked(rows: pl.DataFrame) -> T:
        budget.require(rows.height * cost, f"for {purpose}, which needs all the rows of a query in memory")
        return step(rows)

    return _in_parts(findings, checked, row_hashes(SLICE, *keys) % n_parts, n_parts, budget.threads)


def later_sums(
    findings: Findings,
    keys: str | Sequence[str],
    terms: Callable[[pl.DataFrame], pl.DataFrame],
    *,
    are_summed: bool = False,
) -> pl.DataFrame:
    """The sums by `keys` of the columns that `terms` gives for each batch of rows with their `slice`.

    If the terms `are_summed`, they come with one row per key already, and the sums must fit in the memory limit.
    The keys and the terms must be numbers.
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


def row_cost(findings: Findings, bytes_per_row: int) -> int:
    """The memory that a row takes in this pass, if the work on it needs so many bytes."""
    return _COPIES * row_bytes(findings.schema) + bytes_per_row


def _in_parts(
    findings: Findings,
    step: Callable[[pl.DataFrame], T],
    part: pl.Expr | None = None,
    n_parts: int = 1,
    at_once: int = 1,
) -> Iterator[T]:
    """`step` applied to each part, `at_once` at a time. `part` numbers a row's; without it, all rows are one part."""
    if part is None and (held := findings.workers.held_rows()) is not None:
        yield step(findings.slices.numbered(held))
        return

    def of_pieces(pieces: list[Run]) -> T:
        return step(pl.concat([pl.read_ipc_stream(piece["bytes"].tobytes()) for piece in pieces]))

    pack = partial(_packed, pl.lit(0) if part is None else part, n_parts)
    with findings.workers.runs(findings.schema.names(), findings.slices.numbered, pack) as runs:
        headers = runs.ask(lambda run: run["bytes"][: _header_bytes(n_parts)].copy().view(np.int64))
        heights, *bounds = np.stack(list(headers), axis=-1)
        if heights.sum() != findings.height:
            raise unsteady()
        tasks = [MergeTask(starts, stops, of_pieces) for starts, stops in pairwise(bounds) if (stops > starts).any()]
        yield from runs.merge(tasks, at_once)


def _packed(part: pl.Expr, n_parts: int, batches: RunBatches[pl.DataFrame]) -> Run:
    """The next batches as one array of bytes, which workers can store whatever the columns' types.

    A header has the number of rows, where each part starts and where the last ends. The parts follow as Arrow streams.
    """
    rows = pl.concat(batches.take()).with_columns(part.alias(_PART))
    parts = rows.partition_by(_PART, as_dict=True, include_key=False) or {(0,): rows.drop(_PART)}
    file = io.BytesIO()
    header = [rows.height, file.seek(_header_bytes(n_parts))]
    for number in range(n_parts):
        if (number,) in parts:
            parts.pop((number,)).write_ipc_stream(file)
        header.append(file.tell())
    file.seek(0)
    file.write(np.array(header, np.int64).tobytes())
    return {"bytes": np.frombuffer(file.getbuffer(), np.uint8)}


def _header_bytes(n_parts: int) -> int:
    """The size of a header of Int64s: the number of rows, and one more bound than there are parts."""
    return 8 * (n_parts + 2)


def _summed(keys: str | Sequence[str], table: pl.DataFrame) -> pl.DataFrame:
    return table.group_by(keys).sum() if keys else table.sum()
