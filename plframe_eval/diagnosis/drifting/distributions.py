"""The reference's numbers in order: their quantiles, and the Kolmogorov-Smirnov distance from them.

`old` and `new` are the `Request`s of the reference and the current frame, whose watched columns hold Float64s. The
engine sorts a column, and hands over its *steps* in parts. A step is one distinct number, `score`; the highest is
first. `tp` is the weight of the rows at or above it, `tp_above` of those above it, and `positives` of all in its slice.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import polars as pl

from plframe_eval.diagnosis.drifting.rounding import LEAST_SHARE, restored, stretches
from plframe_eval.diagnosis.drifting.watched_columns import ranking_of, watched, weighted_rows
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.errors import InputError, parameter, show
from plframe_eval.evaluation.evaluate import evaluate
from plframe_eval.inputs.checked_rows import ratio

# The memory that one distinct number of the reference takes while the current rows are compared with it.
_BYTES_PER_STEP = 96


@dataclass(frozen=True, eq=False)
class Profile:
    """What the reference's sorted numbers say of one column."""

    edges: pl.DataFrame
    """Each `score` at which a bin ends, ascending, and whether it `is_heavy`: at several quantiles."""
    steps: pl.DataFrame | None
    """Each distinct `score`, ascending, with the share of the weight `at_most` that; None if they are too many."""
    frequent: list[float]
    """The scores that many rows share, ascending."""

    def bin_of(self, number: pl.Expr) -> pl.Expr:
        """Each number's bin, or null for a null. A bin includes its upper edge, and a heavy edge is a bin itself."""
        heavy = self.edges.filter("is_heavy")["score"]
        after = pl.lit(self.edges["score"]).search_sorted(number, "left") + pl.lit(heavy).search_sorted(number, "right")
        return pl.when(number.is_not_null()).then(after)


def profiles_of(old: Request, names: Collection[str], n_bins: int) -> dict[str, Profile]:
    """The profiles of these columns of the reference, from a sort of each."""
    if not names:
        return {}
    old = replace(old)  # For a survey of its own.
    rows = weighted_rows(old)
    rankings = {name: ranking_of(old, rows, column) for name, column in watched(old).items() if name in names}
    findings = old.run()
    room = findings.workers.budget.working // (_BYTES_PER_STEP * 2)  # The steps may take half of the memory.
    profiles = {}
    for name, ranking in rankings.items():
        marked = []
        steps = []
        count = 0
        for part in ranking.read(findings, partial(_cumulative, n_bins)):
            marked.append(part.filter((pl.col("quantiles") > 0) | pl.col("is_frequent")))
            steps.append(part.select("score", "at_most"))
            count += part.height
            if count > room:
                steps.clear()
        if steps:
            room -= count // 4  # Steps that only wait for their turn take a quarter as much.
        notable = pl.concat(marked).reverse()
        profiles[name] = Profile(
            notable.filter(pl.col("quantiles") > 0).select("score", is_heavy=pl.col("quantiles") > 1),
            pl.concat(steps).reverse() if steps else None,
            notable.filter("is_frequent")["score"].to_list(),
        )
    return profiles


def without_rounding(
    old: Request, new: Request, profiles: dict[str, Profile], names: Iterable[str], n_bins: int
) -> tuple[Request, Request, dict[str, Profile]]:
    """Both frames with one spelling for each frequent number of these columns, and the profiles that they then have."""

    def respelled(request: Request, name: str, table: pl.DataFrame) -> Request:
        """The request in which one column's numbers are restored from the `table` of their stretches."""
        return request.with_rows(request.query.with_columns(restored(watched(request)[name], table)))

    changed = []
    for name in names:
        if (table := stretches(profiles[name].frequent)).is_empty():
            continue
        new = respelled(new, name, table)
        steps = profiles[name].steps
        # The reference is sorted again only if it may have several spellings itself.
        if steps is None or not steps.select(restored(pl.col("score"), table)).equals(steps.select("score")):
            old = respelled(old, name, table)
            changed.append(name)
    return old, new, profiles | profiles_of(old, changed, n_bins)


def widest_gaps(reference: pl.DataFrame, steps: pl.LazyFrame) -> pl.DataFrame:
    """`slice, ks`: the greatest distance between the distribution of some current steps and a profile's `steps`.

    The two distributions are furthest apart at a current value, or just below one.
    """
    shares = pl.lit(pl.Series([0.0 if reference.height else None], dtype=pl.Float64).append(reference["at_most"]))

    def gap(above: str, side: Literal["left", "right"]) -> pl.Expr:
        """The distance at each current value, or with `tp` and "left" just below it."""
        expected = shares.gather(pl.lit(reference["score"]).search_sorted(pl.col("score"), side))
        return (1 - ratio(pl.col(above), pl.col("positives")) - expected).abs()

    gaps = steps.select(SLICE, ks=pl.max_horizontal(gap("tp_above", "right"), gap("tp", "left")))
    return gaps.group_by(SLICE).max().collect()


def sorted_together(old: Request, new: Request, name: str) -> pl.Series:
    """The Kolmogorov-Smirnov distance from a reference with too many distinct numbers to hold, as one value.

    It is the metric "ks" of the column as a score that tells current rows from the reference's.
    """
    if new.by:
        raise InputError(
            f"with slices, the reference's distinct values of {show(name)} must fit in memory. "
            f"Raise {parameter('memory_limit')}, round them, or take a sample of the reference."
        )
    rows = pl.concat(
        request.query.select(
            number=watched(request)[name],
            is_current=request is new,
            weight=None if request.weight is None else request.weight.cast(pl.Float64),
        )
        for request in (old, new)
    )
    # A cluster is used only if it can read both frames.
    resources = old.resources if old.resources.client is None else new.resources
    options = {"sample_weight": None if old.weight is None else "weight", "missing": "drop", **vars(resources)}
    return evaluate(rows, "is_current", "number", metrics="ks", **options).collect()["value"]


def _cumulative(n_bins: int, steps: pl.LazyFrame) -> pl.DataFrame:
    """Each `score` with the share of the weight `at_most` that, how many `quantiles` fall on it, and `is_frequent`."""
    total = pl.col("positives")

    def quantiles_below(above: str) -> pl.Expr:
        """How many of the quantiles lie in the weight that is not counted in this column."""
        return ((total - pl.col(above)) * n_bins // total).clip(0, n_bins - 1)

    return steps.select(
        "score",
        at_most=1 - ratio(pl.col("tp_above"), total),
        quantiles=quantiles_below("tp_above") - quantiles_below("tp"),
        is_frequent=pl.col("tp") - pl.col("tp_above") >= total * LEAST_SHARE,
    ).collect()
