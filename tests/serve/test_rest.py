import gzip
import json
import socket

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from unflow.serve.errors import HTTP_STATUS, ServingError, as_serving_error


def predict(server, signature, **body):
    return server.post("many:predict", signature_name=signature, **body)


def echo_text(server, dtype, text):
    body = f'{{"signature_name": "{dtype}", "inputs": {text}}}'
    return server.request("POST", "/v1/models/many:predict", body).content.decode()


def test_status(server):
    ok = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    both = {"model_version_status": [{"version": "2", **ok}, {"version": "1", **ok}]}
    assert server.get("/v1/models/times") == server.get("/v1/models/times/labels/ignored") == (200, both)
    assert server.get("/v1/models/times/versions/1") == (200, {"model_version_status": [{"version": "1", **ok}]})
    assert server.get("/v1/models/times/versions/3")[0] == server.get("/v1/models/other")[0] == 404


def test_metadata(server):
    status, answer = server.get("/v1/models/times/versions/1/metadata")
    assert (status, answer["model_spec"]) == (200, {"name": "times", "signature_name": "", "version": "1"})
    signatures = answer["metadata"]["signature_def"]["signature_def"]
    assert signatures.keys() == {"serving_default", "__saved_model_init_op"}
    assert signatures["serving_default"]["method_name"] == "tensorflow/serving/predict"
    shape = {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False}
    expected = {"x": {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "serving_default_x:0"}}
    assert signatures["serving_default"]["inputs"] == expected


@pytest.mark.parametrize(("route", "y"), [("times", 3), ("times/versions/1", 2), ("times/labels/old%20one", 2)])
def test_versions_and_labels(server, route, y):
    assert server.post(f"{route}:predict", instances=[1]) == (200, {"predictions": [y]})


def test_a_name_is_percent_decoded_and_state_carries_over(server):
    first, second = (server.post("a%20b:predict", inputs=[0])[1]["outputs"][0] for _ in range(2))
    assert second == first + 1


def test_failed_lookups(server):
    missing = "Servable not found for request: "
    assert server.post("m:predict", inputs=1) == (404, {"error": missing + "Latest(m)"})
    assert server.post("times/versions/3:predict", inputs=1) == (404, {"error": missing + "Specific(times, 3)"})
    assert server.post("times/labels/new:predict", inputs=1)[0] == 400
    assert predict(server, "other", inputs=1)[0] == predict(server, 5, inputs=1)[0] == 400


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/v1/other"),
        ("GET", "/v1/models/times:predict"),
        ("GET", "/v1/models/times/versions/x"),
        ("POST", "/v1/models/times"),
        ("POST", "/v1/models/times:guess"),
        ("DELETE", "/v1/models/times"),
    ],
)
def test_other_paths_under_v1_are_malformed(server, method, path):
    response = server.request(method, path)
    assert (response.status, json.loads(response.content)) == (400, {"error": f"Malformed request: {method} {path}"})


def test_paths_outside_v1_are_not_found(server):
    response = server.request("GET", "/other")
    assert (response.status, response.content) == (404, b"not found\n")


def test_content_type_query_and_trailing_text_are_ignored(server):
    response = server.request("POST", "/v1/models/times:predict?a=b", '{"inputs": [1]} more', {"Content-Type": "a/b"})
    assert response.content == b'{"outputs":[3.0]}'


def test_rows_and_columns(server):
    assert server.post("many:predict", instances=[{"x": [1, 2]}, {"x": [3, 4]}])[1] == {"predictions": [[2, 4], [6, 8]]}
    rows = predict(server, "pair", instances=[{"a": 1, "s": "é"}, {"a": 2, "s": {"b64": "YQ=="}}])[1]["predictions"]
    assert rows == [
        {"twice": 2, "text": "é", "raw_bytes": {"b64": "w6k="}},
        {"twice": 4, "text": "a", "raw_bytes": {"b64": "YQ=="}},
    ]
    columns = predict(server, "pair", inputs={"a": [1, 2], "s": ["a"], "extra": 0}, unknown=0)[1]["outputs"]
    assert columns == {"twice": [2, 4], "text": ["a"], "raw_bytes": [{"b64": "YQ=="}]}
    assert predict(server, "binary", instances=["a"])[1] == {"predictions": [{"b64": "YQ=="}]}


