import grpc
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from tensorflow.core.framework.tensor_pb2 import TensorProto

from unflow.formats import schema
from unflow.serve.config import kind


def tensor(value, **options):
    return schema.TensorProto.FromString(tf.make_tensor_proto(value, **options).SerializeToString())


def array(proto):
    return tf.make_ndarray(TensorProto.FromString(proto.SerializeToString()))


def many(signature):
    return {"name": "many", "signature_name": signature}


def examples(*xs):
    return [{"features": {"feature": {"x": {"float_list": {"value": [x]}}}}} for x in xs]


ONE = tensor([1.0])


@pytest.mark.parametrize(
    ("dtype", "field"),
    [
        *[("float32", "float_val"), ("float64", "double_val"), ("float16", "half_val"), ("int64", "int64_val")],
        *[("uint8", "int_val"), ("bool", "bool_val"), ("string", "string_val"), ("complex64", "scomplex_val")],
    ],
)
def test_outputs_use_the_typed_fields(server, dtype, field):
    x = np.array([[b"a", b"\xff\0"]], object) if dtype == "string" else np.arange(6).reshape(2, 3).astype(dtype)
    y = server.rpc("Predict", model_spec=many(dtype), inputs={"x": tensor(x)}).outputs["y"]
    assert getattr(y, field) and not y.tensor_content
    np.testing.assert_array_equal(array(y), x, strict=True)


@pytest.mark.parametrize(
    ("choice", "version", "y"), [({}, 2, 3), ({"version": {"value": 1}}, 1, 2), ({"version_label": "old one"}, 1, 2)]
)
def test_the_answer_names_the_version_and_the_signature(server, choice, version, y):
    response = server.rpc("Predict", model_spec={"name": "times", **choice}, inputs={"x": tensor(1.0, shape=[3])})
    assert list(response.outputs["y"].float_val) == [y] * 3
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("times", version, "serving_default")


def test_messages_may_pass_four_mebibytes(server):
    x = np.arange(1_200_000, dtype=np.float32)
    response = server.rpc("Predict", model_spec={"name": "times"}, inputs={"x": tensor(x)})
    np.testing.assert_array_equal(response.outputs["y"].float_val[:], x * 3)


def test_output_filter_and_defaults(server):
    inputs = {"a": ONE, "s": tensor(["a"])}
    assert list(server.rpc("Predict", model_spec=many("pair"), inputs=inputs, output_filter=["text"]).outputs) == [
        "text"
    ]
    assert list(server.rpc("Predict", model_spec=many("defaulted"), inputs={"x": ONE}).outputs["y"].float_val) == [11]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"model_spec": None}, "INVALID_ARGUMENT"),
        ({"model_spec": {"name": "other"}}, "NOT_FOUND"),
        ({"model_spec": {"name": "times", "version": {}}}, "NOT_FOUND"),
        ({"model_spec": {"name": "times", "version_label": "new"}}, "INVALID_ARGUMENT"),
        ({"model_spec": many("other")}, "FAILED_PRECONDITION"),
        ({"model_spec": many("ragged"), "inputs": {}}, "UNIMPLEMENTED"),
        ({"inputs": {}}, "INVALID_ARGUMENT"),
        ({"inputs": {"x": ONE, "z": ONE}}, "INVALID_ARGUMENT"),
        ({"inputs": {"x": tensor([1])}}, "INVALID_ARGUMENT"),
        ({"inputs": {"x": {}}}, "INVALID_ARGUMENT"),
        ({"inputs": {"x": {"dtype": 1, "tensor_shape": {"dim": [{"size": -1}]}}}}, "INVALID_ARGUMENT"),
        ({"inputs": {"x": {"dtype": 1, "tensor_content": b"123"}}}, "INVALID_ARGUMENT"),
        ({"inputs": {"x": tensor(1.0, shape=[20_000_000])}}, "RESOURCE_EXHAUSTED"),
        ({"model_spec": many("string"), "inputs": {"x": tensor("a" * 1000, shape=[100_000])}}, "RESOURCE_EXHAUSTED"),
        ({"output_filter": ["z"]}, "INVALID_ARGUMENT"),
        ({"output_filter": ["y", "y"]}, "INVALID_ARGUMENT"),
    ],
)
def test_wrong_predictions(server, change, code):
    assert server.rpc_code("Predict", **{"model_spec": {"name": "times"}, "inputs": {"x": ONE}, **change}) == code


