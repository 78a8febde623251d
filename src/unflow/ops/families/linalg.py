"""Factorizations and solvers, over batches of matrices. The names that start with Batch are those of old graphs."""

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.ir import dims
from unflow.ir.builder import Result
from unflow.ir.nodes import Value
from unflow.ir.primitives.elementwise import broadcast_shapes
from unflow.kernels import linalg as kernels
from unflow.ops.families import products
from unflow.ops.families.diagonals import Band, matrices
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers

MATRIX_FUNCTIONS = {
    "Cholesky": kernels.cholesky,
    "BatchCholesky": kernels.cholesky,
    "MatrixInverse": kernels.inverse,
    "BatchMatrixInverse": kernels.inverse,
    "MatrixSquareRoot": kernels.square_root,
    "MatrixLogarithm": kernels.logarithm,
}


def _square(b: Lowering, x: Value) -> Value:
    batch, rows, _ = matrices(x)
    return b.with_shape(x, (*batch, rows, rows))


def _right_side(b: Lowering, x: Value, rhs: Value) -> Value:
    return b.with_shape(rhs, (*x.shape[:-1], None))


@lowers(*MATRIX_FUNCTIONS)
def matrix_function(b: Lowering, x: Value, *, op: str, adjoint: bool = False) -> tuple[Value, ...]:
    x = _square(b, x)
    return b.kernel(MATRIX_FUNCTIONS[op], products.adjoint(b, x) if adjoint else x, results=[x.type])


@lowers("MatrixDeterminant", "BatchMatrixDeterminant")
def determinant(b: Lowering, x: Value) -> tuple[Value, ...]:
    return b.kernel(kernels.determinant, _square(b, x), results=[(x.dtype, x.shape[:-2])])


@lowers("LogMatrixDeterminant")
def log_determinant(b: Lowering, x: Value) -> tuple[Value, ...]:
    return b.kernel(kernels.log_determinant, _square(b, x), results=[(x.dtype, x.shape[:-2])] * 2)


@lowers("MatrixSolve", "BatchMatrixSolve")
def solve(b: Lowering, x: Value, rhs: Value, *, adjoint: bool) -> tuple[Value, ...]:
    x = _square(b, x)
    rhs = _right_side(b, x, rhs)
    return b.kernel(kernels.solve, products.adjoint(b, x) if adjoint else x, rhs, results=[rhs.type])


