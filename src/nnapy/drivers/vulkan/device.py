"""A logical device and its queue, which last as long as the process."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import vulkan as vk

from nnapy.drivers.vulkan.api import FOR_EVER, Handle, Owner, check
from nnapy.drivers.vulkan.memory import Allocation, Use
from nnapy.drivers.vulkan.physical import HOST_MEMORY, Physical
from nnapy.drivers.weights import InUse
from nnapy.graph import Array, Error
from nnapy.hal import SharedMemory

COMPUTE = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
_WORK = COMPUTE | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
_WRITES = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
_ACCESSES = _WRITES | vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT
_BETWEEN_SHADERS = vk.VkMemoryBarrier(
    srcAccessMask=vk.VK_ACCESS_SHADER_WRITE_BIT,
    dstAccessMask=vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT,
)
_BETWEEN_ANY = vk.VkMemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=_ACCESSES | vk.VK_ACCESS_HOST_READ_BIT)


# An allocation, and an offset in it.
Address = tuple[Allocation, int]


class Device:
    def __init__(self, physical: Physical) -> None:
        self.physical = physical
        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(physical.handle)
        self.family = next(n for n, each in enumerate(families) if each.queueFlags & vk.VK_QUEUE_COMPUTE_BIT)
        self.timestamp_bits: int = families[self.family].timestampValidBits
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=self.family, pQueuePriorities=[1.0])
        info = vk.VkDeviceCreateInfo(
            pNext=physical.feature_chain(),
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=sorted(physical.extensions),
        )
        self.handle = vk.vkCreateDevice(physical.handle, info, None)
        self._queue, self._queue_lock = vk.vkGetDeviceQueue(self.handle, self.family, 0), threading.Lock()
        self._imports: WeakKeyDictionary[SharedMemory, Allocation | None] = WeakKeyDictionary()
        self.constants = InUse[Allocation]()
        self.alignment = physical.target().alignment
        # Whether shaders reach the host's memory as quickly as the device's own.
        self.is_unified = not physical.is_discrete

    def allocate(self, nbytes: int, use: Use) -> Allocation:
        return Allocation(self.physical.handle, self.handle, nbytes, use)

    def imported(self, memory: SharedMemory) -> Allocation | None:
        """`memory` as the device sees it, for as long as it is mapped. None if the device refuses it."""
        if memory not in self._imports:
            self._imports.setdefault(memory, self.pages_of(memory.array))
        return self._imports[memory]

    def pages_of(self, data: Array) -> Allocation | None:
        """None if the device refuses them."""
        try:
            can_import = HOST_MEMORY in self.physical.extensions
            return Allocation.over(self.physical.handle, self.handle, data) if can_import else None
        except Error:
            return None

    def submit(self, info: Handle, fence: Handle) -> None:
        with self._queue_lock:
            check(vk.lib.vkQueueSubmit(self._queue, 1, info, fence))

    def drain(self) -> None:
        with self._queue_lock:
            vk.lib.vkQueueWaitIdle(self._queue)

    @contextmanager
    def commands_run_once(self) -> Iterator["Commands"]:
        commands = Commands(self)
        yield commands
        commands.end()
        commands.run()


class Commands(Owner):
    """A command buffer, recorded once and then run by one thread at a time."""

    def __init__(self, device: Device) -> None:
        super().__init__(device.handle)
        self.device = device
        pool = self.make("CommandPool", vk.VkCommandPoolCreateInfo(queueFamilyIndex=device.family))
        info = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
        self.handle = vk.vkAllocateCommandBuffers(device.handle, info)[0]
        self._description = vk.VkSubmitInfo(pCommandBuffers=[self.handle])
        self.submission = vk.ffi.addressof(self._description)
        vk.vkBeginCommandBuffer(self.handle, vk.VkCommandBufferBeginInfo())

    @functools.cached_property
    def _fence(self) -> Handle:
        return vk.ffi.new("VkFence[1]", [self.make("Fence", vk.VkFenceCreateInfo())])

    def copy(self, source: Address, destination: Address, nbytes: int) -> None:
        region = vk.VkBufferCopy(srcOffset=source[1], dstOffset=destination[1], size=nbytes)
        vk.vkCmdCopyBuffer(self.handle, source[0].buffer, destination[0].buffer, 1, [region])

    def barrier_between_shaders(self) -> None:
        self._barrier(COMPUTE, COMPUTE, _BETWEEN_SHADERS)

    def barrier(self) -> None:
        """Shows what shaders and copies have written to later ones, in any submission, and to the host."""
        self._barrier(_WORK, _WORK | vk.VK_PIPELINE_STAGE_HOST_BIT, _BETWEEN_ANY)

    def end(self) -> None:
        self.barrier()
        vk.vkEndCommandBuffer(self.handle)

    def run(self) -> None:
        """Submits, and waits with the GIL released. The binding's wrappers would double the cost."""
        device, fence = self.device.handle, self._fence
        try:
            self.device.submit(self.submission, fence[0])
            check(vk.lib.vkWaitForFences(device, 1, fence, True, FOR_EVER))
        except KeyboardInterrupt:
            # What was perhaps submitted must not outlive its memory.
            self.device.drain()
            raise
        check(vk.lib.vkResetFences(device, 1, fence))

    def _barrier(self, before: int, after: int, memory: Handle) -> None:
        none = vk.ffi.NULL
        vk.lib.vkCmdPipelineBarrier(
            self.handle, before, after, 0, 1, vk.ffi.addressof(memory), 0, none, 0, none
        )
