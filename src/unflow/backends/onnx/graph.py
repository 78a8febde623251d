"""A small language for ONNX graphs. It keeps to the types that ONNX Runtime computes, and to the opset."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from unflow.backends.onnx import messages
from unflow.backends.onnx.messages import element_type
from unflow.core import dtypes
from unflow.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, STRING, UINT64, Array, DType
from unflow.core.errors import UnsupportedError
from unflow.formats.schema import Message


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Any other op takes float32, float64, int32 and int64. Narrower types are widened for it, and narrowed again.
AS_GIVEN = _words(
    "And BitShift Cast Compress Concat DequantizeLinear Expand Gather GatherElements Identity If LabelEncoder Loop Not "
    "Or QuantizeLinear RegexFullMatch Reshape Scan Shape Size Slice Squeeze StringConcat StringNormalizer StringSplit "
    "Transpose Unsqueeze Xor"
)
FLOAT32_ONLY = _words(
    "Acos Acosh Asin Asinh Atan Atanh Attention AveragePool Conv ConvTranspose Cosh Det Erf Gelu GlobalAveragePool GRU "
    "LSTM MaxPool NonMaxSuppression Relu Resize Sinh Tan"
)
SIGN_BLIND = _words(
    "Add BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CumSum Equal MatMul Mul Neg NonZero Pad ScatterElements Sub Where"
)
PREDICATES = _words("Equal IsInf IsNaN Less LessOrEqual RegexFullMatch")
POSITIONS = _words("ArgMax ArgMin NonMaxSuppression NonZero Shape Size")
FIRST_OPSETS = {
    op: opset
    for opset, ops in {
        17: "DFT LayerNormalization",
        18: "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor",
        20: "Gelu RegexFullMatch StringConcat StringSplit",
        23: "Attention RMSNormalization",
    }.items()
    for op in ops.split()
}
SHARED_BYTES = 256


def _operator(op: str, reflected: bool = False) -> Any:
    return lambda x, other: x.g.op(op, other, x) if reflected else x.g.op(op, x, other)


class Tensor:
    """A name in the graph. Arithmetic adds nodes, with ONNX's meaning: `/` on integers rounds towards zero."""

    __slots__ = ("dtype", "g", "name")
    __array_ufunc__ = None

    def __init__(self, g: Graph, name: str, dtype: DType) -> None:
        self.g, self.name, self.dtype = g, name, dtype

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __lt__, __gt__ = _operator("Less"), _operator("Less", True)
    __le__, __ge__ = _operator("LessOrEqual"), _operator("LessOrEqual", True)
    __and__, __or__, __mod__ = _operator("And"), _operator("Or"), _operator("Mod")
    equals = _operator("Equal")

    def __neg__(self) -> Tensor:
        return self.g.op("Neg", self)

    def __invert__(self) -> Tensor:
        return self.g.op("Not", self)

    def __getitem__(self, index: Any) -> Tensor:
        """Along the first axis: a slice, a position or a tensor of positions."""
        return self.part(0, index.start, index.stop) if isinstance(index, slice) else self.take(index)

    def take(self, index: Tensor | int, axis: int = 0) -> Tensor:
        return self.g.op("Gather", self, np.array(index) if isinstance(index, int) else index, axis=axis)

    def part(self, axis: int, start: Tensor | int | None, stop: Tensor | int | None) -> Tensor:
        bounds = [self.g.vector(bound) for bound in (start or 0, 1 << 62 if stop is None else stop)]
        return self.g.op("Slice", self, *bounds, [axis])

    def cast(self, dtype: DType) -> Tensor:
        return self if dtype == self.dtype else self.g.op("Cast", self, dtype=dtype, to=element_type(dtype))

    def reshape(self, *sizes: Tensor | int) -> Tensor:
        return self.g.op("Reshape", self, self.g.vector(*sizes), allowzero=1)

    def expand(self, *sizes: Tensor | int) -> Tensor:
        return self.g.op("Expand", self, self.g.vector(*sizes))

    def unsqueeze(self, *axes: int) -> Tensor:
        return self.g.op("Unsqueeze", self, list(axes))

    def flat(self) -> Tensor:
        return self.reshape(self.g.op("Size", self))

    @property
    def shape(self) -> Tensor:
        return self.g.op("Shape", self)

    @property
    def length(self) -> Tensor:
        return self.shape[0]


class Step(NamedTuple):
    node: Message
    reads: Sequence[str]  # those of its subgraphs included
    checks: bool  # so it stays although nothing reads its results


class Body(NamedTuple):
    """A finished graph."""

    proto: Message
    reads: set[str]
    checks: bool
    dtypes: list[DType]


Port = tuple[Tensor, "Sequence[int | str | None] | None"]


