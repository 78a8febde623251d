"""The signatures of TensorFlow's ops, from the table that `scripts/generate_registry.py` writes, and of custom ones."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.formats import messages, schema
from unflow.formats.schema import Message
from unflow.graph.signature import OpSignature

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

PLUGINS = "unflow.ops"  # the group of entry points
TABLE = Path(__file__).with_name("registry.binpb")

_declared: dict[str, OpSignature] = {}


@cache
def _table() -> dict[str, Message]:
    return {op.name: op for op in schema.OpList.FromString(TABLE.read_bytes()).op}


@cache
def _builtin(op: str) -> OpSignature:
    return OpSignature(_table()[op])


def is_builtin(op: str) -> bool:
    return op in _table()


def lookup(op: str) -> OpSignature | None:
    if op in _table():
        return _builtin(op)
    if op not in _declared:
        load_plugins()
    return _declared.get(op)


def load_plugins() -> None:
    """Import the installed packages that offer ops. Finding them is slow, so only an unknown op asks for it."""
    for entry in _entry_points():
        try:
            entry.load()
        except Exception as error:
            raise UnsupportedError(f"the ops of '{entry.value}' cannot be loaded: {error!r}") from error


@cache
def _entry_points() -> Sequence[EntryPoint]:
    from importlib.metadata import entry_points

    return list(entry_points(group=PLUGINS))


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
