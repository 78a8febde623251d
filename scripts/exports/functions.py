"""The public functions of TensorFlow's namespaces, called with examples that are chosen by parameter name."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from scripts.exports.checking import Subject
from scripts.exports.examples import EXAMPLES, Converted

UP_TO_SIGN = {"eig", "eigh", "svd"}  # the sign of each vector is the solver's choice


def subjects() -> dict[str, Callable[[], Subject]]:
    return {
        f"tf.{namespace}.{name}": partial(_subject, function, name, examples)
        for namespace, examples in EXAMPLES.items()
        for name, function in vars(getattr(tf, namespace)).items()
        if inspect.isfunction(function) and not name.startswith("_")
    }


def _subject(function: Callable[..., Any], name: str, examples: dict[str, dict[str, Any]]) -> Subject:
    """The examples under "" fill required parameters. Those under a pattern that the name matches fill any."""
    parameters = inspect.signature(function).parameters
    arguments = {
        key: examples[""].get(key, examples[""]["*"])
        for key, parameter in parameters.items()
        if parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    }
    rest: list[Any] = []
    for pattern, given in examples.items():
        if re.fullmatch(pattern, name):
            if "*" in given:
                arguments = {key: examples[""].get(key, given["*"]) for key in arguments}
            arguments |= {key: value for key, value in given.items() if key in parameters}
            rest = given.get("...", rest)
    leaves = tf.nest.flatten([arguments, rest])
    fed = [position for position, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray | Converted)]

    def call(*inputs: Any) -> Any:
        filled = list(leaves)
        for position, x in zip(fed, inputs):
            filled[position] = leaves[position].convert(x) if isinstance(leaves[position], Converted) else x
        named, more = tf.nest.pack_sequence_as([arguments, rest], filled)
        result = function(*named.values(), *more) if more else function(**named)
        return tf.nest.map_structure(tf.abs, result) if name in UP_TO_SIGN else result

    return Subject(call, [getattr(leaves[position], "array", leaves[position]) for position in fed])
