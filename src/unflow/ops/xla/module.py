"""Reads a serialized StableHLO module, with jaxlib, into plain data."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidModelError, UnsupportedError
from unflow.core.extras import require
from unflow.core.limits import check_tensor_size

ELEMENTS = {
    "i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128", "index": "int64",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{sign}i{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}  # fmt: skip
# StableHLO's attributes that are records, and those that are words.
RECORDS = ("DotDimensionNumbers", "ConvDimensionNumbers", "GatherDimensionNumbers", "ScatterDimensionNumbers")
WORDS = ("ComparisonDirectionAttr", "ComparisonTypeAttr", "FftTypeAttr", "RngAlgorithmAttr", "TransposeAttr")


class Declared(NamedTuple):
    """A tensor's type; None in its place is a token."""

    dtype: DType
    shape: tuple[int | None, ...]


class Operation(NamedTuple):
    """Values go by number."""

    name: str
    inputs: tuple[int, ...]
    outputs: dict[int, Declared | None]
    attrs: Mapping[str, Any]
    blocks: tuple[Block, ...]


class Block(NamedTuple):
    """The last operation returns its inputs."""

    parameters: dict[int, Declared | None]
    operations: tuple[Operation, ...]


def read_module(data: bytes) -> dict[str, Block]:
    """The module's functions, by name."""
    reader = _Reader()
    with reader.ir.Context() as context:
        context.enable_multithreading(False)
        reader.hlo.register_dialect(context)
        require("jaxlib.mlir.dialects.sdy", "xla").register_dialect(context)
        try:
            module = reader.hlo.deserialize_portable_artifact(context, data)
            functions = (op.operation for op in module.body.operations if op.operation.name == "func.func")
            return {op.attributes["sym_name"].value: block for op in functions for block in reader.blocks(op)}
        except (ValueError, RuntimeError, TypeError, KeyError, reader.ir.MLIRError) as error:
            raise InvalidModelError(f"the StableHLO module is damaged, or newer than jaxlib: {error}") from None


class _Reader:
    def __init__(self) -> None:
        self.ir = require("jaxlib.mlir.ir", "xla")
        self.hlo = require("jaxlib.mlir.dialects.stablehlo", "xla")
        self.numbers: dict[Any, int] = {}

    def blocks(self, op: Any) -> tuple[Block, ...]:
        return tuple(
            Block(self.declare(block.arguments), tuple(self.operation(inner.operation) for inner in block.operations))
            for region in op.regions
            for block in region.blocks
        )

    def operation(self, op: Any) -> Operation:
        inputs, outputs = tuple(self.numbers[value] for value in op.operands), self.declare(op.results)
        made = next(iter(outputs.values()), None)
        if op.name == "stablehlo.constant" and made and made.dtype.kind in "Vc":
            # The bindings give bfloat16 and complex numbers only as text.
            elements = _parsed(op.get_asm(use_local_scope=True, assume_verified=True), made.dtype)
            shape: Any = made.shape
            attrs = {"value": np.broadcast_to(elements[0], shape) if elements.size == 1 else elements.reshape(shape)}
        else:
            attrs = {name: self.attribute(op.attributes[name]) for name in op.attributes}
        return Operation(op.name, inputs, outputs, attrs, self.blocks(op))

    def declare(self, values: Any) -> dict[int, Declared | None]:
        return {self.numbers.setdefault(value, len(self.numbers)): self.type(value.type) for value in values}

    def type(self, type: Any) -> Declared | None:
        if str(type) == "!stablehlo.token":
            return None
        if not isinstance(type, self.ir.RankedTensorType) or str(type.element_type) not in ELEMENTS:
            raise UnsupportedError(f"the StableHLO type {type} is not supported")
        shape = tuple(size if size >= 0 else None for size in type.shape)
        return Declared(dtypes.named(ELEMENTS[str(type.element_type)]), shape)

    def attribute(self, attr: Any) -> Any:
        ir = self.ir
        if isinstance(attr, (ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.FlatSymbolRefAttr)):
            return attr.value
        if isinstance(attr, ir.StringAttr):
            return attr.value_bytes.decode(errors="replace")
        if isinstance(attr, (ir.DenseI64ArrayAttr, ir.DenseBoolArrayAttr)):
            return tuple(attr)
        if isinstance(attr, ir.ArrayAttr):
            return tuple(map(self.attribute, attr))
        if isinstance(attr, ir.DictAttr):
            return {entry.name: self.attribute(entry.attr) for entry in attr}
        if isinstance(attr, ir.DenseElementsAttr):
            return self.array(attr)
        for name in RECORDS + WORDS:
            if (kind := getattr(self.hlo, name)).isinstance(attr):
                fields = [field for field, member in vars(kind).items() if isinstance(member, property)]
                return kind(attr).value if name in WORDS else {field: getattr(kind(attr), field) for field in fields}
        return None

    def array(self, attr: Any) -> Array:
        declared = self.type(attr.type)
        assert declared is not None
        shape: Any = declared.shape
        check_tensor_size(shape, declared.dtype.itemsize)
        if attr.is_splat:
            return np.broadcast_to(np.array(attr.get_splat_value().value).astype(declared.dtype), shape)
        return np.array(attr, declared.dtype).reshape(shape)


def _parsed(text: str, dtype: DType) -> Array:
    """`dense<"0x...">` has the bytes. Otherwise each number is a decimal, or its bits in hexadecimal."""
    content, real = text.partition("dense<")[2].partition(">")[0], dtypes.real_part(dtype)
    if content.startswith('"'):
        return np.frombuffer(bytes.fromhex(content[3:-1]), dtype)
    numbers = [
        np.array(int(word, 16), f"u{real.itemsize}").view(real) if word.startswith("0x") else float(word)
        for word in re.findall(r"[-+.\w]+", content)
    ]
    return np.array(numbers, real).view(dtype)
