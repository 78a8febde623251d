"""Inputs for a signature when there is no data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import UnsupportedError
from unflow.core.limits import check_tensor_size

if TYPE_CHECKING:
    from unflow.api import Signature

FREE_SIZE = 32


def random_feeds(signature: Signature, batch: int = 1, seed: int = 0) -> dict[str, Array]:
    """Values that most models take: normal floats, integers that are 0 or 1, numerals, and records of those."""
    rng = np.random.default_rng(seed)
    required = {key: spec for key, spec in signature.inputs.items() if not spec.optional}
    feeds = {}
    for key, spec in required.items():
        if spec.kind != "dense" or spec.shape is None:
            raise UnsupportedError(f"cannot make up a value for the input '{key}', which is {spec}")
        shape = [(FREE_SIZE if axis else batch) if size is None else size for axis, size in enumerate(spec.shape)]
        records = _random_records(signature, rng, shape) if len(required) == 1 and spec.dtype == dtypes.STRING else None
        feeds[key] = _random(rng, spec.dtype, shape) if records is None else records
    return feeds


def _random(rng: np.random.Generator, dtype: DType, shape: Sequence[int]) -> Array:
    check_tensor_size(shape, 8)
    if dtype == dtypes.STRING:
        return np.asarray(rng.integers(0, 100, shape)).astype("S").astype(object)
    is_whole = dtype == dtypes.BOOL or dtypes.is_integer(dtype)
    return np.asarray(rng.integers(0, 2, shape) if is_whole else rng.standard_normal(shape), dtype)


def _random_records(signature: Signature, rng: np.random.Generator, shape: Sequence[int]) -> Array | None:
    """Serialized tf.Example records, if the signature parses any."""
    from unflow.data.cells import Cells
    from unflow.data.examples import features_of, serialize

    check_tensor_size(shape, 8)
    rows = math.prod(shape)
    columns = {
        field: Cells(_random(rng, field.dtype, [rows, *(1 if size is None else size for size in field.shape or ())]))
        for field in features_of(signature)
    }
    return serialize(columns, rows).reshape(shape) if columns else None
