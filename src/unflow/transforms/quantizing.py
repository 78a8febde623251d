"""Stores the weights of opened IR in fewer bits, and rounds the inputs of its products to match."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.graph import Library
from unflow.graph import Node as GraphNode
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.nodes import Function, Node, Value
from unflow.ir.primitives.quantized import PEAK_LEVEL
from unflow.ir.rebuild import Rebuilder
from unflow.ir.types import TensorType
from unflow.transforms.opening import Foreign

MODES = ("weights", "dynamic", "static", "float16")
KINDS = ("dense", "convolution", "depthwise", "embedding", "recurrent")
MIN_WEIGHTS = 256  # with fewer, the scales and the extra nodes take more room than is saved
MIN_ROWS = 4
FOREIGN_KINDS = {
    "While": "recurrent", "StatelessWhile": "recurrent", "BlockLSTM": "recurrent", "BlockLSTMV2": "recurrent",
    "LSTMBlockCell": "recurrent", "GRUBlockCell": "recurrent", "Conv2D": "convolution", "Conv3D": "convolution",
    "Conv2DBackpropInput": "convolution", "Conv3DBackpropInputV2": "convolution", "DepthwiseConv2dNative": "depthwise",
    "GatherV2": "embedding", "SparseSegmentSum": "embedding", "SparseSegmentMean": "embedding",
    "SparseSegmentSqrtN": "embedding", "Einsum": "dense", "SparseTensorDenseMatMul": "dense",
}  # fmt: skip

Range = tuple[float, float]


class Layer(NamedTuple):
    """A node that reads weights, and which of its operands they are."""

    node: Node
    position: int
    kind: str

    @property
    def name(self) -> str:
        """Without the calls that it was inlined from, which TensorFlow names."""
        return re.sub(r"^((Stateful)?PartitionedCall(_\d+)?/)+", "", self.node.origin.name) if self.node.origin else ""

    @property
    def op(self) -> str:
        return self.node.origin.op if self.node.origin else ""

    @property
    def weights(self) -> Array:
        array = self.node.inputs[self.position].const
        assert array is not None
        return array

    @property
    def rounds_input(self) -> bool:
        """Whether there is an integer product for it. For the others, rounding the input would only lose accuracy."""
        primitive = self.node.primitive
        return isinstance(primitive, p.MatMul) or (isinstance(primitive, p.Conv) and primitive.groups == 1)

    def is_worth(self, mode: str) -> bool:
        weights = self.weights
        if weights.size < MIN_WEIGHTS or not np.isfinite(peak := max(weights.max(), -weights.min())):
            return False
        if mode == "float16":
            return bool(peak <= np.finfo(np.float16).max)
        return weights.size >= MIN_ROWS * weights.shape[0 if self.kind == "embedding" else -1]


def find_layers(function: Function) -> list[Layer]:
    return [
        Layer(node, position, kind)
        for node in function.nodes
        for position, x in enumerate(node.inputs)
        if x.const is not None and x.dtype == dtypes.FLOAT32 and x.rank > 1 and (kind := _kind(node, position))
    ]


def _kind(node: Node, position: int) -> str | None:
    primitive = node.primitive
    if isinstance(primitive, Foreign):
        return FOREIGN_KINDS.get(primitive.node.op)
    if isinstance(primitive, p.Take):
        return "embedding" if primitive.axis == 0 else None
    if position == 1 and isinstance(primitive, (p.Conv, p.ConvTranspose)):
        is_depthwise = isinstance(primitive, p.Conv) and primitive.groups > 1 and node.inputs[1].shape[-2] == 1
        return "depthwise" if is_depthwise else "convolution"
    return "dense" if position == 1 and isinstance(primitive, p.MatMul) and node.inputs[1].rank == 2 else None


def to_int8(weights: Array, axis: int) -> tuple[Array, Array]:
    """Whole numbers, and a scale for each position along the axis, shaped to broadcast."""
    others = tuple(other for other in range(weights.ndim) if other != axis % weights.ndim)
    peaks = np.maximum(weights.max(others, keepdims=True), -weights.min(others, keepdims=True))
    scales = np.maximum(peaks / np.float32(PEAK_LEVEL), np.finfo(np.float32).tiny)
    whole = weights / scales
    return np.rint(whole, out=whole).astype(np.int8), scales


class _Quantizer(Rebuilder):
    def __init__(self, layers: Sequence[Layer], mode: str, ranges: Mapping[Layer, Range]) -> None:
        super().__init__()
        self.mode, self.ranges = mode, ranges
        self.layers: dict[Node, list[Layer]] = {}
        for layer in layers:
            self.layers.setdefault(layer.node, []).append(layer)
        self.is_on: Callable[[Layer], Value] | None = None  # if set, a run says which layers are quantized

    def visit(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        operands = list(inputs)
        for layer in self.layers.get(node, ()):
            if isinstance(node.primitive, p.Take):
                return [self._either(layer, self._rows(layer.weights, inputs[1]), self.b.copy(node, inputs)[0])]
            operands[layer.position] = self._either(layer, self._weights(layer), inputs[layer.position])
            if layer.rounds_input and self.mode in ("dynamic", "static"):
                operands[0] = self._either(layer, self._rounded(layer, inputs[0]), inputs[0])
        return super().visit(node, operands)

    def _either(self, layer: Layer, quantized: Value, exact: Value) -> Value:
        return quantized if self.is_on is None else self.b.select(self.is_on(layer), quantized, exact)

    def _weights(self, layer: Layer) -> Value:
        if self.mode == "float16":
            return self._widened(self.b.const(layer.weights.astype(np.float16)))
        whole, scales = to_int8(layer.weights, 0 if layer.kind == "embedding" else -1)
        return self._widened(self.b.const(whole)) * (scales if layer.kind == "embedding" else scales.ravel())

    def _rows(self, table: Array, index: Value) -> Value:
        """Only the rows that are looked up are widened."""
        b = self.b
        if self.mode == "float16":
            return b.cast(b.take(b.const(table.astype(np.float16)), index), dtypes.FLOAT32)
        whole, scales = (b.take(b.const(part), index) for part in to_int8(table, 0))
        return b.cast(whole, dtypes.FLOAT32) * scales

    def _rounded(self, layer: Layer, x: Value) -> Value:
        if self.mode == "dynamic":
            return self.b.emit(p.FakeQuantize((), 1 if layer.kind == "dense" else x.rank - 1), x)
        low, high = self.ranges[layer]
        return self._foreign("FakeQuantWithMinMaxArgs", x, min=low, max=high)

    def _widened(self, x: Value) -> Value:
        """A cast that the builder does not fold."""
        return self._foreign("Cast", x, SrcT=x.dtype, DstT=dtypes.FLOAT32)

    def _foreign(self, op: str, x: Value, **attrs: object) -> Value:
        return foreign(self.b, op, [x], TensorType(dtypes.FLOAT32, x.shape), **attrs)


def foreign(b: Builder, op: str, inputs: Sequence[Value], result: TensorType, **attrs: object) -> Value:
    name = f"{b.origin.name}/{op}" if b.origin else op
    return b.emit(Foreign((result,), GraphNode.create(Library(), name, op, (), attrs)), *inputs)


def quantize_layers(function: Function, layers: Sequence[Layer], mode: str, ranges: Mapping[Layer, Range]) -> Function:
    return _Quantizer(layers, mode, ranges).run(function)


def with_switches(function: Function, layers: Sequence[Layer], mode: str, ranges: Mapping[Layer, Range]) -> Function:
    """With one more input, first among the results: for each layer, whether to quantize it."""
    quantizer = _Quantizer(layers, mode, ranges)
    b, shape = quantizer.b, (len(layers),)
    switches = foreign(b, "Placeholder", [], TensorType(dtypes.BOOL, shape), dtype=dtypes.BOOL, shape=shape)
    positions = {layer: position for position, layer in enumerate(layers)}
    quantizer.is_on = lambda layer: b.pick(switches, 0, positions[layer])
    return b.finish([switches, *quantizer.fill(function)])
