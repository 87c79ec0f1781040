"""`curves`: ROC, precision-recall, calibration and other curves of whole frames.

Each model's `Rows`, its checked columns, first ask the `Survey` for what they need of the first pass. The `Findings` of
that pass then give a table of points, whose column `slice` numbers the values of `by=`. For a curve over thresholds the
engine sorts the rows, and hands over *steps*: each distinct `score` from the highest down, with the positives and
negatives at or above it, `tp, fp`, those above it, `tp_above, fp_above`, and the slice's `positives, negatives`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

import polars as pl

from plframe_eval.engine.passes import whole_slices
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.request import Folder, Models, Request, Resources
from plframe_eval.engine.sorting.runs import size_of
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.errors import InputError, public, require_choice, require_count, show, warn_unused
from plframe_eval.evaluation.thinning import thin, thin_part
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.readers import Probabilities, Scores
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.bins import (
    Strategy,
    balanced_place,
    bin_sums,
    calibration_fields,
    calibration_points,
    fine_bin,
    quantile_bin,
    require_bins,
    uniform_bin,
)
from plframe_eval.metrics.formulas.curve_expressions import CURVES
from plframe_eval.uncertainty.bands.curve_bands import Bands
from plframe_eval.uncertainty.bands.heights import COUNTS
from plframe_eval.uncertainty.confidence import FIELDS, Confidence

Kind: TypeAlias = Literal["roc", "pr", "gain", "det", "counts", "calibration"]
CurveStrategy: TypeAlias = Literal[Strategy, "balanced"]
_Points: TypeAlias = Callable[[Findings], pl.DataFrame]
"""Gives one model's points in every slice."""

_CALIBRATION_FIELDS = ["bin_start", "bin_end", "predicted", "observed", "count"]
_COUNT_FIELDS = {"tp", "fp", "fn", "tn", "count"}


