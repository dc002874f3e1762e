"""The one-operator models, recurrent cells among them, between guard pages. They take the targets in turn."""

import numpy as np
import pytest
from cpu.harness import ALL_TARGETS, run
from cpu.sketch import CHANNELS
from support.tflite.cases import CASES, TANH
from support.tflite.forms import Bias, Case, Real, State, Weights, build
from support.tflite.oracle import assert_agree
from support.tflite.writer import write

from nnapy.compiler.support import refusals
from nnapy.drivers.cpu.processor import Processor
from nnapy.ops.evaluate import evaluate, specialize
from nnapy.tflite.convert import convert
from nnapy.tflite.file.reader import read

MODELS = [(case, form) for case in CASES for form in case.forms]


def check_builtin(case, form, processor):
    """Whether it is compiled at all."""
    net, inputs = build(case, form)
    graph, variables = convert(read(write(net)))
    inputs += [variable.initial for variable in variables]
    graph = specialize(graph, [value.shape for value in inputs])
    if any(refusals(graph)):
        return False
    assert_agree(run(graph, inputs, processor), evaluate(graph, inputs), case.steps)
    return True


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_compiled_builtins_agree_with_the_reference(target):
    share = MODELS[ALL_TARGETS.index(target) :: len(ALL_TARGETS)]
    assert sum(check_builtin(case, form, Processor(target)) for case, form in share) > len(share) / 2


def check_lstm(target, seed):
    rng = np.random.default_rng(seed)
    (steps, batch, threads), is_time_major = rng.integers(1, 5, 3).tolist(), bool(rng.integers(2))
    depth, units = rng.choice([*CHANNELS, 130], 2).tolist()
    x = Real((steps, batch, depth) if is_time_major else (batch, steps, depth), -0.5, 0.5)
    weights, states = (
        [Weights((units, depth))] * 4 + [Weights((units, units))] * 4,
        [State((batch, units))] * 2,
    )
    inputs = x, *weights, *[None] * 3, *[Bias(units)] * 4, None, None, *states
    options = {"time_major": is_time_major, "fused_activation_function": TANH}
    case = Case("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, ("real",), (), options, 0)
    assert check_builtin(case, ("float32", "dynamic")[seed % 2], Processor(target, threads))


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_an_lstm_of_any_size(target):
    for seed in range(2):
        check_lstm(target, 2 * ALL_TARGETS.index(target) + seed)
