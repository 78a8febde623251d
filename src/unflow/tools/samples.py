"""Inputs for a signature when there is no data."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import UnsupportedError
from unflow.core.limits import check_tensor_size

if TYPE_CHECKING:
    from unflow.api import Signature

FREE_SIZE = 32


def random_feeds(signature: Signature, batch: int = 1, seed: int = 0) -> dict[str, Array]:
    """Values that most models take: normal floats, integers that are 0 or 1, and empty strings."""
    rng = np.random.default_rng(seed)
    feeds = {}
    for key, spec in signature.inputs.items():
        if spec.optional:
            continue
        if spec.kind != "dense" or spec.shape is None:
            raise UnsupportedError(f"cannot make up a value for the input '{key}', which is {spec}")
        shape = tuple((FREE_SIZE if axis else batch) if size is None else size for axis, size in enumerate(spec.shape))
        check_tensor_size(shape, 8)
        if spec.dtype == dtypes.STRING:
            feeds[key] = np.full(shape, b"", object)
        else:
            is_whole = spec.dtype == dtypes.BOOL or dtypes.is_integer(spec.dtype)
            feeds[key] = np.asarray(rng.integers(0, 2, shape) if is_whole else rng.standard_normal(shape), spec.dtype)
    return feeds
