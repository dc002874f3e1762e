"""A driver that dies, hangs or talks nonsense costs an error at most, and leaves nothing behind."""

import gc
import logging
import os
import random
import signal
import threading
import time
from collections import Counter
from functools import partial
from signal import SIGUSR1

import numpy as np
import pytest
from support.fakes import fails, floats, floor_execution, floor_graph, open_descriptors
from support.isolated import drivers as orders
from support.isolated.checks import children, is_gone, ways
from support.isolated.drivers import Confused, MoodyDriver, PlainDriver

import nnapy
from nnapy import Compilation, Execution, Memory
from nnapy.drivers.isolated import IsolatedDriver


@pytest.fixture(scope="module")
def moody():
    with IsolatedDriver(MoodyDriver) as driver:
        yield driver


@pytest.mark.parametrize(
    ("order", "code", "message"),
    [
        (orders.CRASH, "DEAD_OBJECT", "died of signal 9"),
        (orders.EXIT, "DEAD_OBJECT", "exited with status 3"),
        (orders.RAISE, "OP_FAILED", "SystemExit: no more"),
        (orders.BAD_SHAPE, "OP_FAILED", r"\(7, 7\)"),
        (orders.NO_REPLY, "OP_FAILED", "not a Reply"),
        (orders.UNSENDABLE, "OP_FAILED", "cannot be sent"),
        (orders.BUSY, "RESOURCE_EXHAUSTED_TRANSIENT", "RESOURCE"),
    ],
)
def test_a_failure_is_an_error_and_the_next_call_works(moody, order, code, message):
    x, y = floats(0, 0), floats(0, 0)
    for turn, way in enumerate(ways(Compilation(floor_graph(), moody), x, y)):
        x[0] = order
        with fails(code, f"moody: .*{message}"):
            way()
        x[:] = turn + 0.5
        way()
        assert y.tolist() == [turn, turn]


@pytest.mark.falls_back
def test_a_death_falls_back(moody):
    compilation = Compilation(floor_graph(), moody, mode="fallback")
    assert compilation.run([floats(orders.CRASH, 2.5)])[0].tolist() == [orders.CRASH, 2]
    assert "died" in compilation.plan.fallbacks[0]


@pytest.mark.falls_back
def test_the_reference_falls_back_too_once_it_is_isolated():
    driver = IsolatedDriver("nnapy.drivers.reference:ReferenceDriver")
    execution, output = floor_execution(driver, "fallback", reusable=True)
    execution.compute(), execution.compute()
    os.kill(driver.pid, signal.SIGKILL)
    output[:] = 0
    execution.compute()
    assert output.tolist() == [1, -3] and "died" in execution.compilation.plan.fallbacks[0]


def test_a_hang_ends_at_the_deadline_and_a_short_deadline_does_not_prevent_the_restart(moody):
    compilation, pid = Compilation(floor_graph(), moody), moody.pid
    with fails("MISSED_DEADLINE_TRANSIENT", "process was ended"):
        compilation.run([floats(orders.HANG, 0)], timeout=1)
    assert is_gone(pid)
    for _ in range(1000):
        try:
            assert compilation.run([floats(1.5, 2.5)], timeout=0.03)[0].tolist() == [1, 2]
            return
        except TimeoutError:
            continue
    pytest.fail("it never came back")


def test_a_call_with_no_deadline_ends_with_the_patience(moody):
    x = floats(0, 0)
    repeat = ways(Compilation(floor_graph(), moody), x, floats(0, 0))[-1]
    x[0], moody._process.patience = orders.HANG, 0.2
    with fails("MISSED_DEADLINE_TRANSIENT", "in 0.2 s"):
        repeat()


