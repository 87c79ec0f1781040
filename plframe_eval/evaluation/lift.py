"""The lift table: how many positives each equal share of the rows holds, from the highest scores down.

The engine sorts each model's rows, and hands over *steps* in parts. A step is one distinct score of one `slice`, a
value of `by=`. It has the positives and negatives at or above it, `tp, fp`, those above it, `tp_above, fp_above`, and
the slice's `positives, negatives`. With weights, all these are sums of weights.
"""

from __future__ import annotations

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

# What one bin of one slice takes in the tables below, at their peak.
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
    """Lift by decile: cut the rows into equal bins, highest scores first, and count the positives in each.

    The columns are `*by, bin, n, positives, rate, lift, recall`. `bin` counts from 1. `rate` is the bin's share of
    positives, and `lift` is that rate divided by the whole slice's. `recall` is the share of all positives in this bin
    and those before it. Without positives, `lift` and `recall` are null.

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

    Returns
    -------
    DataFrame or LazyFrame
        A row for each slice, model and bin, with the columns above. A slice without weight has none.

    See Also
    --------
    curves : With `kind="gain"`, the recall and the lift at every score.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 1, 0, 1, 0, 0], "s": [0.9, 0.8, 0.7, 0.4, 0.3, 0.1]})
    >>> pe.lift_table(scored, "y", "s", n_bins=3).select("bin", "n", "positives", "lift").rows()
    [(1, 2.0, 2.0, 2.0), (2, 2.0, 1.0, 1.0), (3, 2.0, 0.0, 0.0)]
    """
    require_bins(n_bins)
    n_bins = int(n_bins)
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

    def tables(findings: Findings) -> Iterator[pl.DataFrame]:
        findings.workers.budget.require(
            _BYTES_PER_BIN * n_bins * len(findings.slices), "for the bins", ", or fewer n_bins"
        )
        for model, ranking in rankings.items():
            parts = pl.concat(ranking.read(findings, partial(_binned, n_bins), positives_only=True))
            yield _finished(parts, ranking.totals(findings), n_bins).with_columns(model=pl.lit(model))

    fields: dict[str, pl.DataType] = {} if isinstance(y_score, str | pl.Expr) else {"model": pl.String()}
    fields |= {"bin": pl.Int32()} | dict.fromkeys(["n", "positives", "rate", "lift", "recall"], pl.Float64())
    return request.result(fields, tables)


def _binned(n_bins: int, steps: pl.LazyFrame) -> pl.DataFrame:
    """`slice, bin, positives`: how many positives these steps give to each bin that they reach."""
    # Laid end to end, a slice's rows reach from 0 to `total`, and a step's tied rows from `start` to `end`.
    start, end, total = map(pl.col, ["start", "end", "total"])
    spans = steps.select(
        SLICE,
        start=pl.col("tp_above") + pl.col("fp_above"),
        end=pl.col("tp") + pl.col("fp"),
        total=pl.col("positives") + pl.col("negatives"),
        tied=pl.col("tp") - pl.col("tp_above"),
    ).with_columns(pl.exclude(SLICE).cast(pl.Float64))
    first = (start / total * n_bins).floor().clip(0, n_bins - 1) + 1
    last = (end / total * n_bins).ceil().clip(first, n_bins)
    bin_start = divided(total * (pl.col("bin") - 1), n_bins)
    bin_end = divided(total * pl.col("bin"), n_bins)
    overlap = pl.min_horizontal(end, bin_end) - pl.max_horizontal(start, bin_start)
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
    bins = (
        sizes.filter(pl.col("n") > 0)
        .join(pl.select(bin=pl.int_range(1, n_bins + 1)), how="cross")
        .join(parts.group_by(SLICE, "bin").sum(), on=[SLICE, "bin"], how="left")
        .sort(SLICE, "bin")
        .fill_null(0)
        .with_columns(so_far=positives.cum_sum().over(SLICE))
    )
    in_all = pl.last("so_far").over(SLICE)
    return bins.with_columns(
        rate=(positives / pl.col("n")).clip(0, 1),
        lift=ratio(positives * n_bins, in_all),
        recall=ratio(pl.col("so_far"), in_all),
    )
