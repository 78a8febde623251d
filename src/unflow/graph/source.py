"""A model as its files give it: the graph, its signatures, and what must happen before the first call."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError, InvalidModelError, UnflowError
from unflow.formats import messages, schema, tensors
from unflow.formats.locate import Location, is_inside, locate
from unflow.formats.schema import Message
from unflow.formats.tensors import Shape
from unflow.graph.graph import Graph
from unflow.graph.node import Node, Tensor

INIT_SIGNATURE = "__saved_model_init_op"
INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
ASSETS_COLLECTION = "saved_model_assets"


@dataclass(frozen=True)
class TensorInfo:
    """One input or output of a signature.

    The tensors of a sparse one are its indices, values and dense shape; those of a ragged one are its flat values and
    then its row splits, outermost first. Any other composite is given as its components.
    """

    kind: Literal["dense", "sparse", "ragged", "composite"]
    tensors: tuple[Tensor, ...]
    dtype: DType
    shape: Shape


@dataclass(frozen=True)
class SignatureDef:
    method: str
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    defaults: dict[str, Array] = field(default_factory=dict)


class Source:
    """One meta graph of a model. A bare GraphDef is a meta graph with nothing else in it."""

    def __init__(self, location: Location, meta_graph: Message, tag_sets: Sequence[tuple[str, ...]] = ()) -> None:
        self.location = location
        self.folder = location.folder
        self.checkpoint = location.checkpoint
        self.meta_graph = meta_graph
        self.tags: tuple[str, ...] = tuple(meta_graph.meta_info_def.tags)
        self.tag_sets = tuple(tag_sets)  # those of all the file's meta graphs

    @cached_property
    def graph(self) -> Graph:
        return Graph.from_proto(self.meta_graph.graph_def, self.meta_graph.meta_info_def.stripped_op_list.op)

    @cached_property
    def signatures(self) -> dict[str, SignatureDef]:
        signatures = {}
        for name, proto in sorted(self.meta_graph.signature_def.items()):
            if not name.startswith("__saved_model_"):
                try:
                    signatures[name] = SignatureDef(
                        proto.method_name,
                        {key: self._tensor_info(info) for key, info in sorted(proto.inputs.items())},
                        {key: self._tensor_info(info) for key, info in sorted(proto.outputs.items())},
                        {key: tensors.to_array(value) for key, value in proto.defaults.items()},
                    )
                except UnflowError as error:
                    raise error.add_context(f"in signature '{name}'") from None
        return signatures

    @cached_property
    def restore(self) -> tuple[Tensor, str] | None:
        """The tensor that takes the checkpoint's prefix, and the node that restores the variables from it."""
        saver = self.meta_graph.saver_def
        if self.checkpoint is None or not saver.restore_op_name:
            return None
        return Tensor.parse(saver.filename_tensor_name), Tensor.parse(saver.restore_op_name).node

    @cached_property
    def init_ops(self) -> tuple[str, ...]:
        """The nodes to run after restoring, such as those that fill tables."""
        signatures = self.meta_graph.signature_def
        if INIT_SIGNATURE in signatures:
            names = [info.name for info in signatures[INIT_SIGNATURE].outputs.values()]
        else:
            names = next(filter(None, map(self._collected_nodes, INIT_COLLECTIONS)), [])
        if not names and self.location.kind == "meta_graph":
            names = self._collected_nodes("table_initializer")
        if not names and self.location.kind == "graph_def":
            names = [node.name for node in self.graph.nodes.values() if self._fills_frozen_table(node)]
        return tuple(Tensor.parse(name).node for name in names)

    def _fills_frozen_table(self, node: Node) -> bool:
        """A frozen graph keeps the ops that fill its tables, but not the list that names them."""
        if not node.op.startswith(("InitializeTable", "LookupTableImport")) or node.controls:
            return False
        ops = [self.graph.nodes[tensor.node].op for tensor in node.inputs if tensor.node in self.graph.nodes]
        return len(ops) > 1 and ops[0] in ("HashTable", "HashTableV2") and set(ops[1:]) == {"Const"}

    @cached_property
    def assets(self) -> dict[Tensor, Path]:
        """The tensors that take the paths of the model's own files."""
        entries = list(self.meta_graph.asset_file_def)
        if not entries and ASSETS_COLLECTION in self.meta_graph.collection_def:
            packed = self.meta_graph.collection_def[ASSETS_COLLECTION].any_list.value
            entries = [messages.parse(schema.AssetFileDef, item.value, "an asset's entry") for item in packed]
        assets = {}
        for entry in entries:
            path = self.folder / "assets" / entry.filename
            if "\0" in entry.filename or not is_inside(path, self.folder):
                raise InvalidModelError(f"the asset {entry.filename!r} lies outside the model's folder")
            assets[Tensor.parse(entry.tensor_info.name)] = path
        return assets

    def _collected_nodes(self, collection: str) -> list[str]:
        collections = self.meta_graph.collection_def
        return list(collections[collection].node_list.value) if collection in collections else []

    def _tensor_info(self, proto: Message) -> TensorInfo:
        shape = tensors.to_shape(proto.tensor_shape) if proto.HasField("tensor_shape") else None
        if proto.HasField("coo_sparse"):
            sparse = proto.coo_sparse
            names = sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name
            parts = tuple(map(Tensor.parse, names))
            return TensorInfo("sparse", parts, self._dtype(proto.dtype, parts[1]), shape)
        if not proto.HasField("composite_tensor"):
            tensor = Tensor.parse(proto.name)
            return TensorInfo("dense", (tensor,), self._dtype(proto.dtype, tensor), shape)
        components = [self._tensor_info(component) for component in proto.composite_tensor.components]
        parts = tuple(tensor for component in components for tensor in component.tensors)
        if not parts:
            raise InvalidModelError("a composite tensor has no components")
        spec = proto.composite_tensor.type_spec
        state = spec.type_state.tuple_value.values
        if state and state[0].HasField("tensor_shape_value"):
            shape = tensors.to_shape(state[0].tensor_shape_value)
        if spec.type_spec_class == spec.SPARSE_TENSOR_SPEC and len(components) == 3:
            return TensorInfo("sparse", parts, components[1].dtype, shape)
        kind: Literal["ragged", "composite"] = (
            "ragged" if spec.type_spec_class == spec.RAGGED_TENSOR_SPEC else "composite"
        )
        return TensorInfo(kind, parts, components[0].dtype, shape)

    def _dtype(self, declared: int, tensor: Tensor) -> DType:
        """The tensor's real type where the graph says it, since signatures sometimes declare another or none."""
        node = self.graph.nodes.get(tensor.node)
        types = node.output_types if node and node.signature else ()
        return tensors.numpy_dtype(types[tensor.port] if tensor.port < len(types) else declared)


