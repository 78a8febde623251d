#!/usr/bin/env python3
"""Build models that no kernel was tuned on: other architectures than zoo.py's, with odd sizes drawn from a seed.

python held_out.py FOLDER SEED [NAME ...]
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers
from zoo import Built, export, floats, from_keras, words

sizes = np.random.default_rng()


def odd(low: int, high: int) -> int:
    return int(sizes.integers(low // 2, high // 2)) * 2 + 1


def classifier(build: object, low: int, high: int, **options: object) -> Built:
    shape = odd(low, high), odd(low, high), 3
    model = build(weights=None, input_shape=shape, classes=odd(20, 400), classifier_activation=None, **options)
    return from_keras(model, lambda n: floats(n, *shape), odd(2, 8))


def densenet() -> Built:
    return classifier(keras.applications.DenseNet121, 110, 170)


def inception() -> Built:
    return classifier(keras.applications.InceptionV3, 130, 200)


def mobilenet_v3() -> Built:
    return classifier(keras.applications.MobileNetV3Large, 150, 250, include_preprocessing=False)


def super_resolution() -> Built:
    shape, width = (odd(40, 90), odd(40, 90), 3), odd(36, 60)
    image = keras.Input(shape)
    x = layers.Conv2D(width, 5, padding="same")(image)
    for _ in range(4):
        inner = layers.PReLU("glorot_uniform", shared_axes=(1, 2))(layers.Conv2D(width, 3, padding="same")(x))
        x = x + 0.1 * layers.Conv2D(width, 3, padding="same")(inner)
    detail = tf.nn.depth_to_space(layers.Conv2D(27, 3, padding="same")(x), 3)
    model = keras.Model(image, detail + layers.UpSampling2D(3, interpolation="bilinear")(image))
    return from_keras(model, lambda n: floats(n, *shape), odd(2, 6))


def vision_transformer() -> Built:
    side, heads, depth = odd(6, 12), odd(2, 6), 8 * odd(4, 8)
    image = keras.Input((side * 14, side * 14, 3))
    x = layers.Reshape((side * side, -1))(layers.Conv2D(heads * depth, 14, 14)(image))
    for _ in range(5):
        normed = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(heads, depth)(normed, normed)
        x = x + layers.Dense(heads * depth)(layers.Dense(3 * heads * depth, "gelu")(layers.LayerNormalization()(x)))
    model = keras.Model(image, layers.Dense(odd(10, 100))(layers.GlobalAvgPool1D()(x)))
    return from_keras(model, lambda n: floats(n, *image.shape[1:]), odd(4, 12))


def temporal_convolutions() -> Built:
    shape, width = (odd(200, 500), odd(4, 20)), odd(40, 80)
    series = keras.Input(shape)
    x = layers.Conv1D(width, 1)(series)
    for rate in (1, 2, 4, 8, 16, 32):
        signal, gate = (layers.Conv1D(width, 3, 1, "causal", dilation_rate=rate)(x) for _ in range(2))
        x = x + layers.Conv1D(width, 1)(tf.tanh(signal) * tf.sigmoid(gate))
    return from_keras(keras.Model(series, layers.Dense(5)(x)), lambda n: floats(n, *shape), odd(8, 24))


def line_reader() -> Built:
    """Convolutions under a bidirectional LSTM, as in text recognition."""
    shape = odd(70, 150), 28, 1
    stack = [keras.Input(shape)]
    for width in (odd(20, 30), odd(40, 60)):
        stack += [layers.Conv2D(width, 3, padding="same", activation="relu"), layers.MaxPool2D()]
    stack += [layers.Reshape((shape[0] // 4, -1)), layers.Dense(odd(50, 90), "relu")]
    stack += [
        layers.Bidirectional(layers.LSTM(odd(50, 120), return_sequences=True)),
        layers.Dense(odd(30, 80), "softmax"),
    ]
    return from_keras(keras.Sequential(stack), lambda n: floats(n, *shape), odd(10, 40))


def autoencoder() -> Built:
    features = odd(60, 200)
    stack = [keras.Input((features,))]
    for width in (odd(150, 300), odd(30, 70), odd(150, 300)):
        stack += [layers.Dense(width), layers.LayerNormalization(), layers.LeakyReLU()]
    return from_keras(keras.Sequential([*stack, layers.Dense(features)]), lambda n: floats(n, features), odd(200, 900))


def retriever() -> Built:
    """A user's history against every item's embedding; the best scores come out."""
    items, width, history = odd(20_000, 60_000), odd(30, 70), odd(10, 40)
    ids = keras.Input((history,), dtype=tf.int32)
    user = layers.Dense(width, "tanh")(layers.GlobalAvgPool1D()(layers.Embedding(items, width)(ids)))
    model = keras.Model(ids, tf.math.top_k(layers.Dense(items, use_bias=False)(user), odd(10, 30)).values)
    return from_keras(model, lambda n: sizes.integers(0, items, (n, history), np.int32), odd(16, 64))


def text_convolutions() -> Built:
    length, width = odd(30, 70), odd(40, 100)
    tokens = keras.Input((length,), dtype=tf.string)
    x = layers.Embedding(30_011, width)(layers.Hashing(30_011)(tokens))
    pooled = [layers.GlobalMaxPool1D()(layers.Conv1D(odd(60, 120), size, activation="relu")(x)) for size in (2, 3, 5)]
    model = keras.Model(tokens, layers.Dense(odd(4, 20))(layers.concatenate(pooled)))
    return from_keras(model, lambda n: words(n, length), odd(20, 80))


MODELS = [
    densenet, inception, mobilenet_v3, super_resolution, vision_transformer,
    temporal_convolutions, line_reader, autoencoder, retriever, text_convolutions,
]  # fmt: skip

if __name__ == "__main__":
    folder, seed, *names = sys.argv[1:]
    for number, model in enumerate(MODELS):
        if model.__name__ in (names or [model.__name__]):
            sizes = np.random.default_rng([int(seed), number])
            export(model, Path(folder))
            print(model.__name__, flush=True)
