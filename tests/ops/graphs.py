"""Nodes of the ops that TensorFlow's Python API does not offer: internal ones and retired ones."""

import tensorflow as tf
from tensorflow.python.framework import op_def_library

from unflow.ops.lowering import Lowering


def node(op, operands, **attrs):
    definition = tf.compat.v1.get_default_graph().op_def_for_type(op)
    inputs = {port.name: operand for port, operand in zip(definition.input_arg, operands, strict=True)}
    defaults = {attr.name: None for attr in definition.attr if attr.HasField("default_value")}
    for port in definition.input_arg:
        defaults.pop(port.type_attr, None)
        defaults.pop(port.number_attr, None)
    return op_def_library.apply_op(op, op.lstrip("_"), **inputs, **defaults | attrs)


def retired(op, arrays, **attrs):
    """unflow's result for an op that TensorFlow no longer puts in a graph."""
    b = Lowering(eager=True)
    return b.op(op, *map(b.const, arrays), **attrs).const
