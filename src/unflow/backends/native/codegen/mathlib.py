"""Transcendental functions on float32 vectors. The polynomials are minimax fits, lowest power first."""

import math
from collections.abc import Sequence

from unflow.backends.native.codegen.language import Val
from unflow.core import dtypes
from unflow.core.dtypes import FLOAT32, INT32

ROUNDER = 12582912.0  # adding 1.5 * 2^23 leaves a whole number in the low bits
LN2_HIGH, LN2_LOW = 0.693359375, -2.12194440e-4

EXP = (0.50000001, 0.166665188, 0.0416662057, 0.00836890166, 0.00139505062)  # (e^r - 1 - r) / r^2, |r| < ln 2 / 2
EXP2 = (1, 0.693146979, 0.240222424, 0.0555073231, 0.00967149988, 0.00132651168)  # 2^r, |r| < 1/2
TANH = (-0.333332854, 0.133315256, -0.053746074, 0.0206584332, -0.00572540826)  # (tanh x - x) / x^3 in x^2, |x| < 5/8
ERF = (1.12837917, -0.376126271, 0.112836002, -0.0268544446, 0.00518953533, -0.00080208412, 7.88911926e-05)  # in x^2
ERFC = (  # ln(erfc(x) / t) + x^2 in t = 2 / (2 + x)
    -1.26544637, 0.998591738, 0.387056552, 0.0323444801, 0.00859201903,
    -0.0951591132, -0.677157941, 1.14170025, -0.674198589, 0.143677027,
)  # fmt: skip
NORMAL_TAIL = (  # log2 of the normal distribution's mass beyond x, up to 6.5; it keeps falling after that
    -0.999999831, -1.15111442, -0.459125837, -0.0527636083, 0.00746851306,
    -0.000453671008, -5.55449064e-05, 1.2592425e-05, -6.95947051e-07,
)  # fmt: skip
LOG = (  # (ln(1 + f) - f + f^2 / 2) / f^3, for 1 + f within a factor of sqrt 2 of 1
    0.333333168, -0.250008097, 0.200022804, -0.16624563, 0.141813312, -0.131288872, 0.128807176, -0.0785790267,
)  # fmt: skip


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    result = x.code.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = x.code.fma(result, x, coefficient)
    return result


def absolute(x: Val) -> Val:
    return x.code.intrinsic("fabs", x)


def _scaled(x: Val, rounded: Val, n: Val) -> Val:
    """x * 2^n for n from -127, which gives zero, to 128, which gives infinity. `rounded` is n + ROUNDER."""
    k = x.code
    if k.target.name == "avx512" and x.lanes == 16:
        everywhere, usual = k.const(-1, dtypes.INT16), k.const(4, INT32)
        return k.call("llvm.x86.avx512.mask.scalef.ps.512", FLOAT32, 16, x, n, x, everywhere, usual)
    return x * ((rounded.view(INT32) + 127) << 23).view(FLOAT32)


def exp2(x: Val) -> Val:
    """Within 2e-7, for activations."""
    x = x.code.min(x.code.max(x, -127), 128)
    rounded = x + ROUNDER
    n = rounded - ROUNDER
    return _scaled(polynomial(x - n, EXP2), rounded, n)


def _reduced(x: Val) -> tuple[Val, Val, Val]:
    """For x = n ln 2 + r: e^r - 1, n + ROUNDER and n."""
    k = x.code
    rounded = k.fma(x, math.log2(math.e), ROUNDER)
    n = rounded - ROUNDER
    r = k.fma(n, -LN2_LOW, k.fma(n, -LN2_HIGH, x))
    return k.fma(polynomial(r, EXP), r * r, r), rounded, n


def exp_nonpositive(x: Val) -> Val:
    excess, rounded, n = _reduced(x.code.max(x, -88))
    return _scaled(excess + 1, rounded, n)


def exp(x: Val) -> Val:
    k = x.code
    excess, rounded, n = _reduced(k.min(k.max(x, -88), 89))
    # Near the top, 2^n is infinite although the result is not.
    lowered = k.select(n > 0, k.const(1, FLOAT32), 0)
    return _scaled((excess + 1) * (lowered + 1), rounded - lowered, n - lowered)


def expm1(x: Val) -> Val:
    return x.code.select(absolute(x) < 0.34, x.code.fma(polynomial(x, EXP), x * x, x), exp(x) - 1)


def sigmoid(x: Val, numerator: Val | float = 1.0) -> Val:
    return numerator / (exp2(x * -math.log2(math.e)) + 1)


def tanh(x: Val) -> Val:
    k, size, square = x.code, absolute(x), x * x
    far = 1 - 2 / (exp2(size * (2 * math.log2(math.e))) + 1)
    return k.select(size < 0.625, k.fma(polynomial(square, TANH), x * square, x), k.intrinsic("copysign", far, x))


def _erfc_of_size(size: Val) -> Val:
    k = size.code
    size = k.min(size, 10)
    # The exponential would magnify the rounding of a square, so it gets the square of twelve bits, which is exact.
    t, coarse = 2 / (size + 2), (size.view(INT32) & -4096).view(FLOAT32)
    return t * exp_nonpositive(-coarse * coarse) * exp(k.fma(coarse - size, coarse + size, polynomial(t, ERFC)))


def erf(x: Val) -> Val:
    k, size = x.code, absolute(x)
    return k.select(size < 1, x * polynomial(x * x, ERF), k.intrinsic("copysign", 1 - _erfc_of_size(size), x))


def erfc(x: Val) -> Val:
    tail = _erfc_of_size(absolute(x))
    return x.code.select(x < 0, 2 - tail, tail)


def gelu(x: Val) -> Val:
    k = x.code
    tail = exp2(polynomial(k.min(absolute(x), 16), NORMAL_TAIL))
    return x * k.select(x < 0, tail, 1 - tail)


def gelu_tanh(x: Val) -> Val:
    slope = 2 * math.sqrt(2 / math.pi)
    return sigmoid(x * x.code.fma(x * x, slope * 0.044715, slope), x)


def log(x: Val) -> Val:
    k = x.code
    near_one = 0x3F3504F3  # the bits of sqrt(1/2)
    shifted = x.view(INT32) - near_one
    n, f = (shifted >> 23).to(FLOAT32), ((shifted & 0x7FFFFF) + near_one).view(FLOAT32) - 1
    small = k.fma(k.fma(polynomial(f, LOG), f, -0.5), f * f, n * LN2_LOW)
    result = k.select(x < math.inf, k.fma(n, LN2_HIGH, f + small), x)
    return k.select(x.eq(0), -math.inf, k.select(x < 0, math.nan, result))


def log1p(x: Val) -> Val:
    total = x + 1
    return x.code.select(total.eq(1) | x.eq(math.inf), x, log(total) * (x / (total - 1)))
