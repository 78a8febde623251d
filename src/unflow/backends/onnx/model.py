"""Puts a function's graph, its constants and its names together as an ONNX model."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from unflow.backends.onnx import (
    messages,
    rules,  # noqa: F401
)
from unflow.backends.onnx.emitter import Emitter, Order, Ordered, channels_first, permuted
from unflow.backends.onnx.graph import Graph, Port, require_text
from unflow.backends.onnx.recurrent import fuse_recurrences
from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import UnsupportedError
from unflow.formats.schema import Message
from unflow.ir import dims
from unflow.ir.dims import Dim, Size
from unflow.ir.nodes import Function, Value
from unflow.ir.types import DimsType

LARGE_BYTES = 1 << 12  # smaller constants stay in the model, where shape inference reads them


class Model(NamedTuple):
    """The initializers that are named in `weights` have no data yet."""

    proto: Message
    weights: dict[str, Array]

    def embed(self) -> Message:
        for tensor in self.proto.graph.initializer:
            if tensor.name in self.weights:
                tensor.raw_data = self.weights[tensor.name].tobytes()
        return self.proto

    def refer(self, location: str, offsets: Mapping[str, int]) -> Message:
        for tensor in self.proto.graph.initializer:
            if tensor.name in self.weights:
                tensor.data_location = "EXTERNAL"
                place = {
                    "location": location,
                    "offset": offsets[tensor.name],
                    "length": self.weights[tensor.name].nbytes,
                }
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
        return self.proto


def build(
    function: Function,
    inputs: Sequence[str],
    outputs: Sequence[str],
    opset: int,
    *,
    exporting: bool,
    defaults: Mapping[str, Array] | None = None,
    nchw: Collection[str] = (),
) -> Model:
    """An output may have an input's name only if it is that input. Those in `nchw` have their channels first."""
    function = fuse_recurrences(function)
    g = Graph(opset, [*inputs, *outputs])
    e = Emitter(g, exporting)
    size_names: dict[Size, str] = {}

    def order(name: str, value: Value) -> Order:
        return channels_first(value.rank) if name in nchw else tuple(range(value.rank))

    def shape(name: str, value: Value) -> list[int | str | None]:
        if isinstance(value.type, DimsType):
            return [len(value.type.sizes)]
        if not value.is_ranked:
            if value not in e.ranks:
                raise UnsupportedError(f"ONNX needs the rank of the output '{name}', which only a run can tell")
            return [None] * e.ranks[value]
        sizes = enumerate(permuted(value.shape, order(name, value)))
        return [size_names.setdefault(s, f"{name}_dim{axis}") if isinstance(s, Dim) else s for axis, s in sizes]

    fed = list(zip(inputs, function.parameters, strict=True))
    sources: list[Port] = [(g.tensor(value.dtype, name), shape(name, value)) for name, value in fed]
    e.inline(function, [Ordered(x, order(*pair)) if x.name in nchw else x for (x, _), pair in zip(sources, fed)])
    seen: dict[Size, str] = {}
    for name, value in fed if exporting else ():  # runtimes do not compare the sizes that share a name
        for axis, size in enumerate(value.shape):
            if dims.as_symbol(size) and size in seen:
                g.check(e.measure(value, axis).equals(e.size(size)), f"axis {axis} of {name} must equal {seen[size]}")
            seen.setdefault(size, f"axis {axis} of {name}")
    results: list[Port] = []
    for name, value in zip(outputs, function.results, strict=True):
        x = e.ordered(value, order(name, value)) if name in nchw else e[value]
        results.append((x if x.name == name else g.name(x, name), shape(name, value)))

    body = g.finish(sources, results)
    model = Model(messages.model(body.proto, opset, g.uses_ml), {})
    constants = {name: array for name, array in g.constants.items() if name in body.reads}
    for name, array in (constants | dict(defaults or {})).items():
        tensor = model.proto.graph.initializer.add(name=name, dims=array.shape)
        tensor.data_type = messages.element_type(array.dtype)
        if array.dtype == dtypes.STRING:
            tensor.string_data.extend(require_text(array).flat)
        elif array.nbytes < LARGE_BYTES:
            tensor.raw_data = array.tobytes()
        else:
            model.weights[name] = array
    return model
