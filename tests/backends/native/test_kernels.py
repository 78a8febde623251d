import math

import numpy as np
import pytest

from tests.backends.native.harness import RUNNABLE, check, compiled, guarded_run, kernels_of, normal, trace
from tests.backends.native.layers import LAYERS, conv, dense, embedding_bag
from unflow.core.errors import InvalidArgumentError
from unflow.ir import primitives as p
from unflow.runtime.interpreter import Host, Interpreter


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("name", LAYERS)
def test_kernels_agree_with_the_host_and_stay_inside_their_buffers(name, target):
    build, arrays, options = LAYERS[name]
    check(build, *arrays, target=target, **options)


@pytest.mark.parametrize("name", [name for name, (*_, options) in LAYERS.items() if options["free"][:1] == (0,)])
def test_an_empty_batch_gives_empty_results(name):
    build, arrays, options = LAYERS[name]
    check(build, *(array[:0] for array in arrays), **options)


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("deep product", ["product"]),
        ("winograd", ["winograd 4x4"]),
        ("small winograd", ["winograd 2x2"]),
        ("wide winograd", ["winograd 2x2", "winograd 1x2"]),
        ("dilated winograd", ["winograd 1x4", "winograd 1x5"]),
        ("inverted residual", ["pointwise and depthwise", "reduce mean", "product", "product"]),
        ("attention", ["product", "attention", "product", "normalization"]),
        ("embedding bag", ["reduce sum"]),
    ],
)
def test_neighbours_fuse(name, kernels):
    build, arrays, options = LAYERS[name]
    assert kernels_of(compiled(trace(build, arrays, options["free"]), "avx512")) == kernels


def test_equal_layers_share_their_code():
    def stack(depth):
        def build(b, x):
            for width in range(1, depth + 1):
                x = b.maximum(dense(b, x, 64 * (width % 3 + 1)), 0)
            return x

        return len(compiled(trace(build, [normal(4, 64)], (0,))).nodes[0].primitive.payload["image"])

    assert stack(30) == stack(6)


SPECIAL = np.array(
    [0, -0.0, 1e-30, -1e-30, 1, -1, 88.5, 89, -87, -200, 3e38, -3e38, np.inf, -np.inf, np.nan], np.float32
)
EXACT = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("op", EXACT)
def test_functions_are_accurate_over_their_whole_range(op, target):
    x = np.concatenate([SPECIAL, *(normal(2000, scale=scale) for scale in (1e-4, 1, 8))])
    function = compiled(trace(lambda b, x: b.map(op, x), [x]), target)
    with np.errstate(all="ignore"):
        expected = EXACT[op](x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(Interpreter(function, Host())([x])[0], expected, 2e-6, 2e-38)


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("op", ["gelu", "gelu_tanh"])
def test_gelu_is_accurate(op, target):
    x = np.concatenate([SPECIAL, normal(4000, scale=4)])
    function = trace(lambda b, x: b.map(op, x), [x])
    with np.errstate(all="ignore"):
        expected = p.Elementwise(op).evaluate(x.astype(np.float64))
    np.testing.assert_allclose(Interpreter(compiled(function, target), Host())([x])[0], expected, 1e-6, 2e-7)


@pytest.mark.parametrize("index", [50, -1, 2**31 - 1, -(2**31)])
def test_a_bad_index_is_reported_and_never_followed(index):
    ids = np.array([[1, 2], [3, index]], np.int32)
    with pytest.raises(InvalidArgumentError, match=rf"index {index} is not in \[0, 50\)"):
        guarded_run(compiled(trace(embedding_bag, [ids], (0,))), [ids])
    unchecked = compiled(trace(lambda b, ids: b.take(b.const(normal(50, 19)), ids), [ids], (0,)))
    assert np.isfinite(guarded_run(unchecked, [ids])[0]).all()


def test_integer_division_never_traps():
    x, y = np.array([-(2**31), 7, -7], np.int32), np.array([-1, -2, 2], np.int32)
    function = check(lambda b, x, y: (x // y, x % y), x, y, free=(0,))
    with pytest.raises(InvalidArgumentError, match="division by zero"):
        Interpreter(function, Host())([x, y * 0])


def test_nan_and_infinity_reach_only_the_windows_that_hold_them():
    images = normal(3, 24, 24, 32)
    images[1, 5, 5, 0], images[1, 11, 12, 31], images[2, 23, 0, 7] = np.nan, np.inf, -np.inf
    function = check(lambda b, x: conv(b, x, (3, 3), 32), images, free=(0,))
    assert kernels_of(function) == ["winograd 4x4"]
