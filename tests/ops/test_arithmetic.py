import numpy as np
import tensorflow as tf

from tests.oracle import bfloat16, case, floats, ints, raw, strings, table

EDGES = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-4, 0.3, -7.3, 30], np.float32)
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
ANALYTIC = "Neg Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tan Sinh Cosh Tanh Sigmoid Square Reciprocal Inv Sign"
INVERSES = "Asin Acos Atan Asinh Acosh Atanh"
ROUNDING = "Abs Floor Ceil Round Erf Erfc IsNan IsInf IsFinite"
RING = "Add AddV2 Sub Mul RealDiv Div Pow SquaredDifference DivNoNan MulNoNan Xdivy Xlogy Xlog1py Equal NotEqual"
ORDER = "Maximum Minimum Less LessEqual Greater GreaterEqual"


def each(names):
    """Several ops as one function, which is cheaper to compile."""

    def apply(*operands):
        return [getattr(raw, name)(**dict(zip("xy", operands))) for name in names.split()]

    apply.__name__ = names.split()[0]
    return apply


def extremes(dtype):
    limits = np.iinfo(dtype)
    return np.array(
        [limits.min + 1, limits.max, limits.max - 1, 0, 1, 7, 8, *([-1, -7, -8] if limits.min else [])], dtype
    )


test_unary = table(
    [case(each(name), EDGES) for name in f"{ANALYTIC} {INVERSES} {ROUNDING} Rint".split()],
    [case(each(f"{ANALYTIC} {ROUNDING}"), floats(2, 9, dtype=dtype)) for dtype in (np.float64, np.float16, bfloat16)],
    case(each(INVERSES), EDGES.astype(np.float64)),
    case(each(f"{ANALYTIC} Asinh Acosh Atanh"), floats(7, dtype=np.complex64)),
    case(each("Neg Exp Sign"), floats(0, 3)),
    case(each("Erf Erfc"), floats(3000, dtype=np.float64, low=-6, high=26)).within(1e-12, 0),
    case(each("Erf Erfc"), floats(3000, low=-4, high=5)).within(1e-5, 0),
    [case(each("Neg Abs Sign Square Round"), extremes(dtype)) for dtype in (np.int32, np.int64)],
    [case(each("Neg Abs Sign Square"), extremes(dtype)) for dtype in (np.int8, np.int16)],
    [case(each("Invert PopulationCount"), extremes(dtype)) for dtype in (np.int8, np.uint16, np.int64)],
    case(raw.LogicalNot, x=np.array([True, False])),
    may_defer=False,
)

test_binary = table(
    [case(each(name), EDGES[:, None], EDGES) for name in f"{RING} {ORDER}".split()],
    [case(each(name), EDGES[:, None], EDGES) for name in ["FloorDiv", "FloorMod", "Mod", "TruncateMod", "TruncateDiv"]],
    case(raw.Atan2, y=EDGES[:, None], x=EDGES),
    [
        case(each(f"{RING} {ORDER} FloorMod"), floats(3, 5, dtype=dtype), floats(5, dtype=dtype, low=0.5))
        for dtype in (np.float64, np.float16)
    ],
    case(each(f"AddV2 Sub Mul RealDiv {ORDER}"), floats(3, 5, dtype=bfloat16), floats(5, dtype=bfloat16)),
    case(each(RING), floats(3, 1, dtype=np.complex64), np.array([2, 1 + 2j, -1j], np.complex64)),
    case(each("DivNoNan MulNoNan"), floats(3, dtype=np.complex64), np.complex64(0)),
    [
        case(
            each(f"AddV2 Sub Mul FloorDiv FloorMod TruncateDiv Equal BitwiseAnd BitwiseOr BitwiseXor {ORDER}"),
            extremes(dtype)[:, None],
            extremes(dtype)[extremes(dtype) != 0],
        )
        for dtype in INTEGERS
    ],
    [case(each("LeftShift RightShift"), extremes(dtype)[:, None], extremes(dtype)) for dtype in INTEGERS[::3]],
    case(each("Div Mod TruncateMod SquaredDifference"), ints(9, 1, low=-9), np.array([-3, -1, 2, 4], np.int32)),
    case(raw.Pow, x=ints(9, 1, low=-5), y=ints(5, high=20)),
    case(raw.Pow, x=ints(3), y=np.int32(-1)).failing(),
    [
        case(each(name), ints(3), np.array([1, 0, 2], np.int32)).failing()
        for name in ["Div", "FloorDiv", "FloorMod", "Mod"]
    ],
    case(each("FloorDiv FloorMod"), ints(0, 2), np.zeros(2, np.int32)),
    case(each("LogicalAnd LogicalOr Equal NotEqual"), np.array([[True], [False]]), np.array([True, False])),
    case(each("Add Equal NotEqual"), strings([["a"], [""]]), strings(["a", b"\0\xff"])),
    case(raw.AddV2, x=floats(0, 1), y=floats(1, 3)),
    case(raw.AddV2, x=floats(), y=floats()),
    case(raw.AddV2, x=floats(2, 3), y=floats(2)).failing(),
    case(raw.Equal, x=ints(2, 3), y=ints(3), incompatible_shape_error=False),
    case(lambda x: raw.NotEqual(x=tf.ensure_shape(x, [2]), y=[1, 2, 3], incompatible_shape_error=False), ints(2)),
    case(raw.ApproximateEqual, x=EDGES, y=EDGES + floats(16) / 50, tolerance=0.02),
    case(raw.AddN, inputs=[floats(2, 3, seed=seed) for seed in range(3)]),
    case(raw.AddN, inputs=[floats(2, 3), floats(1, 3)]).failing(),
    case(raw.AccumulateNV2, inputs=[ints(2), ints(2, seed=1)], shape=[2]).like(lambda inputs, shape: tf.add_n(inputs)),
    may_defer=False,
)

