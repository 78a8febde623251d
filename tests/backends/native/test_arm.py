"""Runs AArch64 code on any machine: the cluster and its memory become a static executable for qemu-user."""

import os
import shutil
import struct
import subprocess

import numpy as np
import pytest

from tests.backends.native.harness import assert_close, compiled, relocated, trace
from tests.backends.native.layers import LAYERS
from unflow.backends.native.codegen import sequencer, toolchain
from unflow.backends.native.codegen.language import Code
from unflow.backends.native.codegen.target import TARGETS
from unflow.core.dtypes import INT64
from unflow.runtime import native_abi as abi
from unflow.runtime.interpreter import Host, Interpreter
from unflow.runtime.native_code import address_of

QEMU = shutil.which("qemu-aarch64")
PAGE, LOADED_AT, MEMORY = 1 << 16, 1 << 30, 1 << 26
WRITE, EXIT = 64, 93
SYSTEM_CALL = [0xAA0303E8, 0xD4000001, 0xD65F03C0]  # mov x8, x3; svc 0; ret


def start_routine(frame, memory, nbytes, system_call):
    """Runs the instructions, writes the memory to standard output, and exits with their status."""
    k = Code(TARGETS["neon"])
    status = k.run(sequencer._execute(k.target), k.integer(frame).pointer(INT64), 2**62)
    for operands in ((1, memory, nbytes, WRITE), (status, 0, 0, EXIT)):
        k.call(k.integer(system_call).pointer(INT64), INT64, 1, *operands)
    return k.finish()


def executable(content, entry):
    header = (
        b"\x7fELF\x02\x01\x01"
        + bytes(9)
        + struct.pack("<HHIQQQIHHHHHH", 2, 183, 1, entry, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    )
    segment = struct.pack("<IIQQQQQQ", 1, 7, PAGE, LOADED_AT, LOADED_AT, len(content), len(content), PAGE)
    return (header + segment).ljust(PAGE, b"\0") + content


needs_qemu = pytest.mark.skipif(QEMU is None and not os.environ.get("CI"), reason="qemu-user is not installed")


@needs_qemu
@pytest.mark.parametrize("name", LAYERS)
def test_neon_kernels_agree_with_the_host(name, tmp_path):
    build, arrays, options = LAYERS[name]
    function = trace(build, arrays, options["free"])
    assert_close(under_qemu(function, arrays, tmp_path), Interpreter(function, Host())(arrays), options["tolerance"])


def under_qemu(function, arrays, tmp_path):
    memory, used = np.zeros(MEMORY, np.uint8), 0

    def place(nbytes, alignment=64):
        nonlocal used
        start = -(-used // alignment) * alignment
        used = start + nbytes
        return memory[start:][:nbytes]

    cluster, call, everything, results, buffers = relocated(compiled(function, "neon"), arrays, place)
    shift = LOADED_AT - address_of(memory)
    (image := place(len(cluster.payload["image"]), PAGE))[:] = cluster.payload["image"]
    (frame := place(call.frame.nbytes, PAGE).view(np.int64))[:] = call.frame
    frame[abi.IMAGE] = address_of(image)
    frame[[abi.IMAGE, *buffers, *range(abi.HEADER, abi.HEADER + len(everything))]] += shift
    (stub := place(12).view(np.uint32))[:] = SYSTEM_CALL
    start = start_routine(address_of(frame) + shift, LOADED_AT, used, address_of(stub) + shift)
    linked = toolchain.build([start], TARGETS["neon"])
    (starter := place(len(linked.code), PAGE))[:] = np.frombuffer(linked.code, np.uint8)

    program = tmp_path / "program"
    program.write_bytes(executable(memory[:used].tobytes(), address_of(starter) + shift + linked.offsets[start.name]))
    program.chmod(0o700)
    after = subprocess.run([QEMU, program], capture_output=True, check=True, timeout=120).stdout
    memory[: len(after)] = np.frombuffer(after, np.uint8)
    return results
