"""The signatures of TensorFlow's ops, from the table that `scripts/generate_registry.py` writes, and of custom ones."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from unflow.core.errors import InvalidArgumentError
from unflow.formats import messages, schema
from unflow.formats.schema import Message
from unflow.graph.signature import OpSignature

TABLE = Path(__file__).with_name("registry.binpb")

_declared: dict[str, OpSignature] = {}


@cache
def _table() -> dict[str, Message]:
    return {op.name: op for op in schema.OpList.FromString(TABLE.read_bytes()).op}


@cache
def _builtin(op: str) -> OpSignature:
    return OpSignature(_table()[op])


def lookup(op: str) -> OpSignature | None:
    return _builtin(op) if op in _table() else _declared.get(op)


def names() -> list[str]:
    return sorted({*_table(), *_declared})


def declare(
    op: str | Message,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    attrs: Sequence[str] = (),
    stateful: bool = False,
) -> OpSignature:
    """Make a custom op known, from an OpDef, an OpDef's text, or a name and the specs that `REGISTER_OP` takes.

    >>> declare("Scale", inputs=["x: T"], outputs=["y: T"], attrs=["T: {float, double}", "by: float = 2"])
    """
    if not isinstance(op, str):
        proto = schema.OpDef.FromString(op.SerializeToString())  # it may be TensorFlow's own class
    elif ":" in op:
        proto = messages.parse_text(schema.OpDef, op, "the op's definition")
    else:
        from unflow.graph.specs import op_from_specs

        proto = op_from_specs(op, inputs, outputs, attrs, stateful)
    if not proto.name:
        raise InvalidArgumentError("the op's definition has no name")
    if proto.name in _table():
        raise InvalidArgumentError(f"{proto.name} is one of TensorFlow's own ops")
    _declared[proto.name] = OpSignature(proto)
    return _declared[proto.name]


declare_op = declare  # its name in the `unflow` package
