"""The host kernels that an export can spell in StableHLO. The `xla` backend leaves them on the host."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from unflow.runtime.xla.elementwise import widened


def _bisect(rows: Any, values: Any, *, upper: bool) -> Any:
    """The host's own steps, so that NaN and rows that are not sorted give the same answers."""

    def step(state: Any) -> Any:
        first, count = state
        half = count // 2
        middle = jnp.take_along_axis(rows, first + half, 1, mode="clip")
        beyond = (~(values < middle) if upper else middle < values) & (count > 0)
        return jnp.where(beyond, first + half + 1, first), jnp.where(beyond, count - half - 1, half)

    first = jnp.zeros(values.shape, np.int64)
    return lax.while_loop(lambda state: state[1].any(), step, (first, first + rows.shape[1]))[0] if rows.size else first


def _index_of(keys: Any, queries: Any) -> Any:
    if not keys.size:
        return jnp.full(queries.shape, -1)
    order = jnp.argsort(keys, stable=True)
    after = _bisect(keys[order][None], queries.reshape(1, -1), upper=True).reshape(queries.shape)
    position = order[jnp.maximum(after - 1, 0)]
    return jnp.where(keys[position] == queries, position, -1)


KERNELS: dict[str, Callable[..., Any]] = {
    "elementwise.population_count": lax.population_count,
    "lookup.index_of": _index_of,
    "reductions.running_logsumexp": lambda x, axis: lax.cumlogsumexp(widened(x), axis % x.ndim),
    "searching.bisect": _bisect,
    "special.inverse_erf": lambda x: lax.erf_inv(widened(x)),
    "special.log_gamma": lambda x: lax.lgamma(widened(x)),
    "special.normal_quantile": lambda x: special.ndtri(widened(x)),
}
