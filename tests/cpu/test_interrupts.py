"""A compilation or a long run lets Python handle its signals, and is none the worse for it."""

import signal
import threading

import numpy as np
import pytest
from cpu.chains import inverted_residual, padded_downsample
from cpu.harness import assert_same_bytes, checked
from cpu.sketch import Sketch

import nnapy
from nnapy.drivers.cpu import CpuDriver, executable
from nnapy.drivers.cpu.abi import RunStatus
from nnapy.drivers.cpu.codegen import machine_code, sheltered
from nnapy.drivers.cpu.codegen.schedule import calls
from nnapy.drivers.cpu.codegen.targets import TARGETS
from nnapy.drivers.cpu.processor import host
from nnapy.hal import PrepareOptions

LAYERS = 60


@pytest.fixture(params=[1, 2], ids=["alone", "with a worker"])
def counting(request, monkeypatch):
    """A bound run whose layers each add one, its output, and the status of each resumption."""
    monkeypatch.setattr(calls, "LONGEST_WAIT", 10**6)
    monkeypatch.setattr(executable, "SLICE_NANOSECONDS", 1)
    model = nnapy.Model()
    layers = [model.input([512, 512])]
    for _ in range(LAYERS):
        layers.append(model.fully_connected(layers[-1], np.eye(512), np.ones(512)))
    model.output(layers[-1])
    graph = nnapy.Compilation(model.finish(), devices=["nnapi-reference"]).graph
    prepared = CpuDriver().prepare(graph, PrepareOptions(threads=request.param))
    pool, statuses = prepared._static.pool, []
    resume = pool.resume
    monkeypatch.setattr(pool, "resume", lambda block: statuses.append(resume(block)) or statuses[-1])
    x, last = np.zeros((2, 512, 512), np.float32)
    return prepared.bind([x], [last]), last, statuses


@pytest.fixture
def ticking():
    """Has a handler called for each millisecond of the processor's time."""
    before = signal.getsignal(signal.SIGVTALRM)

    def start(handler):
        signal.signal(signal.SIGVTALRM, lambda *_: handler())
        signal.setitimer(signal.ITIMER_VIRTUAL, 1e-3, 1e-3)

    yield start
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, before)


def test_an_interrupt_stops_a_run_midway_and_the_next_starts_afresh(counting, ticking):
    run, last, statuses = counting

    def interrupt():
        if statuses:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ticking(interrupt)
        run()
    assert not last.any()
    run()
    assert (last == LAYERS).all()


def test_a_handler_that_returns_lets_the_run_go_on(counting, ticking):
    (run, last, statuses), seen = counting, set()
    ticking(lambda: seen.add((bool(statuses), last[0, 0])))
    run()
    assert (True, 0) in seen
    assert (last == LAYERS).all()


def test_another_thread_pauses_only_once(counting):
    run, last, statuses = counting
    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    assert statuses == [0] and (last == LAYERS).all()
    run()
    assert RunStatus.PAUSED in statuses


@pytest.mark.parametrize("threads", [1, 3])
def test_a_stage_can_be_cut_between_any_two_calls(threads, monkeypatch):
    s = Sketch(5, "float32")
    s.tolerance = 1e-4
    padded_downsample(s, inverted_residual(s, s.tensor((1, 301, 23, 8))))
    processor = host()._replace(threads=threads, second_cache=256 << 10)
    whole = checked(s, processor)
    monkeypatch.setattr(calls, "LONGEST_WAIT", 1)
    assert_same_bytes(checked(s, processor), whole)


def compiled_function(body="ret void"):
    target = TARGETS[host().target]
    return machine_code.machine_code(target, machine_code.module_text(target, {"void @f()": body}, ()))


def test_an_interrupt_neither_waits_for_llvm_nor_breaks_into_it(monkeypatch):
    expected, parse = compiled_function(), machine_code.llvm.parse_assembly
    was_caught, waits = threading.Event(), []

    def interrupted(*arguments):
        module = parse(*arguments)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        waits.append(was_caught.wait(60))
        return module

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(machine_code.llvm, "parse_assembly", interrupted)
        compiled_function()
    signal.signal(signal.SIGINT, before)
    was_caught.set()
    assert compiled_function() == expected and waits == [True]


def test_llvm_s_error_reaches_the_caller():
    with pytest.raises(RuntimeError, match="parsing error"):
        compiled_function("nonsense")


def test_compiling_needs_no_thread(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    expected = compiled_function()
    monkeypatch.setattr(sheltered._thread, "start_new_thread", refuse)
    assert compiled_function() == expected
