"""Who reads and writes what, and so which rows a job must compute for the sake of others.

The arithmetic here has no branches. On numbers it plans a schedule, and on the values of a function that is
being built it emits the code that plans one at run time.
"""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from nnapy.compiler.ir.view import RawBuffer
from nnapy.drivers.cpu.codegen.ir import greater, lesser, pick
from nnapy.drivers.cpu.codegen.kernels.job import Access, Job
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import at_most, larger, typical

# The first, and one past the last: of rows, columns or bytes.
Rows = tuple[int, int]
# Empty, and the same as no range at all to `hull`.
NOTHING = (1 << 60, -(1 << 60))


def share(total: int, part: int, parts: int) -> Rows:
    return ceil_div(total * part, parts), ceil_div(total * (part + 1), parts)


def hull(a: Rows, b: Rows) -> Rows:
    return b if a is NOTHING else (lesser(a[0], b[0]), greater(a[1], b[1]))


def _if_any(test: Rows, rows: Rows) -> Rows:
    is_some = test[0] < test[1]
    return pick(is_some, rows[0], NOTHING[0]), pick(is_some, rows[1], NOTHING[1])


class Reach(NamedTuple):
    """An `Access` in numbers, with the size of its buffer."""

    buffer: RawBuffer
    start: int
    step: int
    extent: int
    nbytes: int

    def touched(self, first: int, stop: int) -> Rows:
        """The bytes that the rows from `first` to `stop` lie in."""
        end = self.start + (stop - 1) * self.step + self.extent
        return _if_any((first, stop), (greater(self.start + first * self.step, 0), lesser(end, self.nbytes)))

    def rows_within(self, low: int, high: int, rows: int) -> Rows:
        """Those of the first `rows` rows that touch the bytes from `low` to `high`."""
        step, is_moving = greater(self.step, 1), self.step > 0
        first, stop = (low - self.start - self.extent) // step + 1, ceil_div(high - self.start, step)
        # Rows that all touch the same bytes go as the first does.
        first, stop = (
            pick(is_moving, first, pick(first > 0, rows, 0)),
            pick(is_moving, stop, pick(stop > 0, rows, 0)),
        )
        return greater(first, 0), lesser(stop, rows)


class Flow:
    """An open size has its typical value, unless `numbered` gives it another."""

    def __init__(self, jobs: Sequence[Job], wanted_later: Collection[RawBuffer]) -> None:
        self.jobs = jobs
        self._number(range(len(jobs)), typical)
        self.last_read = {reach.buffer: place for place, reads in self.reads.items() for reach in reads}
        self.last_read |= dict.fromkeys(wanted_later, len(jobs))
        self.last_write = {reach.buffer: place for place, reach in self.writes.items()}
        self.first_write = {reach.buffer: place for place, reach in reversed(self.writes.items())}

    def numbered(self, places: range, value: Callable[[int], int]) -> "Flow":
        other = copy.copy(self)
        other._number(places, value)
        return other

    def _number(self, places: range, value: Callable[[int], int]) -> None:
        def reach(access: Access) -> Reach:
            return Reach(access.buffer, *map(value, (*access[1:], access.buffer.nbytes)))

        def rows(job: Job) -> int:
            size = job.step.out.size
            return value(job.rows) if at_most(1, size) else pick(value(size) > 0, value(job.rows), 0)

        jobs = {place: self.jobs[place] for place in places}
        self.rows = {place: rows(job) for place, job in jobs.items()}
        self.grains = {place: value(larger(job.grain, 1)) for place, job in jobs.items()}
        self.writes = {place: reach(job.touched[0]) for place, job in jobs.items()}
        self.reads = {
            place: [reach(access) for access in job.touched[1:] if access.buffer.value is None]
            for place, job in jobs.items()
        }

    def escapes(self, place: int, stop: int) -> bool:
        """Whether something after the jobs before `stop` reads this job's output."""
        buffer = self.writes[place].buffer
        return not buffer.is_temporary or self.last_read.get(buffer, stop) >= stop

    def is_private(self, buffer: RawBuffer, jobs: range) -> bool:
        first = self.first_write.get(buffer, -1)
        return first in jobs and not self.escapes(first, jobs.stop)

    def private(self, jobs: range) -> list[RawBuffer]:
        buffers = dict.fromkeys(self.writes[place].buffer for place in jobs)
        return [buffer for buffer in buffers if self.is_private(buffer, jobs)]

    def own_rows(self, place: int, part: int, parts: int) -> Rows:
        rows, grain = self.rows[place], self.grains[place]
        units = greater(rows // grain, 1)
        first, stop = share(units, part, parts)
        return _if_any((first, stop), (first * grain, pick(stop < units, stop * grain, rows)))

    def needed_rows(self, place: int, own: Rows, demands: dict[RawBuffer, Rows]) -> Rows:
        """`own`, grown to cover the bytes that are in demand, in whole grains."""
        write, rows, grain = self.writes[place], self.rows[place], self.grains[place]
        if write.buffer not in demands:
            return own
        first, stop = wanted = write.rows_within(*demands[write.buffer], rows)
        last_unit = greater(rows // grain - 1, 0) * grain
        first, stop = lesser(first // grain * grain, last_unit), ceil_div(stop, grain) * grain
        return hull(own, _if_any(wanted, (first, pick(stop > last_unit, rows, stop))))

    def demand(self, place: int, rows: Rows, demands: dict[RawBuffer, Rows], since: int = 0) -> None:
        """Only of the buffers that some job from `since` on writes."""
        for reach in self.reads[place]:
            if self.last_write.get(reach.buffer, -1) >= since:
                demands[reach.buffer] = hull(demands.get(reach.buffer, NOTHING), reach.touched(*rows))

    def needs(self, jobs: range, part: int, parts: int, done: Mapping[int, int]) -> dict[int, Rows]:
        """The rows after `done` that each job must compute, for what escapes to get its `part`."""
        demands: dict[RawBuffer, Rows] = {}
        needs = {}
        for place in reversed(jobs):
            own = self.own_rows(place, part, parts) if self.escapes(place, jobs.stop) else NOTHING
            first, stop = self.needed_rows(place, own, demands)
            needs[place] = (done.get(place, first), stop)
            self.demand(place, needs[place], demands, jobs.start)
        return dict(reversed(needs.items()))

    def touched_by(self, rows: Mapping[int, Rows], buffers: Collection[RawBuffer]) -> dict[RawBuffer, Rows]:
        touched = dict.fromkeys(buffers, NOTHING)
        for place, (first, stop) in rows.items():
            for reach in (self.writes[place], *self.reads[place]):
                if reach.buffer in touched:
                    touched[reach.buffer] = hull(touched[reach.buffer], reach.touched(first, stop))
        return touched
