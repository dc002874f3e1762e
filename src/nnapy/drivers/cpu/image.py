"""A compiled graph as plain data, which is what the disk cache holds."""

from typing import Any, NamedTuple

from nnapy.drivers.specialising import entry_parts, read_entry
from nnapy.graph import Array, Shape


class Image(NamedTuple):
    code: bytes
    # The code of the thread pool, and where its functions start.
    runner: tuple[bytes, dict[str, int]]
    table: bytes
    # Bytes, to be laid end to end.
    constants: list[Array]
    arena_bytes: int
    helpers: int
    output_shapes: list[Shape]
    kernels: list[tuple[Any, ...]]

    def parts(self) -> list[bytes | Array]:
        return entry_parts(tuple(self._replace(constants=[])), self.constants)

    @staticmethod
    def read(stored: memoryview) -> "Image":
        fields, constants = read_entry(stored)
        return Image(*fields)._replace(constants=[constants])
