"""The arguments that `evaluate`, `curves` and `compare` share, checked and turned into one narrow query."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import polars as pl

from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey, dtypes_of
from plframe_eval.engine.workers.budget import Budget, row_bytes
from plframe_eval.engine.workers.cluster import DaskWorkers
from plframe_eval.engine.workers.interface import Workers
from plframe_eval.engine.workers.local import LocalWorkers
from plframe_eval.engine.workers.query_parts import SplitQuery
from plframe_eval.errors import InputError, keyword, require_choice, show, warn_unused, worded
from plframe_eval.inputs.class_scores import as_class_scores, map_scores, score_columns
from plframe_eval.inputs.columns import Column, Columns, as_expr, as_list, name_of, require_columns, require_free_names
from plframe_eval.inputs.frames import Frame, as_lazy, deferred
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.values import Missing, Values
from plframe_eval.metrics.declaration import Metric

ModelScores: TypeAlias = Column | Mapping[Any, Column]
Models: TypeAlias = Columns | Mapping[str, ModelScores]
Folder: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Resources:
    """Where the work runs, and in how much memory."""

    memory_limit: int | str | None = None
    spill_dir: Folder | None = None
    client: Any = None


@dataclass(frozen=True, eq=False)
class Request:
    """A call's checked arguments. Its expressions read `query`'s working columns, aliased to the user's names."""

    is_lazy: bool
    query: pl.LazyFrame
    by: Mapping[str, str]
    """The name in the result of each working column that slices."""
    truth: pl.Expr
    models: Mapping[str, pl.Expr | Mapping[Any, pl.Expr]]
    weight: pl.Expr | None
    units: Mapping[str, Sequence[str]]
    """The working columns of `query=`, `cluster=`, `time=`, `within=` and `on=`, by argument."""
    names: Mapping[str, str]
    """The user's name for each working column."""
    missing: Missing
    survey: Survey
    resources: Resources
    start: Callable[[], Workers]
    metrics: Sequence[Metric] = ()
    """The metrics that were given, with those options that are columns read from working columns too."""

    @classmethod
    def of(
        cls,
        frame: Frame,
        y_true: Column,
        y_score: Models,
        sample_weight: Column | None,
        missing: Missing,
        resources: Resources,
        by: Columns | None = None,
        metrics: Sequence[Metric] = (),
        **units: Columns | None,
    ) -> Self:
        require_choice("missing", missing, ["raise", "drop"])
        source = as_lazy(frame)
        with naming_damaged_files(source):
            columns = _WorkingColumns(source)
        slicing = {name: columns.names[name] for name in columns.keys("by", as_list(by) or None)}
        require_free_names("by", list(slicing.values()), [])
        truth = columns.named(y_true)
        # A metric that does not say what it takes may want lists of any length.
        rows = source if all(metric.takes for metric in metrics) else None
        with naming_damaged_files(source):
            models = {name: columns.scores(scores, y_true, rows) for name, scores in by_name(y_score).items()}
        metrics = [metric.with_columns(columns.named) for metric in metrics]
        weight = None if sample_weight is None else columns.named(sample_weight)
        keys = {argument: columns.keys(argument, given) for argument, given in units.items()}

        query = columns.select(source)
        survey = Survey(query.collect_schema(), [*slicing, *keys.get("within", [])])
        # No metric reads these columns, so the rule for missing values is applied here.
        for name in [name for names in keys.values() for name in names]:
            values = Values(columns.names[name], pl.col(name), survey.schema[name], survey.recorder)
            if missing == "raise":
                survey.check(values.check_complete())
            else:
                truth = pl.when(~values.is_missing).then(truth)
        is_lazy = isinstance(frame, pl.LazyFrame)
        if hasattr(resources.client, "nthreads") and is_lazy:
            # Later requests are made from this query, and must read the same files.
            query = SplitQuery.of(query).whole()
        height = frame.height if isinstance(frame, pl.DataFrame) else None
        start = starter(query, resources, is_lazy=is_lazy, height=height)
        return cls(
            is_lazy,
            query,
            slicing,
            truth,
            models,
            weight,
            keys,
            columns.names,
            missing,
            survey,
            resources,
            start,
            metrics,
        )

    def named(self, working: Iterable[str]) -> list[pl.Expr]:
        """Working columns under the user's names."""
        return [pl.col(name).alias(self.names[name]) for name in working]

    @property
    def by_class(self) -> bool:
        """Whether a model has a score for each class."""
        return any(isinstance(scores, Mapping) for scores in self.models.values())

    def result(
        self, fields: Mapping[str, pl.DataType], compute: Callable[[Findings], Iterable[pl.DataFrame]]
    ) -> pl.DataFrame | pl.LazyFrame:
        """The `by` columns and `fields`, lazy if the input was.

        `compute` gives tables of `slice` and the fields. Within a slice, their rows keep the order in which they come.
        """
        fields = dict(fields)
        if "model" in self.by.values() and len(self.models) == 1:
            fields.pop("model", None)
        require_free_names("by", list(self.by.values()), fields)
        schema = {name: self.survey.schema[working] for working, name in self.by.items()} | fields
        # Sorting by slice copies the fields, though not the bytes of their text.
        bytes_per_row = 1.5 * row_bytes(pl.Schema(schema))

        def run() -> pl.DataFrame:
            found = self.survey.run(self.start())
            budget, tables, height = found.workers.budget, [], 0
            for table in compute(found):
                height += table.height
                purpose = f"for the {height:,} rows of the result so far"
                budget.require(height * bytes_per_row, purpose, ", or ask for less at once")
                tables.append(pl.DataFrame([table[SLICE], *(_typed(table[name], one) for name, one in fields.items())]))
            rows = pl.concat(tables or [pl.DataFrame(schema={SLICE: pl.get_index_type(), **fields})])
            if not rows[SLICE].is_sorted():
                rows = rows.sort(SLICE, maintain_order=True)
            keys = [found.slices.keys[working].gather(rows[SLICE]).alias(name) for working, name in self.by.items()]
            return pl.DataFrame([*keys, *rows.get_columns()[1:]])

        return deferred(run, schema) if self.is_lazy else run()


