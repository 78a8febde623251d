"""The devices that a graph asks TensorFlow for."""

import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError
from unflow.graph import Graph, Node, Tensor
from unflow.transforms.wiring import Groups, is_reference

Device = dict[str, str]  # the fields that a specification gives: job, replica, task, type and index

_PART = re.compile(
    r"(?P<field>job|replica|task):(?P<value>\w+|\*)|device:(?P<type>\w+|\*)(?::(?P<index>\d+|\*))?"
    r"|(?P<old_type>(?i:cpu|gpu|tpu))(?::(?P<old_index>\d+|\*))?"
)


def parse_device(text: str) -> Device:
    device: Device = {}
    for part in filter(None, text.split("/")):
        match = _PART.fullmatch(part)
        if match is None:
            raise InvalidArgumentError(f"'{text}' is not a device such as /job:worker/task:0/device:GPU:1")
        kind = (match["type"] or match["old_type"] or "").upper()
        fields = {match["field"]: match["value"], "type": kind, "index": match["index"] or match["old_index"]}
        device |= {field: value for field, value in fields.items() if value and value != "*"}
    return device


def spell_device(device: Device) -> str:
    text = "".join(f"/{field}:{device[field]}" for field in ("job", "replica", "task") if field in device)
    return text + (f"/device:{device['type']}:{device.get('index', '*')}" if "type" in device else "")


def clear_devices(graph: Graph) -> Graph:
    """Without devices and colocation, so that TensorFlow is free to place every node."""
    return _everywhere(graph, lambda node: node.colocate_with(()).replace(device=""))


def place(graph: Graph, devices: Mapping[str, str]) -> Graph:
    """Give each device to the nodes whose names match its pattern; a later pattern overrides an earlier one.

    Nodes that are colocated, or that share a variable, all get the merged device of their group.
    """
    rules = [(pattern, parse_device(device)) for pattern, device in devices.items()]
    for pattern, _ in rules:
        if not any(fnmatchcase(name, pattern) for name in graph.nodes):
            raise InvalidArgumentError(f"no node's name matches '{pattern}'")
    groups = Groups(graph.nodes)
    for node in graph.nodes.values():
        for other in (*node.colocated_with, *_variables_of(node, graph)):
            if other in graph.nodes:
                groups.join(node.name, other)
    had: dict[str, Device] = {}
    asked: dict[str, Device] = {}
    for node in graph.nodes.values():
        group = groups.leader(node.name)
        had[group] = parse_device(node.device) | had.get(group, {})
        wanted = {k: v for pattern, device in rules if fnmatchcase(node.name, pattern) for k, v in device.items()}
        if any(asked.setdefault(group, {}).setdefault(field, value) != value for field, value in wanted.items()):
            both = f"{spell_device(wanted)} and {spell_device(asked[group])}"
            raise node.error(f"must share a device with '{group}', but they are given {both}", InvalidArgumentError)
    placed = {group: spell_device(device | asked.get(group, {})) for group, device in had.items()}
    return graph.with_nodes(node.replace(device=placed[groups.leader(node.name)]) for node in graph.nodes.values())


def _variables_of(node: Node, graph: Graph) -> list[str]:
    """The resources that the node itself works on. A call only hands them on."""
    if node.signature is None or node.signature.function_attrs or node.op in graph.functions:
        return []
    ports = [port for port in node.signature.inputs for _ in range(node.length_of(port))]

    def is_resource(tensor: Tensor) -> bool:
        source = graph.nodes.get(tensor.node)
        return bool(source and source.signature and source.output_dtypes[tensor.port] == dtypes.RESOURCE)

    pairs = zip(node.inputs, ports)
    return [t.node for t, port in pairs if is_resource(t) or (port.is_ref and is_reference(graph.nodes, t))]


def _everywhere(graph: Graph, change: Callable[[Node], Node]) -> Graph:
    library = graph.functions.copy()
    for function in graph.functions.values():
        if not function.is_template:
            library.add(
                function.with_body(map(change, function.nodes.values()), function.results, function.control_results)
            )
    return graph.with_nodes(map(change, graph.nodes.values()), library)
