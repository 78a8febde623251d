import random
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

import unflow
from unflow.core.errors import InvalidArgumentError, InvalidModelError, LimitError, UnflowError
from unflow.formats import messages, schema
from unflow.graph import Graph, Tensor, registry
from unflow.graph.constructors import stub_text
from unflow.graph.order import needed
from unflow.graph.source import open_model
from unflow.transforms.inline import inline_calls

TEMPLATE = """
node {name: "x" op: "Placeholder" attr {key: "dtype" value {type: DT_INT32}} attr {key: "shape" value {shape {}}}}
node {name: "y" op: "Total" input: ["x", "x:0", "x"]
      attr {key: "T" value {type: DT_INT32}} attr {key: "N" value {i: 3}}}
library {function {
  signature {
    name: "Total" input_arg {name: "xs" type_attr: "T" number_attr: "N"} output_arg {name: "y" type_attr: "T"}
    attr {name: "T" type: "type"} attr {name: "N" type: "int"}
  }
  node_def {name: "sum" op: "AddN" input: "xs"
            attr {key: "T" value {placeholder: "T"}} attr {key: "N" value {placeholder: "N"}}}
  node_def {name: "less" op: "Sub" input: ["sum:sum:0", "xs:1"] attr {key: "T" value {placeholder: "T"}}}
  ret {key: "y" value: "less:z"}
}}
"""


def parsed(text):
    return Graph.from_proto(messages.parse_text(schema.GraphDef, text, "the graph"))


def chain(edges):
    return parsed(
        "".join(f'node {{name: "{name}" op: "Custom" input: {inputs}}}' for name, inputs in edges.items())
    ).nodes


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module, folder = tf.Module(), tmp_path_factory.mktemp("saved")
    module.weights = tf.Variable([1.0, 2.0])
    dense = tf.function(lambda x: tf.nn.top_k(x * module.weights).indices).get_concrete_function(tf.TensorSpec([2]))
    rows = tf.function(lambda x: {"y": tf.RaggedTensor.from_row_lengths(x, [2])}).get_concrete_function(
        tf.TensorSpec([2])
    )
    tf.saved_model.save(module, str(folder), {"serving_default": dense, "rows": rows})
    return folder


def test_the_order_is_the_files_where_that_works():
    nodes = chain({"late": ["a", "^b"], "a": [], "unused": ["a"], "b": ["fed"], "fed": ["missing"]})
    assert [node.name for node in needed(nodes, [Tensor("late")], fed={Tensor("fed")})] == ["a", "b", "late"]
    with pytest.raises(InvalidModelError, match="needs 'missing:0'"):
        needed(nodes, [Tensor("late")])
    with pytest.raises(InvalidModelError, match="cycle: 'a', 'b'"):
        needed(chain({"a": ["b"], "b": ["^a"]}), (), ["a"])


def test_a_long_chain_needs_no_recursion():
    nodes = chain({f"n{index}": [f"n{index + 1}"] * (index < 2999) for index in range(3000)})
    assert needed(nodes, [Tensor("n0")])[0].name == "n2999"


@pytest.mark.parametrize(("producer", "shape"), [(21, None), (22, ())])
def test_an_old_placeholders_empty_shape_is_unknown(producer, shape):
    assert parsed(f"{TEMPLATE} versions {{producer: {producer}}}").nodes["x"].attrs == {
        "dtype": np.int32,
        "shape": shape,
    }


def test_a_template_takes_its_types_and_lengths_from_the_call(tmp_path):
    graph = inline_calls(parsed(TEMPLATE))
    assert graph.nodes["y/sum"].attrs == {"N": 3, "T": np.int32}
    (tmp_path / "g.pbtxt").write_text(TEMPLATE)
    assert unflow.load(tmp_path / "g.pbtxt", backend="numpy")({"x:0": 5})["y:0"] == 10


def test_recursion_is_refused():
    with pytest.raises(LimitError, match="recursive"):
        inline_calls(parsed('node {name: "y" op: "F"} library {function {signature {name: "F"} '
                            'node_def {name: "again" op: "F"} control_ret {key: "a" value: "again"}}}'))  # fmt: skip


def test_a_graph_is_written_as_it_was_read(saved):
    proto = open_model(saved).meta_graph.graph_def
    for holder in (proto, proto.node[0]):
        holder.MergeFromString(b"\xf8\x07\x01")  # a field from the future
    assert messages.serialize(Graph.from_proto(proto).to_proto()) == messages.serialize(proto)


