"""What a calibration chart needs beyond the table of `curves`: bins that suit the rows, their error, a smooth curve.

A `Lineup` is a call's models and slices. Its tables have `model` and `panel`, the slice's number.
"""

import numpy as np
import polars as pl

from plframe_eval.evaluation.curves import CurveStrategy
from plframe_eval.inputs.readers import Probabilities
from plframe_eval.metrics.bins import MOST_LOG_ODDS, balanced_place, bin_sums, fine_bin, log_odds
from plframe_eval.metrics.logistic_lines import Points, fitted_in_memory
from plframe_eval.plot.tables.lineup import PANEL, Lineup
from plframe_eval.uncertainty.variance.variability import floats

# Below this share of either outcome, equal ranges of probability leave most rows in one or two bins.
_RARE_SHARE = 0.2
_MOST_POINTS = 60
# The kernel's standard deviation, in balanced places, is this over the fifth root of the rarer outcome's rows: 0.16 for
# 300 of them, and 0.05 for 100,000. The root is the usual rate for a local line; the factor was chosen by eye.
_BANDWIDTH = 0.5
# The smooth curve leaves out this share at each end, where it would rest on a few rows.
_TRIMMED = 0.005
_SCHEMA = {PANEL: pl.get_index_type(), "model": pl.String, "predicted": pl.Float64, "observed": pl.Float64}


def suitable_strategy(prevalences: pl.Series) -> CurveStrategy:
    """The kind of bins for lines that have these shares of positives."""
    return "uniform" if prevalences.is_between(_RARE_SHARE, 1 - _RARE_SHARE).all() else "balanced"


def binned_errors(points: pl.DataFrame) -> pl.DataFrame:
    """`panel, model, value`: the calibration error over the bins of each line."""
    gap = (pl.col("predicted") - pl.col("observed")).abs()
    return points.group_by(PANEL, "model").agg(value=(gap * pl.col("count")).sum() / pl.sum("count"))


def smooth_lines(lineup: Lineup, shares: pl.DataFrame, room: int) -> pl.DataFrame:
    """`panel, model, predicted, observed` along each smooth curve, with as many points as there is `room` for.

    `shares` has each line's `n` and `prevalence`. The fits are to sums by fine bin, so they take one pass at any size.
    """
    fine = lineup.totals(Probabilities, lambda rows: ({"bin": fine_bin(rows.prediction)}, bin_sums(rows)))
    fine = fine.filter(pl.col("count") > 0).join(shares, on=[PANEL, "model"]).sort(PANEL, "model", "bin")
    lines = [pl.DataFrame(schema=_SCHEMA)]
    for bins in fine.partition_by(PANEL, "model"):
        points = _smooth_line(bins, min(max(room, 2), _MOST_POINTS))
        lines.append(bins[PANEL, "model"].head(1).join(points, how="cross", maintain_order="right"))
    return pl.concat(lines)


def _smooth_line(bins: pl.DataFrame, n_points: int) -> pl.DataFrame:
    """`predicted, observed` of a local logistic regression on one line's rising fine bins."""
    from scipy.special import expit

    bins = bins.with_columns(place=balanced_place(), predicted=(pl.col("probabilities") / pl.col("count")).clip(0, 1))
    x = log_odds(pl.col("predicted"))
    # Probabilities of 0 and 1 would pull on every line from afar, so they stand just beyond the others.
    unsure = x.filter(x.abs() < MOST_LOG_ODDS)
    bins = bins.with_columns(x=x.clip(unsure.min().fill_null(0) - 1, unsure.max().fill_null(0) + 1))
    place, predicted, along, positives, count = floats(bins, "place", "predicted", "x", "positives", "count")
    prevalence = bins["prevalence"][0]
    bandwidth = _BANDWIDTH / max(bins["n"][0] * min(prevalence, 1 - prevalence), 1) ** 0.2

    # The curve is read at the fine bins that are nearest to evenly spaced places.
    wanted = np.linspace(_TRIMMED, 1 - _TRIMMED, n_points)
    read = np.unique(np.abs(place - wanted[:, None]).argmin(axis=1))
    kernel = np.exp(-(((place - place[read, None]) / bandwidth) ** 2) / 2)
    group = np.arange(len(read)).repeat(len(place))
    negatives = np.maximum(count - positives, 0)
    points = Points(group, np.tile(along, len(read)), (kernel * positives).ravel(), (kernel * negatives).ravel())
    lines = fitted_in_memory(points, len(read), has_slope=True)
    fitted = expit(lines.level + lines.slope * (along[read] - lines.centre))
    # With one outcome, or outcomes that do not overlap, no line is best, and the local share stands in.
    observed = np.where(np.isnan(fitted), kernel @ positives / (kernel @ count), fitted)
    return pl.DataFrame({"predicted": predicted[read], "observed": observed})
