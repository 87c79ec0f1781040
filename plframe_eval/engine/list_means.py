"""Top-k metrics of whole frames: the mean over each slice's ranked lists."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import polars as pl

from plframe_eval.engine.close_keys import extremes, keys_like, span_of
from plframe_eval.engine.ranking.list_tops import ListTops
from plframe_eval.engine.request import Request
from plframe_eval.engine.slices import Slices
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.totals import identity
from plframe_eval.engine.whole_groups import whole_queries
from plframe_eval.errors import InputError, show
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.frames import collected
from plframe_eval.inputs.values import Values, check_total_weight
from plframe_eval.metrics.order.top_ranks import FromTop
from plframe_eval.metrics.recipes import Recipe


def relevance(request: Request) -> pl.Expr:
    """The truth column for a top-k metric. These take no weights, so the rules for weights are applied here."""
    survey = request.survey
    if request.weight is None:
        return request.truth
    weights = Values(name_of(request.weight), request.weight, survey.dtype(request.weight), survey.recorder)
    if request.missing == "raise":
        survey.check(weights.check_complete())
    survey.check(weights.check_weights())
    survey.check(check_total_weight(weights.name, survey.recorder.sum(weights.number().fill_nan(None))))
    return request.truth if request.missing == "raise" else pl.when(~weights.is_missing).then(request.truth)


class ListValues:
    """Some top-k metrics, planned so that they can be computed for many lists at once."""

    def __init__(self, measures: Mapping[str, tuple[Recipe, Rows]]) -> None:
        """Each one's name, with its recipe and with rows that have ordinary aggregates."""
        self.names = list(measures)
        self._own: dict[str, pl.Expr] = {}
        self._tops: dict[bytes, ListTops] = {}
        for name, (recipe, rows) in measures.items():
            if isinstance(recipe, FromTop):
                self._tops.setdefault(identity(rows.truth, rows.prediction), ListTops(rows)).want(name, recipe)
            else:
                self._own[name] = recipe.value(rows)

    def per_list(
        self, keys: Sequence[str], weight: pl.Expr | None, rows: pl.DataFrame, *, in_order: bool = True
    ) -> pl.DataFrame:
        """One row per list, in order of appearance: `slice`, the keys, the values and the list's `weight`.

        Unless `in_order`, they come in any order, and may be mixed with keys that have no rows and null values.
        """
        weights = pl.lit(1.0) if weight is None else weight.cast(pl.Float64).fill_nan(None)
        ends = {} if weight is None else {"weight": weights.max(), "lightest": weights.min()}
        # One key is much quicker to group by and to look up than two.
        named = {"of slice": SLICE} if len(set(extremes(rows[SLICE]))) > 1 else {}
        keyed, by = rows.with_columns(**named), [*named, *keys]
        if aggregates := self._own | ends:
            lists = collected(keyed.lazy().group_by(by, maintain_order=in_order).agg(**aggregates), rows.height)
        else:
            lists = _keys_of(keyed.select(by), in_order=in_order)
        if weight is not None and (uneven := lists.filter(pl.col("lightest") != pl.col("weight"))).height:
            raise InputError(
                f"top-k metrics weight whole lists, so {show(name_of(weight))} must be the same in all rows "
                f"of a query; found {uneven['lightest'][0]} and {uneven['weight'][0]} in one."
            )
        if self._tops:
            numbers = Slices(lists.select(by)).numbered(keyed.select(by))[SLICE]
            lists = lists.hstack([one for top in self._tops.values() for one in top.values(rows, numbers, len(lists))])
        slices = pl.col("of slice") if named else pl.lit(rows[SLICE].first(), pl.get_index_type())
        return lists.select(slices.alias(SLICE), *keys, *self.names, weight=weights if weight is None else "weight")


def list_means(
    request: Request, found: Findings, measures: Mapping[str, tuple[Recipe, Rows]], purpose: str
) -> pl.DataFrame:
    """`slice`, each value's mean over the lists where it is defined, and as `{name} lists` how many those are."""
    keys, values = request.units["query"], ListValues(measures)
    sums = whole_queries(found, partial(_sums, keys, values, request.weight), keys, purpose)
    means = {name: ratio(pl.col(name).sum(), pl.col(f"{name} weight").sum()) for name in measures}
    counts = {f"{name} lists": pl.col(f"{name} lists").sum() for name in measures}
    return pl.concat(sums).group_by(SLICE).agg(**means, **counts)


def _keys_of(keys: pl.DataFrame, *, in_order: bool) -> pl.DataFrame:
    """The distinct keys. Unless `in_order`, there may be others between them, which saves hashing."""
    key, *others = keys
    if others:
        return keys.unique(maintain_order=in_order)
    if not in_order and (span := span_of(key, len(key) // 2)):
        return keys_like(key, np.arange(span.start, span.stop)).to_frame()
    return key.unique(maintain_order=in_order).to_frame()


def _sums(keys: Sequence[str], values: ListValues, weight: pl.Expr | None, rows: pl.DataFrame) -> pl.DataFrame:
    sums = {name: (pl.col(name) * pl.col("weight")).sum() for name in values.names}
    sums |= {f"{name} weight": pl.col("weight").filter(pl.col(name).is_not_null()).sum() for name in values.names}
    weighs = pl.col("weight") > 0
    sums |= {f"{name} lists": (pl.col(name).is_not_null() & weighs).sum().cast(pl.Int64) for name in values.names}
    return values.per_list(keys, weight, rows, in_order=False).group_by(SLICE).agg(**sums)
