"""Ops that only old files hold. TensorFlow still runs them in a graph that names an old producer."""

import inspect

import pytest
import tensorflow as tf

import unflow
from tests.oracle import assert_same, covers, floats, raw, v1

F, rows = tf.float32, floats(4, 3)
ARRAY_OPS = ("", "Close", "Concat", "Gather", "Grad", "Read", "Scatter", "Size", "Split", "Write")


def old(op, *inputs, **attrs):
    """The op's first output, or the op if it has none."""
    function = getattr(raw, op)
    made = function(**dict(zip(inspect.signature(function).parameters, inputs)), **attrs)
    return made[0] if isinstance(made, tuple) else made


def compare(path, build):
    graph = tf.Graph()
    with graph.as_default():
        tf.import_graph_def(v1.GraphDef(versions={"producer": 15}))
        fetches = [tf.identity(result).name for result in build(raw.PlaceholderV2(dtype=F, shape=[4, 3], name="x"))]
    with v1.Session(graph=graph) as session:
        expected = session.run(fetches, {"x:0": rows})
    path.write_bytes(graph.as_graph_def().SerializeToString())
    results = unflow.load(path, inputs="x", outputs=fetches, backend="numpy")(rows)
    for name, wanted in zip(fetches, expected):
        assert_same(results[name], wanted, where=name)


@covers(*(f"TensorArray{name}{version}" for name in ARRAY_OPS for version in ("", "V2")), "PlaceholderV2")
@pytest.mark.parametrize("version", ["", "V2"])
def test_tensor_arrays(tmp_path, version):
    def array_op(name, *inputs, **attrs):
        return old(f"TensorArray{name}{version}", *inputs, **attrs)

    def build(x):
        array, pieces = array_op("", 5, F, clear_after_read=False), array_op("", 2, F)
        flow = array_op("Write", array, 3, -x[0], array_op("Scatter", array, [4, 0, 1, 2], x, 0.0))
        gradient = array_op("Grad", array, flow, "source")
        summed = array_op("Write", gradient, 1, x[1], array_op("Write", gradient, 1, x[2], flow))
        results = [
            array_op("Read", array, 4, flow, F),
            array_op("Gather", array, [3, 1], flow, F),
            array_op("Size", array, flow),
            array_op("Gather", gradient, [1, 0], summed, F),
            array_op("Concat", pieces, array_op("Split", pieces, x, [3, 1], 0.0), F),
        ]
        with tf.control_dependencies(results), tf.control_dependencies([array_op("Close", array)]):
            return tf.identity_n(results)

    compare(tmp_path / "graph.pb", build)


@covers("Stack", "StackPush", "StackPop", "StackClose", "StackCloseV2", "TensorArrayPack", "TensorArrayUnpack")
@covers("HostConst", "DebugGradientRefIdentity")
def test_stacks_and_others(tmp_path):
    def popped(version, stack, x):
        with tf.control_dependencies([old(f"StackPush{version}", stack, old(f"StackPush{version}", stack, x) * 2)]):
            top = old(f"StackPop{version}", stack, F)
        with tf.control_dependencies([top]), tf.control_dependencies([old(f"StackClose{version}", stack)]):
            return tf.identity(top)

    def build(x):
        array, variable = old("TensorArray", 4, F), old("DebugGradientRefIdentity", old("VariableV2", [4, 3], F))
        constant = tf.constant(7).op
        attrs = {name: constant.node_def.attr[name] for name in ("dtype", "value")}
        return [
            popped("", old("Stack", F), x),
            popped("V2", old("StackV2", -1, F), x),
            old("TensorArrayPack", array, old("TensorArrayUnpack", array, x, 0.0), F),
            old("Assign", variable, x),
            x.graph.create_op("HostConst", [], attrs=attrs).outputs[0],
        ]

    compare(tmp_path / "graph.pb", build)


@covers("Restore", "RestoreSlice")
def test_restoring_one_tensor_at_a_time(tmp_path):
    prefix = str(tmp_path / "model")
    with tf.Graph().as_default(), v1.Session() as session:
        whole, part = (
            v1.Variable(start, name=name, use_resource=False) for name, start in (("w", rows), ("p", rows[:2]))
        )
        session.run(v1.global_variables_initializer())
        v1.train.Saver([whole], write_version=v1.train.SaverDef.V1).save(session, prefix, write_meta_graph=False)
        name = tf.constant("model")
        restore = tf.group(
            v1.assign(whole, old("Restore", name, "w", F)),
            v1.assign(part, old("RestoreSlice", name, "w", "4 3 1,2:-", F)),
        )
        session.run(restore, {name: prefix})
        expected = session.run(tf.concat([whole, part], 0, name="y"))
        saver = v1.train.SaverDef(filename_tensor_name=name.name, restore_op_name=restore.name)
        v1.train.export_meta_graph(prefix + ".meta", saver_def=saver)
    assert_same(unflow.load(prefix + ".meta", outputs="y", backend="numpy")()["y"], expected)
