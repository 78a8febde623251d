"""Variables that nothing writes, turned into constants wherever their handles go: into calls, branches and loops."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from unflow.core import limits
from unflow.core.dtypes import Array
from unflow.core.errors import LimitError
from unflow.formats import tensors
from unflow.graph import Function, FunctionRef, Graph, Node, Tensor
from unflow.graph.order import needed
from unflow.transforms.inline import CALLS, resolve
from unflow.transforms.wiring import Names, constant

_PASSING = ("Identity", "Enter", "Exit", "NextIteration", "Switch", "_SwitchN", "Merge")
_BRANCHES = {"If": ("then_branch", "else_branch"), "Case": ("branches",)}
# What TensorFlow noted about a node's handles, which no longer holds for values.
_STALE = ("_output_shapes", "_handle_dtypes", "_handle_shapes", "_read_only_resource_inputs", "_class")

Carried = dict[Tensor, str]  # the variable that each handle stands for


def with_constants(graph: Graph, variables: Mapping[str, str], values: Mapping[str, Array]) -> tuple[Graph, set[str]]:
    """`variables` gives the slot of each variable node, and `values` that of each slot that may become a constant.

    Also returns the slots that did.
    """
    values = dict(values)
    while True:
        rewriter = _Rewriter(graph, variables, values)
        nodes, _ = rewriter.rewrite(needed(graph.nodes, (), graph.nodes), {}, graph.nodes, is_top=True)
        if not rewriter.blocked:
            return graph.with_nodes(nodes, rewriter.library), set(values)
        values = {slot: value for slot, value in values.items() if slot not in rewriter.blocked}


class _Rewriter:
    def __init__(self, graph: Graph, variables: Mapping[str, str], values: Mapping[str, Array]) -> None:
        self.library = graph.functions.copy()
        self.variables, self.values = variables, values
        self.blocked: set[str] = set()  # written, or used in a way that a value cannot stand in for
        self._types = {slot: graph.nodes[name].raw_attr("dtype").type for name, slot in variables.items()}
        self._specialized: dict[object, tuple[FunctionRef, list[str | None]]] = {}
        self._depth = 0

    def rewrite(
        self, nodes: Iterable[Node], carried: Carried, taken: Iterable[str], is_top: bool = False
    ) -> tuple[list[Node], Carried]:
        names, result = Names(taken), []
        for node in nodes:
            slots = [carried.get(tensor) for tensor in node.inputs]
            outputs: Sequence[str | None] = ()
            if is_top and (slot := self.variables.get(node.name, "")) in self.values:
                value = constant(self.library, node.name, self.values[slot], self._types[slot], node.controls)
                changed, outputs = [value.replace(device=node.device)], [slot]
            elif any(slots):
                changed, outputs = self._user(node.with_attrs({}, _STALE), slots, names)
            else:
                changed = [node]
            result += changed
            carried.update((Tensor(node.name, port), slot) for port, slot in enumerate(outputs) if slot)
        return result, carried

    def _user(self, node: Node, slots: list[str | None], names: Names) -> tuple[list[Node], Sequence[str | None]]:
        node.proto.ClearField("experimental_type")
        op = node.op.removeprefix("Ref").removeprefix("Stateless")
        slot = next(filter(None, slots))
        is_handle = node.signature is not None and tensors.dtype_enum("resource") in node.types_of(
            node.signature.inputs
        )
        if op in _PASSING and (is_handle or node.op.startswith("Ref")):
            if op == "Merge" and any(other != slot for other in slots[1:] if other or slots[0] != slot):
                self.blocked.update(filter(None, slots))
            count = 1 if op == "Merge" else node.output_count or 0
            return [node.replace(op=op).with_attrs({"T": self._types[slot]})], [slot] * count
        if not is_handle:  # a v1 variable, which most ops read without being asked to
            ports = [
                port for port in (node.signature.inputs if node.signature else ()) for _ in range(node.length_of(port))
            ]
            if op != "IsVariableInitialized":
                self.blocked.update(slot for slot, port in zip(slots, ports) if slot and port.is_ref)
                return [node], ()
        if op == "IdentityN":
            return [node.with_attrs({"T": self._retyped(node, "T", slots)})], slots
        if op in CALLS or node.op in self.library:
            return self._call(node, slots)
        if op in _BRANCHES:
            return self._conditional(node, _BRANCHES[op], slots[1:])
        if op == "While":
            return self._loop(node, slots)
        return self._reader(node, slot, names), ()

    def _reader(self, node: Node, slot: str, names: Names) -> list[Node]:
        def instead(op: str, inputs: Sequence[Tensor], **attrs: object) -> Node:
            return Node.create(self.library, node.name, op, inputs, attrs, node.controls).replace(device=node.device)

        def beside(value: Array) -> Node:  # waits for the variable, so that it is in the same frame and branch
            return constant(self.library, names.fresh(f"{node.name}/value"), value, controls=[source.name])

        enum = self._types[slot]
        source = Node.create(
            self.library, names.fresh(f"{node.name}/variable"), "Identity", node.inputs[:1], {"T": enum}
        )
        if node.op == "ReadVariableOp":
            return [instead("Identity", node.inputs, T=enum)]
        if node.op == "VariableShape":
            return [instead("Shape", node.inputs, T=enum, out_type=node.raw_attr("out_type"))]
        if node.op == "ResourceGatherNd":
            return [instead("GatherNd", node.inputs, Tparams=enum, Tindices=node.raw_attr("Tindices"))]
        if node.op == "ResourceGather" and (batch_dims := node.attrs["batch_dims"]) >= 0:
            axis = beside(np.array(batch_dims, np.int32))
            types = {"Tparams": enum, "Tindices": node.raw_attr("Tindices"), "Taxis": "int32"}
            batched = {"batch_dims": batch_dims} if batch_dims else {}
            return [source, axis, instead("GatherV2", [*node.inputs, Tensor(axis.name)], **types, **batched)]
        if node.op in ("VarIsInitializedOp", "IsVariableInitialized"):
            true = beside(np.array(True))
            return [source, true, instead("Identity", [Tensor(true.name)], T="bool")]
        if node.op == "DisableCopyOnRead":
            return [instead("Identity", node.inputs, T=enum)]
        self.blocked.add(slot)
        return [node]

    def _call(self, node: Node, slots: list[str | None]) -> tuple[list[Node], Sequence[str | None]]:
        if node.op in self.library:
            reference, outputs = self._specialize(node, FunctionRef(node.op, node.attrs), slots)
            return [node.with_attrs({}, node.attrs).replace(op=reference.name)], outputs
        reference, outputs = self._specialize(node, node.attrs["f"], slots)
        types = {"Tin": self._retyped(node, "Tin", slots), "Tout": self._retyped(node, "Tout", outputs)}
        return [node.with_attrs({"f": reference, **types})], outputs

    def _conditional(
        self, node: Node, attrs: Sequence[str], slots: list[str | None]
    ) -> tuple[list[Node], Sequence[str | None]]:
        references = node.attrs["branches"] if "branches" in attrs else [node.attrs[name] for name in attrs]
        branches = [self._specialize(node, reference, slots) for reference in references]
        outputs = branches[0][1]
        for given in zip(*(results for _, results in branches)):
            self.blocked.update(filter(None, given) if len(set(given)) > 1 else ())
        functions = [reference for reference, _ in branches]
        changes: dict[str, object] = {"branches": functions} if "branches" in attrs else dict(zip(attrs, functions))
        changes |= {"Tin": self._retyped(node, "Tin", slots), "Tout": self._retyped(node, "Tout", outputs)}
        return [node.with_attrs(changes | self._reshaped(node, outputs))], outputs

    def _loop(self, node: Node, slots: list[str | None]) -> tuple[list[Node], Sequence[str | None]]:
        condition, _ = self._specialize(node, node.attrs["cond"], slots)
        body, outputs = self._specialize(node, node.attrs["body"], slots)
        for before, after in zip(slots, outputs):
            self.blocked.update(filter(None, (before, after)) if before != after else ())
        changes = {"cond": condition, "body": body, "T": self._retyped(node, "T", slots)}
        return [node.with_attrs(changes | self._reshaped(node, slots))], slots

    def _specialize(
        self, caller: Node, reference: FunctionRef, slots: list[str | None]
    ) -> tuple[FunctionRef, list[str | None]]:
        """A copy of the function that takes values for these arguments, and the variables among its results."""
        key = (reference.name, repr(reference.attrs), tuple(slots))
        if key not in self._specialized:
            if self._depth == limits.MAX_CALL_DEPTH:
                raise caller.error(f"is in calls nested more than {limits.MAX_CALL_DEPTH} deep", LimitError)
            function = resolve(caller, reference, self.library)
            arguments = function.argument_tensors
            body = needed(function.nodes, function.results, function.control_results, set(arguments))
            self._depth += 1
            carried = {argument: slot for argument, slot in zip(arguments, slots) if slot}
            nodes, carried = self.rewrite(body, carried, [*function.nodes, *(argument.node for argument in arguments)])
            self._depth -= 1
            outputs = [carried.get(result) for result in function.results]
            name = self.library.unused_name(f"{function.name}_frozen")
            parameters = zip(
                (argument.node for argument in arguments), self._with_types(function.argument_types, slots)
            )
            results = list(zip(function.results, self._with_types(function.result_types, outputs)))
            self.library.add(Function.create(self.library, name, parameters, nodes, results, function.control_results))
            self._specialized[key] = FunctionRef(name), outputs
        return self._specialized[key]

    def _retyped(self, node: Node, attr: str, slots: Sequence[str | None]) -> list[int]:
        return self._with_types(node.raw_attr(attr).list.type, slots)

    def _with_types(self, types: Iterable[int], slots: Sequence[str | None]) -> list[int]:
        return [self._types[slot] if slot else enum for enum, slot in zip(types, slots)]

    def _reshaped(self, node: Node, slots: Sequence[str | None]) -> dict[str, object]:
        shapes = zip(node.attrs["output_shapes"], slots)
        return {"output_shapes": [self.values[slot].shape if slot else shape for shape, slot in shapes]}
