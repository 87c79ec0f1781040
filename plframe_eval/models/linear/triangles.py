"""Upper triangles R with R'R equal to a Gram matrix, and their inverses. Each function also takes a stack of matrices.

Only NumPy's routines are used. SciPy's would wake a second pool of BLAS threads, which slows NumPy's tenfold.
"""

import numpy as np

from plframe_eval.models.data.task import Floats

# A Gram matrix whose scaled eigenvalues all exceed this gives its factor to about 11 digits, several times as fast.
WELL_CONDITIONED = 1e-5
# A column longer than this, or shorter than its inverse, might overflow or underflow in a Gram matrix.
LONGEST = 1e100
# From this many columns on, the arithmetic outweighs the cost of a call to LAPACK.
_WIDE = 128


def triangle(matrix: Floats) -> Floats:
    """The R of a QR decomposition, made square with rows of zeros."""
    upper = qr_upper(matrix)
    lacking = upper.shape[-1] - upper.shape[-2]
    return np.concatenate([upper, np.zeros((*upper.shape[:-2], lacking, upper.shape[-1]))], -2) if lacking else upper


def qr_upper(matrix: Floats) -> Floats:
    """The R of a QR decomposition, up to the signs of its rows."""
    if matrix.shape[-2] >= matrix.shape[-1] >= _WIDE:
        with np.errstate(all="ignore"):
            gram = matrix.mT @ matrix
        lengths = np.sqrt(gram.diagonal(axis1=-2, axis2=-1))[..., None, :]
        if ((lengths > 1 / LONGEST) & (lengths < LONGEST)).all():
            gram /= lengths
            gram /= lengths.mT
            if (upper := cholesky_upper(gram)) is not None:
                return np.asarray(upper * lengths)
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def cholesky_upper(scaled_gram: Floats) -> Floats | None:
    """The triangle of the Gram matrix of columns of length at most 1, or None unless it is well conditioned."""
    try:
        np.linalg.cholesky(scaled_gram - WELL_CONDITIONED * np.eye(scaled_gram.shape[-1]))
    except np.linalg.LinAlgError:
        return None
    return np.asarray(np.linalg.cholesky(scaled_gram).mT, float)


def inverse_upper(upper: Floats) -> Floats:
    """The inverse of an upper triangle. It is taken by halves, since NumPy would work through the zeros too."""
    size = upper.shape[-1]
    if size < _WIDE:
        return np.asarray(np.linalg.inv(upper), float)
    half = size // 2
    inverse = np.zeros(upper.shape)
    first = inverse[..., :half, :half] = inverse_upper(upper[..., :half, :half])
    second = inverse[..., half:, half:] = inverse_upper(upper[..., half:, half:])
    inverse[..., :half, half:] = -(first @ upper[..., :half, half:]) @ second
    return inverse
