"""Runs an AArch64 image under qemu-user, as a static ELF file with guard pages between its segments."""

import functools
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from cpu.guarded import GUARD, is_written, slots

from nnapy.drivers.cpu.abi import Block, Pool, Slot
from nnapy.drivers.cpu.codegen.machine_code import machine_code, module_text
from nnapy.drivers.cpu.codegen.targets import TARGETS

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
        offset = PAGE
        for start, access, content in segments:
            header += struct.pack(
                "<II6Q", loadable, access, offset, start, start, len(content), len(content), PAGE
            )
            offset += len(content)
        return b"".join([header.ljust(PAGE, b"\0"), *(content for _, _, content in segments)])


def _words(values):
    return np.array(values, np.int64).tobytes()


@functools.cache
def _entry():
    target = TARGETS["aarch64"]
    return machine_code(target, module_text(target, {"void @start()": ENTRY}, ()))


def run_emulated(target, image, inputs, output_types, at_end):
    """The status and the outputs. The pool is empty, so that the calling thread does every task."""
    qemu = shutil.which("qemu-aarch64") or pytest.skip("needs qemu-aarch64, from Debian's qemu-user")
    program, arrays = Program(), slots(image, inputs, output_types, is_nan=at_end)
    bases = [
        program.place(array.tobytes(), READ | WRITE * is_written(slot, inputs), at_end)
        for slot, array in enumerate(arrays)
    ]
    block = [0] * Block.BASES + bases
    block[Block.STAGES] = program.place(image.table)
    block[Block.CODE] = program.place(image.code or SYSTEM_CALL, READ | EXECUTE)
    block[Block.POOL] = program.place(_words([0] * Pool.WORKERS))
    first = Slot.ARGUMENTS + len(inputs)
    outputs, (runner, functions), (entry, starts) = arrays[first:], image.runner, _entry()
    parameters = [
        program.place(runner, READ | EXECUTE) + functions["run"],
        program.place(_words(block), READ | WRITE),
        program.place(SYSTEM_CALL, READ | EXECUTE),
        program.place(
            _words([(base, array.nbytes) for base, array in zip(bases[first:], outputs, strict=True)])
        ),
        len(outputs),
    ]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as written:
        path = Path(folder, "image")
        path.write_bytes(program.elf(program.place(entry, READ | EXECUTE) + starts["start"], parameters))
        path.chmod(0o700)
        command = [qemu, "-cpu", CORES[target], path]
        done = subprocess.run(command, stdout=written, stderr=subprocess.PIPE, cwd=folder, timeout=300)
        assert done.returncode >= 0 and not done.stderr, done.stderr.decode()
        written.seek(0)
        return done.returncode, [
            np.frombuffer(written.read(a.nbytes), a.dtype).reshape(a.shape) for a in outputs
        ]
