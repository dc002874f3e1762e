"""What the thread pool's tests run, each in a fresh process: `python -m cpu.scenarios NAME`."""

import gc
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from cpu.chains import inverted_residual
from cpu.families import weighted
from cpu.sketch import Sketch

from nnapy.drivers.cpu import CpuDriver
from nnapy.drivers.cpu.processor import usable_cores
from nnapy.hal import PrepareOptions
from nnapy.ops.linear import FullyConnected

PATIENCE_SECONDS = 30


class Network:
    def __init__(self, threads):
        s = Sketch(1, "int8")
        inverted_residual(s, inverted_residual(s, s.tensor((1, 40, 40, 16))))
        self.graph, (x, *rest) = s.graph(), s.arguments()
        self.inputs = [[np.roll(x, shift), *rest] for shift in range(8)]
        serial = self.load(1)
        self.answers = [serial.run(inputs)[0].tobytes() for inputs in self.inputs]
        assert len(set(self.answers)) == len(self.answers)
        self.model = self.load(threads)

    def load(self, threads):
        return CpuDriver().prepare(self.graph, PrepareOptions(threads=threads))

    def check(self, runs=1, first=0):
        for run in range(first, first + runs):
            place = run % len(self.inputs)
            assert self.model.run(self.inputs[place])[0].tobytes() == self.answers[place]


def threads():
    return set(map(int, os.listdir("/proc/self/task")))


def status(thread):
    lines = Path(f"/proc/self/task/{thread}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def started_by(action):
    before = threads()
    action()
    return threads() - before


def in_children(count, action):
    children = []
    for _ in range(count):
        if not (child := os.fork()):
            code = 1
            try:
                action()
                code = 0
            finally:
                os._exit(code)
        children.append(child)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * count


def one_thread_starts_no_worker():
    assert not started_by(lambda: Network(threads=1).check())


def workers_never_outnumber_the_cores():
    assert 0 < len(started_by(lambda: Network(threads=64).check(5))) < usable_cores()


def one_allowed_core_starts_no_worker():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    assert not started_by(lambda: Network(threads=4).check(5))


def workers_keep_to_the_allowed_cores():
    os.sched_setaffinity(0, allowed := set(sorted(os.sched_getaffinity(0))[-2:]))
    assert list(map(os.sched_getaffinity, started_by(Network(threads=4).check))) == [allowed]


def an_idle_worker_sleeps_and_is_woken():
    net = Network(threads=2)
    (worker,) = started_by(net.check)

    def switches_once_asleep():
        deadline, before = time.monotonic() + PATIENCE_SECONDS, None
        while True:
            now = status(worker)
            switches = now["voluntary_ctxt_switches"], now["nonvoluntary_ctxt_switches"]
            if now["State"].startswith("S") and switches == before:
                return switches
            assert time.monotonic() < deadline, "the worker never came to rest"
            before = switches
            time.sleep(0.1)

    asleep = switches_once_asleep()
    net.check(5)
    assert switches_once_asleep() != asleep


def a_forked_child_starts_workers_of_its_own():
    net = Network(threads=2)
    net.check(5)

    def child():
        assert len(started_by(lambda: net.check(20))) == 1
        in_children(1, net.check)

    in_children(2, child)
    net.check(5)


def a_fork_in_the_middle_of_runs_harms_neither_side():
    net = Network(threads=2)
    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(net.check, 1000, first) for first in range(2)]
        for _ in range(10):
            in_children(1, lambda: net.check(8))
        for future in running:
            future.result()


def a_child_forked_in_the_middle_of_a_compilation_can_compile():
    os.environ["NNAPY_CACHE_MB"] = "0"
    net, done = Network(threads=1), threading.Event()

    def keep_compiling():
        while not done.is_set():
            net.load(threads=1)

    def child():
        signal.alarm(PATIENCE_SECONDS)
        net.model = net.load(threads=1)
        net.check()

    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(keep_compiling)
        try:
            for _ in range(5):
                time.sleep(0.02)
                in_children(1, child)
        finally:
            done.set()
        compiling.result()


def eight_threads_compile_at_once():
    os.environ["NNAPY_CACHE_MB"] = "0"
    sys.setswitchinterval(1e-6)

    def compile_and_check(seed):
        s = Sketch(seed, ("float32", "int8")[seed % 2])
        weighted(s, FullyConnected(), s.tensor((3, 8)), (8, 8))
        s.check(CpuDriver().prepare(s.graph(), PrepareOptions()).run(s.arguments()))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(compile_and_check, range(32)))


def eight_threads_share_one_compilation():
    net = Network(threads=2)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda first: net.check(150, first), range(8)))


def processes_that_outnumber_the_cores_finish_with_right_answers():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    net = Network(threads=2)
    in_children(8, lambda: net.check(200))


def _growth(action):
    """In resident kilobytes, mappings, threads and descriptors, once `action` has been warmed up."""

    def usage():
        action()
        gc.collect()
        resident, mappings = status(os.getpid())["VmRSS"], Path("/proc/self/maps").read_text().count("\n")
        return np.array(
            [int(resident.split()[0]), mappings, len(threads()), len(os.listdir("/proc/self/fd"))]
        )

    # A leak shows in every interval, and the allocator's taking more room in only one.
    return np.diff([usage() for _ in range(4)], axis=0).min(axis=0)


def nothing_grows_over_runs_or_loads():
    net = Network(threads=2)

    def loads():
        for _ in range(300):
            net.model = net.load(threads=2)
            net.check()

    for action in (lambda: net.check(3000), loads):
        growth = _growth(action)
        assert (growth <= [128, 4, 0, 0]).all(), growth


def nothing_grows_over_compilations():
    os.environ["NNAPY_CACHE_MB"] = "0"
    net = Network(threads=1)
    growth = _growth(lambda: [net.load(threads=1) is None for _ in range(6)])
    assert (growth <= [512, 4, 0, 0]).all(), growth


ON_ANY_MACHINE = (
    one_thread_starts_no_worker,
    one_allowed_core_starts_no_worker,
    a_fork_in_the_middle_of_runs_harms_neither_side,
    a_child_forked_in_the_middle_of_a_compilation_can_compile,
    eight_threads_compile_at_once,
    eight_threads_share_one_compilation,
    processes_that_outnumber_the_cores_finish_with_right_answers,
    nothing_grows_over_runs_or_loads,
    nothing_grows_over_compilations,
)
ON_TWO_CORES = (
    workers_never_outnumber_the_cores,
    workers_keep_to_the_allowed_cores,
    an_idle_worker_sleeps_and_is_woken,
    a_forked_child_starts_workers_of_its_own,
)

if __name__ == "__main__":
    globals()[sys.argv[1]]()
