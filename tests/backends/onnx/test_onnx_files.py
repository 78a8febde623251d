"""Files that `convert` writes, in plain ONNX Runtime against TensorFlow."""

from collections import Counter

import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras as keras
from click.testing import CliRunner

import unflow
from tests.oracle import Traced, assert_same, case, floats, ints, raw, strings
from unflow.backends.onnx.graph import FIRST_OPSETS
from unflow.cli import cli
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.runtime.onnxruntime import OnnxFile
from unflow.tools import onnx_export


@pytest.fixture
def export(tmp_path):
    """Checks a function's file against TensorFlow, with a dynamic first axis, and gives the file and its ops."""

    def run(function, *arrays, free=1, tolerance=1e-5, **options):
        traced = Traced(case(function, *arrays), [lambda shape: (None,) * len(shape[:free]) + shape[free:]])
        path = tmp_path / "model.onnx"
        onnx_export.convert(traced.frontend(), "serving_default", path, **options)
        onnx.checker.check_model(path, full_check=True)
        file = OnnxFile(path)
        results = file(traced.feeds)
        for name, expected in zip(traced.fetches, traced.expected(), strict=True):
            assert_same(results[name], expected, tolerance, tolerance)
        return file, Counter(node.op_type for node in onnx.load(path).graph.node)

    return run


def saved(path, module, function, *specs):
    signature = tf.function(function).get_concrete_function(*specs)
    tf.saved_model.save(module, str(path), signatures=signature)
    return path


def convnet(x):
    y = tf.nn.relu6(tf.nn.conv2d(x, floats(3, 3, 3, 8) / 4, 2, "SAME") + floats(8))
    y = y + tf.nn.depthwise_conv2d(y, floats(3, 3, 8, 1) / 4, [1] * 4, "SAME")
    y = y * tf.sigmoid(tf.reduce_mean(y, [1, 2], keepdims=True))
    small = tf.nn.conv2d(tf.nn.max_pool2d(tf.nn.relu(y), 2, 2, "VALID"), floats(1, 1, 8, 4) / 4, 1, "VALID")
    return tf.concat([y, tf.image.resize(small, tf.shape(y)[1:3], "nearest")], -1)


def test_a_convnet_is_transposed_only_at_its_ends(export):
    _, ops = export(convnet, floats(2, 8, 8, 3))
    assert (ops["Transpose"], ops["Conv"], ops["Clip"], ops["Resize"]) == (2, 3, 1, 1)


def test_nchw_leaves_no_transposes(export):
    file, ops = export(convnet, floats(2, 8, 8, 3), nchw=["Placeholder:0", "Identity:0"])
    assert not ops["Transpose"]
    assert file.session.get_inputs()[0].shape[1:] == [3, 8, 8]


@pytest.mark.parametrize("extent", [7, 8])
def test_images_of_any_size(export, extent):
    def windows(x):
        y = tf.nn.conv2d(x, floats(3, 3, 3, 2), 2, "SAME")
        return y, tf.nn.avg_pool2d(x, 3, 2, "SAME"), tf.nn.conv2d(x, floats(2, 2, 3, 2), 1, "SAME", dilations=2)

    export(windows, floats(1, extent, 9, 3), free=3)


def block(x, mask):
    q, k, v = (tf.transpose(tf.reshape(x @ floats(8, 8, seed=n), [-1, 5, 2, 4]), [0, 2, 1, 3]) for n in range(3))
    weights = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) * 0.5 + mask[:, None, None, :])
    y = x + tf.reshape(tf.transpose(weights @ v, [0, 2, 1, 3]), [-1, 5, 8])
    mean, variance = tf.nn.moments(y, [-1], keepdims=True)
    return tf.nn.gelu(tf.nn.batch_normalization(y, mean, variance, floats(8), floats(8, seed=1), 1e-5))


@pytest.mark.parametrize(
    ("opset", "layers"),
    [(14, set()), (17, {"LayerNormalization"}), (None, {"LayerNormalization", "Gelu", "Attention"})],
)
def test_layers_are_as_whole_as_the_opset_allows(export, opset, layers):
    mask = np.float32([[0, 0, 0, -1e9, -1e9], [np.finfo(np.float32).min] * 5, [-np.inf] * 5])
    file, ops = export(block, floats(3, 5, 8), mask, opset=opset, tolerance=1e-4)
    assert {"LayerNormalization", "Gelu", "Attention"} & set(ops) == layers
    assert len({port.shape[0] for port in file.session.get_inputs() + file.session.get_outputs()}) == 1


