import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax import export, lax
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2 as numbers

from tests.oracle import BACKENDS, Traced, assert_same, case, compiled, covers, execute, floats, ints, lower, table
from unflow.core.errors import InvalidArgumentError, InvalidModelError, UnsupportedError
from unflow.ir import primitives as p
from unflow.passes.loops import simplify_loops

F, i32 = tf.float32, np.int32
x, image, kernel = floats(3, 4, 5), floats(2, 7, 6, 4), floats(3, 2, 4, 6)
special = np.float32([[0.5, -0.0, np.nan, 3e9], [-2.5, 0.0, -np.inf, 1.5]])
LAYOUT = ("NHWC", "HWIO", "NHWC")


def as_op(function, arrays, shapes=None, edit=lambda module: module, **options):
    """The function as jax2tf would export it."""
    specs = export.symbolic_args_specs(arrays, shapes) if shapes else arrays
    exported = export.export(jax.jit(function, keep_unused=True), **options)(*specs)

    def call(*operands):
        return xla.call_module(
            operands, version=exported.calling_convention_version, module=edit(exported.mlir_module_serialized),
            Tout=[result.dtype for result in exported.out_avals], Sout=[None] * len(exported.out_avals),
            platforms=[name.upper() for name in exported.platforms],
        )  # fmt: skip

    return call


def lowered(call, arrays):
    traced = Traced(case(call, *arrays))
    return lower(traced.frontend(), traced.feeds, [(None,) * array.ndim for array in arrays])


def attention(x):
    normal = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    scores = jnp.where(jnp.tri(x.shape[1], dtype=bool), jnp.einsum("bqd,bkd->bqk", normal, normal), -jnp.inf)
    return jax.nn.gelu(jax.nn.softmax(scores) @ x, approximate=False) @ floats(5, 2)


def convolutions(image):
    conv = lax.conv_general_dilated
    return (
        conv(image, kernel, (2, 1), "SAME", dimension_numbers=LAYOUT),
        conv(image, kernel[:, :, :2], (1, 1), [(-1, 2), (1, 0)], (1, 2), (2, 1), LAYOUT, feature_group_count=2),
        conv(image.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1), (1, 1), "VALID"),
        lax.conv_transpose(image, kernel, (2, 2), "SAME"),
    )


def pools(image):
    def pool(image, start, op, **options):
        return lax.reduce_window(image, start, op, (1, 3, 2, 1), (1, 2, 2, 1), "SAME", **options)

    pooled = pool(image, -jnp.inf, lax.max), pool(image, 0.0, lax.add), pool(image, jnp.inf, lax.min)
    return *pooled, jnp.cumsum(image, 1), lax.cumprod(image, 2, reverse=True), lax.cummax(image, 1)


def indexing(x, at):
    reads = x[at], x[:, at, 1:4], x[at, at], jnp.take(x, at + 3, 2), jnp.take_along_axis(x, jnp.argsort(x, 1)[:, :2], 1)
    writes = (
        x.at[at].add(1),
        x.at[:, at * 3, 1:3].max(0.5),
        x.at[at[0], 1].set(7),
        jax.ops.segment_sum(x[0, :3], at[:3], 2),
    )
    slices = lax.dynamic_slice(x, (at[0], 9, 1), (1, 2, 3)), lax.dynamic_update_slice(x, x[:1, :2], (at[1], at[0], 0))
    return *reads, *writes, *slices, jnp.pad(x, 1)[1:, ::2], lax.pad(x, 2.0, [(0, 0, 0), (-1, 2, 1), (1, -1, 0)])


def recurrence(x):
    def step(h, row):
        h = jax.nn.sigmoid(row @ floats(5, 5) + h @ floats(5, 5, seed=1))
        return h, h * 2

    return lax.scan(step, jnp.zeros_like(x[:, 0]), x.swapaxes(0, 1))


def branches(x):
    doubled = lax.while_loop(lambda y: jnp.abs(y).sum() < 999, lambda y: y * 2, x)
    return (
        doubled,
        lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x),
        lax.switch(x.argmax() % 3, [jnp.exp, jnp.abs, jnp.tan], x),
    )


def orders(x):
    ranked = x.argmax(1), x.argmin(0), jnp.sort(x), jnp.argsort(x, 0, descending=True), jnp.lexsort((x, x > 0))
    return *ranked, (x > 0).all(1), x.prod(0)


