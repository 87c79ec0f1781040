"""A column for each model of a cross-validation: on its own rows in `cv.oof`, and on new ones from `cv.predict`.

A `Predictor` is a fitted model: `_columns` are what it reads, `_schema` what it makes, and `_predict_any` makes that
for a frame. The `Setting` is what a result remembers of its call, and its `Task` describes the target.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import as_expr, name_of, require_columns
from plframe_eval.inputs.frames import Frame, as_lazy
from plframe_eval.inputs.labels import as_levels
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.models.data.table import pick, side_by_side
from plframe_eval.models.data.task import Task
from plframe_eval.models.learner import blamed
from plframe_eval.models.predictor import LABELS, PREDICTED_LABEL, PREDICTION, Predictor, fields_of
from plframe_eval.validation.runs.kept_models import KeptModels
from plframe_eval.validation.setting import Setting


def out_of_fold_table(predictions: pl.DataFrame, setting: Setting) -> pl.DataFrame:
    """`CrossValidation.oof`, from the result's `predictions`."""
    target = setting.task.target
    for name in {"row", target}.intersection(setting.features):
        raise InputError(
            f"oof has its own column {show(name)}, so it has no room for the model of that name. Give the model "
            "another name, or find it in .predictions."
        )
    height = setting.plan.height
    # For each input row, where one of its predictions is. Any of them has its target.
    places = np.full(height, -1)
    places[predictions["row"].to_numpy()] = np.arange(predictions.height)
    is_tested = places >= 0
    columns = pick(predictions, ["row", target])[places[is_tested]].get_columns()
    for name in setting.features:
        of_model = pick(predictions, ["row", PREDICTION]).filter(predictions["model"] == name)
        rows = of_model["row"].to_numpy().astype(np.int64)
        n_tests = np.bincount(rows, minlength=height)[is_tested]
        means = {}
        for at, field in enumerate(fields_of(of_model[PREDICTION])):
            totals = np.bincount(rows, field.to_numpy(), height)[is_tested]
            means[str(at)] = totals / np.where(n_tests > 0, n_tests, np.nan)
        columns.append(_as_column(pl.DataFrame(means, nan_to_null=True), predictions.schema[PREDICTION]).alias(name))
    return side_by_side(columns)


def with_mean_predictions(frame: Frame, kept: KeptModels, setting: Setting, prefix: str) -> pl.DataFrame | pl.LazyFrame:
    """The result of `CrossValidation.predict`, which describes the arguments."""
    if not isinstance(prefix, str):
        raise InputError(f'prefix= is text, such as "predicted_"; got {show(prefix)}.')
    ensembles = _Ensembles([_ensemble(name, fits, kept, setting) for name, fits in kept.by_model.items()])
    query = as_lazy(frame)
    with naming_damaged_files(query):
        schema = query.collect_schema()
    require_columns(schema, ensembles._columns() or ())
    names = [prefix + name for ensemble in ensembles.members for name in ensemble.names]
    for name in names:
        if name in schema:
            raise InputError(f'the frame already has a column {show(name)}. Pass prefix=, such as prefix="predicted_".')
        if names.count(name) > 1:
            raise InputError(f"two models would both add a column {show(name)}. Give one of them another name.")
    if isinstance(frame, pl.LazyFrame):
        return ensembles._attach(query, dict(zip(ensembles._schema(), names, strict=True)))
    rows = query.collect(engine="in-memory")
    return side_by_side([*rows, *map(pl.Series.alias, ensembles._predict_any(rows), names)])


