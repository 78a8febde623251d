"""Strings in native code. Each is one 128-bit value: the address of its bytes, and their count."""

from unflow.backends.native.codegen.language import Pointer, Val
from unflow.backends.native.codegen.sequencer import OBJECT_WORDS, TYPE
from unflow.backends.native.kernels.base import Kernel
from unflow.backends.native.planner import Planner
from unflow.backends.native.tensors import Tensor
from unflow.core.dtypes import INT64, STRING, UINT8
from unflow.runtime import native_abi as abi

BYTES_DATA = bytes.__basicsize__ - 1


def string_of(start: Pointer, length: Val) -> Val:
    return start.address.to(STRING) | length.to(STRING) << 64


def parts_of(string: Val) -> tuple[Pointer, Val]:
    return string.to(INT64).pointer(UINT8), (string >> 64).to(INT64)


def unboxed(plan: Planner, objects: Tensor) -> Tensor:
    """A NumPy array of `bytes` objects, read where it is."""

    def unbox(k: Kernel, address: Val) -> Val:
        k.fail(address.eq(0), abi.NOT_BYTES)
        words = address.pointer(INT64)
        k.fail(words[TYPE].ne(k.argument(abi.BYTES_TYPE)), abi.NOT_BYTES)
        return string_of(words.of(UINT8) + BYTES_DATA, words[OBJECT_WORDS])

    return Tensor.view(objects.access.buffer, INT64, objects.shape).apply("unbox", STRING, detail=unbox)
