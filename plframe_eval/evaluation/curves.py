"""Curves of whole frames."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

import polars as pl

from plframe_eval.errors import InputError, require_choice, require_count, show
from plframe_eval.evaluation.engine.survey import Findings
from plframe_eval.evaluation.points import BinnedPoints, ThresholdPoints
from plframe_eval.evaluation.request import Folder, Models, Request, Resources
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.readers import Probabilities, Scores
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.curves import CURVES
from plframe_eval.metrics.bins import require_bins

Kind: TypeAlias = Literal["roc", "pr", "gain", "counts", "calibration"]


@same_kind
def curves(
    frame: Frame,
    y_true: Column,
    y_score: Models,
    *,
    kind: Kind = "roc",
    by: Columns | None = None,
    max_points: int | None = None,
    n_bins: int = 10,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
    memory_limit: int | str | None = None,
    spill_dir: Folder | None = None,
    client: Any = None,
) -> pl.DataFrame | pl.LazyFrame:
    """A curve for each model and slice: `*by, model`, then the fields of the curve's expression.

    Parameters
    ----------
    kind
        "roc", "pr", "gain", "counts" (as `threshold_counts`) or "calibration".
    max_points
        The most points that a curve may have. Thinning keeps both ends, every corner if they all fit, and otherwise
        the points that matter most to the shape. Each point kept is a true point of the whole curve.
    n_bins
        For "calibration", the number of bins.
    frame, y_true, y_score, by, sample_weight, pos_label, missing, memory_limit, spill_dir, client
        As for `evaluate`.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 1, 0, 0], "s": [0.9, 0.8, 0.4, 0.1]})
    >>> pe.curves(scored, "y", "s", max_points=3).rows()
    [('s', inf, 0.0, 0.0), ('s', 0.8, 0.0, 1.0), ('s', 0.1, 1.0, 1.0)]
    """
    require_choice("curves", "kind", kind, [*CURVES, "calibration"])
    require_bins("curves", n_bins)
    if max_points is not None:
        require_count("curves", "max_points", max_points, least=2)
        if kind == "calibration" and max_points < n_bins:
            raise InputError(f"curves: {n_bins} bins don't fit in max_points={max_points}. Pass a smaller n_bins.")
    resources = Resources(memory_limit, spill_dir, client)
    request = Request.of(
        "curves", frame, y_true, y_score, by=by, sample_weight=sample_weight, missing=missing, resources=resources
    )
    points: dict[str, BinnedPoints | ThresholdPoints] = {}
    for model, scores in request.models.items():
        if isinstance(scores, Mapping):
            raise InputError(
                f"curves: {show(model)} has a score per class, and a curve is binary. "
                'Draw one class against the rest: curves(frame, pl.col("y") == label, that_class_score).'
            )
        reader = (Probabilities if kind == "calibration" else Scores)(
            request.truth, scores, request.weight, missing, pos_label
        )
        rows = request.survey.read(reader, "curves")
        if kind == "calibration":
            points[model] = BinnedPoints(request.survey, rows, n_bins)
        else:
            points[model] = ThresholdPoints(request.survey, rows, kind, max_points)

    def tables(found: Findings) -> Iterator[pl.DataFrame]:
        return (curve.table(found).with_columns(model=pl.lit(model)) for model, curve in points.items())

    return request.result({"model": pl.String(), **next(iter(points.values())).fields}, tables)
