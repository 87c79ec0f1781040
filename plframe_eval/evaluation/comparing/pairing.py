"""`on=`: long predictions, a row for each key and model, turned into wide ones, a score column for each model.

All of it happens in a `Request`'s working columns, which are the user's under names of ours. A row's *key* is its
values of `on=` and of the `by=` columns other than the model's name.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NoReturn

import polars as pl

from plframe_eval.engine.request import Fields, Request
from plframe_eval.engine.totals import Totals
from plframe_eval.engine.workers.budget import row_bytes
from plframe_eval.errors import InputError, counted, keyword, show, worded
from plframe_eval.evaluation.options import require_thresholds
from plframe_eval.inputs.class_scores import map_scores, score_columns
from plframe_eval.inputs.columns import as_expr, name_of, require_free_names
from plframe_eval.inputs.frames import deferred
from plframe_eval.inputs.reducer import columns_read
from plframe_eval.uncertainty.stand_ins import scarce_key


def on_paired_rows(
    request: Request, fields: Fields, compute: Callable[[Request], pl.DataFrame | pl.LazyFrame]
) -> pl.DataFrame | pl.LazyFrame:
    """`compute` applied to the request's wide form, which has two models at least. It gives `*by` and `fields`."""

    def checked(wide: Request) -> pl.DataFrame | pl.LazyFrame:
        if len(wide.models) < 2:
            raise InputError(
                "needs two models at least; got one. For long predictions, "
                f"pass {keyword('by', 'model')} and {keyword('on')} with the column that says which row each is for."
            )
        require_thresholds(wide)
        return compute(wide)

    if not request.units["on"]:
        return checked(request)
    model = _model_column(request)
    by = {working: name for working, name in request.by.items() if working != model}
    require_free_names("by", list(by.values()), fields)
    schema = {name: request.schema[working] for working, name in by.items()}

    def run() -> pl.DataFrame:
        return checked(_widened(request, model, by)).lazy().collect()

    return deferred(run, {**schema, **fields}) if request.is_lazy else run()


def _model_column(request: Request) -> str:
    """The working column that holds the models' names. It refuses a call that cannot be paired."""
    named = [working for working, name in request.by.items() if name == "model" or len(request.by) == 1]
    if len(request.models) > 1:
        raise InputError(f"{keyword('on')} pairs the rows of one score column, and several were given. Leave it out.")
    if not named:
        in_python = (
            "on= needs the column of the models' names in by=. "
            'Beside other slices, it must be called "model": pass pl.col(...).alias("model").'
        )
        raise InputError(worded(in_python, command="--on needs the column of the models' names. Pass it as --model."))
    if request.resources.client is not None:
        raise InputError(
            "on= pairs the rows in this process, so it cannot use client=. "
            "Join the models' scores on the key, write them with sink_parquet and scan that."
        )
    return named[0]


def _widened(request: Request, model: str, by: Mapping[str, str]) -> Request:
    """The request for the first model's rows, in their order and sliced `by` these, with every model's scores."""
    rows = _collected(request)
    for working in [model, *request.units["on"]]:
        if nulls := rows[working].null_count():
            raise InputError(
                f"{show(request.names[working])} is null in {counted(nulls, 'row')}, "
                "which cannot be paired. Fill it, or filter them out."
            )
    parts = {str(name): part for (name,), part in rows.partition_by(model, as_dict=True).items()}
    if len(parts) < 2:
        raise InputError(f"needs two models at least; {show(request.by[model])} names {len(parts)}.")

    ((long_name, scores),) = request.models.items()
    carried = dict(request.carried)
    # With `proxy=`, the scores may be stand-ins, beside which each model has scarce ones.
    scarce = carried.pop(scarce_key(long_name), [])
    scored = [*columns_read(map(as_expr, score_columns(scores))), *scarce]
    keys = [*request.units["on"], *by]
    first = next(iter(parts))
    columns = parts[first].get_columns()
    models = {}
    names = dict(request.names)
    for name in parts:
        paired = _in_order_of(request, parts, first, name, keys)
        for column in paired.drop(model, *scored, *keys):
            if (differs := column.ne_missing(parts[first][column.name])).any():
                problem = f"{show(first)} and {show(name)} differ in {show(request.names[column.name])} for"
                _refuse(request, problem, paired.filter(differs).select(keys), "They must be scored on the same rows.")
        columns += [paired[working].alias(f"{working} of {name}") for working in scored]
        models[name] = map_scores(scores, partial(_score_column_of, name))
        if scarce:
            carried[scarce_key(name)] = [f"{working} of {name}" for working in scarce]
            names |= {f"{working} of {name}": names[working] for working in scarce}
    wide = request.with_rows(pl.DataFrame(columns))
    return replace(wide, names=names, models=models, by=by, units={**request.units, "on": ()}, carried=carried)


def _score_column_of(model: str, column: pl.Expr) -> pl.Expr:
    """What stands in the wide rows for this model's part of a long score column."""
    return pl.col(f"{columns_read([column])[0]} of {model}").alias(name_of(column))


def _collected(request: Request) -> pl.DataFrame:
    """All the rows, once a first pass has counted them and they are known to fit in memory."""
    workers = request.start()
    (totals,) = workers.summarise([Totals.read_by(request.survey.recorder, [request.survey.size], {})])
    height = totals.item()
    # The rows are held three times: long, model by model, and wide. The join adds a hash and row numbers.
    needed = height * (3 * row_bytes(request.schema) + 32)
    workers.budget.require(
        needed, f"to pair {height:,} rows by {keyword('on')}", ", or give each model a column of its own"
    )
    held = workers.held_rows()
    return request.query.collect() if held is None else held


def _in_order_of(
    request: Request, parts: Mapping[str, pl.DataFrame], first: str, name: str, keys: list[str]
) -> pl.DataFrame:
    """The rows of the model `name` in the order of the `first` model's keys, which must be the same keys, each once."""
    keys_of = {model: parts[model].select(keys) for model in (first, name)}
    if name != first and keys_of[name].equals(keys_of[first]):
        return parts[name]
    if (repeated := keys_of[name].filter(keys_of[name].is_duplicated())).height:
        advice = worded(
            'Add the columns that tell them apart to on=, as in on=["benchmark", "question"]. If the rows are repeats '
            'of one case, such as samples or folds, also name the case: on=["row", "repeat"] and cluster="row".',
            command="Repeat --on for the columns that tell them apart. If the rows are repeats of one case, such as "
            "samples of one answer, also pass the case's columns as --cluster.",
        )
        _refuse(request, f"{show(name)} has several rows for", repeated.unique(maintain_order=True), advice)
    for has, lacks in (first, name), (name, first):
        if (alone := keys_of[has].join(keys_of[lacks], keys, "anti", nulls_equal=True, maintain_order="left")).height:
            advice = "Keep only the keys that every model has."
            _refuse(request, f"{show(lacks)} has no row, unlike {show(has)}, for", alone, advice)
    return keys_of[first].join(parts[name], keys, "left", nulls_equal=True, maintain_order="left")


def _refuse(request: Request, problem: str, keys: pl.DataFrame, advice: str) -> NoReturn:
    """Raise an error that counts the keys at fault, and shows the first."""
    example = ", ".join(f"{request.names[column.name]}={show(column[0])}" for column in keys)
    raise InputError(f"{problem} {counted(keys.height, 'key')}, such as {example}. {advice}")
