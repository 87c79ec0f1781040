"""The logistic likelihood of a fit's training rows, and its derivatives, for many fits in one pass over the table.

All the fits on a table read the same feature matrix, one `RowBlock` at a time. `FitRows.counts` says how often each of
its rows is among one fit's training rows. A fit's `Design` has its intercept and terms, and turns their coefficients
into those of the matrix's columns. A *point* is a matrix of coefficients of the design, with a row for each logit.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from plframe_eval.engine.sorting.runs import on_threads
from plframe_eval.errors import InputError, show
from plframe_eval.models.data.fit_rows import FitRows
from plframe_eval.models.data.table import Positions, Table
from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.curvature import Absorbed, Curvature
from plframe_eval.models.linear.design import Design
from plframe_eval.models.linear.feature_matrix import RowBlock, layout_of
from plframe_eval.runtime.machine import usable_cores

# What to measure: the gradient; the loss too; and also either each class's own block of the Hessian, or all of it.
Detail: TypeAlias = Literal["gradient", "loss", "by_class", "hessian"]

# Small enough that a block stays in the processor's cache while every fit visits it. With text features blocks are
# twice as long, since sparse products have a fixed cost per call.
_BLOCK_ROWS = 2**14
# For the same reason, many classes make a block shorter: it has about this many scores, but at least this many rows.
_BLOCK_SCORES, _LEAST_BLOCK_ROWS = 2**17, 256
# A thread sums this many blocks at a time.
_BLOCKS_PER_BATCH = 4
# Sums of more values than this take too much memory to be copied for each thread.
_MOST_COPIED = 2**19
# Past this condition number, a Gram matrix of the raw columns is too rough to steer by.
_ILL_CONDITIONED = 1e5
# The Hessian's eigenvalues are kept above this share of the largest, and above 0, so that it can be inverted.
_ROUNDING, _TINY = 1e-16, 1e-100
# A Hessian of this many values costs more than the steps that it saves.
_COSTLY_HESSIAN = 10_000
# One of more values than this is never formed. It would take minutes, and with its factors over 4 GB.
_LARGEST_HESSIAN = 2**26
# A feature matrix of this many values, or of as many as a costly Hessian has, may be held in that Hessian's place.
_MOST_HELD = 2**22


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
        self.positions = np.zeros(len(class_weights), np.intp)
        self.positions[self.classes] = range(len(self.classes))

        n_logits = len(self.classes) - 1
        size = n_logits * design.n_explicit
        n_hessian_values = size * (size + n_logits * len(design.absorbed))
        self.has_hessian = n_hessian_values <= _LARGEST_HESSIAN
        self.is_costly = n_logits > 1 and n_hessian_values >= _COSTLY_HESSIAN
        n_values = rows.table.height * (design.layout.dense_width + 2 * len(design.layout.levels))
        self.holds_rows = self.is_costly and n_values <= max(_MOST_HELD, min(n_hessian_values, _LARGEST_HESSIAN))

        # Curvature is measured in coordinates where the design is orthonormal, so that its digits survive.
        inverse = design.curvature(1 / 2).inverse(least_penalty)
        self.upper = inverse.upper[0]
        self.whitening = inverse.root[0].T @ design.mapping
        lengths = np.hypot(least_penalty[: design.n_explicit], np.hypot.reduce(design.upper[:, :-1], axis=0) / 2)
        self.whitens_rows = np.linalg.norm(inverse.root[0] * lengths[:, None]) > _ILL_CONDITIONED
        # Whitened rows are also measured from their absorbed level's means.
        self.shifts = np.zeros((len(design.absorbed), design.n_explicit))
        if self.whitens_rows and inverse.following is not None:
            self.shifts = inverse.following[0, :, 0]

    def null_point(self) -> Floats:
        """The best point without any feature."""
        point = np.zeros((len(self.classes) - 1, len(self.design.terms) + 1))
        point[:, 0] = np.log(self.shares) @ self.contrasts / np.sum(self.contrasts**2, axis=0)
        return point

    def null_loss(self) -> float:
        """Minus the log-likelihood at the null point."""
        return -self.design.moments.weight * float(self.shares @ np.log(self.shares))

    def by_class(self, point: Floats) -> Floats:
        """A point's one logit for two classes, and else its coefficients for each class."""
        return point if len(point) == 1 else self.contrasts @ point

    def for_grams(self, block: RowBlock) -> RowBlock:
        """The block, or if the design is ill conditioned, its ones and its whitened rows."""
        if not self.whitens_rows:
            return block
        coefficients = np.zeros((1 + len(self.upper), self.design.layout.width))
        coefficients[0, 0] = 1
        coefficients[1:, : self.design.layout.factor_width] = self.whitening
        coefficients[1:, self.design.absorbed] = self.shifts.T
        return RowBlock(block.times(coefficients), absorbed=block.absorbed)

    def curvature(self, grams: Floats) -> Curvature:
        """The Hessian's factor, from the Gram matrix of each of its blocks and of each two logits in that block."""
        n_blocks, n_logits, _, _, width = grams.shape
        n_explicit = len(self.upper)
        size = n_logits * n_explicit
        whitening = np.eye(n_explicit, width, 1) if self.whitens_rows else self.whitening
        hessian = (whitening @ grams[..., :width, :] @ whitening.T).swapaxes(2, 3).reshape(n_blocks, size, size)
        absorbed = None
        if len(self.design.absorbed):
            levels = self.design.absorbed - self.design.layout.factor_width
            by_level = np.moveaxis(grams[..., width + levels, :], 3, 1)
            # An indicator's product with itself is its product with the ones.
            eigenvalues, eigenvectors = np.linalg.eigh(by_level[..., 0])
            roots = _floored_roots(eigenvalues)
            directions = eigenvectors.mT
            across = (by_level.reshape(-1, width) @ whitening.T).reshape(*roots.shape, size)
            between = (directions / roots[..., None]) @ across
            rows = between.reshape(n_blocks, -1, size)
            hessian -= rows.mT @ rows
            between -= ((directions * roots[..., None])[..., None] * self.shifts[:, None, None]).reshape(between.shape)
            absorbed = Absorbed(roots, directions, self._unwhitened(between))
        return Curvature(self._unwhitened(_root(hessian)), absorbed)

    def _unwhitened(self, rows: Floats) -> Floats:
        """Rows of a factor, taken back to the explicit coefficients of each logit."""
        return np.reshape(rows.reshape(-1, len(self.upper)) @ self.upper, rows.shape)


