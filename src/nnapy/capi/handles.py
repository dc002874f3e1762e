"""The objects that C code holds.

A handle is a number that is never used twice, so a stale or mistyped one is an error and not a crash.
Objects refer to each other directly, so that handles can be freed in any order.
"""

import itertools
from typing import Any

from nnapy.graph import BadData
from nnapy.graph.errors import UnexpectedNull

# Aligned like the addresses that they pass for, in case a caller keeps tags in the low bits.
_numbers = itertools.count(0x10000, 16)


class Handles(dict[int, Any]):
    """The live objects of one opaque C type."""

    def __init__(self, ctype: str) -> None:
        self.ctype = ctype

    def add(self, held: object) -> int:
        handle = next(_numbers)
        self[handle] = held
        return handle

    def take(self, handle: int) -> Any:
        held = self[handle]
        del self[handle]
        return held

    def __missing__(self, handle: int) -> None:
        if not handle:
            raise UnexpectedNull(f"the {self.ctype} is null")
        raise BadData(f"{handle:#x} is not an {self.ctype}, or it has been freed")


BURSTS = Handles("ANeuralNetworksBurst")
COMPILATIONS = Handles("ANeuralNetworksCompilation")
DESCRIPTIONS = Handles("ANeuralNetworksMemoryDesc")
DEVICES = Handles("ANeuralNetworksDevice")
EVENTS = Handles("ANeuralNetworksEvent")
EXECUTIONS = Handles("ANeuralNetworksExecution")
MEMORIES = Handles("ANeuralNetworksMemory")
MODELS = Handles("ANeuralNetworksModel")
HARDWARE_BUFFERS = Handles("AHardwareBuffer")
NNAPI_HANDLES = (BURSTS, COMPILATIONS, DESCRIPTIONS, DEVICES, EVENTS, EXECUTIONS, MEMORIES, MODELS)
