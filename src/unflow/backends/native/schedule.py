"""The instructions of one cluster, with its registers and its arena."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from unflow.backends.native.codegen.language import Routine
from unflow.backends.native.codegen.linker import Image
from unflow.backends.native.tensors import Buffer
from unflow.core.dtypes import Array
from unflow.ir import dims
from unflow.ir.dims import Dim, Size
from unflow.ir.nodes import Origin
from unflow.ir.primitive import Primitive
from unflow.runtime import native_abi as abi

TYPICAL_SIZE = 32  # stands for every symbol where sizes only steer a choice
CANDIDATE_SLOTS = 16
CYCLES_A_CALL = 100


class Label:
    position = -1


class Cost(NamedTuple):
    kind: str
    cycles: Size  # roughly, on one thread
    flops: Size = 0
    moved: Size = 0  # bytes


def estimate(size: Size, symbol: int = TYPICAL_SIZE) -> int:
    return dims.substitute(size, dict.fromkeys(size.symbols, symbol)) if isinstance(size, Dim) else size


class Schedule:
    def __init__(self, arrays: int) -> None:
        self.template = [0] * (abi.HEADER + arrays)
        self.words: list[int | Buffer | Label | Routine] = []
        self.faults: list[tuple[Primitive | str, Origin | None]] = []
        self.scratch: dict[Size, None] = {0: None}
        self.steps: list[tuple[int, str, tuple[str, ...], Size, Size]] = []
        self.overhead: Size = 0  # the cycles that calling the kernels takes
        self.cycles: list[Size] = []
        self._repeats: Size = 1
        self._sizes: dict[Size, int] = {0: abi.ZERO}
        self._constants: list[tuple[int, Array]] = []
        self._buffers: list[Buffer] = []
        self._loops: list[tuple[int, set[Buffer]]] = []  # where each began, and the older buffers that it touches

    def variable(self) -> int:
        self.template.append(0)
        return len(self.template) - 1

    def size(self, size: Size) -> int:
        """The register that holds a size."""
        if size not in self._sizes:
            self._sizes[size] = self.variable()
        return self._sizes[size]

    def constant(self, array: Array) -> Buffer:
        self._constants.append((self.variable(), array))
        return Buffer(self._constants[-1][0])

    def fault(self, check: Primitive | str, origin: Origin | None) -> int:
        self.faults.append((check, origin))
        return len(self.faults)

    def emit(self, *words: int | Buffer | Label | Routine) -> None:
        self.touch(*(word for word in words if isinstance(word, Buffer)))
        self.words += words

    def touch(self, *buffers: Buffer) -> None:
        now = len(self.words)
        for owner in (owner for buffer in buffers for owner in buffer.owners):
            if owner.first < 0:
                owner.first = now
                self._buffers.append(owner)
            owner.last = now
            for began, older in self._loops:
                if owner.first < began:
                    older.add(owner)

    def call(self, routine: Routine, arguments: Sequence[Any], tasks: Size, cost: Cost, nodes: Sequence[str]) -> None:
        repeats = self._repeats
        self.steps.append((len(self.words), cost.kind, tuple(nodes), cost.flops * repeats, cost.moved * repeats))
        self.overhead += CYCLES_A_CALL * repeats
        self.cycles.append(cost.cycles * repeats)
        self.emit(abi.CALL, routine, self.size(tasks), self.size(cost.cycles), len(arguments) // 2, *arguments)

    def assign(self, register: int, base: int | Buffer, offset: Size = 0) -> None:
        self.emit(abi.MULTIPLY_ADD, register, base, self.size(1), self.size(offset))

    def place(self, label: Label) -> None:
        label.position = len(self.words)

    @contextmanager
    def loop(self, steps: Size = 1) -> Iterator[Label]:
        """Repeats until a jump to the label that it gives. `steps` serves only the costs."""
        head, after, outer = Label(), Label(), self._repeats
        self._repeats *= steps
        self.assign(abi.ZERO, abi.ZERO)  # sets what came before apart from the first step inside
        self.place(head)
        self._loops.append((len(self.words), set()))
        yield after
        self.touch(*self._loops.pop()[1])
        self.emit(abi.JUMP_UNLESS, abi.ZERO, head)
        self.place(after)
        self._repeats = outer

    @property
    def routines(self) -> list[Routine]:
        return [word for word in self.words if isinstance(word, Routine)]

    def finish(self, image: Image) -> dict[str, Any]:
        slots = self._plan_arena()

        def number(word: int | Buffer | Label | Routine) -> int:
            if isinstance(word, Buffer):
                return word.register
            if isinstance(word, Label):
                return word.position
            return image.offsets[word.name] if isinstance(word, Routine) else word

        for size, register in self._sizes.items():
            if isinstance(size, int):
                self.template[register] = max(-(2**63), min(size, 2**63 - 1))
        return {
            # The sequencer reads four operands before it looks at the instruction.
            "code": np.array([*map(number, self.words), *[abi.STOP] * 5], np.int32),
            "template": np.array(self.template, np.int64),
            "sizes": [(register, size) for size, register in self._sizes.items() if isinstance(size, Dim)],
            "constants": self._constants,
            "slots": slots,
            "scratch": list(self.scratch),
            "faults": self.faults,
            "steps": self.steps,
        }

    def _plan_arena(self) -> list[tuple[int, list[Size]]]:
        """Buffers whose lives do not overlap share a slot; the one freed last is the likeliest to be in cache."""
        slots: dict[int, dict[Size, None]] = {}
        room: dict[int, int] = {}
        free: list[int] = []
        endings = iter(sorted(self._buffers, key=lambda buffer: buffer.last))
        ending = next(endings, None)
        for buffer in self._buffers:
            while ending is not None and ending.last < buffer.first:
                free.append(ending.register)
                ending = next(endings, None)
            wanted = estimate(buffer.nbytes)
            recent = free[: -CANDIDATE_SLOTS - 1 : -1]
            fitting = [slot for slot in recent if wanted <= room[slot] <= 16 * wanted + 4096]
            smaller = [slot for slot in recent if room[slot] < wanted]
            if fitting or smaller:
                buffer.register = fitting[0] if fitting else max(smaller, key=room.__getitem__)
                del free[-1 - recent.index(buffer.register)]
            else:
                buffer.register = self.variable()
            room[buffer.register] = max(wanted, room.get(buffer.register, 0))
            slots.setdefault(buffer.register, {})[buffer.nbytes] = None
        return [(register, list(sizes)) for register, sizes in slots.items()]
