"""Random numbers. The stateless ops and `tf.random.Generator` give TensorFlow's; the others draw afresh."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unflow.core import dtypes
from unflow.core.dtypes import UINT64, DType
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.ir import dims
from unflow.ir.dims import Shape
from unflow.ir.nodes import Value
from unflow.kernels import random as kernels
from unflow.ops.lowering import Lowering
from unflow.ops.registry import lowers, refuse

PHILOX, AUTOMATIC = 1, 3
DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    "FullInt": kernels.bits,
    "Truncated": kernels.truncated_normal,
    "Normal": kernels.normal,
    "Uniform": kernels.uniform,
}

refuse(
    "StatelessRandomGammaV2", "StatelessRandomGammaV3", "StatelessRandomPoisson", "StatelessRandomBinomial",
    "StatefulRandomBinomial", "StatelessParameterizedTruncatedNormal", "RandomIndexShuffle",
    because="it promises particular numbers, and unflow does not have TensorFlow's sampler for them",
)  # fmt: skip
refuse(
    "SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2", "StatelessSampleDistortedBoundingBox", "RandomCrop",
    because="it augments training data",
)  # fmt: skip


def _fresh(b: Lowering, seed: int, seed2: int) -> Value:
    """An initializer runs once, so with a seed it can draw what TensorFlow draws."""
    if b.faults is not None and len(b.scopes) == 1 and (seed or seed2):
        return b.const(np.array([0, seed2, seed], np.int64).view(UINT64))
    return b.kernel(kernels.entropy, results=[(UINT64, (3,))], random=True)[0]


def _refuse_under_xla(b: Lowering) -> None:
    if b.under_xla:
        raise UnsupportedError("with jit_compile=True, TensorFlow draws other numbers; export the function without it")


def _seeded(b: Lowering, seed: Value) -> Value:
    _refuse_under_xla(b)
    return b.kernel(kernels.from_seed, b.with_shape(seed, (2,)), results=[(UINT64, (3,))])[0]


def _check_algorithm(b: Lowering, algorithm: Value) -> None:
    _refuse_under_xla(b)
    algorithm = b.with_rank(algorithm, 0)
    b.check(b.equal(algorithm, PHILOX) | b.equal(algorithm, AUTOMATIC), "the CPU has only the Philox algorithm")


def _keyed(b: Lowering, key: Value, counter: Value, algorithm: Value) -> Value:
    _check_algorithm(b, algorithm)
    return b.concat([b.slice_axis(b.with_rank(counter, 1), 0, 0, 2), b.with_shape(key, (1,))], 0)


def _shape(b: Lowering, shape: Value) -> Shape:
    sizes = b.dims(b.with_rank(shape, 1))
    b.require(dims.product(map(dims.nonnegative, sizes)), "shape {} has a negative size", sizes)
    return sizes


def _draw(b: Lowering, op: str, generator: Value, shape: Value, dtype: DType | None, *bounds: Value) -> Value:
    sizes = _shape(b, shape)
    count = dims.product(sizes)
    if bounds:
        low, high = (b.with_rank(bound, 0) for bound in bounds)
        (drawn,) = b.kernel(kernels.integers, generator, low, high, results=[(low.dtype, (count,))], count=count)
    else:
        assert dtype is not None
        kernel = next(kernel for name, kernel in DISTRIBUTIONS.items() if name in op)
        if dtypes.is_float(dtype) == (kernel is kernels.bits):
            raise InvalidArgumentError(f"the op cannot draw numbers of type {dtypes.name_of(dtype)}")
        (drawn,) = b.kernel(kernel, generator, results=[(dtype, (count,))], count=count, dtype=dtype)
    return b.reshape(drawn, sizes)


@lowers("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal")
def draw(
    b: Lowering, shape: Value, *bounds: Value, op: str, seed: int, seed2: int, dtype: DType | None = None
) -> Value:
    return _draw(b, op, _fresh(b, seed, seed2), shape, dtype, *bounds)


@lowers(
    "StatelessRandomUniform", "StatelessRandomUniformInt", "StatelessRandomUniformFullInt", "StatelessRandomNormal",
    "StatelessTruncatedNormal",
)  # fmt: skip
def draw_seeded(b: Lowering, shape: Value, seed: Value, *bounds: Value, op: str, dtype: DType) -> Value:
    return _draw(b, op, _seeded(b, seed), shape, dtype, *bounds)


@lowers(
    "StatelessRandomUniformV2", "StatelessRandomUniformIntV2", "StatelessRandomUniformFullIntV2",
    "StatelessRandomNormalV2", "StatelessTruncatedNormalV2",
)  # fmt: skip
def draw_keyed(
    b: Lowering, shape: Value, key: Value, counter: Value, algorithm: Value, *bounds: Value, op: str, dtype: DType
) -> Value:
    return _draw(b, op, _keyed(b, key, counter, algorithm), shape, dtype, *bounds)


@lowers("StatelessRandomGetAlg")
def algorithm(b: Lowering) -> Value:
    return b.const(PHILOX, dtypes.INT32)


@lowers("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_and_counter(b: Lowering, seed: Value, *, op: str) -> list[Value]:
    counter, key = b.split(_seeded(b, seed), 0, (2, 1))
    return [key, counter, algorithm(b)] if op.endswith("Alg") else [key, counter]


def _advance(b: Lowering, variable: Value, algorithm: Value, results: Value) -> Value:
    """A `tf.random.Generator` as it was; its variable moves on."""
    _check_algorithm(b, algorithm)
    state = b.with_rank(b.state.read(variable), 1)
    generator = b.cast(b.slice_axis(state, 0, 0, 3), UINT64)
    (moved,) = b.kernel(kernels.skip, generator, b.with_rank(results, 0), results=[generator.type])
    b.state.write(variable, b.concat([b.cast(moved, state.dtype), b.slice_axis(state, 0, 3, state.size - 3)], 0))
    return generator


@lowers("RngReadAndSkip", "RngSkip", writes=True)
def read_and_skip(b: Lowering, variable: Value, algorithm: Value, results: Value, *, op: str) -> Value | None:
    generator = b.cast(_advance(b, variable, algorithm, results), dtypes.INT64)
    return None if op == "RngSkip" else generator


@lowers(
    "StatefulUniform", "StatefulUniformInt", "StatefulUniformFullInt", "StatefulStandardNormalV2",
    "StatefulTruncatedNormal", writes=True,
)  # fmt: skip
def draw_from(
    b: Lowering, variable: Value, algorithm: Value, shape: Value, *bounds: Value, op: str, dtype: DType
) -> Value:
    generator = _advance(b, variable, algorithm, b.reduce("prod", b.with_rank(shape, 1)))
    key, counter = b.slice_axis(generator, 0, 2, 1), b.slice_axis(generator, 0, 0, 2)
    name = op.replace("StatefulStandard", "Stateful").replace("Stateful", "Stateless" + "Random" * ("Trunc" not in op))
    return b.op(
        name.removesuffix("V2") + "V2", shape, key, counter, b.const(PHILOX, dtypes.INT32), *bounds, dtype=dtype
    )


@lowers("Multinomial", "StatelessMultinomial")
def categories(
    b: Lowering, logits: Value, samples: Value, given: Value | None = None, *,
    output_dtype: DType, seed: int = 0, seed2: int = 0,
) -> Value:  # fmt: skip
    logits, count = b.with_rank(logits, 2), b.dim(b.with_rank(samples, 0))
    fits = dims.nonnegative(count) & dims.nonnegative(logits.shape[1] - 1)
    b.require(fits, "cannot draw {} samples from logits of shape {}", count, logits.shape)
    generator = _fresh(b, seed, seed2) if given is None else _seeded(b, given)
    results = [(output_dtype, (logits.shape[0], count))]
    return b.kernel(kernels.categories, generator, logits, results=results, count=count)[0]


@lowers("RandomShuffle", "StatelessShuffle")
def shuffle(b: Lowering, x: Value, *key: Value, seed: int = 0, seed2: int = 0) -> Value:
    if not x.rank:
        return x
    generator = _keyed(b, *key) if key else _fresh(b, seed, seed2)
    (order,) = b.kernel(kernels.permutation, generator, results=[(dtypes.INT64, x.shape[:1])], count=x.shape[0])
    return b.take(x, order)


@lowers("RandomGamma", "RandomPoissonV2")
def sample(
    b: Lowering, shape: Value, parameter: Value, *, op: str, seed: int, seed2: int, dtype: DType | None = None
) -> Value:
    sizes, distribution = _shape(b, shape) + parameter.shape, "gamma" if op == "RandomGamma" else "poisson"
    results = [(parameter.dtype if dtype is None else dtype, sizes)]
    generator = _fresh(b, seed, seed2)
    return b.kernel(kernels.sample, generator, parameter, results=results, distribution=distribution, shape=sizes)[0]


@lowers("ParameterizedTruncatedNormal")
def bounded_normal(b: Lowering, shape: Value, *parameters: Value, seed: int, seed2: int, dtype: DType) -> Value:
    """Each parameter is a scalar, or has a number for each row."""
    sizes = _shape(b, shape)
    columns = (b.reshape(b.cast(x, dtypes.FLOAT64), (x.size, *[1] * (len(sizes) - 1))) for x in parameters)
    mean, deviation, *limits = (b.broadcast_to(x, sizes) for x in columns)
    low, high = ((limit - mean) / deviation for limit in limits)
    results = [(dtypes.FLOAT64, (dims.product(sizes),))]
    (drawn,) = b.kernel(kernels.bounded_normal, _fresh(b, seed, seed2), low, high, results=results)
    return b.cast(b.clip(b.reshape(drawn, sizes) * deviation + mean, *limits), dtype)
