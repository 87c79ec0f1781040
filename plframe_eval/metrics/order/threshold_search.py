"""The search for the threshold at which a label metric is best, among those at which others keep their limits.

A metric's recipe is a reader of its columns with a formula. One whose formula reads only the `Counts` `tp, fp, fn, tn`
can be computed at every threshold from one sort. So can one with `costs` per row, whose mean `threshold_table` carries.
A table inside an expression is one list of structs, and `field(name)` reads a column of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl

from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.guard import Check
from plframe_eval.inputs.readers import Reader, Scores
from plframe_eval.metrics.binding import field
from plframe_eval.metrics.order.score_counts import Counts, OfEveryScore, Positives, at_thresholds, threshold_table
from plframe_eval.metrics.recipes import FromCounts, FromGroup, FromOrder, Recipe

# Values this close, for their size, count as equal, so that rounding does not decide a tie.
_TIE_TOLERANCE = 1e-14
# A limit is often met exactly, as 0.9 is by 900 of 1,000 equal weights, whose running sum is less accurate than that.
_LIMIT_TOLERANCE = 1e-12


class Limit(NamedTuple):
    """The least or the greatest value that a metric may have."""

    recipe: Recipe
    value: float
    is_least: bool


@dataclass(frozen=True, eq=False)
class ThresholdSearch:
    """The label metric to make best, and the limits on others."""

    goal: Recipe
    is_highest: bool
    limits: Sequence[Limit]

    def threshold_recipe(self, columns: Reader) -> Recipe:
        """The recipe of a struct `threshold, value`. Of equally good thresholds, the highest wins."""

        def choose(rows: Rows) -> pl.Expr:
            threshold = field("threshold")
            # Of thresholds that are one Float64, only the last says what that calls positive. They are long integers
            # or decimals, or an infinite score and the infinity that was to call nothing positive.
            is_last = threshold.ne_missing(threshold.shift(-1))
            value = field("value")
            candidate = pl.struct(threshold=threshold, value=pl.when(is_last).then(value))
            is_best = _reaches(value, self._best(value), self.is_highest, _TIE_TOLERANCE)
            return self._candidates(rows).list.eval(candidate).list.agg(pl.element().filter(is_best).first())

        return FromGroup(self._reader(columns), choose)

    def value_recipe(self, columns: Reader) -> Recipe:
        """The recipe of the best value alone. Unless costs are columns, it needs no group in memory."""
        reader = self._reader(columns)
        if reader.extras:
            return FromGroup(reader, self.best_value)
        return Searched(reader, OfEveryScore(self.best_of_steps), self)

    def best_value(self, rows: Rows) -> pl.Expr:
        """The goal's best value in a group of rows; null if no threshold keeps the limits with a defined value."""
        return self._candidates(rows).list.agg(self._best(field("value")))

    @property
    def _recipes(self) -> dict[str, Recipe]:
        """The recipes of the goal and of the limits, each under a name that its costs take."""
        return {"goal": self.goal} | {str(at): limit.recipe for at, limit in enumerate(self.limits)}

    def _reader(self, columns: Reader) -> Reader:
        """One reader for the truth, the scores and the cost columns of all the metrics."""
        extras = {
            f"{name} {option}": cost
            for name, recipe in self._recipes.items()
            for option, cost in recipe.reader.extras.items()
        }
        return _ScoresAndCosts(
            columns.y_true, columns.y_pred, columns.sample_weight, columns.missing, columns.pos_label, extras=extras
        )

    def _best(self, values: pl.Expr) -> pl.Expr:
        return values.max() if self.is_highest else values.min()

    def _if_allowed(self, counts: Counts) -> pl.Expr:
        """The goal's value at a threshold with these counts, or null if a limit is broken there."""
        goal, *limited = (
            recipe.formula(counts) if isinstance(recipe, FromCounts) else field(name)
            for name, recipe in self._recipes.items()
        )
        kept = [
            _reaches(value, limit.value, limit.is_least, _LIMIT_TOLERANCE)
            for value, limit in zip(limited, self.limits, strict=True)
        ]
        return pl.when(*kept).then(goal) if kept else goal

    def _candidates(self, rows: Rows) -> pl.Expr:
        """One list of structs: each `threshold`, from infinity down, and the goal's `value` there if it is allowed."""
        costs = {}
        for name, recipe in self._recipes.items():
            if recipe.costs:
                extras = {option: rows.extras[f"{name} {option}"] for option in recipe.reader.extras}
                costs[name] = recipe.costs(replace(rows, extras=extras))
        entries = threshold_table(rows, sentinel=True, costs=costs).explode(empty_as_null=False)
        return at_thresholds(rows, entries, lambda counts: {"value": self._if_allowed(counts)}).implode()

    def best_of_steps(self, at: Positives) -> pl.Expr:
        """As `best_value`, from the counts at every score, which may come in parts."""
        positives = at.positives.cast(pl.Float64)
        negatives = at.negatives.cast(pl.Float64)
        tp = at.tp.cast(pl.Float64)
        fp = at.fp.cast(pl.Float64)
        at_score = self._if_allowed(Counts(tp, fp, _rest(positives, tp, at), _rest(negatives, fp, at)))
        calling_none = self._if_allowed(Counts(0 * positives, 0 * negatives, positives, negatives))
        best_of: Callable[..., pl.Expr] = pl.max_horizontal if self.is_highest else pl.min_horizontal
        return best_of(at.max(at_score) if self.is_highest else at.min(at_score), calling_none)


@dataclass(frozen=True, eq=False)
class Searched(FromOrder):
    """A best value. An expression takes it from the table of thresholds, as it has no counts at negatives' scores."""

    search: ThresholdSearch

    def value(self, rows: Rows) -> pl.Expr:
        return self.search.best_value(rows)


class _ScoresAndCosts(Scores):
    """Scores, with costs per row as the extras. No threshold's sum of those may overflow."""

    def check_result(self, rows: Rows, value: pl.Expr) -> list[Check]:
        if not rows.extras:
            return []
        message = "the costs sum to more than Float64 arithmetic can hold. Rescale them or the weights."
        most = rows.sum(pl.max_horizontal(map(abs, rows.extras.values())))
        return [Check(most.is_infinite(), lambda: message, {})]


def _reaches(value: pl.Expr, limit: Any, is_least: bool, tolerance: float) -> pl.Expr:
    """Whether the value is at least the limit, if that `is_least`, and otherwise at most, up to rounding."""
    slack = abs(limit) * tolerance
    return value.ge(limit - slack) if is_least else value.le(limit + slack)


def _rest(total: pl.Expr, called: pl.Expr, at: Positives) -> pl.Expr:
    """The weight of a class that is not called positive. Sums of weights in two orders differ in their last digits."""
    rest = total - called
    return pl.when(rest > _LIMIT_TOLERANCE * total).then(rest).otherwise(0.0) if at.weighted else rest
