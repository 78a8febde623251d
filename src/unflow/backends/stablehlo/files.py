"""Runs a StableHLO file that unflow wrote, with jaxlib."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import mlir
from jax.interpreters.mlir import make_ir_context as new_context
from jaxlib import xla_client
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from unflow.core import dtypes
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError, InvalidModelError
from unflow.core.specs import TensorSpec
from unflow.runtime.xla.settings import find_device, own_settings

__all__ = ["FAILED", "INITIAL_STATE", "NAME", "STATE", "ModuleFile", "is_stablehlo", "new_context", "public_function"]

NAME = "unflow.name"  # the attribute of each argument and result
FAILED = "unflow.failed"  # a last result, in a module that can fail and has results that cannot be NaN
STATE = "unflow.state/"  # starts the name of a variable that calls write
INITIAL_STATE = "initial_state"  # the function that gives their first values
BYTECODE = b"ML\xefR"
ELEMENTS = {"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"}


def is_stablehlo(path: Path) -> bool:
    if not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        start = file.read(4096)
    return start.startswith(BYTECODE) or (b"module" in start and (b"mhlo." in start or b"stablehlo." in start))


def public_function(module: Any, name: str) -> Any:
    return ir.SymbolTable(module.operation)[name]


class ModuleFile:
    """Each call starts from the initial state, and compiles the module for the shapes that it is given."""

    def __init__(self, path: Path, device: str = "cpu") -> None:
        self.device = find_device(device)
        try:
            self.content = Path(path).read_bytes()
            module = self._parse()
            self._arguments, self._results = _ports(public_function(module, "main"))
        except (OSError, ValueError, KeyError, ir.MLIRError) as error:
            reason = str(error).strip()[:300]
            raise InvalidModelError(f"{path} is no StableHLO module that unflow wrote: {reason}") from None
        self.inputs = {name: spec for name, spec in self._arguments.items() if not name.startswith(STATE)}
        self.outputs = {name: spec for name, spec in self._results.items() if not name.startswith((STATE, FAILED))}
        self._latest: tuple[Any, Any] = None, None

    def __call__(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        results = self.step({**self.initial_state(), **feeds})
        return {name: results[name] for name in self.outputs}

    def initial_state(self) -> dict[str, Array]:
        if len(self.inputs) == len(self._arguments):
            return {}
        module = self._parse()
        public_function(module, "main").operation.erase()
        initial = public_function(module, INITIAL_STATE)
        initial.attributes["sym_name"] = ir.StringAttr.get("main", module.context)
        return dict(zip(_ports(initial)[1], self._execute(self._compile(module), [])))

    def step(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """From all arguments to all results, those of the state included."""
        if missing := [name for name in self._arguments if name not in feeds]:
            raise InvalidArgumentError(f"the module also needs the inputs {', '.join(missing)}")
        arrays = [np.asarray(feeds[name], spec.dtype) for name, spec in self._arguments.items()]
        for (name, spec), array in zip(self._arguments.items(), arrays):
            wanted = spec.shape or ()
            if len(wanted) != array.ndim or any(size not in (None, have) for size, have in zip(wanted, array.shape)):
                raise InvalidArgumentError(f"the input '{name}' must be {spec}, but has the shape {list(array.shape)}")
        shapes, latest = [array.shape for array in arrays], self._latest
        if latest[0] != shapes:
            latest = self._latest = shapes, self._compile(self._for_shapes(shapes))
        results = dict(zip(self._results, self._execute(latest[1], arrays)))
        if results.get(FAILED, False):
            raise InvalidArgumentError("the module rejects these inputs: an index is out of range, or a check fails")
        return results

    def _parse(self) -> Any:
        if self.content.startswith(BYTECODE):
            return stablehlo.deserialize_portable_artifact(new_context(), self.content)
        return ir.Module.parse(self.content.decode(), new_context())

    def _for_shapes(self, shapes: Sequence[tuple[int, ...]]) -> Any:
        module = self._parse()
        if all(None not in (spec.shape or ()) for spec in self._arguments.values()):
            return module
        main = public_function(module, "main")
        with module.context, ir.Location.unknown(), ir.InsertionPoint.at_block_begin(main.entry_block):
            for argument, shape in zip(main.arguments, shapes):
                dynamic = argument.type
                argument.set_type(ir.RankedTensorType.get(shape, dynamic.element_type))
                converted = stablehlo.ConvertOp(dynamic, argument)
                argument.replace_all_uses_except(converted.result, converted.operation)
            types = [argument.type for argument in main.arguments]
            main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, main.type.results))
        try:
            refined = mlir.refine_polymorphic_shapes(module.operation.get_asm(binary=True), True, True)
        except jax.errors.JaxRuntimeError as error:
            reason = str(error).strip().partition("\n")[0]
            raise InvalidArgumentError(f"the module does not take these shapes: {reason}") from None
        return ir.Module.parse(refined, new_context())

    def _compile(self, module: Any) -> Any:
        devices = xla_client.DeviceList((self.device,))
        options = xla_client.CompileOptions()
        options.device_assignment = xla_client.DeviceAssignment.create(np.array([[self.device.id]]))
        try:
            return self.device.client.compile_and_load(module.operation.get_asm(binary=True), devices, options)
        except jax.errors.JaxRuntimeError as error:
            raise InvalidModelError(f"XLA cannot compile the module: {str(error)[:1000]}") from None

    def _execute(self, executable: Any, arrays: Sequence[Array]) -> list[Array]:
        with own_settings():
            return [np.array(result) for result in executable.execute(jax.device_put(list(arrays), self.device))]


def _ports(function: Any) -> tuple[dict[str, TensorSpec], dict[str, TensorSpec]]:
    def specs(key: str, types: Sequence[Any]) -> dict[str, TensorSpec]:
        names = [attributes[NAME].value for attributes in function.attributes[key]] if types else []
        return {
            name: TensorSpec(_dtype(type), tuple(None if size < 0 else size for size in type.shape), name)
            for name, type in zip(names, types)
        }

    return specs("arg_attrs", function.type.inputs), specs("res_attrs", function.type.results)


def _dtype(type: Any) -> DType:
    element = str(type.element_type)
    kinds = {"ui": "uint", "i": "int", "f": "float"}
    return dtypes.named(ELEMENTS.get(element) or re.sub("^(ui|i|f)", lambda match: kinds[match[0]], element))