def test_error_text_is_cut_and_garbage_is_refused(server):
    with pytest.raises(grpc.RpcError) as raised:
        server.rpc("Predict", model_spec={"name": "m" * 5000})
    assert len(raised.value.details()) == 1024
    with pytest.raises(grpc.RpcError) as raised:
        server.channel.unary_unary("/tensorflow.serving.PredictionService/Predict")(b"\xff\xff", timeout=60)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_the_deadline_ends_the_run(server):
    def spin(n, timeout):
        return server.rpc_code("Predict", model_spec=many("spin"), inputs={"n": tensor(np.int64(n))}, timeout=timeout)

    assert [spin(1, 60) for _ in range(3)] == ["OK"] * 3  # so that the server expects a short call
    assert [spin(2**62, 0.1) for _ in range(3)] == ["DEADLINE_EXCEEDED"] * 3
    assert spin(1, 60) == "OK"


def test_classify_regress_and_both_at_once(server):
    given = {"example_list": {"examples": examples(0.25, 1)}}
    classes = server.rpc("Classify", model_spec=many("classify"), input=given)
    rows = [[(c.label, c.score) for c in row.classes] for row in classes.result.classifications]
    assert rows == [[("low", 0.25), ("high", 0.75)], [("low", 1), ("high", 0)]]
    values = server.rpc("Regress", model_spec=many("regress"), input=given)
    assert [row.value for row in values.result.regressions] == [0.25, 1]
    tasks = [
        {"model_spec": many(name), "method_name": f"tensorflow/serving/{name}"} for name in ("classify", "regress")
    ]
    first, second = server.rpc("MultiInference", tasks=tasks, input=given).results
    assert (first.classification_result, second.regression_result) == (classes.result, values.result)
    assert second.model_spec == values.model_spec
    for wrong in ([], tasks[:1] * 2, [tasks[0], {**tasks[1], "model_spec": {"name": "times"}}]):
        assert server.rpc_code("MultiInference", tasks=wrong, input=given) == "INVALID_ARGUMENT"
    assert server.rpc_code("MultiInference", tasks=[{"model_spec": many("regress")}], input=given) == "UNIMPLEMENTED"
    assert server.rpc_code("Regress", model_spec=many("regress")) == "INVALID_ARGUMENT"


def test_metadata_and_status(server):
    response = server.rpc("GetModelMetadata", model_spec={"name": "times"}, metadata_field=["signature_def"])
    signatures = kind("SignatureDefMap")()
    assert response.metadata["signature_def"].Unpack(signatures)
    assert list(signatures.signature_def["serving_default"].outputs) == ["y"]
    for fields in ([], ["other"]):
        assert (
            server.rpc_code("GetModelMetadata", model_spec={"name": "times"}, metadata_field=fields)
            == "INVALID_ARGUMENT"
        )
    statuses = server.rpc("GetModelStatus", model_spec={"name": "times"}).model_version_status
    assert [(status.version, status.state, status.status.error_code) for status in statuses] == [(2, 30, 0), (1, 30, 0)]
    assert server.rpc_code("GetModelStatus", model_spec={"name": "other"}) == "NOT_FOUND"


def test_reloading_is_off(server):
    assert server.rpc_code("HandleReloadConfigRequest", config={"model_config_list": {}}) == "PERMISSION_DENIED"


def test_health_and_reflection(server):
    for name in ("", "ModelService", "PredictionService"):
        answer = health_pb2_grpc.HealthStub(server.channel).Check(
            health_pb2.HealthCheckRequest(service=name), timeout=60
        )
        assert answer.status == answer.SERVING
    database = ProtoReflectionDescriptorDatabase(server.channel)
    pool = descriptor_pool.DescriptorPool(database)
    methods = {method.name for name in database.get_services() for method in pool.FindServiceByName(name).methods}
    assert {"Predict", "GetModelStatus", "Check"} <= methods
