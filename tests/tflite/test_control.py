"""IF, WHILE, composites and resource variables, against LiteRT."""

import numpy as np
import pytest
from support.tflite import programs as programs
from support.tflite.oracle import assert_agree, assert_matches_litert, ours
from support.tflite.writer import write

from nnapy.ops.control import unroll
from nnapy.ops.evaluate import evaluate, specialize
from nnapy.tflite.convert import convert
from nnapy.tflite.file.reader import read

X, Y = np.float32([1, 2, 3]), np.float32([4, 5, -6])
COUNTS = [[np.array(count, np.int32), X] for count in (3, 0, 1)]


def test_if():
    assert_matches_litert(write(*programs.branches()), [np.array([True]), X, Y], [np.array([False]), X, Y])


def test_composite_runs_its_decomposition():
    assert_matches_litert(write(*programs.composite()), [X])


@pytest.mark.parametrize("step", [programs.scaled, programs.doubled_in_length])
def test_while(step):
    assert_matches_litert(write(*programs.counted(step)), *COUNTS)
    assert_matches_litert(write(*programs.counted(step, rounds=3)), [X])


def test_resource_variable():
    assert_matches_litert(write(*programs.accumulator()), [X], [Y], [X])


def test_resource_variable_in_a_loop():
    assert_matches_litert(write(*programs.initialized(programs.counted(programs.accumulated))), *COUNTS)
    assert_matches_litert(write(*programs.initialized(programs.counted(programs.accumulated, 2))), [X], [Y])


def test_a_variable_that_is_never_initialized_starts_at_zero():
    main, _ = programs.accumulator()
    del main.operators[0]
    run = ours(write(main))
    assert_agree(run(X) + run(Y), [X, X + Y])


@pytest.mark.parametrize(
    ("nets", "inputs", "remaining"),
    [
        (programs.counted(programs.scaled, 5), [X], set()),
        (programs.counted(programs.scaled, 0), [X], set()),
        (programs.counted(programs.doubled_in_length, 3), [X], set()),
        (programs.branches(False), [X, Y], set()),
        (programs.counted(programs.scaled, 100), [X], {"WHILE"}),
        (programs.counted(programs.scaled), COUNTS[0], {"WHILE"}),
        (programs.branches(), [np.array([True]), X, Y], {"IF"}),
    ],
)
def test_control_that_constants_decide_is_written_out(nets, inputs, remaining, monkeypatch):
    monkeypatch.setattr(unroll, "BUDGET", 100)
    graph = specialize(convert(read(write(*nets))).graph, [x.shape for x in inputs])
    written = unroll.unrolled(graph)
    assert {operation.op.name for operation in written.operations} & {"IF", "WHILE"} == remaining
    assert_agree(evaluate(written, inputs), evaluate(graph, inputs))


def test_rounds_share_their_weights():
    graph = specialize(convert(read(write(*programs.counted(programs.scaled, 5)))).graph, [X.shape])
    products = [operation for operation in unroll.unrolled(graph).operations if operation.op.name == "MUL"]
    assert len(products) == 5
    assert len({operation.inputs[1] for operation in products}) == 1


def test_a_branch_must_suit_its_call():
    nets = programs.branches()
    nets[2].inputs.pop()
    with pytest.raises(ValueError, match="the inputs of subgraph 2 number 1, but the operator has 2"):
        convert(read(write(*nets)))
