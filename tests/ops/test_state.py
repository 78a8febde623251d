import inspect

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import function

from tests.ops.test_lists import version_1
from tests.oracle import case, const, floats, ints, raw, table, v1

F = tf.float32
i32, matrix = np.int32, floats(4, 3)


def updated(op, resource, start=matrix, **fixed):
    """A function that applies the op to a new variable, and gives the variable's value after it."""

    def update(**operands):
        variable = v1.Variable(start, use_resource=resource)
        with tf.control_dependencies(
            [op(**{_first_input(op): variable.handle if resource else variable}, **fixed, **operands)]
        ):
            return tf.identity(variable.read_value() if resource else variable._ref())

    update.__name__ = op.__name__
    return update


def _first_input(op):
    return next(iter(inspect.signature(op).parameters))


def both(name, start=matrix, **fixed):
    return [updated(getattr(raw, kind + name), bool(kind), start, **fixed) for kind in ("", "Resource")]


test_scatter = table(
    [
        case(update, indices=i32([[3, 0], [3, 1]] if name != "Update" else [[3, 0], [2, 1]]), updates=floats(2, 2, 3))
        for name in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")
        for update in both(f"Scatter{name}")
    ],
    [case(update, indices=i32([1, 1]), updates=np.float32(2)) for update in both("ScatterAdd")],
    [case(update, indices=i32([]), updates=floats(0, 3)) for update in both("ScatterAdd")],
    [case(update, indices=i32([0, 0]), updates=i32([2, -3])) for update in both("ScatterDiv", i32([-50, 7]))],
    [case(update, indices=i32([4]), updates=floats(1, 3)).failing() for update in both("ScatterUpdate")],
    [case(update, indices=i32([1]), updates=floats(1, 2)).failing() for update in both("ScatterAdd")[:1]],
    [
        case(update, indices=i32([[3, 0], [1, 2]]), updates=floats(2))
        for name in ("Update", "Add", "Sub", "Min", "Max")
        for update in both(f"ScatterNd{name}")
    ],
    [case(update, indices=i32([[3, 3]]), updates=floats(1)).failing() for update in both("ScatterNdAdd")],
    [case(update, value=floats(2, 3)) for update in both("StridedSliceAssign", begin=[0], end=[4], strides=[2])],
    [case(update) for update in both("CountUpTo", i32(1), limit=2)[:1]],
    case(lambda: raw.ResourceCountUpTo(resource=tf.Variable(1).handle, limit=2, T=tf.int32)),
    case(lambda: raw.ResourceCountUpTo(resource=tf.Variable(2).handle, limit=2, T=tf.int32)).failing(),
)

test_assign = table(
    [case(updated(op, False), value=floats(4, 3, seed=1)) for op in (raw.Assign, raw.AssignAdd, raw.AssignSub)],
    [
        case(updated(op, True), value=-matrix)
        for op in (raw.AssignVariableOp, raw.AssignAddVariableOp, raw.AssignSubVariableOp)
    ],
    case(updated(raw.Assign, False), value=floats(2)).failing(),
    case(updated(raw.Assign, False, validate_shape=False), value=floats(2)),
    case(updated(raw.AssignAddVariableOp, True), value=floats(3)).failing(),
    case(lambda x: raw.Assign(ref=raw.RefIdentity(input=raw.Variable(shape=[3], dtype=F)), value=x), floats(3)),
    case(lambda: tf.identity(raw.VariableV2(shape=[3], dtype=F))).failing(),
    case(lambda: raw.IsVariableInitialized(ref=raw.VariableV2(shape=[3], dtype=F))),
    case(lambda: raw.VarIsInitializedOp(resource=tf.Variable(1).handle)),
    case(lambda: raw.VariableShape(input=tf.Variable(matrix).handle)),
    case(lambda at: tf.Variable(matrix).sparse_read(at), i32([3, 0])),
    case(lambda at: tf.Variable(matrix).sparse_read(at), i32([4])).failing(),
    case(lambda at: tf.Variable(matrix).gather_nd(at), i32([[3, 0]])),
)


def temporary(x):
    variable = raw.Assign(ref=raw.TemporaryVariable(shape=[4, 3], dtype=F, var_name="sum"), value=x)
    return raw.DestroyTemporaryVariable(ref=raw.AssignAdd(ref=variable, value=x), var_name="sum")


