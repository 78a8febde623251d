"""Hash tables of constant keys, built when the model is compiled.

A key's home is the top bits of its hash, and it sits there or in the next free slot. The last slot is always free, so a
search never wraps around.
"""

from functools import cache

import numpy as np
import xxhash

from unflow.backends.native.codegen.language import Code, Pointer, Routine, Val
from unflow.backends.native.codegen.target import Target
from unflow.backends.native.kernels.base import Kernel
from unflow.backends.native.planner import Planner
from unflow.backends.native.text.farmhash import fingerprint, word
from unflow.core.dtypes import INT64, STRING, UINT8, UINT32, UINT64, Array
from unflow.kernels import hashing, rows

MOST_KEY_BYTES = 1 << 31
SPREAD = 0x9E3779B97F4A7C15  # an odd factor, whose products differ in their top bits for keys that are close
POSITION, CHECK, START, LENGTH = range(4)  # a slot of strings; positions count from 1, and 0 is a free slot


def packed(strings: Array) -> tuple[Array, Array]:
    """The bytes of all strings, and their bounds."""
    items = rows.items(strings)
    bounds = rows.splits_of(np.fromiter(map(len, items), np.int64, len(items)))
    return np.frombuffer(b"".join(items) or b"\0", np.uint8), bounds


def fits(keys: Array) -> bool:
    return keys.size < MOST_KEY_BYTES and (keys.dtype != STRING or sum(map(len, keys.flat)) < MOST_KEY_BYTES)


class Table:
    def __init__(self, plan: Planner, keys: Array) -> None:
        bits = (2 * len(keys)).bit_length() or 1
        self.shift, positions = 64 - bits, np.arange(1, len(keys) + 1)
        if keys.dtype == STRING:
            text, bounds = packed(keys)
            hashes, self.text = hashing.fingerprint(keys), plan.constant(text)
            entries = np.stack([x.astype(np.uint32) for x in (positions, hashes, bounds[:-1], np.diff(bounds))], 1)
        else:
            hashes, entries = keys.astype(np.uint64) * np.uint64(SPREAD), np.stack([positions, keys], 1)
        homes = (hashes >> np.uint64(self.shift)).astype(np.int64)
        order = np.argsort(homes, kind="stable")
        places = np.maximum.accumulate(homes[order] - positions) + positions
        slots = np.zeros((max(1 << bits, int(places.max(initial=0)) + 1) + 1, entries.shape[1]), entries.dtype)
        slots[places] = entries[order]
        self.slots = plan.constant(slots)

    @classmethod
    def of(cls, plan: Planner, keys: Array) -> Table:
        """Features that have the same vocabulary share one table."""
        parts = packed(keys) if keys.dtype == STRING else [keys]
        digests = [xxhash.xxh3_128_digest(part.tobytes()) for part in parts]
        return plan.once((cls, keys.dtype, *digests), lambda: cls(plan, keys))

    def find_text(self, k: Kernel, text: Pointer, length: Val) -> Val:
        """The position among the keys, or -1."""
        return k.run(_search(k.target), k.address(self.slots), k.size(self.shift), k.address(self.text), text, length)

    def find_number(self, k: Kernel, key: Val) -> Val:
        key = key.to(INT64)
        slots, place = k.address(self.slots), k.variable(_home(key.to(UINT64) * SPREAD, k.size(self.shift)))
        with k.repeat() as done:
            slot = slots + place.get() * 2
            k.jump(done, slot[0].eq(0) | slot[1].eq(key))
            place.set(place.get() + 1)
        return slots[place.get() * 2] - 1


def _home(hashed: Val, shift: Val) -> Val:
    return (hashed >> shift.to(UINT64)).to(INT64)


@cache
def _search(target: Target) -> Routine:
    k = Code(target, [[UINT32], INT64, [UINT8], [UINT8], INT64], INT64)
    slots, shift, keys, text, length = k.parameters
    hashed = k.run(fingerprint(target), text, length)
    place = k.variable(_home(hashed, shift))
    with k.repeat():
        slot = slots + place.get() * 4
        position = slot[POSITION].to(INT64) - 1
        with k.when(position < 0):
            k.ret(position)
        with k.when(slot[CHECK].eq(hashed.to(UINT32)) & slot[LENGTH].to(INT64).eq(length)):
            same = k.run(same_bytes(target), keys + slot[START].to(INT64), text, length)
            with k.when(same.ne(0)):
                k.ret(position)
        place.set(place.get() + 1)
    return k.finish()


@cache
def same_bytes(target: Target) -> Routine:
    """Compares by words, of which the last may overlap the one before it."""
    k = Code(target, [[UINT8], [UINT8], INT64], INT64)
    a, b, length = k.parameters
    for dtype in (UINT64, UINT32, UINT8):
        with k.when(length >= dtype.itemsize):
            last = length - dtype.itemsize
            with k.loop(0, last, dtype.itemsize) as offset, k.when(word(a, offset, dtype).ne(word(b, offset, dtype))):
                k.ret(0)
            k.ret(word(a, last, dtype).eq(word(b, last, dtype)).to(INT64))
    k.ret(1)
    return k.finish()
