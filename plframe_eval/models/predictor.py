"""The base of the library's own fitted models: one public `predict`, over three private hooks.

| Hook | Gives |
|---|---|
| `_columns()` | the columns that it reads; None if they may be any |
| `_schema()` | the columns that it makes: `prediction`, then any extras such as `predicted_label` |
| `_predict(frame)` | those columns, for a frame that has rows |

One whose prediction is a native query also overrides `_attach`. One that holds others lists them in `_parts`, and
what it chose on inner splits in `_choices`; `FittedWrapper` does that for a single one.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, overload

import polars as pl

from plframe_eval.errors import InputError, in_this_call, public, show
from plframe_eval.inputs.categories import as_levels
from plframe_eval.inputs.columns import as_expr, require_columns, unused_name
from plframe_eval.inputs.frames import EagerFrame, Frame, as_lazy
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.models.data.table import pick
from plframe_eval.models.data.task import Task
from plframe_eval.models.foreign.sklearn_config import with_current_settings
from plframe_eval.runtime.notebook import as_html

PREDICTION, PREDICTED_LABEL = "prediction", "predicted_label"
LOWER, UPPER, LABELS = "lower", "upper", "labels"


class Predictor(ABC):
    """A subclass's module, name and fields are in users' pickles, so none of them may change."""

    # The features that were categories of numbers or times in a pandas or Arrow frame.
    _categories: tuple[str, ...] = ()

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

        Examples
        --------
        >>> fitted = pe.Linear().fit(pl.DataFrame({"x": [0, 1, 2], "y": [1, 3, 5]}), features="x", target="y")
        >>> fitted.predict(pl.DataFrame({"x": [10]}))["prediction"].round(9).to_list()
        [21.0]
        """
        query = as_lazy(frame)
        with naming_damaged_files(query):
            schema = query.collect_schema()
        require_columns(schema, self._columns() or ())
        levels, names = as_levels(schema, self._categories), {made: _named(made, name) for made in self._schema()}
        if taken := [one for one in names.values() if one in schema]:
            raise InputError(f"the frame already has a column {show(taken[0])}. Pass name=, or drop it.")
        if isinstance(frame, pl.LazyFrame):
            return self._in_batches(query, names, levels) if levels else self._attach(query, names)
        eager = query.collect(engine="in-memory")
        made = self._predict_any(eager.with_columns(levels) if levels else eager)
        return eager.with_columns(column.alias(names[column.name]) for column in made)

    def _repr_html_(self) -> str:
        columns = self._columns()
        features = None if columns is None else ", ".join(columns) or None
        return as_html(type(self).__name__, {"Features": features, **self._choices(), **self._shown()})

    def _shown(self) -> dict[str, object]:
        """What a notebook shows of it, beside its features and choices."""
        return {}

    @abstractmethod
    def _columns(self) -> Sequence[str] | None: ...

    @abstractmethod
    def _schema(self) -> dict[str, pl.DataType]: ...

    @abstractmethod
    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame: ...

    def _attach(self, query: pl.LazyFrame, names: Mapping[str, str]) -> pl.LazyFrame:
        """The query with the columns of `_schema`, each under its entry in `names`."""
        return self._in_batches(query, names, [])

    def _parts(self) -> Sequence["Predictor"]:
        return ()

    def _choices(self) -> dict[str, Any]:
        return {}

    def _note_categories(self, names: tuple[str, ...]) -> None:
        object.__setattr__(self, "_categories", names)
        for part in self._parts():
            part._note_categories(names)

    def _predict_any(self, frame: pl.DataFrame) -> pl.DataFrame:
        """`_predict`, for a frame that may have other columns, or no rows."""
        if frame.height == 0:
            return pl.DataFrame(schema=self._schema())
        return self._predict(frame if (columns := self._columns()) is None else pick(frame, columns))

    def _in_batches(self, query: pl.LazyFrame, names: Mapping[str, str], levels: Sequence[pl.Expr]) -> pl.LazyFrame:
        # Even a model that reads nothing needs one column, to know the number of rows.
        read, present = self._columns(), query.collect_schema().names()
        columns = present if read is None else read or present[:1]
        packed = unused_name("_", [*present, *names.values()])

        def predict(batch: Sequence[pl.Series]) -> pl.Series:
            return self._predict_any(pl.DataFrame(dict(zip(columns, batch, strict=True)))).to_struct()

        given = {level.meta.output_name(): level for level in levels}
        inputs, work = (
            [given.get(column, as_expr(column)) for column in columns],
            with_current_settings(in_this_call(predict)),
        )
        made = pl.map_batches(inputs, work, pl.Struct(self._schema()), is_elementwise=True).alias(packed)
        fields = (pl.col(packed).struct.field(field).alias(name) for field, name in names.items())
        return query.with_columns(made).with_columns(fields).drop(packed)


def prediction_schema(class_names: tuple[str, ...]) -> dict[str, pl.DataType]:
    """`prediction`: a struct for more than two classes, else a number."""
    return {PREDICTION: pl.Struct(dict.fromkeys(class_names, pl.Float64)) if len(class_names) > 2 else pl.Float64()}


def fields_of(prediction: pl.Series) -> pl.DataFrame:
    """A column for each class of a struct, or else the one column."""
    return prediction.struct.unnest() if isinstance(prediction.dtype, pl.Struct) else prediction.to_frame()


def _named(made: str, name: str) -> str:
    """What a model's column is called when `prediction` is called `name`."""
    if PREDICTION in (made, name):
        return name if made == PREDICTION else made
    return f"{name}_{made.removeprefix('predicted_')}"


def stored(frame: pl.DataFrame) -> bytes:
    """A frame for a pickle. Arrow's format is stable, and Polars' own pickles are not."""
    return frame.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()


def stored_labels(task: Task, dtype: pl.DataType) -> bytes:
    """The task's classes in the target's own type, as a stored frame of `predicted_label`."""
    return stored(pl.Series(PREDICTED_LABEL, task.classes, dtype).to_frame())


def restored(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(data)
