"""Resource and reference variables, and restoring them from the model's checkpoint."""

import os

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidModelError, UnsupportedError
from unflow.formats.checkpoint import Checkpoint
from unflow.ir.nodes import Value
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers
from unflow.ops.state import LOCAL, REFERENCE


@lowers("VarHandleOp", ignores=["debug_name", "allowed_devices"])
def resource_variable(b: Lowering, *, container: str, shared_name: str) -> Value:
    return b.handle(b.resource_name(container, shared_name))


@lowers("Variable", "VariableV2")
def reference_variable(b: Lowering, *, container: str, shared_name: str) -> Value:
    return b.handle(b.resource_name(container, shared_name), *REFERENCE)


@lowers("TemporaryVariable", ignores=["var_name"])
def temporary_variable(b: Lowering, *, shape: tuple[int, ...], dtype: DType) -> Value:
    variable = b.handle(b.local_slot(), *REFERENCE)
    b.state.write(variable, b.zeros([size or 0 for size in shape or ()], dtype))
    return variable


@lowers("DestroyTemporaryVariable")
def last_value(b: Lowering, variable: Value) -> Value:
    return b.state.read(variable)


@lowers("RefIdentity", "DebugGradientRefIdentity")
def same_variable(b: Lowering, variable: Value) -> Value:
    return variable


@lowers("MutexV2", ignores=["container", "shared_name"])
def mutex(b: Lowering) -> Value:
    return b.handle(b.local_slot())


@lowers("MutexLock")
def lock(b: Lowering, mutex: Value) -> Value:
    """Calls that write state take turns anyway."""
    return b.op("OptionalNone")


@lowers("ConsumeMutexLock", "DisableCopyOnRead")
def nothing(b: Lowering, resource: Value) -> None:
    return None


@lowers("DestroyResourceOp", ignores=["ignore_lookup_error"])
def destroy(b: Lowering, resource: Value) -> None:
    if not b.state.slot(resource).startswith(LOCAL):
        raise UnsupportedError("only a resource that the same call made can be destroyed")


@lowers("VariableShape")
def shape(b: Lowering, variable: Value, *, out_type: DType) -> Value:
    return b.op("Shape", b.state.read(variable), out_type=out_type)


@lowers("ResourceGatherNd")
def gather_nd(b: Lowering, variable: Value, indices: Value) -> Value:
    return b.op("GatherNd", b.state.read(variable), indices)


@lowers("ReadVariableOp")
def read(b: Lowering, variable: Value, *, dtype: DType) -> Value:
    value = b.state.read(variable)
    if value.dtype != dtype:
        raise InvalidModelError(f"the variable holds {value.type}, not {dtypes.name_of(dtype)}")
    return value


@lowers("VarIsInitializedOp", "IsVariableInitialized")
def is_initialized(b: Lowering, variable: Value) -> Value:
    return b.const(b.state.holds(variable))


@lowers("Assign", "AssignVariableOp", writes=True)
def assign(b: Lowering, variable: Value, value: Value, *, op: str, validate_shape: bool) -> Value | None:
    is_temporary = b.state.slot(variable).startswith(LOCAL)
    if validate_shape and not is_temporary and b.state.holds(variable) and (old := b.state.read(variable)).is_ranked:
        value = b.with_shape(value, old.shape)
    b.state.write(variable, value)
    return variable if op == "Assign" else None


@lowers("AssignAdd", "AssignSub", "AssignAddVariableOp", "AssignSubVariableOp", writes=True)
def accumulate(b: Lowering, variable: Value, change: Value, *, op: str) -> Value | None:
    old = b.state.read(variable)
    change = b.with_shape(change, old.shape) if old.is_ranked else change
    b.state.write(variable, b.op("AddV2" if "Add" in op else "Sub", old, change))
    return None if op.endswith("VariableOp") else variable


@lowers("ResourceGather", ignores=["validate_indices"])
def gather(b: Lowering, variable: Value, indices: Value, *, batch_dims: int) -> Value:
    axis = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    return b.op("GatherV2", b.state.read(variable), indices, b.const(axis), batch_dims=axis)


@lowers("RestoreV2")
def restore(b: Lowering, prefix: Value, names: Value, slices: Value, *, dtypes: tuple[DType, ...]) -> list[Value]:
    checkpoint = _own_checkpoint(b, prefix)
    entries = zip(b.static(names).flat, b.static(slices).flat, dtypes, strict=True)
    return [_restored(b, checkpoint, *entry) for entry in entries]


@lowers("Restore", "RestoreSlice", ignores=["preferred_shard"])
def restore_one(b: Lowering, prefix: Value, name: Value, part: Value | None = None, *, dt: DType) -> Value:
    return _restored(b, _own_checkpoint(b, prefix), b.scalar(name), b"" if part is None else b.scalar(part), dt)


def _own_checkpoint(b: Lowering, prefix: Value) -> Checkpoint:
    own = b.location.checkpoint if b.location else None
    if own is None or prefix.const is None or b.scalar(prefix) != os.fsencode(own):
        raise UnsupportedError("a model may restore only from its own checkpoint")
    return b.opened(own, Checkpoint)


def _restored(b: Lowering, checkpoint: Checkpoint, name: bytes, part: bytes, dtype: DType) -> Value:
    """`part` is empty, or the whole shape and then the extents, such as `4 6 0,2:-`."""
    key = name.decode(errors="replace")
    array = checkpoint.read(key)
    if array.dtype != dtype:
        raise InvalidModelError(f"the checkpoint holds '{key}' as {array.dtype}, but the graph wants {dtype}")
    if part:
        extents = [None if text == b"-" else list(map(int, text.split(b","))) for text in part.split()[-1].split(b":")]
        array = array[tuple(slice(extent[0], sum(extent)) if extent else slice(None) for extent in extents)]
    return b.const(array)
