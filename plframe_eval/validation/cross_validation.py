"""Cross-validation: every model, fitted on each split's training rows and scored on its test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from plframe_eval.errors import (
    InputError,
    counted,
    require_choice,
    require_level,
    show,
    suggestion,
    warn_unused,
    without_caller,
)
from plframe_eval.inputs.columns import Column, Columns, name_of, require_free_names
from plframe_eval.inputs.frames import Frame
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.catalogue import MetricLike, resolve_metrics
from plframe_eval.models.adapter import ModelLike, as_learner
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Arguments, joint, load
from plframe_eval.models.data.selection import expanded
from plframe_eval.models.learner import Learner, Output, announcing, blamed, require_features, warn_each
from plframe_eval.models.predictor import PREDICTED_LABEL, Predictor
from plframe_eval.splits.plans.plan import Plan, Split
from plframe_eval.splits.plans.repeats import Drawn
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation import jobs
from plframe_eval.validation.assembly import OWN_COLUMNS, Tested, assembled
from plframe_eval.validation.nesting import predicted
from plframe_eval.validation.result import CrossValidation, FitError
from plframe_eval.validation.scoring import UNCUT, Scorer, is_cut, needs_of
from plframe_eval.validation.setting import Audit, Setting, without_rows
from plframe_eval.validation.tuning.candidates import Grid
from plframe_eval.validation.tuning.tuned import Tuned
from plframe_eval.validation.wrappers.wrapper import Wrapper

if TYPE_CHECKING:
    from distributed import Client

CALLER = "cross_validate"


def cross_validate(
    frame: Frame,
    models: ModelLike | Mapping[str, ModelLike],
    *,
    features: Columns | Mapping[str, Columns] | None = None,
    target: Column,
    folds: Folds,
    metrics: MetricLike | Sequence[MetricLike],
    keep: Columns | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    threshold: float | None = None,
    query: Columns | None = None,
    missing: Missing = "raise",
    ci: float = 0.95,
    on_failure: Literal["raise", "warn"] = "raise",
    n_jobs: int = 1,
    client: "Client | None" = None,
) -> CrossValidation:
    """Score models on the same splits, never on a row that helped to fit or select them.

    `Tuned` and the other wrappers get only a split's training rows, and split those by the folds that remain.
    Columns, metrics and the depth of nesting are checked before anything is fitted.

    Parameters
    ----------
    frame
        Eager or lazy. The results are eager.
    models
        One model or `{name: model}`: ours, scikit-learn-style estimators, or your own `Model`.
    features
        Columns, or `{name: columns}`, which with one model compares sets of features. An expression is computed once,
        on all rows, so it must not learn from other rows; put such steps in a pipeline. A selector leaves out the
        weight, fold and query columns.
    target
        Numbers or class labels.
    folds
        A column or expression of fold ids, of train/dev/test names or of dates; a list of them; or a scheme.
    metrics
        Names, or what `pe.metric` returns.
    keep
        More columns for `predictions`.
    sample_weight
        Weighs both the fits and the scores.
    pos_label
        The positive one of two classes, unless they are Booleans, 0/1 or -1/+1.
    threshold
        Turns two-class predictions into labels for the label metrics. A `Thresholded` model uses its own.
    query
        Whose list each row is in, for top-k metrics.
    missing
        "drop" leaves out the rows that lack a target or a weight. Missing features are up to each model.
    ci
        The level of the summary's interval.
    on_failure
        A fit that fails is an `InputError` that names the model and the split. Its cause is the model's own error, and
        its `partial` is the result of the fits before it. With "warn", that split scores null and the others go on.
    n_jobs
        How many fits run at once, on threads; -1 for one per core. The results are the same.
    client
        A `dask.distributed.Client` on which to run the fits. Each worker gets the columns that the models use.

    Examples
    --------
    >>> frame = pl.DataFrame({"y": [10, 20, 30, 40], "fold": [0, 1, 0, 1]})
    >>> cv = pe.cross_validate(frame, pe.Baseline(), target="y", folds="fold", metrics="mae")
    >>> cv.predictions.rows()[:2]
    [(0, 0, 'Baseline', 10, 30.0), (1, 1, 'Baseline', 20, 20.0)]
    """
    with blamed(CALLER):
        require_choice(CALLER, "missing", missing, ["raise", "drop"])
        require_choice(CALLER, "on_failure", on_failure, ["raise", "warn"])
        require_level(CALLER, ci)
        jobs.require_jobs(CALLER, n_jobs, client)
        resolved, (learners, columns) = resolve_metrics(CALLER, metrics), _named(models, features)
        of_models = joint(learner._needs() for learner in learners.values())
        if query is not None and not any(metric.per_query for metric in resolved) and "query" not in of_models.defaults:
            raise InputError("query= is for top-k metrics, and none is asked for. To score by group, pass keep=.")

        arguments = Arguments(CALLER, columns, target, folds, sample_weight, pos_label, query, keep, threshold, missing)
        fits = _Fits(learners, load(frame, arguments, joint([needs_of(resolved, ()), of_models])))
        rows, names = fits.any_rows, {name: one.task.features for name, one in fits.rows.items()}
        call, scorer = rows.call, Scorer(resolved, replace(rows.task, features=()), threshold, rows.call.query)
        outputs = fits.checked_outputs(scorer)
        given = [target, sample_weight, *expanded(CALLER, call.frame, query), *scorer.option_columns]
        _require_free_names(call.keep, given, scorer.names, [name for output in outputs for name in output.extras])
        cuts = any(map(is_cut, resolved)) and any(PREDICTED_LABEL not in output.extras for output in outputs)
        warn_unused(CALLER, UNCUT, threshold=threshold is not None and not (cuts or "threshold" in of_models.defaults))

        notes = list(scorer.doubts())
        splits = fits.usable_splits(notes)
        with announcing(CALLER, sum(splits.values())):
            tested, failure = fits.run(list(splits), n_jobs, client, notes if on_failure == "warn" else None)
        plan = without_rows(fits.plan, pl.DataFrame(height=fits.plan.height).lazy())
        audit = Audit(rows.table, list(dict.fromkeys(chain.from_iterable(names.values()))), folds, plan)
        setting = Setting(scorer.task, names, tuple(resolved), threshold, call.query, ci, plan, audit)
        result = assembled(tested, rows, scorer, setting)
    warn_each(CALLER, notes + [f"{show(name)}: {note}" for (name, _), one in tested.items() for note in one.notes])
    if failure is not None:
        failure.partial = result
        failure.add_note('The fits that finished are in this error\'s .partial. To go on, pass on_failure="warn".')
        raise failure
    return result


def nested_cv(
    frame: Frame,
    model: ModelLike,
    grid: Grid | None = None,
    *,
    metric: MetricLike | None = None,
    metrics: MetricLike | Sequence[MetricLike] | None = None,
    rule: Literal["best", "one_se"] = "best",
    inner: Literal["cv", "dev"] = "cv",
    inner_folds: "Folds | None" = None,
    **options: Any,
) -> CrossValidation:
    """Short for `cross_validate(frame, Tuned(model, grid, ...), ...)`: each split tunes on its training rows alone.

    Parameters
    ----------
    metric, metrics
        The metric that chooses, and those that are reported. Either may be left out: the first of `metrics` chooses.
    model, grid, rule, inner, inner_folds
        As for `Tuned`.
    **options
        `features`, `target`, `folds` and the other arguments of `cross_validate`.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(30)}).with_columns(y=2 * pl.col("x"))
    >>> grid = {"alpha": [1, 100]}
    >>> pe.nested_cv(frame, pe.Ridge(), grid, metric="mse", features=["x"], target="y", folds=pe.kfold(3)).params.rows()
    [('Tuned', 0, 1), ('Tuned', 1, 1), ('Tuned', 2, 1)]
    """
    reported = resolve_metrics("nested_cv", next((given for given in (metrics, metric) if given is not None), []))
    chooser = reported[0] if metric is None else metric
    tuned = Tuned(model, grid, metric=chooser, rule=rule, inner=inner, inner_folds=inner_folds)
    return cross_validate(frame, tuned, metrics=reported, **options)


@dataclass(frozen=True)
class _Fits:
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

    def checked_outputs(self, scorer: Scorer) -> list[Output]:
        """The kinds of prediction that the models make, once each is known to suit its columns and the metrics."""
        for name, learner in self.learners.items():
            with blamed(CALLER, show(name)):
                learner._check(self.rows[name])
                scorer.check(learner._outputs(), self.rows[name])
        outputs = [learner._outputs() for learner in self.learners.values()]
        if scorer.task.is_multiclass and len({all(one.by_class for one in each) for each in outputs}) > 1:
            raise InputError("some models predict classes and others a number. Cross-validate each kind on its own.")
        return list(chain.from_iterable(outputs))

    def usable_splits(self, notes: list[str]) -> dict[Split, int]:
        """The splits to fit, and the fits on each. Too few inner folds are an error, unless by a bootstrap's luck."""
        usable, errors, rows = {}, [], {name: one.counting() for name, one in self.rows.items()}
        for split in self.plan:
            try:
                count = 0
                for name, learner in self.learners.items():
                    with blamed(CALLER, show(name)):
                        count += (
                            learner._count_fits(rows[name].part(split, "fit")) if isinstance(learner, Wrapper) else 1
                        )
                usable[split] = count
            except InputError as error:
                errors.append(error)
                if not isinstance(split.layout, Drawn) or len(errors) == len(self.plan):
                    raise
        if errors:
            first = without_caller(errors[0], CALLER)
            notes.append(f"every score is null on {counted(len(errors), 'draw')} too small for inner splits. {first}")
        return usable

    def run(
        self, splits: Sequence[Split], n_jobs: int, client: "Client | None", failures: list[str] | None
    ) -> tuple[dict[tuple[str, int], Tested], FitError | None]:
        """Each model on each split, up to the first failure, and its error. Given `failures`, it notes them there."""
        work = [(name, split.index) for name in self.learners for split in splits]
        test, tested = _Fits.test if failures is None else _Fits.attempt, {}
        if client is None:
            done = jobs.results(partial(test, self), work, n_jobs=n_jobs, progress=CALLER)
        else:
            done = jobs.results_on(client, test, self, work, progress=CALLER)
        try:
            for job, one in zip(work, done, strict=True):
                if isinstance(one, Tested):
                    tested[job] = one
                elif failures is not None:
                    failures.append(f"{one} Its scores there are null.")
        except FitError as error:
            if not tested:
                raise
            return tested, error
        if not tested:
            raise FitError(f"every fit failed. The first: {one}")
        return tested, None

    def test(self, job: tuple[str, int]) -> Tested:
        name, split = job[0], self.plan[job[1]]
        rows = replace(self.rows[name], call=replace(self.rows[name].call, notes=[]))
        try:
            with blamed(CALLER, f"the model {show(name)} failed on split {split.index} ({split.label})"):
                fitted = self.learners[name]._fit(rows.part(split, "fit"))
                made = predicted(fitted, rows.part(split, "test"))
        except InputError as error:
            raise FitError(str(error)) from error.__cause__
        return Tested(made, fitted._choices(), rows.call.notes)

    def attempt(self, job: tuple[str, int]) -> Tested | str:
        """As `test`, with the message of a failure in place of its error."""
        try:
            return self.test(job)
        except FitError as error:
            return f"{without_caller(error, CALLER).rstrip('.')}."


