"""Fitting candidates on splits and scoring them. The linear models go together, and share what they read.

`FitRows` are the rows that the search may use; `rows.sides(split)` are the training and the test rows of one of their
splits. The `Scorer` holds the metric, and its `names` are the columns that the metric reads beside a prediction. A
`Solution` is a linear model's coefficients on one split.

A search may also want a score for each *section* of the test rows. A row's section is then the number of its cell, such
as its fold, modulo the number of sections. The *parts* of a split are its test rows, followed by any such sections.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.inputs.columns import unused_name
from plframe_eval.metrics.declaration import recipe_of
from plframe_eval.models.data.fit_rows import FitRows, listed
from plframe_eval.models.data.table import BATCH_ROWS, pick, side_by_side
from plframe_eval.models.data.task import class_struct
from plframe_eval.models.linear.blas import blas_threads_for
from plframe_eval.models.linear.design import Solution
from plframe_eval.models.linear.feature_matrix import RowBlock, layout_of
from plframe_eval.models.linear.least_squares import squared_errors
from plframe_eval.models.linear.linear_models import LinearModel, Logistic, solve_all
from plframe_eval.models.linear.moments import moments_of
from plframe_eval.models.linear.triangles import triangle
from plframe_eval.splits.plans.plan import Split
from plframe_eval.validation import jobs
from plframe_eval.validation.scoring import MOST_WAITING_ROWS, Scorer
from plframe_eval.validation.tuning.scoreboard import Score, Trial

# A metric's value, None where it is undefined, or the error that prevented it.
Outcome: TypeAlias = float | Exception | None
# The metric's values on one part, by the name of the solution.
_Values: TypeAlias = dict[str, float | None]

# The number of predictions to hold at once, where there is a choice.
_MOST_HELD = 2**23
# Planning costs more per column the more there are, so more candidates than this are scored as groups of one column.
_MOST_COLUMNS = 24


class _Part(NamedTuple):
    """Some test rows, and their split's solutions, each by a name for its candidate that no column has."""

    rows: FitRows
    solutions: dict[str, Solution]


