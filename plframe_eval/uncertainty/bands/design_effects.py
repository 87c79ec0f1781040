"""What weights, clusters and time do to a band: at each point, how many rows act as one independent row.

It is measured by the delta method at a few anchors along a curve, with straight lines between, or in each bin.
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
from plframe_eval.metrics.formulas.curve_expressions import CURVES
from plframe_eval.metrics.recipes import Counts
from plframe_eval.uncertainty.bands.heights import AXES
from plframe_eval.uncertainty.bands.wilson_bands import TYPICAL
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delta.influence import Influence, RowCells, of_slice
from plframe_eval.uncertainty.delta.of_counts import BINARY, binary_cell, by_binary_cell, design_pull
from plframe_eval.uncertainty.delta.slopes import evaluated, slopes_of
from plframe_eval.uncertainty.delta.targets import Measured, Target, measured
from plframe_eval.uncertainty.estimate import as_deviations
from plframe_eval.uncertainty.spreads.spread import Spread
from plframe_eval.uncertainty.spreads.time_dependence import OWNER, over_time
from plframe_eval.uncertainty.spreads.units import UnitKeys

_ANCHORS = 12


def with_design_effects(
    request: Request,
    found: Findings,
    curves: Sequence[tuple[Rows, pl.DataFrame]],
    kind: str,
    typical: Sequence[list[pl.Expr]],
    confidence: Confidence,
    keys: UnitKeys,
) -> list[pl.DataFrame]:
    """Each curve's points with that `effect`, or null and a `reason`, and with `TYPICAL`.

    `typical` has each curve's formulas for the weight of a typical positive and of a typical negative.
    """
    with np.errstate(all="ignore"):
        anchored = [_anchors(request, found, rows, points, kind) for rows, points in curves]
        results = iter(measured(request, found, [target for one in anchored for _, target in one], keys))
        tables = []
        for (_, points), anchors, formulas in zip(curves, anchored, typical, strict=True):
            of_classes = evaluated(formulas, found.per_slice)
            points = points.with_columns(**dict(zip(TYPICAL, of_classes[:, points[SLICE].to_numpy()], strict=True)))
            effects = [pl.DataFrame(schema={"point": pl.UInt32, "effect": pl.Float64, "reason": pl.String})]
            for point, target in anchors:
                spread, cells = _spread(next(results), keys), target.influences[0].cells
                assert cells is not None
                effect = design_pull(cells, by_binary_cell(of_classes), spread, confidence.tail) / confidence.z**2
                columns = {
                    "effect": np.where(spread.reason == "", effect, np.nan)[0],
                    "reason": spread.reason[0].tolist(),
                }
                effects.append(pl.DataFrame({"point": point, **columns}, effects[0].schema, nan_to_null=True))
            tables.append(points.join(pl.concat(effects), on="point", how="left", maintain_order="left"))
    if kind == "calibration":
        return [table.with_columns(pl.col("reason").replace("", None)) for table in tables]
    between = pl.col("effect").interpolate_by("distance").forward_fill().backward_fill().over(SLICE)
    reason = pl.when(between.is_null()).then(pl.col("reason").max().over(SLICE))
    return [table.with_columns(effect=between, reason=reason) for table in tables]


def _spread(result: Measured, keys: UnitKeys) -> Spread:
    """The spread of each slice's height at one anchor."""
    if keys.period is None or result.deviations is None:
        return result.spread
    deviations = as_deviations(result.deviations.rename({SLICE: OWNER})).collect()
    apart = result.spread.reshaped(-1)
    return over_time(apart, deviations, np.ones_like(apart.error), crossed=keys.unit is not None).reshaped(1, -1)


def _anchors(
    request: Request, found: Findings, rows: Rows, points: pl.DataFrame, kind: str
) -> list[tuple[pl.Series, Target]]:
    """For each slice's first anchor, then its second and so on: their `point`s, and the rows' influence on y there."""
    counts, x, y = Counts(**{name: pl.col(name) for name in BINARY}), pl.col("x"), pl.col("y")
    if kind == "calibration":
        height, most = ratio(counts.tp, counts.tp + counts.fp), as_edge(pl.col("bin_end"), rows.given_as)
        anchors = points.with_columns(tp=y * pl.col("count"), fp=(1 - y) * pl.col("count"), fn=0.0, tn=0.0, most=most)
        anchors = anchors.with_columns(least=pl.col("most").shift(fill_value=-np.inf).over(SLICE))
    else:
        stretch = (pl.col("distance") / pl.col("distance").max() * _ANCHORS + 0.5772).floor()
        anchors = points.filter(
            (stretch.diff() != 0).fill_null(True).over(SLICE) | (pl.col("point") == pl.col("point").max().over(SLICE))
        )
        rise, run = ((one.shift(-1).fill_null(one) - one.shift().fill_null(one)).over(SLICE) for one in (y, x))
        anchors = anchors.with_columns(
            fn=pl.col("positives") - counts.tp,
            tn=pl.col("negatives") - counts.fp,
            steepness=ratio(rise, run).fill_null(0),
        ).filter(counts.tp + counts.fp > 0, (counts.fn + counts.tn > 0) | (pl.len().over(SLICE) <= 2) | (kind == "pr"))
        # To stay at one x, the curve is read further along by what x has lost.
        x_of, y_of = (CURVES[kind].fields(counts)[axis] for axis in AXES[kind])
        height = y_of - pl.col("steepness") * x_of
    score, made = as_score(rows.prediction, request.survey.dtype(rows.prediction)), []
    for _, part in anchors.group_by(pl.int_range(pl.len()).over(SLICE).alias("anchor"), maintain_order=True):
        anchor = found.aligned(part)
        slopes, weights = (
            slopes_of(height, anchor, BINARY),
            np.nan_to_num(evaluated([pl.col(name) for name in BINARY], anchor)),
        )
        cells = RowCells(
            np.arange(anchor.height).repeat(4), weights.T.ravel(), np.stack(list(slopes.values())).T.reshape(1, -1)
        )
        if kind == "calibration":
            called = score.is_between(
                of_slice(anchor["least"].to_numpy()), of_slice(anchor["most"].to_numpy()), "right"
            )
        else:
            called = score >= of_slice(anchor["threshold"].to_numpy())
        influence = Influence(
            anchor["y"].to_numpy()[None], cells.of_rows(binary_cell(rows.truth, called), rows), cells=cells
        )
        made.append((anchor["point"], Target([influence], rows.counted)))
    return made
