"""An image loaded onto a device, and the scratch memory and recorded commands of its runs."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import vulkan as vk

from nnapy.compiler.faults import Fault
from nnapy.drivers.vulkan.api import Handle
from nnapy.drivers.vulkan.constants import resident
from nnapy.drivers.vulkan.device import COMPUTE, Address, Commands, Device
from nnapy.drivers.vulkan.image import Image, Space
from nnapy.drivers.vulkan.memory import Allocation, Use
from nnapy.drivers.vulkan.pipelines import Pipelines
from nnapy.drivers.weights import Weights
from nnapy.graph import Array

KEPT_RECORDINGS = 16


class Region(NamedTuple):
    """An argument that the device can reach where it is."""

    allocation: Allocation
    offset: int
    # Whether shaders can work on it there, or it must be copied to or from the device's own memory.
    is_direct: bool


# An array is bytes that pass through staging memory. None is an argument that is absent, or not wanted.
Place: TypeAlias = Region | Array | None


class Route(NamedTuple):
    """Where the shaders find each space, and the copies that bring arguments there and back."""

    spaces: dict[int, Address]
    # The source, the destination and the length.
    uploads: list[tuple[Address, Address, int]]
    downloads: list[tuple[Address, Address, int]]


class Executable:
    """Shared by every run."""

    def __init__(
        self, device: Device, image: Image, weights: Weights, pipelines: Pipelines | None = None
    ) -> None:
        self.device = device
        self.pipelines = pipelines or Pipelines(device, image.codes, image.pipeline_cache)
        self.constants = resident(device, weights)
        self.image = image._replace(constants=[], pipeline_cache=b"")
        self.input_count = len(image.argument_bytes) - len(image.output_shapes)
        # Appending and popping are atomic, so threads share this without a lock.
        self._idle: list[Workspace] = []

    def run(self, places: Sequence[Place], seconds: Array | None = None) -> Fault | None:
        """Runs on the inputs and then the outputs in `places`.

        Each launch's time is added to `seconds`, if that is given.
        """
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self)
        fault = workspace.run(self, places, seconds)
        self._idle.append(workspace)
        return fault


class Workspace:
    """An arena, staging memory and command buffers, for one run at a time."""

    def __init__(self, loaded: Executable) -> None:
        self._device, self._sizes = loaded.device, loaded.image.argument_bytes
        self._arena = self._device.allocate(loaded.image.arena_bytes, Use.DEVICE)
        self._fault = self._device.allocate(4 * len(Fault._fields), Use.DOWNLOAD)
        self._own: dict[tuple[int, Use], Allocation] = {}
        # By where the arguments lie. They keep no argument alive: a freed one's serial never comes again.
        self._recordings: dict[tuple[object, ...], Commands] = {}

    def run(self, loaded: Executable, places: Sequence[Place], seconds: Array | None) -> Fault | None:
        self._fault.bytes[:] = 0
        staged = [(n, p) for n, p in enumerate(places) if self._sizes[n] and isinstance(p, np.ndarray)]
        for slot, data in staged:
            if slot < loaded.input_count:
                self._memory(slot, Use.UPLOAD).bytes[:] = data[: self._sizes[slot]]
        if seconds is None:
            self._recording(loaded, places).run()
        else:
            self._run_timed(loaded, places, seconds)
        if self._fault.bytes.any():
            return Fault(*self._fault.bytes.view(np.int32).tolist())
        for slot, data in staged:
            if slot >= loaded.input_count:
                data[: self._sizes[slot]] = self._memory(slot, Use.DOWNLOAD).bytes
        return None

    def _memory(self, slot: int, use: Use) -> Allocation:
        if (slot, use) not in self._own:
            self._own[slot, use] = self._device.allocate(self._sizes[slot], use)
        return self._own[slot, use]

    def _recording(self, loaded: Executable, places: Sequence[Place]) -> Commands:
        key = tuple([(p.allocation.serial, p.offset) if isinstance(p, Region) else None for p in places])
        commands = self._recordings.pop(key, None) or self._record(loaded, places, Commands(self._device))
        self._recordings[key] = commands
        if len(self._recordings) > KEPT_RECORDINGS:
            del self._recordings[next(iter(self._recordings))]
        return commands

    def _route(self, loaded: Executable, places: Sequence[Place]) -> Route:
        uploads, downloads = [], []
        spaces: dict[int, Address] = {
            **dict(enumerate(loaded.constants, Space.ARGUMENTS + len(self._sizes))),
            Space.ARENA: (self._arena, 0),
            Space.FAULT: (self._fault, 0),
        }
        for slot, (place, nbytes) in enumerate(zip(places, self._sizes, strict=True)):
            if not nbytes:
                continue
            is_input = slot < loaded.input_count
            if not isinstance(place, Region):
                place = Region(
                    self._memory(slot, Use.UPLOAD if is_input else Use.DOWNLOAD), 0, self._device.is_unified
                )
            outer = inner = place.allocation, place.offset
            if not place.is_direct:
                inner = self._memory(slot, Use.DEVICE), 0
                if is_input:
                    uploads.append((outer, inner, nbytes))
                else:
                    downloads.append((inner, outer, nbytes))
            spaces[Space.ARGUMENTS + slot] = inner
        return Route(spaces, uploads, downloads)

    def _record(
        self, loaded: Executable, places: Sequence[Place], commands: Commands, clock: Handle = None
    ) -> Commands:
        """`clock` is a query pool, which takes a timestamp before each dispatch and after the last."""
        image = loaded.image
        spaces, uploads, downloads = self._route(loaded, places)
        uses = [
            (code, [(spaces[space][0].buffer, spaces[space][1] + at, nbytes) for space, at, nbytes in bound])
            for code, _, bound in image.launches
        ]
        descriptors = loaded.pipelines.descriptor_sets(commands, uses)

        for copy in uploads:
            commands.copy(*copy)
        if uploads:
            commands.barrier()
        current_stage = 0
        for number, (launch, stage, starts) in enumerate(image.dispatches):
            if stage != current_stage or clock:
                commands.barrier_between_shaders()
            if clock:
                vk.vkCmdWriteTimestamp(commands.handle, COMPUTE, clock, number)
            current_stage = stage
            code, grid, _ = image.launches[launch]
            loaded.pipelines.dispatch(commands, code, descriptors[launch], grid, starts)
        if clock:
            vk.vkCmdWriteTimestamp(commands.handle, COMPUTE, clock, len(image.dispatches))
        if downloads:
            commands.barrier()
        for copy in downloads:
            commands.copy(*copy)
        commands.end()
        return commands

    def _run_timed(self, loaded: Executable, places: Sequence[Place], seconds: Array) -> None:
        device, dispatches = self._device, loaded.image.dispatches
        commands, ticks = Commands(device), np.zeros(len(dispatches) + 1, np.uint64)
        info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=ticks.size)
        clock = commands.make("QueryPool", info)
        vk.vkCmdResetQueryPool(commands.handle, clock, 0, ticks.size)
        self._record(loaded, places, commands, clock).run()
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        vk.vkGetQueryPoolResults(
            device.handle, clock, 0, ticks.size, ticks.nbytes, vk.ffi.from_buffer(ticks), 8, flags
        )
        elapsed = (np.diff(ticks) & (2**device.timestamp_bits - 1)) * (
            device.physical.limits.timestampPeriod / 1e9
        )
        np.add.at(seconds, [dispatch.launch for dispatch in dispatches], elapsed)
