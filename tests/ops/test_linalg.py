import numpy as np
import pytest
import tensorflow as tf

from tests import oracle
from tests.oracle import bfloat16, case, covers, floats, ints, raw, table
from unflow.ops.lowering import Lowering

SQUARE = floats(2, 4, 4) + 3 * np.eye(4, dtype=np.float32)
COMPLEX = floats(3, 3, dtype=np.complex128) + 3 * np.eye(3)
POSITIVE = SQUARE @ SQUARE.mT
SINGULAR = np.array([[1, 2], [2, 4]], np.float32)

test_products = table(
    [case(raw.MatMul, a=floats(3, 3), b=floats(3, 3, seed=1), transpose_a=a, transpose_b=not a) for a in (False, True)],
    [case(raw.MatMul, a=floats(*a), b=floats(*b)) for a, b in [((5, 7), (7, 19)), ((0, 2), (2, 3)), ((2, 0), (0, 3))]],
    [
        case(raw.MatMul, a=floats(2, 5, dtype=dtype, high=9), b=floats(5, 3, dtype=dtype, high=9))
        for dtype in (np.float16, bfloat16, np.float64, np.int32, np.int64, np.complex64)
    ],
    [case(raw.MatMul, a=floats(2, 3), b=other).failing() for other in (floats(2, 3), floats(3))],
    case(raw.SparseMatMul, a=floats(2, 3), b=floats(4, 3), transpose_b=True),
    case(raw.BatchMatMul, x=floats(2, 3, 4), y=floats(2, 5, 4), adj_y=True),
    case(raw.BatchMatMul, x=floats(2, 3, 4), y=floats(1, 4, 5)).failing(),
    case(raw.BatchMatMulV2, x=floats(2, 1, 3, 4), y=floats(3, 4, 2)),
    case(raw.BatchMatMulV2, x=COMPLEX, y=COMPLEX[None], adj_x=True),
    case(raw.BatchMatMulV3, x=ints(2, 3, dtype=np.int8, high=99), y=ints(3, 2, dtype=np.int8, high=99), Tout=tf.int32),
    case(raw.Cross, a=floats(2, 3), b=floats(2, 3, seed=1)),
    case(raw.Cross, a=floats(2), b=floats(2)).failing(),
    [
        case(raw.Einsum, inputs=[floats(*shape, seed=seed) for seed, shape in enumerate(shapes)], equation=equation)
        for equation, *shapes in [
            ("abc,cde->abde", (2, 3, 4), (4, 2, 5)),
            ("aecd,abcd->acbe", (2, 3, 2, 4), (2, 5, 2, 4)),
            ("...ij,...jk->...ki", (2, 1, 3, 4), (3, 4, 2)),
            ("a...b,b->...", (2, 3, 4), (4,)),
            ("i,j->ji", (2,), (3,)),
            ("ij,ij->", (2, 3), (2, 3)),
            ("iij,jk->ik", (2, 2, 3), (3, 0)),
            (",a->a", (), (3,)),
            ("ijk->ki", (2, 3, 4)),
            ("iji->", (2, 3, 2)),
            ("ij->iji", (2, 3)),
        ]
    ],
    case(raw.Einsum, inputs=[floats(2, 3), floats(1, 2)], equation="ij,jk->ik").failing(),
    case(raw.Einsum, inputs=[floats(2, 3)], equation="ijk->i").failing(),
    may_defer=False,
)


def banded(x, k, align):
    packed = raw.MatrixDiagPartV3(input=x, k=k, padding_value=9.0, align=align)
    rows, columns = tf.shape(x)[-2], tf.shape(x)[-1]
    return [
        packed,
        raw.MatrixSetDiagV3(input=x, diagonal=packed * 2, k=k, align=align),
        *(
            raw.MatrixDiagV3(diagonal=packed, k=k, num_rows=m, num_cols=n, padding_value=7.0, align=align)
            for m, n in [(-1, -1), (rows, columns)]
        ),
    ]


