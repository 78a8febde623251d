"""Run a model with over 2 GB of weights, and report the peak memory of the first start and of a restart.

    python benchmarks/large_model.py [--backend native]

It needs TensorFlow, 8 GB of memory and 5 GB of temporary disk space.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from scoring import measure

BUILD = """
import sys
import numpy as np
import tensorflow as tf

folder, rng = sys.argv[1], np.random.default_rng(0)
def weights(*shape):
    return tf.Variable((rng.random(shape, np.float32) - 0.5) / 16)
model = tf.Module()
model.table, model.layers = weights(50_000, 4096), [weights(4096, 4096) for _ in range(22)]

@tf.function(input_signature=[tf.TensorSpec([None], tf.int32, "ids")])
def serve(ids):
    x = tf.gather(model.table, ids)
    for layer in model.layers:
        x = tf.tanh(x @ layer)
    return {"y": x}

tf.saved_model.save(model, folder + "/model", signatures=serve)
np.save(folder + "/ids.npy", [0, 49_999])
np.savez(folder + "/expected.npz", **serve([0, 49_999]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="native")
    backend = parser.parse_args().backend
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["UNFLOW_CACHE_DIR"] = str(folder / "cache")
        measure(sys.executable, "-c", BUILD, folder)
        weights = sum(file.stat().st_size for file in folder.glob("model/variables/*")) / 1e6
        run = (
            "-m",
            "unflow",
            "run",
            folder / "model",
            folder / "ids.npy",
            "--backend",
            backend,
            "-o",
            folder / "got.npz",
        )
        for start in ("first start", "restart"):
            seconds, peak = measure(sys.executable, *run)
            print(
                f"{start:12}{seconds:6.1f} s{peak:7.0f} MB, {peak / weights:.2f} times the {weights:.0f} MB of weights"
            )
        import numpy as np

        got, expected = (np.load(folder / file)["y"] for file in ("got.npz", "expected.npz"))
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=5e-4 * np.abs(expected).max())


if __name__ == "__main__":
    main()
