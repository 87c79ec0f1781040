"""Long predictions, a row per key and model, turned into a score column per model."""

from collections.abc import Callable, Mapping
from typing import NoReturn

import polars as pl

from plframe_eval.engine.request import Request, Resources
from plframe_eval.engine.totals import columns_read
from plframe_eval.engine.workers.budget import row_bytes
from plframe_eval.errors import InputError, counted, show
from plframe_eval.inputs.class_scores import map_scores, score_columns
from plframe_eval.inputs.columns import as_expr, name_of, require_free_names
from plframe_eval.inputs.frames import deferred


def on_paired_rows(
    request: Request, fields: Mapping[str, pl.DataType], compute: Callable[[Request], pl.DataFrame | pl.LazyFrame]
) -> pl.DataFrame | pl.LazyFrame:
    """`compute` applied to the wide form of a request with `on=`. It gives the other `by` columns and `fields`."""
    model = _model_column(request)
    schema = {name: request.survey.schema[working] for working, name in request.by.items() if working != model}
    require_free_names("by", list(schema), fields)

    def run() -> pl.DataFrame:
        return compute(_widened(request, model)).lazy().collect()

    return deferred(run, schema | dict(fields)) if request.is_lazy else run()


def _model_column(request: Request) -> str:
    """The working column that holds the models' names."""
    named = [working for working, name in request.by.items() if name == "model" or len(request.by) == 1]
    if len(request.models) > 1:
        raise InputError("on= pairs the rows of one score column, and several were given. Leave it out.")
    if not named:
        raise InputError(
            "on= needs the column of the models' names in by=. "
            'Beside other slices, it must be called "model": pass pl.col(...).alias("model").'
        )
    if request.resources.client is not None:
        raise InputError(
            "on= pairs the rows in this process, so it cannot use client=. "
            "Join the models' scores on the key, write them with sink_parquet and scan that."
        )
    return named[0]


def _widened(request: Request, model: str) -> Request:
    """The request for the first model's rows, in their order, with every model's scores beside them."""
    rows = _collected(request)
    slices = [working for working in request.by if working != model]
    keys = [*request.units["on"], *slices]
    for working in [model, *request.units["on"]]:
        if holes := rows[working].null_count():
            raise InputError(
                f"{show(request.names[working])} is null in {counted(holes, 'row')}, "
                "which cannot be paired. Fill it, or filter them out."
            )
    parts = {str(name): part for (name,), part in rows.partition_by(model, as_dict=True).items()}
    if len(parts) < 2:
        raise InputError(f"needs two models at least; {show(request.by[model])} names {len(parts)}.")

    (scores,) = request.models.values()
    scored = columns_read(map(as_expr, score_columns(scores)))
    first = next(iter(parts))
    wide, models = parts[first].get_columns(), {}
    for position, name in enumerate(parts):
        paired = _in_order_of(request, parts, first, name, keys)
        for working in [working for working in rows.columns if working not in (model, *scored, *keys)]:
            if (differs := paired[working].ne_missing(parts[first][working])).any():
                problem = f"{show(first)} and {show(name)} differ in {show(request.names[working])} for"
                _refuse(request, problem, paired.filter(differs).select(keys), "They must be scored on the same rows.")
        wide += [paired[working].alias(f"{working} of {position}") for working in scored]

        def own(column: pl.Expr, position: int = position) -> pl.Expr:
            return pl.col(f"{columns_read([column])[0]} of {position}").alias(name_of(column))

        models[name] = map_scores(scores, own)

    resources = Resources(request.resources.memory_limit, request.resources.spill_dir)
    units = {
        argument: request.named(columns) or None for argument, columns in request.units.items() if argument != "on"
    }
    truth, weight, by = request.truth, request.weight, request.named(slices)
    return Request.of(
        pl.DataFrame(wide), truth, models, weight, request.missing, resources, by, request.metrics, **units
    )


def _collected(request: Request) -> pl.DataFrame:
    workers, size = request.start(), request.survey.size
    (totals,) = workers.summarise([request.survey.recorder.totals([size], {})])
    height = totals.item()
    purpose, advice = f"to pair {height:,} rows by on=", ", or give each model a column of its own"
    workers.budget.require(height * (3 * row_bytes(request.survey.schema) + 32), purpose, advice)
    held = workers.held_rows()
    return request.query.collect() if held is None else held


def _in_order_of(
    request: Request, parts: Mapping[str, pl.DataFrame], first: str, name: str, keys: list[str]
) -> pl.DataFrame:
    """A model's rows in the order of the first model's keys, which must be the same keys, each once."""
    own, wanted = parts[name].select(keys), parts[first].select(keys)
    if name != first and own.equals(wanted):
        return parts[name]
    if not (repeated := own.filter(own.is_duplicated())).is_empty():
        advice = (
            'Add the columns that tell them apart to on=; for repeated folds, on=["row", "split"] and cluster="row".'
        )
        _refuse(request, f"{show(name)} has several rows for", repeated.unique(maintain_order=True), advice)
    for has, lacks, some, others in (first, name, wanted, own), (name, first, own, wanted):
        if not (alone := some.join(others, keys, "anti", nulls_equal=True, maintain_order="left")).is_empty():
            advice = "Keep only the keys that every model has."
            _refuse(request, f"{show(lacks)} has no row, unlike {show(has)}, for", alone, advice)
    return wanted.join(parts[name], keys, "left", nulls_equal=True, maintain_order="left")


def _refuse(request: Request, problem: str, keys: pl.DataFrame, advice: str) -> NoReturn:
    example = ", ".join(f"{request.names[column.name]}={show(column[0])}" for column in keys)
    raise InputError(f"{problem} {counted(keys.height, 'key')}, such as {example}. {advice}")
