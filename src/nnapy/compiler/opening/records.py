"""The operations that only an opened graph has."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from nnapy.graph import Graph, Op, Operand, Operation, Shape
from nnapy.graph.size import Requirements, Unknown, is_open, substituted

Sized = TypeVar("Sized", Op, Operand)


def with_sizes(value: Sized, value_of: Callable[[Unknown], int]) -> Sized:
    """An operand, or an operation's record, with the unknowns in it replaced."""

    def replaced(part: Any) -> Any:
        if type(part) is tuple:
            return tuple(map(replaced, part))
        return substituted(part, value_of) if is_open(part) else part

    if isinstance(value, Operand):
        return value._replace(shape=replaced(value.shape))
    return value.replace(**{name: replaced(part) for name, part in value.attributes.items()})


class Measuring(Op):
    """Reads its inputs' elements into `unknowns`, and checks what the operations up to the next one need."""

    name = "MEASURE"
    number: int
    unknowns: list[Unknown]
    requirements: Requirements
    # Those operations, each with the words that say where it is, and its operands before its rule ran.
    guarded: list[tuple[str, Operation, list[Operand]]]


class SizeTensor(Op):
    """A tensor of these sizes."""

    name = "SIZES"
    sizes: Shape


class Inlined(Op):
    """Stands for `body`, applied to the inputs."""

    name = "INLINED"
    body: Graph

    def subgraphs(self) -> Iterator[Graph]:
        return iter((self.body,))


class Placing(Op):
    """The first input, with the second written into it from `start`."""

    name = "PLACE"
    start: Shape
