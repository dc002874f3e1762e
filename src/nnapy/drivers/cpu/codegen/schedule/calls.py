"""Spells stages out as lists of calls. Kernels know nothing of bands or threads: their pointers move."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from nnapy.compiler.ir.expr import UINT8
from nnapy.compiler.ir.view import RawBuffer
from nnapy.compiler.passes.loops import Homes, Repeated, each_once, unrolled
from nnapy.drivers.cpu.codegen.kernels.job import Job
from nnapy.drivers.cpu.codegen.schedule.stages import Flow, Rows, Stage, hull, share, stages_of
from nnapy.drivers.cpu.processor import Processor

ALIGNMENT = 64
# A run can pause only between stages, so one of more cycles than this is cut into several.
LONGEST_WAIT = 100_000_000
# A buffer and an offset in bytes.
Place = tuple[RawBuffer, int]


class Window(RawBuffer):
    """The part of a temporary that one task holds at a time."""

    __slots__ = ("task",)

    def __init__(self, task: int) -> None:
        super().__init__(UINT8, 0)
        self.task = task


class Call(NamedTuple):
    job: Job
    rows: Rows
    columns: Rows
    # Where byte 0 of a buffer would be, if not in the buffer itself.
    moved: Mapping[RawBuffer, Place]

    @property
    def cycles(self) -> float:
        (first, stop), (left, right), job = self.rows, self.columns, self.job
        return job.call_cycles + job.cycles * (stop - first) / job.rows * (right - left) / job.columns


class Slide(NamedTuple):
    """Moves the bytes that the next band still needs to the front of their window."""

    window: Window
    source: int
    nbytes: int


Task = list[Call | Slide]


def schedule(items: Sequence[Job | Repeated[Job]], processor: Processor, is_cold: bool) -> list[list[Task]]:
    """For each stage, the calls of each of its tasks."""
    return [
        [[_rehomed(call, homes) for call in task] for task in stage] if homes else stage
        for stage, homes in unrolled(_staged(items, processor, is_cold), {})
    ]


def _staged(
    items: Sequence[Job | Repeated[Job]], processor: Processor, is_cold: bool
) -> list[list[Task] | Repeated[list[Task]]]:
    runs = [
        list(run) for _, run in itertools.groupby(items, key=lambda item: isinstance(item, Job) or id(item))
    ]
    touched = [{buffer for item in run for buffer in _buffers(item)} for run in runs]
    stages: list[list[Task] | Repeated[list[Task]]] = []
    for place, run in enumerate(runs):
        if isinstance(run[0], Repeated):
            stages.append(Repeated(run[0].loop, _staged(run[0].body, processor, is_cold)))
        else:
            elsewhere = set().union(*touched[:place], *touched[place + 1 :])
            flow = Flow(list(each_once(run)), elsewhere)
            stages += [
                part for stage in stages_of(flow, processor, is_cold) for part in _cut(_tasks(flow, stage))
            ]
    return stages


def _buffers(item: Job | Repeated[Job]) -> list[RawBuffer]:
    step = item.step if isinstance(item, Job) else item.loop
    return [*step.writes(), *(view.buffer for view in step.reads())]


def _cut(tasks: list[Task]) -> Iterable[list[Task]]:
    """As stages that follow one another. A task's windows keep their contents from one to the next."""
    parts: dict[float, dict[int, Task]] = {}
    for number, task in enumerate(tasks):
        spent = 0.0
        for call in task:
            parts.setdefault(spent // LONGEST_WAIT, {}).setdefault(number, []).append(call)
            spent += call.cycles if isinstance(call, Call) else 0
    return (list(parts[time].values()) for time in sorted(parts))


def _rehomed(call: Call | Slide, homes: Homes) -> Call | Slide:
    places = {inner: (home, start * home.dtype.itemsize) for inner, (home, start) in homes.items()}
    return call._replace(moved={**call.moved, **places}) if isinstance(call, Call) else call


def _tasks(flow: Flow, stage: Stage) -> list[Task]:
    if stage.by_columns:
        job = flow.jobs[stage.jobs.start]
        return [
            [Call(job, (0, job.rows), share(job.columns, task, stage.tasks), {})]
            for task in range(stage.tasks)
        ]
    return [calls for task in range(stage.tasks) if (calls := _task(flow, stage, task))]


def _needs(flow: Flow, jobs: range, part: int, parts: int, done: Mapping[int, int]) -> dict[int, Rows]:
    """The rows after `done` that each job must compute, for the outputs that escape to get their `part`."""
    demands: dict[RawBuffer, Rows] = {}
    needs = {}
    for place in reversed(jobs):
        own = flow.own_rows(place, part, parts) if flow.escapes(place, jobs.stop) else (0, 0)
        first, stop = flow.needed_rows(place, own, demands)
        needs[place] = (done.get(place, first), stop)
        flow.demand(place, needs[place], demands)
    return {place: needs[place] for place in jobs if needs[place][0] < needs[place][1]}


def _task(flow: Flow, stage: Stage, task: int) -> Task:
    whole = _needs(flow, stage.jobs, task, stage.tasks, {})
    done = {place: whole.get(place, (flow.jobs[place].rows,))[0] for place in stage.jobs}
    buffers = dict.fromkeys(flow.writes[place].buffer for place in whole)
    windows = {buffer: _Sliding(Window(task)) for buffer in buffers if flow.is_private(buffer, stage.jobs)}
    calls: Task = []
    for band in range(stage.bands):
        needs = _needs(flow, stage.jobs, task * stage.bands + band, stage.tasks * stage.bands, done)
        pending = {place: (done[place], stop) for place, (_, stop) in whole.items() if done[place] < stop}
        ahead, now = _touched(flow, pending, windows), _touched(flow, needs, windows)
        for buffer, (_, high) in now.items():
            calls += windows[buffer].cover(ahead[buffer][0], high)
        moved = {buffer: (sliding.window, -sliding.origin) for buffer, sliding in windows.items()}
        for place, rows in needs.items():
            calls.append(Call(flow.jobs[place], rows, (0, flow.jobs[place].columns), moved))
            done[place] = rows[1]
    return calls


def _touched(flow: Flow, rows: Mapping[int, Rows], buffers: Collection[RawBuffer]) -> dict[RawBuffer, Rows]:
    touched: dict[RawBuffer, Rows] = {}
    for place, (first, stop) in rows.items():
        for access in (flow.writes[place], *flow.reads[place]):
            if access.buffer in buffers:
                touched[access.buffer] = hull(touched.get(access.buffer, (0, 0)), access.touched(first, stop))
    return touched


class _Sliding:
    """Which bytes of a buffer its window holds: those from `origin` to `end`."""

    def __init__(self, window: Window) -> None:
        self.window, self.origin, self.end = window, 0, 0

    def cover(self, low: int, high: int) -> list[Slide]:
        """Makes room for the bytes up to `high`. Those below `low` are never needed again."""
        slides = []
        if high - self.origin > self.window.size - ALIGNMENT:
            origin = max(low - low % ALIGNMENT, self.origin)
            if self.origin < origin < self.end:
                slides.append(Slide(self.window, origin - self.origin, self.end - origin))
            self.origin = origin
        self.end = max(self.end, high)
        # A slide copies whole cache lines.
        self.window.size = max(self.window.size, self.end - self.origin + ALIGNMENT)
        return slides
