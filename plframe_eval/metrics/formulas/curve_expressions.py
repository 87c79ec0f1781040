"""Curves: one struct per threshold, or per bin of probability.

Each function returns a recipe, a reader of the columns with a formula, which `expression` turns into the expression
that users get. All curves over thresholds read one table, `threshold_table`: the `Counts` `tp, fp, fn, tn` of calling
positive the rows at or above each distinct score. `CURVES` says what each makes of those counts, written `c`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Unpack

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.guard import Check
from plframe_eval.inputs.readers import Probabilities, Scores
from plframe_eval.metrics.bins import Strategy, calibration_points, require_bins
from plframe_eval.metrics.declaration import expression
from plframe_eval.metrics.order.score_counts import Counts, at_thresholds, threshold_table
from plframe_eval.metrics.parameters import ScoreOptions
from plframe_eval.metrics.recipes import FromGroup, Recipe


@dataclass(frozen=True)
class CurveKind:
    """A curve with a point per threshold."""

    fields: Callable[[Counts], dict[str, pl.Expr]]
    """The fields after `threshold`, elementwise in the counts, which may be integers."""
    sentinel: bool = True
    """Whether it starts at the threshold infinity, where nothing is called positive."""
    count: type[pl.DataType] = pl.Float64
    """The type of the counts without weights."""


def _gain(c: Counts) -> dict[str, pl.Expr]:
    share = ratio(c.called, c.total)
    recall = ratio(c.tp, c.positives)
    return {"share": share, "recall": recall, "lift": ratio(recall, share)}


CURVES = {
    "roc": CurveKind(lambda c: {"fpr": ratio(c.fp, c.negatives), "tpr": ratio(c.tp, c.positives)}),
    "pr": CurveKind(lambda c: {"recall": ratio(c.tp, c.positives), "precision": ratio(c.tp, c.called)}, sentinel=False),
    "det": CurveKind(lambda c: {"fpr": ratio(c.fp, c.negatives), "fnr": ratio(c.fn, c.positives)}),
    "gain": CurveKind(_gain),
    "counts": CurveKind(lambda c: {"tp": c.tp, "fp": c.fp, "fn": c.fn, "tn": c.tn}, sentinel=False, count=pl.Int64),
}


@expression
def threshold_counts(y_true: Column, y_score: Column, **options: Unpack[ScoreOptions]) -> Recipe:
    """The confusion matrix at every threshold: a struct `threshold, tp, fp, fn, tn` per distinct score, highest first.

    The counts are Int64s, or Float64 sums of the weights. A row of weight zero adds no threshold.

    Returns
    -------
    pl.Expr
        A row for each threshold, a struct `threshold, tp, fp, fn, tn`. In `group_by`, a list of them for each group.

    See Also
    --------
    confusion_matrix : At one threshold.
    best_threshold : Chooses one by a metric.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1], "s": [0.9, 0.6, 0.3]})
    >>> scored.select(pe.threshold_counts("y", "s")).unnest("threshold_counts").rows()
    [(0.9, 1, 0, 1, 1), (0.6, 1, 1, 1, 0), (0.3, 2, 1, 0, 0)]
    """
    return _AtThresholds(Scores(y_true, y_score, **options), CURVES["counts"])


@expression
def roc_curve(y_true: Column, y_score: Column, **options: Unpack[ScoreOptions]) -> Recipe:
    """The ROC curve: a struct `threshold, fpr, tpr` per distinct score, highest first, after the point `inf, 0, 0`.

    The rate of a class that does not occur is null. No rows give no points.

    Returns
    -------
    pl.Expr
        A row for each point, a struct `threshold, fpr, tpr`. In `group_by`, a list of them for each group.

    See Also
    --------
    roc_auc : The area under it.
    curves : For several models, slices and frames beyond memory.

    References
    ----------
    scikit-learn's user guide, "Metrics and scoring", section "Receiver operating characteristic (ROC)".

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1], "s": [0.9, 0.6, 0.3]})
    >>> scored.select(pe.roc_curve("y", "s")).unnest("roc_curve").rows()
    [(inf, 0.0, 0.0), (0.9, 0.0, 0.5), (0.6, 1.0, 0.5), (0.3, 1.0, 1.0)]
    """
    return _AtThresholds(Scores(y_true, y_score, **options), CURVES["roc"])


@expression
def pr_curve(y_true: Column, y_score: Column, **options: Unpack[ScoreOptions]) -> Recipe:
    """The precision-recall curve: a struct `threshold, recall, precision` per distinct score, highest first.

    Recall is null without positives.

    Returns
    -------
    pl.Expr
        A row for each point, a struct `threshold, recall, precision`. In `group_by`, a list of them for each group.

    See Also
    --------
    average_precision : The area under it.
    curves : For several models, slices and frames beyond memory.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1], "s": [0.9, 0.6, 0.3]})
    >>> scored.select(pe.pr_curve("y", "s")).unnest("pr_curve").rows()
    [(0.9, 0.5, 1.0), (0.6, 0.5, 0.5), (0.3, 1.0, 0.6666...)]
    """
    return _AtThresholds(Scores(y_true, y_score, **options), CURVES["pr"])


@expression
def det_curve(y_true: Column, y_score: Column, **options: Unpack[ScoreOptions]) -> Recipe:
    """The detection error tradeoff (DET) curve, of false alarms against misses.

    It has a struct `threshold, fpr, fnr` per distinct score, highest first, after the point `inf, 0, 1`. The rate of a
    class that does not occur is null.

    Returns
    -------
    pl.Expr
        A row for each point, a struct `threshold, fpr, fnr`. In `group_by`, a list of them for each group.

    See Also
    --------
    roc_curve : With recall in place of the miss rate.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 1], "s": [0.9, 0.6, 0.3]})
    >>> scored.select(pe.det_curve("y", "s")).unnest("det_curve").rows()
    [(inf, 0.0, 1.0), (0.9, 0.0, 0.5), (0.6, 1.0, 0.5), (0.3, 1.0, 0.0)]
    """
    return _AtThresholds(Scores(y_true, y_score, **options), CURVES["det"])


@expression
def gain_curve(y_true: Column, y_score: Column, **options: Unpack[ScoreOptions]) -> Recipe:
    """The cumulative gain and lift curve.

    It has a struct `threshold, share, recall, lift` per distinct score, highest first, after the point `inf, 0, 0,
    null`.

    Acting on the top `share` of the rows finds `recall` of the positives, `lift` times as many as chance would.

    Returns
    -------
    pl.Expr
        A row for each point, a struct `threshold, share, recall, lift`. In `group_by`, a list of them for each group.

    See Also
    --------
    lift_table : The same in bins of equal size.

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
    """The reliability curve: a struct `bin_start, bin_end, predicted, observed, count` per bin, lowest first.

    `predicted` is the bin's mean probability and `observed` its share of positives. `count` is an Int64, or the Float64
    sum of the weights. Empty bins are left out. A "quantile" bin starts and ends at its least and greatest probability.

    Returns
    -------
    pl.Expr
        A row for each bin, a struct `bin_start, bin_end, predicted, observed, count`. In `group_by`, a list of them for
        each group.

    See Also
    --------
    calibration_error : Its gaps as one number.
    curves : For several models, slices and frames beyond memory.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 0], "s": [0.75, 0.75, 0.25]})
    >>> scored.select(pe.calibration_curve("y", "s", n_bins=2)).unnest("calibration_curve").rows()
    [(0.0, 0.5, 0.25, 0.0, 1), (0.5, 1.0, 0.75, 0.5, 2)]
    """
    require_bins(n_bins, strategy)
    reader = Probabilities(y_true, y_score, **options)
    return FromGroup(reader, lambda rows: calibration_points(rows, n_bins, strategy), is_list=True)


@dataclass(frozen=True, eq=False)
class _AtThresholds(Recipe):
    """The recipe of a curve over thresholds. Its value is the table of counts, of which `checked` makes the points."""

    curve: CurveKind
    is_list: bool = field(default=True, kw_only=True)

    def value(self, rows: Rows) -> pl.Expr:
        return threshold_table(rows, sentinel=self.curve.sentinel)

    def checked(self, rows: Rows, value: pl.Expr, checks: Sequence[Check]) -> pl.Expr:
        return at_thresholds(rows, super().checked(rows, value, checks), self.curve.fields, self.curve.count)
