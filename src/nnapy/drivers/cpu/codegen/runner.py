"""The native code that runs a schedule: `run`, for the calling thread, and `work`, for the pool's.

A run hires whichever workers are free, and posts each a task for every stage. It takes back any task that
has not been started when its own is done, so it never waits for a worker that is asleep, has no core, or
was left behind by a fork. A worker touches a run's memory only between claiming a task and finishing it.

Python handles signals only between native calls. So a long run pauses between two stages now and then, and
`resume` goes on from there.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nnapy.drivers.cpu.abi import NEVER, Block, CallWords, Pool, RunStatus, StageWords, Worker
from nnapy.drivers.cpu.codegen.ir import I1, I32, I64, PTR, VOID, Builder, Index, Type, Value
from nnapy.drivers.cpu.codegen.machine_code import machine_code, module_text
from nnapy.drivers.cpu.codegen.targets.base import Target

IDLE, POSTED, RUNNING, ASLEEP = range(4)
MOST_HELPERS = 255
# Waiting starts as a spin, goes on to offer the core to others, and for a worker ends in sleep.
SPINS = 200
PATIENCE_NANOSECONDS = 500_000
# The clock is read after this much work, so that a short run never reads it and a long one hardly notices.
CYCLES_BETWEEN_LOOKS = 1_000_000
FUTEX_WAIT_PRIVATE, FUTEX_WAKE_PRIVATE, CLOCK_MONOTONIC = 128, 129, 1


class SharingBuilder(Builder):
    """A builder for code that shares memory with other threads."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self._time = self.effect(PTR, "alloca [2 x i64]")

    def parameter(self, name: str) -> Value:
        return Value(self, PTR, f"%{name}")

    def variable(self, words: int = 1) -> Value:
        """Must be made before any branch."""
        return self.effect(PTR, f"alloca [{words} x i64]")

    def get(self, record: Value, word: Index = 0, type: Type = I64) -> Value:
        return self.effect(type, f"load atomic {type}, {self.address(record, word, I64)} acquire, align 8")

    def set(self, record: Value, word: Index, value: Index) -> None:
        self.lines.append(
            f"store atomic {self.constant(I64, value)}, {self.address(record, word, I64)} release, align 8"
        )

    def change(self, record: Value, word: int, old: int, new: int) -> Value:
        """Whether the word was `old`, and so is now `new`."""
        pair = self.effect(
            I64, f"cmpxchg {self.address(record, word, I64)}, i64 {old}, i64 {new} acq_rel acquire"
        )
        return self.effect(I1, f"extractvalue {{ i64, i1 }} {pair.name}, 1")

    def library(self, pool: Value, name: str, *args: Index) -> Value:
        function = self.get(pool, Pool.FIRST_FUNCTION + Pool.FUNCTIONS.index(name), PTR)
        arguments = ", ".join(str(self.constant(I64, arg)) for arg in args)
        return self.effect(I32, f"call i32 (...) {function.name}({arguments})")

    def futex(self, pool: Value, worker: Value, operation: int, value: int) -> None:
        """On the low half of the worker's state."""
        self.library(pool, "syscall", self.get(pool, Pool.FUTEX_NUMBER), worker, operation, value, 0)

    def now(self, pool: Value) -> Value:
        self.library(pool, "clock_gettime", CLOCK_MONOTONIC, self._time)
        return self.get(self._time) * 10**9 + self.get(self._time, 1)

    def perform(self, block: Value, task: Value, timings: Value) -> None:
        self.lines.append(f"call void @perform({block}, {task}, {timings})")

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """Loops until the function that it gives is reached with a true condition."""
        head, after = self.fresh("repeat"), self.fresh("after")

        def leave_if(condition: Value) -> None:
            on = self.fresh("on")
            self.lines.append(f"br {condition}, label %{after}, label %{on}")
            self.start_block(on)

        self.lines.append(f"br label %{head}")
        self.start_block(head)
        with self.scope():
            yield leave_if
        self.lines.append(f"br label %{head}")
        self.start_block(after)

    @contextmanager
    def each(self, start: Index, stop: Value) -> Iterator[Index]:
        """A loop that may run no times."""
        with self.when(self.constant(I64, start) < stop), self.loop(start, stop) as loop:
            yield loop.index

    @contextmanager
    def wait(self, pool: Value, worker: Value, until: Callable[[Value], Value]) -> Iterator[None]:
        """Until something holds of the worker's state. The body runs now and then meanwhile."""
        with self.repeat() as leave_if:
            with self.loop(0, SPINS):
                leave_if(until(self.get(worker, Worker.STATE)))
                self.target.relax(self)
            self.library(pool, "sched_yield")
            yield


