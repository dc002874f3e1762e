"""Checks the shapes of many operands against each other, by giving their axes names."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from nnapy.graph import BadData, Inputs, Operand

Item = TypeVar("Item")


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


def fixed_count(inputs: Sequence[Item | None], *counts: int) -> list[Item | None]:
    """`inputs`, which must number one of `counts`, filled up with None to the last of them."""
    if len(inputs) not in counts:
        raise BadData(f"there must be {' or '.join(map(str, counts))} inputs, not {len(inputs)}")
    return [*inputs, *[None] * (counts[-1] - len(inputs))]


def given(inputs: Inputs) -> list[Operand]:
    """The inputs that are not omitted."""
    return [operand for operand in inputs if operand is not None]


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


def check_positive(role: str, *values: float, or_zero: bool = False) -> None:
    for value in values:
        if not (value > 0 or (or_zero and value == 0)):
            raise BadData(f"the {role} must be positive{' or zero' * or_zero}, not {value}")
