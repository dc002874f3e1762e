"""A relocation that does not fit is refused, not cut short."""

import pytest

from nnapy.drivers.cpu.codegen import elf
from nnapy.graph import OpFailed

LDST64_LO12 = 286


@pytest.mark.parametrize(
    ("kind", "last", "word", "beyond"),
    [
        (elf.R_X86_64_PC32, 2**31 - 1, 0x7FFFFFFF, 2**31),
        (elf.R_X86_64_PLT32, -(2**31), 0x80000000, -(2**31) - 1),
        (elf.R_AARCH64_CALL26, 2**27 - 4, 0x1FFFFFF, 2**27),
        (elf.R_AARCH64_JUMP26, -4, 0x3FFFFFF, -2),
        (elf.R_AARCH64_ADR_PREL_PG_HI21, 2**32 - 1, 3 << 29 | 0x3FFFF << 5, 2**32),
        (LDST64_LO12, 0x5FF8, 0x1FF << 10, 0x5FFC),
    ],
)
def test_the_edge_of_each_range(kind, last, word, beyond):
    code = bytearray(4)
    elf.relocate(code, 0, kind, last)
    assert int.from_bytes(code, "little") == word
    with pytest.raises(OpFailed, match="cannot hold"):
        elf.relocate(bytearray(4), 0, kind, beyond)
