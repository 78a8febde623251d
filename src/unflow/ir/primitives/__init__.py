"""The primitives: NumPy-like, with implicit broadcasting, static axes and no dtype promotion."""

from unflow.ir.primitives.control import Assert, Compiled, Deferred, If, Kernel, Require, Scan, While
from unflow.ir.primitives.elementwise import Bitcast, Cast, CheckIndex, Elementwise
from unflow.ir.primitives.layout import (
    BroadcastTo,
    Concat,
    FromDims,
    Iota,
    Pad,
    Refine,
    Reshape,
    Scatter,
    Slice,
    Take,
    ToDims,
    Transpose,
    UpdateSlice,
)
from unflow.ir.primitives.neural import Attention, Conv, ConvTranspose, MatMul, Normalize, Pool, Softmax
from unflow.ir.primitives.quantized import FakeQuantize, QuantizedConv, QuantizedMatMul
from unflow.ir.primitives.reductions import FFT, ArgReduce, Cumulate, Reduce, TopK
from unflow.ir.primitives.resize import Resize

__all__ = [
    "FFT",
    "ArgReduce",
    "Assert",
    "Attention",
    "Bitcast",
    "BroadcastTo",
    "Cast",
    "CheckIndex",
    "Compiled",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Cumulate",
    "Deferred",
    "Elementwise",
    "FakeQuantize",
    "FromDims",
    "If",
    "Iota",
    "Kernel",
    "MatMul",
    "Normalize",
    "Pad",
    "Pool",
    "QuantizedConv",
    "QuantizedMatMul",
    "Reduce",
    "Refine",
    "Require",
    "Reshape",
    "Resize",
    "Scan",
    "Scatter",
    "Slice",
    "Softmax",
    "Take",
    "ToDims",
    "TopK",
    "Transpose",
    "UpdateSlice",
    "While",
]  # fmt: skip