def edges(x, n):
    rounded = lax.round(x), jnp.round(x), x.astype(jnp.int32), x.astype(jnp.uint8), jnp.isfinite(x), jnp.cbrt(x)
    shifts = (shift(n, n[::-1]) for shift in (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic))
    counted = lax.div(n, n[::-1]), lax.rem(n, n[::-1]), n // 3, lax.clz(n), lax.population_count(n), jnp.sign(n)
    halves = x.astype(jnp.bfloat16) * floats(4).astype(jnp.bfloat16), lax.reduce_precision(x * 1.001, 5, 3)
    halves += (x[0, 0].astype(jnp.bfloat16) * floats(200).astype(jnp.bfloat16), jnp.maximum(halves[0], -jnp.inf))
    return *rounded, *shifts, *counted, *halves, x.view(jnp.uint32) >> 9, jnp.where(np.arange(4) > 1, x, 1)


def others(x):
    noise = jax.random.normal(jax.random.key(x.argmax()), (3,)), jax.random.bits(jax.random.key(1, impl="rbg"), (5,))
    pooled = jax.grad(lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 3), (1, 1, 2), "SAME").sum())(x)
    resized, spectrum = jax.image.resize(x, (3, 6, 3), "bilinear"), jnp.fft.rfft(x)
    return *noise, pooled, resized, spectrum * 1j, jnp.fft.irfft(spectrum), lax.approx_max_k(x, 2), jnp.arcsinh(x)


MODULES = [
    (attention, [x], ["b, t, 5"]),
    (convolutions, [image], None),
    (convolutions, [image], ["b, 2 * h + 3, w + 2, 4"]),
    (pools, [image], None),
    (pools, [image], ["b, h + 3, w + 2, 4"]),
    (indexing, [x, i32([2, 0, -1, 1])], None),
    (indexing, [x, i32([2, 0, -1, 1])], ["b, 4, 5", "n + 3"]),
    (recurrence, [x], None),
    (recurrence, [x], ["b, t, 5"]),
    (branches, [x], ["b, ..."]),
    (orders, [special], None),
    (orders, [np.round(x)], ["a, b, c"]),
    (lambda x: (lax.top_k(x, 2), lax.top_k(x, x.shape[2] - 1)), [x], ["a, b, c + 2"]),
    (edges, [special, i32([-7, 0, 33, 5, -1, 2])], None),
    (others, [x], None),
]


@covers("XlaCallModule")
@pytest.mark.parametrize(("function", "arrays", "shapes"), MODULES)
def test_a_module_gives_tensorflows_results(function, arrays, shapes):
    call = as_op(function, arrays, shapes)
    expected = call(*map(tf.constant, arrays))
    program, arguments = lowered(call, arrays)
    assert not any(isinstance(node.primitive, p.Deferred) for node in program.walk())
    for backend in BACKENDS:
        for position, result in enumerate(execute(compiled(program, backend), arguments)):
            assert_same(result, expected[position].numpy(), where=f"result {position} on {backend}")


def test_a_scan_has_its_input_products_batched_and_copies_no_buffer():
    program, _ = lowered(as_op(recurrence, [x], ["b, t, 5"]), [x])
    (scan,) = [node for node in simplify_loops(program).nodes if node.regions]
    kinds = [type(node.primitive) for node in scan.regions[0].nodes]
    assert scan.regions[0].results[0].made_by(p.Elementwise).op == "sigmoid"
    assert (type(scan.primitive), kinds.count(p.MatMul), kinds.count(p.Scatter)) == (p.Scan, 1, 0)


def test_a_module_for_several_platforms_runs_as_on_a_cpu():
    call = as_op(lambda x: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos), [x], platforms=["tpu", "cpu"])
    assert_same(execute(*lowered(call, [x]))[0], np.sin(x))


def test_a_shape_assertion_keeps_its_message():
    call = as_op(jnp.sin, [floats(4)], ["2 * n"])
    with pytest.raises(InvalidArgumentError, match="remainder 1"):
        execute(*lowered(call, [floats(5)]))


def test_a_damaged_module_is_reported():
    with pytest.raises(InvalidModelError, match="damaged"):
        lowered(as_op(jnp.sin, [x], edit=lambda module: module[:-40]), [x])


def test_an_unknown_custom_call_is_named():
    with pytest.raises(UnsupportedError, match="lapack"):
        lowered(as_op(jnp.linalg.eigh, [floats(2, 2)]), [floats(2, 2)])