def dense(x, width, seed=0):
    return x @ (floats(x.shape[-1], width, seed=seed) / 16) + floats(width, seed=seed + 1)


@pytest.mark.parametrize("shape", [(2, 5, 8), (0, 5, 8), (2, 0, 8), (1, 1, 8), (2, 3, 4, 8)])
def test_dense_layers_stay_matrices_from_first_to_last(export, shape):
    def layers(x):
        y = tf.nn.relu6(dense(tf.nn.gelu(dense(x, 16)), 8, seed=2) + x) * floats(8, seed=4)
        return dense(y, 3, seed=5)

    _, ops = export(layers, floats(*shape), free=len(shape) - 1, tolerance=1e-4)
    assert (ops["Gemm"], ops["Reshape"], ops["MatMul"]) == (3, 2, 0)


def test_a_dense_layer_meets_operands_that_broadcast_or_are_transposed(export):
    def mixed(x, scale):
        y = dense(tf.transpose(x, [1, 0, 2]), 4)
        return y * scale, y + tf.transpose(x, [1, 0, 2]), y > 0, tf.transpose(y, [0, 2, 1]) + floats(2)

    export(mixed, floats(2, 3, 4), floats(3, 1, 4), free=0)


@pytest.mark.parametrize(("depth", "products"), [(128, 3), (8, 1)])
def test_deep_layers_on_one_input_are_not_sliced_out_of_one_product(export, depth, products):
    def towers(x):
        return [tf.tanh(dense(x, 4 + n, seed=2 * n)) for n in range(3)]

    _, ops = export(towers, floats(2, 3, depth), tolerance=1e-4)
    assert ops["Gemm"] == products


@pytest.mark.parametrize(("width", "stride", "joins"), [(16, 1, 0), (16, 2, 0), (4, 1, 1)])
def test_a_convolution_of_two_wide_images_does_not_join_them(export, width, stride, joins):
    def decoder(x, skip):
        filters = floats(3, 3, width + 24, 8) / 16
        return tf.nn.relu(tf.nn.conv2d(tf.concat([x, skip], -1), filters, stride, "SAME") + floats(8))

    _, ops = export(decoder, floats(2, 6, 7, width), floats(2, 6, 7, 24, seed=1), tolerance=1e-4)
    assert (ops["Concat"], ops["Conv"]) == (joins, 2 - joins)


MASK = np.array([[1, 1, 0, 0, 0], [0, 1, 0, 1, 1], [0, 0, 0, 0, 0]], bool)
OPTIONS = {"return_sequences": True, "return_state": True, "bias_initializer": "glorot_uniform"}


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("make", "op", "count"),
    [
        (lambda: keras.layers.Bidirectional(keras.layers.LSTM(3, **OPTIONS)), "LSTM", 2),
        (lambda: keras.layers.GRU(3, **OPTIONS), "GRU", 1),
        (lambda: keras.layers.GRU(3, reset_after=False, **OPTIONS), "GRU", 1),
        (lambda: keras.layers.LSTM(3, activation="relu", **OPTIONS), "Loop", 1),
    ],
)
def test_recurrent_layers(export, make, op, count, masked):
    _, ops = export(lambda x, mask: make()(x, mask=mask if masked else None), floats(3, 5, 4), MASK, free=2)
    assert {name: ops[name] for name in ("LSTM", "GRU", "Loop") if ops[name]} == {op: count}


@pytest.mark.parametrize("layer", [keras.layers.LSTM, keras.layers.GRU])
def test_recurrent_layers_do_not_hide_nan(export, layer):
    x = floats(2, 5, 4)
    x[0, 1, 2] = np.nan
    with pytest.raises(InvalidArgumentError, match="NaN"):
        export(lambda x: layer(16)(x), x)


def test_branches_and_loops(export):
    def flow(x, limit):
        grown = tf.while_loop(lambda y: tf.reduce_sum(y * y) < limit, lambda y: [y * 2], [x])[0]
        return tf.cond(limit > 0, lambda: grown, lambda: -x), tf.scan(lambda a, row: a * 0.5 + row, x)

    _, ops = export(flow, floats(4, 3), np.float32(900), free=0)
    assert (ops["If"], ops["Loop"], ops["Scan"]) == (1, 1, 1)