@dataclass(frozen=True)
class SplitScorer:
    """Scores candidates on the `splits` of some `rows`. `n_sections` is 0 unless the sections are wanted too."""

    rows: FitRows
    splits: Sequence[Split]
    scorer: Scorer
    n_sections: int
    n_jobs: int

    def fill(self, trials: Sequence[Trial], numbers: Iterable[int]) -> None:
        """Give each trial, in its `scores`, those that it lacks on the splits of these numbers."""
        numbers = [number for number in numbers if any(number not in trial.scores for trial in trials)]
        linear = {trial: model for trial in trials if isinstance(model := trial.candidate.learner, LinearModel)}
        # Inside a pipeline each split has a table of its own, and otherwise all of them share one.
        by_table = [numbers] if self.rows.preparation is None else [[number] for number in numbers]
        for sharing in by_table if linear and numbers and not self.scorer.learns else ():
            # If the metric refuses one candidate's predictions, none gets a score here, and they all go singly.
            with suppress(InputError):
                training, _ = self.rows.sides(self.splits[sharing[0]])
                with blas_threads_for(layout_of(training.table).factor_width):
                    replace(self, rows=replace(self.rows, table=training.table))._fill_together(linear, sharing)
        # Split by split, since only the latest few splits' features from a pipeline's steps are kept.
        if fits := [(trial, number) for number in numbers for trial in trials if number not in trial.scores]:
            self._fill_singly(fits)

    def _score(self, outcomes: Sequence[Outcome], seconds: float) -> Score:
        """From the outcomes of a split's parts. A metric that is best at neither end counts by its distance from it."""
        best = self.scorer.metrics[0].best
        values = [
            None if isinstance(outcome, Exception | None) else outcome if best is None else abs(outcome - best)
            for outcome in outcomes
        ]
        return Score(values[0], seconds, values[1:], outcomes[0] if isinstance(outcomes[0], Exception) else None)

    def _fill_singly(self, fits: Sequence[tuple[Trial, int]]) -> None:
        """Fit each trial on the split of that number."""
        can_wait = sum(self.splits[number].size("test") for _, number in fits) <= MOST_WAITING_ROWS

        def attempt(fit: tuple[Trial, int]) -> tuple[Sequence[pl.DataFrame | Outcome], float]:
            """For each part, its predictions or else their outcome; and the seconds that it took to make them."""
            trial, number = fit
            split = self.splits[number]
            start = time.perf_counter()
            try:
                training, test = self.rows.sides(split)
                predictions = trial.candidate.learner._fit_to_test(training, test)._predict_tested(test)
                seconds = time.perf_counter() - start
                parts = [self.scorer.beside_truth(predictions, test)]
                if self.n_sections:
                    sections = split.cells.codes[test.positions()] % self.n_sections
                    parts += [parts[0].filter(sections == section) for section in range(self.n_sections)]
                pending = [part if part.height else None for part in parts]
                return pending if can_wait else self._outcomes(pending), seconds
            except Exception as error:
                # The traceback would keep each failed fit's rows alive.
                return [error.with_traceback(None)], time.perf_counter() - start

        attempts = jobs.run(attempt, fits, n_jobs=self.n_jobs, progress=self.rows.title)
        outcomes = iter(self._outcomes([part for parts, _ in attempts for part in parts]))
        for (trial, number), (parts, seconds) in zip(fits, attempts, strict=True):
            trial.scores[number] = self._score([next(outcomes) for _ in parts], seconds)

    def _outcomes(self, pending: Sequence[pl.DataFrame | Outcome]) -> list[Outcome]:
        """The list, with the metric's outcome in the place of each frame of predictions."""
        frames = [item for item in pending if isinstance(item, pl.DataFrame)]
        try:
            values = iter(self.scorer.values(frames) if frames else ())
            return [next(values) if isinstance(item, pl.DataFrame) else item for item in pending]
        except Exception as error:
            # Halve the list until frames with other columns are apart, and what the metric refuses stands alone.
            half = len(pending) // 2
            return self._outcomes(pending[:half]) + self._outcomes(pending[half:]) if half else [error]

    def _fill_together(self, linear: dict[Trial, LinearModel], numbers: Sequence[int]) -> None:
        """Solve the trials' linear models on all of these splits at once. They share the time equally."""
        start = time.perf_counter()
        models = list(linear.values())
        names = [unused_name(f"candidate {at}", self.scorer.names) for at in range(len(models))]
        solved = solve_all(models, [self.rows.part(self.splits[number], "fit") for number in numbers])

        parts = []
        for number, answers in zip(numbers, solved, strict=True):
            test = self.rows.part(self.splits[number], "test")
            solutions = {
                name: answer for name, answer in zip(names, answers, strict=True) if isinstance(answer, Solution)
            }
            parts.append(_Part(test, solutions))
            for section in range(self.n_sections):
                is_inside = np.arange(test.cells.count) % self.n_sections == section
                parts.append(_Part(replace(test, copies=test.copies * is_inside), solutions))
        formula = recipe_of(self.scorer.metrics[0]).of_squares
        if formula and not any(isinstance(model, Logistic) for model in models):
            values = [_from_moments(*part, formula) for part in parts]
        else:
            values = self._from_predictions(parts, names)

        seconds = (time.perf_counter() - start) / (len(models) * len(numbers))
        n_parts = 1 + self.n_sections
        for at, number in enumerate(numbers):
            of_split = values[at * n_parts : (at + 1) * n_parts]
            for trial, name, answer in zip(linear, names, solved[at], strict=True):
                outcomes = [answer] if isinstance(answer, InputError) else [part.get(name) for part in of_split]
                trial.scores[number] = self._score(outcomes, seconds)

    def _from_predictions(self, parts: Sequence[_Part], names: Sequence[str]) -> list[_Values]:
        """For each part, the value of each of its solutions, from predictions that need not all be held at once.

        One pass predicts every part with all of its solutions. A mean is combined from the means of chunks. Any other
        metric needs a part's rows together, so past the limit each part takes a pass of its own.
        """
        table = self.rows.table
        scorer = self.scorer
        by = unused_name("part", scorer.names)
        is_mean = recipe_of(scorer.metrics[0]).is_mean
        # A mean is combined from sections as from chunks, so a split's rows are predicted once, each under its section.
        step = 1 + self.n_sections if is_mean else 1
        predictors = {
            at: _predictor(part.solutions, names) for at, part in enumerate(parts) if part.solutions and at % step == 0
        }
        most_rows = _MOST_HELD // len(names)

        def chunks(predicted_parts: Iterable[int], limit: float) -> Iterator[pl.DataFrame]:
            """One pass over the rows: the truth, the predictions and the part, whenever over `limit` rows are held."""
            held: list[pl.DataFrame] = []
            for positions, batch in table.batches([*table.task.features, *scorer.names], BATCH_ROWS):
                features = layout_of(table).block(batch)
                truth = pick(batch, scorer.names)
                for at in predicted_parts:
                    chosen = listed(parts[at].rows.counts(positions))
                    if len(chosen):
                        keys = np.full(len(chosen), at, np.int32)
                        if step > 1:
                            keys += 1 + parts[at].rows.cells.codes[positions][chosen] % self.n_sections
                        predictions = predictors[at](features.take(chosen))
                        held.append(side_by_side([*truth[chosen], *predictions, pl.Series(by, keys)]))
                if sum(map(len, held)) > limit:
                    yield pl.concat(held)
                    held = []
            if held:
                yield pl.concat(held)

        if is_mean or sum(part.rows.size() for part in parts) <= most_rows:
            passes = [chunks(predictors, most_rows)]
        else:
            passes = [chunks([at], math.inf) for at in predictors]
        totals: dict[Hashable, float] = defaultdict(float)
        weights = totals.copy()
        for chunk in chain.from_iterable(passes):
            sizes = np.bincount(chunk[by].to_numpy(), scorer.task.weights(chunk)).tolist()
            for key, name, value in _column_scores(chunk, names, by, scorer):
                weight = sizes[key] if is_mean else 1
                for at in {key, key - key % step}:
                    totals[at, name] += weight * value
                    weights[at, name] += weight
            del chunk  # Or it would be held while the next is made.
        return [
            {name: totals[at, name] / weights[at, name] for name in names if weights[at, name]}
            for at in range(len(parts))
        ]


