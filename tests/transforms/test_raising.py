"""IR that is raised gives the same answers in TensorFlow."""

import random

import numpy as np
import pytest
import tensorflow as tf

from tests.passes.rewrites import build, floats, optimized, random_program
from unflow.core import dtypes
from unflow.graph import Graph, Library
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.types import TensorType
from unflow.ir.windows import place
from unflow.runtime.interpreter import Host, Interpreter
from unflow.transforms.quantizing import foreign
from unflow.transforms.raising import Raiser
from unflow.transforms.spelling import can_spell


def in_tensorflow(body, shape, x):
    """None if the body has something that TensorFlow's kernels lack."""
    b, known = Builder(), tuple(None if isinstance(size, str) else size for size in shape)
    fed = foreign(b, "Placeholder", [], TensorType(dtypes.FLOAT32, known), dtype=dtypes.FLOAT32, shape=known)
    function = b.finish([fed, *body(b, fed)])
    if not all(map(can_spell, function.nodes[1:])):
        return None
    raiser = Raiser(Library(), [])
    source, *results = raiser.add(optimized(function), 1, ["y"] * (len(function.results) - 1))
    proto = tf.compat.v1.GraphDef.FromString(Graph(raiser.nodes.values()).to_proto().SerializeToString())
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(proto, name="")
        return session.run(list(map(str, results)), {str(source): x})


def agrees(body, shape, x):
    if (got := in_tensorflow(body, shape, x)) is None:
        return False
    for have, want in zip(got, Interpreter(build(body, shape), Host())([x]), strict=True):
        np.testing.assert_allclose(have, want, rtol=1e-4, atol=1e-4 * np.abs(want).max(initial=0), strict=True)
    return True


def test_random_programs():
    checked = 0
    for seed in range(100):
        rng = random.Random(seed)
        shape = ["n", *(rng.choice([1, 2, 3, 4, "m"]) for _ in range(rng.choice([1, 3])))]
        x = floats(*(2 if isinstance(size, str) else size for size in shape))
        checked += agrees(lambda b, x, seed=seed: random_program(b, random.Random(seed), x), shape, x)
    assert checked > 60


@pytest.mark.parametrize("shape", [("n", 9, 8, 4), ("n", "h", "w", 4)])
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize(("strides", "rates"), [((1, 1), (2, 3)), ((2, 1), (1, 1)), ((2, 2), (1, 1))])
def test_convolutions_with_any_placement(shape, groups, strides, rates):
    def body(b, x):
        at = place(x.shape[1:3], (3, 2), strides, rates, [(3, 1), (0, 2)])
        y = b.emit(p.Conv(*at, groups), x, b.const(floats(3, 2, 4 // groups, 8)))
        return [b.slice_axis(y, 1, 0, y.shape[1] - 2)]

    assert agrees(body, shape, floats(2, 9, 8, 4))


def test_a_padded_pool_that_is_subsampled():
    def body(b, x):
        padded = b.pad(b.maximum(x, 0), [(0, 0), (1, 1), (1, 1), (0, 0)])
        y = b.emit(p.Pool(*place(padded.shape[1:3], (3, 3), (2, 2), (1, 1), "VALID"), "max", (3, 3)), padded)
        return [b.slice_axis(y, 2, 0, 2, 2)]

    assert agrees(body, ("n", 8, 8, 2), floats(2, 8, 8, 2))


def test_checks_survive():
    def body(b, x):
        b.require(x.shape[0] <= 100, "at most 100 rows, not {}", x.shape[0])
        return [b.checked(b.cast(x, dtypes.INT32), 3)]

    assert agrees(body, ("n",), np.float32([0, 2]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="at most 100 rows"):
        in_tensorflow(body, ("n",), np.zeros(101, np.float32))
    with pytest.raises(tf.errors.InvalidArgumentError):
        in_tensorflow(body, ("n",), np.float32([3]))
