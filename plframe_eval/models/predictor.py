"""What the library's own fitted models share: one public `predict`, and pickles that hold only plain data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, overload

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.categories import as_levels
from plframe_eval.inputs.columns import as_expr, require_columns
from plframe_eval.inputs.frames import EagerFrame, Frame, as_lazy
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.models.data.table import pick
from plframe_eval.models.foreign.sklearn_config import with_current_settings

PREDICTION, PREDICTED_LABEL = "prediction", "predicted_label"


class Predictor(ABC):
    """A subclass's module, name and fields are in users' pickles, so none of them may change."""

    # The features that were categories of numbers or times in a pandas or Arrow frame.
    _categories: tuple[str, ...] = ()

    @overload
    def predict(self, frame: pl.LazyFrame, *, name: str = ...) -> pl.LazyFrame: ...
    @overload
    def predict(self, frame: EagerFrame, *, name: str = ...) -> pl.DataFrame: ...
    def predict(self, frame: Frame, *, name: str = PREDICTION) -> pl.DataFrame | pl.LazyFrame:
        """The frame, its rows in the same order, with a `prediction` column. Lazy in, lazy out.

        The column holds a number, the positive class's probability, or for more than two classes a struct of
        probabilities with a field per class. A model that chose a threshold also adds `predicted_label`.

        Parameters
        ----------
        frame
            Needs the features, by name and in any order.
        name
            Another name for the column; the label's is then `{name}_label`. No column is ever overwritten.

        Examples
        --------
        >>> fitted = pe.Linear().fit(pl.DataFrame({"x": [0, 1, 2], "y": [1, 3, 5]}), features="x", target="y")
        >>> fitted.predict(pl.DataFrame({"x": [10]}))["prediction"].round(9).to_list()
        [21.0]
        """
        query = as_lazy("predict", frame)
        with naming_damaged_files("predict", query):
            schema = query.collect_schema()
        levels, label = as_levels(schema, self._categories), PREDICTED_LABEL if name == PREDICTION else f"{name}_label"
        require_columns("predict", schema, self._columns() or ())
        decision = self._label(as_expr(name))
        for taken in [name] if decision is None else [name, label]:
            if taken in schema:
                raise InputError(f"predict: the frame already has a column {show(taken)}. Pass name=, or drop it.")
        result: pl.DataFrame | pl.LazyFrame
        if isinstance(frame, pl.LazyFrame):
            result = self._in_batches(query, name, levels) if levels else self._attach(query, name)
        else:
            eager = query.collect(engine="in-memory")
            result = eager.with_columns(self._predict_any(eager.with_columns(levels) if levels else eager).alias(name))
        return result if decision is None else result.with_columns(decision.alias(label))

    @abstractmethod
    def _columns(self) -> Sequence[str] | None:
        """What `_predict` reads. None if it may be anything."""

    @abstractmethod
    def _dtype(self) -> pl.DataType: ...

    @abstractmethod
    def _predict(self, frame: pl.DataFrame) -> pl.Series:
        """A prediction for each row of a frame that has some."""

    def _label(self, prediction: pl.Expr) -> pl.Expr | None:
        """The predicted label, for a model that chose a threshold."""
        return None

    def _choices(self) -> dict[str, Any]:
        """What was chosen on inner splits."""
        return {}

    def _parts(self) -> Sequence["Predictor"]:
        """The fitted models that it holds."""
        return ()

    def _note_categories(self, names: tuple[str, ...]) -> None:
        object.__setattr__(self, "_categories", names)
        for part in self._parts():
            part._note_categories(names)

    def _predict_any(self, frame: pl.DataFrame) -> pl.Series:
        columns = self._columns()
        if frame.height == 0:
            return pl.Series(PREDICTION, dtype=self._dtype())
        return self._predict(frame if columns is None else pick(frame, columns)).alias(PREDICTION)

    def _attach(self, query: pl.LazyFrame, name: str) -> pl.LazyFrame:
        return self._in_batches(query, name, [])

    def _in_batches(self, query: pl.LazyFrame, name: str, levels: Sequence[pl.Expr]) -> pl.LazyFrame:
        # Even a model that reads nothing needs one column, to know the number of rows.
        read = self._columns()
        columns = list(query.collect_schema() if read is None else read or query.collect_schema().names()[:1])

        def predict(packed: Sequence[pl.Series]) -> pl.Series:
            return self._predict_any(pl.DataFrame(dict(zip(columns, packed, strict=True))))

        given = {level.meta.output_name(): level for level in levels}
        inputs, work = [given.get(column, as_expr(column)) for column in columns], with_current_settings(predict)
        return query.with_columns(pl.map_batches(inputs, work, self._dtype(), is_elementwise=True).alias(name))


def stored(frame: pl.DataFrame) -> bytes:
    """A frame for a pickle. Arrow's format is stable, and Polars' own pickles are not."""
    return frame.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()


def restored(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(data)
