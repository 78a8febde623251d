"""Integer products. A lane of small integers goes through the product kernel as one float32 element would."""

import numpy as np

from unflow.backends.native.integers import QUANTIZED, IntegerConv, IntegerMatMul
from unflow.backends.native.kernels.dots import Dot
from unflow.backends.native.kernels.product import Panels, Product
from unflow.backends.native.kernels.tiles import Tile
from unflow.backends.native.planner import Planner, plans
from unflow.backends.native.rules.numeric import MOST_TAPS, over_windows
from unflow.backends.native.tensors import Tensor
from unflow.core.dtypes import FLOAT32, INT32, Array
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.nodes import Node, Value


def _decline(node: Node) -> str | None:
    x, weights, _ = node.inputs
    if not isinstance(x.shape[-1], int) or dims.product(weights.shape[:-2]) > MOST_TAPS:
        return "its depth is not fixed, or its window is huge"
    padding = node.primitive.padding if isinstance(node.primitive, p.QuantizedConv) else ()
    return None if all(dims.proved(pad >= 0) for pad in padding) else "its padding may be negative"


@plans(*QUANTIZED, decline=_decline)
def quantized(plan: Planner, node: Node, *inputs: Value) -> Tensor:
    raise AssertionError("`prepare` splits every quantized product")


def _panels(plan: Planner, weights: Array, dot: Dot) -> Panels:
    columns = weights.shape[-1]
    by_lane = weights.reshape(-1, dot.per_lane, columns)
    words = np.empty((len(by_lane), columns, dot.per_lane), dot.right)
    for position in range(dot.per_lane):
        words[..., position] = by_lane[:, position]
    tile = Tile.for_columns(plan.target, columns)._replace(dot=dot)
    return Panels(tile, plan.constant(tile.pack(words.view(FLOAT32)[..., 0])), columns, True)


@plans(IntegerMatMul, IntegerConv)
def integer_product(plan: Planner, node: Node, x: Value, weights: Value) -> Tensor:
    dot = Dot(*node.primitive.attrs[-1])
    right = plan.once((weights, dot), lambda: _panels(plan, weights.const, dot))  # type: ignore[arg-type]
    small = plan.stored(x)
    small = small if small.is_row_major(small.access) and small.access.offset == 0 else plan.copy(small)
    words = Tensor.view(small.access.buffer, FLOAT32, (*x.shape[:-1], x.shape[-1] // dot.per_lane))
    if isinstance(node.primitive, IntegerConv):
        product = over_windows(words, node.primitive, [*map(int, weights.shape[:-2])], right)
    else:
        product = Product(words, right, 0)
    return plan.later(product, FLOAT32, node.output.shape).apply("bitcast", INT32)
