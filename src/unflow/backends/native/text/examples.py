"""Parses features from tf.Examples.

The code is the same for any set of features: a table describes them, and those of each type share one matrix.
"""

import numpy as np

from unflow.backends.native.batches import ROW_WISE_KERNELS
from unflow.backends.native.codegen.language import Int, Pointer, Val
from unflow.backends.native.kernels.base import Kernel
from unflow.backends.native.planner import Planner, plans
from unflow.backends.native.rules.strings import string_of
from unflow.backends.native.tensors import Tensor
from unflow.backends.native.text.elements import options_of
from unflow.backends.native.text.records import Reader, decode, each_feature, is_usual
from unflow.backends.native.text.tables import packed
from unflow.core.dtypes import INT64, STRING, DType
from unflow.ir.nodes import Node, Value
from unflow.kernels import example_wire as wire
from unflow.kernels import examples

TAG, SIZE, COLUMN, DEFAULT = range(4)  # what the table says of a feature; a required one has the default -1
FAULTS = MISSING, WRONG_TYPE, WRONG_SIZE = range(3)

ROW_WISE_KERNELS.add("examples.fixed")


class Matrix:
    """The features of one type, side by side, and their defaults."""

    def __init__(self, plan: Planner, node: Node, dtype: DType) -> None:
        self.columns: dict[int, tuple[int, int]] = {}  # by feature: its first column, and its first default
        defaults, width, stored = [], 0, 0
        for index, (size, default) in enumerate(zip(options_of(node)["sizes"], node.inputs[1:])):
            if default.dtype == dtype and default.const is not None:
                self.columns[index] = width, stored
                width, stored = width + size, stored + default.const.size
                defaults.append(default.const.ravel())
        self.values = plan.buffer(dtype, (node.inputs[0].size, width))
        flat = np.concatenate(defaults)
        self.defaults = [plan.constant(part) for part in (packed(flat) if dtype == STRING else [flat])]

    def default(self, k: Kernel, index: Val) -> Val:
        if self.values.dtype != STRING:
            return k.address(self.defaults[0])[index]
        text, bounds = map(k.address, self.defaults)
        return string_of(text + bounds[index], bounds[index + 1] - bounds[index])


def _decline(node: Node) -> str | None:
    options, defaults = options_of(node), node.inputs[1:]
    if any(default.const is None or default.size not in (0, size) for default, size in zip(defaults, options["sizes"])):
        return "a default is not a constant of the feature's size"
    usual = is_usual(options["keys"], [default.dtype for default in defaults])
    return None if usual else "a feature is asked for twice, or as a type that examples lack"


@plans("examples.fixed", decline=_decline)
def fixed(plan: Planner, node: Node, serialized: Value, *defaults: Value) -> list[Tensor]:
    keys, sizes = options_of(node)["keys"], options_of(node)["sizes"]
    matrices = {dtype: Matrix(plan, node, dtype) for dtype in dict.fromkeys(default.dtype for default in defaults)}
    places = [matrices[default.dtype].columns[index] for index, default in enumerate(defaults)]
    described = [
        (wire.LIST_TAGS[default.dtype], size, column, first if default.size else -1)
        for default, size, (column, first) in zip(defaults, sizes, places)
    ]
    faults = [
        plan.fault(message)
        for key, size, default in zip(keys, sizes, defaults)
        for message in (examples.missing(key), wire.wrong_type(key, default.dtype), examples.wrong_size(key, size))
    ]
    with each_feature(plan, serialized, keys, empty_replaces=False) as (k, row, index, feature):
        entry, fault = (
            k.address(plan.constant(np.array(described))) + index * 4,
            k.size(faults[0]) + index * len(FAULTS),
        )
        for dtype, matrix in matrices.items():
            with k.when(entry[TAG].eq(wire.LIST_TAGS[dtype])):
                _feature(k, feature, entry, matrix, row, fault)
    return [matrices[x.dtype].values.along(1, column, size) for x, size, (column, _) in zip(defaults, sizes, places)]


def _feature(k: Kernel, feature: Reader, described: Pointer, matrix: Matrix, row: Val, fault: Val) -> None:
    destination, size = k.locate(matrix.values, [row]) + described[COLUMN], described[SIZE]
    absent = feature.left.eq(0)
    with k.when(absent):
        k.fail(described[DEFAULT] < 0, fault + MISSING)
        with k.loop(0, size) as index:
            destination[index] = matrix.default(k, described[DEFAULT] + index)
    with k.when(~absent):
        k.fail(feature.byte().ne(described[TAG]), fault + WRONG_TYPE)
        k.fail(decode(k, feature.sized(), matrix.values.dtype, destination, size).ne(size), fault + WRONG_SIZE)


def _listed(plan: Planner, k: Kernel, node: Node, index: Val, feature: Reader, destination: Pointer, size: Int) -> Val:
    options, count = options_of(node), k.variable(0)
    faults = [plan.fault(wire.wrong_type(key, options["dtype"])) for key in options["keys"]]
    with k.when(feature.left.ne(0)):
        k.fail(feature.byte().ne(wire.LIST_TAGS[options["dtype"]]), k.size(faults[0]) + index)
        count.set(decode(k, feature.sized(), options["dtype"], destination, size))
    return count.get()


@plans("examples.lengths")
def lengths(plan: Planner, node: Node, serialized: Value) -> Tensor:
    counts, options = plan.buffer(INT64, node.output.shape), options_of(node)
    with each_feature(plan, serialized, options["keys"], empty_replaces=True) as (k, row, index, feature):
        k.locate(counts, [index, row]).store(_listed(plan, k, node, index, feature, k.stack(options["dtype"], 1), 0))
    return counts


@plans("examples.concatenated")
def concatenated(plan: Planner, node: Node, serialized: Value, *places: Value) -> Tensor:
    values, (counts, ends) = plan.buffer(node.output.dtype, node.output.shape), map(plan.stored, places)
    with each_feature(plan, serialized, options_of(node)["keys"], empty_replaces=True) as (k, row, index, feature):
        size, end = (k.locate(matrix, [index, row]).load() for matrix in (counts, ends))
        count = _listed(plan, k, node, index, feature, k.address(values) + (end - size), size)
        k.fail(count.ne(size), plan.fault("the examples changed during the call"))
    return values
