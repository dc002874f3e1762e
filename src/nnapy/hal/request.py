"""One execution as a driver sees it: pools of memory, a location for each argument, and the reply."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from nnapy.graph import Array, Operand, PartialShape
from nnapy.hal.memory import Buffer, SharedMemory, bytes_of, tensor_in
from nnapy.hal.status import Status, describe
from nnapy.ops.control import TimeLimits

# The value of each extension attribute, by the extension's name and the code within it.
Attributes: TypeAlias = Mapping[tuple[str, int], bytes]
# An array is the bytes of memory that is private to this process.
Pool: TypeAlias = SharedMemory | Buffer | Array
# What an argument is made from: its operand, with all that is known of its shape, and where it lies.
Tensor: TypeAlias = tuple[Operand, Array | Buffer]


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

    pools: tuple[Pool, ...]
    inputs: tuple[Argument | None, ...]
    outputs: tuple[Argument | None, ...]
    limits: TimeLimits = TimeLimits()
    measure_timing: bool = False
    attributes: Attributes = {}

    @staticmethod
    def of(inputs: Sequence[Tensor | None], outputs: Sequence[Tensor | None]) -> "Request":
        """The request for C-contiguous arrays and buffers. Views of one shared memory share a pool."""
        pools: dict[int, tuple[int, Pool]] = {}

        def locate(operand: Operand, place: Array | Buffer) -> Argument:
            pool: Pool = place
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
        return [argument and self._value(argument) for argument in self.inputs]

    def write(self, values: Sequence[Array]) -> Reply:
        """Stores each output that fits, and gives the reply that says so."""
        shapes = [
            OutputShape(value.shape, argument is None or self._store(argument, value))
            for argument, value in zip(self.outputs, values, strict=True)
        ]
        fits = all(shape.sufficient for shape in shapes)
        return Reply(Status.NONE if fits else Status.OUTPUT_INSUFFICIENT_SIZE, shapes)

    def _value(self, argument: Argument) -> Array:
        storage = self.storage(argument)
        return storage.read() if isinstance(storage, Buffer) else tensor_in(storage, argument.operand)

    def _store(self, argument: Argument, value: Array) -> bool:
        storage = self.storage(argument)
        if isinstance(storage, Buffer):
            storage.write(value)
        elif value.nbytes <= storage.nbytes:
            tensor_in(storage, argument.operand.holding(value))[...] = value
        else:
            return False
        return True
