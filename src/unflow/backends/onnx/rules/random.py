"""Fresh random numbers. Stateless ones have TensorFlow's very values, which ONNX cannot give."""

from typing import Any

from unflow.backends.onnx.emitter import Emitter, emits
from unflow.core.dtypes import FLOAT32, FLOAT64, DType
from unflow.core.errors import UnsupportedError
from unflow.ir import primitives as p
from unflow.ir.dims import Size
from unflow.ir.nodes import Node, Value

DRAWS = {"random.uniform": "RandomUniformLike", "random.normal": "RandomNormalLike"}


@emits("random.entropy")
def entropy(e: Emitter, node: Node) -> Any:
    return e.g.constant(0, node.output.dtype).expand(e.sizes(node.output.shape))


@emits(*DRAWS)
def draw(e: Emitter, node: Node, generator: Value, *, count: Size, dtype: DType) -> Any:
    source = generator.made_by(p.Kernel)
    if source is None or source.name != "random.entropy" or dtype not in (FLOAT32, FLOAT64):
        raise UnsupportedError("ONNX draws only float32 and float64, and not TensorFlow's numbers for a seed")
    if e.g.opset > 21:
        raise UnsupportedError("ONNX Runtime has random numbers only up to opset 21")
    like = e.g.name(e.g.constant(0, dtype).expand(e.size(count)))  # a name of its own, so that no two draws are shared
    return e.g.op(DRAWS[node.typed(p.Kernel).name], like)
