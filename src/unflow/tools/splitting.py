"""Cuts a signature into a numeric core that a format can hold, and the parts before and after it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unflow.compiler.frontend import Frontend
from unflow.compiler.pipeline import collector_paused
from unflow.compiler.signatures import reachable_nodes
from unflow.core import dtypes
from unflow.core.errors import UnsupportedError
from unflow.core.names import DEFAULT_SIGNATURE
from unflow.core.specs import TensorSpec
from unflow.graph import Node, Tensor
from unflow.graph.names import Names
from unflow.graph.order import needed
from unflow.graph.source import SignatureDef, TensorInfo
from unflow.ir.nodes import Origin, Value
from unflow.ir.types import TensorType
from unflow.tools.agreement import flat_specs
from unflow.tools.editing import Draft
from unflow.tools.ports import replaceable
from unflow.transforms.package import VARIABLES, is_table
from unflow.transforms.prune import placeholder
from unflow.transforms.wiring import constant, forward, rewired

BEFORE, CORE, AFTER = PARTS = ("before", "core", "after")

Shapes = Mapping[str, Sequence[int | None]]
Blocked = Callable[[Frontend], Iterable[Origin]]  # the nodes of a core that its format cannot hold


@dataclass(frozen=True)
class Split:
    """Each part reads values by name from the model's inputs and the earlier parts, and adds its own."""

    parts: dict[str, Draft]
    inputs: list[str]
    outputs: dict[str, str]  # the value behind each of the model's outputs
    values: dict[str, TensorSpec]

    def manifest(self, files: Mapping[str, tuple[str, str]]) -> dict[str, Any]:
        """`files` has the path and the format of each part."""
        signatures = {name: part.signatures[DEFAULT_SIGNATURE] for name, part in self.parts.items()}
        return {
            "inputs": self.inputs,
            "parts": [
                {"path": files[name][0], "format": files[name][1], "inputs": [*s.inputs], "outputs": [*s.outputs]}
                for name, s in signatures.items()
            ],
            "outputs": self.outputs,
            "values": {k: {"dtype": dtypes.name_of(v.dtype), "shape": v.shape} for k, v in self.values.items()},
        }


def plain_types(frontend: Frontend, shapes: Shapes | None = None) -> dict[Tensor, TensorSpec]:
    """The tensors outside any function that can be fed and fetched, in a model with one signature."""
    found: dict[Tensor, TensorSpec] = {}

    def observe(origin: Origin, outputs: Sequence[Value]) -> None:
        for port, value in enumerate(outputs if origin.caller is None else ()):
            if isinstance(value.type, TensorType) and value.dtype not in (dtypes.VARIANT, dtypes.RESOURCE):
                shape = tuple(size if isinstance(size, int) else None for size in value.type.sizes)
                found[Tensor(origin.name, port)] = TensorSpec(value.dtype, shape if value.is_ranked else None)

    (name,) = frontend.signatures
    with collector_paused():
        frontend.lower(frontend.request(name, shapes), observe)
    return found


def split(draft: Draft, shapes: Shapes, blocked: Blocked) -> Split:
    """The draft has one signature. Strings never enter the core, and nor does what `blocked` finds in it."""
    cutter = _Cutter(draft.freeze().functionalize(), shapes)
    hosted = cutter.nodes_with_strings()
    while True:
        part_of = cutter.assign(hosted)
        result = cutter.cut(part_of)
        if CORE not in result.parts:
            raise UnsupportedError("the model has no numeric core that this format can hold")
        found = {_outermost(origin) for origin in blocked(Frontend(result.parts[CORE].source))}
        if not (found := (found & cutter.nodes.keys()) - hosted):
            return result
        hosted |= found


def _outermost(origin: Origin) -> str:
    while origin.caller:
        origin = origin.caller
    return origin.name


