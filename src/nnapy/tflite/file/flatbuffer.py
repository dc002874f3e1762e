"""Reads flatbuffer tables by a description of their fields, checking every offset and length.

The `flatbuffers` package has no verifier, and its generated classes take longer to import than
a model takes to load.
"""

import functools
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nnapy.graph import Array, BadData

Table = dict[str, Any]

_UINT = struct.Struct("<I")
_INT = struct.Struct("<i")
_USHORT = struct.Struct("<H")


class Field(NamedTuple):
    """`kind` is a `struct` code, `str`, `bytes`, `union`, a table's name, or `[code]` or `[table]`."""

    name: str
    kind: str
    default: Any


TableLayout = tuple[Field, ...]


def layout(text: str) -> TableLayout:
    """Parses `name:kind[=default]` for each slot in order, with `-` for a slot that is not read."""
    return tuple(map(_field, text.split()))


def _field(text: str) -> Field:
    name, _, rest = text.partition(":")
    kind, _, default = rest.partition("=")
    if len(kind) == 1:
        return Field(name, kind, {"f": float, "?": bool}.get(kind, int)(int(default or 0)))
    return Field(name, kind, "" if kind == "str" else () if kind.startswith("[") else None)


@functools.cache
def _elements(kind: str) -> tuple[str, str, int]:
    """Of a vector: their kind, and the `struct` code and size of what it stores for each."""
    element = kind.strip("[]")
    code = element if len(element) == 1 else "I" if kind[0] == "[" else "B"
    return element, code, struct.calcsize(code)


class _Plan(NamedTuple):
    """How to read the tables that share a vtable: all of their scalars and offsets in one call."""

    unpack: Callable[[memoryview, int], tuple[Any, ...]]
    names: tuple[str, ...]
    defaults: Table
    pointers: tuple[tuple[str, int, str], ...]


class Flatbuffer:
    def __init__(self, content: memoryview, layouts: Mapping[str, TableLayout]) -> None:
        self._content = content
        self._bytes = np.frombuffer(content, np.uint8)
        self._layouts = layouts
        self._plans: dict[tuple[int, str], _Plan] = {}
        # Offsets may all lead to the same large vector, so a small file could describe a vast model.
        self._allowance = 4 * len(content) + (1 << 16)

    def root(self, name: str) -> Table:
        return self.table(_UINT.unpack_from(self.span(0, 4, "the header").data)[0], name)

    def span(self, start: int, size: int, subject: str) -> Array:
        """A view of `size` bytes."""
        if start + size > len(self._content):
            raise self._outside(subject, start + size)
        return self._bytes[start : start + size]

    def copy(self, data: Array, subject: str) -> bytes:
        self._spend(data.size, subject)
        return data.tobytes()

    def table(self, position: int, name: str) -> Table:
        """The table's fields, with all that they point to. A union is left as its position."""
        try:
            key = (position - _INT.unpack_from(self._content, position)[0], name)
            unpack, names, defaults, pointers = self._plans.get(key) or self._plan(*key)
            table = defaults.copy()
            table.update(zip(names, unpack(self._content, position), strict=True))
        except struct.error:
            raise self._outside(f"a {name} table", position) from None
        for field, offset, kind in pointers:
            target = position + offset + table[field]
            if kind in self._layouts:
                table[field] = self.table(target, kind)
            else:
                table[field] = target if kind == "union" else self._vector(target, kind, name, field)
        return table

    def _plan(self, vtable: int, name: str) -> _Plan:
        if vtable < 0:
            raise self._outside(f"the layout of a {name} table", vtable)
        fields = self._layouts[name]
        slots = min(len(fields), max(_USHORT.unpack_from(self._content, vtable)[0] // 2 - 2, 0))
        offsets = struct.unpack_from(f"<{slots}H", self._content, vtable + 4)
        present = sorted(pair for pair in zip(offsets, fields, strict=False) if pair[0] and pair[1].kind)
        codes, end = "<", 0
        for offset, field in present:
            if offset < end:
                raise BadData(f"the field {name}.{field.name} overlaps another")
            codes += f"{offset - end}x{field.kind if len(field.kind) == 1 else 'I'}"
            end = struct.calcsize(codes)
        plan = self._plans[vtable, name] = _Plan(
            struct.Struct(codes).unpack_from,
            tuple(field.name for _, field in present),
            {field.name: field.default for field in fields if field.kind},
            tuple((field.name, offset, field.kind) for offset, field in present if len(field.kind) > 1),
        )
        return plan

    def _vector(self, position: int, kind: str, owner: str, field: str) -> Any:
        content, start = self._content, position + 4
        element, code, width = _elements(kind)
        if start > len(content):
            raise self._outside(f"{owner}.{field}", start)
        count = _UINT.unpack_from(content, position)[0]
        end = start + count * width
        if end > len(content):
            raise self._outside(f"{owner}.{field}", end)
        if kind == "bytes":
            return self._bytes[start:end]
        self._spend(count if code == element else end - start, field)
        if kind == "str":
            return str(content[start:end], "utf-8", "replace")
        values = struct.unpack_from(f"<{count}{code}", content, start)
        if code == element:
            return values
        return [self.table(start + 4 * slot + offset, element) for slot, offset in enumerate(values)]

    def _spend(self, amount: int, subject: str) -> None:
        self._allowance -= amount
        if self._allowance < 0:
            raise BadData(f"{subject}: the same bytes are referred to more often than in any real model")

    def _outside(self, subject: str, position: int) -> BadData:
        return BadData(
            f"{subject} reaches byte {position:,}, outside the {len(self._content):,} that there are"
        )