def _perform(b: SharingBuilder) -> None:
    block, timings, cursor, started = b.parameter("block"), b.parameter("timings"), b.variable(), b.variable()
    pool, is_timed = b.get(block, Block.POOL, PTR), timings.differs(0)
    b.set(cursor, 0, b.parameter("task"))
    with b.repeat() as leave_if:
        call = b.get(cursor, 0, PTR)
        length = b.load(I64, b.address(call, CallWords.LENGTH, I64))
        leave_if(length.equals(0))
        with b.when(is_timed):
            b.set(started, 0, b.now(pool))
        kernel = b.address(b.get(block, Block.CODE, PTR), b.get(call, CallWords.KERNEL))
        b.effect(VOID, f"call void {kernel.name}({block}, {call})")
        with b.when(is_timed):
            job = b.get(call, CallWords.JOB)
            b.set(timings, job, b.get(timings, job) + b.now(pool) - b.get(started))
        b.set(cursor, 0, b.address(call, length, I64))
    b.lines.append("ret void")


def _work(b: SharingBuilder) -> None:
    worker, since = b.parameter("worker"), b.variable()
    pool = b.get(worker, Worker.POOL, PTR)
    with b.repeat():
        b.set(since, 0, 0)
        with b.wait(pool, worker, lambda state: state.equals(POSTED)):
            now = b.now(pool)
            b.set(since, 0, b.select(b.get(since).equals(0), now, b.get(since)))
            with b.when(now - b.get(since) >= PATIENCE_NANOSECONDS):
                b.change(worker, Worker.STATE, IDLE, ASLEEP)
                b.futex(pool, worker, FUTEX_WAIT_PRIVATE, ASLEEP)
                b.set(since, 0, 0)
        with b.when(b.change(worker, Worker.STATE, POSTED, RUNNING)):
            b.perform(b.get(worker, Worker.BLOCK, PTR), b.get(worker, Worker.TASK, PTR), b.constant(PTR, 0))
            b.set(worker, Worker.STATE, IDLE)
    b.lines.append("ret ptr null")


def _hire(b: SharingBuilder, pool: Value, wanted: Value, crew: Value, hired: Value) -> None:
    b.set(hired, 0, 0)
    with b.when(wanted.differs(0)), b.each(0, b.get(pool, Pool.SIZE)) as place:
        worker = b.address(pool, place * Worker.WORDS + Pool.WORKERS, I64)
        with b.when(b.get(hired) < wanted), b.when(b.change(worker, Worker.HIRED, 0, 1)):
            b.set(crew, b.get(hired), worker)
            b.set(hired, 0, b.get(hired) + 1)
            with b.when(b.get(worker, Worker.THREAD).equals(0)):
                b.set(worker, Worker.POOL, pool)
                b.library(
                    pool,
                    "pthread_create",
                    b.address(worker, Worker.THREAD, I64),
                    0,
                    b.get(pool, Pool.WORK),
                    worker,
                )


def _pause_if_due(b: SharingBuilder, block: Value, pool: Value, stage: Value, spent: Value) -> None:
    """The first look at the clock starts the slice, so that each call gets at least one stage done."""
    b.set(spent, 0, b.get(spent) + b.get(stage, StageWords.CYCLES))
    with b.when(b.get(spent) >= CYCLES_BETWEEN_LOOKS), b.when(b.get(block, Block.SLICE).differs(0)):
        now, due = b.now(pool), b.get(block, Block.PAUSE_AT)
        b.set(spent, 0, 0)
        with b.when(due.equals(0)):
            b.set(block, Block.PAUSE_AT, now + b.get(block, Block.SLICE))
        with b.when(due.differs(0) & (due < now)):
            b.change(block, Block.STATUS, 0, RunStatus.PAUSED)
        timeout, expiry = b.get(block, Block.LOOP_TIMEOUT), b.get(block, Block.LOOP_EXPIRY)
        with b.when(timeout.differs(0) & expiry.equals(0)):
            b.set(block, Block.LOOP_EXPIRY, now + timeout)
        with b.when(expiry.differs(0) & (expiry < now)):
            b.change(block, Block.STATUS, 0, RunStatus.LOOP_LATE)


