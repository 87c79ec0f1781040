"""Top-k metrics of whole frames: the mean over each slice's ranked lists.

A list is the rows of one value of `query=` in one slice. The library's metrics are computed for all lists at once by
`ListTops`; a user's own metric is an aggregate of each list's rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from plframe_eval.engine.close_keys import extremes, keys_like, span_of
from plframe_eval.engine.passes import whole_queries
from plframe_eval.engine.ranking.list_tops import ListTops
from plframe_eval.engine.request import Request
from plframe_eval.engine.slices import Slices
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, detached
from plframe_eval.engine.totals import identity
from plframe_eval.errors import InputError, show
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.frames import collected
from plframe_eval.inputs.values import check_total_weight
from plframe_eval.metrics.order.top_ranks import FromTop
from plframe_eval.metrics.recipes import Recipe


def list_means(
    request: Request, findings: Findings, measures: Mapping[str, tuple[Recipe, Rows]], purpose: str
) -> pl.DataFrame:
    """By slice, each measure's mean over the lists where it is defined, and as `{name} lists` how many those are."""
    keys = request.units["query"]
    values = ListValues(measures, request.weight)
    weight = pl.col("weight")
    sums = {}
    means = {}
    for name in measures:
        is_defined = pl.col(name).is_not_null()
        sums[name] = (pl.col(name) * weight).sum()
        sums[f"{name} weight"] = weight.filter(is_defined).sum()
        sums[f"{name} lists"] = (is_defined & (weight > 0)).sum().cast(pl.Int64)
        means[name] = ratio(pl.sum(name), pl.sum(f"{name} weight"))
        means[f"{name} lists"] = pl.sum(f"{name} lists")

    def sums_of(rows: pl.DataFrame) -> pl.DataFrame:
        return values.per_list(keys, rows, in_order=False).group_by(SLICE).agg(**sums)

    return findings.aligned(pl.concat(whole_queries(findings, sums_of, keys, purpose)).group_by(SLICE).agg(**means))


def relevance(request: Request) -> pl.Expr:
    """The truth column for a top-k metric. Their readers take no weights, so the rules for weights are applied here."""
    if request.weight is None:
        return request.truth
    survey = request.survey
    weights = replace(request.values(request.weight), reduce=survey.recorder)
    if request.missing == "raise":
        survey.check(weights.check_complete())
    survey.check(weights.check_weights())
    survey.check(check_total_weight(weights.name, survey.recorder.sum(weights.number().fill_nan(None))))
    return request.truth if request.missing == "raise" else pl.when(~weights.is_missing).then(request.truth)


class ListValues:
    """Some top-k measures, planned so that they can be computed for many lists at once."""

    def __init__(self, measures: Mapping[str, tuple[Recipe, Rows]], weight: pl.Expr | None) -> None:
        """`measures` has each one's recipe and checked rows by its name. `weight` is that of each row's list."""
        self.names = list(measures)
        self._weight = weight
        self._aggregates: dict[str, pl.Expr] = {}
        self._tops: dict[bytes, ListTops] = {}
        for name, (recipe, rows) in measures.items():
            if isinstance(recipe, FromTop):
                self._tops.setdefault(identity(rows.truth, rows.prediction), ListTops(rows)).want(name, recipe)
            else:
                self._aggregates[name] = recipe.value(detached(rows))
        if weight is not None:
            number = weight.cast(pl.Float64).fill_nan(None)
            self._aggregates |= {"weight": number.max(), "lightest": number.min()}

    def per_list(self, keys: Sequence[str], rows: pl.DataFrame, *, in_order: bool = True) -> pl.DataFrame:
        """One row per list, in order of appearance: `slice`, the keys, the values and the list's `weight`.

        Unless `in_order`, they come in any order, and may be mixed with keys that have no rows and null values.
        """
        # One key is much quicker to group by and to look up than two, so the slice is a key only where it varies.
        slice_key = {"of slice": SLICE} if len(set(extremes(rows[SLICE]))) > 1 else {}
        keyed = rows.with_columns(**slice_key)
        by = [*slice_key, *keys]
        # Here `keyed[by]` is free, where `select` would first join the chunks of every column.
        if self._aggregates:
            lists = collected(keyed.lazy().group_by(by, maintain_order=in_order).agg(**self._aggregates), rows.height)
        else:
            lists = _distinct(keyed[by], in_order=in_order)
        if self._weight is not None and (uneven := lists.filter(pl.col("lightest") != pl.col("weight"))).height:
            raise InputError(
                f"top-k metrics weight whole lists, so {show(name_of(self._weight))} must be the same in all rows "
                f"of a query; found {uneven['lightest'][0]} and {uneven['weight'][0]} in one."
            )
        if self._tops:
            # Lists are numbered as slices are, by their keys' position in a table.
            numbers = Slices(lists.select(by)).numbered(keyed[by])[SLICE]
            for tops in self._tops.values():
                lists = lists.hstack(tops.values(rows, numbers, len(lists)))
        slices = pl.col("of slice") if slice_key else pl.lit(rows[SLICE].first(), pl.get_index_type())
        return lists.select(slices.alias(SLICE), *keys, *self.names, weight=1.0 if self._weight is None else "weight")


def _distinct(keys: pl.DataFrame, *, in_order: bool) -> pl.DataFrame:
    """The distinct keys. Unless `in_order`, there may be others between them, which saves hashing."""
    key, *others = keys
    if others:
        return keys.unique(maintain_order=in_order)
    if not in_order and (span := span_of(key, len(key) // 2)):
        return keys_like(key, np.arange(span.start, span.stop)).to_frame()
    return key.unique(maintain_order=in_order).to_frame()
