import numpy as np
import tensorflow as tf

from tests.ops.graphs import retired
from tests.oracle import assert_same, case, covers, floats, ints, raw, table

X = floats(40, 3, low=-4, high=7)
LOWS, HIGHS = np.float32([-1.3, 0, 0.5]), np.float32([2.1, 0, 6])
TIES = ints(100, 3, low=-300, high=300).astype(np.float32) / 170
LOW, HIGH = LOWS[0], HIGHS[0]


def with_gradients(op, **attrs):
    def function(*operands):
        y = op(*operands, **attrs)
        return y, tf.gradients(y, operands, tf.cos(operands[0]))

    return function


test_fake_quant = table(
    case(with_gradients(tf.quantization.fake_quant_with_min_max_args, min=-1.0, max=3.3, num_bits=4), X),
    case(with_gradients(tf.quantization.fake_quant_with_min_max_vars, narrow_range=True), X, LOW, HIGH),
    case(with_gradients(tf.quantization.fake_quant_with_min_max_vars_per_channel), X, LOWS, HIGHS),
    case(tf.quantization.fake_quant_with_min_max_args, np.arange(-9, 9, dtype=np.float32) / 2, -3, 4, 3),
    case(tf.quantization.fake_quant_with_min_max_vars_per_channel, TIES, [-1, -1.5, 0], [2, 1.5, 3]),
    case(tf.quantization.fake_quant_with_min_max_vars, TIES, 0, 3),
    case(tf.quantization.fake_quant_with_min_max_args, X, 1, 1).failing(),
    case(tf.quantization.fake_quant_with_min_max_vars_per_channel, X, LOWS[:2], HIGHS[:2]).failing(),
    may_defer=False,
)

test_quantize_and_dequantize = table(
    case(raw.QuantizeAndDequantizeV2, input=X, input_min=0.0, input_max=0.0),
    case(raw.QuantizeAndDequantizeV2, input=X * 0, input_min=0.0, input_max=0.0),
    case(
        raw.QuantizeAndDequantizeV2,
        input=X,
        input_min=LOWS,
        input_max=HIGHS,
        axis=1,
        signed_input=False,
        round_mode="HALF_UP",
    ),
    case(raw.QuantizeAndDequantizeV3, input=X, input_min=LOW, input_max=HIGH, num_bits=np.int32(4), narrow_range=True),
    case(with_gradients(tf.quantization.quantize_and_dequantize_v2, range_given=True), X, -HIGH, -LOW),
    case(raw.QuantizeAndDequantizeV3, input=X, input_min=HIGH, input_max=LOW, num_bits=8).failing(),
    may_defer=False,
)


def quantized(op, *codes):
    """The function on fed integers, as TensorFlow's quantized types."""
    kinds = {"uint8": tf.quint8, "int8": tf.qint8, "int32": tf.qint32}

    def function(*fed):
        return op(*(tf.bitcast(x, kinds[x.dtype.name]) for x in fed))

    return case(function, *codes)


def codes(*shape, dtype=np.uint8):
    return ints(*shape, dtype=dtype, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max)


MODES = ["MIN_COMBINED", "MIN_FIRST", "SCALED"]
WIDE, IMAGE = codes(50, dtype=np.int32) // 1000, codes(1, 5, 6, 2)
WINDOW = {"strides": [1, 2, 2, 1], "padding": "SAME"}
POOL = WINDOW | {"ksize": [1, 3, 3, 1]}

test_conversions = table(
    [case(tf.quantization.quantize, X, LOW, HIGH, kind, mode) for mode in MODES for kind in (tf.quint16, tf.qint8)],
    # With zero off the grid, TensorFlow's MIN_FIRST quint8 depends on whether it uses oneDNN.
    [case(tf.quantization.quantize, X, -1.0, 4.1, tf.quint8, mode) for mode in MODES],
    case(tf.quantization.quantize, X, LOWS, HIGHS, tf.qint8, "SCALED", "HALF_TO_EVEN", narrow_range=True, axis=1),
    case(tf.quantization.quantize, X, HIGH, LOW, tf.quint8).failing(),
    [
        quantized(lambda x, mode=mode: tf.quantization.dequantize(x, -1.3, 2.1, mode), codes(30, dtype=dtype))
        for mode in MODES
        for dtype in (np.uint8, np.int8)
    ],
    quantized(lambda x: raw.RequantizationRange(input=x, input_min=-900, input_max=900), WIDE),
    quantized(
        lambda x: raw.QuantizeDownAndShrinkRange(input=x, input_min=-900, input_max=900, out_type=tf.quint8), WIDE
    ),
    quantized(
        lambda x: raw.Requantize(
            input=x,
            input_min=-900,
            input_max=900,
            requested_output_min=-0.5,
            requested_output_max=0.7,
            out_type=tf.quint8,
        ),
        WIDE,
    ),
    may_defer=False,
)

