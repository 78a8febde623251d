import numpy as np
import tensorflow as tf
from tensorflow.python.ops import control_flow_v2_toggles

from tests.oracle import case, floats, ints, raw, strings, table
from unflow.kernels.lists import Items

F = tf.float32
i32, rows = np.int32, floats(4, 3)


def from_rows(x, shape=-1):
    return raw.TensorListFromTensor(tensor=x, element_shape=shape)


def reserved(n, shape=-1):
    return raw.TensorListReserve(element_shape=shape, num_elements=n, element_dtype=F)


def stacked(items, shape=-1, dtype=F, **attrs):
    return raw.TensorListStack(input_handle=items, element_shape=shape, element_dtype=dtype, **attrs)


def put(items, index, item, **attrs):
    return raw.TensorListSetItem(input_handle=items, index=index, item=item, **attrs)


def get(items, index, shape=-1):
    return raw.TensorListGetItem(input_handle=items, index=index, element_shape=shape, element_dtype=F)


def pushed(*parts):
    items = raw.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype=F)
    for part in parts:
        items = raw.TensorListPushBack(input_handle=items, tensor=part)
    return items


def popped(items):
    rest, item = raw.TensorListPopBack(input_handle=items, element_shape=-1, element_dtype=F)
    return raw.TensorListLength(input_handle=rest), item


def concatenated(items, shape=-1, leading=()):
    leading = tf.constant(leading, tf.int64)
    return tuple(raw.TensorListConcatV2(input_handle=items, element_shape=shape, leading_dims=leading, element_dtype=F))


def old_and_new(x, item):
    items = from_rows(x)
    return stacked(put(items, 1, item)), stacked(put(items, 2, item)), stacked(items)


def resized(x, length):
    return stacked(raw.TensorListResize(input_handle=from_rows(x), size=length))


def gathered(x, at):
    return raw.TensorListGather(input_handle=from_rows(x), indices=at, element_shape=-1, element_dtype=F)


def scattered(x, at, length):
    return stacked(raw.TensorListScatterV2(tensor=x, indices=at, element_shape=-1, num_elements=length))


def split(x, lengths):
    items = raw.TensorListSplit(tensor=x, element_shape=-1, lengths=lengths)
    return get(items, 0), *concatenated(items), *raw.TensorListConcat(input_handle=items, element_dtype=F)


test_tensor_lists = table(
    case(lambda x: stacked(from_rows(x)), rows),
    case(lambda x: stacked(from_rows(x), dtype=tf.string), strings(["a", ""])),
    case(lambda x: stacked(from_rows(x, [3])), floats(0, 3)),
    case(lambda x: stacked(from_rows(x)), floats(0, 3)).failing(),
    case(lambda x: stacked(from_rows(x, [2])), rows).failing(),
    case(lambda x: stacked(from_rows(x), num_elements=3), rows).failing(),
    case(old_and_new, rows, floats(3)),
    case(lambda x, i: get(from_rows(x), i), rows, i32(3)),
    [case(lambda x, i: get(from_rows(x), i), rows, i32(i)).failing() for i in (4, -1)],
    case(lambda n: stacked(reserved(n, [2])), i32(3)),
    case(lambda n, shape: stacked(reserved(n, tf.ensure_shape(shape, [2]))), i32(3), i32([2, 0])),
    case(lambda n: stacked(reserved(n, [-1])), i32(3)).failing(),
    case(lambda n: stacked(reserved(n, [2])), i32(-2)).failing(),
    case(lambda i, x: stacked(put(reserved(3), i, x)), i32(1), rows),
    case(lambda i, x: get(put(reserved(3), i, x), 0), i32(1), rows),
    case(lambda i, x: stacked(put(reserved(3), i, x)), i32(3), rows).failing(),
    case(lambda i, x: stacked(put(reserved(1), i, x, resize_if_index_out_of_bounds=True)), i32(3), rows),
    case(lambda x, y: stacked(pushed(x, y)), rows, rows + 1),
    case(lambda x, y: stacked(pushed(x, y)), floats(2), floats(3)).failing(),
    case(lambda x, y: popped(pushed(x, y)), floats(2), floats(3, 1)),
    case(lambda: popped(pushed())).failing(),
    [case(resized, rows, i32(length)) for length in (2, 3, 6)],
    case(gathered, rows, i32([3, 0, 3])),
    case(gathered, rows, i32([4])).failing(),
    [case(scattered, rows, i32([5, 0, 2, 1]), i32(length)) for length in (-1, 8)],
    case(scattered, rows, i32([5, 0, 2, 1]), i32(4)).failing(),
    case(lambda x, at: stacked(raw.TensorListScatter(tensor=x, indices=at, element_shape=-1)), rows, i32([1, 4, 2, 0])),
    case(
        lambda x, at: stacked(raw.TensorListScatterIntoExistingList(input_handle=from_rows(x), tensor=-x, indices=at)),
        rows, i32([1, 4, 5, 0]),
    ),
    case(split, rows, np.int64([1, 0, 3])),
    case(split, rows, np.int64([1, 1])).failing(),
    case(lambda x: concatenated(from_rows(x)), floats(2, 3, 2)),
    case(lambda x: concatenated(put(reserved(2, [-1, 3]), 0, x), leading=[4, 2]), rows),
    case(lambda: concatenated(reserved(0, [-1, 3]))),
    case(lambda x: raw.TensorListElementShape(input_handle=from_rows(x, [-1]), shape_type=tf.int32), rows),
    case(lambda x: stacked(raw.AddN(inputs=[from_rows(x), put(reserved(4), 1, x[0])])), rows),
    case(lambda x: stacked(raw.ZerosLike(x=from_rows(x))), rows),
    may_defer=False,
)  # fmt: skip


