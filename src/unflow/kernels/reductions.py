"""Reductions that no primitive computes."""

import numpy as np

from unflow.core.dtypes import Array


def running_logsumexp(x: Array, *, axis: int) -> Array:
    return np.logaddexp.accumulate(x, axis)
