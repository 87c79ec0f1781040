"""`drift`: how far columns have moved from a reference, without labels.

`old` and `new` are the reference and the current frame as `Request`s, checked calls with their rows. The reference is
read first. A sort of each numeric column gives its `Profile`, which has the bins' edges, and one more pass gives each
bin's share of the weight. The current rows' weights are then summed in the same bins, slice by slice, for the
population stability index. They are sorted for the Kolmogorov-Smirnov distance.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import polars as pl

from plframe_eval.diagnosis.drifting.distributions import (
    Profile,
    profiles_of,
    sorted_together,
    widest_gaps,
    without_rounding,
)
from plframe_eval.diagnosis.drifting.watched_columns import common_type, converted, ranking_of, watched, weighted_rows
from plframe_eval.engine.request import Folder, Request, Resources
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, concerning, parameter, public, require_count, warn_unused
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import Column, Columns, expanded, name_of, require_free_names
from plframe_eval.inputs.frames import Frame, deferred, with_categories
from plframe_eval.inputs.labels import may_have_fraction

_FIELDS: dict[str, pl.DataType] = {
    "column": pl.String(),
    **dict.fromkeys(["psi", "ks", "missing_share", "reference_missing_share"], pl.Float64()),
    **dict.fromkeys(["n_empty_bins", "n"], pl.Int64()),
}
_MOST_BINS = 1000
_EMPTY_SHARE = 0.0001
"""What an empty bin's share counts as, so that its logarithm is finite. It is the customary value."""
_UNSEEN = -1
"""The bin of all the levels that the reference lacks."""


@public
def drift(
    reference: Frame,
    current: Frame,
    *,
    columns: Columns,
    by: Columns | None = None,
    n_bins: int = 10,
    sample_weight: Column | None = None,
    memory_limit: int | str | None = None,
    spill_dir: Folder | None = None,
    client: Any = None,
) -> pl.DataFrame | pl.LazyFrame:
    """How far each column of `current` has moved from `reference`. It needs no labels, and is lazy if either frame is.

    The result has `*by, column, psi, ks, missing_share, reference_missing_share, n_empty_bins, n`. `psi` is the
    population stability index over bins: for numbers and times those between the reference's quantiles, for text and
    Booleans the reference's levels. Missing values are a bin, and so are all unseen levels. `n_empty_bins` counts the
    bins that only one frame fills; the other's share counts as 0.0001. `ks` is the exact Kolmogorov-Smirnov distance
    between the numbers that are not missing, and null for text. `n` counts the current rows.

    A number that at least 0.5% of the reference shares is recognised after rounding to four significant digits
    or more, if that moves it by under a thousandth of the distance to the next such number.

    Parameters
    ----------
    reference, current
        The rows as they were, such as the training rows, and as they are.
    columns
        Names, selectors or expressions, which both frames must have.
    by
        Columns of `current`, such as the day. Each slice is compared with the whole reference, whose distinct numbers
        must then fit in memory.
    n_bins
        How many bins of equal weight the reference's numbers get. A bin includes its upper edge, and a value that is
        at several quantiles has a bin of its own.
    sample_weight
        The rows' weights, in both frames.
    memory_limit, spill_dir, client
        As for `evaluate`.

    Returns
    -------
    DataFrame or LazyFrame
        A row for each slice and column, with the columns above.

    See Also
    --------
    plot.drift : A chart of this table.
    gaps : The change in a metric, once labels are known.

    Examples
    --------
    >>> then, now = pl.DataFrame({"plan": list("aabbc")}), pl.DataFrame({"plan": list("abab")})
    >>> pe.drift(then, now, columns="plan").select("column", pl.col("psi").round(3), "n_empty_bins").rows()
    [('plan', 1.564, 1)]
    """
    require_count("n_bins", n_bins, least=2)
    if n_bins > _MOST_BINS:
        raise InputError(f"{parameter('n_bins')} can be at most {_MOST_BINS:,}; got {n_bins:,}.")
    is_lazy = isinstance(reference, pl.LazyFrame) or isinstance(current, pl.LazyFrame)
    warn_unused("on eager frames, whose rows are already here", client=client is not None and not is_lazy)
    old_rows, old_categories = with_categories(reference)
    new_rows, new_categories = with_categories(current)
    if not (listed := expanded(old_rows, columns)):
        raise InputError("columns= names no column. Pass the features or scores to watch.")
    require_free_names("columns", list(map(name_of, listed)), [])

    def checked(frame: Frame, rows: pl.LazyFrame, by: Columns | None, title: str) -> Request:
        """One frame's request. `rows` is the frame as a query, and `title` says in errors which frame it is."""
        resources = Resources(memory_limit, spill_dir, client if isinstance(frame, pl.LazyFrame) else None)
        with concerning(title):
            by = expanded(rows, by)
            return Request.of(
                rows, sample_weight=sample_weight, resources=resources, by=by, carried={"columns": listed}
            )

    old = checked(reference, old_rows, None, "in the reference")
    new = checked(current, new_rows, by, "in the current frame")
    types = {}
    fractional = []  # The columns whose numbers may have been rounded.
    for (name, old_column), new_column in zip(watched(old).items(), watched(new).values(), strict=True):
        dtypes = old.dtype(old_column), new.dtype(new_column)
        types[name] = common_type(name, *dtypes, is_category=name in old_categories + new_categories)
        if types[name].is_float() and any(map(may_have_fraction, dtypes)):
            fractional.append(name)
    require_free_names("by", list(new.by.values()), _FIELDS)

    def run() -> pl.DataFrame:
        before = converted(old.steady(), types)
        profiles = profiles_of(before, [name for name in types if types[name].is_float()], n_bins)
        return _drifts(*without_rounding(before, converted(new.steady(), types), profiles, fractional, n_bins))

    return deferred(run, {**new.query.select(new.named(new.by)).collect_schema(), **_FIELDS}) if is_lazy else run()


