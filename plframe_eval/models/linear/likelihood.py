"""The logistic likelihood of one set of training rows, and its derivatives, summed block by block."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise, starmap

import numpy as np

from plframe_eval.engine.sorting.strips import on_threads
from plframe_eval.errors import InputError, show
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.table import Positions, Table
from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.design import Design
from plframe_eval.models.linear.feature_matrix import RowBlock, layout_of
from plframe_eval.models.linear.least_squares import divided
from plframe_eval.models.linear.moments import triangle
from plframe_eval.runtime.machine import usable_cores

# Small enough that a block and its predictions stay in the processor's cache while every fit visits them.
_BLOCK_ROWS = 4096
_LOGITS_AT_ONCE = 48
# The blocks that a thread sums at a time.
_STRETCH = 4
# Sums of more values than this are not copied for each stretch.
_MOST_COPIED = 2**18
# Past this condition number, a Gram matrix of the raw columns is too rough to steer by.
_ILL_CONDITIONED = 1e5


@dataclass(frozen=True)
class Probe:
    """A point to measure: a row of coefficients per contrast. The loss and the curvature cost more, so are optional."""

    point: Floats
    in_full: bool


@dataclass(frozen=True)
class Derivatives:
    """Minus the log-likelihood and its derivatives, without the penalty. The Hessian is `curvature.T @ curvature`."""

    gradient: Floats
    loss: float | None = None
    curvature: Floats | None = None


class Likelihood:
    """The likelihood of some rows. K classes have one logit, or K - 1 orthonormal contrasts, which keep the penalty."""

    def __init__(self, rows: FitRows, design: Design, least_penalty: Floats) -> None:
        from scipy.linalg import helmert

        self.rows, self.design = rows, design
        task, totals = rows.task, design.moments.totals[design.layout.width :]
        self.classes = np.flatnonzero(totals > 0)
        if len(self.classes) < 2:
            raise InputError(
                f"every training row has {show(task.target)} = {show(task.classes[self.classes[0]])}; "
                "Logistic needs two classes. Stratify the folds, or train on more rows."
            )
        self.shares = totals[self.classes] / totals.sum()
        self.contrasts = np.array([[-0.5], [0.5]]) if len(self.classes) == 2 else helmert(len(self.classes)).T
        self.basis = design.from_layout(np.eye(len(design.terms) + 1))

        # Curvature is measured in coordinates where the design is orthonormal, so that its digits survive.
        self._upper = triangle(np.concatenate([np.diag(least_penalty), design.upper[:-1, :-1] / 2]))
        self._whitening = divided(self._upper, self.basis, transposed=True)
        self._whiten_rows = np.linalg.cond(self._upper / np.hypot.reduce(self._upper, axis=0)) > _ILL_CONDITIONED

    def null_point(self) -> Floats:
        """The best coefficients without any feature."""
        point = np.zeros((self.contrasts.shape[1], len(self.basis)))
        point[:, 0] = np.linalg.pinv(self.contrasts) @ np.log(self.shares)
        return point

    def null_loss(self) -> float:
        return -self.design.moments.weight * float(self.shares @ np.log(self.shares))

    def _add(self, block: RowBlock, weights: Floats, logits: Floats, sums: "_Sums") -> None:
        """Add the block's losses and Gram matrices, and turn its `logits` at each probe into weighted residuals."""
        (self._add_binary if len(self.classes) == 2 else self._add_multiclass)(block, weights, logits, sums)

    def _add_binary(self, block: RowBlock, weights: Floats, logits: Floats, sums: "_Sums") -> None:
        signs, margins = (block.codes == int(self.classes[1])) * 2.0 - 1, logits[:, 0]
        margins *= signs
        for at in sums.losses:
            sums.losses[at] += weights @ (np.log1p(np.exp(-np.abs(margins[at]))) - np.minimum(margins[at], 0))
        odds = np.exp(margins, out=margins)
        odds += 1
        for at, gram in sums.grams.items():
            wrong = 1 / odds[at]
            gram[0, :, 0] += self._gram(block, weights * wrong * (1 - wrong))
        np.divide(weights * -signs, odds, out=odds)

    def _add_multiclass(self, block: RowBlock, weights: Floats, logits: Floats, sums: "_Sums") -> None:
        from scipy.special import log_softmax

        contrasts, truth = self.contrasts, block.codes == self.classes[:, None]
        for at in range(len(logits)):
            logs = log_softmax(contrasts @ logits[at], axis=0)
            probabilities = np.exp(logs)
            logits[at] = contrasts.T @ (probabilities - truth) * weights
            if at in sums.losses:
                sums.losses[at] -= weights @ (logs * truth).sum(axis=0)
                # The Hessian is a sum over pairs of classes, each with a weight that is never negative.
                for one, other in zip(*np.triu_indices(len(contrasts), 1), strict=True):
                    gram = self._gram(block, weights * probabilities[one] * probabilities[other])
                    sums.grams[at][one, :, other - 1] += gram

    def _gram(self, block: RowBlock, weights: Floats) -> Floats:
        if not self._whiten_rows:
            return block.gram(weights)
        whitened = block.times(self._whitening) * np.sqrt(weights)
        return whitened @ whitened.T

    def _sums(self, probes: Sequence[Probe]) -> "_Sums":
        points = np.array([probe.point for probe in probes]) @ self.basis
        count, width = points.shape[1], len(self.basis) if self._whiten_rows else points.shape[2]
        in_full = [at for at, probe in enumerate(probes) if probe.in_full]
        grams = {at: np.zeros((count, width, count, width)) for at in in_full}
        return _Sums(points, np.zeros_like(points), dict.fromkeys(in_full, 0.0), grams)

    def _derivatives(self, sums: "_Sums", at: int) -> Derivatives:
        gradient = sums.gradients[at] @ self.basis.T
        if at not in sums.grams:
            return Derivatives(gradient)
        pairs = sums.grams[at].swapaxes(1, 2)
        if not self._whiten_rows:
            pairs = self._whitening @ pairs @ self._whitening.T
        differences = self.contrasts[:-1, None] - self.contrasts[None, 1:]
        hessian = np.einsum("abi,abj,abkl->ikjl", differences, differences, pairs, optimize=True)
        values, vectors = np.linalg.eigh(hessian.reshape(gradient.size, gradient.size))
        root = np.sqrt(np.maximum(values, 1e-16 * values[-1] + 1e-100))[:, None] * vectors.T
        curvature = root.reshape(-1, *gradient.shape) @ self._upper
        return Derivatives(gradient, sums.losses[at], curvature.reshape(root.shape))