class Probe(NamedTuple):
    """A request to measure a likelihood at a point."""

    likelihood: Likelihood
    point: Floats
    detail: Detail


class Derivatives(NamedTuple):
    """Minus the log-likelihood and its derivatives, without the penalty, as far as the probe asked for them."""

    gradient: Floats
    loss: float = math.nan
    curvature: Curvature = Curvature(np.empty(0))


def measure(probes: Sequence[Probe]) -> list[Derivatives]:
    """The derivatives at each probe, in one pass over the table that their likelihoods share."""
    totals = []
    for (likelihood, detail), alike in groupby(probes, lambda probe: (probe.likelihood, probe.detail)):
        coefficients = np.concatenate([likelihood.by_class(probe.point) for probe in alike])
        totals.append(_Sums(likelihood, detail, likelihood.design.from_layout(coefficients)))
    table = probes[0].likelihood.rows.table
    blocks = _blocks(table)
    is_held = not table.is_streamed or any(sums.likelihood.holds_rows for sums in totals)
    if is_held:
        blocks = iter(table.cached("blocks", partial(list, blocks)))
    if sum(sums.gradients.size + sums.grams.size for sums in totals) > _MOST_COPIED:
        _add_blocks(totals, blocks)
    else:
        # Reading a streamed table keeps the other cores busy.
        n_threads = usable_cores() if is_held else 1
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

    `coefficients` has the points' rows `by_class`, one below the other, as coefficients of the matrix's columns. For
    each point, `grams` has the Gram matrix of each class, or of each pair of classes, as the `detail` asks.
    """

    likelihood: Likelihood
    detail: Detail
    coefficients: Floats

    def __post_init__(self) -> None:
        layout = self.likelihood.design.layout
        n_classes = len(self.likelihood.classes)
        self.gradients = np.zeros_like(self.coefficients)
        self.losses = np.zeros(len(self.coefficients) // (1 if n_classes == 2 else n_classes))
        n_grams = {"by_class": n_classes, "hessian": math.comb(n_classes, 2)}.get(self.detail, 0)
        width = 1 + len(self.likelihood.upper) if self.likelihood.whitens_rows else layout.factor_width
        self.grams = np.zeros((len(self.losses), n_grams, width + layout.width - layout.factor_width, width))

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
        if self.detail != "gradient":
            self.losses += [weights @ (np.log1p(np.exp(-abs(margin))) - np.minimum(margin, 0)) for margin in margins]
        # One over the probability of the wrong class.
        inverses = np.exp(margins, out=margins)
        inverses += 1
        if self.grams.size:
            columns = self.likelihood.for_grams(block)
            for grams, inverse in zip(self.grams, inverses, strict=True):
                wrong = 1 / inverse
                grams += columns.gram(weights * wrong * (1 - wrong))
        return np.divide(weights * -signs, inverses, out=logits)

    def _add_multiclass(self, block: RowBlock, weights: Floats, scores: Floats) -> Floats:
        """The same for more than two classes."""
        assert block.codes is not None
        # Where each row's own class is in a point's flattened scores.
        truth = self.likelihood.positions.take(block.codes) * len(block) + np.arange(len(block))
        columns = self.likelihood.for_grams(block) if self.grams.size else block
        for at, values in enumerate(scores.reshape(len(self.losses), -1, len(block))):
            values -= values.max(axis=0)
            of_truth = values.take(truth)
            totals = np.exp(values, out=values).sum(axis=0)
            if self.detail != "gradient":
                self.losses[at] += weights @ (np.log(totals) - of_truth)
            probabilities = values / totals if self.grams.size else values
            values *= weights / totals
            if self.detail == "by_class":
                self.grams[at] += columns.grams(values * (1 - probabilities))
            elif self.detail == "hessian":
                # The Hessian is a sum over pairs of classes, each with weights that are never negative.
                for last in range(1, len(values)):
                    start = math.comb(last, 2)
                    self.grams[at, start : start + last] += columns.grams(values[:last] * probabilities[last])
            np.subtract.at(values.reshape(-1), truth, weights)
        return scores

    def derivatives(self) -> Iterator[Derivatives]:
        """Those at each point, once every block has been added."""
        likelihood = self.likelihood
        gradients = likelihood.design.sums_of_terms(self.gradients)
        gradients = gradients.reshape(len(self.losses), -1, gradients.shape[1])
        if len(likelihood.classes) > 2:
            gradients = likelihood.contrasts.T @ gradients
        if not self.grams.size:
            return map(Derivatives, gradients, self.losses)
        return map(Derivatives, gradients, self.losses, map(likelihood.curvature, map(self._by_logits, self.grams)))

    def _by_logits(self, grams: Floats) -> Floats:
        """A point's Gram matrices, for each block of its Hessian and each two logits in that block."""
        contrasts = self.likelihood.contrasts
        n_classes = len(contrasts)
        if self.detail == "by_class" or n_classes == 2:
            return grams[:, None, None]
        of_classes = np.zeros((n_classes, n_classes, *grams.shape[1:]))
        later, earlier = np.tril_indices(n_classes, -1)
        of_classes[later, earlier] = of_classes[earlier, later] = -grams
        of_classes[range(n_classes), range(n_classes)] = -of_classes.sum(axis=0)
        halfway = np.tensordot(contrasts, of_classes, (0, 0)).reshape(n_classes - 1, n_classes, -1)
        return np.reshape(contrasts.T @ halfway, (1, n_classes - 1, n_classes - 1, *grams.shape[1:]))


