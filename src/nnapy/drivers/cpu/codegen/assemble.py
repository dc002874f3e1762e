"""Compiles a graph to an image: kernels, the table of their calls, the constants and the arena's plan."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nnapy.compiler.ir.expr import UINT8
from nnapy.compiler.ir.steps import Measure, Program
from nnapy.compiler.ir.view import RawBuffer
from nnapy.compiler.lowering import lower
from nnapy.compiler.passes.planning import aligned
from nnapy.drivers.cpu import abi
from nnapy.drivers.cpu.codegen.kernels.choose import jobs_of
from nnapy.drivers.cpu.codegen.kernels.job import Job
from nnapy.drivers.cpu.codegen.likeness import Likeness
from nnapy.drivers.cpu.codegen.machine_code import machine_code, module_text
from nnapy.drivers.cpu.codegen.planning import planned
from nnapy.drivers.cpu.codegen.runner import runner
from nnapy.drivers.cpu.codegen.schedule.calls import Call, Task, schedule
from nnapy.drivers.cpu.codegen.schedule.flattening import Label, Steering, flattened
from nnapy.drivers.cpu.codegen.schedule.open_stages import OpenStage, StageRoutine
from nnapy.drivers.cpu.codegen.schedule.sliding import ALIGNMENT, Place, Slide, Window, emit_slide
from nnapy.drivers.cpu.codegen.schedule.steering import steered
from nnapy.drivers.cpu.codegen.table import Stages, TableEntry, table
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.codegen.targets.base import Target
from nnapy.drivers.cpu.codegen.vectors.lanes import OVERREAD_BYTES
from nnapy.drivers.cpu.codegen.vectors.routine import Routine
from nnapy.drivers.cpu.image import Image, Openness
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph import Graph
from nnapy.graph.size import Unknown, is_open, size_of, typical
from nnapy.hal import Kernel
from nnapy.lazy import cached_attribute

# Each job's number, the name of its function, and the pointers that the function takes.
Kernels = Mapping[Job, tuple[int, str, list[Place]]]


class Module:
    """The kernels of one image. Those whose text is the same are one function."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._names: dict[str, str] = {}
        self._alike: dict[Hashable, tuple[dict[RawBuffer, int], str, list[Place]]] = {}
        self._declarations: set[str] = set()

    def add(self, f: Routine) -> tuple[str, list[Place]]:
        body, pointers = f.finish()
        self._declarations |= f.declarations
        return self._names.setdefault(body, f"k{len(self._names)}"), pointers

    def add_once(self, likeness: Likeness, emit: Callable[[], Routine]) -> tuple[str, list[Place]]:
        """Emits only the first of those that are alike."""
        if likeness.key not in self._alike:
            self._alike[likeness.key] = likeness.numbers, *self.add(emit())
        numbers, name, pointers = self._alike[likeness.key]
        own = list(likeness.numbers)
        # A kernel may have made constants of its own.
        return name, [(own[numbers[buffer]] if buffer in numbers else buffer, at) for buffer, at in pointers]

    def add_job(
        self, job: Job, lengths: set[int], widths: set[int], is_cold: bool
    ) -> tuple[str, list[Place]]:
        def emitted() -> Routine:
            job.emit(f := Routine(self.target, lengths, widths, is_cold))
            return f

        if not job.is_generic:
            return self.add(emitted())
        return self.add_once(
            Likeness(type(job), job.step[:3], frozenset(lengths), frozenset(widths)), emitted
        )

    @cached_attribute
    def slide_kernel(self) -> str:
        f = Routine(self.target, (), ())
        source, destination = (f.pointer(RawBuffer(UINT8, 0)) for _ in range(2))
        emit_slide(f, source, destination, f.argument(abi.CallWords.ROWS + 1))
        return self.add(f)[0]

    def text(self) -> str:
        functions = {f"void @{name}(ptr %block, ptr %call)": body for body, name in self._names.items()}
        return module_text(self.target, functions, self._declarations)


class Generated(NamedTuple):
    program: Program
    jobs: list[Job]
    stages: Stages
    module: Module
    unknowns: int


