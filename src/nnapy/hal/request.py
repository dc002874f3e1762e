"""One execution as a driver sees it: pools of memory, a location for each argument, and the reply."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nnapy.graph import Array, Operand, PartialShape
from nnapy.graph.limits import TimeLimits
from nnapy.hal.memory import Buffer, SharedMemory, bytes_of, tensor_in
from nnapy.hal.status import Status, describe

# The value of each extension attribute, by the extension's name and the code within it.
Attributes: TypeAlias = Mapping[tuple[str, int], bytes]
# An array is the bytes of memory that is private to this process.
MemoryPool: TypeAlias = SharedMemory | Buffer | Array
# What an argument is made from: its operand, with all that is known of its shape, and where it lies.
Located: TypeAlias = tuple[Operand, Array | Buffer]


class Argument(NamedTuple):
    """An input or output. An input's shape is fully known. In a Buffer, offset and length are 0."""

    operand: Operand
    pool: int
    offset: int
    length: int


class OutputShape(NamedTuple):
    # Fully known, unless the buffer was too small.
    shape: PartialShape
    sufficient: bool = True


class Timing(NamedTuple):
    """Nanoseconds, or None where unknown. The time in the driver includes that on the device."""

    on_device: int | None = None
    in_driver: int | None = None


class Reply(NamedTuple):
    status: Status
    # One for each output. They may be left out on success if the request knew them all.
    shapes: Sequence[OutputShape] = ()
    timing: Timing = Timing()
    message: str = ""

    @staticmethod
    def of(error: BaseException) -> "Reply":
        return Reply(Status.of(error), message=describe(error))


class Request(NamedTuple):
    """None marks an omitted input, or an output that is not wanted."""

    pools: tuple[MemoryPool, ...]
    inputs: tuple[Argument | None, ...]
    outputs: tuple[Argument | None, ...]
    limits: TimeLimits = TimeLimits()
    measure_timing: bool = False
    attributes: Attributes = {}

    @staticmethod
    def of(inputs: Sequence[Located | None], outputs: Sequence[Located | None]) -> "Request":
        """The request for C-contiguous arrays and buffers. Views of one shared memory share a pool."""
        pools: dict[int, tuple[int, MemoryPool]] = {}

        def locate(operand: Operand, place: Array | Buffer) -> Argument:
            pool: MemoryPool = place
            offset = length = 0
            if not isinstance(place, Buffer):
                pool, offset = SharedMemory.behind(place) or (bytes_of(place), 0)
                length = place.nbytes
            return Argument(operand, pools.setdefault(id(pool), (len(pools), pool))[0], offset, length)

        located = [tuple(tensor and locate(*tensor) for tensor in side) for side in (inputs, outputs)]
        return Request(tuple(pool for _, pool in pools.values()), located[0], located[1])

    def storage(self, argument: Argument) -> Array | Buffer:
        """The bytes that `argument` names, or the driver's own buffer."""
        pool = self.pools[argument.pool]
        if isinstance(pool, Buffer):
            return pool
        whole = pool.array if isinstance(pool, SharedMemory) else pool
        return whole[argument.offset : argument.offset + argument.length]

    def read(self) -> list[Array | None]:
        """The value of each input: a view, unless it is in a Buffer."""
        return read_tensors(self._tensors(self.inputs))

    def write(self, values: Sequence[Array]) -> Reply:
        """Stores each output that fits, and gives the reply that says so."""
        return write_tensors(self._tensors(self.outputs), values)

    def _tensors(self, arguments: Sequence[Argument | None]) -> list[Located | None]:
        return [argument and (argument.operand, self.storage(argument)) for argument in arguments]


def read_tensors(tensors: Sequence[Located | None]) -> list[Array | None]:
    return [tensor and _value(*tensor) for tensor in tensors]


def write_tensors(tensors: Sequence[Located | None], values: Sequence[Array]) -> Reply:
    status, shapes = Status.NONE, []
    for tensor, value in zip(tensors, values, strict=True):
        fits = tensor is None or _store(*tensor, value)
        shapes.append(OutputShape(value.shape, fits))
        if not fits:
            status = Status.OUTPUT_INSUFFICIENT_SIZE
    return Reply(status, shapes)


def _value(operand: Operand, storage: Array | Buffer) -> Array:
    if isinstance(storage, np.ndarray):
        return tensor_in(storage, operand)
    return storage.read()


def _store(operand: Operand, storage: Array | Buffer, value: Array) -> bool:
    if not isinstance(storage, np.ndarray):
        storage.write(value)
    elif value.nbytes <= storage.nbytes:
        np.ndarray(value.shape, operand.dtype, storage)[...] = value
    else:
        return False
    return True


def tensors_of(operands: Sequence[Operand], values: Sequence[Array | None]) -> list[Located | None]:
    """Each value with its operand, which takes its shape."""
    return [
        None if value is None else (operand._replace(shape=value.shape), value)
        for operand, value in zip(operands, values, strict=True)
    ]
