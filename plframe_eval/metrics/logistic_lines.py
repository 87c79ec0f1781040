"""The recipe for a coefficient of the logistic regression of the outcome on its predicted log-odds.

Each step of Newton's method needs only a few sums over the rows. So `fitted_lines` fits many groups at once, and does
not care where the sums come from: rows in memory, or a pass over a file. Arrays have an entry for each group, except
those of `Points`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.binding import struct_of
from plframe_eval.metrics.bins import log_odds
from plframe_eval.metrics.recipes import Recipe

Floats: TypeAlias = NDArray[Any]

SUMS = ("loss", "misses", "rest", "residual_x", "variance", "variance_x", "variance_xx")
"""What a step needs of the rows. x is a row's log-odds less its line's centre.

A residual is in two parts: 1 or -1 where the less likely outcome came, and the rest. Misses that cancel would otherwise
round away the small chances that then decide the fit.
"""

# Newton's method squares its error, so a last step that moves no log-odds by more than this leaves only rounding.
_LAST_STEP = 1e-7
# Far from the fit Newton's step can be of any length. It may move the log-odds by this much, or by their own size.
_SAFE_STEP = 4.0
# Fits take about 5 steps, and 30 where the classes barely overlap.
_MOST_STEPS = 200
# A loss that rises by less than this share may do so by rounding alone.
_ROUNDING = 1e-12
# The arrays of so many rows stay in the processor's cache.
_CHUNK = 2**14


class Points(NamedTuple):
    """Rows, or bins of rows: the number of each one's group, its log-odds, and its weight of each outcome."""

    group: Floats
    log_odds: Floats
    positives: Floats
    negatives: Floats


class LogisticLines(NamedTuple):
    """Fitted log-odds are `level + slope * (log_odds - centre)`. Without a fit, the level and the slope are NaN."""

    level: Floats
    slope: Floats
    centre: Floats

    def sums(self, points: Points) -> Floats:
        """By name in `SUMS` and by group, the sums over the points."""
        n_groups = len(self.level)
        sums = np.zeros((len(SUMS), n_groups))
        rows_at_once = max(_CHUNK, n_groups)
        for start in range(0, len(points.group), rows_at_once):
            chunk = Points(*(column[start : start + rows_at_once] for column in points))
            for total, term in zip(sums, self._terms(chunk), strict=True):
                total += term.sum() if n_groups == 1 else np.bincount(chunk.group, term, n_groups)
        return sums

    def _terms(self, points: Points) -> list[Floats]:
        group = 0 if len(self.level) == 1 else points.group
        x = points.log_odds - self.centre[group]
        fitted = self.level[group] + self.slope[group] * x
        is_likely = fitted > 0
        # All follows from the less likely outcome's chance, since 1 less the other's would lose its digits.
        odds = np.exp(-np.abs(fitted))
        likelier_chance = 1 / (1 + odds)
        weight = points.positives + points.negatives
        misses = points.positives * ~is_likely - points.negatives * is_likely
        expected_misses = weight * odds * likelier_chance
        rest = expected_misses * (2.0 * is_likely - 1)
        loss = weight * np.log1p(odds) - misses * fitted
        variance = expected_misses * likelier_chance
        variance_x = variance * x
        return [loss, misses, rest, (misses + rest) * x, variance, variance_x, variance_x * x]


class FittedLines(NamedTuple):
    """Fitted lines, with their `SUMS`."""

    lines: LogisticLines
    sums: Floats


@dataclass(frozen=True, eq=False)
class FromLogisticLine(Recipe):
    """The slope of the line, or the intercept of the line whose slope is held at 1."""

    kind = "fit"
    has_slope: bool

    def value(self, rows: Rows) -> pl.Expr:
        columns = {name: rows.kept(column) for name, column in point_columns(rows).items()}
        return (
            struct_of(columns)
            .implode()
            .map_batches(partial(_of_lists, self.has_slope), pl.Float64, is_elementwise=True)
        )


def point_columns(rows: Rows) -> dict[str, pl.Expr]:
    """The fields of `Points` but for the group."""
    weight = rows.weight_or_one
    return {
        "log_odds": log_odds(rows.prediction),
        "positives": weight * rows.truth,
        "negatives": weight * ~rows.truth,
    }


