import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import unflow
from tests.oracle import BACKENDS, check_saved_model, covers, floats


class Notebook(tf.Module):
    def __init__(self):
        self.count = tf.Variable(0)
        self.history = tf.Variable(tf.zeros([0]), shape=[None])
        self.anything = tf.Variable(1.0, shape=tf.TensorShape(None))
        self.generator = tf.random.Generator.from_seed(1)

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32, "by")])
    def add(self, by):
        for _ in tf.range(by):
            self.count.assign_add(1)
        return {"count": self.count + 0}

    @tf.function(input_signature=[])
    def peek(self):
        return {"count": self.count + 0, "total": tf.reduce_sum(self.history), "anything": self.anything * 2}

    @tf.function(input_signature=[tf.TensorSpec([None], name="x")])
    def append(self, x):
        self.history.assign(tf.concat([self.history, x], 0))
        return {"history": self.history.read_value()}

    @tf.function(input_signature=[])
    def pop(self):
        last = self.history[-1]
        self.history.assign(self.history[:-1])
        return {"last": last}

    @tf.function(input_signature=[tf.TensorSpec(None, name="x")])
    def keep(self, x):
        return {"kept": self.anything.assign(x)}

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32, "by")])
    def add_if_small(self, by):
        self.count.assign_add(by)
        tf.debugging.assert_less(by, 5)
        return {"count": self.count + 0}

    @tf.function(input_signature=[])
    def draw(self):
        return {"noise": self.generator.normal([3])}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    notebook, path = Notebook(), tmp_path_factory.mktemp("notebook")
    names = ("add", "peek", "append", "pop", "keep", "add_if_small", "draw")
    tf.saved_model.save(notebook, path, {name: getattr(notebook, name) for name in names})
    return path


@pytest.fixture(params=BACKENDS)
def model(path, request):
    return unflow.load(path, backend=request.param)


@covers("RestoreV2")
def test_signatures_share_their_variables(path):
    peek, pop, draw = ((name, {}) for name in ("peek", "pop", "draw"))
    calls = [peek, pop, ("add", {"by": np.int32(3)}), peek, ("append", {"x": floats(2)}), peek, pop, draw]
    calls += [("keep", {"x": floats(2, 2)}), peek, ("append", {"x": floats(3)}), ("keep", {"x": floats(1)}), pop, peek]
    check_saved_model(path, [*calls, ("add", {"by": np.int32(0)}), draw])


def test_a_stateful_layer_goes_on_where_it_stopped(tmp_path):
    layers = [tf_keras.Input((None, 3), batch_size=2, name="x"), tf_keras.layers.GRU(4, stateful=True, unroll=False)]
    keras_model = tf_keras.Sequential(layers)
    serve = tf.function(lambda x: {"y": keras_model(x)}).get_concrete_function(tf.TensorSpec([2, None, 3], name="x"))
    tf.saved_model.save(
        tf.train.Checkpoint(weights=list(keras_model.variables), state=keras_model.layers[0].states[0]), tmp_path, serve
    )
    check_saved_model(tmp_path, [("serving_default", {"x": floats(2, steps, 3)}) for steps in (4, 1, 4)])


def test_only_signatures_that_write_are_stateful(model):
    assert [name for name, signature in model.signatures.items() if not signature.stateful] == ["peek"]


def test_reset_and_streams(model):
    def add(model):
        return model.signatures["add"](by=2)["count"]

    assert (add(model), add(model)) == (2, 4)
    stream, copy = model.stream(), pickle.loads(pickle.dumps(model))
    assert (add(stream), add(model), add(copy), add(stream)) == (2, 6, 6, 4)
    model.reset()
    assert (model.signatures["peek"]()["count"], add(model), add(stream)) == (0, 2, 6)


def test_a_call_that_fails_changes_nothing(model):
    model.signatures["add_if_small"](by=1)
    with pytest.raises(unflow.InvalidArgumentError, match="assertion failed"):
        model.signatures["add_if_small"](by=9)
    assert model.signatures["peek"]()["count"] == 1


def test_state_shares_no_memory_with_the_caller(model):
    given = np.ones(2, np.float32)
    model.signatures["keep"](x=given)["kept"][:] = 5
    given[:] = 7
    assert model.signatures["peek"]()["anything"].tolist() == [2, 2]


def test_a_growing_variable_does_not_compile_at_each_call(model):
    def rounds(count):
        for _ in range(count):
            model.signatures["append"](x=[1.0])
            total = model.signatures["peek"]()["total"]
        return total, len(model._programs._ready)

    _, programs = rounds(3)
    assert rounds(20) == (23, programs)


def test_threads_lose_no_update(model):
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: int(model.signatures["add"](by=1)["count"]), range(200))
        assert sorted(counts) == list(range(1, 201))
