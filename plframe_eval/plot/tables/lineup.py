"""Which models and slices a chart or a report shows, and how to get a table of each model in each slice.

The rows themselves are a `Request`: the user's checked columns as one query, under working names of ours. A `Lineup`
has no rows of its own. It adds only the list of models, the small table of slices, and the intervals' settings.

A slice is the rows with one value of `by=`. Models come either wide, a score column each, or long, as one score column
and a column called "model". Every table that a `Lineup` returns has `model` and `panel`, the slice's number.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self, TypeAlias, TypedDict

import polars as pl

from plframe_eval.engine.request import Folder, Models, Request, Resources
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, keyword, opening, require_count, show, warn_unused
from plframe_eval.evaluation import compare, curves, evaluate, leaderboard
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.classes import ClassScores
from plframe_eval.inputs.columns import Column, Columns, name_of, unused_name
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.labels import Label, class_name
from plframe_eval.inputs.readers import Reader
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.declaration import Metric, shared_options
from plframe_eval.plot.parts.panels import MOST_PANELS
from plframe_eval.plot.parts.wording import level, natural_order, slice_names
from plframe_eval.uncertainty.confidence import Confidence

PANEL = "panel"
_MOST_MODELS = 48
# The slices of a lineup without `by=`: one panel, whose rows were not counted.
_ONE_SLICE = pl.DataFrame({"n": [None]}).with_row_index(PANEL)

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
class Lineup:
    """Some models in some slices of a request's rows."""

    request: Request
    confidence: Confidence | None
    """The level, resamples and seed of the intervals that its tables have. None if they have none."""
    models: Sequence[str]
    slices: pl.DataFrame
    """`panel`, the working columns of the keys, and `n`, the most rows that a model has there."""
    model_key: Sequence[pl.Expr] = ()
    """For long predictions, the one column that names the models."""
    notes: Sequence[str] = ()
    """A note for the chart on any slices that were left out."""

    @classmethod
    def of(
        cls,
        frame: Frame,
        y_true: Column | None,
        y_score: Models,
        by: Columns | None,
        options: Mapping[str, Any],
        metrics: Sequence[Metric] = (),
        *,
        copied: bool = False,
        **carried: Columns | None,
    ) -> Self:
        """Check a call's arguments and count its slices. `options` are `RowOptions`, or with `ci` `IntervalOptions`.

        With `copied`, the frame is read once, however many tables are made. A client's workers read it for each.
        `carried` are further columns to keep, by argument, such as `fold` or `time`.
        """
        accepted = IntervalOptions if "ci" in options else RowOptions
        if unknown := set(options) - {"ci", *accepted.__annotations__}:
            raise TypeError(f"{opening()}() got an unexpected keyword argument {min(unknown)!r}")
        option = options.get
        request = Request.of(
            frame,
            y_true,
            y_score,
            option("sample_weight"),
            option("missing", "raise"),
            Resources(option("memory_limit"), option("spill_dir"), option("client")),
            by,
            metrics,
            options={"pos_label": option("pos_label")},
            carried=carried,
            cluster=option("cluster"),
        )
        confidence = Confidence.if_asked(
            option("ci"), "auto", option("cluster"), option("n_resamples", 1000), option("seed", 0)
        )
        # Every table must be of the same rows. A copy is made by this process, so it loses any client.
        client = request.resources.client
        request = request.copied() if copied and client is None else request.steady()
        if request.resources.client is not client:
            warn_unused("on a query that must be copied, as its rows may vary", client=True)

        lineup = cls(request, confidence, list(request.models), _ONE_SLICE)
        if request.is_long:
            return lineup._with_long_models()
        return lineup._with_slices(lineup.sizes()) if request.by else lineup

    @property
    def target(self) -> str:
        """The user's name for the truth."""
        return name_of(self.request.truth)

    @property
    def scores(self) -> Mapping[str, Any]:
        """Each score column, or each mapping from class to column, by name. Long predictions have only one."""
        return self.request.models

    @property
    def pos_label(self) -> Any:
        """The positive label, if the user named one."""
        return self.request.options["pos_label"]

    @property
    def by(self) -> list[str]:
        """The user's names for the columns that slice."""
        return list(self.request.by.values())

    @property
    def keys(self) -> list[str]:
        """The working names of the columns that slice."""
        return list(self.request.by)

    @property
    def key_table(self) -> pl.DataFrame:
        """The slices' keys under the user's names."""
        return self.slices[self.keys].rename(self.request.by)

    @property
    def titles(self) -> dict[int, str]:
        """The title of each slice's panel, by its number. Even no rows get a panel."""
        if not self.by or self.slices.is_empty():
            return {0: ""}
        titles = [f"{', '.join(self.by)}: {name}" for name in slice_names(self.key_table)]
        return dict(zip(self.slices[PANEL], titles, strict=True))

    @property
    def n_models(self) -> int:
        """How many models to make room for. Long predictions without rows have none, but still get a chart."""
        return max(len(self.models), 1)

    @property
    def n_lines(self) -> int:
        """How many pairs of a model and a slice to make room for."""
        return self.n_models * max(self.slices.height, 1)

    @property
    def dependence(self) -> dict[str, Any]:
        """The arguments `cluster` and `time`, where the rows have them, which an interval must allow for."""
        cluster, time = (self.request.named(self.request.units[argument]) for argument in ("cluster", "time"))
        return {"cluster": cluster or None, "time": time[0] if time else None}

    def carried(self, argument: str) -> list[pl.Expr]:
        """The columns that were kept for an argument such as `fold`, under the user's names."""
        return self.request.named(self.request.carried.get(argument, []))

    def band_notes(self, where: str = "at each point") -> list[str]:
        """A note that gives the level of the bands, if there are any."""
        return [f"Bands are {level(self.confidence.level)} intervals {where}"] if self.confidence else []

    def changed(self, **fields: Any) -> Self:
        """The same lineup, with these fields of its request replaced."""
        return replace(self, request=replace(self.request, **fields))

    def with_options(self, **options: Any) -> Self:
        """The same lineup, with another `threshold`, `average` or `pos_label` for its metrics."""
        return self.changed(options={**self.request.options, **options})

    def with_units(self, **units: Columns | None) -> Self:
        """The same lineup, with another `cluster`, `time` or `query` to say which rows go together."""
        return replace(self, request=self.request.grouped(**units))

    def with_confidence(self, **fields: Any) -> Self:
        """The same lineup, with another `level` or `n_resamples` for its intervals."""
        assert self.confidence
        return replace(self, confidence=replace(self.confidence, **fields))

    def without_intervals(self) -> Self:
        """The same lineup, whose tables have only values."""
        return replace(self, confidence=None)

    def among(self, models: Sequence[str]) -> Self:
        """Only these models."""
        request = self.request
        if not self.model_key:
            request = replace(request, models={model: request.models[model] for model in models})
        elif len(models) == len(self.models):
            return self
        else:
            request = request.filtered(self.model_key[0].is_in(models))
        return replace(self, request=request, models=models)

    def only(self, panels: Iterable[int]) -> Self:
        """Only these slices, which keep their numbers."""
        kept = self.slices.filter(pl.col(PANEL).is_in(list(panels)))
        request = self.request
        # The filter only saves work, since results are joined to the slices. A cluster cannot split it among workers.
        if kept.height < self.slices.height and request.resources.client is None:
            has_kept_key = (pl.col(key).is_in(kept[key].implode(), nulls_equal=True) for key in self.keys)
            request = request.filtered(pl.all_horizontal(has_kept_key))
        return replace(self, request=request, slices=kept)

    def most_populous(self, count: int) -> Self:
        """Only the `count` slices that have the most rows."""
        return self.only(self.slices.sort("n", descending=True, maintain_order=True)[PANEL].head(count))

    def largest(self, max_slices: int | None, room: int | None = None) -> Self:
        """The slices for a chart, with a note if they are not all: the user's `max_slices`, or as many as have `room`.

        By default there is room for so many that each model can have a panel of its own in each.
        """
        if self.n_models > _MOST_MODELS:
            raise InputError(f"a chart has room for {_MOST_MODELS} models; got {self.n_models:,}. Pass fewer.")
        require_max_slices(max_slices, self.by)
        most = max_slices or max(MOST_PANELS // self.n_models if room is None else room, 1)
        if self.slices.height <= most:
            return self
        which = f"{most} largest" if most > 1 else "largest"
        return replace(self.most_populous(most), notes=[f"The {which} of {self.slices.height:,} slices"])

    def unsliced(self) -> Self:
        """The same rows as one slice."""
        return replace(self.changed(by={}), slices=_ONE_SLICE)

    def sliced_by(self, key: pl.Expr) -> Self:
        """The same rows, sliced anew by an expression of the working columns. Where it is null, a row is in none."""
        sliced = replace(self, request=self.request.sliced(key))
        sliced = sliced._with_slices(sliced.sizes())
        return sliced.only(sliced.slices.drop_nulls()[PANEL])

    def each_class(self) -> dict[str, Self]:
        """For each class that has scores, the binary problem of telling it from the rest, under its title.

        Of two classes, a positive label picks one, which needs no title.
        """
        request = self.request
        labels = request.values(request.truth)
        scores_by_class: dict[str, Exprs] = {}
        for model, scores in request.models.items():
            if not isinstance(scores, Mapping):
                raise InputError(f"{show(model)} has one score, and others one per class. Draw it alone.")
            reader = ClassScores(request.truth, scores, pos_label=self.pos_label)
            for name, score in zip(reader.names(labels), scores.values(), strict=True):
                scores_by_class.setdefault(name, {})[model] = score
        label = pl.when(~labels.is_missing).then(class_name(labels)).alias(self.target)
        if self.pos_label is not None:
            if len(scores_by_class) > 2:
                raise InputError(
                    f"{keyword('pos_label')} does not apply to scores by class for three or more. Leave it out."
                )
            positive = reader.names(labels)[reader.positive(labels)]
            binary = self.changed(truth=label == positive, models=scores_by_class[positive])
            return {"": binary.with_options(pos_label=None)}
        return {
            f"{name} against the rest": self.changed(truth=label == name, models=scores)
            for name, scores in scores_by_class.items()
        }

    def sizes(self) -> pl.DataFrame:
        """The keys, `model` for long predictions, and `n`, the number of rows with or without missing values."""
        request = self.request.sliced(self._groups)
        return request.counts().rename(request.by)

    def table(self, function: Callable[..., pl.LazyFrame], *more_keys: pl.Expr, **arguments: Any) -> pl.DataFrame:
        """The result of a public function such as `lift_table` on these slices and models, with any intervals."""
        request = self.request
        if confidence := self.confidence:
            arguments |= self.dependence
            arguments.update(ci=confidence.level, n_resamples=confidence.n_resamples, seed=confidence.seed)
        by = [*self._groups, *more_keys]
        result = function(request.query, request.truth, request.models, by=by, **request.reading, **arguments)
        return self._numbered(result.collect())

    def evaluate(self, metrics: Sequence[Metric], **arguments: Any) -> pl.DataFrame:
        """The table of `evaluate`. Of the request's options, it gets those that one of the metrics takes."""
        return self.table(evaluate, metrics=metrics, **self._options_for(metrics) | arguments)

    def compare(self, metric: Metric, **arguments: Any) -> pl.DataFrame:
        """The table of `compare`. Of the request's options, it gets those that the metric takes."""
        return self.table(compare, metric=metric, **self._options_for([metric]), **arguments)

    def leaderboard(self, metric: Metric) -> pl.DataFrame:
        """The table of `leaderboard`. Of the request's options, it gets those that the metric takes."""
        return self.table(leaderboard, metric=metric, **self._options_for([metric]))

    def curves(self, *more_keys: pl.Expr, **arguments: Any) -> pl.DataFrame:
        """The table of `curves`, with a curve for each value of any further keys."""
        return self.table(curves, *more_keys, pos_label=self.pos_label, **arguments)

    def totals(self, reader: Callable[..., Reader], wanted: Callable[[Rows], tuple[Exprs, Exprs]]) -> pl.DataFrame:
        """Aggregates of each model's rows in each slice, from one pass that also checks the rows.

        `reader` is a class such as `Numbers`, which applies the input rules and gives the expressions of `Rows`. From
        those, `wanted` makes any further keys to group by, and the aggregates, each under its column's name.
        """
        request = replace(self.request, carried={}).sliced(self._groups)
        survey = request.survey
        planned = {}
        for model, scores in request.models.items():
            rows = survey.read(reader(request.truth, scores, request.weight, request.missing, self.pos_label))
            keys, aggregates = wanted(rows)
            planned[model] = survey.want_table(keys, *aggregates.values()), aggregates

        def tables(findings: Findings) -> Iterator[pl.DataFrame]:
            for model, (table, aggregates) in planned.items():
                yield findings.tables[table].select(SLICE, *keys, **aggregates, model=pl.lit(model))

        fields = {"model": pl.String(), **{name: survey.dtype(key) for name, key in keys.items()}}
        return self._numbered(request.table(fields | dict.fromkeys(aggregates, pl.Float64()), tables))

    def each_model_and_slice(self, table: pl.DataFrame) -> Iterator[tuple[str, str, pl.DataFrame]]:
        """Slice by slice, each model with the slice's title and their rows of a table."""
        for (number, title), model in product(self.titles.items(), self.models or [""]):
            yield model, title, table.filter(panel=number, model=model)

    def with_keys(self, table: pl.DataFrame) -> pl.DataFrame:
        """A table of all slices with their keys in place of `panel`. A key that has the name of a result is renamed."""
        results = table.drop(PANEL)
        return self.key_table[table[PANEL]].rename(lambda name: unused_name(name, results.columns)).hstack(results)

    @property
    def _groups(self) -> list[Column]:
        """What a table is grouped by: the slices' keys, and for long predictions the model."""
        return [*self.keys, *self.model_key]

    def _options_for(self, metrics: Sequence[Metric]) -> dict[str, Any]:
        """Those of the request's options, and its `query`, that one of the metrics takes."""
        options = shared_options(metrics, **self.request.options)
        if any(metric.per_query for metric in metrics):
            options["query"] = self.carried("query") or None
        return options

    def _numbered(self, table: pl.DataFrame) -> pl.DataFrame:
        """The table's rows of these slices, with `panel` in place of the keys."""
        if not self.keys:
            return table.with_columns(panel=pl.zeros(pl.len(), pl.get_index_type()))
        return table.join(self.slices.drop("n"), on=self.keys, nulls_equal=True, maintain_order="left").drop(self.keys)

    def _with_slices(self, sizes: pl.DataFrame) -> Self:
        """The lineup with the slices that a table of `sizes` shows."""
        slices = sizes.group_by(self.keys, maintain_order=True).agg(pl.max("n"))
        return replace(self, slices=slices.with_row_index(PANEL))

    def _with_long_models(self) -> Self:
        """The lineup in which the `by` column called "model" names the models, and only the others slice."""
        by = dict(self.request.by)
        key = self.keys[self.by.index("model")]
        del by[key]
        dtype = self.request.dtype(key)
        if dtype.is_nested():
            raise InputError(f'"model" names the lines, so it cannot hold {dtype}. Convert it to text.')
        column = pl.col(key).alias("model")
        text = column.dt.to_string("polars") if dtype == pl.Duration else column.cast(pl.String)
        lineup = replace(self.changed(by=by), model_key=[text])
        sizes = lineup.sizes()
        null_name = unused_name("null", sizes["model"].drop_nulls())
        models = sorted(sizes["model"].fill_null(null_name).unique(), key=natural_order)
        lineup = replace(lineup, models=models, model_key=[text.fill_null(null_name)])
        return lineup._with_slices(sizes) if by else lineup


def require_max_slices(max_slices: int | None, by: Sequence[str]) -> None:
    """Refuse a `max_slices=` that is not a count, and warn of one where no column slices."""
    if max_slices is not None:
        require_count("max_slices", max_slices, least=1)
        warn_unused("without slices", max_slices=not by)