@dataclass(frozen=True)
class _Sums:
    """Running sums, in the layout's columns. `grams[probe][a, :, b]` belongs to the classes a and b + 1."""

    points: Floats
    gradients: Floats
    losses: dict[int, float]
    grams: dict[int, Floats]

    @property
    def n_logits(self) -> int:
        return int(self.points.shape[0] * self.points.shape[1])

    @property
    def n_values(self) -> int:
        return self.gradients.size + sum(gram.size for gram in self.grams.values())

    def zeros(self) -> "_Sums":
        grams = {at: np.zeros_like(gram) for at, gram in self.grams.items()}
        return _Sums(self.points, np.zeros_like(self.points), dict.fromkeys(grams, 0.0), grams)

    def add(self, other: "_Sums") -> None:
        self.gradients[:] += other.gradients
        for at, gram in self.grams.items():
            gram += other.grams[at]
            self.losses[at] += other.losses[at]


def measure(probes: dict[Likelihood, list[Probe]]) -> dict[Likelihood, list[Derivatives]]:
    """The derivatives at every probe, in one pass over the table that the likelihoods share."""
    sums = {likelihood: likelihood._sums(asked) for likelihood, asked in probes.items()}
    table = next(iter(probes)).rows.table
    if sum(one.n_values for one in sums.values()) > _MOST_COPIED:
        _add_blocks(sums, _blocks(table))
    else:
        # Reading a streamed table keeps the other cores busy.
        _add_in_stretches(sums, iter(_blocks(table)), 1 if table.is_streamed else usable_cores())
    return {one: [one._derivatives(sums[one], at) for at in range(len(asked))] for one, asked in probes.items()}


def _add_in_stretches(
    sums: dict[Likelihood, _Sums], blocks: Iterator[tuple[Positions, RowBlock]], threads: int
) -> None:
    """Each stretch is summed from zero and added in order, so the digits are the same on any number of threads."""

    def of_stretch(stretch: list[tuple[Positions, RowBlock]]) -> dict[Likelihood, _Sums]:
        return _add_blocks({likelihood: totals.zeros() for likelihood, totals in sums.items()}, stretch)

    stretches = iter(lambda: list(islice(blocks, _STRETCH)), [])
    while wave := list(islice(stretches, threads)):
        for part in on_threads(of_stretch, wave, threads):
            for likelihood, totals in sums.items():
                totals.add(part[likelihood])
        wave.clear()  # Or it would be held while the next is read.


def _add_blocks(sums: dict[Likelihood, _Sums], blocks: Iterable[tuple[Positions, RowBlock]]) -> dict[Likelihood, _Sums]:
    """The `sums`, with these blocks added."""
    with np.errstate(over="ignore", under="ignore"):
        for positions, block in blocks:
            given, waiting, held = np.ones(len(block)) if block.weights is None else block.weights, [], 0
            for likelihood, totals in sums.items():
                counts = likelihood.rows.counts(positions)
                if counts is None or counts.any():
                    waiting.append((likelihood, given if counts is None else given * counts, totals))
                    held += totals.n_logits
                if held >= _LOGITS_AT_ONCE:
                    _add_together(block, waiting)
                    waiting, held = [], 0
            if waiting:
                _add_together(block, waiting)
    return sums


def _add_together(block: RowBlock, fits: Sequence[tuple[Likelihood, Floats, _Sums]]) -> None:
    """Add a block, with each fit's weights, to its sums. One product for all costs little more than one for each."""
    logits = block.times(np.concatenate([sums.points.reshape(sums.n_logits, -1) for *_, sums in fits]))
    shares = list(starmap(slice, pairwise(accumulate((sums.n_logits for *_, sums in fits), initial=0))))
    for (likelihood, weights, sums), share in zip(fits, shares, strict=True):
        likelihood._add(block, weights, logits[share].reshape(*sums.points.shape[:2], -1), sums)
    gradients = block.totals(logits)
    for (*_, sums), share in zip(fits, shares, strict=True):
        sums.gradients[:] += gradients[share].reshape(sums.points.shape)


def _blocks(table: Table) -> Iterable[tuple[Positions, RowBlock]]:
    return _read_blocks(table) if table.is_streamed else table.cached("blocks", lambda: list(_read_blocks(table)))


def _read_blocks(table: Table) -> Iterator[tuple[Positions, RowBlock]]:
    layout = layout_of(table)
    # Sparse products have a fixed cost per call, which outweighs the cache. Two classes leave room for more rows.
    step = _BLOCK_ROWS * (8 if layout.levels else 4 if table.task.is_binary else 1)
    for positions, block in layout.blocks(table):
        for start in range(0, len(block), step):
            piece = slice(start, min(start + step, len(block)))
            if isinstance(positions, slice):
                yield slice(positions.start + start, positions.start + piece.stop), block.take(piece)
            else:
                yield positions[piece], block.take(piece)
