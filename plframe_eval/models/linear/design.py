"""One fit's terms, learned from its training rows alone: their levels, means and scales."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from plframe_eval.errors import InputError, counted, listing, show
from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.feature_matrix import MatrixLayout
from plframe_eval.models.linear.moments import Moments, triangle

# (feature, centre, None) for a number, and (feature, None, level) for a level of a text. Stored in pickles.
Term: TypeAlias = tuple[str, float | None, str | None]

# A column is collinear when less than this share of its spread is its own, or no more than its values' rounding.
_OWN_SPREAD, _ROUNDING = 1e-9, 1e-15


@dataclass(frozen=True, eq=False)
class Design:
    """The intercept and then `terms`, the numbers centred on their means, which is also how they are imputed.

    `basis` has a column for each, as a combination of the layout's columns. `upper` is the R of the terms and then
    the target, with the layout's numbers and the target measured from `origin`.
    """

    layout: MatrixLayout
    moments: Moments
    terms: tuple[Term, ...]
    basis: Floats
    origin: Floats
    upper: Floats

    @cached_property
    def spreads(self) -> Floats:
        """Each term's root sum of squares about its mean."""
        return np.asarray(np.hypot.reduce(self.upper[1:, 1:-1], axis=0))

    def penalties(self, *, standardize: bool) -> Floats:
        """What multiplies each term's coefficient inside the penalty: standardising does nothing else."""
        scaled = np.array([standardize and centre is not None for _, centre, _ in self.terms], np.bool_)
        return np.where(scaled & (self.spreads > 0), self.spreads / np.sqrt(self.moments.weight), 1.0)

    def from_layout(self, coefficients: Floats) -> Floats:
        """Rows of coefficients of the terms, as coefficients of the layout's own blocks."""
        layout = self.layout
        direct = coefficients @ self.basis.T
        np.subtract.at(direct.T, layout.anchors[:-1], (direct[:, 1 : layout.target] * self.origin[:-1]).T)
        return direct

    def require_independent(self) -> None:
        """Refuse terms that a fit without a penalty cannot tell apart."""
        names, upper = [term_name(term) for term in self.terms], self.upper[1:-1, 1:-1]
        remedy = "or add a penalty: Ridge, or Logistic with alpha above 0."
        if self.moments.rows <= len(names):
            raise InputError(
                f"{counted(self.moments.rows, 'training row')} cannot determine {counted(len(names), 'term')} and an "
                f"intercept. Use fewer features, {remedy}"
            )
        sizes = np.sqrt(self.moments.weight) * np.abs([centre or 0.0 for _, centre, _ in self.terms])
        # A level that every row has leaves rounding, not zero, once the intercept is taken out.
        floor = _OWN_SPREAD * np.hypot(self.spreads, self.upper[0, 1:-1]) + _ROUNDING * sizes
        inverse = np.zeros_like(upper)
        for at in range(len(names)):
            if self.spreads[at] <= floor[at]:
                raise InputError(
                    f"{show(names[at])} is constant in the training rows, so it is collinear with the intercept. "
                    f"Drop it, {remedy}"
                )
            shares = inverse[:at, :at] @ upper[:at, at]
            if abs(upper[at, at]) <= floor[at] + _ROUNDING * np.abs(shares) @ sizes[:at]:
                others = np.flatnonzero(np.abs(shares) * self.spreads[:at] > 1e-6 * self.spreads[at])
                raise InputError(
                    f"the features are collinear: in the training rows, {show(names[at])} is a linear function of "
                    f"{listing(names[other] for other in others)}. Drop one of them, {remedy}"
                )
            inverse[:at, at], inverse[at, at] = -shares / upper[at, at], 1 / upper[at, at]


def design_of(layout: MatrixLayout, moments: Moments, *, penalised: bool) -> Design:
    """The design for rows of these moments. Without a penalty, a text's first level has no term."""
    numbers, anchors = moments.factor[:, 1 : layout.target], layout.anchors[:-1]
    present = moments.totals[anchors]
    offsets = (numbers * moments.factor[:, anchors]).sum(axis=0) / np.where(present > 0, present, 1)
    centres = layout.origin + (np.nan_to_num(moments.origin[:-1]) + offsets)
    origin = np.append(centres - layout.origin, moments.origin[-1])

    columns: dict[str, list[tuple[int | None, Term]]] = {}
    for at, name in enumerate(layout.numbers):
        columns[name] = [(at + 1 if numbers[:, at].any() else None, (name, float(centres[at]), None))]
    first = layout.dense_width
    for name, levels in layout.levels.items():
        columns[name] = [(at, (name, None, level)) for at, level in enumerate(levels, first) if moments.totals[at] > 0]
        columns[name] = columns[name][0 if penalised else 1 :]
        first += len(levels)
    features = [name for name in layout.task.features if penalised or name not in layout.task.redundant]
    chosen = [column for name in features for column in columns[name]]

    basis = np.zeros((layout.width, len(chosen) + 1))
    basis[0, 0] = 1
    for at, (column, _) in enumerate(chosen, 1):
        if column is not None:
            basis[column, at] = 1
    factor = moments.measured_from(origin, layout)
    upper = triangle(np.column_stack([factor @ basis, factor[:, layout.target]]))
    return Design(layout, moments, tuple(term for _, term in chosen), basis, origin, upper)


def term_name(term: Term) -> str:
    feature, centre, level = term
    return feature if centre is not None else f"{feature}={'null' if level is None else level}"
