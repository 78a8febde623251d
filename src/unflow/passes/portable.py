"""The passes that every backend and every export gains from, in order."""

from collections.abc import Callable

from unflow.ir.nodes import Function
from unflow.passes import affine, cleanup, integers, layers, layout, windows
from unflow.passes.attention import attention
from unflow.passes.loops import simplify_loops
from unflow.passes.narrowing import narrow
from unflow.passes.rewriting import rewriter
from unflow.passes.siblings import merge_siblings

# Layers are recognized both before and after the layout rules, which hide some spellings and reveal others.
recognize = rewriter(
    *cleanup.RULES,
    *affine.SPELLINGS,
    *layers.RULES,
    attention,
    windows.blocks_into_dilation,
    integers.rounding_by_block,
)
simplify = rewriter(
    *cleanup.RULES, *affine.SPELLINGS, *layout.RULES, *layers.RULES, attention, *windows.RULES, *affine.MERGES
)
# On its own, so that weights are copied once however many steps followed them.
fold_weights = rewriter(*affine.INTO_WEIGHTS)

PORTABLE: list[tuple[str, Callable[[Function], Function]]] = [
    ("loops", simplify_loops),
    ("recognize", recognize),
    ("simplify", simplify),
    ("fold-weights", fold_weights),
    ("narrow", narrow),
    ("merge-siblings", merge_siblings),
    ("integers", rewriter(integers.integer_product)),
]