@lowers("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def triangular_solve(b: Lowering, x: Value, rhs: Value, *, lower: bool, adjoint: bool) -> tuple[Value, ...]:
    x, (batch, _, columns) = _square(b, x), matrices(rhs)
    rhs = b.with_shape(rhs, (*batch, x.shape[-1], columns))
    rhs = b.broadcast_to(rhs, broadcast_shapes(x.shape[:-2], batch) + rhs.shape[-2:])
    x = b.broadcast_to(products.adjoint(b, x) if adjoint else x, rhs.shape[:-2] + x.shape[-2:])
    return b.kernel(kernels.substitute, x, rhs, results=[rhs.type], lower=lower != adjoint)


@lowers("BandedTriangularSolve")
def banded_solve(b: Lowering, bands: Value, rhs: Value, *, lower: bool, adjoint: bool) -> tuple[Value, ...]:
    batch, count, size = matrices(bands)
    b.require((count > 0) & (count <= size), "a {}x{} matrix does not have {} bands", size, size, count)
    band = Band(*((1 - int(count), 0) if lower else (0, int(count) - 1)), size, size, "LEFT_RIGHT")
    x = band.unpack(b, b.reshape(bands, batch + band.shape), b.zeros((), bands.dtype))
    return triangular_solve(b, x, rhs, lower=lower, adjoint=adjoint)


@lowers("MatrixSolveLs", "BatchMatrixSolveLs")
def least_squares(b: Lowering, x: Value, rhs: Value, regularizer: Value, *, fast: bool) -> tuple[Value, ...]:
    (batch, _, columns), rhs = matrices(x), _right_side(b, x, rhs)
    result = (x.dtype, (*batch, columns, rhs.shape[-1]))
    b.check(regularizer >= 0, "the regularizer must not be negative")
    return b.kernel(kernels.least_squares, x, rhs, b.with_rank(regularizer, 0), results=[result], fast=fast)


@lowers("TridiagonalSolve", perturb_singular={False})
def tridiagonal_solve(b: Lowering, diagonals: Value, rhs: Value, *, partial_pivoting: bool) -> tuple[Value, ...]:
    batch, _, size = matrices(diagonals)
    diagonals, rhs = b.with_shape(diagonals, (*batch, 3, size)), b.with_shape(rhs, (*batch, size, None))
    return b.kernel(kernels.tridiagonal_solve, diagonals, rhs, results=[rhs.type], pivoting=partial_pivoting)


@lowers("TridiagonalMatMul")
def tridiagonal_matmul(b: Lowering, above: Value, main: Value, below: Value, x: Value) -> Value:
    batch, rows, _ = matrices(x)
    above, main, below = (b.move_axis(b.with_shape(row, (*batch, 1, rows)), -1, -2) for row in (above, main, below))
    result = main * x
    for factor, own, other in ((above, 0, 1), (below, 1, 0)):
        term = b.slice_axis(factor, -2, own, rows - 1) * b.slice_axis(x, -2, other, rows - 1)
        result += b.pad(term, [*[(0, 0)] * len(batch), (own, other), (0, 0)])
    return result


@lowers("Lu")
def lu(b: Lowering, x: Value, *, output_idx_type: DType) -> tuple[Value, ...]:
    x = _square(b, x)
    return b.kernel(kernels.lu, x, results=[x.type, (output_idx_type, x.shape[:-1])])


@lowers("Qr")
def qr(b: Lowering, x: Value, *, full_matrices: bool) -> tuple[Value, ...]:
    batch, rows, columns = matrices(x)
    inner = rows if full_matrices else dims.minimum(rows, columns)
    results = [(x.dtype, (*batch, rows, inner)), (x.dtype, (*batch, inner, columns))]
    return b.kernel(kernels.qr, x, results=results, full=full_matrices)


@lowers("Svd", "BatchSvd")
def svd(b: Lowering, x: Value, *, compute_uv: bool, full_matrices: bool) -> tuple[Value, ...]:
    batch, rows, columns = matrices(x)
    inner = dims.minimum(rows, columns)
    values: Result = (x.dtype, (*batch, inner))
    if not compute_uv:
        return *b.kernel(kernels.singular_values, x, results=[values]), *[b.zeros((), x.dtype)] * 2
    vectors = [(x.dtype, (*batch, size, size if full_matrices else inner)) for size in (rows, columns)]
    return b.kernel(kernels.svd, x, results=[values, *vectors], full=full_matrices)


@lowers("SelfAdjointEigV2", "BatchSelfAdjointEigV2", "Eig")
def eigen(b: Lowering, x: Value, *, op: str, compute_v: bool, Tout: DType | None = None) -> list[Value]:
    x, dtype = _square(b, x), x.dtype if Tout is None else Tout
    kernel = kernels.eigen if op == "Eig" else kernels.hermitian_eigen
    values, vectors = b.kernel(kernel, x, results=[(dtype, x.shape[:-1]), (dtype, x.shape)], vectors=compute_v)
    return [values, vectors if compute_v else b.zeros((), dtype)]


@lowers("CholeskyGrad")
def cholesky_grad(b: Lowering, factor: Value, gradient: Value) -> Value:
    factor = _square(b, factor)
    whole, none = b.const(-1, dtypes.INT64), b.const(0, dtypes.INT64)
    factor, gradient = (b.op("MatrixBandPart", x, whole, none) for x in (factor, b.with_shape(gradient, factor.shape)))
    middle = products.adjoint(b, factor) @ gradient
    middle = b.op("MatrixBandPart", middle, whole, none) - 0.5 * b.op("MatrixBandPart", middle, none, none)
    for _ in range(2):
        middle = products.adjoint(b, triangular_solve(b, factor, middle, lower=True, adjoint=True)[0])
    return 0.5 * (middle + products.adjoint(b, middle))
