"""A driver that dies, hangs or talks nonsense costs an error at most, and leaves nothing behind."""

import gc
import logging
import os
import random
import re
import select
import signal
import subprocess
import sys
import textwrap
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path
from signal import SIGUSR1

import isolated_drivers as orders
import numpy as np
import pytest
from isolated_drivers import Confused, MoodyDriver, PlainDriver
from runtime_fakes import fails, floats, floor_execution, floor_graph, open_descriptors

import nnapy
from nnapy import Burst, Compilation, Execution, Memory
from nnapy.drivers.isolated import IsolatedDriver
from nnapy.testing import random_graph

PATIENCE = 30


def is_gone(pid):
    """Waits for a process to end, be it a child or not."""
    try:
        descriptor = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    with open(descriptor) as death:
        return bool(select.select([death], [], [], PATIENCE)[0])


def children():
    return {pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()}


def ways(compilation, x, y, **options):
    """Each way to compute y from x. The last repeats a run that has succeeded."""
    burst, reusable = Burst(compilation), Execution(compilation, [x], [y], reusable=True, **options)
    reusable.compute()
    return [
        lambda: Execution(compilation, [x], [y], **options).compute(),
        lambda: Execution(compilation, [x], [y], **options).start().wait(),
        lambda: Execution(compilation, [x], [y], **options).compute(burst),
        reusable.compute,
    ]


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


def test_a_death_falls_back(moody):
    compilation = Compilation(floor_graph(), moody, mode="fallback")
    assert compilation.run([floats(orders.CRASH, 2.5)])[0].tolist() == [orders.CRASH, 2]
    assert "died" in compilation.plan.fallbacks[0]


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
        compilation.run([floats(orders.HANG, 0)], timeout=0.2)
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
    with fails("MISSED_DEADLINE_TRANSIENT"):
        Compilation(floor_graph(), IsolatedDriver(Confused("hang")), timeout=0.3)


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
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), SIGUSR1]).start()
    with pytest.raises(KeyboardInterrupt):
        compilation.run([floats(orders.HANG, 0)])
    assert is_gone(pid) and compilation.run([floats(1.5, 2.5)])[0].tolist() == [1, 2]


def kill_at_random(driver, rng, count):
    for _ in range(count):
        while (pid := driver.pid) is None:
            time.sleep(0.001)
        # Half of the kills wait until the process has started, and so land in preparing or running.
        if rng.random() < 0.5:
            while not driver._process.is_loaded:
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
    killer = threading.Thread(target=kill_at_random, args=(driver, random.Random(1), count), daemon=True)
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


def test_the_process_lets_go_of_what_its_owner_has(moody):
    def held():
        return [len(os.listdir(f"/proc/{moody.pid}/{kind}")) for kind in ("fd", "task")]

    def use():
        _, model, inputs = random_graph(3)
        Compilation(model, moody).run(inputs)
        for way in ways(Compilation(floor_graph(), moody), Memory(8), Memory(8)):
            way()

    moody.close()
    moody.wait()
    before = held()
    for _ in range(10):
        use()
    gc.collect()
    for _ in range(100 * PATIENCE):
        if held() == before:
            return
        time.sleep(0.01)
    assert held() == before


def test_the_process_outlives_the_thread_that_started_it_but_not_its_last_user():
    made = []
    thread = threading.Thread(target=lambda: made.append(IsolatedDriver(PlainDriver)))
    thread.start()
    thread.join()
    pid, compilation = made[0].pid, Compilation(floor_graph(), made.pop())
    assert compilation.run([floats(1.5, 2.5)])[0].tolist() == [1, 2] and str(pid) in children()
    del compilation
    gc.collect()
    assert str(pid) not in children()


def script(tmp_path, code, **options):
    prelude = "import os, sys, nnapy\nfrom runtime_fakes import *\nfrom isolated_drivers import *\n"
    (tmp_path / "owner.py").write_text(
        prelude + "from nnapy.drivers.isolated import IsolatedDriver\n" + textwrap.dedent(code)
    )
    environment = os.environ | {"PYTHONPATH": str(Path(orders.__file__).parent)} | options
    command = [sys.executable, "-u", tmp_path / "owner.py"]
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def test_a_killed_owner_takes_a_stuck_driver_and_its_children_along_despite_a_fork(tmp_path):
    code = """
        driver = IsolatedDriver(MoodyDriver)
        compilation = nnapy.Compilation(floor_graph(), driver)
        try:
            compilation.run([floats(SPAWN, 0)])
        except nnapy.Error as error:
            print(driver.pid, error)
        if not os.fork():
            os._exit(len(sys.stdin.read()))
        compilation.run([floats(HANG, 0)])
    """
    with script(tmp_path, code) as owner:
        pids = re.findall(r"\d+", owner.stdout.readline())
        assert owner.stdout.readline() == "hanging\n"
        owner.kill()
        assert [is_gone(int(pid)) for pid in pids] == [True, True]


def test_a_forked_child_gets_a_process_of_its_own(tmp_path):
    code = """
        driver = IsolatedDriver(PlainDriver)
        first, (execution, output) = driver.pid, floor_execution(driver, reusable=True)
        execution.compute(), execution.compute()
        if child := os.fork():
            os.waitpid(child, 0)
        output[:] = 0
        execution.compute()
        print(driver.pid == first, output.tolist())
    """
    assert script(tmp_path, code).communicate()[0] == "False [1.0, -3.0]\nTrue [1.0, -3.0]\n"


@pytest.mark.parametrize(
    ("guard", "printed"), [("__name__ == '__main__'", "mine"), ("True", "must do so under")]
)
def test_a_driver_that_a_script_defines(tmp_path, guard, printed):
    code = f"""
        class Mine(PlainDriver):
            name = "mine"

        if {guard}:
            sys.excepthook = lambda kind, error, trace: print(error)
            print(IsolatedDriver(Mine).name)
    """
    assert printed in script(tmp_path, code).communicate()[0]


def test_the_environment_isolates_an_installed_driver(tmp_path):
    code = """
        device = nnapy.device("nnapy-cpu")
        print(type(device).__name__, "nnapy.drivers.cpu" in sys.modules, device.version != "0")
    """
    assert script(tmp_path, code, NNAPY_ISOLATE="nnapy-cpu").communicate()[0] == "IsolatedDriver False True\n"
