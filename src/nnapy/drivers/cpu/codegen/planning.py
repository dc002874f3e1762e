"""Gives each buffer of a call table a slot and an offset."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from nnapy.compiler.ir.view import RawBuffer
from nnapy.compiler.passes.planning import LiveRange, plan
from nnapy.drivers.cpu import abi
from nnapy.drivers.cpu.codegen.schedule.sliding import ALIGNMENT, Window
from nnapy.drivers.cpu.codegen.table import Stages
from nnapy.graph.size import is_open, typical

SHARED = -1


class MemoryPlan(NamedTuple):
    places: dict[RawBuffer, tuple[int, int]]
    arena_bytes: int
    slots: int


def planned(stages: Stages, arguments: list[RawBuffer | None], margin: int) -> MemoryPlan:
    """Temporaries of known size share the arena. The others share slots that grow, one at a time."""
    places = {buffer: (slot, 0) for slot, buffer in enumerate(arguments, abi.Slot.ARGUMENTS) if buffer}
    size, slots = margin, abi.Slot.ARGUMENTS + len(arguments)
    for _, found in sorted(_lifetimes(stages).items()):
        lifetimes = {buffer: life for buffer, life in found.items() if buffer not in places}
        # What is external and no argument is a loop's port.
        apart = {
            buffer: life for buffer, life in lifetimes.items() if buffer.external or is_open(buffer.size)
        }
        offsets, extent = plan({b: life for b, life in lifetimes.items() if b not in apart}, ALIGNMENT)
        numbers = _slot_numbers(apart)
        places |= {buffer: (abi.Slot.ARENA, size + offset) for buffer, offset in offsets.items()}
        places |= {buffer: (slots + number, 0) for buffer, number in numbers.items()}
        size, slots = size + extent, slots + len(set(numbers.values()))
    return MemoryPlan(places, size + margin, slots)


def _lifetimes(stages: Stages) -> dict[int, dict[RawBuffer, LiveRange]]:
    """Shared temporaries live for whole stages. Each task's windows have a region of their own."""
    regions: dict[int, dict[RawBuffer, LiveRange]] = defaultdict(dict)
    clock = 0
    for number, stage in enumerate(stages):
        for entry in (entry for task in stage for entry in task):
            clock += 1
            for buffer in entry.buffers():
                if buffer.value is None:
                    region, time = (buffer.task, clock) if isinstance(buffer, Window) else (SHARED, number)
                    life = regions[region].get(
                        buffer.home, LiveRange(typical(buffer.home.nbytes), time, time)
                    )
                    regions[region][buffer.home] = life._replace(last=time)
            if entry.target is not None and entry.target <= number:
                # What a loop finds on entry, each of its turns needs.
                for buffer, life in regions[SHARED].items():
                    if life.first < entry.target <= life.last:
                        regions[SHARED][buffer] = life._replace(last=number)
    return regions


def _slot_numbers(lifetimes: Mapping[RawBuffer, LiveRange]) -> dict[RawBuffer, int]:
    """Each takes the free slot that is nearest its size."""
    slots: list[LiveRange] = []
    numbers = {}
    for buffer, life in sorted(lifetimes.items(), key=lambda item: item[1].first):
        free = [number for number, held in enumerate(slots) if held.last < life.first and not buffer.external]
        number = min(free, key=lambda number: abs(slots[number].nbytes - life.nbytes), default=len(slots))
        nbytes = max([life.nbytes, *(held.nbytes for held in slots[number : number + 1])])
        slots[number : number + 1] = [
            LiveRange(nbytes, life.first, abi.NEVER if buffer.external else life.last)
        ]
        numbers[buffer] = number
    return numbers