class _Cutter:
    def __init__(self, draft: Draft, shapes: Shapes) -> None:
        self.draft, self.graph, frontend = draft, draft.graph, Frontend(draft.source)
        ((name, spec),) = frontend.signatures.items()
        shapes = {**replaceable(frontend, name), **shapes}
        self.is_stateful, self.types = spec.stateful, plain_types(frontend, shapes)
        given = dict(frontend.request(name, shapes).inputs)
        self.inputs: dict[Tensor, str] = {}
        for key, part in flat_specs(spec.inputs).items():
            if part.tensor in given:
                self.inputs[Tensor.parse(part.tensor)] = key
                self.types[Tensor.parse(part.tensor)] = TensorSpec(part.dtype, given[part.tensor])
        self.outputs = {key: Tensor.parse(part.tensor) for key, part in flat_specs(spec.outputs).items()}
        for key, part in flat_specs(spec.outputs).items():  # a v1 variable itself has no plain type
            self.types.setdefault(self.outputs[key], TensorSpec(part.dtype, part.shape))
        self.nodes = {node.name: node for node in needed(self.graph.nodes, self.outputs.values(), (), self.inputs)}

    def nodes_with_strings(self) -> set[str]:
        """Constants do not count: an assertion's message is no obstacle."""

        def is_text(tensor: Tensor) -> bool:
            is_constant = tensor not in self.inputs and self.graph.nodes[tensor.node].op == "Const"
            return tensor in self.types and self.types[tensor].dtype == dtypes.STRING and not is_constant

        made = {tensor.node for tensor in self.types if tensor not in self.inputs and is_text(tensor)}
        made |= {tensor.node for tensor in self.outputs.values() if self.types[tensor].dtype == dtypes.STRING}
        return made | {name for name, node in self.nodes.items() if any(map(is_text, node.inputs))}

    def _sources(self, node: Node) -> list[str]:
        """Without state, a control edge only says that a check must run, and not when."""
        controls = [name for name in node.controls if self.is_stateful and name in self.nodes]
        return [*(tensor.node for tensor in node.inputs if tensor not in self.inputs), *controls]

    def _varying(self, hosted: set[str]) -> dict[str, Node]:
        """The other nodes give the same in every call, so each part that needs one gets a copy."""
        varying: dict[str, Node] = {}
        results = {tensor.node for tensor in self.outputs.values()}
        for name, node in self.nodes.items():
            inner = [each for each in reachable_nodes(self.graph, [node]) if not _is_resource(each)]
            has_effect = any(each.signature and each.signature.stateful for each in inner)
            is_fed = any(tensor in self.inputs for tensor in node.inputs)
            is_pinned = name in results or (name in hosted and node.inputs)
            if has_effect or is_fed or is_pinned or any(source in varying for source in self._sources(node)):
                varying[name] = node
        return varying

    def assign(self, hosted: set[str]) -> dict[str, str]:
        """A node's level counts the crossings to and from the host before it. The busiest level becomes the core."""
        nodes = self._varying(hosted)
        sources = {name: [source for source in self._sources(node) if source in nodes] for name, node in nodes.items()}
        level: dict[str, int] = {}
        work: Counter[int] = Counter()
        for name, node in nodes.items():
            upstream = max((level[source] for source in sources[name]), default=0)
            level[name] = upstream + (upstream % 2 == (name in hosted))
            work[level[name]] += 0 if name in hosted else 1 + self._weights(node, nodes)
        core = max((number for number in work if number % 2), key=work.__getitem__, default=1)
        part = {name: AFTER if level[name] > core else BEFORE if name in hosted else CORE for name in nodes}

        unmovable = [
            (tensor.node, name)
            for name, node in nodes.items()
            for tensor in node.inputs
            if tensor.node in nodes and tensor not in self.inputs and not self._can_cross(tensor)
        ]
        earlier, later = defaultdict(list, {name: [*found] for name, found in sources.items()}), defaultdict(list)
        for name, found in sources.items():
            for source in found:
                later[source].append(name)
        for source, user in unmovable:
            if part[user] != AFTER or not self._has_type(source):
                earlier[source].append(user)
            later[user].append(source)
        before = _closure((name for name in nodes if part[name] == BEFORE), earlier, ())
        after = _closure((name for name in nodes if part[name] == AFTER and name not in before), later, before)
        before = self._with_fewer_cuts(nodes, before, after, earlier)
        return {name: BEFORE if name in before else AFTER if name in after else CORE for name in nodes}

    def _with_fewer_cuts(
        self, nodes: Mapping[str, Node], before: set[str], after: set[str], earlier: Mapping[str, list[str]]
    ) -> set[str]:
        """Takes in the integer work that turns the host's results into ids, wherever fewer tensors then cross."""
        users: dict[Tensor, set[str]] = defaultdict(set)
        for name, node in nodes.items():
            for tensor in node.inputs:
                users[tensor].add(name)
        whole: dict[str, None] = {}
        for name, node in nodes.items():
            ports = [self.types.get(Tensor(name, port)) for port in range(node.output_count or 0)]
            is_whole = all(port and port.dtype.kind in "biu" for port in ports)
            if is_whole and name not in before and name not in after:
                whole.update({name: None} if all(s in before or s in whole for s in earlier[name]) else {})
        for name in whole:
            if name in before or users[Tensor(name)] <= whole.keys():
                continue
            moved = _closure([name], earlier, before)
            touched = {tensor for each in moved for tensor in (*nodes[each].inputs, Tensor(each))}
            left = [t for t in touched if (t.node in nodes or t in self.inputs) and users[t] - moved - before]
            entering = [t for t in touched if t.node in before or t in self.inputs]
            if (
                len(left) < len(entering)
                and any(t.node in before for t in entering)
                and all(map(self._can_cross, left))
            ):
                before = before | moved
        return before

    def _can_cross(self, tensor: Tensor) -> bool:
        return tensor in self.types and self.types[tensor].shape is not None

    def _has_type(self, name: str) -> bool:
        return all(Tensor(name, port) in self.types for port in range(self.nodes[name].output_count or 0))

    def _weights(self, node: Node, varying: Mapping[str, Node]) -> int:
        fixed = (self.types.get(t) for t in node.inputs if t.node not in varying and t not in self.inputs)
        return sum(int(np.prod([size or 1 for size in spec.shape or ()])) for spec in fixed if spec)

    def cut(self, part_of: Mapping[str, str]) -> Split:
        names, taken = dict(self.inputs), Names(self.inputs.values())
        made: dict[str, list[Tensor]] = {part: [] for part in PARTS}
        crossing = [
            tensor
            for name, part in part_of.items()
            for tensor in self.nodes[name].inputs
            if part_of.get(tensor.node, part) != part
        ]
        for key, tensor in [*self.outputs.items(), *((_short_name(tensor), tensor) for tensor in crossing)]:
            if tensor not in names:
                names[tensor] = taken.fresh(key)
                made[part_of[tensor.node]].append(tensor)
        values = {name: self.types[tensor] for tensor, name in names.items()}
        parts = {}
        for part in PARTS:
            own = {name: self.nodes[name] for name in part_of if part_of[name] == part}
            checks = self._checks(own)
            if made[part] or checks:
                parts[part] = self._part(own, made[part], checks, names, taken)
                values |= {
                    key: TensorSpec(i.dtype, i.shape)
                    for key, i in parts[part].signatures[DEFAULT_SIGNATURE].outputs.items()
                }
        self._refuse_shared_state(parts)
        outputs = {key: names[tensor] for key, tensor in self.outputs.items()}
        return Split(parts, list(self.inputs.values()), outputs, values)

    def _checks(self, own: Mapping[str, Node]) -> list[str]:
        """The nodes that run for their effect: nothing in the model reads them."""
        read = {tensor.node for node in self.nodes.values() for tensor in node.inputs}
        read |= {tensor.node for tensor in self.outputs.values()}
        return [name for name, node in own.items() if name not in read and node.op != "NoOp"]

    def _part(
        self, own: Mapping[str, Node], made: list[Tensor], checks: list[str], names: Mapping[Tensor, str], taken: Names
    ) -> Draft:
        graph, library, fresh = self.graph, self.graph.functions, Names(self.graph.nodes).fresh

        def enum(tensor: Tensor) -> int:
            return graph.nodes[tensor.node].output_types[tensor.port]

        def info(node: Node, spec: TensorSpec) -> TensorInfo:
            return TensorInfo("dense", (Tensor(node.name),), spec.dtype, spec.shape)

        read = dict.fromkeys(tensor for node in own.values() for tensor in node.inputs)
        taken_in = [tensor for tensor in read if tensor in self.inputs or (tensor in names and tensor.node not in own)]
        entries = {
            tensor: placeholder(graph, fresh("input"), enum(tensor), self.types[tensor].shape) for tensor in taken_in
        }
        fed = {tensor: Tensor(node.name) for tensor, node in entries.items()}
        nodes = dict(graph.nodes)
        for name, node in self.nodes.items():
            controls = tuple(control for control in node.controls if self.is_stateful and control in own)
            nodes[name] = rewired(node, fed).replace(controls=controls if name in own else ())
        exits = {names[t]: (forward(library, fresh("output"), [t], [enum(t)], checks), self.types[t]) for t in made}
        if not exits:  # a signature must give something
            done = constant(library, fresh("output"), np.array(True), controls=checks)
            exits[taken.fresh("checked")] = done, TensorSpec(dtypes.BOOL, ())
        signature = SignatureDef(
            "",
            {names[tensor]: info(node, self.types[tensor]) for tensor, node in entries.items()},
            {key: info(*each) for key, each in exits.items()},
        )
        whole = graph.with_nodes([*entries.values(), *nodes.values(), *(node for node, _ in exits.values())])
        package = replace(self.draft.package, graph=whole, signatures={DEFAULT_SIGNATURE: signature})
        used = replace(package, init_ops=()).pruned().graph.nodes
        fills = tuple(name for name in package.init_ops if self._is_needed_fill(graph.nodes[name], used))
        return Draft(replace(package, init_ops=fills).pruned(), self.draft.source)

    def _is_needed_fill(self, fill: Node, used: Mapping[str, Node]) -> bool:
        """Several nodes may name one resource, also inside functions."""
        resource = self.graph.nodes[fill.inputs[0].node]
        shared = {
            node.attr("shared_name") for node in reachable_nodes(self.graph, [*used.values()]) if _is_resource(node)
        }
        return resource.name in used or bool(resource.attr("shared_name") and resource.attr("shared_name") in shared)

    def _refuse_shared_state(self, parts: Mapping[str, Draft]) -> None:
        holders: dict[object, str] = {}
        for part, draft in parts.items() if self.is_stateful else ():
            for node in reachable_nodes(draft.graph, [*draft.graph.nodes.values()]):
                is_written = node.op in VARIABLES or (is_table(node) and node.op.startswith("Mutable"))
                if is_written and (first := holders.setdefault(node.attr("shared_name") or node.name, part)) != part:
                    raise node.error(f"holds state that the parts '{first}' and '{part}' would share", UnsupportedError)


def _is_resource(node: Node) -> bool:
    return node.op in VARIABLES or is_table(node)


def _closure(start: Iterable[str], edges: Mapping[str, list[str]], closed: Container[str]) -> set[str]:
    found, pending = set(), list(start)
    while pending:
        if (name := pending.pop()) not in found and name not in closed:
            found.add(name)
            pending += edges[name]
    return found


def _short_name(tensor: Tensor) -> str:
    """The last two scopes, as an identifier."""
    return re.sub(r"\W", "_", "_".join(tensor.node.split("/")[-2:])) + (f"_{tensor.port}" if tensor.port else "")
