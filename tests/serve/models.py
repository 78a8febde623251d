"""Saves small models to serve."""

import tensorflow as tf


def save(path, held=(), **signatures):
    """Each signature is a function and the specs of its inputs."""
    module = tf.Module()
    module.held = list(held)
    functions = {name: tf.function(function, specs, autograph=False) for name, (function, *specs) in signatures.items()}
    tf.saved_model.save(module, str(path), functions)
    return path


def spec(name, dtype=tf.float32, shape=(None,)):
    return tf.TensorSpec(shape, dtype, name)
