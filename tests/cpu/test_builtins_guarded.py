"""The one-operator models, recurrent cells among them, between guard pages. They take the targets in turn."""

import pytest
from cpu.harness import ALL_TARGETS, run
from tflite_cases import CASES
from tflite_forms import build
from tflite_oracle import assert_agree
from tflite_writer import write

from nnapy.compiler.support import refusals
from nnapy.drivers.cpu.processor import Processor
from nnapy.ops.evaluate import evaluate, specialize
from nnapy.tflite.convert import convert
from nnapy.tflite.reader import read

MODELS = [(case, form) for case in CASES for form in case.forms]


def check_builtin(case, form, target):
    """Whether it is compiled at all."""
    net, inputs = build(case, form)
    graph, variables = convert(read(write(net)))
    inputs += [variable.initial for variable in variables]
    graph = specialize(graph, [value.shape for value in inputs])
    if any(refusals(graph)):
        return False
    tolerance = 4e-2 if form == "dynamic" else 2e-5
    assert_agree(run(graph, inputs, Processor(target)), evaluate(graph, inputs), case.steps, tolerance)
    return True


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_compiled_builtins_agree_with_the_reference(target):
    share = MODELS[ALL_TARGETS.index(target) :: len(ALL_TARGETS)]
    assert sum(check_builtin(case, form, target) for case, form in share) > len(share) / 2
