"""What is in a model. The summary reads only the files; shapes and clusters come from the compiler, on request."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from unflow.core import dtypes
from unflow.core.errors import InvalidModelError, UnsupportedError
from unflow.core.names import DEFAULT_SIGNATURE
from unflow.formats import tensors
from unflow.formats.checkpoint import Checkpoint
from unflow.formats.schema import Message
from unflow.graph import Node, Tensor
from unflow.graph import attrs as attr_values
from unflow.graph.order import PLACEHOLDERS
from unflow.graph.source import Source, TensorInfo, open_model
from unflow.tools.signatures import choose_signature

if TYPE_CHECKING:
    from unflow.compiler.frontend import Frontend
    from unflow.core.specs import TensorSpec
    from unflow.tools.facts import Facts

ROLES = ("serving", "initialization", "save_and_restore", "unused")
_SMALLEST_WEIGHT = 16  # elements; smaller constants are axes, shapes and the like
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class Weight(NamedTuple):
    name: str
    kind: str  # variable or constant
    dtype: str
    shape: tuple[int, ...]
    bytes: int


class Located(NamedTuple):
    node: Node
    function: str
    role: str


def inspect(
    path: str | os.PathLike[str],
    *,
    tags: Sequence[str] | None = None,
    signature: str | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
) -> Inspection:
    """Look inside a model. `shapes` gives sizes to the signature's inputs, for exact shapes and FLOPs."""
    return Inspection(open_model(path, tags), signature, inputs, outputs, shapes)


