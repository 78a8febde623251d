"""Install the committed tree in every way that users do, outside the checkout, and run the example each time.

python scripts/check_install.py [--python PYTHON] [wheel] [sdist] [git] [EXTRA]...
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BASE_MEGABYTES = 350
RUN = ["run", "wine/model", "wine/wines.csv"]
# What each extra must be able to do. Without the extra, the same command must name it.
USES = {
    "tables": [*RUN, "-o", "out.parquet"],
    "onnx": ["convert", "wine/model", "out.onnx", "--to", "onnx"],
    "xla": [*RUN, "--backend", "xla"],
}


def run(*command: object, cwd: Path) -> str:
    return subprocess.run(list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def check(python: str, way: str, requirement: str, extras: list[str]) -> bool:
    extra = way if way in extras else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(ROOT / "examples/wine", folder / "wine")
        run(python, "-m", "venv", "--without-pip", "venv", cwd=folder)
        run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "-q", requirement, cwd=folder)
        files = [path for path in (folder / "venv").rglob("*") if path.is_file() and not path.is_symlink()]
        megabytes = sum(path.stat().st_size for path in files) / 1e6
        unflow = folder / "venv/bin/unflow"
        assert len(run(unflow, *RUN, cwd=folder).splitlines()) == 36
        run(unflow, "--help", cwd=folder)
        faults = [] if extra or megabytes <= BASE_MEGABYTES else [f"the limit is {BASE_MEGABYTES} MB"]
        for used in USES.keys() & ([extra] if extra else extras):
            done = subprocess.run([unflow, *USES[used]], cwd=folder, capture_output=True, text=True)
            if done.returncode if extra else f"unflow[{used}]" not in done.stderr:
                faults.append(f"`unflow {' '.join(USES[used])}` ended with {done.stderr.strip()[-100:]!r}")
        print(f"{way}: {megabytes:.0f} MB", *faults, sep="\n  ", flush=True)
        return not faults


def main() -> None:
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    extras = [extra for extra in declared if extra not in ("test", "lint") and not extra.endswith(("cuda", "gpu"))]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", default=["wheel", "sdist", "git", *extras])
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("git", "clone", "-q", ROOT, "clone", cwd=folder)
        run(sys.executable, "-m", "pip", "install", "-q", "--target", "tools", "hatchling", cwd=folder)
        build = f"import sys; sys.path.insert(0, {str(folder / 'tools')!r}); import hatchling.build as b"
        run(sys.executable, "-c", f"{build}; b.build_wheel('..'); b.build_sdist('..')", cwd=folder / "clone")
        (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
        sources = {"wheel": wheel, "sdist": sdist, "git": f"git+{(folder / 'clone').as_uri()}"}
        passed = [check(options.python, way, sources.get(way, f"{wheel}[{way}]"), extras) for way in options.ways]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
