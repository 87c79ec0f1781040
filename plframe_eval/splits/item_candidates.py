"""The items that a recommender must rank for each test user."""

from __future__ import annotations

from functools import partial

import polars as pl

from plframe_eval.errors import InputError, concerning, counted, public, show
from plframe_eval.inputs.columns import as_expr, require_columns
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.guard import guarded
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.steadiness import steadied_lazily
from plframe_eval.inputs.values import null_or_nan


@public
def candidates(train: Frame, test: Frame, *, user: str, item: str) -> pl.LazyFrame:
    """For each user in `test`, every item that they have no training row for, with the test rows joined on.

    Ranking only the held-out rows flatters even a random score, because users chose those items. Rank these instead.
    The result has the columns of `test`, is ordered by user and item, and is always lazy, as it holds about users
    times items rows. Its other columns are null where the user has no test row for the item, so define relevance as
    in `pl.col("rating").fill_null(0) >= 4`.

    Parameters
    ----------
    train, test
        Lazy or eager. The catalogue is every item in either. A test row whose pair is also in `train` is left out,
        and a pair that is twice in `test` is an error.
    user, item
        The names of the two key columns in both frames. Null and NaN are errors.

    Returns
    -------
    pl.LazyFrame
        The columns of `test`, with a row for each test user and each item that is new to them.

    See Also
    --------
    leave_last : Hold out each user's latest rows.

    Examples
    --------
    >>> train = pl.DataFrame({"user": [1, 2, 2], "item": ["a", "b", "c"]})
    >>> test = pl.DataFrame({"user": [1], "item": ["c"], "rating": [5]})
    >>> pe.candidates(train, test, user="user", item="item").collect().rows()
    [(1, 'b', None), (1, 'c', 5)]
    """
    if not (isinstance(user, str) and isinstance(item, str)) or user == item:
        raise InputError(f"user and item must name two columns; got {show(user)} and {show(item)}.")
    seen, seen_schema = _checked("train", train, user, item)
    held_out, schema = _checked("test", test, user, item)
    # Every column gets a working name, because Polars reads some names as patterns.
    keys = {user: "user", item: "item"}
    working = {name: str(position) for position, name in enumerate(schema)} | keys
    seen = seen.select(map(as_expr, keys)).rename(keys)
    held_out = held_out.rename(working)
    for name, key in keys.items():
        if seen_schema[name] == schema[name]:
            continue
        if not (is_text(seen_schema[name]) and is_text(schema[name])):
            raise InputError(
                f"{show(name)} is {seen_schema[name]} in train but {schema[name]} in test. Cast them to one type."
            )
        # Each frame's ordered categories are an Enum of its own.
        seen = seen.cast({key: pl.String})
        held_out = held_out.cast({key: pl.String})

    seen = _complete("train", seen, keys)
    held_out = _complete("test", held_out, keys)
    n_repeats = pl.len() - pl.struct("user", "item").n_unique()
    held_out = held_out.filter(guarded(pl.lit(True), n_repeats > 0, _repeats_message, count=n_repeats))

    users = held_out.select("user").unique().sort("user")
    items = pl.concat([seen.select("item"), held_out.select("item")]).unique().sort("item")
    return (
        users.join(items, how="cross", maintain_order="left_right")
        .join(seen, on=["user", "item"], how="anti", maintain_order="left")
        .join(held_out, on=["user", "item"], how="left", maintain_order="left")
        .select(pl.col(working[name]).alias(name) for name in schema)
    )


def _checked(side: str, frame: Frame, *keys: str) -> tuple[pl.LazyFrame, pl.Schema]:
    """The frame of that side as a query, and its schema, once it is known to have the keys."""
    query = as_lazy(frame)
    with naming_damaged_files(query):
        schema = query.collect_schema()
    with concerning(f"in {side}"):
        require_columns(schema, keys)
    return query, schema


def _complete(side: str, rows: pl.LazyFrame, keys: dict[str, str]) -> pl.LazyFrame:
    """The rows, in a query that may be read several times, and that fails when it runs if a key has a null or NaN.

    `keys` has each key's working name under the user's name.
    """
    rows = steadied_lazily(rows, ordered=False)
    for name, key in keys.items():
        is_missing = null_or_nan(pl.col(key), rows.collect_schema()[key])
        message = partial(_missing_message, side, name)
        rows = rows.filter(guarded(pl.lit(True), is_missing.any(), message, count=is_missing.sum()))
    return rows


def _missing_message(side: str, name: str, count: int) -> str:
    """The error for `count` missing values in the key `name` of that side."""
    return f"{show(name)} has {counted(count, 'null or NaN value')} in {side}. Drop those rows first."


def _repeats_message(count: int) -> str:
    """The error for `count` test rows that repeat an earlier pair."""
    return (
        f"test repeats a user and item in {counted(count, 'row')}, so that item would be ranked twice. "
        "Keep one row per pair, for example with unique()."
    )
