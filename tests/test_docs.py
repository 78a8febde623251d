"""Runs the examples that follow a `<!-- tested -->` line, and follows the links between pages."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^<!-- tested -->\n```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=name)
def test_examples(page, tmp_path, monkeypatch):
    """A page's examples run in order, in one folder, and its Python ones share their variables."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    examples = EXAMPLE.findall(page.read_text("utf-8"))
    program = ["import subprocess as _subprocess"]
    for language, code in examples:
        shell = ["bash", "-euo", "pipefail", "-c", code]
        program.append(code if language == "python" else f"_subprocess.run({shell!r}, check=True)")
    (tmp_path / "page.py").write_text("\n".join(program), "utf-8")
    done = subprocess.run(
        [sys.executable, "page.py"], capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=300
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
