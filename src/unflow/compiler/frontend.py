"""Lowers a model's signatures to IR, on top of the state that its checkpoint and init ops set up."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from unflow.compiler.signatures import describe, reachable_nodes
from unflow.compiler.ties import find_ties
from unflow.core import dtypes
from unflow.core.dtypes import Array
from unflow.core.errors import InvalidArgumentError, InvalidModelError, UnflowError, UnsupportedError
from unflow.core.specs import dense_parts
from unflow.graph import Graph, Tensor, registry
from unflow.graph.order import needed
from unflow.graph.source import Source
from unflow.ir import dims
from unflow.ir.nodes import Function, Origin, Value
from unflow.ir.types import TensorType
from unflow.ops.deferred import relower
from unflow.ops.lowering import Lowering, UnknownOp
from unflow.ops.registry import refusals, rules
from unflow.ops.state import LOCAL, Stored
from unflow.runtime.interpreter import Host, Interpreter
from unflow.runtime.program import Program, Request

Observer = Callable[[Origin, Sequence[Value]], None]
V1_CONTROL_FLOW = frozenset(
    prefix + op for op in ("Switch", "Merge", "Enter", "Exit", "NextIteration") for prefix in ("", "Ref")
) | {"LoopCond", "_SwitchN"}
TYING_ROUNDS = 3


class Frontend:
    def __init__(
        self, source: Source, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
    ) -> None:
        self.source = source
        self.signatures = describe(source, inputs, outputs)
        self.cacheable = True
        self.device = "cpu"

    @cached_property
    def stored(self) -> Stored:
        """The variables and tables before the first call."""
        stored, feeds = Stored({}, {}), dict(self._asset_feeds)
        if (restore := self.source.restore) and self.source.checkpoint:
            stored = self._initialize(stored, feeds | {restore[0]: os.fsencode(self.source.checkpoint)}, [restore[1]])
        return self._initialize(stored, feeds, self.source.init_ops) if self.source.init_ops else stored

    def request(
        self, signature: str, shapes: Mapping[str, Sequence[int | None]] | None = None, tied: bool = True
    ) -> Request:
        """For the inputs that a call must give, as the signature declares them. `shapes` adds others, or overrides."""
        spec, shapes = self.signatures[signature], shapes or {}
        fed = {k: v for k, v in spec.inputs.items() if not v.optional or k in shapes or k in spec.defaults}
        fed |= {key: fed[key]._replace(shape=tuple(shape)) for key, shape in shapes.items()}
        return Request(signature, tuple({part.tensor: part.shape for part in dense_parts(fed)}.items()), (), tied)

    def lower(self, request: Request, observer: Observer | None = None) -> Program:
        """`observer` sees each node's outputs, anew in each round of lowering."""
        signature = self.signatures[request.signature]
        element = {part.tensor: part.dtype for part in dense_parts(signature.inputs)}
        fetches = [Tensor.parse(part.tensor) for part in dense_parts(signature.outputs)]
        inputs = {Tensor.parse(name): _symbolic(element[name], shape) for name, shape in request.inputs}
        state = {
            slot: _symbolic(dtypes.named(dtype), shape if request.tied else (None,) * len(shape))
            for slot, dtype, shape in request.state
        }
        graph = self._structured(fetches, (), inputs)
        program = self._lower(graph, inputs, state, fetches, observer)
        for _ in range(TYING_ROUNDS if request.tied else 0):
            if not (ties := find_ties(program.function, request.cautious)):
                break
            inputs = {
                tensor: type.with_sizes(tuple(dims.substitute(size, ties) for size in type.sizes))  # type: ignore[arg-type]
                for tensor, type in inputs.items()
            }
            try:
                program = self._lower(graph, inputs, state, fetches, observer)
            except InvalidArgumentError:  # the sizes that meet are meant to broadcast
                break
        return program

    @property
    def may_need_users_ops(self) -> bool:
        """If so, what the signatures say depends on more than the model's files."""
        graph, specs = self.source.graph, self.signatures.values()
        fetches = [Tensor.parse(part.tensor) for spec in specs for part in dense_parts(spec.outputs)]
        fed = {Tensor.parse(part.tensor) for spec in specs for part in dense_parts(spec.inputs)}
        nodes = [*needed(graph.nodes, fetches, (), fed), *(graph.nodes[tensor.node] for tensor in fed)]
        ops = {node.op for node in reachable_nodes(graph, nodes) if node.op not in graph.functions}
        return not all(map(registry.is_builtin, ops))

    def unsupported_ops(self, fetches: Iterable[Tensor], fed: Iterable[Tensor]) -> dict[str, list[str]]:
        """The names of the nodes that these tensors need and that have no lowering, by op."""
        graph = self.source.graph
        found: dict[str, list[str]] = {}
        for node in reachable_nodes(graph, needed(graph.nodes, fetches, (), set(fed))):
            if not (node.op in rules() or node.op in V1_CONTROL_FLOW or node.op in graph.functions):
                found.setdefault(node.op, []).append(node.name)
        return found

    def _lower(
        self,
        graph: Graph,
        inputs: Mapping[Tensor, TensorType],
        state: dict[str, TensorType],
        fetches: Sequence[Tensor],
        observer: Observer | None,
    ) -> Program:
        b = self._builder(graph, self.stored)
        b.observer = observer
        feeds = {tensor: b.const(path) for tensor, path in self._asset_feeds.items()}
        feeds |= {tensor: b.parameter(type, dims.symbols_of(type.sizes)) for tensor, type in inputs.items()}
        before = {slot: b.parameter(type, dims.symbols_of(type.sizes)) for slot, type in state.items()}
        b.state.current = dict(before)
        try:
            outputs = [b.dereference(value) for value in b.run(graph.nodes, feeds, fetches)]
        except UnknownOp as error:
            raise _listing(self.unsupported_ops(fetches, feeds)) or error from None
        for tensor, value in zip(fetches, outputs):
            if not isinstance(value.type, TensorType) or value.dtype in (dtypes.VARIANT, dtypes.RESOURCE):
                raise UnsupportedError(f"the output '{tensor}' is no plain tensor, but {value.type}")
        written = {k: v for k, v in b.state.current.items() if before.get(k) is not v and not k.startswith(LOCAL)}
        for slot, value in written.items():
            if not isinstance(value.type, TensorType):
                raise UnsupportedError(f"the variable '{slot}' would keep {value.type} from call to call")
        stored = self.stored.values
        if newly := [slot for slot in written if slot in stored and slot not in state]:
            # Later calls will find these slots changed; this program is to serve them too.
            state.update((slot, TensorType(stored[slot].dtype, stored[slot].shape)) for slot in newly)
            return self._lower(graph, inputs, state, fetches, observer)
        return Program(
            b.finish([*outputs, *written.values()]),
            reads=tuple(state),
            writes=tuple(written),
            initial={slot: stored[slot] for slot in state if slot in stored},
            frozen=tuple(sorted(b.state.taken_as_constant)),
            cacheable=self.cacheable and b.cacheable,
        )

    def _initialize(self, stored: Stored, paths: Mapping[Tensor, bytes], targets: Sequence[str]) -> Stored:
        graph = self._structured((), targets, paths)
        b = self._builder(graph, stored)
        b.faults = faults = dict(stored.faults)
        try:
            b.run(graph.nodes, {tensor: b.const(path) for tensor, path in paths.items()}, (), targets)
            written = {slot: value for slot, value in b.state.current.items() if not slot.startswith(LOCAL)}
            function: Function = b.finish(written.values())
            values: list[Array] = Interpreter(function, Host(relower))([])
        except InvalidArgumentError as error:
            raise InvalidModelError(f"the model cannot be initialized: {error}") from None
        repeatable = all(node.primitive.is_repeatable for node in function.walk())
        self.cacheable = self.cacheable and b.cacheable and repeatable and not faults
        return Stored({**stored.values, **dict(zip(written, values))}, faults)

    @cached_property
    def _asset_feeds(self) -> dict[Tensor, bytes]:
        return {tensor: os.fsencode(path) for tensor, path in self.source.assets.items()}

    def _builder(self, graph: Graph, stored: Stored) -> Lowering:
        b = Lowering(graph.functions, stored, self.source.location)
        b.device = self.device
        return b

    def _structured(self, fetches: Sequence[Tensor], targets: Sequence[str], fed: Iterable[Tensor]) -> Graph:
        from unflow.transforms.control_flow import functionalize

        return functionalize(self.source.graph, fetches, targets, {*fed, *self._asset_feeds})


def _symbolic(dtype: dtypes.DType, shape: Sequence[int | None] | None) -> TensorType:
    return TensorType(
        dtype, None if shape is None else tuple(dims.symbol() if size is None else size for size in shape)
    )


def _listing(unsupported: dict[str, list[str]]) -> UnflowError | None:
    if not unsupported:
        return None
    error = UnsupportedError(f"the model needs ops that unflow does not support: {', '.join(sorted(unsupported))}")
    for op, names in sorted(unsupported.items()):
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        error.add_context(f"{op}, at node '{names[0]}'{more}" + (f": {refusals()[op]}" if op in refusals() else ""))
    return error