def test_the_missing_extra_is_named(monkeypatch):
    call = as_op(jnp.sin, [x])
    monkeypatch.setitem(sys.modules, "jaxlib.mlir.ir", None)
    with pytest.raises(UnsupportedError, match=r"unflow\[xla\]"):
        lowered(call, [x])


def jitted(function, *arrays):
    """XLA's ops have kernels only in compiled functions."""
    return case(
        lambda *xs: tf.function(function, jit_compile=True)(*map(tf.ensure_shape, xs, map(np.shape, arrays))), *arrays
    )


def scalars(function, *types):
    return tf.function(function, autograph=False).get_concrete_function(*(tf.TensorSpec([], dtype) for dtype in types))


def largest(a, i, b, j):
    return tf.maximum(a, b), tf.where(a >= b, i, j)


add = scalars(lambda a, b: a + b, F, F)
DOT = numbers.DotDimensionNumbers(
    lhs_contracting_dimensions=[0], rhs_contracting_dimensions=[0], lhs_batch_dimensions=[2], rhs_batch_dimensions=[2]
)
CONV = numbers.ConvolutionDimensionNumbers(
    input_feature_dimension=3, input_spatial_dimensions=[1, 2], kernel_spatial_dimensions=[0, 1],
    kernel_input_feature_dimension=2, kernel_output_feature_dimension=3, output_feature_dimension=1,
    output_spatial_dimensions=[2, 3],
)  # fmt: skip
GATHER = numbers.GatherDimensionNumbers(offset_dims=[0, 2], collapsed_slice_dims=[1], start_index_map=[2, 1])
SCATTER = numbers.ScatterDimensionNumbers(
    update_window_dims=[1, 2], inserted_window_dims=[0], scatter_dims_to_operand_dims=[0, 2], index_vector_dim=1
)
pads = [[0, 0], [1, 0], [1, 1]]

test_operations = table(
    [jitted(lambda x, v2=v2: xla.dot_general(x, x, DOT, use_v2=v2), x) for v2 in (False, True)],
    [
        jitted(lambda x, v2=v2: xla.conv(x, kernel, [2, 1], [[1, 0], [0, 2]], [1, 2], [1, 1], CONV, use_v2=v2), image)
        for v2 in (False, True)
    ],
    jitted(lambda x: xla.einsum(x, x, "abc,abd->cd"), x),
    jitted(lambda x: xla.pad(x, 1.0, [0, -1, 2], [1, 0, -2], [0, 2, 1]), x),
    jitted(lambda x, at: xla.dynamic_slice(x, at, [2, 1, 5]), x, i32([2, -1, 0])),
    jitted(lambda x, at: xla.dynamic_update_slice(x, x[:2, :1], at), x, i32([2, 1, 0])),
    jitted(lambda x, at: xla.gather(x, at, GATHER, [3, 1, 2]), x, ints(2, 6, low=-1, high=6)),
    jitted(lambda x, at: xla.scatter(x, at, floats(6, 4, 2), add, SCATTER), x, ints(6, 2, low=-1, high=5)),
    jitted(lambda x: xla.reduce(x, 0.0, [0, 2], add), x),
    jitted(
        lambda x, at: xla.variadic_reduce((x, at), (-np.inf, 0), [1], scalars(largest, *[F, tf.int32] * 2)),
        x,
        ints(3, 4, 5),
    ),
    jitted(lambda x: xla.gen_xla_ops.xla_variadic_reduce([x], [0.0], [1], add), x),
    jitted(lambda x: xla.reduce_window(x, 0.0, add, [1, 2, 3], [1, 2, 1], [1, 1, 2], [1, 2, 1], pads), x),
    jitted(
        lambda x: xla.select_and_scatter(
            x, [1, 2, 3], [1, 1, 1], pads, x, 0.0, scalars(lambda a, b: a >= b, F, F), add
        ),
        x,
    ),
    jitted(lambda x: xla.variadic_sort([x, -x], 1, scalars(lambda a, b, c, d: a > b, F, F, F, F), True), x),
    jitted(lambda x: xla.reduce_precision(x, 3, 2), x * 9),
    jitted(lambda x: xla.optimization_barrier(xla.sharding(x)), x),
    [
        jitted(lambda s, t=t: xla.rng_bit_generator(1, s, [3, 3], t), np.uint64([1, 2**64 - 1, 3]))
        for t in (tf.uint32, tf.uint64)
    ],
    jitted(lambda x: xla.while_loop([x], scalars(lambda a: a < 9, F), scalars(lambda a: a * 2, F)), np.float32(1)),
)
