"""A fitted `Linear`, `Ridge` or `Logistic`: its coefficients, its likelihood, and its prediction as an expression.

A term is what gets a coefficient: `(feature, mean, None)` for a number, which is centred on its training mean, and
`(feature, None, level)` for one level of a text feature. `Predictor`, the base class, has the public `predict`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, counted, public, show
from plframe_eval.inputs.columns import as_expr, name_of
from plframe_eval.inputs.guard import guarded
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.values import is_number, null_or_nan
from plframe_eval.models.data.table import is_clean
from plframe_eval.models.data.task import Floats, class_struct
from plframe_eval.models.linear import newton
from plframe_eval.models.linear.design import Inference, Solution, Term, term_name
from plframe_eval.models.linear.equations import Equations, total
from plframe_eval.models.predictor import PREDICTION, Predictor, table_text

_ROWS_IN_REPR = 60
_REMEDIES = {"infinite": "Replace those values", "null or NaN": 'Fill them, or fit the model with missing="impute"'}


@dataclass(frozen=True, repr=False)
class FittedLinear(Predictor):
    """What `Linear`, `Ridge` and `Logistic` return from `fit`.

    Attributes
    ----------
    features
        The columns that it reads.
    log_likelihood
        The log-likelihood of the training rows, without the penalty: Gaussian, Bernoulli, or categorical for more than
        two classes. It is None for a perfect fit, where it would be infinite.
    n_params
        The effective degrees of freedom, which a penalty lowers, plus one for a Gaussian's variance, as in R.
    n
        The number of training rows, or the sum of their weights if that is more.

    See Also
    --------
    information_criteria : Several fits side by side, by AIC and BIC.

    Notes
    -----
    - Weights count as rows in the log-likelihood and the standard errors. Weights that average below 1, such as shares,
      are first rescaled to average 1.
    - For a `Logistic` of many classes, the standard errors and a penalised `n_params` can take far longer than the fit.
      They are worked out when they are first read or the model is pickled, and until then the model keeps its training
      rows in memory. A pickle never holds rows. If the rows are too many to keep (over 4 million values, and more than
      the Hessian has), `fit` works them out at once.
    - Beyond 8,192 coefficients, or more with a text feature of many levels, the standard errors are null. Under a
      penalty, `n_params`, `aic` and `bic` are then None too.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4]})
    >>> fitted = pe.Linear().fit(frame, features=["x"], target="y")
    >>> fitted.coefficients.with_columns(pl.col(pl.Float64).round(3)).rows()
    [('intercept', 1.4, 0.849), ('x', 0.8, 0.346)]
    """

    features: tuple[str, ...]
    log_likelihood: float | None
    n_params: float | None
    n: float
    # The features that held text.
    _texts: tuple[str, ...]
    _imputes: bool
    _terms: tuple[Term, ...]
    # Empty for a regression.
    _class_names: tuple[str, ...]
    # There is one equation, or one for each of more than two classes. Each has its class or None; its value at the
    # terms' means and then a slope for each term; and any standard errors, of the intercept and then of the slopes.
    _equations: tuple[tuple[str | None, tuple[float, ...], tuple[float, ...] | None], ...]

    @property
    def coefficients(self) -> pl.DataFrame:
        """A table of `term, estimate, std_error`, in the features' own units, with the intercept first.

        A level of a text feature is the term `feature=level`. Under a penalty `std_error` is null. With more than two
        classes a `class` column comes first, and each term's estimates sum to 0 over the classes.
        """
        if (optimum := vars(self).get("_postponed")) and not optimum.penalty.any():
            self._settle()
        names = ["intercept", *map(term_name, self._terms)]
        rows = []
        for label, (at_means, *slopes), errors in self._equations:
            offsets = [-slope * (mean or 0) for slope, (_, mean, _) in zip(slopes, self._terms, strict=True)]
            for at, estimate in enumerate([math.fsum([at_means, *offsets]), *slopes]):
                rows.append((label, names[at], estimate, errors and errors[at]))
        schema = {"class": pl.String, "term": pl.String, "estimate": pl.Float64, "std_error": pl.Float64}
        table = pl.DataFrame(rows, schema, orient="row")
        return table if len(self._class_names) > 2 else table.drop("class")

    @property
    def aic(self) -> float | None:
        """Akaike's information criterion: -2 log-likelihood + 2 n_params. Lower is better."""
        if self.log_likelihood is None or self.n_params is None:
            return None
        return 2 * (self.n_params - self.log_likelihood)

    @property
    def bic(self) -> float | None:
        """The Bayesian information criterion: -2 log-likelihood + n_params ln n. Lower is better."""
        if self.log_likelihood is None or self.n_params is None:
            return None
        return self.n_params * math.log(self.n) - 2 * self.log_likelihood

    @property
    def expr(self) -> pl.Expr:
        """The prediction as a native Polars expression. Unless the model imputes, a missing feature gives null."""
        return self._formula({name_of(feature): feature for feature in self._derived})

    def _formula(self, derived: Mapping[str, pl.Expr]) -> pl.Expr:
        """The prediction, with these expressions in the place of the features of their names."""
        columns = {name: derived.get(name, as_expr(name)) for name in self.features}
        linear = {label: self._linear(coefficients, columns) for label, coefficients, _ in self._equations}
        if None in linear:
            return (1 / (1 + (-linear[None]).exp()) if self._class_names else linear[None]).alias(PREDICTION)
        # A softmax. Each step is a field of a struct, since Polars would compute a reused expression for every class.
        fields = {label: pl.field(str(at)) for at, label in enumerate(linear)}
        steps = pl.struct(score.alias(str(at)) for at, score in enumerate(linear.values()))
        steps = steps.struct.with_fields(most=pl.max_horizontal(fields.values()))
        steps = steps.struct.with_fields((field - pl.field("most")).exp() for field in fields.values())
        steps = steps.struct.with_fields(total=pl.sum_horizontal(fields.values(), ignore_nulls=False))
        shares = pl.struct((fields.get(name, 0.0) / pl.field("total")).alias(name) for name in self._class_names)
        return steps.struct.with_fields(prediction=shares).struct.field(PREDICTION)

    def __repr__(self) -> str:
        criteria = "" if vars(self).get("n_params") is None else f", n_params={self.n_params:g}, aic={self.aic}"
        return f"FittedLinear(n={self.n:g}{criteria})\n{table_text(self.coefficients, _ROWS_IN_REPR)}"

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name == "n_params":
                self._settle()
            return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return {name: value for name, value in vars(self).items() if name != "_arrays"}

    def _postpone(self, optimum: newton.Optimum) -> None:
        """Leave `n_params` and the standard errors to be worked out from the optimum when they are first needed."""
        # Equality and digests read this field before `_equations`, so they see the standard errors too.
        del vars(self)["n_params"]
        vars(self)["_postponed"] = optimum

    def _settle(self) -> None:
        """Work out whatever was postponed, and let go of the training rows."""
        if optimum := vars(self).get("_postponed"):
            settled = fitted_linear(optimum, newton.inference(optimum), imputes=self._imputes)
            vars(self).update(_equations=settled._equations, n_params=settled.n_params)
            vars(self).pop("_postponed", None)

    @cached_property
    def _arrays(self) -> Equations:
        coefficients = np.array([values for _, values, _ in self._equations]).T
        return Equations(self._terms, self._texts, coefficients, self._imputes, bool(self._class_names))

    def _linear(self, coefficients: Sequence[float], columns: Mapping[str, pl.Expr]) -> pl.Expr:
        """One equation's linear predictor. `columns` has each feature's values."""
        at_means, *slopes = coefficients
        effects: dict[str, dict[str | None, float]] = {name: {} for name in self._texts}
        parts: list[pl.Expr] = []
        for (feature, mean, level), slope in zip(self._terms, slopes, strict=True):
            if mean is None:
                effects[feature][level] = slope
            else:
                parts.append((columns[feature].cast(pl.Float64) - mean) * slope)
        for feature, by_level in effects.items():
            text = columns[feature].cast(pl.String)
            of_null = pl.lit(by_level.pop(None, 0.0) if self._imputes else None, pl.Float64)
            of_level = text.replace_strict(by_level, default=0.0, return_dtype=pl.Float64) if by_level else 0.0
            parts.append(pl.when(text.is_null()).then(of_null).otherwise(of_level))
        if not parts:
            return pl.repeat(at_means, pl.len(), dtype=pl.Float64)
        if self._imputes:
            return total([part.fill_nan(0).fill_null(0) for part in parts]) + at_means
        return total(parts).fill_nan(None) + at_means

    def _shown(self) -> dict[str, object]:
        aic = self.aic if "n_params" in vars(self) else None
        return {"Rows": f"{self.n:,.12g}", "AIC": aic, "Coefficients": self.coefficients}

    def _columns(self) -> Sequence[str]:
        return self.features

    def _predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        # A query would take longer than the arithmetic. It is left for rows that may have a fault.
        values = self._arrays.predictions(frame)
        if values is not None:
            return self._as_column(values).to_frame()
        for (name, fault), has_fault in self._faults(frame.schema).items():
            if not is_clean(frame[name]) and (count := frame.select(has_fault.sum()).item()):
                raise InputError(_fault_message(name, fault, counted(count, "row")))
        return frame.lazy().select(self._formula({})).collect(engine="in-memory")

    def _as_column(self, values: Floats) -> pl.Series:
        """The prediction, from a row of values for each equation. A class that training did not see has none."""
        if len(self._class_names) <= 2:
            return pl.Series(PREDICTION, values[0])
        if len(values) < len(self._class_names):
            of_seen = values
            values = np.zeros((len(self._class_names), values.shape[1]))
            values[[self._class_names.index(str(label)) for label, _, _ in self._equations]] = of_seen
        return class_struct(self._class_names, values)

    def _attach(self, query: pl.LazyFrame, names: Mapping[str, str]) -> pl.LazyFrame:
        prediction = self._formula({})
        if faults := self._faults(query.collect_schema()):
            # Each row is checked on its own, so the query still streams.
            first = pl.min_horizontal(pl.when(has_fault).then(at) for at, has_fault in enumerate(faults.values()))
            messages = [_fault_message(*fault, "some rows") for fault in faults]
            prediction = guarded(prediction, first.is_not_null(), lambda first: messages[first], first=first)
        return query.with_columns(prediction.alias(names[PREDICTION]))

    def _faults(self, schema: pl.Schema) -> dict[tuple[str, str], pl.Expr]:
        """For each feature and each fault that it could have, whether a row has it. A changed type is refused now."""
        faults = {}
        for name in self.features:
            dtype = schema[name]
            was_text = name in self._texts
            if not (is_text(dtype) if was_text else is_number(dtype)) and dtype != pl.Null:
                kind = "text" if was_text else "numbers"
                raise InputError(f"the feature {show(name)} held {kind} in training, but is {dtype}. Cast it.")
            if dtype.is_float():
                faults[name, "infinite"] = as_expr(name).is_infinite()
            if not self._imputes:
                faults[name, "null or NaN"] = null_or_nan(as_expr(name), dtype)
        return faults


