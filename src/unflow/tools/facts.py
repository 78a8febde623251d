"""What the compiler knows about a signature: the types of its tensors, its arithmetic and its clusters."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from unflow import backends
from unflow.compiler.frontend import Frontend
from unflow.compiler.pipeline import collector_paused, passes_for
from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError, LimitError, UnflowError
from unflow.graph import Graph
from unflow.graph import Node as GraphNode
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.dims import Atom, Dim, Size
from unflow.ir.nodes import Function, Node, Origin, Value
from unflow.ir.types import TensorType, Type
from unflow.ops.lowering import Lowering, Missing
from unflow.ops.state import Stored
from unflow.passes.clusters import declined, levels

LOWERED = "lower"
_LONGEST_SPELLING = 40

Place = tuple[str, str]  # a function's name, empty for the graph itself, and a node's


class Placed(NamedTuple):
    """One node of the compiled program."""

    origin: Origin | None
    primitive: str
    cluster: int | None  # None on the host
    reason: str  # why it is on the host


class Facts:
    """The lowering's own results. A node that fails spoils only the facts about what depends on it."""

    def __init__(
        self, frontend: Frontend, signature: str, shapes: Mapping[str, Sequence[int | None]] | None = None
    ) -> None:
        if unknown := set(shapes or ()) - set(frontend.signatures[signature].inputs):
            raise InvalidArgumentError(f"the signature '{signature}' has no input '{min(unknown)}'")
        self.frontend = frontend
        self.request = frontend.request(signature, shapes)
        self._spellings: dict[Atom, str] = {}
        self._symbols = 0

    @property
    def types(self) -> dict[Place, list[Type | None]]:
        """The type of each output of each node; None where the calls of its function give it unlike types."""
        return self._survey.types

    @property
    def faults(self) -> list[tuple[Origin | None, UnflowError]]:
        return list(self._survey.faults.values())

    @cached_property
    def _survey(self) -> _Survey:
        survey = _Survey(self)
        with collector_paused():
            try:
                # Tying assumes that sizes which meet are equal, and facts must hold for every input.
                survey.lower(self.request._replace(tied=False), survey.observe)
            except UnflowError as error:
                if not survey.faults:
                    survey.faults[None] = None, error
        return survey

    def place_of(self, origin: Origin) -> Place:
        """Where the node is in the file, which lacks the functions that stand for v1 control flow."""
        holder, library = origin, self.frontend.source.graph.functions
        while holder.function not in library and holder.caller is not None:
            holder = holder.caller
        return holder.function, origin.name

    def shape(self, type: Type | None) -> list[int | str | None] | None:
        """Numbers, expressions over symbols such as `2*s0`, and None for a size that varies in a loop or by caller."""
        if not isinstance(type, TensorType) or type.known_shape is None:
            return None
        return [self.spell(size) if isinstance(size, Dim) else size for size in type.known_shape]

    def describe(self, type: Type | None) -> str:
        shape = self.shape(type)
        if type is None or not isinstance(type, TensorType):
            return "unknown" if type is None else dtypes.name_of(type.dtype)
        return dtypes.describe(type.dtype, None if shape is None else tuple(shape))

    def spell(self, size: Size) -> str:
        return dims.spell(size, self._atom) if isinstance(size, Dim) else str(size)

    def _atom(self, atom: Atom) -> str:
        if atom not in self._spellings:
            text = "" if atom.kind == "symbol" else f"{atom.kind}({', '.join(map(self.spell, atom.args))})"
            if not 0 < len(text) <= _LONGEST_SPELLING:
                text, self._symbols = f"s{self._symbols}", self._symbols + 1
            self._spellings[atom] = text
        return self._spellings[atom]

    @cached_property
    def _lowered(self) -> Function:
        with collector_paused():
            return self.frontend.lower(self.request).function

    def ir(self, after: str, backend: str) -> Function:
        """The program after the first pass of that name."""
        passes = [(LOWERED, lambda function: function), *passes_for(backends.create(backend))]
        names = [name for name, _ in passes]
        if after not in names:
            raise InvalidArgumentError(f"there is no pass '{after}'; choose from: {', '.join(dict.fromkeys(names))}")
        function = self._lowered
        with collector_paused():
            for _, run in passes[: names.index(after) + 1]:
                function = run(function)
        return function

    def flops(self) -> int | str:
        """Two for each multiply-add of a matrix product or a convolution. The body of a loop counts once."""
        total: Size = 0
        function = self.ir("decompose", "numpy")
        for node in function.walk():
            if isinstance(node.primitive, p.MatMul):
                total += 2 * node.output.size * node.inputs[0].shape[-1]
            elif isinstance(node.primitive, p.Conv):
                total += 2 * node.output.size * dims.product(node.inputs[1].shape[:-1])
            elif isinstance(node.primitive, p.ConvTranspose):
                total += 2 * dims.product(node.inputs[0].shape[:-1]) * node.inputs[1].size
        keys = {spec.tensor: key for key, spec in self.frontend.signatures[self.request.signature].inputs.items()}
        for (tensor, _), parameter in zip(self.request.inputs, function.parameters):
            for axis, size in enumerate(parameter.type.sizes):
                if symbol := dims.as_symbol(size):
                    self._spellings.setdefault(symbol, f"{keys.get(tensor, tensor)}.shape[{axis}]")
        return total if isinstance(total, int) else self.spell(total)

    def placement(self, backend_name: str) -> list[Placed]:
        backend = backends.create(backend_name)
        if backend is None:
            raise InvalidArgumentError("the numpy backend is the host, so it has no clusters")
        numbers: dict[tuple[int, int], int] = {}

        def visit(function: Function) -> Iterator[Placed]:
            for node, level in levels(function, backend).items():
                if level % 2:
                    number = numbers.setdefault((id(function), level), len(numbers))
                    inner = (inner for region in node.regions for inner in region.walk())
                    yield from (Placed(each.origin, _title(each), number, "") for each in (node, *inner))
                else:
                    reason = declined(node, backend) or "too little work for a cluster of its own"
                    yield Placed(node.origin, _title(node), None, reason)
                    for region in node.regions:
                        yield from visit(region)

        return list(visit(self.ir("prepare", backend_name)))

    def outermost_host_nodes(self, backend: str) -> set[str]:
        """The graph's own nodes that compute on the host, in whole or in part. Checks of sizes do not count."""
        names = set()
        for origin, primitive, cluster, _ in self.placement(backend):
            if origin and cluster is None and primitive not in ("Require", "FromDims"):
                while origin.caller:
                    origin = origin.caller
                names.add(origin.name)
        return names


