"""SipHash-2-4, the keyed hash. No load reaches outside the string."""

from functools import cache

from unflow.backends.native.codegen.language import Code, Routine, Val
from unflow.backends.native.codegen.target import Target
from unflow.backends.native.text.farmhash import rotated, word
from unflow.core.dtypes import INT64, UINT8, UINT64

INITIAL = [int.from_bytes(part) for part in (b"somepseu", b"dorandom", b"lygenera", b"tedbytes")]


@cache
def siphash(target: Target) -> Routine:
    k = Code(target, [[UINT8], INT64, UINT64, UINT64], UINT64)
    text, length, *key = k.parameters
    state = [k.variable(half ^ constant) for half, constant in zip(key * 2, INITIAL)]
    with k.loop(0, whole := length & -8, 8) as offset:
        for variable, value in zip(state, _absorbed([part.get() for part in state], word(text, offset))):
            variable.set(value)
    last = k.variable(length.to(UINT64) << 56)
    with k.loop(whole, length) as offset:
        last.set(last.get() | word(text, offset, UINT8) << ((offset - whole) * 8).to(UINT64))
    a, b, c, d = _absorbed([part.get() for part in state], last.get())
    a, b, c, d = _rounds(a, b, c ^ 255, d, 4)
    k.ret(a ^ b ^ c ^ d)
    return k.finish()


def _absorbed(state: list[Val], block: Val) -> list[Val]:
    a, b, c, d = _rounds(state[0], state[1], state[2], state[3] ^ block, 2)
    return [a ^ block, b, c, d]


def _rounds(a: Val, b: Val, c: Val, d: Val, count: int) -> list[Val]:
    """The two halves of a round differ only in their rotations to the left, and in that a and c trade places."""
    for of_b, of_d in [(13, 16), (17, 21)] * count:
        a, c = a + b, c + d
        a, b, c, d = c, rotated(b, 64 - of_b) ^ a, rotated(a, 32), rotated(d, 64 - of_d) ^ c
    return [a, b, c, d]
