import math

import numpy as np
import pytest
import tensorflow as tf

from tests.oracle import BACKENDS, Traced, case, check, compiled, covers, execute, floats, lower, raw, table
from unflow.core.errors import UnsupportedError

i32, seed = np.int32, np.int32([7, -3])
key, counter = np.uint64([2**63 + 5]), np.uint64([2**64 - 2, 9])
FLOATS = (tf.float32, tf.float64, tf.float16, tf.bfloat16)
SEEDED = (raw.StatelessRandomUniform, raw.StatelessRandomNormal, raw.StatelessTruncatedNormal)
KEYED = (raw.StatelessRandomUniformV2, raw.StatelessRandomNormalV2, raw.StatelessTruncatedNormalV2)
keyed = {"key": key, "counter": counter, "alg": 1}

test_stateless = table(
    [case(op, shape=i32([67, 3]), seed=seed, dtype=dtype) for op in SEEDED for dtype in FLOATS],
    [case(op, shape=shape, **keyed) for op in KEYED for shape in ([9], [], [0, 2]) for shape in [i32(shape)]],
    case(raw.StatelessRandomUniform, shape=[50], seed=np.int64([2**40, -1])).within(0),
    case(raw.StatelessRandomUniform, shape=i32([-1]), seed=seed).failing(),
    case(raw.StatelessRandomUniform, shape=[1], seed=i32([1, 2, 3])).failing(),
    case(raw.StatelessRandomUniformV2, shape=[2], key=key, counter=counter, alg=i32(2)).failing(),
    [
        case(op, shape=[9], minval=kind(np.iinfo(kind).min), maxval=kind(high), **source)
        for op, source in ((raw.StatelessRandomUniformInt, {"seed": seed}), (raw.StatelessRandomUniformIntV2, keyed))
        for kind, high in ((np.int32, 2**30), (np.int64, 11))
    ],
    case(raw.StatelessRandomUniformInt, shape=[1], seed=seed, minval=i32(3), maxval=i32(3)).failing(),
    case(raw.StatelessRandomUniformFullInt, shape=[5], seed=seed, dtype=tf.uint32),
    case(raw.StatelessRandomUniformFullIntV2, shape=[5], dtype=tf.int64, **keyed),
    case(lambda seed: tuple(raw.StatelessRandomGetKeyCounter(seed=seed)), seed),
    case(lambda seed: tuple(raw.StatelessRandomGetKeyCounterAlg(seed=seed)), seed),
    case(raw.StatelessRandomGetAlg),
    case(raw.StatelessMultinomial, logits=floats(3, 9), num_samples=i32(7), seed=seed),
    case(raw.StatelessMultinomial, logits=np.float32([[0, np.nan, -np.inf, 1]]), num_samples=9, seed=seed),
    case(raw.StatelessMultinomial, logits=floats(2, 0), num_samples=1, seed=seed).failing(),
    [case(raw.StatelessShuffle, value=floats(*shape), **keyed) for shape in ((11, 2), (0,), ())],
    case(lambda x, seed: tf.nn.experimental.stateless_dropout(x, 0.3, seed), floats(4, 5), seed),
)


def twice(op, **operands):
    def draw():
        state = tf.Variable(np.int64([-300, 4, 77]))
        first = op(resource=state.handle, **operands)
        with tf.control_dependencies([first]):
            second = op(resource=state.handle, **operands)
        with tf.control_dependencies([second]):
            return [x for x in (first, second, state.read_value()) if isinstance(x, tf.Tensor)]

    return draw


drawing = {"algorithm": 1, "shape": [5]}
test_generators = table(
    case(twice(raw.RngReadAndSkip, alg=1, delta=3)),
    case(twice(raw.RngSkip, algorithm=1, delta=3)),
    [
        case(twice(op, **drawing))
        for op in (raw.StatefulUniform, raw.StatefulStandardNormalV2, raw.StatefulTruncatedNormal)
    ],
    case(twice(raw.StatefulUniformFullInt, **drawing)),
    case(twice(raw.StatefulUniformInt, minval=-4, maxval=9, **drawing)),
    case(lambda: tf.random.Generator.from_seed(3).normal([2, 3])),
    case(lambda: tf.Variable(tf.random.truncated_normal([7], seed=5)) + 0),
)


def test_numbers_that_xla_would_draw_are_refused():
    draw = tf.function(lambda seed: tf.random.stateless_normal([2], seed), jit_compile=True, autograph=False)
    with pytest.raises(UnsupportedError, match="jit_compile"):
        check(case(draw, seed))


COUNT = 20_000


def bounded(low, high):
    return raw.ParameterizedTruncatedNormal(shape=[COUNT], means=1.0, stdevs=2.0, minvals=low, maxvals=high)


@covers(
    "RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "Multinomial", "RandomShuffle",
    "RandomGamma", "RandomPoissonV2", "ParameterizedTruncatedNormal",
)  # fmt: skip
@pytest.mark.parametrize(
    "draw",
    [
        lambda: tf.random.uniform([COUNT], seed=1),
        lambda: tf.random.uniform([COUNT], -3, 9, tf.int64),
        lambda: tf.random.normal([COUNT]),
        lambda: tf.random.truncated_normal([COUNT]),
        lambda: tf.random.categorical([[0.0, 1.0, -math.inf, 2.0]], COUNT),
        lambda: tf.random.shuffle(tf.range(2 * COUNT))[:COUNT],
        lambda: tf.random.gamma([COUNT], [0.5]),
        lambda: tf.random.poisson([COUNT], 4.0),
        lambda: bounded(-9.0, 5.0),
        lambda: bounded(0.0, 1.5),
        lambda: bounded(-30.0, -8.0),
        lambda: tf.map_fn(lambda _: tf.random.normal([COUNT // 100]), tf.zeros(100)),
    ],
)
def test_a_stateful_op_draws_afresh_from_tensorflows_distribution(draw):
    traced = Traced(case(draw))
    (expected,) = traced.expected()
    function, _ = lower(traced.frontend(), {}, [])
    for backend in BACKENDS:
        program = compiled(function, backend)
        first, second = (execute(program, [])[0] for _ in range(2))
        assert (first.dtype, first.shape) == (expected.dtype, expected.shape)
        assert (first != second).any()
        # The Kolmogorov-Smirnov distance of two such samples passes 0.035 once in ten billion times.
        ranks = [np.searchsorted(np.sort(x, None), expected.ravel(), "right") for x in (first, expected)]
        assert np.abs(ranks[0] - ranks[1]).max() < 0.035 * COUNT
