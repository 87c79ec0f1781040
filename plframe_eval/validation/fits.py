"""The steps that `cross_validate` and `learning_curve` share: load and check, plan the splits, and run the fits.

A `Learner` is a model before fitting. Its `Traits` say what it reads and makes, and its `FitRows` are all the rows of
the call, with the `Plan` of their splits. A model that holds others splits its training rows further, and answers
with a `Shortage` where too few folds remain for that. A `Scorer` is the call's metrics with their options.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import polars as pl

from plframe_eval.errors import InputError, counted, require_choice, show, suggestion, warn_unused
from plframe_eval.inputs.columns import Columns, name_of
from plframe_eval.inputs.frames import Frame
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.models.adapter import ModelLike, as_learner
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Output, joint, load
from plframe_eval.models.data.table import Table
from plframe_eval.models.learner import Learner, blamed, described, require_features
from plframe_eval.models.predictor import PREDICTED_LABEL, Predictor
from plframe_eval.splits.plans.plan import Plan, Shortage, Split, combined
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.validation.jobs import run
from plframe_eval.validation.quantile_fields import require_comparable
from plframe_eval.validation.result import FitError
from plframe_eval.validation.scoring import UNCUT, Scorer, is_cut, traits_of
from plframe_eval.validation.usual_metrics import metrics_for

if TYPE_CHECKING:
    from distributed import Client

R = TypeVar("R")


class FitJob(NamedTuple):
    """One model's fit on one split. If it `may_fail`, its failure does not stop the others."""

    model: str
    split: int
    may_fail: bool
    # For a learning curve, the share of the split's training rows that it gets.
    size: float | None = None