def open_model(path: str | os.PathLike[str], tags: Iterable[str] | str | None = None) -> Source:
    """Open a SavedModel, a GraphDef, or a `.meta` file with its checkpoint."""
    location = locate(path)
    if location.kind == "saved_model":
        meta_graphs = messages.read(schema.SavedModel, location.graph_file).meta_graphs
    elif location.kind == "meta_graph":
        meta_graphs = [messages.read(schema.MetaGraphDef, location.graph_file)]
    else:
        graph_def = messages.read(schema.GraphDef, location.graph_file)
        meta_graphs = [schema.MetaGraphDef(graph_def=graph_def)]
    tag_sets = [tuple(meta_graph.meta_info_def.tags) for meta_graph in meta_graphs]
    if not any(meta_graph.graph_def.node or meta_graph.graph_def.library.function for meta_graph in meta_graphs):
        raise InvalidModelError(f"{location.graph_file} holds no graph")
    index = _choose(tag_sets, tags) if location.kind == "saved_model" else 0
    return Source(location, meta_graphs[index], tag_sets)


def _choose(tag_sets: list[tuple[str, ...]], tags: Iterable[str] | str | None) -> int:
    if tags is None and len(tag_sets) == 1:
        return 0
    wanted = {"serve"} if tags is None else set(filter(None, tags.split(",") if isinstance(tags, str) else tags))
    for index, tag_set in enumerate(tag_sets):
        if set(tag_set) == wanted:
            return index
    problem = "the model has several meta graphs" if tags is None else f"no meta graph has the tags {sorted(wanted)}"
    raise InvalidArgumentError(f"{problem}; choose the tags from: {', '.join(str(list(each)) for each in tag_sets)}")
