"""Times a zoo model in int8, beside unflow's float32 and ONNX Runtime's own int8.

    python benchmarks/quantized_speed.py ZOO/resnet50 [--peers PYTHON] [--threads N] [--onnx FILE]

Models with images are quantized statically, on the case's inputs, and the others dynamically. ONNX Runtime starts from
`--onnx`, such as tf2onnx's file, or else from unflow's export, and quantizes it with its own tools.
`--peers` is a Python that has onnx and onnxruntime.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

SECONDS = 1.5


def cases(folder: Path) -> dict[str, dict[str, np.ndarray]]:
    found = {}
    for path in sorted(folder.glob("batch*/case.json")):
        data = np.load(path.with_name("data.npz"))
        found[path.parent.name] = {
            key: data[f"in{at}"] for at, key in enumerate(json.loads(path.read_text())["inputs"])
        }
    return found


def is_static(feeds: dict[str, np.ndarray]) -> bool:
    return any(value.ndim == 4 for value in feeds.values())


def milliseconds(call: Callable[[dict[str, np.ndarray]], object], feeds: dict[str, np.ndarray]) -> float:
    call(feeds)
    times: list[float] = []
    while sum(times) < SECONDS or len(times) < 3:
        start = time.perf_counter()
        call(feeds)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def time_onnxruntime(folder: Path, exported: Path, threads: int) -> dict[str, float]:
    import onnxruntime
    from onnxruntime import quantization

    inputs = cases(folder)
    largest = list(inputs.values())[-1]
    prepared, quantized = exported.with_name("prepared.onnx"), exported.with_name("int8.onnx")
    if is_static(largest):
        pending = iter([largest])

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> object:
                return next(pending, None)

        quantization.quant_pre_process(exported, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared, quantized, Reader(), per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
    else:
        quantization.quantize_dynamic(exported, quantized, per_channel=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(quantized, options)
    return {name: milliseconds(lambda feeds: session.run(None, feeds), feeds) for name, feeds in inputs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", default=sys.executable)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--onnx", type=Path)
    parser.add_argument("--exported", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.exported:
        print(json.dumps(time_onnxruntime(args.folder, args.exported, args.threads)))
        return

    import unflow

    model, inputs = args.folder / "model", cases(args.folder)
    largest = list(inputs.values())[-1]
    with tempfile.TemporaryDirectory() as scratch:
        quantized, exported = Path(scratch, "int8"), Path(scratch, "model.onnx")
        print(
            unflow.quantize(model, quantized, mode="static" if is_static(largest) else "dynamic", calibration=largest)
        )
        if args.onnx:
            shutil.copyfile(args.onnx, exported)
        else:
            unflow.convert(model, exported, "onnx", opset=20)  # its quantizer cannot take opset 23's Attention
        command = [args.peers, __file__, args.folder, "--exported", exported, "--threads", str(args.threads)]
        theirs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
        for name, feeds in inputs.items():
            exact, ours = (milliseconds(unflow.load(path, threads=args.threads), feeds) for path in (model, quantized))
            print(
                f"{name}: int8 {ours:.2f} ms; float32 {exact:.2f} ms ({exact / ours:.2f}x); "
                f"ONNX Runtime int8 {theirs[name]:.2f} ms ({theirs[name] / ours:.2f}x)"
            )


if __name__ == "__main__":
    main()
