"""Install the committed tree in every way that users do, outside the checkout, and run the example each time.

python scripts/check_install.py [--python PYTHON] [wheel] [sdist] [git] [EXTRA]...
"""

from __future__ import annotations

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


def check(python: str, requirement: str, extra: str | None, extras: list[str], backend: str) -> float:
    """The megabytes installed."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(ROOT / "examples/wine", folder / "wine")
        run(python, "-m", "venv", "--without-pip", "venv", cwd=folder)
        run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "-q", requirement, cwd=folder)
        files = [path for path in (folder / "venv").rglob("*") if path.is_file() and not path.is_symlink()]
        megabytes = sum(path.stat().st_size for path in files) / 1e6
        unflow = folder / "venv/bin/unflow"
        assert len(run(unflow, *RUN, "--backend", backend, cwd=folder).splitlines()) == 36
        run(unflow, "--help", cwd=folder)
        if extra in USES:
            run(unflow, *USES[extra], cwd=folder)
        for missing in () if extra else USES.keys() & extras:
            failed = subprocess.run([unflow, *USES[missing]], cwd=folder, capture_output=True, text=True)
            assert failed.returncode == 1 and f"unflow[{missing}]" in failed.stderr, failed.stderr
        assert extra or megabytes <= BASE_MEGABYTES, f"the base install takes {megabytes:.0f} MB"
        return megabytes


def main() -> None:
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    extras = [extra for extra in declared if extra not in ("test", "lint") and not extra.endswith(("cuda", "gpu"))]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", default=["wheel", "sdist", "git", *extras])
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--backend", default="native")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("git", "clone", "-q", ROOT, "clone", cwd=folder)
        run(sys.executable, "-m", "pip", "install", "-q", "--target", "tools", "hatchling", cwd=folder)
        build = f"import sys; sys.path.insert(0, {str(folder / 'tools')!r}); import hatchling.build as b"
        run(sys.executable, "-c", f"{build}; b.build_wheel('..'); b.build_sdist('..')", cwd=folder / "clone")
        (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
        sources = {"wheel": wheel, "sdist": sdist, "git": f"git+{(folder / 'clone').as_uri()}"}
        for way in options.ways:
            requirement, extra = (sources[way], None) if way in sources else (f"{wheel}[{way}]", way)
            print(f"{way}: {check(options.python, requirement, extra, extras, options.backend):.0f} MB", flush=True)


if __name__ == "__main__":
    main()
