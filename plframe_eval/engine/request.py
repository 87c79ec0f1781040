"""A checked call and its rows: the `Request` that every function of whole frames works on.

`Request.of` narrows the user's frame to one query of *working columns*. Each is a column or an expression of the
user's under a name of ours, such as "column 3", so that no two names collide. A *slice* is the rows of one value of
`by=`. Code that needs totals of the rows asks the request's `Survey` for them, which reads nothing yet. Running the
survey is the first pass over the rows. It gives `Findings`: the totals, and the `Workers` for any further pass.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal, Self, TypeAlias, get_args

import polars as pl

from plframe_eval.engine.sorting.runs import size_of
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey, dtypes_of
from plframe_eval.engine.workers.budget import Budget, row_bytes
from plframe_eval.engine.workers.cluster import DaskWorkers
from plframe_eval.engine.workers.interface import Workers
from plframe_eval.engine.workers.local import LocalWorkers
from plframe_eval.engine.workers.query_parts import SplitQuery
from plframe_eval.errors import InputError, keyword, require_choice, show, warn_unused, worded
from plframe_eval.inputs.class_scores import Prediction, as_class_scores, map_scores, score_columns
from plframe_eval.inputs.columns import Column, Columns, as_expr, as_list, name_of, require_columns, require_free_names
from plframe_eval.inputs.frames import Frame, as_lazy, batches, deferred
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.steadiness import is_steady
from plframe_eval.inputs.readers import NO_TRUTH_TYPE, or_no_truth
from plframe_eval.inputs.reducer import Reducer, columns_read
from plframe_eval.inputs.values import Missing, Values
from plframe_eval.metrics.declaration import Metric

Models: TypeAlias = Columns | Mapping[str, Prediction]
Folder: TypeAlias = str | os.PathLike[str]
WithinWeight: TypeAlias = Literal["size", "equal"]
Fields: TypeAlias = Mapping[str, pl.DataType]
"""The names and types of a result's columns."""
Tables: TypeAlias = Callable[[Findings], Iterable[pl.DataFrame]]
"""Gives the parts of a result, each with the column `slice`, which numbers the slices."""

_NOT_JUDGED = pl.lit(None)
_NO_UNITS: Mapping[str, Sequence[str]] = dict.fromkeys(["within", "on", "query", "cluster", "time"], ())
# Polars decodes a Parquet file a row group at a time, so small groups keep the reading of a copy within the limit.
_ROW_GROUP_BYTES = 2**21


@dataclass(frozen=True)
class Resources:
    """Where the work runs, and in how much memory."""

    memory_limit: int | str | None = None
    spill_dir: Folder | None = None
    client: Any = None

    def checked(self, *, is_lazy: bool) -> Self:
        """Refuse a wrong setting and warn of one without effect. For an eager frame, the result has no client."""
        folder = self.spill_dir
        if folder is not None and not (isinstance(folder, str | os.PathLike) and os.path.isdir(folder)):
            raise InputError(f"{keyword('spill_dir', str(folder))} is not a folder. Create it first.")
        if self.client is not None:
            if not hasattr(self.client, "nthreads"):
                raise InputError(f"client must be a dask.distributed.Client; got {type(self.client).__name__}.")
            if not is_lazy:
                warn_unused("on an eager frame, whose rows are already here", client=True)
                return replace(self, client=None).checked(is_lazy=False)
            warn_unused("with client=, whose workers spill to their local_directory", spill_dir=folder is not None)
        if self.memory_limit is not None:
            self.budget()
        return self

    def budget(self) -> Budget:
        """The memory for one run: this process's, which by default follows what is free now, or one Dask task's."""
        if self.client is None:
            return Budget.of(self.memory_limit)
        return Budget.of("1GiB" if self.memory_limit is None else self.memory_limit, threads=1)