class Inspection:
    def __init__(
        self,
        source: Source,
        signature: str | None = None,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        shapes: Mapping[str, Sequence[int | None]] | None = None,
    ) -> None:
        self.source = source
        self._signature, self._inputs, self._outputs, self._shapes = signature, inputs, outputs, shapes

    @property
    def is_bare(self) -> bool:
        """Whether tensors stand in for the model's signatures."""
        return not self.source.signatures or self._inputs is not None or self._outputs is not None

    @cached_property
    def frontend(self) -> Frontend:
        from unflow.compiler.frontend import Frontend

        return Frontend(self.source, self._inputs, self._outputs)

    @cached_property
    def facts(self) -> Facts:
        from unflow.tools.facts import Facts

        return Facts(self.frontend, choose_signature(self.frontend.signatures, self._signature), self._shapes)

    @cached_property
    def signatures(self) -> dict[str, dict[str, Any]]:
        """The model's own, or for a bare graph its likely inputs and outputs."""
        signatures: Mapping[str, Any] = self.source.signatures
        if self.is_bare:
            from unflow.compiler.signatures import describe

            try:
                signatures = describe(self.source, self._inputs, self._outputs)
            except InvalidModelError, UnsupportedError:  # a damaged graph, or a custom op, can still be looked at
                return {DEFAULT_SIGNATURE: self._untyped_signature()}
        names = signatures if self._signature is None else [choose_signature(signatures, self._signature)]
        return {
            name: {
                "method": signatures[name].method,
                "inputs": {key: _port(info) for key, info in signatures[name].inputs.items()},
                "outputs": {key: _port(info) for key, info in signatures[name].outputs.items()},
            }
            for name in names
        }

    def _untyped_signature(self) -> dict[str, Any]:
        nodes = self.source.graph.nodes
        read = {name for node in nodes.values() for name in (*(tensor.node for tensor in node.inputs), *node.controls)}
        inputs = self._inputs or [f"{name}:0" for name, node in nodes.items() if node.op in PLACEHOLDERS]
        outputs = self._outputs or [f"{name}:0" for name in nodes if name not in read]
        port = {"dtype": "unknown", "shape": None, "kind": "dense"}
        sides = {"inputs": inputs, "outputs": outputs}
        return {"method": ""} | {side: {n: port | {"tensors": [n]} for n in names} for side, names in sides.items()}

    @cached_property
    def nodes(self) -> list[Located]:
        """The nodes of the graph and of its functions, each with the first role in which it is needed."""
        source, graph = self.source, self.source.graph
        saver = source.meta_graph.saver_def
        roots = {
            "serving": self._ends("outputs"),
            "initialization": list(map(Tensor, source.init_ops)),
            "save_and_restore": [Tensor.parse(name) for name in (saver.restore_op_name, saver.save_tensor_name)],
        }
        roles: dict[str, str] = {}
        function_roles: dict[str, str] = {}
        for role, wanted in roots.items():
            fed = set(self._ends("inputs")) if role == "serving" else set()
            pending, found = [tensor.node for tensor in wanted], []
            roles.update((tensor.node, role) for tensor in fed)
            while pending:  # not `needed`, so that a damaged graph can still be looked at
                if (name := pending.pop()) in graph.nodes and name not in roles:
                    roles[name] = role
                    found.append(node := graph.nodes[name])
                    pending += [*(tensor.node for tensor in node.inputs), *node.controls]
            function_roles = dict.fromkeys(graph.functions.reachable(found), role) | function_roles
        located = [Located(node, "", roles.get(name, "unused")) for name, node in graph.nodes.items()]
        for name, function in graph.functions.items():
            located += [Located(node, name, function_roles.get(name, "unused")) for node in function.unwired_nodes()]
        return located

    def _ends(self, side: str) -> list[Tensor]:
        ports = [port for signature in self.signatures.values() for port in signature[side].values()]
        return [Tensor.parse(name) for port in ports for name in port["tensors"]]

    def find(self, ops: Sequence[str] = (), attrs: Mapping[str, str] | None = None) -> list[Located]:
        """The nodes of these ops, which may be patterns, whose attributes have these values."""

        def matches(node: Node) -> bool:
            if ops and not any(fnmatchcase(node.op, pattern) for pattern in ops):
                return False
            return all(_has_value(node.find_attr(name), text) for name, text in (attrs or {}).items())

        return [item for item in self.nodes if matches(item.node)] if ops or attrs else self.nodes

    def op_counts(self, ops: Sequence[str] = (), attrs: Mapping[str, str] | None = None) -> dict[str, dict[str, int]]:
        """By role, then by op. A function's nodes count once, however often it is called."""
        counts: dict[str, dict[str, int]] = {role: {} for role in ROLES}
        for (role, op), count in Counter((item.role, item.node.op) for item in self.find(ops, attrs)).most_common():
            counts[role][op] = count
        return counts

    @cached_property
    def weights(self) -> list[Weight]:
        """The checkpoint's tensors and the larger constants, largest first."""
        weights = []
        if self.source.checkpoint:
            checkpoint = Checkpoint(self.source.checkpoint)
            for name in checkpoint.keys() - {_OBJECT_GRAPH}:
                dtype, shape = checkpoint.describe(name)
                title = name.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE")
                weights.append(Weight(title, "variable", dtypes.name_of(dtype), shape, checkpoint.size(name)))
        for node, _, role in self.nodes:
            if node.op == "Const" and role in ROLES[:2] and (value := node.find_attr("value")):
                proto = value.tensor
                shape = tuple(dim.size for dim in proto.tensor_shape.dim)
                if (count := math.prod(shape)) >= _SMALLEST_WEIGHT:
                    size = sum(map(len, proto.string_val)) or count * tensors.numpy_dtype(proto.dtype).itemsize
                    weights.append(Weight(node.name, "constant", tensors.type_name(proto.dtype), shape, size))
        return sorted(weights, key=lambda weight: (-weight.bytes, weight.name))

    def tensors(self, patterns: Sequence[str] = ("*",)) -> list[dict[str, Any]]:
        """The inferred type of each tensor of the signature whose name, or whose node's name, matches."""
        facts = self.facts
        return [
            {
                "name": f"{name}:{port}",
                "function": function,
                "dtype": type and dtypes.name_of(type.dtype),
                "shape": facts.shape(type),
                "type": facts.describe(type),
            }
            for (function, name), types in facts.types.items()
            for port, type in enumerate(types)
            if any(fnmatchcase(name, pattern) or fnmatchcase(f"{name}:{port}", pattern) for pattern in patterns)
        ]

    def flops(self) -> int | str:
        """A number, or an expression in the free sizes."""
        return self.facts.flops()

    def ir(self, after: str = "lower", backend: str = "native") -> str:
        return str(self.facts.ir(after, backend))

    def clusters(self, backend: str = "native") -> dict[str, Any]:
        """What each cluster computes, and why each of the other nodes is on the host."""
        clusters: dict[int, Counter[str]] = {}
        host = []
        for origin, primitive, cluster, reason in self.facts.placement(backend):
            if cluster is None:
                name, op = (origin.name, origin.op) if origin else ("", "")
                host.append({"node": name, "op": op, "primitive": primitive, "reason": reason})
            else:
                clusters.setdefault(cluster, Counter())[primitive] += 1
        return {"clusters": [dict(counts.most_common()) for counts in clusters.values()], "host": host}

    def to_html(self, backend: str = "native", profile: Mapping[str, float] | None = None) -> str:
        """One self-contained page. `profile` is the seconds spent in each node, by name."""
        from unflow.tools.page import page

        return page(self, backend, profile or {})

    def summary(self) -> dict[str, Any]:
        source = self.source
        return {
            "format": source.location.kind,
            "tensorflow_version": source.meta_graph.meta_info_def.tensorflow_version,
            "producer": source.graph.producer,
            "tags": list(source.tags),
            "tag_sets": [list(tags) for tags in source.tag_sets],
            "signatures": self.signatures,
            "nodes": len(self.nodes),
            "functions": len(source.graph.functions),
            "ops": self.op_counts(),
            "parameters": sum(math.prod(weight.shape) for weight in self.weights),
            "weight_bytes": sum(weight.bytes for weight in self.weights),
            "weights": [weight._asdict() for weight in self.weights],
            "assets": sorted({path.name for path in source.assets.values()}),
        }


