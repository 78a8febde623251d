"""Quantized products give what their decompositions give, with each kind of dot product."""

import numpy as np
import pytest

from tests.backends.native.test_arm import needs_qemu, under_qemu
from tests.passes.rewrites import build, floats
from unflow.backends.native.backend import Native
from unflow.backends.native.codegen.target import TARGETS
from unflow.compiler.pipeline import passes_for
from unflow.ir import primitives as p
from unflow.ir.windows import place
from unflow.runtime import machine
from unflow.runtime.interpreter import Host, Interpreter

GRIDS = [(), (0.0, 255 / 64, 1 / 64, 64.0), (-1.5, 2.484375, 1 / 64, 64.0, True)]
HERE = [name for name, needed in machine.INSTRUCTION_SETS.items() if all(map(machine.features.get, needed))]
KINDS = [(name, False) for name in HERE] + [(name, True) for name in HERE if machine.has_byte_products(name)]


@pytest.fixture(params=KINDS, ids=str)
def compiled(request, monkeypatch):
    name, has_byte_products = request.param
    monkeypatch.setattr(machine, "has_byte_products", lambda _: has_byte_products)
    return lambda function: Interpreter(natively(function, name), Host())


def natively(function, name):
    for _, run in passes_for(Native(TARGETS[name])):
        function = run(function)
    assert [type(node.primitive) for node in function.nodes] == [p.Compiled]
    return function


def product(b, x, grid, *shape, stride=1, rate=1):
    weights = b.const(np.random.default_rng(shape).integers(-128, 128, shape, np.int8))
    scales = b.const((abs(floats(shape[-1])) + 1) / 2048)
    if len(shape) == 2:
        return b.emit(p.QuantizedMatMul(grid), x, weights, scales)
    at = place(x.shape[1:-1], shape[:2], (stride, stride), (rate, rate), "SAME")
    return b.emit(p.QuantizedConv(*at, grid), x, weights, scales)


def check(compiled, function, *feeds):
    run = compiled(function)
    for x in feeds:
        for got, want in zip(run([x]), Interpreter(function, Host())([x]), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


def test_dense_layers(compiled):
    def body(b, x):
        return [b.maximum(product(b, x, grid, 37, width) + 1, 0) for grid, width in zip(GRIDS, (70, 3, 128))]

    odd = floats(4, 37)
    odd[0], odd[1, 36], odd[2, 0] = 0, np.nan, np.inf
    check(compiled, build(body, ("n", 37)), floats(1, 37), floats(15, 37) * 2, odd, floats(0, 37))


def test_the_largest_sums_do_not_saturate(compiled):
    def body(b, x):
        weights = b.const(np.full((5000, 2), [127, -128], np.int8))
        return b.emit(p.QuantizedMatMul(GRIDS[1]), x, weights, b.const([1, 1], x.dtype))

    (y,) = compiled(build(body, (1, 5000)))([np.full((1, 5000), 9, np.float32)])
    np.testing.assert_allclose(y, np.array([[127, -128]]) * 5000 * 255 / 64, rtol=1e-6)


def test_convolutions(compiled):
    def body(b, x):
        shapes = [((3, 3, 3, 20), 2, 1), ((1, 1, 3, 16), 1, 1), ((2, 3, 3, 5), 1, 2)]
        return [product(b, x, grid, *shape, stride=s, rate=r) for grid, (shape, s, r) in zip(GRIDS, shapes)]

    check(compiled, build(body, ("n", "h", 6, 3)), floats(2, 7, 6, 3), floats(1, 1, 6, 3))


def test_nan_reaches_the_end_of_its_own_image(compiled):
    def body(b, x):
        y = b.maximum(product(b, x, GRIDS[2], 3, 3, 4, 8), 0)
        return product(b, b.maximum(y + product(b, y, GRIDS[1], 1, 1, 8, 8), 0), GRIDS[1], 1, 1, 8, 4)

    x = floats(2, 2, 2, 4)
    x[1, 0, 1, 2] = np.nan
    (y,) = compiled(build(body, ("n", 2, 2, 4)))([x])
    assert np.isfinite(y[0]).all() and np.isnan(y[1]).all()


@needs_qemu
@pytest.mark.parametrize("has_byte_products", [False, True])
def test_neon_agrees_with_the_host(monkeypatch, tmp_path, has_byte_products):
    monkeypatch.setattr(machine, "has_byte_products", lambda _: has_byte_products)
    function = build(lambda b, x: [product(b, x, grid, 3, 3, 6, 10) for grid in GRIDS], ("n", 4, 5, 6))
    x = floats(2, 4, 5, 6)
    for got, want in zip(under_qemu(function, [x], tmp_path), Interpreter(function, Host())([x]), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_a_product_writes_into_the_padded_input_of_the_next(compiled):
    def body(b, x):
        at = place(x.shape[1:-1], (1, 1), (1, 1), (1, 1), "SAME")
        picked = b.emit(p.Conv(*at), x, b.const(np.eye(3, 8, dtype=np.float32)[None, None]))
        return product(b, picked, GRIDS[2], 3, 3, 8, 4)

    check(compiled, build(body, ("n", 9, "w", 3)), floats(3, 9, 11, 3), floats(1, 9, 1, 3))