@dataclass(eq=False)
class Request:
    """A call's checked arguments, and its rows. The expressions read working columns, aliased to the user's names.

    To work on other rows, slices or models, derive a request with a method below or with `dataclasses.replace`. Working
    columns keep their names there. A derived request has a survey of its own, and its passes read only the working
    columns that its fields mention.
    """

    query: pl.LazyFrame
    """The rows, as working columns."""
    names: Mapping[str, str]
    """The user's name for each working column."""
    truth: pl.Expr
    """For `y_true=None`, a column of `NO_TRUTH`, which is passed on as any truth is. A null if there are no models."""
    models: Mapping[str, pl.Expr | Mapping[Any, pl.Expr]]
    """Each model's predictions: one column, or one for each class."""
    weight: pl.Expr | None
    by: Mapping[str, str]
    """The name in the result of each working column that slices."""
    units: Mapping[str, Sequence[str]]
    """The working columns of `within=`, `on=`, `query=`, `cluster=` and `time=`, which say what rows go together."""
    carried: Mapping[str, Sequence[str]]
    """Further working columns by argument, such as `over=`. The rule for missing values does not apply to them."""
    missing: Missing
    metrics: Sequence[Metric]
    """Any of their options that is a column reads a working column too."""
    options: Mapping[str, Any]
    """The options that the metrics share, such as `threshold` and `pos_label`."""
    resources: Resources
    is_lazy: bool
    """Whether the user's frame was lazy, so that results are too."""
    height: int | None
    """The number of rows, if they are those of an eager Polars frame."""
    within_weight: WithinWeight = "size"
    """Whether the strata of `within=` count by their rows or weights, or all alike."""

    @classmethod
    def of(
        cls,
        frame: Frame,
        y_true: Column | None = _NOT_JUDGED,
        y_score: Models = (),
        sample_weight: Column | None = None,
        missing: Missing = "raise",
        resources: Resources = Resources(),
        by: Columns | None = None,
        metrics: Sequence[Metric] = (),
        *,
        options: Mapping[str, Any] = {},
        carried: Mapping[str, Columns | None] = {},
        within_weight: WithinWeight = "size",
        **units: Columns | None,
    ) -> Self:
        """Check a call's arguments. A call that judges no predictions leaves out `y_true` and `y_score`."""
        require_choice("missing", missing, ["raise", "drop"])
        require_choice("within_weight", within_weight, get_args(WithinWeight))
        if within_weight == "equal" and units.get("within") is None:
            raise InputError(
                f"{keyword('within_weight')} weights strata, and none were named. Pass their column as "
                f"{keyword('within')}."
            )
        if isinstance(frame, Mapping):
            # As a Polars frame, its rows are known to be in memory, which is quicker.
            frame = as_lazy(frame).collect(engine="in-memory")
        source = as_lazy(frame)
        y_true = or_no_truth(y_true)
        truth = _NOT_JUDGED
        models = {}
        with naming_damaged_files(source):
            columns = _WorkingColumns(source)
            slicing = columns.slicing(by)
            if y_true is not _NOT_JUDGED:
                truth = columns.named(y_true)
                # A metric that does not say what it takes may want lists of any length.
                rows = source if all(metric.takes for metric in metrics) else None
                models = {name: columns.scores(scores, y_true, rows) for name, scores in by_name(y_score).items()}
        metrics = [metric.with_columns(columns.named) for metric in metrics]
        weight = None if sample_weight is None else columns.named(sample_weight)
        unit_keys = {**_NO_UNITS, **columns.keys(**units)}
        carried_keys = columns.keys(**carried)

        query = columns.selected()
        is_lazy = isinstance(frame, pl.LazyFrame)
        resources = resources.checked(is_lazy=is_lazy)
        if resources.client is not None:
            # This lists the files once, so that every derived request reads the same ones.
            query = SplitQuery.of(query).whole()
        height = frame.height if isinstance(frame, pl.DataFrame) else None
        return cls(
            query,
            columns.names,
            truth,
            models,
            weight,
            slicing,
            unit_keys,
            carried_keys,
            missing,
            metrics,
            options,
            resources,
            is_lazy,
            height,
            within_weight,
        )._dropping_unknown_units()

    @cached_property
    def schema(self) -> pl.Schema:
        """The types of the working columns."""
        return self.query.collect_schema()

    @property
    def has_truth(self) -> bool:
        """False for `y_true=None`."""
        return self.dtype(self.truth) != NO_TRUTH_TYPE

    @property
    def by_class(self) -> bool:
        """Whether a model has a score for each class."""
        return any(isinstance(scores, Mapping) for scores in self.models.values())

    @property
    def is_long(self) -> bool:
        """Whether the models come as rows: there is one score column, and a `by` column "model" names them."""
        return len(self.models) == 1 and "model" in self.by.values()

    @property
    def reading(self) -> dict[str, Any]:
        """The keyword arguments with which a public function reads `query` as this request does."""
        return {"sample_weight": self.weight, "missing": self.missing, **vars(self.resources)}

    def named(self, working: Iterable[str]) -> list[pl.Expr]:
        """Working columns under the user's names."""
        return [pl.col(name).alias(self.names[name]) for name in working]

    def dtype(self, column: Column) -> pl.DataType:
        """The type of a working column, or of an expression of them."""
        return dtypes_of(as_expr(column), self.schema)[0]

    def values(self, column: Column) -> Values:
        """The column with its name and type, as the input rules take it."""
        return Values(name_of(column), as_expr(column), self.dtype(column), Reducer())

    def with_rows(self, rows: pl.DataFrame | pl.LazyFrame) -> Self:
        """The same call on other rows of the working columns. Rows in memory need no cluster."""
        if isinstance(rows, pl.LazyFrame):
            return replace(self, query=rows, height=None)
        local = replace(self.resources, client=None)
        return replace(self, query=rows.lazy(), height=rows.height, is_lazy=False, resources=local)

    def filtered(self, predicate: pl.Expr) -> Self:
        """The same call on the rows for which an expression of the working columns is true."""
        return self.with_rows(self.query.filter(predicate))

    def sliced(self, by: Columns | None) -> Self:
        """The same rows, sliced by working columns or expressions of them, in place of the slices so far."""
        columns = _WorkingColumns(self.query, self.names)
        slicing = columns.slicing(by)
        return replace(self, query=self.query.with_columns(**columns.exprs), names=columns.names, by=slicing)

    def grouped(self, **units: Columns | None) -> Self:
        """The same rows with these `units`, given as working columns or expressions of them. None removes one."""
        columns = _WorkingColumns(self.query, self.names)
        keys = {**self.units, **dict.fromkeys(units, ()), **columns.keys(**units)}
        query = self.query.with_columns(**columns.exprs)
        return replace(self, query=query, names=columns.names, units=keys)._dropping_unknown_units()

    def steady(self) -> Self:
        """A request whose rows are the same on every pass. They are copied unless the query's plan shows that."""
        with naming_damaged_files(self.query):
            return self if is_steady(self.query, ordered=False) else self.copied(may_hold=False)

    def copied(self, *, may_hold: bool = True) -> Self:
        """A request whose rows have been computed once, by this process, so it has no client.

        They go into a file. With `may_hold` they stay in memory instead, if they are few and no limit was set.
        """
        with naming_damaged_files(self.query):
            rows = None if self.is_lazy else self.query.collect().lazy()
            if rows is None and may_hold and self.resources.memory_limit is None:
                rows = _in_memory(self.query)
            if rows is None:
                rows = _in_a_file(self.query, self.resources.spill_dir)
        return replace(self, query=rows, resources=replace(self.resources, client=None))

    @cached_property
    def survey(self) -> Survey:
        """The plan of the first pass. With `within=`, its slices are the strata within the slices of `by`."""
        survey = Survey(self._mentioned.collect_schema(), [*self.by, *self.units["within"]])
        if self.missing == "raise":
            # No metric reads the units, so their check is added here.
            for values in self._unit_values():
                survey.check(replace(values, reduce=survey.recorder).check_complete())
        return survey

    def start(self) -> Workers:
        """The workers for one run: this machine's threads, or the client's cluster."""
        query = self._mentioned
        resources = self.resources
        if resources.client is None:
            return LocalWorkers(query, resources.budget(), resources.spill_dir, self.height)
        return DaskWorkers(resources.client, SplitQuery.of(query), query.collect_schema(), resources.budget())

    def run(self) -> Findings:
        """Make the first pass, for all that has been asked of the `survey`."""
        return self.survey.run(self.start())

    def counts(self) -> pl.DataFrame:
        """The working `by` columns and `n`, each slice's number of rows with or without missing values."""
        findings = replace(self, models={}, weight=None, metrics=(), units=_NO_UNITS, carried={}).run()
        return findings.per_slice.select(*self.by, n=findings.size)

    def result(self, fields: Fields, compute: Tables) -> pl.DataFrame | pl.LazyFrame:
        """The call's result, lazy if its frame was: the `by` columns, then the `fields` of the tables of `compute`.

        Rows are in the order of the slices, and within a slice in the order in which `compute` gives them.
        """
        fields = dict(fields)
        if self.is_long:
            fields.pop("model", None)
        require_free_names("by", list(self.by.values()), fields)
        schema = {name: self.schema[working] for working, name in self.by.items()} | fields
        kept = pl.Schema({SLICE: pl.get_index_type(), **fields}) if self.by else fields
        # Sorting by slice copies the fields, though not the bytes of their text.
        bytes_per_row = 1.5 * row_bytes(schema)

        def run() -> pl.DataFrame:
            findings = self.run()
            budget = findings.workers.budget
            tables = []
            height = 0
            for table in compute(findings):
                height += table.height
                purpose = f"for the {height:,} rows of the result so far"
                budget.require(height * bytes_per_row, purpose, ", or ask for less at once")
                tables.append(pl.DataFrame([_typed(table.get_column(name), dtype) for name, dtype in kept.items()]))
            rows = pl.concat(tables or [pl.DataFrame(schema=kept)])
            if not self.by:
                return rows
            if not rows[SLICE].is_sorted():
                rows = rows.sort(SLICE, maintain_order=True)
            slices = rows.drop_in_place(SLICE)
            keys = (findings.slices.keys[working].gather(slices).alias(name) for working, name in self.by.items())
            return pl.DataFrame([*keys, *rows])

        return deferred(run, schema) if self.is_lazy else run()

    def table(self, fields: Fields, compute: Tables) -> pl.DataFrame:
        """The `result`, computed now even if the frame was lazy."""
        return self.result(fields, compute).lazy().collect()

    @cached_property
    def _mentioned(self) -> pl.LazyFrame:
        """The query of only those working columns that the fields mention."""
        columns = [self.truth, *as_list(self.weight), *chain(*map(score_columns, self.models.values()))]
        columns += chain(*(metric.columns.values() for metric in self.metrics))
        names = {*columns_read(map(as_expr, columns)), *chain(self.by, *self.units.values(), *self.carried.values())}
        return self.query.drop(unused) if (unused := self.schema.keys() - names) else self.query

    def _unit_values(self) -> Iterable[Values]:
        """The columns of all the `units`."""
        return map(self.values, self.named(chain(*self.units.values())))

    def _dropping_unknown_units(self) -> Self:
        """Under `missing="drop"`, hide the truth where a new request lacks a unit, so that metrics drop the row."""
        if self.missing == "drop":
            for values in self._unit_values():
                self.truth = pl.when(~values.is_missing).then(self.truth)
        return self


