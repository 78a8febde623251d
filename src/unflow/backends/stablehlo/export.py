"""Writes a function as a StableHLO module."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

from unflow.backends.stablehlo.dynamic import dimensions
from unflow.backends.stablehlo.files import FAILED, INITIAL_STATE, NAME, new_context, public_function
from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import UnsupportedError
from unflow.ir.nodes import Function
from unflow.runtime.xla.settings import own_settings
from unflow.runtime.xla.sizes import Sizes
from unflow.runtime.xla.tracing import SHAPE_DOUBTS, Tracer, large_constants


def trace(function: Function, arguments: Sequence[Any], sizes: Mapping[Any, Any]) -> tuple[Tracer, Any, list[Any]]:
    """The function on JAX's values, with its weights as constants: the tracer, the fault and the results."""
    tracer = Tracer({x: jnp.asarray(array) for x, array in large_constants(function).items()})
    tracer.sizes.known.update(sizes)
    fault, results = tracer.region(function, arguments, [result.type for result in function.results], np.int32(0))
    if tracer.unmet:
        raise tracer.unmet
    return tracer, fault, results


def can_be_nan(dtype: Any) -> bool:
    return dtypes.is_float(dtypes.real_part(dtype))


def to_module(function: Function, inputs: Sequence[str], outputs: Sequence[str], state: Mapping[str, Array]) -> Any:
    """`inputs` and `outputs` name the parameters and results, and `state` has the first values of some parameters."""
    outputs = list(outputs)

    def model(*arguments: Any) -> list[Any]:
        tracer, fault, results = trace(function, arguments, sizes)
        if not tracer.checks:
            return results
        results = [jnp.where(fault != 0, np.nan, x) if can_be_nan(x.dtype) else x for x in results]
        if all(can_be_nan(x.dtype) for x in results):
            return results
        outputs.append(FAILED)
        return [*results, fault != 0]

    with own_settings():
        try:
            function, sizes = dimensions(function)
            size_of = Sizes(sizes.items())
            types = [jax.ShapeDtypeStruct(tuple(map(size_of, x.shape)), x.dtype) for x in function.parameters]
            module = _exported(model, types, new_context())
        except SHAPE_DOUBTS as error:
            reason = str(error).strip().partition("\n")[0]
            raise UnsupportedError(f"JAX cannot express the model for these shapes: {reason}") from error
        _name(public_function(module, "main"), inputs, outputs)
        if state:
            constants = _exported(
                lambda: [jnp.asarray(x) + x.dtype.type(0) for x in state.values()], [], module.context
            )
            initial = public_function(constants, "main")
            _name(initial, [], list(state))
            initial.attributes["sym_name"] = ir.StringAttr.get(INITIAL_STATE, module.context)
            module.body.append(initial)
    module.operation.verify()
    return module


def to_bytes(module: Any, portable: bool) -> bytes:
    """MLIR text, or a VHLO artifact, which any StableHLO from the twelve weeks before jaxlib's onwards can read."""
    if not portable:
        return module.operation.get_asm(binary=True)
    version = stablehlo.get_version_from_compatibility_requirement(stablehlo.StablehloCompatibilityRequirement.WEEK_12)
    return stablehlo.serialize_portable_artifact(module, version)


def _exported(function: Any, types: Sequence[Any], context: Any) -> Any:
    # No rule depends on the platform, so what is lowered for the CPU runs on any.
    exported = jax.export.export(jax.jit(function, keep_unused=True), platforms=["cpu"])(*types)
    module = stablehlo.deserialize_portable_artifact(context, exported.mlir_module_serialized)
    passmanager.PassManager.parse("builtin.module(strip-debuginfo)", context).run(
        module.operation
    )  # this machine's paths
    return module


def _name(function: Any, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    with function.context:
        for key, names in (("arg_attrs", inputs), ("res_attrs", outputs)):
            function.attributes[key] = ir.ArrayAttr.get([ir.DictAttr.get({NAME: ir.StringAttr.get(x)}) for x in names])
