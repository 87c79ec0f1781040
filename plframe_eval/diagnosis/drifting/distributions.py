"""The reference's numbers in order: their quantiles, and the Kolmogorov-Smirnov distance from them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from plframe_eval.diagnosis.drifting.rounding import LEAST_SHARE, restored, stretches
from plframe_eval.diagnosis.drifting.sides import Side, present
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.errors import InputError, parameter, show
from plframe_eval.evaluation.evaluate import evaluate
from plframe_eval.inputs.checked_rows import ratio

_BYTES_PER_STEP = 96


@dataclass(frozen=True, eq=False)
class Profile:
    """What the reference's sorted numbers say of one column."""

    edges: pl.DataFrame
    """`score`, ascending, and whether it `is_heavy`: at several quantiles."""
    steps: pl.DataFrame | None
    """Each distinct `score`, ascending, with the share of the weight `at_most` that; None if they are too many."""
    frequent: list[float]
    """The scores that many rows share, ascending."""

    def bin_of(self, number: pl.Expr) -> pl.Expr:
        heavy = self.edges.filter("is_heavy")["score"]
        after = pl.lit(self.edges["score"]).search_sorted(number, "left") + pl.lit(heavy).search_sorted(number, "right")
        return pl.when(number.is_not_null()).then(after)


def profiles_of(old: Side, numeric: list[str], n_bins: int) -> dict[str, Profile]:
    if not numeric:
        return {}
    request, rows = old.planned()
    rankings = {name: Ranking(request.survey, present(request, rows, name)) for name in numeric}
    found, profiles = request.survey.run(request.start()), {}
    room = found.workers.budget.working // (_BYTES_PER_STEP * 2)
    for name, ranking in rankings.items():
        edges, frequent, steps, count = [], list[float](), list[pl.DataFrame](), 0
        for part in ranking.read(found, partial(_cumulative, n_bins)):
            edges.append(part.filter(pl.col("quantiles") > 0).select("score", is_heavy=pl.col("quantiles") > 1))
            frequent += part.filter("is_frequent")["score"].to_list()
            count += part.height
            steps = [*steps, part.select("score", "at_most")] if count <= room else []
        room -= count * (count <= room) // 4
        held = pl.concat(steps).reverse() if steps else None
        profiles[name] = Profile(pl.concat(edges).reverse(), held, frequent[::-1])
    return profiles


def without_rounding(
    old: Side, new: Side, profiles: dict[str, Profile], n_bins: int
) -> tuple[Side, Side, dict[str, Profile]]:
    """The sides with one spelling for each of the reference's frequent numbers, and the profiles that it then has."""
    changed = []
    for name in old.fractional | new.fractional:
        if name not in profiles or (table := stretches(profiles[name].frequent)).is_empty():
            continue
        new = replace(new, columns={**new.columns, name: restored(new.columns[name], table)})
        steps, score = profiles[name].steps, pl.col("score")
        if steps is None or steps.select((restored(score, table) != score).any()).item():
            old = replace(old, columns={**old.columns, name: restored(old.columns[name], table)})
            changed.append(name)
    return old, new, profiles | profiles_of(old, sorted(changed), n_bins)


def _cumulative(n_bins: int, steps: pl.LazyFrame) -> pl.DataFrame:
    """Each `score` with the share of the weight `at_most` that, how many `quantiles` fall on it, and `is_frequent`."""
    total = pl.col("positives")

    def reached(above: str) -> pl.Expr:
        return ((total - pl.col(above)) * n_bins // total).clip(0, n_bins - 1)

    at_most = 1 - ratio(pl.col("tp_above"), total)
    quantiles = reached("tp_above") - reached("tp")
    is_frequent = pl.col("tp") - pl.col("tp_above") >= total * LEAST_SHARE
    return steps.select("score", at_most=at_most, quantiles=quantiles, is_frequent=is_frequent).collect()


def widest_gaps(reference: pl.DataFrame, steps: pl.LazyFrame) -> pl.DataFrame:
    """`slice, ks` over some steps. The two distributions are furthest apart at a current value, or just below one."""
    shares = pl.lit(pl.Series([0.0 if reference.height else None], dtype=pl.Float64).append(reference["at_most"]))

    def gap(above: str, side: Any) -> pl.Expr:
        theirs = shares.gather(pl.lit(reference["score"]).search_sorted(pl.col("score"), side))
        return (1 - ratio(pl.col(above), pl.col("positives")) - theirs).abs()

    gaps = steps.select(SLICE, ks=pl.max_horizontal(gap("tp_above", "right"), gap("tp", "left")))
    return gaps.group_by(SLICE).max().collect()


def sorted_together(old: Side, new: Side, name: str) -> float | None:
    """The Kolmogorov-Smirnov distance from a reference with too many distinct numbers to hold."""
    if new.by:
        raise InputError(
            f"with slices, the reference's distinct values of {show(name)} must fit in memory. "
            f"Raise {parameter('memory_limit')}, round them, or take a sample of the reference."
        )
    weighted = old.given.weight is not None
    rows = pl.concat(
        side.query.select(
            number=side.columns[name],
            is_current=pl.lit(side is new),
            weight=side.given.weight.cast(pl.Float64) if side.given.weight is not None else pl.lit(None),
        )
        for side in (old, new)
    )
    resources = vars(new.resources if old.resources.client is not None else old.resources)
    options = {"sample_weight": "weight" if weighted else None, "missing": "drop", **resources}
    distance: float | None = evaluate(rows, "is_current", "number", metrics="ks", **options).collect()["value"].item()
    return distance
