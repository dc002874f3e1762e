"""Moves bytes to and from the device's own memory, and keeps tensors there between executions."""

from collections.abc import Sequence

import numpy as np

from nnapy.drivers.vulkan.api import check_not_forked, translated
from nnapy.drivers.vulkan.device import Device
from nnapy.drivers.vulkan.memory import Allocation, Use
from nnapy.graph import Array, DType, Operand, Shape
from nnapy.hal import Buffer
from nnapy.hal.memory import bytes_of, tensor_in


def upload(device: Device, parts: Sequence[Array], destination: Allocation) -> None:
    """Writes arrays of bytes end to end."""
    if nbytes := sum(map(len, parts)):
        staging = device.allocate(nbytes, Use.UPLOAD)
        np.concatenate(parts, out=staging.bytes)
        with device.commands_run_once() as commands:
            commands.copy((staging, 0), (destination, 0), nbytes)


class DeviceBuffer(Buffer):
    def __init__(self, device: Device, dtype: DType) -> None:
        self.device, self.operand = device, Operand(dtype, (0,))
        self.allocation = device.allocate(0, Use.DEVICE)

    def resize(self, shape: Shape) -> None:
        """Makes room for a tensor of this shape. What it held may be lost."""
        operand = self.operand._replace(shape=shape)
        if operand.nbytes > self.allocation.nbytes:
            self.allocation = self.device.allocate(operand.nbytes, Use.DEVICE)
        self.operand = operand

    @translated()
    def read(self) -> Array:
        check_not_forked()
        staging = self.device.allocate(self.operand.nbytes, Use.DOWNLOAD)
        if staging.nbytes:
            with self.device.commands_run_once() as commands:
                commands.copy((self.allocation, 0), (staging, 0), staging.nbytes)
        return tensor_in(staging.bytes.copy(), self.operand)

    @translated()
    def write(self, value: Array) -> None:
        check_not_forked()
        self.resize(value.shape)
        upload(self.device, [bytes_of(np.ascontiguousarray(value))], self.allocation)