test_diagonals = table(
    [
        case(banded, floats(2, 3, 5), [-2, 3], align)
        for align in ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")
    ],
    [case(banded, floats(5, 3), k, "RIGHT_LEFT") for k in (0, 2, -3, [1, 2], [-4, -1])],
    case(raw.MatrixDiag, diagonal=floats(2, 3)),
    case(raw.MatrixDiag, diagonal=floats(0)),
    case(
        raw.MatrixDiagV2,
        diagonal=ints(2, 2),
        k=[0, 1],
        num_rows=-1,
        num_cols=4,
        padding_value=-1,
    ),
    case(raw.MatrixDiagV2, diagonal=floats(3), k=0, num_rows=2, num_cols=4, padding_value=0.0).failing(),
    case(raw.MatrixDiagPart, input=ints(2, 3, 4)),
    case(raw.MatrixDiagPartV2, input=floats(3, 4), k=[-1, 1], padding_value=0.0),
    case(raw.MatrixDiagPartV2, input=floats(3, 4), k=4, padding_value=0.0).failing(),
    case(raw.MatrixSetDiag, input=floats(2, 3, 4), diagonal=floats(2, 3)),
    case(raw.MatrixSetDiagV2, input=floats(3, 3), diagonal=floats(2, 3), k=[-1, 0]),
    case(raw.MatrixSetDiag, input=floats(3, 4), diagonal=floats(4)).failing(),
    [
        case(raw.MatrixBandPart, input=floats(2, 3, 4), num_lower=np.int64(a), num_upper=b)
        for a, b in [(-1, 0), (1, 2), (0, -1)]
    ],
    case(raw.MatrixBandPart, input=floats(2, 2), num_lower=np.int64(3), num_upper=0).failing(),
    case(raw.Diag, diagonal=floats(2, 3)),
    case(raw.DiagPart, input=floats(2, 3, 2, 3)),
    case(raw.DiagPart, input=floats(2, 3)).failing(),
    may_defer=False,
)

test_solvers = table(
    [case(raw.Cholesky, input=x) for x in (POSITIVE, COMPLEX @ COMPLEX.conj().T, floats(0, 2, 2))],
    case(lambda x: tf.linalg.band_part(tf.linalg.cholesky(x), -1, 0), np.stack([POSITIVE[0], -POSITIVE[1]])),
    case(raw.CholeskyGrad, l=np.linalg.cholesky(POSITIVE), grad=SQUARE).within(1e-4),
    [
        case(raw.MatrixInverse, input=x, adjoint=adjoint)
        for x, adjoint in [(SQUARE, False), (COMPLEX, True), (floats(0, 0), False)]
    ],
    [case(raw.MatrixInverse, input=x).failing() for x in (SINGULAR, floats(2, 3), floats(2))],
    [
        case(op, input=x)
        for op in (raw.MatrixDeterminant, raw.LogMatrixDeterminant)
        for x in (-SQUARE, COMPLEX, SINGULAR, floats(0, 0))
    ],
    case(raw.MatrixSolve, matrix=SQUARE, rhs=floats(2, 4, 3), adjoint=True),
    case(raw.MatrixSolve, matrix=SINGULAR, rhs=floats(2, 1)).failing(),
    [
        case(raw.MatrixTriangularSolve, matrix=SQUARE, rhs=floats(3, 1, 4, 2), lower=lower, adjoint=adjoint)
        for lower, adjoint in [(True, False), (False, False), (True, True)]
    ],
    [
        case(
            lambda x, y, lower=lower: raw.BandedTriangularSolve(
                matrix=tf.ensure_shape(x, [2, None]), rhs=y, lower=lower
            ),
            floats(2, 4, low=1),
            floats(4, 3),
        )
        for lower in (True, False)
    ],
    [
        case(
            raw.MatrixSolveLs, matrix=floats(2, *shape), rhs=floats(2, shape[0], 2), l2_regularizer=0.5, fast=fast
        ).within(1e-4)
        for shape in [(5, 3), (3, 5)]
        for fast in (True, False)
    ],
    [
        case(
            raw.TridiagonalSolve,
            diagonals=floats(2, 3, size, dtype=np.float64),
            rhs=floats(2, size, 2, dtype=np.float64),
            partial_pivoting=pivoting,
        )
        for size, pivoting in [(6, True), (6, False), (1, True)]
    ],
    case(
        raw.TridiagonalMatMul,
        superdiag=floats(2, 1, 4),
        maindiag=floats(2, 1, 4, seed=1),
        subdiag=floats(2, 1, 4, seed=2),
        rhs=floats(2, 4, 3),
    ),
    [
        case(raw.MatrixSquareRoot, input=x).within(1e-4)
        for x in (POSITIVE, SQUARE, COMPLEX, np.array([[4.0, 1], [0, 4]]))
    ],
    case(raw.MatrixLogarithm, input=COMPLEX).within(1e-8),
    case(tf.linalg.expm, SQUARE / 4).within(1e-4).deferring(),
    may_defer=False,
)


