import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unflow.core.errors import InvalidArgumentError
from unflow.data.tensor_json import parse, request_feeds
from unflow.serve.json_reading import parse_object

PADDING = " " * 80_000  # makes any body large enough for the fast path


def outcome(reader, text, dtype):
    try:
        feeds = request_feeds(reader(text.encode()), {"x": SimpleNamespace(dtype=np.dtype(dtype), optional=False)})
    except InvalidArgumentError:
        return None
    return feeds["x"].dtype, feeds["x"].shape, feeds["x"].tolist()


def fast(body):
    return parse_object(body, arrays=True)


def test_numbers_go_straight_into_arrays():
    x = np.arange(6000).reshape(2, 1000, 3) / 8
    document = fast(json.dumps({"signature_name": "a", "instances": [{"x": x.tolist(), "s": "b"}]}, indent=1).encode())
    assert type(document["instances"][0]["x"]) is np.ndarray
    np.testing.assert_array_equal(document["instances"][0]["x"], x, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint64", "bool", "object"])
@pytest.mark.parametrize(
    "text",
    [
        *(
            "[[1,2],[3],[4,5,6]]",
            "[[1],[]]",
            "[[],[1]]",
            "[[1],2]",
            "[1,[2]]",
            "[[1,2],[[3],4]]",
            "[1,true]",
            "[1,null]",
        ),
        *("[1,1.0]", "[1,-1]", "[128]", "[18446744073709551615]", "[18446744073709551616]", "[1e400]", '[1,"2"]'),
        *('{"x":[1],"x":[2]}', '{"\\u0078":[1]}', '{"x":[[1,2],[3]],"y":"],["}', '[{"x":[1]},{"x":[1.5]}]'),
        *('[{"x":[1]},{"x":[]}]', '[{"x":[1]},{"x":1}]', '[{"x":[true]},{"x":[1]}]', '[{"b64":[1]}]'),
    ],
)
def test_tricky_bodies_are_read_as_the_plain_parser_reads_them(text, dtype):
    for key in ("inputs", "instances"):
        body = f'{{"{key}": {text}{PADDING}}}'
        assert outcome(fast, body, dtype) == outcome(parse, body, dtype)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.recursive(st.sampled_from([1, 2, 0.5]), lambda inner: st.lists(inner, max_size=3), max_leaves=8))
def test_any_nesting_is_read_as_the_plain_parser_reads_it(value):
    for body in ({"inputs": value}, {"instances": [{"x": value}, {"x": [[1], [2]]}]}):
        text = json.dumps(body) + PADDING
        assert outcome(fast, text, "float32") == outcome(parse, text, "float32")
