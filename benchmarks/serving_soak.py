"""The server's long checks: version swaps, a reload and SIGTERM under load; memory over many loads; a memory budget.

    python -m benchmarks.serving_soak [swaps] [loads] [budget]

Needs TensorFlow, to make the models, and 2 GB of temporary space. Everything stays on loopback.
"""

import os
import shutil
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.serve.harness import Server, config_text, until
from unflow.formats.tensors import from_array
from unflow.serve.memory import proportional_size

WIDTH = 1448  # a square of these is 8 MiB
MIB = 2**20


def save(path, number, width=WIDTH):
    """A model that answers `number`, and reads all of its weights to do so."""
    module = tf.Module()
    weights = np.random.default_rng(number).random((width, width), np.float32)
    weights[0] = number
    module.weights = tf.Variable(weights)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32, "x")], autograph=False)
    def serve(x):
        return {"y": tf.reduce_mean(tf.tanh(tf.one_hot(x, width) * 100) @ module.weights, 1)}

    tf.saved_model.save(module, str(path), serve)


def ask(server, model):
    status, answer = server.post(f"{model}:predict", inputs=[0])
    return round(answer["outputs"][0]) if status == 200 else answer["error"]


def memory(server):
    return proportional_size([server.process.pid, *(event["pid"] for event in server.events("Serving"))])


def swaps(root, count=50):
    for number in (1, 2):
        save(root / f"source{number}", number, 8)
    shutil.copytree(root / "source1", root / "m/0")
    config, done = root / "config", threading.Event()
    config.write_text(config_text(m=root / "m"))
    polls = ["--file_system_poll_wait_seconds=0.05", "--model_config_file_poll_wait_seconds=0.05"]

    def client(protocol):
        """Like a load balancer, it sends until it learns that the server is not ready."""
        answers, inputs = Counter(), {"x": from_array(np.zeros(1, np.int32))}
        while not done.wait(0.002):
            if protocol == "REST":
                answers[ask(server, "m")] += 1
            else:
                answers[
                    round(server.rpc("Predict", model_spec={"name": "m"}, inputs=inputs).outputs["y"].float_val[0])
                ] += 1
        return answers

    with Server(f"--model_config_file={config}", *polls) as server, ThreadPoolExecutor(8) as pool:
        clients = pool.map(client, ["REST", "gRPC"] * 2)
        try:
            for version in range(1, count + 1):
                shutil.copytree(root / f"source{1 + version % 2}", root / f"m/{version}")
                until(lambda version=version: server.states("m").get(version - 1) == "END")
            config.write_text(config_text(m=root / "m", n=root / "m"))
            until(lambda: server.states("n") == {count: "AVAILABLE"})
            server.process.terminate()
            until(lambda: server.request("GET", "/readyz").status == 503)
            done.wait(0.5)
        finally:
            done.set()
        answers = sum(clients, Counter())
        print(f"{count} swaps, a reload and SIGTERM: answers {dict(answers)}; exit status {server.process.wait(60)}")
        return answers.keys() == {1, 2} and server.process.returncode == 0


def loads(root, count=200):
    """Two models take turns under a budget that holds one."""
    for number in (1, 2):
        save(root / f"m{number}/1", number, 2 * WIDTH)
    (root / "config").write_text(config_text(m1=root / "m1", m2=root / "m2"))
    flags = [f"--model_config_file={root / 'config'}", "--load_on_demand", "--eviction_hard=0"]
    for models in (["m1", "m2"], ["m1"]):  # the first run fills the compile cache
        with Server(*flags) as server:
            for model in models:
                ask(server, model)
            limit = memory(server) + 16 * MIB
    with Server(*flags, f"--memory_budget={limit}") as server:
        sizes, right = [], 0
        for turn in range(count + 1):
            right += ask(server, f"m{1 + turn % 2}") == 1 + turn % 2
            sizes.append(memory(server) / MIB)
        unloads = len(server.events("Evicted"))
    print(
        f"{unloads} unloads of 32 MiB, {right} right answers; MiB at every 20th: {[round(s, 1) for s in sizes[::20]]}"
    )
    return unloads == count and right == count + 1 and abs(sizes[-1] - sizes[20]) < 2


def budget(root, count=100, held=10):
    for number in range(count):
        save(root / f"m{number}/1", number)
    (root / "config").write_text(config_text(**{f"m{number}": root / f"m{number}" for number in range(count)}))
    flags = [f"--model_config_file={root / 'config'}", "--load_on_demand", "--eviction_hard=0"]
    with Server(*flags) as server:
        for number in range(held):
            ask(server, f"m{number}")
        limit = memory(server)
    order = [*range(count), *np.random.default_rng(0).integers(count, size=2 * count).tolist()]
    with Server(*flags, f"--memory_budget={limit}") as server, ThreadPoolExecutor(4) as pool:

        def visit(number):
            right = ask(server, f"m{number}") == number
            return (
                right,
                memory(server),
                sum(len(model["in_memory"]) for model in server.get("/v1/models")[1]["models"]),
            )

        right, sizes, resident = zip(*pool.map(visit, order))
    print(
        f"{count} models in {limit / MIB:.0f} MiB: {sum(right)} of {len(order)} answers right; at most "
        f"{max(resident)} in memory; median {np.median(sizes) / MIB:.0f} MiB, peak {max(sizes) / MIB:.0f} MiB"
    )
    return all(right) and max(resident) <= held + 2


if __name__ == "__main__":
    passed = []
    for check in (swaps, loads, budget):
        if check.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["UNFLOW_CACHE_DIR"] = f"{folder}/cache"
                passed.append(check(Path(folder)))
    sys.exit(not all(passed))