def test_rows_need_a_batch_dimension(server):
    assert predict(server, "total", inputs=[1, 2]) == (200, {"outputs": 3})
    assert predict(server, "total", instances=[1, 2])[0] == 400


def test_an_input_with_a_default_may_be_left_out(server):
    assert predict(server, "defaulted", inputs={"x": [1]})[1] == {"outputs": [11]}
    assert predict(server, "defaulted", inputs={"x": [1], "step": 1})[1] == {"outputs": [2]}


@pytest.mark.parametrize(
    "body",
    [
        "",
        "[1]",
        '{"instances": [[1, 2], [3]]}',
        '{"instances": [["1"]]}',
        '{"instances": [[null]]}',
        '{"instances": [1]}',
        '{"instances": [[1]], "inputs": [[1]]}',
        '{"signature_name": "lookup", "instances": [10]}',
        '{"signature_name": "\\ud800", "instances": [10]}',
        '{"instances": [{"\\ud800": 1}]}',
        pytest.param('{"inputs":' + "[" * 100_000, id="deep"),
    ],
)
def test_wrong_bodies(server, body):
    status, answer = server.post("many:predict", body)
    assert (status, list(answer)) == (400, ["error"])


@pytest.mark.parametrize(
    ("dtype", "given", "written"),
    [
        ("float32", "[1,0.1,0.123456789,1e6,-0.0,16777217]", "[1.0,0.1,0.123456791,1e+06,-0.0,16777216.0]"),
        ("float32", "[NaN,Infinity,-Infinity,3.4028235e38]", "[NaN,Infinity,-Infinity,3.40282347e+38]"),
        ("float64", "[[0.1],[0.1234567]]", "[[0.1],[0.1234567]]"),
        ("float64", "0.3000001", "0.30000009999999999"),
        ("float16", "[0.5]", "[0.5]"),
        ("int64", "[9007199254740993]", "[9007199254740993]"),
        ("uint8", "[[],[]]", "[[],[]]"),
        ("bool", "true", "true"),
        ("string", '[["a\\"",{"b64":"/w=="}]]', '[["a\\"",{"b64":"/w=="}]]'),
    ],
)
def test_how_values_are_written(server, dtype, given, written):
    assert echo_text(server, dtype, given) == f'{{"outputs":{written}}}'


def test_large_tensors_come_back_exactly(server):
    x = np.random.default_rng(0).normal(size=(3, 50, 70)).astype(np.float32)
    for last in (1, np.nan):
        x[-1, -1, -1] = last
        answer = predict(server, "float32", instances=x.tolist())[1]["predictions"]
        np.testing.assert_array_equal(np.array(answer, np.float32), x)


def test_complex_numbers_and_ragged_outputs(server):
    assert predict(server, "complex64", inputs=[1])[0] == 501
    assert predict(server, "complex64", instances=[1])[0] == predict(server, "imaginary", inputs=[1])[0] == 400
    assert predict(server, "ragged", instances=[2, 0, 1])[1] == {"predictions": [[0, 1], [], [2]]}


def test_classify_and_regress(server):
    examples = [{"x": 0.25}, {"x": [0.5], "n": True, "s": {"b64": "YQ=="}}]
    classes = server.post("many:classify", signature_name="classify", examples=examples)
    assert classes == (200, {"results": [[["low", 0.25], ["high", 0.75]], [["a", 1.5], ["high", -0.5]]]})
    values = server.post("many:regress", signature_name="regress", examples=examples, context={"n": 10})
    assert values == (200, {"results": [10.25, 1.5]})


@pytest.mark.parametrize(
    "examples",
    [[], {"x": 1.0}, [1], [{"x": 1}], [{"x": [1, 2.5]}], [{"x": [[1.0]]}], [{"x": None}], [{"x": 1.0, "n": 2**63}]],
    ids=str,
)
def test_wrong_examples(server, examples):
    assert server.post("many:regress", signature_name="regress", examples=examples)[0] == 400


