import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unflow.core.errors import InvalidArgumentError
from unflow.core.specs import TensorSpec
from unflow.data.tensor_json import parse, request_feeds
from unflow.serve.json_forms import Forms


def plainly(body, dtype="float32"):
    return request_feeds(parse(body), {"x": TensorSpec(np.dtype(dtype), None)})


def taught(text, dtype="float32"):
    forms, body = Forms(), text.encode()
    forms.learn(body, parse(body), "the runner", plainly(body, dtype))
    return forms


@pytest.mark.parametrize("start", ['{"instances":', '{"inputs":', '{"signature_name": "v1", "instances":'])
def test_other_numbers_in_a_known_form(start):
    runner, feeds, in_rows = taught(start + "[[1,2],[3,4]]}").read(
        f"{start} [[-0.1, 2e3],\n[1E-50, 16777217]] }}".encode()
    )
    assert (runner, in_rows) == ("the runner", "instances" in start)
    np.testing.assert_array_equal(feeds["x"], np.float32([[-0.1, 2e3], [0, 16777216]]), strict=True)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('{"inputs":[[1,2],[3,4]]}', '{"inputs":[[1,2,3],[4]]}'),
        ('{"inputs":[[1],[2]]}', '{"inputs":[[1],[]]}'),
        ('{"inputs":[[]]}', '{"inputs":[[1]]}'),
        ('{"inputs":[1,2]}', '{"inputs":[1,true]}'),
        ('{"inputs":[1,2]}', '{"inputs":[1,2 3]}'),
        ('{"inputs":[1,2]}', '{"inputs":[1,]}'),
        ('{"inputs":[1,2]}', '{"inputs2":[1,2]}'),
        ('{"inputs":[1,NaN]}', '{"inputs":[2,NaN]}'),
        ('{"inputs":1}', '{"inputs":2}'),
        ('{"inputs":[1],"inputs":[2]}', '{"inputs":[3],"inputs":[4]}'),
        ('{"instances":[{"x":1}]}', '{"instances":[{"x2":1}]}'),
        ('{"signature_name":"v1","inputs":[1]}', '{"signature_name":"v2","inputs":[1]}'),
        ('{"signature_name":"v1","inputs":[1]}', '{"signature_nam":"v1","inputs":[1]}'),
        ('{"signature_name1":"v","inputs":[1]}', '{"signature_name":"v","inputs":[1]}'),
    ],
)
def test_what_only_looks_alike_is_left_to_the_plain_reader(first, second):
    assert taught(first).read(second.encode()) is None


def test_integers_are_left_to_the_plain_reader():
    assert taught('{"inputs":[1]}', "int32").read(b'{"inputs":[1.5]}') is None


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.recursive(st.integers() | st.floats(-1e30, 1e30), lambda inner: st.lists(inner, max_size=2), max_leaves=4))
def test_any_body_is_read_as_the_plain_reader_reads_it_or_not_at_all(value):
    body = json.dumps({"inputs": value}).encode()
    for shape in ((1,), (2,), (1, 1), (2, 1), (1, 2), (2, 2)):
        known = taught(json.dumps({"inputs": np.zeros(shape).tolist()})).read(body)
        try:
            expected = plainly(body)["x"]
        except InvalidArgumentError:
            assert known is None
        else:
            assert known is None or (known[1]["x"].shape, known[1]["x"].tobytes()) == (shape, expected.tobytes())
