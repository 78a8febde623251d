"""Elementwise arithmetic, comparisons and logic."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Value
from unflow.kernels import elementwise as kernels
from unflow.ops import lists
from unflow.ops.lowering import Lowering
from unflow.ops.regions import literal
from unflow.ops.registry import lowers

SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atan2 Atanh Ceil Complex Cos Cosh Erf Erfc Exp Expm1 Floor FloorDiv Imag"
SAME_NAME += " Less Log Log1p Mul Neg Pow Real Rsqrt Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh"
FUNCTIONS = {op: op.lower() for op in SAME_NAME.split()} | {
    "Add": "add",
    "AddV2": "add",
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "ComplexAbs": "abs",
    "Div": "div",
    "FloorMod": "mod",
    "Invert": "not",
    "IsInf": "is_inf",
    "IsNan": "is_nan",
    "LeftShift": "shift_left",
    "LessEqual": "less_equal",
    "LogicalAnd": "and",
    "LogicalNot": "not",
    "LogicalOr": "or",
    "Maximum": "max",
    "Minimum": "min",
    "Mod": "rem",
    "RealDiv": "div",
    "RightShift": "shift_right",
    "SelectV2": "select",
    "TruncateMod": "rem",
}


@lowers(*FUNCTIONS)
def elementwise(b: Lowering, *operands: Value, op: str) -> Value:
    return b.map(FUNCTIONS[op], *operands)


@lowers("Greater", "GreaterEqual")
def greater(b: Lowering, x: Value, y: Value, *, op: str) -> Value:
    return x > y if op == "Greater" else x >= y


@lowers("Equal", "NotEqual")
def equal(b: Lowering, x: Value, y: Value, *, op: str, incompatible_shape_error: bool) -> Value:
    """Sizes that clash only at run time are an error either way, since the result's rank must not depend on them."""
    pairs = zip(reversed(x.shape), reversed(y.shape))
    if not incompatible_shape_error and any(dims.is_static(pair) and len({*pair, 1}) > 2 for pair in pairs):
        return b.const(op == "NotEqual")
    return b.map("equal" if op == "Equal" else "not_equal", x, y)


@lowers("ApproximateEqual")
def approximate_equal(b: Lowering, x: Value, y: Value, *, tolerance: float) -> Value:
    return b.map("abs", x - b.with_shape(y, x.shape)) < tolerance


@lowers("IsFinite")
def is_finite(b: Lowering, x: Value) -> Value:
    return b.map("abs", x) < np.inf


@lowers("Round", "Rint")
def round_(b: Lowering, x: Value) -> Value:
    return x if dtypes.is_integer(x.dtype) else b.map("round", x)


@lowers("Reciprocal", "Inv")
def reciprocal(b: Lowering, x: Value) -> Value:
    return 1 / x


@lowers("Square")
def square(b: Lowering, x: Value) -> Value:
    return x * x


@lowers("SquaredDifference")
def squared_difference(b: Lowering, x: Value, y: Value) -> Value:
    difference = x - y
    return conjugate(b, difference) * difference


@lowers("TruncateDiv")
def truncate_div(b: Lowering, x: Value, y: Value) -> Value:
    ratio = x / y
    return ratio if dtypes.is_integer(x.dtype) else b.select(ratio < 0, b.map("ceil", ratio), b.map("floor", ratio))


@lowers("DivNoNan", "MulNoNan")
def no_nan(b: Lowering, x: Value, y: Value, *, op: str) -> Value:
    return b.select(b.equal(y, 0), 0, x / y if op == "DivNoNan" else x * y)


@lowers("Xdivy", "Xlogy", "Xlog1py")
def zero_where_x_is(b: Lowering, x: Value, y: Value, *, op: str) -> Value:
    return b.select(b.equal(x, 0), x, x / y if op == "Xdivy" else x * b.map(op[1:-1], y))


@lowers("AddN", "AccumulateNV2", ignores=["shape"])
def add_n(b: Lowering, terms: Sequence[Value]) -> Value:
    if lists.is_container(terms[0]):
        return lists.add(b, *terms)
    if terms[0].dtype == dtypes.VARIANT and len(terms) > 1:
        raise UnsupportedError("variants other than lists and optionals cannot be added")
    return functools.reduce(operator.add, (b.with_shape(term, terms[0].shape) for term in terms[1:]), terms[0])


