"""Curves: one struct per threshold, or per bin of probability."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Unpack

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.guard import Check
from plframe_eval.inputs.readers import Probabilities, Scores
from plframe_eval.metrics.bins import Strategy, calibration_points, require_bins
from plframe_eval.metrics.declaration import expression
from plframe_eval.metrics.parameters import ScoreOptions
from plframe_eval.metrics.recipes import Counts, Curve, Recipe, Several
from plframe_eval.metrics.thresholds import at_thresholds, threshold_table


@dataclass(frozen=True)
class CurveKind:
    """A curve with a point per threshold."""

    fields: Callable[[Counts], dict[str, pl.Expr]]
    """The fields after `threshold`, elementwise in the counts, which may be integers."""
    sentinel: bool
    """Whether it starts at the threshold infinity, where nothing is called positive."""
    count: type[pl.DataType] = pl.Float64
    """The type of the counts without weights."""


@dataclass(frozen=True, eq=False)
class _AtThresholds(Several):
    kind: CurveKind

    def value(self, rows: Rows) -> pl.Expr:
        return threshold_table(rows, sentinel=self.kind.sentinel)

    def checked(self, rows: Rows, value: pl.Expr, checks: Sequence[Check]) -> pl.Expr:
        return at_thresholds(rows, super().checked(rows, value, checks), self.kind.fields, self.kind.count)


def _gain(c: Counts) -> dict[str, pl.Expr]:
    share, recall = ratio(c.tp + c.fp, c.total), ratio(c.tp, c.tp + c.fn)
    return {"share": share, "recall": recall, "lift": ratio(recall, share)}


CURVES = {
    "roc": CurveKind(lambda c: {"fpr": ratio(c.fp, c.fp + c.tn), "tpr": ratio(c.tp, c.tp + c.fn)}, sentinel=True),
    "pr": CurveKind(
        lambda c: {"recall": ratio(c.tp, c.tp + c.fn), "precision": ratio(c.tp, c.tp + c.fp)}, sentinel=False
    ),
    "det": CurveKind(lambda c: {"fpr": ratio(c.fp, c.fp + c.tn), "fnr": ratio(c.fn, c.tp + c.fn)}, sentinel=True),
    "gain": CurveKind(_gain, sentinel=True),
    "counts": CurveKind(lambda c: {"tp": c.tp, "fp": c.fp, "fn": c.fn, "tn": c.tn}, sentinel=False, count=pl.Int64),
}


@expression
def threshold_counts(y_true: Column, y_score: Column, **options: Unpack[ScoreOptions]) -> Recipe:
    """A struct `threshold, tp, fp, fn, tn` per distinct score, highest first.

    The counts are Int64s, or Float64 sums of the weights. A row of weight zero adds no threshold.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1], "s": [0.9, 0.6, 0.3]})
    >>> scored.select(pe.threshold_counts("y", "s")).unnest("threshold_counts").rows()
    [(0.9, 1, 0, 1, 1), (0.6, 1, 1, 1, 0), (0.3, 2, 1, 0, 0)]
    """
    return _AtThresholds(Scores(y_true, y_score, **options), CURVES["counts"])


@expression
def roc_curve(y_true: Column, y_score: Column, **options: Unpack[ScoreOptions]) -> Recipe:
    """A struct `threshold, fpr, tpr` per distinct score, highest first, after the point `inf, 0, 0`.

    The rate of a class that does not occur is null. No rows give no points.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1], "s": [0.9, 0.6, 0.3]})
    >>> scored.select(pe.roc_curve("y", "s")).unnest("roc_curve").rows()
    [(inf, 0.0, 0.0), (0.9, 0.0, 0.5), (0.6, 1.0, 0.5), (0.3, 1.0, 1.0)]
    """
    return _AtThresholds(Scores(y_true, y_score, **options), CURVES["roc"])


@expression
def pr_curve(y_true: Column, y_score: Column, **options: Unpack[ScoreOptions]) -> Recipe:
    """A struct `threshold, recall, precision` per distinct score, highest first. Recall is null without positives.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1], "s": [0.9, 0.6, 0.3]})
    >>> scored.select(pe.pr_curve("y", "s")).unnest("pr_curve").rows()
    [(0.9, 0.5, 1.0), (0.6, 0.5, 0.5), (0.3, 1.0, 0.6666...)]
    """
    return _AtThresholds(Scores(y_true, y_score, **options), CURVES["pr"])


@expression
def det_curve(y_true: Column, y_score: Column, **options: Unpack[ScoreOptions]) -> Recipe:
    """A struct `threshold, fpr, fnr` per distinct score, highest first, after the point `inf, 0, 1`.

    This is the detection error tradeoff: false alarms against misses. The rate of a class that does not occur is null.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1], "s": [0.9, 0.6, 0.3]})
    >>> scored.select(pe.det_curve("y", "s")).unnest("det_curve").rows()
    [(inf, 0.0, 1.0), (0.9, 0.0, 0.5), (0.6, 1.0, 0.5), (0.3, 1.0, 0.0)]
    """
    return _AtThresholds(Scores(y_true, y_score, **options), CURVES["det"])


@expression
def gain_curve(y_true: Column, y_score: Column, **options: Unpack[ScoreOptions]) -> Recipe:
    """A struct `threshold, share, recall, lift` per distinct score, highest first, after the point `inf, 0, 0, null`.

    Acting on the top `share` of the rows finds `recall` of the positives, `lift` times as many as chance would.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 0, 0], "s": [0.9, 0.3, 0.3, 0.3]})
    >>> scored.select(pe.gain_curve("y", "s")).unnest("gain_curve").rows()
    [(inf, 0.0, 0.0, None), (0.9, 0.25, 1.0, 4.0), (0.3, 1.0, 1.0, 1.0)]
    """
    return _AtThresholds(Scores(y_true, y_score, **options), CURVES["gain"])


@expression
def calibration_curve(
    y_true: Column,
    y_score: Column,
    *,
    n_bins: int = 10,
    strategy: Strategy = "uniform",
    **options: Unpack[ScoreOptions],
) -> Recipe:
    """A struct `bin_start, bin_end, predicted, observed, count` per bin that holds rows, lowest first.

    `predicted` is the bin's mean probability and `observed` its share of positives. `count` is an Int64, or the Float64
    sum of the weights.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 0], "s": [0.75, 0.75, 0.25]})
    >>> scored.select(pe.calibration_curve("y", "s", n_bins=2)).unnest("calibration_curve").rows()
    [(0.0, 0.5, 0.25, 0.0, 1), (0.5, 1.0, 0.75, 0.5, 2)]
    """
    require_bins(n_bins, strategy)
    reader = Probabilities(y_true, y_score, **options)
    return Curve(reader, lambda rows: calibration_points(rows, n_bins, strategy))
