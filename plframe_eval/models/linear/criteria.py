"""Fitted models side by side, by AIC and BIC."""

import math
from collections.abc import Mapping

import polars as pl

from plframe_eval.errors import InputError, public, show
from plframe_eval.models.linear.fitted_linear import FittedLinear


@public
def information_criteria(fits: Mapping[str, FittedLinear]) -> pl.DataFrame:
    """`model, n, log_likelihood, n_params, aic, bic, delta_aic, delta_bic`, in the order given.

    A delta is the difference from the lowest, so the best model's is 0. The criteria compare fits of one target on the
    same rows only: fits on different numbers of rows, or of a number beside classes, are refused. A fit without any
    error has no finite likelihood, and gets nulls.

    Parameters
    ----------
    fits
        Fitted `Linear`, `Ridge` or `Logistic` models by name. For a `Tuned` one, pass its `model`.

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
    table = pl.DataFrame(rows, schema={"model": pl.String} | dict.fromkeys(measures, pl.Float64), orient="row")
    return table.with_columns((pl.col(name) - pl.col(name).min()).alias(f"delta_{name}") for name in ("aic", "bic"))
