"""Selection bias: how much of the winner's score is owed to its having been picked for that score.

As in the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (Machine Learning 107, 2018), a winner is
chosen on a resample of the out-of-fold predictions and scored on the rest. The units drawn are whole test sets, which
keeps groups and periods together and takes only the scores. Where those are too few or overlap, the test rows are cut
into *sections*, which are scored apart and drawn instead.

A cell is the rows that have the same role in every split, such as a fold. `FitRows` and `Split` both say which rows
they mean by an entry for each cell. The `Scoreboard` has each candidate's scores; a gain is a score with more as
better.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.inputs.columns import as_expr
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.task import Floats
from plframe_eval.splits.codes import narrow
from plframe_eval.splits.plans.plan import Cells, Split
from plframe_eval.validation.tuning.racing import Race
from plframe_eval.validation.tuning.scoreboard import Scoreboard, means_of

N_SECTIONS = 5
# Each section is this many runs of neighbouring rows: few enough to keep most groups of a sorted frame whole, and
# enough to give every section each class of a frame sorted by its target.
_RUNS = 8
# The more units a resample has, the fewer resamples give a steady mean. So about this many units are drawn in all.
_UNITS_DRAWN = 2000
_LEAST_RESAMPLES = 50
# Test sets that overlap show it among the first few.
_SPLITS_CHECKED = 5


def selection_bias(
    board: Scoreboard, winner: int, preference: Sequence[int], margin: float, race: Race | None, seed: int
) -> float | None:
    """By how much `winner` beats the winners of resamples, where those are scored. None if nothing can be resampled.

    A resample's winner is the first by `preference` that is within `margin` of its best.
    """
    # A race keeps those that started well, so a resample of its finishers alone would be in their favour. It is
    # replayed instead, with those that it dropped.
    by_section = bool(board.trials[winner].scores[0].by_section)
    is_replayed = not by_section and board.repeats == 1 and (board.sound != board.finished).any()
    eligible = board.sound if is_replayed else board.finished
    order = [at for at in preference if eligible[at]]
    place = order.index(winner)
    leads = []
    for gains in _gains_by_unit(board, order, by_section):
        usable = np.isfinite(gains[place])
        if usable.sum() < 2:
            continue
        chosen_on, scored_on = _replay(race, usable) if race and is_replayed else _resamples(usable.sum(), seed)
        gains = gains[:, usable]
        is_known = np.isfinite(gains)
        known = np.where(is_known, gains, 0)
        # A candidate cannot win a resample that needs a score which it lacks.
        means = np.where(~is_known @ (chosen_on + scored_on).T > 0, -np.inf, known @ chosen_on.T)
        winners = (means >= means.max(axis=0) - margin).argmax(axis=0)
        leads.append(((known[place] - known[winners]) * scored_on).sum(axis=1).mean())
    return max(float(np.mean(leads)), 0) if leads else None


def can_resample(splits: Sequence[Split]) -> bool:
    """Whether the test sets can be the units: each repeat has several, which share no row."""
    for numbers in _repeats(splits):
        tested = [splits[number].weights("test") > 0 for number in numbers[:_SPLITS_CHECKED]]
        if len(tested) < 2 or np.sum(tested, axis=0).max() > 1:
            return False
    return True


def cut_into_sections(rows: FitRows, splits: Sequence[Split], query: Sequence[str]) -> tuple[FitRows, list[Split]]:
    """The same rows and splits in finer cells, whose number modulo `N_SECTIONS` is their section.

    The linear models sum up each cell once, so they read no row twice to score the sections. The rows of one ranked
    list, which the `query` columns identify, stay in one section.
    """
    tested = np.flatnonzero(reduce(np.logical_or, (split.mask("test") for split in splits)))
    if query:
        lists = rows.table.source.lazy().select(pl.struct(map(as_expr, query))).collect().to_series()
        runs = lists.gather(tested).rank("dense").to_numpy()
    else:
        runs = np.arange(len(tested)) * (N_SECTIONS * _RUNS) // len(tested)
    sections = np.zeros(rows.table.height, np.uint8)
    sections[tested] = runs % N_SECTIONS

    finer = {}
    for cells in {split.cells for split in splits}:
        codes = narrow(cells.codes.astype(np.int64) * N_SECTIONS + sections, cells.count * N_SECTIONS)
        finer[cells] = Cells(codes, cells.labels.repeat(N_SECTIONS, axis=0), cells.copies.repeat(N_SECTIONS))
    if rows.cells in finer:
        rows = replace(rows, cells=finer[rows.cells], copies=rows.copies.repeat(N_SECTIONS))
    return rows, [
        replace(split, cells=finer[split.cells], available=split.available.repeat(N_SECTIONS)) for split in splits
    ]


def _gains_by_unit(board: Scoreboard, trials: list[int], by_section: bool) -> Iterator[Floats]:
    """For each set of units that is resampled on its own, a row of gains for each of these trials."""
    if by_section:
        values = [[score.by_section for score in board.trials[at].scores.values()] for at in trials]
        yield board.sign * np.array([means_of(np.array(by_split, np.float64).T) for by_split in values])
    elif can_resample(board.splits):
        for numbers in _repeats(board.splits):
            yield board.gains[np.ix_(trials, numbers)]


def _repeats(splits: Sequence[Split]) -> list[list[int]]:
    """The positions of the splits of each repeat. Those of one repeat share their cells."""
    numbers: dict[Cells, list[int]] = {}
    for number, split in enumerate(splits):
        numbers.setdefault(split.cells, []).append(number)
    return list(numbers.values())


def _resamples(n_units: int, seed: int) -> tuple[Floats, Floats]:
    """A row per bootstrap draw: each unit's share of the draw, and its share of what the draw leaves out."""
    n_draws = max(_UNITS_DRAWN // n_units, _LEAST_RESAMPLES)
    picks = np.random.default_rng(seed).integers(n_units, size=(n_draws, n_units))
    counts = np.zeros_like(picks)
    np.add.at(counts, (np.arange(n_draws)[:, None], picks), 1)
    counts = counts[~counts.all(axis=1)]
    return _shares(counts), _shares(counts == 0)


def _replay(race: Race, usable: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """As `_resamples`: each split scores the leader of those raced before it, or of the others of the first few."""
    places = np.argsort(race.order)[usable]
    first = max(race.first, np.sort(places)[1] + 1)
    is_before = (places < np.maximum(places, first)[:, None]) & (places != places[:, None])
    return _shares(is_before), np.eye(len(places))


def _shares(counts: np.ndarray) -> Floats:
    """Each row, divided by its sum."""
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))