def _drifts(old: Request, new: Request, profiles: Mapping[str, Profile]) -> pl.DataFrame:
    """The result of `drift`. The columns that have no profile hold levels."""
    expected = _reference_shares(old, profiles)
    rows = weighted_rows(new)
    positions = {}
    rankings = {}
    for name, column in watched(new).items():
        if name in profiles:
            bins = profiles[name].bin_of(column)
            if (steps := profiles[name].steps) is not None:
                rankings[name] = ranking_of(new, rows, column), partial(widest_gaps, steps)
        else:
            # Levels are numbered, so that however many the reference lacks, they make one bin.
            levels = expected[name]["bin"]
            bins = pl.when(column.is_not_null()).then(
                column.replace_strict(levels, range(len(levels)), default=_UNSEEN)
            )
            numbers = pl.when(pl.col("bin").is_not_null()).then(pl.int_range(pl.len()))
            expected[name] = expected[name].with_columns(bin=numbers)
        positions[name] = new.survey.want_table({"bin": bins}, rows.total)

    def tables(findings: Findings) -> Iterator[pl.DataFrame]:
        for name, position in positions.items():
            table = findings.aligned(_stability(_shares(findings.tables[position], rows), expected[name]))
            distances = None
            if name in rankings:
                ranking, gaps_of_steps = rankings[name]
                gaps = pl.concat(ranking.read(findings, gaps_of_steps))
                distances = findings.aligned(gaps.group_by(SLICE).max())["ks"]
            elif name in profiles:
                distances = sorted_together(old, new, name)
            yield table.with_columns(
                column=pl.lit(name),
                ks=distances,
                reference_missing_share=expected[name].filter(pl.col("bin").is_null())["share"].sum(),
                n=findings.select(n=findings.size)["n"],
            )

    return new.table(_FIELDS, tables)


def _reference_shares(old: Request, profiles: Mapping[str, Profile]) -> dict[str, pl.DataFrame]:
    """For each column, the `share` of the reference's weight in each `bin` or level that has any."""
    rows = weighted_rows(old)
    positions = {
        name: old.survey.want_table({"bin": profiles[name].bin_of(column) if name in profiles else column}, rows.total)
        for name, column in watched(old).items()
    }
    findings = old.run()
    shares = {name: _shares(findings.tables[position], rows) for name, position in positions.items()}
    if not any(map(len, shares.values())):
        raise InputError("the reference has no rows with weight, so there is nothing to compare with.")
    return shares


def _shares(totals: pl.DataFrame, rows: Rows) -> pl.DataFrame:
    """`slice, bin, share` of the bins that have weight, from the rows' totals by bin. Missing values are a null bin."""
    weights = totals.select(SLICE, "bin", weight=rows.total).filter(pl.col("weight") > 0)
    return weights.select(SLICE, "bin", share=pl.col("weight") / pl.sum("weight").over(SLICE))


def _stability(actual: pl.DataFrame, expected: pl.DataFrame) -> pl.DataFrame:
    """`slice, psi, missing_share, n_empty_bins`, from the bins' shares in the current slices and in the reference."""

    def term(share: pl.Expr, other: pl.Expr) -> pl.Expr:
        """One bin's part of the index."""
        return (share - other) * (share / other).log()

    # Every slice starts as if all of the reference's bins were empty, so that no table of slices by bins is needed.
    expected = expected.select(
        pl.col("bin").cast(pl.Int64), was="share", if_empty=term(pl.lit(_EMPTY_SHARE), pl.col("share"))
    )
    joined = actual.cast({"bin": pl.Int64}).join(expected, on="bin", how="left", nulls_equal=True)
    was = pl.col("was")
    unfilled = expected.height - was.count().cast(pl.Int64)
    of_unfilled = pl.when(unfilled > 0).then(expected["if_empty"].sum() - pl.sum("if_empty")).otherwise(0.0)
    return joined.group_by(SLICE).agg(
        psi=term(pl.col("share"), was.fill_null(_EMPTY_SHARE)).sum() + of_unfilled,
        missing_share=pl.col("share").filter(pl.col("bin").is_null()).sum(),
        n_empty_bins=unfilled + was.null_count(),
    )
