"""Runs an AArch64 image under qemu-user, as a static ELF file with guard pages between its segments."""

import functools
import math
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from cpu.guarded import GUARD, constants_among_noise, noise, open_lengths

from nnapy.drivers.cpu.abi import Block, Pool, RunStatus, Slot
from nnapy.drivers.cpu.codegen.machine_code import machine_code, module_text
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.image import Openness

PAGE = 4096
READ, WRITE, EXECUTE = 4, 2, 1
WRITEV, EXIT = 66, 93
# mov x8, x3; svc #0; ret
SYSTEM_CALL = struct.pack("<3I", 0xAA0303E8, 0xD4000001, 0xD65F03C0)
# Where the entry point finds its five words. The outputs are given as iovecs.
PARAMETERS = 1 << 22
ENTRY = f"""
%words = load [5 x ptr], ptr inttoptr (i64 {PARAMETERS} to ptr)
%run = extractvalue [5 x ptr] %words, 0
%block = extractvalue [5 x ptr] %words, 1
%system = extractvalue [5 x ptr] %words, 2
%outputs = extractvalue [5 x ptr] %words, 3
%count = extractvalue [5 x ptr] %words, 4
%status = call i32 %run(ptr %block)
call void %system(i64 1, ptr %outputs, ptr %count, i64 {WRITEV})
call void %system(i32 %status, ptr null, ptr null, i64 {EXIT})
unreachable
"""
# The oldest core that has all that the target may use, so that any newer instruction traps.
CORES = {"neon-dot": "cortex-a76", "neon": "cortex-a53", "aarch64": "cortex-a53"}


class Program:
    def __init__(self):
        self.segments, self.free = [], PARAMETERS + GUARD

    def place(self, content, access=READ, at_end=False):
        """The address that `content` gets."""
        padding, start = bytes(-len(content) % PAGE), self.free
        self.segments.append((start, access, padding + content if at_end else content + padding))
        self.free += len(content) + len(padding) + GUARD
        return start + len(padding) * at_end

    def elf(self, entry, parameters):
        segments = [(PARAMETERS, READ, _words(parameters).ljust(PAGE, b"\0")), *self.segments]
        executable, aarch64, loadable = 2, 183, 1
        header = b"\x7fELF\2\1\1".ljust(16, b"\0")
        header += struct.pack(
            "<HHIQQQI6H", executable, aarch64, 1, entry, 64, 0, 0, 64, 56, len(segments), 0, 0, 0
        )
        offset = len(header) + 56 * len(segments)
        offset = first = offset + -offset % PAGE
        for start, access, content in segments:
            header += struct.pack(
                "<II6Q", loadable, access, offset, start, start, len(content), len(content), PAGE
            )
            offset += len(content)
        return b"".join([header.ljust(first, b"\0"), *(content for _, _, content in segments)])


def _words(values):
    return np.array(values, np.int64).tobytes()


@functools.cache
def _entry():
    target = TARGETS["aarch64"]
    return machine_code(target, module_text(target, {"void @start()": ENTRY}, ()))


def run_emulated(target, image, graph, inputs, at_end):
    """The status and the outputs. Nothing can grow in there, so a run that lacks room starts again."""
    openness, lengths = Openness(*image.openness), open_lengths(graph, inputs)
    unknowns = np.array([*lengths, *[0] * (openness.unknowns - len(lengths))], np.int64)
    first = Slot.ARGUMENTS + len(inputs)
    slots = dict(enumerate(range(first, first + len(graph.outputs)))) | dict(openness.found)
    fixed, rooms = list(inputs), np.zeros(openness.slots, np.int64)
    rooms[Slot.ARENA] = image.arena_bytes

    def shape(place):
        return [int(unknowns[~n]) if n < 0 else n for n in image.output_shapes[place]]

    def size(place):
        return math.prod(shape(place)) * graph.results[place].dtype.itemsize

    if openness.gate:
        status, unknowns, *_ = _run_once(target, image, fixed, unknowns, rooms, [], at_end, openness.gate)
        if status:
            return status, []
    for place in slots.keys() - dict(openness.found):
        rooms[first + place] = size(place)
    while True:
        status, found, asked, *contents = _run_once(
            target, image, fixed, unknowns, rooms, slots.values(), at_end
        )
        if status != RunStatus.CRAMPED:
            break
        rooms = np.where(asked < 0, np.maximum(-asked, 2 * rooms), rooms)
    unknowns = found
    outputs = (
        stored[: size(n)].view(graph.results[n].dtype).reshape(shape(n)) for n, stored in enumerate(contents)
    )
    return status, [] if status else list(outputs)


def _run_once(target, image, fixed, unknowns, rooms, wanted, at_end, start=0):
    """The status, the unknowns, the rooms and the wanted slots. The calling thread does every task."""
    qemu = shutil.which("qemu-aarch64") or pytest.skip("needs qemu-aarch64, from Debian's qemu-user")
    program, openness, bases = Program(), Openness(*image.openness), []
    grows = {*range(len(fixed) + 1 + len(image.output_shapes), len(rooms)), *dict(openness.found).values()}
    for slot, room in enumerate(rooms.tolist()):
        if 0 < slot <= len(fixed):
            bases.append(program.place(fixed[slot - 1].tobytes(), READ, at_end))
        else:
            margin = openness.margin * (slot in grows)
            bases.append(
                program.place(noise(room + 2 * margin, at_end).tobytes(), READ | WRITE, at_end) + margin
            )
    content, starts = constants_among_noise(image, at_end)
    constants = program.place(content.tobytes(), READ, at_end)
    block = [0] * Block.BASES + bases + [constants + start for start in starts]
    block[Block.STAGES] = program.place(image.table, READ | WRITE * bool(len(unknowns)))
    block[Block.CURSOR] = block[Block.STAGES] + 8 * start
    block[Block.CODE] = program.place(image.code or SYSTEM_CALL, READ | EXECUTE)
    block[Block.POOL] = program.place(_words([0] * Pool.WORKERS))
    block[Block.UNKNOWNS] = program.place(unknowns.tobytes(), READ | WRITE)
    block[Block.ROOMS] = program.place(rooms.tobytes(), READ | WRITE)
    parts = [(block[Block.UNKNOWNS], unknowns.nbytes), (block[Block.ROOMS], rooms.nbytes)]
    parts += [(bases[slot], rooms[slot]) for slot in wanted]
    (runner, functions), (entry, starts) = image.runner, _entry()
    parameters = [
        program.place(runner, READ | EXECUTE) + functions["resume"],
        program.place(_words(block), READ | WRITE),
        program.place(SYSTEM_CALL, READ | EXECUTE),
        program.place(_words(parts)),
        len(parts),
    ]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as written:
        path = Path(folder, "image")
        path.write_bytes(program.elf(program.place(entry, READ | EXECUTE) + starts["start"], parameters))
        path.chmod(0o700)
        command = [qemu, "-cpu", CORES[target], path]
        done = subprocess.run(command, stdout=written, stderr=subprocess.PIPE, cwd=folder, timeout=300)
        assert done.returncode >= 0 and not done.stderr, done.stderr.decode()
        written.seek(0)
        unknowns, rooms, *contents = (np.frombuffer(written.read(size), np.uint8) for _, size in parts)
        return done.returncode, unknowns.view(np.int64), rooms.view(np.int64), *contents
