"""Functions, and the library that holds a graph's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from unflow.core.dtypes import DType
from unflow.core.errors import InvalidModelError, UnflowError
from unflow.formats import schema, tensors
from unflow.formats.schema import Message
from unflow.graph import attrs as attr_values
from unflow.graph import registry
from unflow.graph.node import Node, Tensor, by_name
from unflow.graph.signature import OpSignature

# The version of the GraphDef format that new graphs declare.
PRODUCER = 1882


class Library(Mapping[str, "Function"]):
    """What a graph's op names mean: its functions, TensorFlow's ops, and the custom ops that its file describes."""

    def __init__(
        self, functions: Iterable[Message] = (), producer: int = PRODUCER, described_ops: Iterable[Message] = ()
    ) -> None:
        self.producer = producer
        self._functions = {proto.signature.name: Function(proto, self) for proto in functions}
        self._described_ops = {op.name: op for op in described_ops}
        self._signatures: dict[str, OpSignature] = {}

    def __getitem__(self, name: str) -> Function:
        return self._functions[name]

    def __contains__(self, name: object) -> bool:
        return name in self._functions

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def signature(self, op: str) -> OpSignature | None:
        signature = self._signatures.get(op)
        if signature is None:
            signature = self[op].signature if op in self else registry.lookup(op)
            if signature is None and op in self._described_ops:
                signature = OpSignature(self._described_ops[op])
            if signature is not None:
                self._signatures[op] = signature
        return signature

    def add(self, function: Function) -> None:
        """Add a function, or replace the one of its name."""
        self._functions[function.name] = function
        self._signatures.pop(function.name, None)

    def copy(self, names: Iterable[str] | None = None) -> Library:
        """A library with these functions, or all, that can be added to without changing this one."""
        copy = Library((), self.producer)
        copy._described_ops = self._described_ops
        copy._functions = {name: self[name] for name in (self if names is None else names)}
        return copy

    def reachable(self, nodes: Iterable[Node]) -> list[str]:
        """The functions that these nodes call, directly or not."""
        found: dict[str, None] = {}
        pending = list(nodes) if self else []
        while pending:
            for name in pending.pop().called_functions():
                if name in self and name not in found:
                    found[name] = None
                    pending += self[name].unwired_nodes()
        return list(found)

    def unused_name(self, stem: str) -> str:
        name, number = stem, len(self)
        while self.signature(name) is not None:
            name, number = f"{stem}_{number}", number + 1
        return name


class Function:
    """A function's body, decoded on first use. An argument is `Tensor(name, 0)`, and is not among the nodes."""

    def __init__(self, proto: Message, library: Library) -> None:
        self._proto = proto
        self._is_built = False
        self.library = library
        self.name: str = proto.signature.name

    @classmethod
    def create(
        cls,
        library: Library,
        name: str,
        arguments: Iterable[tuple[str, int]],
        nodes: Iterable[Node],
        results: Sequence[tuple[Tensor, int]],
        control_results: Iterable[str] = (),
    ) -> Function:
        """A new function. Each argument and result comes with its DataType number."""
        proto = schema.FunctionDef(signature={"name": name})
        for argument, enum in arguments:
            proto.signature.input_arg.add(name=argument, type=enum)
        for index, (_, enum) in enumerate(results):
            proto.signature.output_arg.add(name=f"result_{index}", type=enum)
        return cls(proto, library).with_body(nodes, [tensor for tensor, _ in results], control_results)

    def with_body(
        self, nodes: Iterable[Node], results: Iterable[Tensor], control_results: Iterable[str] = ()
    ) -> Function:
        """A function with the same name and signature, and another body."""
        function = Function(self._proto, self.library)
        function._is_built = True
        function.nodes, function.results = by_name(nodes), tuple(results)
        function.control_results = tuple(control_results)
        return function

    def __repr__(self) -> str:
        return f"<Function '{self.name}'>"

    @cached_property
    def signature(self) -> OpSignature:
        return OpSignature(self._proto.signature)

    @property
    def is_template(self) -> bool:
        """Whether the function has attributes, which `instantiate` must fill in before its body is read."""
        return bool(self.signature.attrs)

    @cached_property
    def argument_types(self) -> tuple[int, ...]:
        return tuple(tensors.without_ref(argument.type) for argument in self.signature.inputs)

    @cached_property
    def result_types(self) -> tuple[int, ...]:
        return tuple(tensors.without_ref(result.type) for result in self.signature.outputs)

    @cached_property
    def arguments(self) -> tuple[tuple[str, DType], ...]:
        return tuple((argument.name, tensors.numpy_dtype(argument.type)) for argument in self.signature.inputs)

    @cached_property
    def argument_tensors(self) -> tuple[Tensor, ...]:
        return tuple(Tensor(argument.name, 0) for argument in self.signature.inputs)

    @cached_property
    def nodes(self) -> dict[str, Node]:
        try:
            nodes = by_name(self.unwired_nodes())
            self._ports = _Ports(nodes)
            for node in nodes.values():
                inputs: list[Tensor] = []
                controls = []
                for text in node.proto.input:
                    if text.startswith("^"):
                        controls.append(text[1:])
                    else:
                        inputs += self._ports.resolve(text)
                node.inputs, node.controls = tuple(inputs), tuple(controls)
        except UnflowError as error:
            raise error.add_context(f"in function '{self.name}'") from None
        return nodes

    @cached_property
    def ops(self) -> frozenset[str]:
        return frozenset([node.op for node in (self.nodes.values() if self._is_built else self._proto.node_def)])

    def unwired_nodes(self) -> list[Node]:
        """The nodes, perhaps without their inputs. This works on a template and on a damaged body too."""
        if self._is_built:
            return list(self.nodes.values())
        return [Node(proto, self.library) for proto in self._proto.node_def]

    @cached_property
    def results(self) -> tuple[Tensor, ...]:
        self.nodes  # noqa: B018
        results: list[Tensor] = []
        for output in self.signature.outputs:
            resolved = self._ports.resolve(self._proto.ret[output.name]) if output.name in self._proto.ret else []
            if len(resolved) != 1:
                raise InvalidModelError(f"function '{self.name}' does not say which tensor its '{output.name}' is")
            results += resolved
        return tuple(results)

    @cached_property
    def control_results(self) -> tuple[str, ...]:
        return tuple(sorted(self._proto.control_ret.values()))

    def attr(self, name: str, default: Any = None) -> Any:
        return attr_values.decode(self._proto.attr[name]) if name in self._proto.attr else default

    def instantiate(self, attrs: Mapping[str, Any]) -> Function:
        """The function with values for its placeholders, and with one argument for each tensor of a list."""
        if not self.is_template:
            return self
        from unflow.graph.templates import instantiate

        return instantiate(self, attrs)

    def to_proto(self) -> Message:
        if not self._is_built:
            return self._proto
        proto = schema.FunctionDef(signature=self._proto.signature)
        proto.attr.MergeFrom(self._proto.attr)
        proto.arg_attr.MergeFrom(self._proto.arg_attr)
        ports = _Ports(self.nodes)
        for node in self.nodes.values():
            node.write(proto.node_def.add(), map(ports.spell, node.inputs), self.nodes)
            proto.signature.is_stateful |= node.signature is None or node.signature.stateful
        for output, result in zip(self.signature.outputs, self.results):
            proto.ret[output.name] = ports.spell(result)
        proto.signature.control_output[:] = self.control_results
        proto.control_ret.update(zip(self.control_results, self.control_results))
        return proto


