"""`Learn`, the step that aggregates the training rows by key and joins the result to any rows.

A `Step` only says how to learn from some rows; its pipeline chooses them. A `Task` names the features so far.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from plframe_eval.errors import InputError, concerning, listing, show
from plframe_eval.inputs.columns import as_expr, name_of, unused_name
from plframe_eval.metrics.declaration import LearntOption
from plframe_eval.models.data.table import pick, side_by_side
from plframe_eval.models.data.task import Task
from plframe_eval.models.learner import require_params
from plframe_eval.validation.pipelines.lookup import Lookup
from plframe_eval.validation.pipelines.row_wise import has_selector, named_columns, visible_columns
from plframe_eval.validation.pipelines.step import Step, key_names
from plframe_eval.validation.pipelines.weighted_aggregates import as_formula, ignores_weights, repeated


@dataclass(frozen=True, eq=False, init=False)
class Learn(Step, LearntOption):
    """A step of a `Pipeline`: a group-by of the training rows, joined to any rows. An unseen key gets null.

    If an aggregate reads the target, each training row gets a value that was learnt without its fold, and with time
    folds from the past alone. New rows get the value from all the training rows.

    Under `sample_weight=`, a row of weight 3 counts as three rows, and one of weight 0 as none. These aggregates take
    any weights, also after a `filter` on each row's own values: a plain `mean`, `sum`, `median`, `std`, `var`, `count`
    or `pl.len()` of numbers, which then give Float64, and `min`, `max`, `first`, `last`, `n_unique`, `any` and `all`.
    Any other aggregate needs whole weights, since its rows are repeated. An aggregate that reads the column of weights
    is computed as written, and so is a `Learn` that is a metric's option.

    Parameters
    ----------
    *aggregates
        Polars aggregates, as for `agg`. Each makes the column of its name. A selector chooses among the features.
    by
        The key: a column's name, or several. Null is a key like any other. Without it, all the rows are one group.
    **named
        More aggregates, under the names of the columns to make.

    Returns
    -------
    Learn
        A step for a `Pipeline`; or a metric's column option, such as the `scale=` of MASE.

    See Also
    --------
    TargetMean : The target's mean by key, shrunk towards its overall mean.

    Examples
    --------
    >>> frame = pl.DataFrame({"city": ["a", "a", "b"], "income": [10, 30, 50], "y": [1, 2, 3]})
    >>> steps = [pe.Learn(typical=pl.median("income"), by="city")]
    >>> fitted = pe.Pipeline(steps, pl.col("typical")).fit(frame, target="y")
    >>> fitted.predict(pl.DataFrame({"city": ["a", "new"]}))["prediction"].to_list()
    [20.0, None]
    """

    aggregates: tuple[pl.Expr, ...]
    by: tuple[str, ...]

    def __init__(self, /, *aggregates: pl.Expr, by: str | Sequence[str] | None = None, **named: pl.Expr) -> None:
        with concerning("Learn"):
            if not (aggregates or named):
                raise InputError('it needs an aggregate, as in Learn(typical=pl.median("income"), by="city").')
            for aggregate in [*aggregates, *named.values()]:
                _require_aggregate(aggregate)
            aliased = [aggregate.alias(name) for name, aggregate in named.items()]
            vars(self).update(aggregates=(*aggregates, *aliased), by=key_names(by))
            _require_distinct([*self.by, *self._names])

    def __repr__(self) -> str:
        return f"Learn({', '.join(map(str, self.aggregates))}, by={list(self.by)})"

    @property
    def _uses_features(self) -> bool:  # type: ignore[override]
        return any(map(has_selector, self.aggregates))

    @property
    def _names(self) -> list[str]:
        """The columns that it makes, apart from those that a selector decides."""
        return [name_of(aggregate) for aggregate in self.aggregates if not has_selector(aggregate)]

    def _columns(self) -> Sequence[str]:
        return self.by

    def _training_columns(self) -> Sequence[str]:
        return named_columns(self.aggregates)

    def _made(self, task: Task) -> Sequence[str]:
        return self._names

    def _check(self, schema: pl.Schema, task: Task) -> None:
        """Refuse an expression that gives several values for a group, which Polars would make a list of."""
        empty = pl.DataFrame(schema=schema)
        for aggregate in self.aggregates:
            rows = self._read(empty, [aggregate], task)
            plain = self._aggregated(empty, aggregate, task).lazy().select(aggregate).collect_schema()
            grouped = self._grouped(rows, [aggregate]).collect_schema()
            if any(grouped.get(name) == pl.List(dtype) for name, dtype in plain.items()):
                raise InputError(
                    f"{aggregate} does not give one value for each group. End it in an aggregate such as .mean() or "
                    ".first(). An expression of each row's own values is a step by itself."
                )

    def _fit(self, training: pl.DataFrame, task: Task) -> Lookup:
        # Beside other aggregates, a selector would also take the columns that those name.
        if self._uses_features or task.weight is not None:
            queries = [self._weighted(training, aggregate, task) for aggregate in self.aggregates]
        else:
            queries = [self._grouped(self._read(training, self.aggregates, task), self.aggregates)]
        columns: list[pl.Series] = []
        for query in queries:
            table = query.collect(engine="in-memory")
            columns += table.get_columns()[len(self.by) or 1 :]
        _require_distinct([*self.by, *(column.name for column in columns)])
        return Lookup(self.by, side_by_side([*pick(table, self.by), *columns]))

    def _weighted_by(self, weight: pl.Expr, task: Task) -> Task:
        """An aggregate that applies the weights itself must be known as one, or they would be applied twice."""
        sources = set(weight.meta.root_names())
        if weight.meta.undo_aliases().meta.is_column() and sources <= set(self._training_columns()):
            return replace(task, weight=sources.pop())
        for aggregate in self.aggregates:
            read = set(named_columns([aggregate]))
            if sources and sources < read and task.weight not in read:
                raise InputError(
                    f"{aggregate} reads {listing(sorted(sources))}, as sample_weight= does, so it may be weighted "
                    "already. Make the weights a column, and pass its name. An aggregate that reads that column is "
                    "computed as written, and any other is weighted."
                )
        return task

    def _weighted(self, training: pl.DataFrame, aggregate: pl.Expr, task: Task) -> pl.LazyFrame:
        """The group-by of one aggregate, under any weights."""
        rows = self._read(training, [aggregate], task)
        as_written = self._grouped(rows, [aggregate])
        visible = self._aggregated(training, aggregate, task)
        if (
            task.weight is None
            or task.weight in named_columns([aggregate])
            or ignores_weights(aggregate, visible.schema)
        ):
            return as_written
        weights = training[task.weight]
        if (weighted := as_formula(aggregate, visible.schema)) is None:
            return self._grouped(repeated(rows.collect(), weights, aggregate).lazy(), [aggregate])

        # A selector must not take the weights, so the values are computed before those are put beside them.
        values, formula = weighted
        names = as_written.collect_schema().names()[len(self.by) or 1 :]
        _require_distinct([*self.by, *names])
        columns = visible.select(values.cast(pl.Float64))
        weight = unused_name("weight", [*self.by, *names])
        inputs = side_by_side([*pick(training, self.by), *map(pl.Series.alias, columns, names), weights.alias(weight)])
        formulas = [
            formula(as_expr(name), as_expr(weight).cast(pl.Float64) * as_expr(name).is_not_null()).alias(name)
            for name in names
        ]
        return self._grouped(inputs.lazy(), formulas)

    def _aggregated(self, frame: pl.DataFrame, aggregate: pl.Expr, task: Task) -> pl.DataFrame:
        """The columns that the aggregate sees in a group-by, where a selector leaves the keys out."""
        unnamed_keys = set(self.by).difference(named_columns([aggregate]))
        visible = visible_columns([aggregate], frame.schema, task)
        return pick(frame, [name for name in visible if name not in unnamed_keys])

    def _read(self, frame: pl.DataFrame, aggregates: Sequence[pl.Expr], task: Task) -> pl.LazyFrame:
        """The keys, and the columns that these aggregates may see."""
        return pick(frame, [*self.by, *visible_columns(aggregates, frame.schema, task)]).lazy()

    def _grouped(self, rows: pl.LazyFrame, aggregates: Sequence[pl.Expr]) -> pl.LazyFrame:
        """The group-by. Without keys it has a constant one, so that an expression means the same with and without."""
        constant = pl.repeat(True, pl.len()).alias(unused_name("all", [*rows.collect_schema(), *self._names]))
        return rows.group_by(list(map(as_expr, self.by)) or constant, maintain_order=True).agg(aggregates)

    def _with(self, params: Mapping[str, Any]) -> Self:
        """A copy with another `by`, or with other aggregates under the names of the columns that they make."""
        require_params(self, params, ["by", *self._names])
        aggregates = [
            _require_aggregate(params[name]).alias(name) if (name := name_of(aggregate)) in params else aggregate
            for aggregate in self.aggregates
        ]
        return type(self)(*aggregates, by=params.get("by", self.by))


def _require_aggregate(aggregate: object) -> pl.Expr:
    """The aggregate, unless it is no expression."""
    if not isinstance(aggregate, pl.Expr):
        advice = "Pass the key as by=." if isinstance(aggregate, str) else "Pass several as separate arguments."
        raise InputError(f'an aggregate is an expression such as pl.mean("x"); got {show(aggregate)}. {advice}')
    return aggregate


def _require_distinct(names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"two of the keys and aggregates are called {show(name)}. Name it, as in Learn(new=...).")
