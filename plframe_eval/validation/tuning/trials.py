"""Every candidate's score on every split. The linear models go together, and share what they read."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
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
from plframe_eval.models.learner import Learner
from plframe_eval.models.linear.blas import blas_threads_for
from plframe_eval.models.linear.feature_matrix import RowBlock, layout_of
from plframe_eval.models.linear.least_squares import squared_errors
from plframe_eval.models.linear.linear_models import LinearModel, Logistic, solve_all
from plframe_eval.models.linear.moments import moments_of, triangle
from plframe_eval.models.linear.solution import Solution
from plframe_eval.models.predictor import Predictor
from plframe_eval.splits.plans.plan import Split
from plframe_eval.validation import jobs
from plframe_eval.validation.nesting import predicted, title
from plframe_eval.validation.scoring import Scorer
from plframe_eval.validation.tuning.candidates import Candidate
from plframe_eval.validation.tuning.scored_blocks import BLOCKS, blocks_of

# A score, None where it is undefined, or why there is none.
Outcome: TypeAlias = float | Exception | None

# The number of predictions to hold at once, where there is a choice.
_MOST_HELD = 2**23
# Planning costs more per column the more there are, so more candidates than this are scored as groups of one column.
_MOST_COLUMNS = 24


class Score(NamedTuple):
    """What one fit came to. `by_block` has its value in each block of the test rows, if there are blocks."""

    outcome: Outcome
    seconds: float
    by_block: Sequence[float | None] = ()

    def away_from(self, best: float) -> "Score":
        """Its values' distances from the metric's best value."""
        outcome = abs(self.outcome - best) if isinstance(self.outcome, float) else self.outcome
        return Score(outcome, self.seconds, [None if one is None else abs(one - best) for one in self.by_block])


@dataclass(frozen=True, eq=False)
class Trial:
    """A candidate, and its scores by the number of the split. A race leaves some out."""

    candidate: Candidate
    scores: dict[int, Score] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return sum(score.seconds for score in self.scores.values())


def scores_of(
    learners: Sequence[Learner[Predictor]],
    rows: FitRows,
    splits: Sequence[Split],
    scorer: Scorer,
    n_jobs: int,
    in_blocks: bool,
) -> list[list[Score]]:
    """For each learner, its score on each split. `in_blocks` says that their cells are cut into blocks."""
    found: dict[tuple[int, int], Score] = {}
    if linear := {at: learner for at, learner in enumerate(learners) if isinstance(learner, LinearModel)}:
        # A metric that refuses some candidate's predictions would take the others with it: those then go singly.
        with suppress(InputError), blas_threads_for(layout_of(rows.table).width):
            for number, row in enumerate(_together(list(linear.values()), rows, splits, scorer, in_blocks)):
                found.update(zip([(at, number) for at in linear], row, strict=True))

    left = [(at, number) for at in range(len(learners)) for number in range(len(splits)) if (at, number) not in found]
    if left:
        fits = [(learners[at], splits[number]) for at, number in left]
        found.update(zip(left, _singly(fits, rows, scorer, n_jobs, in_blocks), strict=True))
    if (best := scorer.metrics[0].best) is not None:
        found = {key: score.away_from(best) for key, score in found.items()}
    return [[found[at, number] for number in range(len(splits))] for at in range(len(learners))]


def _singly(
    fits: Sequence[tuple[Learner[Predictor], Split]], rows: FitRows, scorer: Scorer, n_jobs: int, in_blocks: bool
) -> list[Score]:
    # Planning a query takes longer than a small fit, so few predictions wait to be scored in one.
    waits = sum(split.size("test") for _, split in fits) <= _MOST_HELD // 4

    def attempt(fit: tuple[Learner[Predictor], Split]) -> tuple[Sequence[pl.DataFrame | Outcome], float]:
        """The predictions or their outcomes, of the test rows and then of each block; and the seconds."""
        (learner, split), start = fit, time.perf_counter()
        try:
            fitted, test = learner._fit(rows.part(split, "fit")), rows.part(split, "test")
            made = predicted(fitted, test)
            seconds, frames = time.perf_counter() - start, [scorer.beside_truth(made, test)]
            if in_blocks:
                blocks = pl.Series(split.cells.codes[test.positions()] % BLOCKS)
                frames += [frames[0].filter(blocks == block) for block in range(BLOCKS)]
            pending = [frame if frame.height else None for frame in frames]
            return pending if waits else settled([pending])[0], seconds
        except Exception as error:
            # The traceback would keep each failed fit's rows alive.
            return [error.with_traceback(None)], time.perf_counter() - start

    def settled(pending: Sequence[Sequence[pl.DataFrame | Outcome]]) -> list[list[Outcome]]:
        values = iter(scored([one for row in pending for one in row if isinstance(one, pl.DataFrame)]))
        return [[next(values) if isinstance(one, pl.DataFrame) else one for one in row] for row in pending]

    def scored(frames: list[pl.DataFrame]) -> list[Outcome]:
        """Halves the list until what the metric refuses stands alone."""
        try:
            return list(scorer.values(frames)) if len({frame.width for frame in frames}) == 1 else halved(frames)
        except Exception as error:
            return [error] if len(frames) == 1 else halved(frames)

    def halved(frames: list[pl.DataFrame]) -> list[Outcome]:
        return scored(frames[: len(frames) // 2]) + scored(frames[len(frames) // 2 :]) if frames else []

    pending, times = zip(*jobs.run(attempt, fits, n_jobs=n_jobs, progress=title(rows)), strict=True)
    return [
        Score(whole, seconds, [None if isinstance(one, Exception) else one for one in by_block])
        for (whole, *by_block), seconds in zip(settled(pending), times, strict=True)
    ]


def _together(
    models: Sequence[LinearModel], rows: FitRows, splits: Sequence[Split], scorer: Scorer, in_blocks: bool
) -> list[list[Score]]:
    """For each split, each model's score. They share their time equally."""
    start, solved = time.perf_counter(), solve_all(models, [rows.part(split, "fit") for split in splits])
    tests, step = [rows.part(split, "test") for split in splits], 1 + BLOCKS * in_blocks
    if in_blocks:
        tests = [part for test in tests for part in (test, *blocks_of(test))]
    usable = [{at: one for at, one in enumerate(row) if isinstance(one, Solution)} for row in solved]
    usable = [solutions for solutions in usable for _ in range(step)]
    formula = recipe_of(scorer.metrics[0]).of_squares
    if formula and not any(isinstance(model, Logistic) for model in models):
        values = [_from_moments(solutions, test, formula) for solutions, test in zip(usable, tests, strict=True)]
    else:
        values = _from_predictions(usable, tests, scorer, step)
    seconds, found = (time.perf_counter() - start) / (len(models) * len(splits)), []
    for number, row in enumerate(solved):
        whole, *by_block = values[number * step : (number + 1) * step]
        outcomes = [one if isinstance(one, InputError) else whole.get(at) for at, one in enumerate(row)]
        found.append([Score(one, seconds, [part.get(at) for part in by_block]) for at, one in enumerate(outcomes)])
    return found


