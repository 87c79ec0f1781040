"""Curves of whole frames."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

import polars as pl

from plframe_eval.engine.request import Folder, Models, Request, Resources
from plframe_eval.engine.survey import Findings
from plframe_eval.errors import InputError, public, require_choice, require_count, show, warn_unused
from plframe_eval.evaluation.points import BinnedPoints, QuantilePoints, ThresholdPoints
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, same_kind
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.readers import Probabilities, Scores
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.bins import Strategy, require_bins
from plframe_eval.metrics.formulas.curve_expressions import CURVES
from plframe_eval.uncertainty.bands.curve_bands import Bands
from plframe_eval.uncertainty.confidence import FIELDS, Confidence

Kind: TypeAlias = Literal["roc", "pr", "gain", "det", "counts", "calibration"]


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
    strategy: Strategy = "uniform",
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
    """A curve for each model and slice: `*by, model`, then the fields of the curve's expression.

    Parameters
    ----------
    kind
        "roc", "pr", "gain", "det", "counts" (as `threshold_counts`) or "calibration".
    max_points
        The most points that a curve may have. Thinning keeps both ends, every corner if they all fit, and otherwise
        the points that matter most to the shape. Each point kept is a true point of the whole curve.
    n_bins, strategy
        For "calibration", as for `calibration_curve`. "quantile" needs each slice to fit in memory.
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

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 1, 0, 0], "s": [0.9, 0.8, 0.4, 0.1]})
    >>> pe.curves(scored, "y", "s", max_points=3).rows()
    [('s', inf, 0.0, 0.0), ('s', 0.8, 0.0, 1.0), ('s', 0.1, 1.0, 1.0)]
    """
    require_choice("kind", kind, [*CURVES, "calibration"])
    require_bins(n_bins, strategy)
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
    planned: list[tuple[Rows, ThresholdPoints | BinnedPoints | QuantilePoints]] = []
    for model, scores in request.models.items():
        if isinstance(scores, Mapping):
            raise InputError(
                f"{show(model)} has a score per class, and a curve is binary. "
                'Draw one class against the rest: curves(frame, pl.col("y") == label, that_class_score).'
            )
        reader = (Probabilities if kind == "calibration" else Scores)(
            request.truth, scores, request.weight, missing, pos_label
        )
        rows = survey.read(reader)
        if kind != "calibration":
            planned.append((rows, ThresholdPoints(survey, rows, kind, max_points)))
        elif strategy == "uniform":
            planned.append((rows, BinnedPoints(survey, rows, n_bins)))
        else:
            planned.append((rows, QuantilePoints(survey, survey.plain_rows(reader), n_bins)))
    bands = None if confidence is None else Bands(request, [rows for rows, _ in planned], kind, confidence)

    def tables(found: Findings) -> Iterator[pl.DataFrame]:
        drawn = [(rows, points.table(found)) for rows, points in planned]
        results = (table for _, table in drawn) if bands is None else bands.around(found, drawn)
        return (table.with_columns(model=pl.lit(model)) for model, table in zip(request.models, results, strict=True))

    fields = {"model": pl.String(), **planned[0][1].fields}
    return request.result(fields if bands is None else fields | FIELDS, tables)
