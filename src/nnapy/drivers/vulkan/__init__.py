"""`nnapy-vulkan`: compiles a graph to compute shaders. Importing this loads nothing of Vulkan."""

import os

from nnapy.graph.errors import UnavailableDevice
from nnapy.hal import Driver, probed_if

# What the kernel offers for NVIDIA, Arm's Mali driver, Adreno and WSL. All others have a render node.
_VENDOR_NODES = ("/dev/nvidiactl", "/dev/mali0", "/dev/kgsl-3d0", "/dev/dxg")
_FIRST_RENDER_NODE = "/dev/dri/renderD128"


def _has_gpu() -> bool:
    return any(os.access(node, os.R_OK | os.W_OK) for node in (_FIRST_RENDER_NODE, *_VENDOR_NODES))


@probed_if(_has_gpu)
def discover() -> list[Driver]:
    """One driver for each usable physical device, the best first."""
    try:
        from nnapy.drivers.vulkan.driver import drivers
    except ImportError as error:
        raise UnavailableDevice(f"{error}; `pip install 'nnapy[vulkan]'` adds it") from error
    except OSError as error:
        raise UnavailableDevice("the Vulkan loader, libvulkan.so.1, is not installed") from error
    return drivers()
