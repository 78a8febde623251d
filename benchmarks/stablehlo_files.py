#!/usr/bin/env python3
"""Convert conformance cases to StableHLO, and run the files under jaxlib with none of unflow's code.

    python stablehlo_files.py CASES... [--dynamic] [--portable] [--at-least 0.97]

Each case is converted for the shapes of its inputs or, with --dynamic, as its signature declares them. A case that is
refused because it has strings, or a shape that depends on the data, is out of scope. The status is 0 when nothing is
wrong and the share of the others that pass reaches --at-least. The files run on JAX's default device.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import jax
import numpy as np
from cases import Case, Tensors, load_case, mismatch
from jax.extend.mlir import refine_polymorphic_shapes
from jax.interpreters.mlir import make_ir_context
from jaxlib import xla_client
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

OUT_OF_SCOPE = ("has no strings", "a shape depends on the data", "only a run can tell")


def write(case: Case, path: Path, dynamic: bool) -> None:
    from unflow.compiler.frontend import Frontend
    from unflow.graph.source import open_model
    from unflow.tools import to_stablehlo

    names = (list(case.inputs), list(case.outputs)) if case.signature is None else ()
    frontend, signature = Frontend(open_model(case.model, case.tags), *names), case.signature or "serving_default"
    shapes = {key: value.shape for key, value in case.inputs.items()}
    if dynamic:
        declared = {key: spec.shape for key, spec in frontend.signatures[signature].inputs.items()}
        shapes = {
            key: (None,) * len(shape) if declared[key] is None else declared[key] for key, shape in shapes.items()
        }
    to_stablehlo.convert(frontend, signature, path, shapes)


def run(path: Path, entry: str, feeds: Tensors) -> Tensors:
    with make_ir_context() as context, ir.Location.unknown():
        if path.suffix == ".vhlo":
            module = stablehlo.deserialize_portable_artifact(context, path.read_bytes())
        else:
            module = ir.Module.parse(path.read_text())
        functions = {function.sym_name.value: function for function in module.body}
        main = functions[entry]
        if entry != "main":
            functions["main"].operation.erase()
            main.sym_name = ir.StringAttr.get("main")
        elif "initial_state" in functions:
            feeds = feeds | run(path, "initial_state", {})
        arrays = [feeds[port["unflow.name"].value] for port in main.arg_attrs] if main.type.inputs else []
        outputs = [port["unflow.name"].value for port in main.result_attrs]
        with ir.InsertionPoint.at_block_begin(main.entry_block):
            for argument, array in zip(main.arguments, arrays):
                declared = argument.type
                argument.set_type(ir.RankedTensorType.get(array.shape, declared.element_type))
                converted = stablehlo.ConvertOp(declared, argument)
                argument.replace_all_uses_except(converted.result, converted.operation)
        main.function_type = ir.TypeAttr.get(ir.FunctionType.get([x.type for x in main.arguments], main.type.results))
        code = refine_polymorphic_shapes(module.operation.get_asm(binary=True), True, True)
    device = jax.devices()[0]
    executable = device.client.compile_and_load(code, xla_client.DeviceList((device,)), xla_client.CompileOptions())
    with jax.enable_x64(True):
        return dict(zip(outputs, map(np.asarray, executable.execute(jax.device_put(arrays, device)))))


def judge(folder: Path, path: Path, dynamic: bool) -> tuple[str, str]:
    case = load_case(folder)
    try:
        write(case, path, dynamic)
    except Exception as error:
        return "out of scope" if any(reason in str(error) for reason in OUT_OF_SCOPE) else "refused", repr(str(error))
    try:
        got = run(path, "main", case.inputs)
    except Exception as error:
        return "error", repr(str(error))
    difference = "it reports a failure" if got.get("unflow.failed") else mismatch(case, got)
    return ("wrong", difference) if difference else ("pass", "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, help="cases, or folders of cases")
    parser.add_argument("--dynamic", action="store_true", help="leave free the sizes that the signature leaves free")
    parser.add_argument("--portable", action="store_true", help="write VHLO artifacts, not text")
    parser.add_argument("--at-least", type=float, default=0.97)
    args = parser.parse_args()

    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for folder in sorted(spec.parent for path in args.paths for spec in path.rglob("case.json")):
            verdict, detail = judge(
                folder, Path(scratch, "model.vhlo" if args.portable else "model.mlir"), args.dynamic
            )
            counts[verdict] += 1
            if verdict not in ("pass", "out of scope"):
                print(f"{verdict:7} {folder.parent.name}/{folder.name}: {detail[:500]}", flush=True)
    in_scope = counts.total() - counts["out of scope"]
    share = counts["pass"] / max(in_scope, 1)
    others = ", ".join(f"{counts[verdict]} {verdict}" for verdict in ("wrong", "refused", "error", "out of scope"))
    print(f"{counts['pass']} of {in_scope} pass ({share:.1%}); {others}")
    return int(counts["wrong"] > 0 or share < args.at_least)


if __name__ == "__main__":
    sys.exit(main())