def _blocks(table: Table) -> Iterator[tuple[Positions, RowBlock]]:
    """The table's matrix in blocks that fit the cache, with the numbers of their rows."""
    layout = layout_of(table)
    scale = 2 if layout.levels else 1
    most_rows = scale * max(_BLOCK_SCORES // len(table.task.classes), _LEAST_BLOCK_ROWS)
    for positions, block in layout.blocks(table, scale * _BLOCK_ROWS):
        if len(block) <= most_rows:
            yield positions, block
            continue
        numbers = np.arange(positions.start, positions.stop) if isinstance(positions, slice) else positions
        for rows in np.array_split(np.arange(len(block)), math.ceil(len(block) / most_rows)):
            yield numbers[rows], block.take(rows)


def _floored_roots(eigenvalues: Floats) -> Floats:
    """The square roots of rising eigenvalues, which are kept above their rounding."""
    return np.sqrt(np.maximum(eigenvalues, _ROUNDING * abs(eigenvalues[..., -1:]) + _TINY))


def _root(hessians: Floats) -> Floats:
    """For each Hessian, which is overwritten, a matrix C of full rank with C'C equal to it up to rounding."""
    diagonals = np.einsum("bii->bi", hessians)
    diagonals += _ROUNDING * diagonals.max(axis=1, keepdims=True) + _TINY
    try:
        return np.asarray(np.linalg.cholesky(hessians).mT, float)
    except np.linalg.LinAlgError:
        eigenvalues, eigenvectors = np.linalg.eigh(hessians)
        return np.asarray(eigenvectors.mT * _floored_roots(eigenvalues)[..., None])


def _add_blocks(totals: list[_Sums], blocks: Iterable[tuple[Positions, RowBlock]]) -> list[_Sums]:
    """`totals`, with these blocks added to each."""
    with np.errstate(over="ignore", under="ignore"):
        for positions, block in blocks:
            for sums in totals:
                sums.add_block(positions, block)
    return totals