@dataclass(frozen=True)
class Fits:
    """Each model and its rows by name, and the metrics, in one object that can travel to a worker."""

    learners: dict[str, Learner[Predictor]]
    rows: dict[str, FitRows]
    # The kinds of prediction that each model makes.
    outputs: dict[str, tuple[Output, ...]]
    scorer: Scorer
    # The splits, and one model's table. The other models' tables differ only in their features.
    plan: Plan
    table: Table
    # The columns that pipelines' steps read in test rows.
    step_inputs: tuple[str, ...]
    # The warnings for the end of the call.
    notes: list[str]

    @classmethod
    def of(
        cls,
        frame: Frame,
        models: ModelLike | Mapping[str, ModelLike],
        features: Columns | Mapping[str, Columns] | None,
        metrics: MetricLike | Sequence[MetricLike] | None,
        **options: Any,
    ) -> Self:
        """Load the rows, and check that columns, models and metrics suit each other. `options` are those of `load`."""
        learners = {}
        traits = {}
        columns = {}
        for name, model in _named(models, features).items():
            with blamed(show(name)):
                learners[name] = as_learner(model)
                traits[name] = learners[name]._traits()
                columns[name] = features.get(name) if isinstance(features, Mapping) else features
                require_features(columns[name], traits[name])
        of_models = joint(traits.values())
        require_choice("missing", options["missing"], ["raise", "drop"])
        resolved = [] if metrics is None else resolve_metrics(metrics)
        uses_query = any(metric.per_query for metric in resolved) or "query" in of_models.defaults
        if options["query"] is not None and not (uses_query or metrics is None):
            raise InputError("query= is for top-k metrics, and none is asked for. To score by group, pass keep=.")

        rows = load(frame, joint([traits_of(resolved), of_models]), columns, **options)
        first, *_ = rows.values()
        resolved = resolved or metrics_for(of_models.outputs, first)
        scorer = Scorer(resolved, replace(first.task, features=()), first.threshold, first.query)
        outputs = {name: traits[name].outputs for name in traits}
        for name, learner in learners.items():
            with blamed(show(name)):
                learner._check(rows[name])
                scorer.check(outputs[name], rows[name].table.source)
        require_comparable(of_models.outputs, resolved)
        predict_classes = {all(output.by_class for output in outputs[name]) for name in outputs}
        if scorer.task.is_multiclass and len(predict_classes) > 1:
            raise InputError("some models predict classes and others a number. Cross-validate each kind on its own.")
        lacks_labels = any(PREDICTED_LABEL not in output.extras for output in of_models.outputs)
        uses_threshold = (lacks_labels and any(map(is_cut, resolved))) or "threshold" in of_models.defaults
        warn_unused(UNCUT, threshold=scorer.threshold is not None and not uses_threshold)
        assert first.plan is not None
        notes = list(scorer.threshold_notes())
        return cls(learners, rows, outputs, scorer, first.plan, first.table, of_models.step_inputs, notes)

    def usable_splits(self) -> dict[int, int]:
        """The numbers of the splits to fit, each with how many fits it takes, nested ones included.

        Too few folds for inner splits are an error, unless that only happens to some of a bootstrap's draws.
        """
        rows = {name: model_rows.counting() for name, model_rows in self.rows.items()}

        def count_fits(split: Split, name: str) -> int | Shortage:
            with blamed(show(name)):
                count = self.learners[name]._count_fits(rows[name].part(split, "fit"))
            return Shortage(f"{show(name)}: {count.reason}") if isinstance(count, Shortage) else count

        usable = {}
        reasons = []
        for split in self.plan:
            count = combined(sum, map(partial(count_fits, split), rows))
            if isinstance(count, Shortage):
                reasons.append(count.reason)
                if not isinstance(split.layout, Drawn) or len(reasons) == len(self.plan):
                    raise InputError(count.reason)
            else:
                usable[split.index] = count
        if reasons:
            draws = counted(len(reasons), "draw")
            self.notes.append(f"every score is null on {draws} too small for inner splits. {reasons[0]}")
        return usable

    def run(
        self,
        work: Callable[[FitJob, FitRows, FitRows], R],
        jobs: Sequence[FitJob],
        n_jobs: int,
        client: "Client | None",
        known: Mapping[FitJob, tuple[R, list[str]]] | None = None,
        on_finish: Callable[[FitJob, tuple[R, list[str]]], None] | None = None,
    ) -> tuple[dict[FitJob, R], list[str], BaseException | None]:
        """Call `work` with each job, its split's training rows and its test rows.

        Returns the results of the jobs that finished, a message for each that failed and was allowed to, and the
        `FitError` or Ctrl-C that stopped the rest, if one did. If no job finished, that is an error.
        `known` has the results and warnings of jobs that need not run. `on_finish` gets any other job's at once.
        """
        outcomes: dict[FitJob, tuple[R, list[str]] | str] = dict(known or {})
        attempted, stop = self.attempt(work, [job for job in jobs if job not in outcomes], n_jobs, client, on_finish)
        outcomes |= attempted
        results = {}
        failures = []
        for job in filter(outcomes.__contains__, jobs):
            if isinstance(outcome := outcomes[job], str):
                failures.append(outcome)
            else:
                results[job], notes = outcome
                self.notes.extend(f"{show(job.model)}: {note}" for note in notes)
        if not results:
            raise stop or FitError(f"every fit failed. The first: {failures[0]}")
        return results, failures, stop

    def attempt(
        self,
        work: Callable[[FitJob, FitRows, FitRows], R],
        jobs: Sequence[FitJob],
        n_jobs: int,
        client: "Client | None",
        on_finish: Callable[[FitJob, tuple[R, list[str]]], None] | None = None,
    ) -> tuple[dict[FitJob, tuple[R, list[str]] | str], BaseException | None]:
        """For `run`: each job's result and warnings, or the message of its failure; and what stopped the rest."""

        def on_rows(job: FitJob) -> tuple[R, list[str]] | str:
            # A job may run in another process, so it brings its warnings back with its result.
            rows = replace(self.rows[job.model], notes=[])
            split = self.plan[job.split]
            return work(job, rows.part(split, "fit"), rows.part(split, "test")), rows.notes

        def on_error(job: FitJob, error: Exception) -> str:
            size = "" if job.size is None else f" at size {job.size:g}"
            where = f"{size} on split {job.split} ({self.plan[job.split].label})"
            message = f"the model {show(job.model)} failed{where}: {described(error)}"
            if not job.may_fail:
                raise FitError(message) from error.__cause__ if isinstance(error, InputError) else error
            return message

        def on_result(job: FitJob, outcome: tuple[R, list[str]] | str) -> None:
            if on_finish is not None and not isinstance(outcome, str):
                on_finish(job, outcome)

        finished: dict[int, tuple[R, list[str]] | str] = {}
        stop = None
        try:
            if jobs:
                run(
                    on_rows,
                    jobs,
                    n_jobs=n_jobs,
                    progress="fitting",
                    client=client,
                    finished=finished,
                    on_error=on_error,
                    on_result=on_result,
                )
        except (FitError, KeyboardInterrupt) as error:
            stop = error
        return {jobs[position]: outcome for position, outcome in finished.items()}, stop


def _named(models: ModelLike, features: Columns | Mapping[str, Columns] | None) -> Mapping[str, ModelLike]:
    """The models by name. A single model is named after each set of `features`, or else after its class."""
    feature_sets = list(features) if isinstance(features, Mapping) else None
    if isinstance(models, list | tuple):
        raise InputError("several models need names. Pass {name: model}.")
    if not isinstance(models, Mapping):
        name = name_of(models) if isinstance(models, pl.Expr) else type(models).__name__
        models = dict.fromkeys([name] if feature_sets is None else feature_sets, models)
    if not models or not all(isinstance(name, str) for name in models):
        raise InputError("models= is one model, or {name: model} with at least one and with text for names.")
    for name in feature_sets or ():
        if name not in models:
            raise InputError(f"features= names {show(name)}, which is no model. {suggestion(str(name), models)}")
    return dict(models)