@dataclass(frozen=True, eq=False)
class _Ensemble:
    """One model's fits, which predict together. `derived` are its features that were given as expressions."""

    name: str
    fits: Sequence[Predictor]
    derived: Sequence[pl.Expr]
    task: Task

    @property
    def columns(self) -> list[str] | None:
        """The frame's columns that it reads, or None if they may be any."""
        read = _read_by(self.fits)
        if read is None:
            return None
        roots = {name_of(column): column.meta.root_names() for column in self.derived}
        return [root for name in read for root in roots.get(name, [name])]

    @property
    def schema(self) -> dict[str, pl.DataType]:
        """The columns that every fit makes. A search may have chosen a model without labels on some splits."""
        first, *others = (fitted._schema() for fitted in self.fits)
        return {made: dtype for made, dtype in first.items() if all(made in schema for schema in others)}

    @property
    def names(self) -> list[str]:
        """What those columns are called in the result: `name`, `name_label`, `name_lower` and so on."""
        return [
            self.name if made == PREDICTION else f"{self.name}_{made.removeprefix('predicted_')}"
            for made in self.schema
        ]

    def predict(self, frame: pl.DataFrame) -> Iterator[pl.Series]:
        """The columns of `schema`: for numbers the fits' mean, and for labels their vote."""
        schema = self.schema
        with blamed(f"the model {show(self.name)}"):
            require_columns(frame.schema, self.derived)
            frame = frame.with_columns(self.derived)
            frame = frame.with_columns(as_levels(frame.schema, self.fits[0]._categories))
            # Running totals, since the predictions of many fits need not fit in memory together.
            totals: dict[str, pl.DataFrame] = {}
            for fitted in self.fits:
                predicted = fitted._predict_any(frame)
                for made in schema:
                    addends = self._addends(predicted[made])
                    totals[made] = totals[made] + addends if made in totals else addends
        for made, dtype in schema.items():
            means = totals[made] / len(self.fits)
            if made == PREDICTED_LABEL:
                yield _commonest(means, pl.Series(self.task.classes, dtype=dtype))
            elif made == LABELS:
                assert isinstance(dtype, pl.List)
                yield _held_by_half(means, pl.Series(self.task.classes, dtype=dtype.inner))
            else:
                yield _as_column(means, dtype)

    def _addends(self, made: pl.Series) -> pl.DataFrame:
        """One fit's column as numbers that can be added up. Labels are a 1 or a 0 for each class."""
        if made.name == PREDICTED_LABEL:
            columns = [made == label for label in self.task.classes]
        elif made.name == LABELS:
            columns = [made.list.contains(label) for label in self.task.classes]
        else:
            columns = fields_of(made).get_columns()
        return pl.DataFrame({str(at): column.cast(pl.Float64) for at, column in enumerate(columns)})


@dataclass(frozen=True, eq=False)
class _Ensembles(Predictor):
    """All the models as one, so that none sees another's predictions. Its columns are numbered, to suit any name."""

    members: Sequence[_Ensemble]

    def _columns(self) -> Sequence[str] | None:
        read = [ensemble.columns for ensemble in self.members]
        return None if None in read else list(dict.fromkeys(name for columns in read for name in columns or ()))

    def _schema(self) -> dict[str, pl.DataType]:
        dtypes = chain.from_iterable(ensemble.schema.values() for ensemble in self.members)
        return {str(at): dtype for at, dtype in enumerate(dtypes)}

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        columns = chain.from_iterable(ensemble.predict(frame) for ensemble in self.members)
        return pl.DataFrame({str(at): column for at, column in enumerate(columns)})


def _ensemble(name: str, fits: Sequence[Predictor], kept: KeptModels, setting: Setting) -> _Ensemble:
    """The model of this name, with the expressions that it needs. The target's is not among them."""
    expressions = kept.derived[name].expressions
    if expressions is None:
        # An expression may have had the name of the column that it read, so that nothing would seem to be missing.
        raise InputError(
            f"the features of {show(name)} may have been expressions, which this result's pickle could not keep: it "
            "is from an older release or another version of Polars, or they call Python. Cross-validate again, or "
            "compute the features and pass them to the fits in .models."
        )
    read = _read_by(fits)
    needed = setting.features[name] if read is None else read
    return _Ensemble(name, fits, [column for column in expressions if name_of(column) in needed], setting.task)


def _read_by(fits: Sequence[Predictor]) -> list[str] | None:
    """The columns that any of the fits reads, or None if they may be any."""
    read = [fitted._columns() for fitted in fits]
    return None if None in read else list(dict.fromkeys(name for columns in read for name in columns or ()))


def _as_column(fields: pl.DataFrame, dtype: pl.DataType) -> pl.Series:
    """The one column, or if `dtype` is a struct by class, all of them as that. It is null where they all are."""
    if not isinstance(dtype, pl.Struct):
        return fields.to_series()
    by_class = pl.struct(as_expr(at).alias(field.name) for at, field in zip(fields.columns, dtype.fields, strict=True))
    return fields.select(pl.when(pl.any_horizontal(pl.all().is_not_null())).then(by_class)).to_series()


def _commonest(shares: pl.DataFrame, classes: pl.Series) -> pl.Series:
    """The class that has the most votes in each row, or of several the first. `shares` has a column for each."""
    winners = classes.gather(np.argmax(shares.to_numpy(), axis=1))
    return pl.select(pl.when(shares.to_series().is_not_null()).then(winners)).to_series()


def _held_by_half(shares: pl.DataFrame, classes: pl.Series) -> pl.Series:
    """Each row's list of the classes that at least half of the fits have in their sets."""
    members = [
        pl.when(pl.col(share) >= 0.5).then(pl.lit(label, classes.dtype))
        for share, label in zip(shares.columns, classes, strict=True)
    ]
    return shares.select(pl.when(pl.first().is_not_null()).then(pl.concat_list(members).list.drop_nulls())).to_series()
