"""Writes an ELF object file that holds only data, so that weights never pass through LLVM."""

import struct
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from tilewright.elements import Array
from tilewright.runtime.native.subset import LINE

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_MACHINES = {"x86_64": 62, "aarch64": 183}
_PROGBITS, _SYMTAB, _STRTAB, _NOBITS = 1, 2, 3, 8
_WRITE, _ALLOC, _X86_64_LARGE = 1, 2, 0x1000_0000
_RELOCATABLE, _GLOBAL_OBJECT, _HIDDEN = 1, 0x11, 2

SECTIONS = {
    "weights": ("rodata", _PROGBITS, _ALLOC),
    "state": ("data", _PROGBITS, _ALLOC | _WRITE),
    "zeros": ("bss", _NOBITS, _ALLOC | _WRITE),
}
"""The name, type and flags of the section for each kind of data."""


def write_data_object(
    path: Path, architecture: str, kind: str, pieces: Sequence[tuple[Array, int]]
) -> list[int]:
    """Each piece is some bytes, repeated up to a size. Returns their offsets from the symbol `tw_<kind>`."""
    section, type, flags = SECTIONS[kind]
    if architecture == "x86_64":
        # Large sections go where gigabytes do not push the rest out of the code's reach. GNU ld knows them
        # by name, and gold and lld by the flag.
        section, flags = f"l{section}", flags | _X86_64_LARGE
    names = ["", f".{section}", ".note.GNU-stack", ".symtab", ".strtab", f"tw_{kind}"]
    strings = "".join(f"{name}\0" for name in names).encode()
    starts = [sum(len(name) + 1 for name in names[:index]) for index in range(len(names))]
    *offsets, size = accumulate((size + -size % LINE for _, size in pieces), initial=0)
    with path.open("wb") as file:
        file.seek(LINE)
        for data, length in pieces if type == _PROGBITS else ():
            file.write((data if data.size == length else np.tile(data, length // data.size)).data)
            file.write(bytes(-length % LINE))
        symbols_at = file.tell()
        file.write(bytes(_SYMBOL.size) + _SYMBOL.pack(starts[5], _GLOBAL_OBJECT, _HIDDEN, 1, 0, size))
        strings_at = file.tell()
        file.write(strings + bytes(-len(strings) % 8))
        sections_at = file.tell()
        file.write(bytes(_SECTION.size))
        file.write(_SECTION.pack(starts[1], type, flags, 0, LINE, size, 0, 0, LINE, 0))
        file.write(_SECTION.pack(starts[2], _PROGBITS, 0, 0, LINE, 0, 0, 0, 1, 0))
        file.write(
            _SECTION.pack(starts[3], _SYMTAB, 0, 0, symbols_at, 2 * _SYMBOL.size, 4, 1, 8, _SYMBOL.size)
        )
        file.write(_SECTION.pack(starts[4], _STRTAB, 0, 0, strings_at, len(strings), 0, 0, 1, 0))
        file.seek(0)
        identity = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian, version 1
        sizes = _HEADER.size, 0, 0, _SECTION.size, 5, 4
        file.write(
            _HEADER.pack(identity, _RELOCATABLE, _MACHINES[architecture], 1, 0, 0, sections_at, 0, *sizes)
        )
    return offsets
