"""Links one ELF object into a block of code. The names are those of the System V ABI and its supplements."""

import struct
from typing import NamedTuple

from nnapy.compiler.passes.planning import aligned
from nnapy.graph import OpFailed

E_SHOFF, E_SHNUM = 0x28, 0x3C
SHF_ALLOC, SHT_SYMTAB, SHT_RELA = 0x2, 2, 4
R_X86_64_PC32, R_X86_64_PLT32 = 2, 4
R_AARCH64_ADR_PREL_PG_HI21, R_AARCH64_JUMP26, R_AARCH64_CALL26 = 275, 282, 283
# R_AARCH64_ADD_ABS_LO12_NC and the R_AARCH64_LDST*_ABS_LO12_NC, with the log of their access size.
_PAGE_OFFSETS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}
_SECTION, _SYMBOL, _RELOCATION = map(struct.Struct, ("<IIQQQQIIQQ", "<IBBHQQ", "<QIIq"))


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int  # of a symbol table, the section that holds its names
    info: int  # of relocations, the section that they patch
    alignment: int
    entry_size: int


def linked(elf: bytes) -> tuple[bytes, dict[str, int]]:
    """The code, to be loaded on a multiple of 4096, and where each symbol lies in it."""
    (table,), (count,) = struct.unpack_from("<Q", elf, E_SHOFF), struct.unpack_from("<H", elf, E_SHNUM)
    sections = list(map(Section._make, _SECTION.iter_unpack(elf[table : table + _SECTION.size * count])))

    def contents(section: Section) -> bytes:
        return elf[section.offset : section.offset + section.size]

    code, starts = bytearray(), {}
    for index, section in enumerate(sections):
        if section.flags & SHF_ALLOC:
            starts[index] = aligned(len(code), section.alignment or 1)
            code += bytes(starts[index] - len(code)) + contents(section)
    symbols = next(section for section in sections if section.type == SHT_SYMTAB)
    names = contents(sections[symbols.link])
    addresses = [
        (names[name : names.index(0, name)].decode(), starts[home] + value if home in starts else None)
        for name, _info, _other, home, value, _size in _SYMBOL.iter_unpack(contents(symbols))
    ]
    for section in sections:
        if section.type == SHT_RELA and section.info in starts:
            for offset, kind, symbol, addend in _RELOCATION.iter_unpack(contents(section)):
                name, address = addresses[symbol]
                if address is None:
                    raise OpFailed(f"the generated code calls {name}, which it does not contain")
                relocate(code, starts[section.info] + offset, kind, address + addend)
    return bytes(code), {name: address for name, address in addresses if address is not None}


def relocate(code: bytearray, place: int, kind: int, address: int) -> None:
    (word,) = struct.unpack_from("<I", code, place)
    if kind in (R_X86_64_PC32, R_X86_64_PLT32):
        word = _field(address - place, bits=32)
    elif kind in (R_AARCH64_JUMP26, R_AARCH64_CALL26):
        word |= _field(address - place, bits=26, dropped=2)
    elif kind == R_AARCH64_ADR_PREL_PG_HI21:
        pages = _field((address >> 12) - (place >> 12), bits=21)
        word |= (pages & 3) << 29 | pages >> 2 << 5
    elif kind in _PAGE_OFFSETS:
        word |= _field(address & 0xFFF, bits=13, dropped=_PAGE_OFFSETS[kind]) << 10
    else:
        raise OpFailed(f"the generated code has a relocation of the unknown kind {kind}")
    struct.pack_into("<I", code, place, word)


def _field(value: int, bits: int, dropped: int = 0) -> int:
    """A signed value in `bits` bits, less its `dropped` lowest, which must be zero."""
    field, rest = divmod(value, 1 << dropped)
    if rest or not -(1 << bits - 1) <= field < 1 << bits - 1:
        raise OpFailed(f"the generated code has an offset of {value}, which its instruction cannot hold")
    return field % (1 << bits)
