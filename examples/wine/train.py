"""Train the example model, and write it beside this script with the wines that it never saw.

pip install tensorflow scikit-learn
python examples/wine/train.py
"""

import csv
from pathlib import Path

import numpy as np
import tensorflow as tf
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

HERE = Path(__file__).parent
CULTIVARS = ["barolo", "grignolino", "barbera"]


class Classifier(tf.Module):
    def __init__(self, measurements: np.ndarray) -> None:
        self.mean = tf.Variable(measurements.mean(axis=0), trainable=False)
        self.deviation = tf.Variable(measurements.std(axis=0), trainable=False)
        self.hidden = tf.Variable(tf.random.normal([measurements.shape[1], 16], stddev=0.3))
        self.hidden_bias = tf.Variable(tf.zeros([16]))
        self.output = tf.Variable(tf.random.normal([16, len(CULTIVARS)], stddev=0.3))
        self.output_bias = tf.Variable(tf.zeros([len(CULTIVARS)]))

    def logits(self, measurements: tf.Tensor) -> tf.Tensor:
        scaled = (measurements - self.mean) / self.deviation
        return tf.nn.relu(scaled @ self.hidden + self.hidden_bias) @ self.output + self.output_bias

    def fit(self, measurements: np.ndarray, labels: np.ndarray) -> None:
        for _ in range(300):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, self.logits(measurements)))
                loss += 0.01 * (tf.nn.l2_loss(self.hidden) + tf.nn.l2_loss(self.output))
            for variable, gradient in zip(self.trainable_variables, tape.gradient(loss, self.trainable_variables)):
                variable.assign_sub(0.2 * gradient)


def main() -> None:
    tf.random.set_seed(0)
    wine = load_wine()
    names = ["od280_od315" if name.startswith("od280") else name for name in wine.feature_names]
    measurements = wine.data.astype(np.float32)
    train, test = train_test_split(np.arange(len(measurements)), test_size=0.2, random_state=0, stratify=wine.target)
    model = Classifier(measurements[train])
    model.fit(measurements[train], wine.target[train])

    @tf.function
    def serve(**columns: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = tf.nn.softmax(model.logits(tf.stack([columns[name] for name in names], axis=1)))
        return {"cultivar": tf.gather(CULTIVARS, tf.argmax(probabilities, axis=1)), "probabilities": probabilities}

    specs = {name: tf.TensorSpec([None], tf.float32, name) for name in names}
    tf.saved_model.save(model, HERE / "model", signatures=serve.get_concrete_function(**specs))

    with open(HERE / "wines.csv", "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", *names, "label"])
        writer.writerows(
            [f"{row + 1:03}", *(f"{value:g}" for value in wine.data[row]), CULTIVARS[wine.target[row]]] for row in test
        )
    right = np.sum(np.argmax(model.logits(measurements[test]), axis=1) == wine.target[test])
    print(f"{right} of {len(test)} held-out wines are classified correctly")


if __name__ == "__main__":
    main()
