"""Builds a function, runs the portable passes on it, and checks that it still gives the same answers."""

import numpy as np

from unflow.ir import dims
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.types import TensorType
from unflow.ir.verify import verify
from unflow.ir.windows import place
from unflow.passes.portable import PORTABLE
from unflow.passes.rewriting import roots_of
from unflow.runtime.interpreter import Host, Interpreter


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def build(body, *shapes, dtype=np.float32):
    """A letter in a shape is a dynamic size."""
    b, symbols = Builder(), {}
    sizes = [
        tuple(symbols.setdefault(s, dims.symbol()) if isinstance(s, str) else s for s in shape) for shape in shapes
    ]
    results = body(b, *(b.parameter(TensorType(np.dtype(dtype), shape), dims.symbols_of(shape)) for shape in sizes))
    return b.finish(results if isinstance(results, (tuple, list)) else [results])


def optimized(function):
    for _, run in PORTABLE:
        function = run(function)
        verify(function)
    return function


def steps(function):
    """The function's operations in order, without its checks of sizes."""
    roots = (roots_of(node.primitive)[0] for node in function.walk())
    return " ".join(root if isinstance(root, str) else root.__name__ for root in roots if root is not p.Require)


def rewritten(body, *shapes, feeds=None, dtype=np.float32, tolerance=2e-5, **sizes):
    before = build(body, *shapes, dtype=dtype)
    after = optimized(before)
    assert [value.type for value in after.results] == [value.type for value in before.results]
    if feeds is None:
        concrete = [[sizes.get(s, 3) if isinstance(s, str) else s for s in shape] for shape in shapes]
        feeds = [floats(*shape, seed=at + 1).astype(dtype) for at, shape in enumerate(concrete)]
    for want, got in zip(Interpreter(before, Host())(feeds), Interpreter(after, Host())(feeds), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        scale = np.abs(want[np.isfinite(want)].astype(np.float64)).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)
    return after


def only(function, kind):
    (node,) = [node for node in function.walk() if isinstance(node.primitive, kind)]
    return node


def conv(b, x, window, outputs, stride=1, padding="SAME", groups=1, seed=0):
    axes = x.rank - 2
    at = place(x.shape[1:-1], (window,) * axes, (stride,) * axes, (1,) * axes, padding)
    weights = floats(*[window] * axes, x.shape[-1] // groups, outputs, seed=seed)
    return b.emit(p.Conv(*at, groups), x, b.const(weights, x.dtype))


def dense(b, x, outputs, seed=0):
    return x @ b.const(floats(x.shape[-1], outputs, seed=seed) / 4, x.dtype) + floats(outputs, seed=seed)


def random_step(b, rng, pool):
    x = rng.choice(pool[-3:])
    axis = rng.randrange(x.rank)
    size, seed = x.shape[axis], rng.randrange(99)
    alike = rng.choice([other for other in pool if other.shape == x.shape])
    shape = [s if isinstance(s, int) and rng.random() < 0.5 else 1 for s in x.shape][rng.randrange(x.rank + 1) :]
    constant = abs(floats(*shape, seed=seed)) + 0.5
    merged = (
        (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]) if axis < x.rank - 1 else x.shape
    )
    choices = [
        lambda: b.map(rng.choice(["add", "sub", "mul", "div", "max"]), x, constant),
        lambda: b.map(rng.choice(["add", "sub", "mul"]), constant, x),
        lambda: b.map(rng.choice(["add", "mul", "sub"]), x, alike),
        lambda: b.map(rng.choice(["tanh", "neg"]), x),
        lambda: x + b.broadcast_to(b.reduce("sum", alike, [axis], keep=True), x.shape) / 4,
        lambda: b.transpose(x, rng.sample(range(x.rank), x.rank)),
        lambda: b.reshape(x, merged) if len(merged) > 1 else x,
        lambda: b.expand(x, axis) if x.rank < 5 else x,
        lambda: b.pad(x, [(rng.randrange(2), rng.randrange(2)) if at == axis else (0, 0) for at in range(x.rank)]),
        lambda: b.concat([x, alike], axis),
        lambda: b.reverse(x, axis),
        lambda: b.slice_axis(x, axis, 0, (size + 1) // 2, 2),
        lambda: b.softmax(x),
        lambda: b.emit(p.Cumulate("sum", axis), x),
    ]
    if isinstance(size, int):
        choices.append(lambda: b.slice_axis(x, axis, rng.randrange(size), 1))
        choices.append(lambda: b.take(x, b.const([rng.randrange(size) for _ in range(2)]), axis))
    if isinstance(x.shape[-1], int):
        choices += [lambda: dense(b, x, rng.randint(1, 4), seed)] * 2
        if x.rank in (3, 4):
            choices += [lambda: conv(b, x, rng.choice([1, 3]), 2, rng.choice([1, 2]), seed=seed) / 3] * 2
    return rng.choice(choices)()


def random_program(b, rng, x):
    pool = [x]
    for _ in range(12):
        pool.append(random_step(b, rng, pool))
    return pool[-1], rng.choice(pool[-3:])
