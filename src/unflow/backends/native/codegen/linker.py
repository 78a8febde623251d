"""Links ELF objects into code that runs at any address, so that a restart needs no LLVM."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from unflow.backends.native.codegen.target import Target

SECTION, SYMBOL, RELOCATION = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ"), struct.Struct("<QQq")
SYMBOL_TABLE, RELOCATIONS, ALLOCATED = 2, 4, 2

# Each jumps to the address in the eight bytes that follow it.
X86_STUB = bytes.fromhex("ff2502000000cccc")  # jmp [rip + 2]
ARM_STUB = struct.pack("<II", 0x58000050, 0xD61F0200)  # ldr x16, . + 8; br x16

X86_RELATIVE = (2, 4)  # PC32, PLT32
ARM_RELATIVE, ARM_PAGE, ARM_BRANCHES = 261, 275, (282, 283)
ARM_LOW_BITS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}  # the kind, and the scale of its operand


class Image(NamedTuple):
    code: bytes
    offsets: dict[str, int]  # of each routine
    imports: dict[str, int]  # where the loader writes the address of each C library function


def link(objects: Sequence[bytes], target: Target) -> Image:
    code = bytearray()
    offsets: dict[str, int] = {}
    patches = [patch for elf in objects for patch in _place(elf, code, offsets)]
    stubs: dict[str, int] = {}
    for place, kind, symbol, addend in patches:
        if isinstance(symbol, str) and symbol not in offsets and symbol not in stubs:
            stubs[symbol] = _append(code, (X86_STUB if target.is_x86 else ARM_STUB) + bytes(8), 16)
        address = symbol if isinstance(symbol, int) else offsets[symbol] if symbol in offsets else stubs[symbol]
        (word,) = struct.unpack_from("<I", code, place)
        struct.pack_into("<I", code, place, _relocated(word, kind, place, address + addend) & 0xFFFFFFFF)
    return Image(bytes(code), offsets, {name: offset + 8 for name, offset in stubs.items()})


def _append(code: bytearray, data: bytes, alignment: int) -> int:
    code += bytes(-len(code) % alignment) + data
    return len(code) - len(data)


def _place(elf: bytes, code: bytearray, offsets: dict[str, int]) -> list[tuple[int, int, int | str, int]]:
    """Append an object's sections and note its routines. Gives the place, kind, symbol and addend of each patch."""
    (table,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = list(SECTION.iter_unpack(elf[table : table + count * SECTION.size]))
    contents = [elf[offset : offset + size] for _, _, _, _, offset, size, *_ in sections]
    starts = {n: _append(code, contents[n], 64) for n, section in enumerate(sections) if section[2] & ALLOCATED}
    (number,) = (n for n, section in enumerate(sections) if section[1] == SYMBOL_TABLE)
    names = contents[sections[number][6]]
    symbols: list[int | str] = []
    for name_at, info, _, home, value, _ in SYMBOL.iter_unpack(contents[number]):
        name = names[name_at : names.index(0, name_at)].decode()
        symbols.append(starts[home] + value if home in starts else name)
        if home in starts and info >> 4:
            offsets[name] = starts[home] + value
    return [
        (starts[section[7]] + offset, info & 0xFFFFFFFF, symbols[info >> 32], addend)
        for section, content in zip(sections, contents)
        if section[1] == RELOCATIONS and section[7] in starts
        for offset, info, addend in RELOCATION.iter_unpack(content)
    ]


def _relocated(word: int, kind: int, place: int, address: int) -> int:
    if kind in X86_RELATIVE or kind == ARM_RELATIVE:
        return address - place
    if kind in ARM_BRANCHES:
        return word | (address - place) >> 2 & 0x3FFFFFF
    if kind == ARM_PAGE:
        pages = (address >> 12) - (place >> 12)
        return word | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    return word | (address & 0xFFF) >> ARM_LOW_BITS[kind] << 10
