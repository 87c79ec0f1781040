"""An expression as a step, which computes columns from each row's own values; and which columns an expression reads.

A `Task` names the features so far. A selector in a step chooses among those, so it can never take the target.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from plframe_eval.errors import InputError, listing, show
from plframe_eval.inputs.columns import name_of
from plframe_eval.models.data.table import pick
from plframe_eval.models.data.task import Task
from plframe_eval.validation.pipelines.step import FittedStep, Step


@dataclass(frozen=True, eq=False)
class FittedRowWise(FittedStep):
    """Computes `expression` on the columns `visible`, which gives the columns `made`."""

    expression: pl.Expr
    visible: tuple[str, ...]
    made: tuple[str, ...]

    def _columns(self) -> Sequence[str]:
        return self.visible

    def _transform(self, frame: pl.DataFrame) -> pl.DataFrame:
        frame = pick(frame, self.visible)
        if has_selector(self.expression) and (made := _outputs(self.expression, frame.schema)) != self.made:
            changed = sorted(set(made).symmetric_difference(self.made))
            raise InputError(f"a step selects by type, and {listing(changed)} had another in training. Cast it.")
        # Unlike `select`, `with_columns` repeats a constant for every row.
        return pick(frame.with_columns(self.expression), self.made)

    def _learnt(self) -> pl.Expr:
        return self.expression


@dataclass(frozen=True, eq=False)
class RowWise(Step):
    """Adds or replaces columns, as `with_columns` does."""

    expression: pl.Expr
    _learns = False
    _aggregates = False

    @property
    def _uses_features(self) -> bool:  # type: ignore[override]
        return has_selector(self.expression)

    @property
    def _given(self) -> pl.Expr:
        return self.expression

    def _columns(self) -> Sequence[str]:
        return named_columns([self.expression])

    def _made(self, task: Task) -> Sequence[str]:
        return [] if self._uses_features else [name_of(self.expression)]

    def _check(self, schema: pl.Schema, task: Task) -> None:
        visible = {name: schema[name] for name in visible_columns([self.expression], schema, task)}
        meta = self.expression.meta
        is_constant = not (visible or self._uses_features) and meta.is_scalar()
        if not (meta.is_row_separable(schema=visible) and (is_constant or meta.is_length_preserving(schema=visible))):
            raise InputError(
                "the expression may read other rows, as a mean, a rank or .over() does, so a prediction would depend "
                "on the rows that come with it. Learn that from the training rows in a step before, as in "
                'pe.Learn(typical=pl.mean("x"), by="key").'
            )

    def _fit(self, training: pl.DataFrame, task: Task) -> FittedRowWise:
        visible = visible_columns([self.expression], training.schema, task)
        return FittedRowWise(self.expression, visible, _outputs(self.expression, pick(training, visible).schema))

    def _with(self, params: Mapping[str, Any]) -> Self:
        raise InputError(f"an expression has no parameters; got {listing(params)}. Search over whole steps instead.")


def has_selector(expression: pl.Expr) -> bool:
    """Whether only a schema can tell which columns it reads or makes, as for `pl.col("a", "b")` or `cs.numeric()`."""
    return expression.meta.has_multiple_outputs()


def named_columns(expressions: Iterable[pl.Expr]) -> tuple[str, ...]:
    """The columns that the expressions name one by one, each once."""
    return tuple(dict.fromkeys(name for expression in expressions for name in expression.meta.root_names()))


def visible_columns(expressions: Sequence[pl.Expr], schema: pl.Schema, task: Task) -> tuple[str, ...]:
    """The columns to compute the expressions on: those that they name, and for a selector the features."""
    has_any = any(map(has_selector, expressions))
    visible = tuple(dict.fromkeys([*(task.features if has_any else ()), *named_columns(expressions)]))
    for selector in (selector for expression in expressions for selector in _selectors_in(expression)):
        try:
            selected = _outputs(selector, {name: schema[name] for name in visible})
        except pl.exceptions.ColumnNotFoundError:
            raise InputError(
                f"{selector} takes several columns at once, which must all be among the features so far: "
                f"{listing(task.features) or 'there are none'}. For any other column, write an expression of its own."
            ) from None
        for name in (name for name in selected if name not in task.features):
            raise InputError(
                f"the expression names {show(name)}, so {selector} would select it too, though it is no feature. "
                f"Put .exclude({show(name)}) after the selector, or make it a feature."
            )
    return visible


def _selectors_in(expression: pl.Expr) -> Iterator[pl.Expr]:
    """The selectors that the expression starts from, at any depth."""
    arguments = expression.meta.pop()
    if not arguments and has_selector(expression):
        yield expression
    for argument in arguments:
        yield from _selectors_in(argument)


def _outputs(expression: pl.Expr, schema: Mapping[str, pl.DataType]) -> tuple[str, ...]:
    """The names of the columns that the expression makes."""
    return tuple(pl.LazyFrame(schema=schema).select(expression).collect_schema())
