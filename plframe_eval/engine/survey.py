"""The first pass over the rows: it checks them, finds the slices and takes every total.

A call first tells the `Survey` what it wants, in *formulas*: expressions whose aggregates were asked of the survey's
`recorder`, and so are the names of columns. `Survey.run` has the workers (this process, or a Dask cluster) fill those
columns, and gives `Findings` on which the formulas can be evaluated. A slice is the rows of one value of `by=`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Protocol, Self

import polars as pl

from plframe_eval.engine.slices import Slices
from plframe_eval.engine.sorting.runs import size_of
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.totals import Totals
from plframe_eval.engine.workers.interface import Held, Overflow, Workers
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.frames import selected
from plframe_eval.inputs.guard import Check, raise_first
from plframe_eval.inputs.readers import Reader
from plframe_eval.inputs.reducer import Recorder, Reducer, columns_read

# Allowances, in multiples of the totals' size: the most memory that their use takes, and what it holds to the end.
_PEAK_COPIES = 4
_HELD_COPIES = 2
# Up to so many columns, it costs less to plan a query of a whole table than to pick out those that it reads.
_FEW_COLUMNS = 32
_UNSLICED = Slices(pl.DataFrame())


class Formulas:
    """Named formulas, prepared for tables of totals. A plan keeps those that it evaluates each time that it runs."""

    def __init__(self, by_name: Mapping[str, pl.Expr]) -> None:
        self._named = [formula.alias(name) for name, formula in by_name.items()]
        self._bare = None
        if all(formula.meta.is_column() for formula in by_name.values()):
            self._bare = {name: formula.meta.output_name() for name, formula in by_name.items()}

    def of(self, totals: pl.DataFrame) -> pl.DataFrame:
        """Their values for each row of the table. One of them must read a column of it."""
        if self._bare is not None:
            return pl.DataFrame([totals.get_column(total).alias(name) for name, total in self._bare.items()])
        if totals.width > _FEW_COLUMNS:
            # Polars plans in time proportional to a frame's width, which would be quadratic in the number of models.
            totals = pl.DataFrame([totals[name] for name in columns_read(self._named)])
        return selected(totals, self._named)


@dataclass(frozen=True, eq=False)
class Findings:
    """What the first pass found, and the workers for any further pass."""

    workers: Workers
    schema: pl.Schema
    slices: Slices
    per_slice: pl.DataFrame
    """One row per slice, in order: its number, its keys and its totals."""
    whole: pl.DataFrame
    """One row, with the totals of the whole frame."""
    tables: Sequence[pl.DataFrame]
    """The results of `Survey.want_table`, with `slice`."""
    size: pl.Expr
    """The formula for the number of rows, dropped ones included."""
    sorted_early: dict["EarlySort", Held]
    """Sorted runs of rows that were made during the first pass. They serve once."""

    @property
    def height(self) -> int:
        """The number of rows in the whole frame, dropped ones included."""
        return int(self.overall(self.size))

    def select(self, **formulas: pl.Expr) -> pl.DataFrame:
        """`slice` and the formulas' values, one row per slice."""
        return self.values(**{SLICE: pl.col(SLICE)}, **formulas)

    def values(self, **formulas: pl.Expr) -> pl.DataFrame:
        """As `select`, without `slice`. One of the formulas must read a total."""
        return Formulas(formulas).of(self.per_slice)

    def overall(self, formula: pl.Expr) -> Any:
        """The formula's value for the whole frame."""
        if formula.meta.is_column():
            return self.whole.get_column(formula.meta.output_name()).item()
        return Formulas({"value": formula}).of(self.whole).item()

    def aligned(self, table: pl.DataFrame) -> pl.DataFrame:
        """A table with `slice` and at most one row for each, as one row per slice in order."""
        if table.height == len(self.slices) == 1:
            return table if table.columns[0] == SLICE else table.select(SLICE, pl.exclude(SLICE))
        return self.select().join(table, on=SLICE, how="left", maintain_order="left")

    def extended(self, columns: Iterable[pl.Series]) -> Self:
        """The findings with more columns in `per_slice`. A `slice` among them is left out."""
        added = [column for column in columns if column.name != SLICE]
        return replace(self, per_slice=self.per_slice.hstack(added)) if added else self


class EarlySort(Protocol):
    """A sort that can start during the first pass. For rows that cannot be held, that saves reading them again."""

    def sort_early(self, rows: Overflow, so_far: Callable[[], Findings | None]) -> None:
        """Add runs of the rows to `Findings.sorted_early`. `so_far` gives None once the rows read fail a check."""


