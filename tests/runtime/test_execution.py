import array
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.fakes import (
    F32,
    REFERENCE,
    Accelerator,
    Held,
    Requested,
    chain,
    fails,
    floats,
    floor_execution,
    floor_graph,
)

from nnapy import Burst, Compilation, Duration, Execution
from nnapy.drivers.reference import ReferenceModel
from nnapy.graph import GraphBuilder, Operand
from nnapy.ops.arithmetic import Floor, Neg
from nnapy.ops.indexing import Gather

WAYS = {
    "synchronous": lambda execution: execution.compute(),
    "asynchronous": lambda execution: execution.start().wait(),
    "burst": lambda execution: execution.compute(Burst(execution.compilation)),
    "fenced": lambda execution: execution.start_fenced().wait(),
}
every_way = pytest.mark.parametrize("compute", WAYS.values(), ids=WAYS)
either_interface = pytest.mark.parametrize("model", [ReferenceModel, Requested])


def unbound(shape=(2,), device=REFERENCE, **options):
    return Execution(Compilation(floor_graph(shape), device), **options)


@every_way
@either_interface
def test_only_a_reusable_execution_computes_again(compute, model):
    execution, output = floor_execution(Accelerator(model=model))
    compute(execution)
    assert output.tolist() == [1, -3]
    for again in WAYS.values():
        with fails("BAD_STATE", "reusable"):
            again(execution)
    assert execution.output_shape(0) == (2,)


@every_way
@either_interface
def test_a_reusable_execution_sees_new_values_in_every_way(compute, model):
    x, y = floats(0, 0), floats(9, 9)
    execution = Execution(Compilation(floor_graph(), Accelerator(model=model)), [x], [y], reusable=True)
    for value, way in enumerate([compute, compute, *WAYS.values(), compute]):
        x[...] = value + 0.5
        way(execution)
        assert y.tolist() == [value, value]


def test_nothing_can_be_changed_once_started():
    execution, output = floor_execution(reusable=True)
    execution.compute()
    for change in (
        lambda: execution.set_input(0, output),
        lambda: execution.set_output(0, output),
        lambda: execution.set_reusable(False),
        lambda: execution.set_padding(True),
        lambda: execution.set_timeout(1),
        lambda: execution.set_loop_timeout(1),
        lambda: execution.set_measure_timing(True),
    ):
        with fails("BAD_STATE", "started"):
            change()


def test_an_execution_in_flight_neither_computes_nor_answers():
    held = Held()
    execution, output = floor_execution(Accelerator(model=held), reusable=True)
    event = execution.start()
    assert execution.in_flight and not event.done
    for misuse in (*WAYS.values(), lambda execution: execution.output_shape(0)):
        with fails("BAD_STATE"):
            misuse(execution)
    held.release.set()
    event.wait()
    assert output.tolist() == [1, -3]


def test_binding_twice_is_bad_state():
    execution, output = floor_execution()
    with fails("BAD_STATE", "input 0: it is already bound"):
        execution.set_input(0, output)
    with fails("BAD_STATE", "output 0"):
        execution.set_output(0, None)


@every_way
def test_an_unbound_input_is_bad_data_and_completes_the_execution(compute):
    execution = unbound(outputs=[floats(0, 0)])
    with fails("BAD_DATA", "input 0 is not bound"):
        compute(execution)
    for later in (
        lambda: execution.set_input(0, floats(0, 0)),
        execution.compute,
        lambda: execution.output_shape(0),
    ):
        with fails("BAD_STATE"):
            later()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (bytearray(7), {}, "takes 8 bytes, not 7"),
        (floats(1, 2, 3), {}, "not 12, unless padding"),
        (bytearray(), {}, "empty"),
        (np.zeros(2, np.int32), {}, "cannot take int32"),
        (np.zeros((2, 1), F32), {}, r"cannot take float32\[2, 1\]"),
        (np.zeros(4, F32)[::2], {}, "contiguous"),
        ("text", {}, "cannot use a str"),
        (floats(1, 2), {"shape": (3,)}, "cannot become"),
        (floats(1, 2), {"shape": (None,)}, "cannot become"),
        (floats(1, 2), {"shape": Operand(F32, None)}, "cannot become"),
        (floats(1, 2), {"offset": 4}, "Memory only"),
    ],
)
def test_a_wrong_buffer_fails_at_binding_and_leaves_the_argument_free(data, options, message):
    execution = unbound()
    for bind in (execution.set_input, execution.set_output):
        with fails("BAD_DATA", message):
            bind(0, data, **options)
        bind(0, floats(1, 2))


