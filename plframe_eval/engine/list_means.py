"""Top-k metrics of whole frames: the mean over each slice's ranked lists."""

from collections.abc import Mapping, Sequence
from functools import partial

import polars as pl

from plframe_eval.engine.request import Request
from plframe_eval.engine.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.whole_groups import whole_queries
from plframe_eval.errors import InputError, show
from plframe_eval.inputs.checked_rows import ratio
from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.values import Values, check_total_weight


def relevance(request: Request, caller: str) -> pl.Expr:
    """The truth column for a top-k metric. These take no weights, so the rules for weights are applied here."""
    survey = request.survey
    if request.weight is None:
        return request.truth
    weights = Values(caller, name_of(request.weight), request.weight, survey.dtype(request.weight), survey.recorder)
    if request.missing == "raise":
        survey.check(weights.check_complete())
    survey.check(weights.check_weights())
    survey.check(check_total_weight(caller, weights.name, survey.recorder.sum(weights.number().fill_nan(None))))
    return request.truth if request.missing == "raise" else pl.when(~weights.is_missing).then(request.truth)


def list_means(request: Request, found: Findings, values: Mapping[str, pl.Expr], purpose: str) -> pl.DataFrame:
    """`slice`, each value's mean over the lists where it is defined, and as `{name} lists` how many those are."""
    keys = request.units["query"]
    sums = whole_queries(found, partial(_sums, request.caller, keys, values, request.weight), keys, purpose)
    means = {name: ratio(pl.col(name).sum(), pl.col(f"{name} weight").sum()) for name in values}
    counts = {f"{name} lists": pl.col(f"{name} lists").sum() for name in values}
    return pl.concat(sums).group_by(SLICE).agg(**means, **counts)


def per_list(
    caller: str, keys: Sequence[str], values: Mapping[str, pl.Expr], weight: pl.Expr | None, rows: pl.DataFrame
) -> pl.DataFrame:
    """One row per list, in order of appearance: `slice`, the keys, the values and the list's `weight`."""
    weights = pl.lit(1.0) if weight is None else weight.cast(pl.Float64).fill_nan(None)
    groups = rows.lazy().group_by(SLICE, *keys, maintain_order=True)
    lists = groups.agg(**values, weight=weights.max(), lightest=weights.min()).collect()
    uneven = lists.filter(pl.col("lightest") != pl.col("weight"))
    if weight is not None and not uneven.is_empty():
        raise InputError(
            f"{caller}: top-k metrics weight whole lists, so {show(name_of(weight))} must be the same in all rows of a "
            f"query; found {uneven['lightest'][0]} and {uneven['weight'][0]} in one."
        )
    return lists.drop("lightest")


def _sums(
    caller: str, keys: Sequence[str], values: Mapping[str, pl.Expr], weight: pl.Expr | None, rows: pl.DataFrame
) -> pl.DataFrame:
    sums = {name: (pl.col(name) * pl.col("weight")).sum() for name in values}
    sums |= {f"{name} weight": pl.col("weight").filter(pl.col(name).is_not_null()).sum() for name in values}
    weighs = pl.col("weight") > 0
    sums |= {f"{name} lists": (pl.col(name).is_not_null() & weighs).sum().cast(pl.Int64) for name in values}
    return per_list(caller, keys, values, weight, rows).group_by(SLICE).agg(**sums)
