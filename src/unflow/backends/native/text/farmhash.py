"""FarmHash's Fingerprint64, which is fixed for all time and all processors. No load reaches outside the string."""

from functools import cache

from unflow.backends.native.codegen.language import Code, Int, Number, Pointer, Routine, Val
from unflow.backends.native.codegen.target import Target
from unflow.core.dtypes import INT64, UINT8, UINT32, UINT64, DType

K0, K1, K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
SEED = 81
BLOCK = 64


def word(text: Pointer, offset: Int, dtype: DType = UINT64) -> Val:
    return (text + offset).of(dtype).load().to(UINT64)


def rotated(x: Val, bits: int) -> Val:
    return x >> bits | x << 64 - bits


def _mixed(x: Val) -> Val:
    return x ^ x >> 47


def _paired(u: Val, v: Val, factor: Val) -> Val:
    return _mixed((v ^ _mixed((u ^ v) * factor)) * factor) * factor


@cache
def fingerprint(target: Target) -> Routine:
    k = Code(target, [[UINT8], INT64], UINT64)
    text, length = k.parameters
    size = length.to(UINT64)
    factor = size * 2 + K2
    with k.when(length > 16):
        k.ret(k.run(_long(target), text, length))
    with k.when(length >= 8):
        first, last = word(text, 0) + K2, word(text, length - 8)
        k.ret(_paired(rotated(last, 37) * factor + first, (rotated(first, 25) + last) * factor, factor))
    with k.when(length >= 4):
        k.ret(_paired(size + (word(text, 0, UINT32) << 3), word(text, length - 4, UINT32), factor))
    with k.when(length > 0):
        first, middle, last = (word(text, at, UINT8) for at in (0, length >> 1, length - 1))
        k.ret(_mixed((first + (middle << 8)) * K2 ^ (size + (last << 2)) * K0) * K2)
    k.ret(K2)
    return k.finish()


@cache
def _long(target: Target) -> Routine:
    k = Code(target, [[UINT8], INT64], UINT64)
    text, length = k.parameters
    with k.when(length > BLOCK):
        k.ret(_blocks(k, text, length))
    factor = length.to(UINT64) * 2 + K2

    def of_four(a: Val, b: Val, c: Val, d: Val, salt: Number) -> tuple[Val, Val]:
        partial = rotated(a + b, 43) + rotated(c, 30) + d
        return partial, _paired(partial, a + rotated(b + salt, 18) + c, factor)

    first = word(text, 0) * k.select(length > 32, k.const(K2, UINT64), K1)
    partial, whole = of_four(first, word(text, 8), word(text, length - 8) * factor, word(text, length - 16) * K2, K2)
    with k.when(length <= 32):
        k.ret(whole)
    ends = (partial + word(text, length - 32)) * factor, (whole + word(text, length - 24)) * factor
    k.ret(of_four(word(text, 16) * factor, word(text, 24), *ends, first)[1])
    return k.finish()


def _blocks(k: Code, text: Pointer, length: Val) -> Val:
    start = k.const(SEED * K1 + 113, UINT64)
    first = [word(text, 0) + SEED * K2, start, _mixed(start * K2 + 113) * K2, *[k.const(0, UINT64)] * 4]
    state = [k.variable(value) for value in first]
    with k.loop(0, length - BLOCK, BLOCK) as offset:
        for variable, value in zip(state, _absorbed(text + offset, [part.get() for part in state], K1, 1)):
            variable.set(value)
    x, y, z, v0, v1, w0, w1 = (part.get() for part in state)
    factor = ((z & 255) << 1) + K1
    w0 += ((length - 1) & BLOCK - 1).to(UINT64)
    x, y, z, v0, v1, w0, w1 = _absorbed(text + (length - BLOCK), [x, y, z, v0 + w0, v1, v0 + w0 * 2, w1], factor, 9)
    return _paired(_paired(v0, w0, factor) + _mixed(y) * K0 + z, _paired(v1, w1, factor) + x, factor)


def _absorbed(block: Pointer, state: list[Val], factor: Number, weight: int) -> list[Val]:
    x, y, z, v0, v1, w0, w1 = state
    x = rotated(x + y + v0 + word(block, 8), 37) * factor ^ w1 * weight
    y = rotated(y + v1 + word(block, 48), 42) * factor + v0 * weight + word(block, 40)
    z = rotated(z + w0, 33) * factor
    return [z, y, x, *_half(block, v1 * factor, x + w0), *_half(block + 32, z + w1, y + word(block, 16))]


def _half(block: Pointer, a: Val, b: Val) -> tuple[Val, Val]:
    a, last = a + word(block, 0), word(block, 24)
    total = a + word(block, 8) + word(block, 16)
    return total + last, rotated(b + a + last, 21) + rotated(total, 44) + a
