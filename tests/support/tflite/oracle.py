"""Runs a .tflite file in nnapy and in LiteRT, and compares what they give."""

import platform

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT
from ai_edge_litert.interpreter import OpResolverType

from nnapy.tflite import Interpreter

REFERENCE = OpResolverType.BUILTIN_REF
OPTIMIZED = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
XNNPACK = OpResolverType.AUTO
IS_X86 = platform.machine() == "x86_64"
on_x86 = pytest.mark.skipif(not IS_X86, reason="elsewhere LiteRT rounds in other ways")


def runner(interpreter):
    """A function from inputs, which may differ in shape from the file's, to outputs."""

    def run(*inputs):
        for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
            if tuple(detail["shape"]) != value.shape:
                interpreter.resize_tensor_input(detail["index"], value.shape)
                interpreter.allocate_tensors()
        for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    interpreter.allocate_tensors()
    return run


def ours(content):
    return runner(Interpreter(model_content=content))


def litert(content, resolver=OPTIMIZED):
    return runner(LiteRT(model_content=content, experimental_op_resolver_type=resolver))


def assert_agree(actual, expected, steps=0, tolerance=2e-5):
    """Integers may differ by `steps`, and floats by `tolerance` times the largest value."""
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    for value, truth in zip(actual, expected, strict=True):
        if truth.dtype.kind in "fc":
            np.testing.assert_allclose(value, truth, rtol=0, atol=tolerance * np.abs(truth).max(initial=1e-9))
        else:
            np.testing.assert_allclose(value.astype(np.int64), truth.astype(np.int64), rtol=0, atol=steps)


def assert_matches_litert(content, *calls, resolver=OPTIMIZED, **allowance):
    """Each of `calls` is a list of inputs. They run in order, so that state carries over."""
    run, truth = ours(content), litert(content, resolver)
    for inputs in calls:
        assert_agree(run(*inputs), truth(*inputs), **allowance)
