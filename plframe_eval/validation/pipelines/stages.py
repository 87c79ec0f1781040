"""What follows from a pipeline's steps before any row is read: which of them see the target, and which are refused.

A `Task` names the features, the target and the weights. Its `sources` are the frame's columns that the target is
computed from. `FitRows` are the rows of one fit; inside another pipeline, their `preparation` made some of the columns.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from plframe_eval.errors import InputError, concerning, listing, show
from plframe_eval.inputs.columns import name_of
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.selection import roots
from plframe_eval.models.data.task import Task
from plframe_eval.validation.pipelines.step import Step


@dataclass(frozen=True, eq=False)
class Stage:
    """A step in its place in a pipeline."""

    # The step in the words of a message.
    label: str
    step: Step
    # Whether it reads a column that an earlier step has learnt from the target.
    follows_target: bool
    # Whether each training row needs a value that was learnt without its fold.
    is_cross_fitted: bool
    # Whether anything after it learns from its values. If not, the training rows need none.
    is_learnt_from: bool
    # Whether it reads only columns that no earlier step has touched.
    is_independent: bool
    # The columns that were learnt from the target, up to and with this step. None if they may be any.
    from_target: frozenset[str] | None

    @property
    def needs_folds(self) -> bool:
        """Whether a training row that no inner split tests is left without a value that something would learn from."""
        can_do_without = self.step._reads_only_past and not self.follows_target
        return self.is_cross_fitted and self.is_learnt_from and not can_do_without


def stages_of(steps: Mapping[str, Step], rows: FitRows, *, model_learns: bool) -> list[Stage]:
    """The stages of these steps, which are keyed by their labels."""
    task = rows.task
    from_target = frozenset[str]() if rows.preparation is None else rows.preparation.from_target
    # Like `from_target`, this is None once a step has made columns whose names only fitting shows.
    touched: set[str] | None = set()
    stages = []
    in_order = list(steps.values())
    for at, (label, step) in enumerate(steps.items()):
        named = {*step._columns(), *step._training_columns()}
        made = step._made(task)
        follows_target = from_target is None or bool(from_target if step._uses_features else from_target & named)
        reads_target = step._uses_target or not {task.target, *task.sources}.isdisjoint(step._training_columns())
        # Other folds' values were learnt from a row's target, so their mean by key would hand that target back to it.
        is_cross_fitted = reads_target or (follows_target and step._aggregates)
        is_independent = touched is not None and not step._uses_features and touched.isdisjoint(named)
        if from_target is not None and (reads_target or follows_target):
            from_target = None if step._uses_features else from_target.union(made)
        touched = None if touched is None or step._uses_features else touched.union(made)
        is_learnt_from = model_learns or any(later._learns for later in in_order[at + 1 :])
        stages.append(Stage(label, step, follows_target, is_cross_fitted, is_learnt_from, is_independent, from_target))
    return stages


def require_fair(steps: Mapping[str, Step], rows: FitRows, protected: Collection[str], of_model: Iterable[str]) -> None:
    """Refuse a step that takes a row's own target into that row's features, or that replaces a `protected` column.

    `of_model` are the columns that the model reads beside its features.
    """
    task = rows.task
    derived = {name_of(column): column for column in rows.table.derived}
    read = roots(derived.get(name, name) for name in [*task.features, *of_model])
    # Another model of the call may have a feature that is computed under the name of one of the frame's columns.
    hidden = (derived.keys() & rows.table.input.collect_schema()) - {*task.features, *task.outcome}
    for label, step in steps.items():
        with concerning(label):
            for name in target_columns(task).intersection(step._columns()):
                remedy = "Choose another key." if step._learns else "Read it in an aggregate of pe.Learn instead."
                raise InputError(f"{show(name)} holds the target, which is not known when predicting. {remedy}")
            for name in hidden.intersection([*step._columns(), *step._training_columns()]):
                raise InputError(f"two different columns are called {show(name)}. Rename one with .alias().")
            read.update(step._columns())
            if task.sources and step._columns() and set(task.sources) <= read:
                raise InputError(
                    f"the target is computed from {listing(task.sources)}, and the features and steps read them all, "
                    "so a model can work it out. Remove those that are not known when predicting."
                )
            require_unprotected(step._made(task), protected)
    _require_predictions_ungrouped(steps, rows)


def _require_predictions_ungrouped(steps: Mapping[str, Step], rows: FitRows) -> None:
    """In a stack's upper layer, refuse an aggregate by key of the lower models' predictions, or of what they make.

    Other folds' predictions were learnt from a row's target, and a lower model cannot be fitted again as a step can.
    """
    task = rows.task
    predictions = {name for _, columns in task.predictions for name in columns}
    if not predictions:
        return
    plain = set(rows.table.frame.columns) - predictions
    for label, step in steps.items():
        reads_predictions = step._uses_features or not plain.issuperset(step._training_columns())
        if reads_predictions and step._aggregates and step._columns():
            with concerning(label):
                raise InputError(
                    "it aggregates the lower models' predictions by key. Those of other folds were learnt from a row's "
                    "target, so the row would get that back. Aggregate the target instead, as pe.TargetMean does."
                )
        if reads_predictions or not plain.issuperset(step._columns()):
            plain.difference_update(step._made(task), task.features if step._uses_features else ())
        else:
            plain.update(step._made(task))


def require_unprotected(made: Iterable[str], protected: Collection[str]) -> None:
    """Refuse a step that makes a column of one of these names."""
    for name in made:
        if name in protected:
            raise InputError(
                f"it would replace {show(name)}, which holds the target, the weights or what a metric reads. "
                "Give its result another name. To change that column itself, do so in the call."
            )


def target_columns(task: Task) -> set[str]:
    """The columns that each give the target away: itself, and its source if it has only one."""
    return {task.target, *(task.sources if len(task.sources) == 1 else ())}
