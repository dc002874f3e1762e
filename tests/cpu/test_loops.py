"""WHILE, IF and shapes that depend on data, in generated code."""

import signal

import numpy as np
import pytest
from cpu.harness import ALL_TARGETS, run_image
from cpu.looping import PROGRAMS, WIDTH, F, I, graph_of, program
from support.fakes import fails

from nnapy import Compilation
from nnapy.compiler.ir.steps import Branch, Contraction, Step
from nnapy.compiler.lowering import lower
from nnapy.drivers.cpu import executable
from nnapy.drivers.cpu.codegen.assemble import compile_image
from nnapy.drivers.cpu.processor import Processor, runnable_targets
from nnapy.graph import BadData
from nnapy.graph.limits import ENDLESS_NS, TimeLimits
from nnapy.graph.size import is_open
from nnapy.ops.activation import Tanh
from nnapy.ops.control import limited
from nnapy.ops.evaluate import evaluate, specialize
from nnapy.ops.slicing import Slice


def rows(length):
    return np.random.default_rng(length).normal(size=(length, WIDTH)).astype(F)


def assert_right(graph, inputs, outputs):
    with limited(TimeLimits(loop_timeout=ENDLESS_NS)):
        answers = evaluate(graph, inputs)
    for actual, expected in zip(outputs, answers, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_one_image_runs_any_trip_count(name, target):
    graph, threads = specialize(program(name)), 1 + (len(name) + len(target)) % 3
    image = compile_image(graph, Processor(target, threads, second_cache=1 << 14))
    for length in (1, 2, 3, 8, 17, 70) if target in runnable_targets() else (1, 5):
        assert_right(graph, [rows(length)], run_image(image, graph, [rows(length)], target))


@pytest.mark.parametrize("length", [None, 6])
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_is_one_partition_whose_runs_leave_no_trace(name, length, monkeypatch):
    monkeypatch.setattr(executable, "LEAST_ROOM", 64)
    compilation = Compilation(graph := program(name, length), ["nnapy-cpu"], threads=2)
    assert [len(part.graph.operations) for part in compilation.plan.partitions] == [
        len(compilation.program.graph.operations)
    ]
    for count in [length] * 2 if length else (40, 2, 120, 40):
        assert_right(graph, [rows(count)], compilation.run([rows(count)]))


def body_of(name):
    (loop,) = (item for item in lower(specialize(program(name))).steps if isinstance(item, Branch))
    return [item for item in loop.then if isinstance(item, Step)]


@pytest.mark.parametrize("name", ["spliced", "updated", "appended"])
def test_a_round_of_a_recurrent_layer_does_not_grow_with_its_length(name):
    assert not any(is_open(step.out.size) for step in body_of(name))


def test_the_products_of_the_inputs_are_taken_out_of_the_loop():
    assert sum(isinstance(step.core, Contraction) for step in body_of("spliced")) == 1


def test_code_does_not_grow_with_a_known_trip_count():
    short, long = (
        compile_image(specialize(program("spliced", n)), Processor("x86_64")) for n in (600, 60_000)
    )
    assert len(long.code) < 1.5 * len(short.code) and len(long.table) < 1.5 * len(short.table)


@pytest.mark.parametrize("bounds", [(2, 9), (-1, 1), (0, -2), (2**31 - 1, 2**31 - 1)])
def test_bounds_from_data_are_refused_in_the_words_of_the_rule(bounds):
    def cut(b, x, begin, size):
        return [b.deferred(Slice, ["begin", "size"], x, begin, size)]

    graph = graph_of(cut, (F, (None,)), (I, (1,)), (I, (1,)))
    compilation, x = Compilation(graph, ["nnapy-cpu"]), np.arange(5, dtype=F)
    with pytest.raises(BadData) as expected:
        evaluate(graph, inputs := [x, *np.int32(bounds)[:, None]])
    with pytest.raises(BadData) as actual:
        compilation.run(inputs)
    assert str(actual.value).endswith(str(expected.value))
    assert compilation.run([x, np.int32([1]), np.int32([3])])[0].tolist() == [1, 2, 3]


@pytest.fixture
def repeating():
    def repeat(b, x, rounds):
        return b.loop(lambda b, i, x: [b(Tanh(), x)], rounds, x)

    compilation = Compilation(graph_of(repeat, (F, (3,)), (I, ())), ["nnapy-cpu"])
    return lambda rounds, **limits: compilation.run([np.ones(3, F), np.int32(rounds)], **limits)


def test_a_loop_is_held_to_its_time_limit(repeating):
    with fails("MISSED_DEADLINE_TRANSIENT", "longer than its 0.01 s"):
        repeating(2**31 - 1, loop_timeout=0.01)
    assert repeating(0, loop_timeout=0.01)[0].tolist() == [1, 1, 1]


def test_an_interrupt_stops_a_loop(repeating):
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            repeating(2**31 - 1, loop_timeout=15)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    np.testing.assert_allclose(repeating(1)[0], np.tanh([1, 1, 1]), rtol=1e-6)
