"""Vendor extensions: operand types, operations and attributes that only some drivers know."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nnapy.graph import Array, BadData, Inputs, Op, Operand, Shape

# The extension that stands for NNAPI's deprecated OEM operation and types.
OEM = "oem"


class ExtensionType(NamedTuple):
    is_tensor: bool
    # Of one element.
    nbytes: int


class Extension(NamedTuple):
    """What a driver lists in `extensions`. `name` starts with the vendor's reversed domain."""

    name: str
    # By their code within the extension.
    operand_types: Mapping[int, ExtensionType] = {}


# The value of each attribute, by its extension's name and its code within that extension.
Attributes = Mapping[tuple[str, int], bytes]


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
