"""Every structural fault of a graph, found in one pass."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from unflow.core.errors import UnflowError
from unflow.formats import tensors
from unflow.formats.schema import Message
from unflow.graph import attrs as attr_values
from unflow.graph.graph import read_library, read_nodes
from unflow.graph.library import Function, Library
from unflow.graph.node import Node, Tensor
from unflow.graph.order import BACK_EDGES, describe_cycle
from unflow.graph.signature import Attribute


class Fault(NamedTuple):
    kind: str
    message: str
    node: str = ""
    function: str = ""

    def __str__(self) -> str:
        return self.message + (f", in function '{self.function}'" if self.function else "")


def verify(graph_def: Message, described_ops: Iterable[Message] = ()) -> list[Fault]:
    """Takes the message, since a Graph cannot hold all that can be wrong with one. An unknown op is no fault."""
    library = read_library(graph_def, described_ops)
    nodes = list(read_nodes(graph_def, library))
    faults = [
        *_duplicates("nodes", [node.name for node in nodes]),
        *_duplicates("functions", [function.signature.name for function in graph_def.library.function]),
        *_Body(library, {node.name: node for node in nodes}, {}).faults(),
    ]
    for function in library.values():
        if not function.is_template:
            found = _guarded("function", "", partial(_function_faults, function))
            faults += [fault._replace(function=function.name) for fault in found]
    return list(dict.fromkeys(faults))


def node_faults(node: Node, nodes: Mapping[str, Node]) -> Iterable[Fault]:
    """The faults that one more node would bring into a graph."""
    return _Body(node.library, nodes, {}).faults_of(node)


def _duplicates(what: str, names: list[str]) -> Iterator[Fault]:
    for name, count in Counter(names).items():
        if count > 1:
            yield Fault("duplicate", f"{count} {what} are named '{name}'", name)


def _guarded(kind: str, node: str, find: Callable[[], Iterable[Fault]]) -> Iterator[Fault]:
    try:
        yield from find()
    except UnflowError as error:
        yield Fault(kind, error.message, node)


def _function_faults(function: Function) -> Iterator[Fault]:
    body = _Body(function.library, function.nodes, dict(zip(function.argument_tensors, function.argument_types)))
    yield from body.faults()
    for index, (result, declared) in enumerate(zip(function.results, function.result_types)):
        if not body.has(result):
            yield Fault("dangling", f"result {index} is '{result}', which does not exist")
        elif (actual := body.type_of(result)) not in (None, declared):
            yield Fault("type", f"result {index} is {_name(actual)}, but is declared {_name(declared)}")
    for name in function.control_results:
        if name not in function.nodes:
            yield Fault("dangling", f"the function must run '{name}', which does not exist")


class _Body:
    def __init__(self, library: Library, nodes: Mapping[str, Node], arguments: Mapping[Tensor, int]) -> None:
        self.library, self.nodes, self.arguments = library, nodes, arguments
        self._types: dict[str, tuple[int, ...] | None] = {}

    def faults(self) -> Iterator[Fault]:
        for node in self.nodes.values():
            yield from self.faults_of(node)
        for cycle in _cycles(self.nodes):
            yield Fault("cycle", describe_cycle(cycle), cycle[0])

    def faults_of(self, node: Node) -> Iterable[Fault]:
        checks = {"dangling": self._edges, "attribute": _attributes, "type": self._inputs, "function": self._callees}
        faults: dict[str, Fault] = {}  # a bad attribute stops several checks with the same message
        for kind, check in checks.items():
            for fault in _guarded(kind, node.name, partial(_faults_of, kind, node, check)):
                faults.setdefault(fault.message, fault)
        return faults.values()

    def _output_types(self, name: str) -> tuple[int, ...] | None:
        if name not in self._types:
            try:
                self._types[name] = self.nodes[name].output_types
            except UnflowError:  # reported at that node
                self._types[name] = None
        return self._types[name]

    def has(self, tensor: Tensor) -> bool:
        if tensor.node not in self.nodes:
            return tensor in self.arguments
        types = self._output_types(tensor.node)
        return types is None or tensor.port < len(types)

    def type_of(self, tensor: Tensor) -> int | None:
        if tensor.node not in self.nodes:
            return self.arguments.get(tensor)
        types = self._output_types(tensor.node) or ()
        return types[tensor.port] if tensor.port < len(types) else None

    def _edges(self, node: Node) -> Iterator[str]:
        if not node.name or not node.op:
            yield "lacks a name or an op"
        for tensor in node.inputs:
            if not self.has(tensor):
                yield f"needs '{tensor}', which does not exist"
        for name in node.controls:
            if name not in self.nodes and Tensor(name) not in self.arguments:
                yield f"waits for '{name}', which does not exist"

    def _inputs(self, node: Node) -> Iterator[str]:
        wanted = node.types_of(node.signature.inputs) if node.signature else ()
        if node.signature and len(wanted) != len(node.inputs):
            yield f"has {len(node.inputs)} inputs, but its op takes {len(wanted)}"
            return
        for tensor, enum in zip(node.inputs, wanted):
            if (actual := self.type_of(tensor)) not in (None, enum):
                yield f"takes {_name(enum)}, but its input '{tensor}' is {_name(actual)}"

    def _callees(self, node: Node) -> Iterator[str]:
        for name in node.called_functions():
            if self.library.signature(name) is None:
                yield f"calls the function '{name}', which does not exist"
        for attr, (takes, gives) in _CONTRACTS.items():
            if node.op.endswith(("PartitionedCall", "If", "Case", "While")) and (given := node.attr(attr)):
                for reference in given if attr == "branches" else [given]:
                    function = self.library.get(reference.name)
                    if function and not function.is_template:
                        yield from _mismatch(node, takes, "arguments", function, function.argument_types)
                        yield from _mismatch(node, gives, "results", function, function.result_types)


# For each attribute that holds a function: the attributes with the types of its arguments and of its results.
_CONTRACTS = {
    **dict.fromkeys(("f", "then_branch", "else_branch", "branches"), ("Tin", "Tout")),
    "body": ("T", "T"),
    "cond": ("T", ""),
}


def _faults_of(kind: str, node: Node, check: Callable[[Node], Iterable[str]]) -> Iterator[Fault]:
    return (Fault(kind, node.error(problem).message, node.name) for problem in check(node))


def _mismatch(node: Node, attr: str, what: str, function: Function, actual: Sequence[int]) -> Iterator[str]:
    expected = tuple(map(tensors.without_ref, node.raw_attr(attr).list.type)) if attr else actual
    if expected != actual:
        wanted, found = (", ".join(map(_name, types)) for types in (expected, actual))
        yield f"expects the {what} ({wanted}) of '{function.name}', which has ({found})"


def _attributes(node: Node) -> Iterator[str]:
    declared = node.signature.attrs if node.signature else {}
    for name, attribute in declared.items():
        try:
            yield from _violations(attribute, node.raw_attr(name))
            node.attr(name)
        except UnflowError as error:
            yield error.message.removeprefix(node.error("").message)
    if node.op == "Const" and (held := node.raw_attr("value").tensor.dtype) != node.raw_attr("dtype").type:
        yield f"is declared {_name(node.raw_attr('dtype').type)}, but holds {_name(held)}"


def _violations(attribute: Attribute, value: Message) -> Iterator[str]:
    is_list, rules = attribute.kind.startswith("list("), attribute.proto
    field = attr_values.FIELDS.get(attribute.kind.removeprefix("list(").removesuffix(")"), "")
    items = getattr(value.list, field) if is_list else [getattr(value, field)]
    if rules.has_minimum and (len(items) if is_list else value.i) < rules.minimum:
        yield f"has less than {rules.minimum}{' items' * is_list} in the attribute '{attribute.name}'"
    if field in ("s", "type") and (allowed := getattr(rules.allowed_values.list, field)):
        spell: Callable[..., str] = _name if field == "type" else lambda text: repr(text.decode(errors="replace"))
        for item in items:
            if item not in allowed:
                choices = ", ".join(map(spell, allowed))
                yield f"has {spell(item)} in the attribute '{attribute.name}', which takes one of: {choices}"


def _name(enum: int | None) -> str:
    return tensors.type_name(enum or 0)


def _cycles(nodes: Mapping[str, Node]) -> Iterator[list[str]]:
    """Peel off what can run; from each node that is left, walking upstream ends in a cycle."""
    sources: dict[str, set[str]] = {}
    users = defaultdict(list)
    for name, node in nodes.items():
        upstream = {source for source in (*(tensor.node for tensor in node.inputs), *node.controls) if source in nodes}
        sources[name] = {s for s in upstream if not (node.op.endswith("Merge") and nodes[s].op in BACK_EDGES)}
        for source in sources[name]:
            users[source].append(name)
    ready = [name for name, waiting in sources.items() if not waiting]
    for name in ready:
        for user in users[name]:
            sources[user].discard(name)
            if not sources[user]:
                ready.append(user)
    visited: set[str] = set()
    for name in nodes:
        walk = []
        while sources[name] and name not in visited:
            visited.add(name)
            walk.append(name)
            name = min(sources[name])
        if name in walk:
            yield walk[walk.index(name) :]