class Survey:
    """Collects what is wanted of the first pass. Planning it reads no rows, and raises the errors of wrong types."""

    def __init__(self, schema: pl.Schema, by: Sequence[str]) -> None:
        self.schema = schema
        self.by = by
        self.recorder = Recorder()
        self.size = self.recorder.size(pl.first())
        self._keys = {name: pl.col(name) for name in by}
        self._checks: list[Check] = []
        self._per_slice = [self.size]
        self._whole = [self.size]
        self._tables: list[Totals] = []
        self._early_sort: EarlySort | None = None
        # These are kept from one run to the next, unless more is asked for between them.
        self._wanted: list[Totals] | None = None
        self._suspects: Formulas | None = None

    def dtype(self, column: pl.Expr) -> pl.DataType:
        return dtypes_of(column, self.schema)[0]

    def read(self, reader: Reader) -> Rows:
        """The reader's rows, whose aggregates are formulas of the totals. Its checks will cover the whole frame."""
        rows = reader.read(self._dtypes(reader), self.recorder)
        for check in rows.checks:
            self.check(check)
        return rows

    def plain_rows(self, reader: Reader) -> Rows:
        """The reader's rows with ordinary aggregates, for rows that are in memory. Its checks are not made."""
        return reader.read(self._dtypes(reader), Reducer())

    def check(self, check: Check) -> None:
        """Have `run` raise the check's error if the whole frame fails it. The first pass takes only its `suspect`."""
        self._checks.append(check)
        self._suspects = None
        self.want_overall(check.suspect)

    def want(self, *formulas: pl.Expr) -> None:
        """Have `Findings.per_slice` hold the totals that these use."""
        self._per_slice += formulas
        self._wanted = None

    def want_overall(self, *formulas: pl.Expr) -> None:
        """Have `Findings.whole` hold the totals that these use."""
        self._whole += formulas
        self._wanted = None

    def want_table(self, keys: Mapping[str, pl.Expr], *formulas: pl.Expr) -> int:
        """The position in `Findings.tables` of the totals that the formulas use, per slice and further keys."""
        self._tables.append(Totals.read_by(self.recorder, formulas, {**self._keys, **keys}))
        return len(self._tables) - 1

    def want_pairs(self, rows: Rows, *formulas: pl.Expr) -> int:
        """As `want_table`, for each pair of the rows' `truth` and `prediction`, which are labels."""
        position = self.want_table({"truth": rows.truth, "prediction": rows.prediction}, *formulas)
        read = columns_read([rows.truth, rows.prediction])
        # A further column, such as a weight that may be missing, or a list of scores would have many values.
        has_few_values = len(read) <= 2 and rows.scores is None
        # Text is its own name, so there is nothing to save.
        if has_few_values and not any(self.schema[name].is_nested() or self.schema[name] == pl.String for name in read):
            self._tables[position] = replace(self._tables[position], key_sources=[*self.by, *read])
        return position

    def offer(self, sort: EarlySort) -> None:
        """Let the first sort that is offered share the first pass. Sliced rows cannot: their keys need the slices."""
        if not self.by:
            self._early_sort = self._early_sort or sort

    def run(self, workers: Workers) -> Findings:
        """Make the pass, and another if a check is in doubt. It raises the error of the first check that fails."""
        wanted = self._wanted = self._wanted or self._totals()
        sorted_early: dict[EarlySort, Held] = {}

        def findings_of(results: list[pl.DataFrame]) -> Findings:
            per_slice = results[1].sort(self.by, nulls_last=True) if self.by else results[0]
            slices = Slices(pl.DataFrame([per_slice[name] for name in self.by])) if self.by else _UNSLICED
            tables = [slices.numbered(table) for table in results[len(wanted) :]]
            per_slice = per_slice.with_row_index(SLICE)
            return Findings(workers, self.schema, slices, per_slice, results[0], tables, self.size, sorted_early)

        def sort_early(rows: Overflow) -> None:
            def so_far() -> Findings | None:
                results = rows.totals()
                return None if self._suspected(results[0]) else findings_of(results)

            assert self._early_sort
            self._early_sort.sort_early(rows, so_far)

        results = workers.summarise(wanted + self._tables, sort_early if self._early_sort else None)
        if suspected := self._suspected(results[0]):
            formulas = [formula for check in suspected for formula in (check.flag, *check.evidence.values())]
            raise_first(suspected, *workers.summarise([Totals.read_by(self.recorder, formulas, {})]))
        size = size_of(*results)
        workers.budget.require(_PEAK_COPIES * size, "for the totals of the slices", ", or slice less")
        workers.budget = workers.budget.less(_HELD_COPIES * size)
        return findings_of(results)

    def _suspected(self, whole: pl.DataFrame) -> list[Check]:
        """The checks that may have failed, by the totals of the whole frame."""
        if not self._checks:
            return []
        self._suspects = self._suspects or Formulas({str(at): check.suspect for at, check in enumerate(self._checks)})
        return list(compress(self._checks, self._suspects.of(whole).row(0)))

    def _totals(self) -> list[Totals]:
        """The totals of the whole frame, and then those of the slices if there are any."""
        if not self.by:
            return [Totals.read_by(self.recorder, self._whole + self._per_slice, {})]
        of_slices = Totals.read_by(self.recorder, self._per_slice, self._keys)
        return [Totals.read_by(self.recorder, self._whole, {}), of_slices]

    def _dtypes(self, reader: Reader) -> list[pl.DataType]:
        return [self.dtype(as_expr(column)) for column in reader.columns]


def detached(rows: Rows) -> Rows:
    """Rows from `Survey.read` with ordinary aggregates and nothing of the survey, so that they can go to a worker."""
    return replace(rows, checks=(), reduce=Reducer())


def dtypes_of(expr: pl.Expr, schema: pl.Schema) -> list[pl.DataType]:
    """The types of the columns that the expression gives."""
    if expr.meta.is_column_selection(allow_aliasing=True) and not expr.meta.has_multiple_outputs():
        return [schema[name] for name in expr.meta.root_names()]
    # Only the columns that it reads are planned, or planning would take time quadratic in the number of models.
    read = {} if expr.meta.has_multiple_outputs() else {name: schema[name] for name in columns_read([expr])}
    return pl.LazyFrame(schema=read or schema).select(expr).collect_schema().dtypes()
