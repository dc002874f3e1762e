"""Cuts the list of jobs into stages, between which the threads wait for each other.

Within a stage each thread computes for itself all the rows that it needs, in bands small enough that what
passes from job to job stays in its cache. Longer stages save waiting and memory traffic, and cost the rows
that neighbouring threads both compute. Dynamic programming finds the cheapest cuts.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nnapy.compiler.ir.view import RawBuffer
from nnapy.drivers.cpu.codegen.kernels.job import Job
from nnapy.drivers.cpu.codegen.schedule.flow import NOTHING, Flow, Rows, share
from nnapy.drivers.cpu.codegen.targets.costs import Costs
from nnapy.drivers.cpu.processor import Processor
from nnapy.graph.size import typical

LONGEST_STAGE = 24


class Stage(NamedTuple):
    jobs: range
    tasks: int = 1
    bands: int = 1
    by_columns: bool = False


def stages_of(flow: Flow, processor: Processor, is_cold: bool) -> list[Stage]:
    """`is_cold` says that the weights do not stay in the cache from one run to the next."""
    best: list[tuple[float, Stage]] = [(0, Stage(range(0)))]
    for stop in range(1, len(flow.jobs) + 1):
        options = [
            option
            for tasks in {1, processor.threads}
            for option in _ending_at(flow, stop, tasks, processor, is_cold)
        ]
        if min(typical(flow.jobs[stop - 1].columns), processor.threads) > 1:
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
    columns = typical(job.columns)
    tasks = min(columns, processor.threads)
    part = share(columns, 0, tasks)[1] / columns
    exchanged = sum(reach.nbytes for reach in flow.reads[place]) + flow.writes[place].nbytes * part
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
    overwritten: set[RawBuffer] = set()
    # For each read of a buffer, how many of the bytes that one band needs the next needs again.
    overlaps: dict[RawBuffer, list[float]] = defaultdict(list)
    costs = flow.jobs[stop - 1].costs
    bands, cycles = _Bands(processor.second_cache, costs), float(costs.barrier * (tasks > 1))
    for start in reversed(range(max(stop - LONGEST_STAGE, 0), stop)):
        job, jobs, buffer = flow.jobs[start], range(start, stop), flow.writes[start].buffer
        if job.is_exclusive and tasks > 1 and start < stop - 1:
            return
        rows, grain, own = flow.rows[start], flow.grains[start], NOTHING
        # A loop's state may be overwritten only once every task is done with it.
        if any(reach.buffer.is_kept and reach.buffer.home in overwritten for reach in flow.reads[start]):
            return
        overwritten.add(buffer.home)
        if flow.escapes(start, stop):
            shares = (flow.own_rows(start, part, tasks) for part in ((tasks - 1) // 2, 0))
            own = max(shares, key=lambda each: each[1] - each[0])
            bands.most = max(bands.most, (own[1] - own[0]) // grain)
        first, last = flow.needed_rows(start, own, demands)
        flow.demand(start, (first, last), demands)
        cycles += job.cycles * max(last - first, 0) / max(rows, 1) + job.call_cycles
        cycles += is_cold * job.weight_bytes * costs.distant_byte
        bands.add_job(job)
        # A job that the first band needs all of needs all of its own inputs too.
        is_at_once = rows < 2 * grain or math.inf in overlaps[buffer]
        for access in flow.reads[start]:
            is_whole = is_at_once or not access.step
            overlaps[access.buffer].append(math.inf if is_whole else max(access.extent - access.step, 0))
        if flow.first_write[buffer] == start and flow.is_private(buffer, jobs):
            size = flow.writes[start].nbytes / tasks
            bands.add_buffer(size, min(max(overlaps[buffer]), size), len(overlaps[buffer]))
        if tasks > 1 or start == stop - 1:
            yield cycles, Stage(jobs, tasks)
        if best := bands.best():
            yield cycles - best[1], Stage(jobs, tasks, best[0])
