"""The frames of v1 loops, turned into While nodes, innermost first."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from unflow.core import limits
from unflow.core.errors import LimitError, UnsupportedError
from unflow.graph import Function, Node, Tensor
from unflow.graph.order import BACK_EDGES, needed
from unflow.transforms.branches import MERGES, SWITCHES, passing, structure_branches
from unflow.transforms.wiring import Scope, rewired

_ENTERS = ("Enter", "RefEnter")
_EXITS = ("Exit", "RefExit")
# Stateful, but giving the same result when the body repeats what the condition has just computed.
_READS = ("ReadVariableOp", "ResourceGather", "TensorArrayReadV3", "TensorArraySizeV3", "LookupTableFindV2", "Assert")


@dataclass(eq=False)
class _Frame:
    parent: _Frame | None
    depth: int
    nodes: dict[str, Node] = field(default_factory=dict)  # with its Enter and Exit nodes
    children: dict[bytes, _Frame] = field(default_factory=dict)


def structure_loops(
    scope: Scope, nodes: list[Node], fetches: Sequence[Tensor], targets: Sequence[str], fed: Container[Tensor]
) -> list[Node]:
    root = _frames(nodes, fed)
    inside = {node.name for node in nodes} - {*root.nodes, *(n.name for f in root.children.values() for n in _exits(f))}
    for name in (*(tensor.node for tensor in fetches if tensor not in fed), *targets):
        if name in inside:
            raise UnsupportedError(f"'{name}' is inside a loop, so it cannot be fetched")
    return needed(_collapsed(scope, root), fetches, targets, fed)


def _exits(frame: _Frame) -> list[Node]:
    return [node for node in frame.nodes.values() if node.op in _EXITS]


def _frames(nodes: list[Node], fed: Container[Tensor]) -> _Frame:
    root = _Frame(None, 0)
    frame_of_outputs: dict[str, _Frame] = {}
    present = {node.name for node in nodes}
    for node in nodes:
        sources = [*(tensor.node for tensor in node.inputs if tensor not in fed), *node.controls]
        frames = {frame_of_outputs[name] for name in sources if name in frame_of_outputs}
        if any(tensor in fed for tensor in node.inputs) or not present.issuperset(node.controls):
            frames.add(root)
        if len(frames) > 1:
            raise node.error("has inputs from different loops, or is fed inside a loop")
        frame = frames.pop() if frames else root
        if node.op in _ENTERS:
            if frame.depth == limits.MAX_CALL_DEPTH:
                raise node.error(f"is in loops nested more than {limits.MAX_CALL_DEPTH} deep", LimitError)
            frame = frame.children.setdefault(node.attrs["frame_name"], _Frame(frame, frame.depth + 1))
        frame.nodes[node.name] = node
        if node.op in _EXITS or node.op in BACK_EDGES:
            if frame.parent is None:
                raise node.error("is in no loop")
            frame = frame.parent if node.op in _EXITS else frame
        frame_of_outputs[node.name] = frame
    return root


def _collapsed(scope: Scope, frame: _Frame) -> dict[str, Node]:
    """The frame's nodes, with a While node in place of each loop inside it."""
    nodes = dict(frame.nodes)
    for name, child in frame.children.items():
        loop = _Loop(scope, name.decode(errors="replace"), _collapsed(scope, child))
        nodes.update((node.name, node) for node in loop.structured())
    return nodes


