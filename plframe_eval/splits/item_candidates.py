"""The items that a recommender must rank for each test user."""

from functools import partial

import polars as pl

from plframe_eval.errors import InputError, concerning, counted, public, show
from plframe_eval.inputs.columns import as_expr, require_columns
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.guard import guarded
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.steadiness import steadied_lazily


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

    Examples
    --------
    >>> train = pl.DataFrame({"user": [1, 2, 2], "item": ["a", "b", "c"]})
    >>> test = pl.DataFrame({"user": [1], "item": ["c"], "rating": [5]})
    >>> pe.candidates(train, test, user="user", item="item").collect().rows()
    [(1, 'b', None), (1, 'c', 5)]
    """
    if not (isinstance(user, str) and isinstance(item, str)) or user == item:
        raise InputError(f"user and item must name two columns; got {show(user)} and {show(item)}.")
    seen, held_out = as_lazy(train), as_lazy(test)
    train_schema, schema = _schema(seen), _schema(held_out)
    with concerning("in train"):
        require_columns(train_schema, [user, item])
    with concerning("in test"):
        require_columns(schema, [user, item])
    for name in (user, item):
        if train_schema[name] == schema[name]:
            continue
        if not (is_text(train_schema[name]) and is_text(schema[name])):
            raise InputError(
                f"{show(name)} is {train_schema[name]} in train but {schema[name]} in test. Cast them to one type."
            )
        # Each frame's ordered categories are an Enum of its own.
        seen, held_out = (side.with_columns(as_expr(name).cast(pl.String)) for side in (seen, held_out))

    # Working names, because Polars reads some names as patterns.
    working = {name: f"column_{place}" for place, name in enumerate(schema)} | {user: "user", item: "item"}
    seen = seen.select(as_expr(name).alias(working[name]) for name in (user, item))
    held_out = held_out.select(as_expr(name).alias(working[name]) for name in schema)
    # Each is read more than once below.
    seen, held_out = steadied_lazily(seen, ordered=False), steadied_lazily(held_out, ordered=False)
    seen = seen.filter(_complete("train", user, "user", schema[user]), _complete("train", item, "item", schema[item]))
    held_out = held_out.filter(
        _complete("test", user, "user", schema[user]), _complete("test", item, "item", schema[item]), _single()
    )

    users = held_out.select("user").unique().sort("user")
    items = pl.concat([seen.select("item"), held_out.select("item")]).unique().sort("item")
    return (
        users.join(items, how="cross", maintain_order="left_right")
        .join(seen, on=["user", "item"], how="anti", maintain_order="left")
        .join(held_out, on=["user", "item"], how="left", maintain_order="left")
        .select(pl.col(working[name]).alias(name) for name in schema)
    )


def _schema(query: pl.LazyFrame) -> pl.Schema:
    with naming_damaged_files(query):
        return query.collect_schema()


def _complete(side: str, name: str, working: str, dtype: pl.DataType) -> pl.Expr:
    """True, unless the key has a null or NaN."""
    missing = (pl.col(working).fill_nan(None) if dtype.is_float() else pl.col(working)).null_count()
    return guarded(pl.lit(True), missing > 0, partial(_missing_message, side, name), missing=missing)


def _missing_message(side: str, name: str, missing: int) -> str:
    return f"{show(name)} has {counted(missing, 'null or NaN value')} in {side}. Drop those rows first."


def _single() -> pl.Expr:
    """True, unless a pair is repeated, which would rank its item twice."""
    repeats = pl.len() - pl.struct("user", "item").n_unique()
    return guarded(pl.lit(True), repeats > 0, _repeats_message, repeats=repeats)


def _repeats_message(repeats: int) -> str:
    return (
        f"test repeats a user and item in {counted(repeats, 'row')}, so that item would be ranked twice. "
        "Keep one row per pair, for example with unique()."
    )
