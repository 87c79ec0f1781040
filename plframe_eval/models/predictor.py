"""The base of the library's own fitted models: one public `predict`, over a few private hooks.

A subclass must write `_columns` and `_predict`, and may write `_schema`, `_attach`, `_choices` and `_shown`. `FitRows`
are some of the rows that a call has loaded, such as a split's test rows, and a `Task` says what is being learned.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, in_this_call, public, show
from plframe_eval.inputs.columns import as_expr, name_of, require_columns, unused_name
from plframe_eval.inputs.frames import EagerFrame, Frame, as_lazy
from plframe_eval.inputs.labels import as_levels
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.selection import roots
from plframe_eval.models.data.table import Table, pick
from plframe_eval.models.data.task import Task
from plframe_eval.models.foreign.sklearn_config import with_current_settings
from plframe_eval.runtime.display import as_html

# The columns that models make.
PREDICTION = "prediction"
PREDICTED_LABEL = "predicted_label"
LOWER = "lower"
UPPER = "upper"
LABELS = "labels"


class Predictor(ABC):
    """A fitted model. Users' pickles hold a subclass's name and fields, so neither may change."""

    # The features that were pandas or Arrow categories of numbers or times. The model learned them as text.
    _categories: tuple[str, ...] = ()
    # The features that `fit` was given as expressions. Only `predict` computes them: the hooks get them as columns.
    _derived: tuple[pl.Expr, ...] = ()
    # Whether the models in its fields get their features from it, and not from the user's frame.
    _makes_features = False
    # The target's classes as text, or none for a number. A subclass has this field unless it writes `_schema`.
    _class_names: tuple[str, ...]

    @overload
    def predict(self, frame: pl.LazyFrame, *, name: str = ...) -> pl.LazyFrame: ...
    @overload
    def predict(self, frame: EagerFrame, *, name: str = ...) -> pl.DataFrame: ...
    @public
    def predict(self, frame: Frame, *, name: str = PREDICTION) -> pl.DataFrame | pl.LazyFrame:
        """The frame, its rows in the same order, with a `prediction` column. Lazy in, lazy out.

        The column holds a number, the positive class's probability, or for more than two classes a struct of
        probabilities with a field per class. A model that chose a threshold also adds `predicted_label`, and so does
        an estimator that scores several classes by its `decision_function`. `Conformal` adds `lower` and `upper`, or
        `labels`.

        Parameters
        ----------
        frame
            Needs the features, by name and in any order.
        name
            Another name for the column; the others are then `{name}_label`, `{name}_lower` and so on. No column is
            ever overwritten.

        Returns
        -------
        DataFrame or LazyFrame
            The frame's own columns, and then those that the model makes.

        Examples
        --------
        >>> fitted = pe.Linear().fit(pl.DataFrame({"x": [0, 1, 2], "y": [1, 3, 5]}), features="x", target="y")
        >>> fitted.predict(pl.DataFrame({"x": [10]}))["prediction"].round(9).to_list()
        [21.0]
        """
        if isinstance(frame, pl.LazyFrame):
            with naming_damaged_files(frame):
                schema = frame.collect_schema()
        else:
            # No query is run for a Polars frame: on a few rows, it would take longer than the prediction.
            frame = frame if isinstance(frame, pl.DataFrame) else as_lazy(frame).collect(engine="in-memory")
            schema = frame.schema
        require_columns(schema, [*self._inputs(), *self._used_derived()])
        names = {made: _renamed(made, name) for made in self._schema()}
        for new_name in names.values():
            if new_name in schema:
                raise InputError(f"the frame already has a column {show(new_name)}. Pass name=, or drop it.")
        computed = self._computed(schema)
        if isinstance(frame, pl.LazyFrame):
            # A native query would read the frame's columns as they are, so computed ones take the default way.
            return Predictor._attach(self, frame, names) if computed else self._attach(frame, names)
        predictions = self._predict_any(frame.with_columns(computed.values()) if computed else frame)
        return frame.hstack([column.alias(names[column.name]) for column in predictions])

    @abstractmethod
    def _columns(self) -> Sequence[str] | None:
        """The columns that it reads, or None if they may be any."""

    @abstractmethod
    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The columns that it makes, for a frame that has rows."""

    def _schema(self) -> dict[str, pl.DataType]:
        """The columns that it makes: `prediction`, and then any extras such as `predicted_label`."""
        return prediction_schema(self._class_names)

    def _attach(self, query: pl.LazyFrame, names: Mapping[str, str]) -> pl.LazyFrame:
        """The query with the columns that it makes, renamed by `names`.

        By default `_predict` is called on each batch. A model that can be written as a native query overrides this.
        """
        schema = query.collect_schema()
        present = schema.names()
        read = self._columns()
        computed = self._computed(schema)
        # Even a model that reads nothing needs one column, to know the number of rows.
        columns = list(dict.fromkeys([*present, *computed])) if read is None else read or present[:1]

        def predict(batch: Sequence[pl.Series]) -> pl.Series:
            return self._predict_any(pl.DataFrame(dict(zip(columns, batch, strict=True)))).to_struct()

        inputs = [_in_each_row(computed[name]) if name in computed else as_expr(name) for name in columns]
        work = with_current_settings(in_this_call(predict))
        packed = unused_name("_", [*present, *names.values()])
        made = pl.map_batches(inputs, work, pl.Struct(self._schema()), is_elementwise=True).alias(packed)
        fields = (pl.col(packed).struct.field(field).alias(name) for field, name in names.items())
        return query.with_columns(made).with_columns(fields).drop(packed)

    def _inputs(self) -> list[str]:
        """The columns that `predict` needs in the user's frame."""
        derived = {name_of(feature): feature for feature in self._used_derived()}
        return [*(name for name in self._columns() or () if name not in derived), *sorted(roots(derived.values()))]

    def _computed(self, schema: pl.Schema) -> dict[str, pl.Expr]:
        """By name, the features that are not in the user's frame as it learned them: categories and expressions."""
        return {name_of(column): column for column in [*as_levels(schema, self._categories), *self._used_derived()]}

    def _used_derived(self) -> list[pl.Expr]:
        read = self._columns()
        return [feature for feature in self._derived if read is None or name_of(feature) in read]

    def _choices(self) -> dict[str, Any]:
        """What it chose on inner splits, such as a parameter or a threshold."""
        return {}

    def _shown(self) -> dict[str, object]:
        """What a notebook shows of it, beside its features and choices."""
        return {}

    def _repr_html_(self) -> str:
        features = ", ".join(self._columns() or ()) or None
        return as_html(type(self).__name__, {"Features": features, **self._choices(), **self._shown()})

    def _predict_any(self, frame: pl.DataFrame) -> pl.DataFrame:
        """As `_predict`, for a frame that may have other columns, or no rows."""
        if frame.height == 0:
            return pl.DataFrame(schema=self._schema())
        columns = self._columns()
        return self._predict(frame if columns is None else pick(frame, columns))

    def _predict_rows(self, rows: FitRows) -> pl.DataFrame:
        """The columns that it makes for some of a call's rows, in their order."""
        columns = self._columns()
        batches = rows.batches(rows.table.frame.columns if columns is None else columns)
        return pl.concat([*map(self._predict_any, batches)] or [pl.DataFrame(schema=self._schema())])

    def _predict_tested(self, rows: FitRows) -> pl.DataFrame:
        """As `_predict_rows`, for test rows, where a missing prediction is an error."""
        return complete(self._predict_rows(rows))