@lowers("ClipByValue")
def clip_by_value(b: Lowering, x: Value, low: Value, high: Value) -> Value:
    low, high = (b.with_shape(bound, x.shape) if bound.rank else bound for bound in (low, high))
    if dtypes.is_complex(x.dtype):
        parts = (clip_by_value(b, *(b.map(part, value) for value in (x, low, high))) for part in ("real", "imag"))
        return b.map("complex", *parts)
    return b.maximum(b.minimum(x, high), low)


@lowers("Select")
def select(b: Lowering, condition: Value, x: Value, y: Value) -> Value:
    """The condition is a scalar, has one element for each row, or has the operands' shape."""
    if condition.rank == 1 and x.rank > 1:
        condition = b.reshape(b.with_shape(condition, x.shape[:1]), (x.shape[0], *[1] * (x.rank - 1)))
    elif condition.rank:
        condition = b.with_shape(condition, x.shape)
    return b.select(condition, x, b.with_shape(y, x.shape))


@lowers("Cast")
def cast(b: Lowering, x: Value, *, DstT: DType, Truncate: bool) -> Value:
    if x.dtype != DstT and (x.dtype.hasobject or DstT.hasobject):
        raise InvalidArgumentError(f"cannot cast {dtypes.name_of(x.dtype)} to {dtypes.name_of(DstT)}")
    narrow = dtypes.real_part(DstT)
    if Truncate and dtypes.is_float(narrow) and dtypes.is_complex(x.dtype):
        parts = (_truncated(b, b.map(part, x), narrow) for part in ("real", "imag"))
        x = b.map("complex", *parts)
    elif Truncate and dtypes.is_float(narrow) and dtypes.is_float(x.dtype):
        x = _truncated(b, x, narrow)
    return b.cast(x, DstT)


def _truncated(b: Lowering, x: Value, narrow: DType) -> Value:
    """x without the bits that a narrower float has no room for."""
    import ml_dtypes

    if x.dtype.itemsize <= narrow.itemsize:
        return x
    lost = ml_dtypes.finfo(x.dtype).nmant - ml_dtypes.finfo(narrow).nmant
    bits = b.emit(p.Bitcast(np.dtype(f"i{x.dtype.itemsize}")), x) & (-1 << lost)
    return b.select(b.map("is_nan", x), x, b.emit(p.Bitcast(x.dtype), bits))


@lowers("Bitcast")
def bitcast(b: Lowering, x: Value, *, type: DType) -> Value:
    return x if x.dtype == type else b.emit(p.Bitcast(type), x)


@lowers("Conj")
def conjugate(b: Lowering, x: Value) -> Value:
    return b.map("conj", x) if dtypes.is_complex(x.dtype) else x


@lowers("Angle")
def angle(b: Lowering, x: Value) -> Value:
    return b.map("atan2", b.map("imag", x), b.map("real", x))


@lowers("PopulationCount")
def population_count(b: Lowering, x: Value) -> tuple[Value, ...]:
    return b.kernel(kernels.population_count, x, results=[(dtypes.UINT8, x.shape)])


@lowers("CheckNumerics", "CheckNumericsV2")
def check_numerics(b: Lowering, x: Value, *, message: str) -> Value:
    b.check(is_finite(b, x), literal(f"{message}: the tensor holds NaN or infinity"))
    return x


@lowers("TanhGrad", "SigmoidGrad", "SqrtGrad", "RsqrtGrad", "ReciprocalGrad", "InvGrad")
def gradient_from_result(b: Lowering, y: Value, dy: Value, *, op: str) -> Value:
    dy, y = b.with_shape(dy, y.shape), y if op in ("TanhGrad", "SigmoidGrad") else conjugate(b, y)
    match op:
        case "TanhGrad":
            return dy * (1 - y * y)
        case "SigmoidGrad":
            return dy * y * (1 - y)
        case "SqrtGrad":
            return 0.5 * dy / y
        case "RsqrtGrad":
            return -0.5 * (dy * y) * (y * y)
    return -dy * y * y
