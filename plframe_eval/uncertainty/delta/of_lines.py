"""The influence of rows on a coefficient of a logistic line: the step that Newton's method takes for a row's residual.

Its squares add up to the sandwich variance, which holds even where the line is not the true curve. A `Measure` is one
metric of one model, and an `Influence` holds its value in each slice, with an expression for how far each row moves it.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.survey import Findings
from plframe_eval.metrics.bins import log_odds
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.metrics.logistic_lines import FromLogisticLine, newton_step
from plframe_eval.uncertainty.delta.influence import Influence, PlannedInfluence, of_slice, typical_by_class
from plframe_eval.uncertainty.delta.slopes import evaluated
from plframe_eval.uncertainty.variance.variability import Variability


@dataclass(frozen=True, eq=False)
class LineInfluence(Influence):
    """The influence on a coefficient, with what a sample that has few of one outcome fails to show."""

    model_error: Array
    """The standard error if the rows are independent and the line is true."""

    def margins(self, variability: Variability, bounds: Bounds, tail: float) -> tuple[Array, Variability]:
        # A line passes close to the few positives that it was fitted to, so their residuals understate the error.
        widened = replace(variability, error=np.maximum(variability.error, self.model_error))
        return super().margins(widened, bounds, tail)


class InterceptInfluence(LineInfluence):
    """The influence on an intercept, which for a rare outcome is the logarithm of its count, less a constant."""

    def margins(self, variability: Variability, bounds: Bounds, tail: float) -> tuple[Array, Variability]:
        # A count's skewness equals its relative error, and the logarithm undoes that much. Clusters may add more.
        skew = variability.skew - variability.skew.clip(-variability.error, variability.error)
        return super().margins(replace(variability, skew=skew), bounds, tail)


def of_line(request: Request, plan: Measures, measure: Measure, name: str) -> PlannedInfluence:
    """Plan the influence on the slope or the intercept of each slice's line."""
    survey = request.survey
    rows = measure.rows
    assert isinstance(measure.recipe, FromLogisticLine)
    has_slope = measure.recipe.has_slope
    line_fit = plan.lines[measure.recipe]
    counted = True if rows.counted is None else rows.counted
    n_rarer = pl.min_horizontal(survey.recorder.count(outcome & counted) for outcome in (rows.truth, ~rows.truth))
    typical_weight = pl.min_horizontal(typical_by_class(survey, rows))
    survey.want(n_rarer)

    def influence(findings: Findings) -> Influence:
        lines, sums = line_fit.fits(findings)
        position = 1 if has_slope else 0
        by_residual = newton_step(sums, 1.0, 0.0, has_slope=has_slope)[position]
        by_residual_x = newton_step(sums, 0.0, 1.0, has_slope=has_slope)[position]
        x = log_odds(rows.prediction) - of_slice(lines.centre)
        chance = 1 / (1 + (-of_slice(lines.level) - of_slice(lines.slope) * x).exp())
        residual = rows.weight_or_one * (rows.truth.cast(pl.Float64) - chance)
        of_rows = (residual * (of_slice(by_residual) + of_slice(by_residual_x) * x)).fill_nan(0.0)
        value, weight, rarer = evaluated([line_fit.value, typical_weight, n_rarer], findings.per_slice)
        model_error = np.sqrt(weight * (by_residual_x if has_slope else by_residual))
        if has_slope:
            return LineInfluence(value, [of_rows], model_error, n_rarer=rarer)
        return InterceptInfluence(value, [of_rows], model_error)

    return influence
