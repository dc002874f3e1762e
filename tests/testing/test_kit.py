"""The helpers for driver authors."""

import numpy as np
import pytest
from support.fakes import REFERENCE, Accelerator, Held, fails, floor_execution, floor_graph, named

import nnapy
from nnapy import OperationCode, Priority
from nnapy.hal import Status
from nnapy.testing import DriverModel, FaultyDriver, Lifetime, Pools, execute, execute_no_wait, prepare

FAILURES = [status for status in Status if status is not Status.NONE]


def floor_request():
    pools = Pools(floor_graph())
    pools.add_input([1.5, -2.5])
    return pools.add_output(), pools.request


def test_a_fully_connected_layer_from_operands_to_pools():
    model = DriverModel()
    x, weights, bias = model.add_input([1, 3]), model.add_tensor([[2.0, 4, 1]]), model.add_tensor([4.0])
    y = model.add_output([1, 1])
    model.add_operation(OperationCode.FULLY_CONNECTED, [x, weights, bias, model.add_int(0)], [y])
    driver, graph = Accelerator(), model.driver_graph()
    prepared, pools = prepare(driver, graph, priority=Priority.HIGH), Pools(graph)
    pools.add_input([2, 32, 16])
    result = pools.add_output()
    assert execute(prepared, pools.request).shapes[0].shape == (1, 1)
    assert result == 152 and driver.options.priority is Priority.HIGH and len(pools.request.pools) == 2


def test_lifetimes_and_consumers():
    model = DriverModel()
    x, y, z = model.add_input([1, 2, 2, 1]), model.add_output([1, 2, 2, 1]), model.add_output([1, 2, 2, 1])
    model.add_operation(OperationCode.ADD, [x, x, model.add_int(0)], [y])
    scalars = [model.add_float(value) for value in (1, 0, 0.1)]
    model.add_operation(OperationCode.INSTANCE_NORMALIZATION, [y, *scalars, model.add_bool(False)], [z])
    operands = [
        x,
        y,
        scalars[0],
        model.add_tensor(np.zeros(32)),
        model.add_tensor(np.zeros(33)),
        model.add_omitted(),
    ]
    kinds = [Lifetime[name] for name in ("INPUT", "OUTPUT", "COPIED", "COPIED", "BORROWED", "OMITTED")]
    assert list(map(model.lifetime, operands)) == kinds
    assert list(map(model.consumers, operands)) == [2, 1, 1, 0, 0, 0]
    assert len(model.driver_graph().operations) == 2


def test_pools_for_unknown_shapes_and_for_too_much():
    graph = floor_graph((None,))
    pools = Pools(graph)
    pools.add_input([1, 2, 3])
    pools.add_output([2])
    reply = execute(prepare(Accelerator(), graph), pools.request, Status.OUTPUT_INSUFFICIENT_SIZE)
    assert reply.shapes == [((3,), False)]
    with fails("BAD_DATA", "no input 1"):
        pools.add_input([1])
    with fails("BAD_DATA", "cannot take 3 values"):
        Pools(floor_graph()).add_input([1, 2, 3])


def test_what_a_driver_refuses_is_an_invalid_argument():
    assert prepare(Accelerator(takes=named()), floor_graph(), Status.INVALID_ARGUMENT) is None
    with pytest.raises(AssertionError, match="gave NONE, not INVALID_ARGUMENT"):
        prepare(Accelerator(), floor_graph(), Status.INVALID_ARGUMENT)


def test_an_execution_that_is_not_waited_for():
    held, (result, request) = Held(), floor_request()
    pending = execute_no_wait(prepare(Accelerator(model=held), floor_graph()), request)
    assert held.entered.wait(30) and not pending.done()
    held.release.set()
    assert pending.result().status is Status.NONE and result.tolist() == [1, -3]


@pytest.mark.parametrize("status", FAILURES)
def test_any_status_can_be_forced_at_any_stage(status):
    driver, (result, request) = FaultyDriver(nnapy.device(REFERENCE), preparation=status), floor_request()
    assert prepare(driver, floor_graph(), status) is None
    driver.preparation, driver.execution = Status.NONE, status
    prepared = prepare(driver, floor_graph())
    execute(prepared, request, status)
    execute(prepared.burst(), request, status)
    execute_no_wait(prepared, request, status).result()
    driver.execution, driver.launch = Status.NONE, status
    with pytest.raises(AssertionError, match=f"gave {status.name}, not NONE"):
        execute_no_wait(prepared, request).result()
    assert not result.any() and driver.calls == {"preparation": 2, "execution": 3, "launch": 2}


@pytest.mark.falls_back
def test_a_faulty_reference_is_not_taken_for_the_real_one():
    driver = FaultyDriver(nnapy.device(REFERENCE), execution=Status.GENERAL_FAILURE)
    execution, output = floor_execution(driver, "fallback")
    execution.start_fenced().wait()
    assert output.tolist() == [1, -3] and driver.calls["execution"] == 1
    with fails("BAD_DATA", "no trait 'level'"):
        FaultyDriver(driver, level=2)
