"""The Vulkan instance, the errors of the binding as ours, and the lifetime of handles."""

import functools
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import vulkan as vk

from nnapy.graph import Error, OpFailed
from nnapy.graph.errors import (
    DeadObject,
    ResourceExhaustedPersistent,
    ResourceExhaustedTransient,
    UnavailableDevice,
)

# A handle or a structure of the binding.
Handle: TypeAlias = Any

VULKAN_1_2, VULKAN_1_3 = vk.VK_MAKE_VERSION(1, 2, 0), vk.VK_MAKE_VERSION(1, 3, 0)
FOR_EVER = 2**64 - 1

_ERRORS: dict[type, tuple[type[Error], str]] = {
    vk.VkErrorDeviceLost: (DeadObject, "the GPU was lost"),
    vk.VkErrorOutOfDeviceMemory: (ResourceExhaustedTransient, "the GPU is out of memory"),
    vk.VkErrorOutOfHostMemory: (ResourceExhaustedTransient, "Vulkan is out of host memory"),
    vk.VkErrorTooManyObjects: (ResourceExhaustedPersistent, "the GPU allows no more allocations"),
    vk.VkErrorIncompatibleDriver: (UnavailableDevice, "no Vulkan driver is installed"),
    vk.VkErrorInitializationFailed: (UnavailableDevice, "no Vulkan driver could start a device"),
}


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except (vk.VkError, vk.VkException) as error:
        kind, message = _ERRORS.get(type(error), (OpFailed, f"Vulkan answered {type(error).__name__}"))
        raise kind(message) from error


def check(result: int) -> None:
    """For a call made straight to the library."""
    if result:
        raise vk.exception_codes[result]


@functools.cache
def instance() -> tuple[Handle, int]:
    """The one instance, and the process that it works in."""
    application = vk.VkApplicationInfo(pEngineName="nnapy", apiVersion=VULKAN_1_3)
    return vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None), os.getpid()


def is_forked() -> bool:
    return instance()[1] != os.getpid()


def check_not_forked() -> None:
    if is_forked():
        raise UnavailableDevice("Vulkan was started before this process forked, and works only in the parent")


def properties(physical: Handle, structure: Handle) -> Handle:
    """`structure`, filled in by the physical device."""
    vk.vkGetPhysicalDeviceProperties2(physical, vk.VkPhysicalDeviceProperties2(pNext=structure))
    return structure


def offered_extensions(physical: Handle) -> set[str]:
    return {each.extensionName for each in vk.vkEnumerateDeviceExtensionProperties(physical, None)}


class Owner:
    """Destroys the objects that it makes on a device when it is collected, the last made first."""

    def __init__(self, device: Handle) -> None:
        self._device = device
        self._made: list[tuple[Callable[..., None], Handle]] = []
        self._finalizer = weakref.finalize(self, _destroy, device, self._made)
        self._finalizer.atexit = False

    def make(self, kind: str, info: Handle) -> Handle:
        """Calls vkCreate<kind>."""
        return self.adopt(
            getattr(vk, f"vkCreate{kind}")(self._device, info, None), getattr(vk, f"vkDestroy{kind}")
        )

    def adopt(self, handle: Handle, destroy: Callable[..., None]) -> Handle:
        self._made.append((destroy, handle))
        return handle

    def close(self) -> None:
        self._finalizer()


def _destroy(device: Handle, made: list[tuple[Callable[..., None], Handle]]) -> None:
    while made and not is_forked():
        destroy, handle = made.pop()
        destroy(device, handle, None)
