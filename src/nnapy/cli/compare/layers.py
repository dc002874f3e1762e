"""Runs a graph one operation at a time on two sides, and measures how far apart they come out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnapy.graph import Array, Error, Graph, Operand, Operation
from nnapy.runtime import Compilation
from nnapy.testing.comparison import computed_alone

Computed = dict[int, Array]
# The outputs of an operation, given the values computed before it. It may leave some out.
Side = Callable[[Operation, Mapping[int, Array]], Computed]


class Tolerance(NamedTuple):
    steps: float
    relative: float


class Difference(NamedTuple):
    """The largest error of any element."""

    size: float
    # "steps" of a quantized type, "relative" to the largest float expected, or the share that "differ".
    unit: str

    def excess(self, tolerance: Tolerance) -> float:
        return self.size - {"steps": tolerance.steps, "relative": tolerance.relative, "differ": 0}[self.unit]

    def __str__(self) -> str:
        if self.unit == "steps":
            return f"{self.size:g} step{'s' * (self.size != 1)}"
        return f"{self.size:.2%} differ" if self.unit == "differ" else f"{self.size:.1e}"


def difference(actual: Array, expected: Array, operand: Operand) -> Difference:
    if actual.shape != expected.shape:
        return Difference(1.0, "differ")
    if expected.dtype.kind == "f":
        finite = np.isfinite(actual) & np.isfinite(expected)
        unlike = ~finite & (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
        if unlike.any():
            return Difference(float(unlike.mean()), "differ")
        actual, expected = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
        error, scale = np.abs(actual - expected).max(initial=0), np.abs(expected).max(initial=0)
        return Difference(float(error / (scale or 1)), "relative")
    if operand.quantization is not None:
        return Difference(float(np.abs(actual.astype(np.int64) - expected).max(initial=0)), "steps")
    return Difference(np.count_nonzero(actual != expected) / max(expected.size, 1), "differ")


def recorded_side(tensors: Mapping[int, Array]) -> Side:
    """Gives the values of an earlier run."""
    return lambda operation, _: {index: tensors[index] for index in operation.outputs if index in tensors}


def device_side(graph: Graph, device: str, threads: int) -> Side:
    """Compiles each operation alone, which leaves the device nothing to fuse."""

    def run(alone: Graph, inputs: list[Array]) -> list[Array]:
        return Compilation(alone, [device], threads=threads).run(inputs)

    return lambda operation, values: computed_alone(graph, operation, values, run)


class LayerResult(NamedTuple):
    number: int
    operation: str
    output: str
    # With the other side's inputs to this operation, and with this side's own.
    isolated: Difference | None = None
    accumulated: Difference | None = None
    # Why it was not compared.
    note: str | None = None


def compare_layers(
    graph: Graph, inputs: Sequence[Array], tested: Side, trusted: Side, tolerance: Tolerance
) -> Iterator[LayerResult]:
    own = dict(zip(graph.inputs, inputs, strict=True))
    truth = dict(own)
    last_reader = {index: number for number, step in enumerate(graph.operations) for index in step.reads}

    def worst(actual: Computed, expected: Computed) -> Difference | None:
        found = (difference(actual[index], value, graph.operands[index]) for index, value in expected.items())
        return max(found, key=lambda each: each.excess(tolerance), default=None)

    for number, operation in enumerate(graph.operations):
        layer = LayerResult(number, operation.op.name, graph.operands[operation.outputs[0]].name)
        expected = trusted(operation, truth)
        try:
            isolated, accumulated = tested(operation, truth), tested(operation, own)
        except Error as error:
            if len(expected) < len(operation.outputs):
                raise
            isolated = accumulated = expected
            yield layer._replace(note=str(error))
        else:
            note = None if expected else "the other side has no such tensor"
            yield layer._replace(
                isolated=worst(isolated, expected), accumulated=worst(accumulated, expected), note=note
            )
        truth |= isolated | expected
        own |= accumulated
        for index in operation.reads:
            if last_reader[index] == number:
                truth.pop(index, None)
                own.pop(index, None)
