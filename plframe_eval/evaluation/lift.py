"""The lift table: how many positives each equal share of the rows holds, from the highest scores down."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import polars as pl

from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.request import Folder, Models, Request, Resources
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, public, show
from plframe_eval.inputs.checked_rows import divided, ratio
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.readers import Scores
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.bins import require_bins

_BYTES_PER_BIN = 200


@same_kind
@public
def lift_table(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    n_bins: int = 10,
    by: Columns | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
    memory_limit: int | str | None = None,
    spill_dir: Folder | None = None,
    client: Any = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Equal bins of the rows, highest scores first: `*by, bin, n, positives, rate, lift, recall`.

    `bin` counts from 1. `rate` is the bin's share of positives and `lift` that over the slice's. `recall` is the share
    of all positives in this bin and those before it. Without positives, `lift` and `recall` are null.

    Rows that tie across an edge, or a row that an edge cuts, are shared between the bins in proportion, so `n` and
    `positives` are Float64s and the order of the rows never matters.

    Parameters
    ----------
    y_score
        A column. A list of columns or `{model name: column}` adds `model` to the result, after `by`.
    n_bins
        How many bins, up to 1,000: 10 gives deciles.
    frame, y_true, by, sample_weight, pos_label, missing, memory_limit, spill_dir, client
        As for `evaluate`.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 1, 0, 1, 0, 0], "s": [0.9, 0.8, 0.7, 0.4, 0.3, 0.1]})
    >>> pe.lift_table(scored, "y", "s", n_bins=3).select("bin", "n", "positives", "lift").rows()
    [(1, 2.0, 2.0, 2.0), (2, 2.0, 1.0, 1.0), (3, 2.0, 0.0, 0.0)]
    """
    require_bins(n_bins)
    resources = Resources(memory_limit, spill_dir, client)
    request = Request.of(frame, y_true, y_score, sample_weight, missing, resources, by)
    rankings = {}
    for model, scores in request.models.items():
        if isinstance(scores, Mapping):
            raise InputError(
                f"{show(model)} has a score per class, and lift is binary. "
                'Take one class against the rest: lift_table(frame, pl.col("y") == label, that_class_score).'
            )
        reader = Scores(request.truth, scores, request.weight, missing, pos_label=pos_label)
        rankings[model] = Ranking(request.survey, request.survey.read(reader))
        request.survey.offer(rankings[model])

    def tables(found: Findings) -> Iterator[pl.DataFrame]:
        found.workers.budget.require(_BYTES_PER_BIN * n_bins * len(found.slices), "for the bins", ", or fewer n_bins")
        for model, ranking in rankings.items():
            parts = pl.concat(ranking.read(found, partial(_binned, int(n_bins)), positives_only=True))
            yield _finished(parts, ranking.totals(found), int(n_bins)).with_columns(model=pl.lit(model))

    fields: dict[str, pl.DataType] = {} if isinstance(y_score, str | pl.Expr) else {"model": pl.String()}
    fields |= {"bin": pl.Int32()} | dict.fromkeys(["n", "positives", "rate", "lift", "recall"], pl.Float64())
    return request.result(fields, tables)


def _binned(n_bins: int, steps: pl.LazyFrame) -> pl.DataFrame:
    """`slice, bin, positives`: how many positives these steps give to each bin that they reach."""
    start, end, total, at = pl.col("start"), pl.col("end"), pl.col("total"), pl.col("bin")
    spans = steps.select(
        SLICE,
        start=pl.col("tp_above") + pl.col("fp_above"),
        end=pl.col("tp") + pl.col("fp"),
        total=pl.col("positives") + pl.col("negatives"),
        tied=pl.col("tp") - pl.col("tp_above"),
    ).cast(dict.fromkeys(["start", "end", "total", "tied"], pl.Float64))
    first = (start / total * n_bins).floor().clip(0, n_bins - 1) + 1
    last = (end / total * n_bins).ceil().clip(first, n_bins)
    overlap = pl.min_horizontal(end, divided(total * at, n_bins)) - pl.max_horizontal(
        start, divided(total * (at - 1), n_bins)
    )
    return (
        spans.with_columns(bin=pl.int_ranges(first.cast(pl.Int32), last.cast(pl.Int32) + 1), is_cut=first < last)
        .explode("bin", empty_as_null=False)
        .with_columns(share=pl.when("is_cut").then(overlap.clip(0) / (end - start)).otherwise(1.0))
        .group_by(SLICE, "bin")
        .agg(positives=(pl.col("tied") * pl.col("share")).sum())
        .collect()
    )


def _finished(parts: pl.DataFrame, totals: pl.DataFrame, n_bins: int) -> pl.DataFrame:
    """Every bin of each slice that has weight, from the parts that `_binned` gave and the slices' class totals."""
    positives = pl.col("positives")
    sizes = totals.select(n=divided((positives + pl.col("negatives")).cast(pl.Float64), n_bins)).with_row_index(SLICE)
    numbers = pl.select(bin=pl.int_range(1, n_bins + 1, dtype=pl.Int32))
    bins = (
        sizes.filter(pl.col("n") > 0)
        .join(numbers, how="cross")
        .join(parts.group_by(SLICE, "bin").sum(), on=[SLICE, "bin"], how="left")
        .sort(SLICE, "bin")
        .with_columns(positives.fill_null(0.0), found=positives.fill_null(0.0).cum_sum().over(SLICE))
    )
    everywhere = pl.col("found").last().over(SLICE)
    return bins.with_columns(
        rate=(positives / pl.col("n")).clip(0, 1),
        lift=ratio(positives * n_bins, everywhere),
        recall=ratio(pl.col("found"), everywhere),
    )