test_eight_bit = table(
    quantized(
        lambda a, b: raw.QuantizedMatMul(a=a, b=b, min_a=-1, max_a=2.2, min_b=-3, max_b=0.4, transpose_b=True),
        codes(3, 5),
        codes(4, 5),
    ),
    quantized(
        lambda x, w: raw.QuantizedConv2D(
            input=x, filter=w, min_input=-1, max_input=2.2, min_filter=-3, max_filter=0.4, **WINDOW
        ),
        IMAGE,
        codes(3, 3, 2, 4),
    ),
    [
        quantized(lambda x, y, op=op: op(x=x, y=y, min_x=-1, max_x=2.2, min_y=-3, max_y=0.4), codes(9, 5), other)
        for op in (raw.QuantizedAdd, raw.QuantizedMul)
        for other in (codes(5), codes(9, 5)[::-1], codes())
    ],
    quantized(
        lambda x, bias: raw.QuantizedBiasAdd(
            input=x, bias=bias, min_input=-1, max_input=2.2, min_bias=-3, max_bias=0.4, out_type=tf.qint32
        ),
        codes(9, 5),
        codes(5),
    ),
    [
        quantized(lambda x, op=op: op(features=x, min_features=-3, max_features=9), IMAGE)
        for op in (raw.QuantizedRelu, raw.QuantizedRelu6)
    ],
    quantized(lambda x: raw.QuantizedMaxPool(input=x, min_input=0, max_input=1, **POOL), IMAGE),
    # TensorFlow's own kernel truncates, and oneDNN's rounds.
    quantized(lambda x: raw.QuantizedAvgPool(input=x, min_input=0, max_input=1, **POOL), IMAGE).like(
        lambda x: (tf.cast(raw.AvgPool(value=tf.cast(x, tf.float32), **POOL) + 1e-3, tf.uint8), 0.0, 1.0)
    ),
    quantized(lambda x: raw.QuantizedReshape(tensor=x, shape=[-1, 3], input_min=0, input_max=1), IMAGE),
    quantized(
        lambda *parts: raw.QuantizedConcat(concat_dim=0, values=parts, input_mins=[-1, 0.5], input_maxes=[2.2, 1]),
        codes(20),
        codes(30),
    ),
    may_defer=False,
)


@covers("QuantizeAndDequantize")
def test_the_retired_op_is_its_second_version_with_attributes():
    result = retired("QuantizeAndDequantize", [X], range_given=True, input_min=-1.0, input_max=2.0)
    assert_same(result, raw.QuantizeAndDequantizeV2(input=X, input_min=-1, input_max=2, range_given=True).numpy())


def affine(prefix, axis=-1, bits=8, scale=0.07):
    """The operands and attributes that say what a tensor's codes mean."""
    scales, zeros = (scale, 3) if axis == -1 else ([scale, scale * 2, 0.25], [-5, 0, 9])
    given = {"scales": scales, "zero_points": zeros, "quantization_axis": axis}
    given |= {"quantization_min_val": -(1 << bits - 1), "quantization_max_val": (1 << bits - 1) - 1}
    return {prefix + key: value for key, value in given.items()}


def uniform_cases(axis):
    narrow, wide = codes(5, 3, dtype=np.int8), WIDE[:15].reshape(5, 3)
    left, right, output = affine("lhs_"), affine("rhs_", axis, scale=0.5), affine("output_", axis, 32, 0.013)
    coarse = affine("output_", axis, scale=1000.1)
    terms = affine("lhs_", axis, 32) | affine("rhs_", axis, 32, 0.5)
    return [
        case(raw.UniformQuantize, input=X, Tout=tf.qint8, **affine("", axis)),
        quantized(lambda x: raw.UniformDequantize(input=x, Tout=tf.float32, **affine("", axis)), narrow),
        quantized(lambda x: raw.UniformRequantize(input=x, Tout=tf.qint8, **affine("input_", -1, 32), **coarse), wide),
        quantized(lambda x, y: raw.UniformQuantizedAdd(lhs=x, rhs=y, **terms, **output), wide, wide[::-1]),
        quantized(
            lambda x, low, high: raw.UniformQuantizedClipByValue(operand=x, min=low, max=high, **affine("", axis, 32)),
            wide,
            *(sign * np.abs(wide[0] if axis == 1 else wide[0, 0]) for sign in (-1, 1)),
        ),
        quantized(
            lambda x, y: raw.UniformQuantizedDot(lhs=x, rhs=y, Tout=tf.qint32, **left, **right, **output),
            narrow.T,
            narrow,
        ),
        quantized(lambda y: raw.UniformQuantizedDotHybrid(lhs=X, rhs=y, Tout=tf.float32, **right), narrow[:3]),
    ]


test_uniform = table(uniform_cases(-1), uniform_cases(1), may_defer=False)