def test_bad_indexes_shapeless_inputs_and_unwritable_outputs():
    execution = unbound((None,))
    for misuse, message in (
        (lambda: execution.set_input(1, floats(1)), "no input 1"),
        (lambda: execution.set_output(-1, floats(1)), "no output -1"),
        (lambda: execution.set_input(0, bytes(8)), "shape must be given"),
        (lambda: execution.set_output(0, bytes(8)), "read-only"),
        (lambda: execution.set_output(0, [0.0]), "needs a buffer"),
    ):
        with fails("BAD_DATA", message):
            misuse()


class OnlyDLPack:
    def __init__(self, value):
        self.__dlpack__, self.__dlpack_device__ = value.__dlpack__, value.__dlpack_device__


@pytest.mark.parametrize("wrap", [OnlyDLPack, memoryview, lambda value: memoryview(value).cast("B")])
def test_buffers_come_in_without_a_copy(wrap):
    x, y = floats(0, 0), array.array("f", [9, 9])
    execution = unbound(inputs=[wrap(x)], outputs=[y])
    x[...] = 4.5
    execution.compute()
    assert y.tolist() == [4, 4]


@either_interface
def test_padding_is_enabled_before_the_first_binding_and_left_alone(model):
    execution, _ = floor_execution()
    with fails("BAD_STATE", "before any"):
        execution.set_padding(True)
    y = floats(9, 9, 9)
    unbound(
        device=Accelerator(model=model), inputs=[floats(1.5, 2.5, 7, 7)], outputs=[y], padding=True
    ).compute()
    assert y.tolist() == [1, 2, 9]


@either_interface
@pytest.mark.parametrize("shape", [None, (None, None)])
def test_output_shapes_after_success_and_after_too_small_a_buffer(model, shape):
    x = np.full((2, 3), 1.5, F32)
    roomy = unbound(shape, Accelerator(model=model), inputs=[x], outputs=[bytearray(100)], reusable=True)
    with fails("BAD_STATE", "not completed"):
        roomy.output_shape(0)
    for value in (1, 2, 3):
        roomy.compute()
        assert roomy.output_fits(0) and roomy.output(0).tolist() == [[value] * 3] * 2
        x += 1
    tight = Execution(roomy.compilation, [x], [bytearray(23)])
    with fails("OUTPUT_INSUFFICIENT_SIZE", r"float32\[2, 3\], which does not fit in 23 bytes"):
        tight.compute()
    assert tight.output_dimensions(0) == (2, 3) and not tight.output_fits(0)
    with fails("BAD_DATA"):
        tight.output_shape(1)


@either_interface
def test_a_wrong_output_shape_fails_and_nothing_is_written(model):
    execution, y = unbound((None,), Accelerator(model=model), inputs=[floats(1, 2)]), floats(9, 9, 9)
    execution.set_output(0, y, shape=(3,))
    with fails("OP_FAILED"):
        execution.compute()
    assert y.tolist() == [9, 9, 9]


def test_a_scalar_has_a_shape_but_no_dimensions():
    execution = unbound((), inputs=[2.5], outputs=[bytearray(4)])
    execution.compute()
    assert execution.output(0) == 2 and execution.output_shape(0) == ()
    with fails("BAD_DATA"):
        execution.output_dimensions(0)


@either_interface
def test_an_output_may_be_omitted_or_be_its_own_input(model):
    graph = chain([Floor(), Neg()])._replace(outputs=(1, 2))
    x = floats(1.5, 2.5)
    execution = Execution(Compilation(graph, Accelerator(model=model)), [x], [None, x], reusable=True)
    for expected in ([-1, -2], [1, 2], [-1, -2]):
        execution.compute()
        assert x.tolist() == expected


