"""The logistic likelihood of a fit's training rows, and its derivatives, for many fits in one pass over the table.

All the fits on a table read the same feature matrix, one `RowBlock` at a time. `FitRows.counts` says how often each of
its rows is among one fit's training rows. A fit's `Design` has its intercept and terms, and turns their coefficients
into those of the matrix's columns. A *point* is a matrix of coefficients of the design, with a row for each logit.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, groupby, islice
from typing import NamedTuple

import numpy as np

from plframe_eval.engine.sorting.runs import on_threads
from plframe_eval.errors import InputError, show
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.table import Positions
from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.design import Design
from plframe_eval.models.linear.feature_matrix import RowBlock, layout_of
from plframe_eval.models.linear.least_squares import solve_transposed
from plframe_eval.models.linear.moments import triangle
from plframe_eval.runtime.machine import usable_cores

# Small enough that a block stays in the processor's cache while every fit visits it. With text features blocks are
# twice as long, since sparse products have a fixed cost per call.
_BLOCK_ROWS = 2**14
# A thread sums this many blocks at a time.
_BLOCKS_PER_BATCH = 4
# Sums of more values than this take too much memory to be copied for each thread.
_MOST_COPIED = 2**18
# Past this condition number, a Gram matrix of the raw columns is too rough to steer by.
_ILL_CONDITIONED = 1e5
# The Hessian's eigenvalues are kept above this share of the largest, and above 0, so that it can be inverted.
_ROUNDING, _TINY = 1e-16, 1e-100


class Likelihood:
    """The likelihood of some rows under a design. `least_penalty` is the weakest penalty that it will be fitted with.

    Two classes have one logit. K classes have K - 1, which are orthonormal `contrasts` of the classes' scores, so that
    the penalty is the same on either. Only the `classes` that the rows hold take part.
    """

    def __init__(self, rows: FitRows, design: Design, least_penalty: Floats) -> None:
        from scipy.linalg import helmert

        self.rows = rows
        self.design = design
        class_weights = design.moments.totals[design.layout.width :]
        self.classes: list[int] = np.flatnonzero(class_weights).tolist()
        if len(self.classes) < 2:
            raise InputError(
                f"every training row has {show(rows.task.target)} = {show(rows.task.classes[self.classes[0]])}; "
                "Logistic needs two classes. Stratify the folds, or train on more rows."
            )
        self.shares = class_weights[self.classes] / class_weights.sum()
        self.contrasts = np.array([[-0.5], [0.5]]) if len(self.classes) == 2 else helmert(len(self.classes)).T
        # A point times this gives coefficients of the matrix's columns.
        self.basis = design.from_layout(np.eye(len(design.terms) + 1))

        # Curvature is measured in coordinates where the design is orthonormal, so that its digits survive.
        self.upper = triangle(np.concatenate([np.diag(least_penalty), design.upper[:-1, :-1] / 2]))
        self.whitening = solve_transposed(self.upper, self.basis)
        self.whitens_rows = np.linalg.cond(self.upper / np.hypot.reduce(self.upper, axis=0)) > _ILL_CONDITIONED

    def null_point(self) -> Floats:
        """The best point without any feature."""
        point = np.zeros((len(self.classes) - 1, len(self.basis)))
        point[:, 0] = np.linalg.pinv(self.contrasts) @ np.log(self.shares)
        return point

    def null_loss(self) -> float:
        """Minus the log-likelihood at the null point."""
        return -self.design.moments.weight * float(self.shares @ np.log(self.shares))

    def gram(self, block: RowBlock, weights: Floats) -> Floats:
        """The block's weighted Gram matrix. If the design is ill conditioned, the rows are whitened first."""
        if not self.whitens_rows:
            return block.gram(weights)
        whitened = block.times(self.whitening) * np.sqrt(weights)
        return whitened @ whitened.T

    def curvature(self, grams: Floats) -> Floats:
        """A matrix C with C'C equal to the Hessian. `grams[a, b]` is the Gram matrix of the classes a and b + 1."""
        if not self.whitens_rows:
            grams = self.whitening @ grams @ self.whitening.T
        differences = self.contrasts[:-1, None] - self.contrasts[None, 1:]
        hessian = np.einsum("abi,abj,abkl->ikjl", differences, differences, grams, optimize=True)
        size = len(grams) * len(self.upper)
        eigenvalues, eigenvectors = np.linalg.eigh(hessian.reshape(size, size))
        root = eigenvectors * np.sqrt(np.maximum(eigenvalues, _ROUNDING * eigenvalues[-1] + _TINY))
        return np.reshape(root.T.reshape(size, len(grams), -1) @ self.upper, root.shape)


class Probe(NamedTuple):
    """A request to measure a likelihood at a point. The loss and the curvature cost more, and come only `in_full`."""

    likelihood: Likelihood
    point: Floats
    in_full: bool


class Derivatives(NamedTuple):
    """Minus the log-likelihood and its derivatives, without the penalty. The Hessian is `curvature.T @ curvature`."""

    gradient: Floats
    loss: float = math.nan
    curvature: Floats = np.empty(0)


