"""Sparse and ragged tensors as a signature's inputs and outputs."""

import numpy as np
import pytest
import tensorflow as tf

import unflow
from tests.oracle import BACKENDS, v1

INDICES, VALUES, SHAPE = [[0, 1], [2, 0]], [1.5, 2.0], [3, 2]
ROWS = [[["a"], []], [], [["b", "c"]]]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("composite") / "model"
    with tf.Graph().as_default(), v1.Session() as session:
        sparse, ragged = v1.sparse_placeholder(tf.float32, [None, 2]), v1.ragged.placeholder(tf.string, 2, [])
        vectors = v1.ragged.placeholder(tf.int32, 1, [2])
        functions = {
            "sparse": (sparse, {"y": sparse * 2.0, "dense": tf.sparse.to_dense(sparse)}),
            "ragged": (ragged, {"y": tf.strings.upper(ragged), "sizes": tf.strings.length(ragged).to_sparse()}),
            "vectors": (vectors, {"y": vectors + 1}),
        }
        builder = v1.saved_model.Builder(str(path))
        signatures = {key: v1.saved_model.predict_signature_def({"x": x}, ys) for key, (x, ys) in functions.items()}
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    return unflow.load(path, backend=BACKENDS[-1])


def test_specs(model):
    sparse, ragged = model.signatures["sparse"].inputs["x"], model.signatures["ragged"].outputs["y"]
    assert (str(sparse), str(ragged)) == ("sparse float32[?,2]", "ragged string[?,?,?]")


@pytest.mark.parametrize("make", [unflow.SparseTensor, tf.SparseTensor, lambda *parts: parts])
def test_sparse(model, make):
    results = model.signatures["sparse"](x=make(INDICES, VALUES, SHAPE))
    assert [part.tolist() for part in results["y"]] == [INDICES, [3.0, 4.0], SHAPE]
    assert results["dense"].tolist() == [[0, 1.5], [0, 0], [2, 0]]


def test_sparse_without_values(model):
    assert model.signatures["sparse"](x=([], [], [1, 2]))["dense"].tolist() == [[0, 0]]


def test_sparse_of_another_shape_is_refused(model):
    with pytest.raises(unflow.UnflowError, match=r"sparse float32\[\?,2\]"):
        model.signatures["sparse"](x=(INDICES, VALUES, [3, 5]))


@pytest.mark.parametrize("make", [list, tf.ragged.constant])
def test_ragged(model, make):
    results = model.signatures["ragged"](x=make(ROWS))
    assert results["y"].to_list() == [[[b"A"], []], [], [[b"B", b"C"]]]
    assert results["sizes"].indices.tolist() == [[0, 0, 0], [2, 0, 0], [2, 0, 1]]
    assert model.signatures["ragged"](x=results["y"])["y"].to_list() == results["y"].to_list()


@pytest.mark.parametrize("rows", [[[[1, 2]], [], [[3, 4], [5, 6]]], [[]], [], np.ones((2, 3, 2), int).tolist()])
def test_ragged_rows_of_vectors(model, rows):
    assert model.signatures["vectors"](x=rows)["y"].to_list() == [
        [[n + 1 for n in pair] for pair in row] for row in rows
    ]


@pytest.mark.parametrize("given", [["a"], "a", [[["a", ["b"]]]], unflow.RaggedTensor(["a"], ([0, 1], [0, 5]))])
def test_what_is_not_ragged_is_refused(model, given):
    with pytest.raises(unflow.UnflowError, match="the input 'x' must be"):
        model.signatures["ragged"](x=given)
