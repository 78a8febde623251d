"""What Keras's preprocessing layers and the feature columns export."""

import numpy as np
import tensorflow as tf
import tf_keras

from tests.oracle import check_saved_model, floats, ints, strings

layers, columns = tf_keras.layers, tf.feature_column
TEXTS = strings(["The cat, the HAT!", "", "a cat sat on a mat", "é?"])
WORDS = ["the", "cat", "a", "the cat"]


def check(tmp_path, owner, function, **feeds):
    specs = {key: tf.TensorSpec((None, *x.shape[1:]), tf.as_dtype(x.dtype), key) for key, x in feeds.items()}

    def serve(**inputs):
        results = [tf.sparse.to_dense(y) if isinstance(y, tf.SparseTensor) else y for y in function(**inputs)]
        return {str(number): y for number, y in enumerate(tf.nest.flatten(results, expand_composites=True))}

    module = tf.Module()
    module.owner = owner
    tf.saved_model.save(module, str(tmp_path), tf.function(serve).get_concrete_function(**specs))
    check_saved_model(tmp_path, [("serving_default", {k: x[:rows] for k, x in feeds.items()}) for rows in (4, 1)])


def test_text_layers(tmp_path):
    adapted = layers.TextVectorization(output_mode="tf_idf", ngrams=2)
    adapted.adapt(TEXTS)
    stack = [
        adapted,
        layers.TextVectorization(vocabulary=WORDS, output_sequence_length=5),
        layers.TextVectorization(vocabulary=WORDS, split="character", ragged=True),
        layers.TextVectorization(vocabulary=WORDS, output_mode="count", sparse=True),
    ]
    check(tmp_path, stack, lambda x: [layer(x) for layer in stack], x=TEXTS)


def test_categorical_layers(tmp_path):
    of_words = [
        layers.StringLookup(vocabulary=WORDS, num_oov_indices=3, mask_token=""),
        layers.StringLookup(vocabulary=WORDS, output_mode="multi_hot"),
        layers.Hashing(7, salt=5, mask_value=""),
    ]
    of_ids = [
        layers.IntegerLookup(vocabulary=[3, 1], num_oov_indices=2),
        layers.StringLookup(vocabulary=WORDS, invert=True),
        layers.CategoryEncoding(10, "count"),
        layers.Hashing(7),
        layers.Discretization([2.0, 5.5]),
    ]
    cross = layers.HashedCrossing(11, output_mode="one_hot")

    def apply(words, ids):
        return [*(f(words) for f in of_words), *(f(ids) for f in of_ids), cross((words[:, 0], ids[:, 0]))]

    words = strings([["the", "dog"], ["", "a"], ["é", "cat"], ["a", "a"]])
    check(tmp_path, [of_words, of_ids, cross], apply, words=words, ids=ints(4, 3, dtype=np.int64))


def test_feature_columns(tmp_path):
    word = columns.categorical_column_with_vocabulary_list("word", WORDS, num_oov_buckets=2)
    age = columns.bucketized_column(columns.numeric_column("age", default_value=0.5), [-1.0, 1.0])
    features = [
        age,
        columns.indicator_column(columns.weighted_categorical_column(word, "weight")),
        columns.embedding_column(
            columns.categorical_column_with_hash_bucket("id", 9, tf.int64), 3, "sqrtn", max_norm=0.5
        ),
        columns.embedding_column(columns.crossed_column([word, age], 13), 2),
        columns.indicator_column(columns.categorical_column_with_identity("id", 5, 0)),
    ]
    layer, spec = layers.DenseFeatures(features), columns.make_parse_example_spec(features)

    def record(count):
        example = tf.train.Example()
        example.features.feature["word"].bytes_list.value.extend([b"cat", b"dog", b"a"][:count])
        example.features.feature["weight"].float_list.value.extend(floats(count, low=0.1))
        example.features.feature["id"].int64_list.value.extend(ints(count))
        return example.SerializeToString()

    records = strings([record(count) for count in (2, 0, 3, 1)])
    layer(tf.io.parse_example(records, spec))
    check(tmp_path, layer, lambda x: [layer(tf.io.parse_example(x, spec))], x=records)
