import logging
import random
from collections import Counter
from functools import partial

import numpy as np
import pytest
from support.fakes import (
    F32,
    REFERENCE,
    Accelerator,
    Requested,
    chain,
    counting_loop,
    fails,
    floats,
    floor_graph,
    named,
    raising,
    with_constant,
)

import nnapy
from nnapy import Compilation, Execution, FeatureLevel, Preference
from nnapy.drivers.reference import ReferenceModel
from nnapy.graph import GraphBuilder, Operand
from nnapy.hal import Overhead, Performance, Status
from nnapy.ops.arithmetic import Abs, Add, Ceil, Floor, Neg
from nnapy.ops.control import If, While
from nnapy.ops.evaluate import evaluate
from nnapy.ops.joining import Concatenation
from nnapy.ops.logic import Less
from nnapy.ops.reduction import ReduceMax
from nnapy.testing import FaultyDriver, random_graph

UNARY = [Abs, Floor, Neg]


def devices_of(compilation):
    return [partition.device.name for partition in compilation.plan.partitions]


def with_shapes_forgotten(graph, rng):
    """Some temporaries become dynamic."""
    operands, share = list(graph.operands), rng.choice([0, 0, 0.5])
    for index in (index for operation in graph.operations for index in operation.outputs):
        if index not in graph.outputs and rng.random() < share:
            operands[index] = operands[index]._replace(shape=None)
    if share:
        operands[graph.inputs[0]] = operands[graph.inputs[0]]._replace(shape=None)
    return graph._replace(operands=tuple(operands))


def flaky_driver(rng, name, graph, calls):
    def fault(odds):
        is_failure = rng.random() < odds
        calls[is_failure] += 1
        return rng.choice([s for s in Status if s and s != 4]) if is_failure else Status.NONE

    names = [operation.op.name for operation in graph.operations if rng.random() < 0.5]
    figures = {"performance": Performance(rng.random(), 1), "overhead": Overhead(rng.choice([0, 1e-6]), 0)}
    plain = Accelerator(
        name, named(*names), rng.choice([ReferenceModel] * 3 + [raising(OSError())]), **figures
    )
    execution = partial(fault, rng.choice([0, 0.3, 1]))
    faulty = FaultyDriver(plain, preparation=partial(fault, 0.03), execution=execution)
    # The one is sent requests, and the other arrays.
    return rng.choice([faulty, faulty, plain])


@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_a_thousand_random_graphs_on_flaky_drivers_equal_the_reference(first, caplog, monkeypatch):
    caplog.set_level(logging.ERROR, "nnapy")
    # Generating code for each of these would take minutes.
    monkeypatch.setattr("nnapy.runtime.program.cpu_devices", lambda: [nnapy.device(REFERENCE)])
    calls, split = Counter(), 0
    for seed in range(first, first + 250):
        rng = random.Random(seed)
        _, model, inputs = random_graph(seed, rng.randint(1, 12))
        graph, expected = with_shapes_forgotten(model.graph, rng), evaluate(model.graph, inputs)
        drivers = [flaky_driver(rng, f"flaky {n}", graph, calls) for n in range(rng.randint(1, 3))]
        compilation = Compilation(graph, [*drivers, REFERENCE], mode="fallback")
        split += len(compilation.program.segments) > 1
        outputs = [np.zeros(value.shape, value.dtype) for value in expected]
        execution = Execution(compilation, inputs, outputs, reusable=True)
        for compute in (execution.compute, execution.compute, lambda: execution.start().wait()):  # noqa: B023
            for output in outputs:
                output.fill(0)
            compute()
            assert all(map(np.array_equal, outputs, expected)), seed
    assert split > 75 and min(calls[True], calls[False]) > 125


@pytest.mark.parametrize("length", [1, 1000, 1_000_000])
@pytest.mark.parametrize("overhead", [Overhead(), Overhead(100e-6, 0.2e-9)])
def test_an_alternating_chain_stays_on_the_cpu(length, overhead):
    graph = chain([Neg(), *[Floor(), Neg()] * 10], (length,))
    cpu = Accelerator("cpu", performance=Performance(0.05, 0.05))
    fast = Accelerator("fast", named("FLOOR"), performance=Performance(0.001, 0.001), overhead=overhead)
    compilation = Compilation(graph, [fast, cpu])
    assert devices_of(compilation) == ["cpu"]
    assert compilation.plan.cost == Compilation(graph, cpu).plan.cost
    assert "fast is cheaper at it, but by less than crossing" in compilation.plan.placements[1].reason


