"""Pointwise bands for the y of curves."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.uncertainty.bands.design_effects import with_design_effects
from plframe_eval.uncertainty.bands.heights import AXES
from plframe_eval.uncertainty.bands.resampled_points import resampled_heights, resampled_shares
from plframe_eval.uncertainty.bands.wilson_bands import TYPICAL, trials, wilson_band
from plframe_eval.uncertainty.bootstrap.blocks import LABEL, Statistic
from plframe_eval.uncertainty.bootstrap.bounds import percentile_interval
from plframe_eval.uncertainty.bootstrap.resampling import Bootstrap
from plframe_eval.uncertainty.bootstrap.statistics import bare
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delta.influence import typical_by_class
from plframe_eval.uncertainty.spreads.units import Units
from plframe_eval.uncertainty.wilson import wilson

_MOST_RESAMPLED_POINTS = 500
_BYTES_PER_POINT = 400
_NOTHING_CALLED = pl.col("tp") + pl.col("fp") == 0


class Bands:
    """Adds a band to curves of one kind, by the method that suits the request."""

    def __init__(self, request: Request, rows: Sequence[Rows], kind: str, confidence: Confidence) -> None:
        """`rows` are those of each model's curve."""
        self._request, self._kind, self._confidence = request, kind, confidence
        self._method = confidence.method_for(request, kind, "wilson", linear=True)
        self._units = Units(request, confidence.seed)
        if self._method == "bootstrap" and request.units.get("time"):
            raise InputError("the bootstrap of a band cannot follow time=. Leave method= out.")
        self._typical = [typical_by_class(request.survey, one) for one in rows if self._method == "delta"]

    def around(self, found: Findings, curves: Sequence[tuple[Rows, pl.DataFrame]]) -> Iterator[pl.DataFrame]:
        """Each model's points with a band. Those of a threshold come with `tp, fp, positives, negatives`."""
        most = max(points.height for _, points in curves)
        found.workers.budget.require(_BYTES_PER_POINT * most, "for the bands", ", or fewer points with max_points=")
        x, y = AXES.get(self._kind, ("predicted", "observed"))
        curves = [(rows, points.with_columns(x=x, y=y).with_row_index("point")) for rows, points in curves]
        if self._method == "wilson":
            plain = dict.fromkeys(["effect", *TYPICAL], 1.0)
            return (self._finished(self._from_counts(points.with_columns(**plain))) for _, points in curves)
        along = pl.sum_horizontal(pl.col("x", "y").diff().abs()).cum_sum().over(SLICE)
        curves = [(rows, points.with_columns(distance=along)) for rows, points in curves]
        if self._method == "delta":
            keys = self._units.keys(found)
            designed = with_design_effects(
                self._request, found, curves, self._kind, self._typical, self._confidence, keys
            )
            banded = (self._from_design(points) for points in designed)
        else:
            bootstrap = Bootstrap(self._request, self._confidence)
            curves = [(rows, self._with_chosen(points)) for rows, points in curves]
            for rows, points in curves:
                bootstrap.want(percentile_interval, self._statistic(bare(rows), points.filter("chosen")), rows.counted)
            banded = (_joined(points, bounds) for (_, points), bounds in zip(curves, bootstrap.run(found), strict=True))
        return (self._finished(points) for points in banded)

    def _from_counts(self, points: pl.DataFrame) -> pl.DataFrame:
        points = points.with_columns(n_undefined=None)
        if self._kind == "calibration":
            return points.with_columns(**wilson(pl.col("y"), trials(pl.col("count"), pl.col("y")), self._confidence.z))
        lower, upper = wilson_band(points, self._kind, self._confidence.z)
        sizes = pl.col("positives") / pl.col(TYPICAL[0]), pl.col("negatives") / pl.col(TYPICAL[1])
        enough = pl.min_horizontal(sizes) > 1.001
        bounds = {"lower": pl.Series(lower, nan_to_null=True), "upper": pl.Series(upper, nan_to_null=True)}
        return points.with_columns(**{name: pl.when(enough).then(bound) for name, bound in bounds.items()})

    def _from_design(self, points: pl.DataFrame) -> pl.DataFrame:
        """Wilson's band for a slice's median effect, stretched at each point to its own."""
        if self._kind == "calibration":
            return self._from_counts(points)
        y, own = pl.col("y"), points["effect"]
        points = self._from_counts(points.with_columns(pl.col("effect").median().over(SLICE).fill_null(1.0)))
        stretch = (own / pl.col("effect")).sqrt()
        return points.with_columns(lower=y + (pl.col("lower") - y) * stretch, upper=y + (pl.col("upper") - y) * stretch)

    def _with_chosen(self, points: pl.DataFrame) -> pl.DataFrame:
        """Which points are resampled. A long curve has them at equal distances along it."""
        if self._kind == "calibration":
            return points.with_columns(chosen=True, distance=pl.col("point"))
        stretch = (pl.col("distance") / pl.col("distance").max() * _MOST_RESAMPLED_POINTS).floor()
        spaced = stretch.ne_missing(stretch.shift(-1)) | (_NOTHING_CALLED.not_().cum_sum() == 1)
        chosen = (spaced | (pl.len() <= _MOST_RESAMPLED_POINTS)) & ~_NOTHING_CALLED
        return points.with_columns(chosen=chosen.over(SLICE))

    def _statistic(self, rows: Rows, points: pl.DataFrame) -> Statistic:
        if self._kind == "calibration":
            on = partial(resampled_shares, rows, points.select(SLICE, "point", "bin_end"))
        else:
            on = partial(resampled_heights, rows, points.select(SLICE, "point", "threshold", "x"), self._kind)
        return Statistic(on, 32, labelled=True)

    def _finished(self, points: pl.DataFrame) -> pl.DataFrame:
        y = pl.col("y")
        bounds = {"lower": pl.col("lower").clip(0, y), "upper": pl.col("upper").clip(y, 1)}
        if self._kind in ("roc", "gain"):
            # Calling no row positive, or every row, has the same outcome in any sample.
            certain = _NOTHING_CALLED | (pl.col("point") == pl.col("point").max().over(SLICE))
            certain &= pl.col("lower").is_not_null().any().over(SLICE)
            bounds = {name: pl.when(certain).then(y).otherwise(bound) for name, bound in bounds.items()}
        method = pl.lit(self._method)
        if self._method == "delta":
            method = self._confidence.named(method, pl.col("reason"))
        return points.with_columns(**bounds, method=method)


def _joined(points: pl.DataFrame, bounds: pl.DataFrame) -> pl.DataFrame:
    """The points with the bounds of the chosen ones, and straight lines between those."""
    bounds = bounds.with_columns(point=pl.col(LABEL).cast(pl.UInt32)).drop(SLICE, LABEL)
    points = points.join(bounds, on="point", how="left", maintain_order="left")

    def between(column: pl.Expr) -> pl.Expr:
        # A NaN spreads to the neighbours, where a null would be bridged.
        known = pl.when("chosen").then(column.fill_null(float("nan")))
        return known.interpolate_by("distance").over(SLICE).fill_nan(None)

    undefined = pl.col("n_undefined")
    return points.with_columns(
        lower=between(pl.col("lower")),
        upper=between(pl.col("upper")),
        n_undefined=undefined.backward_fill().over(SLICE),
    )
