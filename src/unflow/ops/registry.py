"""Which function lowers each op."""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

from unflow.core.errors import UnsupportedError
from unflow.graph import OpSignature

# Attributes that choose an implementation, not a result.
HINTS = frozenset({"use_cudnn_on_gpu", "use_locking", "grad_a", "grad_b", "grad_x", "grad_y"})


class Rule:
    """A lowering. Its positional parameters take the op's inputs, and its keyword-only ones the attributes."""

    def __init__(
        self,
        function: Callable[..., Any],
        choices: Mapping[str, Collection[Any]],
        ignores: Collection[str],
        writes: bool,
        passes_handles: bool,
        keeps_shape: bool = False,
    ) -> None:
        self.keeps_shape = keeps_shape
        self.function, self.choices, self.writes, self.passes_handles = function, choices, writes, passes_handles
        code = function.__code__
        self.keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        self.understood = HINTS.union(self.keywords, ignores, choices)
        self.binary = {name for name in self.keywords if "bytes" in str(function.__annotations__.get(name))}

    def arguments(self, signature: OpSignature, attrs: Mapping[str, Any]) -> dict[str, Any]:
        for name, allowed in self.choices.items():
            if name in attrs and (chosen := as_text(attrs[name])) not in allowed:
                raise UnsupportedError(f"{name}={chosen!r} is not supported")
        for name, declared in signature.attrs.items():
            changed = declared.has_default and name not in self.understood and attrs[name] != declared.default
            if changed and not _describes_ports(signature, name):
                raise UnsupportedError(f"{name}={as_text(attrs[name])!r} is not supported")
        given = {**attrs, "op": signature.name.encode()}
        return {key: given[key] if key in self.binary else as_text(given[key]) for key in self.keywords if key in given}


_rules: dict[str, Rule] = {}
_refusals: dict[str, str] = {}


def lowers[F: Callable[..., Any]](
    *ops: str,
    ignores: Collection[str] = (),
    writes: bool = False,
    passes_handles: bool = False,
    keeps_shape: bool = False,
    **choices: Collection[Any],
) -> Callable[[F], F]:
    """Register the lowering of some ops.

    A keyword-only parameter named `op` gets the op's name, and one with a default may be missing from some of the ops.
    String attributes arrive as text unless annotated as bytes. `choices` are the supported values of an attribute. Any
    other attribute must have its default, unless it is among `ignores`. An op that `writes` changes state that outlives
    the call. One that `passes_handles` gets references to variables in place of their values. One that
    `keeps_shape` gives a result of its first input's shape, which is then known even if the node is deferred.
    """

    def register(function: F) -> F:
        rule = Rule(function, choices, ignores, writes, passes_handles, keeps_shape)
        for op in ops:
            assert op not in _rules, f"{op} is lowered twice"
            _rules[op] = rule
        return function

    return register


def refuse(*ops: str, because: str) -> None:
    _refusals.update(dict.fromkeys(ops, because))


@cache
def rules() -> dict[str, Rule]:
    """Every module of `ops.families` is a family."""
    from unflow.ops import families

    for module in pkgutil.iter_modules(families.__path__):
        importlib.import_module(f"{families.__name__}.{module.name}")
    return _rules


def refusals() -> dict[str, str]:
    rules()
    return _refusals


def _describes_ports(signature: OpSignature, attr: str) -> bool:
    ports = signature.inputs + signature.outputs
    return any(attr in (port.type_attr, port.number_attr, port.type_list_attr) for port in ports)


def as_text(attr: Any) -> Any:
    if type(attr) is tuple and attr and isinstance(attr[0], bytes):
        return tuple(map(as_text, attr))
    return attr.decode(errors="replace") if isinstance(attr, bytes) else attr