def optional(has, x, y):
    held = tf.cond(has, lambda: raw.OptionalFromValue(components=[x, y]), raw.OptionalNone)
    parts = raw.OptionalGetValue(optional=held, output_types=[F, tf.int32], output_shapes=[None, None])
    return raw.OptionalHasValue(optional=held), parts


test_optionals = table(
    case(optional, np.True_, rows, ints(2)),
    case(optional, np.False_, rows, ints(2)).failing(),
    case(lambda: raw.OptionalHasValue(optional=raw.OptionalNone())),
    case(lambda x: tf.cond(tf.size(x) > 0, lambda: x, lambda: raw.FakeParam(dtype=F, shape=[4, 3])), rows),
)


def version_1(function):
    """With Switch, Merge and TensorArray ops."""

    def traced(*args):
        control_flow_v2_toggles.disable_control_flow_v2()
        try:
            return function(*args)
        finally:
            control_flow_v2_toggles.enable_control_flow_v2()

    traced.__name__ = function.__name__
    return traced


def every_array_op(x, i):
    array = tf.TensorArray(F, 5, clear_after_read=False, element_shape=[3]).scatter([0, 1, 2, 4], x).write(i, x[0] * 2)
    pieces = tf.TensorArray(F, 2, infer_shape=False).split(x, [1, 3])
    results = array.read(4), array.gather([3, 0]), array.stack(), array.size(), pieces.concat()
    with tf.control_dependencies(results), tf.control_dependencies([array.close()]):
        return tf.identity_n(results)


def growing(x, n):
    array = tf.TensorArray(F, 0, dynamic_size=True)
    _, array = tf.while_loop(lambda i, _: i < n, lambda i, a: (i + 1, a.write(i, x * tf.cast(i, F))), (0, array))
    return array.stack(), array.size()


def scan_gradient(x, w):
    y = tf.scan(lambda h, row: tf.tanh(h * w + row), x, tf.zeros_like(x[0]))
    return tf.gradients(tf.reduce_sum(y * y), [x, w]), tf.gradients(y[-1], x)


def nested_gradient(x):
    def outer(i, y):
        y = tf.while_loop(lambda j, _: j < i, lambda j, z: (j + 1, tf.sin(z) * x), (0, y))[1]
        return i + 1, tf.cond(i > 1, lambda: y * y, lambda: y + x)

    return tf.gradients(tf.while_loop(lambda i, _: i < 3, outer, (0, x))[1], x)


test_loops_over_lists = table(
    [case(wrap(every_array_op), rows, i32(3)) for wrap in (version_1, tf.function)],
    case(version_1(every_array_op), rows, i32(5)).failing(),
    [
        row
        for wrap in (version_1, lambda function: function)
        for row in (
            case(wrap(growing), rows, i32(3)),
            case(wrap(growing), rows, i32(0)).failing(),
            case(wrap(scan_gradient), rows, floats(3)),
            case(wrap(nested_gradient), floats(3)),
        )
    ],
)


def test_a_write_leaves_the_old_list_as_it_was():
    old = Items(70_000).updated((index, index) for index in range(0, 70_000, 7))
    new = old.updated([(65_541, "new"), (1, "first")])
    assert (old[65_541], old[1], new[65_541], new[1], new[69_993]) == (65_541, None, "new", "first", 69_993)
    assert new.tree[0][0][5] is old.tree[0][0][5]
