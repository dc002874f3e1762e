"""Checks the shapes of many operands against each other, by giving their axes names."""

from collections.abc import Callable
from typing import NamedTuple

from nnapy.graph import BadData, Operand


class Elements(NamedTuple):
    """A set of element types."""

    description: str
    admits: Callable[[Operand], bool]

    def check(self, role: str, operand: Operand) -> None:
        if not self.admits(operand):
            raise BadData(f"the {role} must be {self.description}, not {operand}")


FLOATING = Elements("floating-point", lambda x: x.dtype.kind == "f")
NUMBERS = Elements("floating-point or quantized", lambda x: x.dtype.kind == "f" or x.quantization is not None)
INT32 = Elements("int32", lambda x: x.dtype == "int32")


def quantized(dtype: str) -> Elements:
    return Elements(
        f"{dtype} with one scale",
        lambda x: x.dtype == dtype and x.quantization is not None and len(x.quantization.scales) == 1,
    )


class Sizes(dict[str, int]):
    """The length of each named axis, as given by the first operand that has it."""

    def match(
        self, role: str, operand: Operand | None, *axes: str | int, kind: Elements = NUMBERS
    ) -> Operand:
        """`operand`, which must be present, of this kind, and have these axes: names or lengths."""
        if operand is None:
            raise BadData(f"the {role} must not be omitted")
        kind.check(role, operand)
        if operand.rank != len(axes) or any(
            length != (self.setdefault(axis, length) if isinstance(axis, str) else axis)
            for axis, length in zip(axes, operand.dims, strict=True)
        ):
            wanted = ", ".join(f"{axis}={self[axis]}" if axis in self else axis for axis in map(str, axes))
            raise BadData(f"the {role} must have the shape [{wanted}], not {list(operand.dims)}")
        return operand

    def match_if_given(
        self, role: str, operand: Operand | None, *axes: str | int, kind: Elements = NUMBERS
    ) -> None:
        if operand is not None:
            self.match(role, operand, *axes, kind=kind)

    def at_least(self, least: int, *axes: str) -> None:
        for axis in axes:
            if self[axis] < least:
                raise BadData(f"the axis {axis!r} must have a length of at least {least}, not {self[axis]}")
