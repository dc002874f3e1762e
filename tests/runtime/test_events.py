import asyncio
import errno
import gc
import os
import select
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.fakes import (
    REFERENCE,
    Accelerator,
    Held,
    Requested,
    chain,
    fails,
    floats,
    floor_execution,
    floor_graph,
    named,
    open_descriptors,
    raising,
)

from nnapy import Compilation, Event, Execution, HardwareBuffer, Memory
from nnapy.drivers.reference import ReferenceModel
from nnapy.hal import Fence
from nnapy.ops.arithmetic import Floor, Neg

either_interface = pytest.mark.parametrize("model", [ReferenceModel, Requested])


def pending():
    fence = Fence()
    return fence, Event.from_fd(fence.fileno())


def test_descriptors_are_duplicated_both_ways():
    fd = os.eventfd(0)
    event = Event.from_fd(fd)
    os.close(fd)
    given = event.to_fd()
    assert given != event.fence.fileno() and not event.done
    os.eventfd_write(given, 1)
    os.close(given)
    event.wait()


@pytest.mark.parametrize("fd", [-1, 0, 999_999])
def test_a_bad_descriptor_is_bad_data(fd):
    with fails("BAD_DATA"):
        Event.from_fd(fd)


def test_running_out_of_descriptors_is_resource_exhausted(monkeypatch):
    def exhausted(fd):
        raise OSError(errno.EMFILE, "Too many open files")

    event = Event(Fence())
    with monkeypatch.context() as patch, fails("RESOURCE_EXHAUSTED_TRANSIENT", "Too many"):
        patch.setattr(os, "dup", exhausted)
        event.to_fd()


def test_an_event_with_no_fence_gives_no_descriptor():
    event = floor_execution()[0].start()
    with fails("BAD_DATA", "no fence"):
        event.to_fd()
    event.wait()


def test_waiting_never_consumes_the_signal():
    fence, event = pending()
    with pytest.raises(TimeoutError):
        event.wait(0.001)
    fence.signal()
    event.wait()
    event.wait()
    assert os.eventfd_read(fence.fileno()) == 1


@pytest.mark.parametrize(("status", "failed"), [(1, False), (-5, True)])
def test_a_sync_file_fails_by_its_status(monkeypatch, status, failed):
    """Only a GPU or debugfs makes sync files, so the kernel's answer is stood in for."""
    fence = Fence()
    fence.signal()
    monkeypatch.setattr("fcntl.ioctl", lambda *_: struct.pack("32siIIIQ", b"gpu", status, 0, 1, 0, 0))
    assert fence.failed() is failed


def test_a_pipe_whose_writer_went_away_has_failed():
    reader, writer = os.pipe()
    event = Event.from_fd(reader)
    os.close(reader)
    os.close(writer)
    with fails("OP_FAILED"):
        event.wait()


@either_interface
def test_a_fenced_start_never_blocks_and_reads_only_after_its_dependencies(model):
    (first, a), (second, b) = pending(), pending()
    x, y = floats(0, 0), floats(9, 9)
    event = Execution(Compilation(floor_graph(), Accelerator(model=model)), [x], [y]).start_fenced([a, b])
    second.signal()
    assert not select.select([event.fence], [], [], 0.02)[0]
    x[...] = 7.5
    first.signal()
    assert select.select([event.fence], [], [], 30)[0]
    assert y.tolist() == [7, 7]
    event.wait()


@either_interface
@pytest.mark.parametrize("mode", ["fallback", "no-fallback"])
def test_a_failed_dependency_fails_the_execution_and_those_after_it(model, mode):
    fence, dependency = pending()
    (first, output), (second, _) = floor_execution(Accelerator(model=model), mode), floor_execution()
    event = first.start_fenced([dependency])
    follower = second.start_fenced([Event.from_fd(event.fence.fileno())])
    fence.signal(failed=True)
    for each in (event, event, follower):
        with fails("OP_FAILED", "dependency 0 failed"):
            each.wait()
    assert output.tolist() == [9, 9] and first.compilation.plan.fallbacks == []


