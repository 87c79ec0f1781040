"""What weights, clusters and time do to a band: at each point, how many rows act as one independent row.

That *design effect* is measured by the delta method at a few *anchors* along a curve, with straight lines between, or
in each bin of a calibration curve. The height at an anchor is a formula of the four confusion counts there, so an
`Influence`, how far each row moves it, follows from the count that the row is in. Its values are by anchor number and
then by slice (the rows of one value of `by=`, which have a curve of their own).
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from plframe_eval.engine.ranking.ranked_rows import as_score
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.metrics.bins import as_edge
from plframe_eval.uncertainty.bands.heights import COUNTS, axes_of
from plframe_eval.uncertainty.bootstrap.slice_groups import LABEL
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delta.influence import Influence, RowGroups, of_slice
from plframe_eval.uncertainty.delta.of_counts import (
    BINARY,
    BINARY_COUNTS,
    binary_position,
    pseudo_rows,
    typical_by_count,
)
from plframe_eval.uncertainty.delta.slopes import slopes_of
from plframe_eval.uncertainty.delta.unit_sums import Target, measure_targets
from plframe_eval.uncertainty.estimate import as_deviations
from plframe_eval.uncertainty.variance.time_dependence import widened_for_time
from plframe_eval.uncertainty.variance.units import OWNER, PERIOD, UNIT, UnitKeys
from plframe_eval.uncertainty.variance.variability import floats, indices

# Each anchor costs a term in the pass over the rows, and the effect changes slowly along a curve.
_N_ANCHORS = 12
# Any irrational number keeps the anchors off round distances, where rounding would decide which point is taken.
_OFFSET = 0.5772


@np.errstate(all="ignore")
def with_design_effects(
    request: Request,
    findings: Findings,
    curves: Sequence[tuple[Rows, pl.DataFrame]],
    kind: str,
    confidence: Confidence,
    keys: UnitKeys,
) -> list[pl.DataFrame]:
    """Each curve's points with their `effect`, or null and a `reason`. It includes Student's allowance for few units.

    The points have their `distance` along the curve, and the weight of a `typical_positive` and a `typical_negative`.
    """
    anchored = [_anchored(request, len(findings.slices), rows, points, kind) for rows, points in curves]
    results = measure_targets(request, findings, [target for _, _, target in anchored], keys)
    tables = []
    for (_, points), (anchors, counts, target) in zip(curves, anchored, strict=True):
        variability = results[target].variability
        deviations = results[target].deviations
        if PERIOD in keys.columns and deviations is not None:
            owner = pl.col(LABEL).cast(pl.Int64) * len(findings.slices) + pl.col(SLICE)
            in_time = as_deviations(deviations.with_columns(owner=owner)).collect()
            variability = widened_for_time(variability, in_time, np.ones(anchors.height), crossed=UNIT in keys.columns)
        effect = pseudo_rows(counts, typical_by_count(anchors), variability, confidence.tail) / confidence.z**2
        effects = anchors.with_columns(variability.columns()).select(
            "point", "reason", effect=pl.when(pl.col("reason").is_null()).then(effect).fill_nan(None)
        )
        points = points.join(effects, on="point", how="left", maintain_order="left")
        if kind != "calibration":
            between = pl.col("effect").interpolate_by("distance").forward_fill().backward_fill().over(SLICE)
            reason = pl.when(between.is_null()).then(pl.col("reason").max().over(SLICE))
            points = points.with_columns(effect=between, reason=reason)
        tables.append(points)
    return tables


def _anchored(
    request: Request, n_slices: int, rows: Rows, points: pl.DataFrame, kind: str
) -> tuple[pl.DataFrame, RowGroups, Target]:
    """A curve's anchors, their four counts each, and the rows' influence on the height there.

    The table has a row for each anchor number and slice, of nulls where that slice has fewer anchors.
    """
    anchors, height = _bins(rows, points) if kind == "calibration" else _points_along(points, kind)
    number = pl.int_range(pl.len()).over(SLICE)
    n_anchors = int(anchors[SLICE].unique_counts().to_numpy().max(initial=1))
    every = pl.DataFrame({OWNER: np.arange(n_anchors * n_slices)})
    anchors = anchors.with_columns(owner=number * n_slices + indices(anchors[SLICE]))
    anchors = every.join(anchors, on=OWNER, how="left", maintain_order="left")

    weight = np.nan_to_num(floats(anchors, *BINARY)).ravel("F")
    slope = np.ravel(list(slopes_of(height, anchors, BINARY).values()), "F")
    counts = RowGroups(np.arange(anchors.height).repeat(4), weight, slope, anchors.height)
    score = as_score(rows.prediction, request.survey.dtype(rows.prediction))
    positions = []
    for position in range(n_anchors):
        anchor = anchors.slice(position * n_slices, n_slices)
        threshold = of_slice(anchor["threshold"].to_numpy())
        if kind == "calibration":
            is_called = score.is_between(threshold, of_slice(anchor["most"].to_numpy()), "right")
        else:
            is_called = score >= threshold
        positions.append(binary_position(rows.truth, is_called))
    labels = list(map(str, range(n_anchors)))
    influence = Influence(anchors["y"].to_numpy(), counts.of_rows(rows, *positions), labels=labels, groups=counts)
    return anchors, counts, Target([influence], rows.counted)


def _bins(rows: Rows, points: pl.DataFrame) -> tuple[pl.DataFrame, pl.Expr]:
    """The bins of a calibration curve as anchors, and their height as a formula of the counts.

    A bin's rows, whose scores are above `threshold` and up to `most`, are those that are called positive.
    """
    most = as_edge(pl.col("bin_end"), rows.given_as)
    anchors = points.with_columns(
        tp=pl.col("y") * pl.col("count"),
        fp=(1 - pl.col("y")) * pl.col("count"),
        fn=0.0,
        tn=0.0,
        most=most,
        threshold=most.shift(fill_value=-np.inf).over(SLICE),
    )
    return anchors, ratio(COUNTS.tp, COUNTS.tp + COUNTS.fp)


def _points_along(points: pl.DataFrame, kind: str) -> tuple[pl.DataFrame, pl.Expr]:
    """Anchors at about equal distances along a threshold curve, and their height as a formula of the counts."""
    stretch = (pl.col("distance") / pl.col("distance").max() * _N_ANCHORS + _OFFSET).floor()
    anchors = points.filter(((stretch.diff() != 0).fill_null(True) | (pl.col("point") == pl.max("point"))).over(SLICE))

    def change(axis: pl.Expr) -> pl.Expr:
        """From the anchor before to the one after."""
        return (axis.shift(-1).fill_null(axis) - axis.shift().fill_null(axis)).over(SLICE)

    steepness = ratio(change(pl.col("y")), change(pl.col("x"))).fill_null(0)
    anchors = anchors.with_columns(fn=COUNTS.fn, tn=COUNTS.tn, steepness=steepness)
    # Calling no row positive has the same height in any sample. So has calling all, except in precision, but that
    # point stays if the curve has no other.
    last_may_stay = (pl.len().over(SLICE) <= 2) | (kind == "pr")
    anchors = anchors.filter(COUNTS.tp + COUNTS.fp > 0, (COUNTS.fn + COUNTS.tn > 0) | last_may_stay)
    # To stay at one x, the curve is read further along by what x has lost.
    x, y = axes_of(kind, BINARY_COUNTS)
    return anchors, y - pl.col("steepness") * x
