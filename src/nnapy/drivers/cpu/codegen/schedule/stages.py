"""Cuts the list of jobs into stages, between which the threads wait for each other.

Within a stage each thread computes for itself all the rows that it needs, in bands small enough that what
passes from job to job stays in its cache. Longer stages save waiting and memory traffic, and cost the rows
that neighbouring threads both compute. Dynamic programming finds the cheapest cuts.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from nnapy.compiler.ir.view import RawBuffer
from nnapy.drivers.cpu.codegen.kernels.job import Job
from nnapy.drivers.cpu.codegen.targets.costs import Costs
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph.operand import ceil_div

LONGEST_STAGE = 24

Rows = tuple[int, int]


class Stage(NamedTuple):
    jobs: range
    tasks: int = 1
    bands: int = 1
    by_columns: bool = False


def share(total: int, part: int, parts: int) -> Rows:
    return ceil_div(total * part, parts), ceil_div(total * (part + 1), parts)


class Flow:
    """Who reads and writes what, and so which rows a job must compute for the sake of others."""

    def __init__(self, jobs: Sequence[Job], wanted_later: Collection[RawBuffer]) -> None:
        self.jobs = jobs
        self.writes = [job.written() for job in jobs]
        self.reads = [[access for access in job.read() if access.buffer.value is None] for job in jobs]
        self.last_read = {access.buffer: place for place, reads in enumerate(self.reads) for access in reads}
        self.last_read |= dict.fromkeys(wanted_later, len(jobs))
        self.first_write = {access.buffer: place for place, access in reversed(list(enumerate(self.writes)))}

    def escapes(self, place: int, stop: int) -> bool:
        """Whether something after the jobs before `stop` reads this job's output."""
        buffer = self.writes[place].buffer
        return buffer.external or self.last_read.get(buffer, stop) >= stop

    def is_private(self, buffer: RawBuffer, jobs: range) -> bool:
        return self.first_write.get(buffer, -1) in jobs and not self.escapes(
            self.first_write[buffer], jobs.stop
        )

    def own_rows(self, place: int, part: int, parts: int) -> Rows:
        job = self.jobs[place]
        units = max(job.rows // job.grain, 1)
        first, stop = share(units, part, parts)
        return (
            (first * job.grain, job.rows if stop == units else stop * job.grain) if first < stop else (0, 0)
        )

    def needed_rows(self, place: int, own: Rows, demands: dict[RawBuffer, Rows]) -> Rows:
        """`own`, grown to cover the bytes that are in demand, in whole grains."""
        job, write = self.jobs[place], self.writes[place]
        first, stop = (
            write.rows_within(*demands[write.buffer], job.rows) if write.buffer in demands else (0, 0)
        )
        if first >= stop:
            return own
        last_unit = max(job.rows // job.grain - 1, 0) * job.grain
        first, stop = min(first - first % job.grain, last_unit), stop + -stop % job.grain
        return hull(own, (first, job.rows if stop > last_unit else stop))

    def demand(self, place: int, rows: Rows, demands: dict[RawBuffer, Rows]) -> None:
        if rows[0] < rows[1]:
            for access in self.reads[place]:
                demands[access.buffer] = hull(demands.get(access.buffer, (0, 0)), access.touched(*rows))


def hull(a: Rows, b: Rows) -> Rows:
    return b if a[0] >= a[1] else a if b[0] >= b[1] else (min(a[0], b[0]), max(a[1], b[1]))


def stages_of(flow: Flow, processor: Processor, is_cold: bool) -> list[Stage]:
    """`is_cold` says that the weights do not stay in the cache from one run to the next."""
    best: list[tuple[float, Stage]] = [(0, Stage(range(0)))]
    for stop in range(1, len(flow.jobs) + 1):
        options = [
            option
            for tasks in {1, processor.threads}
            for option in _ending_at(flow, stop, tasks, processor, is_cold)
        ]
        if min(flow.jobs[stop - 1].columns, processor.threads) > 1:
            options.append(_by_columns(flow, stop - 1, processor, is_cold))
        best.append(
            min(
                ((best[stage.jobs.start][0] + cost, stage) for cost, stage in options),
                key=lambda pair: pair[0],
            )
        )
    stages = [best[-1][1]]
    while stages[-1].jobs.start:
        stages.append(best[stages[-1].jobs.start][1])
    return stages[::-1]


def _by_columns(flow: Flow, place: int, processor: Processor, is_cold: bool) -> tuple[float, Stage]:
    job, costs = flow.jobs[place], flow.jobs[place].costs
    tasks = min(job.columns, processor.threads)
    part = share(job.columns, 0, tasks)[1] / job.columns
    exchanged = (
        sum(access.buffer.nbytes for access in flow.reads[place]) + flow.writes[place].buffer.nbytes * part
    )
    cost = (job.cycles + job.call_cycles + is_cold * job.weight_bytes * costs.distant_byte) * part
    return cost + exchanged * costs.distant_byte + costs.barrier, Stage(
        range(place, place + 1), tasks, by_columns=True
    )


class _Bands:
    """What running a stage in bands would save and cost, in one task. It meets the last job first."""

    def __init__(self, cache: int, costs: Costs) -> None:
        self.cache, self.costs = cache, costs
        # Bytes that a band holds a share of, and bytes that every band holds.
        self.divided = self.fixed = 0.0
        self.saved = self.cycles_each = 0.0
        self.most = 1

    def add_job(self, job: Job) -> None:
        self.fixed += job.weight_bytes
        self.cycles_each += job.call_cycles

    def add_buffer(self, size: float, overlap: float, reads: int) -> None:
        """`overlap` is how much of it one band hands on to the next."""
        self.fixed += overlap
        if overlap < size:
            missed = min(max(2 * (size / self.cache - self.costs.missing_share), 0), 1)
            self.divided += size
            self.cycles_each += overlap * self.costs.copied_byte
            self.saved += size * (1 + reads) * self.costs.distant_byte * missed

    def best(self) -> tuple[int, float] | None:
        """How many bands, and the cycles that they gain."""
        room = self.cache * self.costs.band_share - self.fixed
        if not self.saved or room < self.cache * self.costs.band_share / 4:
            return None
        count = math.ceil(self.divided / room)
        return (count, self.saved - (count - 1) * self.cycles_each) if 1 < count <= self.most else None


def _ending_at(
    flow: Flow, stop: int, tasks: int, processor: Processor, is_cold: bool
) -> Iterator[tuple[float, Stage]]:
    """Every stage that ends at `stop`, with the cost of a typical task of it. They grow backwards.

    Each job must compute the rows that those after it read, so a task's share widens towards the first job:

        3×3 convolution    rows 2 to 9    ┐ Rows outside 4 to 7 are also computed by the neighbouring tasks.
        3×3 convolution    rows 3 to 8    │ That is the price of having no barrier between these jobs.
        3×3 convolution    rows 4 to 7    ┘ This is the task's own share of what leaves the stage.

    `demands` holds the bytes wanted of each buffer so far, so that adding one job costs one step of work.
    """
    demands: dict[RawBuffer, Rows] = {}
    # For each read of a buffer, how many of the bytes that one band needs the next needs again.
    overlaps: dict[RawBuffer, list[float]] = defaultdict(list)
    costs = flow.jobs[stop - 1].costs
    bands, cycles = _Bands(processor.second_cache, costs), float(costs.barrier * (tasks > 1))
    for start in reversed(range(max(stop - LONGEST_STAGE, 0), stop)):
        job, jobs, buffer = flow.jobs[start], range(start, stop), flow.writes[start].buffer
        if job.is_exclusive and tasks > 1 and start < stop - 1:
            return
        own = (0, 0)
        if flow.escapes(start, stop):
            shares = (flow.own_rows(start, part, tasks) for part in ((tasks - 1) // 2, 0))
            own = max(shares, key=lambda rows: rows[1] - rows[0])
            bands.most = max(bands.most, (own[1] - own[0]) // job.grain)
        first, last = flow.needed_rows(start, own, demands)
        flow.demand(start, (first, last), demands)
        cycles += job.cycles * (last - first) / job.rows + job.call_cycles
        cycles += is_cold * job.weight_bytes * costs.distant_byte
        bands.add_job(job)
        # A job that the first band needs all of needs all of its own inputs too.
        is_at_once = job.rows < 2 * job.grain or math.inf in overlaps[buffer]
        for access in flow.reads[start]:
            is_whole = is_at_once or not access.step
            overlaps[access.buffer].append(math.inf if is_whole else max(access.extent - access.step, 0))
        if flow.first_write[buffer] == start and flow.is_private(buffer, jobs):
            size = buffer.nbytes / tasks
            bands.add_buffer(size, min(max(overlaps[buffer]), size), len(overlaps[buffer]))
        if tasks > 1 or start == stop - 1:
            yield cycles, Stage(jobs, tasks)
        if best := bands.best():
            yield cycles - best[1], Stage(jobs, tasks, best[0])
