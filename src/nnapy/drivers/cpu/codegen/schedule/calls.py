"""Spells stages out as lists of calls. Kernels know nothing of bands or threads: their pointers move."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nnapy.compiler.ir.view import RawBuffer
from nnapy.drivers.cpu.codegen.kernels.job import Job
from nnapy.drivers.cpu.codegen.schedule.flattening import Label, Line, Steering
from nnapy.drivers.cpu.codegen.schedule.flow import Flow, Rows, share
from nnapy.drivers.cpu.codegen.schedule.open_stages import OpenStage
from nnapy.drivers.cpu.codegen.schedule.sliding import Place, Slide, Sliding, Window
from nnapy.drivers.cpu.codegen.schedule.stages import Stage, stages_of
from nnapy.drivers.cpu.processor import Processor

# A run can pause only between stages, so one of more cycles than this is cut into several.
LONGEST_WAIT = 100_000_000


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


Task = list[Call | Slide]


def schedule(
    lines: Sequence[Line], processor: Processor, is_cold: bool
) -> Iterator[list[Task] | OpenStage | Label | Steering]:
    """Each stage of known sizes is the calls of each of its tasks."""
    runs = [list(run) for _, run in itertools.groupby(lines, key=lambda line: isinstance(line, Job))]
    touched = [{buffer for line in run for buffer in _buffers(line)} for run in runs]
    shared = {buffer for buffer, count in Counter(itertools.chain(*touched)).items() if count > 1}
    for run, buffers in zip(runs, touched, strict=True):
        yield from (line for line in run if not isinstance(line, Job))
        flow = Flow([line for line in run if isinstance(line, Job)], buffers & shared)
        for stage in stages_of(flow, processor, is_cold) if flow.jobs else ():
            if any(flow.jobs[place].is_open for place in stage.jobs):
                yield OpenStage(flow, stage)
            else:
                yield from _cut(_tasks(flow, stage))


def _buffers(line: Line) -> list[RawBuffer]:
    if isinstance(line, Job):
        return [view.buffer for view in (line.step.out, *line.step.reads())]
    return [] if isinstance(line, Label) else [view.buffer for view in line.reads()]


def _cut(tasks: list[Task]) -> Iterable[list[Task]]:
    """As stages that follow one another. A task's windows keep their contents from one to the next."""
    parts: dict[float, dict[int, Task]] = {}
    for number, task in enumerate(tasks):
        spent = 0.0
        for call in task:
            parts.setdefault(spent // LONGEST_WAIT, {}).setdefault(number, []).append(call)
            spent += call.cycles if isinstance(call, Call) else 0
    return (list(parts[time].values()) for time in sorted(parts))


def _tasks(flow: Flow, stage: Stage) -> list[Task]:
    if stage.by_columns:
        job = flow.jobs[stage.jobs.start]
        return [
            [Call(job, (0, job.rows), share(job.columns, task, stage.tasks), {})]
            for task in range(stage.tasks)
        ]
    return [calls for task in range(stage.tasks) if (calls := _task(flow, stage, task))]


def _some(needs: Mapping[int, Rows]) -> dict[int, Rows]:
    return {place: (first, stop) for place, (first, stop) in needs.items() if first < stop}


def _task(flow: Flow, stage: Stage, task: int) -> Task:
    whole = _some(flow.needs(stage.jobs, task, stage.tasks, {}))
    done = {place: whole.get(place, (flow.jobs[place].rows,))[0] for place in stage.jobs}
    windows = {buffer: Sliding(Window(task)) for buffer in flow.private(stage.jobs)}
    calls: Task = []
    for band in range(stage.bands):
        needs = _some(flow.needs(stage.jobs, task * stage.bands + band, stage.tasks * stage.bands, done))
        pending = {place: (done[place], stop) for place, (_, stop) in whole.items()}
        ahead, now = flow.touched_by(pending, windows), flow.touched_by(needs, windows)
        for buffer, (low, high) in now.items():
            calls += windows[buffer].cover(ahead[buffer][0], high) if low < high else []
        moved = {buffer: (sliding.window, -sliding.origin) for buffer, sliding in windows.items()}
        for place, rows in needs.items():
            calls.append(Call(flow.jobs[place], rows, (0, flow.jobs[place].columns), moved))
            done[place] = rows[1]
    return calls
