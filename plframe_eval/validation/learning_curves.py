"""Learning curves: each model's scores when it has only a share of each split's training rows.

`Fits` holds the models with their rows and metrics, and runs the `FitJob`s, each one model at one size on one split.
`FitRows` are the rows on one side of a split. They are made fewer by masking rows of their table. A *unit* is what is
kept or left out whole: a row, a group, or all the rows of one time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import ceil
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, public, show
from plframe_eval.inputs.columns import Column, Columns
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.separation import separations
from plframe_eval.models.data.table import Table
from plframe_eval.models.learner import announcing, blamed, warn_each
from plframe_eval.splits.arguments import key_columns
from plframe_eval.splits.codes import Codes
from plframe_eval.splits.plans.plan import enough
from plframe_eval.splits.plans.schemes import Folds, read_columns
from plframe_eval.splits.seeded.dealing import shuffled_rows
from plframe_eval.splits.seeded.fingerprints import shuffled_codes
from plframe_eval.splits.seeded.mixer import stream_of
from plframe_eval.validation.fits import FitJob, Fits
from plframe_eval.validation.jobs import require_jobs
from plframe_eval.validation.scoring import MOST_WAITING_ROWS, Scorer, covers_training

if TYPE_CHECKING:
    from distributed import Client

# One fit's predictions beside their truth, for those of the sides "train" and "test" that have any.
_Sides: TypeAlias = dict[str, pl.DataFrame]
# One fit's values, by side and by the metric's name.
_Scores: TypeAlias = dict[tuple[str, str], float | None]

_SCHEMA = {
    "model": pl.String,
    "size": pl.Float64,
    "n_train": pl.Int64,
    "split": pl.Int32,
    "metric": pl.String,
    "train": pl.Float64,
    "test": pl.Float64,
}


@public
def learning_curve(
    frame: Frame,
    models: ModelLike | Mapping[str, ModelLike],
    *,
    sizes: Sequence[float] = (0.1, 0.3, 1.0),
    features: Columns | Mapping[str, Columns] | None = None,
    target: Column,
    folds: Folds,
    metrics: MetricLike | Sequence[MetricLike] | None = None,
    group: Columns | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    threshold: float | None = None,
    query: Columns | None = None,
    missing: Missing = "raise",
    seed: int = 0,
    n_jobs: int = 1,
    client: Client | None = None,
) -> pl.DataFrame:
    """Cross-validate with fewer training rows, to see whether more rows would help.

    The test rows are the same at every size, and a smaller size's training rows are among a larger one's. Which rows a
    smaller size keeps depends on the folds:

    - If they keep time order, it has the latest rows. Rows with equal times stay together.
    - If they keep groups whole, or you pass `group`, it has whole groups at random, from each class in proportion. A
      group counts for its rarest class.
    - Otherwise it has rows at random, from each class in proportion.

    Parameters
    ----------
    sizes
        Shares of each split's training rows, above 0 and at most 1. Each is rounded up to whole groups or times.
    group
        One or more columns whose groups are kept or dropped whole, whatever the folds do. Pass it with a stored fold
        column in a lazy frame, where only the columns in use are searched for groups.
    seed
        Decides which rows or groups are kept.
    frame, models, features, target, folds, metrics, sample_weight, pos_label, threshold, query, missing, n_jobs, client
        As for `cross_validate`.

    Returns
    -------
    DataFrame
        `model, size, n_train, split, metric, train, test`. The last two are the scores on the fit's own training rows
        and on the split's test rows.

    See Also
    --------
    cross_validate : The scores with all the training rows, and their intervals.

    Notes
    -----
    - A fit that fails at a size below 1, as for want of a class, scores null with a warning.
    - A wrapper makes its inner splits of the smaller size's rows alone.
    - A metric's option that is a `Learn` comes from all of a split's training rows, so it is the same at every size.

    Examples
    --------
    >>> frame = pl.DataFrame({"day": range(5), "y": [0, 0, 10, 10, 10]})
    >>> folds = pe.forward_splits("day", last=1)
    >>> pe.learning_curve(frame, pe.Baseline(), sizes=[0.5, 1], target="y", folds=folds, metrics="mae").rows()
    [('Baseline', 0.5, 2, 0, 'mae', 0.0, 0.0), ('Baseline', 1.0, 4, 0, 'mae', 5.0, 5.0)]
    """
    shares = list(sizes) if np.iterable(sizes) else [sizes]
    if not shares or not all(isinstance(share, Real) and 0 < float(share) <= 1 for share in shares):
        raise InputError(f"sizes are shares of the training rows, above 0 and at most 1; got {show(sizes)}.")
    require_jobs(n_jobs, client)
    fits = Fits.of(
        frame,
        models,
        features,
        metrics,
        target=target,
        folds=folds,
        sample_weight=sample_weight,
        pos_label=pos_label,
        missing=missing,
        threshold=threshold,
        query=query,
        # As kept columns, the groups are read with the rest, in the same run of the query.
        keep=group,
        on_cluster=client is not None,
    )
    # An eager frame's other columns may show what a stored fold column keeps apart.
    whole = fits.table.input if isinstance(frame, pl.LazyFrame) else as_lazy(frame)
    units, classes = _units(fits, whole, folds, seed)

    n_fits = 0
    n_train = {}
    for name, share, split in product(fits.learners, sorted(set(map(float, shares))), fits.usable_splits()):
        with blamed(f"{show(name)} at size {share:g}"):
            train = _shrunk(fits.rows[name].counting().part(fits.plan[split], "fit"), share, units, classes)
            n_fits += enough(fits.learners[name]._count_fits(train))
        # A fit on fewer rows may fail, as for want of a class. One on all of them may not.
        n_train[FitJob(name, split, may_fail=share < 1, size=share)] = train.size()

    scorer = fits.scorer
    can_wait = sum(size + fits.plan[job.split].size("test") for job, size in n_train.items()) <= MOST_WAITING_ROWS

    def fit_and_predict(job: FitJob, train: FitRows, test: FitRows) -> _Sides:
        fewer = _shrunk(train, job.size, units, classes)
        fitted = fits.learners[job.model]._fit(fewer)
        sides = {}
        if (made := fitted._predict_tested(test)).height:
            sides["test"] = scorer.beside_truth(made, test)
        if (made := fitted._predict_rows(fewer)).height and covers_training(made, fewer):
            sides["train"] = scorer.beside_truth(made, fewer, training=train)
        return sides

    def fit_and_score(job: FitJob, train: FitRows, test: FitRows) -> _Scores:
        return _scored(fit_and_predict(job, train, test), scorer)

    with announcing(n_fits):
        if can_wait:
            predicted, failures, stop = fits.run(fit_and_predict, list(n_train), n_jobs, client)
            if stop is None:
                scores, unscored, stop = _all_scored(predicted, fits)
                failures += unscored
        else:
            scores, failures, stop = fits.run(fit_and_score, list(n_train), n_jobs, client)
    if stop is not None:
        raise stop
    if failures:
        n_failed = counted(len(failures), "fit")
        fits.notes.append(f"the scores are null for {n_failed} on fewer rows. The first: {failures[0]}")
    warn_each(fits.notes)
    rows = []
    for job, metric in product(n_train, fits.scorer.metrics):
        values = [scores.get(job, {}).get((side, metric.name)) for side in ("train", "test")]
        rows.append((job.model, job.size, n_train[job], job.split, metric.name, *values))
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def _scored(sides: _Sides, scorer: Scorer) -> _Scores:
    """One fit's scores."""
    return {(side, name): value for side in sides for name, value, _ in scorer.score(sides[side])}