def measure(probes: Sequence[Probe]) -> list[Derivatives]:
    """The derivatives at each probe, in one pass over the table that their likelihoods share."""
    totals = [
        _Sums(likelihood, in_full, np.concatenate([probe.point for probe in alike]) @ likelihood.basis)
        for (likelihood, in_full), alike in groupby(probes, lambda probe: (probe.likelihood, probe.in_full))
    ]
    table = probes[0].likelihood.rows.table
    layout = layout_of(table)
    blocks = layout.blocks(table, _BLOCK_ROWS * (2 if layout.levels else 1))
    if not table.is_streamed:
        blocks = iter(table.cached("blocks", partial(list, blocks)))
    if sum(sums.gradients.size + sums.grams.size for sums in totals) > _MOST_COPIED:
        _add_blocks(totals, blocks)
    else:
        # Reading a streamed table keeps the other cores busy.
        n_threads = 1 if table.is_streamed else usable_cores()
        batches = iter(lambda: list(islice(blocks, _BLOCKS_PER_BATCH)), [])
        # Each batch is summed from zero and added in order, so the digits are the same on any number of threads.
        while wave := list(islice(batches, n_threads)):
            for parts in on_threads(lambda batch: _add_blocks(list(map(replace, totals)), batch), wave, n_threads):
                for sums, part in zip(totals, parts, strict=True):
                    sums.add(part)
            wave.clear()  # Otherwise it would be held while the next is read.
    return [derivatives for sums in totals for derivatives in sums.derivatives()]


@dataclass(eq=False)
class _Sums:
    """The running sums for some points of one likelihood. They start at zero, and so do those of a `replace`d copy.

    `coefficients` has the points' rows one below the other, as coefficients of the matrix's columns.
    """

    likelihood: Likelihood
    in_full: bool
    coefficients: Floats

    def __post_init__(self) -> None:
        n_logits = len(self.likelihood.classes) - 1
        width = self.likelihood.basis.shape[0 if self.likelihood.whitens_rows else 1]
        self.gradients = np.zeros_like(self.coefficients)
        self.losses = np.zeros(len(self.coefficients) // n_logits)
        self.grams = np.zeros((len(self.losses) if self.in_full else 0, n_logits, n_logits, width, width))

    def add(self, other: "_Sums") -> None:
        self.gradients += other.gradients
        self.losses += other.losses
        self.grams += other.grams

    def add_block(self, positions: Positions, block: RowBlock) -> None:
        """Add those of the likelihood's rows that are in this block, which holds the table's rows at `positions`."""
        counts = self.likelihood.rows.counts(positions)
        if counts.any():
            weights = counts.astype(float) if block.weights is None else counts * block.weights
            add = self._add_binary if len(self.likelihood.classes) == 2 else self._add_multiclass
            self.gradients += block.totals(add(block, weights, block.times(self.coefficients)))

    def _add_binary(self, block: RowBlock, weights: Floats, logits: Floats) -> Floats:
        """Add the block's losses and Gram matrices, and return its weighted residuals in the logits' own array."""
        signs = (block.codes == self.likelihood.classes[1]) * 2.0 - 1
        margins = np.multiply(logits, signs, out=logits)
        if self.in_full:
            self.losses += [weights @ (np.log1p(np.exp(-abs(margin))) - np.minimum(margin, 0)) for margin in margins]
        # One over the probability of the wrong class.
        inverses = np.exp(margins, out=margins)
        inverses += 1
        for grams, inverse in zip(self.grams, inverses, strict=False):
            wrong = 1 / inverse
            grams += self.likelihood.gram(block, weights * wrong * (1 - wrong))
        return np.divide(weights * -signs, inverses, out=logits)

    def _add_multiclass(self, block: RowBlock, weights: Floats, logits: Floats) -> Floats:
        """The same for more than two classes."""
        from scipy.special import log_softmax

        contrasts = self.likelihood.contrasts
        truth = block.codes == np.array(self.likelihood.classes)[:, None]
        for at, of_point in enumerate(np.split(logits, len(self.losses))):
            logs = log_softmax(contrasts @ of_point, axis=0)
            probabilities = np.exp(logs)
            of_point[:] = contrasts.T @ (probabilities - truth) * weights
            if self.in_full:
                self.losses[at] -= weights @ (logs * truth).sum(axis=0)
                # The Hessian is a sum over pairs of classes, each with weights that are never negative.
                for first, second in combinations(range(len(contrasts)), 2):
                    of_pair = weights * probabilities[first] * probabilities[second]
                    self.grams[at, first, second - 1] += self.likelihood.gram(block, of_pair)
        return logits

    def derivatives(self) -> Iterator[Derivatives]:
        """Those at each point, once every block has been added."""
        gradients = np.split(self.gradients @ self.likelihood.basis.T, len(self.losses))
        if not self.in_full:
            return map(Derivatives, gradients)
        return map(Derivatives, gradients, self.losses, map(self.likelihood.curvature, self.grams))


def _add_blocks(totals: list[_Sums], blocks: Iterable[tuple[Positions, RowBlock]]) -> list[_Sums]:
    """`totals`, with these blocks added to each."""
    with np.errstate(over="ignore", under="ignore"):
        for positions, block in blocks:
            for sums in totals:
                sums.add_block(positions, block)
    return totals
