"""What can be asked of a tensor whose rank is unknown."""

from unflow.core.dtypes import Array


def shape(x: Array) -> tuple[int, ...]:
    return x.shape


def flatten(x: Array) -> Array:
    return x.reshape(-1)