def _all_scored(
    predicted: Mapping[FitJob, _Sides], fits: Fits
) -> tuple[dict[FitJob, _Scores], list[str], BaseException | None]:
    """As `Fits.run` gives them, the scores of all the fits. Predictions that have the same columns take one query."""
    alike = defaultdict(list)
    for job, sides in predicted.items():
        for side, frame in sides.items():
            alike[str(frame.schema)].append((job, side))
    scores: dict[FitJob, _Scores] = {job: {} for job in predicted}
    try:
        for members in alike.values():
            frames = [predicted[job][side] for job, side in members]
            for (job, side), rows in zip(members, fits.scorer.score_each(frames), strict=True):
                scores[job] |= {(side, name): value for name, value, _ in rows}
    except Exception:
        # Only scoring them singly shows whose predictions a metric refuses.
        return fits.run(lambda job, *_: _scored(predicted[job], fits.scorer), list(predicted), 1, None)
    return scores, [], None


def _units(fits: Fits, whole: pl.LazyFrame, folds: Folds, seed: int) -> tuple[Codes, Codes | None]:
    """Each row's unit, numbered in the order that units are kept; and each unit's class, if classes matter."""
    table = fits.table
    first = fits.plan[0]
    stream = stream_of("learning_curve", seed)
    if table.keep:
        keys = [key for column in read_columns(first.source, *table.keep) for key in key_columns("group", column)]
        units, _ = shuffled_codes(keys, stream)
    elif not (kept_apart := separations(whole, folds, first)):
        units = np.argsort(shuffled_rows(table.height, None, stream))
    elif times := [separation.times for separation in kept_apart if separation.times is not None]:
        return -times[0], None
    else:
        # Of groups within groups, such as people in households, the largest keep the others whole too.
        largest = min((separation.groups for separation in kept_apart), key=np.max)
        units, _ = shuffled_codes([pl.Series(largest)], stream)
    return units, _rarest_classes(table, units) if table.task.classes else None


def _rarest_classes(table: Table, units: Codes) -> Codes:
    """For each unit, the rarest class among its rows, as a rank from the rarest."""
    # Rows that take no part count as a class more, which comes last.
    count = len(table.task.classes)
    classes = np.full(table.height, count, np.uint16)
    for positions, batch in table.batches([table.task.target]):
        classes[positions] = table.task.codes(batch)
    sizes = np.bincount(classes, minlength=count)[:count]
    ranks = np.append(sizes.argsort(kind="stable").argsort(), count)
    rarest = np.full(int(units.max()) + 1, count)
    np.minimum.at(rarest, units, ranks[classes])
    return rarest


def _shrunk(train: FitRows, share: float | None, units: Codes, classes: Codes | None) -> FitRows:
    """That share of the training rows, rounded up to whole units. With `classes`, each class keeps that share."""
    if share is None or share == 1 or not len(positions := train.positions()):
        return train
    # The rows with the lowest priorities are kept.
    priorities: Any = units
    if classes is not None:
        trained = np.unique(units[positions])
        of_unit = np.full(len(classes), np.inf)
        for label in np.unique(classes[trained]):
            # A unit's place in its class, as a share of the class, so that any cut takes the same share of each.
            members = trained[classes[trained] == label]
            of_unit[members] = np.arange(len(members)) / len(members)
        priorities = of_unit[units]
    # The product is rounded first, as 0.07 * 100 is just over 7.
    last = max(ceil(round(share * len(positions), 6)) - 1, 0)
    return replace(train, table=train.table.restricted(priorities <= np.partition(priorities[positions], last)[last]))
