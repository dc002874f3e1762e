"""The driver of one physical device."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import vulkan as vk

from nnapy.compiler.support import refusals
from nnapy.drivers.specialising import Store
from nnapy.drivers.vulkan.api import check_not_forked, properties, translated
from nnapy.drivers.vulkan.buffers import DeviceBuffer
from nnapy.drivers.vulkan.device import Device
from nnapy.drivers.vulkan.executable import Executable
from nnapy.drivers.vulkan.image import Image
from nnapy.drivers.vulkan.model import VulkanModel
from nnapy.drivers.vulkan.physical import Physical, physical_devices
from nnapy.drivers.vulkan.pipelines import Pipelines
from nnapy.drivers.vulkan.target import Target
from nnapy.drivers.weights import Weights
from nnapy.graph import DeviceType, Graph, Operand, Operation
from nnapy.graph.errors import UnavailableDevice
from nnapy.hal import Buffer, Driver, Overhead, Performance, PreparedModel, PrepareOptions, Role
from nnapy.ops.base.deferred import Deferred

NAME = "nnapy-vulkan"
# Unmeasured, and so on the side of the CPU, whose time and power are 0.05.
_DISCRETE = Performance(time=0.015, power=0.1), Overhead(per_call=1e-3, per_byte=0.3e-9)
_INTEGRATED = Performance(time=0.06, power=0.03), Overhead(per_call=1e-3, per_byte=0.1e-9)
_SOFTWARE = Performance(time=2, power=2), Overhead(per_call=1e-4, per_byte=0.1e-9)


class VulkanDriver(Driver):
    """`target` takes the place of what the device says of itself."""

    beyond_nnapi = True
    automatic = False

    def __init__(self, physical: Physical, name: str = NAME, target: Target | None = None) -> None:
        self.name, self.physical, self.target = name, physical, target or physical.target()
        self.type = DeviceType.OTHER if physical.is_software else DeviceType.GPU
        self.version = physical.name
        self.alignment = self.target.alignment
        figures = _SOFTWARE if physical.is_software else _DISCRETE if physical.is_discrete else _INTEGRATED
        self.performance, self.overhead = figures
        self._lock = threading.Lock()
        self._device: Device | None = None

    @property
    def device(self) -> Device:
        """Opened when first needed, since that wakes the GPU."""
        check_not_forked()
        with self._lock, translated():
            self._device = self._device or Device(self.physical)
            return self._device

    @functools.cached_property
    def verified_target(self) -> Target:
        from nnapy.drivers.vulkan.selfcheck import verified

        return verified(self.device, self.target)

    def supports(self, graph: Graph) -> Sequence[str | None]:
        check_not_forked()
        pairs = zip(refusals(graph), graph.operations, strict=True)
        return [reason or self._refusal(graph, operation) for reason, operation in pairs]

    def prepare(self, graph: Graph, options: PrepareOptions) -> PreparedModel:
        return VulkanModel(graph, options, self.device, ShaderMaker(self))

    @translated()
    def allocate(self, operand: Operand, roles: Sequence[Role]) -> Buffer:
        buffer = DeviceBuffer(self.device, operand.dtype)
        if operand.is_static:
            buffer.resize(operand.dims)
        return buffer

    def _refusal(self, graph: Graph, operation: Operation) -> str | None:
        op, target = operation.op, self.target
        if (op.record if isinstance(op, Deferred) else op).sequential:
            return f"{op.name} is sequential work, which has no shader"
        operands = [graph.operands[index] for index in (*operation.reads, *operation.outputs)]
        if any(operand.is_static and operand.nbytes > target.buffer_bytes for operand in operands):
            return f"a shader on this GPU binds at most {target.buffer_bytes} bytes of a tensor"
        if target.int64 and target.float64:
            return None
        from nnapy.drivers.vulkan import widths  # Brings in the lowering.

        return widths.refusal(graph, operation, target)


class ShaderMaker:
    """An entry was compiled after the self-check, on this device and this version of its driver."""

    def __init__(self, driver: VulkanDriver) -> None:
        self.driver, self.identity = driver, repr((driver.physical.identity, driver.target))

    @translated()
    def compile(self, graph: Graph, store: Store) -> Executable:
        from nnapy.drivers.vulkan.shaders.assemble import compile_image  # A warm start does without it.

        image = compile_image(graph, self.driver.verified_target)
        pipelines = Pipelines(self.driver.device, image.codes)
        weights = store(image._replace(pipeline_cache=pipelines.cache_data()).fields(), image.constants, 0)
        return Executable(self.driver.device, image, weights, pipelines)

    @translated()
    def load(self, fields: tuple[Any, ...], weights: Weights) -> Executable:
        return Executable(self.driver.device, Image.of(fields), weights)

    @translated()
    def dump(self, graph: Graph, form: str) -> str | None:
        from nnapy.compiler.ir.printing import printed
        from nnapy.drivers.vulkan.shaders.assemble import lowered

        return printed(lowered(graph, self.driver.verified_target)) if form == "steps" else None


@translated()
def drivers() -> list[Driver]:
    found = physical_devices()
    # Two drivers may offer one GPU.
    usable: dict[bytes, Physical] = {}
    for each in found:
        if each.shortcoming() is None:
            identity = properties(each.handle, vk.VkPhysicalDeviceIDProperties())
            usable.setdefault(bytes(identity.deviceUUID), each)
    if not usable:
        reasons = "; ".join(filter(None, (each.shortcoming() for each in found)))
        raise UnavailableDevice(reasons or "Vulkan lists no device")
    return [VulkanDriver(each, f"{NAME}-{n}" if n else NAME) for n, each in enumerate(usable.values())]
