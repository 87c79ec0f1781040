"""The first pass over the rows: it checks them, finds the slices and takes every total."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any, Protocol

import polars as pl

from plframe_eval.engine.slices import Slices
from plframe_eval.engine.sorting.runs import size_of
from plframe_eval.engine.sorting.sort_keys import SLICE, Encoding
from plframe_eval.engine.totals import Recorder, Totals, columns_read
from plframe_eval.engine.workers.interface import Finish, Held, Overflow, Runs, Workers
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.frames import selected
from plframe_eval.inputs.guard import Check, failures, raise_first
from plframe_eval.inputs.readers import Reader
from plframe_eval.inputs.reducer import Reducer


@dataclass(frozen=True, eq=False)
class Findings:
    """What the first pass found, and the workers for any further pass."""

    workers: Workers
    schema: pl.Schema
    slices: Slices
    per_slice: pl.DataFrame
    """One row per slice, in order: its number, its keys and its totals."""
    whole: pl.DataFrame
    tables: Sequence[pl.DataFrame]
    size: pl.Expr
    """The formula for the number of rows, dropped ones included."""
    sorted_early: dict["Rider", Held] = field(default_factory=dict)
    """Runs that were made during the first pass. They serve once."""

    def select(self, **formulas: pl.Expr) -> pl.DataFrame:
        """`slice` and the formulas' values, one row per slice."""
        return _evaluated(self.per_slice, {SLICE: pl.col(SLICE), **formulas})

    def values(self, **formulas: pl.Expr) -> pl.DataFrame:
        """As `select`, without `slice`."""
        table = self.select(**formulas)
        table.drop_in_place(SLICE)
        return table

    def overall(self, formula: pl.Expr) -> Any:
        """The formula's value for the whole frame."""
        if formula.meta.is_column():
            return self.whole.get_column(formula.meta.output_name()).item()
        return _evaluated(self.whole, {"value": formula}).item()

    def aligned(self, table: pl.DataFrame) -> pl.DataFrame:
        """A table with at most one row per slice, as one row per slice in order."""
        return self.select().join(table, on=SLICE, how="left", maintain_order="left")


class Rider(Protocol):
    """A sort that can start during the first pass, on the findings of the rows so far."""

    def encoding(self, found: Findings) -> Encoding: ...

    def early_steps(self, found: Findings) -> tuple[Callable[[pl.DataFrame], pl.DataFrame], Finish[pl.DataFrame]]:
        """What makes runs of batches, for as long as the `encoding` stays the same."""


