"""Devices that misbehave on purpose."""

import ctypes
from pathlib import Path

from nnapy.hal import Driver, PreparedModel
from nnapy.hal.driver import Performance
from nnapy.ops.evaluate import evaluate


class Prepared(PreparedModel):
    def __init__(self, compute):
        self.compute = compute

    def run(self, inputs, deadline=None):
        return self.compute(inputs)


class Wrong(Driver):
    """Refuses SOFTMAX and IF, and gets the maximum of each pooling window wrong."""

    name = "wrong"
    beyond_nnapi = True
    performance = Performance(0.9, 0.9)

    def supports(self, graph):
        reasons = {"SOFTMAX": "no <exp> unit", "IF": "no branches"}
        return [reasons.get(step.op.name) for step in graph.operations]

    def prepare(self, graph, options):
        if graph.operations[-1].op.name != "MAX_POOL_2D":
            return Prepared(lambda inputs: evaluate(graph, inputs))
        return Prepared(lambda inputs: [output ^ 4 for output in evaluate(graph, inputs)])


class Stuck(Wrong):
    """Runs three times, then makes the file "stuck" and stays in native code that no signal cuts short."""

    name = "stuck"
    runs = 0

    def supports(self, graph):
        return [None] * len(graph.operations)

    def prepare(self, graph, options):
        def compute(inputs):
            self.runs += 1
            if self.runs > 3:
                Path("stuck").touch()
                libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
                libc.pthread_mutex_lock(mutex)
                libc.pthread_mutex_lock(mutex)
            return evaluate(graph, inputs)

        return Prepared(compute)