class _WorkingColumns:
    """The user's columns under names of ours. Each is computed on the whole frame, before any slicing."""

    def __init__(self, source: pl.LazyFrame) -> None:
        self._schema = source.collect_schema()
        self.exprs: dict[str, pl.Expr] = {}
        self.names: dict[str, str] = {}

    def add(self, column: Column) -> str:
        if len(self._dtypes(column)) != 1:
            raise InputError(f"{column} is not one column. List the columns one by one.")
        name = f"column {len(self.exprs)}"
        self.exprs[name], self.names[name] = as_expr(column), name_of(column)
        return name

    def select(self, source: pl.LazyFrame) -> pl.LazyFrame:
        if all(expr.meta.is_column() for expr in self.exprs.values()):
            return source.select(**self.exprs)
        # This gives every column the frame's height: constants are repeated, and other lengths refused.
        return source.with_columns(**self.exprs).select(list(self.exprs))

    def keys(self, argument: str, given: Columns | None) -> list[str]:
        """The columns of an argument that groups the rows."""
        if given is not None and not as_list(given):
            raise InputError(f"{keyword(argument)} names no column. Pass one, or leave it out.")
        names = [self.add(column) for column in as_list(given)]
        for name in names:
            if self._dtypes(self.exprs[name]) == [pl.Object]:
                raise InputError(
                    f"{keyword(argument)} cannot group by {show(self.names[name])}, which holds "
                    "Python objects. Convert it to text or numbers."
                )
        return names

    def named(self, column: Column) -> pl.Expr:
        return pl.col(self.add(column)).alias(name_of(column))

    def scores(self, scores: ModelScores, y_true: Column, rows: pl.LazyFrame | None) -> pl.Expr | Mapping[Any, pl.Expr]:
        dtypes = [dtype for column in score_columns(scores) for dtype in self._dtypes(column)]
        return map_scores(as_class_scores(scores, self._dtypes(y_true)[0], dtypes, rows), self.named)

    def _dtypes(self, column: Column) -> list[pl.DataType]:
        require_columns(self._schema, [column])
        return [self._schema[column]] if isinstance(column, str) else dtypes_of(as_expr(column), self._schema)


def _typed(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    return column if column.dtype == dtype else column.cast(dtype)


def by_name(y_score: Models) -> dict[str, ModelScores]:
    """Each model's scores under its name."""
    given = y_score.items() if isinstance(y_score, Mapping) else [(name_of(one), one) for one in as_list(y_score)]
    if not given:
        raise InputError("no score column was given.")
    for name, count in Counter(name for name, _ in given).items():
        if not isinstance(name, str):
            raise InputError(
                f"a mapping names the models, so its keys are text; got {show(name)}. "
                'For a column per class, pass {"model name": {class: column}}.'
            )
        if count > 1:
            advice = worded("Pass {name: scores} to name them.", command="Pass each --score once.")
            raise InputError(f"two models are called {show(name)}. {advice}")
    return dict(given)


def starter(
    query: pl.LazyFrame, resources: Resources, *, is_lazy: bool, height: int | None = None
) -> Callable[[], Workers]:
    """Check the resources, and return the function that makes the workers for one run of a query of `height` rows."""
    limit, folder, client = resources.memory_limit, resources.spill_dir, resources.client
    if folder is not None and not (isinstance(folder, str | os.PathLike) and os.path.isdir(folder)):
        raise InputError(f"{keyword('spill_dir', str(folder))} is not a folder. Create it first.")
    if client is not None and not hasattr(client, "nthreads"):
        raise InputError(f"client must be a dask.distributed.Client; got {type(client).__name__}.")
    warn_unused("on an eager frame, whose rows are already here", client=client is not None and not is_lazy)
    if client is None or not is_lazy:
        if limit is not None:
            Budget.of(limit)
        # Made anew for each run, since the default follows the memory that is free by then.
        return lambda: LocalWorkers(query, Budget.of(limit), folder, height)
    warn_unused("with client=, whose workers spill to their local_directory", spill_dir=folder is not None)
    budget = Budget.of("1GiB" if limit is None else limit, threads=1)
    return partial(DaskWorkers, client, SplitQuery.of(query), query.collect_schema(), budget)
