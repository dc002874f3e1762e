"""NNAPI's objects: models, compilations, executions, events, memory and devices."""

from typing import TYPE_CHECKING

from nnapy.lazy import exporter

if TYPE_CHECKING:
    from nnapy.runtime.compilation import Compilation as Compilation
    from nnapy.runtime.compilation import Mode as Mode
    from nnapy.runtime.compilation import refusals as refusals
    from nnapy.runtime.discovery import device as device
    from nnapy.runtime.discovery import devices as devices
    from nnapy.runtime.discovery import unavailable_drivers as unavailable_drivers
    from nnapy.runtime.event import Event as Event
    from nnapy.runtime.execution import Duration as Duration
    from nnapy.runtime.execution import Execution as Execution
    from nnapy.runtime.execution.burst import Burst as Burst
    from nnapy.runtime.memory import Memory as Memory
    from nnapy.runtime.memory.description import MemoryDescription as MemoryDescription
    from nnapy.runtime.memory.hardware_buffer import HardwareBuffer as HardwareBuffer
    from nnapy.runtime.memory.hardware_buffer import Usage as Usage
    from nnapy.runtime.model import Model as Model
else:
    __getattr__ = exporter(__name__, {
        "nnapy.runtime.execution.burst": ["Burst"],
        "nnapy.runtime.compilation": ["Compilation", "Mode", "refusals"],
        "nnapy.runtime.discovery": ["device", "devices", "unavailable_drivers"],
        "nnapy.runtime.event": ["Event"],
        "nnapy.runtime.execution": ["Duration", "Execution"],
        "nnapy.runtime.memory.hardware_buffer": ["HardwareBuffer", "Usage"],
        "nnapy.runtime.memory": ["Memory"],
        "nnapy.runtime.memory.description": ["MemoryDescription"],
        "nnapy.runtime.model": ["Model"],
    })  # fmt: skip
