"""Small graphs and drivers for the tests of the runtime."""

import os
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import nnapy
from nnapy.drivers.reference import ReferenceModel
from nnapy.graph import GraphBuilder, Operand
from nnapy.hal import Driver, Performance, PreparedModel
from nnapy.ops.arithmetic import Add, Floor
from nnapy.ops.control import While
from nnapy.ops.logic import Less

REFERENCE = "nnapi-reference"
F32 = np.dtype(np.float32)


def floats(*values):
    return np.array(values, F32)


def chain(ops, shape=(2,)):
    """Unary operations, one after another."""
    builder = GraphBuilder()
    first = last = builder.add(Operand(F32, shape))
    for op in ops:
        last = builder.apply(op, [last], Operand(F32, shape))
    return builder.build([first], [last])


def floor_graph(shape=(2,)):
    return chain([Floor()], shape)


def with_constant(op, constant, dtype=F32, shape=(1,)):
    builder = GraphBuilder()
    x = builder.add(Operand(F32, shape))
    y = builder.apply(
        op, [x, builder.add(Operand.constant(floats(constant)))], Operand(np.dtype(dtype), shape)
    )
    return builder.build([x], [y])


def counting_loop(step, until=5):
    """Adds `step` to its input for as long as that is less than `until`."""
    loop = While(condition=with_constant(Less(), until, bool), body=with_constant(Add(), step), count=1)
    return chain([loop], (1,))


class Accelerator(Driver):
    """Runs the reference on the operations that `takes` accepts, through the class `model`."""

    def __init__(self, name="accelerator", takes=lambda operation: True, model=ReferenceModel, **stated):
        self.name, self.takes, self.model, self.performance = name, takes, model, Performance(0.01, 0.01)
        self.prepared = []
        vars(self).update(stated)

    def supports(self, graph):
        return [None if self.takes(operation) else "not this one" for operation in graph.operations]

    def prepare(self, graph, options):
        self.options = options
        self.prepared.append(self.model(graph))
        return self.prepared[-1]


def named(*names):
    return lambda operation: operation.op.name in names


class Requested(ReferenceModel):
    """Is sent requests, and keeps them."""

    def __init__(self, graph):
        super().__init__(graph)
        self.requests = []

    def execute(self, request):
        self.requests.append(request)
        return self.answer(request)

    answer = PreparedModel.execute


def answering(answer):
    """A model that answers each request with `answer(request)`."""
    return type("Answering", (Requested,), {"answer": staticmethod(answer)})


def raising(error):
    class Raising(ReferenceModel):
        def run(self, inputs, deadline=None):
            raise error

    return Raising


class Held:
    """A driver's model that stays in its run until released."""

    def __init__(self):
        self.entered, self.release = threading.Event(), threading.Event()

    def __call__(self, graph):
        class Holding(ReferenceModel):
            def run(model, inputs, deadline=None):
                self.entered.set()
                assert self.release.wait(30)
                return super().run(inputs)

        return Holding(graph)


def floor_execution(device=REFERENCE, mode=None, **options):
    """An execution of FLOOR on [1.5, -2.5], and the array that it writes."""
    output = floats(9, 9)
    compilation = nnapy.Compilation(floor_graph(), device, mode=mode)
    return nnapy.Execution(compilation, [floats(1.5, -2.5)], [output], **options), output


@contextmanager
def fails(code, match=None):
    with pytest.raises(nnapy.Error, match=match) as caught:
        yield
    assert caught.value.code.name == code, caught.value


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))
