"""JAX's devices, and the settings that hold while unflow uses it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from unflow.core.errors import InvalidArgumentError, UnsupportedError


@contextmanager
def own_settings() -> Iterator[None]:
    """For this thread and this block only, so that the caller's own JAX code sees no change."""
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def find_device(name: str) -> Any:
    """A platform such as `cpu`, `cuda` or `tpu`, and perhaps a number: `cuda:1`."""
    platform, colon, number = name.partition(":")
    if not platform or (colon and not number.isdecimal()):
        raise InvalidArgumentError(f"'{name}' names no device; write it as 'cpu', 'cuda', 'cuda:1' or 'tpu'")
    try:
        devices = jax.local_devices(backend=platform)
    except RuntimeError as error:
        raise UnsupportedError(f"the device '{name}' is not available to JAX").add_context(
            str(error), "a GPU or TPU needs its plugin, such as: pip install 'jax[cuda13]'"
        ) from None
    if int(number or 0) >= len(devices):
        raise UnsupportedError(f"the device '{name}' is not available: JAX has {len(devices)} of that kind")
    return devices[int(number or 0)]
