"""Vendor extensions, and the operations that only a vendor's driver understands."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nnapy.graph import Array, BadData, Inputs, Op, Operand, Shape

# The extension that stands for NNAPI's deprecated OEM operation.
OEM = "oem"
OEM_OPERATION = 10000
TYPE_BITS = 16


class ExtensionType(NamedTuple):
    is_tensor: bool
    # Of the scalar, or of one element.
    nbytes: int


class Extension(NamedTuple):
    """What a driver declares: a name such as "com.example.fibonacci", and operand types by number."""

    name: str
    operand_types: Mapping[int, ExtensionType] = {}


def extension_code(name: str, type: int) -> int:
    """The code of an extension's operand or operation type.

    Its upper half follows from the name alone, so that codes agree between processes and caches.
    """
    if not 0 <= type < 1 << TYPE_BITS:
        raise BadData(f"a type within extension {name!r} must be from 0 to 65535, not {type}")
    import zlib  # Most programs start without it.

    prefix = 1 + zlib.crc32(name.encode()) % 0x7FFF
    return prefix << TYPE_BITS | type


def is_extension(code: int) -> bool:
    return code >> TYPE_BITS != 0


def find_extension(code: int, extensions: Sequence[Extension]) -> tuple[Extension, int]:
    """The one of `extensions` that `code` belongs to, and the type's number within it."""
    prefix = code >> TYPE_BITS << TYPE_BITS
    owners = {each.name: each for each in extensions if extension_code(each.name, 0) == prefix}
    if len(owners) > 1:
        raise BadData(f"the extensions {' and '.join(map(repr, owners))} have the same codes: rename one")
    if not owners:
        raise BadData(f"type {code:#x} belongs to no extension that is supported")
    return next(iter(owners.values())), code - prefix


class ExtensionOp(Op):
    """Operation number `code` of `extension`. Its scalar parameters are inputs like any other."""

    name = "EXTENSION"
    pure = False
    extension: str
    code: int
    output_count: int

    def shapes(self, inputs: Inputs) -> Sequence[Shape | None]:
        return [None] * self.output_count

    def reference(self, inputs: Inputs, outputs: Sequence[Operand]) -> Sequence[Array]:
        raise BadData(f"only a driver with the extension {self.extension!r} can run it")
