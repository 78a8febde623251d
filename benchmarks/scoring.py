"""Score a CSV file with `unflow run`, and with pandas and TensorFlow. Start-up counts for both.

    python benchmarks/scoring.py ZOO/ranker/model [--rows 1000000] [--peer PYTHON]

The model takes named columns of floats and strings. PYTHON has pandas and TensorFlow; by default it is this one.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PEER = """
import sys
import pandas as pd
import tensorflow as tf

model, data, output = sys.argv[1:]
serve = tf.saved_model.load(model).signatures["serving_default"]
specs = serve.structured_input_signature[1]
types = {name: object if spec.dtype == tf.string else "float32" for name, spec in specs.items()}
with open(output, "w") as file:
    for index, chunk in enumerate(pd.read_csv(data, dtype=types, na_filter=False, chunksize=8192)):
        results = serve(**{name: tf.constant(chunk[name].to_numpy()[:, None]) for name in specs})
        pd.DataFrame({name: y.numpy()[:, 0] for name, y in results.items()}).to_csv(file, header=not index, index=False)
"""
WRITE = """
import sys
import numpy as np
import unflow

model, rows, path = sys.argv[1:]
inputs, rng = unflow.load(model).default.inputs, np.random.default_rng(0)
columns = [
    np.char.add("w", (rng.zipf(1.2, 10_000) % 25_000).astype(str)) if spec.dtype == object
    else (rng.standard_normal(10_000) * 10).astype(np.float32).astype(str)
    for spec in inputs.values()
]
lines = [",".join(row) + "\\n" for row in np.stack(columns, axis=1).tolist()]
with open(path, "w") as file:
    file.write(",".join(inputs) + "\\n")
    for start in range(0, int(rows), len(lines)):
        file.writelines(lines[: int(rows) - start])
"""


def measure(*command: object) -> tuple[float, float]:
    """Seconds and peak megabytes. A child's peak starts from this process's, which therefore stays small."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--backend", default="native")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        whole, tenth, ours, theirs = (Path(folder, f"{name}.csv") for name in ("whole", "tenth", "ours", "theirs"))
        os.environ["UNFLOW_CACHE_DIR"] = f"{folder}/cache"
        for path, rows in ((whole, options.rows), (tenth, options.rows // 10)):
            measure(sys.executable, "-c", WRITE, options.model, rows, path)
        run = sys.executable, "-m", "unflow", "run", options.model, "--backend", options.backend, "-o", ours
        figures = {
            "unflow, compiling": measure(*run, whole),
            "unflow, a tenth": measure(*run, tenth),
            "unflow": measure(*run, whole),
            "pandas with TensorFlow": measure(options.peer, "-c", PEER, options.model, whole, theirs),
        }
        import numpy as np

        got, expected = (np.loadtxt(path, delimiter=",", skiprows=1) for path in (ours, theirs))
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=5e-4 * np.abs(expected).max())
    for name, (seconds, megabytes) in figures.items():
        print(f"{name:24}{seconds:7.2f} s{megabytes:7.0f} MB")
    print(f"time: {figures['unflow'][0] / figures['pandas with TensorFlow'][0]:.2f} of the peer's")
    print(f"memory: {figures['unflow'][1] / figures['unflow, a tenth'][1]:.2f} of a tenth's")


if __name__ == "__main__":
    main()
