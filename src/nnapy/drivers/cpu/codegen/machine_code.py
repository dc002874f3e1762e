"""Compiles IR to one block of position-independent code, which runs later without LLVM."""

import functools
import os
import struct
import threading
from collections.abc import Collection, Mapping

import llvmlite.binding as llvm

from nnapy.compiler.passes.planning import aligned
from nnapy.drivers.cpu.codegen.targets.base import Target
from nnapy.graph import OpFailed

_ALLOCATED, _SYMBOLS, _RELOCATIONS = 0x2, 2, 4
# From the ELF supplements for x86-64 and AArch64: R_X86_64_PC32 and PLT32; R_AARCH64_JUMP26 and CALL26;
# ADR_PREL_PG_HI21; and ADD_ABS_LO12_NC with the LDST*_ABS_LO12_NC, by the log of their access size.
_RELATIVE, _BRANCHES, _PAGE = (2, 4), (282, 283), 275
_PAGE_OFFSETS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}
# A fork waits for LLVM to finish. The child would otherwise inherit llvmlite's lock with no one to free it.
_in_use = threading.Lock()
os.register_at_fork(before=_in_use.acquire, after_in_parent=_in_use.release, after_in_child=_in_use.release)


def module_text(target: Target, functions: Mapping[str, str], declarations: Collection[str]) -> str:
    """`functions` maps each heading, such as `void @name(ptr %x)`, to its body."""
    bits = 32 * target.lanes
    return "\n".join(
        [
            f'target triple = "{target.triple}"',
            *sorted(declarations),
            *(f"define hidden {heading} #0 {{\n{body}\n}}" for heading, body in functions.items()),
            f'attributes #0 = {{ nounwind "no-jump-tables"="true" "no-builtins" "tune-cpu"="{target.tuning}"',
            f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" }}',
        ]
    )


def assembly(target: Target, text: str) -> str:
    with _in_use, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        return str(_machine(target).emit_assembly(module))


def machine_code(target: Target, text: str) -> tuple[bytes, dict[str, int]]:
    """The code, to be loaded on a multiple of 4096, and where each function starts in it."""
    # A context of its own, because a context never frees the types and constants that it has seen.
    with _in_use, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        return _linked(_machine(target).emit_object(module))


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    found = llvm.Target.from_triple(target.triple)
    return found.create_target_machine(
        target.cpu, ",".join(target.features), opt=2, reloc="pic", codemodel="small"
    )


def _linked(elf: bytes) -> tuple[bytes, dict[str, int]]:
    (table,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [struct.unpack_from("<IIQQQQIIQQ", elf, table + 64 * index) for index in range(count)]
    contents = [elf[offset : offset + size] for _, _, _, _, offset, size, *_ in sections]
    code, starts = bytearray(), {}
    for index, (_, _, flags, *_, alignment, _) in enumerate(sections):
        if flags & _ALLOCATED:
            starts[index] = aligned(len(code), alignment or 1)
            code += bytes(starts[index] - len(code)) + contents[index]
    symbols = next(index for index, section in enumerate(sections) if section[1] == _SYMBOLS)
    names = contents[sections[symbols][6]]
    addresses = [
        (names[name : names.index(0, name)].decode(), starts[section] + value if section in starts else None)
        for name, _, _, section, value, _ in struct.iter_unpack("<IBBHQQ", contents[symbols])
    ]
    for index, (_, kind, *_, patched, _, _) in enumerate(sections):
        if kind == _RELOCATIONS and patched in starts:
            for offset, relocation, symbol, addend in struct.iter_unpack("<QIIq", contents[index]):
                name, address = addresses[symbol]
                if address is None:
                    raise OpFailed(f"the generated code calls {name}, which it does not contain")
                _relocate(code, starts[patched] + offset, relocation, address + addend)
    return bytes(code), {name: address for name, address in addresses if address is not None}


def _relocate(code: bytearray, place: int, kind: int, address: int) -> None:
    (word,) = struct.unpack_from("<I", code, place)
    if kind in _RELATIVE:
        word = (address - place) & 0xFFFFFFFF
    elif kind in _BRANCHES:
        word |= (address - place) >> 2 & 0x3FFFFFF
    elif kind == _PAGE:
        pages = (address >> 12) - (place >> 12)
        word |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    elif kind in _PAGE_OFFSETS:
        word |= (address & 0xFFF) >> _PAGE_OFFSETS[kind] << 10
    else:
        raise OpFailed(f"the generated code has a relocation of the unknown kind {kind}")
    struct.pack_into("<I", code, place, word)
