"""How a driver's process starts, and that nothing outlives its owner."""

import gc
import os
import re
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest
from support.fakes import floats, floor_graph
from support.isolated.checks import PATIENCE, children, is_gone, ways
from support.isolated.drivers import MoodyDriver, PlainDriver

from nnapy import Compilation, Memory
from nnapy.drivers.isolated import IsolatedDriver
from nnapy.testing import random_graph


def test_the_process_lets_go_of_what_its_owner_has():
    moody = IsolatedDriver(MoodyDriver)

    def held():
        return [len(os.listdir(f"/proc/{moody.pid}/{kind}")) for kind in ("fd", "task")]

    def use():
        _, model, inputs = random_graph(3)
        Compilation(model, moody).run(inputs)
        for way in ways(Compilation(floor_graph(), moody), Memory(8), Memory(8)):
            way()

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
    prelude = "import os, sys, nnapy\nfrom support.fakes import *\nfrom support.isolated.drivers import *\n"
    (tmp_path / "owner.py").write_text(
        prelude + "from nnapy.drivers.isolated import IsolatedDriver\n" + textwrap.dedent(code)
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])} | options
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
