"""The linear models, and how many of them are fitted to many sets of rows for about the price of one."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Literal, TypeAlias

import numpy as np

from plframe_eval.errors import InputError, concerning, counted, require_choice, show
from plframe_eval.models.data.fit_rows import FitRows, no_weight
from plframe_eval.models.data.loading import Needs
from plframe_eval.models.data.task import Floats
from plframe_eval.models.learner import Learner, Output
from plframe_eval.models.linear import least_squares, newton
from plframe_eval.models.linear.blas import blas_threads_for
from plframe_eval.models.linear.design import Design, design_of
from plframe_eval.models.linear.feature_matrix import layout_of
from plframe_eval.models.linear.fitted_linear import FittedLinear, fitted_linear
from plframe_eval.models.linear.likelihood import Likelihood
from plframe_eval.models.linear.moments import moments_of
from plframe_eval.models.linear.solution import Solution

MissingFeatures: TypeAlias = Literal["raise", "impute"]


@dataclass(frozen=True)
class LinearModel(Learner[FittedLinear]):
    _: KW_ONLY
    standardize: bool = False
    missing: MissingFeatures = "raise"

    def __post_init__(self) -> None:
        with concerning(type(self).__name__):
            require_choice("standardize", self.standardize, [False, True])
            require_choice("missing", self.missing, ["raise", "impute"])
            require_strength("alpha", self._alpha)

    @property
    def _alpha(self) -> float:
        return getattr(self, "alpha", 0.0)

    def _needs(self) -> Needs:
        return Needs(streams=True, classes=isinstance(self, Logistic))

    def _outputs(self) -> list[Output]:
        return [Output(by_class=isinstance(self, Logistic))]

    def _check(self, rows: FitRows) -> None:
        (rows.task.require_classes if isinstance(self, Logistic) else rows.task.require_numbers)()
        for name, count in layout_of(rows.table).missing.items():
            if self.missing == "raise":
                raise InputError(
                    f"the feature {show(name)} is null or NaN in {counted(count, 'row')}. "
                    f'Use {type(self).__name__}(missing="impute"), or fill or drop those rows.'
                )

    def _fit(self, rows: FitRows) -> FittedLinear:
        with blas_threads_for(layout_of(rows.table).width):
            [[solution]] = solve_all([self], [rows])
            if isinstance(solution, InputError):
                raise solution
            penalty = self._penalty(solution.design)
            if isinstance(self, Logistic):
                inference = newton.inference(Likelihood(rows, solution.design, penalty), solution, penalty)
            else:
                inference = least_squares.inference(solution, penalty[1:])
        return fitted_linear(solution, inference, imputes=self.missing == "impute")

    def _penalty(self, design: Design) -> Floats:
        """For the intercept and each term, the square root of what its squared coefficient costs."""
        return np.append(0, math.sqrt(self._alpha) * design.penalties(standardize=self.standardize))


@dataclass(frozen=True)
class Linear(LinearModel):
    """Ordinary least squares with an intercept.

    A text feature gets a term for each level but the first, and a level that training did not see counts as that
    first one. Collinear terms are an error that names them.

    Parameters
    ----------
    standardize
        Changes nothing without a penalty; see `Ridge`.
    missing
        "impute" fills a null or NaN number with the training rows' mean, and makes null a level of a text.

    Examples
    --------
    >>> frame = pl.DataFrame({"size": [1, 2, 3, 4], "town": ["a", "b", "a", "b"], "price": [12, 19, 16, 23]})
    >>> fitted = pe.Linear().fit(frame, features=["size", "town"], target="price")
    >>> fitted.coefficients.select("term", pl.col("estimate").round(9)).rows()
    [('intercept', 10.0), ('size', 2.0), ('town=b', 5.0)]
    """


@dataclass(frozen=True)
class Ridge(LinearModel):
    """Minimises ‖y - Xw - b‖² + alpha‖w‖². The intercept b is not penalised.

    Under a penalty every level of a text feature has a term, and a level that training did not see has no effect.

    Parameters
    ----------
    alpha
        The penalty's strength. At 0 this is `Linear`.
    standardize
        Penalise the numeric features as if divided by their standard deviation in the training rows. Coefficients are
        still reported in the features' own units.
    missing
        "impute" fills a null or NaN number with the training rows' mean, and makes null a level of a text.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [-1, 0, 1], "y": [-3, 0, 3]})
    >>> pe.Ridge(1).fit(frame, features=["x"], target="y").coefficients["estimate"].round(9).abs().to_list()
    [0.0, 2.0]
    """

    alpha: float = 1.0


@dataclass(frozen=True)
class Logistic(LinearModel):
    """Minimises -log-likelihood + alpha‖w‖²/2, so `alpha` is scikit-learn's 1/C. Multinomial for over two classes.

    Text features are encoded as in `Linear` without a penalty, and as in `Ridge` with one. Without a penalty,
    separable classes and collinear terms are errors that name the features.

    Parameters
    ----------
    alpha
        The penalty's strength.
    standardize, missing
        As for `Ridge`.

    Examples
    --------
    >>> frame = pl.DataFrame({"offer": [0, 0, 0, 0, 1, 1, 1, 1], "bought": [0, 0, 0, 1, 0, 1, 1, 1]})
    >>> fitted = pe.Logistic().fit(frame, features=["offer"], target="bought")
    >>> fitted.predict(pl.DataFrame({"offer": [0, 1]}))["prediction"].round(9).to_list()
    [0.25, 0.75]
    """

    alpha: float = 0.0


def solve_all(models: Sequence[LinearModel], trainings: Sequence[FitRows]) -> list[list[Solution | InputError]]:
    """Each model's solution, or why it has none, on each set of rows of one table."""
    found: dict[tuple[int, int], Solution | InputError] = {}
    paths: dict[Likelihood, list[Floats]] = {}
    places: dict[Likelihood, list[tuple[int, int]]] = {}
    # The models of a family differ only in how strong a penalty they have, so they share a design.
    families: dict[tuple[bool, bool, bool], list[int]] = {}
    for at in sorted(range(len(models)), key=lambda at: models[at]._alpha):
        model = models[at]
        families.setdefault((isinstance(model, Logistic), model._alpha > 0, model.standardize), []).append(at)

    for training, rows in enumerate(trainings):
        moments = moments_of(rows)
        for (is_logistic, penalised, _), members in families.items():
            keys = [(training, at) for at in members]
            try:
                if moments is None:
                    raise no_weight()
                design = design_of(layout_of(rows.table), moments, penalised=penalised)
                if not penalised:
                    design.require_independent()
                penalties = [models[at]._penalty(design) for at in members]
                if is_logistic:
                    likelihood = Likelihood(rows, design, penalties[0])
                    paths[likelihood], places[likelihood] = penalties, keys
                    rows.note_absent(likelihood.classes.tolist())
                else:
                    found.update(zip(keys, least_squares.solve(design, [one[1:] for one in penalties]), strict=True))
            except InputError as error:
                found.update(dict.fromkeys(keys, error))
    for likelihood, solutions in newton.solve(paths).items():
        found.update(zip(places[likelihood], solutions, strict=True))
    return [[found[training, at] for at in range(len(models))] for training in range(len(trainings))]


def require_strength(argument: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{argument} must be a finite number, 0 or more; got {show(value)}.")