def svd(x, full):
    """Singular vectors are only defined up to a phase, so this compares what they span."""
    values, left, right = raw.Svd(input=x, full_matrices=full)
    count = tf.shape(values)[-1]
    rebuilt = tf.matmul(left[..., :count] * values[..., None, :], right[..., :count], adjoint_b=True)
    return values, rebuilt, tf.shape(left), tf.shape(right)


def eigen(op, x, **attrs):
    values, vectors = op(input=x, **attrs)
    return values, tf.abs(vectors)


test_factorizations = table(
    [case(raw.Lu, input=x) for x in (floats(2, 4, 4), COMPLEX)],
    case(raw.Lu, input=SINGULAR).failing(),
    [case(raw.Qr, input=floats(2, *shape), full_matrices=full) for shape in [(4, 2), (2, 4)] for full in (False, True)],
    case(raw.Qr, input=COMPLEX),
    [case(svd, x, full) for x, full in [(floats(2, 4, 3), False), (floats(2, 4), True), (COMPLEX, False)]],
    case(lambda x: tf.linalg.svd(x, compute_uv=False), floats(3, 2)),
    [case(eigen, raw.SelfAdjointEigV2, x).within(1e-4) for x in (SQUARE, COMPLEX)],
    case(tf.linalg.eigvalsh, SQUARE),
    case(eigen, raw.Eig, COMPLEX, Tout=tf.complex128),
    case(lambda x: tf.sort(tf.math.imag(tf.linalg.eigvals(x)) + tf.abs(tf.linalg.eigvals(x))), SQUARE).within(1e-4),
    may_defer=False,
)

RETIRED = {
    "BatchCholesky": case(raw.Cholesky, input=POSITIVE),
    "BatchMatrixInverse": case(raw.MatrixInverse, input=SQUARE),
    "BatchMatrixDeterminant": case(raw.MatrixDeterminant, input=SQUARE),
    "BatchMatrixSolve": case(raw.MatrixSolve, matrix=SQUARE, rhs=POSITIVE),
    "BatchMatrixTriangularSolve": case(raw.MatrixTriangularSolve, matrix=SQUARE, rhs=POSITIVE),
    "BatchMatrixSolveLs": case(raw.MatrixSolveLs, matrix=SQUARE, rhs=POSITIVE, l2_regularizer=1.0),
    "BatchSvd": case(raw.Svd, input=SQUARE, compute_uv=False),
    "BatchSelfAdjointEigV2": case(raw.SelfAdjointEigV2, input=SQUARE, compute_v=False),
}


@covers(*RETIRED, "TopK")
@pytest.mark.parametrize(("op", "attrs"), [*((op, {}) for op in RETIRED), ("TopK", {"k": 2})])
def test_a_retired_op_computes_what_its_successor_does(op, attrs):
    """TensorFlow no longer builds these, so they are lowered by name."""
    row = RETIRED.get(op, case(raw.TopKV2, input=SQUARE, k=2))
    b = Lowering()
    operands = [b.const(value) for value in row.kwargs.values() if isinstance(value, (np.ndarray, float))]
    attrs = attrs | {key: value for key, value in row.kwargs.items() if isinstance(value, bool)}
    oracle.assert_same(b.op(op, *operands, **attrs).const, oracle.Traced(row).expected()[0], 1e-4, 1e-4)
