"""What `cross_validate` and `learning_curve` share: the models with their rows, checked before anything is fitted."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

import polars as pl

from plframe_eval.errors import InputError, counted, require_choice, show, suggestion, warn_unused
from plframe_eval.inputs.columns import Columns, name_of, unused_name
from plframe_eval.inputs.frames import Frame
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.models.adapter import ModelLike, as_learner
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Arguments, joint, load
from plframe_eval.models.learner import Learner, blamed, require_features
from plframe_eval.models.predictor import PREDICTED_LABEL, PREDICTION, Predictor
from plframe_eval.splits.plans.plan import Plan, Split
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.shortage import Shortage, combined
from plframe_eval.validation import jobs
from plframe_eval.validation.nesting import count_missing, predictions_of
from plframe_eval.validation.scoring import UNCUT, Scorer, is_cut, needs_of
from plframe_eval.validation.wrappers.wrapper import Wrapper

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Fits:
    """Each model and all of its rows, by name, in one object that can travel to a worker."""

    learners: dict[str, Learner[Predictor]]
    rows: dict[str, FitRows]

    @property
    def any_rows(self) -> FitRows:
        """One model's rows. The others' differ only in their features."""
        return next(iter(self.rows.values()))

    @property
    def plan(self) -> Plan:
        assert self.any_rows.plan is not None
        return self.any_rows.plan

    def with_own_notes(self, name: str) -> FitRows:
        """A model's rows for one job, which must bring its warnings back itself, perhaps from another process."""
        return replace(self.rows[name], call=replace(self.rows[name].call, notes=[]))

    def usable_splits(self, notes: list[str]) -> dict[Split, int]:
        """The splits to fit, and the fits on each. Too few inner folds are an error, unless by a bootstrap's luck."""
        usable, reasons, rows = {}, [], {name: one.counting() for name, one in self.rows.items()}
        for split in self.plan:
            count = combined(sum, (self._count_fits(name, rows[name], split) for name in self.learners))
            if not isinstance(count, Shortage):
                usable[split] = count
                continue
            reasons.append(count.reason)
            if not isinstance(split.layout, Drawn) or len(reasons) == len(self.plan):
                raise InputError(f"{count.reason}")
        if reasons:
            draws = counted(len(reasons), "draw")
            notes.append(f"every score is null on {draws} too small for inner splits. {reasons[0]}")
        return usable

    def _count_fits(self, name: str, rows: FitRows, split: Split) -> int | Shortage:
        """One model's fits on one split. A shortage names the model."""
        learner = self.learners[name]
        with blamed(show(name)):
            count = learner._count_fits(rows.part(split, "fit")) if isinstance(learner, Wrapper) else 1
        if isinstance(count, Shortage):
            return Shortage(f"{show(name)}: {count.reason}")
        return count


def named_models(
    models: ModelLike, features: Columns | Mapping[str, Columns] | None
) -> tuple[dict[str, Learner[Predictor]], dict[str, Columns | None]]:
    """Each model and its features, by name."""
    if not isinstance(models, Mapping):
        if isinstance(models, list | tuple):
            raise InputError("several models need names. Pass {name: model}.")
        alone = name_of(models) if isinstance(models, pl.Expr) else type(models).__name__
        models = dict.fromkeys(features if isinstance(features, Mapping) else [alone], models)
    if not models or not all(isinstance(name, str) for name in models):
        raise InputError("models= is one model, or {name: model} with at least one and with text for names.")
    for name in features if isinstance(features, Mapping) else ():
        if name not in models:
            raise InputError(f"features= names {show(name)}, which is no model. {suggestion(str(name), models)}")
    learners, columns = {}, {}
    for name, model in models.items():
        with blamed(show(name)):
            learners[name] = as_learner(model)
            columns[name] = features.get(name) if isinstance(features, Mapping) else features
            require_features(columns[name], learners[name]._needs())
    return learners, columns


def prepared(
    frame: Frame, learners: dict[str, Learner[Predictor]], metrics: MetricLike | Sequence[MetricLike], given: Arguments
) -> tuple[Fits, Scorer]:
    """The models with their rows, and the scorer, once columns, models and metrics are known to suit each other."""
    threshold = given.threshold
    require_choice("missing", given.missing, ["raise", "drop"])
    resolved, of_models = resolve_metrics(metrics), joint(learner._needs() for learner in learners.values())
    if given.query is not None and not any(one.per_query for one in resolved) and "query" not in of_models.defaults:
        raise InputError("query= is for top-k metrics, and none is asked for. To score by group, pass keep=.")

    fits = Fits(learners, load(frame, given, joint([needs_of(resolved, ()), of_models])))
    scorer = Scorer(resolved, replace(fits.any_rows.task, features=()), threshold, fits.any_rows.call.query)
    outputs = {name: learner._outputs() for name, learner in learners.items()}
    for name, learner in learners.items():
        with blamed(show(name)):
            learner._check(fits.rows[name])
            scorer.check(outputs[name], fits.rows[name])
    if scorer.task.is_multiclass and len({all(one.by_class for one in each) for each in outputs.values()}) > 1:
        raise InputError("some models predict classes and others a number. Cross-validate each kind on its own.")
    lack_labels = any(PREDICTED_LABEL not in output.extras for output in chain.from_iterable(outputs.values()))
    cuts = (any(map(is_cut, resolved)) and lack_labels) or "threshold" in of_models.defaults
    warn_unused(UNCUT, threshold=threshold is not None and not cuts)
    return fits, scorer


def each_result(
    step: Callable[[jobs.S, jobs.J], jobs.R],
    shared: jobs.S,
    work: Sequence[jobs.J],
    n_jobs: int,
    client: "Client | None",
    finished: dict[jobs.J, jobs.R],
) -> Generator[jobs.R | jobs.Killed, None, None]:
    """`step(shared, job)` for each job in order, on the cluster if there is one.

    Each result enters `finished` when it is ready, whatever its turn, and so outlasts a failure or Ctrl-C.
    """
    if client is not None:
        return jobs.results_on(client, step, shared, work, finished, progress="fitting")
    return jobs.results(
        lambda job: finished.setdefault(job, step(shared, job)), work, n_jobs=n_jobs, progress="fitting"
    )


def scores_of(made: pl.DataFrame, rows: FitRows, scorer: Scorer) -> pl.DataFrame | None:
    """`metric, value, n` of what a model made for these rows. None if there are no rows."""
    if made.is_empty():
        return None
    names = {name: unused_name(name, scorer.names) for name in made.columns}
    frame = pl.concat(rows.batches(scorer.names)).hstack(made.rename(names))
    return scorer.scores(frame, [names[PREDICTION]], extras=names).drop("model")


def training_scores(fitted: Predictor, rows: FitRows, scorer: Scorer) -> pl.DataFrame | None:
    """As `scores_of`, on the rows that it learned from. None, with a warning, if it cannot predict them all."""
    made = predictions_of(fitted, rows)
    if count_missing(made):
        rows.call.notes.append("the prediction is null or NaN for some training rows, so their scores are null.")
        return None
    return scores_of(made, rows, scorer)
