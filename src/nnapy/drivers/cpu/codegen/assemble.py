"""Compiles a graph to an image: kernels, the table of their calls, the constants and the arena's plan."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from nnapy.compiler.ir.expr import UINT8
from nnapy.compiler.ir.steps import Program
from nnapy.compiler.ir.view import RawBuffer
from nnapy.compiler.lowering import lower
from nnapy.compiler.passes.loops import each_once
from nnapy.compiler.passes.planning import LiveRange, aligned, laid_end_to_end, plan
from nnapy.drivers.cpu import abi
from nnapy.drivers.cpu.codegen.ir import I8
from nnapy.drivers.cpu.codegen.kernels.choose import jobs_of
from nnapy.drivers.cpu.codegen.kernels.job import Job
from nnapy.drivers.cpu.codegen.machine_code import machine_code, module_text
from nnapy.drivers.cpu.codegen.runner import runner
from nnapy.drivers.cpu.codegen.schedule.calls import (
    ALIGNMENT,
    Call,
    Place,
    Slide,
    Task,
    Window,
    schedule,
)
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.codegen.targets.base import Target
from nnapy.drivers.cpu.codegen.vectors.lanes import OVERREAD_BYTES
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.drivers.cpu.image import Image
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph import Array, Graph
from nnapy.hal import Kernel
from nnapy.lazy import cached_attribute


class TableEntry(NamedTuple):
    kernel: str
    job: int
    ranges: tuple[int, ...]
    pointers: list[Place]
    cycles: float = 0


Stages = list[list[list[TableEntry]]]


class Module:
    """The kernels of one image. Those whose text is the same are one function."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._names: dict[str, str] = {}
        self._declarations: set[str] = set()

    def add(self, f: Routine) -> tuple[str, list[Place]]:
        body, pointers = f.finish()
        self._declarations |= f.declarations
        return self._names.setdefault(body, f"k{len(self._names)}"), pointers

    @cached_attribute
    def slide_kernel(self) -> str:
        """Copies upwards from the first byte, so the destination may overlap the source from below."""
        f = Routine(self.target, (), ())
        source, destination = (f.pointer(RawBuffer(UINT8, 0)) for _ in range(2))
        with f.loop(0, f.argument(abi.CallWords.ROWS + 1), ALIGNMENT) as loop:
            f.store(
                f.load(I8.times(ALIGNMENT), f.address(source, loop.index)), f.address(destination, loop.index)
            )
        return self.add(f)[0]

    def text(self) -> str:
        functions = {f"void @{name}(ptr %block, ptr %call)": body for body, name in self._names.items()}
        return module_text(self.target, functions, self._declarations)


def compile_image(graph: Graph, processor: Processor) -> Image:
    """`graph` is static."""
    program, jobs, stages, module = generate(graph, processor)
    code, entries = machine_code(module.target, module.text())
    margin = aligned(max((job.overread for job in jobs), default=0) + OVERREAD_BYTES, ALIGNMENT)
    arguments = [*program.inputs, *program.outputs]
    places = {view.buffer: (abi.Slot.ARGUMENTS + slot, 0) for slot, view in enumerate(arguments) if view}
    temporaries, arena_bytes = _planned(stages)
    places |= {buffer: (abi.Slot.ARENA, margin + offset) for buffer, offset in temporaries.items()}
    # In the order of first use, which is what prefetching counts on.
    used = (buffer for stage in stages for task in stage for entry in task for buffer, _ in entry.pointers)
    offsets, constants = laid_end_to_end(used, ALIGNMENT, margin)
    places |= {buffer: (abi.Slot.CONSTANTS, offset) for buffer, offset in offsets.items()}
    return Image(
        code=code,
        runner=runner(module.target),
        table=_table(stages, entries, places).tobytes(),
        constants=constants,
        arena_bytes=arena_bytes + 2 * margin,
        helpers=max(map(len, stages), default=1) - 1,
        output_shapes=[view.shape for view in program.outputs],
        kernels=[tuple(_described(job)) for job in jobs],
    )