class _Ports:
    """Translates between flat ports and a function body's spelling of them: `node:output:index`."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self._ranges: dict[str, dict[str, range]] = {}

    def _outputs(self, node: Node) -> dict[str, range]:
        if node.name not in self._ranges:
            ranges, start = {}, 0
            for output in node.signature.outputs if node.signature else ():
                ranges[output.name] = range(start, start := start + node.length_of(output))
            self._ranges[node.name] = ranges
        return self._ranges[node.name]

    def resolve(self, text: str) -> list[Tensor]:
        name, _, rest = text.partition(":")
        output, _, index = rest.partition(":")
        node = self._nodes.get(name)
        if node is None or not rest or rest.isdecimal():
            return [Tensor.parse(text) if node is not None or rest.isdecimal() else Tensor(name, 0)]
        if node.signature is None:  # it cannot run, but the error should name the op
            return [Tensor(name, Tensor.parse(rest).port)]
        ports = self._outputs(node).get(output)
        if ports is not None and not index:
            return [Tensor(name, port) for port in ports]
        if ports is None or not index.isdecimal() or len(index) > 9 or int(index) >= len(ports):
            raise node.error(f"has no output '{rest}'")
        return [Tensor(name, ports[int(index)])]

    def spell(self, tensor: Tensor) -> str:
        node = self._nodes.get(tensor.node)
        if node is None:
            return tensor.node
        for output, ports in self._outputs(node).items():
            if tensor.port in ports:
                return f"{node.name}:{output}:{tensor.port - ports.start}"
        raise node.error(f"has no output {tensor.port}" if node.signature else "has an unknown op: declare it first")