def test_text(export):
    def vectorize(x):
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["the", "cat", "É"], [2, 3, 4]), 1)
        words = tf.strings.split(tf.strings.regex_replace(tf.strings.lower(x), "[.,]", ""))
        return words.with_flat_values(table.lookup(words.flat_values)).to_tensor(), words.flat_values

    _, ops = export(vectorize, strings(["The cat,\tsat.", "", " É é "]))
    assert ops["LabelEncoder"] == 1


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (lambda x: tf.reduce_max(x, 1), [np.float32([[1, np.nan, 2], [1, 3, 2]])]),
        (lambda x: tf.nn.max_pool1d(x[..., None], 2, 2, "VALID"), [np.float32([[2, np.nan, -np.inf, -np.inf]])]),
        (lambda x: tf.nn.relu(tf.nn.conv2d(x, floats(1, 1, 16, 16), 1, "SAME")), [np.full((1, 2, 2, 16), np.nan, "f")]),
        (lambda x: tf.nn.relu6(tf.nn.conv2d(x, floats(2, 2, 2, 2), 1, "SAME")), [np.full((1, 2, 2, 2), np.nan, "f")]),
        (lambda x: [tf.reduce_sum(x), tf.reduce_max(x), tf.maximum(x, 1)], [np.int64([2**60 + 1, 2**31, 3])]),
        (lambda x, y: [x // y, x % y], [np.int32([7, -7, 5]), np.int32([-2, 2, -1])]),
        (lambda x: tf.signal.irfft(tf.signal.rfft(x) * 2j), [floats(2, 6)]),
        (lambda x: tf.strings.as_string(x), [np.float32([-0.0, 0.0000005, 12345.678])]),
        (tf.linalg.inv, [floats(2, 3, 3, dtype=np.float64)]),
        (lambda x: [*tf.unique(x), tf.where(x > 4)], [ints(9)]),
        (lambda x, y: tf.sets.union(x, y), [ints(2, 4), ints(2, 3)]),
        (lambda x, y: tf.image.non_max_suppression(x, y, 4, 0.1), [floats(9, 4), floats(9)]),
        (lambda x, y: x + y, [floats(3, 1), floats(4)]),
    ],
)
def test_what_onnx_lacks_or_onnx_runtime_gets_wrong(export, function, arrays):
    export(function, *arrays, free=2 if arrays[0].shape == (3, 1) else 1)


@pytest.mark.parametrize("index", [-1, 3])
def test_a_bad_index_fails_as_in_tensorflow(export, index):
    file, _ = export(lambda i: tf.gather(floats(3, 2), i), np.int32([0, 2]))
    with pytest.raises(InvalidArgumentError, match=r"out of range|out of data bounds"):
        file({"Placeholder:0": [index]})


def test_nan_between_an_activation_and_a_max_pool_fails(export):
    file, _ = export(convnet, floats(2, 8, 8, 3))
    with pytest.raises(InvalidArgumentError, match="NaN"):
        file({"Placeholder:0": np.full((1, 8, 8, 3), np.nan)})


def test_sizes_that_share_a_name_are_compared(export):
    file, _ = export(lambda x, y: tf.concat([x, y], 1), floats(2, 3), floats(2, 1))
    with pytest.raises(InvalidArgumentError):
        file({"Placeholder:0": floats(2, 3), "Placeholder_1:0": floats(1, 1)})


def test_a_free_size_that_only_broadcasts_stays_free(export):
    file, _ = export(lambda x, scale: x * floats(4, 3) + scale, floats(1, 3), floats(1, 1), free=2)
    assert [spec.shape for spec in file.inputs.values()] == [(None, None), (None, None)]


def test_sizes_that_must_be_equal_share_a_name_on_any_axis(export):
    file, _ = export(tf.matmul, floats(2, 3), floats(3, 4), free=2)
    (_, inner), (other, _) = (port.shape for port in file.session.get_inputs())
    assert inner == other


def test_large_weights_go_beside_the_model(export, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "EMBEDDED_BYTES", 1000)
    export(lambda x: tf.tanh(x @ floats(40, 50)) @ floats(50, 40), floats(2, 40), tolerance=1e-4)
    assert (tmp_path / "model.onnx").stat().st_size < 2000 < (tmp_path / "model.onnx.data").stat().st_size


def test_draws_without_a_seed_differ(tmp_path):
    traced = Traced(case(lambda x: [tf.random.uniform(tf.shape(x)) for _ in range(2)], floats(50)))
    onnx_export.convert(traced.frontend(), "serving_default", tmp_path / "m.onnx", {"Placeholder:0": [None]})
    first, second = OnnxFile(tmp_path / "m.onnx")(traced.feeds).values()
    assert first.min() >= 0 and first.max() < 1 and (first != second).any()


