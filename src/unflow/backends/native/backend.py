"""The native backend: what it takes, and how its clusters become one block of code."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unflow.backends import Backend
from unflow.backends.native import batches, rules  # noqa: F401
from unflow.backends.native.codegen import pool, sequencer, toolchain
from unflow.backends.native.codegen.target import TARGETS, Target
from unflow.backends.native.integers import split_quantized
from unflow.backends.native.kernels.dots import Dot
from unflow.backends.native.planner import Planner, rule_for
from unflow.backends.native.prepare import prepare
from unflow.backends.native.rules.strings import unboxed
from unflow.backends.native.tensors import Buffer, Tensor
from unflow.backends.native.text import fuse_text
from unflow.core import dtypes
from unflow.ir import primitives as p
from unflow.ir.nodes import Function, Node
from unflow.ir.types import TensorType
from unflow.runtime import machine
from unflow.runtime.native_abi import HEADER

# Only these move strings, which otherwise only native kernels of their own take.
MOVE_STRINGS = (p.Reshape, p.Slice)


def create(device: str) -> Backend | None:
    """None on a processor without a generator: the host then computes everything."""
    name = machine.instruction_set()
    return None if name is None else Native(TARGETS[name])


class Native(Backend):
    loader = "native"

    def __init__(self, target: Target) -> None:
        self.target = target

    def decline(self, node: Node) -> str | None:
        rule, primitive = rule_for(node), node.primitive
        if rule is None:
            return (
                f"{primitive.name if isinstance(primitive, p.Kernel) else type(primitive).__name__} has no native code"
            )
        for value in (*node.operands, *node.outputs, *(value for region in node.regions for value in region.results)):
            if not value.is_ranked:
                return f"{value.type} is no tensor of known rank"
            dtype = value.dtype
            if dtype == dtypes.STRING:
                if not isinstance(primitive, p.Kernel) and (
                    value.const is not None or not isinstance(primitive, MOVE_STRINGS)
                ):
                    return "it handles strings"
            elif dtypes.is_half(dtype) or dtype.kind not in "biufc" or dtype.itemsize > 8:
                return f"{dtypes.name_of(dtype)} has no native code"
        return rule.decline(node)

    def prepare(self, function: Function) -> Function:
        dot = Dot.choose(self.target, machine.has_byte_products(self.target.name))
        return prepare(split_quantized(fuse_text(function), dot))

    def compile(self, clusters: Sequence[Function]) -> list[dict[str, Any]]:
        if not clusters:
            return []
        plans = [self._plan(cluster) for cluster in clusters]
        entry, worker = sequencer.entry(self.target), pool.worker(self.target)
        image = toolchain.build([entry, worker, *(r for plan in plans for r in plan.schedule.routines)], self.target)
        shared = {
            "image": np.frombuffer(image.code, np.uint8),
            "imports": image.imports,
            "entry": image.offsets[entry.name],
            "worker": image.offsets[worker.name],
        }
        return [
            shared
            | plan.schedule.finish(image)
            | {
                "parameters": [value.type for value in cluster.parameters],
                "results": [value.type for value in cluster.results],
                "requirements": plan.requirements,
                "threads": plan.threads,
                "batch": batches.splitting(cluster, plan),
            }
            for cluster, plan in zip(clusters, plans)
        ]

    def _plan(self, cluster: Function) -> Planner:
        values = (*cluster.parameters, *cluster.results)
        plan = Planner(self.target, len(values))
        views = [
            Tensor.view(Buffer(HEADER + n), value.dtype, value.shape if isinstance(value.type, TensorType) else ())
            for n, value in enumerate(values)
        ]
        count = len(cluster.parameters)
        plan.run(cluster, [unboxed(plan, x) if x.dtype == dtypes.STRING else x for x in views[:count]], views[count:])
        return plan
