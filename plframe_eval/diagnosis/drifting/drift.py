"""How far columns have moved from a reference, without labels."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import polars as pl

from plframe_eval.diagnosis.drifting.distributions import profiles_of, sorted_together, widest_gaps, without_rounding
from plframe_eval.diagnosis.drifting.sides import Side, comparable, present
from plframe_eval.diagnosis.drifting.stability import bin_shares, stability, want_bins
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.request import Folder, Resources
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, parameter, public, require_count, warn_unused
from plframe_eval.inputs.columns import Column, Columns, name_of, require_free_names
from plframe_eval.inputs.frames import Frame, deferred, with_categories
from plframe_eval.inputs.selectors import expanded

_FIELDS: dict[str, pl.DataType] = {
    "column": pl.String(),
    **dict.fromkeys(["psi", "ks", "missing_share", "reference_missing_share"], pl.Float64()),
    **dict.fromkeys(["n_empty_bins", "n"], pl.Int64()),
}
_MOST_BINS = 1000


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

    A number that at least 0.5% of the reference shares is recognised after rounding to six digits or more.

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
    resources = Resources(memory_limit, spill_dir, client)
    (earlier, old_categories), (later, new_categories) = (with_categories(one) for one in (reference, current))
    listed = expanded(earlier, columns)
    if not listed:
        raise InputError("columns= names no column. Pass the features or scores to watch.")
    require_free_names("columns", [name_of(one) for one in listed], [])
    old = Side.of("the reference", reference, earlier, listed, sample_weight, None, resources)
    new = Side.of("the current frame", current, later, listed, sample_weight, by, resources)
    old, new, numeric = comparable(old, new, {*old_categories, *new_categories})
    require_free_names("by", list(new.by), _FIELDS)
    schema = dict(new.query.select(**new.by).collect_schema()) | _FIELDS

    def run() -> pl.DataFrame:
        return _drifts(old.steadied(), new.steadied(), numeric, n_bins)

    return deferred(run, schema) if is_lazy else run()


def _drifts(old: Side, new: Side, numeric: list[str], n_bins: int) -> pl.DataFrame:
    old, new, profiles = without_rounding(old, new, profiles_of(old, numeric, n_bins), n_bins)
    request, rows = old.planned()
    positions = want_bins(request, rows, profiles)
    found = request.survey.run(request.start())
    if not found.overall(found.size) or not found.select(total=rows.total)["total"].item():
        raise InputError("the reference has no rows with weight, so there is nothing to compare with.")
    expected = {name: bin_shares(found, rows, at).drop(SLICE) for name, at in positions.items()}

    request, rows = new.planned()
    positions = want_bins(request, rows, profiles, expected)
    held = {name: profile.steps for name, profile in profiles.items() if profile.steps is not None}
    rankings = {name: Ranking(request.survey, present(request, rows, name)) for name in held}

    def tables(found: Findings) -> Iterator[pl.DataFrame]:
        for name, position in positions.items():
            table = found.aligned(stability(bin_shares(found, rows, position), expected[name], name not in profiles))
            if name in rankings:
                gaps = pl.concat(rankings[name].read(found, partial(widest_gaps, held[name])))
                distances = found.aligned(gaps.group_by(SLICE).max())["ks"]
            else:
                distances = pl.Series([sorted_together(old, new, name) if name in profiles else None] * table.height)
            missing = expected[name].filter(pl.col("bin").is_null())["share"].sum()
            sizes = found.select(n=found.size)["n"]
            yield table.with_columns(column=pl.lit(name), ks=distances, reference_missing_share=missing, n=sizes)

    return request.result(_FIELDS, tables).lazy().collect()
