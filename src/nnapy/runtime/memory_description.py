"""Opaque memory, described by the roles it will play so that a device can choose where it lies."""

from collections.abc import Collection, Sequence

from nnapy.graph import Array, BadData, BadState, Operand, OpFailed, PartialShape, limits
from nnapy.hal import Buffer, Role, SharedMemory
from nnapy.hal.memory import bytes_of, tensor_in
from nnapy.hal.prepared import checked_outputs
from nnapy.hal.status import describe
from nnapy.ops.agreement import check_same_type, combined
from nnapy.runtime import settings
from nnapy.runtime.compilation import Compilation
from nnapy.runtime.memory import Memory, Use
from nnapy.runtime.plan import FallbackLog
from nnapy.runtime.replies import translated


class MemoryDescription:
    def __init__(self) -> None:
        self._frequencies: dict[Use, float] = {}
        self._operand: Operand | None = None
        self._shape: PartialShape = None
        self._finished = False

    def add_input_role(self, compilation: Compilation, index: int, frequency: float = 1.0) -> None:
        self._add_role(Use(compilation, "input", index), compilation.inputs, frequency)

    def add_output_role(self, compilation: Compilation, index: int, frequency: float = 1.0) -> None:
        self._add_role(Use(compilation, "output", index), compilation.outputs, frequency)

    def set_shape(self, shape: Sequence[int | None] | None) -> None:
        """Adds to what the roles say of the shape. None is an unknown rank or dimension."""
        self._check_open()
        self._shape = combined(self._shape, None if shape is None else tuple(shape))

    def finish(self) -> None:
        self._check_open()
        if self._operand is None:
            raise BadData("a memory description needs at least one role")
        self._finished = True

    def allocate(self) -> "OpaqueMemory":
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

    def _add_role(self, use: Use, operands: Sequence[Operand], frequency: float) -> None:
        self._check_open()
        if use in self._frequencies:
            raise BadData(f"{use.noun} {use.position} of this compilation is already a role")
        try:
            use.compilation.program  # noqa: B018 (raises)
        except BadState as error:
            raise BadData(describe(error)) from None
        operand = operands[settings.position_in(operands, use.position, use.noun)]
        check_same_type(operand, self._operand or operand)
        if not 0 < frequency <= 1:
            raise BadData(f"a role's frequency must be above 0 and at most 1, not {frequency}")
        self._shape = combined(self._shape, operand.shape)
        self._operand, self._frequencies[use] = operand, frequency

    def _device_buffer(self, operand: Operand) -> Buffer | None:
        """A buffer from the driver that runs all of every role's model, if there is one."""
        drivers, roles = {}, []
        for use, frequency in self._frequencies.items():
            if (step := use.compilation.program.sole) is None:
                return None
            drivers[id(step.driver)] = step.driver
            roles.append(Role(step.prepared, use.noun == "input", use.position, frequency))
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


class OpaqueMemory(Memory):
    """Holds one tensor, or nothing until an execution or a copy has succeeded in writing one."""

    def __init__(self, storage: Array | Buffer, operand: Operand, uses: Collection[Use]) -> None:
        self._storage, self._declared, self._uses = storage, operand, frozenset(uses)
        self._held: Operand | None = None

    @property
    def size(self) -> int:
        return (self._held or self._declared).nbytes

    def view(self, offset: int = 0, length: int | None = None) -> Array:
        raise BadData("memory from a description is opaque: it can only be bound whole, or copied")

    def storage_for(self, use: Use, operand: Operand, offset: int, length: int | None) -> Array | Buffer:
        if use not in self._uses:
            raise BadData("the memory's description has no such role")
        if offset or length:
            self.view(offset, length)
        combined(self._declared.shape, operand.shape)
        return self._storage

    def check_usable(self, operand: Operand, is_input: bool) -> None:
        if is_input and (self._held is None or self._held.shape != operand.shape):
            raise OpFailed(f"the memory for the input {operand} holds {self._held or 'nothing yet'}")

    def written(self, operand: Operand | None) -> None:
        self._held = None
        if operand is not None:
            if not self._declared.admits(operand.dims):
                raise OpFailed(f"the output is {operand}, but its memory is for {self._declared}")
            self._held = operand

    def contents(self) -> tuple[Array, Operand | None]:
        if self._held is None:
            raise BadData("the memory to copy holds nothing yet")
        if not isinstance(self._storage, Buffer):
            return self._storage, self._held
        try:
            return bytes_of(checked_outputs([self._storage.read()], [self._held])[0]), self._held
        except Exception as error:
            raise OpFailed(f"cannot read the device's buffer: {describe(error)}") from error

    def receive(self, data: Array, operand: Operand | None) -> None:
        check_same_type(operand or self._declared, self._declared)
        tensor = self._declared._replace(shape=combined(self._declared.shape, operand and operand.shape))
        if not tensor.is_static or tensor.nbytes != data.nbytes:
            raise BadData(f"cannot copy {data.nbytes} bytes to a memory for {tensor}")
        if isinstance(self._storage, Buffer):
            try:
                self._storage.write(tensor_in(data, tensor))
            except Exception as error:
                raise OpFailed(f"cannot write the device's buffer: {describe(error)}") from error
        else:
            self._storage[...] = data
        self._held = tensor