def _from_moments(
    solutions: dict[int, Solution], test: FitRows, formula: Callable[..., float | None]
) -> dict[int, float | None]:
    """Each solution's score by a metric of squared errors. They follow from the test rows' moments, already read."""
    moments, values = moments_of(test), dict[int, float]()
    if moments is None:
        return {}
    spread = float(triangle(moments.factor[:, [0, layout_of(test.table).target]])[1, 1] ** 2)
    for design in {solution.design for solution in solutions.values()}:
        members = [at for at, solution in solutions.items() if solution.design is design]
        values.update(zip(members, squared_errors([solutions[at] for at in members], moments).tolist(), strict=True))
    return {at: formula(errors, moments.weight, spread) for at, errors in values.items()}


def _from_predictions(
    solutions: Sequence[dict[int, Solution]], tests: Sequence[FitRows], scorer: Scorer, step: int
) -> list[dict[int, float | None]]:
    """One pass predicts every split's test rows with all of its solutions, if the predictions need not all be held.

    A mean is combined from the means of chunks. Any other metric needs a split's rows together, so past the limit
    each split takes a pass of its own. Every `step`-th of `tests` is a split's, and those between are its blocks.
    """
    table, by = tests[0].table, unused_name("split", scorer.names)
    names = {at: unused_name(f"candidate {at}", scorer.names) for row in solutions for at in row}
    is_mean = recipe_of(scorer.metrics[0]).is_mean
    # A mean is combined from blocks as from chunks, so a split's rows are predicted once, each under its block.
    stride = step if is_mean else 1
    live = {number: _Predictors(row, names) for number, row in enumerate(solutions) if row and number % stride == 0}
    most_rows = _MOST_HELD // max(len(names), 1)

    def chunks(numbers: Iterable[int], most: float) -> Iterator[pl.DataFrame]:
        held: list[pl.DataFrame] = []
        for positions, batch in table.batches([*table.task.features, *scorer.names], BATCH_ROWS):
            block, truth = layout_of(table).block(batch), pick(batch, scorer.names)
            for number in numbers:
                counts = tests[number].counts(positions)
                if counts is not None and counts.any():
                    chosen, cells = listed(counts), tests[number].cells
                    keys = np.full(len(chosen), number, np.int32)
                    if stride > 1 and cells is not None:
                        keys += 1 + cells.codes[positions][chosen] % BLOCKS
                    split = pl.Series(by, keys)
                    held.append(side_by_side([*truth[chosen], *live[number].columns(block.take(chosen)), split]))
            if sum(map(len, held)) > most:
                yield pl.concat(held)
                held = []
        if held:
            yield pl.concat(held)

    if is_mean:
        passes = [chunks(live, most_rows)]
    elif sum(test.size() for test in tests) <= most_rows:
        passes = [chunks(live, math.inf)]
    else:
        passes = [chunks([number], math.inf) for number in live]
    found: dict[tuple[int, str], list[tuple[float, float]]] = defaultdict(list)
    for chunk in chain.from_iterable(passes):
        sizes = np.bincount(chunk.get_column(by).to_numpy(), scorer.task.weights(chunk))
        for number, name, value in _scores(chunk, list(names.values()), by, scorer):
            for part in {number, number - number % stride}:
                found[part, name].append((value, sizes[number]))
        del chunk  # Or it would be held while the next is made.
    return [{at: _mean(found[number, name]) for at, name in names.items()} for number in range(len(tests))]


