"""What the runtime adds to a native call: for a reusable execution, and for a crossing between devices.

Usage: python benchmarks/execution.py [DEVICE]
"""

import ctypes
import sys
import timeit

import numpy as np

import nnapy
from nnapy.hal import Driver, PreparedModel

# A C function that takes nothing and does next to nothing.
EMPTY_CALL = ctypes.CDLL(None)["__errno_location"]
EMPTY_CALL.argtypes, EMPTY_CALL.restype = (), None
CROSSINGS = 100


class Idle(PreparedModel):
    """Does no work, so that all the time is the runtime's."""

    def run(self, inputs, deadline=None):
        return inputs

    def bind(self, inputs, outputs):
        return EMPTY_CALL


class IdleDriver(Driver):
    def __init__(self, operation):
        self.name = operation

    def supports(self, graph):
        return [None if each.op.name == self.name else "not its operation" for each in graph.operations]

    def prepare(self, graph, options):
        return Idle()


def microseconds(call, number):
    return min(timeit.repeat(call, number=number, repeat=9)) / number * 1e6


def alternating(operations, length, devices):
    """A reusable execution of FLOOR, NEG, FLOOR... and its input."""
    model = nnapy.Model()
    tensor = model.input([length])
    for position in range(operations):
        tensor = model.neg(tensor) if position % 2 else model.floor(tensor)
    model.output(tensor)
    x, y = np.zeros(length, np.float32), np.zeros(length, np.float32)
    execution = nnapy.Execution(nnapy.Compilation(model.finish(), devices), [x], [y], reusable=True)
    execution.compute()
    return execution, x


def main(device="nnapy-cpu"):
    empty = microseconds(EMPTY_CALL, 100_000)
    print(f"empty ctypes call: {empty:.2f} µs")
    for label, devices in ((device, device), ("a driver that makes the empty call", IdleDriver("FLOOR"))):
        took = microseconds(alternating(1, 1, devices)[0].compute, 20_000)
        print(f"trivial reusable execution on {label}: {took:.2f} µs, {took - empty:.2f} more (aim: under 2)")

    for length in (1, 1_000_000):
        execution, x = alternating(CROSSINGS + 1, length, [IdleDriver("FLOOR"), IdleDriver("NEG")])
        assert len(execution.compilation.plan.partitions) == CROSSINGS + 1
        bound = microseconds(execution.compute, 500) / CROSSINGS
        fresh = microseconds(lambda: execution.compilation.run([x]), 100) / CROSSINGS  # noqa: B023
        print(f"crossing, {x.nbytes:,} bytes: {bound:.2f} µs reusable, {fresh:.2f} by run (aim: under 10)")


if __name__ == "__main__":
    main(*sys.argv[1:])
