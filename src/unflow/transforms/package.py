"""A graph with all that it needs to be a model, and how to write one as a SavedModel."""

import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from unflow.core.errors import UnsupportedError
from unflow.formats import messages, schema, tensors
from unflow.formats.locate import Location, checkpoint_files
from unflow.formats.schema import Message
from unflow.graph import Graph, Node, Tensor
from unflow.graph.order import PLACEHOLDERS, needed
from unflow.graph.source import ASSETS_COLLECTION, INIT_COLLECTIONS, SignatureDef, Source, TensorInfo
from unflow.transforms.prune import prune
from unflow.transforms.wiring import Names

PREDICT = "tensorflow/serving/predict"
VARIABLES = ("VarHandleOp", "Variable", "VariableV2")
_VARIABLE_COLLECTIONS = ("variables", "trainable_variables")


@dataclass(frozen=True)
class Saver:
    """A checkpoint, and the nodes that read it."""

    checkpoint: Path
    filename: Tensor
    restore_op: str
    collections: Mapping[str, Iterable[bytes]] = field(default_factory=dict)  # of VariableDefs


@dataclass(frozen=True)
class Package:
    graph: Graph
    signatures: Mapping[str, SignatureDef]
    tags: tuple[str, ...] = ("serve",)
    init_ops: tuple[str, ...] = ()
    assets: Mapping[Tensor, Path] = field(default_factory=dict)
    saver: Saver | None = None

    @classmethod
    def of(cls, source: Source, signatures: Mapping[str, SignatureDef] | None = None) -> Package:
        saver = None
        if source.checkpoint and source.restore:
            stored = source.meta_graph.collection_def
            collections = {name: stored[name].bytes_list.value for name in _VARIABLE_COLLECTIONS if name in stored}
            saver = Saver(source.checkpoint, *source.restore, collections)
        tags = source.tags if source.location.kind == "saved_model" else ("serve",)
        signatures = source.signatures if signatures is None else signatures
        return cls(source.graph, signatures, tags, source.init_ops, source.assets, saver)

    @property
    def fetches(self) -> list[Tensor]:
        return _tensors(signature.outputs for signature in self.signatures.values())

    @property
    def feeds(self) -> list[Tensor]:
        return _tensors(signature.inputs for signature in self.signatures.values())

    @property
    def cuts(self) -> set[Tensor]:
        """The inputs whose own sources nothing needs. One that the graph can compute, a caller may leave out."""
        fed = [set(_tensors([signature.inputs])) for signature in self.signatures.values()]
        shared, nodes = set.intersection(*fed) if fed else set(), self.graph.nodes
        inner = [tensor for tensor in shared if tensor.node in nodes and nodes[tensor.node].op not in PLACEHOLDERS]
        blocked: set[str] = set()
        for node in needed(nodes, inner, (), shared.difference(inner)):
            sources = (*(tensor.node for tensor in node.inputs if tensor not in shared), *node.controls)
            if _needs_outside_help(node) or not blocked.isdisjoint(sources):
                blocked.add(node.name)
        return shared.difference(tensor for tensor in inner if tensor.node not in blocked)

    @property
    def fed_anywhere(self) -> set[Tensor]:
        return {*self.feeds, *self.assets, *([self.saver.filename] if self.saver else [])}

    @property
    def targets(self) -> list[str]:
        return [*self.init_ops, *([self.saver.restore_op] if self.saver else [])]

    @property
    def kept(self) -> list[Tensor]:
        """The tensors that must exist under their names."""
        return [*self.fetches, *self.feeds, *([self.saver.filename] if self.saver else [])]

    def as_source(self, location: Location | None = None) -> Source:
        """The package as the compiler reads a model. `location` is where its checkpoint and assets came from."""
        source = Source(location or Location("graph_def", Path(), Path(), ()), schema.MetaGraphDef())
        source.graph, source.signatures, source.assets = self.graph, dict(self.signatures), dict(self.assets)
        source.tags, source.init_ops = self.tags, self.init_ops
        source.restore = (self.saver.filename, self.saver.restore_op) if self.saver else None
        return source

    def with_graph(self, graph: Graph) -> Package:
        return replace(self, graph=graph)

    def pruned(self, cuts: Collection[Tensor] | None = None) -> Package:
        graph = prune(self.graph, self.kept, self.targets, self.cuts if cuts is None else cuts)
        return replace(self, graph=graph, assets={t: path for t, path in self.assets.items() if t.node in graph.nodes})


def is_table(node: Node) -> bool:
    return node.op.startswith(("HashTable", "MutableHashTable", "MutableDenseHashTable"))


def _needs_outside_help(node: Node) -> bool:
    """A placeholder, or a resource such as a queue that a training loop would fill."""
    is_resource = node.attr("shared_name") is not None and node.op not in VARIABLES and not is_table(node)
    return is_resource or node.op in PLACEHOLDERS


