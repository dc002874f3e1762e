"""The generator, the comparison's power to tell faults from rounding, and nnapy-cpu under both."""

import numpy as np
import pytest
from support.fakes import Accelerator, named

import nnapy
from nnapy.drivers.reference import ReferenceModel
from nnapy.ops.evaluate import evaluate
from nnapy.testing import compare_with_reference, random_graph
from nnapy.testing.conformance import Declined, Violation
from nnapy.testing.random.graphs import TYPES
from nnapy.testing.suite import DriverSuite


class TestCpu(DriverSuite):
    device, seeds = "nnapy-cpu", range(60)
    # tests/conformance runs the cases.
    test_conformance = None


def test_graphs_are_seeded_varied_and_wholly_used():
    graphs = [random_graph(seed).model.graph for seed in range(60)]
    sizes = [len(graph.operations) for graph in graphs]
    assert min(sizes) <= 2 and 28 <= max(sizes) <= 30
    assert sizes == [len(graph.pruned().operations) for graph in graphs]
    assert len({operation.op.name for graph in graphs for operation in graph.operations}) > 60
    assert {graph.operands[0].dtype.type for graph in graphs} == set(TYPES)
    first, second = (evaluate(model.graph, inputs) for _, model, inputs in map(random_graph, (7, 7)))
    assert all(map(np.array_equal, first, second))


def tampering(change):
    """A driver that passes each operation's result through `change(operation, result, is_output)`."""

    class Tampering(ReferenceModel):
        def run(self, inputs, deadline=None):
            graph, values = self.graph, dict(zip(self.graph.inputs, inputs, strict=True))
            for operation in graph.operations:
                alone = graph._replace(
                    operations=(operation,), inputs=tuple(values), outputs=operation.outputs
                )
                for index, value in zip(
                    operation.outputs, evaluate(alone, list(values.values())), strict=True
                ):
                    values[index] = change(operation.op.name, np.array(value), index in graph.outputs)
            return [values[index] for index in graph.outputs]

    return Accelerator(model=Tampering)


def moved(value, steps):
    """With one element a number of integer steps, or of units in the last place, away."""
    bits = value.reshape(-1).view(f"u{value.itemsize}")
    if value.dtype.kind == "f":
        bits[-1] += steps
    else:
        value.flat[-1] = int(value.flat[-1]) + (steps if value.flat[-1] < 100 else -steps)
    return value


def amplifier(dtype):
    """Adds, then multiplies that sum's rounding by about 20."""
    model, is_float = nnapy.Model(), np.dtype(dtype).kind == "f"
    x = model.input([4], dtype, 0.0 if is_float else 1.0)
    coarse, fine = ({}, {}) if is_float else ({"output_scale": 2.0}, {"output_scale": 0.1})
    offset = model.constant(np.array([100 if is_float else 50], dtype), scale=0.0 if is_float else 2.0)
    model.output(model.sub(model.add(x, x, **coarse), offset, **fine))
    return model.finish().graph, [np.array([51, 52, 53, 52], dtype)]


@pytest.mark.parametrize("dtype", TYPES)
def test_an_amplified_rounding_passes_and_a_larger_error_is_traced_to_its_operation(dtype):
    def off_by(steps):
        return tampering(lambda name, value, _: moved(value, steps) if name == "ADD" else value)

    compare_with_reference(*amplifier(dtype), off_by(1))
    with pytest.raises(Violation, match=r"= Add.* wrong in 1 of 4"):
        compare_with_reference(*amplifier(dtype), off_by({np.float32: 2000, np.float16: 16}.get(dtype, 2)))


@pytest.mark.parametrize("dtype", TYPES)
def test_a_fault_that_only_fusion_shows(dtype):
    steps = {np.float32: 2000, np.float16: 16}.get(dtype, 3)
    driver = tampering(lambda _, value, is_output: value if is_output else moved(value, steps))
    with pytest.raises(Violation, match="each operation is right"):
        compare_with_reference(*amplifier(dtype), driver)


def test_roundings_everywhere_pass():
    rounds = {"ADD", "SUB", "MUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MEAN", "SOFTMAX"}
    driver = tampering(lambda name, value, _: moved(value, 1) if name in rounds else value)
    for _, model, inputs in map(random_graph, range(30)):
        compare_with_reference(model.graph, inputs, driver)


def test_a_device_that_takes_nothing_declines():
    with pytest.raises(Declined, match="not this one"):
        compare_with_reference(*amplifier(np.int8), Accelerator(takes=named()))