def generate(graph: Graph, processor: Processor) -> tuple[Program, list[Job], Stages, Module]:
    """All but the machine code and the addresses."""
    target = TARGETS[processor.target]
    program = lower(graph, target.byte_type, target.lookup_cost)
    items = jobs_of(program.steps, processor)
    jobs = list(each_once(items))
    is_cold = sum({job.weights: job.weight_bytes for job in jobs}.values()) > processor.second_cache * 3 // 4
    scheduled = schedule(items, processor, is_cold)
    sizes: dict[Job, tuple[set[int], set[int]]] = {job: (set(), set()) for job in jobs}
    for call in (call for stage in scheduled for task in stage for call in task if isinstance(call, Call)):
        for seen, (first, stop) in zip(sizes[call.job], (call.rows, call.columns), strict=True):
            seen.add(stop - first)
    module, kernels = Module(target), {}
    for number, job in enumerate(jobs):
        if sizes[job][0]:
            job.emit(f := Routine(target, *sizes[job], is_cold))
            kernels[job] = (number, *module.add(f))
    return (
        program,
        jobs,
        [[list(_entries(task, kernels, module)) for task in stage] for stage in scheduled],
        module,
    )


def _entries(
    task: Task, kernels: Mapping[Job, tuple[int, str, list[Place]]], module: Module
) -> Iterator[TableEntry]:
    for place, call in enumerate(task):
        if isinstance(call, Slide):
            owner = next(later.job for later in task[place:] if isinstance(later, Call))
            pointers: list[Place] = [(call.window, call.source), (call.window, 0)]
            yield TableEntry(module.slide_kernel, kernels[owner][0], (0, call.nbytes, 0, 0), pointers)
            continue
        number, name, pointers = kernels[call.job]
        homes = ((call.moved.get(buffer, (buffer, 0)), offset) for buffer, offset in pointers)
        yield TableEntry(
            name,
            number,
            (*call.rows, *call.columns),
            [(home, shift + offset) for (home, shift), offset in homes],
            call.cycles,
        )


def _planned(stages: Stages) -> tuple[dict[RawBuffer, int], int]:
    """Shared temporaries live for whole stages. Each task's windows have a region of their own after them."""
    regions: dict[int, dict[RawBuffer, LiveRange]] = defaultdict(dict)
    clock = 0
    for number, stage in enumerate(stages):
        for entry in (entry for task in stage for entry in task):
            clock += 1
            for buffer, _ in entry.pointers:
                if buffer.is_temporary:
                    region, time = (buffer.task, clock) if isinstance(buffer, Window) else (-1, number)
                    life = regions[region].get(buffer, LiveRange(buffer.nbytes, time, time))
                    regions[region][buffer] = life._replace(last=time)
    offsets: dict[RawBuffer, int] = {}
    size = 0
    for _, lifetimes in sorted(regions.items()):
        planned, extent = plan(lifetimes, ALIGNMENT)
        offsets |= {buffer: size + offset for buffer, offset in planned.items()}
        size += extent
    return offsets, size


def _table(stages: Stages, entries: Mapping[str, int], places: Mapping[RawBuffer, tuple[int, int]]) -> Array:
    heads: list[int] = []
    calls: list[int] = []
    start = sum(len(stage) + abi.StageWords.STARTS for stage in stages) + 1
    for stage in stages:
        heads += [len(stage), int(max(sum(entry.cycles for entry in task) for task in stage))]
        for task in stage:
            heads.append(start + len(calls))
            for kernel, job, ranges, pointers, _ in task:
                calls += [abi.CallWords.POINTERS + 2 * len(pointers), entries[kernel], job, *ranges]
                for buffer, offset in pointers:
                    calls += [places[buffer][0], places[buffer][1] + offset]
            calls.append(0)
    return np.array([*heads, 0, *calls], np.int64)


def _described(job: Job) -> Kernel:
    touched = [access.touched(0, job.rows) for access in (job.written(), *job.read())]
    name = f"{job.name} {'×'.join(map(str, job.shape))}"
    return Kernel(
        name, job.step.operands, job.multiply_adds, job.arithmetic, sum(high - low for low, high in touched)
    )
