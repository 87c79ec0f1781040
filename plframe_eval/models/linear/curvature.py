"""The Hessian of a linear model's loss, kept as a factor, and its inverse under a penalty.

Coefficients have a row for each logit, or one row. A row has the *explicit* terms, the intercept first, and then the
*absorbed* ones, which are the levels of one wide text feature. No row of data has two of those levels, so their part of
the Hessian is diagonal and they can be eliminated one by one, as the fixed effects of a panel are. The work is then
linear in their number, and not cubic.

A penalty has, for each term, the square root of what its squared coefficient costs. All absorbed terms cost the same.
The first axis of every array here is for independent blocks: there is one, or one for each class.
"""

from typing import NamedTuple

import numpy as np

from plframe_eval.models.data.task import Floats
from plframe_eval.models.linear.triangles import inverse_upper, triangle


class Absorbed(NamedTuple):
    """The factor's rows that involve absorbed terms. The axes are the block, the term and a row for each logit.

    A row is `roots` times one of the orthonormal `directions` on its term's coefficients, and `between` on the explicit
    coefficients.
    """

    roots: Floats
    directions: Floats
    between: Floats


class Inverse(NamedTuple):
    """A factor T of an inverse Hessian TT'. On the explicit coefficients it is `root`, the inverse of `upper`.

    An absorbed term's rows are `following` in the columns of `root`, and `local` in columns that no other term has.
    """

    upper: Floats
    root: Floats
    following: Floats | None = None
    local: Floats | None = None

    def times(self, gradient: Floats) -> Floats:
        """The inverse Hessian's product with a gradient, whose rows are shared out among the blocks."""
        n_blocks = len(self.root)
        if self.following is None or self.local is None:
            whitened = gradient.reshape(n_blocks, 1, -1) @ self.root
            return np.asarray(whitened @ self.root.mT).reshape(gradient.shape)
        _, n_absorbed, n_logits, size = self.following.shape
        following = self.following.reshape(n_blocks, -1, size)
        of_absorbed = gradient[:, -n_absorbed:].reshape(n_blocks, n_logits, n_absorbed).mT
        whitened = gradient[:, :-n_absorbed].reshape(n_blocks, 1, size) @ self.root
        whitened += of_absorbed.reshape(n_blocks, 1, -1) @ following
        absorbed = np.einsum("btij,btj->bti", self.local, np.einsum("btij,bti->btj", self.local, of_absorbed))
        absorbed += (whitened @ following.mT).reshape(absorbed.shape)
        explicit = whitened @ self.root.mT
        return np.hstack([explicit.reshape(len(gradient), -1), absorbed.mT.reshape(len(gradient), -1)])

    def standard_errors(self, contrasts: Floats | None = None, centres: Floats | None = None) -> Floats:
        """The square roots of a single block's diagonal, in the shape of the coefficients.

        With `contrasts` they are those of `contrasts @ coefficients`. With the explicit terms' `centres`, the intercept
        is the value where those terms are 0, and not at their centres.
        """
        contrasts = np.eye(1) if contrasts is None else contrasts
        explicit = np.tensordot(contrasts, self.root.reshape(contrasts.shape[1], -1, self.root.shape[-1]), 1)
        if centres is not None:
            explicit[:, 0] -= centres @ explicit[:, 1:]
        errors = np.asarray(np.hypot.reduce(explicit, axis=2, initial=0))
        if self.following is None or self.local is None:
            return errors
        absorbed = contrasts @ np.concatenate([self.following[0], self.local[0]], axis=2)
        return np.hstack([errors, np.hypot.reduce(absorbed, axis=2).T])

    def degrees_of_freedom(self, penalty: Floats, n_logits: int = 1) -> float:
        """The trace of a single block's product with the Hessian without the penalty."""
        errors = self.standard_errors(np.eye(n_logits))
        return float(np.sum(1 - (penalty * errors) ** 2))


class Curvature(NamedTuple):
    """A factor C of a Hessian C'C: the `absorbed` rows, and the `rest`, which involve only explicit coefficients."""

    rest: Floats
    absorbed: Absorbed | None = None

    def reduced(self, penalty: Floats) -> Floats:
        """A factor for the explicit coefficients alone, when the absorbed ones are at their best under the penalty."""
        if self.absorbed is None:
            return self.rest
        roots, _, between = self.absorbed
        kept = between * (penalty[-1] / np.hypot(roots, penalty[-1]))[..., None]
        return np.concatenate([kept.reshape(len(kept), -1, kept.shape[-1]), self.rest], axis=1)

    def inverse(self, penalty: Floats) -> Inverse:
        """The inverse of the penalised Hessian."""
        n_blocks, _, size = self.rest.shape
        n_explicit = len(penalty) - (0 if self.absorbed is None else self.absorbed.roots.shape[1])
        reduced = self.reduced(penalty)
        # The penalty comes first so that a huge one costs no digits.
        rows = np.zeros((n_blocks, size + reduced.shape[1], size))
        rows[:, range(size), range(size)] = np.tile(penalty[:n_explicit], size // n_explicit)
        rows[:, size:] = reduced
        upper = triangle(rows)
        root = inverse_upper(upper)
        if self.absorbed is None:
            return Inverse(upper, root)
        roots, directions, between = self.absorbed
        scales = 1 / np.hypot(roots, penalty[-1])
        whitened = (between.reshape(n_blocks, -1, size) @ root).reshape(between.shape)
        local = directions.mT * scales[:, :, None]
        return Inverse(
            upper, root, np.einsum("btij,btjk->btik", local * -(roots * scales)[:, :, None], whitened), local
        )
