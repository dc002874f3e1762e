"""Runs an image with every buffer against a guard page, and all scratch memory full of noise."""

import ctypes
import mmap

import numpy as np

from nnapy.drivers.cpu.abi import Block, RunStatus, Slot, StageWords
from nnapy.drivers.cpu.executable import Executable, Workspace
from nnapy.drivers.cpu.native import address

# Wide enough that a stride of a whole row does not clear it.
GUARD = 1 << 20
_libc = ctypes.CDLL(None)


def noise(nbytes, is_nan):
    """All ones is NaN in floats of any width."""
    return (
        np.full(nbytes, 255, np.uint8)
        if is_nan
        else np.frombuffer(np.random.default_rng(0).bytes(nbytes), "u1")
    )


def slots(image, inputs, output_types, is_nan):
    """What each slot of the control block holds before a run, in their order."""
    outputs = [
        noise(np.empty(shape, dtype).nbytes, is_nan).view(dtype).reshape(shape)
        for shape, dtype in zip(image.output_shapes, output_types, strict=True)
    ]
    return [noise(image.arena_bytes, is_nan), np.concatenate(image.constants), *inputs, *outputs]


def is_written(slot, inputs):
    return slot == Slot.ARENA or slot >= Slot.ARGUMENTS + len(inputs)


def guarded(array, at_end, writable):
    size = array.nbytes + -array.nbytes % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * GUARD, flags=mmap.MAP_PRIVATE), np.uint8)
    start = GUARD + (size - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    for first, length, access in (
        (0, len(memory), 0),
        (GUARD, size, mmap.PROT_READ | mmap.PROT_WRITE * writable),
    ):
        assert _libc.mprotect(ctypes.c_void_p(address(memory) + first), ctypes.c_size_t(length), access) == 0
    return copy


def with_tasks_reversed(image):
    """On one thread, last task first: a task that leans on another of its stage then goes wrong."""
    table, place = np.frombuffer(image.table, np.int64).copy(), 0
    while count := table[place]:
        starts = table[place + StageWords.STARTS :][:count]
        starts[:] = starts[::-1].copy()
        place += count + StageWords.STARTS
    return image._replace(table=table.tobytes(), helpers=0)


def run_natively(image, inputs, output_types, at_end, graph=None):
    """The status and the outputs. Given the graph, a bad index raises its error."""
    loaded = Executable(image)
    workspace = Workspace(loaded, len(inputs) + len(output_types))
    arrays = [
        guarded(array, at_end, is_written(slot, inputs))
        for slot, array in enumerate(slots(image, inputs, output_types, is_nan=at_end))
    ]
    workspace.block[Block.BASES :] = [address(array) for array in arrays]
    status = workspace.finish(loaded.pool.run(workspace.argument))
    if graph and status == RunStatus.BAD_INDEX:
        raise workspace.fault().error(graph)
    return status, arrays[Slot.ARGUMENTS + len(inputs) :]
