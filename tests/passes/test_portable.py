"""Random programs keep their answers, and long ones need no deep stack."""

import random

import pytest

from tests.passes.rewrites import build, conv, dense, floats, optimized, rewritten, steps
from unflow.ir import primitives as p
from unflow.ir.nodes import Origin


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


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in range(0, 400, 100)])
def test_random_programs(seeds):
    for seed in seeds:
        rng = random.Random(seed)

        def body(b, x, rng=rng):
            pool = [x]
            for _ in range(12):
                pool.append(random_step(b, rng, pool))
            return pool[-1], rng.choice(pool[-3:])

        shape = [rng.choice([1, 2, 3, 4, 4, "n", "m"]) for _ in range(rng.randint(2, 4))]
        rewritten(body, shape, dtype="float64", tolerance=1e-6, n=rng.choice([0, 1, 3]), m=rng.choice([1, 2]))


def test_a_long_chain():
    def body(b, x):
        for step in range(1500):
            x = b.map("tanh", b.transpose(x, (1, 0)) if step % 2 else b.reshape(x, (2, 3)))
        return b.pick(x, 0, 0)

    assert steps(rewritten(body, (3, 2))).count("tanh") == 1500


def test_origins_survive():
    def body(b, x):
        b.origin = Origin("dense", "MatMul")
        y = x @ b.const(floats(4, 4))
        b.origin = Origin("norm", "Mul")
        return y * 3

    assert optimized(build(body, (2, 4))).nodes[0].origin.name == "dense"
