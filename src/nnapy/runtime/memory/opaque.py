"""Memory from a description, which may lie on a device and is only ever bound whole or copied."""

from collections.abc import Collection

from nnapy.graph import Array, BadData, Operand, OpFailed
from nnapy.hal import Buffer
from nnapy.hal.memory import bytes_of, tensor_in
from nnapy.hal.prepared import checked_outputs
from nnapy.hal.status import describe
from nnapy.ops.base.agreement import check_same_type, combined
from nnapy.runtime.memory import ArgumentUse, Memory


class OpaqueMemory(Memory):
    """Holds one tensor, or nothing until an execution or a copy has succeeded in writing one."""

    def __init__(self, storage: Array | Buffer, operand: Operand, uses: Collection[ArgumentUse]) -> None:
        self._storage, self._declared, self._uses = storage, operand, frozenset(uses)
        self._held: Operand | None = None

    @property
    def size(self) -> int:
        return (self._held or self._declared).nbytes

    def view(self, offset: int = 0, length: int | None = None) -> Array:
        raise BadData("memory from a description is opaque: it can only be bound whole, or copied")

    def storage_for(
        self, use: ArgumentUse, operand: Operand, offset: int, length: int | None
    ) -> Array | Buffer:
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
