"""What an execution's inputs and outputs are bound to, and NNAPI's rules on their shapes and lengths."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnapy.graph import Array, BadData, Operand, limits
from nnapy.hal import Buffer
from nnapy.hal.memory import bytes_of
from nnapy.hal.request import Located
from nnapy.runtime.checks import converted, partial_shape
from nnapy.runtime.memory import ArgumentUse, Memory

# A shape with None for what is unknown, or an operand whose shape is taken, unknown rank included.
ShapeOverride: TypeAlias = Sequence[int | None] | Operand | None


class BoundArgument(NamedTuple):
    """`operand` has all that is known of the shape. `storage` is None if the argument is omitted."""

    operand: Operand
    storage: Array | Buffer | None = None
    memory: Memory | None = None

    @property
    def tensor(self) -> Located | None:
        return None if self.storage is None else (self.operand, self.storage)


def overridden(operand: Operand, shape: ShapeOverride) -> Operand:
    """`operand` with `shape`, which may add to what the model says but not change or withdraw it."""
    if shape is None:
        return operand
    given = shape.shape if isinstance(shape, Operand) else shape
    new = None if given is None else partial_shape(given)
    result = operand._replace(shape=new)
    if operand.shape is not None and (new is None or not operand.admits(new)):
        raise BadData(f"it is {operand}, and cannot become {result}")
    return result


def binding_of(
    use: ArgumentUse, operand: Operand, data: Any, offset: int, length: int | None, padding: bool
) -> BoundArgument:
    if data is None:
        return BoundArgument(operand)
    is_input, memory = use.noun == "input", data if isinstance(data, Memory) else None
    if memory is not None:
        storage = memory.storage_for(use, operand, offset, length)
    elif offset or length:
        raise BadData("an offset and a length apply to Memory only")
    else:
        operand, storage = _in_host_buffer(operand, data, is_input)
    if is_input and not operand.is_static:
        raise BadData(f"it is {operand}, so its shape must be given")
    if not isinstance(storage, Buffer):
        if not is_input and not storage.flags.writeable:
            raise BadData("its buffer is read-only")
        # Memory that chose its own extent has nothing to check.
        if operand.is_static and (memory is None or offset or length):
            _check_length(operand, storage.nbytes, padding)
    return BoundArgument(operand, storage, memory)


def _check_length(operand: Operand, length: int, padding: bool) -> None:
    needed = operand.nbytes
    limits.TENSOR_BYTES.check(needed, "it")
    if length < needed or (length > needed and not padding):
        hint = ", unless padding is enabled" if length > needed else ""
        raise BadData(f"it is {operand}, which takes {needed} bytes, not {length}{hint}")


def _in_host_buffer(operand: Operand, data: Any, is_input: bool) -> tuple[Operand, Array]:
    """The operand with the shape that `data` gives it, if any, and the bytes of `data`."""
    array, is_typed = _as_array(operand, data, is_input)
    if not array.flags.c_contiguous:
        raise BadData("its array must be C-contiguous; numpy.ascontiguousarray makes a copy that is")
    if not is_typed:
        if not array.nbytes:
            raise BadData("its buffer is empty; pass None to omit it")
        return operand, array
    takes_shape = is_input and not operand.is_static
    # A flat array stands for any shape of its length, and an output of unknown shape for none.
    must_agree = takes_shape or (operand.is_static and array.ndim > 1)
    if array.dtype != operand.dtype or (must_agree and not operand.admits(array.shape)):
        raise BadData(f"it is {operand}, and cannot take {Operand.constant(array)}")
    return operand._replace(shape=array.shape) if takes_shape else operand, bytes_of(array)


def _as_array(operand: Operand, data: Any, is_input: bool) -> tuple[Array, bool]:
    """`data` without a copy, unless it is Python numbers, and whether it is more than raw bytes."""
    try:
        if isinstance(data, np.ndarray):
            return np.asarray(data), True
        if hasattr(data, "__dlpack__"):
            return np.from_dlpack(data), True
        if isinstance(data, int | float | list | tuple | np.generic):
            if not is_input:
                raise TypeError("an output needs a buffer to be written to")
            return converted(np.asarray(data), operand.dtype), True
        view = memoryview(data)
        if view.format.lstrip("<@=") in ("B", "c") and view.ndim == 1:
            return np.frombuffer(view, np.uint8), False
        return np.asarray(view), True
    except (TypeError, ValueError, BufferError, OverflowError, RuntimeError) as error:
        raise BadData(f"cannot use a {type(data).__name__} as its buffer: {error}") from error
