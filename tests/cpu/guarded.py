"""Runs an image with every buffer against a guard page, and all scratch memory full of noise."""

import ctypes
import mmap

import numpy as np

from nnapy.drivers.cpu.abi import Block, RunStatus, StageWords
from nnapy.drivers.cpu.executable import Executable, Workspace
from nnapy.drivers.cpu.native import address
from nnapy.drivers.weights import WeightPack, Weights
from nnapy.hal.memory import CACHE_LINE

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


def open_lengths(graph, inputs):
    pairs = zip(graph.parameters, inputs, strict=True)
    return [n for x, array in pairs for own, n in zip(x.shape, array.shape, strict=True) if own is None]


def noisy(shape, dtype, is_nan):
    return noise(np.empty(shape, dtype).nbytes, is_nan).view(dtype).reshape(shape)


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


def constants_among_noise(image, is_nan):
    """Their bytes, and where each starts. In a pack, anything may lie next to one."""
    around, parts, starts, size = noise(image.overread, is_nan), [], [], image.overread
    for constant in image.constants:
        parts += [constant, np.zeros(-len(constant) % CACHE_LINE, np.uint8), around]
        starts.append(size)
        size += sum(map(len, parts[-3:]))
    return np.concatenate([around, *parts]), starts


def with_tasks_reversed(image):
    """On one thread, last task first: a task that leans on another of its stage then goes wrong."""
    table, place = np.frombuffer(image.table, np.int64).copy(), 0
    while count := table[place]:
        starts = table[place + StageWords.STARTS :][:count]
        starts[:] = starts[::-1].copy()
        place += count + StageWords.STARTS
    return image._replace(table=table.tobytes(), helpers=0)


class GuardedWorkspace(Workspace):
    """Each slot grows to just what it needs."""

    at_end = False

    def room_for(self, nbytes):
        margin = self._openness.margin
        return guarded(noise(nbytes + 2 * margin, self.at_end), self.at_end, True)[margin : margin + nbytes]


def run_natively(image, graph, inputs, at_end):
    """The status and the outputs. A bad index raises its error."""
    content, starts = constants_among_noise(image, at_end)
    places = [(0, start, start + len(each)) for start, each in zip(starts, image.constants, strict=True)]
    loaded = Executable(image, Weights([WeightPack(guarded(content, at_end, False))], places, []))
    workspace = GuardedWorkspace(loaded)
    workspace.at_end = at_end
    shapes = workspace.admitted(open_lengths(graph, inputs))
    if shapes is None:
        return RunStatus.UNMET, []
    pairs = zip(shapes, graph.results, strict=True)
    outputs = [
        guarded(noisy(0 if shape is None else shape, x.dtype, at_end), at_end, True) for shape, x in pairs
    ]
    arena = guarded(noise(image.arena_bytes, at_end), at_end, True)
    fixed = [guarded(array, at_end, False) for array in inputs]
    for slot, array in enumerate([arena, *fixed, *outputs]):
        workspace.block[Block.BASES + slot] = address(array)
    status = workspace.finish(loaded.pool.run(workspace.argument))
    if status == RunStatus.BAD_INDEX:
        raise workspace.fault().error(graph)
    return status, outputs if status else workspace.with_found(outputs)