test_choices = table(
    [
        case(raw.Select, condition=floats(*shape) > 0, x=floats(3, 3), y=floats(3, 3, seed=1))
        for shape in [(), (3,), (3, 3)]
    ],
    case(raw.Select, condition=floats(2) > 0, x=floats(3, 2), y=floats(3, 2)).failing(),
    case(raw.SelectV2, condition=floats(4, 1) > 0, t=EDGES, e=np.float32(3)),
    case(raw.SelectV2, condition=np.array([True, False]), t=strings("a"), e=strings(["b", "c"])),
    case(raw.ClipByValue, t=EDGES, clip_value_min=-1.0, clip_value_max=2.0),
    case(raw.ClipByValue, t=ints(9), clip_value_min=ints(9, seed=1), clip_value_max=ints(9, seed=2)),
    case(raw.ClipByValue, t=floats(2, 3), clip_value_min=floats(3), clip_value_max=9.0).failing(),
    [case(op, tensor=floats(2, 3), message="in {x}") for op in (raw.CheckNumerics, raw.CheckNumericsV2)],
    [case(raw.CheckNumerics, tensor=np.array([1, bad]), message="in {x}").failing() for bad in (np.nan, -np.inf)],
    may_defer=False,
)

TYPES = [np.bool_, *INTEGERS, np.float16, bfloat16, np.float32, np.float64, np.complex64, np.complex128]


def casts(x):
    return [raw.Cast(x=x, DstT=dtype) for dtype in TYPES]


test_casts = table(
    [
        case(casts, np.array([0, 1, 2.75, 100.5, 0.25]).astype(dtype))
        for dtype in (np.bool_, np.float16, bfloat16, np.float64)
    ],
    case(casts, np.array([0, 1 + 2j, 2.75 - 1j], np.complex64)),
    [case(casts, extremes(dtype)) for dtype in (np.int8, np.uint16, np.int64, np.uint64)],
    case(lambda x: [tf.cast(x, dtype) for dtype in (tf.bool, tf.float16, tf.bfloat16, tf.float64)], EDGES).within(0),
    case(raw.Cast, x=floats(20, low=-99, high=99), DstT=tf.int32),
    [case(raw.Cast, x=EDGES, DstT=dtype, Truncate=True).within(0) for dtype in (tf.float16, tf.bfloat16, tf.float64)],
    case(raw.Cast, x=floats(9, dtype=np.complex128), DstT=tf.complex64, Truncate=True).within(0),
    case(raw.Cast, x=strings(["1"]), DstT=tf.float32).failing(),
    [
        case(raw.Bitcast, input=floats(3, 2), type=dtype).within(0)
        for dtype in (tf.int32, tf.uint8, tf.int64, tf.complex64)
    ],
    case(raw.Bitcast, input=floats(), type=tf.int16),
    case(raw.Bitcast, input=floats(2, 3), type=tf.int64).failing(),
    may_defer=False,
)

test_complex = table(
    case(raw.Complex, real=floats(2, 1), imag=floats(3)),
    case(raw.Complex, real=floats(3, dtype=np.float64), imag=np.float64(1), Tout=tf.complex128),
    [case(op, input=floats(5, dtype=np.complex64)) for op in (raw.Real, raw.Imag, raw.Conj, raw.Angle)],
    case(raw.ComplexAbs, x=floats(5, dtype=np.complex128), Tout=tf.float64),
    may_defer=False,
)

test_gradients = table(
    [
        case(op, y=floats(5, dtype=dtype), dy=floats(5, dtype=dtype, seed=1))
        for op in (raw.TanhGrad, raw.SigmoidGrad, raw.SqrtGrad, raw.RsqrtGrad, raw.ReciprocalGrad, raw.InvGrad)
        for dtype in (np.float32, np.complex64)
    ],
    may_defer=False,
)