def write_saved_model(package: Package, folder: Path) -> None:
    """Write into a new folder. The result has signatures but no Python objects, like a TensorFlow 1 model."""
    graph = package.graph
    meta_graph = schema.MetaGraphDef(meta_info_def={"tags": package.tags})
    if package.init_ops:
        name = Names(graph.nodes).fresh("init_all")
        init = Node.create(graph.functions, name, "NoOp", controls=package.init_ops)
        graph = graph.with_nodes([*graph.nodes.values(), init])
        meta_graph.collection_def[INIT_COLLECTIONS[0]].node_list.value.append(name)
    meta_graph.graph_def.CopyFrom(graph.to_proto())
    for name, signature in package.signatures.items():
        meta_graph.signature_def[name].CopyFrom(_signature_proto(signature, graph))

    (folder / "variables").mkdir(parents=True)
    if package.saver:
        _write_saver(package.saver, graph, meta_graph, folder / "variables")
    file_names = Names()
    for tensor, path in package.assets.items():
        entry = meta_graph.asset_file_def.add(tensor_info={"name": str(tensor)}, filename=file_names.fresh(path.name))
        meta_graph.collection_def[ASSETS_COLLECTION].any_list.value.add().Pack(entry)
        (folder / "assets").mkdir(exist_ok=True)
        shutil.copyfile(path, folder / "assets" / entry.filename)
    model = schema.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
    (folder / "saved_model.pb").write_bytes(messages.serialize(model))


def _write_saver(saver: Saver, graph: Graph, meta_graph: Message, folder: Path) -> None:
    for path in checkpoint_files(saver.checkpoint):
        shutil.copyfile(path, folder / f"variables{path.name.removeprefix(saver.checkpoint.name)}")
    definition = meta_graph.saver_def
    definition.filename_tensor_name, definition.restore_op_name = str(saver.filename), saver.restore_op
    definition.save_tensor_name = str(saver.filename)  # TensorFlow's loader insists on one; nothing is saved
    definition.version = definition.V2
    names = Names(graph.nodes)
    reads: dict[str, str] = {}
    for name, entries in saver.collections.items():
        for entry in entries:
            variable = messages.parse(schema.VariableDef, entry, "a variable's entry")
            node = graph.nodes.get(Tensor.parse(variable.variable_name).node)
            if node is None or node.op not in VARIABLES:
                continue
            # The loader looks up each node that an entry names, and pruning may have removed them.
            if node.name not in reads:
                op, attr = ("ReadVariableOp", "dtype") if variable.is_resource else ("Identity", "T")
                reads[node.name] = read = names.fresh(f"{node.name}/snapshot")
                meta_graph.graph_def.node.add(name=read, op=op, input=[node.name], attr={attr: node.raw_attr("dtype")})
            variable.snapshot_name, variable.initializer_name = f"{reads[node.name]}:0", saver.restore_op
            variable.ClearField("initial_value_name")
            meta_graph.collection_def[name].bytes_list.value.append(variable.SerializeToString())


def _signature_proto(signature: SignatureDef, graph: Graph) -> Message:
    return schema.SignatureDef(
        method_name=signature.method or PREDICT,
        inputs={key: _tensor_info_proto(info, graph) for key, info in signature.inputs.items()},
        outputs={key: _tensor_info_proto(info, graph) for key, info in signature.outputs.items()},
        defaults={key: tensors.from_array(value) for key, value in signature.defaults.items()},
    )


def _tensor_info_proto(info: TensorInfo, graph: Graph) -> Message:
    def enum(tensor: Tensor) -> int:
        node = graph.nodes[tensor.node]
        return node.output_types[tensor.port] if node.signature else tensors.dtype_enum(info.dtype)

    shape, first = tensors.from_shape(info.shape), info.tensors[0]
    if info.kind == "dense":
        return schema.TensorInfo(name=str(first), dtype=enum(first), tensor_shape=shape)
    if info.kind == "sparse":
        fields = ("indices_tensor_name", "values_tensor_name", "dense_shape_tensor_name")
        sparse = dict(zip(fields, map(str, info.tensors)))
        return schema.TensorInfo(coo_sparse=sparse, dtype=enum(info.tensors[1]), tensor_shape=shape)
    if info.kind != "ragged":
        raise UnsupportedError(
            "a signature with a composite tensor other than a sparse or ragged one cannot be written"
        )
    state = [
        {"tensor_shape_value": shape},
        {"tensor_dtype_value": enum(first)},
        {"int64_value": len(info.tensors) - 1},
        {"tensor_dtype_value": enum(info.tensors[-1])},
    ]
    spec = {"type_spec_class": "RAGGED_TENSOR_SPEC", "type_state": {"tuple_value": {"values": state}}}
    components = [{"name": str(t), "dtype": enum(t), "tensor_shape": tensors.from_shape(None)} for t in info.tensors]
    return schema.TensorInfo(composite_tensor={"type_spec": spec, "components": components})


def _tensors(sides: Iterable[Mapping[str, TensorInfo]]) -> list[Tensor]:
    return list(dict.fromkeys(tensor for side in sides for info in side.values() for tensor in info.tensors))
