"""Complex numbers, as pairs of real tensors. ONNX Runtime has none of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from unflow.backends.onnx.emitter import COMPLEX, Emitter, Pair, emits
from unflow.backends.onnx.graph import Tensor
from unflow.core import dtypes
from unflow.core.dtypes import FLOAT64
from unflow.core.errors import UnsupportedError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Node, Value

LINEAR = (p.Reshape, p.Transpose, p.BroadcastTo, p.Slice, p.UpdateSlice, p.Concat, p.Pad, p.Take)


@emits(COMPLEX)
def on_complex(e: Emitter, node: Node, *inputs: Value, **_: Any) -> Any:
    made = node.primitive
    op = getattr(made, "op", None)
    if isinstance(made, p.FFT):
        return _fourier(e, made, inputs[0])
    if isinstance(made, p.Cast):
        real, imaginary = (x.cast(dtypes.real_part(made.dtype)) for x in _pair(e, inputs[0]))
        return Pair(real, imaginary) if dtypes.is_complex(made.dtype) else real
    if isinstance(made, p.MatMul):
        return _product(_pair(e, inputs[0]), _pair(e, inputs[1]), partial(e.g.op, "MatMul"))
    if isinstance(made, p.Elementwise) and op not in ("add", "sub", "neg", "select"):
        return _elementwise(e, node, made.op, *(_pair(e, x) for x in inputs))
    if isinstance(made, (*LINEAR, p.Elementwise)) or (
        isinstance(made, (p.Reduce, p.Cumulate)) and op in ("sum", "mean")
    ):
        return Pair(_one_part(e, node, 0), _one_part(e, node, 1))
    raise UnsupportedError("ONNX Runtime has no complex numbers")


def _pair(e: Emitter, x: Value) -> Pair:
    return e.holder(x) if dtypes.is_complex(x.dtype) else Pair(e[x], e.g.constant(0, x.dtype).expand(e[x].shape))


def _one_part(e: Emitter, node: Node, part: int) -> Tensor:
    def real(x: Value) -> Value:
        return Value(x.builder, x.tensor_type.with_dtype(dtypes.real_part(x.dtype)))

    inputs = tuple(real(x) if dtypes.is_complex(x.dtype) else x for x in node.inputs)
    e.held.update((new, e.holder(old)[part]) for old, new in zip(node.inputs, inputs) if new is not old)
    half = Node(node.primitive, inputs, (), node.origin)
    half.outputs = (real(node.output),)
    e.emit(half)
    return e[half.output]


def _product(x: Pair, y: Pair, times: Callable[[Tensor, Tensor], Tensor] = Tensor.__mul__) -> Pair:
    (a, b), (c, d) = x, y
    return Pair(times(a, c) - times(b, d), times(a, d) + times(b, c))


def _elementwise(e: Emitter, node: Node, op: str, x: Pair, *others: Pair) -> Any:
    g = e.g
    match op, others:
        case "real" | "imag", ():
            return x[op == "imag"]
        case "conj", ():
            return Pair(x.real, -x.imaginary)
        case "abs", ():
            a, b = (part.cast(FLOAT64) for part in x)
            return g.op("Sqrt", a * a + b * b)
        case "exp", ():
            return Pair(*(g.op("Exp", x.real) * g.op(wave, x.imaginary) for wave in ("Cos", "Sin")))
        case "complex", (y,):
            return Pair(*(part.real.expand(e.sizes(node.output.shape)) for part in (x, y)))
        case "mul", (y,):
            return _product(x, y)
        case "div", (y,):
            a, b, c, d = (part.cast(FLOAT64) for part in (*x, *y))
            return Pair(*((part / (c * c + d * d)).cast(x.real.dtype) for part in _product(Pair(a, b), Pair(c, -d))))
        case "equal" | "not_equal", (y,):
            same = x.real.equals(y.real) & x.imaginary.equals(y.imaginary)
            return same if op == "equal" else ~same
    raise UnsupportedError(f"ONNX has no {op} for complex numbers")


def _fourier(e: Emitter, made: p.FFT, x: Value) -> Any:
    """In float64, since ONNX Runtime's float32 transform is much coarser than TensorFlow's."""
    g, length, dtype = e.g, made.length, dtypes.real_part(x.dtype)
    real, imaginary = (part.cast(FLOAT64) for part in _pair(e, x))
    if made.kind == "irfft":
        bins = g.iota(e.size(length))
        mirrored = g.minimum(bins, e.size(length) - bins)
        real, imaginary = real.take(mirrored, -1), imaginary.take(mirrored, -1)
        imaginary = g.where(bins > mirrored, -imaginary, imaginary)
    signal = g.concat(real.unsqueeze(-1), imaginary.unsqueeze(-1), axis=-1)
    rows = signal.reshape(e.sizes((dims.product(x.shape[:-1]), length, 2)))
    spectrum = g.op("DFT", rows, inverse=int(made.kind.startswith("i"))).cast(dtype)
    result = Pair(*(spectrum.take(part, 2).reshape(e.sizes((*x.shape[:-1], length))) for part in (0, 1)))
    if made.kind == "rfft":
        return Pair(*(part.part(-1, 0, e.size(length // 2 + 1)) for part in result))
    return result.real if made.kind == "irfft" else result
