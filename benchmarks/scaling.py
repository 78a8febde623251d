#!/usr/bin/env python3
"""Time and peak memory of compiling ever larger graphs, each in a process of its own.

python scaling.py [NODES ...]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import unflow
from unflow.formats import schema, tensors

WIDTH = 24
FLOAT = {"T": {"type": 1}}


def write_graph(path: Path, nodes: int) -> str:
    """Residual blocks of ten nodes, with weights of their own. Gives the last node's name."""
    rng, graph = np.random.default_rng(0), schema.GraphDef(versions={"producer": 1882})

    def add(op: str, *inputs: str, attr: object = FLOAT) -> str:
        return graph.node.add(name=f"n{len(graph.node)}", op=op, input=inputs, attr=attr).name

    def constant(*shape: int) -> str:
        value = tensors.from_array(rng.normal(0, 0.1, shape).astype(np.float32))
        return add("Const", attr={"dtype": {"type": 1}, "value": {"tensor": value}})

    x = add("Placeholder", attr={"dtype": {"type": 1}, "shape": {"shape": tensors.from_shape((None, WIDTH))}})
    while len(graph.node) < nodes:
        hidden = add("BiasAdd", add("MatMul", x, constant(WIDTH, WIDTH)), constant(WIDTH))
        gated = add("Mul", add("Tanh", hidden), add("Sigmoid", x))
        x = add("AddV2", x, add("Mul", gated, constant(WIDTH)))
    path.write_bytes(graph.SerializeToString())
    return x


def measure(path: str, output: str) -> None:
    start = time.perf_counter()
    unflow.load(path, outputs=[output])(np.ones((3, WIDTH), np.float32))
    print(
        f"{time.perf_counter() - start:10.2f}{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:10.0f}", end=""
    )


def main(sizes: list[int]) -> None:
    print(f"{'nodes':>10}{'first s':>10}{'MiB':>10}{'restart s':>10}{'MiB':>10}")
    for nodes in sizes:
        with tempfile.TemporaryDirectory() as folder:
            output = write_graph(path := Path(folder, "graph.pb"), nodes)
            print(f"{nodes:10}", end="", flush=True)
            for _ in range(2):
                command = [sys.executable, __file__, "--child", path, output]
                subprocess.run(command, env=os.environ | {"UNFLOW_CACHE_DIR": folder}, check=True)
            print()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        measure(*sys.argv[2:])
    else:
        main([int(word) for word in sys.argv[1:]] or [1000, 10_000, 30_000, 100_000])