@same_kind
@public
def curves(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    kind: Kind = "roc",
    by: Columns | None = None,
    max_points: int | None = None,
    n_bins: int = 10,
    strategy: CurveStrategy = "uniform",
    ci: float | None = None,
    method: Literal["auto", "wilson", "delta", "bootstrap"] = "auto",
    cluster: Columns | None = None,
    time: Column | None = None,
    n_resamples: int = 1000,
    seed: int = 0,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
    memory_limit: int | str | None = None,
    spill_dir: Folder | None = None,
    client: Any = None,
) -> pl.DataFrame | pl.LazyFrame:
    """The points of a ROC, precision-recall or other curve, for each model and slice.

    The columns are `*by, model`, and then the fields of the curve's expression, such as those of `roc_curve`.

    Parameters
    ----------
    kind
        "roc", "pr", "gain", "det", "counts" (as `threshold_counts`) or "calibration".
    max_points
        The most points that a curve may have. Each point kept is a true point of the whole curve. Thinning keeps both
        ends, every corner if they all fit, and otherwise the points that matter most to the shape (Douglas and
        Peucker's method). On a long curve, corners closer together than 1 / (4 * `max_points`) of its length may count
        as one. Take areas from `evaluate`, which uses all rows, and not from a thinned curve.
    n_bins, strategy
        For "calibration", as for `calibration_curve`. "quantile" needs each slice to fit in memory. "balanced" bins
        suit a rare outcome, at any size: a bin's share of the rows and its share of that outcome's expected number add
        up to about 2 / `n_bins`. So neither the many safe rows nor the few risky ones end up in one bin.
    ci
        A level such as 0.95 adds a band, `lower, upper, method, n_undefined`: for `tpr` at that `fpr`, `precision` at
        that `recall`, `recall` at that `share`, or `observed` in that bin. It holds at each point, not at all of them
        at once. The bounds are null where the rows can't support them, as in `evaluate`.
    method
        "auto" is "wilson", which needs only the points' counts, without weights, clusters or a time. Otherwise it
        is "delta", which takes one more pass. "bootstrap" needs each slice to fit in memory.
    cluster, time, n_resamples, seed
        As for `evaluate`.
    frame, y_true, y_score, by, sample_weight, pos_label, missing, memory_limit, spill_dir, client
        As for `evaluate`.

    Returns
    -------
    DataFrame or LazyFrame
        A row for each point: from the highest threshold down, or for "calibration" from the lowest bin up.

    See Also
    --------
    roc_curve, pr_curve, gain_curve, det_curve, threshold_counts, calibration_curve : The curves as expressions.
    plot.roc, plot.pr, plot.gain, plot.calibration : Their charts.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 1, 0, 0], "s": [0.9, 0.8, 0.4, 0.1]})
    >>> pe.curves(scored, "y", "s", max_points=3).rows()
    [('s', inf, 0.0, 0.0), ('s', 0.8, 0.0, 1.0), ('s', 0.1, 1.0, 1.0)]
    """
    require_choice("kind", kind, [*CURVES, "calibration"])
    require_bins(n_bins)
    require_choice("strategy", strategy, get_args(CurveStrategy))
    require_choice("method", method, ["auto", "wilson", "delta", "bootstrap"])
    confidence = Confidence.if_asked(ci, method, cluster, n_resamples, seed, time)
    if confidence is not None and kind == "counts":
        raise InputError('kind="counts" has no one y to put a band on. Use "roc", "pr" or "gain" with ci=.')
    if confidence is not None and kind == "det":
        raise InputError('kind="det" has no band. Use "roc" with ci=, whose tpr is 1 - fnr.')
    if max_points is not None:
        require_count("max_points", max_points, least=2)
        if kind == "calibration" and max_points < n_bins:
            raise InputError(f"{n_bins} bins don't fit in max_points={max_points}. Pass a smaller n_bins.")
    if kind != "calibration":
        warn_unused('unless kind="calibration"', n_bins=n_bins != 10, strategy=strategy != "uniform")
    resources = Resources(memory_limit, spill_dir, client)
    request = Request.of(frame, y_true, y_score, sample_weight, missing, resources, by, cluster=cluster, time=time)
    survey = request.survey
    checked = []
    points = []
    for model, scores in request.models.items():
        if isinstance(scores, Mapping):
            raise InputError(
                f"{show(model)} has a score per class, and a curve is binary. "
                'Draw one class against the rest: curves(frame, pl.col("y") == label, that_class_score).'
            )
        reader_type = Probabilities if kind == "calibration" else Scores
        reader = reader_type(request.truth, scores, request.weight, missing, pos_label)
        checked.append(rows := survey.read(reader))
        if kind != "calibration":
            points.append(_at_thresholds(survey, rows, kind, max_points))
        elif strategy == "uniform":
            points.append(_in_uniform_bins(survey, rows, n_bins))
        elif strategy == "balanced":
            points.append(_in_balanced_bins(survey, rows, n_bins))
        else:
            points.append(_in_quantile_bins(survey.plain_rows(reader), n_bins))
    bands = None if confidence is None else Bands(request, checked, kind, confidence)

    def tables(findings: Findings) -> Iterator[pl.DataFrame]:
        drawn = [of_model(findings) for of_model in points]
        results = drawn if bands is None else bands.around(findings, list(zip(checked, drawn, strict=True)))
        return (table.with_columns(model=pl.lit(model)) for model, table in zip(request.models, results, strict=True))

    names = _CALIBRATION_FIELDS if kind == "calibration" else ["threshold", *CURVES[kind].fields(COUNTS)]
    fields = {name: pl.Int64() if name in _COUNT_FIELDS and sample_weight is None else pl.Float64() for name in names}
    return request.result({"model": pl.String(), **fields, **({} if bands is None else FIELDS)}, tables)


