"""One fit's terms, learned from its training rows alone, and the coefficients that are found for them.

A term is what gets a coefficient: a numeric feature, or one level of a text feature. The `MatrixLayout` has the
columns that any fit on the table could need: ones, the numbers, the target, flags for missing numbers, and levels.
`Moments` summarise the training rows in those columns, as a `factor` F with F'F their Gram matrix, and as `totals`.
The levels of the layout's absorbed feature are *absorbed* terms, and the intercept and all the others are *explicit*.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from plframe_eval.errors import InputError, counted, listing, show
from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.curvature import Absorbed, Curvature
from plframe_eval.models.linear.feature_matrix import MatrixLayout
from plframe_eval.models.linear.moments import Moments
from plframe_eval.models.linear.triangles import triangle
from plframe_eval.splits.codes import Ints

# (feature, mean, None) for a number, and (feature, None, level) for a level of a text. Pickles hold these.
Term: TypeAlias = tuple[str, float | None, str | None]

# A term is collinear when the others leave less than this share of its norm, or no more than its values' rounding.
_LEAST_UNEXPLAINED, _ROUNDING = 1e-9, 1e-15
# The error names the other terms that explain at least this share of it.
_LEAST_NAMED = 1e-6


@dataclass(frozen=True, eq=False)
class Design:
    """The intercept and then the `terms`, the absorbed ones last. Numbers are centred on, and imputed by, their means.

    `basis` has a column for each explicit term, as a combination of the layout's columns. `upper` is the R of a QR
    decomposition of those and then the target. In it, the numbers and the target are measured from `origin`.

    `absorbed` has the layout's column of each absorbed term. In the columns of `upper`, `between` has for each of them
    its rows' means times the root of their weight, and `rest` is the triangle of all that this leaves.
    """

    layout: MatrixLayout
    moments: Moments
    terms: tuple[Term, ...]
    basis: Floats
    origin: Floats
    upper: Floats
    absorbed: Ints
    between: Floats
    rest: Floats

    @property
    def n_explicit(self) -> int:
        """The number of explicit terms, the intercept included."""
        return len(self.upper) - 1

    @cached_property
    def order(self) -> list[int]:
        """The positions of the `terms`, in the order of the features."""
        place = {name: at for at, name in enumerate(self.layout.task.features)}
        return sorted(range(len(self.terms)), key=lambda at: place[self.terms[at][0]])

    @cached_property
    def means(self) -> Floats:
        """Each term's mean, after centring."""
        return np.append(self.upper[0, 1:-1] / self.upper[0, 0], self.between[:, 0] ** 2 / self.moments.weight)

    @cached_property
    def norms(self) -> Floats:
        """Each term's root sum of squares about its mean."""
        shares = self.means[self.n_explicit - 1 :]
        of_absorbed = np.sqrt(self.moments.weight * shares * np.maximum(1 - shares, 0))
        return np.append(np.hypot.reduce(self.upper[1:, 1:-1], axis=0), of_absorbed)

    @property
    def centres(self) -> Floats:
        """What is subtracted from each explicit term: a number's mean, and 0 for a level."""
        return np.array([mean or 0.0 for _, mean, _ in self.terms[: self.n_explicit - 1]])

    @cached_property
    def mapping(self) -> Floats:
        """For each explicit term, the coefficients of the layout's columns that give it, centred."""
        mapping = self.basis.T.copy()
        # Centring a number is the same as changing the coefficient of the column that is 1 where it is present.
        np.subtract.at(mapping.T, self.layout.anchors[:-1], self.basis[1 : self.layout.target] * self.origin[:-1, None])
        return mapping

    def curvature(self, scale: float = 1.0, *, with_target: bool = False) -> Curvature:
        """The factor of the terms' Gram matrix, times `scale`. The target may count as the last explicit term."""
        columns = slice(None if with_target else -1)
        rest = self.rest[None, :, columns] * scale
        if not len(self.absorbed):
            return Curvature(rest)
        between = self.between[None, :, None, columns] * scale
        roots = between[..., 0]
        return Curvature(rest, Absorbed(roots, np.ones((*roots.shape, 1)), between))

    def sum_of_squares(self, coefficients: Floats) -> float:
        """The weighted sum of the squared values that rows of coefficients give to the training rows."""
        explicit = coefficients[:, : self.n_explicit]
        values = explicit @ self.rest[:, :-1].T
        total = np.vdot(values, values)
        if len(self.absorbed):
            values = explicit @ self.between[:, :-1].T + coefficients[:, self.n_explicit :] * self.between[:, 0]
            total += np.vdot(values, values)
        return float(total)

    def penalty(self, alpha: float, *, standardize: bool) -> Floats:
        """For the intercept and each term, the square root of what its squared coefficient costs.

        Standardising scales the numbers' penalties by their standard deviations, and changes nothing else.
        """
        if not standardize:
            return np.array([0.0] + [math.sqrt(alpha)] * len(self.terms))
        is_scaled = np.array([mean is not None for _, mean, _ in self.terms], bool)
        scales = np.where(is_scaled & (self.norms > 0), self.norms / np.sqrt(self.moments.weight), 1.0)
        return np.append(0, math.sqrt(alpha) * scales)

    def from_layout(self, coefficients: Floats) -> Floats:
        """Rows of coefficients of the terms, turned into coefficients of the layout's columns."""
        direct = np.zeros((len(coefficients), self.layout.width))
        direct[:, : self.layout.factor_width] = coefficients[:, : self.n_explicit] @ self.mapping
        direct[:, self.absorbed] = coefficients[:, self.n_explicit :]
        return direct

    def sums_of_terms(self, sums: Floats) -> Floats:
        """Rows of weighted sums of the layout's columns, turned into those of the intercept and the terms."""
        explicit = sums[:, : self.layout.factor_width] @ self.mapping.T
        return np.hstack([explicit, sums[:, self.absorbed]]) if len(self.absorbed) else explicit

    def require_independent(self) -> None:
        """Refuse terms that a fit without a penalty cannot tell apart."""
        remedy = "or add a penalty: Ridge, or Logistic with alpha above 0."
        n_terms = len(self.terms)
        if self.moments.n_rows <= n_terms:
            raise InputError(
                f"{counted(self.moments.n_rows, 'training row')} cannot determine {counted(n_terms, 'term')} and an "
                f"intercept. Use fewer features, {remedy}"
            )
        root_weight = np.sqrt(self.moments.weight)
        roundings = _ROUNDING * root_weight * np.array([abs(mean or 0.0) for _, mean, _ in self.terms])
        # A level that every row has leaves rounding, not zero, once the intercept is taken out.
        floors = _LEAST_UNEXPLAINED * np.hypot(self.norms, root_weight * self.means) + roundings
        # No term can fail below while the smallest singular value, in units of the floors, is over √n_terms.
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            errors = self.curvature().inverse(np.zeros(n_terms + 1)).standard_errors()[0, 1:]
            if n_terms * np.sum((floors * errors) ** 2) < 1:
                return

        names = [term_name(self.terms[at]) for at in self.order]
        norms = self.norms[self.order]
        floors = floors[self.order]
        roundings = roundings[self.order]
        upper = self._upper_in_order()[1:, 1:]
        # The inverse of `upper` grows a column at a time, to regress each term on those before it.
        inverse = np.zeros_like(upper)
        for at, name in enumerate(names):
            if norms[at] <= floors[at]:
                raise InputError(
                    f"{show(name)} is constant in the training rows, so it is collinear with the intercept. "
                    f"Drop it, {remedy}"
                )
            slopes = inverse[:at, :at] @ upper[:at, at]
            unexplained = upper[at, at]
            if abs(unexplained) <= floors[at] + abs(slopes) @ roundings[:at]:
                others = np.flatnonzero(abs(slopes) * norms[:at] > _LEAST_NAMED * norms[at])
                raise InputError(
                    f"the features are collinear: in the training rows, {show(name)} is a linear function of "
                    f"{listing(names[other] for other in others)}. Drop one of them, {remedy}"
                )
            inverse[:at, at] = -slopes / unexplained
            inverse[at, at] = 1 / unexplained

    def _upper_in_order(self) -> Floats:
        """The triangle of the intercept and of all the terms, absorbed or not, in the order of the features."""
        factor = np.block(
            [
                [self.rest[:, :-1], np.zeros((len(self.rest), len(self.absorbed)))],
                [self.between[:, :-1], np.diag(self.between[:, 0])],
            ]
        )
        return triangle(factor[:, [0, *(at + 1 for at in self.order)]])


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
    n_params: float | None
    # In the shape of the coefficients, if known. The intercept's is that of the value where all features are 0.
    standard_errors: Floats | None = None