@pytest.mark.parametrize(
    ("function", "array", "options", "message"),
    [
        (lambda x: raw.StringToHashBucketFast(input=x, num_buckets=3), strings(["a"]), {}, "StringToHashBucketFast"),
        (lambda x: x & 1, ints(2), {"opset": 14}, "needs opset 18"),
        (lambda x: tf.complex(x, x), floats(2), {}, "cannot take or give complex64"),
        (lambda x: tf.random.stateless_uniform([2], x), ints(2), {}, "StatelessRandom"),
    ],
)
def test_refusals_write_nothing(export, tmp_path, function, array, options, message):
    with pytest.raises(UnsupportedError, match=message):
        export(function, array, **options)
    assert not list(tmp_path.glob("*.onnx"))


def test_state_is_explicit_and_names_are_the_signatures(tmp_path):
    module = tf.Module()
    module.total = tf.Variable([1.0, 2.0])
    model = saved(tmp_path / "model", module, lambda x: {"x": module.total.assign_add(x)}, tf.TensorSpec([2], name="x"))
    result = CliRunner().invoke(cli, ["convert", str(model), str(tmp_path / "m.onnx"), "--to", "onnx"])
    assert result.exit_code == 0, result.output
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert [port.name.split("/")[0] for port in (*graph.input, *graph.output)] == [
        "x",
        "state",
        "x_output",
        "next_state",
    ]
    file = OnnxFile(tmp_path / "m.onnx")
    assert [file({"x": [1, 1]})["x"].tolist() for _ in range(2)] == [[2, 3], [3, 4]]


def test_ranks_that_the_model_leaves_open_are_chosen_and_reported(tmp_path):
    def layer(x, rate):
        return {"y": tf.reshape(x, [-1, 4]) @ floats(4, 3) / rate}

    model = saved(
        tmp_path / "model", tf.Module(), layer, tf.TensorSpec(None, name="x"), tf.TensorSpec(None, name="rate")
    )
    report = str(unflow.convert(model, tmp_path / "m.onnx", "onnx"))
    assert "no rank for 'x', so the file takes float32[?,?]" in report
    assert "no rank for 'rate', so the file takes float32[]" in report
    assert "'x'" not in str(unflow.convert(model, tmp_path / "m.onnx", "onnx", shapes={"x": [None]}))


def test_the_table_of_opsets_is_onnxs():
    for op, opset in FIRST_OPSETS.items():
        assert onnx.defs.has(op, opset, "") and not onnx.defs.has(op, opset - 1, "")


def test_check_lists_each_blocker(tmp_path):
    def hashes(x):
        return tf.strings.to_hash_bucket_fast(x, 3, name="fast"), tf.strings.to_hash_bucket(x, 3, name="old")

    model = saved(tmp_path / "model", tf.Module(), hashes, tf.TensorSpec([None], tf.string))
    result = CliRunner().invoke(cli, ["check", str(model), "--target", "onnx"])
    assert result.exit_code == 1
    assert all(text in result.output for text in ("'serving_default'", "'fast'", "'old'"))


def test_a_quantized_model_has_the_qdq_form(tmp_path):
    def layers(x):
        y = tf.nn.relu(tf.nn.conv2d(x, floats(3, 3, 32, 64) / 16, 1, "SAME"))
        return {"y": tf.reshape(y, [-1, 1024]) @ (floats(1024, 64) / 32)}

    model = saved(tmp_path / "model", tf.Module(), layers, tf.TensorSpec([None, 4, 4, 32], name="x"))
    x = floats(64, 4, 4, 32)
    np.savez(tmp_path / "data.npz", x=x)
    unflow.quantize(model, tmp_path / "small", calibration=tmp_path / "data.npz")
    unflow.convert(tmp_path / "small", tmp_path / "m.onnx", "onnx")
    graph = onnx.load(tmp_path / "m.onnx").graph
    ops = Counter(node.op_type for node in graph.node)
    assert (ops["QuantizeLinear"], ops["DequantizeLinear"]) == (2, 4)
    assert onnx.TensorProto.INT8 not in {tensor.data_type for tensor in graph.initializer}  # it overflows on AVX2
    assert_same(OnnxFile(tmp_path / "m.onnx")({"x": x})["y"], unflow.load(tmp_path / "small")(x)["y"], 0.01, 0.01)