def _title(node: Node) -> str:
    return node.primitive.op if isinstance(node.primitive, p.Elementwise) else type(node.primitive).__name__


class _Survey(Frontend):
    def __init__(self, facts: Facts) -> None:
        self.__dict__.update(vars(facts.frontend))
        self._facts = facts
        self.types: dict[Place, list[Type | None]] = {}
        self.faults: dict[Place | None, tuple[Origin | None, UnflowError]] = {}

    @cached_property
    def stored(self) -> Stored:
        return self._facts.frontend.stored

    def _builder(self, graph: Graph, stored: Stored) -> Lowering:
        return _TolerantLowering(self, graph, stored)

    def observe(self, origin: Origin, outputs: Sequence[Value]) -> None:
        types: list[Type | None] = [None if isinstance(value.type, Missing) else value.type for value in outputs]
        earlier = self.types.setdefault(self._facts.place_of(origin), types)
        earlier[:] = [old and new and old.join(new) for old, new in zip(earlier, types)]


class _TolerantLowering(Lowering):
    def __init__(self, survey: _Survey, graph: Graph, stored: Stored) -> None:
        super().__init__(graph.functions, stored, survey.source.location)
        self._found = survey.faults

    def _node(self, node: GraphNode, inputs: list[Value]) -> list[Value]:
        origin = self.origin
        assert origin is not None
        spoiled = [value.type.fault for value in inputs if isinstance(value.type, Missing)]
        if not spoiled or node.op in self.library or node.op.endswith("PartitionedCall"):
            known = len(self._found)
            try:
                return super()._node(node, inputs)
            except LimitError:
                raise
            except UnflowError as error:
                if len(self._found) == known:  # else it follows from a fault inside the node's functions
                    self._found.setdefault((origin.function, origin.name), (origin, error))
                spoiled = [error]
        read = node.output_count if node.output_count is not None else 64
        return [self.value(Missing(spoiled[0]))] * read
