"""A model without its checkpoint and vocabulary files: their content moves into the graph."""

from collections.abc import Mapping
from dataclasses import replace

from unflow.core.dtypes import Array
from unflow.core.errors import UnflowError, UnsupportedError
from unflow.graph import Graph, Node, Tensor
from unflow.ops.lowering import Lowering
from unflow.ops.registry import rules
from unflow.ops.state import PART, Stored, handle_type
from unflow.transforms.constants import with_constants
from unflow.transforms.inline import inline_calls, tidy
from unflow.transforms.package import VARIABLES, Package, is_table
from unflow.transforms.wiring import Names, constant


def freeze(package: Package, stored: Stored) -> Package:
    """Inline the calls, and make a constant of each variable that no signature writes.

    The tables and the other variables get init ops that fill them from constants. `stored` is the model's state.
    """
    package = replace(package, init_ops=(), saver=None).pruned()
    package = package.with_graph(inline_calls(package.graph)).pruned()
    graph, inner = _with_inner_resources(package.graph)
    slots = _slots(graph, stored)
    variables = {name: slot for name, slot in slots.items() if graph.nodes[name].op in VARIABLES}
    # A variable that is fed, or that a function makes for itself, stays a variable.
    staying = {slots[name] for name in (*inner, *(tensor.node for tensor in package.feeds)) if name in slots}
    candidates = {
        slot: stored.values[slot] for slot in variables.values() if slot in stored.values and slot not in staying
    }
    graph, frozen = with_constants(graph, variables, candidates)

    filler = _Filler(graph, stored.values)
    for slot, name in {slot: name for name, slot in slots.items() if slot not in frozen}.items():
        filler.fill(graph.nodes[name], slot)
    graph = graph.with_nodes([*graph.nodes.values(), *filler.nodes])
    graph = tidy(graph, package.kept, filler.init_ops, set(package.feeds))
    return replace(package, graph=graph, init_ops=tuple(filler.init_ops)).pruned()


def self_contained(package: Package) -> Package:
    """A frozen model for a bare GraphDef, which has no init ops: each use of a table first waits for its filling."""
    graph = package.graph
    inner = [node for function in graph.functions.values() for node in function.unwired_nodes()]
    for node in (*graph.nodes.values(), *inner):
        changes_state = node.op in rules() and rules()[node.op].writes and node.name not in package.init_ops
        if node.op in VARIABLES or (changes_state and package.init_ops):
            raise _needs_saved_model(node, "holds or changes state, or has no value in the checkpoint")
    for node in filter(is_table, inner):
        raise _needs_saved_model(node, "makes a table inside a function")
    for tensor in package.assets:
        raise _needs_saved_model(graph.nodes[tensor.node], "is the path of an asset")
    fills = {graph.nodes[name].inputs[0].node: name for name in package.init_ops}
    nodes = [
        node.replace(controls=(*node.controls, *waits))
        if (waits := {fills[tensor.node] for tensor in node.inputs if tensor.node in fills} - {node.name})
        else node
        for node in graph.nodes.values()
    ]
    return replace(package, graph=graph.with_nodes(nodes), init_ops=())


def _needs_saved_model(node: Node, reason: str) -> UnflowError:
    return node.error(f"{reason}, which a frozen graph cannot express; write a SavedModel", UnsupportedError)


def _with_inner_resources(graph: Graph) -> tuple[Graph, list[str]]:
    """Add a twin for each shared resource that a function names, so that an init op can reach it."""
    names = Names(graph.nodes)
    twins = [
        node.replace(name=names.fresh(node.name))
        for function in graph.functions.values()
        for node in function.unwired_nodes()
        if (node.op in VARIABLES or is_table(node)) and node.attr("shared_name") and not node.proto.input
    ]
    return graph.with_nodes([*graph.nodes.values(), *twins]), [twin.name for twin in twins]


def _slots(graph: Graph, stored: Stored) -> dict[str, str]:
    """Where the lowering keeps the state of each variable and table."""
    resources = [node.replace(controls=()) for node in graph.nodes.values() if node.op in VARIABLES or is_table(node)]
    b = Lowering(graph.functions, stored)
    nodes = graph.nodes | {node.name: node for node in resources}
    handles = b.run(nodes, {}, [Tensor(node.name) for node in resources])
    for handle in handles:
        b.state.slot(handle)  # raises if it could not be initialized
    slots = {node.name: handle_type(handle).slot for node, handle in zip(resources, handles)}
    for node in graph.nodes.values():
        if node.name not in slots and not node.inputs and _is_foreign_resource(node):
            raise node.error("holds state of a kind that cannot be frozen", UnsupportedError)
    return slots


def _is_foreign_resource(node: Node) -> bool:
    return node.attr("shared_name") is not None and node.op not in rules()


class _Filler:
    def __init__(self, graph: Graph, values: Mapping[str, Array]) -> None:
        self.library, self.values, self.names = graph.functions, values, Names(graph.nodes)
        self.nodes: list[Node] = []
        self.init_ops: list[str] = []

    def fill(self, resource: Node, slot: str) -> None:
        if slot in self.values and resource.op in VARIABLES:
            op, attr = ("AssignVariableOp", "dtype") if resource.op == "VarHandleOp" else ("Assign", "T")
            self._add(resource, op, {attr: (self.values[slot], resource.raw_attr("dtype").type)})
        elif f"{slot}{PART}keys" in self.values:
            keys, values = self.values[f"{slot}{PART}keys"], self.values[f"{slot}{PART}values"]
            key_type, value_type = resource.raw_attr("key_dtype").type, resource.raw_attr("value_dtype").type
            if keys.dtype != resource.attrs["key_dtype"]:
                raise resource.error("has vectors as keys, and cannot be frozen", UnsupportedError)
            op = "LookupTableInsert" if resource.op.startswith("Mutable") else "InitializeTable"
            types = ("Tin", "Tout") if resource.op.startswith("Mutable") else ("Tkey", "Tval")
            operands = dict(zip(types, [(keys, key_type), (values, value_type)]))
            self._add(resource, op + "V2" * resource.op.endswith("V2"), operands)

    def _add(self, resource: Node, op: str, operands: dict[str, tuple[Array, int]]) -> None:
        values = [constant(self.library, self.names.fresh(f"{resource.name}/stored"), *v) for v in operands.values()]
        inputs = [Tensor(node.name) for node in (resource, *values)]
        types = {attr: enum for attr, (_, enum) in operands.items()}
        self.init_ops.append(self.names.fresh(f"{resource.name}/fill"))
        self.nodes += [*values, Node.create(self.library, self.init_ops[-1], op, inputs, types)]
