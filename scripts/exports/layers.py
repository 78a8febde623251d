"""Every layer of Keras 2 and Keras 3, with small arguments."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from scripts.exports.checking import Subject, floats

# Bases, and wrappers of other frameworks and of other models.
NOT_EXPORTED = {
    "AbstractRNNCell", "FlaxLayer", "InputLayer", "JaxLayer", "Layer", "TFSMLayer", "TorchModuleWrapper", "Wrapper",
}  # fmt: skip
REQUIRED = {
    "activation": "gelu", "axes": 2, "dims": (2, 1), "equation": "abc,cd->abd", "factor": 0.3, "filters": 4,
    "function": tf.square, "head_dim": 3, "height": 5, "height_factor": 0.2, "input_dim": 9, "kernel_size": 3,
    "key_dim": 3, "max_number": 3, "n": 2, "num_bins": 7, "num_heads": 2, "num_key_value_heads": 2,
    "num_query_heads": 4, "output_dim": 4, "output_shape": (None, 5), "output_size": 3, "pool_size": 2, "rate": 0.3,
    "scale": 2.0, "stddev": 0.1, "target_shape": (-1, 2), "units": 4, "width": 6, "width_factor": 0.2,
}  # fmt: skip
SEQUENCE, IMAGE = floats(2, 7, 4, low=-1), floats(2, 9, 8, 3, high=255)
NUMBERS, WORDS = np.int64([[1, 4, 0], [8, 2, 2]]), np.array([[b"a"], [b"The cat, a dog!"]], object)

# Variants of a layer's arguments, by the pattern of its name.
VARIANTS: dict[str, list[dict[str, Any]]] = {
    r"(Conv|SeparableConv|DepthwiseConv)\dD.*": [{"strides": 2, "padding": "same"}, {"dilation_rate": 2}],
    r"Conv1D": [{"padding": "causal", "dilation_rate": 2, "groups": 2}],
    r"(Average|Max)Pooling\dD": [{"pool_size": 3, "strides": 2, "padding": "same"}],
    r"LSTM|GRU|SimpleRNN|ConvLSTM2D": [{}, {"return_sequences": True, "return_state": True, "go_backwards": True}],
    r"GRU": [{"reset_after": False}, {"unroll": True}],
    r"UpSampling2D|Resizing": [{"interpolation": kind} for kind in ("nearest", "bilinear", "bicubic", "lanczos3")],
    r"CategoryEncoding": [{"num_tokens": 9, "output_mode": mode} for mode in ("multi_hot", "count")],
    r"Discretization": [{"bin_boundaries": [0.0, 0.5]}],
    r"GroupNormalization": [{"groups": 2}],
    r"RandomPosterization": [{"factor": 4}],
    r"Normalization": [{"mean": 0.5, "variance": 2.0}],
    r"IntegerLookup": [{"vocabulary": [2, 4], "output_mode": mode} for mode in ("int", "multi_hot")],
    r"StringLookup": [{"vocabulary": ["a", "b"], "num_oov_indices": 2}],
    r"TextVectorization": [
        {"vocabulary": ["a", "the cat"], "ngrams": 2, "output_mode": mode} for mode in ("int", "count")
    ],
    r"MelSpectrogram": [{"fft_length": 64, "sequence_stride": 16, "num_mel_bins": 8}],
    r"STFTSpectrogram": [{"frame_length": 32, "frame_step": 8}],
}
# The first pattern that a name matches gives the inputs.
INPUTS = {
    r"ConvLSTM1D": [floats(2, 3, 5, 2)],
    r"ConvLSTM2D": [floats(2, 3, 5, 5, 2)],
    r"ConvLSTM3D": [floats(1, 2, 4, 4, 4, 2)],
    r".*1D.*": [SEQUENCE],
    r".*2D.*": [floats(2, 9, 8, 4)],
    r".*3D.*": [floats(2, 6, 7, 6, 2)],
    r"Add|Average|Concatenate|Dot|Maximum|Minimum|Multiply|Subtract|.*Attention": [SEQUENCE, SEQUENCE[::-1]],
    r".*Embedding|CategoryEncoding|IntegerLookup": [NUMBERS],
    r"Hashing|StringLookup|TextVectorization": [WORDS],
    r"HashedCrossing": [WORDS, NUMBERS[:, :1]],
    r"RepeatVector|DenseFeatures": [floats(2, 4)],
    r"MelSpectrogram": [floats(2, 200, low=-1)],
    r"STFTSpectrogram": [floats(2, 200, 1, low=-1)],
    r"Rand.*|.*Crop|.*Mix.*|Mosaic|Resizing|.*Contrast.*|Equalization|Solarization|MaxNum.*": [IMAGE],
    r".*": [SEQUENCE],
}


def subjects() -> dict[str, Callable[[], Subject]]:
    found = {}
    for version, library in ((2, tf_keras), (3, keras)):
        for name, kind in vars(library.layers).items():
            is_layer = inspect.isclass(kind) and issubclass(kind, library.layers.Layer) and name == kind.__name__
            if is_layer and name not in NOT_EXPORTED:
                variants = [row for pattern, rows in VARIANTS.items() if re.fullmatch(pattern, name) for row in rows]
                for number, variant in enumerate(variants or [{}]):
                    found[f"keras{version}.{name}#{number}"] = partial(_subject, library.layers, name, variant)
    return found


def _layer(layers: Any, name: str, variant: dict[str, Any]) -> Any:
    nested = {
        "layer": lambda: layers.GRU(3, return_sequences=True) if name == "Bidirectional" else layers.Dense(3),
        "layers": lambda: [layers.Rescaling(2.0), layers.ReLU()],
        "cell": lambda: layers.LSTMCell(3),
        "cells": lambda: [layers.GRUCell(3), layers.LSTMCell(2)],
        "feature_columns": lambda: [
            tf.feature_column.bucketized_column(tf.feature_column.numeric_column("x", 4), [0.5])
        ],
    }
    kind = getattr(layers, name)
    required = [
        key
        for key, parameter in list(inspect.signature(kind.__init__).parameters.items())[1:]
        if parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    ]
    layer = kind(**{key: nested[key]() if key in nested else REQUIRED[key] for key in required} | variant)
    return layers.RNN(layer) if "Cell" in name else layer


def _subject(layers: Any, name: str, variant: dict[str, Any]) -> Subject:
    layer = _layer(layers, name, variant)
    inputs = next(inputs for pattern, inputs in INPUTS.items() if re.fullmatch(pattern, name))

    def call(*given: Any) -> Any:
        if name.endswith(("HeadAttention", "QueryAttention")):
            return layer(*given, use_causal_mask=True, training=False)
        merged = {"x": given[0]} if name == "DenseFeatures" else list(given) if len(given) > 1 else given[0]
        return layer(merged, training=False)

    call(*map(tf.constant, inputs))
    for variable in layer.trainable_weights:
        variable.assign(floats(*variable.shape, low=-0.5, high=0.5))
    return Subject(call, inputs, layer)
