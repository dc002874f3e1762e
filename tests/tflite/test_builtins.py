"""Each builtin, alone in a small file, against LiteRT."""

import numpy as np
import pytest
from support.tflite.cases import CASES
from support.tflite.forms import State, build
from support.tflite.oracle import (
    IS_X86,
    OPTIMIZED,
    XNNPACK,
    assert_agree,
    assert_matches_litert,
    litert,
    ours,
)
from support.tflite.writer import Net, write

from nnapy.tflite.convert.operators import builtin_rule
from nnapy.tflite.file.schema import BUILTINS

# These need more than one node or subgraph, or a special tensor: other modules compare them with LiteRT.
TESTED_ELSEWHERE = {
    "IF", "WHILE", "STABLEHLO_COMPOSITE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE",
    "DENSIFY", "QUANTIZE",
}  # fmt: skip
# In 8 bits LiteRT truncates a root, and rounds a product after each factor.
COARSER_IN_LITERT = ("SQRT", "REDUCE_PROD")
WITH_PARAMETERS = {
    case.name: case
    for case in CASES
    if any(isinstance(spec, np.ndarray | np.generic) for spec in case.inputs)
}


def compare(case, form, **choices):
    net, inputs = build(case, form, **choices)
    stateful = "seed" in case.options or any(isinstance(spec, State) for spec in case.inputs)
    is_exact = IS_X86 and form in ("int8", "uint8") and case.name not in COARSER_IN_LITERT
    resolver = XNNPACK if form == "dynamic" or is_exact else OPTIMIZED
    calls = [inputs] * (3 if stateful else 1)
    # Where rounding the input to 8 bits gains no speed, we keep it in float32, and LiteRT does not.
    stays_float = form == "dynamic" and (case.name == "DEPTHWISE_CONV_2D" or case.options.get("adj_x"))
    theirs = build(case, "dequantized", **choices)[0] if stays_float else net
    run = ours(write(net))
    if is_exact:  # XNNPACK declines an operator whose file misstates the output's rank.
        for index, value in zip(net.outputs, litert(write(net))(*inputs), strict=True):
            theirs.tensors[index].shape = list(value.shape)
    truth = litert(write(theirs), resolver)
    for inputs in calls:
        assert_agree(run(*inputs), truth(*inputs), 0 if is_exact else case.steps)


@pytest.mark.parametrize(
    ("case", "form"),
    [pytest.param(case, form, id=f"{case.name}-{form}") for case in CASES for form in case.forms],
)
def test_builtin_matches_litert(case, form):
    compare(case, form)


@pytest.mark.parametrize("case", WITH_PARAMETERS.values(), ids=WITH_PARAMETERS)
def test_parameters_may_arrive_at_run_time(case):
    compare(case, case.forms[0], feed_parameters=True)


@pytest.mark.parametrize("source", ["float32", "int8", "uint8", "int16"])
@pytest.mark.parametrize("target", ["int8", "int16"])
def test_quantize(source, target):
    net = Net()
    x = net.input([64], source, None if source == "float32" else 0.3)
    net.outputs = [net.op("QUANTIZE", [x], net.tensor([64], target, 0.11, 3 if target == "int8" else 0))]
    assert_matches_litert(write(net), [np.linspace(0, 100, 64).astype(source)], steps=1)


def test_every_supported_builtin_is_compared():
    supported = {name for name in BUILTINS if builtin_rule(name)}
    assert supported == {case.name for case in CASES} | TESTED_ELSEWHERE
    assert len(supported) >= 157