def _at_thresholds(survey: Survey, rows: Rows, kind: str, max_points: int | None) -> _Points:
    """Plan a point for each distinct score. Its table keeps the counts beside the fields, for a band to use."""
    ranking = Ranking(survey, rows)
    survey.offer(ranking)

    def table(findings: Findings) -> pl.DataFrame:
        budget = findings.workers.budget
        parts = []
        size = 0
        for part in ranking.read(findings, partial(_points_of_steps, kind, max_points)):
            parts.append(part)
            size += size_of(part)
            budget.require(3 * size, "for the points of the curves so far", ", or fewer points with max_points=")
        findings.workers.budget = budget.less(size)
        points = pl.concat(parts)
        if max_points is not None:
            points = thin(points, kind, max_points)
        if rows.weight is not None:
            # Sums of weights in two orders differ in their last digits, and a curve must end at exactly 1.
            points = points.with_columns(pl.col("tp", "fp").cum_max().over(SLICE))
            points = points.with_columns(positives=pl.last("tp").over(SLICE), negatives=pl.last("fp").over(SLICE))
        return points.with_columns(**CURVES[kind].fields(COUNTS))

    return table


def _points_of_steps(kind: str, max_points: int | None, steps: pl.LazyFrame) -> pl.DataFrame:
    """The `threshold` and the counts of some consecutive steps, thinned as far as they can be on their own."""
    is_first = (pl.col("tp_above") == 0) & (pl.col("fp_above") == 0)
    points = steps.select(SLICE, "tp", "fp", "positives", "negatives", threshold="score", is_first=is_first).collect()
    firsts = points.filter(points.drop_in_place("is_first"))
    if CURVES[kind].sentinel and firsts.height:
        # Such a curve starts at the threshold infinity, which calls nothing positive.
        sentinels = firsts.with_columns(pl.col("tp", "fp") * 0, threshold=float("inf"))
        points = pl.concat([sentinels, points]).sort(SLICE, maintain_order=True)
    return points if max_points is None else thin_part(points, kind, max_points)


def _in_uniform_bins(survey: Survey, rows: Rows, n_bins: int) -> _Points:
    """Plan a calibration point for each bin of equal width. The first pass gives all that it needs."""
    sums = bin_sums(rows)
    position = survey.want_table({"bin": uniform_bin(rows.prediction, n_bins, rows.given_as)}, *sums.values())
    fields = calibration_fields(pl.col("bin"), n_bins, **sums)
    return lambda findings: (
        findings.tables[position].filter(sums["count"] > 0).sort(SLICE, "bin").select(SLICE, **fields)
    )


def _in_balanced_bins(survey: Survey, rows: Rows, n_bins: int) -> _Points:
    """Plan a calibration point for each balanced bin. They are unions of the fine bins that the first pass sums."""
    sums = bin_sums(rows)
    ends = {"bin_start": rows.min(rows.prediction), "bin_end": rows.max(rows.prediction)}
    position = survey.want_table({"bin": fine_bin(rows.prediction)}, *sums.values(), *ends.values())
    fields = calibration_fields(pl.col("bin"), n_bins, **{name: pl.col(name) for name in sums})
    fields |= {name: pl.col(name) for name in ends}
    balanced_bin = quantile_bin(balanced_place(), n_bins).over(SLICE)

    def table(findings: Findings) -> pl.DataFrame:
        fine = findings.tables[position].filter(sums["count"] > 0).sort(SLICE, "bin").select(SLICE, **sums, **ends)
        bins = fine.with_columns(bin=balanced_bin).group_by(SLICE, "bin", maintain_order=True)
        return bins.agg(pl.sum(*sums), pl.min("bin_start"), pl.max("bin_end")).select(SLICE, **fields)

    return table


def _in_quantile_bins(plain_rows: Rows, n_bins: int) -> _Points:
    """Plan a calibration point for each bin of equal weight. Finding the edges needs a whole slice in memory."""
    points = calibration_points(plain_rows, n_bins, "quantile")

    def step(rows: pl.DataFrame) -> pl.DataFrame:
        lists = rows.lazy().group_by(SLICE).agg(points=points).sort(SLICE)
        return lists.explode("points", empty_as_null=False).unnest("points").collect()

    return lambda findings: pl.concat(whole_slices(findings, step, 'strategy="quantile"', bytes_per_row=192))
