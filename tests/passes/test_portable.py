"""Random programs keep their answers, and long ones need no deep stack."""

import random

import pytest

from tests.passes.rewrites import build, floats, optimized, random_program, rewritten, steps
from unflow.ir.nodes import Origin


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in range(0, 400, 100)])
def test_random_programs(seeds):
    for seed in seeds:
        rng = random.Random(seed)

        def body(b, x, rng=rng):
            return random_program(b, rng, x)

        shape = [rng.choice([1, 2, 3, 4, 4, "n", "m"]) for _ in range(rng.randint(2, 4))]
        rewritten(body, shape, dtype="float64", tolerance=1e-6, n=rng.choice([0, 1, 3]), m=rng.choice([1, 2]))


def test_a_long_chain():
    def body(b, x):
        for step in range(1100):
            x = b.map("tanh", b.transpose(x, (1, 0)) if step % 2 else b.reshape(x, (2, 3)))
        return b.pick(x, 0, 0)

    assert steps(rewritten(body, (3, 2))).count("tanh") == 1100


def test_origins_survive():
    def body(b, x):
        b.origin = Origin("dense", "MatMul")
        y = x @ b.const(floats(4, 4))
        b.origin = Origin("norm", "Mul")
        return y * 3

    assert optimized(build(body, (2, 4))).nodes[0].origin.name == "dense"
