"""A signature compiled for some ranks of its inputs, as it is stored and run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from unflow.core.dtypes import Array
from unflow.ir.nodes import Function

Pattern = tuple[int | None, ...]  # a shape, with None for each free size


class Request(NamedTuple):
    """What to compile."""

    signature: str
    inputs: tuple[tuple[str, Pattern | None], ...]  # the tensors that are fed, by their names in the graph
    state: tuple[tuple[str, str, tuple[int, ...]], ...] = ()  # the slot, dtype and shape of what calls have written
    tied: bool = True  # take sizes that meet in the graph to be equal, and state to keep its shape
    cautious: bool = False  # tie less, for a file, which has no other program to fall back on


class Program(NamedTuple):
    """The function takes the request's inputs and then the slots in `reads`. It gives the outputs, then `writes`."""

    function: Function
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    initial: dict[str, Array]  # the values of `reads` until a call writes them
    frozen: tuple[str, ...]  # the slots whose initial values are compiled in
    cacheable: bool = True

    def accepts(self, arguments: Sequence[Any]) -> bool:
        sizes: dict[Any, int] = {}
        for parameter, argument in zip(self.function.parameters, arguments):
            wanted = parameter.type.sizes
            if parameter.is_ranked and (len(wanted) != argument.ndim or parameter.dtype != argument.dtype):
                return False
            for size, have in zip(wanted, argument.shape):
                if (size if type(size) is int else sizes.setdefault(size, have)) != have:
                    return False
        return True