def _scores(chunk: pl.DataFrame, names: Sequence[str], by: str, scorer: Scorer) -> Iterator[tuple[int, str, float]]:
    """The split, the column's name and the value, wherever the metric of a column of predictions is defined."""
    if len(names) <= _MOST_COLUMNS:
        yield from scorer.scores(chunk, names, by=by).select(by, "model", "value").drop_nulls().iter_rows()
        return
    splits, step = chunk.get_column(by).to_numpy(), max(_MOST_HELD // 8 // chunk.height, 1)
    count, truth = int(splits.max()) + 1, pick(chunk, scorer.names)
    for start in range(0, len(names), step):
        some = names[start : start + step]
        stacked = pl.concat([chunk.get_column(name) for name in some], rechunk=True).alias(some[0])
        keys = pl.Series(by, (count * np.arange(len(some))[:, None] + splits).ravel())
        frame = side_by_side([*truth[np.tile(np.arange(chunk.height), len(some))], stacked, keys])
        for key, value in scorer.scores(frame, some[:1], by=by).select(by, "value").drop_nulls().iter_rows():
            yield key % count, some[key // count], value


def _mean(weighted: Sequence[tuple[float, float]]) -> float | None:
    if len(weighted) < 2:
        return weighted[0][0] if weighted else None
    values, weights = zip(*weighted, strict=True)
    return float(np.average(values, weights=weights))


class _Predictors:
    """One split's solutions as a single matrix. A candidate that has none there borrows one, whose score is dropped."""

    def __init__(self, solutions: dict[int, Solution], names: dict[int, str]) -> None:
        stand_in = next(iter(solutions.values()))
        self.solutions = {name: solutions.get(at, stand_in) for at, name in names.items()}
        matrices = [one.design.from_layout(one.coefficients) for one in self.solutions.values()]
        self.matrix, self.ends = np.concatenate(matrices), np.cumsum([len(matrix) for matrix in matrices])

    def columns(self, block: RowBlock) -> Iterator[pl.Series]:
        linear = np.split(block.times(self.matrix), self.ends[:-1])
        for (name, solution), values in zip(self.solutions.items(), linear, strict=True):
            made, task = solution.predictions(values), solution.design.layout.task
            yield (pl.Series(made) if made.ndim == 1 else class_struct(task.class_names, made)).alias(name)