@public
def information_criteria(fits: Mapping[str, FittedLinear]) -> pl.DataFrame:
    """Fitted linear models side by side, by AIC and BIC.

    A delta is the difference from the lowest, so the best model's is 0. The criteria compare fits of one target on the
    same rows only: fits on different numbers of rows, or of a number beside classes, are refused. A fit without any
    error has no finite likelihood, and gets nulls.

    Parameters
    ----------
    fits
        Fitted `Linear`, `Ridge` or `Logistic` models by name. For a `Tuned` one, pass its `model`.

    Returns
    -------
    DataFrame
        `model, n, log_likelihood, n_params, aic, bic, delta_aic, delta_bic`, in the order given.

    See Also
    --------
    cross_validate : Compares models of any kind, on rows that they did not see.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4]})
    >>> mean, line = (pe.Linear().fit(frame, features=features, target="y") for features in ([], ["x"]))
    >>> table = pe.information_criteria({"mean": mean, "line": line})
    >>> table.select("model", "n_params", pl.col("aic", "delta_aic").round(2)).rows()
    [('mean', 2.0, 21.66, 3.11), ('line', 3.0, 18.55, 0.0)]
    """
    if not isinstance(fits, Mapping) or not fits:
        raise InputError("pass {name: fitted model}, with at least one.")
    first_name, first = next(iter(fits.items()))
    for name, fit in fits.items():
        if not isinstance(fit, FittedLinear):
            raise InputError(
                f"{show(name)} is a {type(fit).__name__}, which has no likelihood. "
                "Pass what Linear, Ridge or Logistic returns from fit; for a Tuned one, that is its .model."
            )
        if not math.isclose(fit.n, first.n, rel_tol=1e-12):
            raise InputError(
                f"{show(first_name)} was fitted on {first.n:,.12g} rows and {show(name)} on "
                f"{fit.n:,.12g}, so their likelihoods cannot be compared. Fit every model on the same rows."
            )
        if set(fit._class_names) != set(first._class_names):
            raise InputError(
                f"{show(first_name)} and {show(name)} model different kinds of target, so their "
                "likelihoods cannot be compared. Compare them with cross_validate."
            )
    measures = ["n", "log_likelihood", "n_params", "aic", "bic"]
    rows = [[str(name), *(getattr(fit, measure) for measure in measures)] for name, fit in fits.items()]
    table = pl.DataFrame(rows, {"model": pl.String} | dict.fromkeys(measures, pl.Float64), orient="row")
    criteria = pl.col("aic", "bic")
    return table.with_columns((criteria - criteria.min()).name.prefix("delta_"))


def fitted_linear(solution: Solution, inference: Inference, *, imputes: bool) -> FittedLinear:
    """The fitted model of a solution. It holds only plain numbers and names, so that its pickle is small and lasts."""
    design = solution.design
    task = design.layout.task
    labels = [task.class_names[at] for at in solution.classes] if solution.classes and task.is_multiclass else [None]
    columns = [0, *(at + 1 for at in design.order)]
    errors: list[tuple[float, ...] | None] = [None] * len(labels)
    if inference.standard_errors is not None:
        errors = list(map(tuple, inference.standard_errors[:, columns].tolist()))
    return FittedLinear(
        task.features,
        inference.log_likelihood,
        inference.n_params,
        design.moments.sample_size,
        tuple(name for name in task.features if name in design.layout.levels),
        imputes,
        tuple(design.terms[at] for at in design.order),
        task.class_names if solution.classes else (),
        tuple(zip(labels, map(tuple, solution.coefficients[:, columns].tolist()), errors, strict=True)),
    )


def _fault_message(name: str, fault: str, rows: str) -> str:
    return f"the feature {show(name)} is {fault} in {rows}. {_REMEDIES[fault]}."
