"""The vocabulary of the table of functions: how each kind of argument is declared in C and read in Python."""

import functools
import importlib
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nnapy.capi.handles import Handles
from nnapy.graph.errors import UnexpectedNull

# What cffi's generated modules use. `cffi.FFI` would import a C parser too.
ffi = importlib.import_module("_cffi_backend").FFI()


class CField(NamedTuple):
    """One parameter of a C function. `seen_as` is the type that Python gets, if that is another."""

    ctype: str
    name: str
    seen_as: str = ""


class Parameter(NamedTuple):
    """One Python argument, which `read` makes of one or two C parameters."""

    fields: Sequence[CField]
    read: Callable[..., Any]


class CResult(NamedTuple):
    """The last C parameter, through which `convert` of the Python result is stored."""

    field: CField
    convert: Callable[[Any], Any]
    # What the caller finds there after a failure. None leaves it as it was.
    failed: int | None = None


class Returns(NamedTuple):
    """What the C function returns: a C expression of `status`, and of `result` if it has `is_result`."""

    ctype: str
    expression: str = ""
    is_result: bool = False


STATUS = Returns("int", "status")
NOTHING = Returns("void")


class Export(NamedTuple):
    name: str
    summary: str
    call: Callable[..., Any]
    parameters: Sequence[Parameter] = ()
    result: CResult | None = None
    returns: Returns = STATUS
    # It only waits or lets go, which a destructor may do while the process exits.
    winds_down: bool = False

    @property
    def fields(self) -> list[CField]:
        taken = [field for parameter in self.parameters for field in parameter.fields]
        return [*taken, self.result.field] if self.result else taken


def required(name: str, pointer: Any) -> Any:
    if not pointer:
        raise UnexpectedNull(f"{name} is null")
    return pointer


def elements(name: str, pointer: Any, count: int) -> Any:
    """A list, or bytes for an array of char. An empty array may be null."""
    return ffi.unpack(required(name, pointer), count) if count else []


def value(ctype: str, name: str, read: Callable[[Any], Any] = lambda given: given) -> Parameter:
    return Parameter([CField(ctype, name)], read)


def pointer(ctype: str, name: str, read: Callable[[Any], Any] = lambda given: given) -> Parameter:
    """A pointer that cannot be null."""
    return value(ctype, name, lambda given: read(required(name, given)))


def text(name: str) -> Parameter:
    return pointer("const char*", name, lambda given: os.fsdecode(ffi.string(given)))


def handle(handles: Handles, name: str, const: bool = False) -> Parameter:
    qualifier = "const " if const else ""
    return Parameter([CField(f"{qualifier}{handles.ctype}*", name, "uintptr_t")], handles.__getitem__)


def handle_array(handles: Handles, name: str, count: str, may_be_null: bool) -> Parameter:
    def read(given: Any, length: int) -> list[Any]:
        return [
            handles[each] for each in elements(name, given if may_be_null else required(name, given), length)
        ]

    array = CField(f"const {handles.ctype}* const*", name, "const uintptr_t*")
    return Parameter([array, CField("uint32_t", count)], read)


def indexes(count: str, name: str) -> Parameter:
    """Android wants a pointer even for an empty list of operands."""
    fields = [CField("uint32_t", count), CField("const uint32_t*", name)]
    return Parameter(fields, lambda length, given: ffi.unpack(required(name, given), length))


def buffer(ctype: str, name: str) -> Parameter:
    """The caller's own bytes, or None for a null pointer with no length."""

    def read(given: Any, length: int) -> memoryview | None:
        return memoryview(ffi.buffer(required(name, given), length)) if given or length else None

    return Parameter([CField(ctype, name), CField("size_t", "length")], read)


def stores(ctype: str, name: str = "result", failed: int | None = None) -> CResult:
    return CResult(CField(f"{ctype}*", name), lambda result: result, failed)


def stores_text(name: str) -> CResult:
    return CResult(CField("const char**", name), _lasting_text)


@functools.cache
def _lasting_text(string: str) -> Any:
    return ffi.new("char[]", string.encode(errors="backslashreplace"))


def creates(handles: Handles, name: str) -> CResult:
    return CResult(CField(f"{handles.ctype}**", name, "uintptr_t*"), handles.add, 0)


def freeing(
    handles: Handles, name: str, summary: str, before: Callable[[Any], object] = lambda held: None
) -> Export:
    """The function that frees a handle, once it has called `before` on the handle's object."""
    taken = handle(handles, name)._replace(read=handles.take)
    return Export(f"{handles.ctype}_free", summary, before, [taken], returns=NOTHING, winds_down=True)
