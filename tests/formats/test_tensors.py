import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework import tensor_pb2
from tensorflow.core.protobuf import saved_model_pb2

from unflow.core.errors import UnflowError
from unflow.formats import messages, schema, tensors

TYPES = "float16 bfloat16 float32 float64 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool complex64 complex128"


def in_tensorflow(data, dtype):
    return tf.io.parse_tensor(data, dtype).numpy()


@pytest.mark.parametrize("name", TYPES.split())
@pytest.mark.parametrize("values", [3, [1, 0, 2], np.broadcast_to(2, (2, 3)), np.zeros((0, 2))])
def test_values_pass_both_ways(name, values):
    dtype = tf.as_dtype(name)
    array = np.asarray(values).astype(dtype.as_numpy_dtype)
    array = np.broadcast_to(array.flat[0], array.shape) if array.shape == (2, 3) else array
    written = tf.make_tensor_proto(array).SerializeToString()
    np.testing.assert_array_equal(tensors.to_array(schema.TensorProto.FromString(written)), array, strict=True)
    np.testing.assert_array_equal(in_tensorflow(tensors.from_array(array).SerializeToString(), dtype), array)


@pytest.mark.parametrize(
    "text",
    [
        "dtype: DT_FLOAT float_val: [1, 2]",
        "dtype: DT_FLOAT",
        "dtype: DT_INT8 int_val: [1, 2, 3, 4, 5]",
        "dtype: DT_STRING string_val: 'a'",
        "dtype: DT_STRING",
        r"dtype: DT_STRING tensor_content: '\001\000\002\001abcd'",
        "dtype: DT_HALF half_val: 15360",
        "dtype: DT_COMPLEX64 scomplex_val: [1, 2, 3, 4]",
    ],
)
def test_short_lists_are_filled_as_in_tensorflow(text):
    proto = text_format.Parse(text + " tensor_shape {dim {size: 2} dim {size: 2}}", tensor_pb2.TensorProto())
    data = proto.SerializeToString()
    assert tensors.to_array(schema.TensorProto.FromString(data)).tolist() == in_tensorflow(data, proto.dtype).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "dtype: DT_FLOAT tensor_shape {dim {size: -1}}",
        "dtype: DT_FLOAT tensor_shape {dim {size: 1000000000000000}}",
        "dtype: DT_FLOAT tensor_shape {dim {size: 0} dim {size: 9000000000000000000}}",
        "dtype: DT_FLOAT tensor_content: 'abc'",
        r"dtype: DT_STRING tensor_content: '\011abc'",
        "dtype: 77",
    ],
)
def test_a_bad_tensor_is_refused(text):
    with pytest.raises(UnflowError):
        tensors.to_array(messages.parse_text(schema.TensorProto, text, "a tensor"))


def test_the_schema_agrees_with_tensorflows():
    pending, seen = [(schema.SavedModel.DESCRIPTOR, saved_model_pb2.SavedModel.DESCRIPTOR)], set()
    for ours, theirs in pending:
        for field in ours.fields if ours.full_name not in seen else ():
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.type) == (other.number, other.type), field.full_name
            if field.message_type:
                pending.append((field.message_type, other.message_type))
            for value in field.enum_type.values if field.enum_type else ():
                assert other.enum_type.values_by_name[value.name].number == value.number
        seen.add(ours.full_name)
    assert len(seen) > 50