class Graph:
    """Constants belong to the outermost graph, and stay arrays until the model is put together."""

    def __init__(self, opset: int, reserved: Iterable[str] = ()) -> None:
        self.opset = opset
        self.constants: dict[str, Array] = {}
        self.steps: list[Step] = []
        self.memo: ChainMap[Any, Any] = ChainMap()  # what is computed in a subgraph is forgotten with it
        self.label = ""  # starts the names of new nodes
        self.uses_ml = False
        self._shared: dict[Any, Tensor] = {}
        taken = set(reserved)
        self._names = (name for number in itertools.count() if (name := f"_{number}") not in taken)

    def tensor(self, dtype: DType, name: str | None = None) -> Tensor:
        element_type(dtype)
        return Tensor(self, name or next(self._names), dtype)

    def constant(self, data: Any, dtype: DType | None = None) -> Tensor:
        array = np.asarray(data, dtype)
        small = array.nbytes <= SHARED_BYTES and array.dtype != STRING
        key = (array.dtype, array.shape, array.tobytes()) if small else id(array)
        if key not in self._shared:
            self._shared[key] = tensor = self.tensor(array.dtype)
            self.constants[tensor.name] = require_text(array)
        return self._shared[key]

    def op(self, op: str, *inputs: Any, dtype: DType | None = None, **attrs: Any) -> Tensor:
        return self.ops(op, [dtype], *inputs, **attrs)[0]

    def ops(self, op: str, results: Sequence[DType | None], *inputs: Any, **attrs: Any) -> list[Tensor]:
        """A list among the inputs is an int64 vector. A number, and a result of None, have the data's type."""
        self.need(op)
        first = 1 if op == "Where" else 0
        given = next((x.dtype for x in inputs[first:] if isinstance(x, Tensor)), INT64)
        carrier = _carrier(op, given)
        names = []
        for position, x in enumerate(inputs):
            if isinstance(x, (list, np.ndarray, np.generic)):
                x = self.constant(x, INT64 if isinstance(x, list) else None)
            elif x is not None and not isinstance(x, Tensor):
                x = self.constant(np.asarray(x, given).astype(carrier))
            names.append("" if x is None else (x.cast(carrier) if x.dtype == given and position >= first else x).name)
        usual = BOOL if op in PREDICATES else INT64 if op in POSITIONS else None
        wanted = [usual if dtype is None else dtype for dtype in results]
        key = (op, *names, repr(attrs), len(results)) if all(map(_is_plain, attrs.values())) else object()
        if key not in self.memo:
            outputs = [self.tensor(carrier if dtype is None else dtype) for dtype in wanted]
            self._add(op, names, outputs, f"{self.label}{op}{outputs[0].name}", attrs)
            self.memo[key] = outputs
        return [x.cast(given) if dtype is None else x for x, dtype in zip(self.memo[key], wanted)]

    def need(self, op: str, since: int | None = None) -> None:
        since = since or FIRST_OPSETS.get(op, 0)
        if self.opset < since:
            raise UnsupportedError(f"{op} needs opset {since}, not {self.opset}")

    def check(self, condition: Tensor, message: str) -> None:
        self.forbid(~condition, message)

    def forbid(self, condition: Tensor, message: str) -> None:
        """Fail if any element holds. ONNX has no assertion, so this reads out of range, at a node of that name."""
        if ("forbidden", condition.name) not in self.memo:
            self.memo["forbidden", condition.name] = output = self.tensor(BOOL)
            name = f"{self.label}check{output.name}: {message}"
            self._add("Gather", [self.constant([True]).name, condition.cast(INT32).name], [output], name, {}, True)

    def name(self, x: Tensor, name: str | None = None) -> Tensor:
        output = self.tensor(x.dtype, name)
        self._add("Identity", [x.name], [output], f"Identity{next(self._names)}", {})
        return output

    def _add(
        self, op: str, inputs: list[str], outputs: list[Tensor], name: str, attrs: dict[str, Any], checks: bool = False
    ) -> None:
        bodies = [attr for attr in attrs.values() if isinstance(attr, Body)]
        node = messages.new("Node", op_type=op, input=inputs, output=[x.name for x in outputs], name=name)
        node.attribute.extend(messages.attribute(k, v.proto if isinstance(v, Body) else v) for k, v in attrs.items())
        if op == "LabelEncoder":
            node.domain, self.uses_ml = messages.ML_DOMAIN, True
        reads = [*inputs, *(name for body in bodies for name in body.reads)]
        self.steps.append(Step(node, reads, checks or any(body.checks for body in bodies)))

    def finish(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> Body:
        """The current graph, without the nodes that nothing needs."""
        reads, kept = {x.name for x, _ in outputs}, []
        for step in reversed(self.steps):
            if step.checks or not reads.isdisjoint(step.node.output):
                reads.update(step.reads)
                kept.append(step)
        proto = messages.new("Graph", name=f"graph{next(self._names)}", node=[step.node for step in reversed(kept)])
        for declared, ports in ((proto.input, inputs), (proto.output, outputs)):
            declared.extend(messages.port(x.name, x.dtype, shape) for x, shape in ports)
        return Body(proto, reads, any(step.checks for step in kept), [x.dtype for x, _ in outputs])

    def body(self, parameters: Sequence[tuple[DType, int | None]], fill: Callable[..., Sequence[Tensor]]) -> Body:
        """A subgraph whose parameters have these types and ranks."""
        outer = self.steps, self.memo, self.label
        self.steps, self.memo = [], self.memo.new_child()
        try:
            inputs = [(self.tensor(dtype), None if rank is None else [None] * rank) for dtype, rank in parameters]
            return self.finish(inputs, [(self.name(x), None) for x in fill(*(x for x, _ in inputs))])
        finally:
            self.steps, self.memo, self.label = outer

    def loop(self, count: Tensor, carried: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
        """`step(number, *carried)` gives the carried values, then rows. Stacks of no rows have no reliable shape."""
        parameters = [(INT64, 0), (BOOL, 0), *((x.dtype, None) for x in carried)]
        body = self.body(parameters, lambda number, go, *values: [go, *step(number, *values)])
        return self.ops("Loop", body.dtypes[1:], count, np.True_, *carried, body=body)

    def vector(self, *parts: Tensor | int) -> Tensor:
        """An int64 vector of numbers, scalars and vectors."""
        if not any(isinstance(part, Tensor) for part in parts):
            return self.constant(parts, INT64)
        return self.concat(*(self._as_vector(part) for part in parts))

    def _as_vector(self, part: Tensor | int) -> Tensor:
        if not isinstance(part, Tensor):
            return self.constant([part], INT64)
        return part if ("vector", part.name) in self.memo else self.op("Reshape", part.cast(INT64), [-1])

    def known_vector(self, x: Tensor) -> Tensor:
        self.memo["vector", x.name] = True
        return x

    def concat(self, *parts: Tensor, axis: int = 0) -> Tensor:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def where(self, condition: Tensor, a: Any, b: Any) -> Tensor:
        return self.op("Where", condition, a, b)

    def maximum(self, a: Tensor, b: Any) -> Tensor:
        """ONNX Runtime compares only half of an int64 in Max and Min."""
        return self.where(a < b, b, a) if a.dtype == INT64 or a.dtype == dtypes.UINT32 else self.op("Max", a, b)

    def minimum(self, a: Tensor, b: Any) -> Tensor:
        return self.where(a > b, b, a) if a.dtype == INT64 or a.dtype == dtypes.UINT32 else self.op("Min", a, b)

    def iota(self, count: Tensor) -> Tensor:
        return self.op("Range", 0, count.cast(INT64).reshape(), 1)

    def reduce(self, op: str, x: Tensor, axes: Sequence[int], keep: bool = False) -> Tensor:
        if self.opset >= 18 or op == "Sum":
            return self.op(f"Reduce{op}", x, list(axes), keepdims=int(keep))
        return self.op(f"Reduce{op}", x, axes=list(axes), keepdims=int(keep))

    def running_sum(self, x: Tensor, axis: int = 0) -> Tensor:
        return self.op("CumSum", x, np.int64(axis))

    def scatter(self, x: Tensor, index: Tensor, updates: Tensor, combine: str = "set") -> Tensor:
        """Along the first axis, in order, which ScatterND does not promise. The index has the updates' shape."""
        if combine == "set":
            return self.op("ScatterElements", x, index, updates)
        self.need(f"ScatterElements with {combine}", 16 if combine in ("add", "mul") else 18)
        if combine in ("max", "min") and x.dtype == UINT64:
            raise UnsupportedError("ONNX Runtime cannot compare uint64")
        return self.op("ScatterElements", x, index, updates, reduction=combine)


def require_text(array: Array) -> Array:
    try:
        for item in array.flat if array.dtype == STRING else ():
            item.decode()
    except UnicodeDecodeError:
        raise UnsupportedError("ONNX strings are UTF-8, and a constant here is not") from None
    return array


def _carrier(op: str, dtype: DType) -> DType:
    if op in AS_GIVEN and not (op == "Expand" and dtypes.is_half(dtype)):
        return dtype
    if dtype == STRING and op in ("Equal", "Where", "ScatterElements", "Unique"):
        return dtype
    if dtypes.is_half(dtype) or (op in FLOAT32_ONLY and dtype.kind in "iu" and dtype.itemsize <= 2):
        return FLOAT32
    if dtype == STRING or (op in FLOAT32_ONLY and dtype != FLOAT32) or (dtype == UINT64 and op not in SIGN_BLIND):
        raise UnsupportedError(f"ONNX Runtime has no {op} for {dtypes.name_of(dtype)}")
    if dtype in (FLOAT32, FLOAT64):
        return dtype
    return INT32 if (dtype == INT32 or dtype.itemsize < 4) and op != "Unique" else INT64


def _is_plain(attr: Any) -> bool:
    return not isinstance(attr, Body) and not (isinstance(attr, list) and len(attr) > 32)
