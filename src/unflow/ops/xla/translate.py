"""Builds the IR of a StableHLO module."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError, InvalidModelError, LimitError, UnsupportedError
from unflow.core.limits import MAX_CALL_DEPTH, MAX_LOWERED_NODES
from unflow.graph import FunctionRef
from unflow.ir import primitives as p
from unflow.ir.nodes import Value
from unflow.ir.symbolic import elements
from unflow.ops import regions
from unflow.ops.lowering import Lowering
from unflow.ops.xla import arithmetic, reductions
from unflow.ops.xla.module import Block, Operation
from unflow.ops.xla.operations import OPERATIONS, Use, window_from

PASS_THROUGH = ("Sharding", "LayoutConstraint", "annotate_device_placement", "xla.sdy.FuncResultSharding")
# The functions that come as custom calls or as composites, and that the IR has whole.
FUNCTIONS = ("erf", "erfc", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")


class Translator:
    """A token stands as a constant, since the IR keeps effects in order."""

    def __init__(self, b: Lowering, functions: Mapping[str, Block], callees: Sequence[FunctionRef]) -> None:
        self.b, self.functions, self.callees = b, functions, callees
        self.depth = self.count = 0

    def main(self, arguments: Sequence[Value]) -> list[Value]:
        main = self.function("main")
        wanted = [declared for declared in main.parameters.values() if declared]
        if [declared.dtype for declared in wanted] != [x.dtype for x in arguments]:
            raise InvalidModelError("the op's inputs are not those of its StableHLO module")
        given = (self.b.with_shape(x, declared.shape) for x, declared in zip(arguments, wanted))
        token = self.b.const(False)
        results = self.run(main, {}, [next(given) if declared else token for declared in main.parameters.values()])
        types = {**main.parameters, **{k: v for op in main.operations for k, v in op.outputs.items()}}
        return [value for value, number in zip(results, main.operations[-1].inputs) if types[number]]

    def function(self, name: str) -> Block:
        if name not in self.functions:
            raise InvalidModelError(f"the StableHLO module lacks the function '{name}'")
        return self.functions[name]

    def run(self, block: Block, values: dict[int, Value], arguments: Sequence[Value]) -> list[Value]:
        self.count += len(block.operations)
        if self.depth > MAX_CALL_DEPTH or self.count > MAX_LOWERED_NODES:
            raise LimitError("the StableHLO module nests too deeply, or is too large with its calls inlined")
        values.update(zip(block.parameters, arguments, strict=True))
        self.depth += 1
        try:
            for op in block.operations[:-1]:
                made = self.operation(op, [values[number] for number in op.inputs], values)
                values.update(zip(op.outputs, [made] if isinstance(made, Value) else made, strict=True))
        except KeyError as error:
            raise InvalidModelError(f"an operation of the StableHLO module lacks {error}") from None
        finally:
            self.depth -= 1
        return [values[number] for number in block.operations[-1].inputs]

    def operation(self, op: Operation, inputs: list[Value], values: dict[int, Value]) -> Value | Sequence[Value]:
        b, name = self.b, op.name.removeprefix("stablehlo.")
        blocks = [partial(self.run, block, values) for block in op.blocks]
        if name in arithmetic.FUNCTIONS:
            return arithmetic.unbroadcast(b, partial(arithmetic.FUNCTIONS[name], b), *inputs)
        if name in OPERATIONS:
            return OPERATIONS[name](b, Use(op.attrs, [*op.outputs.values()], blocks), *inputs)
        if name == "func.call":
            return self.run(self.function(op.attrs["callee"]), {}, inputs)
        if name == "composite":
            whole = self.known_function(op.attrs["name"], inputs, op.attrs.get("composite_attributes", {}))
            return whole or self.run(self.function(op.attrs["decomposition"]), {}, inputs)
        if name == "custom_call":
            return self.custom_call(op, inputs)
        if name == "while":
            return regions.loop(b, inputs, lambda carried: blocks[0](carried)[0], blocks[1])
        if name in ("case", "if"):
            return regions.branch(
                b, inputs[0], [partial(block, ()) for block in blocks[:: 1 if name == "case" else -1]]
            )
        raise UnsupportedError(f"the operation {op.name} is not supported")

    def known_function(self, target: str, inputs: Sequence[Value], attrs: Mapping[str, Any]) -> Sequence[Value] | None:
        dialect, _, name = target.partition(".")
        if dialect in ("chlo", "mhlo") and name in FUNCTIONS:
            return [self.b.map(name, *inputs)]
        if target in ("chlo.top_k", "mhlo.topk") and attrs.get("largest", True):
            return self.b.emit_all(p.TopK(attrs["k"]), *inputs)
        return None

    def custom_call(self, op: Operation, inputs: list[Value]) -> Sequence[Value]:
        b, target = self.b, op.attrs["call_target_name"]
        if "indices_of_shape_operands" in op.attrs:
            inputs = [x for at, x in enumerate(inputs) if at not in op.attrs["indices_of_shape_operands"]]
        called = [partial(self.run, self.function(name), {}) for name in op.attrs.get("called_computations", ())]
        if whole := self.known_function(target, inputs, op.attrs.get("mhlo.attributes", {})):
            return whole
        if target in PASS_THROUGH:
            return inputs
        if target == "shape_assertion":
            self.assertion(op.attrs["error_message"], *inputs)
            return ()
        if target == "stablehlo.dynamic_top_k":
            return b.emit_all(p.TopK(b.dim(inputs[1])), inputs[0])
        if target == "stablehlo.dynamic_reduce_window":
            count = len(op.outputs)
            shape, strides, image_dilations, dilations, pads = inputs[2 * count :]
            window = window_from(
                b.dims(shape), b.ints(strides), b.dims(pads), b.ints(image_dilations), b.ints(dilations)
            )
            return reductions.reduce_window(b, inputs[:count], inputs[count : 2 * count], window, called[0])
        if target in ("ApproxTopK", "stablehlo.dynamic_approx_top_k"):  # on a CPU, XLA's is exact too
            config = op.attrs["mhlo.backend_config"]
            axis, k = config["reduction_dim"], config["top_k"] if target == "ApproxTopK" else b.dim(inputs[-1])
            if config["aggregate_to_topk"]:
                ordered = reductions.sort(b, inputs[: len(op.outputs)], axis, called[0])
                return [b.slice_axis(x, axis, 0, k) for x in ordered]
        if target == "tf.call_tf_function":
            config = op.attrs["tf.backend_config"]
            tokens = inputs[: bool(config.get("has_token_input_output"))]
            return [*tokens, *b.call(self.callees[config["called_index"]], inputs[len(tokens) :])]
        raise UnsupportedError(f"the custom call '{target}' is not supported")

    def assertion(self, message: str, holds: Value, *details: Value) -> None:
        """The message numbers its blanks."""
        template = re.sub(r"\{\{(\d+)\}\}", r"{\1}", regions.literal(message))
        if any(int(number) >= len(details) for number in re.findall(r"\{(\d+)\}", message)):
            raise InvalidArgumentError("a shape assertion lacks the values for its message")
        if all(elements(x) is not None for x in (holds, *details)):
            self.b.require(self.b.dim(self.b.cast(holds, dtypes.INT32)), template, *map(self.b.dim, details))
        else:
            self.b.check(holds, template, *details)
