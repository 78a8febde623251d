"""The protobuf messages of an ONNX model."""

from collections.abc import Sequence
from typing import Any

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import UnsupportedError
from unflow.formats import schema
from unflow.formats.schema import Message

ELEMENT_TYPES = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "string": 8, "bool": 9,
    "float16": 10, "float64": 11, "uint32": 12, "uint64": 13, "bfloat16": 16,
}  # fmt: skip
IR_VERSIONS = {14: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12}  # by the first opset that needs each
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 2


def new(kind: str, /, **fields: Any) -> Message:
    return schema.message(f"onnx.{kind}Proto")(**fields)


def element_type(dtype: DType) -> int:
    if (name := dtypes.name_of(dtype)) not in ELEMENT_TYPES:
        raise UnsupportedError(f"ONNX Runtime has no ops for {name}")
    return ELEMENT_TYPES[name]


def attribute(name: str, value: Any) -> Message:
    if isinstance(value, (str, bytes)):
        return new("Attribute", name=name, type="STRING", s=value.encode() if isinstance(value, str) else value)
    if isinstance(value, (list, tuple)):
        kind = "strings" if isinstance(value[0], bytes) else "ints"
        return new("Attribute", name=name, type=kind.upper(), **{kind: value})
    if isinstance(value, float):
        return new("Attribute", name=name, type="FLOAT", f=value)
    if hasattr(value, "__index__"):
        return new("Attribute", name=name, type="INT", i=int(value))
    return new("Attribute", name=name, type="GRAPH", g=value)


def port(name: str, dtype: DType, shape: Sequence[int | str | None] | None) -> Message:
    info = new("ValueInfo", name=name, type={"tensor_type": {"elem_type": element_type(dtype)}})
    if shape is not None:
        info.type.tensor_type.shape.SetInParent()
        for size in shape:
            info.type.tensor_type.shape.dim.add(**{"dim_param" if isinstance(size, str) else "dim_value": size})
    return info


def model(graph: Message, opset: int, uses_ml: bool) -> Message:
    opsets = [{"domain": "", "version": opset}, *[{"domain": ML_DOMAIN, "version": ML_OPSET}] * uses_ml]
    version = max(version for first, version in IR_VERSIONS.items() if first <= opset)
    return new("Model", graph=graph, opset_import=opsets, ir_version=version, producer_name="unflow")