def note_inputs(fitted: Predictor, table: Table) -> None:
    """Tell a model that was fitted on this table which features were categories, and which were expressions."""
    note_categories(fitted, table.task.categories)
    if derived := tuple(column for column in table.derived if name_of(column) in table.task.features):
        for reader in _readers(fitted):
            vars(reader)["_derived"] = derived


def note_categories(fitted: object, names: tuple[str, ...]) -> None:
    """Tell a fitted model which of its features were categories, and likewise every fitted model in its fields."""
    if isinstance(fitted, Predictor) and names:
        note_categories(vars(fitted), names)
        vars(fitted)["_categories"] = names
    elif isinstance(fitted, dict | list | tuple):
        for member in fitted.values() if isinstance(fitted, dict) else fitted:
            note_categories(member, names)


def prediction_schema(class_names: tuple[str, ...]) -> dict[str, pl.DataType]:
    """The type of `prediction`: a struct for more than two classes, and else a number."""
    return {PREDICTION: pl.Struct(dict.fromkeys(class_names, pl.Float64)) if len(class_names) > 2 else pl.Float64()}


def fields_of(prediction: pl.Series) -> pl.DataFrame:
    """A column for each class of a struct, or else the one column."""
    return prediction.struct.unnest() if isinstance(prediction.dtype, pl.Struct) else prediction.to_frame()


def count_missing(made: pl.DataFrame) -> int:
    """The number of rows whose `prediction` is null or NaN."""
    # NumPy has NaN for null too. On a small split, a query would take as long as the prediction.
    return int(np.isnan(fields_of(made[PREDICTION]).to_numpy()).any(axis=1).sum())


def complete(made: pl.DataFrame) -> pl.DataFrame:
    """What a model made for some test rows, unless a `prediction` is missing."""
    if count := count_missing(made):
        raise InputError(f"the prediction is null or NaN for {counted(count, 'test row')}.")
    return made


def stored(frame: pl.DataFrame) -> bytes:
    """A frame as bytes, for a pickle. Arrow's format is stable, and Polars' own pickles are not."""
    return frame.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()


def stored_labels(task: Task, dtype: pl.DataType) -> bytes:
    """The task's classes in the target's own type, as a stored frame of `predicted_label`."""
    return stored(pl.Series(PREDICTED_LABEL, task.classes, dtype).to_frame())


def restored(data: bytes) -> pl.DataFrame:
    """The frame that was `stored`."""
    return pl.read_ipc_stream(data)


def table_text(table: pl.DataFrame, most_rows: int = -1) -> str:
    """A table for a repr, with every column and name, whatever Polars' display settings are."""
    with pl.Config(
        tbl_cols=-1, tbl_rows=most_rows, tbl_width_chars=-1, fmt_str_lengths=1000, tbl_hide_column_names=False
    ):
        return str(table)


def _readers(fitted: object) -> Iterator[Predictor]:
    """The fitted model, and those in its fields at any depth that take the same frame as it does."""
    if isinstance(fitted, Predictor):
        if not fitted._makes_features:
            yield from list(_readers(vars(fitted)))
        yield fitted
    elif isinstance(fitted, dict | list | tuple):
        for member in fitted.values() if isinstance(fitted, dict) else fitted:
            yield from _readers(member)


def _in_each_row(column: pl.Expr) -> pl.Expr:
    """The column, with a constant repeated. As a function's input, it would stay a single value."""
    return column if roots([column]) else pl.repeat(column, pl.len())


def _renamed(made: str, name: str) -> str:
    """What a column that a model makes is called, when `prediction` is called `name`."""
    if made == PREDICTION:
        return name
    return made if name == PREDICTION else f"{name}_{made.removeprefix('predicted_')}"