def design_of(layout: MatrixLayout, moments: Moments, *, penalised: bool) -> Design:
    """The design for rows of these moments.

    Without a penalty there is no term for a text's first level, nor for the features that the task calls redundant.
    """
    numbers = moments.factor[:, 1 : layout.target]
    anchors = layout.anchors[:-1]
    weight_present = moments.totals[anchors]
    offsets = (numbers * moments.factor[:, anchors]).sum(axis=0) / np.where(weight_present > 0, weight_present, 1)
    means = layout.origin + (np.where(np.isnan(moments.origin), 0, moments.origin)[:-1] + offsets)
    origin = np.append(means - layout.origin, moments.origin[-1])

    # Each feature's terms, with the layout's column of each.
    terms: dict[str, list[tuple[Term, int]]] = {}
    for column, (name, mean) in enumerate(zip(layout.numbers, means.tolist(), strict=True), 1):
        terms[name] = [((name, mean, None), column)]
    first = layout.dense_width
    for name, levels in layout.levels.items():
        seen = [
            ((name, None, levels[at]), first + at) for at in moments.totals[first:][: len(levels)].nonzero()[0].tolist()
        ]
        terms[name] = list(seen if penalised else seen[1:])
        first += len(levels)
    features = [name for name in layout.task.features if penalised or name not in layout.task.redundant]
    features.sort(key=lambda name: name == layout.absorbed)
    chosen = [term for name in features for term, _ in terms[name]]
    columns = np.array([0, *(column for name in features for _, column in terms[name])])
    explicit = columns[columns < layout.factor_width]
    absorbed = columns[len(explicit) :]

    basis = np.zeros((layout.factor_width, len(explicit)))
    basis[explicit, range(len(explicit))] = 1
    # A number that is constant in these rows must have no effect on other rows.
    basis[1 : layout.target][~numbers.any(axis=0)] = 0
    factor = moments.measured_from(origin, layout)
    factor = factor[:, [*explicit, layout.target]] * np.append(basis.any(axis=0), 1)
    upper = triangle(factor)
    # The absorbed terms are the last of the levels that were seen, and so are their rows of the factor.
    rows = np.arange(len(moments.seen) - len(absorbed), len(moments.seen))
    rest = triangle(np.delete(factor, rows, axis=0)) if len(rows) else upper
    return Design(layout, moments, tuple(chosen), basis, origin, upper, absorbed, factor[rows], rest)


def term_name(term: Term) -> str:
    """`size` for a number, and `town=Oak` for a level."""
    feature, mean, level = term
    return feature if mean is not None else f"{feature}={'null' if level is None else level}"
