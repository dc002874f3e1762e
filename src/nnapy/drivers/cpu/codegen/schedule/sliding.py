"""Windows: the part of a temporary that one task holds at a time, which slides along it from band to band."""

from typing import NamedTuple

from nnapy.compiler.ir.expr import UINT8
from nnapy.compiler.ir.view import RawBuffer
from nnapy.drivers.cpu.codegen.ir import I8, Builder, Index, Value

ALIGNMENT = 64
# A buffer and an offset in bytes.
Place = tuple[RawBuffer, int]


class Window(RawBuffer):
    __slots__ = ("task",)

    def __init__(self, task: int, size: int = 0) -> None:
        super().__init__(UINT8, size)
        self.task = task


class Slide(NamedTuple):
    """Moves the bytes that the next band still needs to the front of their window."""

    window: Window
    source: int
    nbytes: int


def emit_slide(f: Builder, source: Value, destination: Value, nbytes: Index) -> None:
    """Copies upwards from the first byte, so the destination may overlap the source from below."""
    with f.loop(0, nbytes, ALIGNMENT) as loop:
        f.store(
            f.load(I8.times(ALIGNMENT), f.address(source, loop.index)), f.address(destination, loop.index)
        )


class Sliding:
    """Which bytes of a buffer its window holds: those from `origin` to `end`."""

    def __init__(self, window: Window) -> None:
        self.window, self.origin, self.end = window, 0, 0

    def cover(self, low: int, high: int) -> list[Slide]:
        """Makes room for the bytes up to `high`. Those below `low` are never needed again."""
        slides = []
        if high - self.origin > self.window.size - ALIGNMENT:
            origin = max(low - low % ALIGNMENT, self.origin)
            if self.origin < origin < self.end:
                slides.append(Slide(self.window, origin - self.origin, self.end - origin))
            self.origin = origin
        self.end = max(self.end, high)
        # A slide copies whole cache lines.
        self.window.size = max(self.window.size, self.end - self.origin + ALIGNMENT)
        return slides
