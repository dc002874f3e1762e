"""A compiled graph as plain data, which is what the disk cache holds."""

from enum import IntEnum
from typing import Any, NamedTuple

from nnapy.graph import Array, Shape
from nnapy.hal import Kernel


class Space(IntEnum):
    """The memories of a run. Each input, each output and then each constant has one from ARGUMENTS on."""

    ARENA = 0
    FAULT = 1
    ARGUMENTS = 2


class Code(NamedTuple):
    spirv: bytes
    bindings: int
    needs_full_subgroups: bool = False


class Launch(NamedTuple):
    code: int
    grid: tuple[int, int]
    # For each binding: the space, the offset there and the length.
    places: list[tuple[int, int, int]]


class Dispatch(NamedTuple):
    launch: int
    # A barrier separates one stage from the next.
    stage: int
    # In the body of a loop, the element at which each binding starts.
    starts: list[int]


class Image(NamedTuple):
    codes: list[Code]
    launches: list[Launch]
    dispatches: list[Dispatch]
    # One for each launch.
    kernels: list[Kernel]
    arena_bytes: int
    # 0 for one that no shader touches.
    argument_bytes: list[int]
    output_shapes: list[Shape]
    # The bytes of each, until they are stored.
    constants: list[Array]
    # What the device's driver made of the codes.
    pipeline_cache: bytes = b""

    def fields(self) -> tuple[Any, ...]:
        rows: tuple[Any, ...] = self[: len(_TABLES)]
        tables = ([tuple(row) for row in table] for table in rows)
        return (*tables, *self._replace(constants=[])[len(_TABLES) :])

    @staticmethod
    def of(fields: tuple[Any, ...]) -> "Image":
        tables = (list(map(kind._make, rows)) for kind, rows in zip(_TABLES, fields, strict=False))
        return Image._make((*tables, *fields[len(_TABLES) :]))


# The first fields, whose rows `marshal` takes only as plain tuples.
_TABLES: tuple[Any, ...] = (Code, Launch, Dispatch, Kernel)