def _port(info: TensorInfo | TensorSpec) -> dict[str, Any]:
    names = [str(tensor) for tensor in info.tensors] if isinstance(info, TensorInfo) else [info.tensor]
    shape = None if info.shape is None else list(info.shape)
    return {"dtype": dtypes.name_of(info.dtype), "shape": shape, "kind": info.kind, "tensors": names}


def spell_attr(value: Message) -> str:
    """An attribute as a person would type it. A tensor is only described."""
    field = value.WhichOneof("value")
    if field in (None, "list"):
        return f"[{','.join(_spelled_items(value.list))}]"
    return _spell_item(field, getattr(value, field))


def _spelled_items(items: Message) -> Iterator[str]:
    return (_spell_item(field.name, item) for field, values in items.ListFields() for item in values)


def _spell_item(field: str, item: Any) -> str:
    match field:
        case "s":
            return item.decode(errors="replace")
        case "f":
            return str(np.float32(item))
        case "b":
            return str(item).lower()
        case "type":
            return tensors.type_name(item)
        case "shape":
            return dtypes.describe(dtypes.BOOL, tensors.to_shape(item)).removeprefix("bool")
        case "tensor":
            return tensors.type_name(item.dtype) + _spell_item("shape", item.tensor_shape)
        case "func":
            return item.name
    return str(item)


def _has_value(value: Message | None, text: str) -> bool:
    if value is None:
        return False
    if attr_values.kind_of(value) == "float":
        try:
            return bool(np.float32(text) == value.f)
        except ValueError:
            return False
    spelled = [spell_attr(value)]
    if attr_values.kind_of(value) == "type":
        spelled.append(value.DESCRIPTOR.fields_by_name["type"].enum_type.values_by_number[value.type].name)
    return _plain(text) in map(_plain, spelled)


def _plain(text: str) -> str:
    return text.replace(" ", "").strip("[]()'\"").lower()
