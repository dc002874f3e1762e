"""What a driver implements and receives."""

from nnapy.hal.driver import Driver, Overhead, Performance, PrepareOptions, probed_if
from nnapy.hal.fence import Fence
from nnapy.hal.memory import Buffer, SharedMemory
from nnapy.hal.prepared import Kernel, PreparedModel, Role
from nnapy.hal.request import Argument, OutputShape, Reply, Request, Timing
from nnapy.hal.status import Status
from nnapy.ops.extension import Extension, ExtensionOp, ExtensionType

__all__ = [
    "Argument", "Buffer", "Driver", "Extension", "ExtensionOp", "ExtensionType", "Fence", "Kernel",
    "OutputShape", "Overhead", "Performance", "PrepareOptions", "PreparedModel", "Reply", "Request", "Role",
    "SharedMemory", "Status", "Timing", "probed_if",
]  # fmt: skip