def test_a_ragged_output_survives_reading_and_writing(saved, tmp_path):
    info = open_model(saved).signatures["rows"].outputs["y"]
    assert (info.kind, len(info.tensors), info.dtype, info.shape) == ("ragged", 2, np.float32, (1, None))
    unflow.edit(saved).save(tmp_path / "copy")
    assert open_model(tmp_path / "copy").signatures["rows"].outputs["y"] == info
    assert tf.saved_model.load(str(tmp_path / "copy")).signatures["rows"](tf.ones(2))["y"].to_list() == [[1, 1]]


def test_tags_choose_the_meta_graph(tmp_path):
    def write(*tag_sets):
        graphs = [f"meta_graphs {{meta_info_def {{tags: {tags}}} graph_def {{{TEMPLATE}}}}}" for tags in tag_sets]
        (tmp_path / "saved_model.pbtxt").write_text("\n".join(graphs))

    write(["train"], ["serve", "gpu"], ["serve"])
    assert (open_model(tmp_path).tags, open_model(tmp_path, ["gpu", "serve"]).tags) == (("serve",), ("serve", "gpu"))
    write(["train"], ["eval"])
    with pytest.raises(InvalidArgumentError, match=r"\['train'\], \['eval'\]"):
        open_model(tmp_path)


@pytest.mark.parametrize("name", ["../../secret", "{root}/secret", "link"])
def test_an_asset_may_not_leave_the_folder(name, tmp_path):
    (tmp_path / "secret").write_text("private")
    (tmp_path / "model" / "assets").mkdir(parents=True)
    (tmp_path / "model" / "assets" / "link").symlink_to(tmp_path / "secret")
    entry = f'asset_file_def {{tensor_info {{name: "x"}} filename: "{name.format(root=tmp_path)}"}}'
    (tmp_path / "model" / "saved_model.pbtxt").write_text(f"meta_graphs {{graph_def {{{TEMPLATE}}} {entry}}}")
    with pytest.raises(InvalidModelError, match="outside"):
        open_model(tmp_path / "model").assets  # noqa: B018


def test_a_damaged_graph_gives_only_clear_errors(saved, tmp_path):
    source = unflow.edit(saved, signature="serving_default").save(tmp_path / "model")
    file, choices = tmp_path / "model" / "saved_model.pb", random.Random(0)
    intact, refused = file.read_bytes(), 0
    assert source.graph.functions
    for _ in range(150):
        at = choices.randrange(len(intact))
        file.write_bytes(intact[:at] + bytes([choices.randrange(128)]) + intact[at + 1 :])
        refused += not unflow.check(file, backend="numpy").ok
        try:
            unflow.inspect(file).summary()
            unflow.edit(file).save(tmp_path / "frozen.pb")
        except UnflowError:
            pass
    assert refused > 50


def test_the_registry_matches_tensorflow():
    for name in ("Conv2D", "ParseExampleV2", "While", "_SwitchN"):
        theirs, ours = op_def_registry.get(name), registry.lookup(name)
        assert [attr.name for attr in theirs.attr] == list(ours.attrs)
        assert [port.name for port in theirs.input_arg] == [port.name for port in ours.inputs]
    assert all(registry.lookup(name) for name in dir(tf.raw_ops) if name[0].isupper())


def test_the_stub_is_current():
    stub = Path(registry.__file__).with_name("constructors.pyi").read_text()
    assert stub_text(["MatMul"]).splitlines()[-1] in stub.splitlines()


def test_a_declared_op_gets_a_checked_constructor():
    attrs = ["N: int >= 2", "T: {float, double}", "mode: {'a', 'b'} = 'a'", "axes: list(int) = [1, 2]"]
    unflow.declare_op("TestBlend", inputs=["xs: N * T"], outputs=["y: T", "n: int64"], attrs=attrs)
    g = unflow.GraphBuilder()
    x = g.constant(1.5)
    assert g.ops.TestBlend([x, 2], name="b") == (Tensor("b", 0), Tensor("b", 1))
    assert g.graph.nodes["b"].attrs == {"N": 2, "T": np.float32, "mode": b"a", "axes": (1, 2)}
    for arguments, message in [
        ({"xs": [x]}, "less than 2"),
        ({"xs": [x, 1], "mode": "c"}, "one of: 'a', 'b'"),
        ({"xs": [x, Tensor("b", 1)]}, "takes float32"),
        ({"xs": [x, "text"]}, "not a value of type float32"),
        ({"xs": [x, x], "colour": 1}, "not 'colour'"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            g.ops.TestBlend(**arguments)
    with pytest.raises(InvalidArgumentError, match="still needs"):
        g.remove(x.node)
    g.remove("b", "b/xs")
    assert list(g.graph.nodes) == [x.node]