def compile_image(graph: Graph, processor: Processor) -> Image:
    """`graph` has been specialised. Raises NotOpen."""
    program, jobs, stages, module, unknowns = generate(graph, processor)
    code, starts = machine_code(module.target, module.text())
    margin = aligned(max((job.overread for job in jobs), default=0) + OVERREAD_BYTES, ALIGNMENT)
    arguments = [view and view.buffer for view in (*program.inputs, *program.outputs)]
    places, arena_bytes, slots = planned(stages, arguments, margin)
    # In the order of first use, which is what prefetching counts on.
    used = (buffer for stage in stages for task in stage for entry in task for buffer in entry.buffers())
    constants = [buffer for buffer in dict.fromkeys(used) if buffer.value is not None]
    places |= {buffer: (slot, 0) for slot, buffer in enumerate(constants, slots)}
    words, first_alone = table(stages, starts, places)
    first = next(iter(program.steps), None)
    openness = Openness(
        unknowns=unknowns,
        slots=slots,
        kept=[slot for buffer, (slot, _) in places.items() if buffer.is_kept and slot != abi.Slot.ARENA],
        found=[(n, places[view.buffer][0]) for n, view in enumerate(program.outputs) if view.buffer.is_kept],
        margin=margin,
        gate=first_alone if isinstance(first, Measure) and not first.read else 0,
    )
    return Image(
        code=code,
        runner=runner(module.target),
        table=words.tobytes(),
        constants=[buffer.data.view(UINT8) for buffer in constants],
        overread=margin if any(job.overreads_constant for job in jobs) else OVERREAD_BYTES,
        arena_bytes=arena_bytes,
        helpers=max(map(len, stages), default=1) - 1,
        output_shapes=program.output_shapes,
        kernels=[tuple(_described(job)) for job in jobs],
        openness=tuple(openness),
    )


def generate(graph: Graph, processor: Processor) -> Generated:
    """All but the machine code and the addresses."""
    target = TARGETS[processor.target]
    program = lower(graph, target.byte_type, target.lookup_cost)
    lines, unknowns = flattened(program, functools.partial(jobs_of, processor=processor))
    jobs = [line for line in lines if isinstance(line, Job)]
    is_cold = sum({job.weights: job.weight_bytes for job in jobs}.values()) > processor.second_cache * 3 // 4
    scheduled = list(schedule(lines, processor, is_cold))
    shares: dict[Job, tuple[set[int], set[int]]] = {job: (set(), set()) for job in jobs}
    for stage in scheduled:
        if isinstance(stage, OpenStage):
            shares |= {job: stage.shares(job) for job in stage.jobs}
        for call in itertools.chain(*stage) if isinstance(stage, list) else ():
            if isinstance(call, Call):
                for seen, (first, stop) in zip(shares[call.job], (call.rows, call.columns), strict=True):
                    seen.add(stop - first)
    module, kernels = Module(target), {}
    for number, job in enumerate(jobs):
        if shares[job][0]:
            kernels[job] = (number, *module.add_job(job, *shares[job], is_cold))
    return Generated(program, jobs, _stages(scheduled, kernels, module), module, unknowns)


def _stages(
    scheduled: Sequence[list[Task] | OpenStage | Label | Steering], kernels: Kernels, module: Module
) -> Stages:
    numbers = itertools.accumulate(not isinstance(stage, Label) for stage in scheduled)
    targets = {label: int(n) for label, n in zip(scheduled, numbers, strict=True) if isinstance(label, Label)}
    stages: Stages = []
    for stage in scheduled:
        if isinstance(stage, list):
            stages.append([list(_entries(task, kernels, module)) for task in stage])
        elif isinstance(stage, OpenStage):
            stages.append(list(_open_tasks(stage, kernels, module)))
        elif not isinstance(stage, Label):
            name, pointers = module.add(steered(stage, module.target))
            number, target = (
                (stage.number, None) if isinstance(stage, Measure) else (0, targets[stage.target])
            )
            stages.append(
                [[TableEntry(name, 0, (number, 0, 0, 0), pointers, module.target.costs.call, target)]]
            )
    return stages


def _open_tasks(stage: OpenStage, kernels: Kernels, module: Module) -> Iterator[list[TableEntry]]:
    own, tasks = [kernels[job] for job in stage.jobs], stage.stage.tasks
    taken = [pointers for _, _, pointers in own]
    name, _ = module.add_once(Likeness(stage.outline, taken), functools.partial(StageRoutine, stage, taken))
    cycles = sum(job.cycles + job.call_cycles for job in stage.jobs) / tasks
    for task in range(tasks):
        size = size_of(Unknown(-1, 0, 1))
        windows = {buffer: Window(task, size) for buffer in stage.private}
        inner = tuple(
            TableEntry(
                kernel, number, (0, 0, 0, 0), [(windows.get(buffer, buffer), at) for buffer, at in pointers]
            )
            for number, kernel, pointers in own
        )
        yield [TableEntry(name, own[0][0], (task, tasks, 0, 0), [], cycles, inner=inner)]


def _entries(task: Task, kernels: Kernels, module: Module) -> Iterator[TableEntry]:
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


def _described(job: Job) -> Kernel:
    """At typical sizes."""
    spans = (min(typical(a.extent + (job.rows - 1) * a.step), typical(a.buffer.nbytes)) for a in job.touched)
    name = f"{job.name} {'×'.join('?' if is_open(length) else str(length) for length in job.shape)}"
    return Kernel(name, job.step.operands, job.multiply_adds, job.arithmetic, sum(spans))