def _require_free_names(
    kept: Sequence[Column], given: Sequence[Column | None], carried: Sequence[str], extras: Sequence[str]
) -> None:
    """A kept column may be one that is carried anyway, but not another of the same name."""
    own = [*OWN_COLUMNS, *extras]
    if taken := [name for name in carried if name in own]:
        raise InputError(f"the results have their own {show(taken[0])}. Pass that column under an .alias().")
    again = [one for one in given if isinstance(one, str)]
    names = [name_of(one) for one in kept if not (isinstance(one, str) and one in again)]
    require_free_names(CALLER, "keep", names, [*own, *carried])


def _named(
    models: ModelLike, features: Columns | Mapping[str, Columns] | None
) -> tuple[dict[str, Learner[Predictor]], dict[str, Columns | None]]:
    """Each model and its features, by name."""
    if not isinstance(models, Mapping):
        if isinstance(models, list | tuple):
            raise InputError("several models need names. Pass {name: model}.")
        models = dict.fromkeys(features if isinstance(features, Mapping) else [type(models).__name__], models)
    if not models or not all(isinstance(name, str) for name in models):
        raise InputError("models= is one model, or {name: model} with at least one and with text for names.")
    for name in features if isinstance(features, Mapping) else ():
        if name not in models:
            raise InputError(f"features= names {show(name)}, which is no model. {suggestion(str(name), models)}")
    learners, columns = {}, {}
    for name, model in models.items():
        with blamed(CALLER, show(name)):
            learners[name] = as_learner(model)
            columns[name] = features.get(name) if isinstance(features, Mapping) else features
            require_features(columns[name], learners[name]._needs())
    return learners, columns