def _run(b: SharingBuilder) -> None:
    block = b.parameter("block")
    b.set(block, Block.CURSOR, b.get(block, Block.STAGES))
    b.set(block, Block.PAUSE_AT, 0)
    b.set(block, Block.LOOP_EXPIRY, NEVER)
    b.lines.append(f"ret {b.effect(I32, f'tail call i32 @resume({block})')}")


def _resume(b: SharingBuilder) -> None:
    block, crew, hired, spent = b.parameter("block"), b.variable(MOST_HELPERS), b.variable(), b.variable()
    pool, stages = b.get(block, Block.POOL, PTR), b.get(block, Block.STAGES, PTR)
    deadline, timings = b.get(block, Block.DEADLINE), b.get(block, Block.TIMINGS, PTR)
    b.set(block, Block.STATUS, 0)
    b.set(spent, 0, 0)
    _hire(b, pool, b.intrinsic("smin", b.get(block, Block.HELPERS), MOST_HELPERS), crew, hired)
    with b.repeat() as leave_if:
        stage = b.get(block, Block.CURSOR, PTR)
        tasks = b.get(stage, StageWords.TASKS)
        leave_if(tasks.equals(0))
        with b.when(deadline.differs(0)), b.when(deadline < b.now(pool)):
            b.change(block, Block.STATUS, 0, RunStatus.LATE)
        _pause_if_due(b, block, pool, stage, spent)
        leave_if(b.get(block, Block.STATUS).differs(0))
        # A kernel that jumps sets this again.
        b.set(block, Block.CURSOR, b.address(stage, tasks + StageWords.STARTS, I64))

        def task(number: Index) -> Value:
            return b.address(stages, b.get(stage, number + StageWords.STARTS), I64)

        helpers = b.intrinsic("smin", tasks - 1, b.get(hired))
        with b.each(0, helpers) as helper:
            worker = b.get(crew, helper, PTR)
            b.set(worker, Worker.BLOCK, block)
            b.set(worker, Worker.TASK, task(helper + 1))
            with b.when(b.effect(I64, f"atomicrmw xchg {worker}, i64 {POSTED} acq_rel").equals(ASLEEP)):
                b.futex(pool, worker, FUTEX_WAKE_PRIVATE, 1)
        b.perform(block, task(0), timings)
        with b.each(helpers + 1, tasks) as number:
            b.perform(block, task(number), timings)
        with b.each(0, helpers) as helper:
            worker = b.get(crew, helper, PTR)
            with (
                b.when(b.get(worker, Worker.STATE).equals(POSTED)),
                b.when(b.change(worker, Worker.STATE, POSTED, IDLE)),
            ):
                b.perform(block, task(helper + 1), timings)
        with (
            b.each(0, helpers) as helper,
            b.wait(pool, b.get(crew, helper, PTR), lambda state: state.differs(RUNNING)),
        ):
            pass
        with b.when(b.get(block, Block.STATUS).equals(RunStatus.CRAMPED)):
            b.set(block, Block.CURSOR, stage)
    with b.each(0, b.get(hired)) as helper:
        b.set(b.get(crew, helper, PTR), Worker.HIRED, 0)
    b.lines.append(f"ret {b.convert('trunc', b.get(block, Block.STATUS), I32)}")


def runner_text(target: Target) -> str:
    functions, declarations = {}, set()
    for heading, emit in (
        ("void @perform(ptr %block, ptr %task, ptr %timings)", _perform),
        ("ptr @work(ptr %worker)", _work),
        ("i32 @resume(ptr %block)", _resume),
        ("i32 @run(ptr %block)", _run),
    ):
        emit(b := SharingBuilder(target))
        functions[heading] = b.body()
        declarations |= b.declarations
    return module_text(target, functions, declarations)


@functools.cache
def runner(target: Target) -> tuple[bytes, dict[str, int]]:
    """The code, and where each function starts in it."""
    return machine_code(target, runner_text(target))
