"""Errors that last over time."""

import numpy as np
from scipy.signal import lfilter


def lasting(rng, shape, persistence):
    """AR(1) series of variance 1 along the last axis."""
    shocks = rng.normal(size=shape)
    shocks[..., 1:] *= np.sqrt(1 - persistence**2)
    return lfilter([1], [1, -persistence], shocks)
