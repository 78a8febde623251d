from types import SimpleNamespace

import numpy as np
import pytest

from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError, UnsupportedError
from unflow.data.tensor_json import from_bytes, parse, request_feeds


def feeds(text, **types):
    inputs = {
        name: SimpleNamespace(dtype=dtypes.named(dtype.rstrip("?")), optional=dtype.endswith("?"))
        for name, dtype in types.items()
    }
    result = request_feeds(parse(text.encode()), inputs)
    assert all(array.dtype == inputs[name].dtype for name, array in result.items())
    return {name: array.tolist() for name, array in result.items()}


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ('{"instances": [[1, 2.5], [3, 4]]}', "float32", [[1, 2.5], [3, 4]]),
        ('{"instances": [{"x": [1]}, {"x": [2]}]}', "int32", [[1], [2]]),
        ('{"inputs": 3}', "float64", 3),
        ('{"inputs": {"x": [true, false], "extra": null}, "other": 1}', "bool", [True, False]),
        ('{"inputs": [[], []]}', "int64", [[], []]),
        ('{"inputs": [16777217]}', "float32", [16777216]),
        ('{"inputs": [1e39, Infinity, -Infinity]} trailing', "float32", [np.inf, np.inf, -np.inf]),
        ('{"inputs": [18446744073709551615]}', "uint64", [2**64 - 1]),
        ('{"inputs": [0.5, 2]}', "float16", [0.5, 2]),
        ('{"inputs": [0.5, 2]}', "bfloat16", [0.5, 2]),
        ('{"instances": [{"b64": "/wA="}, "é", {"b64": "YQ"}]}', "string", [b"\xff\0", "é".encode(), b"a"]),
        ('{"inputs": {"b64": "YQ=="}}', "string", b"a"),
        ('\ufeff\r\n{"inputs": [1]}', "uint16", [1]),
    ],
)
def test_one_input(text, dtype, expected):
    assert feeds(text, x=dtype) == {"x": expected}


@pytest.mark.parametrize(
    ("text", "dtype", "message"),
    [
        ("{}", "float32", "exactly one"),
        ('{"instances": [1], "inputs": [1]}', "float32", "exactly one"),
        ('{"instances": []}', "float32", "not empty"),
        ('{"instances": 1}', "float32", "must be a list"),
        ('{"instances": [1, {"x": 1}]}', "float32", "an object"),
        ('{"instances": [{"x": 1}, 1]}', "float32", "instance 1"),
        ('{"instances": [{"y": 1}]}', "float32", "keys"),
        ('{"inputs": [[1, 2], [3], [4, 5, 6]]}', "float32", "ragged"),
        ('{"inputs": [1, [2]]}', "float32", "ragged"),
        ('{"inputs": [["a"], "b"]}', "string", "ragged"),
        ('{"inputs": [1.0]}', "int32", "fractional"),
        ('{"inputs": ["1"]}', "float32", "a string"),
        ('{"inputs": [1]}', "bool", "an integer"),
        ('{"inputs": [1]}', "string", "an integer"),
        ('{"inputs": [true]}', "float32", "a boolean"),
        ('{"inputs": [null]}', "float32", "null"),
        ('{"inputs": [2147483648]}', "int32", "range"),
        ('{"inputs": [256]}', "uint8", "range"),
        ('{"inputs": [-1]}', "uint64", "range"),
        ('{"inputs": [{"b64": "YQ==", "more": 1}]}', "string", "b64"),
        ('{"inputs": [{"b64": "*"}]}', "string", "base64"),
        ('{"inputs": ["\\ud800"]}', "string", "Unicode"),
        ('{"instances": [1]}', "complex64", "cannot hold"),
        ('{"inputs": [1', "float32", "Parse error"),
        pytest.param('{"inputs": ' + "[" * 33 + "]" * 33 + "}", "float32", "32 lists deep", id="rank"),
        pytest.param("[" * 100_000, "float32", "too deep", id="depth"),
    ],
)
def test_wrong_json_is_refused(text, dtype, message):
    with pytest.raises(InvalidArgumentError, match=message):
        feeds(text, x=dtype)


def test_complex_columns_are_unimplemented():
    with pytest.raises(UnsupportedError):
        feeds('{"inputs": [1]}', x="complex64")


def test_several_inputs():
    types = {"a": "int32", "b": "string", "c": "bool?"}
    assert feeds('{"instances": [{"a": 1, "b": "x"}, {"b": "y", "a": 2}]}', **types) == {"a": [1, 2], "b": [b"x", b"y"]}
    assert feeds('{"inputs": {"a": [1, 2], "b": ["x"], "c": true}}', **types) == {"a": [1, 2], "b": [b"x"], "c": True}
    for text in (
        '{"instances": [1]}',
        '{"instances": [{"a": 1}]}',
        '{"instances": [{"a": 1, "b": "x", "d": 1}]}',
        '{"instances": [{"a": 1, "b": "x"}, {"a": [1], "b": "x"}]}',
        '{"instances": [{"a": 1, "b": "x"}, {"a": 1, "c": true}]}',
        '{"instances": [{"a": 1, "b": "x"}, {"a": 1, "b": "x", "c": true}]}',
        '{"instances": [{"a": 1, "b": "x"}, [1, "x"]]}',
        '{"inputs": [1]}',
        '{"inputs": {"a": 1}}',
    ):
        with pytest.raises(InvalidArgumentError):
            feeds(text, **types)


def test_bytes_that_are_no_text_go_out_as_base64():
    assert [from_bytes(b"a"), from_bytes(b"a", True), from_bytes(b"\xff")] == ["a", {"b64": "YQ=="}, {"b64": "/w=="}]
