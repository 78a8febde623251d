"""The page that `inspect --html` writes. Its script is in `page.js`, and the model is data inside it."""

import base64
import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Mapping
from importlib import resources
from typing import IO, TYPE_CHECKING, Any

from unflow.core.errors import InvalidArgumentError, UnflowError
from unflow.graph import Node
from unflow.tools.inspecting import spell_attr

if TYPE_CHECKING:
    from unflow.tools.facts import Place
    from unflow.tools.inspecting import Inspection

_LONGEST_ATTR = 200


def page(inspection: Inspection, backend: str, profile: Mapping[str, float]) -> str:
    files = resources.files(__package__)
    script = (files / "page.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # With `<` escaped, no name in the model can end the element that holds the data.
    data = json.dumps(_model(inspection, backend, profile), separators=(",", ":")).replace("<", "\\u003c")
    template = (files / "page.html").read_text(encoding="utf-8")
    return template.replace("$DIGEST", digest).replace("$SCRIPT", script).replace("$DATA", data)


def read_profile(file: IO[str]) -> dict[str, float]:
    """The seconds for each node, from the output of `unflow bench --profile --json`."""
    seconds: dict[str, float] = defaultdict(float)
    try:
        for entry in json.load(file)["profile"]:
            seconds[str(entry["node"])] += float(entry["seconds"])
        if not all(map(math.isfinite, seconds.values())):
            raise ValueError
    except ValueError, KeyError, TypeError, RecursionError:
        raise InvalidArgumentError(f"{file.name} is not the output of `unflow bench --profile --json`") from None
    return seconds


def _model(inspection: Inspection, backend: str, profile: Mapping[str, float]) -> dict[str, Any]:
    graph = inspection.source.graph
    types, places, note = _compiled(inspection, backend)
    shown = defaultdict(list)
    for node, function, role in inspection.nodes:
        if role == "serving":
            shown[function].append(node.name)

    def entry(function: str, node: Node) -> dict[str, Any]:
        attrs = {name: spell_attr(value)[:_LONGEST_ATTR] for name, value in sorted(node.proto.attr.items())}
        fields = {
            "name": node.name,
            "op": node.op,
            "inputs": [tensor.node for tensor in node.inputs],
            "controls": node.controls,
            "attrs": {name: text for name, text in attrs.items() if not name.startswith("_")},
            "device": node.device,
            "calls": [name for name in node.called_functions() if name in shown],
            "types": types.get((function, node.name)),
            "place": places.get((function, node.name)),
            "seconds": profile.get(node.name),
        }
        return {key: value for key, value in fields.items() if value}

    bodies = []
    for name in {"": None, **shown}:
        nodes = graph.nodes if not name else _nodes_of(inspection, name)
        bodies.append({"name": name, "nodes": [entry(name, nodes[node]) for node in shown[name]]})
    title = inspection.source.location.graph_file
    title = title.parent if inspection.source.location.kind == "saved_model" else title
    return {"title": title.name, "signatures": inspection.signatures, "bodies": bodies, "note": note}


def _nodes_of(inspection: Inspection, name: str) -> Mapping[str, Node]:
    function = inspection.source.graph.functions[name]
    try:
        return function.nodes
    except UnflowError:  # a template, or a damaged body: show it without edges
        return {node.name: node for node in function.unwired_nodes()}


def _compiled(inspection: Inspection, backend: str) -> tuple[dict[Place, list[str]], dict[Place, str], str]:
    """The types and the places of the nodes, and why some are missing. A model that cannot run still gets a page."""
    types: dict[Place, list[str]] = {}
    places: dict[Place, str] = {}
    try:
        facts = inspection.facts
        types = {place: list(map(facts.describe, outputs)) for place, outputs in facts.types.items()}
        for origin, primitive, cluster, reason in facts.placement(backend) if backend != "numpy" else ():
            if origin and cluster is not None:
                places.setdefault(facts.place_of(origin), f"cluster {cluster}")
            elif origin and primitive not in ("Require", "FromDims"):
                places[facts.place_of(origin)] = f"host: {reason}"
    except UnflowError as error:
        return types, places, error.message
    return types, places, ""