def test_a_dependency_need_not_have_a_fence():
    held = Held()
    first, middle = floor_execution(Accelerator(model=held))
    result = floats(0, 0)
    event = Execution(Compilation(chain([Neg()]), REFERENCE), [middle], [result]).start_fenced(
        [first.start()]
    )
    held.release.set()
    event.wait()
    assert result.tolist() == [-1, 3]


def test_a_fenced_execution_needs_fully_specified_outputs():
    execution = Execution(Compilation(floor_graph((None,))), [floats(1, 2)], [floats(0, 0)])
    with fails("BAD_DATA", "full shape"):
        execution.start_fenced()
    with fails("BAD_STATE"):
        execution.compute()


@either_interface
def test_the_timeout_bounds_the_wait_for_dependencies(model):
    with pytest.raises(TimeoutError, match="deadline"):
        floor_execution(Accelerator(model=model), timeout=0.02)[0].start_fenced([pending()[1]]).wait()


def test_the_timeout_after_the_fences_starts_when_they_signal(monkeypatch):
    clock, (fence, dependency), driver = [0], pending(), Accelerator(model=Requested)
    monkeypatch.setattr("time.monotonic_ns", lambda: clock[0])
    event = floor_execution(driver)[0].start_fenced([dependency], timeout=30)
    clock[0] = 100 * 10**9
    fence.signal()
    event.wait()
    assert driver.prepared[0].requests[0].limits.deadline == 130 * 10**9


def test_events_can_be_awaited_by_several_tasks():
    async def main():
        held, (fence, dependency) = Held(), pending()
        events = [floor_execution(Accelerator(model=held))[0].start(), dependency, dependency]
        events.append(floor_execution()[0].start_fenced([dependency]))
        failing = floor_execution(Accelerator(model=raising(ZeroDivisionError())))[0].start()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.ensure_future(events[0]), 0.01)
        asyncio.get_running_loop().call_later(0.01, lambda: (held.release.set(), fence.signal()))
        await asyncio.gather(*map(asyncio.ensure_future, events))
        assert all(event.done for event in events)
        with fails("OP_FAILED", "ZeroDivisionError"):
            await failing

    asyncio.run(main())


def test_no_descriptor_or_thread_is_left_behind():
    def use_everything():
        fence, dependency = pending()
        source, target = HardwareBuffer(8), Memory(8)
        execution = Execution(
            Compilation(floor_graph(), REFERENCE), [Memory.from_hardware_buffer(source)], [target]
        )
        event = execution.start_fenced([dependency])
        fence.signal()
        event.wait()
        floor_execution()[0].start().wait()

    gc.collect()
    gc.disable()
    try:
        descriptors, threads = open_descriptors(), set(threading.enumerate())
        for _ in range(20):
            use_everything()
        assert open_descriptors() == descriptors and set(threading.enumerate()) <= threads
    finally:
        gc.enable()


def test_one_split_compilation_serves_many_threads():
    drivers = [Accelerator("a", named("FLOOR"), Requested), Accelerator("b", named("NEG"))]
    compilation = Compilation(chain([Floor(), Neg(), Floor(), Neg(), Neg()], (64,)), drivers)

    def work(seed):
        x, y = np.zeros(64, np.float32), np.zeros(64, np.float32)
        execution = Execution(compilation, [x], [y], reusable=True)
        for value in range(seed * 100, seed * 100 + 30):
            x[...] = value + 0.5
            execution.compute()
            assert (y == -value).all() and (compilation.run([x])[0] == -value).all()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_computes_and_does_not_hang_on_its_parents_events():
    held = Held()
    event = floor_execution(Accelerator(model=held))[0].start()
    execution, output = floor_execution(reusable=True)
    if (child := os.fork()) == 0:
        try:
            with fails("DEAD_OBJECT", "forked"):
                event.wait()
            execution.start_fenced().wait()
            os._exit(output.tolist() != [1, -3])
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    held.release.set()
    event.wait()
