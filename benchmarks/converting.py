"""Time conversion to ONNX, and the converted file in ONNX Runtime, against tf2onnx.

    python -m benchmarks.converting ZOO MODEL... --peers PYTHON [--keep FOLDER]

PYTHON has tf2onnx. It takes up to a minute a model, so its file and its time stay in FOLDER and are used again.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE))

from cases import Case, load_case, mismatch  # noqa: E402
from engines import onnx_file, unflow_command  # noqa: E402

PEER = """
import sys
from pathlib import Path
import cases, engines
engines.tf2onnx_convert(cases.load_case(Path(sys.argv[1])), Path(sys.argv[2]))
"""
SESSIONS = 5  # of each file, since where its memory happens to lie changes a session's speed by a few percent
ROUNDS = 4
BURST_SECONDS = 0.2
PAUSE_SECONDS = 0.1  # for the other session's threads to stop spinning


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def convert_with_peer(python: Path, case: Path, target: Path) -> float | None:
    """The seconds that tf2onnx took, or None if it failed."""
    record = target.with_suffix(".json")
    if not record.exists():
        command = [python.absolute(), "-c", PEER, case.absolute(), target.absolute()]
        took = seconds(lambda: subprocess.run(command, cwd=HERE, capture_output=True))
        record.write_text(json.dumps(took if target.exists() else None))
    return json.loads(record.read_text())


def loads(path: Path, case: Case) -> bool:
    """tf2onnx reports success for some files that ONNX Runtime rejects."""
    try:
        onnx_file(case, path)(case.inputs)
    except Exception:
        return False
    return True


def latencies(case: Case, paths: list[Path]) -> list[float]:
    """Medians. The files take turns, so that a busy spell of the machine slows them alike."""
    samples: list[list[float]] = [[] for _ in paths]
    for _ in range(SESSIONS):
        calls = [partial(onnx_file(case, path), case.inputs) for path in paths]
        for call, times in [*zip(calls, samples)] * ROUNDS:
            time.sleep(PAUSE_SECONDS)
            call()
            end = time.perf_counter() + BURST_SECONDS
            while time.perf_counter() < end:
                times.append(seconds(call))
    return [statistics.median(times) for times in samples]


def compare(model: Path, peers: Path, keep: Path) -> None:
    folders = sorted(spec.parent for spec in model.glob("*/case.json"))
    theirs, ours = keep / f"{model.name}.tf2onnx.onnx", keep / f"{model.name}.unflow.onnx"
    their_time = convert_with_peer(peers, folders[0], theirs)
    if their_time is None or not loads(theirs, load_case(folders[0])):
        print(f"{model.name}: tf2onnx fails")
        return
    ours.unlink(missing_ok=True)
    our_time = seconds(lambda: unflow_command("convert", load_case(folders[0]), ours, "--to", "onnx"))
    report(f"{model.name} convert", "s", their_time, our_time)
    for folder in folders:
        case = load_case(folder)
        if difference := mismatch(case, onnx_file(case, ours)(case.inputs)):
            sys.exit(f"{model.name}/{folder.name} is wrong: {difference}")
        times = latencies(case, [theirs, ours])
        report(f"{model.name} {folder.name}", "ms", *(1000 * value for value in times))


def report(what: str, unit: str, theirs: float, ours: float) -> None:
    print(f"{what:28} tf2onnx {theirs:8.3f} {unit:2}  unflow {ours:8.3f} {unit:2}  {theirs / ours:5.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--peers", type=Path, required=True, help="a Python that has tf2onnx")
    parser.add_argument("--keep", type=Path, help="a folder for the converted files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        keep = args.keep or Path(scratch)
        keep.mkdir(parents=True, exist_ok=True)
        for name in args.models:
            compare(args.zoo / name, args.peers, keep)


if __name__ == "__main__":
    main()
