"""A compiled graph as plain data, which is what the disk cache holds."""

import marshal
from typing import Any, NamedTuple

import numpy as np

from nnapy.graph import Array, Shape

_PAGE = 4096


class Image(NamedTuple):
    code: bytes
    # The code of the thread pool, and where its two functions start.
    runner: tuple[bytes, int, int]
    table: bytes
    # Bytes, to be laid end to end.
    constants: list[Array]
    arena_bytes: int
    helpers: int
    output_shapes: list[Shape]
    kernels: list[tuple[Any, ...]]

    def parts(self) -> list[bytes | Array]:
        header = marshal.dumps(tuple(self._replace(constants=[])))
        start = 8 + len(header) + -(8 + len(header)) % _PAGE
        return [start.to_bytes(8, "little"), header.ljust(start - 8, b"\0"), *self.constants]

    @staticmethod
    def read(stored: memoryview) -> "Image":
        """The constants stay where they are mapped."""
        start = int.from_bytes(stored[:8], "little")
        return Image(*marshal.loads(stored[8:start]))._replace(
            constants=[np.frombuffer(stored[start:], np.uint8)]
        )
