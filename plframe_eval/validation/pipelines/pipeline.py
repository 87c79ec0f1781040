"""`Pipeline`, the model whose features are learnt anew in each fit.

`FitRows` are the rows of one fit, and their `task` names the features. A `Chain` fits the steps on them and gives the
same rows with the steps' columns, for the model. The base class `OneModel` holds that model, whose `Traits` say what it
reads. Where too few folds remain for the steps or for the model, the answer is a `Shortage`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import polars as pl

from plframe_eval.errors import InputError, listing, show, suggestion
from plframe_eval.inputs.columns import Columns, as_expr, as_list, expanded, name_of, require_columns
from plframe_eval.models.adapter import ModelLike
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.loading import Traits
from plframe_eval.models.data.table import Table, pick
from plframe_eval.models.expression import Expression
from plframe_eval.models.foreign.sub_estimators import is_estimator
from plframe_eval.models.learner import blamed
from plframe_eval.splits.plans.plan import Shortage, enough
from plframe_eval.splits.plans.roles import DEV
from plframe_eval.splits.plans.schemes import Folds
from plframe_eval.validation.pipelines.chain import Chain, Link
from plframe_eval.validation.pipelines.fitted_pipeline import FittedPipeline
from plframe_eval.validation.pipelines.row_wise import RowWise
from plframe_eval.validation.pipelines.stages import require_fair, stages_of, target_columns
from plframe_eval.validation.pipelines.step import Step
from plframe_eval.validation.pipelines.transformer import Transformer
from plframe_eval.validation.wrappers.out_of_fold import OneModel

# One of ours, an expression, None, or a scikit-learn-style transformer, which has no common type.
StepLike: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Pipeline(OneModel[FittedPipeline]):
    """A model with preprocessing steps, which each fit learns again from its own training rows.

    A step that reads the target gives each training row a value that was learnt without that row's fold. With time
    folds the value is learnt from the past alone, so the first period has none and is left out of the model's fit.

    Parameters
    ----------
    steps
        A list, or `{name: step}`. A step is `Learn`, `TargetMean` or `Lag`; an expression of each row's own values, as
        in `with_columns`; a scikit-learn-style transformer, whose output replaces the features so far; or None, which
        does nothing. It may read any column that it names, and a selector chooses among the features so far. In a
        search, `name` is that step and `name__prior_rows` its parameter. The model's parameters need no prefix.
    model
        Any model. It gets the call's features and the columns that the steps make.
    features
        Names or selectors, to give the model only some of those columns. This also gives each model of a `Stack`
        features of its own.
    inner_folds
        As for `Tuned`. A holdout needs them if a step reads the target. The model inside uses them too, unless it has
        its own or the holdout has dev rows.

    Returns
    -------
    Pipeline
        A model whose `fit` gives a `FittedPipeline`. That needs `folds=` if the model learns from a step that reads
        the target.

    See Also
    --------
    Learn, TargetMean, Lag : Steps that learn by key.

    Notes
    -----
    **Columns.** A step may read any column that it names, even one that is not a feature. If the call computes a column
    of that name, as `target=pl.col("y").log()` does, the step gets the computed one. `pl.col("a", "b")` counts as a
    selector. Folds always come from the frame as it was passed. These steps are refused:

    - An expression that reads other rows, such as `.mean()`, `.rank()` or `.over()`. Use `Learn`.
    - An expression or a key that reads the target. Only the aggregates of `Learn` may.
    - A selector that also matches a column that its expression names and that is not a feature. Add `.exclude()`.
    - A step that replaces the target, the weights, or a column that an inner metric reads.
    - In an upper layer of a `Stack`, a `Learn` of the lower models' predictions by key, which would hand a row its own
      target.

    **Transformers.** A sparse output becomes dense. A transformer that takes `sample_weight` gets the weights.
    scikit-learn's `TargetEncoder` counts as a step that reads the target, as does another library's transformer whose
    `fit` requires `y`. Feature selectors and scikit-learn's supervised projections are fitted once, on all the training
    rows.

    **Tuning.** To tune the steps, name them and put `Tuned` outside. Candidates with the same steps share their fits. A
    wrapper inside the pipeline fits the steps again on each of its own splits, so the rows that stop, tune or calibrate
    it are in no feature of the rows that it trains on. Your own `Model` cannot do that, so after a step that reads the
    target its `fit` gets no `folds`. With many origins of `forward_splits`, `Tuned(Pipeline(...))` is quicker than
    `Pipeline(..., Tuned(...))`, for the same result.

    **Memory.** Fitting collects the columns that it uses. A fitted pipeline keeps a row for each key, and its `predict`
    streams a LazyFrame. A row's prediction never depends on the rows that come with it.

    Examples
    --------
    >>> frame = pl.DataFrame({"city": ["a", "b"] * 4, "income": [1, 5, 3, None, 2, 7, None, 6], "y": [1, 6, 3, 6] * 2})
    >>> steps = [
    ...     pe.Learn(typical=pl.median("income"), by="city"),
    ...     pl.col("income").fill_null(pl.col("typical")),
    ...     pe.TargetMean("city"),
    ... ]
    >>> fitted = pe.Pipeline(steps, pe.Ridge()).fit(frame, features=["income"], target="y", folds=pe.kfold(4))
    >>> fitted.model.features
    ('income', 'typical', 'city_target_mean')
    """

    steps: Sequence[StepLike] | Mapping[str, StepLike]
    model: ModelLike
    _: KW_ONLY
    features: Columns | None = None
    inner_folds: Folds | None = None
    # The other options of a wrapper. It tests no model on inner splits, so it has no use for them.
    inner = "cv"
    n_jobs = 1
    _follows_its_loss = True

    def _check_arguments(self) -> None:
        if not isinstance(self.steps, list | tuple | Mapping):
            raise InputError(f"steps is a list or {{name: step}}; got {type(self.steps).__name__}. Put it in a list.")
        for name in self.steps if isinstance(self.steps, Mapping) else ():
            if not isinstance(name, str) or "__" in name or name in self._arguments():
                taken = listing(self._arguments(), last="or")
                raise InputError(f'a step\'s name is text without "__", and not {taken}; got {show(name)}.')
        for column in as_list(self.features):
            if not as_expr(column).meta.is_column_selection():
                raise InputError(f"features= only selects, but {show(name_of(column))} computes. Make it a step.")
        _ = self._steps, self._held

    @property
    def _given(self) -> dict[Any, StepLike]:
        """The steps as they were passed, by name or by position."""
        return dict(self.steps) if isinstance(self.steps, Mapping) else dict(enumerate(self.steps))

    @cached_property
    def _steps(self) -> dict[str | int, Step]:
        return {name: _as_step(step) for name, step in self._given.items() if step is not None}

    @cached_property
    def _labelled(self) -> dict[str, Step]:
        """The steps by what messages call them."""
        return {f"the step {show(name)} ({_kind(self._given[name])})": step for name, step in self._steps.items()}

    def _traits(self) -> Traits:
        """The model's. What it and the steps read may be in the frame, or come from a step."""
        traits = super()._traits()
        steps = self._steps.values()
        read = [name for step in steps for name in (*step._columns(), *step._training_columns())]
        return replace(
            traits,
            streams=False,
            features=traits.features and all(step._uses_features for step in steps),
            columns=None if traits.columns is None else (),
            optional=(*traits.optional, *map(name_of, traits.columns or ()), *read),
            step_inputs=(*traits.step_inputs, *(name for step in steps for name in step._columns())),
        )

    def _with(self, params: Mapping[str, Any]) -> Self:
        """A step's name is a parameter too: `zips` is that step, and `zips__prior_rows` its `prior_rows`."""
        of_steps: dict[str, dict[str, Any]] = defaultdict(dict)
        others = {}
        for path, value in params.items():
            name, _, rest = path.partition("__")
            if name in self._given:
                of_steps[name][rest] = value
            else:
                others[path] = value
        changed = super()._with(others)
        steps = changed._given
        for name, nested in of_steps.items():
            step = nested.pop("", steps.get(name))
            steps[name] = _as_step(step)._with(nested)._given if nested and step is not None else step
        return replace(changed, steps=steps) if of_steps else changed

    def _check(self, rows: FitRows) -> None:
        """Refuse what can be refused before the steps have made their columns."""
        task = rows.task
        model = self._held[0]
        self._require_fair(rows)

        # In a stack's upper layer or another pipeline, the columns from below are not there yet.
        schema = rows.table.frame.schema
        known = pl.Schema({**schema, **dict.fromkeys(rows.table.unread, pl.Null())})
        is_complete = not task.predictions
        for stage in stages_of(self._labelled, rows, model_learns=True):
            step = stage.step
            with blamed(stage.label):
                if is_complete:
                    require_columns(known, [*step._columns(), *step._training_columns()])
                if is_complete and stage.is_independent:
                    step._check(schema, task)
            known.update(dict.fromkeys(step._made(task), pl.Null()))
            is_complete = is_complete and not step._uses_features
        if not model._traits().columns:
            # As in a stack, a prediction without columns tells the model that its features are yet to come.
            featureless = replace(task, features=(), predictions=(("", ()),))
            model._check(replace(rows, table=replace(rows.table, task=featureless)))

    def _require_fair(self, rows: FitRows) -> None:
        """Refuse steps or a model that would read a row's own target."""
        of_model = list(map(name_of, self._held[0]._traits().columns or ()))
        for name in target_columns(rows.task).intersection(of_model):
            raise InputError(f"{show(name)} holds the target, so no key, query or expression may read it.")
        require_fair(self._labelled, rows, self._protected(rows), of_model)

    def _count_fits(self, rows: FitRows) -> int | Shortage:
        """The model's fits. Those of the steps are not counted, but they may lack folds too."""
        planned = self._chain(rows).to_count(rows) if self._steps else rows
        if isinstance(planned, Shortage) or isinstance(planned := self._for_model(planned), Shortage):
            return planned
        return self._held[0]._count_fits(planned)

    def _fit(self, rows: FitRows) -> FittedPipeline:
        """Fit the steps, and the model on the rows with their columns."""
        links: list[Link] = []
        # A model around this one may have added columns since the check.
        self._require_fair(rows)
        if self._steps:
            links, rows = self._chain(rows).fitted(rows)
        if self.features is not None:
            rows = rows.changed(self._selected)
        rows = enough(self._for_model(rows))
        model = self._held[0]
        require_columns(rows.table.frame.schema, model._traits().columns or ())
        model._check(rows)
        by_name = dict(zip(self._steps, links, strict=True))
        steps = {name: link.step for name, link in by_name.items()}
        return FittedPipeline(model._fit(rows), rows.task.features, steps, {name: by_name[name].made for name in steps})

    def _chain(self, rows: FitRows) -> Chain:
        stages = stages_of(self._labelled, rows, model_learns=not isinstance(self._held[0], Expression))
        return Chain(stages, self.inner_folds, self._protected(rows), rows.table, rows.preparation)

    def _protected(self, rows: FitRows) -> frozenset[str]:
        """The columns that no step may replace: the model would learn or be judged by other values than the call's."""
        traits = self._held[0]._traits()
        scored = map(name_of, [*traits.queries, *traits.scored])
        return frozenset([*target_columns(rows.task), *rows.task.outcome, *rows.query, *scored])

    def _for_model(self, rows: FitRows) -> FitRows | Shortage:
        """The rows with `inner_folds` as their folds, unless the user has named dev rows for the model to choose on."""
        outer = rows.split if rows.plan is None else rows.plan[0]
        if self.inner_folds is None or (outer is not None and DEV in outer.roles):
            return rows
        return rows.refolded(self.inner_folds, "Pipeline")

    def _selected(self, table: Table) -> Table:
        """The table with only those of its features that `features` selects."""
        task = table.task
        available = pick(table.frame, task.features).lazy()
        for column in as_list(self.features):
            if isinstance(column, str) and column not in task.features:
                raise InputError(
                    f"features= of Pipeline selects {show(column)}, which is neither among the call's features nor "
                    f"made by a step. {suggestion(column, task.features)}"
                )
        with blamed("features= of Pipeline"):
            chosen = tuple(dict.fromkeys(map(name_of, expanded(available, self.features))))
        return replace(table, task=task.with_features(chosen))


def _as_step(step: StepLike) -> Step:
    """Whatever was passed as a step, as a `Step`."""
    if isinstance(step, Step):
        return step
    if isinstance(step, pl.Expr):
        return RowWise(step)
    if is_estimator(step) and hasattr(step, "transform"):
        return Transformer(step)
    if isinstance(step, type):
        raise InputError(f"{step.__name__} is a class, not a step. Pass {step.__name__}().")
    advice = "To name steps, pass {name: step}." if isinstance(step, tuple) else "The model comes after the list."
    raise InputError(
        "a step is pe.Learn, pe.TargetMean, pe.Lag, an expression, or a transformer with fit and transform; "
        f"got {type(step).__name__}. {advice}"
    )


def _kind(step: StepLike) -> str:
    return str(step) if isinstance(step, pl.Expr) else type(step).__name__