def test_a_signature_must_suit_the_call(server):
    for route, signature in [("regress", "classify"), ("classify", "regress"), ("classify", "pair")]:
        assert server.post(f"many:{route}", signature_name=signature, examples=[{"x": 1.0}])[0] == 400


def test_gzip_and_the_size_limit(server):
    def send(body, encoding="gzip"):
        headers = {"Content-Encoding": encoding, "Accept-Encoding": "gzip"}
        return server.request("POST", "/v1/models/times:predict", body, headers)

    fits = b'{"inputs": [1]}'.ljust(2**20)
    assert send(gzip.compress(fits)).content == send(fits, "identity").content == b'{"outputs":[3.0]}'
    assert send(gzip.compress(fits + b" ")).status == send(fits + b" ", "identity").status == 429
    assert send(iter([fits, b" "]), "identity").status == 429
    assert send(b"plain").status == send(gzip.compress(fits)[:-20]).status == send(b"{}", "br").status == 400


def test_headers_that_never_end_are_refused(server):
    with socket.create_connection(("127.0.0.1", server.port), 60) as connection:
        connection.sendall(b"GET /livez HTTP/1.1\r\nLong: ".ljust(2**20 + 1, b"a"))
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("padding", [0, 500_000])
def test_an_offer_of_http2_is_declined_and_the_body_is_kept(server, padding):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    response = server.request("POST", "/v1/models/times:predict", b'{"inputs": [1]}'.rjust(padding), offer)
    assert response.content == b'{"outputs":[3.0]}'


def test_cors(server):
    response = server.request("OPTIONS", "/v1/models/times:predict", headers={"Origin": "http://127.0.0.1"})
    allowed = [response.headers[f"Access-Control-Allow-{name}"] for name in ("Origin", "Methods", "Headers")]
    assert (response.status, allowed) == (200, ["*", "POST, GET", "Content-Type"])
    assert server.request("OPTIONS", "/v1/models/times:predict").status == 400


def test_probes_and_the_model_list(server):
    paths = ("/livez", "/readyz", "/readyz/times", "/readyz/absent", "/readyz/other")
    assert [server.request("GET", path).status for path in paths] == [200, 200, 200, 503, 503]
    models = {model["name"]: model for model in server.get("/v1/models")[1]["models"]}
    assert models.keys() == {"times", "many", "absent", "a b"}
    assert (models["times"]["labels"], models["many"]["in_memory"]) == ({"old one": "1"}, ["7"])
    assert "No such file" in models["absent"]["problem"]
    assert server.get("/statusz")[1]["memory"]["pressure"] is False


def test_metrics(server):
    def scrape():
        text = server.request("GET", "/monitoring/prometheus/metrics").content.decode()
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        return {(s.name.removeprefix(":tensorflow:serving:"), *sorted(s.labels.values())): s.value for s in samples}

    before = scrape()
    server.post("times:predict", inputs=[1])
    server.post("times:predict", inputs="wrong")
    server.post("made-up:predict", inputs=[1])
    server.post("many:regress", signature_name="regress", examples=[{"x": 1.0}] * 3)
    after = scrape()
    for key, change in {
        ("request_count", "OK", "times"): 1,
        ("request_count", "INVALID_ARGUMENT", "times"): 1,
        ("request_latency_count", "REST", "predict", "times"): 1,
        ("request_latency_bucket", "+Inf", "REST", "predict", "times"): 1,
        ("runtime_latency_count", "Predict", "TF1", "times"): 1,
        ("request_example_count_total", "many"): 3,
        ("request_example_counts_sum", "many"): 3,
    }.items():
        assert after[key] - before.get(key, 0) == change, key
    assert ("request_latency_bucket", "18", "REST", "predict", "times") in after
    assert any(key[0] == ":tensorflow:cc:saved_model:load_attempt_count" for key in after)
    assert not any("made-up" in key for key in after)


def test_error_codes_and_text():
    assert sorted(set(HTTP_STATUS.values())) == [400, 401, 403, 404, 409, 429, 499, 501, 503, 504]
    assert len(str(as_serving_error(ServingError("ABORTED", "x" * 5000)))) == 1024
    internal = as_serving_error(KeyError("/private/path"))
    assert (internal.code, str(internal)) == ("INTERNAL", "internal: KeyError")
