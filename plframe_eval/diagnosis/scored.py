"""Scored rows with their models and slices, and the queries that reduce them to the tables of a chart or a page."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias, TypedDict

import polars as pl

from plframe_eval.diagnosis.naming import natural_order, slice_names
from plframe_eval.engine.request import Folder, Models, Request, Resources
from plframe_eval.engine.sorting.runs import size_of
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.workers.budget import Budget, row_bytes
from plframe_eval.errors import InputError, keyword, opening, require_count, show, warn_unused
from plframe_eval.evaluation import compare, curves, evaluate
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.class_scores import score_columns
from plframe_eval.inputs.classes import ClassScores, class_name
from plframe_eval.inputs.columns import Column, Columns, as_expr, as_list, name_of, unused_name
from plframe_eval.inputs.frames import Frame, batches
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.steadiness import is_steady
from plframe_eval.inputs.readers import Reader
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import Elements, Missing, Values
from plframe_eval.metrics.declaration import Metric, shared_options
from plframe_eval.uncertainty.confidence import Confidence

PANEL = "panel"
_MOST_MODELS = 48
_GROUP_BYTES = 2**21
_NEW_KEY = "derived key"
_WHOLE = pl.DataFrame({"n": [None]}, schema={"n": pl.Int64})

Exprs: TypeAlias = dict[str, pl.Expr]


class RowOptions(TypedDict, total=False):
    """The options that say how to read the rows, as for `evaluate`."""

    sample_weight: Column | None
    pos_label: Label | None
    missing: Missing
    memory_limit: int | str | None
    spill_dir: Folder | None
    client: Any


class IntervalOptions(RowOptions, total=False):
    """The options that say how to read the rows, and those of an interval."""

    cluster: Columns | None
    n_resamples: int
    seed: int


@dataclass(frozen=True, eq=False)
class Scored:
    """Checked arguments of a chart or a report.

    Its tables have `panel`, which numbers the slices, and `model`, whether the models came as columns or as rows.
    """

    query: pl.LazyFrame
    truth: pl.Expr
    scores: Mapping[str, Any]
    reading: RowOptions
    intervals: Mapping[str, Any]
    """`ci` and the options that go with it; empty if no interval was asked for."""
    models: Sequence[str]
    model_key: Sequence[pl.Expr]
    """The column of the models' names, if they came as rows."""
    carried: Mapping[str, Sequence[pl.Expr]]
    """Further columns of `query` under the user's names, by argument, such as `fold` or `time`."""
    metrics: Sequence[Metric]
    """Those that were given, with any options that are columns pointed at `query`."""
    by: Sequence[str]
    slices: pl.DataFrame
    """The keys, `panel`, and `n`."""
    n_slices: int
    timed: Mapping[str, Any] = field(default_factory=dict)
    """`time=` for the intervals that should allow for it; empty if none should."""

    @classmethod
    def of(
        cls,
        frame: Frame,
        y_true: Column,
        y_score: Models,
        by: Columns | None,
        options: Mapping[str, Any],
        *,
        copied: bool = False,
        metrics: Sequence[Metric] = (),
        **carried: Columns | None,
    ) -> Self:
        """Check the arguments and count the slices. `options` are `RowOptions`, or with `ci` `IntervalOptions`.

        With `copied`, the frame is read once, however many tables are made. A client's workers read it for each.
        """
        if unknown := set(options) - {"ci", *(IntervalOptions if "ci" in options else RowOptions).__annotations__}:
            raise TypeError(f"{opening()}() got an unexpected keyword argument {min(unknown)!r}")
        further = [(argument, one) for argument, given in carried.items() for one in as_list(given)]
        riders = [as_expr(one).alias(f"carried column {at}") for at, (_, one) in enumerate(further)]
        request = request_of(frame, y_true, y_score, [*as_list(by), *riders], options, metrics)
        client, folder = options.get("client") if request.is_lazy else None, options.get("spill_dir")
        if copied and client is None:
            with naming_damaged_files(request.query):
                query = _copy(request, folder, may_hold=options.get("memory_limit") is None)
        elif (query := one_draw(request, folder)) is not request.query:
            warn_unused("on a query that must be copied, as its rows may vary", client=client is not None)
            client = None
        clusters = zip(request.units["cluster"], as_list(options.get("cluster")), strict=True)
        working = {
            "sample_weight": request.weight,
            "cluster": [pl.col(key).alias(name_of(column)) for key, column in clusters] or None,
            "client": client,
        }
        reading: Any = {**options, **working}
        intervals = {name: reading.pop(name) for name in ("ci", "cluster", "n_resamples", "seed") if name in reading}
        asked = {"ci": None, "n_resamples": 1000, "seed": 0, **intervals}
        if Confidence.if_asked(method="auto", **asked) is None:
            intervals = {}
        names = dict(list(request.by.items())[: len(as_list(by))])
        columns: dict[str, list[pl.Expr]] = {}
        for key, (argument, one) in zip(list(request.by)[len(names) :], further, strict=True):
            columns.setdefault(argument, []).append(pl.col(key).alias(name_of(one)))
        long = [key for key, name in names.items() if name == "model" and len(request.models) == 1]
        model_key = [_as_text(pl.col(key), request.survey.schema[key]).alias("model") for key in long]
        keys = [key for key in names if key not in long]

        models, slices = list(request.models), _WHOLE
        if names:
            sizes = _counts(query, request.truth, [*keys, *model_key], reading)
            if long:
                null = unused_name("null", sizes["model"].drop_nulls())
                models = sorted(sizes["model"].fill_null(null).unique(), key=natural_order)
                model_key = [key.fill_null(null) for key in model_key]
            slices = sizes.group_by(keys, maintain_order=True).agg(pl.col("n").max()) if keys else slices
        by_names, slices = [names[key] for key in keys], slices.with_row_index(PANEL)
        rows = query, request.truth, request.models, reading, intervals
        return cls(*rows, models, model_key, columns, request.metrics, by_names, slices, slices.height)

    @property
    def keys(self) -> list[str]:
        return self.slices.drop(PANEL, "n").columns

    @property
    def titles(self) -> list[str]:
        """The title of each slice's panel. Even no rows get a panel."""
        if not self.by or self.slices.is_empty():
            return [""]
        return [f"{', '.join(self.by)}: {name}" for name in slice_names(self.slices.select(self.keys))]

    @property
    def notes(self) -> list[str]:
        """A note on the slices that were left out, if any were."""
        shown = self.slices.height
        return [f"The {f'{shown} ' * (shown > 1)}largest of {self.n_slices:,} slices"] * (shown < self.n_slices)

    @property
    def truth_dtype(self) -> pl.DataType:
        return self.dtype_of(self.truth)

    @property
    def has_classes(self) -> bool:
        """Whether there is a score for each class."""
        return any(isinstance(scores, Mapping) for scores in self.scores.values())

    @property
    def timed_intervals(self) -> dict[str, Any]:
        """The options of an interval with any time; empty if no interval was asked for."""
        return {**self.intervals, **self.timed} if self.intervals else {}

    @property
    def is_scored(self) -> pl.Expr:
        """Whether a row has the first model's prediction, and a weight above 0 if there are weights."""
        weight, scores = self.reading.get("sample_weight"), next(iter(self.scores.values()))
        has_weight = [self.is_known(column) & (as_expr(column).cast(pl.Float64) > 0) for column in as_list(weight)]
        return pl.all_horizontal(*map(self.is_known, score_columns(scores)), *has_weight)

    def is_known(self, column: Column) -> pl.Expr:
        """Whether a row's value in a working column is neither null nor NaN."""
        values = Values(name_of(column), as_expr(column), self.dtype_of(column), Reducer())
        return ~Elements.if_nested(values).is_missing

    def dtype_of(self, column: Column) -> pl.DataType:
        return self.query.select(as_expr(column)).collect_schema().dtypes()[0]

    def largest(self, max_slices: int | None, room: int) -> Self:
        """Only the slices with the most rows: `max_slices`, or by default as many as there is `room` for."""
        if (count := len(self.models)) > _MOST_MODELS:
            raise InputError(f"a chart has room for {_MOST_MODELS} models; got {count:,}. Pass fewer.")
        if max_slices is not None:
            require_count("max_slices", max_slices, least=1)
            warn_unused("without slices", max_slices=not self.by)
        most = max_slices or min(max(room, 1), 12)
        if self.slices.height <= most:
            return self
        return self.only(self.slices.sort("n", descending=True, maintain_order=True)[PANEL].head(most).sort())

    def only(self, panels: pl.Series) -> Self:
        """These slices, numbered anew in this order."""
        kept = self.slices[panels]
        # The filter only saves work, since results are joined to the slices. A cluster cannot split it among workers.
        among = [pl.col(key).is_in(kept[key].implode(), nulls_equal=True) for key in self.keys]
        query = self.query.filter(among) if self.reading.get("client") is None else self.query
        return replace(self, query=query, slices=kept.drop(PANEL).with_row_index(PANEL))

    def among(self, models: Sequence[str]) -> Self:
        """Only these models."""
        if not self.model_key:
            return replace(self, models=models, scores={model: self.scores[model] for model in models})
        if len(models) == len(self.models):
            return self
        return replace(self, models=models, query=self.query.filter(self.model_key[0].is_in(models)))

    def unsliced(self) -> Self:
        return replace(self, by=[], slices=_WHOLE.with_row_index(PANEL), n_slices=1)

    def sliced_by(self, name: str, key: pl.Expr) -> Self:
        """The same rows, sliced by an expression of the working columns in place of the slices so far."""
        query = self.query.with_columns(key.alias(_NEW_KEY))
        sizes = _counts(query, self.truth, [_NEW_KEY, *self.model_key], self.reading)
        slices = sizes.group_by(_NEW_KEY, maintain_order=True).agg(pl.col("n").max()).with_row_index(PANEL)
        return replace(self, query=query, by=[name], slices=slices, n_slices=slices.height)

    def sizes(self) -> dict[str, int]:
        """How many rows each model has, missing values included."""
        counts = _counts(self.query, self.truth, self.model_key, self.reading)
        return dict(counts.iter_rows()) if self.model_key else dict.fromkeys(self.models, counts.item())

    def each_class(self) -> dict[str, Self]:
        """For each class that has scores, the binary problem of telling it from the rest."""
        if self.reading.get("pos_label") is not None:
            raise InputError(f"{keyword('pos_label')} does not apply to scores by class. Leave it out.")
        labels = Values(name_of(self.truth), self.truth, self.truth_dtype, Reducer())
        columns: dict[str, dict[str, pl.Expr]] = {}
        for model, scores in self.scores.items():
            if not isinstance(scores, Mapping):
                raise InputError(f"{show(model)} has one score, and others one per class. Draw it alone.")
            for name, score in zip(ClassScores(self.truth, scores, None, "raise").names(labels), scores, strict=True):
                columns.setdefault(name, {})[model] = scores[score]
        known = pl.when(~labels.is_missing)
        return {
            name: replace(self, truth=known.then(class_name(labels) == pl.lit(name)).alias(labels.name), scores=scores)
            for name, scores in columns.items()
        }

    def evaluate(self, metrics: Sequence[Metric], *, strictly: bool = False, **options: Any) -> pl.DataFrame:
        """The table of `evaluate`. Options that no metric takes are held back, or if `strictly` are warned of."""
        taken = self.options_for(metrics, **options)
        if strictly:
            taken |= {**self.reading, **options, "query": self.carried.get("query")}
        return self._placed(evaluate(self.query, self.truth, self.scores, metrics=metrics, by=self._by, **taken))

    def compare(self, metric: Metric, **options: Any) -> pl.DataFrame:
        """The table of `compare`. Options that the metric does not take are held back."""
        taken = self.options_for([metric], **options)
        return self._placed(compare(self.query, self.truth, self.scores, metric=metric, by=self._by, **taken))

    def options_for(self, metrics: Sequence[Metric], **options: Any) -> dict[str, Any]:
        """The `reading`, any `query` and the `options`, less those for metrics that none of these takes."""
        options = {**self.reading, **options}
        if any(one.per_query for one in metrics):
            options["query"] = self.carried.get("query")
        shared = {name: options.pop(name) for name in ("threshold", "average", "pos_label") if name in options}
        return options | shared_options(metrics, **shared)

    def curves(self, *, per_fold: bool = False, **options: Any) -> pl.DataFrame:
        """The table of `curves`, with a curve for each `fold` too if asked."""
        by = [*self._by, *(one.alias("fold") for one in self.carried.get("fold", []) if per_fold)]
        return self._placed(curves(self.query, self.truth, self.scores, by=by, **self.reading, **options))

    def totals(
        self, reader: Callable[[Request, Any], Reader], wanted: Callable[[Rows, Request], tuple[Exprs, Exprs]]
    ) -> pl.DataFrame:
        """One checked pass that gives, for each model and slice, sums per group: `wanted` has the keys and the sums."""
        request = request_of(self.query, self.truth, self.scores, self._by, self.reading)
        survey, tables = request.survey, {}
        for model, scores in request.models.items():
            keys, sums = wanted(survey.read(reader(request, scores)), request)
            tables[model] = survey.want_table(keys, *sums.values()), sums
        fields = {"model": pl.String(), **{name: survey.dtype(key) for name, key in keys.items()}}

        def read(found: Findings) -> Iterator[pl.DataFrame]:
            for model, (table, sums) in tables.items():
                yield found.tables[table].select(SLICE, *keys, **sums, model=pl.lit(model))

        return self._placed(request.result(fields | dict.fromkeys(sums, pl.Float64()), read))

    @property
    def _by(self) -> list[Column]:
        return [*self.keys, *self.model_key]

    def _placed(self, table: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
        rows = table.lazy().collect()
        if not self.keys:
            return rows.with_columns(pl.zeros(pl.len(), pl.get_index_type()).alias(PANEL))
        return rows.join(self.slices.drop("n"), on=self.keys, nulls_equal=True, maintain_order="left").drop(self.keys)


def _as_text(names: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_nested():
        raise InputError(f'"model" names the lines, so it cannot hold {dtype}. Convert it to text.')
    return names.dt.to_string("polars") if dtype == pl.Duration else names.cast(pl.String)


def one_draw(request: Request, folder: Folder | None) -> pl.LazyFrame:
    """A query that gives the same rows each time it is run, whatever is random in the request's."""
    with naming_damaged_files(request.query):
        return request.query if is_steady(request.query, ordered=False) else _copy(request, folder, may_hold=False)


def _copy(request: Request, folder: Folder | None, *, may_hold: bool) -> pl.LazyFrame:
    """The request's rows, computed once: into a file, or into memory if they are few and it `may_hold` them."""
    query = request.query
    if not request.is_lazy:
        return query.collect().lazy()
    if may_hold:
        budget, held, size = Budget.of(None), [query.collect_schema().to_frame()], 0
        for batch in batches(query, budget.batch_rows(row_bytes(held[0].schema))):
            held.append(batch)
            if (size := size + size_of(batch)) > budget.holding:
                break
        else:
            return pl.concat(held).lazy()
        held.clear()
    # The file has no name, and lasts as long as a query that scans it.
    with tempfile.TemporaryFile(dir=folder) as file:
        # Parquet, since Polars maps an IPC file into memory, where all that was read of it stays.
        rows = min(max(_GROUP_BYTES // row_bytes(query.collect_schema()), 2**10), 2**17)
        query.sink_parquet(file, compression="uncompressed", statistics=False, row_group_size=rows, engine="streaming")
        file.seek(0)
        return pl.scan_parquet(file)


def _counts(query: pl.LazyFrame, truth: pl.Expr, by: Sequence[Column], reading: RowOptions) -> pl.DataFrame:
    """The number of rows, `n`, for each value of the `by` columns."""
    request = request_of(query, truth, truth, [as_expr(one).name.suffix(" key") for one in by], reading)
    counts = request.result({"n": pl.Int64()}, lambda found: [found.per_slice.select(SLICE, n=found.size)])
    return counts.lazy().collect().rename(lambda name: name.removesuffix(" key"))


def request_of(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    by: Columns,
    reading: Mapping[str, Any],
    metrics: Sequence[Metric] = (),
) -> Request:
    """The engine's request for these columns, with the options in `reading`."""
    resources = Resources(reading.get("memory_limit"), reading.get("spill_dir"), reading.get("client"))
    weight, missing = reading.get("sample_weight"), reading.get("missing", "raise")
    return Request.of(
        frame, y_true, y_score, weight, missing, resources, by, metrics=metrics, cluster=reading.get("cluster")
    )
