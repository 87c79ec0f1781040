"""A fitted `Linear`, `Ridge` or `Logistic`: its table of coefficients, its likelihood and its expression."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, show
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.guard import guarded
from plframe_eval.inputs.labels import is_text
from plframe_eval.models.data.task import is_missing, is_number
from plframe_eval.models.display import in_full
from plframe_eval.models.linear.design import Term, term_name
from plframe_eval.models.linear.solution import Inference, Solution
from plframe_eval.models.predictor import PREDICTION, Predictor, prediction_schema


@dataclass(frozen=True, repr=False)
class FittedLinear(Predictor):
    """What `Linear`, `Ridge` and `Logistic` return from `fit`.

    Attributes
    ----------
    features
        The columns that it reads.
    log_likelihood
        Gaussian or Bernoulli (categorical for more classes), of the training rows and without the penalty. None for a
        fit without any error, where it is infinite.
    n_params
        The effective degrees of freedom, which a penalty lowers, plus one for a Gaussian's variance.
    n
        The number of training rows, or the sum of their weights if that is more.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4]})
    >>> fitted = pe.Linear().fit(frame, features=["x"], target="y")
    >>> fitted.coefficients.with_columns(pl.col(pl.Float64).round(3)).rows()
    [('intercept', 1.4, 0.849), ('x', 0.8, 0.346)]
    """

    features: tuple[str, ...]
    log_likelihood: float | None
    n_params: float
    n: float
    _texts: tuple[str, ...]
    _imputes: bool
    _terms: tuple[Term, ...]
    # Empty for a regression.
    _class_names: tuple[str, ...]
    # Per equation: its class, if there are over two; the value at the terms' centres, then a slope per term; and
    # their standard errors, the first being the intercept's.
    _equations: tuple[tuple[str | None, tuple[float, ...], tuple[float, ...] | None], ...]

    @property
    def coefficients(self) -> pl.DataFrame:
        """`term, estimate, std_error`, in the features' own units, the intercept first.

        A level of a text feature is the term `feature=level`. Under a penalty `std_error` is null. With more than two
        classes a `class` column comes first, and each term's estimates sum to 0 over the classes.
        """
        names, rows = ["intercept", *map(term_name, self._terms)], []
        for label, (level, *slopes), errors in self._equations:
            offsets = [-slope * (term[1] or 0) for slope, term in zip(slopes, self._terms, strict=True)]
            for at, estimate in enumerate([math.fsum([level, *offsets]), *slopes]):
                rows.append((label, names[at], estimate, errors and errors[at]))
        schema = {"class": pl.String, "term": pl.String, "estimate": pl.Float64, "std_error": pl.Float64}
        table = pl.DataFrame(rows, schema=schema, orient="row")
        return table if len(self._class_names) > 2 else table.drop("class")

    @property
    def aic(self) -> float | None:
        """-2 log-likelihood + 2 n_params."""
        return None if self.log_likelihood is None else 2 * (self.n_params - self.log_likelihood)

    @property
    def bic(self) -> float | None:
        """-2 log-likelihood + n_params ln n."""
        return None if self.log_likelihood is None else self.n_params * math.log(self.n) - 2 * self.log_likelihood

    @property
    def expr(self) -> pl.Expr:
        """The prediction as a native Polars expression. Unless the model imputes, a missing feature gives null."""
        values = {label: self._linear(coefficients) for label, coefficients, _ in self._equations}
        if None in values:
            return (1 / (1 + (-values[None]).exp()) if self._class_names else values[None]).alias("prediction")
        # Struct fields bind each step once, where plain reuse would compute it again for every class.
        fields = {label: pl.field(str(at)) for at, label in enumerate(values)}
        bound = pl.struct(value.alias(str(at)) for at, value in enumerate(values.values()))
        bound = bound.struct.with_fields(pl.max_horizontal(fields.values()).alias("most"))
        bound = bound.struct.with_fields((field - pl.field("most")).exp() for field in fields.values())
        bound = bound.struct.with_fields(pl.sum_horizontal(fields.values(), ignore_nulls=False).alias("total"))
        shares = pl.struct((fields.get(name, 0.0) / pl.field("total")).alias(name) for name in self._class_names)
        return bound.struct.with_fields(shares.alias("prediction")).struct.field("prediction")

    def __repr__(self) -> str:
        return (
            f"FittedLinear(n={self.n:g}, n_params={self.n_params:g}, aic={self.aic})\n{in_full(self.coefficients, 60)}"
        )

    def _linear(self, coefficients: Sequence[float]) -> pl.Expr:
        effects: dict[str, dict[str | None, float]] = {name: {} for name in self._texts}
        parts = []
        for (feature, centre, level), slope in zip(self._terms, coefficients[1:], strict=True):
            if centre is None:
                effects[feature][level] = slope
            else:
                parts.append((as_expr(feature).cast(pl.Float64) - centre) * slope)
        for feature, by_level in effects.items():
            text, when_null = as_expr(feature).cast(pl.String), by_level.pop(None, 0.0) if self._imputes else None
            known = text.replace_strict(by_level, default=0.0, return_dtype=pl.Float64) if by_level else 0.0
            parts.append(pl.when(text.is_null()).then(pl.lit(when_null, pl.Float64)).otherwise(known))
        if not parts:
            return pl.repeat(coefficients[0], pl.len(), dtype=pl.Float64)
        if self._imputes:
            return _total([part.fill_nan(0).fill_null(0) for part in parts]) + coefficients[0]
        return _total(parts).fill_nan(None) + coefficients[0]

    def _shown(self) -> dict[str, object]:
        return {"Rows": f"{self.n:,.12g}", "AIC": self.aic, "Coefficients": self.coefficients}

    def _columns(self) -> Sequence[str]:
        return self.features

    def _schema(self) -> dict[str, pl.DataType]:
        return prediction_schema(self._class_names)

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        for name, fault, is_faulty in self._faults(frame.schema):
            column = frame.get_column(name)
            is_suspect = column.has_nulls() or (column.dtype.is_float() and not math.isfinite(column.sum()))
            if is_suspect and (count := frame.select(is_faulty.sum()).item()):
                raise InputError(_fault_message(name, fault, counted(count, "row")))
        return frame.lazy().select(self.expr).collect(engine="in-memory")

    def _attach(self, query: pl.LazyFrame, names: Mapping[str, str]) -> pl.LazyFrame:
        faults, prediction = self._faults(query.collect_schema()), self.expr
        if faults:
            flags = [is_faulty.fill_null(False) for _, _, is_faulty in faults]
            first = pl.min_horizontal(pl.when(flag).then(at) for at, flag in enumerate(flags))

            def message(first: int) -> str:
                return _fault_message(faults[first][0], faults[first][1], "some rows")

            prediction = guarded(prediction, first.is_not_null(), message, first=first)
        return query.with_columns(prediction.alias(names[PREDICTION]))

    def _faults(self, schema: pl.Schema) -> list[tuple[str, str, pl.Expr]]:
        faults = []
        for name in self.features:
            dtype, column, is_fit = schema[name], as_expr(name), is_text if name in self._texts else is_number
            if not (is_fit(dtype) or dtype == pl.Null):
                was = "text" if name in self._texts else "numbers"
                raise InputError(f"the feature {show(name)} held {was} in training, but is {dtype}. Cast it.")
            if dtype.is_float():
                faults.append((name, "infinite", column.is_infinite()))
            if not self._imputes:
                faults.append((name, "null or NaN", is_missing(name, dtype)))
        return faults


def fitted_linear(solution: Solution, inference: Inference, *, imputes: bool) -> FittedLinear:
    design, task = solution.design, solution.design.layout.task
    labels = [task.class_names[at] for at in solution.classes] if solution.classes and task.is_multiclass else [None]
    at_zero = np.array([1.0, *(-(centre or 0) for _, centre, _ in design.terms)])
    equations = []
    for at, label in enumerate(labels):
        errors = None
        if inference.covariance_roots is not None:
            root = inference.covariance_roots[at]
            errors = tuple(np.hypot.reduce(np.vstack([at_zero @ root, root[1:]]), axis=1, initial=0).tolist())
        equations.append((label, tuple(solution.coefficients[at].tolist()), errors))
    return FittedLinear(
        task.features,
        None if inference.log_likelihood is None else float(inference.log_likelihood),
        inference.n_params,
        design.moments.count,
        tuple(design.layout.levels),
        imputes,
        design.terms,
        task.class_names if solution.classes else (),
        tuple(equations),
    )


def _total(parts: Sequence[pl.Expr]) -> pl.Expr:
    """Added in pairs, which keeps the expression shallow and few columns in memory at once."""
    return parts[0] if len(parts) == 1 else _total(parts[: len(parts) // 2]) + _total(parts[len(parts) // 2 :])


def _fault_message(name: str, fault: str, rows: str) -> str:
    remedy = "Replace those values" if fault == "infinite" else 'Fill them, or fit the model with missing="impute"'
    return f"the feature {show(name)} is {fault} in {rows}. {remedy}."
