"""Buffers, each with memory of its own or over a mapping of the host's."""

import itertools
import mmap
from enum import Enum
from typing import Self

import numpy as np
import vulkan as vk

from nnapy.compiler.passes.planning import aligned
from nnapy.drivers.sharing import Index
from nnapy.drivers.vulkan.api import Handle, Owner, properties, translated
from nnapy.graph import Array
from nnapy.graph.errors import ResourceExhaustedPersistent, Unmappable

_LOCAL, _CACHED = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
_MAPPED = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_USAGE = (
    vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)
_HOST_POINTER = vk.VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT
_serials = itertools.count()


class Use(Enum):
    """The properties that the memory should have, and then those that will do."""

    DEVICE = (_LOCAL,)
    UPLOAD = (_MAPPED,)
    DOWNLOAD = (_MAPPED | _CACHED, _MAPPED)


class Allocation(Owner):
    """`buffer` is a VkBuffer for shaders and copies. `bytes` is the host's view, unless the use is DEVICE."""

    bytes: Array
    # If it holds constants: where each starts, by its digest.
    index: Index

    def __init__(self, physical: Handle, device: Handle, nbytes: int, use: Use, pointer: int = 0) -> None:
        super().__init__(device)
        # Unlike a handle, never used again.
        self.serial, self.nbytes = next(_serials), nbytes
        external = vk.VkExternalMemoryBufferCreateInfo(handleTypes=_HOST_POINTER) if pointer else None
        size = max(nbytes, 1)
        most = properties(physical, vk.VkPhysicalDeviceMaintenance3Properties()).maxMemoryAllocationSize
        if size > most:
            raise ResourceExhaustedPersistent(f"{size} bytes are needed at once, and the GPU allows {most}")
        self.buffer = self.make("Buffer", vk.VkBufferCreateInfo(pNext=external, size=size, usage=_USAGE))
        needs = vk.vkGetBufferMemoryRequirements(device, self.buffer)
        allowed, source = needs.memoryTypeBits, None
        if pointer:
            address = vk.ffi.cast("void*", pointer)
            query = vk.vkGetDeviceProcAddr(device, "vkGetMemoryHostPointerPropertiesEXT")
            found = query(device, _HOST_POINTER, address, vk.VkMemoryHostPointerPropertiesEXT())
            allowed &= found.memoryTypeBits if needs.size <= size else 0
            source = vk.VkImportMemoryHostPointerInfoEXT(handleType=_HOST_POINTER, pHostPointer=address)
        kind = _memory_type(physical, allowed, use)
        info = vk.VkMemoryAllocateInfo(
            pNext=source, allocationSize=max(needs.size, size), memoryTypeIndex=kind
        )
        memory = self.adopt(vk.vkAllocateMemory(device, info, None), vk.vkFreeMemory)
        vk.vkBindBufferMemory(device, self.buffer, memory, 0)
        if use is not Use.DEVICE and not pointer:
            self.bytes = np.frombuffer(vk.vkMapMemory(device, memory, 0, size, 0), np.uint8)[:nbytes]

    @classmethod
    def over(cls, physical: Handle, device: Handle, data: Array) -> Self:
        """A buffer that is the very pages of the bytes `data`. It must be destroyed before they are freed."""
        limits = properties(physical, vk.VkPhysicalDeviceExternalMemoryHostPropertiesEXT())
        imports_pages = 0 < limits.minImportedHostPointerAlignment <= mmap.PAGESIZE
        if not imports_pages or not data.flags.writeable:
            raise Unmappable("the GPU imports no memory by the page, or this memory is read-only")
        offset = page_offset(data)
        nbytes = aligned(offset + len(data), mmap.PAGESIZE)
        with translated():
            return cls(physical, device, nbytes, Use.DOWNLOAD, data.ctypes.data - offset)


def page_offset(data: Array) -> int:
    return data.ctypes.data % mmap.PAGESIZE


def _memory_type(physical: Handle, allowed: int, use: Use) -> int:
    """Vulkan lists the types so that the first match is the best."""
    memory = vk.vkGetPhysicalDeviceMemoryProperties(physical)
    for wanted, number in itertools.product(use.value, range(memory.memoryTypeCount)):
        if allowed >> number & 1 and memory.memoryTypes[number].propertyFlags & wanted == wanted:
            return int(number)
    raise Unmappable("the GPU has no kind of memory that suits this buffer")