class Survey:
    """Collects what is wanted of the first pass. Planning it reads no rows, and raises the errors of wrong types."""

    def __init__(self, schema: pl.Schema, by: Sequence[str]) -> None:
        self.schema, self.by = schema, by
        self._keys = {name: pl.col(name) for name in by}
        self.recorder = Recorder()
        self.size = self.recorder.size(pl.len())
        self._checks: list[Check] = []
        self._per_slice = [self.size]
        self._whole = [self.size]
        self._tables: list[Totals] = []
        self._rider: Rider | None = None

    def dtype(self, column: pl.Expr) -> pl.DataType:
        return dtypes_of(column, self.schema)[0]

    def read(self, reader: Reader) -> Rows:
        """The reader's rows, whose aggregates stand for totals. Its checks will cover the whole frame."""
        rows = reader.read(self._dtypes(reader), self.recorder)
        for check in rows.checks:
            self.check(check)
        return rows

    def plain_rows(self, reader: Reader) -> Rows:
        """The reader's rows with ordinary aggregates, for rows that are in memory."""
        return reader.read(self._dtypes(reader), Reducer())

    def check(self, check: Check) -> None:
        self._checks.append(check)
        self.want_overall(check.flag, *check.evidence.values())

    def want(self, *formulas: pl.Expr) -> None:
        """Have `Findings.per_slice` hold the totals that these use."""
        self._per_slice += formulas

    def want_overall(self, *formulas: pl.Expr) -> None:
        self._whole += formulas

    def want_table(self, keys: Mapping[str, pl.Expr], *formulas: pl.Expr) -> int:
        """The position in `Findings.tables` of the totals per slice and further keys."""
        self._tables.append(self.recorder.totals(formulas, self._keys | dict(keys)))
        return len(self._tables) - 1

    def offer(self, rider: Rider) -> None:
        """Let the first sort that is offered share the first pass, if the rows are not sliced and cannot be held."""
        self._rider = self._rider or (None if self.by else rider)

    def run(self, workers: Workers) -> Findings:
        if self.by:
            wanted = [self.recorder.totals(self._whole, {}), self.recorder.totals(self._per_slice, self._keys)]
        else:
            wanted = [self.recorder.totals(self._whole + self._per_slice, {})]
        early: dict[Rider, Held] = {}
        ride = None if self._rider is None else partial(self._ride, self._rider, workers, early)
        results = workers.summarise(wanted + self._tables, ride)
        whole, per_slice = results[0], results[len(wanted) - 1]
        raise_first(self._checks, whole)
        workers.budget.require(4 * size_of(*results), "for the totals of the slices", ", or slice less")
        workers.budget = workers.budget.less(2 * size_of(*results))
        if self.by:
            per_slice = per_slice.sort(self.by, nulls_last=True)
        slices = Slices(pl.DataFrame([per_slice[name] for name in self.by]))
        tables = [slices.numbered(table) for table in results[len(wanted) :]]
        return Findings(workers, self.schema, slices, per_slice.with_row_index(SLICE), whole, tables, self.size, early)

    def _ride(self, rider: Rider, workers: Workers, early: dict[Rider, Held], rows: Overflow) -> None:
        """Add the rider's runs to `early`, unless some batch fails a check or has scores that need other keys."""

        def so_far() -> Findings | None:
            whole, slices = rows.totals()[0], Slices(pl.DataFrame())
            found = Findings(workers, self.schema, slices, whole.with_row_index(SLICE), whole, [], self.size)
            return None if any(map(pl.Series.any, failures(self._checks, whole))) else found

        if (first := so_far()) is None:
            return
        encoding, (step, finish), fits = rider.encoding(first), rider.early_steps(first), True

        def still_fits(_: pl.DataFrame) -> bool:
            nonlocal fits
            fits = (found := so_far()) is not None and rider.encoding(found) == encoding
            return fits

        with ExitStack() as stack:
            runs = stack.enter_context(rows.store(map(step, takewhile(still_fits, rows.batches)), finish))
            if fits:
                early[rider] = _until_closed(runs, stack.pop_all())
                # A single run stays in memory, beside any passes that come before its own.
                workers.budget = workers.budget.less(workers.budget.run_bytes if len(runs) == 1 else 0)

    def _dtypes(self, reader: Reader) -> list[pl.DataType]:
        return [self.dtype(as_expr(column)) for column in reader.columns]


def dtypes_of(expr: pl.Expr, schema: pl.Schema) -> list[pl.DataType]:
    """The types of the columns that the expression gives."""
    if expr.meta.is_column_selection(allow_aliasing=True) and not expr.meta.has_multiple_outputs():
        return [schema[name] for name in expr.meta.root_names()]
    # Only the columns that it reads, or planning would take time quadratic in the number of models.
    read = {} if expr.meta.has_multiple_outputs() else {name: schema[name] for name in columns_read([expr])}
    return pl.LazyFrame(schema=read or schema).select(expr).collect_schema().dtypes()


@contextmanager
def _until_closed(runs: Runs, stack: ExitStack) -> Iterator[Runs]:
    with stack:
        yield runs


def _evaluated(totals: pl.DataFrame, formulas: Mapping[str, pl.Expr]) -> pl.DataFrame:
    if all(formula.meta.is_column() for formula in formulas.values()):
        return pl.DataFrame([totals.get_column(one.meta.output_name()).alias(name) for name, one in formulas.items()])
    # Polars plans in time proportional to a frame's width, which would be quadratic in the number of models.
    read = pl.DataFrame([totals.get_column(name) for name in columns_read(formulas.values())])
    return selected(read, [formula.alias(name) for name, formula in formulas.items()])
