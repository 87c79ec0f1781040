"""Parts of the rows that keep slices or queries whole, for work that needs all of a group in memory."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from plframe_eval.engine.checksums import row_hashes, unsteady
from plframe_eval.engine.sorting.portions import Portions
from plframe_eval.engine.sorting.runs import Run
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.workers.budget import row_bytes
from plframe_eval.engine.workers.interface import MergeTask

T = TypeVar("T")
_PART = "part"


def whole_slices(
    found: Findings, step: Callable[[pl.DataFrame], T], purpose: str, *, bytes_per_row: int = 64
) -> Iterator[T]:
    """`step` applied to frames of consecutive whole slices: the rows in their order, with `slice`.

    `bytes_per_row` is what `step` needs beyond the rows. A slice too large for the limit is refused, naming `purpose`.
    """
    cost = 4 * row_bytes(found.schema) + bytes_per_row
    sizes = found.select(size=found.size)["size"].to_numpy()
    largest = int(sizes.max(initial=0))
    budget = found.workers.budget
    budget.require(largest * cost, f"for {purpose}, which needs all {largest:,} rows of a slice in memory")
    if sizes.sum() * cost <= budget.working:
        return _in_parts(found, step, None, 1, 1)
    # A part takes the slices that start within its share, so it has at most that share and one slice.
    share = max(budget.working // (2 * cost * budget.threads), 1)
    alone = sizes > share
    starts_part = np.diff((np.cumsum(sizes) - sizes) // share, prepend=-1).astype(bool) | alone
    numbers = pl.Series(np.cumsum(starts_part) - 1)
    at_once = max(budget.working // (cost * max(largest, 2 * share)), 1)
    return _in_parts(found, step, pl.lit(numbers).gather(pl.col(SLICE)), int(starts_part.sum()), at_once)


def whole_queries(found: Findings, step: Callable[[pl.DataFrame], T], keys: Sequence[str], purpose: str) -> Iterator[T]:
    """`step` applied to frames, with `slice`, that each hold all the rows of some values of `keys`."""
    cost = 4 * row_bytes(found.schema) + 128
    budget, needed = found.workers.budget, found.overall(found.size) * cost
    if needed <= budget.working:
        return _in_parts(found, step, None, 1, 1)
    n_parts = math.ceil(4 * needed * budget.threads / budget.working)

    def checked(rows: pl.DataFrame) -> T:
        budget.require(rows.height * cost, f"for {purpose}, which needs all the rows of a query in memory")
        return step(rows)

    return _in_parts(found, checked, row_hashes(SLICE, *keys) % n_parts, n_parts, budget.threads)


def _in_parts(
    found: Findings, step: Callable[[pl.DataFrame], T], part: pl.Expr | None, n_parts: int, at_once: int
) -> Iterator[T]:
    if part is None and (held := found.workers.held_rows()) is not None:
        yield step(found.slices.numbered(held))
        return
    pack = partial(_pack, pl.lit(0) if part is None else part, n_parts)
    with found.workers.runs(found.schema.names(), found.slices.numbered, pack) as runs:
        headers = np.stack(list(runs.ask(partial(_header, n_parts))), axis=-1)
        if headers[0].sum() != found.overall(found.size):
            raise unsteady()
        bounds = headers[1:]
        tasks = [MergeTask(bounds[index], bounds[index + 1], partial(_unpack, step)) for index in range(n_parts)]
        yield from runs.merge([task for task in tasks if (task.stops > task.starts).any()], at_once)


def _pack(part: pl.Expr, n_parts: int, portions: Portions[pl.DataFrame]) -> Run:
    """One array of bytes: the number of rows, where each part starts and the last ends, then the parts as Arrow."""
    rows = pl.concat(portions.take()).with_columns(part.alias(_PART))
    parts = rows.partition_by(_PART, as_dict=True, include_key=False) or {(0,): rows.drop(_PART)}
    file = io.BytesIO()
    header = [rows.height, file.seek(8 * (n_parts + 2))]
    for number in range(n_parts):
        if (number,) in parts:
            parts.pop((number,)).write_ipc_stream(file)
        header.append(file.tell())
    file.seek(0)
    file.write(np.array(header, np.int64).tobytes())
    return {"bytes": np.frombuffer(file.getbuffer(), np.uint8)}


def _header(n_parts: int, run: Run) -> np.ndarray:
    return run["bytes"][: 8 * (n_parts + 2)].copy().view(np.int64)


def _unpack(step: Callable[[pl.DataFrame], T], pieces: list[Run]) -> T:
    return step(pl.concat([pl.read_ipc_stream(piece["bytes"].tobytes()) for piece in pieces]))
