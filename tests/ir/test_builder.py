import random

import numpy as np
import pytest

from unflow.core.dtypes import BOOL, FLOAT32, INT32, INT64
from unflow.core.errors import InvalidArgumentError, LimitError
from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.dims import Unknown
from unflow.ir.rebuild import Rebuilder
from unflow.ir.text import to_text
from unflow.ir.types import TensorType
from unflow.ir.verify import verify
from unflow.runtime.interpreter import Host, Interpreter


def parameter(b, *shape, dtype=FLOAT32):
    return b.parameter(TensorType(dtype, shape))


def primitives(b, *results):
    return [type(node.primitive) for node in b.finish(results).nodes]


def run(b, results, *arguments):
    function = b.finish(results)
    verify(function)
    return Interpreter(function, Host())(arguments)


def test_constants_fold_and_equal_nodes_are_shared():
    b = Builder()
    x = parameter(b, 2)
    assert (b.const([1, 2], FLOAT32) * 3 - 1).const.tolist() == [2, 5]
    assert x + 1 is x + 1
    assert x * 0.0 is not x * -0.0


def test_what_nothing_needs_is_dropped_but_checks_stay():
    b = Builder()
    x = parameter(b, None)
    b.map("exp", x)
    b.check(x > 0, "not positive")
    assert primitives(b, x) == [p.Elementwise, p.Reduce, p.Reshape, p.Assert]


def test_folding_does_not_blow_up_data():
    b = Builder()
    column = b.const(np.ones((2000, 1), np.float32))
    assert (column + b.transpose(column, (1, 0))).const is None


def test_identities_vanish_only_where_they_hold():
    b = Builder()
    x, whole = parameter(b, 2, 3), parameter(b, 2, dtype=INT32)
    assert x * 1 is x and x / 1 is x and whole + 0 is whole
    assert b.transpose(b.transpose(x, (1, 0)), (1, 0)) is x
    assert b.reshape(b.reshape(x, [6]), (2, 3)) is x
    assert b.reverse(b.reverse(x, 1), 1) is x
    assert x + 0 is not x  # it turns -0.0 into 0.0
    assert (x * b.const(np.ones((1, 1, 1), np.float32))).shape == (1, 2, 3)


def test_shape_arithmetic_leaves_no_nodes():
    b = Builder()
    x = parameter(b, None, None, 4)
    shape = b.from_dims(x.shape, INT32)
    rows = b.reduce("prod", b.slice_axis(shape, 0, 0, 2), keep=True)
    flat = b.reshape(x, b.dims(b.concat([rows, b.const([4], INT32)], 0)))
    assert primitives(b, flat) == [p.Reshape]


def test_a_size_from_data_gets_a_symbol_and_a_check():
    b = Builder()
    x, count = parameter(b, 5), parameter(b, dtype=INT32)
    head = b.slice_axis(x, 0, 0, b.dim(count))
    assert run(b, [head], np.arange(5.0, dtype=np.float32), np.array(2, np.int32))[0].tolist() == [0, 1]
    for bad in (-1, 6):
        with pytest.raises(InvalidArgumentError):
            run(b, [head], np.zeros(5, np.float32), np.array(bad, np.int32))


def test_a_clash_of_sizes_is_reported_as_early_as_it_is_known():
    b = Builder()
    with pytest.raises(InvalidArgumentError, match=r"\[2\] and \[3\]"):
        parameter(b, 2) + parameter(b, 3)
    b = Builder()
    total = parameter(b, None) + parameter(b, 3)
    with pytest.raises(InvalidArgumentError, match=r"\[2\] and \[3\]"):
        run(b, [total], np.zeros(2, np.float32), np.zeros(3, np.float32))


def test_asking_for_what_only_a_run_can_tell():
    b = Builder()
    unranked, vector = b.parameter(TensorType(INT32, None)), parameter(b, None, dtype=INT32)
    for ask in (lambda: unranked.shape, lambda: b.static(vector), lambda: b.dims(vector)):
        with pytest.raises(Unknown):
            ask()
    assert b.with_rank(unranked, 2).rank == 2


