"""Time `unflow inspect` beside `saved_model_cli show --all`, each as a fresh process.

python benchmarks/inspect_speed.py ZOO [MODEL...] [--saved-model-cli PATH]
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path


def seconds(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    programs = Path(sys.executable).parent
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="a folder with NAME/model for each model")
    parser.add_argument("models", nargs="*", help="names; by default all")
    parser.add_argument("--saved-model-cli", default=programs / "saved_model_cli")
    args = parser.parse_args()

    print(f"{'model':20} {'unflow':>8} {'saved_model_cli':>16} {'ratio':>6}")
    for name in args.models or sorted(path.parent.name for path in args.zoo.glob("*/model")):
        model = args.zoo / name / "model"
        ours = sorted(seconds(programs / "unflow", "inspect", model) for _ in range(3))[1]
        theirs = seconds(args.saved_model_cli, "show", "--all", "--dir", model)
        print(f"{name:20} {ours:7.2f}s {theirs:15.2f}s {theirs / ours:6.1f}", flush=True)


if __name__ == "__main__":
    main()
