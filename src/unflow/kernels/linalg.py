"""Factorizations and solvers over the last two axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError
from unflow.kernels.elementwise import widened

MAX_ITERATIONS = 100


def _adjoint(x: Array) -> Array:
    return x.mT.conj()


def _with_nan_where_not_finite(factorize: Callable[[Array], Any], x: Array) -> list[Array]:
    """LAPACK gives up on a whole batch for one such matrix."""
    bad = np.asarray(~np.isfinite(x).all((-2, -1)))
    results = list(factorize(np.where(bad[..., None, None], 0, widened(x))))
    for result in results:
        result[bad] = np.nan
    return results


def cholesky(x: Array) -> Array:
    """A matrix that is not positive definite gives a triangle of NaN."""
    try:
        return np.linalg.cholesky(widened(x))
    except np.linalg.LinAlgError:
        return np.tril(np.full(x.shape, np.nan)) if x.ndim == 2 else np.stack([cholesky(part) for part in x])


def solve(x: Array, rhs: Array) -> Array:
    try:
        return np.linalg.solve(widened(x), widened(rhs)) if rhs.size else rhs
    except np.linalg.LinAlgError:
        raise InvalidArgumentError("the matrix is not invertible") from None


def inverse(x: Array) -> Array:
    return solve(x, np.broadcast_to(np.eye(x.shape[-1], dtype=x.dtype), x.shape))


def determinant(x: Array) -> Array:
    return np.linalg.det(widened(x))


def log_determinant(x: Array) -> tuple[Array, Array]:
    return np.linalg.slogdet(widened(x))


def substitute(x: Array, rhs: Array, *, lower: bool) -> Array:
    """Solves with one triangle of x."""
    if not lower:
        return substitute(x[..., ::-1, ::-1], rhs[..., ::-1, :], lower=True)[..., ::-1, :]
    x, result = widened(x), np.array(widened(rhs))
    for row in range(x.shape[-1]):
        result[..., row, :] -= (x[..., row, None, :row] @ result[..., :row, :])[..., 0, :]
        result[..., row, :] /= x[..., row, row, None]
    return result


def least_squares(x: Array, rhs: Array, regularizer: Array, *, fast: bool) -> Array:
    x, rhs = widened(x), widened(rhs)
    if not fast:
        return np.linalg.pinv(x, np.finfo(x.dtype).eps * min(x.shape[-2:])) @ rhs
    tall = x.shape[-2] >= x.shape[-1]
    gram = (_adjoint(x) @ x if tall else x @ _adjoint(x)) + regularizer * np.eye(min(x.shape[-2:]))
    if np.isnan(cholesky(gram)).any() and not np.isnan(gram).any():
        raise InvalidArgumentError("the matrix does not have full rank; give a regularizer, or fast=False")
    return solve(gram, _adjoint(x) @ rhs) if tall else _adjoint(x) @ solve(gram, rhs)


def tridiagonal_solve(diagonals: Array, rhs: Array, *, pivoting: bool) -> Array:
    """The rows of `diagonals` lie above, on and below the diagonal. A singular matrix gives NaN."""
    size = rhs.shape[-2]
    if not rhs.size:
        return rhs
    # Row i holds its entries in the columns i - 1, i and i + 1, and then its right side.
    rows = np.moveaxis(np.concatenate([diagonals.mT[..., ::-1], rhs], -1), -2, 0)
    rows[-1, ..., 2] = 0

    def advanced(row: Array) -> Array:
        return np.concatenate([row[..., 1:3], np.zeros_like(row[..., :1]), row[..., 3:]], -1)

    rows[0] = advanced(rows[0])
    for step in range(1, size):
        swap = (np.abs(rows[step, ..., :1]) > np.abs(rows[step - 1, ..., :1])) & pivoting
        pivot, other = np.where(swap, rows[step], rows[step - 1]), np.where(swap, rows[step - 1], rows[step])
        rows[step - 1], rows[step] = pivot, advanced(other - other[..., :1] / pivot[..., :1] * pivot)
    result = np.zeros((size + 2, *rows.shape[1:-1], rhs.shape[-1]), rhs.dtype)
    for step in reversed(range(size)):
        row = rows[step]
        result[step] = (row[..., 3:] - row[..., 1:2] * result[step + 1] - row[..., 2:3] * result[step + 2]) / row[
            ..., :1
        ]
    return np.moveaxis(np.where((rows[..., :1] == 0).any(0), np.nan, result[:size]), 0, -2)


def lu(x: Array) -> tuple[Array, Array]:
    """Both factors in one matrix, and the order of the rows."""
    size = x.shape[-1]
    if not x.size:
        return x, np.zeros(x.shape[:-1])
    factors = widened(x).reshape(-1, size, size).copy()
    each, order = np.arange(len(factors)), np.tile(np.arange(size), (len(factors), 1))
    for step in range(size):
        pivot = step + np.abs(factors[:, step:, step]).argmax(1)
        for rows in (factors, order):
            rows[each, step], rows[each, pivot] = rows[each, pivot], rows[each, step]
        if not factors[:, step, step].all():
            raise InvalidArgumentError("the matrix is not invertible")
        factors[:, step + 1 :, step] /= factors[:, step, step, None]
        factors[:, step + 1 :, step + 1 :] -= factors[:, step + 1 :, step, None] * factors[:, None, step, step + 1 :]
    return factors.reshape(x.shape), order.reshape(x.shape[:-1])


def qr(x: Array, *, full: bool) -> tuple[Array, Array]:
    return np.linalg.qr(widened(x), "complete" if full else "reduced")


def singular_values(x: Array) -> Array:
    return _with_nan_where_not_finite(lambda x: [np.linalg.svd(x, compute_uv=False)], x)[0]


def svd(x: Array, *, full: bool) -> tuple[Array, Array, Array]:
    left, values, right = _with_nan_where_not_finite(lambda x: np.linalg.svd(x, full), x)
    return values, left, _adjoint(right)


def hermitian_eigen(x: Array, *, vectors: bool) -> tuple[Array, Array]:
    """Only the lower triangle counts."""
    x = widened(np.tril(x))
    if x.shape[-1] > 1 and not np.isfinite(x).all():
        raise InvalidArgumentError("the matrix has no eigendecomposition, since it is not finite")
    return np.linalg.eigh(x) if vectors else (np.linalg.eigvalsh(x), x)


def eigen(x: Array, *, vectors: bool) -> tuple[Array, Array]:
    """Those of a complex matrix come in the order of their magnitudes, and the others in no set order."""
    values, basis = np.linalg.eig(x) if vectors else (np.linalg.eigvals(x), x)
    if x.dtype.kind != "c":
        return values, basis
    order = np.argsort(np.abs(values), kind="stable")
    return np.take_along_axis(values, order, -1), np.take_along_axis(basis, order[..., None, :], -1)


def square_root(x: Array) -> Array:
    """The principal root, or NaN where there is none."""
    result = np.empty(x.shape, np.promote_types(widened(x).dtype, np.float64))
    for position in np.ndindex(x.shape[:-2]) if x.size else ():
        result[position] = _root(x[position].astype(result.dtype))
    return result


def _root(x: Array) -> Array:
    if not np.isfinite(x).all():
        return np.full_like(x, np.nan)
    values, basis = np.linalg.eigh(x) if np.array_equal(x, _adjoint(x)) else np.linalg.eig(x)
    if np.linalg.cond(basis) < 1e6:
        if x.dtype.kind != "c" and ((values.imag == 0) & (values.real < 0)).any():
            return np.full_like(x, np.nan)
        root = basis * np.sqrt(values.astype(complex)) @ np.linalg.inv(basis)
        return root if x.dtype.kind == "c" else root.real
    # Without a basis of eigenvectors, the iteration of Denman and Beavers.
    root, inverse_root = x, np.eye(len(x))
    for _ in range(MAX_ITERATIONS):
        if np.allclose(root @ root, x, 0, 1e-13 * np.abs(x).max()):
            return root
        root, inverse_root = (root + np.linalg.pinv(inverse_root)) / 2, (inverse_root + np.linalg.pinv(root)) / 2
    return np.full_like(x, np.nan)


def logarithm(x: Array) -> Array:
    """Roots are taken until the matrix is close enough to the identity for a series."""
    identity, scale = np.eye(x.shape[-1]), 1.0
    for _ in range(MAX_ITERATIONS):
        if not (np.abs(x - identity).sum(-1) > 0.25).any():
            break
        x, scale = square_root(x), scale * 2
    series = np.zeros_like(x)
    for power in range(26, 0, -1):
        series = (x - identity) @ (identity / power - series)
    return scale * series