def test_bad_operands_are_refused():
    b = Builder()
    with pytest.raises(InvalidArgumentError):
        parameter(b, 2) + parameter(b, 2, dtype=INT32)
    with pytest.raises(LimitError):
        b.reshape(parameter(b, 1), [1] * 33)


def moved(draw, b, value, array):
    """One random movement of data, in the IR and in NumPy."""
    axis = draw.randrange(array.ndim)
    size, number = value.shape[axis], array.shape[axis]
    match draw.randrange(8):
        case 0:
            perm = draw.sample(range(array.ndim), array.ndim)
            return b.transpose(value, perm), array.transpose(perm)
        case 1:
            return b.reverse(value, axis), np.flip(array, axis)
        case 2:
            step = draw.randint(1, 3)
            kept = b.slice_axis(value, axis, size // 2, dims.ceildiv(size - size // 2, step), step)
            return kept, array.take(range(number // 2, number, step), axis)
        case 3:
            return b.concat([value, b.slice_axis(value, axis, 0, 0), value], axis), np.concatenate([array] * 2, axis)
        case 4:
            return b.reshape(value, value.shape[::-1]), array.reshape(array.shape[::-1])
        case 5:
            count = draw.randrange(3)
            return b.broadcast_to(value, (count, *value.shape)), np.broadcast_to(array, (count, *array.shape))
        case 6:
            pads = [(draw.randrange(2), draw.randrange(2)) for _ in array.shape]
            return b.pad(value, pads), np.pad(array, pads)
    return b.expand(value, axis), np.expand_dims(array, axis)


@pytest.mark.parametrize("seed", range(4))
def test_simplified_movements_move_what_numpy_moves(seed):
    draw = random.Random(seed)
    for _ in range(100):
        shape = [draw.choice([0, 1, 1, 2, 3, 5]) for _ in range(draw.randint(1, 3))]
        start = array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        b = Builder()
        value = parameter(b, *(draw.choice([size, None]) for size in shape))
        for _ in range(5):
            value, array = moved(draw, b, value, array)
        function = b.finish([value])
        assert to_text(Rebuilder().run(function)) == to_text(function)
        np.testing.assert_array_equal(run(b, [value], start)[0], array, strict=True)


def computed(draw, b, values):
    x, y = (draw.choice(values) for _ in "xy")
    match draw.randrange(8):
        case 0:
            return b.map(draw.choice(["floordiv", "mod"]), x, b.select(b.equal(y, 0), -3, y))
        case 1:
            return b.map(draw.choice(["neg", "abs"]), x)
        case 2:
            return b.reduce(draw.choice(["sum", "prod", "max", "min"]), x, keep=True)
        case 3:
            either = b.map(draw.choice(["and", "or", "equal", "not_equal"]), x < y, ~b.cast(y, BOOL))
            return b.cast(b.reduce(draw.choice(["max", "min"]), either, keep=True), INT64)
        case 4:
            return b.select(x <= y, x, b.reverse(y, 0))
    return b.map(draw.choice(["add", "sub", "mul", "max", "min"]), x, y)


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_on_symbolic_sizes_gives_what_it_gives_on_tensors(seed):
    for case in range(seed * 60, seed * 60 + 60):
        results = []
        for static in (False, True):
            draw, b = random.Random(case), Builder()
            shape = [draw.randrange(5) for _ in range(3)]
            x = parameter(b, *(shape if static else [None] * 3))
            values = [b.from_dims(x.shape, INT64), b.const([draw.randint(-3, 3) for _ in range(3)], INT64)]
            for _ in range(5):
                values.append(computed(draw, b, values))
            results.append([result.tolist() for result in run(b, values, np.zeros(shape, np.float32))])
        assert results[0] == results[1], case
