import json
import math

import ml_dtypes
import numpy as np
import pytest

from tests.oracle import execute, stored
from unflow.core import dtypes
from unflow.core.errors import InvalidArgumentError
from unflow.ir import primitives as p
from unflow.ir.builder import Builder
from unflow.ir.nodes import Origin
from unflow.ir.text import to_text
from unflow.ir.types import TensorType
from unflow.ir.verify import verify
from unflow.runtime.encoding import Decoder, Encoder, NotStorable


def round_trip(item):
    encoder = Encoder()
    root, table = json.loads(json.dumps([encoder.encode(item), encoder.table]))
    blobs = [np.frombuffer(array.tobytes(), np.uint8) for array in encoder.arrays]
    return Decoder(table, blobs).decode(root), sum(blob.size for blob in blobs)


@pytest.mark.parametrize(
    "item",
    [
        (None, True, 2**70, -0.0, math.inf, "é\0", b"\xff\0", ()),
        {"shared": 1, "dict": {"bytes": ("ir",)}},
        (dtypes.STRING, dtypes.VARIANT, dtypes.COMPLEX64, np.dtype(ml_dtypes.bfloat16)),
        p.Pad(((1, 2), (0, 0))),
        TensorType(dtypes.INT8, None),
        Origin("inner", "Add", "f", Origin("outer", "If")),
    ],
)
def test_plain_data_comes_back_as_it_was(item):
    assert repr(round_trip(item)[0]) == repr(item)


@pytest.mark.parametrize(
    "array",
    [
        np.array(1.5, ml_dtypes.bfloat16),
        np.array([np.nan, -0.0]),
        np.arange(24, dtype=np.int16).reshape(2, 3, 4).transpose(2, 0, 1)[::-2],
        np.zeros((0, 3), bool),
        np.broadcast_to(np.array([1j, 2, 3], np.complex64)[:, None], (2, 3, 4)),
        np.array(b"", object),
        np.array([[b"a\0", b""], [b"\xff", b"bc"]], object).T,
        np.empty((2, 0), object),
    ],
)
def test_arrays_come_back_as_they_were(array):
    np.testing.assert_array_equal(round_trip(array)[0], array, strict=True)


def test_an_array_is_stored_once_and_a_broadcast_one_small():
    weights, filled = np.ones(100, np.float32), np.broadcast_to(np.float32(1), (1000, 1000))
    (first, second, _), size = round_trip((weights, weights, filled))
    assert first is second and size == 404


@pytest.mark.parametrize("item", [object(), print, np.zeros(1, dtypes.VARIANT)])
def test_what_lives_only_in_this_process_is_refused(item):
    with pytest.raises(NotStorable):
        Encoder().encode(item)


@pytest.mark.parametrize("name", [["builder", "Builder", []], ["dims", "Atom", ["symbol", [], 0, 0]]])
def test_decoding_builds_only_primitives_and_types(name):
    with pytest.raises(AssertionError):
        Decoder([], []).decode({"ir": name})


def test_a_function_keeps_its_regions_symbols_and_origins():
    b = Builder()
    x, count = b.parameter(TensorType(dtypes.FLOAT32, (None,))), b.parameter(TensorType(dtypes.INT32, ()))
    b.origin = Origin("head", "Slice")
    head = b.slice_axis(x, 0, x.shape[0] // 2, b.dim(count))
    with b.region() as scope:
        doubled = b.parameter(head.type) * 2 + head
        body = scope.finish([b.reduce("sum", doubled) < 100, doubled])
    function = b.finish(b.emit_all(p.While((head.type,)), b.const(True), head, regions=[body]))

    copy = stored(function)
    verify(copy)
    assert copy is not function and to_text(copy) == to_text(function)
    values = np.arange(6, dtype=np.float32)
    assert execute(copy, [values, np.array(2, np.int32)])[0].tolist() == [45, 60]
    with pytest.raises(InvalidArgumentError, match="at node 'head'"):
        execute(copy, [values, np.array(4, np.int32)])
