"""Ops that users define: a signature, and then a composite of other ops or NumPy kernels."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from unflow.core import dtypes as element_types
from unflow.core.dtypes import Array, DType
from unflow.core.errors import InvalidArgumentError, UnflowError, UnsupportedError
from unflow.graph import OpSignature, registry
from unflow.ir import primitives as p
from unflow.ir.nodes import Value
from unflow.ir.primitives.control import CUSTOM_KERNELS
from unflow.ir.types import TensorType
from unflow.ops.lowering import Lowering, flattened, grouped, port_dtypes
from unflow.ops.registry import Rule, as_text, rules

Shapes = Sequence[Sequence[Any] | None]

_serials = itertools.count()


def composite[F: Callable[..., Any]](op: str) -> Callable[[F], F]:
    """Define an op by a function of a builder, the inputs and, as keywords, the attributes. It compiles everywhere."""
    rule = _rule(op)

    def register(function: F) -> F:
        rule.composite = function
        return function

    return register


def kernel[F: Callable[..., Any]](
    op: str,
    *,
    device: str = "cpu",
    dtypes: Mapping[str, Iterable[Any]] | None = None,
    shapes: Callable[..., Shapes] | None = None,
) -> Callable[[F], F]:
    """Compute an op by a function of NumPy arrays and, as keywords, the attributes.

    `dtypes` limits the op's type attributes. `shapes` takes the inputs' shapes in the same way, and gives a list of the
    outputs' shapes, with None for a size that depends on data.
    """
    rule = _rule(op)
    allowed = {name: [*map(_dtype, choices)] for name, choices in (dtypes or {}).items()}
    if unknown := allowed.keys() - rule.signature.attrs.keys():
        raise InvalidArgumentError(f"{op} has no attribute '{min(unknown)}'")

    def register(function: F) -> F:
        made = _Kernel(f"{op}#{next(_serials)}", rule.signature, function, _kind(device), allowed, shapes)
        CUSTOM_KERNELS[made.name] = made.run
        rule.kernels.insert(0, made)
        return function

    return register


class _Attrs(dict[str, Any]):
    """Hashable, as a primitive's options must be."""

    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]

    def taken_by(self, function: Callable[..., Any]) -> dict[str, Any]:
        parameters = inspect.signature(function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        return {name: as_text(attr) for name, attr in self.items() if takes_all or name in parameters}


class _Kernel(NamedTuple):
    name: str
    signature: OpSignature
    function: Callable[..., Any]
    device: str
    allowed: Mapping[str, Sequence[DType]]
    shapes: Callable[..., Shapes] | None

    def accepts(self, attrs: _Attrs) -> bool:
        return all(dtype in allowed for name, allowed in self.allowed.items() for dtype in np.ravel([attrs[name]]))

    def results(self, shapes: Shapes, attrs: _Attrs) -> tuple[TensorType, ...]:
        types = [dtype for port in self.signature.outputs for dtype in port_dtypes(port, attrs)]
        made: Shapes = [None] * len(types)
        if self.shapes is not None and None not in shapes:
            made = self.shapes(*grouped(self.signature, shapes, attrs), **attrs.taken_by(self.shapes))
        if len(made) != len(types):
            raise InvalidArgumentError(f"`shapes` must give a list of {len(types)} shapes, not {made}")
        return tuple(TensorType(dtype, None if shape is None else tuple(shape)) for dtype, shape in zip(types, made))

    def run(self, *arrays: Array, attrs: _Attrs) -> Any:
        """Compiled code trusts the results' types, so they are checked here."""
        operands = grouped(self.signature, [np.broadcast_to(x, x.shape) for x in arrays], attrs)  # read-only views
        try:
            made = self.function(*operands, **attrs.taken_by(self.function))
        except UnflowError:
            raise
        except Exception as error:
            raise InvalidArgumentError(f"the op's kernel raised {type(error).__name__}: {error}") from error
        ports = self.signature.outputs
        by_port = [made] if len(ports) == 1 else made or ()
        given = [x for port, value in zip(ports, by_port) for x in (value if port.is_list else [value])]
        wanted = self.results([x.shape for x in arrays], attrs)
        if len(by_port) != len(ports) or len(given) != len(wanted):
            raise InvalidArgumentError(f"the op's kernel must give {len(wanted)} results")
        results = [*map(_fitted, given, wanted)]
        return results[0] if len(results) == 1 else results


class CustomRule(Rule):
    """What a user's code computes is never cached."""

    def __init__(self, signature: OpSignature) -> None:
        super().__init__(self.lower, {}, (), writes=False, passes_handles=False)
        self.signature = signature
        self.composite: Callable[..., Any] | None = None
        self.kernels: list[_Kernel] = []

    def arguments(self, signature: OpSignature, attrs: Mapping[str, Any]) -> dict[str, Any]:
        return {"attrs": _Attrs(attrs)}

    def lower(self, b: Lowering, *operands: Any, attrs: _Attrs) -> Sequence[Value]:
        b.cacheable, inputs, stateful = False, list(flattened(operands)), self.signature.stateful
        for device in (_kind(b.device), "cpu"):
            if chosen := next((k for k in self.kernels if k.device == device and k.accepts(attrs)), None):
                results = chosen.results([x.tensor_type.known_shape for x in inputs], attrs)
                return b.emit_all(p.Kernel(results, chosen.name, (("attrs", attrs),), stateful, stateful), *inputs)
        if self.composite is None:
            raise UnsupportedError(
                f"no kernel is registered for {', '.join(str(x.type) for x in inputs)} on {b.device}"
            )
        outputs = list(flattened(self.composite(b, *operands, **attrs.taken_by(self.composite))))
        wanted = [dtype for port in self.signature.outputs for dtype in port_dtypes(port, attrs)]
        if [x.dtype for x in outputs] != wanted:
            names = ", ".join(map(element_types.name_of, wanted))
            raise InvalidArgumentError(f"the op's composite must give {names}, not {outputs}")
        return outputs


def _rule(op: str) -> CustomRule:
    signature = registry.lookup(op)
    if signature is None:
        raise InvalidArgumentError(f"the op {op} is not declared; call unflow.declare_op first")
    rule = rules().get(op)
    if rule is not None and not isinstance(rule, CustomRule):
        raise InvalidArgumentError(f"unflow computes {op} itself")
    if rule is None or rule.signature.proto != signature.proto:
        rule = rules()[op] = CustomRule(signature)
    return rule


def _kind(device: str) -> str:
    return device.partition(":")[0].lower()


def _dtype(name: Any) -> DType:
    return element_types.named(name) if isinstance(name, str) else np.dtype(name)


def _fitted(result: Any, wanted: TensorType) -> Array:
    is_text = wanted.dtype == element_types.STRING
    array, shape = np.asarray(result, object if is_text else None), wanted.known_shape
    fits = shape is None or (len(shape) == array.ndim and all(a in (None, b) for a, b in zip(shape, array.shape)))
    if is_text:
        fits = fits and all(isinstance(item, bytes) for item in array.flat)
    if not fits or not np.can_cast(array.dtype, wanted.dtype, "same_kind"):
        raise InvalidArgumentError(f"the op's kernel gave {TensorType(array.dtype, array.shape)}, not {wanted}")
    return array.astype(wanted.dtype)  # a copy, since the kernel may keep its array and change it
