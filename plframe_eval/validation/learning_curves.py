"""Learning curves: each model's scores when it has only a share of each split's training rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from numbers import Real
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, bare, counted, public, show
from plframe_eval.inputs.columns import Column, Columns, as_list
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Arguments
from plframe_eval.models.data.separation import separations
from plframe_eval.models.learner import announcing, blamed, warn_each
from plframe_eval.splits.arguments import key_columns
from plframe_eval.splits.codes import Codes, Floats
from plframe_eval.splits.plans.plan import Split
from plframe_eval.splits.plans.schemes import Folds, read_columns
from plframe_eval.splits.plans.shortage import enough
from plframe_eval.splits.seeded.dealing import shuffled_rows
from plframe_eval.splits.seeded.fingerprints import shuffled_codes
from plframe_eval.splits.seeded.mixer import stream_of
from plframe_eval.validation import jobs
from plframe_eval.validation.fits import Fits, each_result, named_models, prepared, scores_of, training_scores
from plframe_eval.validation.nesting import predicted
from plframe_eval.validation.scoring import Scorer

if TYPE_CHECKING:
    from distributed import Client
# A model's name, a size, and a split's number.
_Job: TypeAlias = tuple[str, float, int]
_SCHEMA = {"model": pl.String, "size": pl.Float64, "n_train": pl.Int64, "split": pl.Int32, "metric": pl.String}
_SCHEMA |= {"train": pl.Float64, "test": pl.Float64}


@public
def learning_curve(
    frame: Frame,
    models: ModelLike | Mapping[str, ModelLike],
    *,
    sizes: Sequence[float] = (0.1, 0.3, 1.0),
    features: Columns | Mapping[str, Columns] | None = None,
    target: Column,
    folds: Folds,
    metrics: MetricLike | Sequence[MetricLike],
    group: Columns | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    threshold: float | None = None,
    query: Columns | None = None,
    missing: Missing = "raise",
    seed: int = 0,
    n_jobs: int = 1,
    client: "Client | None" = None,
) -> pl.DataFrame:
    """Cross-validate with fewer training rows. Gives `model, size, n_train, split, metric, train, test`.

    The test rows are the same at every size, and a smaller size's training rows are among a larger one's. Where the
    folds keep time order, the oldest rows go first. Where they keep groups whole, whole groups go. Otherwise rows go
    at random. Groups and rows go from each class in proportion. A fit that fails at a size below 1 scores null.

    Parameters
    ----------
    sizes
        Shares of each split's training rows, above 0 and at most 1. Each is rounded up to whole groups or times.
    group
        One or more columns whose groups go whole, at random, whatever the folds keep apart.
    seed
        Decides which rows or groups go.
    frame, models, features, target, folds, metrics, sample_weight, pos_label, threshold, query, missing, n_jobs, client
        As for `cross_validate`.

    Examples
    --------
    >>> frame = pl.DataFrame({"day": range(5), "y": [0, 0, 10, 10, 10]})
    >>> folds = pe.forward_splits("day", last=1)
    >>> pe.learning_curve(frame, pe.Baseline(), sizes=[0.5, 1], target="y", folds=folds, metrics="mae").rows()
    [('Baseline', 0.5, 2, 0, 'mae', 0.0, 0.0), ('Baseline', 1.0, 4, 0, 'mae', 5.0, 5.0)]
    """
    shares = _shares(sizes)
    jobs.require_jobs(n_jobs, client)
    learners, columns = named_models(models, features)
    # As kept columns, the groups are read with the rest, in the same run of the query.
    given = Arguments(columns, target, folds, sample_weight, pos_label, query, group, threshold, missing)
    fits, scorer = prepared(frame, learners, metrics, replace(given, on_cluster=client is not None))
    # An eager frame's other columns may show what a stored fold column keeps apart.
    whole = fits.any_rows.call.frame if isinstance(frame, pl.LazyFrame) else as_lazy(frame)
    curve = _Shrunk(fits, scorer, *_order_of_keeping(fits, whole, folds, seed))
    notes = list(scorer.doubts())
    splits = fits.usable_splits(notes)
    work = [(name, share, split.index) for name in learners for share in shares for split in splits]
    with announcing(sum(map(curve.count_fits, work))):
        points: dict[_Job, _Point] = {}
        for job, point in zip(work, each_result(_Shrunk.point, curve, work, n_jobs, client, points), strict=True):
            if isinstance(point, jobs.Killed):
                raise InputError(f"{curve.failed(job)}: {point}")
    failures = [points[job].failure for job in work if points[job].failure]
    if len(failures) == len(work):
        raise InputError(f"every fit failed. The first: {failures[0]}")
    if failures:
        notes.append(f"the scores are null for {counted(len(failures), 'fit')} on fewer rows. The first: {failures[0]}")
    warn_each([*notes, *(note for point in points.values() for note in point.notes)])
    return pl.DataFrame([row for job in work for row in points[job].rows], _SCHEMA, orient="row")


@dataclass(frozen=True)
class _Point:
    """The result's rows for one model, size and split; the fit's warnings; and why it failed, if it did."""

    rows: list[tuple[object, ...]]
    notes: list[str]
    failure: str | None


@dataclass(frozen=True)
class _Shrunk:
    """The fits of a learning curve.

    `units` numbers the rows, groups or times that stay whole, in the order that they are kept. Where `classes` gives
    each unit's class, every class keeps the same share of its units.
    """

    fits: Fits
    scorer: Scorer
    units: Codes
    classes: Codes | None

    def count_fits(self, job: _Job) -> int:
        name, share, index = job
        with blamed(f"{show(name)} at size {share:g}"):
            train = self._training(self.fits.rows[name].counting(), self.fits.plan[index], share)
            return enough(self.fits.learners[name]._count_fits(train))

    def point(self, job: _Job) -> _Point:
        """A fit on fewer rows may fail, as for want of a class, and then scores null. One on all of them may not."""
        name, share, index = job
        rows, split = self.fits.with_own_notes(name), self.fits.plan[index]
        train, test = self._training(rows, split, share), rows.part(split, "test")
        sides: list[pl.DataFrame | None] = [None, None]
        failure = None
        try:
            with blamed(self.failed(job)):
                fitted = self.fits.learners[name]._fit(train)
                made = predicted(fitted, test)
                sides = [training_scores(fitted, train, self.scorer), scores_of(made, test, self.scorer)]
        except InputError as error:
            if share == 1:
                raise
            failure = bare(error)
        seen, unseen = ({} if side is None else dict(side.select("metric", "value").rows()) for side in sides)
        place, metrics = (name, share, train.size(), index), [metric.name for metric in self.scorer.metrics]
        notes = [f"{show(name)}: {note}" for note in rows.call.notes]
        return _Point([(*place, metric, seen.get(metric), unseen.get(metric)) for metric in metrics], notes, failure)

    def failed(self, job: _Job) -> str:
        name, share, index = job
        return f"the model {show(name)} failed at size {share:g} on split {index} ({self.fits.plan[index].label})"

    def _training(self, rows: FitRows, split: Split, share: float) -> FitRows:
        train = rows.part(split, "fit")
        if share == 1 or not len(positions := train.positions()):
            return train
        order = self._order_among(positions)
        # Rounded first, as 0.07 * 100 is just over 7.
        last = max(ceil(round(share * len(positions), 6)) - 1, 0)
        return replace(train, table=train.table.restricted(order <= np.partition(order[positions], last)[last]))

    def _order_among(self, positions: Codes) -> Codes | Floats:
        """For each row, a number that is lower the smaller the sizes that keep it, where these rows train."""
        if self.classes is None:
            return self.units
        trains = np.zeros(len(self.classes), np.bool_)
        trains[self.units[positions]] = True
        places = np.full(len(self.classes), np.inf)
        for label in np.unique(self.classes[trains]):
            # A unit's place in its class as a share of the class, so that any cut takes the same share of each.
            members = np.flatnonzero(trains & (self.classes == label))
            places[members] = np.arange(len(members)) / len(members)
        return places[self.units]


def _shares(sizes: Sequence[float]) -> list[float]:
    listed = list(sizes) if np.iterable(sizes) else [sizes]
    if not listed or not all(isinstance(size, Real) and 0 < float(size) <= 1 for size in listed):
        raise InputError(f"sizes are shares of the training rows, above 0 and at most 1; got {show(sizes)}.")
    return sorted({float(size) for size in listed})


def _order_of_keeping(fits: Fits, whole: pl.LazyFrame, folds: Folds, seed: int) -> tuple[Codes, Codes | None]:
    """The `units` and `classes` of `_Shrunk`."""
    rows, first, stream = fits.any_rows, fits.plan[0], stream_of("learning_curve", seed)
    if group := as_list(rows.call.keep):
        keys = [key for column in read_columns(first.source, *group) for key in key_columns("group", column)]
        units = shuffled_codes(keys, stream)[0]
    elif not (apart := separations(whole, folds, first)):
        units = np.argsort(shuffled_rows(rows.table.height, None, stream))
    elif times := [one.times for one in apart if one.times is not None]:
        return -times[0], None
    else:
        # Of groups within groups, such as people in households, the largest keep the others whole too.
        units = shuffled_codes([pl.Series(min((one.groups for one in apart), key=np.max))], stream)[0]
    return units, _rarest_classes(rows, units) if rows.task.classes else None


def _rarest_classes(rows: FitRows, units: Codes) -> Codes:
    """For each unit, the rarest class among its rows, as a rank from the rarest."""
    # Rows that take no part count as a class more, which comes last.
    count = len(rows.task.classes)
    classes = np.full(rows.table.height, count, np.uint16)
    for positions, batch in rows.table.batches([rows.task.target]):
        classes[positions] = rows.task.codes(batch)
    ranks = np.append(np.bincount(classes, minlength=count)[:count].argsort(kind="stable").argsort(), count)
    rarest = np.full(int(units.max()) + 1, count)
    np.minimum.at(rarest, units, ranks[classes])
    return rarest
