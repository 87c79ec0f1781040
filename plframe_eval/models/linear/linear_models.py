"""The linear models, and how many of them are fitted to many sets of rows for about the price of one.

`FitRows` are one fit's training rows in a table that all the fits share. The table's features are laid out as a matrix
once (`layout_of`), and summarised for each fit (`moments_of`). A `Design` is one fit's terms. From it least squares
needs no more rows, and the logistic fits then go through the rows together.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from plframe_eval.errors import InputError, concerning, counted, require_choice, show
from plframe_eval.inputs.values import require_number
from plframe_eval.models.data.fit_rows import NO_WEIGHT, FitRows
from plframe_eval.models.data.loading import Output, Traits
from plframe_eval.models.data.task import Floats
from plframe_eval.models.learner import Learner
from plframe_eval.models.linear import least_squares, newton
from plframe_eval.models.linear.blas import blas_threads_for
from plframe_eval.models.linear.design import Inference, Solution, design_of
from plframe_eval.models.linear.feature_matrix import layout_of
from plframe_eval.models.linear.fitted_linear import FittedLinear, fitted_linear
from plframe_eval.models.linear.leave_one_out import left_out
from plframe_eval.models.linear.likelihood import Likelihood
from plframe_eval.models.linear.moments import moments_of
from plframe_eval.models.predictor import Predictor


@dataclass(frozen=True)
class LinearModel(Learner[FittedLinear]):
    """The options and the fitting that `Linear`, `Ridge` and `Logistic` share."""

    _: KW_ONLY
    standardize: bool = False
    missing: Literal["raise", "impute"] = "raise"

    def __post_init__(self) -> None:
        with concerning(type(self).__name__):
            require_choice("standardize", self.standardize, [False, True])
            require_choice("missing", self.missing, ["raise", "impute"])
            require_number("alpha", self._alpha, least=0)

    @property
    def _alpha(self) -> float:
        return getattr(self, "alpha", 0.0)

    def _traits(self) -> Traits:
        is_classifier = isinstance(self, Logistic)
        return Traits(outputs=(Output(by_class=is_classifier),), streams=True, classes=is_classifier)

    def _check(self, rows: FitRows) -> None:
        if isinstance(self, Logistic):
            rows.task.require_classes()
        else:
            rows.task.require_numbers()
        for name, count in layout_of(rows.table).missing.items():
            if self.missing == "raise":
                raise InputError(
                    f"the feature {show(name)} is null or NaN in {counted(count, 'row')}. "
                    f'Use {type(self).__name__}(missing="impute"), or fill or drop those rows.'
                )

    def _fit(self, rows: FitRows) -> FittedLinear:
        imputes = self.missing == "impute"
        with blas_threads_for(layout_of(rows.table).factor_width):
            solution = self._solution(rows)
            if not isinstance(solution, newton.Optimum):
                return fitted_linear(solution, least_squares.inference(solution), imputes=imputes)
            if not (solution.likelihood.holds_rows and solution.likelihood.has_hessian):
                return fitted_linear(solution, newton.inference(solution), imputes=imputes)
            fitted = fitted_linear(solution, newton.quick_inference(solution), imputes=imputes)
        fitted._postpone(solution)
        return fitted

    def _fit_to_test(self, training: FitRows, test: FitRows) -> Predictor:
        """The fit without its likelihood and standard errors."""
        has_fixed_penalty = not (self.standardize and self._alpha)
        if has_fixed_penalty and not isinstance(self, Logistic) and (known := left_out(self._alpha, training, test)):
            return known
        with blas_threads_for(layout_of(training.table).factor_width):
            solution = self._solution(training)
        return fitted_linear(solution, Inference(None, None), imputes=self.missing == "impute")

    def _solution(self, rows: FitRows) -> Solution:
        [[solution]] = solve_all([self], [rows])
        if isinstance(solution, InputError):
            raise solution
        return solution


@dataclass(frozen=True)
class Linear(LinearModel):
    """Linear regression by ordinary least squares, with an intercept.

    A text feature gets a term for each level but the first, which is the reference. A level that training did not see
    counts as the reference.

    Parameters
    ----------
    standardize
        Changes nothing without a penalty; see `Ridge`.
    missing
        "impute" fills a null or NaN number with the training rows' mean, and makes null a level of a text feature. With
        "raise", a missing feature is an error.

    See Also
    --------
    Ridge : The same with a penalty, which also cures collinear terms.
    FittedLinear : What `fit` returns.

    Notes
    -----
    These hold for `Ridge` and `Logistic` too.

    - Features may be numbers, Booleans, String, Categorical or Enum. Dates, lists and infinities are errors. The limit
      is 2,000 terms.
    - Levels, means and standard deviations are learnt from each fit's training rows alone.
    - Without a penalty, collinear terms are an error that names them. A term is collinear when the other terms explain
      all but a billionth of its spread.
    - The time is linear in the levels of the text feature that has the most. In the number of other terms, it is
      quadratic for each row and cubic once.
    - A LazyFrame is streamed, also inside `Tuned`, with about a byte of memory per row for the folds. Least squares
      reads the rows twice for all splits and penalties together, and keeps its digits on large offsets and nearly
      collinear columns. `Logistic` reads them once per step.
    - Tuning by squared or absolute error, `pinball`, `log_loss` or `brier` needs no more memory. Any other metric also
      holds one split's predictions for all the candidates, and `cross_validate` holds the predictions that it returns.
    - With folds, a query whose row order can change between runs, as after a join, is collected. To stream it, write it
      with `sink_parquet` and scan the file.
    - Leave-one-out cross-validation, `folds=pl.int_range(pl.len())`, of `Linear` or `Ridge` usually costs about one
      fit. Each split is fitted on its own with `keep_models`, `train_scores`, `standardize` under a penalty, missing
      features, text of 48 levels or more, nearly collinear terms, a pipeline or a streamed query.

    Examples
    --------
    >>> frame = pl.DataFrame({"size": [1, 2, 3, 4], "town": ["a", "b", "a", "b"], "price": [12, 19, 16, 23]})
    >>> fitted = pe.Linear().fit(frame, features=["size", "town"], target="price")
    >>> fitted.coefficients.select("term", pl.col("estimate").round(9)).rows()
    [('intercept', 10.0), ('size', 2.0), ('town=b', 5.0)]
    """


@dataclass(frozen=True)
class Ridge(LinearModel):
    """Ridge regression, which minimises ‖y - Xw - b‖² + alpha‖w‖². The intercept b is not penalised.

    Under a penalty every level of a text feature has a term, and a level that training did not see has no effect. The
    notes of `Linear` say which features it takes, and how it streams.

    Parameters
    ----------
    alpha
        The penalty's strength. At 0 this is `Linear`.
    standardize
        Penalise the numeric features as if divided by their standard deviation in the training rows. Coefficients are
        still reported in the features' own units.
    missing
        "impute" fills a null or NaN number with the training rows' mean, and makes null a level of a text feature. With
        "raise", a missing feature is an error.

    See Also
    --------
    Tuned : Chooses `alpha`, and fits all the candidates for about the price of one.
    FittedLinear : What `fit` returns.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [-1, 0, 1], "y": [-3, 0, 3]})
    >>> pe.Ridge(1).fit(frame, features=["x"], target="y").coefficients["estimate"].round(9).abs().to_list()
    [0.0, 2.0]
    """

    alpha: float = 1.0


@dataclass(frozen=True)
class Logistic(LinearModel):
    """Logistic regression, which is multinomial for more than two classes.

    It minimises -log-likelihood + alpha‖w‖²/2, so `alpha` is scikit-learn's 1/C. Text features are encoded as in
    `Linear` without a penalty, and as in `Ridge` with one.

    Parameters
    ----------
    alpha
        The penalty's strength. By default there is none, unlike in scikit-learn.
    standardize, missing
        As for `Ridge`.

    See Also
    --------
    Thresholded : Chooses the threshold that turns its probabilities into labels.
    FittedLinear : What `fit` returns.

    Notes
    -----
    - Without a penalty, separable classes and collinear terms are errors that name the features. One level whose rows
      all have the same class is enough to make classes separable. Any `alpha` above 0 cures both.
    - The time of a fit is linear in the number of classes. Finding out that many classes are separable is slow, so give
      those a penalty.

    Examples
    --------
    >>> frame = pl.DataFrame({"offer": [0, 0, 0, 0, 1, 1, 1, 1], "bought": [0, 0, 0, 1, 0, 1, 1, 1]})
    >>> fitted = pe.Logistic().fit(frame, features=["offer"], target="bought")
    >>> fitted.predict(pl.DataFrame({"offer": [0, 1]}))["prediction"].round(9).to_list()
    [0.25, 0.75]
    """

    alpha: float = 0.0


def solve_all(models: Sequence[LinearModel], trainings: Sequence[FitRows]) -> list[list[Solution | InputError]]:
    """For each set of training rows of one table, each model's solution or the reason why it has none."""
    # The models of a family differ only in how strong a penalty they have, so they share a design.
    families = defaultdict(list)
    for at, model in sorted(enumerate(models), key=lambda numbered: numbered[1]._alpha):
        families[isinstance(model, Logistic), model._alpha > 0, model.standardize].append(at)

    # Both of these are keyed by the positions of the training rows and of the model.
    solutions: dict[tuple[int, int], Solution | InputError] = {}
    logistic: dict[tuple[int, int], tuple[Likelihood, Floats]] = {}
    for training, rows in enumerate(trainings):
        moments = moments_of(rows)
        for (is_logistic, penalised, standardize), members in families.items():
            keys = [(training, at) for at in members]
            try:
                if moments is None:
                    raise InputError(NO_WEIGHT)
                design = design_of(layout_of(rows.table), moments, penalised=penalised)
                if not penalised:
                    design.require_independent()
                penalties = [design.penalty(models[at]._alpha, standardize=standardize) for at in members]
                if is_logistic:
                    likelihood = Likelihood(rows, design, penalties[0])
                    rows.note_absent(likelihood.classes)
                    logistic |= {key: (likelihood, penalty) for key, penalty in zip(keys, penalties, strict=True)}
                else:
                    solutions.update(zip(keys, least_squares.solve(design, penalties), strict=True))
            except InputError as error:
                solutions |= dict.fromkeys(keys, error)
    solutions |= newton.solve(logistic)
    return [[solutions[training, at] for at in range(len(models))] for training in range(len(trainings))]