def test_a_reusable_execution_recovers_from_bad_data():
    builder = GraphBuilder()
    index = builder.add(Operand(np.dtype(np.int32), (1,)))
    table = builder.add(Operand.constant(floats(10, 20)))
    graph = builder.build([index], [builder.apply(Gather(axis=0), [table, index], Operand(F32, (1,)))])
    x, y = np.int32([0]), floats(0)
    execution = Execution(Compilation(graph), [x], [y], reusable=True)
    for _ in range(2):
        x[0] = 1
        execution.compute()
        assert execution.output(0) == 20
        x[0] = 2
        with fails("BAD_DATA"):
            execution.compute()
        with fails("BAD_STATE", "failed"):
            execution.output_shape(0)
    assert execution.compilation.plan.fallbacks == []


def test_a_burst_of_another_compilation_is_bad_data_and_changes_nothing():
    execution, _ = floor_execution()
    with fails("BAD_DATA", "different compilations"):
        execution.compute(Burst(Compilation(floor_graph(), REFERENCE)))
    execution.compute()


def test_a_burst_in_use_is_bad_state_without_blocking():
    held = Held()
    first, _ = floor_execution(Accelerator(model=held))
    second, burst = Execution(first.compilation, [floats(1, 2)], [floats(0, 0)]), Burst(first.compilation)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(first.compute, burst)
        assert held.entered.wait(30)
        with fails("BAD_STATE", "in use"):
            second.compute(burst)
        held.release.set()
        running.result()
    second.compute(burst)


def test_a_driver_opens_one_burst_for_many_executions():
    opened = []

    class Bursting(ReferenceModel):
        def burst(self):
            opened.append(Requested(self.graph))
            return opened[-1]

    compilation = Compilation(floor_graph(), Accelerator(model=Bursting))
    burst = Burst(compilation)
    for _ in range(3):
        Execution(compilation, [floats(1, 2)], [floats(0, 0)]).compute(burst)
    assert [len(each.requests) for each in opened] == [3]


@pytest.mark.parametrize("devices", [None, [REFERENCE, Accelerator()]])
def test_timeouts_and_timing_need_exactly_one_named_device(devices):
    execution, _ = floor_execution(devices)
    for misuse in (
        lambda: execution.set_timeout(1),
        lambda: execution.set_measure_timing(False),
        lambda: execution.start_fenced(timeout=1),
        lambda: execution.compilation.run([floats(1, 2)], timeout=1),
        lambda: Compilation(floor_graph(), devices, timeout=1),
    ):
        with fails("BAD_DATA", "exactly one named device"):
            misuse()


@every_way
def test_a_deadline_that_has_passed_is_persistent(compute):
    with fails("MISSED_DEADLINE_PERSISTENT"):
        compute(floor_execution(timeout=1e-9)[0])


@pytest.mark.parametrize("timeout", [0, 1e30, float("inf")])
def test_no_timeout_and_an_endless_one(timeout):
    execution, output = floor_execution(Accelerator(model=Requested), timeout=timeout)
    execution.start().wait(timeout or None)
    assert output.tolist() == [1, -3]


def test_a_deadline_that_passes_between_operations_is_transient(monkeypatch):
    clock = [0]

    class Slow(Floor):
        def reference(self, inputs, outputs):
            clock[0] += 2_000_000_000
            return super().reference(inputs, outputs)

    monkeypatch.setattr("time.monotonic_ns", lambda: clock[0])
    with fails("MISSED_DEADLINE_TRANSIENT", "between two operations"):
        Compilation(chain([Slow(), Floor()]), REFERENCE).run([floats(1, 2)], timeout=1)


@every_way
def test_durations(compute):
    timed, untimed = floor_execution(measure_timing=True)[0], floor_execution()[0]
    with fails("BAD_STATE"):
        timed.duration()
    compute(timed)
    compute(untimed)
    assert 0 < timed.duration(Duration.ON_HARDWARE) <= timed.duration(Duration.IN_DRIVER)
    assert timed.duration(Duration.FENCED_IN_DRIVER) <= timed.duration(Duration.IN_DRIVER)
    with fails("BAD_DATA"):
        timed.duration(4)
    with fails("BAD_STATE", "measure_timing"):
        untimed.duration()


@every_way
def test_nothing_waits_for_the_cycle_collector(compute):
    gc.disable()
    try:
        execution, output = floor_execution(reusable=True, mode="fallback")
        compute(execution)
        compute(execution)
        alive = [weakref.ref(each) for each in (execution, execution.compilation.program, output)]
        del execution, output
        assert [reference() for reference in alive] == [None] * 3
    finally:
        gc.enable()