class _Loop:
    """Once the Merge nodes read arguments and the other loop nodes only pass values on, a frame is a plain graph.

    Its condition, its body and what it computes on the way out are three cuts of that graph.
    """

    def __init__(self, scope: Scope, name: str, nodes: dict[str, Node]) -> None:
        self.scope = scope
        self.name = name.removesuffix("/while_context")
        self.nodes = nodes
        self.initial: dict[Tensor, Tensor] = {}  # by argument
        self.next: dict[Tensor, Tensor] = {}
        self.controls: dict[str, None] = {}

    def structured(self) -> list[Node]:
        conditions = [node for node in self.nodes.values() if node.op == "LoopCond"]
        if len(conditions) != 1:
            raise UnsupportedError(f"the loop '{self.name}' has {len(conditions)} LoopCond nodes, where one is needed")
        condition = Tensor(conditions[0].name)
        exits = [Tensor(node.name) for node in self.nodes.values() if node.op in _EXITS]
        plain = self._plain(condition)
        cuts = [needed(plain, results, (), self.initial) for results in ([condition], self.next.values(), exits)]
        self._check_repeats(*cuts)

        scope = self.scope
        attrs = {
            "T": [scope.type_of(argument) for argument in self.initial],
            "cond": self._function("loop_condition", cuts[0], [condition]),
            "body": self._function("loop_body", cuts[1], list(self.next.values())),
        }
        name = scope.names.fresh(self.name)
        loop = scope.define(Node.create(scope.library, name, "While", self.initial.values(), attrs, self.controls))
        final = {argument: Tensor(name, index) for index, argument in enumerate(self.initial)}
        return [loop, *(rewired(node, final) for node in cuts[2])]

    def _plain(self, condition: Tensor) -> dict[str, Node]:
        plain: dict[str, Node] = {}
        switched: dict[Tensor, Tensor] = {}
        for node in self.nodes.values():
            if node.op in _ENTERS:
                self.controls.update(dict.fromkeys(node.controls))
                if node.attrs["is_constant"]:
                    plain[node.name] = passing(node.replace(controls=()), self._variable(node, None))
            elif node.op in MERGES and (steps := self._inputs_among(node, BACK_EDGES)):
                entries = self._inputs_among(node, _ENTERS)
                if (len(entries), len(steps), len(node.inputs)) != (1, 1, 2):
                    raise node.error("does not join one Enter and one NextIteration", UnsupportedError)
                plain[node.name] = passing(node, self._variable(entries[0], Tensor(steps[0].name)))
            elif node.op in SWITCHES and node.inputs[1:] == (condition,):
                plain[node.name] = passing(node)
                switched[Tensor(node.name, 1)] = Tensor(node.name, 0)
            elif node.op in _EXITS or node.op in BACK_EDGES:
                plain[node.name] = passing(node)
            elif node.op == "LoopCond":
                plain[node.name] = node.replace(op="EnsureShape").with_attrs({"T": "bool", "shape": ()})
            else:
                plain[node.name] = node
        # A control edge from a variable's Enter only says that the loop has begun.
        begun = self.nodes.keys() - plain.keys()
        for name, node in plain.items():
            if any(tensor.node in begun for tensor in node.inputs):
                raise node.error("reads a value that only the loop's first round has", UnsupportedError)
            plain[name] = rewired(node, switched).replace(controls=tuple(c for c in node.controls if c not in begun))
        return plain

    def _inputs_among(self, node: Node, ops: Container[str]) -> list[Node]:
        sources = [self.nodes.get(tensor.node) for tensor in node.inputs]
        return [source for source in sources if source and source.op in ops]

    def _variable(self, enter: Node, step: Tensor | None) -> Tensor:
        if len(enter.inputs) != 1:
            raise enter.error("must have one input")
        argument = self.scope.argument(enter.output_types[0])
        self.initial[argument], self.next[argument] = enter.inputs[0], step or argument
        return argument

    def _check_repeats(self, condition: list[Node], body: list[Node], ending: list[Node]) -> None:
        repeated = {node.name for node in (*body, *ending)}
        for node in condition:
            if node.name in repeated and node.op not in _READS and node.signature and node.signature.stateful:
                raise node.error("has effects, and serves both a loop's condition and its body", UnsupportedError)

    def _function(self, stem: str, nodes: list[Node], results: list[Tensor]) -> str:
        scope = self.scope
        nodes = structure_branches(scope, nodes, results, (), self.initial)
        arguments = [(argument.node, enum) for argument, enum in scope.typed(self.initial)]
        name = scope.library.unused_name(stem)
        effects = [node.name for node in nodes if node.signature and node.signature.stateful]
        scope.library.add(Function.create(scope.library, name, arguments, nodes, scope.typed(results), effects))
        return name
