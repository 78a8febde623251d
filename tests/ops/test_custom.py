import sys

import numpy as np
import pytest

import unflow
from tests.oracle import BACKENDS, assert_same, floats
from unflow.graph import registry
from unflow.ops.registry import rules

GRAPH = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: %(T)s } } }
node { name: "y" op: "Scale" input: "x" attr { key: "T" value { type: %(T)s } } attr { key: "by" value { f: 3 } } }
node { name: "z" op: "Neg" input: "y" attr { key: "T" value { type: %(T)s } } }
"""
SCALE = {"inputs": ["x: T"], "outputs": ["y: T"], "attrs": ["T: type", "by: float = 2"]}
x = floats(2, 3)


@pytest.fixture(autouse=True)
def forget_custom_ops():
    declared, lowered = dict(registry._declared), dict(rules())
    yield
    for table, before in ((registry._declared, declared), (rules(), lowered)):
        table.clear()
        table.update(before)


@pytest.fixture
def load(tmp_path):
    def load(dtype="DT_FLOAT", text=GRAPH, **options):
        (path := tmp_path / f"{dtype}.pbtxt").write_text(text % {"T": dtype})
        return unflow.load(path, **{"backend": "numpy", "outputs": ["z"], **options})

    return load


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_composite_runs_on_each_backend(load, backend):
    unflow.declare_op("Scale", **SCALE)
    unflow.composite("Scale")(lambda b, x, *, by: b.op("Relu", x) * by)
    assert_same(load(backend=backend)(x)["z"], -3 * np.maximum(x, 0))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shapes", [None, lambda x: [x], lambda x: [(None, x[1])]])
def test_a_kernel_runs_on_each_backend(load, backend, shapes):
    unflow.declare_op("Scale", **SCALE)
    unflow.kernel("Scale", shapes=shapes)(lambda x, *, by: x * by)
    assert_same(load(backend=backend)(x)["z"], -3 * x)


def test_a_kernel_is_chosen_by_device_and_types(load):
    unflow.declare_op("Scale", **SCALE)
    unflow.kernel("Scale", dtypes={"T": ["float32"]})(lambda x: x + 1)
    unflow.kernel("Scale", dtypes={"T": [np.int32]})(lambda x: x + 2)
    unflow.kernel("Scale", device="cuda")(lambda x: x + 3)
    assert (load()(0.0)["z"], load("DT_INT32")(0)["z"]) == (-1, -2)
    with pytest.raises(unflow.UnsupportedError, match=r"no kernel is registered for float64\[\] on cpu"):
        load("DT_DOUBLE")(0.0)
    unflow.composite("Scale")(lambda b, x: x + 4)
    assert (load()(0.0)["z"], load("DT_DOUBLE")(0.0)["z"]) == (-1, -4)


def test_changed_code_is_never_served_from_the_cache(load):
    unflow.declare_op("Scale", **SCALE)
    for offset in (1, 2):
        unflow.composite("Scale")(lambda b, x, offset=offset: x + offset)
        assert load()(0.0)["z"] == -offset
    for dtype in ("float", "double"):
        unflow.declare_op("Scale", **{**SCALE, "outputs": [f"y: {dtype}"]})
        assert load(outputs=["y"]).default.outputs["y"].dtype.itemsize == {"float": 4, "double": 8}[dtype]


def test_a_stateful_kernel_runs_at_each_call(load):
    counter = iter(range(9))
    unflow.declare_op('name: "Next" output_arg { name: "n" type: DT_INT64 } is_stateful: true')
    unflow.kernel("Next", shapes=lambda: [()])(lambda: next(counter))
    model = load(text='node { name: "z" op: "Next" }')
    assert [model()["z"] for _ in range(3)] == [0, 1, 2]


def overwrite(x):
    x[0] = 1
    return x


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda x: x[0], r"gave float32\[3\], not float32\[2,3\]"),
        (lambda x: x * 1j, "gave complex64"),
        (lambda x: {}["key"], "raised KeyError"),
        (overwrite, "read-only"),
    ],
)
def test_a_faulty_kernel_is_named(load, function, complaint):
    unflow.declare_op("Scale", **SCALE)
    unflow.kernel("Scale", shapes=lambda x: [x])(function)
    with pytest.raises(unflow.InvalidArgumentError, match=complaint + r"(.|\n)*node 'y' \(Scale\)"):
        load()(x.copy())


def test_an_op_without_code_loads_but_does_not_run(load):
    unflow.declare_op("Scale", **SCALE)
    model = load()
    assert model.default.outputs["z"].dtype == np.float32
    with pytest.raises(unflow.UnsupportedError, match="Scale, at node 'y'"):
        model(x)


def test_registering_needs_a_signature_and_a_free_name():
    with pytest.raises(unflow.InvalidArgumentError, match="not declared"):
        unflow.kernel("Scale")
    with pytest.raises(unflow.InvalidArgumentError, match="computes Relu itself"):
        unflow.composite("Relu")


def test_an_installed_package_offers_ops(load, tmp_path, monkeypatch):
    (folder := tmp_path / "scaling-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: scaling\nVersion: 1\n")
    (folder / "entry_points.txt").write_text("[unflow.ops]\nscale = scaling\n")
    (tmp_path / "scaling.py").write_text(
        f"import unflow\nunflow.declare_op('Scale', **{SCALE})\nunflow.composite('Scale')(lambda b, x, *, by: x * by)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_entry_points", registry._entry_points.__wrapped__)
    assert_same(load()(x)["z"], -3 * x)
    del sys.modules["scaling"]