def test_nonsense_before_any_run():
    with fails("BAD_DATA", "for 2 operations, not 1"):
        Compilation(floor_graph(), IsolatedDriver(Confused("count")))
    with fails("OP_FAILED", "twice"):
        Compilation(floor_graph(), IsolatedDriver(Confused("twice")))
    hanging = IsolatedDriver(Confused("hang"))
    # The first query imports much, and must not use up the timeout before preparing begins.
    assert nnapy.refusals(floor_graph(), hanging) == [None]
    with fails("MISSED_DEADLINE_TRANSIENT"):
        Compilation(floor_graph(), hanging, timeout=1)


@pytest.mark.parametrize(
    ("maker", "code", "message"),
    [
        (orders.dies, "DEAD_OBJECT", "status 5"),
        ("no_such_module:Driver", "OP_FAILED", "no_such_module"),
        (dict, "UNAVAILABLE_DEVICE", "not a Driver"),
        (lambda: PlainDriver(), "BAD_DATA", "top level"),
    ],
)
def test_a_driver_that_cannot_start(maker, code, message):
    before = children()
    with fails(code, message):
        IsolatedDriver(maker)
    assert children() <= before


def test_an_interrupted_call_ends_the_process(moody, request):
    compilation, pid = Compilation(floor_graph(), moody), moody.pid
    request.addfinalizer(partial(signal.signal, SIGUSR1, signal.signal(SIGUSR1, signal.default_int_handler)))
    output, caller = Memory(8), threading.get_ident()

    def interrupt_once_it_hangs():
        while not output.view().any():
            time.sleep(0.01)
        signal.pthread_kill(caller, SIGUSR1)

    threading.Thread(target=interrupt_once_it_hangs, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        Execution(compilation, [floats(orders.HANG, 0)], [output]).compute()
    assert is_gone(pid) and compilation.run([floats(1.5, 2.5)])[0].tolist() == [1, 2]


def kill_at_random(driver, rng, count, outcomes):
    for turn in range(count):
        while (pid := driver.pid) is None:
            time.sleep(0.001)
        # Half of the kills wait until the process has started, and so land in preparing or running.
        # Half of those wait for answers too, so that some come however slow the machine is.
        enough = outcomes["right"] + 8
        while (turn % 2 and not driver._process.is_loaded) or (turn % 4 == 3 and outcomes["right"] < enough):
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.02))
        os.kill(pid, signal.SIGKILL)
        while driver.pid == pid:
            time.sleep(0.001)


def survive_kills(count):
    """Computes in every way, with and without fallback, while another thread kills the driver."""
    driver, rng, outcomes = IsolatedDriver(PlainDriver), random.Random(0), Counter()
    graph, memories = floor_graph((20_000,)), [Memory(80_000), Memory(80_000)]
    shared = [memory.view().view(np.float32) for memory in memories]
    jobs = [
        (mode, way, arrays)
        for mode in ("fallback", "no-fallback")
        for arrays in (shared, [array.copy() for array in shared])
        for way in ways(Compilation(graph, driver, mode=mode), *arrays)
    ]
    killer = threading.Thread(
        target=kill_at_random, args=(driver, random.Random(1), count, outcomes), daemon=True
    )
    killer.start()
    while killer.is_alive():
        (mode, way, (x, y)), expected = rng.choice(jobs), rng.randrange(10**6)
        x[:] = expected + 0.5
        try:
            way()
            assert (y == expected).all()
            outcomes["right"] += 1
        except nnapy.DeadObject:
            assert mode == "no-fallback"
            outcomes["dead"] += 1
    return outcomes


def test_a_hundred_kills_cost_no_wrong_answer_hang_or_leak(caplog):
    # A log record would keep each error, and through it the driver.
    caplog.set_level(logging.ERROR, "nnapy")
    survive_kills(1)
    gc.collect()
    descriptors, processes = open_descriptors(), children()
    outcomes = survive_kills(100)
    assert outcomes["right"] > 100 and outcomes["dead"] > 10
    gc.collect()
    assert open_descriptors() <= descriptors and children() <= processes
