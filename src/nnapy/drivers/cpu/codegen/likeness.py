"""Tells when two jobs or stages differ only in their buffers, so that one function is emitted for both."""

from collections.abc import Hashable
from typing import Any

from nnapy.compiler.ir.expr import Expr, Lookup, Quantize, Viewing
from nnapy.compiler.ir.view import RawBuffer
from nnapy.drivers.cpu.codegen.vectors.bundle import fits_int32


class Likeness:
    """`key` holds all that `parts` do, but for the contents of buffers. It numbers those as it meets them."""

    def __init__(self, *parts: object) -> None:
        self.numbers: dict[RawBuffer, int] = {}
        self.key = self._of(parts)

    def _of(self, part: Any) -> Hashable:
        if isinstance(part, tuple | list):
            return type(part), *map(self._of, part)
        if isinstance(part, RawBuffer):
            number = self.numbers.setdefault(part, len(self.numbers))
            return number, part.dtype, part.size, part.home.size, part.external, part.value is None
        if isinstance(part, Expr):
            places = {node: place for place, node in enumerate(part.walk())}
            return tuple(
                [(node.op, node.dtype, self._detail(node), *map(places.get, node.args)) for node in places]
            )
        key: Hashable = part
        return key

    def _detail(self, node: Expr) -> Hashable:
        if isinstance(node, Viewing):
            return self._of(node.view.buffer), node.view[1:]
        if isinstance(node, Lookup):
            return node.entries.data.tobytes()
        return node.detail(), isinstance(node, Quantize) and fits_int32(node.args[0], {})
