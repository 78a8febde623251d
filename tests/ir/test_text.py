import numpy as np

from unflow.core.dtypes import BOOL, FLOAT32
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.nodes import Origin
from unflow.ir.text import to_text
from unflow.ir.types import TensorType


def example():
    b = Builder()
    x, flag = b.parameter(TensorType(FLOAT32, (None, 8))), b.parameter(TensorType(BOOL, ()))
    b.origin = Origin("dense", "MatMul")
    y = b.reshape(x @ b.const(np.ones((8, 2), np.float32)), [x.shape[0] * 2])
    b.origin = None
    regions = []
    for factor in (1, 2):
        with b.region() as scope:
            regions.append(scope.finish([y * factor]))
    return b.finish(b.emit_all(p.If((y.type,)), flag, regions=regions))


def test_the_text_shows_types_origins_and_regions():
    assert str(example()).splitlines() == [
        "function(%0: float32[s0,8], %1: bool[]):",
        "  %2: float32[s0,2] = MatMul(%0, float32[8,2](...))  # dense",
        "  %3: float32[2*s0] = Reshape(%2, shape=[2*s0])  # dense",
        "  %4: float32[2*s0] = If(%1)",
        "    function():",
        "      return %3",
        "    function():",
        "      %5: float32[2*s0] = mul(%3, float32[](2.0))",
        "      return %5",
        "  return %4",
    ]


def test_equal_functions_print_alike():
    assert to_text(example(), origins=False) == to_text(example(), origins=False)
    assert "dense" not in to_text(example(), origins=False)