def by_name(y_score: Models) -> dict[str, Prediction]:
    """Each model's scores under its name."""
    pairs = y_score.items() if isinstance(y_score, Mapping) else [(name_of(score), score) for score in as_list(y_score)]
    if not pairs:
        raise InputError("no score column was given.")
    for name, count in Counter(name for name, _ in pairs).items():
        if not isinstance(name, str):
            raise InputError(
                f"a mapping names the models, so its keys are text; got {show(name)}. "
                'For a column per class, pass {"model name": {class: column}}.'
            )
        if count > 1:
            advice = worded("Pass {name: scores} to name them.", command="Pass each --score once.")
            raise InputError(f"two models are called {show(name)}. {advice}")
    return dict(pairs)


class _WorkingColumns:
    """Checks columns of a query, and gives each a working name. `names` are those that are taken already."""

    def __init__(self, source: pl.LazyFrame, names: Mapping[str, str] = {}) -> None:
        self._source = source
        self._schema = source.collect_schema()
        self.names = dict(names)
        self.exprs: dict[str, pl.Expr] = {}

    def selected(self) -> pl.LazyFrame:
        """The query of the columns that were added. Each is computed on the whole frame, before any slicing."""
        if all(expr.meta.is_column() for expr in self.exprs.values()):
            return self._source.select(**self.exprs)
        # This gives every column the frame's height: constants are repeated, and other lengths refused.
        return self._source.with_columns(**self.exprs).select(list(self.exprs))

    def named(self, column: Column) -> pl.Expr:
        """Add a column, and return the expression that reads it under the user's name."""
        return pl.col(self._add(column)).alias(name_of(column))

    def scores(self, scores: Prediction, y_true: Column, rows: pl.LazyFrame | None) -> pl.Expr | Mapping[Any, pl.Expr]:
        """Add a model's columns. If the `rows` are given, a List of scores takes the length that it has there."""
        dtypes = [dtype for column in score_columns(scores) for dtype in self._dtypes(column)]
        return map_scores(as_class_scores(scores, self._dtypes(y_true)[0], dtypes, rows), self.named)

    def slicing(self, by: Columns | None) -> dict[str, str]:
        """Add the columns of `by=`, and return the user's name for each working name."""
        slicing = {self._key("by", column): name_of(column) for column in as_list(by)}
        require_free_names("by", list(slicing.values()), [])
        return slicing

    def keys(self, **arguments: Columns | None) -> dict[str, list[str]]:
        """Add the columns of arguments that group the rows, and return the working names of those that were given."""
        working = {}
        for argument, columns in arguments.items():
            if as_list(columns):
                working[argument] = [self._key(argument, column) for column in as_list(columns)]
            elif columns is not None:
                raise InputError(f"{keyword(argument)} names no column. Pass one, or leave it out.")
        return working

    def _key(self, argument: str, column: Column) -> str:
        """Add a column by which an argument groups the rows, and return its working name."""
        if self._dtypes(column) == [pl.Object]:
            raise InputError(
                f"{keyword(argument)} cannot group by {show(name_of(column))}, which holds Python objects. "
                "Convert it to text or numbers."
            )
        return self._add(column)

    def _add(self, column: Column) -> str:
        """Add one column, and return its working name."""
        if len(self._dtypes(column)) != 1:
            raise InputError(f"{column} is not one column. List the columns one by one.")
        name = f"column {len(self.names)}"
        self.exprs[name] = as_expr(column)
        self.names[name] = name_of(column)
        return name

    def _dtypes(self, column: Column) -> list[pl.DataType]:
        """The types of the columns that a name or an expression gives. It refuses one that the query lacks."""
        require_columns(self._schema, [column])
        return [self._schema[column]] if isinstance(column, str) else dtypes_of(column, self._schema)


def _typed(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    # Even a cast that changes nothing takes time that a small call would notice.
    return column if column.dtype == dtype else column.cast(dtype)


def _in_memory(query: pl.LazyFrame) -> pl.LazyFrame | None:
    """A copy of the rows in memory, or None if they are more than the default memory limit lets us hold."""
    budget = Budget.of(None)
    schema = query.collect_schema()
    held = [schema.to_frame()]
    size = 0
    for batch in batches(query, budget.batch_rows(row_bytes(schema))):
        held.append(batch)
        size += size_of(batch)
        if size > budget.holding:
            return None
    return pl.concat(held).lazy()


def _in_a_file(query: pl.LazyFrame, folder: Folder | None) -> pl.LazyFrame:
    """A copy of the rows in a file that has no name, and lasts as long as a query that scans it."""
    rows = min(max(_ROW_GROUP_BYTES // row_bytes(query.collect_schema()), 2**10), 2**17)
    with tempfile.TemporaryFile(dir=folder) as file:
        # Polars would map an IPC file into memory, where all that was read of it stays. So this is Parquet.
        query.sink_parquet(file, compression="uncompressed", statistics=False, row_group_size=rows, engine="streaming")
        file.seek(0)
        return pl.scan_parquet(file)
