"""Pointwise bands for the y of curves, by the method that suits the call.

Unweighted, independent rows get Wilson's band from the counts alone. With weights, clusters or time, the delta method
measures the design `effect`, how many rows act as one independent row, and Wilson's band is widened by it. The
bootstrap is there by name.

`Rows` holds a model's columns as expressions. Each slice (the rows of one value of `by=`) has a curve of its own, and
the `Findings` hold the slices' totals from the first pass.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.uncertainty.bands.design_effects import with_design_effects
from plframe_eval.uncertainty.bands.heights import AXES
from plframe_eval.uncertainty.bands.resampled_bands import NOTHING_CALLED, resampled_bands
from plframe_eval.uncertainty.bands.wilson_bands import TYPICAL, typical_of_both, wilson_band, wilson_bounds
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delta.influence import typical_by_class
from plframe_eval.uncertainty.variance.units import Units

# What one point takes while its band is worked out, with the moved copies of its curve.
_BYTES_PER_POINT = 400
# A band needs more than one effective row of each class. The margin above 1 is for rounding.
_ONE_ROW = 1.001


class Bands:
    """Adds a band to curves of one kind. Creating it plans what that needs of the first pass."""

    def __init__(self, request: Request, rows: Sequence[Rows], kind: str, confidence: Confidence) -> None:
        """`rows` are those of each model's curve."""
        self._request = request
        self._kind = kind
        self._confidence = confidence
        self._method = confidence.method_for(request, kind, "wilson", linear=True)
        self._units = Units(request, confidence.seed)
        if self._method == "bootstrap" and request.units["time"]:
            raise InputError("the bootstrap of a band cannot follow time=. Leave method= out.")
        self._typical = {of_model: typical_by_class(request.survey, of_model) for of_model in rows}

    def around(self, findings: Findings, curves: Sequence[tuple[Rows, pl.DataFrame]]) -> Iterator[pl.DataFrame]:
        """Each model's points with a band. Those of a threshold come with `tp, fp, positives, negatives`."""
        n_points = max(points.height for _, points in curves)
        findings.workers.budget.require(
            _BYTES_PER_POINT * n_points, "for the bands", ", or fewer points with max_points="
        )
        curves = [(rows, self._prepared(findings, rows, points)) for rows, points in curves]
        if self._method == "wilson":
            banded: Iterator[pl.DataFrame] = (self._by_wilson(points.with_columns(effect=1.0)) for _, points in curves)
        elif self._method == "delta":
            keys = self._units.keys(findings)
            measured = with_design_effects(self._request, findings, curves, self._kind, self._confidence, keys)
            banded = map(self._by_design_effect, measured)
        else:
            banded = resampled_bands(self._request, self._confidence, findings, curves, self._kind)
        return map(self._finished, banded)

    def _prepared(self, findings: Findings, rows: Rows, points: pl.DataFrame) -> pl.DataFrame:
        """The points with their number as `point`, `x, y`, their `distance` along the curve, and `TYPICAL`."""
        x, y = AXES.get(self._kind, ("predicted", "observed"))
        typical = findings.select(**dict(zip(TYPICAL, self._typical[rows], strict=True)))[TYPICAL]
        distance = pl.sum_horizontal(pl.col(x, y).diff().abs()).cum_sum().over(SLICE)
        return points.with_columns(*typical[points[SLICE]], x=x, y=y, distance=distance).with_row_index("point")

    def _by_wilson(self, points: pl.DataFrame) -> pl.DataFrame:
        """The points with Wilson's band for their `effect`."""
        points = points.with_columns(n_undefined=None)
        if self._kind == "calibration":
            y = pl.col("y")
            return points.with_columns(**wilson_bounds(y, pl.col("count") / typical_of_both(y), self._confidence.z))
        lower, upper = wilson_band(points, self._kind, self._confidence.z)
        rarer = pl.min_horizontal(pl.col("positives") / pl.col(TYPICAL[0]), pl.col("negatives") / pl.col(TYPICAL[1]))
        if_enough = pl.when(rarer > _ONE_ROW)
        return points.with_columns(
            lower=if_enough.then(lower).fill_nan(None), upper=if_enough.then(upper).fill_nan(None)
        )

    def _by_design_effect(self, points: pl.DataFrame) -> pl.DataFrame:
        """Wilson's band for a slice's median effect, stretched at each point to its own."""
        if self._kind == "calibration":
            return self._by_wilson(points)
        stretch = (points["effect"] / pl.col("effect")).sqrt()
        points = self._by_wilson(points.with_columns(pl.col("effect").median().over(SLICE).fill_null(1.0)))
        return points.with_columns((pl.col("lower", "upper") - pl.col("y")) * stretch + pl.col("y"))

    def _finished(self, points: pl.DataFrame) -> pl.DataFrame:
        """The points with their `method`, and with bounds that hold y and stay between 0 and 1."""
        y = pl.col("y")
        bounds = {"lower": pl.col("lower").clip(0, y), "upper": pl.col("upper").clip(y, 1)}
        if self._kind in ("roc", "gain"):
            # Calling no row positive, or every row, has the same outcome in any sample.
            is_certain = NOTHING_CALLED | (pl.col("point") == pl.max("point").over(SLICE))
            is_certain &= pl.col("lower").is_not_null().any().over(SLICE)
            bounds = {name: pl.when(is_certain).then(y).otherwise(bound) for name, bound in bounds.items()}
        method = pl.lit(self._method)
        if self._method == "delta":
            method = self._confidence.named(method, pl.col("reason"))
        return points.with_columns(**bounds, method=method)
