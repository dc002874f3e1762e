"""What a call to a driver in another process costs, with the tensors in Memory.

Usage: python benchmarks/isolation.py
"""

import statistics
import time
from functools import partial

from execution import Idle, IdleDriver

import nnapy
from nnapy.drivers.isolated import IsolatedDriver
from nnapy.hal import Reply, Status


class IdleWithRequests(Idle):
    def execute(self, request):
        return Reply(Status.NONE)


class IdleHost(IdleDriver):
    def prepare(self, graph, options):
        return IdleWithRequests()


def median_microseconds(call, number):
    times = []
    for _ in range(number):
        began = time.perf_counter_ns()
        call()
        times.append(time.perf_counter_ns() - began)
    return statistics.median(times) / 1e3


def report(driver, length):
    model = nnapy.Model()
    model.output(model.floor(model.input([length])))
    compilation = nnapy.Compilation(model.finish(), driver)
    execution = partial(nnapy.Execution, compilation, [nnapy.Memory(4 * length)], [nnapy.Memory(4 * length)])
    burst = nnapy.Burst(compilation)
    reused = median_microseconds(partial(execution(reusable=True).compute, burst), 20_000)
    fresh = median_microseconds(lambda: execution().compute(burst), 2000)
    plain = median_microseconds(lambda: execution().compute(), 1000)
    print(f"{4 * length:>11,} bytes: burst round trip {reused:.1f} µs (aim: under 50)")
    print(f"{'':>19}with a new execution each time {fresh:.0f} µs, and with no burst {plain:.0f} µs")


def main():
    began = time.perf_counter()
    with IsolatedDriver(IdleHost("FLOOR")) as driver:
        print(f"starting the process: {(time.perf_counter() - began) * 1e3:.0f} ms")
        for length in (1, 1_000_000, 64_000_000):
            report(driver, length)


if __name__ == "__main__":
    main()
