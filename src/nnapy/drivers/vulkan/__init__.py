"""`nnapy-vulkan`: compiles a graph to compute shaders. Importing this loads nothing of Vulkan."""

from nnapy.graph.errors import UnavailableDevice
from nnapy.hal import Driver, probed_if


# Starting a GPU takes longer than many whole jobs on the CPU, so no default compilation looks for one.
@probed_if(lambda: False)
def discover() -> list[Driver]:
    """One driver for each usable physical device, the best first."""
    try:
        from nnapy.drivers.vulkan.driver import drivers
    except ImportError as error:
        raise UnavailableDevice(f"{error}; `pip install 'nnapy[vulkan]'` adds it") from error
    except OSError as error:
        raise UnavailableDevice("the Vulkan loader, libvulkan.so.1, is not installed") from error
    return drivers()
