"""Graphs with loops, branches and shapes from data, as converters write them."""

import numpy as np

from nnapy.graph import GraphBuilder, Operand
from nnapy.ops.activation import Tanh
from nnapy.ops.arithmetic import Add, Mul, Neg
from nnapy.ops.base.deferred import Deferred
from nnapy.ops.control import If, While
from nnapy.ops.conversion import Cast
from nnapy.ops.indexing import DynamicUpdateSlice, Gather
from nnapy.ops.joining import Concatenation, Pack
from nnapy.ops.linear import FullyConnected
from nnapy.ops.logic import Less
from nnapy.ops.reduction import ReduceSum
from nnapy.ops.shaping import Fill, Range, Reshape, ShapeOf
from nnapy.ops.slicing import Slice

F, I, B = np.dtype("float32"), np.dtype("int32"), np.dtype("bool")  # noqa: E741
WIDTH = 19


class Builder(GraphBuilder):
    """A plain int is an operand's index, and anything else a constant."""

    def __call__(self, op, *inputs, dtype=None):
        indexes = [
            x if type(x) is int or x is None else self.add(Operand.constant(np.asarray(x))) for x in inputs
        ]
        return self.apply(op, indexes, Operand(dtype or self.operands[indexes[0]].dtype, None))

    def deferred(self, record, fields, *inputs, dtype=None):
        def make(*values):
            listed = (np.asarray(value).tolist() for value in values)
            return record(
                **{f: tuple(v) if type(v) is list else v for f, v in zip(fields, listed, strict=True)}
            )

        return self(Deferred(record=record, make=make, count=len(fields)), *inputs, dtype=dtype)

    def call(self, op, inputs, like):
        inputs = [x if type(x) is int else self.add(Operand.constant(np.asarray(x))) for x in inputs]
        outputs = [self.add(Operand(dtype, None)) for dtype in like]
        self.emit(op, inputs, outputs)
        return outputs

    def loop(self, step, rounds, *state):
        """`step(builder, counter, *state)` gives the next state. Gives the last."""
        types = [self.operands[x].dtype if type(x) is int else np.asarray(x).dtype for x in state]
        parameters = [(dtype, None) for dtype in (I, I, *types)]
        condition = graph_of(lambda b, i, n, *_: [b(Less(), i, n, dtype=B)], *parameters)
        body = graph_of(lambda b, i, n, *rest: [b(Add(), i, np.int32(1)), n, *step(b, i, *rest)], *parameters)
        op = While(condition=condition, body=body, count=len(parameters))
        return self.call(op, [np.int32(0), rounds, *state], [I, I, *types])[2:]

    def length(self, x):
        return self(Gather(axis=0), self(ShapeOf(), x, dtype=I), np.int32(0))

    def vector(self, *elements):
        return self(Pack(axis=0), *elements, dtype=I)


def graph_of(function, *parameters):
    builder = Builder()
    inputs = [builder.add(Operand(dtype, shape)) for dtype, shape in parameters]
    return builder.build(inputs, function(builder, *inputs))


def weights(seed):
    return np.random.default_rng(seed).normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(F)


def _spliced(b, rows, i, row):
    """As a tensor list is written."""
    zero, rest = np.int32(0), np.int32(-1)
    before = b.deferred(Slice, ["begin", "size"], rows, np.int32([0, 0]), b.vector(i, rest))
    after = b.deferred(
        Slice, ["begin", "size"], rows, b.vector(b(Add(), i, np.int32(1)), zero), np.int32([-1, -1])
    )
    return b(Concatenation(axis=0), before, row, after)


def _updated(b, rows, i, row):
    return b(DynamicUpdateSlice(), rows, row, b.vector(i, np.int32(0)))


def _appended(b, rows, i, row):
    return b(Concatenation(axis=0), rows, row)


def _recurrent(write):
    def step(b, i, rows, state, x):
        taken = b(FullyConnected(), b(Gather(axis=0), x, i), weights(0), None)
        state = b(Tanh(), b(Add(), taken, b(FullyConnected(), state, weights(1), None)))
        return write(b, rows, i, state), state, x

    def whole(b, x):
        count = np.int32(0) if write is _appended else b.length(x)
        rows = b.deferred(Fill, ["shape"], np.float32(0), b.vector(count, np.int32(WIDTH)), dtype=F)
        sequence = b(Reshape(shape=(-1, 1, WIDTH)), x)
        return b.loop(step, b.length(x), rows, np.zeros((1, WIDTH), F), sequence)[:2]

    return whole


def swapping(b, x):
    """Each new state is another's old one."""
    return b.loop(lambda b, i, p, q, r: (q, b(Add(), r, p), p), b.length(x), x, b(Neg(), x), b(Tanh(), x))


def shifting(b, x):
    """The state moves along itself, so it cannot be written in place."""

    def step(b, i, rows):
        first, rest = b(Slice(begin=(0, 0), size=(1, -1)), rows), b(Slice(begin=(1, 0), size=(-1, -1)), rows)
        return [b(Concatenation(axis=0), rest, b(Neg(), first))]

    return b.loop(step, np.int32(3), x)


def attending(b, x):
    """A cache that grows, all of which each round reads."""

    def step(b, i, cache, x):
        total = b(ReduceSum(axes=(0,), keep_dims=True), cache)
        return b(Concatenation(axis=0), cache, b(Tanh(), b(Add(), total, b(Gather(axis=0), x, i)))), x

    return b.loop(step, b.length(x), np.zeros((0, WIDTH), F), x)[:1]


def nested(b, x):
    """The inner loop runs as often as the outer has, so at first not at all."""

    def outer(b, i, rows):
        return b.loop(lambda b, j, rows: [b(Tanh(), b(Add(), rows, np.float32(0.1)))], i, rows)

    return b.loop(outer, np.int32(4), x)


def branching(b, x):
    """The branches give different lengths."""
    ways = (
        lambda b, x: [b(Concatenation(axis=0), x, x)],
        lambda b, x: [b(Slice(begin=(1, 0), size=(-1, -1)), x)],
    )
    then, otherwise = (graph_of(way, (F, None)) for way in ways)
    is_low = b(Less(), b(ReduceSum(axes=(0, 1)), x), np.float32(0), dtype=B)
    (chosen,) = b.call(If(then_graph=then, else_graph=otherwise), [is_low, x], [F])
    return [b(Mul(), chosen, np.float32(2)), b(ReduceSum(axes=(0,)), chosen)]


def counting(b, x):
    """A range whose length is data, and may be 0."""
    flags = b(Less(), b(Slice(begin=(0, 0), size=(-1, 1)), x), np.float32(0), dtype=B)
    count = b(ReduceSum(axes=(0, 1)), b(Cast(), flags, dtype=I))
    places = b.deferred(Range, ["start", "limit"], np.int32(0), count, dtype=I)
    return [b(FullyConnected(), b(Gather(axis=0), x, places), weights(2), None), places]


# Each takes float32[?, WIDTH].
PROGRAMS = {
    **{write.__name__[1:]: _recurrent(write) for write in (_spliced, _updated, _appended)},
    **{
        function.__name__: function
        for function in (swapping, shifting, attending, nested, branching, counting)
    },
}


def program(name, length=None):
    return graph_of(PROGRAMS[name], (F, (length, WIDTH)))
