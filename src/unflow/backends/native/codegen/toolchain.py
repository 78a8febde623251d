"""Has LLVM compile routines to object files."""

import threading
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from unflow.backends.native.codegen.language import Routine
from unflow.backends.native.codegen.linker import Image, link
from unflow.backends.native.codegen.target import Target

_lock = threading.Lock()


def build(routines: Iterable[Routine], target: Target) -> Image:
    """These routines and all that they call, as one block of code."""
    found: dict[str, Routine] = {}
    pending = list(routines)
    while pending:
        routine = pending.pop()
        if found.setdefault(routine.name, routine) is routine:
            pending += routine.calls
    with _lock:
        return link([_object(routine.text, target) for routine in found.values()], target)


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    described = llvm.Target.from_triple(target.triple)
    return described.create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")


@lru_cache(4096)
def _object(text: str, target: Target) -> bytes:
    """The generators vectorize, unroll and hoist by themselves, so LLVM has only to tidy up and pick instructions."""
    machine = _machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
        return machine.emit_object(module)
