"""`nnapy-vulkan`: compiles a graph to compute shaders. Importing this loads nothing of Vulkan."""

import os

from nnapy.graph.errors import UnavailableDevice
from nnapy.hal import Driver, probed_if

# What the kernel offers for NVIDIA, Arm's Mali driver, Adreno and WSL. All others have a render node.
_VENDOR_NODES = ("/dev/nvidiactl", "/dev/mali0", "/dev/kgsl-3d0", "/dev/dxg")
# A container may be given any one of the host's.
_RENDER_FOLDER = "/dev/dri"


def _has_gpu() -> bool:
    names = os.listdir(_RENDER_FOLDER) if os.access(_RENDER_FOLDER, os.R_OK) else []
    render_nodes = [os.path.join(_RENDER_FOLDER, name) for name in names if name.startswith("renderD")]
    return any(os.access(node, os.R_OK | os.W_OK) for node in (*render_nodes, *_VENDOR_NODES))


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