def test_a_split_is_never_estimated_above_the_cpu_alone():
    for seed in range(100):
        rng = random.Random(seed)
        graph = chain([rng.choice(UNARY)() for _ in range(20)], (10 ** rng.randint(0, 6),))
        overhead = Overhead(10 ** rng.uniform(-7, -3), 10 ** rng.uniform(-12, -8))
        fast = Accelerator("fast", named("FLOOR", "ABS"), overhead=overhead, beyond_nnapi=True)
        assert Compilation(graph, [fast, REFERENCE]).plan.cost <= Compilation(graph, REFERENCE).plan.cost


def test_a_gpu_is_chosen_only_where_it_pays_for_its_transfers():
    gpu = Accelerator("gpu", performance=Performance(0.002, 1), overhead=Overhead(100e-6, 0.1e-9))
    cpu = Accelerator("cpu", performance=Performance(0.05, 0.05))
    for count, length, expected in ((1, 10**6, "cpu"), (50, 10, "cpu"), (50, 10**6, "gpu")):
        assert devices_of(Compilation(chain([Neg()] * count, (length,)), [gpu, cpu])) == [expected]


def test_independent_branches_are_brought_together():
    builder, tensor = GraphBuilder(), Operand(F32, (2,))
    x = left = right = builder.add(tensor)
    for _ in range(5):
        left, right = builder.apply(Floor(), [left], tensor), builder.apply(Neg(), [right], tensor)
    drivers = [Accelerator("a", named("FLOOR")), Accelerator("b", named("NEG"))]
    assert devices_of(Compilation(builder.build([x], [left, right]), drivers)) == ["a", "b"]


def test_the_figures_that_decide():
    quick = Accelerator("quick", performance=Performance(0.1, 0.9))
    frugal = Accelerator("frugal", performance=Performance(0.9, 0.1))
    loose = Accelerator(
        "loose", performance=Performance(), performance_by_type={"relaxed": Performance(0.01)}
    )
    drivers, graph = [loose, frugal, quick, REFERENCE], floor_graph()
    assert devices_of(Compilation(graph, drivers)) == ["quick"]
    assert devices_of(Compilation(graph, drivers, preference=Preference.LOW_POWER)) == ["frugal"]
    assert devices_of(Compilation(graph._replace(relaxed=True), drivers)) == ["loose"]
    assert devices_of(Compilation(graph, [loose, REFERENCE])) == [REFERENCE]
    loose.performance_by_type = {"float32": Performance(0.01)}
    assert devices_of(Compilation(graph, drivers)) == ["loose"]


def test_cpu_only_mode_and_pins():
    driver, graph = Accelerator(performance=Performance(50, 50)), chain([Neg(), Floor(), Neg()])
    assert "accelerator" not in devices_of(Compilation(graph, driver, mode=nnapy.Mode.CPU_ONLY))
    assert devices_of(Compilation(graph, REFERENCE, pinned={1: driver})) == [
        REFERENCE,
        "accelerator",
        REFERENCE,
    ]


def test_a_driver_is_offered_only_what_its_level_covers():
    offered = []
    old = Accelerator(
        takes=lambda operation: not offered.append(operation.op.name), feature_level=FeatureLevel.LEVEL_2
    )
    reasons = nnapy.refusals(chain([Abs(), Floor(), Ceil()]), old)
    assert offered == ["FLOOR"] and reasons[1] is None
    assert "needs feature level 3, and the device has level 2" in reasons[0] and "NNAPI" in reasons[2]


def test_the_runtime_steps_through_a_loop_whose_body_a_driver_runs():
    driver = Accelerator(takes=named("ADD", "LESS"), model=Requested)
    compilation = Compilation(counting_loop(1), driver)
    assert compilation.run([floats(1.5)])[0] == 5.5
    assert [len(model.requests) for model in driver.prepared] == [5, 4]
    (loop,) = compilation.plan.placements
    assert [plan.placements[0].device for plan in loop.subplans] == ["accelerator"] * 2
    assert "    0 ADD on accelerator" in str(compilation.plan)
    with fails("BAD_DATA", "in a subgraph, no device runs the LESS"):
        Compilation(counting_loop(1), Accelerator(takes=named("ADD")))


