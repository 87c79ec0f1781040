"""Models' ranked lists and a table of what was relevant, as the one frame that the top-k metrics take.

Each table is narrowed to its keys, "key 0", "key 1" and so on, and one `value`, so that no name of the user's collides.
A `Check` raises its error from inside the lazy query, when that is collected.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial, reduce

import polars as pl

from plframe_eval.errors import InputError, concerning, listing, public, show
from plframe_eval.inputs.columns import Column, Columns, as_expr, as_list, name_of, require_columns
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.guard import Check, all_pass
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import Values, null_or_nan

_VALUE = pl.col("value")


@public
def join_truth(
    ranked: Mapping[str, Frame],
    truth: Frame,
    *,
    query: Columns,
    item: Column,
    score: Column = "score",
    relevance: Column | None = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Join recommended lists to a table of the relevant items, ready for the top-k metrics.

    The result has a row for each query and item in any of the tables, with `*query, item, relevance` and a score column
    for each model. `relevance` is 0 for an item that is not in the truth, and a score is null where the model did not
    list the item. Pass the result to `evaluate` with `query=` and `missing="drop"`: a relevant item that was not listed
    is then a miss, and a query without a list scores 0. Rows are ordered by query and item, and are lazy if any table
    is.

    Parameters
    ----------
    ranked
        `{model name: table}`, with a row for each item that the model lists. An item twice in a list is an error.
    truth
        A row for each relevant item. Rows may repeat, but not with another relevance.
    query, item
        The columns, in every table, that say whose list it is and what is listed. A null or NaN is an error. Their
        types may differ between tables only as text and categories, or as integers of different widths.
    score
        The column of the models' tables that orders a list, highest first. For ranks, pass `1 / pl.col("rank")`.
    relevance
        The truth's column of grades. By default each of its rows has relevance 1.

    Returns
    -------
    DataFrame or LazyFrame
        The joined rows, with the columns above.

    See Also
    --------
    evaluate : With `query=`, the top-k metrics of these rows.

    Examples
    --------
    >>> listed = pl.DataFrame({"user": [1, 1], "film": ["a", "b"], "score": [0.9, 0.4]})
    >>> watched = pl.DataFrame({"user": [1, 2], "film": ["b", "a"]})
    >>> joined = pe.join_truth({"new": listed}, watched, query="user", item="film")
    >>> joined.rows()
    [(1, 'a', 0.0, 0.9), (1, 'b', 1.0, 0.4), (2, 'a', 1.0, None)]
    >>> pe.evaluate(joined, "relevance", "new", metrics="reciprocal_rank", query="user", missing="drop")["value"].item()
    0.25
    """
    if not (isinstance(ranked, Mapping) and ranked and all(isinstance(model, str) for model in ranked)):
        raise InputError('the first argument names each model\'s table, as in {"popular": lists}.')
    if not as_list(query):
        raise InputError("query names no column. Pass the one that says whose list it is.")
    columns = [*as_list(query), item]
    keys = {f"key {at}": name_of(column) for at, column in enumerate(columns)}
    values = {f"value {at}": name for at, name in enumerate(["relevance", *ranked])}
    names = [*keys.values(), *values.values()]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"the result would have two columns called {show(repeated)}. Rename one.")

    grade = pl.lit(1.0) if relevance is None else relevance
    tables = {"the truth": _narrowed("the truth", truth, columns, grade).with_columns(_VALUE.cast(pl.Float64))}
    tables |= {show(model): _narrowed(show(model), table, columns, score) for model, table in ranked.items()}
    types = {key: _common_type(key, name, tables) for key, name in keys.items()}
    checked = [
        _one_row_each(title, table.cast(pl.Schema(types)), keys, is_truth=at == 0).rename({"value": f"value {at}"})
        for at, (title, table) in enumerate(tables.items())
    ]
    joined = reduce(partial(pl.LazyFrame.join, on=list(keys), how="full", coalesce=True), checked)
    result = joined.with_columns(pl.col("value 0").fill_null(0.0)).sort(list(keys)).rename(keys | values)
    if any(isinstance(table, pl.LazyFrame) for table in (truth, *ranked.values())):
        return result
    return result.collect()


def _narrowed(title: str, table: Frame, keys: Sequence[Column], value: Column) -> pl.LazyFrame:
    """The table's keys and its numeric `value`, under working names."""
    with concerning(f"in {title}"):
        rows = as_lazy(table)
        with naming_damaged_files(rows):
            require_columns(rows.collect_schema(), [*keys, value])
        working = {f"key {at}": as_expr(key) for at, key in enumerate(keys)} | {"value": as_expr(value)}
        rows = rows.with_columns(**working).select(list(working))
        *key_types, dtype = rows.collect_schema().dtypes()
        for key, key_type in zip(keys, key_types, strict=True):
            if isinstance(key_type, pl.List | pl.Array):
                raise InputError(f"{show(name_of(key))} holds lists. Explode it, to give each item a row.")
        if dtype == pl.Null:
            return rows.cast({"value": pl.Float64})
        return rows.with_columns(Values(name_of(value), _VALUE, dtype, Reducer()).score().expr)


def _common_type(key: str, name: str, tables: Mapping[str, pl.LazyFrame]) -> pl.DataType:
    """The type in which the tables' values of a key meet, unless some could fail to match their equals."""
    types = {title: table.collect_schema()[key] for title, table in tables.items()}
    distinct = list(dict.fromkeys(dtype for dtype in types.values() if dtype != pl.Null)) or [pl.Null()]
    if len(distinct) == 1:
        return distinct[0]
    if all(map(is_text, distinct)):
        return pl.String()
    if all(dtype.is_integer() for dtype in distinct):
        return pl.concat([pl.DataFrame(schema={key: dtype}) for dtype in distinct], how="vertical_relaxed").dtypes[0]
    each_type = ", ".join(f"{dtype} in {title}" for title, dtype in types.items())
    raise InputError(f"{show(name)} is {each_type}. Cast them to one type.")


def _one_row_each(title: str, table: pl.LazyFrame, keys: Mapping[str, str], *, is_truth: bool) -> pl.LazyFrame:
    """The table's distinct keys and their values. It raises where a row lacks something or contradicts another."""
    schema = table.collect_schema()
    value = "relevance" if is_truth else "score"

    def message(fault: str, **row: object) -> str:
        where = ", ".join(f"{name} {show(row[key])}" for key, name in keys.items())
        return f"in {title}: {where} {fault}"

    lacks_key = pl.any_horizontal(null_or_nan(pl.col(key), schema[key]) for key in keys)
    faults = {
        f"lacks {listing(keys.values(), last='or')}. Fill or filter those rows.": lacks_key,
        f"has a missing {value} (null or NaN). Fill or filter those rows.": pl.col("lacks value"),
    }
    if is_truth:
        faults["has two different relevances. Keep one."] = pl.col("least") < _VALUE
    else:
        faults["is listed twice. Keep one row for each item of a list."] = pl.col("rows") > 1
    evidence = {key: pl.col(key) for key in keys}
    checks = [Check(failed, partial(message, fault), evidence) for fault, failed in faults.items()]
    summary = {"lacks value": null_or_nan(_VALUE, schema["value"]).any(), "least": _VALUE.min(), "rows": pl.len()}
    # As a filter, the checks run whichever columns are read afterwards.
    return table.group_by(list(keys)).agg(_VALUE.max(), **summary).filter(all_pass(checks)).select(*keys, "value")
