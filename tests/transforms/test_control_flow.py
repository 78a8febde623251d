import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.ops import control_flow_util

import unflow
from unflow.core.errors import UnflowError
from unflow.formats import schema
from unflow.graph import Graph, Tensor
from unflow.transforms.control_flow import V1_OPS, functionalize

raw = tf.raw_ops
FEEDS = [{"x:0": np.float32([1, -2, 3]), "p:0": p, "q:0": q} for p in (False, True) for q in (False, True)]


@pytest.fixture(autouse=True)
def v1_control_flow(monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)


def cond(x, p, q):
    return tf.cond(p, lambda: (x + 1, x * 2), lambda: (x - 1, x))


def nested_cond(x, p, q):
    return tf.cond(p, lambda: tf.cond(q, lambda: x + 1, lambda: tf.cond(p, lambda: -x, lambda: x)), lambda: x * 3)


def same_predicate_twice(x, p, q):
    y = tf.cond(p, lambda: x + 1, lambda: x - 1)
    return tf.cond(p, lambda: y * x, lambda: y + x)


def case(x, p, q):
    return tf.case([(p, lambda: x + 1), (q, lambda: x + 2)], default=lambda: x + 3)


def switch_case(x, p, q):
    return tf.switch_case(tf.cast(p, tf.int32) + tf.cast(q, tf.int32), [lambda: x, lambda: x * 2, lambda: x * 5])


def bare_switches(x, p, q):
    no, yes = raw.Switch(data=x, pred=p)
    neither, only_q = raw.Switch(data=no, pred=q)
    return tuple(raw.Merge(inputs=[yes + 1, neither * 2, only_q * 3]))


def crossed_switches(x, p, q):
    by_p, by_q = raw.Switch(data=x, pred=p), raw.Switch(data=x * 10, pred=q)
    return tuple(raw.Merge(inputs=[by_p[0] + by_q[0], by_q[1] - by_p[0], by_q[0] * by_p[1], by_p[1] / by_q[1]]))


def dead_through_control_edges(x, p, q):
    values = []
    for number, pivot in enumerate(raw.Switch(data=p, pred=p)):
        with tf.control_dependencies([tf.identity(pivot)]):
            values.append(x + number)
    return raw.Merge(inputs=values).output


def loop(x, p, q):
    return tf.while_loop(lambda i, y: i < 4, lambda i, y: (i + 1, y * x + 1), (0, x))


def cond_in_nested_loops(x, p, q):
    def inner(i, y):
        step = lambda j, z: (j + 1, tf.cond(p, lambda: z + x, lambda: z * 2))  # noqa: E731
        return i + 1, tf.while_loop(lambda j, z: j < i, step, (0, y))[1]

    return tf.while_loop(lambda i, y: i < 4, inner, (0, x))[1]


def loop_in_cond(x, p, q):
    return tf.cond(p, lambda: loop(x, p, q)[1], lambda: x)


def cond_gradient(x, p, q):
    y = tf.cond(p, lambda: tf.tanh(x * x / 9), lambda: tf.cond(q, lambda: tf.exp(x), lambda: x * 3))
    return tf.gradients(y * y, x)[0]


def loop_gradient(x, p, q):
    y = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.tanh(y * x)), (0, x))[1]
    return tf.gradients(y, x)[0]


def tensor_array(x, p, q):
    return tf.map_fn(lambda item: tf.cond(item > 0, lambda: item, lambda: item * item), x)


def build(function):
    with tf.Graph().as_default() as graph:
        inputs = [
            tf.placeholder(tf.float32, [3], "x"),
            tf.placeholder(tf.bool, [], "p"),
            tf.placeholder(tf.bool, [], "q"),
        ]
        fetches = [tensor.name for tensor in tf.nest.flatten(function(*inputs))]
    return graph.as_graph_def(), fetches


def structured(graph_def, fetches):
    graph = Graph.from_proto(schema.GraphDef.FromString(graph_def.SerializeToString()))
    result = functionalize(graph, map(Tensor.parse, fetches), (), {Tensor.parse(name) for name in FEEDS[0]})
    assert V1_OPS.isdisjoint(
        {node.op for node in result.nodes.values()}.union(*(f.ops for f in result.functions.values()))
    )
    return tf.GraphDef.FromString(result.to_proto().SerializeToString())


def run(graph_def, fetches, all_feeds=FEEDS):
    with tf.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(graph_def, name="")
        names = {f"{node.name}:0" for node in graph_def.node}
        return [session.run(fetches, {k: v for k, v in feeds.items() if k in names}) for feeds in all_feeds]


def load(graph_def, fetches, folder):
    (folder / "graph.pb").write_bytes(graph_def.SerializeToString())
    return unflow.load(folder / "graph.pb", inputs=list(FEEDS[0]), outputs=fetches, backend="numpy")


@pytest.mark.parametrize(
    "function",
    [
        *(cond, nested_cond, same_predicate_twice, case, switch_case, bare_switches, crossed_switches),
        *(
            dead_through_control_edges,
            loop,
            cond_in_nested_loops,
            loop_in_cond,
            cond_gradient,
            loop_gradient,
            tensor_array,
        ),
    ],
)
def test_answers_stay_the_same(function, tmp_path):
    graph_def, fetches = build(function)
    model = load(graph_def, fetches, tmp_path)
    for feeds, before, after in zip(FEEDS, run(graph_def, fetches), run(structured(graph_def, fetches), fetches)):
        for name, want, got in zip(fetches, before, after):
            np.testing.assert_allclose(got, want, rtol=1e-6)
            np.testing.assert_allclose(model(feeds)[name], want, rtol=1e-4, atol=1e-6)


def test_fetching_a_dead_tensor_fails(tmp_path):
    model = load(*build(lambda x, p, q: raw.Switch(data=x, pred=p, name="s").output_true), tmp_path)
    assert model(FEEDS[2])["s:1"].tolist() == [1, -2, 3]
    with pytest.raises(UnflowError, match="branch is not taken"):
        model(FEEDS[0])


def test_an_assertion_in_a_branch_still_runs(tmp_path):
    def guarded(x, p, q):
        with tf.control_dependencies([tf.Assert(p, [x])]):
            return tf.identity(x, "y")

    model = load(*build(guarded), tmp_path)
    assert model(FEEDS[2])["y:0"].tolist() == [1, -2, 3]
    with pytest.raises(UnflowError, match="assertion failed"):
        model(FEEDS[0])


def test_a_tensor_inside_a_loop_cannot_be_fetched():
    with pytest.raises(UnflowError, match="inside a loop"):
        structured(build(loop)[0], ["while/mul:0"])
