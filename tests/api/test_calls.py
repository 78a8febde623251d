from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import unflow
from tests.oracle import BACKENDS, assert_same, floats, raw, v1

weights, x = floats(3, 2), floats(4, 3)


def saved(tmp_path, build):
    with tf.Graph().as_default() as graph:
        build()
    (path := tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return path


def dense():
    x, shift = v1.placeholder(tf.float32, [None, 3], "x"), v1.placeholder_with_default(0.5, [], "shift")
    constant = tf.constant(weights, name="weights")
    tf.add(tf.matmul(x, constant, name="product"), shift, name="y")
    tf.identity(v1.placeholder(tf.uint8, None, "small"), name="same")
    tf.strings.length(v1.placeholder(tf.string, None, "text"), name="length")


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path, dense)


@pytest.fixture(params=BACKENDS)
def model(path, request):
    return unflow.load(path, inputs=["x", "shift"], outputs=["y"], backend=request.param)


def test_every_way_to_feed(model):
    class Packed:
        __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    for result in (model(x), model(x=x), model({"x": x.tolist()}), model(x=x.astype(float)), model(x=Packed())):
        assert_same(result["y"], x @ weights + 0.5)
    assert_same(model({"x": x}, shift=2)["y"], x @ weights + 2)
    assert_same(model(np.asfortranarray(x)[::-1])["y"], x[::-1] @ weights + 0.5)
    assert model(x[:0])["y"].shape == (0, 2)


@pytest.mark.parametrize(
    ("feeds", "complaint"),
    [
        ({"X": x}, "there is no input 'X'"),
        ({"x": x, "more": x}, "there is no input 'more'"),
        ({}, "the input 'x' is missing"),
        ({"x": x.T}, r"its shape is \[3, 4\]"),
        ({"x": x[0]}, r"its shape is \[3\]"),
        ({"x": [["a", "b", "c"]]}, "it holds strings"),
        ({"x": x * 1j}, "it holds complex64"),
        ({"x": [[1, 2, 3], [1]]}, "must be float32"),
        ({"x": None}, "must be float32"),
    ],
)
def test_a_wrong_feed_is_told_what_is_wanted(model, feeds, complaint):
    model(x=x)
    model(x=x)  # and so does not slip through the path for repeated calls
    with pytest.raises(unflow.InvalidArgumentError, match=complaint + r"(.|\n)*takes x: float32\[\?,3\]"):
        model(feeds)


@pytest.mark.parametrize("value", [256, -1, 1.5, "1"])
def test_an_integer_input_never_wraps_or_rounds(path, value):
    with pytest.raises(unflow.InvalidArgumentError, match="must be uint8"):
        unflow.load(path, outputs="same", backend="numpy")([value])


def test_text_is_fed_as_utf8_with_its_trailing_zeros(path):
    assert unflow.load(path, outputs="length", backend="numpy")(["é", b"a\0"])["length"].tolist() == [2, 2]


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_caller_owns_the_results(path, backend):
    model, given = unflow.load(path, inputs="x", outputs=["x", "weights", "y", "y:0"], backend=backend), x.copy()
    calls = [model(x=given) for _ in range(3)]
    for results in calls[:-1]:
        for array in results.values():
            array[...] = 9
    calls[-1]["y:0"][...] = 9
    assert_same(given, x)
    for results in (calls[-1], model(x=given)):
        assert_same(results["weights"], weights)
        assert_same(results["y"], x @ weights + 0.5)


def test_any_tensor_can_be_fed(path):
    assert unflow.load(path, inputs="product:0", outputs="y:0", backend="numpy")([[1, 2]])["y:0"].tolist() == [
        [1.5, 2.5]
    ]


def test_threads_share_a_model(model):
    batches = [floats(size % 7, 3, seed=size) for size in range(100)]
    with ThreadPoolExecutor(4) as pool:
        for batch, result in zip(batches, pool.map(model, batches)):
            assert_same(result["y"], batch @ weights + 0.5)


def test_a_closed_model_opens_again(model):
    with model:
        before = model(x)["y"]
    assert_same(model(x)["y"], before)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"backend": "fast"}, "choose from native, numpy"),
        ({"threads": 0}, "positive"),
        ({"device": "cuda"}, "only on the CPU"),
        ({"outputs": "z"}, "no tensor 'z'"),
        ({"outputs": "y:1"}, "no tensor 'y:1'"),
    ],
)
def test_wrong_options(path, options, complaint):
    with pytest.raises(unflow.InvalidArgumentError, match=complaint):
        unflow.load(path, **options)


def test_a_missing_signature_lists_the_others(model):
    with pytest.raises(unflow.InvalidArgumentError, match="it has: serving_default"):
        model.signatures["predict"]


def test_all_unsupported_ops_are_listed_at_once_and_none_runs(tmp_path):
    target = tmp_path / "written"

    def build():
        with tf.control_dependencies([raw.WriteFile(filename=str(target), contents="text")]):
            parts = [raw.ReadFile(filename=str(tmp_path / "graph.pb")), v1.py_func(lambda: b"", [], tf.string)]
            tf.strings.join([*parts, v1.FIFOQueue(1, tf.string).dequeue()], name="y")
        tf.constant(1, name="fine")

    path = saved(tmp_path, build)
    with pytest.raises(unflow.UnsupportedError) as caught:
        unflow.load(path, outputs="y", backend="numpy")()
    assert caught.value.message.endswith("FIFOQueueV2, PyFunc, QueueDequeueV2, ReadFile, WriteFile")
    assert "PyFunc, at node 'PyFunc': it calls Python code" in str(caught.value)
    assert not target.exists()
    assert unflow.load(path, outputs="fine", backend="numpy")()["fine"] == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_error_names_its_node(tmp_path, backend):
    path = saved(tmp_path, lambda: tf.gather(weights, v1.placeholder(tf.int32, [None], "at"), name="y"))
    with pytest.raises(unflow.InvalidArgumentError, match=r"3 is not in \[0, 3\)\n.*node 'y' \(GatherV2\)"):
        unflow.load(path, backend=backend)([0, 3])


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_endless_loop_meets_its_deadline(tmp_path, backend):
    def build():
        tf.identity(tf.while_loop(lambda x: x > 0, lambda x: (x * 2,), (v1.placeholder(tf.float32, [], "x"),))[0], "y")

    signature = unflow.load(saved(tmp_path, build), inputs="x", outputs="y", backend=backend).default
    with pytest.raises(unflow.DeadlineError):
        signature.run({"x": 1.0}, timeout=0.02)
    assert signature(x=-1.0)["y"] == -1
