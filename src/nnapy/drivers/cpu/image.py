"""A compiled graph as plain data, which is what the disk cache holds."""

from typing import Any, NamedTuple

from nnapy.graph import Array, Shape


class Openness(NamedTuple):
    """What an image needs for its loops, and for the sizes that only a run knows."""

    unknowns: int = 0
    # How many slots precede the constants', and those that must keep their contents when they grow.
    slots: int = 0
    kept: list[int] = []
    # The place and the slot of each output whose shape depends on data.
    found: list[tuple[int, int]] = []
    # The bytes that kernels may read before and after a slot.
    margin: int = 0
    # The word of the table where a run starts that only checks the inputs' lengths, or 0.
    gate: int = 0


class Image(NamedTuple):
    code: bytes
    # The code of the thread pool, and where its functions start.
    runner: tuple[bytes, dict[str, int]]
    table: bytes
    # The bytes of each, until they are stored, and how many more kernels may read before and after one.
    constants: list[Array]
    overread: int
    arena_bytes: int
    helpers: int
    # In which ~n stands for the value of unknown n.
    output_shapes: list[Shape]
    kernels: list[tuple[Any, ...]]
    openness: tuple[Any, ...] = ()
    # If there is no code, why.
    refusal: str = ""
