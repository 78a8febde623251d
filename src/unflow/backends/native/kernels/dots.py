"""Dot products of the small integers in a 32-bit lane. Lanes are typed as float32, so that tiles move them as usual."""

from typing import NamedTuple

import numpy as np

from unflow.backends.native.codegen.language import Val
from unflow.backends.native.codegen.target import Target
from unflow.core.dtypes import FLOAT32, INT32, UINT8, DType

INT8, INT16 = np.dtype(np.int8), np.dtype(np.int16)
PAIRWISE = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


class Dot(NamedTuple):
    left: DType
    right: DType
    features: str = ""  # what it needs beyond its target

    @classmethod
    def choose(cls, target: Target, has_byte_products: bool) -> Dot:
        """Without an instruction for four bytes, 16-bit pairs: x86's instruction for pairs of bytes saturates."""
        if not has_byte_products:
            return cls(INT16, INT16)
        return cls(UINT8, INT8, "+avx512vnni") if target.is_x86 else cls(INT8, INT8, "+dotprod")

    @property
    def per_lane(self) -> int:
        return 4 // self.left.itemsize

    def multiply_add(self, left: Val, right: Val, total: Val) -> Val:
        k, lanes = total.code, total.lanes
        a, b, sums = left.view(self.left), right.view(self.right), total.view(INT32)
        if self.per_lane == 4:
            name = "x86.avx512.vpdpbusd.512" if k.target.is_x86 else "aarch64.neon.sdot.v4i32.v16i8"
            return k.call(f"llvm.{name}", INT32, lanes, sums, a, b).view(FLOAT32)
        if k.target.is_x86:
            return (sums + k.call(f"llvm.x86.{PAIRWISE[lanes]}", INT32, lanes, a, b)).view(FLOAT32)
        products = a.to(INT32) * b.to(INT32)
        even, odd = (products.shuffle(range(first, 2 * lanes, 2)) for first in (0, 1))
        return (sums + (even + odd)).view(FLOAT32)

    @staticmethod
    def add(a: Val, b: Val) -> Val:
        return (a.view(INT32) + b.view(INT32)).view(FLOAT32)
