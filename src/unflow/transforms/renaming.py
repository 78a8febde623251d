"""New names for a model's nodes, inputs and outputs."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from unflow.core.errors import InvalidArgumentError
from unflow.graph import Node, Tensor
from unflow.graph.source import SignatureDef, TensorInfo
from unflow.transforms.package import Package
from unflow.transforms.wiring import Names, forward

NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")


def rename(package: Package, names: Mapping[str, str]) -> Package:
    """A name is a key of a signature, or else a node. A key that only spells its tensor stands for the node."""
    keys = {
        key
        for signature in package.signatures.values()
        for key, info in (*signature.inputs.items(), *signature.outputs.items())
        if Tensor.parse(key) != info.tensors[0]
    }
    nodes = {Tensor.parse(old).node: Tensor.parse(new).node for old, new in names.items() if old not in keys}

    def rekeyed(side: Mapping[str, object]) -> dict[str, object]:
        result = {names.get(key, key): value for key, value in side.items()}
        if len(result) < len(side):
            raise InvalidArgumentError("the new names give two inputs, or two outputs, the same name")
        return result

    signatures = {
        name: SignatureDef(signature.method, *map(rekeyed, (signature.inputs, signature.outputs, signature.defaults)))  # type: ignore[arg-type]
        for name, signature in package.signatures.items()
    }
    return rename_nodes(replace(package, signatures=signatures), nodes)


def rename_nodes(package: Package, names: Mapping[str, str]) -> Package:
    graph = package.graph
    for old, new in names.items():
        if old not in graph.nodes:
            raise InvalidArgumentError(f"the model has no input, output or node '{old}'")
        if not NODE_NAME.fullmatch(new):
            raise InvalidArgumentError(f"TensorFlow does not accept '{new}' as the name of a node")
    if len({names.get(name, name) for name in graph.nodes}) < len(graph.nodes):
        raise InvalidArgumentError("the new names give two nodes the same name")

    def name(old: str) -> str:
        return names.get(old, old)

    def tensor(old: Tensor) -> Tensor:
        return Tensor(name(old.node), old.port)

    def node(old: Node) -> Node:
        new = old.replace(
            name=name(old.name), inputs=tuple(map(tensor, old.inputs)), controls=tuple(map(name, old.controls))
        )
        return new.colocate_with(map(name, old.colocated_with))

    saver = package.saver
    return replace(
        package,
        graph=graph.with_nodes(map(node, graph.nodes.values())),
        signatures={key: _retargeted(signature, tensor) for key, signature in package.signatures.items()},
        init_ops=tuple(map(name, package.init_ops)),
        assets={tensor(old): path for old, path in package.assets.items()},
        saver=saver and replace(saver, filename=tensor(saver.filename), restore_op=name(saver.restore_op)),
    )


def name_by_keys(package: Package) -> Package:
    """Rename each dense input's node to its key, and put a node named by its key after each dense output."""
    if len(package.signatures) != 1:
        raise InvalidArgumentError(f"choose one signature from: {', '.join(package.signatures)}")
    ((title, signature),) = package.signatures.items()
    inputs, outputs = (
        {
            key: info.tensors[0]
            for key, info in side.items()
            if info.kind == "dense" and Tensor.parse(key) != info.tensors[0]
        }
        for side in (signature.inputs, signature.outputs)
    )
    for key in (*inputs, *outputs):
        if not NODE_NAME.fullmatch(key) or (key in inputs and key in outputs):
            raise InvalidArgumentError(f"'{key}' cannot be the name of a node; rename it first")
    fresh = Names([*package.graph.nodes, *inputs, *outputs]).fresh
    names = {key: fresh(key) for key in (*inputs, *outputs) if key in package.graph.nodes}
    package = rename_nodes(package, names | {tensor.node: key for key, tensor in inputs.items()})

    graph, signature = package.graph, package.signatures[title]
    nodes, fetched = list(graph.nodes.values()), dict(signature.outputs)
    for key in outputs:
        (source,) = fetched[key].tensors
        nodes.append(forward(graph.functions, key, [source], [graph.nodes[source.node].output_types[source.port]]))
        fetched[key] = replace(fetched[key], tensors=(Tensor(key),))
    return replace(package, graph=graph.with_nodes(nodes), signatures={title: replace(signature, outputs=fetched)})


def _retargeted(signature: SignatureDef, tensor: Callable[[Tensor], Tensor]) -> SignatureDef:
    def side(infos: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
        return {key: replace(info, tensors=tuple(map(tensor, info.tensors))) for key, info in infos.items()}

    return replace(signature, inputs=side(signature.inputs), outputs=side(signature.outputs))
