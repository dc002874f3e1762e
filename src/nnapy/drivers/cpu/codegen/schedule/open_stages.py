"""A stage whose sizes are open: one kernel works out, as it runs, the calls that `calls` would spell out.

Its own call is followed in the table by one for each job, which it fills in and makes, band by band.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from nnapy.compiler.ir.view import RawBuffer
from nnapy.drivers.cpu.abi import Block, CallWords, RunStatus
from nnapy.drivers.cpu.codegen.ir import I1, I64, PTR, VOID, Index, Value, greater, lesser, pick
from nnapy.drivers.cpu.codegen.kernels.job import Job
from nnapy.drivers.cpu.codegen.schedule.flow import Flow, Rows, share
from nnapy.drivers.cpu.codegen.schedule.sliding import ALIGNMENT, Place, emit_slide
from nnapy.drivers.cpu.codegen.schedule.stages import Stage
from nnapy.drivers.cpu.codegen.schedule.steering import SteeringRoutine, grows
from nnapy.graph.operand import ceil_div
from nnapy.graph.size import Unknown, is_open, least, size_of, typical


class OpenStage(NamedTuple):
    flow: Flow
    stage: Stage

    @property
    def jobs(self) -> list[Job]:
        return [self.flow.jobs[place] for place in self.stage.jobs]

    @property
    def private(self) -> list[RawBuffer]:
        """The buffers of which each task holds a window."""
        return self.flow.private(self.stage.jobs)

    @property
    def outline(self) -> list[object]:
        """All that its kernel depends on, but for the pointers of its jobs."""
        escaping = [self.flow.escapes(place, self.stage.jobs.stop) for place in self.stage.jobs]
        jobs = [(job.rows, job.grain, job.columns, job.step.out.size, job.touched) for job in self.jobs]
        return [self.stage[1:], escaping, self.private, jobs]

    def shares(self, job: Job) -> tuple[set[int], set[int]]:
        """The numbers of rows, and of columns, that a call of `job` may be asked for."""
        _, tasks, bands, by_columns = self.stage
        if not by_columns:
            fewest = min(least(job.grain), least(job.rows))
            return {job.rows if tasks * bands == 1 else _some(fewest, job.rows, tasks * bands)}, {job.columns}
        if is_open(job.columns):
            return {job.rows}, {_some(1, job.columns, tasks)}
        return {job.rows}, {
            stop - first for first, stop in (share(job.columns, n, tasks) for n in range(tasks))
        }


def _some(fewest: float, total: int, parts: int) -> int:
    return size_of(Unknown(-1, max(fewest, 1), ceil_div(typical(total), parts)))


class StageRoutine(SteeringRoutine):
    """`pointers` are those of each job's kernel. Its call's rows say which task this is, and of how many."""

    def __init__(self, open_stage: OpenStage, pointers: Sequence[Sequence[Place]]) -> None:
        super().__init__(open_stage.jobs[0].target)
        self.stage, self.private = open_stage.stage, open_stage.private
        self.flow = open_stage.flow.numbered(self.stage.jobs, lambda size: cast(int, self.size(size)))
        # Where each job's call starts, and each pointer of it that leads into a buffer.
        self.records: dict[int, int] = {}
        self.uses: dict[RawBuffer, list[tuple[int, int]]] = {}
        word = CallWords.POINTERS
        for place, own in zip(self.stage.jobs, pointers, strict=True):
            self.records[place], word = word, word + CallWords.POINTERS
            for buffer, offset in own:
                self.uses.setdefault(buffer, []).append((word, offset))
                word += 2
        self._emit()

    def _slot(self, buffer: RawBuffer) -> Value:
        return self.argument(self.uses[buffer][0][0])

    def _emit(self) -> None:
        flow, (jobs, tasks, bands, by_columns) = self.flow, self.stage
        task = cast(int, self.argument(CallWords.ROWS)) if tasks > 1 else 0
        written = dict.fromkeys(flow.writes[place].buffer for place in jobs)
        written |= dict.fromkeys(buffer for place in jobs for buffer in flow.jobs[place].scratches)
        self._reserve({b: self.size(b.nbytes) for b in written if grows(b) and b not in self.private})
        if by_columns or tasks * bands == 1:
            columns = share(cast(int, self.size(flow.jobs[jobs.start].columns)), task, tasks)
            self._make(jobs.start, (0, flow.rows[jobs.start]), columns if by_columns else None)
            return
        whole = flow.needs(jobs, task, tasks, {})
        done = {place: pick(first < stop, first, flow.rows[place]) for place, (first, stop) in whole.items()}
        if bands == 1:
            self._band(whole, whole, dict.fromkeys(self.private, (0, 0)))
            return
        count = self._bands()
        state = [self.constant(I64, value) for value in (*done.values(), *[0, 0] * len(self.private))]
        with self.loop(0, count, values=state) as band:
            values = cast(list[int], band.values)
            done, ends = dict(zip(done, values, strict=False)), values[len(done) :]
            needs = flow.needs(jobs, task * count + cast(int, band.index), tasks * count, done)
            pending = {place: (done[place], stop) for place, (_, stop) in whole.items()}
            held = self._band(
                needs, pending, dict(zip(self.private, zip(ends[::2], ends[1::2], strict=True), strict=True))
            )
            following = [greater(done[place], needs[place][1]) for place in done]
            band.values = [
                self.constant(I64, value) for value in (*following, *(n for pair in held for n in pair))
            ]

    def _bands(self) -> int:
        """As many as keep a band at the size that it has for typical sizes."""
        nbytes = sum(buffer.nbytes for buffer in self.private)
        each = max(math.ceil(typical(nbytes) / self.stage.bands), 1)
        units = (self.flow.rows[place] // self.flow.grains[place] for place in self.stage.jobs[-1:])
        return greater(lesser(ceil_div(cast(int, self.size(nbytes)), each), *units), 1)

    def _band(
        self, needs: Mapping[int, Rows], pending: Mapping[int, Rows], held: Mapping[RawBuffer, Rows]
    ) -> list[Rows]:
        """`held` says which bytes of each buffer its window has. Gives what each has afterwards."""
        ahead, now = (self.flow.touched_by(rows, self.private) for rows in (pending, needs))
        following = {}
        for buffer, (origin, end) in held.items():
            low, (first, high) = ahead[buffer][0], now[buffer]
            following[buffer] = (
                pick(first < high, greater(low - low % ALIGNMENT, origin), origin),
                greater(end, high),
            )
        # A slide copies whole cache lines.
        self._reserve({buffer: end - origin + ALIGNMENT for buffer, (origin, end) in following.items()})
        for buffer, (origin, _) in following.items():
            before, end = held[buffer]
            if isinstance(end, Value):
                with self.when((before < origin) & (origin < end)):
                    window = self.word(self.control, self._slot(buffer) + Block.BASES, PTR)
                    emit_slide(self, self.address(window, origin - before), window, end - origin)
            for word, offset in self.uses[buffer]:
                self.set_word(self.call_words, word + 1, offset - origin)
        for place in self.stage.jobs:
            self._make(place, needs[place])
        return list(following.values())

    def _reserve(self, needed: Mapping[RawBuffer, Index]) -> None:
        is_cramped = self.constant(I1, False)
        for buffer, nbytes in needed.items():
            is_cramped |= self.lacks_room(self._slot(buffer), nbytes)
        if needed:
            self.stop_if(is_cramped, RunStatus.CRAMPED)

    def _make(self, place: int, rows: Rows, columns: Rows | None = None) -> None:
        record = self.address(self.call_words, self.records[place], I64)
        is_due = self.constant(I64, rows[0]) < rows[1]
        with self.when(is_due & (self.constant(I64, columns[0]) < columns[1]) if columns else is_due):
            for word, value in enumerate((*rows, *(columns or ())), CallWords.ROWS):
                self.set_word(record, word, value)
            code = self.load(PTR, self.address(self.control, Block.CODE, I64))
            kernel = self.address(code, self.load(I64, self.address(record, CallWords.KERNEL, I64)))
            self.effect(VOID, f"call void {kernel.name}({self.control}, {record})")