def locked(x):
    total = tf.Variable(matrix)
    with tf.control_dependencies([raw.DisableCopyOnRead(resource=total.handle)]):
        return tf.CriticalSection().execute(lambda: total.assign_add(x) + 0)


def written_in_loop(x, n):
    total, odd = tf.Variable(matrix), tf.Variable(0)

    @tf.function
    def run():
        for i in tf.range(n):
            total.assign(total * x)
            if i % 2 == 1:
                odd.assign_add(i)
        return total + 0, odd + 0

    return run()


@version_1
def reference_in_branch(flag, x):
    variable = v1.Variable(matrix, use_resource=False)
    changed = tf.cond(flag, lambda: v1.assign_add(variable, x), lambda: x)
    with tf.control_dependencies([changed]):
        return changed, tf.identity(variable._ref())


def counted(start, limit, stride, x):
    body = function.Defun(tf.int32, F)(lambda i, total: total * 2 + tf.cast(i, F))
    return raw.For(start=start, limit=limit, delta=stride, input=[x], body=body)


def batched(x):
    body = tf.function(lambda x: x * 2).get_concrete_function(tf.TensorSpec(None, F))
    return raw.BatchFunction(
        in_tensors=[x],
        captured_tensors=[],
        f=body,
        num_batch_threads=1,
        max_batch_size=8,
        batch_timeout_micros=0,
        Tout=[F],
    )


@tf.function
def scratch_variable(x):
    handle = raw.VarHandleOp(dtype=F, shape=[4, 3], shared_name="cd2c89b7-88b7-44c8-ad83-06c2a9158347")
    raw.AssignVariableOp(resource=handle, value=x)
    result = raw.ReadVariableOp(resource=handle, dtype=F)
    raw.DestroyResourceOp(resource=handle)
    return result


def after_trigger(x):
    with tf.control_dependencies([raw.ControlTrigger()]):
        return tf.identity(x)


def asserted(x):
    with tf.control_dependencies([tf.debugging.Assert(x > 0, ["{not} positive", x]), tf.print(x), tf.no_op()]):
        return v1.Print(x, [x])


def chosen(index, x):
    return tf.switch_case(index, [lambda: x + 1, lambda: tf.reshape(x, [5]), lambda: tf.transpose(x)])


def with_effects(index, x):
    count = tf.Variable(0)
    first = tf.switch_case(index, [lambda: count.assign_add(1) + 0, lambda: count + 0])
    return first, tf.cond(index > 0, lambda: x + tf.cast(count, F), lambda: x)


def lengthening(x, n):
    shapes = (tf.TensorShape([]), tf.TensorShape(None))
    return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, tf.concat([y, y[:1] + 1], 0)), (0, x), shapes)


test_control = table(
    case(temporary, matrix),
    case(locked, matrix),
    [case(written_in_loop, matrix, i32(n)) for n in (0, 4)],
    [case(reference_in_branch, np.bool_(flag), matrix) for flag in (0, 1)],
    [case(counted, *map(i32, steps), matrix) for steps in ((1, 6, 2), (3, 0, -1), (2, 2, 1))],
    case(batched, matrix),
    case(scratch_variable, matrix),
    [case(raw.DeviceIndex, device_names=names) for names in (["GPU", "CPU"], ["GPU"])],
    case(after_trigger, matrix),
    case(asserted, i32(1)),
    case(asserted, i32(0)).failing(),
    [case(chosen, i32(index), matrix) for index in (0, 2, -1, 7)],
    case(chosen, i32(1), matrix).failing(),
    case(with_effects, i32(1), matrix),
    [case(lengthening, matrix, i32(n)) for n in (0, 3)],
    case(tf.function(lambda x: x + 1), matrix),
    [case(raw.ToBool, input=x) for x in (np.float32(0), i32(2), floats(0, 2), i32([0]), np.array(b"", object))],
    [
        case(op, input=matrix)
        for op in (raw.Identity, raw.StopGradient, raw.PreventGradient, raw.Snapshot, raw.GuaranteeConst, raw.Copy)
    ],
    case(raw.CopyHost, input=matrix),
    case(raw.DebugGradientIdentity, input=matrix),
    case(raw.DeepCopy, x=ints(2)),
    case(raw.IdentityN, input=[matrix, const(ints(2))]),
    case(raw.PlaceholderWithDefault, input=matrix, shape=None),
)