STEPPED_OR_WHOLE = [REFERENCE, Accelerator(takes=named("ADD", "LESS")), Accelerator(model=Requested)]


@pytest.mark.parametrize("device", STEPPED_OR_WHOLE)
@pytest.mark.parametrize(("asked", "given"), [(None, 2), (0.5, 0.5), (100, 15)])
def test_loop_timeouts(monkeypatch, device, asked, given):
    ticks = iter(range(0, 10**15, 10**8))
    monkeypatch.setattr("time.monotonic_ns", lambda: next(ticks))
    compilation, x = Compilation(counting_loop(0), device), floats(9)
    execution = Execution(compilation, [x], [floats(0)], reusable=True, loop_timeout=asked)
    execution.compute()
    x[0] = 0
    for compute in (
        execution.compute,
        lambda: execution.start().wait(),
        lambda: compilation.run([x], loop_timeout=asked),
    ):
        with fails("MISSED_DEADLINE_TRANSIENT", f"its {given} s"):
            compute()


@pytest.mark.parametrize(
    "device", [REFERENCE, Accelerator(takes=named("CONCATENATION", "LESS", "REDUCE_MAX", "ADD"))]
)
def test_a_loop_may_grow_its_tensor(device):
    vector, one = Operand(F32, (None,)), Operand(F32, (1,))
    body = GraphBuilder([vector, Operand.constant(floats(1))])
    grown = body.apply(Concatenation(axis=0), [0, body.apply(Add(), [0, 1], vector)], vector)
    condition = GraphBuilder([vector, Operand.constant(floats(2))])
    peak = condition.apply(ReduceMax(axes=(0,), keep_dims=True), [0], one)
    below = condition.apply(Less(), [peak, 1], Operand(np.dtype(bool), (1,)))
    loop = While(condition=condition.build([0], [below]), body=body.build([0], [grown]), count=1)
    x = floats(0)
    execution = Execution(Compilation(chain([loop], (None,)), device), [x], [bytearray(64)], reusable=True)
    for start, expected in ((0, [0, 1, 1, 2]), (1, [1, 2]), (7, [7])):
        x[0] = start
        execution.compute()
        assert execution.output(0).tolist() == expected


@pytest.mark.parametrize("device", [REFERENCE, Accelerator(takes=named("ADD"), beyond_nnapi=True)])
def test_shared_subgraphs_are_planned_once_and_deep_nesting_is_refused(device):
    def nested(depth):
        graph = with_constant(Add(), 1)
        for _ in range(depth):
            builder = GraphBuilder([Operand(F32, (1,)), Operand.constant(np.array([True]))])
            y = builder.apply(If(then_graph=graph, else_graph=graph), [1, 0], Operand(F32, (1,)))
            graph = builder.build([0], [y])
        return graph

    compilation = Compilation(nested(32), device, mode="fallback")
    assert compilation.run([floats(1)])[0] == 2 and len(str(compilation.plan)) < 20_000
    for depth in (33, 2000):
        with fails("BAD_DATA", "nesting depth"):
            Compilation(nested(depth), device)


def test_bound_temporaries_share_memory():
    bound = []

    class Watching(ReferenceModel):
        def bind(self, inputs, outputs):
            bound.append(outputs[0].ctypes.data)
            return super().bind(inputs, outputs)

    drivers = [Accelerator("a", named("FLOOR"), Watching), Accelerator("b", named("NEG"), Watching)]
    y = floats(0, 0)
    Compilation(chain([Floor(), Neg()] * 20), drivers).bind([floats(1.5, 2.5)], [y])()
    assert y.tolist() == [1, 2] and len(bound) == 40 and len(set(bound)) == 3


@pytest.mark.parametrize("device", [REFERENCE, Accelerator(takes=named("CONCATENATION", "LESS"))])
def test_a_loop_may_not_outgrow_what_its_subgraphs_declare(device):
    vector = Operand(F32, (None,))
    body = GraphBuilder([vector])
    doubling = body.build([0], [body.apply(Concatenation(axis=0), [0, 0], vector)])
    loop = While(condition=with_constant(Less(), 5, bool), body=doubling, count=1)
    with fails("BAD_DATA", r"float32\[1\].* cannot take"):
        Compilation(chain([loop], (None,)), device).run([floats(0)])
