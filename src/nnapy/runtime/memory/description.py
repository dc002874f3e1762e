"""Opaque memory, described by the roles it will play so that a device can choose where it lies."""

from collections.abc import Sequence

from nnapy.graph import Array, BadData, BadState, Operand, OpFailed, PartialShape, limits
from nnapy.hal import Buffer, Role, SharedMemory
from nnapy.hal.status import describe
from nnapy.ops.base.agreement import check_same_type, combined
from nnapy.runtime import checks
from nnapy.runtime.compilation import Compilation
from nnapy.runtime.memory import ArgumentUse
from nnapy.runtime.memory.opaque import OpaqueMemory
from nnapy.runtime.planning import FallbackLog
from nnapy.runtime.program.replies import translated


class MemoryDescription:
    def __init__(self) -> None:
        self._frequencies: dict[ArgumentUse, float] = {}
        self._operand: Operand | None = None
        self._shape: PartialShape = None
        self._finished = False

    def add_input_role(self, compilation: Compilation, index: int, frequency: float = 1.0) -> None:
        self._add_role(ArgumentUse(compilation, "input", index), compilation.inputs, frequency)

    def add_output_role(self, compilation: Compilation, index: int, frequency: float = 1.0) -> None:
        self._add_role(ArgumentUse(compilation, "output", index), compilation.outputs, frequency)

    def set_shape(self, shape: Sequence[int | None] | None) -> None:
        """Adds to what the roles say of the shape. None is an unknown rank or dimension."""
        self._check_open()
        self._shape = combined(self._shape, None if shape is None else checks.partial_shape(shape))

    def finish(self) -> None:
        self._check_open()
        if self._operand is None:
            raise BadData("a memory description needs at least one role")
        self._finished = True

    def allocate(self) -> OpaqueMemory:
        if not self._finished or self._operand is None:
            raise BadState("the memory description is not finished")
        operand = self._operand._replace(shape=self._shape)
        if operand.is_static:
            limits.TENSOR_BYTES.check(operand.nbytes, "the memory")
        storage: Array | Buffer | None = self._device_buffer(operand)
        if storage is None:
            if not operand.is_static:
                raise OpFailed(f"no device offers memory for {operand}, whose shape is not fully known")
            storage = SharedMemory.allocate(max(operand.nbytes, 1)).array[: operand.nbytes]
        return OpaqueMemory(storage, operand, self._frequencies.keys())

    def _check_open(self) -> None:
        if self._finished:
            raise BadState("the memory description is already finished")

    def _add_role(self, use: ArgumentUse, operands: Sequence[Operand], frequency: float) -> None:
        self._check_open()
        if use in self._frequencies:
            raise BadData(f"{use.noun} {use.position} of this compilation is already a role")
        try:
            use.compilation.program  # noqa: B018 (raises unless it is compiled)
        except BadState as error:
            raise BadData(describe(error)) from None
        operand = operands[checks.position_in(operands, use.position, use.noun)]
        check_same_type(operand, self._operand or operand)
        if not 0 < frequency <= 1:
            raise BadData(f"a role's frequency must be above 0 and at most 1, not {frequency}")
        self._shape = combined(self._shape, operand.shape)
        self._operand, self._frequencies[use] = operand, frequency

    def _device_buffer(self, operand: Operand) -> Buffer | None:
        """A buffer from the driver that runs all of every role's model, if there is one."""
        drivers, roles = {}, []
        for use, frequency in self._frequencies.items():
            if (segment := use.compilation.program.sole) is None:
                return None
            drivers[id(segment.driver)] = segment.driver
            roles.append(Role(segment.prepared, use.noun == "input", use.position, frequency))
        if len(drivers) > 1:
            return None
        (driver,) = drivers.values()
        try:
            buffer = driver.allocate(operand, roles)
            if buffer is not None and not isinstance(buffer, Buffer):
                raise OpFailed(f"it allocated a {type(buffer).__name__}, not a Buffer")
        except Exception as error:
            FallbackLog().add(translated(error, driver), "using shared memory")
            return None
        return buffer
