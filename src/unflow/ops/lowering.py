"""Walks a graph, and has each node's rule build its IR."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from unflow.core import dtypes
from unflow.core.dtypes import DType
from unflow.core.errors import InvalidArgumentError, InvalidModelError, LimitError, UnflowError, UnsupportedError
from unflow.core.limits import MAX_CALL_DEPTH, MAX_LOWERED_NODES
from unflow.formats import tensors
from unflow.formats.locate import Location
from unflow.graph import Argument, FunctionRef, Library, Node, OpSignature, Tensor, registry
from unflow.graph.order import needed
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.dims import Unknown
from unflow.ir.nodes import Origin, Value
from unflow.ir.types import HandleType, TensorType, Type
from unflow.ops.registry import Rule, refusals, rules
from unflow.ops.state import LOCAL, REFERENCE, State, Stored
from unflow.runtime.interpreter import OPERAND_FAULTS

NO_STATE = Stored({}, {})


class UnknownOp(UnsupportedError):
    """An op without a lowering."""


class Missing(Type):
    """Stands for the outputs of a node that could not be lowered, where the rest of the graph is still wanted."""

    __slots__ = ("fault",)
    dtype = dtypes.VARIANT

    def __init__(self, fault: UnflowError) -> None:
        self.fault = fault


class Lowering(Builder):
    """The builder that rules get. It adds functions, state, other ops and the model's files."""

    def __init__(
        self,
        library: Library | None = None,
        stored: Stored = NO_STATE,
        location: Location | None = None,
        *,
        eager: bool = False,
    ) -> None:
        super().__init__(eager)
        self.library = Library() if library is None else library
        self.location = location
        self.state = State(self, stored)
        self.observer: Callable[[Origin, Sequence[Value]], None] | None = None  # sees each node's outputs
        self.faults: dict[str, UnflowError] | None = None  # if set, unsupported nodes only spoil the slots they touch
        self.cacheable = True  # false once the result depends on more than the model's files and unflow's own code
        self.device = "cpu"  # chooses among users' kernels
        self.under_xla = False  # within a function that TensorFlow must compile with XLA
        self._depth = self._lowered = 0
        self._opened: dict[object, Any] = {}

    def run(
        self,
        nodes: Mapping[str, Node],
        feeds: Mapping[Tensor, Value],
        fetches: Sequence[Tensor],
        targets: Iterable[str] = (),
        function: str = "",
    ) -> list[Value]:
        values, caller = dict(feeds), self.origin
        try:
            for node in needed(nodes, fetches, targets, feeds):
                self.origin = origin = Origin(node.name, node.op, function, caller)
                try:
                    outputs = self._node(node, [values[tensor] for tensor in node.inputs])
                except UnflowError as error:
                    raise error if error.context else error.add_context(*origin.trail()) from None
                for port, value in enumerate(outputs):
                    values.setdefault(Tensor(node.name, port), value)
                if self.observer:
                    self.observer(origin, outputs)
        finally:
            self.origin = caller
        return [values[tensor] for tensor in fetches]

    def call(self, callee: FunctionRef, arguments: Sequence[Value]) -> list[Value]:
        """Inline a function of the model."""
        if callee.name not in self.library:
            raise InvalidModelError(f"the model lacks the function '{callee.name}'")
        if self._depth >= MAX_CALL_DEPTH:
            raise LimitError(f"calls nest more than {MAX_CALL_DEPTH} deep; recursive functions are not supported")
        function = self.library[callee.name]
        function = function.instantiate(callee.attrs) if function.is_template else function
        if len(arguments) != len(function.arguments):
            raise InvalidModelError(f"'{callee.name}' takes {len(function.arguments)} arguments, not {len(arguments)}")
        feeds = dict(zip(function.argument_tensors, arguments))
        self._depth += 1
        try:
            return self.run(function.nodes, feeds, function.results, function.control_results, function.name)
        finally:
            self._depth -= 1

    def op(self, name: str, *inputs: Value | Sequence[Value], **attrs: Any) -> Value:
        """The first output of another TensorFlow op. Types and lengths follow from the inputs."""
        return self.op_all(name, *inputs, **attrs)[0]

    def op_all(self, name: str, *inputs: Value | Sequence[Value], **attrs: Any) -> list[Value]:
        signature, rule = self._definition(name)
        filled = {key: declared.default for key, declared in signature.attrs.items() if declared.has_default}
        for port, given in zip(signature.inputs, inputs, strict=True):
            values = [given] if isinstance(given, Value) else given
            filled[port.number_attr] = len(values)
            filled[port.type_list_attr] = tuple(value.dtype for value in values)
            filled.update((port.type_attr, value.dtype) for value in values[:1])
        filled.pop("", None)
        filled.update((key, attr.encode() if isinstance(attr, str) else attr) for key, attr in attrs.items())
        return self.apply(signature, rule, list(flattened(inputs)), filled)

    def apply(
        self, signature: OpSignature, rule: Rule, inputs: Sequence[Value], attrs: Mapping[str, Any]
    ) -> list[Value]:
        """Lower one op, or defer it if its rule asks for what only a run can tell."""
        operands = grouped(signature, inputs, attrs)
        try:
            return list(flattened(rule.function(self, *operands, **rule.arguments(signature, attrs))))
        except Unknown as unknown:
            if rule.passes_handles or not all(isinstance(value.type, TensorType) for value in inputs):
                raise UnsupportedError(f"{unknown} must be known before the model runs") from None
            results = tuple(TensorType(dtype, None) for port in signature.outputs for dtype in port_dtypes(port, attrs))
            deferred = p.Deferred(results, signature.name, tuple(attrs.items()), str(unknown), signature.stateful)
            outputs = self.emit_all(deferred, *inputs)
            known = rule.keeps_shape and inputs[0].is_ranked
            return [self.with_shape(outputs[0], inputs[0].shape)] if known else list(outputs)
        except OPERAND_FAULTS as error:
            raise InvalidArgumentError(f"the operands do not fit the op: {error}") from error

    def handle(self, slot: str, *details: Any) -> Value:
        return self.value(HandleType(slot, details))

    def resource_name(self, container: str = "", shared_name: str = "") -> str:
        """The slot of the resource that the current node makes."""
        assert self.origin is not None
        if shared_name and not shared_name.startswith("cd2c89b7-88b7-44c8-ad83-06c2a9158347"):  # marks "anonymous"
            return f"{container}/{shared_name}" if container else shared_name
        return self.local_slot() if shared_name else "/".join(filter(None, [self.origin.function, self.origin.name]))

    def local_slot(self) -> str:
        """A slot of the current node's own, which lasts for one call."""
        assert self.origin is not None
        return LOCAL + " ".join(self.origin.trail())

    def dereference(self, value: Value) -> Value:
        is_reference = isinstance(value.type, HandleType) and value.type.details == REFERENCE
        return self.state.read(value) if is_reference else value

    def model_file(self, name: bytes) -> Path:
        """The path that a graph names, if it is one of the model's own files."""
        assert self.location is not None
        text = name.decode(errors="surrogateescape").replace("\0", "")
        own = {file.resolve(): file for file in self.location.files}
        for candidate in (self.location.folder / text, self.location.folder / "assets" / text):
            if candidate.resolve() in own:
                return candidate
        raise UnsupportedError(f"the model reads {text!r}, which is missing or is not among its own assets")

    def opened[T](self, path: Path, reader: Callable[[Path], T]) -> T:
        """What `reader` makes of a file, made once however many nodes ask."""
        if (path, reader) not in self._opened:
            self._opened[path, reader] = reader(path)
        return self._opened[path, reader]

    def _definition(self, op: str) -> tuple[OpSignature, Rule]:
        if op not in rules():
            registry.load_plugins()
        signature, rule = registry.lookup(op), rules().get(op)
        if signature is None or rule is None:
            raise UnknownOp(f"the op {op} is not supported" + (f": {refusals()[op]}" if op in refusals() else ""))
        return signature, rule

    def _node(self, node: Node, inputs: list[Value]) -> list[Value]:
        self._lowered += 1
        if self._lowered > MAX_LOWERED_NODES:
            raise LimitError(f"with its calls inlined, the graph has more than {MAX_LOWERED_NODES:,} nodes")
        if node.op in self.library:
            return self.call(FunctionRef(node.op, node.attrs), [self.dereference(value) for value in inputs])
        around = self.under_xla
        self.under_xla = around or (node.op.endswith("PartitionedCall") and bool(node.attr("_XlaMustCompile")))
        try:
            return self._op_node(node, inputs)
        except UnsupportedError as fault:
            if self.faults is None:
                raise
            self.faults.update((value.type.slot, fault) for value in inputs if isinstance(value.type, HandleType))
            return [self.value(Missing(fault))] * (node.output_count or _PORTS_OF_UNKNOWN_OP)
        finally:
            self.under_xla = around

    def _op_node(self, node: Node, inputs: list[Value]) -> list[Value]:
        signature, rule = self._definition(node.op)
        if unknown := node.attrs.keys() - signature.attrs.keys():
            raise UnsupportedError(f"the attribute '{min(unknown)}' is unknown")
        for value in inputs if self.faults is not None and not node.op.endswith("PartitionedCall") else ():
            if isinstance(value.type, Missing):
                raise value.type.fault
        ports = [port for port in signature.inputs for _ in range(node.length_of(port))]
        if len(ports) != len(inputs):
            raise InvalidModelError(f"the op takes {len(ports)} inputs, not {len(inputs)}")
        if not rule.passes_handles:
            inputs = [value if port.is_ref else self.dereference(value) for port, value in zip(ports, inputs)]
            _check_dtypes(signature, inputs, node.attrs)
        outputs = self.apply(signature, rule, inputs, node.attrs)
        if len(outputs) != node.output_count:
            raise InvalidModelError(f"the node has {node.output_count} outputs, but its op gives {len(outputs)}")
        return [self._with_recorded_rank(node, port, value) for port, value in enumerate(outputs)]

    def _with_recorded_rank(self, node: Node, port: int, value: Value) -> Value:
        """TensorFlow often noted a rank that a deferred node hides; with it, the nodes that follow can compile."""
        if isinstance(value.type, TensorType) and not value.is_ranked and value.node is not None:
            recorded = node.attr("_output_shapes", ())
            if isinstance(recorded, tuple) and port < len(recorded) and isinstance(recorded[port], tuple):
                return self.with_rank(value, len(recorded[port]))
        return value


_PORTS_OF_UNKNOWN_OP = 64


def flattened(values: Any) -> Iterator[Value]:
    if isinstance(values, Value):
        yield values
    elif values is not None:
        for item in values:
            yield from flattened(item)


def grouped(signature: OpSignature, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[Any]:
    remaining = iter(inputs)
    return [
        [next(remaining) for _ in range(port.count(attrs))] if port.is_list else next(remaining)
        for port in signature.inputs
    ]


def port_dtypes(port: Argument, attrs: Mapping[str, Any]) -> Sequence[DType]:
    if port.type_list_attr:
        return attrs[port.type_list_attr]
    return [attrs[port.type_attr] if port.type_attr else tensors.numpy_dtype(port.type)] * port.count(attrs)


def _check_dtypes(signature: OpSignature, inputs: Sequence[Value], attrs: Mapping[str, Any]) -> None:
    wanted = [(port.name, dtype) for port in signature.inputs for dtype in port_dtypes(port, attrs)]
    for (name, dtype), value in zip(wanted, inputs):
        if isinstance(value.type, TensorType) and value.dtype != dtype:
            raise InvalidModelError(f"the input '{name}' must be {dtypes.name_of(dtype)}, but it is {value.type}")
