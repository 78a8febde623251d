"""Compile the .proto files of unflow.formats.schema into the descriptor set that ships with the package."""

import sys
from importlib import resources
from pathlib import Path

from grpc_tools import protoc

SCHEMA = Path(__file__).resolve().parent.parent / "src/unflow/formats/schema"


def compile_schema(output: Path) -> int:
    sources = sorted(path.name for path in SCHEMA.glob("*.proto"))
    well_known = resources.files("grpc_tools") / "_proto"
    return protoc.main(["protoc", f"-I{SCHEMA}", f"-I{well_known}", "--include_imports", f"-o{output}", *sources])


if __name__ == "__main__":
    sys.exit(compile_schema(SCHEMA / "descriptors.binpb"))
