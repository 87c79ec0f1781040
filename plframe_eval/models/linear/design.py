"""One fit's terms, learned from its training rows alone, and the coefficients that are found for them.

A term is what gets a coefficient: a numeric feature, or one level of a text feature. The `MatrixLayout` has the
columns that any fit on the table could need: ones, the numbers, the target, flags for missing numbers, and levels.
`Moments` summarise the training rows in those columns, as a `factor` F with F'F their Gram matrix, and as `totals`.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from plframe_eval.errors import InputError, counted, listing, show
from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.feature_matrix import MatrixLayout
from plframe_eval.models.linear.moments import Moments, triangle

# (feature, mean, None) for a number, and (feature, None, level) for a level of a text. Pickles hold these.
Term: TypeAlias = tuple[str, float | None, str | None]

# A term is collinear when the others leave less than this share of its norm, or no more than its values' rounding.
_LEAST_UNEXPLAINED, _ROUNDING = 1e-9, 1e-15
# The error names the other terms that explain at least this share of it.
_LEAST_NAMED = 1e-6


@dataclass(frozen=True, eq=False)
class Design:
    """The intercept and then the `terms`. Numbers are centred on their means, which is also how they are imputed.

    `basis` has a column for the intercept and for each term, as a combination of the layout's columns. `upper` is the
    R of a QR decomposition of those and then the target. In it, the numbers and the target are measured from `origin`.
    """

    layout: MatrixLayout
    moments: Moments
    terms: tuple[Term, ...]
    basis: Floats
    origin: Floats
    upper: Floats

    @cached_property
    def norms(self) -> Floats:
        """Each term's root sum of squares about its mean."""
        return np.asarray(np.hypot.reduce(self.upper[1:, 1:-1], axis=0))

    @property
    def centres(self) -> Floats:
        """What is subtracted from each term: a number's mean, and 0 for a level."""
        return np.array([mean or 0.0 for _, mean, _ in self.terms])

    def penalty(self, alpha: float, *, standardize: bool) -> Floats:
        """For the intercept and each term, the square root of what its squared coefficient costs.

        Standardising scales the numbers' penalties by their standard deviations, and changes nothing else.
        """
        is_scaled = np.array([standardize and mean is not None for _, mean, _ in self.terms], bool)
        scales = np.where(is_scaled & (self.norms > 0), self.norms / np.sqrt(self.moments.weight), 1.0)
        return np.append(0, math.sqrt(alpha) * scales)

    def from_layout(self, coefficients: Floats) -> Floats:
        """Rows of coefficients of the terms, turned into coefficients of the layout's columns."""
        direct = coefficients @ self.basis.T
        # Centring a number is the same as changing the coefficient of the column that is 1 where it is present.
        np.subtract.at(direct.T, self.layout.anchors[:-1], (direct[:, 1 : self.layout.target] * self.origin[:-1]).T)
        return direct

    def require_independent(self) -> None:
        """Refuse terms that a fit without a penalty cannot tell apart."""
        names = list(map(term_name, self.terms))
        remedy = "or add a penalty: Ridge, or Logistic with alpha above 0."
        if self.moments.n_rows <= len(names):
            raise InputError(
                f"{counted(self.moments.n_rows, 'training row')} cannot determine {counted(len(names), 'term')} and an "
                f"intercept. Use fewer features, {remedy}"
            )
        roundings = _ROUNDING * np.sqrt(self.moments.weight) * abs(self.centres)
        # A level that every row has leaves rounding, not zero, once the intercept is taken out.
        floors = _LEAST_UNEXPLAINED * np.hypot(self.norms, self.upper[0, 1:-1]) + roundings
        upper = self.upper[1:-1, 1:-1]
        # The inverse of `upper` grows a column at a time, to regress each term on those before it.
        inverse = np.zeros_like(upper)
        for at, name in enumerate(names):
            if self.norms[at] <= floors[at]:
                raise InputError(
                    f"{show(name)} is constant in the training rows, so it is collinear with the intercept. "
                    f"Drop it, {remedy}"
                )
            slopes = inverse[:at, :at] @ upper[:at, at]
            unexplained = upper[at, at]
            if abs(unexplained) <= floors[at] + abs(slopes) @ roundings[:at]:
                others = np.flatnonzero(abs(slopes) * self.norms[:at] > _LEAST_NAMED * self.norms[at])
                raise InputError(
                    f"the features are collinear: in the training rows, {show(name)} is a linear function of "
                    f"{listing(names[other] for other in others)}. Drop one of them, {remedy}"
                )
            inverse[:at, at] = -slopes / unexplained
            inverse[at, at] = 1 / unexplained