def coefficient(lines: LogisticLines, *, has_slope: bool) -> pl.Series:
    """The slopes, or else the intercepts."""
    return pl.Series(lines.slope if has_slope else lines.level - lines.centre, dtype=pl.Float64, nan_to_null=True)


def fitted_in_memory(points: Points, n_groups: int, *, has_slope: bool) -> LogisticLines:
    """The line of each group's points."""
    least, most = np.full((2, 2, n_groups), np.nan)
    for outcome, weight in enumerate([points.negatives, points.positives]):
        occurs = np.flatnonzero(weight > 0)
        np.fmin.at(least[outcome], points.group[occurs], points.log_odds[occurs])
        np.fmax.at(most[outcome], points.group[occurs], points.log_odds[occurs])
    return fitted_lines(lambda lines: lines.sums(points), least, most, has_slope=has_slope).lines


@np.errstate(all="ignore")
def fitted_lines(
    sums_at: Callable[[LogisticLines], Floats], least: Floats, most: Floats, *, has_slope: bool
) -> FittedLines:
    """The lines of greatest likelihood, by Newton's method from the line of a calibrated model.

    `least` and `most` are the extreme log-odds, by outcome and group, and NaN for an outcome that does not occur. A fit
    needs both outcomes. A slope also needs them to overlap, or a steeper line would always be better.
    """
    overlap = np.stack([least.max(axis=0), most.min(axis=0)])
    is_running = np.isfinite(overlap[0])
    if has_slope:
        is_running &= (least[0] < most[1]) & (least[1] < most[0])
    # Where a line is steep it crosses 0 in the overlap, so sums about that place lose the fewest digits.
    centre = np.nan_to_num(overlap.mean(axis=0))
    ends = np.stack([least.min(axis=0), most.max(axis=0)]) - centre

    def reach(level_and_slope: Floats) -> Floats:
        """The largest size that such a line has among the group's rows."""
        sizes: Floats = np.abs(level_and_slope[0] + level_and_slope[1] * ends).max(axis=0)
        return sizes

    best = np.stack([centre, np.ones_like(centre)])
    step = np.zeros_like(best)
    sums = np.full((len(SUMS), len(centre)), np.inf)
    fitted = np.full_like(best, np.nan)
    for _step in range(_MOST_STEPS):
        if not is_running.any():
            break
        tried = best + step
        tried_sums = sums_at(LogisticLines(tried[0], tried[1], centre))
        is_better = is_running & (tried_sums[0] <= sums[0] * (1 + _ROUNDING))
        best = np.where(is_better, tried, best)
        sums = np.where(is_better, tried_sums, sums)
        _, misses, rest, residual_x, *_ = sums
        newton = newton_step(sums, misses + rest, residual_x, has_slope=has_slope)
        size = np.maximum(reach(best), _SAFE_STEP)
        has_converged = is_running & (reach(newton) <= _LAST_STEP * size / _SAFE_STEP)
        fitted = np.where(has_converged, best + newton, fitted)
        is_running &= ~has_converged
        step = np.where(is_better, newton * np.minimum(size / reach(newton), 1), step / 2)
    return FittedLines(LogisticLines(fitted[0], fitted[1], centre), sums)


def newton_step(sums: Floats, residual: Floats | float, residual_x: Floats | float, *, has_slope: bool) -> Floats:
    """How far a residual, and that times its x, move the level and the slope of lines that have these `SUMS`."""
    variance, variance_x, variance_xx = sums[-3:]
    if not has_slope:
        return np.stack([residual / variance, np.zeros_like(variance)])
    mean_x = variance_x / variance
    # Where one value of x has nearly all of the variance, rounding could leave no spread or a negative one.
    spread = np.maximum(variance_xx - mean_x * variance_x, _ROUNDING * variance_xx)
    slope = (residual_x - mean_x * residual) / spread
    return np.stack([residual / variance - mean_x * slope, slope])


def _of_lists(has_slope: bool, groups: pl.Series) -> pl.Series:
    """The coefficient of each list of `point_columns`. A null is left for the input's checks to refuse."""
    sizes = groups.list.len().fill_null(0).cast(pl.Int64).to_numpy()
    columns = groups.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
    points = Points(np.arange(len(groups)).repeat(sizes), *(column.to_numpy() for column in columns))
    return coefficient(fitted_in_memory(points, len(groups), has_slope=has_slope), has_slope=has_slope)