def _from_moments(test: FitRows, solutions: dict[str, Solution], formula: Callable[..., float | None]) -> _Values:
    """Each solution's value by a metric of squared errors, from the test rows' sums of products, which are known.

    `formula` takes the sum of squared errors, the total weight, and the target's sum of squares about its mean.
    """
    moments = moments_of(test)
    if moments is None:
        return {}
    total_squares = float(triangle(moments.factor[:, [0, layout_of(test.table).target]])[1, 1] ** 2)
    values = {}
    for design in {solution.design for solution in solutions.values()}:
        names = [name for name in solutions if solutions[name].design is design]
        errors = squared_errors([solutions[name] for name in names], moments)
        for name, squares in zip(names, errors.tolist(), strict=True):
            values[name] = formula(squares, moments.weight, total_squares)
    return values


def _predictor(solutions: dict[str, Solution], names: Sequence[str]) -> Callable[[RowBlock], Iterator[pl.Series]]:
    """A function from features to a column of predictions for each name, which takes one product of matrices.

    All parts need the same columns, so a candidate without a solution borrows one, whose score is not used.
    """
    stand_in = next(iter(solutions.values()))
    filled = [solutions.get(name, stand_in) for name in names]
    coefficients = [solution.design.from_layout(solution.coefficients) for solution in filled]
    matrix = np.concatenate(coefficients)
    ends = np.cumsum(list(map(len, coefficients)))

    def predict(features: RowBlock) -> Iterator[pl.Series]:
        for name, solution, linear in zip(names, filled, np.split(features.times(matrix), ends[:-1]), strict=True):
            values = solution.predictions(linear)
            class_names = solution.design.layout.task.class_names
            yield pl.Series(name, values if values.ndim == 1 else class_struct(class_names, values))

    return predict


def _column_scores(
    chunk: pl.DataFrame, names: Sequence[str], by: str, scorer: Scorer
) -> Iterator[tuple[int, str, float]]:
    """The key in the column `by`, the name of a column of predictions and its value, wherever the metric is defined."""
    if len(names) <= _MOST_COLUMNS:
        yield from scorer.scores(chunk, names, by=by).select(by, "model", "value").drop_nulls().iter_rows()
        return
    keys = chunk[by].to_numpy()
    n_keys = int(keys.max()) + 1
    # Stacked, each prediction has a copy of its truth and a key beside it.
    at_once = max(_MOST_HELD // 8 // chunk.height, 1)
    for start in range(0, len(names), at_once):
        some = names[start : start + at_once]
        predictions = pl.concat(map(chunk.get_column, some), rechunk=True)
        joint_keys = pl.Series(by, (n_keys * np.arange(len(some))[:, None] + keys).ravel())
        truth = pl.concat([pick(chunk, scorer.names)] * len(some), rechunk=True)
        scores = scorer.scores(truth.hstack([predictions, joint_keys]), some[:1], by=by)
        for key, value in scores.select(by, "value").drop_nulls().iter_rows():
            yield key % n_keys, some[key // n_keys], value