@dataclass(frozen=True)
class Solution:
    """The best `coefficients` of a design's intercept and terms under a `penalty`.

    They have one row for a number or for two classes, and else a row for each class. `classes` has the positions of
    the classes that the training rows held, and is empty for a regression.
    """

    design: Design
    penalty: Floats
    coefficients: Floats
    classes: list[int]

    def predictions(self, linear: Floats) -> Floats:
        """From the linear predictors: numbers, the positive class's probabilities, or a row of them for each class."""
        from scipy.special import expit, softmax

        task = self.design.layout.task
        if not self.classes:
            return np.asarray(linear[0])
        if task.is_binary:
            return np.asarray(expit(linear[0]))
        probabilities = np.zeros((len(task.classes), linear.shape[1]))
        probabilities[self.classes] = softmax(linear, axis=0)
        return probabilities


class Inference(NamedTuple):
    """How well a solution fits its training rows, and how sure its coefficients are."""

    log_likelihood: float | None
    n_params: float
    # For each row of coefficients, a matrix whose product with its own transpose is their covariance, if known.
    covariance_roots: Floats | None = None


def design_of(layout: MatrixLayout, moments: Moments, *, penalised: bool) -> Design:
    """The design for rows of these moments.

    Without a penalty there is no term for a text's first level, nor for the features that the task calls redundant.
    """
    numbers = moments.factor[:, 1 : layout.target]
    anchors = layout.anchors[:-1]
    weight_present = moments.totals[anchors]
    offsets = (numbers * moments.factor[:, anchors]).sum(axis=0) / np.where(weight_present > 0, weight_present, 1)
    means = layout.origin + (np.nan_to_num(moments.origin[:-1]) + offsets)
    origin = np.append(means - layout.origin, moments.origin[-1])

    # Each feature's terms, with the layout's column of each.
    terms: dict[str, list[tuple[Term, int]]] = {}
    for column, (name, mean) in enumerate(zip(layout.numbers, means.tolist(), strict=True), 1):
        terms[name] = [((name, mean, None), column)]
    first = layout.dense_width
    for name, levels in layout.levels.items():
        seen = [((name, None, level), column) for column, level in enumerate(levels, first) if moments.totals[column]]
        terms[name] = list(seen if penalised else seen[1:])
        first += len(levels)
    features = [name for name in layout.task.features if penalised or name not in layout.task.redundant]
    columns = {term: column for name in features for term, column in terms[name]}

    basis = np.zeros((layout.width, len(columns) + 1))
    basis[[0, *columns.values()], range(len(columns) + 1)] = 1
    # A number that is constant in these rows must have no effect on other rows.
    basis[1 : layout.target][~numbers.any(axis=0)] = 0
    factor = moments.measured_from(origin, layout)
    upper = triangle(np.column_stack([factor @ basis, factor[:, layout.target]]))
    return Design(layout, moments, tuple(columns), basis, origin, upper)


def term_name(term: Term) -> str:
    """`size` for a number, and `town=Oak` for a level."""
    feature, mean, level = term
    return feature if mean is not None else f"{feature}={'null' if level is None else level}"
