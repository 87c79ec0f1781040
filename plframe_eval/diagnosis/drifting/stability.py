"""The population stability index, from each bin's share of the weight."""

from collections.abc import Mapping

import polars as pl

from plframe_eval.diagnosis.drifting.distributions import Profile
from plframe_eval.diagnosis.drifting.sides import present
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.inputs.checked_rows import Rows

_EMPTY_SHARE = 0.0001
_UNSEEN = -1


def want_bins(
    request: Request, rows: Rows, profiles: Mapping[str, Profile], known: Mapping[str, pl.DataFrame] | None = None
) -> dict[str, int]:
    """The position of each column's table of weights by bin. Given the `known` levels, bins are their numbers."""
    positions = {}
    for name in request.models:
        key = present(request, rows, name).prediction
        if name in profiles:
            key = profiles[name].bin_of(key)
        elif known is not None:
            levels = known[name]["bin"]
            key = pl.when(key.is_not_null()).then(key.replace_strict(levels, range(len(levels)), default=_UNSEEN))
        positions[name] = request.survey.want_table({"bin": key}, rows.total)
    request.survey.want(rows.total)
    return positions


def bin_shares(found: Findings, rows: Rows, position: int) -> pl.DataFrame:
    """`slice, bin, share` of the bins that have weight."""
    weights = found.tables[position].select(SLICE, "bin", weight=rows.total).filter(pl.col("weight") > 0)
    return weights.select(SLICE, "bin", share=pl.col("weight") / pl.col("weight").sum().over(SLICE))


def stability(actual: pl.DataFrame, expected: pl.DataFrame, by_level: bool) -> pl.DataFrame:
    """`slice, psi, missing_share, n_empty_bins`."""

    def term(share: pl.Expr, other: pl.Expr) -> pl.Expr:
        return (share - other) * (share / other).log()

    if by_level:
        expected = expected.with_columns(bin=pl.when(pl.col("bin").is_not_null()).then(pl.int_range(pl.len())))
    # Every slice starts as if all of the reference's bins were empty, so that no table of slices by bins is needed.
    expected = expected.select(
        pl.col("bin").cast(pl.Int64), was="share", if_empty=term(pl.lit(_EMPTY_SHARE), pl.col("share"))
    )
    joined = actual.cast({"bin": pl.Int64}).join(expected, on="bin", how="left", nulls_equal=True)
    was = pl.col("was")
    unfilled = expected.height - was.count().cast(pl.Int64)
    of_unfilled = pl.when(unfilled > 0).then(expected["if_empty"].sum() - pl.col("if_empty").sum()).otherwise(0.0)
    return joined.group_by(SLICE).agg(
        psi=term(pl.col("share"), was.fill_null(_EMPTY_SHARE)).sum() + of_unfilled,
        missing_share=pl.col("share").filter(pl.col("bin").is_null()).sum(),
        n_empty_bins=unfilled + was.null_count(),
    )
