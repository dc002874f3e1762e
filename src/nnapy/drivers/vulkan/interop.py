"""For a program with a Vulkan device of its own: its shaders work in our memory, and we wait on its fences.

Handles are those of the `vulkan` package, and must be of an instance of Vulkan 1.1 or later.
"""

import os
import threading

import vulkan as vk

from nnapy.drivers.vulkan.api import FOR_EVER, Handle, Owner, offered_extensions, translated
from nnapy.drivers.vulkan.memory import Allocation
from nnapy.drivers.vulkan.physical import FENCE_DESCRIPTORS, HOST_MEMORY
from nnapy.graph import BadState
from nnapy.hal import Fence, SharedMemory

_SYNC_FILE = vk.VK_EXTERNAL_FENCE_HANDLE_TYPE_SYNC_FD_BIT


def device_extensions(physical: Handle) -> list[str]:
    """Those to enable when creating the device."""
    return sorted(offered_extensions(physical) & {HOST_MEMORY, FENCE_DESCRIPTORS})


class ImportedBuffer:
    """`buffer` is a VkBuffer of `device` that is `memory` itself. Close it before destroying the device."""

    def __init__(self, physical: Handle, device: Handle, memory: SharedMemory) -> None:
        self._allocation = Allocation.over(physical, device, memory.array)
        self._memory = memory
        self.buffer, self.size = self._allocation.buffer, len(memory)

    def close(self) -> None:
        self._allocation.close()


class ExportedFence(Owner):
    """`handle` is a VkFence for one submission, which `descriptor` turns into a dependency."""

    @translated()
    def __init__(self, physical: Handle, device: Handle) -> None:
        super().__init__(device)
        self.is_sync_file = _exports_sync_files(physical)
        export = vk.VkExportFenceCreateInfo(handleTypes=_SYNC_FILE) if self.is_sync_file else None
        self.handle = self.make("Fence", vk.VkFenceCreateInfo(pNext=export))
        self._is_exported = False

    @translated()
    def descriptor(self) -> int:
        """A descriptor for the caller to close, or -1 if the work is done. Call it once, after submitting."""
        if self._is_exported:
            raise BadState("the fence has already given its descriptor")
        self._is_exported = True
        if self.is_sync_file:
            export = vk.vkGetDeviceProcAddr(self._device, "vkGetFenceFdKHR")
            return int(export(self._device, vk.VkFenceGetFdInfoKHR(fence=self.handle, handleType=_SYNC_FILE)))
        if vk.lib.vkGetFenceStatus(self._device, self.handle) == vk.VK_SUCCESS:
            return -1
        fence = Fence()
        threading.Thread(target=self._relay, args=(fence,), name="nnapy fence", daemon=True).start()
        return os.dup(fence.fileno())

    def _relay(self, fence: Fence) -> None:
        result = vk.lib.vkWaitForFences(self._device, 1, [self.handle], True, FOR_EVER)
        fence.signal(failed=result != vk.VK_SUCCESS)


def _exports_sync_files(physical: Handle) -> bool:
    if FENCE_DESCRIPTORS not in device_extensions(physical):
        return False
    question = vk.VkPhysicalDeviceExternalFenceInfo(handleType=_SYNC_FILE)
    answer = vk.vkGetPhysicalDeviceExternalFenceProperties(physical, question, vk.VkExternalFenceProperties())
    return bool(answer.externalFenceFeatures & vk.VK_EXTERNAL_FENCE_FEATURE_EXPORTABLE_BIT)
