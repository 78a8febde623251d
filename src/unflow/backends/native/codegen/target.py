"""The instruction sets that one source is generated for."""

from typing import NamedTuple


class Target(NamedTuple):
    name: str
    triple: str
    cpu: str
    features: str
    lanes: int  # float32 elements in a vector
    registers: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")


# Objects are always ELF, since unflow links and maps them itself.
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
TARGETS = {
    "avx512": Target("avx512", X86, "x86-64-v4", "-prefer-256-bit", 16, 32),
    "avx2": Target("avx2", X86, "x86-64-v3", "", 8, 16),
    "sse4": Target("sse4", X86, "x86-64-v2", "", 4, 16),
    "neon": Target("neon", ARM, "generic", "+neon,+reserve-x18,-outline-atomics", 4, 32),
}
